"""A leverage test for the rows that would show in a model, because each stretches a covariance on its own."""

from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv

from debolt.core.factors import ContinuousTilt
from debolt.core.observations import Observations
from debolt.core.privacy import MIN_ROWS
from debolt.priors.learning import screening
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.one_component import rounding_variances
from debolt.runtime.arrays import Array, blocks

_MAX_ROWS = 5000  # In a larger group, a row would have to be over 30 standard deviations out.
_MAX_CELLS = 2**23  # A wider group's principal axes would take longer to find than its fit.
_CELLS_A_BATCH = 2**21  # Sixteen megabytes, so that data on disk needs little memory.
_MIN_RESPONSIBILITY = 1e-3  # A row with less adds next to nothing to a component.
_FALSE_ALARMS = 0.005  # The chance that a test finds an outlier in a Gaussian group. Each costs only one row.
_RIDGE = 1e-6  # As a share of a column's variance. Along an axis with less than this, there is only rounding error.


def outlier_allowance(rows: int) -> int:
    """Give how many of this many rows may be left out. Past a tenth, they would be the data and not its outliers."""
    return max(rows // 10, 1)


def outlying_rows(data: Observations, mixture: FiniteMixture | None, most: int) -> Array:
    """Give a mask of the rows that stretch the covariance of all the rows, or that of a component of `mixture`.

    Such a row gives over a fifth of the variance along some direction, and more than sampling error can explain.
    Fewer than five rows, with itself, are even half as far out in that direction.
    Only the `most` that are furthest out are marked. Copies of a row are judged as one, and all of them are marked.
    """
    if data.kinds.is_discrete.all() or most <= 0:
        return np.zeros(len(data), bool)
    weights = np.ones(1)
    if mixture is not None:
        weights = mixture.weights
    max_rows = min(_MAX_ROWS, _MAX_CELLS // np.sum(data.kinds.is_continuous))
    small_components = np.flatnonzero(weights * len(data) <= max_rows)
    if not len(small_components):
        return np.zeros(len(data), bool)

    first_copies = screening.first_copies(data)
    originals = np.unique(first_copies)
    people = data.take(originals)
    stride = -(-len(people) // max_rows)
    test = _LeverageTest(people.continuous_tilt(slice(None, None, stride)))
    excess = np.zeros(len(people))
    tilt_of: Callable[[Array], ContinuousTilt] = people.continuous_tilt
    if len(people) * people.shape[1] <= _CELLS_A_BATCH:  # Groups overlap, so one tilt of all the rows is quicker.
        tilt_of = people.continuous_tilt().take
    for members, responsibilities in _groups(people, mixture, small_components):
        in_group = test.excess(tilt_of(members), responsibilities)
        excess[members] = np.maximum(excess[members], in_group)
    return np.isin(first_copies, originals[_worst(excess, most)])


def stretching(reals: ContinuousTilt) -> Array:
    """Give the positions of the rows that stretch the covariance of these continuous columns."""
    if len(reals) > _MAX_ROWS:
        return np.zeros(0, int)
    excess = _LeverageTest(reals).excess(reals, np.ones(len(reals)))
    return _worst(excess, outlier_allowance(len(reals)))


def _worst(excess: Array, max_rows: int) -> Array:
    """Give the rows that are furthest past the limit, if any are past it."""
    worst = np.argsort(-excess)[:max_rows]
    return worst[excess[worst] > 0]


def _groups(data: Observations, mixture: FiniteMixture | None, components: Array) -> list[tuple[Array, Array]]:
    """Give each of these components' rows, and its responsibility for each."""
    if mixture is None or len(mixture.weights) == 1:
        return [(np.arange(len(data)), np.ones(len(data)))]
    memberships = []
    for part in blocks(len(data), _CELLS_A_BATCH // max(data.width, len(mixture.weights))):
        responsibilities = mixture.responsibilities(data.tilt(part))[components]
        groups, rows = np.nonzero(responsibilities > _MIN_RESPONSIBILITY)
        memberships.append((groups, part.start + rows, responsibilities[groups, rows]))
    groups, rows, shares = map(np.concatenate, zip(*memberships, strict=True))
    return [(rows[groups == group], shares[groups == group]) for group in np.unique(groups)]


class _LeverageTest:
    """A test for groups of rows from the table of which `sample` is a part.

    A column that is mostly one value is left to its outlier bounds. All its other values would fail the test in turn.
    """

    def __init__(self, sample: ContinuousTilt) -> None:
        counts = sample.seen.sum(axis=0)
        ordered = np.sort(np.where(sample.seen, sample.observed, np.nan), axis=0)
        medians = ordered[counts // 2, np.arange(len(counts))]
        self._is_tested = 2 * np.sum(ordered == medians, axis=0) < counts
        self._rounding = rounding_variances(sample)[self._is_tested]

    def excess(self, group: ContinuousTilt, weights: Array) -> Array:
        """Give how far past the limit each row is, or zero. At most four are, since five would not be alone."""
        result = np.zeros(len(group))
        if not self._is_tested.any():
            return result
        values = group.observed[:, self._is_tested]
        seen = group.seen[:, self._is_tested]
        excess = _excess_in_columns(values, seen * weights[:, None], self._rounding)
        is_complete = seen.all(axis=1)
        if values.shape[1] > 1 and weights[is_complete].sum() >= MIN_ROWS:
            along_axes = _excess_along_axes(values[is_complete], weights[is_complete], self._rounding)
            excess[is_complete] = np.maximum(excess[is_complete], along_axes)
        worst = _worst(excess, MIN_ROWS - 1)
        result[worst] = excess[worst]
        return result


def _excess_in_columns(values: Array, weights: Array, rounding: Array) -> Array:
    """Give how far each row's share of any one column's variance is past the limit. `weights` are for each cell."""
    counts = weights.sum(axis=0)
    means = (weights * values).sum(axis=0) / np.maximum(counts, 1e-12)
    residuals = values - means
    squares = weights * np.square(residuals)
    leverages = squares / _scatter(squares.sum(axis=0), counts, means, rounding)
    excess = leverages - _leverage_limit(counts, 1, values.shape[1])
    for row, column in np.argwhere(excess > 0):
        if _has_company(residuals[:, column], row, weights[:, column]):
            excess[row, column] = 0
    return excess.max(axis=1)


def _excess_along_axes(values: Array, weights: Array, rounding: Array) -> Array:
    """Give how far each row's leverage is past the limit, on as many principal axes as the rows can test."""
    count = weights.sum()
    means = weights @ values / count
    residuals = np.sqrt(weights)[:, None] * (values - means)
    scatter = _scatter(np.square(residuals).sum(axis=0), count, means, rounding)
    standardised = residuals / np.sqrt(scatter)
    rank = int(min(values.shape[1], count // 3))
    squares, axes = _leading_axes(standardised, rank)
    floors = _RIDGE + np.square(axes) @ (count * rounding / scatter)
    whitened = standardised @ axes.T / np.sqrt(squares + floors)
    excess = np.square(whitened).sum(axis=1) - _leverage_limit(count, rank, 1)
    for row in np.flatnonzero(excess > 0).tolist():
        positions = whitened @ whitened[row] / np.sqrt(weights)
        if _has_company(positions, row, weights):
            excess[row] = 0
    return excess


def _leading_axes(rows: Array, rank: int) -> tuple[Array, Array]:
    """Give the rows' sums of squares along this many of their principal axes, and the (rank, columns) axes."""
    if len(rows) < rows.shape[1]:
        _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
        return np.square(lengths[:rank]), axes[:rank]
    squares, vectors = np.linalg.eigh(rows.T @ rows)  # For tall rows this is several times quicker.
    return squares[-rank:], vectors[:, -rank:].T


def _has_company(positions: Array, row: int, weights: Array) -> bool:
    """Tell whether five rows are at least half as far along a line as this one is."""
    is_far_out = positions / positions[row] >= 0.5
    return bool(weights[is_far_out].sum().round() >= MIN_ROWS)


def _scatter(squares: Array, counts: Array, means: Array, rounding: Array) -> Array:
    """Give each column's sum of squares, with that of its rounding, so that a constant column has no outliers."""
    return squares + counts * (rounding + np.square(1e-12 * means)) + 1e-300


def _leverage_limit(counts: Array, rank: int, n_tests: int) -> Array:
    """Give the most leverage that a row may have, among this many rows and on this many axes.

    Among n Gaussian rows, a row's leverage is (n − 1) / n times a Beta(rank / 2, (n − rank − 1) / 2) variable. The
    quantile has a Bonferroni correction for the rows, and the `n_tests` of each. Too few rows have no limit.
    """
    rows = np.maximum(counts, rank + 2)
    quantile = betaincinv(rank / 2, (rows - rank - 1) / 2, 1 - _FALSE_ALARMS / (rows * n_tests))
    limit = np.maximum(quantile * (rows - 1) / rows, 1 / MIN_ROWS)
    return np.where(counts >= rank + 4, limit, 1.0)
