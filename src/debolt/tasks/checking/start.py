"""The linear prediction of a number from which its trees start, on the scale that suits it best."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array
from debolt.tasks.checking import student
from debolt.tasks.checking.axis import Axis
from debolt.tasks.checking.column_model import Context, TrainingCells


@dataclass(frozen=True)
class LinearStart:
    """One of the linear models, with its mean and standard deviation recalibrated.

    Attributes
    ----------
    column : int
    reading, ridge : int
        Which encoding of the columns the model has, and which of its ridge penalties.
    axis : Axis
    calibration : Calibration
    """

    column: int
    reading: int
    ridge: int
    axis: Axis
    calibration: student.Calibration

    @classmethod
    def likeliest(cls, training: TrainingCells, all_values: Array) -> Self:
        """Choose the scale and the ridge under which the training cells are likeliest."""
        column = training.column
        starts = []
        log_likelihoods = []
        for reading, axis in _axes(training, all_values):
            targets = axis.z_scores(training.values)
            spacings = axis.spacings(training.values)
            for ridge in range(len(training.context.members.conditionals[reading].outputs)):
                means, stds = _linear_moments(training.context, training.rows, column, reading, ridge)
                calibration = student.Calibration.learnt(means, stds, targets, spacings)
                starts.append(cls(column, reading, ridge, axis, calibration))
                locations, scales = calibration(means, stds)
                log_likelihoods.append(training.weights @ student.log_mass(targets - locations, scales, spacings))
        return starts[np.argmax(log_likelihoods)]

    def predict(self, context: Context, rows: Array) -> tuple[Array, Array]:
        """Give the locations and scales."""
        return self.calibration(*_linear_moments(context, rows, self.column, self.reading, self.ridge))

    def against(self, value: float, context: Context, rows: Array) -> Array:
        """Give the evidence against a value, as `CategoryModel` takes it: how far above it the mean is, and below."""
        means, stds = _linear_moments(context, rows, self.column, self.reading, self.ridge)
        encoding = context.members.conditionals[self.reading].encoding
        distances = (means - encoding.z_score(self.column, np.array([value]))) / stds
        members = np.zeros((2, len(rows), 2))
        members[:, :, 0] = np.maximum([distances, -distances], 0) / context.leverage[rows]
        return members


def _axes(training: TrainingCells, all_values: Array) -> list[tuple[int, Axis]]:
    """Give each reading's axis. Those suit the whole column, so amounts outside a pile get a logarithm too."""
    column = training.column
    axes = []
    for reading, conditionals in enumerate(training.context.members.conditionals):
        encoding = conditionals.encoding
        scale = encoding.scales.take([column])
        axes.append((reading, Axis.of(all_values, scale, encoding.centres[column], encoding.stds[column])))
    has_pile = len(training.values) < len(all_values)
    if has_pile and all_values.min() >= 0 and len(np.unique(training.values)) > 1:
        logarithm = Scales(np.zeros(1), np.array([training.values[training.values > 0].min()]))
        scaled = logarithm.forward(training.values[:, None])
        axes.append((0, Axis.of(all_values, logarithm, scaled.mean(), scaled.std())))
    return axes


def _linear_moments(context: Context, rows: Array, column: int, reading: int, ridge: int) -> tuple[Array, Array]:
    conditionals = context.members.conditionals[reading]
    means, variances = conditionals.outputs[ridge, :, :, conditionals.encoding.edges[column]][:, rows]
    return means, np.sqrt(variances)
