"""Compiled kernels that condition a Gaussian on each row's own observed units, through its precision matrix.

A row costs the cube of its number of missing units. In all of them `units` holds the Gaussian's mean where a unit is
missing, and `gradients` is (units − mean) @ precision.
"""

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel

_MIN_PIVOT = 1e-12  # It keeps a factor finite where rounding has made a matrix singular.


@kernel
def _inverse_factor(matrix: Array, indices: Array) -> Array:
    """Give the lower triangular W for which WᵀW is the inverse of these rows and columns of a matrix."""
    size = len(indices)
    factor = np.zeros((size, size))
    inverse = np.zeros((size, size))
    for row in range(size):
        for column in range(row + 1):
            rest = matrix[indices[row], indices[column]]
            for earlier in range(column):
                rest -= factor[row, earlier] * factor[column, earlier]
            if column < row:
                factor[row, column] = rest / factor[column, column]
            else:
                factor[row, row] = np.sqrt(max(rest, _MIN_PIVOT))
        inverse[row, row] = 1 / factor[row, row]
        for earlier in range(row):
            multiple = factor[row, earlier] * inverse[row, row]
            for column in range(earlier + 1):
                inverse[row, column] -= multiple * inverse[earlier, column]
    return inverse


@kernel
def complete_rows(precision: Array, units: Array, gradients: Array, is_missing: Array) -> Array:
    """Write each missing unit's conditional mean into `units`, and give the sum of the conditional covariances."""
    total = np.zeros_like(precision)
    for row in range(len(units)):
        missing = np.flatnonzero(is_missing[row])
        if len(missing) == 0:
            continue
        whitener = _inverse_factor(precision, missing)
        covariance = whitener.T @ whitener
        for first in range(len(missing)):
            for second in range(len(missing)):
                units[row, missing[first]] -= covariance[first, second] * gradients[row, missing[second]]
                total[missing[first], missing[second]] += covariance[first, second]
    return total


@kernel
def condition_missing(
    precision: Array, units: Array, gradients: Array, is_missing: Array, edges: Array, natural: Array
) -> None:
    """Give each missing column's Gaussian, given the observed columns.

    It is written in natural parameters: `natural[0]` is precision @ mean, and `natural[1]` the precision's diagonal.
    """
    for row in range(len(units)):
        missing = np.flatnonzero(is_missing[row])
        if len(missing) == 0:
            continue
        whitener = _inverse_factor(precision, missing)
        covariance = whitener.T @ whitener
        means = units[row][missing] - covariance @ gradients[row][missing]
        start = 0
        for column in range(len(edges) - 1):
            size = edges[column + 1] - edges[column]
            if size == 0 or not is_missing[row, edges[column]]:
                continue
            block = _inverse_factor(covariance, np.arange(start, start + size))
            for axis in range(size):
                projection = 0.0
                for unit in range(axis + 1):
                    projection += block[axis, unit] * means[start + unit]
                for unit in range(axis + 1):
                    natural[0, row, edges[column] + unit] += block[axis, unit] * projection
                    natural[1, row, edges[column] + unit] += block[axis, unit] ** 2
            start += size


@kernel
def condition_observed(
    precision: Array, units: Array, gradients: Array, is_missing: Array, blocks: Array, wanted: Array, natural: Array
) -> None:
    """Give observed columns' Gaussians, each given the other observed columns, as `condition_missing` does.

    `wanted` lists those columns' units, and `blocks` is where each column begins in that list, and the last one ends.
    """
    couplings = np.ascontiguousarray(precision[:, wanted])
    for row in range(len(units)):
        # Summing out the missing units takes shared.T @ shared from the precision of the rest.
        missing = np.flatnonzero(is_missing[row])
        shared = np.zeros((len(missing), len(wanted)))
        slopes = gradients[row][wanted]
        if len(missing):
            whitener = _inverse_factor(precision, missing)
            shared = whitener @ couplings[missing]
            slopes -= (whitener @ gradients[row][missing]) @ shared
        for block in range(len(blocks) - 1):
            if is_missing[row, wanted[blocks[block]]]:
                continue
            for first in range(blocks[block], blocks[block + 1]):
                unit = wanted[first]
                natural[0, row, unit] -= slopes[first]
                natural[1, row, unit] = _reduced(precision, shared, wanted, first, first)
                if units[row, unit] != 0:
                    for second in range(blocks[block], blocks[block + 1]):
                        coupling = _reduced(precision, shared, wanted, first, second)
                        natural[0, row, wanted[second]] += coupling * units[row, unit]


@kernel
def _reduced(precision: Array, shared: Array, wanted: Array, first: int, second: int) -> float:
    """Give one entry of the precision that is left when the missing units are summed out."""
    entry = precision[wanted[first], wanted[second]]
    for axis in range(len(shared)):
        entry -= shared[axis, first] * shared[axis, second]
    return entry
