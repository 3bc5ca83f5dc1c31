"""Gaussian components under one noise, for rows that differ only in which values are missing.

Let P be the precision of a component's noisy rows, and B a row's missing cells. Whatever stands in those cells, let r
be the row's residual and s = P r. Then the missing residuals have the mean r[B] − P[B, B]⁻¹ s[B] and the covariance
P[B, B]⁻¹, and the other cells' squared distance is r·s − s[B]·P[B, B]⁻¹ s[B]. So a row costs a system the size of B.
"""

import numpy as np

from debolt.priors.gaussian.cholesky import inverse_root
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import kernel

_CELLS_A_BLOCK = 2**15  # The products P r then stay in the cache.
_COLUMNS_A_LOGARITHM = 16  # A product of this many roots doesn't overflow, and logarithms are costly.

# A row has only a few likely components, so skipping those with less responsibility than this saves most of the work.
_NEGLIGIBLE = 1e-12
_NEGLIGIBLE_IN_LEARNING = 1e-4


class Completed:
    """The posteriors of rows, in their family's units, by completing each under each component."""

    def __init__(self, means: Array, covariances: Array, rows: Array, noise: Array, seen: Array) -> None:
        roots, log_determinants = inverse_root(covariances + np.diag(noise))
        # Copies are writable. The kernels would be compiled a second time for read-only arrays.
        self._means = np.array(means, np.float64, order="C")
        self._precisions = np.ascontiguousarray(roots.mT @ roots)
        self._noise = np.array(noise)
        self._rows = np.ascontiguousarray(rows * seen)
        self._seen = np.array(seen, order="C")

        # The components lie along the last axis, so that the kernel's innermost loops are vectorised.
        precisions = np.ascontiguousarray(self._precisions.transpose(1, 2, 0))
        weighted_means = np.einsum("ijk,kj->ik", precisions, self._means)
        by_component = np.ascontiguousarray(self._means.T)
        log_likelihoods = np.empty((len(rows), len(means)))
        for part in blocks(len(rows), max(_CELLS_A_BLOCK // means.size, 64)):
            products = (self._rows[part] @ precisions.reshape(len(noise), -1)).reshape(-1, *by_component.shape)
            products -= weighted_means
            log_likelihoods[part] = _distances(precisions, by_component, self._rows[part], self._seen[part], products)
        log_likelihoods += log_determinants
        log_likelihoods *= -0.5
        self.log_likelihoods = np.ascontiguousarray(log_likelihoods.T)

    def moments(self, responsibilities: Array, with_variance: bool) -> tuple[Array, Array]:
        """Give each clean cell's mean and variance."""
        weights = np.ascontiguousarray(responsibilities.T, np.float64)
        return _moments(self._precisions, self._means, self._rows, self._seen, weights, self._noise)

    def pair_moments(self, components: Array, rows: Array) -> tuple[Array, Array]:
        """Give those of each of these rows under the component beside it."""
        weights = np.eye(len(self._means))[components]
        return _moments(self._precisions, self._means, self._rows[rows], self._seen[rows], weights, self._noise)

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the four sums that the M-step needs. They are of the completed rows, with their noise."""
        weights = np.ascontiguousarray(responsibilities.T, np.float64)
        counts, residual_sums, product_sums = _sums(self._precisions, self._means, self._rows, self._seen, weights)
        return [counts, residual_sums, product_sums, self._noise * counts[:, None]]


@kernel
def _list_missing(row_seen: Array, missing: Array) -> int:
    """Write a row's missing columns at the start of `missing`, and count them."""
    n_missing = 0
    for column in range(len(row_seen)):
        missing[n_missing] = column
        n_missing += not row_seen[column]
    return n_missing


@kernel
def _distances(precisions: Array, means: Array, rows: Array, seen: Array, products: Array) -> Array:
    """Give the (rows, components) squared distances of the cells seen, plus log 2π for each, plus log det P[B, B]."""
    n_columns, n_components = means.shape
    missing = np.empty(n_columns, np.uint64)
    lower = np.empty((n_columns + 1, n_columns, n_components))
    roots = np.ones(n_components)
    result = np.empty((len(rows), n_components))
    for row in range(len(rows)):
        n_missing = _list_missing(seen[row], missing)
        for k in range(n_components):
            result[row, k] = (n_columns - n_missing) * np.log(2 * np.pi)
        for i in range(n_columns):
            value = rows[row, i]
            for k in range(n_components):
                result[row, k] += (value - means[i, k]) * products[row, i, k]
        if n_missing == 0:
            continue
        _gather(precisions, products[row], missing, n_missing, lower)
        _factorise(lower, n_missing)
        for j in range(n_missing):
            for k in range(n_components):
                result[row, k] -= lower[n_missing, j, k] ** 2
                roots[k] *= lower[j, j, k]
            if (j + 1) % _COLUMNS_A_LOGARITHM == 0 or j == n_missing - 1:
                for k in range(n_components):
                    result[row, k] -= 2 * np.log(roots[k])
                    roots[k] = 1
    return result


@kernel
def _gather(precisions: Array, products: Array, missing: Array, n_missing: int, lower: Array) -> None:
    """Write each component's lower triangle of P[B, B], with s[B] as one more row."""
    n_components = lower.shape[2]
    for j in range(n_missing):
        column = missing[j]
        for i in range(j, n_missing):
            other = missing[i]
            for k in range(n_components):
                lower[i, j, k] = precisions[other, column, k]
        for k in range(n_components):
            lower[n_missing, j, k] = products[column, k]


@kernel
def _factorise(lower: Array, size: int) -> None:
    """Turn those into the Cholesky factor L, with reciprocals on its diagonal, and L⁻¹ s[B]."""
    n_components = lower.shape[2]
    for j in range(size):
        for i in range(j, size + 1):
            for earlier in range(j):
                for k in range(n_components):
                    lower[i, j, k] -= lower[i, earlier, k] * lower[j, earlier, k]
        for k in range(n_components):
            lower[j, j, k] = 1 / np.sqrt(lower[j, j, k])
        for i in range(j + 1, size + 1):
            for k in range(n_components):
                lower[i, j, k] *= lower[j, j, k]


@kernel
def _invert(matrix: Array, size: int) -> None:
    """Invert a matrix's first rows and columns by Gauss-Jordan elimination. Positive definite ones need no pivoting."""
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for j in range(size):
            matrix[pivot, j] *= scale
        for i in range(size):
            if i != pivot:
                factor = matrix[i, pivot]
                matrix[i, pivot] = 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[pivot, j]


@kernel
def _complete(
    precisions: Array, k: int, missing: Array, n_missing: int, residual: Array, covariance: Array, products: Array
) -> None:
    """Put the missing cells of a row's `residual` under component k at their means, and write their `covariance`.

    It takes whole arrays and indices, because making a view costs more than all this does in a narrow row.
    """
    for i in range(n_missing):
        residual[missing[i]] = 0
    for i in range(n_missing):
        column = missing[i]
        total = 0.0
        for j in range(len(residual)):
            total += precisions[k, column, j] * residual[j]
        products[i] = total
        for j in range(n_missing):
            covariance[i, j] = precisions[k, column, missing[j]]
    _invert(covariance, n_missing)
    for i in range(n_missing):
        for j in range(n_missing):
            residual[missing[i]] -= covariance[i, j] * products[j]


@kernel
def _sums(precisions: Array, means: Array, rows: Array, seen: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Give each component's weighted count, and its sums of the completed residuals and of their outer products."""
    n_components, n_columns = means.shape
    missing = np.empty(n_columns, np.uint64)
    residual = np.empty(n_columns)
    products = np.empty(n_columns)
    covariance = np.empty((n_columns, n_columns))
    counts = np.zeros(n_components)
    residual_sums = np.zeros(means.shape)
    product_sums = np.zeros(precisions.shape)
    for row in range(len(rows)):
        n_missing = _list_missing(seen[row], missing)
        for k in range(n_components):
            weight = weights[row, k]
            if weight < _NEGLIGIBLE_IN_LEARNING:
                continue
            for i in range(n_columns):
                residual[i] = rows[row, i] - means[k, i]
            if n_missing:
                _complete(precisions, k, missing, n_missing, residual, covariance, products)
            counts[k] += weight
            for i in range(n_columns):
                weighted = weight * residual[i]
                residual_sums[k, i] += weighted
                for j in range(n_columns):
                    product_sums[k, i, j] += weighted * residual[j]
            for i in range(n_missing):
                for j in range(n_missing):
                    product_sums[k, missing[i], missing[j]] += weight * covariance[i, j]
    return counts, residual_sums, product_sums


@kernel
def _quadratic_form(matrix: Array, vector: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        if vector[i] != 0:
            for j in range(size):
                total += vector[i] * matrix[i, j] * vector[j]
    return total


@kernel
def _moments(
    precisions: Array, means: Array, rows: Array, seen: Array, weights: Array, noise: Array
) -> tuple[Array, Array]:
    """Give each clean cell's mean and variance. A clean residual is G = I − diag(noise) P times the noisy one."""
    n_components, n_columns = means.shape
    missing = np.empty(n_columns, np.uint64)
    residual = np.empty(n_columns)
    gains = np.empty(n_columns)
    covariance = np.empty((n_columns, n_columns))
    mean = np.zeros(rows.shape)
    variance = np.zeros(rows.shape)
    for row in range(len(rows)):
        n_missing = _list_missing(seen[row], missing)
        total_weight = 0.0
        for k in range(n_components):
            weight = weights[row, k]
            if weight < _NEGLIGIBLE:
                continue
            for i in range(n_columns):
                residual[i] = rows[row, i] - means[k, i]
            _complete(precisions, k, missing, n_missing, residual, covariance, gains)
            total_weight += weight
            for i in range(n_columns):
                if seen[row, i] and noise[i] == 0:
                    continue
                cell_mean = means[k, i] + residual[i]
                for j in range(n_columns):
                    cell_mean -= noise[i] * precisions[k, i, j] * residual[j]
                cell_variance = noise[i] - noise[i] ** 2 * precisions[k, i, i]
                for a in range(n_missing):
                    gains[a] = (missing[a] == i) - noise[i] * precisions[k, i, missing[a]]
                cell_variance += _quadratic_form(covariance, gains, n_missing)
                # Welford's update mixes the components' moments.
                step = cell_mean - mean[row, i]
                mean[row, i] += weight / total_weight * step
                variance[row, i] += weight * (step * (cell_mean - mean[row, i]) + cell_variance)
    return mean, variance
