"""Blahut-Arimoto under squared error, for a mixture of many low-rank Gaussians."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from debolt.core.kinds import ColumnKinds, Kind
from debolt.priors.mixture.low_rank import Flats, LowRankMixture
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

MOST_COLUMNS = 2**13

_MOST_CELLS = 10**8
_MOST_COMPONENTS, _MOST_RANK = 1600, 160
_FAINT = 1 / 12  # An axis with less variance than this share of the noise's stands out in no component.
_NEAREST = 10  # components that share a row
_K_MEANS_STEPS, _STEPS = 3, 3


class LowRankLearner:
    """The rows' principal axes, which every β shares."""

    def __init__(self, rows: Array, stream: Stream) -> None:
        rows = rows[:: -(-rows.size // _MOST_CELLS)]
        self._centre, self._stream = rows.mean(axis=0, dtype=np.float64), stream
        parts = [(rows[part] - self._centre).astype(np.float32) for part in blocks(len(rows), 4096)]
        variances, axes = np.linalg.eigh(
            sum(parallel.matmul(own.T, own).astype(np.float64) for own in parts) / len(rows)
        )
        self._variances, self._basis = variances[::-1], axes.T[::-1].copy()
        self._rows = np.vstack([parallel.matmul(own, self._basis.T.astype(np.float32)) for own in parts])

    def gaussian(self, noise: float) -> LowRankMixture:
        """One component, by reverse water-filling."""
        rank = max(int(np.sum(self._variances > noise)), 1)
        variances, means = (self._variances[None, :rank] - noise).clip(0), np.zeros((1, rank), np.float32)
        return self._prior(
            np.ones(1), Flats(self._centre, self._basis[:rank], means, np.eye(rank)[None], variances, noise)
        )

    def mixture(self, noise: float) -> LowRankMixture:
        """A component gets two or three rows for each of its axes. That is few, so it borrows its neighbours' too.

        Responsibilities are tempered for that, by as much as log-likelihoods spread with the rank.
        """
        size = max(int(np.sum(self._variances > _FAINT * noise)), 1)
        rows = np.ascontiguousarray(self._rows[:, :size])
        rank = self._usual_rank(rows, noise)
        count = int(np.clip(len(rows) / (2.5 * rank + 10), 1, _MOST_COMPONENTS))
        most = int(min(1.35 * rank + 3, size, _MOST_RANK))
        means = rows[self._stream.generator().choice(len(rows), count, replace=False)]
        axes, variances = (
            np.tile(np.eye(most, size, dtype=np.float32), (count, 1, 1)),
            np.zeros((count, most), np.float32),
        )
        weights, family = (
            np.full(count, 1 / count),
            Flats(self._centre, self._basis[:size], means, axes, variances, noise),
        )
        for step in range(_K_MEANS_STEPS + _STEPS):
            shares = _shares(family, weights, rows, max(rank / 3, 1) * (2 if step <= _K_MEANS_STEPS else 1))
            totals = shares.sum(axis=1) + np.float32(1e-9)
            weights, family = (
                totals / totals.sum(dtype=np.float64),
                replace(family, means=shares @ rows / totals[:, None]),
            )
            if step >= _K_MEANS_STEPS:
                family = _with_axes(family, shares, rows, 3 if step == _K_MEANS_STEPS else 1)
        return self._prior(weights, family)

    def _usual_rank(self, rows: Array, noise: float) -> float:
        """How many axes stand out of the noise, about a row and the few hundred nearest to it."""
        picks, near = self._stream["rank"].generator().choice(len(rows), 16), min(300, max(len(rows) // 4, 2))
        distances = np.einsum("ri,ri->r", rows, rows) - 2 * rows[picks] @ rows.T
        groups = rows[distances.argpartition(near - 1, axis=1)[:, :near]]
        lengths = np.linalg.svd(groups - groups.mean(axis=1, keepdims=True), compute_uv=False)
        return float(np.sum(lengths**2 > near * noise) / len(picks))

    def _prior(self, weights: Array, family: Flats) -> LowRankMixture:
        return LowRankMixture(
            weights / weights.sum(), {Kind.CONTINUOUS: family}, ColumnKinds.all_continuous(len(self._centre))
        )


def _shares(family: Flats, weights: Array, rows: Array, temperature: float) -> sparse.csr_array:
    """(components, rows) tempered responsibilities."""
    nearest = min(_NEAREST, len(weights))

    def of(part: slice) -> tuple[Array, Array]:
        costs = -np.log(weights, dtype=np.float32) - family.log_weights(rows[part])
        picks = costs.argpartition(nearest - 1, axis=1)[:, :nearest]
        return softmax(np.take_along_axis(costs, picks, axis=1) / np.float32(-temperature), axis=1), picks

    shares, picks = (np.vstack(own).ravel() for own in zip(*parallel.run(of, blocks(len(rows), 1024)), strict=True))
    return sparse.csr_array((shares, (picks, np.arange(len(rows)).repeat(nearest))), (len(weights), len(rows)))


def _with_axes(family: Flats, shares: sparse.csr_array, rows: Array, passes: int) -> Flats:
    """By subspace iteration from the axes that it has."""

    def of(component: int) -> tuple[Array, Array]:
        own, axes = slice(*shares.indptr[component : component + 2]), family.axes[component].T
        roots = np.sqrt(shares.data[own] / (shares.data[own].sum() + np.float32(1e-9)))
        spread = (rows[shares.indices[own]] - family.means[component]) * roots[:, None]
        for _ in range(passes):
            axes = np.linalg.qr(spread.T @ (spread @ axes))[0]
        variances, turn = np.linalg.eigh((along := spread @ axes).T @ along)
        return (axes @ turn).T, np.maximum(variances - np.float32(family.noise), 0)

    axes, variances = map(np.array, zip(*parallel.run(of, range(len(family.means))), strict=True))
    return replace(family, axes=axes, variances=variances)
