"""The inner loops of a Gaussian mixture."""

import numpy as np

from debolt.arrays import Array
from debolt.compilation import kernel


@kernel
def solve_rows(
    observed: Array, noise: Array, seen: Array, mean: Array, covariance: Array
) -> tuple[Array, Array, Array]:
    """One component against many rows, which lie along the last axis of every array.

    observed, seen: (n, rows). noise: (n, n, rows), zero beside blanks.
    Gives log N(x; mean, covariance + noise), R (x − mean), and R as in `solvers`.
    """
    size, rows = observed.shape
    root, inverse = np.zeros((size, size, rows)), np.zeros((size, size, rows))
    white, solved, volume = np.zeros((size, rows)), np.zeros((size, rows)), np.ones(rows)
    log_density = np.zeros(rows)
    for i in range(size):  # Cholesky, with the diagonal stored as its reciprocal.
        for j in range(i + 1):
            for r in range(rows):
                root[i, j, r] = covariance[i, j] * seen[i, r] * seen[j, r] + noise[i, j, r]
            for k in range(j):
                for r in range(rows):
                    root[i, j, r] -= root[i, k, r] * root[j, k, r]
            if j < i:
                for r in range(rows):
                    root[i, j, r] *= root[j, j, r]
        for r in range(rows):
            root[i, i, r] = 1 / np.sqrt(root[i, i, r] + (1 - seen[i, r]))
            volume[r] *= root[i, i, r] * (1 - 0.6010577195985673 * seen[i, r])  # 1 − 1/√(2π)
        if i % 16 == 15 or i == size - 1:
            for r in range(rows):
                log_density[r] += np.log(volume[r])
                volume[r] = 1
    for i in range(size):  # The root's inverse, in place.
        for j in range(i):
            for r in range(rows):
                root[i, j, r] *= root[j, j, r]
            for k in range(j + 1, i):
                for r in range(rows):
                    root[i, j, r] += root[i, k, r] * root[k, j, r]
            for r in range(rows):
                root[i, j, r] *= -root[i, i, r]
    for i in range(size):
        for j in range(i + 1):
            for r in range(rows):
                white[i, r] += root[i, j, r] * (observed[j, r] - mean[j]) * seen[j, r]
        for r in range(rows):
            log_density[r] -= white[i, r] * white[i, r] / 2
        for j in range(i + 1):
            for r in range(rows):
                solved[j, r] += root[i, j, r] * white[i, r]
            for k in range(j + 1):
                for r in range(rows):
                    inverse[j, k, r] += root[i, j, r] * root[i, k, r] * seen[i, r]
    for j in range(size):
        for k in range(j):
            for r in range(rows):
                inverse[k, j, r] = inverse[j, k, r]
    return log_density, solved, inverse


@kernel
def sum_squares(values: Array, offsets: Array, owners: Array, count: int) -> Array:
    """For each of `count` owners, Σ (values[line] − offsets[line])² over its lines: (count, rows)."""
    sums = np.zeros((count, values.shape[1]), values.dtype)
    for line in range(len(values)):
        own, offset, row = sums[owners[line]], offsets[line], values[line]
        for at in range(len(row)):
            own[at] += (row[at] - offset) * (row[at] - offset)
    return sums
