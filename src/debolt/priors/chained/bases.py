"""Functions of one column's values. They serve as predictors of other columns, and as statistics of its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array

_FEW_CATEGORIES = 10  # A column with more would use up the terms that the rows allow, at the other columns' cost.
_KNOTS = np.array([0.05, 0.275, 0.5, 0.725, 0.95])  # quantiles, as Harrell places a spline's five knots
_KNOT_WIDTH = 0.3  # standard deviations, over which a hinge bends. Neighbouring hinges then join smoothly.
# A pile is a point mass: one value that this share of the rows has. It may behave unlike its neighbours, as zeros do.
_PILE_SHARE = 0.05
_MAX_PILES = 3  # A column with more is a short scale of whole numbers, on which none stands out.


class Rank(IntEnum):
    """How readily a function enters a model."""

    PRIMARY = 0  # What any regression on the column would use.
    SECONDARY = 1  # What some would use: a skewed column untransformed, a pile, or an ordered column as categories.
    CURVED = 2  # A spline's term.
    INTERACTION = 3  # The product of two primary functions.
    PRODUCT = 4  # Any other product.
    BASELINE = 5  # It only shapes the column's own distribution, and is linked to no other column.


class Basis(ABC):
    """Some functions of a column, each of about unit size."""

    @property
    @abstractmethod
    def ranks(self) -> list[Rank]:
        """The rank of each function."""

    @abstractmethod
    def __call__(self, values: Array) -> Array:
        """Give the functions at these values, as (functions, values)."""


@dataclass(frozen=True)
class Indicators(Basis):
    """An indicator for each category but the commonest, after the standardised code if they are ordered."""

    categories: Array
    code: "Standardised | None"

    @classmethod
    def of(cls, codes: Array, n_categories: int, is_ordered: bool) -> Self:
        """Make it for a column that has these codes."""
        commonest = np.bincount(codes.astype(int), minlength=n_categories).argmax()
        categories = np.delete(np.arange(n_categories), commonest)
        if not is_ordered or n_categories == 2:
            return cls(categories, None)
        return cls(categories, Standardised.of(codes, Scales.identity(1), np.inf))

    @property
    def ranks(self) -> list[Rank]:
        """The indicators are primary if they are few and have no order."""
        if self.code is not None:
            return [Rank.PRIMARY] + [Rank.SECONDARY] * len(self.categories)
        if len(self.categories) < _FEW_CATEGORIES:
            return [Rank.PRIMARY] * len(self.categories)
        return [Rank.SECONDARY] * len(self.categories)

    def __call__(self, values: Array) -> Array:
        """Give the functions at these codes."""
        indicators = (values == self.categories[:, None]).astype(np.float32)
        if self.code is None:
            return indicators
        return np.vstack([self.code(values), indicators])


@dataclass(frozen=True)
class Standardised:
    """A column on some scale, with its outliers winsorised, and then with a mean of zero and a variance of one."""

    scale: Scales
    low: float
    high: float
    mean: float
    std: float

    @classmethod
    def of(cls, values: Array, scale: Scales, reach: float) -> Self:
        """Make it for these values. The outlier bounds lie `reach` trimmed ranges beyond the trimmed extremes."""
        scaled = on_scale(values, scale)
        n_trimmed = min(MIN_ROWS - 1, len(values) // 20)
        low, high = np.sort(scaled)[[n_trimmed, -1 - n_trimmed]]
        margin = reach * (high - low) if high > low else np.inf
        winsorised = scaled.clip(low - margin, high + margin)
        return cls(scale, low - margin, high + margin, winsorised.mean(), winsorised.std() or 1.0)

    def __call__(self, values: Array) -> Array:
        """Standardise values."""
        return (on_scale(values, self.scale).clip(self.low, self.high) - self.mean) / self.std


@dataclass(frozen=True)
class Lines(Basis):
    """A continuous column on its own scale and, if that differs, untransformed. Then its piles, and a spline."""

    lines: list[Standardised]
    piles: Array
    knots: Array

    @classmethod
    def of(cls, values: Array, scale: Scales, reach: float) -> Self:
        """Make it for a column that has these values. `reach` is as for `Standardised`."""
        lines = [Standardised.of(values, scale, reach)]
        if scale.is_scaled.any():
            lines.append(Standardised.of(values, Scales.identity(1), reach))
        knots = np.unique(np.quantile(lines[0](values), _KNOTS))
        return cls(lines, piles_of(values), knots)

    @cached_property
    def ranks(self) -> list[Rank]:
        """The column's own scale is primary."""
        line_ranks = [Rank.PRIMARY, Rank.SECONDARY][: len(self.lines)]
        return line_ranks + [Rank.SECONDARY] * len(self.piles) + [Rank.CURVED] * len(self.knots)

    def __call__(self, values: Array) -> Array:
        """Give the functions at these values."""
        lines = np.array([line(values) for line in self.lines], np.float32)
        distances = lines[0] - self.knots[:, None].astype(np.float32)
        hinges = (distances + np.sqrt(distances**2 + _KNOT_WIDTH**2)) / 2
        return np.vstack([lines, values == self.piles[:, None], hinges])


def on_scale(values: Array, scale: Scales) -> Array:
    """Put one column's values on its scale."""
    return scale.forward(values[:, None])[:, 0]


def off_scale(scaled: Array, scale: Scales) -> Array:
    """Undo `on_scale`."""
    return scale.inverse(scaled[:, None])[:, 0]


def piles_of(values: Array) -> Array:
    """Give the few values, if any, that a large share of the rows has."""
    distinct, counts = np.unique(values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MAX_PILES]
    is_pile = counts[commonest] >= max(_PILE_SHARE * len(values), MIN_ROWS)
    return distinct[commonest[is_pile]]
