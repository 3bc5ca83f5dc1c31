"""Squared-error distortion."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from debolt.channels.distortion import Distortion
from debolt.channels.gaussian import Gaussian
from debolt.channels.parameters import checked_beta
from debolt.core.channel import Usage
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array

_MAX_COVARIANCE_ROWS = 50_000  # They give a variance to about 0.6%, and bound the memory that it takes.


class SquaredError(Distortion):
    """Squared-error distortion: the cost of coding a row x as y is summed over its cells.

        φ(x, y) = Σ (x − y)²

    Each y gets the weight exp(−beta × φ(x, y)).

    Parameters
    ----------
    beta : float, default 1
        The slope of the rate-distortion curve, in nats for each squared unit of the data. A higher one keeps y closer
        to x.

    Examples
    --------
    It gives the same posterior as Gaussian noise of variance 1 / (2 beta):

    >>> SquaredError(beta=2.0).as_noise(ColumnKinds.all_continuous(3))
    Gaussian(sigma=0.5)
    """

    kinds = (Kind.CONTINUOUS,)
    name = "squared"
    usage = Usage("squared", suits_every_column=True)
    reference_name = "Gaussian of the same covariance"

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take no numbers."""
        if numbers:
            raise TypeError("squared error takes no costs")
        return cls()

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a slope that isn't positive."""
        checked_beta(self.beta)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Give exp(−β (x − y)²) for each cell, which is √(π / β) times a Gaussian density."""
        factor = ContinuousTilt.of(observed, variance=np.array(0.5 / self.beta))
        n_seen = factor.seen.sum(axis=1)
        return Tilt.of(factor, n_seen * np.log(np.pi / self.beta) / 2)

    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        """Give each row's expected squared error. With no variance, y is the posterior's mean."""
        squared_errors = np.square(observed - posterior.mean, dtype=np.float64)
        if posterior.variance is not None:
            squared_errors = squared_errors + posterior.variance
        return np.nansum(squared_errors, axis=1)

    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        """Give φ(x, y) as (rows, words), less the squared distance from x to the words' mean."""
        centre = words.mean(axis=0)  # Data far from zero would otherwise lose digits.
        centred_words = words - centre
        return np.square(centred_words).sum(axis=1) - 2 * (observed - centre) @ centred_words.T

    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        """Give a function from β to (D, R in bits), for a Gaussian of the data's covariance: reverse water-filling."""
        covariance = np.atleast_2d(np.cov(observed[:_MAX_COVARIANCE_ROWS], rowvar=False))
        variances = np.linalg.eigvalsh(covariance).clip(0)

        def point(beta: float) -> tuple[float, float]:
            distortion = np.minimum(variances, 0.5 / beta).sum()
            rate = np.log2(np.maximum(2 * beta * variances, 1)).sum() / 2
            return distortion, rate

        return point

    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        """Give the distortion of coding every row as the mean row."""
        return float(observed.var(axis=0).sum())

    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        """Give the β at which a cell has this mean squared error."""
        return 0.5 / distortion

    def as_noise(self, kinds: ColumnKinds) -> Gaussian:
        """Give the Gaussian noise that has the same posterior."""
        return Gaussian(float(np.sqrt(0.5 / self.beta)))

    def describe(self) -> str:
        """Give its slope in words."""
        return f"squared error at β = {self.beta:.4g}"
