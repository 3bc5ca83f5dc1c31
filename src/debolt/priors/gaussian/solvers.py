"""Linear algebra for observed rows whose clean rows are Gaussian, with covariance C.

An observed row's covariance is C plus its noise, over the cells that aren't missing. Its precision R is the inverse of
that, with zeros for missing cells. Exact cells need no special case, since nothing divides by the noise.
`solver_for` picks the cheapest way to hold every row's R.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse

from debolt.priors.gaussian.cholesky import SMALL_SIZE, inverse_root
from debolt.priors.gaussian.row_blocks import joined_over_blocks
from debolt.priors.gaussian.shared import Shared
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, like, namespace
from debolt.runtime.compilation import kernel

# Correcting one shared inverse has overheads, so it pays only where an inverse for each row would cost more than this.
_CHEAP_COLUMNS = 8
_CHEAP_PRODUCTS = 1e6  # rows × columns³


class Solver(Protocol):
    """Products with each row's precision R. A result has 1 in place of `rows` if it is the same for them all."""

    def solve(self, vectors: Array) -> Array:
        """Give v R for each row's vector v, of shape (rows, n)."""

    def sandwich(self, loadings: Array) -> Array:
        """Give M R Mᵀ, of shape (rows, k, k), for M of shape (k, n)."""

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Give the sum over rows of diag(w) M R, of shape (k, n), for weights of shape (rows, k)."""

    def total(self, weights: Array) -> Array:
        """Give the sum over rows of w R for weights of shape (rows,). It is (n, n), or (n,) where it is diagonal."""

    def log_determinant(self) -> Array:
        """Give that of 2π times the covariance of each row's observed cells, of shape (rows,)."""

    def clean_variance(self) -> Array:
        """Give the posterior variance of each clean cell, the diagonal of C − C R C, of shape (rows, n)."""


def solver_for(covariance: Array, noise: Array, seen: Array) -> Solver:
    """Pick the solver that suits these rows.

    Parameters
    ----------
    covariance : array of shape (n,), (n, n) or (components, n, n)
        With components, the solver's arguments and results have that axis first too.
    noise : array of shape (n,), (rows, n) or (rows, n, n)
        Variances, or a covariance for each row.
    seen : array of shape (rows, n)
        False where a value is missing.

    Examples
    --------
    >>> solver = solver_for(np.array([[2.0, 1], [1, 2]]), np.zeros(2), np.array([[True, False]]))
    >>> solver.clean_variance().round(2) + 0
    array([[0. , 1.5]])
    """
    if covariance.ndim == 1:
        if noise.ndim < 3:
            return Diagonal(covariance, noise, seen)
        covariance = namespace(covariance).diag(covariance)
    if _is_common(noise) and seen.shape[1] <= SMALL_SIZE and not seen.all():
        keys = seen @ 2 ** np.arange(seen.shape[1])
        _, first_rows, pattern_of_row = np.unique(keys, return_index=True, return_inverse=True)
        if len(first_rows) < len(seen) / 2:
            return _ByPattern(EachRow(covariance, noise, seen[first_rows]), pattern_of_row, len(first_rows))
    if not _shares_an_inverse(noise, seen):
        return EachRow(covariance, noise, seen)
    if covariance.ndim == 2:
        return Shared(covariance, noise, seen)
    return _SharedByComponent(covariance, noise, seen)


def cells_a_row(noise: Array, seen: Array) -> int:
    """Say about how many numbers the solver of a full covariance holds for each row."""
    n_columns = seen.shape[1]
    inverted_size = n_columns
    if _shares_an_inverse(noise, seen):
        inverted_size = int((~seen).sum(axis=1).max())
    return inverted_size**2 + 4 * n_columns


def _is_common(noise: Array) -> bool:
    """Tell whether all rows have the same noise, in NumPy's arrays, which the solvers that share work need."""
    return noise.ndim == 1 and isinstance(noise, np.ndarray)


def _shares_an_inverse(noise: Array, seen: Array) -> bool:
    if not _is_common(noise):
        return False
    n_rows, n_columns = seen.shape
    is_costly = n_columns > _CHEAP_COLUMNS and n_rows * n_columns**3 > _CHEAP_PRODUCTS
    return is_costly or bool(seen.all())


class Diagonal:
    """A `Solver` for independent columns with independent noise."""

    def __init__(self, variance: Array, noise: Array, seen: Array) -> None:
        self._variance = variance
        self._precision = (1 / (variance + noise)).reshape(-1, len(variance))
        if not seen.all():
            self._precision = self._precision * seen
        self._rows_are_alike = len(self._precision) == 1

    def solve(self, vectors: Array) -> Array:
        """Give v R for each row's vector."""
        return vectors * like(vectors, self._precision)

    def sandwich(self, loadings: Array) -> Array:
        """Give M R Mᵀ for each row, or once if the rows are alike."""
        precision = like(loadings, self._precision)
        if self._rows_are_alike:
            return parallel.matmul(loadings * precision, loadings.T)[None]

        def of_block(rows: slice) -> Array:
            return (loadings * precision[rows, None]) @ loadings.T

        return joined_over_blocks(of_block, len(precision), len(loadings) * len(self._variance))

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Give the sum over rows of diag(w) M R."""
        precision = like(loadings, self._precision)
        if self._rows_are_alike:
            return loadings * (weights.sum(axis=0)[:, None] * precision)
        return loadings * (weights.T @ precision)

    def total(self, weights: Array) -> Array:
        """Give the diagonal of the sum over rows of w R."""
        if self._rows_are_alike:
            return weights.sum() * self._precision[0]
        return weights @ self._precision

    def log_determinant(self) -> Array:
        """Give that of 2π times the covariance of each row's observed cells."""
        return -np.log(np.where(self._precision > 0, self._precision / (2 * np.pi), 1)).sum(axis=1)

    def clean_variance(self) -> Array:
        """Give the posterior variance of each clean cell."""
        return self._variance - self._variance**2 * self._precision


class EachRow:
    """A `Solver` that inverts each row's covariance, for rows that differ in their noise or their missing values.

    Attributes
    ----------
    roots : array of shape (..., rows, n, n)
        Each row's L⁻¹, where R = L⁻ᵀ L⁻¹.
    """

    def __init__(self, covariance: Array, noise: Array, seen: Array) -> None:
        self._covariance = covariance[..., None, :, :]
        self._xp = namespace(covariance)
        diagonal = np.arange(seen.shape[1])
        has_missing = not seen.all()

        totals = _copy_for_each_row(covariance, len(seen))
        if noise.ndim == 3:
            totals += noise
        else:
            totals[..., diagonal, diagonal] += noise
        if has_missing:
            # A missing cell becomes independent with a variance of 1, which adds nothing to the log determinant.
            totals *= seen[:, :, None] & seen[:, None]
            totals[..., diagonal, diagonal] += ~seen

        self.roots, self._log_determinant = inverse_root(totals)
        self._log_determinant += like(covariance, seen.sum(axis=1)) * np.log(2 * np.pi)
        if has_missing:
            self.roots *= seen[:, None]

    def solve(self, vectors: Array) -> Array:
        """Give v R for each row's vector."""
        whitened = self._xp.einsum("...ij,...j->...i", self.roots, like(self.roots, vectors))
        return like(vectors, self._xp.einsum("...ij,...i->...j", self.roots, whitened))

    def sandwich(self, loadings: Array) -> Array:
        """Give M R Mᵀ for each row."""
        whitened = like(loadings, self.roots @ like(self.roots, loadings).T)
        return whitened.mT @ whitened

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Give the sum over rows of diag(w) M R."""
        whitened = self.roots @ like(self.roots, loadings).T * weights[:, None]
        return like(loadings, whitened.reshape(-1, len(loadings)).T @ self.roots.reshape(-1, loadings.shape[1]))

    def total(self, weights: Array) -> Array:
        """Give the sum over rows of w R."""
        scaled_roots = self.roots * weights[..., None, None] ** 0.5
        size = scaled_roots.shape[-1]
        if size <= SMALL_SIZE:  # Its rows lie last in memory, so reshaping it would copy it.
            by_line = scaled_roots.swapaxes(-3, -2)
            return (by_line.mT @ by_line).sum(axis=-3)
        stacked = scaled_roots.reshape(*weights.shape[:-1], -1, size)
        return stacked.mT @ stacked

    def log_determinant(self) -> Array:
        """Give that of 2π times the covariance of each row's observed cells."""
        return self._log_determinant

    def clean_variance(self) -> Array:
        """Give the posterior variance of each clean cell."""
        return np.diagonal(self._covariance, 0, -2, -1) - np.square(self.roots @ self._covariance).sum(axis=-2)


def _copy_for_each_row(covariance: Array, n_rows: int) -> Array:
    """Repeat covariances of shape (..., n, n) as (..., rows, n, n)."""
    xp = namespace(covariance)
    size = covariance.shape[-1]
    stack_shape = (*covariance.shape[:-2], n_rows)
    copies = xp.empty((*stack_shape, size, size), dtype=covariance.dtype, device=covariance.device)
    if size <= SMALL_SIZE and xp is np:  # The rows lie along the last axis in memory, so that loops over them are long.
        copies = np.moveaxis(copies.reshape(size, size, *stack_shape), (0, 1), (-2, -1))
    copies[:] = covariance[..., None, :, :]
    return copies


class _ByPattern:
    """A `Solver` for few columns, which have few patterns of missing values. The rows of one share its inverse."""

    def __init__(self, patterns: EachRow, pattern_of_row: Array, n_patterns: int) -> None:
        self._patterns = patterns
        self._pattern_of_row = pattern_of_row
        n_rows = len(pattern_of_row)
        places = (pattern_of_row, np.arange(n_rows))
        self._membership = sparse.csr_array((np.ones(n_rows), places), (n_patterns, n_rows))

    def solve(self, vectors: Array) -> Array:
        size = vectors.shape[-1]
        by_component = np.ascontiguousarray(vectors, np.float64).reshape(-1, len(self._pattern_of_row), size)
        roots = np.ascontiguousarray(self._patterns.roots)
        precisions = (roots.mT @ roots).reshape(len(by_component), -1, size, size)
        solved = _multiply_by_pattern(precisions, self._pattern_of_row, by_component)
        return like(vectors, solved.reshape(vectors.shape))

    def sandwich(self, loadings: Array) -> Array:
        return self._patterns.sandwich(loadings)[self._pattern_of_row]

    def weighted(self, loadings: Array, weights: Array) -> Array:
        return self._patterns.weighted(loadings, self._membership @ weights)

    def total(self, weights: Array) -> Array:
        return self._patterns.total((self._membership @ weights.T).T)

    def log_determinant(self) -> Array:
        return self._patterns.log_determinant()[..., self._pattern_of_row]

    def clean_variance(self) -> Array:
        return self._patterns.clean_variance()[..., self._pattern_of_row, :]


@kernel
def _multiply_by_pattern(matrices: Array, pattern_of_row: Array, vectors: Array) -> Array:
    """Multiply each of (components, rows, n) vectors by its pattern's one of (components, patterns, n, n) matrices."""
    n_components, n_rows, size = vectors.shape
    products = np.empty_like(vectors)
    for component in range(n_components):
        for row in range(n_rows):
            pattern = np.uint64(pattern_of_row[row])  # Numba then needn't allow for a negative index.
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += matrices[component, pattern, i, j] * vectors[component, row, j]
                products[component, row, i] = total
    return products


class _SharedByComponent:
    """A `Solver` that holds a `Shared` for each of a stack of covariances."""

    def __init__(self, covariances: Array, noise: Array, seen: Array) -> None:
        self._solvers = [Shared(covariance, noise, seen) for covariance in covariances]

    def solve(self, vectors: Array) -> Array:
        return self._for_each(Shared.solve, vectors)

    def sandwich(self, loadings: Array) -> Array:
        return self._for_each(Shared.sandwich, loadings)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        return self._for_each(Shared.weighted, loadings, weights)

    def total(self, weights: Array) -> Array:
        return self._for_each(Shared.total, weights)

    def log_determinant(self) -> Array:
        return self._for_each(Shared.log_determinant)

    def clean_variance(self) -> Array:
        return self._for_each(Shared.clean_variance)

    def _for_each(self, method: Callable[..., Array], *stacks: Array) -> Array:
        """Call a method of each component's solver on that component's arguments, and stack the results."""
        return np.array([method(*arguments) for arguments in zip(self._solvers, *stacks, strict=True)])
