"""The scale and the spacing of a column of numbers, and its *pile*: a point mass at its commonest value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.priors.scales import Scales
from debolt.runtime.arrays import TINY, Array

_PILE_SHARE = 0.1  # A value with this share of the cells, as zero has among debts, is predicted apart from the rest.
_END_SHARE = 0.01  # With this share of the cells, a least or greatest value is a bound, and not the end of a tail.
_FINEST = 1e-7  # of a value's distance from a typical one. It may have been stored in single precision.
_MAX_DECIMALS = 10  # Values that need more weren't rounded.
_USUAL_SHARE = 0.95  # of the cells. The rest may have more decimals because they are wrong.

# Bins are even in the inverse hyperbolic sine of a z-score, so they widen in the tails.
_BIN_WIDTH = 0.15
_MAX_BIN = 100  # They end a million standard deviations out.
N_BINS = 2 * _MAX_BIN + 1


def pile_of(values: Array) -> float:
    """Give the commonest value if many cells have it, and otherwise NaN."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) and counts.max() >= max(_PILE_SHARE * len(values), MIN_ROWS):
        return float(distinct[counts.argmax()])
    return np.nan


@dataclass(frozen=True)
class Axis:
    """A map from a column's values to z-scores on some scale.

    Attributes
    ----------
    scale : Scales
        Of this one column.
    centre, std : float
        On that scale.
    origin, step : float
        A typical value, and the typical distance from one value to the nearest other.
    decimals : int
    low, high : float
        The ends of its range, if several cells are at them, as on a scale of ratings. They may be infinite.
    """

    scale: Scales
    centre: float
    std: float
    origin: float
    step: float
    decimals: int
    low: float
    high: float

    @classmethod
    def of(cls, values: Array, scale: Scales, centre: float, std: float) -> Self:
        """Find the spacing of these values, which aren't all equal."""
        distinct, counts = np.unique(values, return_counts=True)
        gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
        step = np.median(np.minimum(gaps[:-1], gaps[1:]).repeat(counts))
        decimals = _usual_decimals(values, step)
        if decimals is None:
            decimals = max(int(2 - np.log10(step)), 0)  # They show a step to two digits.
        elif len(distinct) > len(values) / 2:
            step = min(step, 10.0**-decimals)
        origin = float(np.quantile(values, 0.5, method="lower"))
        is_end = counts[[0, -1]] >= max(_END_SHARE * len(values), MIN_ROWS)
        low, high = np.where(is_end, distinct[[0, -1]], [-np.inf, np.inf])
        return cls(scale, centre, std, origin, float(step), decimals, low, high)

    def z_scores(self, values: Array) -> Array:
        """Give the z-scores of values."""
        if self.scale.is_scaled[0]:
            values = self.scale.forward(values[..., None])[..., 0]
        return (values - self.centre) / self.std

    def values(self, z_scores: Array) -> Array:
        """Give the values of z-scores."""
        return self.scale.inverse((self.centre + self.std * z_scores)[..., None])[..., 0]

    def spacings(self, values: Array) -> Array:
        """Give the width of the range of z-scores that rounds to each value."""
        width = np.maximum(self.step, _FINEST * np.abs(values - self.origin))  # Less would be lost in rounding.
        spanned = self.z_scores(values + width / 2) - self.z_scores(values - width / 2)
        return np.maximum(spanned * self.step / width, TINY)

    @cached_property
    def widest_spacing(self) -> float:
        """The cap on a spacing: one standard deviation, or a typical value's spacing if that is more."""
        return max(float(self.spacings(np.array([self.origin]))[0]), 1.0)

    def on_grid(self, values: Array) -> Array:
        """Round values to whole steps."""
        return self.origin + self.step * np.round((values - self.origin) / self.step)


def _usual_decimals(values: Array, step: float) -> int | None:
    """Give the fewest decimals that hold nearly all the values, or None if they weren't rounded."""
    tolerances = np.minimum(_FINEST * np.abs(values), step / 100)
    for decimals in range(_MAX_DECIMALS):
        is_unchanged = np.abs(values.round(decimals) - values) <= tolerances
        if is_unchanged.mean() >= _USUAL_SHARE:
            return decimals
    return None


def bins_of(z_scores: Array) -> Array:
    """Give the bin of each z-score."""
    return np.round(np.arcsinh(z_scores) / _BIN_WIDTH).clip(-_MAX_BIN, _MAX_BIN).astype(int) + _MAX_BIN


def bin_widths(z_scores: Array) -> Array:
    """Give the width of a bin around each z-score."""
    return _BIN_WIDTH * np.hypot(1, z_scores)
