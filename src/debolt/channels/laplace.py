"""Added Laplace noise, which is Gaussian noise whose variance is drawn from an exponential law."""

from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.channels.base import Channel, per_column, span
from debolt.columns import Kind
from debolt.errors import InputError
from debolt.rows import LARGEST_VALUE
from debolt.tilt import RealTilt, Tilt


class Laplace(Channel):
    """Added noise of density exp(−|z| / scale) / (2 scale).

    Parameters
    ----------
    scale : float or array of shape (columns,)
    """

    kinds = (Kind.REALS,)
    name = "laplace"
    syntax = "laplace:SCALE"

    def __init__(self, scale: Any) -> None:
        self.scale = scale

    @property
    def redraws(self) -> bool:
        return True

    def check(self, observed: Array, states: Array) -> None:
        scale = per_column(self.scale, len(states), "a Laplace scale")
        if not 1 / LARGEST_VALUE <= scale.min() <= scale.max() <= LARGEST_VALUE:
            raise InputError(f"a Laplace scale must be from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}")

    def tilt(self, observed: Array, states: Array) -> Tilt:
        return Tilt.of(RealTilt.of(observed, 2 * np.square(self.scale)), np.zeros(len(observed)))

    def redraw(self, observed: Array, states: Array, clean: Array, generator: np.random.Generator) -> Tilt:
        """Given the noise, the inverse of its variance has an inverse Gaussian law."""
        scale = np.asarray(self.scale, np.float64)
        size = np.nan_to_num(np.abs(observed - clean) / scale).clip(1e-6)
        variance = 1 / generator.wald(1 / size, 1).clip(1e-12)
        factor = RealTilt.of(observed, variance * scale**2)
        laplace_over_gaussian = size**2 / (2 * variance) + np.log(np.pi * variance / 2) / 2 - size
        return Tilt.of(factor, np.sum(laplace_over_gaussian, axis=1, where=factor.seen))

    def draw(self, clean: Array, states: Array, generator: np.random.Generator) -> Array:
        return clean + generator.laplace(0, self.scale, clean.shape)

    def unbiased(self, observed: Array) -> Array:
        return observed.astype(np.float64)

    def describe(self) -> str:
        return f"Laplace, scale {span(self.scale)}"
