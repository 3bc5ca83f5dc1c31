"""Gaussian components under one noise and with nothing missing, where one filter serves all of a component's rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from debolt.priors.gaussian.solvers import inverse_root
from debolt.runtime.arrays import Array, blocks

_MAX_NARROW_COLUMNS = 16  # With so few, a component has hardly any axes to spare.
_MIN_NOISE_SHARE = 2e-5  # of a row's mean square. Noise then bounds the condition number, so that float32 is enough.
_SAME_VARIANCE = 1.0002  # An axis within this factor of the narrowest is part of the spherical rest.
_CELLS_A_BLOCK = 2**16  # The rows' projections then stay in the cache.
_MAX_CELLS_AT_ONCE = 2**17  # With more residuals, it pays to pick out each component's own rows.

# A component that is less likely than this for a row is skipped.
_NEGLIGIBLE = 1e-12
_NEGLIGIBLE_IN_FLOAT32 = 1e-3


@dataclass(frozen=True)
class _Factors:
    """The components' covariances with the noise added, in the forms that filtering needs.

    Attributes
    ----------
    gains : array of shape (components, columns, columns)
        A row's residual times its component's gain is the clean row's expected residual.
    axes : array of shape (sum of ranks, columns)
        Each component's scaled axes, in turn. The squares of a residual's projections on them are summed.
    ranks, log_determinants : arrays of shape (components,)
    spherical_precisions : array of shape (components, 1) or None
        With it, the squared Mahalanobis distance is this times the Euclidean one, less that sum. With None,
        it is that sum.
    """

    gains: Array
    axes: Array
    ranks: Array
    log_determinants: Array
    spherical_precisions: Array | None


def _full_factors(covariances: Array, noise: Array) -> _Factors:
    n_components, n_columns, _ = covariances.shape
    roots, log_determinants = inverse_root(covariances + np.diag(noise))
    gains = roots.mT @ roots @ covariances
    return _Factors(gains, roots.reshape(-1, n_columns), np.full(n_components, n_columns), log_determinants, None)


def _low_rank_factors(covariances: Array, noise: Array) -> _Factors:
    variances, vectors = np.linalg.eigh(covariances + np.diag(noise))
    gains = (vectors * (1 - noise[0] / variances)[:, None]) @ vectors.mT
    narrowest = variances[:, :1]
    stands_out = variances > _SAME_VARIANCE * narrowest
    axes = (vectors * np.sqrt(1 / narrowest - 1 / variances)[:, None]).mT[stands_out]
    return _Factors(gains, axes, stands_out.sum(axis=1), np.log(variances).sum(axis=1), 1 / narrowest)


def _suits_low_rank(means: Array, covariances: Array, noise: Array) -> bool:
    mean_squares = np.trace(covariances, axis1=1, axis2=2) + np.square(means).sum(axis=1)
    is_white = np.ptp(noise) <= 1e-9 * noise[0]
    is_strong = noise.min() > _MIN_NOISE_SHARE * mean_squares.max()
    return bool(len(noise) > _MAX_NARROW_COLUMNS and is_white and is_strong)


class WienerFilters:
    """Each component's Wiener filter and density, under noise with these (columns,) variances.

    When it is learnt through noise, a component of many columns has one small variance on most of its axes. Its density
    is then a spherical one, corrected along the few other axes, which is several times cheaper.

    Attributes
    ----------
    noise : array of shape (columns,)
    means : array of shape (components, columns)
    gains : array of shape (components, columns, columns)
    variances : array of shape (components, columns)
        The posterior variances, which are the same for every row.
    dtype : type
        The precision in which rows are filtered.
    negligible : float
        The responsibility below which a component is skipped for a row.
    """

    def __init__(self, means: Array, covariances: Array, noise: Array) -> None:
        self.dtype: type[np.floating]
        if _suits_low_rank(means, covariances, noise):
            factors = _low_rank_factors(covariances, noise)
            self.dtype = np.float32
            self.negligible = _NEGLIGIBLE_IN_FLOAT32
        else:
            factors = _full_factors(covariances, noise)
            self.dtype = np.float64
            self.negligible = _NEGLIGIBLE
        self.noise = noise
        self.means = means.astype(self.dtype)
        self.gains = factors.gains.astype(self.dtype)
        self.variances = (np.diagonal(factors.gains, axis1=1, axis2=2) * noise).astype(self.dtype)

        n_components, n_columns = means.shape
        component_of_axis = np.repeat(np.arange(n_components), factors.ranks)
        # A last column subtracts the component's mean from a row that has a 1 appended.
        offsets = -(factors.axes * means[component_of_axis]).sum(axis=1)
        self._axes = np.column_stack([factors.axes, offsets]).astype(self.dtype)
        self._sum_by_component = None
        if np.any(factors.ranks != n_columns):
            n_axes = len(factors.axes)
            first_axes = np.append(0, factors.ranks.cumsum())
            self._sum_by_component = sparse.csr_array(
                (np.ones(n_axes, self.dtype), np.arange(n_axes), first_axes), (n_components, n_axes)
            )
        self._spherical_precisions = factors.spherical_precisions
        self._log_peaks = (-(factors.log_determinants + n_columns * np.log(2 * np.pi)) / 2).astype(self.dtype)

    def log_likelihoods(self, rows: Array) -> Array:
        """Give the (components, rows) log-densities of noisy rows."""
        squared_distances = np.empty((len(self.means), len(rows)), self.dtype)
        padded = np.column_stack([rows, np.ones(len(rows), self.dtype)])
        for part in blocks(len(rows), max(_CELLS_A_BLOCK // (len(self._axes) + 1), 128)):
            projections = self._axes @ padded[part].T
            if self._sum_by_component is None:
                by_component = projections.reshape(*self.means.shape, -1)
                squared_distances[:, part] = np.einsum("kar,kar->kr", by_component, by_component)
            else:
                squared_distances[:, part] = self._sum_by_component @ np.square(projections, out=projections)
        if self._spherical_precisions is not None:
            euclidean = np.square(self.means).sum(axis=1)[:, None] - 2 * self.means @ rows.T
            euclidean += np.einsum("ri,ri->r", rows, rows)
            squared_distances = euclidean * self._spherical_precisions.astype(self.dtype) - squared_distances
        return self._log_peaks[:, None] - squared_distances / 2


class Filtered:
    """The posteriors of some rows under those filters, in the filters' units."""

    def __init__(self, filters: WienerFilters, rows: Array) -> None:
        self._filters = filters
        self._rows = rows.astype(filters.dtype)
        self.log_likelihoods = filters.log_likelihoods(self._rows)

    def moments(self, responsibilities: Array, with_variance: bool) -> tuple[Array, Array]:
        """Give each cell's mean, and its variance if that is asked for. Sums are of changes, which keep more digits."""
        filters = self._filters
        mean_change = np.zeros_like(self._rows)
        square_sums = np.zeros_like(self._rows)
        totals = np.zeros((len(self._rows), 1))
        for component, rows, weights, residuals in self._members(responsibilities):
            change = residuals @ filters.gains[component] - residuals
            mean_change[rows] += weights * change
            totals[rows] += weights
            if with_variance:
                square_sums[rows] += weights * (change**2 + filters.variances[component])
        mean_change /= totals
        return self._rows + mean_change, square_sums / totals - mean_change**2

    def pair_moments(self, components: Array, rows: Array) -> tuple[Array, Array]:
        """Give those of each of these rows under the component beside it."""
        filters = self._filters
        means = filters.means[components].astype(np.float64)
        for component in np.unique(components):
            pairs = components == component
            means[pairs] += (self._rows[rows[pairs]] - filters.means[component]) @ filters.gains[component]
        return means, filters.variances[components]

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the four sums that the M-step needs. They are of the rows as observed, with all their noise."""
        n_components, n_columns = self._filters.means.shape
        if n_components * self._rows.size <= _MAX_CELLS_AT_ONCE:
            return self._statistics_at_once(responsibilities)
        counts = np.zeros(n_components)
        residual_sums = np.zeros((n_components, n_columns))
        product_sums = np.zeros((n_components, n_columns, n_columns))
        for component, _, weights, residuals in self._members(responsibilities):
            weighted = weights * residuals
            counts[component] = weights.sum()
            residual_sums[component] = weighted.sum(axis=0)
            product_sums[component] = weighted.T @ residuals
        return [counts, residual_sums, product_sums, self._filters.noise * counts[:, None]]

    def _statistics_at_once(self, responsibilities: Array) -> list[Array]:
        """Give the same from every component's residuals of every row, with no loop."""
        weights = responsibilities * (responsibilities > self._filters.negligible)
        residuals = np.ascontiguousarray(self._rows.T) - self._filters.means[:, :, None]
        weighted = residuals * weights[:, None]
        counts = weights.sum(axis=1, dtype=np.float64)
        residual_sums = weighted.sum(axis=2, dtype=np.float64)
        product_sums = (weighted @ residuals.mT).astype(np.float64)
        return [counts, residual_sums, product_sums, self._filters.noise * counts[:, None]]

    def _members(self, responsibilities: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yield each component that has any rows, with those rows, their responsibilities and their residuals."""
        for component, weights in enumerate(responsibilities):
            rows = np.flatnonzero(weights > self._filters.negligible)
            if len(rows):
                yield component, rows, weights[rows, None], self._rows[rows] - self._filters.means[component]
