"""Gaussian components that each vary along a few axes alone, which is what squared error leaves of a Gaussian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.core.tilt import ContinuousTilt, Moments
from debolt.priors.mixture.base import FiniteMixture
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError

_NEGLIGIBLE = 1e-7  # A component this unlikely for a row is skipped.


class LowRankMixture(FiniteMixture):
    """Its rows lie on flats, so it has no density: it serves to code rows, and not to score clean ones."""


@dataclass(frozen=True, eq=False)
class Flats:
    """y = centre + z basis, where basis is (m, n) and orthonormal. The others are float32, and of z.

    means: (components, m). axes: (components, rank, m), orthonormal. variances: (components, rank), along those.
    noise: the variance of the one tilt that it is made for.
    """

    centre: Array
    basis: Array
    means: Array
    axes: Array
    variances: Array
    noise: float

    def rows_a_block(self, tilt: ContinuousTilt) -> int:
        return 1024

    def given(self, tilt: ContinuousTilt) -> "_Given":
        if not tilt.alike or not np.allclose(tilt.variance, self.noise, rtol=1e-9, atol=0):
            raise InputError("a low-rank mixture takes only the squared error that it was fitted under")
        return _Given(self, tilt.observed - self.centre)

    def draw(self, components: Array, tilt: None, generator: np.random.Generator) -> Array:
        along = generator.standard_normal(self.variances[components].shape) * np.sqrt(self.variances[components])
        return (
            self.centre + (self.means[components] + np.einsum("kr,krm->km", along, self.axes[components])) @ self.basis
        )

    def log_weights(self, rows: Array) -> Array:
        """(rows, components), for rows of z, but for −|z|² / 2 noise and the noise's own scale."""
        (axes, constant), (count, rank, _) = self._scaled, self.axes.shape
        logs = rows @ (self.means.T / np.float32(self.noise)) + constant
        for part in blocks(len(rows), 2**21 // (count * rank)) if self.variances.any() else ():
            along = (np.pad(rows[part], ((0, 0), (0, 1)), constant_values=1) @ axes).reshape(-1, rank, count)
            logs[part] += np.einsum("nrk,nrk->nk", along, along)
        return logs

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        axes = self.axes * np.sqrt((1 / self.noise - 1 / (self.noise + self.variances)).clip(0) / 2)[:, :, None]
        axes = np.concatenate([axes, -axes @ self.means[:, :, None]], axis=2).T.reshape(len(self.basis) + 1, -1)
        constant = np.log1p(self.variances / self.noise).sum(axis=1) + np.square(self.means).sum(axis=1) / self.noise
        return np.ascontiguousarray(axes, np.float32), -constant.astype(np.float32) / 2


class _Given:
    def __init__(self, family: Flats, shifts: Array) -> None:
        self._family, self._rows = family, shifts @ family.basis.T
        shared = np.square(shifts).sum(axis=1) / family.noise + shifts.shape[1] * np.log(2 * np.pi * family.noise)
        self.log_likelihoods = family.log_weights(self._rows.astype(np.float32)).T - shared / 2

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """The variance is spread evenly over a row's cells, since only its sum is wanted."""
        family, first, second = self._family, np.zeros_like(self._rows), np.zeros(len(self._rows))
        gains = family.variances / (family.variances + family.noise)
        for weights, mean, axes, gain in zip(responsibilities, family.means, family.axes, gains, strict=True):
            rows = np.flatnonzero(weights > _NEGLIGIBLE)
            own = mean + ((self._rows[rows] - mean) @ axes.T * gain) @ axes
            first[rows] += weights[rows, None] * own
            second[rows] += weights[rows] * (np.square(own).sum(axis=1) + family.noise * gain.sum())
        variance, cells = (second - np.square(first).sum(axis=1)).clip(0), len(family.centre)
        return Moments(family.centre + first @ family.basis, np.tile(variance[:, None] / cells, cells))
