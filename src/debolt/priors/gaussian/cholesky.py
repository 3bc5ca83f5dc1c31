"""Inverse Cholesky factors of stacks of positive definite matrices."""

import numpy as np

from debolt.runtime.arrays import Array, like, namespace
from debolt.runtime.compilation import kernel

SMALL_SIZE = 16  # Up to this size, a loop along the stack beats a call to LAPACK or BLAS for each matrix.
_FEW_ENTRIES = 4096  # These aren't worth loading a kernel for.


def inverse_root(matrices: Array) -> tuple[Array, Array]:
    """Give L⁻¹ and the log determinant, where L Lᵀ is each of a stack of positive definite matrices.

    They may be a PyTorch tensor, and may be overwritten.

    Examples
    --------
    >>> root, log_determinant = inverse_root(np.diag([4.0, 0.25]))
    >>> root.diagonal(), float(log_determinant)
    (array([0.5, 2. ]), 0.0)
    """
    if namespace(matrices) is not np:
        return _by_pytorch(matrices)
    if matrices.size <= _FEW_ENTRIES:
        return _by_lapack(matrices)
    if matrices.shape[-1] <= SMALL_SIZE:
        return _by_kernel(matrices)
    return _by_halves(matrices)


def _by_pytorch(matrices: Array) -> tuple[Array, Array]:
    torch = namespace(matrices)
    lower = torch.linalg.cholesky_ex(matrices).L
    identity = like(lower, np.eye(matrices.shape[-1]))
    roots = torch.linalg.solve_triangular(lower, identity, upper=False)
    return roots, 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(axis=-1)


def _by_lapack(matrices: Array) -> tuple[Array, Array]:
    lower = np.linalg.cholesky(matrices)
    diagonal = np.diagonal(lower, axis1=-2, axis2=-1)
    # The general inverse pivots by size, so rows of unlike scales would lose the smallest one's digits.
    roots = np.linalg.inv(lower / diagonal[..., :, None]) / diagonal[..., None, :]
    return roots, 2 * np.log(diagonal).sum(axis=-1)


def _by_kernel(matrices: Array) -> tuple[Array, Array]:
    size = matrices.shape[-1]
    stack = np.ascontiguousarray(np.moveaxis(matrices.reshape(-1, size, size), 0, 2))
    log_determinants = _to_inverse_roots(stack)
    if not np.isfinite(log_determinants).all():
        raise np.linalg.LinAlgError("a covariance isn't positive definite")
    return np.moveaxis(stack, 2, 0).reshape(matrices.shape), log_determinants.reshape(matrices.shape[:-2])


def _by_halves(matrices: Array) -> tuple[Array, Array]:
    """Recurse on the first half's block, and then on its Schur complement.

    SciPy's own routine holds the GIL, and NumPy's general one does six times the work.
    """
    size = matrices.shape[-1]
    first = slice(0, size // 2)
    second = slice(size // 2, size)
    matrices[..., first, first], first_log_determinant = inverse_root(matrices[..., first, first])
    below = matrices[..., second, first] @ matrices[..., first, first].mT
    schur_complement = matrices[..., second, second] - below @ below.mT
    matrices[..., second, second], second_log_determinant = inverse_root(schur_complement)
    matrices[..., second, first] = -(matrices[..., second, second] @ below @ matrices[..., first, first])
    matrices[..., first, second] = 0
    return matrices, first_log_determinant + second_log_determinant


# The kernels work in place on (size, size, matrices), so that each innermost loop is long and is vectorised.


@kernel
def _to_inverse_roots(stack: Array) -> Array:
    """Replace each matrix by L⁻¹, and give its log determinant."""
    _factorise(stack)
    _invert_factors(stack)
    return _log_determinants(stack)


@kernel
def _factorise(stack: Array) -> None:
    """Replace each matrix by its Cholesky factor L, with the diagonal stored as its reciprocal."""
    size, _, count = stack.shape
    for i in range(size):
        for j in range(i + 1):
            for k in range(j):
                for matrix in range(count):
                    stack[i, j, matrix] -= stack[i, k, matrix] * stack[j, k, matrix]
            if j < i:
                for matrix in range(count):
                    stack[i, j, matrix] *= stack[j, j, matrix]
                    stack[j, i, matrix] = 0
        for matrix in range(count):
            stack[i, i, matrix] = 1 / np.sqrt(stack[i, i, matrix])


@kernel
def _invert_factors(stack: Array) -> None:
    """Invert what `_factorise` left, by forward substitution. The diagonal is inverted already."""
    size, _, count = stack.shape
    for i in range(size):
        for j in range(i):
            for matrix in range(count):
                stack[i, j, matrix] *= stack[j, j, matrix]
            for k in range(j + 1, i):
                for matrix in range(count):
                    stack[i, j, matrix] += stack[i, k, matrix] * stack[k, j, matrix]
            for matrix in range(count):
                stack[i, j, matrix] *= -stack[i, i, matrix]


@kernel
def _log_determinants(roots: Array) -> Array:
    """Give log det L Lᵀ from each L⁻¹. Logarithms are slow, so one is taken only before a product could overflow."""
    size, _, count = roots.shape
    products = np.ones(count)
    log_determinants = np.zeros(count)
    for i in range(size):
        for matrix in range(count):
            products[matrix] *= roots[i, i, matrix]
            if i == size - 1 or not 1e-100 < products[matrix] < 1e100:
                log_determinants[matrix] -= 2 * np.log(products[matrix])
                products[matrix] = 1
    return log_determinants
