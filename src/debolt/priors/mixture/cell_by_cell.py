"""The posteriors of independent discrete columns under any tilt, by kernels that visit each cell.

Whether a cell is exact, missing or flipped, most of its categories' weights equal the smallest, which is called its
floor. The kernels treat the floor once for the whole cell, so that only the weights above it cost time.

Their arrays are `prior` (columns, categories, components), `sizes` (columns,), which counts each column's categories,
`weights` (rows, columns, categories) and `responsibilities` (rows, components).
"""

from functools import cached_property

import numpy as np

from debolt.core.moments import Moments
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel

_COLUMNS_A_LOGARITHM = 16  # A product of this many likelihoods doesn't underflow, and logarithms are costly.


class CellByCell:
    """The posteriors of components with (components, columns, categories) probabilities, under a tilt's weights."""

    def __init__(self, probabilities: Array, weights: Array) -> None:
        self._prior = np.ascontiguousarray(probabilities.transpose(1, 2, 0))
        self._sizes = np.count_nonzero(probabilities[0], axis=1)
        self._weights = np.ascontiguousarray(weights, np.float64)

    @cached_property
    def log_likelihoods(self) -> Array:
        """The (components, rows) logarithms of each component's mean of each row's tilt."""
        return _log_likelihoods(self._prior, self._sizes, self._weights).T

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each cell's posterior probabilities."""
        return Moments.of_categories(self._probabilities(responsibilities))

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the (components, columns, categories) expected counts."""
        by_row = np.ascontiguousarray(responsibilities.T, np.float64)
        counts = _counts_over_prior(self._prior, self._sizes, self._weights, by_row) * self._prior
        return [counts.transpose(2, 0, 1)]

    def _probabilities(self, responsibilities: Array) -> Array:
        by_row = np.ascontiguousarray(responsibilities.T, np.float64)
        return _posterior_probabilities(self._prior, self._sizes, self._weights, by_row)


class BitByBit(CellByCell):
    """The same for binary columns, which are taken to have two categories."""

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each cell's posterior P(1)."""
        return Moments.of_binary(self._probabilities(responsibilities)[:, :, 1].clip(0, 1), with_variance)

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the (components, columns) expected ones."""
        (counts,) = super().statistics(responsibilities)
        return [counts[:, :, 1]]


@kernel
def _fill_row(prior: Array, sizes: Array, row_weights: Array, floors: Array, likelihoods: Array) -> None:
    """Write one row's (columns,) `floors`, and its cells' (columns, components) `likelihoods`."""
    n_columns, _, n_components = prior.shape
    for column in range(n_columns):
        floor = row_weights[column, 0]
        for category in range(sizes[column]):
            floor = min(floor, row_weights[column, category])
        floors[column] = floor
        for component in range(n_components):
            likelihoods[column, component] = floor
        for category in range(sizes[column]):
            excess = row_weights[column, category] - floor
            if excess == 0:
                continue
            for component in range(n_components):
                likelihoods[column, component] += excess * prior[column, category, component]


@kernel
def _log_likelihoods(prior: Array, sizes: Array, weights: Array) -> Array:
    """Give the (rows, components) log-likelihoods."""
    n_columns, _, n_components = prior.shape
    floors = np.empty(n_columns)
    likelihoods = np.empty((n_columns, n_components))
    products = np.empty(n_components)
    products[:] = 1
    result = np.zeros((len(weights), n_components))
    for row in range(len(weights)):
        _fill_row(prior, sizes, weights[row], floors, likelihoods)
        for column in range(n_columns):
            for component in range(n_components):
                products[component] *= likelihoods[column, component]
            if (column + 1) % _COLUMNS_A_LOGARITHM == 0 or column == n_columns - 1:
                for component in range(n_components):
                    result[row, component] += np.log(products[component])
                    products[component] = 1
    return result


@kernel
def _posterior_probabilities(prior: Array, sizes: Array, weights: Array, responsibilities: Array) -> Array:
    """Give the (rows, columns, categories) posterior probabilities."""
    n_columns, _, n_components = prior.shape
    floors = np.empty(n_columns)
    likelihoods = np.empty((n_columns, n_components))
    ratios = np.empty(n_components)
    result = np.zeros(weights.shape)
    for row in range(len(weights)):
        _fill_row(prior, sizes, weights[row], floors, likelihoods)
        for column in range(n_columns):
            for component in range(n_components):
                ratios[component] = responsibilities[row, component] / likelihoods[column, component]
            for category in range(sizes[column]):
                weight = weights[row, column, category]
                if weight == 0:
                    continue
                total = 0.0
                for component in range(n_components):
                    total += ratios[component] * prior[column, category, component]
                result[row, column, category] = weight * total
    return result


@kernel
def _counts_over_prior(prior: Array, sizes: Array, weights: Array, responsibilities: Array) -> Array:
    """Give each category's (columns, categories, components) expected count, divided by its prior probability."""
    n_columns, _, n_components = prior.shape
    floors = np.empty(n_columns)
    likelihoods = np.empty((n_columns, n_components))
    ratios = np.empty(n_components)
    from_floors = np.zeros((n_columns, n_components))
    result = np.zeros(prior.shape)
    for row in range(len(weights)):
        _fill_row(prior, sizes, weights[row], floors, likelihoods)
        for column in range(n_columns):
            floor = floors[column]
            for component in range(n_components):
                ratios[component] = responsibilities[row, component] / likelihoods[column, component]
                from_floors[column, component] += floor * ratios[component]
            for category in range(sizes[column]):
                excess = weights[row, column, category] - floor
                if excess == 0:
                    continue
                for component in range(n_components):
                    result[column, category, component] += excess * ratios[component]
    for column in range(n_columns):
        for category in range(sizes[column]):
            for component in range(n_components):
                result[column, category, component] += from_floors[column, component]
    return result
