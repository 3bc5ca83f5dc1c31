"""A Gaussian whose covariance is of low rank plus a diagonal. A row's posterior is a system the size of that rank."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.gaussian import propagation
from debolt.priors.gaussian.cholesky import inverse_root
from debolt.priors.mixture.family import Posteriors
from debolt.priors.mixture.gaussians import Gaussians
from debolt.runtime.arrays import Array, blocks

_CELLS_A_BLOCK = 2**21  # Each row may need its own copy of the loadings, so this bounds the memory.


@dataclass(frozen=True, eq=False)
class FactorGaussian:
    """The `Family` of one component, whose rows are centre + z loadings + e, where z is standard normal.

    Attributes
    ----------
    centre : array of shape (columns,)
    loadings : array of shape (factors, columns)
    unique_variances : array of shape (columns,)
        Those of e, whose columns are independent.
    """

    kind: ClassVar[Kind] = Kind.CONTINUOUS

    centre: Array
    loadings: Array
    unique_variances: Array

    def check(self, n_components: int, kinds: ColumnKinds) -> None:
        """Raise ValueError unless it is the only component, and has these columns and positive variances."""
        shapes = {self.centre.shape, self.loadings.shape[1:], self.unique_variances.shape}
        if n_components != 1 or shapes != {(len(kinds),)} or self.unique_variances.min() <= 0:
            raise ValueError("its factors don't match")

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows to condition on at once."""
        return _CELLS_A_BLOCK // (self.loadings.size + len(self.centre)) + 1

    def given(self, tilt: Tilt) -> Posteriors:
        """Condition on each row's tilt."""
        if tilt.continuous.variance.ndim == 3:
            return self._dense().given(tilt)
        return self._conditioned(tilt.continuous)

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row for each entry of `components`."""
        if tilt is None:
            factors = generator.standard_normal((len(components), len(self.loadings)))
            unique = generator.standard_normal((len(components), len(self.centre)))
            return self.centre + factors @ self.loadings + unique * np.sqrt(self.unique_variances)
        if tilt.continuous.variance.ndim == 3:
            return self._dense().draw(components, tilt, generator)
        parts = blocks(len(tilt), self.block_size(tilt))
        return np.vstack([self._conditioned(tilt.continuous.take(rows)).draw(generator) for rows in parts])

    def _conditioned(self, tilt: ContinuousTilt) -> "_Conditioned":
        def posterior(sites: ContinuousTilt) -> tuple[Array, Array]:
            conditioned = _Conditioned(self, sites, np.zeros(len(sites)))
            return conditioned.mean, conditioned.variance()

        return _Conditioned(self, *propagation.refined(tilt, posterior))

    def _dense(self) -> Gaussians:
        """Give the same Gaussian with a full covariance, which correlated errors need."""
        covariance = self.loadings.T @ self.loadings + np.diag(self.unique_variances)
        units = np.sqrt(covariance.diagonal())
        return Gaussians(self.centre, units, np.zeros((1, len(units))), covariance[None] / np.outer(units, units))


class _Conditioned:
    """The posteriors of some rows under independent Gaussian noise, by Woodbury's identity."""

    def __init__(self, family: FactorGaussian, tilt: ContinuousTilt, log_constant: Array) -> None:
        self._family = family
        self._tilt = tilt
        loadings = family.loadings
        total_variances = family.unique_variances + tilt.cell_variance
        precisions = tilt.seen / total_variances
        self._gains = precisions * family.unique_variances  # The share of a cell's own residual that is kept.

        distinct_precisions = precisions[:1] if tilt.alike else precisions
        weighted = loadings * np.sqrt(distinct_precisions)[:, None]
        self._roots, log_determinants = inverse_root(weighted @ weighted.mT + np.eye(len(loadings)))
        residuals = tilt.observed - family.centre
        projections = (residuals * precisions) @ loadings.T
        factors = (self._roots.mT @ (self._roots @ projections[:, :, None]))[:, :, 0]
        common = factors @ loadings
        unexplained = residuals - common
        self.mean = np.where(tilt.exact, tilt.observed, family.centre + common + self._gains * unexplained)

        cell_deviances = precisions * unexplained**2 + tilt.seen * np.log(2 * np.pi * total_variances)
        deviance = cell_deviances.sum(axis=1) + np.square(factors).sum(axis=1) + log_determinants
        self.log_likelihoods = (log_constant - deviance / 2)[None]

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        if not with_variance:
            return Moments(self.mean)
        return Moments(self.mean, self.variance())

    def pair_moments(self, components: Array, rows: Array) -> tuple[Array, Array]:
        return self.mean[rows], self.variance()[rows]

    def variance(self) -> Array:
        common_variances = np.square(self._roots @ self._family.loadings).sum(axis=1)
        unresolved = self._unresolved_shares()
        return unresolved**2 * common_variances + unresolved * self._family.unique_variances

    def draw(self, generator: np.random.Generator) -> Array:
        loadings = self._family.loadings
        standard = generator.standard_normal((len(self.mean), 1, len(loadings)))
        common = (standard @ self._roots)[:, 0] @ loadings
        unresolved = self._unresolved_shares()
        unique = np.sqrt(unresolved * self._family.unique_variances) * generator.standard_normal(self.mean.shape)
        return self.mean + unresolved * common + unique

    def _unresolved_shares(self) -> Array:
        """Give the share of each cell's unique variance that its observed value leaves."""
        return np.where(self._tilt.exact, 0, (1 - self._gains).clip(0))
