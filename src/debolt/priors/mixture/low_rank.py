"""Gaussian components that each vary along a few axes alone, which is what squared error leaves of a Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.mixture.base import BaseMixture
from debolt.priors.mixture.family import Posteriors
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError

ROWS_A_BLOCK = 1024  # Enough to hide Python's overhead, and few enough to share among threads.
_PROJECTIONS_A_BLOCK = 2**21  # They take eight megabytes.
_NEGLIGIBLE = 1e-7  # A component this unlikely for a row is skipped. It is about float32's precision.


@dataclass(frozen=True, eq=False)
class LowRankGaussians:
    """The `Family` of Gaussians in affine subspaces. A row is centre + z basis, and the components are of z.

    Attributes
    ----------
    centre : array of shape (columns,)
    basis : array of shape (coordinates, columns)
        Orthonormal.
    means : float32 array of shape (components, coordinates)
    axes : float32 array of shape (components, rank, coordinates)
        Each component's are orthonormal.
    variances : float32 array of shape (components, rank)
        Along those axes.
    noise : float
        The variance of the one tilt that it is made for.
    """

    kind: ClassVar[Kind] = Kind.CONTINUOUS

    centre: Array
    basis: Array
    means: Array
    axes: Array
    variances: Array
    noise: float

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows to condition on at once."""
        return ROWS_A_BLOCK

    def given(self, tilt: Tilt) -> Posteriors:
        """Condition every component on each row's tilt, which must be the one that it is made for."""
        factor = tilt.continuous
        if not factor.alike or not np.allclose(factor.variance, self.noise, rtol=1e-9, atol=0):
            raise InputError("a low-rank mixture takes only the squared error that it was fitted under")
        return _LowRankPosteriors(self, factor.observed - self.centre)

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row from each of these components. Any tilt is ignored, since only draws of the prior are used."""
        stds = np.sqrt(self.variances[components])
        along_axes = generator.standard_normal(stds.shape) * stds
        coordinates = self.means[components] + np.einsum("kr,krm->km", along_axes, self.axes[components])
        return self.centre + coordinates @ self.basis

    def relative_log_likelihoods(self, coordinates: Array) -> Array:
        """Give the (rows, components) log-likelihoods of noisy rows, less that of the noise alone about the centre."""
        n_components, rank, _ = self.axes.shape
        result = coordinates @ (self.means.T / np.float32(self.noise)) + self._log_constants
        if not self.variances.any():
            return result
        for part in blocks(len(coordinates), _PROJECTIONS_A_BLOCK // (n_components * rank)):
            padded = np.pad(coordinates[part], ((0, 0), (0, 1)), constant_values=1)
            projections = (padded @ self._scaled_axes).reshape(-1, rank, n_components)
            result[part] += np.einsum("nrk,nrk->nk", projections, projections)
        return result

    @cached_property
    def _scaled_axes(self) -> Array:
        """The (coordinates + 1, rank × components) matrix that projects a row, with a 1 appended, on every axis.

        A projection is from the component's mean, and its square is what that axis adds to the log-likelihood.
        """
        precision_lost = (1 / self.noise - 1 / (self.noise + self.variances)).clip(0)
        axes = self.axes * np.sqrt(precision_lost / 2)[:, :, None]
        with_offsets = np.concatenate([axes, -axes @ self.means[:, :, None]], axis=2)
        return np.ascontiguousarray(with_offsets.T.reshape(len(self.basis) + 1, -1), np.float32)

    @cached_property
    def _log_constants(self) -> Array:
        """The terms of each component's log-likelihood that are the same for every row."""
        log_determinants = np.log1p(self.variances / self.noise).sum(axis=1)
        squared_distances = np.square(self.means).sum(axis=1) / self.noise
        return -(log_determinants + squared_distances).astype(np.float32) / 2


class LowRankMixture(BaseMixture[LowRankGaussians]):
    """A mixture that has no density, since its rows lie in subspaces. It codes rows, and can't score clean ones."""


class _LowRankPosteriors:
    """The posteriors of rows from which the family's centre has been subtracted."""

    def __init__(self, family: LowRankGaussians, centred: Array) -> None:
        self._family = family
        self._coordinates = centred @ family.basis.T
        squared_distances = np.square(centred).sum(axis=1) / family.noise
        of_noise = -(squared_distances + centred.shape[1] * np.log(2 * np.pi * family.noise)) / 2
        self.log_likelihoods = family.relative_log_likelihoods(self._coordinates.astype(np.float32)).T + of_noise

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each row's mean and variance. That is spread evenly over its cells, since only its sum is wanted."""
        family = self._family
        gains = family.variances / (family.variances + family.noise)
        mean = np.zeros_like(self._coordinates)
        mean_square = np.zeros(len(self._coordinates))
        for component, weights in enumerate(responsibilities):
            rows = np.flatnonzero(weights > _NEGLIGIBLE)
            axes = family.axes[component]
            residuals = self._coordinates[rows] - family.means[component]
            filtered = family.means[component] + (residuals @ axes.T * gains[component]) @ axes
            mean[rows] += weights[rows, None] * filtered
            variance_within = family.noise * gains[component].sum()
            mean_square[rows] += weights[rows] * (np.square(filtered).sum(axis=1) + variance_within)
        total_variance = (mean_square - np.square(mean).sum(axis=1)).clip(0)
        n_columns = len(family.centre)
        return Moments(family.centre + mean @ family.basis, np.tile(total_variance[:, None] / n_columns, n_columns))
