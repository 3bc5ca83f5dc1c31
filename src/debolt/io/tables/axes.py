"""Telling a header of numbers, such as years, wavelengths or pandas' 0, 1, 2, from a first row of data."""

import numpy as np

from debolt.runtime.arrays import Array

_YEARS = (1800, 2200)
_FAR = 10  # Data doesn't lie this many times the other rows' range away from them.
_MOSTLY_FRACTIONAL = 0.7  # Among values with so many fractions, a whole row of integers is no chance.


class FirstRow:
    """A first row of numbers, and a sample of the rows below it.

    Parameters
    ----------
    values : array of shape (columns,)
        The row's numbers.
    below : array of shape (columns, rows)
        The numbers further down the same columns, with NaN for other cells.
    """

    def __init__(self, values: Array, below: Array) -> None:
        self._values = values
        self._below = below
        self._known = below[np.isfinite(below)]
        self._steps = np.diff(values)

    @property
    def is_ordered(self) -> bool:
        """Whether it has a number in every column, and they only rise or only fall."""
        if len(self._values) < max(2, len(self._below)) or not np.isfinite(self._values).all():
            return False
        return bool(abs(np.sign(self._steps).sum()) == len(self._steps))

    @property
    def has_rows_below(self) -> bool:
        """Whether there are numbers to compare it with."""
        return len(self._known) > 0

    @property
    def counts_from_zero(self) -> bool:
        """Whether it reads 0, 1, 2 and so on."""
        return bool(self._is_even and self._values[0] == 0 and self._steps[0] == 1)

    @property
    def is_surely_axis(self) -> bool:
        """Whether it is far from the rows below, or evenly spaced and of another sort than they are."""
        distance = np.abs(self._values - np.median(self._known)).min()
        if distance > _FAR * (np.ptp(self._known) + 1):
            return True
        counts_above_shares = self._steps[0] == 1 and self._known.max() <= 1
        return bool(self._is_even and (self._is_rounder or counts_above_shares))

    @property
    def may_be_axis(self) -> bool:
        """Whether it has a pattern that the rows below lack, but that data could have by chance."""
        count = len(self._values)
        steps_below = np.diff(self._below, axis=0)
        any_row_is_ordered = (np.abs(np.sign(steps_below).sum(axis=0)) == count - 1).any()
        any_row_steps_alike = np.isclose(steps_below, self._steps[0]).all(axis=0).any()
        if (count > 6 and not any_row_is_ordered) or (count > 2 and self._is_rounder):
            return True
        if any_row_steps_alike:
            return False
        # A row of years is data if the other rows hold years too.
        are_years = self._is_whole and _YEARS[0] <= self._values.min() and self._values.max() <= _YEARS[1]
        return bool((count > 3 and self._is_even) or (are_years and np.ptp(self._known) > 500))

    @property
    def _is_even(self) -> bool:
        return len(self._values) > 2 and np.allclose(self._steps, self._steps[0])

    @property
    def _is_whole(self) -> bool:
        return not (self._values % 1).any()

    @property
    def _is_rounder(self) -> bool:
        if not self._is_whole or (self._known % 1 > 0).mean() <= _MOSTLY_FRACTIONAL:
            return False
        return bool((np.fmax.reduce(self._below % 1, axis=1) > 0).all())
