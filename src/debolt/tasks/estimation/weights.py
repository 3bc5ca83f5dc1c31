"""Rows' weights: counts of repeated rows, or a survey's design weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.channels.parameters import as_numbers
from debolt.io.labels import row_order
from debolt.io.options import Data
from debolt.io.rows import Rows
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError


@dataclass(frozen=True)
class Weights:
    """A weight for each row.

    Attributes
    ----------
    values : array of shape (rows,)
    is_design : bool
        Whether they are a survey's design weights, and not the number of times that each row was observed.
    """

    values: Array
    is_design: bool

    @classmethod
    def of(cls, rows: Rows, sample_weight: Data) -> Self:
        """Check and take the user's survey weights or, if there are none, the rows' counts."""
        data = rows.observations
        if sample_weight is None:
            counts = np.ones(len(data)) if data.counts is None else data.counts
            return cls(counts, is_design=False)
        values = as_numbers(sample_weight, "a survey weight")
        values = values[row_order(sample_weight, rows.cells.index, "the weights")]
        if data.counts is not None or values.shape != (len(data),):
            raise InputError("survey weights are one number for each row, and don't go with counts")
        is_invalid = ~np.isfinite(values) | (values < 0)
        if is_invalid.any() or not values.any():
            row = is_invalid.argmax()
            raise InputError(f"the weight of row {row + 1} is {values[row]:g}, and should be positive")
        return cls(values / values.max(), is_design=True)

    def take(self, rows: Index) -> Self:
        """Select the weights of these rows."""
        return replace(self, values=self.values[rows])

    def as_counts(self, values: Array) -> tuple[Array, int]:
        """Give counts under which the mean of `values` has the right standard error, and the number of rows.

        Design weights are scaled to sum to the effective sample size, so that what follows can treat them as counts.
        """
        if not self.is_design:
            return self.values, int(self.values.sum())
        n_rows = len(values)
        if n_rows < 2:
            return np.ones(n_rows), n_rows
        shares = self.values / self.values.sum()
        return shares * _effective_size(values, shares), n_rows


def _effective_size(values: Array, shares: Array) -> float:
    """Give the size of a simple random sample whose mean would be as precise as this weighted mean."""
    if not np.ptp(values):
        # Constant values show no variance, so Kish's size stands in. An interval needs two rows.
        return max(1 / (shares @ shares), 2)
    squares = np.square(values - shares @ values)
    variance_of_mean = shares**2 @ (squares / (1 - shares).clip(1e-9))
    return 1 + shares @ squares / variance_of_mean
