"""Exact linear relations among columns, such as sums, unit conversions and copies, and making rows obey them."""

from dataclasses import dataclass

import numpy as np

from debolt.runtime.arrays import TINY, Array

_RIDGE = 1e-12  # It keeps the system solvable where relations repeat one another, or have nothing free.
_DETERMINED = 0.01  # A cell with a smaller share of its variance left is settled by the relations, bounds or not.


@dataclass(frozen=True, eq=False)
class Relations:
    """Equations `coefficients @ numbers = constants` that link some columns.

    Attributes
    ----------
    columns : array of shape (linked columns,)
        In the order in which to round them: the coarsest first, so that finer ones can make up the difference.
    coefficients : array of shape (relations, linked columns)
    constants, errors : arrays of shape (relations,)
        An error is the standard deviation that the columns' rounding leaves in a relation.
    stds : array of shape (linked columns,)
    decimals : array of shape (linked columns,)
        To which their values are rounded, or −1 if they aren't.

    Examples
    --------
    >>> zero = np.zeros(1)
    >>> total = Relations(np.arange(3), np.array([[1.0, 1, -1]]), zero, zero, np.ones(3), np.zeros(3, int))
    >>> row = np.array([[2.0, 4, 7]])
    >>> total.enforced(row, np.array([[False, True, False]]), np.outer([0, 9, 1], np.ones(3)))
    array([[2., 5., 7.]])
    """

    columns: Array
    coefficients: Array
    constants: Array
    errors: Array
    stds: Array
    decimals: Array

    def enforced(self, numbers: Array, is_free: Array, bounds: Array) -> Array:
        """Move the free cells of (rows, linked columns) numbers as little as will make the relations hold.

        They are rounded one column at a time. Unless the relations leave no choice, each stays within its
        (low, high, step) `bounds`, where a step above 1 counts from the low one.
        """
        low, high, steps = bounds
        numbers = numbers.copy()
        is_free = is_free.copy()
        for column, decimals in enumerate(self.decimals.tolist()):
            rows = np.flatnonzero(is_free[:, column])
            unbounded, shares_left = self._projected(numbers[rows], is_free[rows])
            moved = self._within(unbounded, is_free[rows], low, high)
            is_determined = shares_left[:, column] < _DETERMINED
            allowed = moved[:, column]
            if steps[column] > 1:
                allowed = low[column] + steps[column] * np.round((allowed - low[column]) / steps[column])
            values = np.where(is_determined, unbounded[:, column], allowed)
            if decimals >= 0:
                values = values.round(decimals) + 0.0  # Adding zero turns −0.0 into 0.0.
            moved[:, column] = values
            numbers[rows] = moved
            is_free[:, column] = False
        return numbers

    def check_stored(self) -> None:
        """Raise ValueError unless its arrays are for the same relations and columns."""
        by_column = {self.columns.shape, self.stds.shape, self.decimals.shape, self.coefficients.shape[1:]}
        by_relation = {self.constants.shape, self.errors.shape, self.coefficients.shape[:1]}
        if len(by_column) > 1 or len(by_relation) > 1 or self.coefficients.ndim != 2:
            raise ValueError("its exact relations don't match")

    def _within(self, numbers: Array, is_free: Array, low: Array, high: Array) -> Array:
        """Clip the free cells that are out of bounds, fix them there, and project the rest again, until none is out."""
        for _ in self.columns:
            is_past = is_free & ((numbers < low) | (numbers > high))
            if not is_past.any():
                break
            is_free = is_free & ~is_past
            numbers, _ = self._projected(np.where(is_past, numbers.clip(low, high), numbers), is_free)
        return numbers

    def _projected(self, numbers: Array, is_free: Array) -> tuple[Array, Array]:
        """Give the nearest rows that obey the relations, and the share of each cell's variance that those leave."""
        stds = is_free * self.stds
        slopes = self.coefficients * stds[:, None]
        lengths = np.linalg.norm(slopes, axis=2)
        inverse_lengths = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > TINY)
        directions = slopes * inverse_lengths[:, :, None]
        slack = np.square(self.errors * inverse_lengths) + _RIDGE
        gram = directions @ directions.mT + slack[:, :, None] * np.eye(len(self.errors))
        solved = np.linalg.solve(gram, directions)
        gains = stds[:, :, None] * solved.mT * inverse_lengths[:, None]
        for _ in range(2):  # The second step takes up what the ridge left.
            violations = self.constants - numbers @ self.coefficients.T
            numbers = numbers + (gains @ violations[:, :, None])[:, :, 0]
        return numbers, 1 - np.sum(directions * solved, axis=1)
