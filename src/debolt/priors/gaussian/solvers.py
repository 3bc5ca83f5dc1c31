"""The law of an observed row whose clean row is Gaussian with covariance C.

Its covariance is C plus the row's noise, over the cells seen. R below is the inverse of that, with zeros
for blanks. Exact cells need no special case, since nothing divides by the noise.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, like, namespace
from debolt.runtime.compilation import kernel

_CELLS_A_BLOCK = 2**19
_FEW_ENTRIES = 4096  # These aren't worth loading a kernel for.
_SMALL = 16


class Solver(Protocol):
    def solve(self, vectors: Array) -> Array:
        """v R for each row's own v: (rows, n)."""

    def sandwich(self, loadings: Array) -> Array:
        """M R Mᵀ for M of (k, n): (1 or rows, k, k)."""

    def weighted(self, loadings: Array, weights: Array) -> Array:
        """Σ over rows of diag(w) M R, for weights of (rows, k): (k, n)."""

    def total(self, weights: Array) -> Array:
        """Σ over rows of w R, for weights of (rows,): (n, n), or (n,) where it is diagonal."""

    def log_determinant(self) -> Array:
        """Of 2π times the covariance of the cells seen: (1 or rows,)."""

    def clean_variance(self) -> Array:
        """The diagonal of C − C R C: (1 or rows, n)."""


def solver_for(covariance: Array, noise: Array, seen: Array) -> Solver:
    """covariance: (n,), (n, n) or a stack. noise: variances (n,) or (rows, n), or (rows, n, n). seen: (rows, n)."""
    if covariance.ndim == 1 and noise.ndim < 3:
        return Diagonal(covariance, noise, seen)
    full = namespace(covariance).diag(covariance) if covariance.ndim == 1 else covariance
    if noise.ndim == 1 and isinstance(noise, np.ndarray) and seen.shape[1] <= _SMALL and not seen.all():
        patterns, first, which = np.unique(seen @ 2 ** np.arange(seen.shape[1]), return_index=True, return_inverse=True)
        if len(patterns) < len(seen) / 2:
            return _ByPattern(EachRow(full, noise, seen[first]), which, len(first))
    solver: Any = EachRow if not _shares_an_inverse(noise, seen) else Shared if full.ndim == 2 else _Several
    return solver(full, noise, seen)


def cells_a_row(noise: Array, seen: Array) -> int:
    """About how many numbers the solver of a full covariance holds for each row."""
    solved = int((~seen).sum(axis=1).max()) if _shares_an_inverse(noise, seen) else seen.shape[1]
    return solved**2 + 4 * seen.shape[1]


def _shares_an_inverse(noise: Array, seen: Array) -> bool:
    """Its corrections pay only where the inverses themselves would cost much."""
    rows, size = seen.shape
    return (
        noise.ndim == 1 and isinstance(noise, np.ndarray) and (bool(seen.all()) or (size > 8 and rows * size**3 > 1e6))
    )


class Diagonal:
    def __init__(self, variance: Array, noise: Array, seen: Array) -> None:
        self._variance, self._precision = variance, (1 / (variance + noise)).reshape(-1, len(variance))
        if not seen.all():
            self._precision = self._precision * seen

    def solve(self, vectors: Array) -> Array:
        return vectors * like(vectors, self._precision)

    def sandwich(self, loadings: Array) -> Array:
        precision = like(loadings, self._precision)
        if len(precision) == 1:
            return parallel.matmul(loadings * precision, loadings.T)[None]
        size = len(loadings) * len(self._variance)
        return _by_rows(lambda part: (loadings * precision[part, None]) @ loadings.T, len(precision), size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        precision = like(loadings, self._precision)
        return loadings * (weights.sum(axis=0)[:, None] * precision if len(precision) == 1 else weights.T @ precision)

    def total(self, weights: Array) -> Array:
        return weights.sum() * self._precision[0] if len(self._precision) == 1 else weights @ self._precision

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
        self.inverse = parallel.matmul(root.T, root)
        counts = (~seen).sum(axis=1)
        # Each row's blank columns, padded to one length; the padding's roots are zero.
        self._blanks = np.argsort(seen, axis=1, kind="stable")[:, : counts.max()].copy()
        self._roots = np.zeros((*self._blanks.shape, counts.max()))
        self._blank_log_determinant = np.zeros(len(seen))

        def factor(part: slice) -> None:
            block = _gather(self.inverse, self._blanks[part], counts[part])
            roots, self._blank_log_determinant[part] = inverse_root(block)
            self._roots[part] = roots * (np.arange(counts.max()) < counts[part, None])[:, None]

        if counts.any():
            parallel.run(factor, _row_blocks(len(seen), self._roots[0].size))

    def solve(self, vectors: Array) -> Array:
        solved = parallel.matmul(vectors * self._seen, self.inverse)
        if self._blanks.size:
            inner = self._roots @ np.take_along_axis(solved, self._blanks, axis=1)[:, :, None]
            missing = np.zeros_like(solved)
            np.put_along_axis(missing, self._blanks, (inner.mT @ self._roots)[:, 0], axis=1)
            solved = (solved - parallel.matmul(missing, self.inverse)) * self._seen
        return solved.astype(vectors.dtype)

    def sandwich(self, loadings: Array) -> Array:
        solved = parallel.matmul(self.inverse, loadings.T)
        common = parallel.matmul(loadings, solved).astype(loadings.dtype)[None]
        if not self._blanks.size:
            return common

        def corrected(part: slice) -> Array:
            half = (self._roots[part] @ solved[self._blanks[part]]).astype(loadings.dtype)
            return common - half.mT @ half

        return _by_rows(corrected, len(self._seen), self._roots[0].size + common.size)

    def weighted(self, loadings: Array, weights: Array) -> Array:
        solved = parallel.matmul(self.inverse, loadings.T)
        total = solved * weights.sum(axis=0)

        def missing(part: slice) -> Array:
            roots, sums = self._roots[part], np.zeros_like(solved)
            terms = roots.mT @ (roots @ solved[self._blanks[part]]) * weights[part, None]
            _scatter_rows(sums, self._blanks[part], terms)
            return sums

        if self._blanks.size:
            total -= parallel.matmul(self.inverse, _summed(missing, len(self._seen), self._roots[0].size))
        return total.T.astype(loadings.dtype)

    def total(self, weights: Array) -> Array:
        if not self._blanks.size:
            return weights.sum() * self.inverse
        lost = parallel.matmul(parallel.matmul(self.inverse, self.doubt(weights)), self.inverse)
        return weights.sum() * self.inverse - lost

    def doubt(self, weights: Array) -> Array:
        """Σ over rows of w times the covariance of its blanks, given the rest."""

        def missing(part: slice) -> Array:
            sums = np.zeros_like(self.inverse)
            _scatter(sums, self._blanks[part], self._roots[part].mT @ (weights[part, None, None] * self._roots[part]))
            return sums

        return _summed(missing, len(self._seen), self._roots[0].size // 2)

    def log_determinant(self) -> Array:
        return self._log_determinant + self._blank_log_determinant + self._seen.sum(axis=1) * np.log(2 * np.pi)

    def clean_variance(self) -> Array:
        gain = parallel.matmul(self.inverse, self._covariance)
        common = np.diag(self._covariance) - (gain * self._covariance).sum(axis=0)

        def lost(part: slice) -> Array:
            return np.square(self._roots[part] @ gain[self._blanks[part]]).sum(axis=1)

        return common + _by_rows(lost, len(self._seen), self._blanks.shape[1] * len(gain))


class EachRow:
    """Rows with their own noise or blanks: one inverse each. A stack of covariances gives stacks of answers."""

    def __init__(self, covariance: Array, noise: Array, seen: Array) -> None:
        self._covariance, self._xp = covariance[..., None, :, :], (xp := namespace(covariance))
        shape, size = (*covariance.shape[:-2], len(seen)), seen.shape[1]
        diagonal: Any = (..., *np.diag_indices(size))
        total = xp.empty((*shape, size, size), dtype=covariance.dtype, device=covariance.device)
        if size <= _SMALL and xp is np:  # The rows lie along the last axis in memory, so that loops over them are long.
            total = np.moveaxis(total.reshape(size, size, *shape), (0, 1), (-2, -1))
        total[:] = self._covariance
        total[... if noise.ndim == 3 else diagonal] += noise
        if not (complete := bool(seen.all())):
            total *= seen[:, :, None] & seen[:, None]
            total[diagonal] += ~seen
        self.roots, self._log_determinant = inverse_root(total)
        self._log_determinant += like(covariance, seen.sum(axis=1)) * np.log(2 * np.pi)
        if not complete:
            self.roots *= seen[:, None]

    def solve(self, vectors: Array) -> Array:
        white = self._xp.einsum("...ij,...j->...i", self.roots, like(self.roots, vectors))
        return like(vectors, self._xp.einsum("...ij,...i->...j", self.roots, white))

    def sandwich(self, loadings: Array) -> Array:
        half = like(loadings, self.roots @ like(self.roots, loadings).T)
        return half.mT @ half

    def weighted(self, loadings: Array, weights: Array) -> Array:
        half = self.roots @ like(self.roots, loadings).T * weights[:, None]
        return like(loadings, half.reshape(-1, len(loadings)).T @ self.roots.reshape(-1, loadings.shape[1]))

    def total(self, weights: Array) -> Array:
        weighted = self.roots * weights[..., None, None] ** 0.5
        if (size := weighted.shape[-1]) <= _SMALL:
            return (weighted.swapaxes(-3, -2).mT @ weighted.swapaxes(-3, -2)).sum(axis=-3)
        stacked = weighted.reshape(*weights.shape[:-1], -1, size)
        return stacked.mT @ stacked

    def log_determinant(self) -> Array:
        return self._log_determinant

    def clean_variance(self) -> Array:
        return np.diagonal(self._covariance, 0, -2, -1) - np.square(self.roots @ self._covariance).sum(axis=-2)


class _ByPattern:
    """A few columns have few patterns of blanks, and the rows of one share its inverse."""

    def __init__(self, patterns: EachRow, which: Array, count: int) -> None:
        self._patterns, self._which = patterns, which
        self._members = sparse.csr_array((np.ones(len(which)), (which, np.arange(len(which)))), (count, len(which)))

    def solve(self, vectors: Array) -> Array:
        roots = np.ascontiguousarray(self._patterns.roots)
        inverses, size = roots.mT @ roots, vectors.shape[-1]
        stack = np.ascontiguousarray(vectors, np.float64).reshape(-1, len(self._which), size)
        solved = _times_own(inverses.reshape(len(stack), -1, size, size), self._which, stack)
        return like(vectors, solved.reshape(vectors.shape))

    def sandwich(self, loadings: Array) -> Array:
        return self._patterns.sandwich(loadings)[self._which]

    def weighted(self, loadings: Array, weights: Array) -> Array:
        return self._patterns.weighted(loadings, self._members @ weights)

    def total(self, weights: Array) -> Array:
        return self._patterns.total((self._members @ weights.T).T)

    def log_determinant(self) -> Array:
        return self._patterns.log_determinant()[..., self._which]

    def clean_variance(self) -> Array:
        return self._patterns.clean_variance()[..., self._which, :]


class _Several:
    """One shared inverse for each of a stack of covariances."""

    def __init__(self, covariances: Array, noise: Array, seen: Array) -> None:
        self._each = [Shared(covariance, noise, seen) for covariance in covariances]

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return lambda *stacks: np.array(
            [getattr(own, name)(*parts) for own, *parts in zip(self._each, *stacks, strict=True)]
        )


def inverse_root(matrices: Any) -> tuple[Array, Array]:
    """L⁻¹ and log det, where L Lᵀ is each of a stack of positive definite matrices. They may be overwritten.

    It goes by halves, since SciPy's own routine holds the GIL, and NumPy's general one does six times the work.
    """
    xp, size = namespace(matrices), matrices.shape[-1]
    if xp is not np:
        lower = xp.linalg.cholesky_ex(matrices).L
        roots = xp.linalg.solve_triangular(lower, like(lower, np.eye(size)), upper=False)
        return roots, 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(axis=-1)
    if matrices.size <= _FEW_ENTRIES:
        lower = np.linalg.cholesky(matrices)
        return np.linalg.inv(lower), 2 * np.log(np.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
    if size <= _SMALL:
        stack = np.ascontiguousarray(np.moveaxis(matrices.reshape(-1, size, size), 0, 2))
        if not np.isfinite(log_determinants := _inverse_small_roots(stack)).all():
            raise np.linalg.LinAlgError("a covariance isn't positive definite")
        return np.moveaxis(stack, 2, 0).reshape(matrices.shape), log_determinants.reshape(matrices.shape[:-2])
    first, second = slice(0, size // 2), slice(size // 2, size)
    matrices[..., first, first], upper = inverse_root(matrices[..., first, first])
    below = matrices[..., second, first] @ matrices[..., first, first].mT
    matrices[..., second, second], lower = inverse_root(matrices[..., second, second] - below @ below.mT)
    matrices[..., second, first] = -(matrices[..., second, second] @ below @ matrices[..., first, first])
    matrices[..., first, second] = 0
    return matrices, upper + lower


@kernel
def _inverse_small_roots(root: Array) -> Array:
    """In place, on (n, n, matrices). Gives log det."""
    size, _, count = root.shape
    volume = np.ones(count)
    for i in range(size):  # Cholesky, with the diagonal stored as its reciprocal.
        for j in range(i + 1):
            for k in range(j):
                for r in range(count):
                    root[i, j, r] -= root[i, k, r] * root[j, k, r]
            for r in range(count if j < i else 0):
                root[i, j, r] *= root[j, j, r]
                root[j, i, r] = 0
        for r in range(count):
            root[i, i, r] = 1 / np.sqrt(root[i, i, r])
    log_determinant = np.zeros(count)
    for i in range(size):
        for r in range(count):
            volume[r] *= root[i, i, r]
            if i == size - 1 or not 1e-100 < volume[r] < 1e100:
                log_determinant[r] -= 2 * np.log(volume[r])
                volume[r] = 1
        for j in range(i):
            for r in range(count):
                root[i, j, r] *= root[j, j, r]
            for k in range(j + 1, i):
                for r in range(count):
                    root[i, j, r] += root[i, k, r] * root[k, j, r]
            for r in range(count):
                root[i, j, r] *= -root[i, i, r]
    return log_determinant


@kernel
def _times_own(matrices: Array, which: Array, vectors: Array) -> Array:
    """Each of (stack, rows, n) vectors by its own of (stack, patterns, n, n) matrices."""
    products, size = np.empty_like(vectors), vectors.shape[2]
    for at in range(len(vectors)):
        for row in range(len(which)):
            own = np.uint64(which[row])
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += matrices[at, own, i, j] * vectors[at, row, j]
                products[at, row, i] = total
    return products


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
    parts = parallel.run(function, _row_blocks(rows, cells_a_row))
    return namespace(parts[0]).concatenate(parts)


def _summed(function: Callable[[slice], Array], rows: int, cells_a_row: int) -> Array:
    return np.sum(parallel.run(function, _row_blocks(rows, cells_a_row)), axis=0)
