"""The record that `estimate` gives for each quantity."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.io.options import Data
from debolt.runtime.arrays import Array, Index

CONFIDENCE = 0.95  # The conventional level, for every interval.
NOISE_DRAWS = 39  # of a learnt noise. On average the least and the greatest of this many span 95%.

Groups = dict[Hashable, Index]  # Each group's label and rows. Data that isn't grouped has one, labelled None.


@dataclass(frozen=True)
class Share:
    """An estimate of one clean proportion, mean, parity or regression coefficient.

    Attributes
    ----------
    name : str
    group : hashable
        The group's label, or None if the rows weren't grouped.
    value : float
        A proportion is unbiased, so it can fall a little outside 0 to 1.
    standard_error : float
    low, high : float
        A 95% confidence interval, cut to what is possible.
    rows : int
        How many were used. For a share or a mean, those are the ones with no missing value in the columns involved,
        and with too few the numbers are NaN.
    noise_fits : bool
        False if a proportion is further outside its range than sampling error explains, and it then has no interval.
        For a mean, false if its column has less variance than the noise alone.
    """

    name: str
    group: Data
    value: float
    standard_error: float
    low: float
    high: float
    rows: int
    noise_fits: bool = True

    @classmethod
    def of_too_few(cls, name: str, group: Hashable, values: Array, n_rows: int) -> Self:
        """Report the value of a single row, or NaN for none, without a standard error or an interval."""
        value = float(values[0]) if n_rows else np.nan
        return cls(name, group, value, np.nan, np.nan, np.nan, n_rows)

    def widened(self, shifts: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Self:
        """Allow for a learnt noise, given how far each of `NOISE_DRAWS` draws of it moves the value.

        The margins on each side add in quadrature (Zou and Donner, 2008).
        """
        error = np.sqrt(self.standard_error**2 + np.mean(shifts**2))
        centre = np.clip(self.value, self.low, self.high)
        low = centre - np.hypot(centre - self.low, shifts.min(initial=0))
        high = centre + np.hypot(self.high - centre, shifts.max(initial=0))
        low, high = np.clip([low, high], *bounds).tolist()
        return replace(self, standard_error=float(error), low=low, high=high)
