"""Gaussian noise that is then clipped to black and white, which drags the mean of a dark or light area toward grey."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from debolt.runtime.arrays import Array

_PILE = 1e-3


@dataclass(frozen=True)
class Clipping:
    black: float
    white: float

    @classmethod
    def found_in(cls, images: Sequence[Array]) -> "Clipping | None":
        """Noise never piles values up at the darkest or the lightest, unless they were clipped there."""
        low, high = (float(pick.reduce([pick.reduce(p, axis=None) for p in images])) for pick in (np.fmin, np.fmax))

        def piled(end: float, nearest: Any, far: float) -> bool:
            some = [p.ravel()[:: p.size // 10**6 * 2 + 1] for p in images]
            beside = nearest.reduce([nearest.reduce(p, where=p != end, initial=far) for p in some])
            at_end, at_next = (sum(np.count_nonzero(p == value) for p in some) for value in (end, beside))
            return bool(at_end > max(_PILE * sum(map(len, some)), 1.5 * at_next, 3))

        black, white = piled(low, np.fmin, high), piled(high, np.fmax, low)
        if not low < high or not (black or white):
            return None
        return cls(low if black else low - (high - low), high if white else high + (high - low))

    def moments(self, clean: Array, sigma: float) -> tuple[Array, Array, Array]:
        """The mean and variance of clipped copies, and how fast that mean rises with the clean value."""
        low, high = (self.black - clean) / sigma, (self.white - clean) / sigma
        below, above = ndtr(low), ndtr(-high)
        at_low, at_high = (np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) for edge in (low, high))
        first = low * below + high * above + at_low - at_high
        second = low**2 * below + high**2 * above + (1 - below - above) + low * at_low - high * at_high
        return clean + sigma * first, sigma**2 * (second - first**2), 1 - below - above

    def undone_with_stretch(self, mean: Array, sigma: float) -> tuple[Array, Array]:
        """As `undone`, by a table for speed, with the factor by which that multiplies a small squared error."""
        low, high = self.moments(np.array([self.black, self.white]), sigma)[0]
        grid, seen = np.linspace(low, high, 4096), mean.clip(low, high)
        picks, clean = ((seen - low) * (4095 / (high - low)) + 0.5).astype(np.int16), self.undone(grid, sigma)
        return seen + (clean - grid)[picks], (self.moments(clean, sigma)[2] ** -2.0)[picks]

    def undone(self, mean: Array, sigma: float) -> Array:
        """The clean value whose clipped copies have this mean (Foi, 2009)."""
        clean = np.linspace(self.black, self.white, 4097)
        return np.interp(mean, self.moments(clean, sigma)[0], clean)
