"""The linear prediction of a number from which its trees start, on the scale that suits it best."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array
from debolt.tasks.checking import student
from debolt.tasks.checking.axis import Axis
from debolt.tasks.checking.column_model import Context, Lesson


@dataclass(frozen=True)
class Start:
    """One of the linear models, with its mean and standard deviation recalibrated.

    Attributes
    ----------
    column, reading, ridge : int
    axis : Axis
    line : Line
    """

    column: int
    reading: int
    ridge: int
    axis: Axis
    line: student.Line

    @classmethod
    def likeliest(cls, lesson: Lesson, all_values: Array) -> Self:
        """Choose the scale and the ridge under which the lesson's cells are likeliest."""
        column = lesson.column
        starts = []
        log_likelihoods = []
        for reading, axis in _axes(lesson, all_values):
            targets = axis.z_scores(lesson.values)
            spacings = axis.spacings(lesson.values)
            for ridge in range(len(lesson.context.members.conditionals[reading].outputs)):
                moments = _linear_moments(lesson.context, lesson.rows, column, reading, ridge)
                line = student.Line.learnt(*moments, targets, spacings)
                starts.append(cls(column, reading, ridge, axis, line))
                locations, scales = line(*moments)
                log_likelihoods.append(lesson.weights @ student.log_mass(targets - locations, scales, spacings))
        return starts[np.argmax(log_likelihoods)]

    def predict(self, context: Context, rows: Array) -> tuple[Array, Array]:
        """Give the locations and scales."""
        return self.line(*_linear_moments(context, rows, self.column, self.reading, self.ridge))

    def against(self, value: float, context: Context, rows: Array) -> Array:
        """Give the evidence against a value, as `CategoryModel` takes it: how far above it the mean is, and below."""
        means, stds = _linear_moments(context, rows, self.column, self.reading, self.ridge)
        encoding = context.members.conditionals[self.reading].encoding
        distances = (means - encoding.z_score(self.column, np.array([value]))) / stds
        members = np.zeros((2, len(rows), 2))
        members[:, :, 0] = np.maximum([distances, -distances], 0) / context.leverage[rows]
        return members


def _axes(lesson: Lesson, all_values: Array) -> list[tuple[int, Axis]]:
    """Give each reading's axis. Those suit the whole column, so amounts outside a pile get a logarithm too."""
    column = lesson.column
    axes = []
    for reading, conditionals in enumerate(lesson.context.members.conditionals):
        encoding = conditionals.encoding
        scale = encoding.scales.take([column])
        axes.append((reading, Axis.of(all_values, scale, encoding.centres[column], encoding.stds[column])))
    if len(lesson.values) < len(all_values) and all_values.min() >= 0 and len(np.unique(lesson.values)) > 1:
        logarithm = Scales(np.zeros(1), np.array([lesson.values[lesson.values > 0].min()]))
        scaled = logarithm.forward(lesson.values[:, None])
        axes.append((0, Axis.of(all_values, logarithm, scaled.mean(), scaled.std())))
    return axes


def _linear_moments(context: Context, rows: Array, column: int, reading: int, ridge: int) -> tuple[Array, Array]:
    conditionals = context.members.conditionals[reading]
    means, variances = conditionals.outputs[ridge, :, :, conditionals.encoding.edges[column]][:, rows]
    return means, np.sqrt(variances)
