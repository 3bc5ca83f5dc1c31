"""The law of an observed row whose clean row is Gaussian with covariance C.

Its covariance is C plus the row's noise, over the cells seen. R below is the inverse of that, with zeros
for blanks. Exact cells need no special case, since nothing divides by the noise.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks
from debolt.compilation import kernel

_CELLS_A_BLOCK = 2**19


class Solver(Protocol):
    def solve(self, vectors: Array) -> Array:
        """v R for each row's own v: (rows, n)."""

    def sandwich(self, loadings: Array) -> Array:
        """M R Mᵀ for M of (k, n): (1 or rows, k, k)."""

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Σ over rows of diag(w) M R, for weights of (rows, k): (k, n)."""

    def mean(self) -> Array:
        """R averaged over the rows: (n, n), or (n,) where it is diagonal."""

    def log_determinant(self) -> Array:
        """Of 2π times the covariance of the cells seen: (1 or rows,)."""

    def clean_variance(self) -> Array:
        """The diagonal of C − C R C: (1 or rows, n)."""


def solver_for(covariance: Array, noise: Array, seen: Array) -> Solver:
    """covariance: (n,) or (n, n). noise: variances (n,) or (rows, n), or (rows, n, n). seen: (rows, n)."""
    if covariance.ndim == 1 and noise.ndim < 3:
        return Diagonal(covariance, noise, seen)
    full = np.diag(covariance) if covariance.ndim == 1 else covariance
    return Shared(full, noise, seen) if noise.ndim == 1 else EachRow(full, noise, seen)


class Diagonal:
    def __init__(self, variance: Array, noise: Array, seen: Array) -> None:
        self._variance = variance
        self._precision = np.atleast_2d(1 / (variance + noise))
        if not seen.all():
            self._precision = self._precision * seen

    def solve(self, vectors: Array) -> Array:
        return vectors * self._precision.astype(vectors.dtype)

    def sandwich(self, loadings: Array) -> Array:
        precision = self._precision.astype(loadings.dtype)
        if len(precision) == 1:
            return parallel.matmul(loadings * precision, loadings.T)[None]
        return _by_rows(lambda part: (loadings * precision[part, None]) @ loadings.T, len(precision), loadings.size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        precision = self._precision.astype(loadings.dtype)
        return loadings * (np.outer(weights.sum(axis=0), precision) if len(precision) == 1 else weights.T @ precision)

    def mean(self) -> Array:
        return self._precision.mean(axis=0)

    def log_determinant(self) -> Array:
        return -np.log(np.where(self._precision > 0, self._precision / (2 * np.pi), 1)).sum(axis=1)

    def clean_variance(self) -> Array:
        return self._variance - self._variance**2 * self._precision


class Shared:
    """Rows that share their noise: one inverse R₀, less a correction the size of each row's blanks B.

    R = R₀ − R₀[:, B] R₀[B, B]⁻¹ R₀[B, :].
    """

    def __init__(self, covariance: Array, noise: Array, seen: Array) -> None:
        self._covariance, self._seen = covariance, seen
        root, self._log_determinant = inverse_root(covariance + np.diag(noise))
        self._inverse = parallel.matmul(root.T, root)
        counts = (~seen).sum(axis=1)
        # Each row's blank columns, padded to one length; the padding's roots are zero.
        self._blanks = np.argsort(seen, axis=1, kind="stable")[:, : counts.max()].copy()
        self._roots = np.zeros((*self._blanks.shape, counts.max()))
        self._blank_log_determinant = np.zeros(len(seen))

        def factor(part: slice) -> None:
            block = _gather(self._inverse, self._blanks[part], counts[part])
            roots, self._blank_log_determinant[part] = inverse_root(block)
            self._roots[part] = roots * (np.arange(counts.max()) < counts[part, None])[:, None]

        if counts.any():
            parallel.run(factor, _row_blocks(len(seen), self._roots[0].size))

    def solve(self, vectors: Array) -> Array:
        solved = parallel.matmul(vectors * self._seen, self._inverse)
        if self._blanks.size:
            inner = self._roots @ np.take_along_axis(solved, self._blanks, axis=1)[:, :, None]
            missing = np.zeros_like(solved)
            np.put_along_axis(missing, self._blanks, (inner.mT @ self._roots)[:, 0], axis=1)
            solved = (solved - parallel.matmul(missing, self._inverse)) * self._seen
        return solved.astype(vectors.dtype)

    def sandwich(self, loadings: Array) -> Array:
        solved = parallel.matmul(self._inverse, loadings.T)
        common = parallel.matmul(loadings, solved).astype(loadings.dtype)[None]
        if not self._blanks.size:
            return common

        def corrected(part: slice) -> Array:
            half = (self._roots[part] @ solved[self._blanks[part]]).astype(loadings.dtype)
            return common - half.mT @ half

        return _by_rows(corrected, len(self._seen), self._roots[0].size + common.size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        solved = parallel.matmul(self._inverse, loadings.T)
        total = solved * weights.sum(axis=0)

        def missing(part: slice) -> Array:
            roots, sums = self._roots[part], np.zeros_like(solved)
            terms = roots.mT @ (roots @ solved[self._blanks[part]]) * weights[part, None]
            _scatter_rows(sums, self._blanks[part], terms)
            return sums

        if self._blanks.size:
            total -= parallel.matmul(self._inverse, _summed(missing, len(self._seen), self._roots[0].size))
        return total.T.astype(loadings.dtype)

    def mean(self) -> Array:
        if not self._blanks.size:
            return self._inverse

        def missing(part: slice) -> Array:
            sums = np.zeros_like(self._inverse)
            _scatter(sums, self._blanks[part], self._roots[part].mT @ self._roots[part])
            return sums

        middle = _summed(missing, len(self._seen), self._roots[0].size // 2) / len(self._seen)
        return self._inverse - parallel.matmul(parallel.matmul(self._inverse, middle), self._inverse)

    def log_determinant(self) -> Array:
        return self._log_determinant + self._blank_log_determinant + self._seen.sum(axis=1) * np.log(2 * np.pi)

    def clean_variance(self) -> Array:
        gain = parallel.matmul(self._inverse, self._covariance)
        common = np.diag(self._covariance) - (gain * self._covariance).sum(axis=0)

        def lost(part: slice) -> Array:
            return np.square(self._roots[part] @ gain[self._blanks[part]]).sum(axis=1)

        return common + _by_rows(lost, len(self._seen), self._blanks.shape[1] * len(gain))


class EachRow:
    """Rows with their own noise: one inverse each."""

    def __init__(self, covariance: Array, noise: Array, seen: Array) -> None:
        self._covariance = covariance
        rows, size = seen.shape
        self._roots = np.empty((rows, size, size))
        self._log_determinant = seen.sum(axis=1) * np.log(2 * np.pi)

        def factor(part: slice) -> None:
            total = covariance + (noise[part] if noise.ndim == 3 else noise[part, :, None] * np.eye(size))
            roots, logs = inverse_root(np.where(seen[part, :, None] & seen[part, None], total, np.eye(size)))
            self._roots[part] = roots * seen[part, None]
            self._log_determinant[part] += logs

        parallel.run(factor, _row_blocks(rows, size**2))

    def solve(self, vectors: Array) -> Array:
        return ((self._roots @ vectors[:, :, None]).mT @ self._roots)[:, 0].astype(vectors.dtype)

    def sandwich(self, loadings: Array) -> Array:
        def product(part: slice) -> Array:
            half = (self._roots[part] @ loadings.T).astype(loadings.dtype)
            return half.mT @ half

        return _by_rows(product, len(self._roots), self._covariance.size + loadings.size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        def total(part: slice) -> Array:
            half = self._roots[part] @ loadings.T * weights[part, None]
            return half.reshape(-1, len(loadings)).T @ self._roots[part].reshape(-1, loadings.shape[1])

        return _summed(total, len(self._roots), self._covariance.size + loadings.size).astype(loadings.dtype)

    def mean(self) -> Array:
        stacked = self._roots.reshape(-1, len(self._covariance))
        return parallel.matmul(stacked.T, stacked) / len(self._roots)

    def log_determinant(self) -> Array:
        return self._log_determinant

    def clean_variance(self) -> Array:
        def explained(part: slice) -> Array:
            return np.square(self._roots[part] @ self._covariance).sum(axis=1)

        return np.diag(self._covariance) - _by_rows(explained, len(self._roots), self._covariance.size)


def inverse_root(matrices: Array) -> tuple[Array, Array]:
    """L⁻¹ and log det, where L Lᵀ is each of a stack of positive definite matrices."""
    lower = np.linalg.cholesky(matrices)
    log_determinant = 2 * np.log(np.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
    _invert_lower(lower.reshape(-1, *lower.shape[-2:]))
    return lower, log_determinant


def _invert_lower(stack: Array) -> None:
    """In place, by halves. SciPy's own routine holds the GIL, and NumPy's general one does six times the work."""
    half = stack.shape[-1] // 2
    if half < 16:
        small = np.ascontiguousarray(stack)
        _invert_small_lower(small)
        stack[:] = small
        return
    _invert_lower(stack[:, :half, :half])
    _invert_lower(stack[:, half:, half:])
    stack[:, half:, :half] = -(stack[:, half:, half:] @ stack[:, half:, :half] @ stack[:, :half, :half])


@kernel
def _invert_small_lower(stack: Array) -> None:
    for matrix in stack:
        for row in range(len(matrix)):
            matrix[row, row] = 1 / matrix[row, row]
            for column in range(row):
                total = 0.0
                for between in range(column, row):
                    total += matrix[row, between] * matrix[between, column]
                matrix[row, column] = -total * matrix[row, row]


@kernel
def _gather(matrix: Array, picks: Array, counts: Array) -> Array:
    """matrix[picks, picks] for each row of picks, with the identity past its count."""
    rows, size = picks.shape
    picked = np.zeros((rows, size, size))
    for row in range(rows):
        for i in range(size):
            picked[row, i, i] = 1
            for j in range(counts[row] if i < counts[row] else 0):
                picked[row, i, j] = matrix[picks[row, i], picks[row, j]]
    return picked


@kernel
def _scatter(sums: Array, picks: Array, terms: Array) -> None:
    for row in range(len(picks)):
        for i in range(picks.shape[1]):
            for j in range(picks.shape[1]):
                sums[picks[row, i], picks[row, j]] += terms[row, i, j]


@kernel
def _scatter_rows(sums: Array, picks: Array, terms: Array) -> None:
    for row in range(len(picks)):
        for i in range(picks.shape[1]):
            for j in range(sums.shape[1]):
                sums[picks[row, i], j] += terms[row, i, j]


def _row_blocks(rows: int, cells_a_row: int) -> list[slice]:
    return blocks(rows, _CELLS_A_BLOCK // max(cells_a_row, 1))


def _by_rows(function: Callable[[slice], Array], rows: int, cells_a_row: int) -> Array:
    return np.concatenate(parallel.run(function, _row_blocks(rows, cells_a_row)))


def _summed(function: Callable[[slice], Array], rows: int, cells_a_row: int) -> Array:
    return np.sum(parallel.run(function, _row_blocks(rows, cells_a_row)), axis=0)
