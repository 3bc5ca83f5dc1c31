"""The interface of a column's model: its inputs, its training data and its scores.

A value's *log ratio* is the log of its probability given the rest of its row, over its probability in any row.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from debolt.priors.stacking.column_fit import TreeInputs
from debolt.priors.stacking.regressions import Members
from debolt.runtime.arrays import Array
from debolt.tasks.checking.slips import PRIOR_RATES

_PLAUSIBLE = 1.0  # A value with this log ratio is so much as expected that no slip need be tried.


@dataclass(frozen=True)
class Context:
    """Some rows, with the linear models' prediction of each cell from the rest of its row.

    Attributes
    ----------
    table : array of shape (rows, columns)
        Cells that are hidden or missing are NaN.
    folds : array of shape (rows,)
        Each row is predicted by models that never saw its fold.
    members : Members
    leverage : array of shape (rows,)
        It is 1, or more for a row with a number that is far out.
    """

    table: Array
    folds: Array
    members: Members
    leverage: Array


@dataclass(frozen=True)
class TrainingCells:
    """The cells that a column's model learns from.

    Attributes
    ----------
    column : int
    context : Context
    rows : array
        Those of the context's rows that have a cell to learn from.
    values, weights : arrays of shape (those rows,)
        The cells, and the probability so far that each is right.
    trees : TreeInputs or None
    """

    column: int
    context: Context
    rows: Array
    values: Array
    weights: Array
    trees: TreeInputs | None

    def where(self, is_kept: Array) -> Self:
        """Keep some of its cells."""
        trees = self.trees
        if trees is not None:
            trees = replace(trees, table=trees.table[is_kept], folds=trees.folds[is_kept])
        return replace(
            self, rows=self.rows[is_kept], values=self.values[is_kept], weights=self.weights[is_kept], trees=trees
        )


class ColumnModel(Protocol):
    """A column's distribution given the rest of a row. Likelihoods are relative to that of a cell from any row."""

    @property
    def gain(self) -> float:
        """The share of the held-out loss that trees took off."""

    def is_stray(self, values: Array) -> Array:
        """Mark the codes for "missing" that lie where no right cell does."""

    def predict(self, context: Context, rows: Array) -> Array:
        """Give the (rows, parameters) that define these rows' distributions."""

    def log_ratios(self, predictions: Array, values: Array) -> Array:
        """Give the log ratios of values, if they are right."""

    def slip_ratios(self, predictions: Array, values: Array) -> Array:
        """Give their (rows, slips) likelihoods under each of `slips.PRIOR_RATES`' kinds of error."""

    def suggestions(self, predictions: Array, values: Array, slips: Array, hints: Array) -> Array:
        """Give what each wrong value should be, given its likeliest slip or −1, and any hint from its text."""


@dataclass(frozen=True)
class Scored:
    """Some of a column's cells, with their likelihoods as `ColumnModel` gives them."""

    values: Array
    log_ratios: Array
    slip_ratios: Array
    is_stray: Array

    @classmethod
    def of(cls, model: ColumnModel, predictions: Array, values: Array) -> Self:
        """Score values, none of which is missing."""
        log_ratios = model.log_ratios(predictions, values)
        is_surprising = log_ratios < _PLAUSIBLE
        slip_ratios = np.zeros((len(values), len(PRIOR_RATES)))
        slip_ratios[is_surprising] = model.slip_ratios(predictions[is_surprising], values[is_surprising])
        return cls(values, log_ratios, slip_ratios, model.is_stray(values))
