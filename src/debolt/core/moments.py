"""Posterior moments, which are what a prior gives back for a tilt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.runtime.arrays import Array, Index


@dataclass(frozen=True)
class Moments:
    """The marginal posterior of each cell.

    Attributes
    ----------
    mean : array of shape (rows, columns)
        In a binary column it is P(y = 1), and in a categorical one the code of the likeliest category.
    variance : array of shape (rows, columns) or None
        In a categorical column it is the probability of any other category. It may be None unless it was asked for.
    probabilities : array of shape (rows, categorical columns, categories) or None
        None if no column is categorical.
    """

    mean: Array
    variance: Array | None = None
    probabilities: Array | None = None

    @classmethod
    def of_binary(cls, mean: Array, with_variance: bool) -> Self:
        """Make the moments of binary columns from P(y = 1)."""
        if not with_variance:
            return cls(mean)
        return cls(mean, mean * (1 - mean))

    @classmethod
    def of_categories(cls, probabilities: Array) -> Self:
        """Make the moments of categorical columns from probabilities of shape (rows, columns, categories)."""
        likeliest = probabilities.argmax(axis=2)
        error_probability = (1 - probabilities.max(axis=2)).clip(0)
        return cls(likeliest, error_probability, probabilities)

    @classmethod
    def of_draws(cls, draws: Array, kinds: ColumnKinds) -> Self:
        """Estimate the moments from draws of shape (count, rows, columns)."""
        mean = draws.mean(axis=0, dtype=np.float64)
        variance = draws.var(axis=0, dtype=np.float64)
        if not kinds.is_categorical.any():
            return cls(mean, variance)
        is_drawn = draws[:, :, kinds.is_categorical, None] == np.arange(kinds.max_categories)
        categories = cls.of_categories(is_drawn.mean(axis=0))
        mean[:, kinds.is_categorical] = categories.mean
        variance[:, kinds.is_categorical] = categories.variance
        return cls(mean, variance, categories.probabilities)

    @classmethod
    def interleaved(cls, parts: Mapping[Kind, "Moments"], kinds: ColumnKinds) -> Self:
        """Interleave the moments of each kind's columns into those of whole rows."""
        mean = kinds.interleave({kind: part.mean for kind, part in parts.items()})
        variances = {kind: part.variance for kind, part in parts.items() if part.variance is not None}
        variance = None
        if len(variances) == len(parts):
            variance = kinds.interleave(variances)
        probabilities = None
        if Kind.CATEGORICAL in parts:
            probabilities = parts[Kind.CATEGORICAL].probabilities
        return cls(mean, variance, probabilities)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put several batches of rows one after another."""
        return cls(
            mean=np.concatenate([part.mean for part in parts]),
            variance=_concatenate_if_all([part.variance for part in parts]),
            probabilities=_concatenate_if_all([part.probabilities for part in parts]),
        )

    def take(self, rows: Index) -> "Moments":
        """Select rows."""
        return Moments(self.mean[rows], _take_if_any(self.variance, rows), _take_if_any(self.probabilities, rows))

    def of_columns(self, columns: Index, kinds: ColumnKinds) -> "Moments":
        """Select columns. `kinds` describes all the columns, before the selection."""
        variance = None
        if self.variance is not None:
            variance = self.variance[:, columns]
        rank_among_categorical = kinds.is_categorical.cumsum() - 1
        selected_ranks = rank_among_categorical[columns][kinds.is_categorical[columns]]
        probabilities = None
        if self.probabilities is not None and len(selected_ranks):
            probabilities = self.probabilities[:, selected_ranks]
        return Moments(self.mean[:, columns], variance, probabilities)


def _concatenate_if_all(parts: Sequence[Array | None]) -> Array | None:
    arrays = [part for part in parts if part is not None]
    if len(arrays) < len(parts):
        return None
    return np.concatenate(arrays)


def _take_if_any(array: Array | None, rows: Index) -> Array | None:
    if array is None:
        return None
    return array[rows]
