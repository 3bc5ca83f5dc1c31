"""Additive Laplace noise."""

import numpy as np

from debolt.channels.density import Density
from debolt.channels.parameters import Parameter, per_column, span
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError


class Laplace(Density):
    """Additive Laplace noise, which has heavier tails than Gaussian noise. Differential privacy often adds it.

        P(observed | clean) = exp(−|observed − clean| / scale) / (2 scale)

    Parameters
    ----------
    scale : float or array of shape (columns,)
        In the data's units. The standard deviation is √2 times this.

    Examples
    --------
    >>> noisy = Laplace(2.0).corrupt(np.zeros((10_000, 1)), random_state=0)
    >>> round(float(np.abs(noisy).mean()), 1)
    2.0
    """

    name = "laplace"

    def __init__(self, scale: Parameter) -> None:
        self.scale = scale

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a scale that isn't positive, or whose square would overflow or underflow."""
        scale = per_column(self.scale, len(kinds), "a Laplace scale")
        if not 1 / LARGEST_VALUE <= scale.min() <= scale.max() <= LARGEST_VALUE:
            raise InputError(f"a Laplace scale must be from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}")

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """Give log P(observed | clean) for each cell."""
        scale = np.asarray(self.scale)
        return -np.abs(observed - clean) / scale - np.log(2 * scale)

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Give the observed values, and the noise's variance."""
        return observed, 2 * np.square(self.scale)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Add noise to clean rows."""
        return clean + generator.laplace(0, self.scale, clean.shape)

    def unbiased(self, observed: Array) -> Array:
        """Give the observed values, since the noise has mean zero."""
        return observed.astype(np.float64)

    def describe(self) -> str:
        """Give its scale in words."""
        return f"Laplace, scale {span(self.scale)}"
