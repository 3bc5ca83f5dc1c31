"""The solver for rows that have the same noise, and differ only in which values are missing."""

import numpy as np

from debolt.priors.gaussian.cholesky import inverse_root
from debolt.priors.gaussian.row_blocks import joined_over_blocks, row_blocks, summed_over_blocks
from debolt.runtime import parallel
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel


class Shared:
    """A `Solver` that holds one precision R₀, less a correction that is the size of each row's missing cells B.

    R = R₀ − R₀[:, B] R₀[B, B]⁻¹ R₀[B, :].

    Attributes
    ----------
    inverse : array of shape (n, n)
        R₀, the precision of a row with no missing values.
    """

    def __init__(self, covariance: Array, noise: Array, seen: Array) -> None:
        self._covariance = covariance
        self._seen = seen
        root, self._log_determinant = inverse_root(covariance + np.diag(noise))
        self.inverse = parallel.matmul(root.T, root)

        n_missing = (~seen).sum(axis=1)
        width = n_missing.max()
        # Each row's missing columns, padded to one width, and the inverse root of R₀[B, B], which is 0 in the padding.
        self._missing = np.argsort(seen, axis=1, kind="stable")[:, :width].copy()
        self._roots = np.zeros((len(seen), width, width))
        self._missing_log_determinant = np.zeros(len(seen))

        def factorise(rows: slice) -> None:
            submatrices = _gather(self.inverse, self._missing[rows], n_missing[rows])
            roots, self._missing_log_determinant[rows] = inverse_root(submatrices)
            is_used = np.arange(width) < n_missing[rows, None]
            self._roots[rows] = roots * is_used[:, None]

        if width:
            parallel.run(factorise, row_blocks(len(seen), self._roots[0].size))

    def solve(self, vectors: Array) -> Array:
        """Give v R for each row's vector."""
        solved = parallel.matmul(vectors * self._seen, self.inverse)
        if self._missing.size:
            whitened = self._roots @ np.take_along_axis(solved, self._missing, axis=1)[:, :, None]
            correction = np.zeros_like(solved)
            np.put_along_axis(correction, self._missing, (whitened.mT @ self._roots)[:, 0], axis=1)
            solved = (solved - parallel.matmul(correction, self.inverse)) * self._seen
        return solved.astype(vectors.dtype)

    def sandwich(self, loadings: Array) -> Array:
        """Give M R Mᵀ for each row, or once if no value is missing."""
        solved = parallel.matmul(self.inverse, loadings.T)
        common = parallel.matmul(loadings, solved).astype(loadings.dtype)[None]
        if not self._missing.size:
            return common

        def corrected(rows: slice) -> Array:
            whitened = (self._roots[rows] @ solved[self._missing[rows]]).astype(loadings.dtype)
            return common - whitened.mT @ whitened

        return joined_over_blocks(corrected, len(self._seen), self._roots[0].size + common.size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Give the sum over rows of diag(w) M R."""
        solved = parallel.matmul(self.inverse, loadings.T)
        total = solved * weights.sum(axis=0)

        def correction(rows: slice) -> Array:
            roots = self._roots[rows]
            terms = roots.mT @ (roots @ solved[self._missing[rows]]) * weights[rows, None]
            sums = np.zeros_like(solved)
            _scatter_rows(sums, self._missing[rows], terms)
            return sums

        if self._missing.size:
            corrections = summed_over_blocks(correction, len(self._seen), self._roots[0].size)
            total -= parallel.matmul(self.inverse, corrections)
        return total.T.astype(loadings.dtype)

    def total(self, weights: Array) -> Array:
        """Give the sum over rows of w R."""
        if not self._missing.size:
            return weights.sum() * self.inverse
        correction = parallel.matmul(parallel.matmul(self.inverse, self.missing_covariance(weights)), self.inverse)
        return weights.sum() * self.inverse - correction

    def missing_covariance(self, weights: Array) -> Array:
        """Give the sum over rows of w times the covariance of its missing values given the rest, of shape (n, n)."""

        def of_block(rows: slice) -> Array:
            roots = self._roots[rows]
            sums = np.zeros_like(self.inverse)
            _scatter(sums, self._missing[rows], roots.mT @ (weights[rows, None, None] * roots))
            return sums

        return summed_over_blocks(of_block, len(self._seen), self._roots[0].size // 2)

    def log_determinant(self) -> Array:
        """Give that of 2π times the covariance of each row's observed cells."""
        return self._log_determinant + self._missing_log_determinant + self._seen.sum(axis=1) * np.log(2 * np.pi)

    def clean_variance(self) -> Array:
        """Give the posterior variance of each clean cell."""
        gain = parallel.matmul(self.inverse, self._covariance)
        common = np.diag(self._covariance) - (gain * self._covariance).sum(axis=0)

        def from_missing(rows: slice) -> Array:
            return np.square(self._roots[rows] @ gain[self._missing[rows]]).sum(axis=1)

        return common + joined_over_blocks(from_missing, len(self._seen), self._missing.shape[1] * len(gain))


@kernel
def _gather(matrix: Array, picks: Array, counts: Array) -> Array:
    """Give matrix[picks, picks] for each row of `picks`, with the identity past its count."""
    n_rows, size = picks.shape
    picked = np.zeros((n_rows, size, size))
    for row in range(n_rows):
        for i in range(counts[row]):
            for j in range(counts[row]):
                picked[row, i, j] = matrix[picks[row, i], picks[row, j]]
        for i in range(counts[row], size):
            picked[row, i, i] = 1
    return picked


@kernel
def _scatter(sums: Array, picks: Array, terms: Array) -> None:
    """Add each row's matrix of `terms` to sums[picks, picks]."""
    for row in range(len(picks)):
        for i in range(picks.shape[1]):
            for j in range(picks.shape[1]):
                sums[picks[row, i], picks[row, j]] += terms[row, i, j]


@kernel
def _scatter_rows(sums: Array, picks: Array, terms: Array) -> None:
    """Add each row's matrix of `terms` to sums[picks, :]."""
    for row in range(len(picks)):
        for i in range(picks.shape[1]):
            for j in range(sums.shape[1]):
                sums[picks[row, i], j] += terms[row, i, j]
