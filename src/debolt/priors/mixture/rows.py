"""A block of rows under a Gaussian mixture: which component each is from, and its moments and statistics."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from debolt.arrays import Array, blocks
from debolt.priors.gaussian.solvers import inverse_root
from debolt.priors.mixture.kernels import solve_rows, sum_squares
from debolt.tilt import GaussianTilt

if TYPE_CHECKING:
    from debolt.priors.mixture.gaussians import GaussianMixture

_NEGLIGIBLE = 1e-3  # Where rows share their noise, a component this unlikely for a row is skipped.


class Filters:
    """Each component's Wiener filter, and its density of observed rows, for one noise.

    Learnt through noise, a wide component has one small variance on most of its axes. Its density is then a
    round one, corrected along the few others, which is several times cheaper.
    """

    def __init__(self, mixture: "GaussianMixture", noise: Array) -> None:
        self.noise, covariances, size = noise, mixture.covariances, mixture.columns
        reach = np.trace(covariances, axis1=1, axis2=2) + np.square(mixture.means).sum(axis=1)
        # Noise bounds the condition, so that float32 is enough.
        self._low_rank = size > 16 and noise.min() > 2e-5 * reach.max() and np.ptp(noise) <= 1e-9 * noise[0]
        self.dtype = np.float32 if self._low_rank else np.float64
        self.negligible = _NEGLIGIBLE if self._low_rank else 1e-12
        if self._low_rank:
            values, vectors = np.linalg.eigh(covariances + np.diag(noise))
            gains = (vectors * (1 - noise[0] / values)[:, None]) @ vectors.mT
            kept, self._round = values > 1.0002 * values[:, :1], 1 / values[:, :1]
            axes = (vectors * np.sqrt(self._round - 1 / values)[:, None]).mT[kept]
            log_determinants, ranks = np.log(values).sum(axis=1), kept.sum(axis=1)
        else:
            roots, log_determinants = inverse_root(covariances + np.diag(noise))
            gains, axes, ranks = roots.mT @ roots @ covariances, roots.reshape(-1, size), np.full(len(roots), size)
        self._owners = np.repeat(np.arange(len(ranks)), ranks)
        self._axes, self._offsets = (
            axes.astype(self.dtype),
            (axes * mixture.means[self._owners]).sum(axis=1).astype(self.dtype),
        )
        self._log_scales = np.log(mixture.shares) - (log_determinants + size * np.log(2 * np.pi)) / 2
        self.gains, self.means = gains.astype(self.dtype), mixture.means.astype(self.dtype)
        self.variances = (np.diagonal(gains, axis1=1, axis2=2) * noise).astype(self.dtype)

    def log_joint(self, rows: Array) -> Array:
        """(components, rows)."""
        distances = np.empty((len(self.means), len(rows)), self.dtype)
        for part in blocks(len(rows), 512):
            distances[:, part] = sum_squares(self._axes @ rows[part].T, self._offsets, self._owners, len(self.means))
        if self._low_rank:
            plain = (
                np.square(self.means).sum(axis=1)[:, None] - 2 * self.means @ rows.T + np.einsum("ri,ri->r", rows, rows)
            )
            distances = plain * self._round.astype(self.dtype) - distances
        return self._log_scales.astype(self.dtype)[:, None] - distances / 2


class _Block:
    """Some rows in the mixture's units. chances: (components, rows). log_evidence: (rows,)."""

    def _weigh(self, mixture: "GaussianMixture", tilt: GaussianTilt, joint: Array) -> None:
        best = joint.max(axis=0)
        self.chances = np.exp(np.maximum(joint - best, -40))
        totals = self.chances.sum(axis=0)
        self.chances /= totals
        self.log_evidence = best + np.log(totals) + (tilt.log_constant - tilt.seen @ np.log(mixture.units))


class SharedNoise(_Block):
    def __init__(self, mixture: "GaussianMixture", tilt: GaussianTilt, filters: Filters) -> None:
        self._filters = filters
        self._rows = ((tilt.observed - mixture.centre) / mixture.units).astype(filters.dtype)
        self._weigh(mixture, tilt, filters.log_joint(self._rows))

    def moments(self, spread: bool) -> tuple[Array, Array]:
        filters = self._filters
        shift, square, total = np.zeros_like(self._rows), np.zeros_like(self._rows), np.zeros((len(self._rows), 1))
        for component, rows, chances, residual in self._members():
            change = residual @ filters.gains[component] - residual
            shift[rows] += chances * change
            total[rows] += chances
            if spread:
                square[rows] += chances * (change**2 + filters.variances[component])
        shift /= total
        return self._rows + shift, square / total - shift**2

    def statistics(self) -> list[Array]:
        count, size = self._filters.means.shape
        counts, first, second = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
        for component, _, chances, residual in self._members():
            weighted = chances * residual
            counts[component], first[component], second[component] = (
                chances.sum(),
                weighted.sum(axis=0),
                weighted.T @ residual,
            )
        noise = self._filters.noise
        if noise.min() > 0:
            return [counts, first, second, noise * counts.sum()]
        gains = self._filters.gains  # Some cells are exact, so give the clean rows' moments.
        second = gains.mT @ second @ gains + counts[:, None, None] * noise[:, None] * gains
        return [counts, (first[:, None] @ gains)[:, 0], (second + second.mT) / 2, 0 * noise]

    def _members(self) -> Iterator[tuple[int, Array, Array, Array]]:
        for component, chances in enumerate(self.chances):
            rows = np.flatnonzero(chances > self._filters.negligible)
            if len(rows):
                yield component, rows, chances[rows, None], self._rows[rows] - self._filters.means[component]


class OwnNoise(_Block):
    def __init__(self, mixture: "GaussianMixture", tilt: GaussianTilt) -> None:
        self._mixture, size = mixture, mixture.columns
        observed = np.ascontiguousarray(((tilt.observed - mixture.centre) / mixture.units).T)
        seen, noise = np.ascontiguousarray(tilt.seen.T, np.float64), np.zeros((size, size, len(tilt)))
        if tilt.variance.ndim == 3:
            noise[:] = np.moveaxis(tilt.variance / np.outer(mixture.units, mixture.units), 0, -1)
        else:
            noise[np.arange(size), np.arange(size)] = (tilt.cell_variance / mixture.units**2).T * seen
        parts = zip(mixture.means, mixture.covariances, strict=True)
        densities, self._solved, self._inverses = zip(
            *(solve_rows(observed, noise, seen, *p) for p in parts), strict=True
        )
        self._weigh(mixture, tilt, np.log(mixture.shares)[:, None] + densities)

    def moments(self, spread: bool) -> tuple[Array, Array]:
        covariances, chances = self._mixture.covariances, self.chances[:, None]
        means = self._mixture.means[:, :, None] + covariances @ np.array(self._solved)
        mean = (chances * means).sum(axis=0)
        variances = np.square(means - mean)
        for variance, covariance, inverse in zip(variances, covariances, self._inverses, strict=True) if spread else ():
            variance += np.diag(covariance)[:, None] - np.einsum(
                "ij,ijr->ir", covariance, np.tensordot(covariance, inverse, 1)
            )
        return mean.T, (chances * variances).sum(axis=0).T

    def statistics(self) -> list[Array]:
        covariances, solved = self._mixture.covariances, np.array(self._solved)
        counts, weighted = self.chances.sum(axis=1), solved * self.chances[:, None]
        inverses = np.array([inverse @ chances for inverse, chances in zip(self._inverses, self.chances, strict=True)])
        second = covariances @ (weighted @ solved.mT - inverses) @ covariances + counts[:, None, None] * covariances
        return [counts, (covariances @ weighted.sum(axis=2, keepdims=True))[:, :, 0], second, np.zeros(len(solved[0]))]
