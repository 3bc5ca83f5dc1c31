"""A column's distinct numbers and their counts, and what those say of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.privacy import inner_rank
from debolt.core.schema import Label
from debolt.runtime.arrays import LARGEST_EXACT_INTEGER, Array

MAX_CODES = 32  # A noise takes more whole numbers than this for categories only if the user says so.
_SURVEY_MISSING_CODES = (7, 8, 9, 77, 88, 97, 98, 99, 999, -1, -7, -8, -9, -99)


@dataclass(frozen=True)
class Tally:
    """A column's distinct numbers, rising, and how often each occurs."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, column: Array) -> Self:
        """Count a column's values, without the missing ones."""
        return cls(*np.unique(column[column == column].astype(np.float64), return_counts=True))

    @classmethod
    def pooled(cls, tallies: list["Tally"]) -> Self:
        """Count several columns together."""
        values, which = np.unique(np.concatenate([tally.values for tally in tallies]), return_inverse=True)
        counts = np.bincount(which, np.concatenate([tally.counts for tally in tallies]))
        return cls(values, counts.astype(int))

    @property
    def total(self) -> int:
        """How many values it has."""
        return int(self.counts.sum())

    @property
    def labels(self) -> tuple[Label, ...]:
        """Its values as categories."""
        if self.is_binary:
            return 0, 1
        if self.is_whole:
            return tuple(self.values.astype(np.int64).tolist())
        return tuple(self.values.tolist())

    @property
    def is_whole(self) -> bool:
        """Whether it has values, and all are whole numbers."""
        if not len(self.values) or (self.values % 1).any():
            return False
        return bool(np.abs(self.values).max() < LARGEST_EXACT_INTEGER)

    @property
    def is_binary(self) -> bool:
        """Whether it has values, and all are 0 or 1."""
        return len(self.values) > 0 and bool(np.isin(self.values, (0, 1)).all())

    @property
    def is_one_bit(self) -> bool:
        """Whether it could be a binary column that happens to have only one value, or none."""
        return len(self.values) < 2 and bool(np.isin(self.values, (-1, 0, 1)).all())

    @property
    def could_be_binary(self) -> bool:
        """Whether it has two values, or `is_one_bit`."""
        return len(self.values) == 2 or self.is_one_bit

    @property
    def could_be_codes(self) -> bool:
        """Whether it is a few whole numbers that repeat, so that flips may be meant for it."""
        return self.is_binary or (self.is_whole and 2 <= len(self.values) <= min(MAX_CODES, self.total / 2 + 1))

    @property
    def repeats(self) -> bool:
        """Whether it is whole numbers, few enough to be categories, that each occur three times on average."""
        return self.is_whole and 2 <= len(self.values) <= min(MAX_CATEGORIES, self.total / 3)

    @property
    def step(self) -> float:
        """The spacing of whole numbers. A few values may share a wider one by chance, so they get 1."""
        gaps = np.diff(self.values).astype(np.int64)
        if len(gaps) < 2 or self.total < 20:
            return 1.0
        return float(np.gcd.reduce(gaps))

    @property
    def inner_ends(self) -> tuple[float, float]:
        """The fifth lowest and the fifth highest value, which no one row can move far."""
        rank = inner_rank(self.counts.sum())
        low, high = self.values[np.searchsorted(self.counts.cumsum(), [rank, self.total - rank + 1])]
        return float(low), float(high)

    def strays(self, include_missing_codes: bool) -> Array:
        """Give the whole numbers that don't belong: a few among 0s and 1s, or a survey's codes for "no answer"."""
        nothing = np.zeros(0)
        if not self.is_whole or set(self.values) in ({1, 2}, {-1, 1}, {-1}, {2}):
            return nothing
        runs = np.split(self.values, np.flatnonzero(np.diff(self.values) > 2) + 1)
        longest_run = max(runs, key=len)
        apart = np.setdiff1d(self.values, longest_run)
        if len(apart) and len(longest_run) > 1 and np.isin(apart, _SURVEY_MISSING_CODES).all():
            return apart if include_missing_codes else nothing

        others = np.setdiff1d(self.values, (0, 1))
        n_others = self.counts[np.isin(self.values, others)].sum()
        is_typo = len(others) < len(self.values) and n_others <= 2
        is_otherwise_binary = np.isin((0, 1), self.values).all() and not np.isin((-1, 2), others).any()
        if is_typo or (is_otherwise_binary and n_others < 0.1 * self.total):
            return others
        return nothing
