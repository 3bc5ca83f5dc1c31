"""The distribution of a category, given the rest of its row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.priors.stacking.categories import CategoryModel, CategoryTask
from debolt.priors.stacking.column_fit import Trial, predict_by_fold
from debolt.runtime.arrays import Array
from debolt.tasks.checking import slips
from debolt.tasks.checking.column_model import Context, TrainingCells

_ROBUST_RATE = 0.03  # of swaps, that a fit allows for. It would otherwise learn wrong cells as natural variation.
_LEAST_RATIO = 1e-9  # It keeps logarithms finite.
_MAX_BOOSTED = 16  # categories. Each has trees of its own, so more would take longer than the rest of a table.


@dataclass(frozen=True)
class LabelModel:
    """A model of each category's probability.

    Attributes
    ----------
    column : int
    models : list of CategoryModel
        One for each fold, or for all.
    shares : array of shape (categories,)
    gain : float
    """

    column: int
    models: list[CategoryModel]
    shares: Array
    gain: float

    @classmethod
    def learnt(cls, training: TrainingCells) -> Self:
        """Fit the model, allowing for a few swapped cells."""
        members = _members(training.context, training.column, training.rows)
        n_categories = members.shape[2]
        indicators = training.values[:, None] == np.arange(n_categories)
        trees = training.trees if n_categories <= _MAX_BOOSTED else None
        counts = indicators.sum(axis=0) + 0.5
        shares = counts / counts.sum()
        tilts = (1 - _ROBUST_RATE) * indicators + _ROBUST_RATE * (indicators @ shares)[:, None]
        fit = Trial(CategoryTask(members, tilts), trees).fit()
        return cls(training.column, fit.models, shares, fit.gain)

    def is_stray(self, values: Array) -> Array:
        """Mark nothing, since stray labels were found by their spelling."""
        return np.zeros(len(values), bool)

    def predict(self, context: Context, rows: Array) -> Array:
        """Give (rows, categories) probabilities."""
        members = _members(context, self.column, rows)
        probabilities = predict_by_fold(self.models, context.folds[rows], members, context.table[rows])
        return probabilities.astype(np.float32)

    def log_ratios(self, predictions: Array, values: Array) -> Array:
        """Give the log of each code's probability over its share."""
        codes = values.astype(int)
        return np.log(predictions[np.arange(len(codes)), codes] / self.shares[codes] + _LEAST_RATIO)

    def slip_ratios(self, predictions: Array, values: Array) -> Array:
        """Give zeros, since those slips are of numbers."""
        return np.zeros((len(values), len(slips.PRIOR_RATES)))

    def suggestions(self, predictions: Array, values: Array, slips: Array, hints: Array) -> Array:
        """Give the hinted code, or else the likeliest other one."""
        is_other = values[:, None] != np.arange(len(self.shares))
        return np.where(np.isnan(hints), np.argmax(predictions * is_other, axis=1), hints)


def _members(context: Context, column: int, rows: Array) -> Array:
    """Give the linear models' evidence, which is tempered in rows that they can only extrapolate to."""
    return context.members.of_categories(column, rows) / context.leverage[rows, None]
