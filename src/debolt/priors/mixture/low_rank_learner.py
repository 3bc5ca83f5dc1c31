"""The Blahut-Arimoto algorithm under squared error, for a mixture of many low-rank Gaussians."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from debolt.core.kinds import ColumnKinds, Kind
from debolt.priors.mixture.low_rank import ROWS_A_BLOCK, LowRankGaussians, LowRankMixture
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

# These four bound its time and memory.
MAX_COLUMNS = 2**13
_MAX_CELLS = 10**8
_MAX_COMPONENTS = 1600
_MAX_RANK = 160

_FAINT = 1 / 12  # An axis with less variance than this share of the noise's stands out in no component.
_COMPONENTS_A_ROW = 10  # Only a row's nearest few share it, which keeps the M-step sparse.
_PSEUDO_COUNT = np.float32(1e-9)  # It keeps an empty component from dividing by zero.

# The steps are counted, and not run to convergence: each is costly, and a component has few rows to fit.
_K_MEANS_STEPS = 3
_FULL_STEPS = 3
_FIRST_SUBSPACE_PASSES = 3  # The first axes start from nothing. Later ones start near their goal, and take one pass.

# The rank is measured about a few rows. More, or larger neighbourhoods, would cost time and take in other clusters.
_NEIGHBOURHOODS = 16
_MAX_NEIGHBOURS = 300


class LowRankLearner:
    """Fits low-rank priors to the same rows under any variance of noise. It finds their principal axes only once."""

    def __init__(self, rows: Array, stream: Stream) -> None:
        stride = -(-rows.size // _MAX_CELLS)
        rows = rows[::stride]
        self._stream = stream
        self._centre = rows.mean(axis=0, dtype=np.float64)
        batches = [(rows[part] - self._centre).astype(np.float32) for part in blocks(len(rows), 4096)]
        scatter = sum(parallel.matmul(batch.T, batch).astype(np.float64) for batch in batches)
        variances, axes = np.linalg.eigh(scatter / len(rows))
        self._variances = variances[::-1]
        self._basis = axes.T[::-1].copy()
        self._coordinates = np.vstack([parallel.matmul(batch, self._basis.T.astype(np.float32)) for batch in batches])

    def gaussian(self, noise: float) -> LowRankMixture:
        """Fit one component, by reverse water-filling: each principal axis keeps its variance less the noise's."""
        rank = self._n_axes_above(noise)
        variances = (self._variances[None, :rank] - noise).clip(0)
        means = np.zeros((1, rank), np.float32)
        family = LowRankGaussians(self._centre, self._basis[:rank], means, np.eye(rank)[None], variances, noise)
        return self._prior(np.ones(1), family)

    def mixture(self, noise: float) -> LowRankMixture:
        """Fit many components, by soft k-means and then by EM.

        A component gets two or three rows for each of its axes. That is few, so it borrows its neighbours' too.
        Responsibilities are tempered for that, by as much as log-likelihoods spread with the rank.
        """
        coordinates = np.ascontiguousarray(self._coordinates[:, : self._n_axes_above(_FAINT * noise)])
        rank = self._local_rank(coordinates, noise)
        family = self._points(coordinates, rank, noise)
        weights = np.full(len(family.means), 1 / len(family.means))
        for step in range(_K_MEANS_STEPS + _FULL_STEPS):
            temperature = max(rank / 3, 1)
            has_axes = step > _K_MEANS_STEPS
            if not has_axes:
                temperature *= 2
            responsibilities = _tempered_responsibilities(family, weights, coordinates, temperature)
            counts = responsibilities.sum(axis=1) + _PSEUDO_COUNT
            weights = counts / counts.sum(dtype=np.float64)
            family = replace(family, means=responsibilities @ coordinates / counts[:, None])
            if step >= _K_MEANS_STEPS:
                n_passes = 1 if has_axes else _FIRST_SUBSPACE_PASSES
                family = _with_axes(family, responsibilities, coordinates, n_passes)
        return self._prior(weights, family)

    def _n_axes_above(self, variance: float) -> int:
        return max(int(np.sum(self._variances > variance)), 1)

    def _local_rank(self, coordinates: Array, noise: float) -> float:
        """Estimate how many axes stand out of the noise among a row's nearest neighbours."""
        centres = self._stream["rank"].generator().choice(len(coordinates), _NEIGHBOURHOODS)
        n_neighbours = min(_MAX_NEIGHBOURS, max(len(coordinates) // 4, 2))
        # These are squared distances, less a constant for each centre.
        distances = np.einsum("ri,ri->r", coordinates, coordinates) - 2 * coordinates[centres] @ coordinates.T
        neighbours = coordinates[distances.argpartition(n_neighbours - 1, axis=1)[:, :n_neighbours]]
        singular_values = np.linalg.svd(neighbours - neighbours.mean(axis=1, keepdims=True), compute_uv=False)
        return float(np.sum(singular_values**2 > n_neighbours * noise) / _NEIGHBOURHOODS)

    def _points(self, coordinates: Array, rank: float, noise: float) -> LowRankGaussians:
        """Start components on random rows, with no variance yet and with room for somewhat more axes than `rank`."""
        n_rows, n_coordinates = coordinates.shape
        n_components = int(np.clip(n_rows / (2.5 * rank + 10), 1, _MAX_COMPONENTS))
        n_axes = int(min(1.35 * rank + 3, n_coordinates, _MAX_RANK))
        means = coordinates[self._stream.generator().choice(n_rows, n_components, replace=False)]
        axes = np.tile(np.eye(n_axes, n_coordinates, dtype=np.float32), (n_components, 1, 1))
        variances = np.zeros((n_components, n_axes), np.float32)
        return LowRankGaussians(self._centre, self._basis[:n_coordinates], means, axes, variances, noise)

    def _prior(self, weights: Array, family: LowRankGaussians) -> LowRankMixture:
        kinds = ColumnKinds.all_continuous(len(self._centre))
        return LowRankMixture(weights / weights.sum(), {Kind.CONTINUOUS: family}, kinds)


def _tempered_responsibilities(
    family: LowRankGaussians, weights: Array, coordinates: Array, temperature: float
) -> sparse.csr_array:
    """Share each row among its nearest few components, as a sparse (components, rows) matrix."""
    n_rows = len(coordinates)
    n_nearest = min(_COMPONENTS_A_ROW, len(weights))
    nearest = np.empty((n_rows, n_nearest), int)
    shares = np.empty((n_rows, n_nearest), np.float32)

    def fill(part: slice) -> None:
        costs = -np.log(weights, dtype=np.float32) - family.relative_log_likelihoods(coordinates[part])
        nearest[part] = costs.argpartition(n_nearest - 1, axis=1)[:, :n_nearest]
        nearest_costs = np.take_along_axis(costs, nearest[part], axis=1)
        shares[part] = softmax(nearest_costs / np.float32(-temperature), axis=1)

    parallel.run(fill, blocks(n_rows, ROWS_A_BLOCK))
    rows = np.arange(n_rows).repeat(n_nearest)
    return sparse.csr_array((shares.ravel(), (nearest.ravel(), rows)), (len(weights), n_rows))


def _with_axes(
    family: LowRankGaussians, responsibilities: sparse.csr_array, coordinates: Array, n_passes: int
) -> LowRankGaussians:
    """Fit each component's principal axes and their clean variances, by subspace iteration from the axes it has."""

    def fit(component: int) -> tuple[Array, Array]:
        entries = slice(*responsibilities.indptr[component : component + 2])
        weights = responsibilities.data[entries]
        residuals = coordinates[responsibilities.indices[entries]] - family.means[component]
        weighted = residuals * np.sqrt(weights / (weights.sum() + _PSEUDO_COUNT))[:, None]
        subspace = family.axes[component].T
        for _ in range(n_passes):
            subspace = np.linalg.qr(weighted.T @ (weighted @ subspace)).Q
        projections = weighted @ subspace
        variances, rotation = np.linalg.eigh(projections.T @ projections)
        return (subspace @ rotation).T, np.maximum(variances - np.float32(family.noise), 0)

    axes, variances = zip(*parallel.run(fit, range(len(family.means))), strict=True)
    return replace(family, axes=np.array(axes), variances=np.array(variances))
