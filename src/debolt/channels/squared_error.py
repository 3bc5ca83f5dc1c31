"""Squared error (Theorem 2)."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from debolt.channels.distortion import Distortion
from debolt.channels.gaussian import Gaussian
from debolt.channels.parameters import checked_beta
from debolt.core.channel import Usage
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import ContinuousTilt, Moments, Tilt
from debolt.runtime.arrays import Array


class SquaredError(Distortion):
    """Squared error summed over a row, at slope `beta` in nats a squared unit of the data."""

    kinds = (Kind.CONTINUOUS,)
    name = "squared"
    usage = Usage("squared", suits_every_column=True)
    reference_name = "Gaussian of the same covariance"

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take none."""
        if numbers:
            raise TypeError("squared error takes no costs")
        return cls()

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        checked_beta(self.beta)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        factor = ContinuousTilt.of(observed, np.array(0.5 / self.beta))
        return Tilt.of(factor, factor.seen.sum(axis=1) * np.log(np.pi / self.beta) / 2)

    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        variance = 0 if posterior.variance is None else posterior.variance
        return np.nansum(np.square(observed - posterior.mean, dtype=np.float64) + variance, axis=1)

    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        centre = words.mean(axis=0)
        return np.square(words - centre).sum(axis=1) - 2 * (observed - centre) @ (words - centre).T

    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(observed[:50_000], rowvar=False))).clip(0)

        def water_filling(beta: float) -> tuple[float, float]:
            return np.minimum(variances, 0.5 / beta).sum(), np.log2(np.maximum(2 * beta * variances, 1)).sum() / 2

        return water_filling

    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        return float(observed.var(axis=0).sum())

    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        return 0.5 / distortion

    def as_noise(self, kinds: ColumnKinds) -> Gaussian:
        return Gaussian(float(np.sqrt(0.5 / self.beta)))

    def describe(self) -> str:
        return f"squared error at β = {self.beta:.4g}"
