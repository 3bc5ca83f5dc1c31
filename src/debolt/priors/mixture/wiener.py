"""Gaussian components under one noise with no blanks, where one filter serves all of a component's rows."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from debolt.priors.gaussian.solvers import inverse_root
from debolt.runtime.arrays import Array, blocks


class WienerFilters:
    """Learnt through noise, a wide component has one small variance on most of its axes. Its density is then a
    round one, corrected along the few others, which is several times cheaper.
    """

    def __init__(self, means: Array, covariances: Array, noise: Array) -> None:
        self.noise, size = noise, means.shape[1]
        reach = np.trace(covariances, axis1=1, axis2=2) + np.square(means).sum(axis=1)
        # Noise bounds the condition, so that float32 is enough.
        self._low_rank = size > 16 and noise.min() > 2e-5 * reach.max() and np.ptp(noise) <= 1e-9 * noise[0]
        self.dtype = dtype = np.float32 if self._low_rank else np.float64
        self.negligible = 1e-3 if self._low_rank else 1e-12  # A component this unlikely for a row is skipped.
        if self._low_rank:
            values, vectors = np.linalg.eigh(covariances + np.diag(noise))
            gains = (vectors * (1 - noise[0] / values)[:, None]) @ vectors.mT
            kept, self._round = values > 1.0002 * values[:, :1], 1 / values[:, :1]
            axes = (vectors * np.sqrt(self._round - 1 / values)[:, None]).mT[kept]
            log_determinants, ranks = np.log(values).sum(axis=1), kept.sum(axis=1)
        else:
            roots, log_determinants = inverse_root(covariances + np.diag(noise))
            gains, axes, ranks = roots.mT @ roots @ covariances, roots.reshape(-1, size), np.full(len(roots), size)
        owners = np.repeat(np.arange(len(ranks)), ranks)
        self._axes = np.column_stack([axes, -(axes * means[owners]).sum(axis=1)]).astype(dtype)
        self._sums = sparse.csr_array(
            (np.ones(len(owners), dtype), np.arange(len(owners)), np.append(0, ranks.cumsum())),
            (len(ranks), len(owners)),
        )
        self._log_scales = (-(log_determinants + size * np.log(2 * np.pi)) / 2).astype(dtype)
        self.gains, self.means = gains.astype(dtype), means.astype(dtype)
        self.variances = (np.diagonal(gains, axis1=1, axis2=2) * noise).astype(dtype)

    def given(self, rows: Array) -> "Filtered":
        return Filtered(self, rows.astype(self.dtype))

    def log_likelihoods(self, rows: Array) -> Array:
        """(components, rows)."""
        distances = np.empty((len(self.means), len(rows)), self.dtype)
        padded = np.column_stack([rows, np.ones(len(rows), self.dtype)])
        for part in blocks(len(rows), max(2**16 // (len(self._axes) + 1), 128)):
            along = self._axes @ padded[part].T
            distances[:, part] = self._sums @ np.square(along, out=along)
        if self._low_rank:
            plain = np.square(self.means).sum(axis=1)[:, None] - 2 * self.means @ rows.T
            distances = (plain + np.einsum("ri,ri->r", rows, rows)) * self._round.astype(self.dtype) - distances
        return self._log_scales[:, None] - distances / 2


class Filtered:
    def __init__(self, filters: WienerFilters, rows: Array) -> None:
        self._filters, self._rows, self.log_likelihoods = filters, rows, filters.log_likelihoods(rows)

    def moments(self, responsibilities: Array, with_variance: bool) -> tuple[Array, Array]:
        filters = self._filters
        shift, square, total = np.zeros_like(self._rows), np.zeros_like(self._rows), np.zeros((len(self._rows), 1))
        for component, rows, weights, residual in self._members(responsibilities):
            change = residual @ filters.gains[component] - residual
            shift[rows] += weights * change
            total[rows] += weights
            if with_variance:
                square[rows] += weights * (change**2 + filters.variances[component])
        shift /= total
        return self._rows + shift, square / total - shift**2

    def statistics(self, responsibilities: Array) -> list[Array]:
        count, size = self._filters.means.shape
        counts, first, second = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
        for component, _, weights, residual in self._members(responsibilities):
            weighted = weights * residual
            counts[component], first[component] = weights.sum(), weighted.sum(axis=0)
            second[component] = weighted.T @ residual
        return [counts, first, second, self._filters.noise * counts[:, None]]

    def _members(self, responsibilities: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        for component, weights in enumerate(responsibilities):
            rows = np.flatnonzero(weights > self._filters.negligible)
            if len(rows):
                yield component, rows, weights[rows, None], self._rows[rows] - self._filters.means[component]
