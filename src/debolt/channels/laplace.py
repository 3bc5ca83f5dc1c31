"""Added Laplace noise."""

from typing import Any

import numpy as np

from debolt.channels.density import Density
from debolt.channels.parameters import per_column, span
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError


class Laplace(Density):
    """Added noise of density exp(−|z| / scale) / (2 scale).

    Parameters
    ----------
    scale : float or array of shape (columns,)
    """

    name = "laplace"

    def __init__(self, scale: Any) -> None:
        self.scale = scale

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        scale = per_column(self.scale, len(kinds), "a Laplace scale")
        if not 1 / LARGEST_VALUE <= scale.min() <= scale.max() <= LARGEST_VALUE:
            raise InputError(f"a Laplace scale must be from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}")

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        return -np.abs(observed - clean) / self.scale - np.log(2 * self.scale)

    def rough(self, observed: Array) -> tuple[Array, Array]:
        return observed, 2 * np.square(self.scale)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        return clean + generator.laplace(0, self.scale, clean.shape)

    def unbiased(self, observed: Array) -> Array:
        return observed.astype(np.float64)

    def describe(self) -> str:
        return f"Laplace, scale {span(self.scale)}"
