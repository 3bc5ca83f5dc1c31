"""Gaussian noise that is then clipped to black and white, which drags the mean of a dark or light area toward grey."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from debolt.runtime.arrays import Array

# A pile must pass all three, so that chance doesn't make one.
_MIN_PILE_SHARE = 1e-3  # Of all the values.
_MIN_PILE_RATIO = 1.5  # To the count of the next value.
_MIN_PILE_COUNT = 3
_SAMPLED_CELLS = 10**6  # A larger image is thinned, for speed.
_TABLE_STEPS = 4096  # Enough for a step in a table to be far under any noise that is clipped.


@dataclass(frozen=True)
class Clipping:
    """The bounds that noisy values were clipped to.

    Attributes
    ----------
    black, white : float
        An end that isn't clipped is set far beyond the values.
    """

    black: float
    white: float

    @classmethod
    def found_in(cls, images: Sequence[Array]) -> Self | None:
        """Detect clipping. Noise never piles values up at the darkest or the lightest, unless they were clipped."""
        darkest = float(np.fmin.reduce([np.fmin.reduce(image, axis=None) for image in images]))
        lightest = float(np.fmax.reduce([np.fmax.reduce(image, axis=None) for image in images]))
        if not darkest < lightest:
            return None
        # An odd step doesn't keep to the same columns of an image of even width.
        samples = [image.ravel()[:: image.size // _SAMPLED_CELLS * 2 + 1] for image in images]
        is_black_clipped = _is_piled(samples, darkest, lightest, np.fmin)
        is_white_clipped = _is_piled(samples, lightest, darkest, np.fmax)
        span = lightest - darkest
        if is_black_clipped and is_white_clipped:
            return cls(darkest, lightest)
        if is_black_clipped:
            return cls(darkest, lightest + span)
        if is_white_clipped:
            return cls(darkest - span, lightest)
        return None

    def is_clipped(self, values: Array) -> Array:
        """Mark the values that are at either bound."""
        return (values <= self.black) | (values >= self.white)

    def moments(self, clean: Array, sigma: float) -> tuple[Array, Array, Array]:
        """Give the mean and variance of clipped noisy copies, and the slope of that mean in the clean value."""
        low = (self.black - clean) / sigma
        high = (self.white - clean) / sigma
        below = ndtr(low)
        above = ndtr(-high)
        between = 1 - below - above
        low_density = _normal_density(low)
        high_density = _normal_density(high)
        # The first two moments of a standard normal variable that is clipped to [low, high].
        first = low * below + high * above + low_density - high_density
        second = low**2 * below + high**2 * above + between + low * low_density - high * high_density
        return clean + sigma * first, sigma**2 * (second - first**2), between

    def undone(self, mean: Array, sigma: float) -> Array:
        """Give the clean value whose clipped copies have this mean (Foi, 2009)."""
        clean = np.linspace(self.black, self.white, _TABLE_STEPS + 1)
        clipped_means, _, _ = self.moments(clean, sigma)
        return np.interp(mean, clipped_means, clean)

    def undone_with_stretch(self, mean: Array, sigma: float) -> tuple[Array, Array]:
        """Do as `undone` does, by a table for speed, and give the factor by which that multiplies a squared error."""
        (lowest, highest), _, _ = self.moments(np.array([self.black, self.white]), sigma)
        table_means = np.linspace(lowest, highest, _TABLE_STEPS)
        table_clean = self.undone(table_means, sigma)
        _, _, slopes = self.moments(table_clean, sigma)
        mean = mean.clip(lowest, highest)
        nearest = ((mean - lowest) * ((_TABLE_STEPS - 1) / (highest - lowest)) + 0.5).astype(np.int16)
        return mean + (table_clean - table_means)[nearest], (slopes**-2.0)[nearest]


def variance_kept_by_clipping(clipped_shares: Array) -> Array:
    """Give the share of Gaussian noise's variance that outlives clipping at one end, from how often it is clipped."""
    depths = ndtri(clipped_shares.clip(1e-6, 1 - 1e-6))
    _, variances, _ = Clipping(-100, 0).moments(depths, 1.0)
    return variances


def _is_piled(samples: list[Array], end: float, other_end: float, extreme: np.ufunc) -> bool:
    """Tell whether values pile up at one end of their range. `extreme` picks the value that is nearer to that end."""
    next_value = extreme.reduce([extreme.reduce(sample, where=sample != end, initial=other_end) for sample in samples])
    n_at_end = sum(np.count_nonzero(sample == end) for sample in samples)
    n_at_next = sum(np.count_nonzero(sample == next_value) for sample in samples)
    n_values = sum(map(len, samples))
    return bool(n_at_end > max(_MIN_PILE_SHARE * n_values, _MIN_PILE_RATIO * n_at_next, _MIN_PILE_COUNT))


def _normal_density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
