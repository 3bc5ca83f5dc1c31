"""The record that `estimate` gives for each quantity."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.io.options import Data
from debolt.runtime.arrays import Array, Index

CONFIDENCE = 0.95  # The conventional level, for every interval.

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
