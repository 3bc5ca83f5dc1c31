"""Finding the rows that would show in a model of reals, because each stretches a covariance on its own."""

import numpy as np
from scipy.special import betaincinv

from debolt.core.observations import Observations
from debolt.core.privacy import FEWEST_ROWS
from debolt.core.tilt import ContinuousTilt
from debolt.priors.learning import screening
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.one_component import rounding_variances
from debolt.runtime.arrays import Array, blocks

_MOST_ROWS = 5000  # In a larger group, a row would have to be over 30 standard deviations out.
_MOST_CELLS = 2**23  # A wider group's principal axes would take longer to find than its fit.
_CELLS_A_BATCH = 2**21
_LEAST_RESPONSIBILITY = 1e-3  # A row with less adds next to nothing to a component.
_FALSE_ALARMS = 0.005  # The chance that a test finds an outlier in a Gaussian group. Each costs only one row.
_RIDGE = 1e-6  # As a share of a column's variance. Along an axis with less than this, there is only rounding error.


def most_left_out(rows: int) -> int:
    """Return how many of this many rows may be left out. Past a tenth, they would be the data and not its outliers."""
    return max(rows // 10, 1)


def lone_rows(data: Observations, mixture: FiniteMixture | None, most: int) -> Array:
    """Return a mask of the rows that stretch the covariance of all the rows, or that of a component of `mixture`.

    Such a row gives over a fifth of the variance along some direction, and more than sampling error can explain.
    Fewer than five rows, with itself, are even half as far out in that direction.
    Only the `most` that are furthest out are marked. Copies of a row are judged as one, and all of them are marked.
    """
    if data.kinds.is_discrete.all() or most <= 0:
        return np.zeros(len(data), bool)
    weights = np.ones(1)
    if mixture is not None:
        weights = mixture.weights
    most_rows = min(_MOST_ROWS, _MOST_CELLS // np.sum(data.kinds.is_continuous))
    small = np.flatnonzero(weights * len(data) <= most_rows)
    if not len(small):
        return np.zeros(len(data), bool)

    first_copies = screening.first_copies(data)
    originals = np.unique(first_copies)
    people = data.take(originals)
    test = _LeverageTest(people.tilt(slice(None, None, -(-len(people) // most_rows))).continuous)
    excess = np.zeros(len(people))
    for members, responsibilities in _groups(people, mixture, small):
        excess[members] = np.maximum(excess[members], test.excess(people.tilt(members).continuous, responsibilities))
    return np.isin(first_copies, originals[_worst(excess, most)])


def stretching(reals: ContinuousTilt) -> Array:
    """Return the places of the rows that stretch the covariance of these reals."""
    if len(reals) > _MOST_ROWS:
        return np.zeros(0, int)
    excess = _LeverageTest(reals).excess(reals, np.ones(len(reals)))
    return _worst(excess, most_left_out(len(reals)))


def _worst(excess: Array, most: int) -> Array:
    worst = np.argsort(-excess)[:most]
    return worst[excess[worst] > 0]


def _groups(data: Observations, mixture: FiniteMixture | None, components: Array) -> list[tuple[Array, Array]]:
    """Return each of these components' rows, and its responsibility for each."""
    if mixture is None or len(mixture.weights) == 1:
        return [(np.arange(len(data)), np.ones(len(data)))]
    found = []
    for part in blocks(len(data), _CELLS_A_BATCH // max(data.width, len(mixture.weights))):
        responsibilities = mixture.responsibilities(data.tilt(part))[components]
        groups, rows = np.nonzero(responsibilities > _LEAST_RESPONSIBILITY)
        found.append((groups, part.start + rows, responsibilities[groups, rows]))
    groups, rows, shares = map(np.concatenate, zip(*found, strict=True))
    return [(rows[groups == group], shares[groups == group]) for group in np.unique(groups)]


class _LeverageTest:
    """A test for groups of rows from the table of which `reals` is a sample.

    A column that is mostly one value is left to its fences. All its other values would fail the test in turn.
    """

    def __init__(self, reals: ContinuousTilt) -> None:
        counts = reals.seen.sum(axis=0)
        ordered = np.sort(np.where(reals.seen, reals.observed, np.nan), axis=0)
        medians = ordered[counts // 2, np.arange(len(counts))]
        self._tested = 2 * np.sum(ordered == medians, axis=0) < counts
        self._rounding = rounding_variances(reals)[self._tested]

    def excess(self, reals: ContinuousTilt, weights: Array) -> Array:
        """Return how far past the limit each row is, or zero. At most four are, since five would not be alone."""
        result = np.zeros(len(reals))
        if not self._tested.any():
            return result
        values = reals.observed[:, self._tested]
        seen = reals.seen[:, self._tested]
        excess = _excess_in_columns(values, seen * weights[:, None], self._rounding)
        complete = seen.all(axis=1)
        if values.shape[1] > 1 and weights[complete].sum() >= FEWEST_ROWS:
            along_axes = _excess_along_axes(values[complete], weights[complete], self._rounding)
            excess[complete] = np.maximum(excess[complete], along_axes)
        worst = _worst(excess, FEWEST_ROWS - 1)
        result[worst] = excess[worst]
        return result


def _excess_in_columns(values: Array, weights: Array, rounding: Array) -> Array:
    """Return how far each row's share of any one column's variance is past the limit. `weights` are for each cell."""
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
    """Return how far each row's leverage is past the limit, on as many principal axes as the rows can test."""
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
        if _has_company(whitened @ whitened[row] / np.sqrt(weights), row, weights):
            excess[row] = 0
    return excess


def _leading_axes(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return the rows' sums of squares along this many of their principal axes, and the (rank, columns) axes."""
    if len(rows) < rows.shape[1]:
        _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
        return np.square(lengths[:rank]), axes[:rank]
    squares, vectors = np.linalg.eigh(rows.T @ rows)  # For tall rows this is several times quicker.
    return squares[-rank:], vectors[:, -rank:].T


def _has_company(positions: Array, row: int, weights: Array) -> bool:
    """Return whether five rows are at least half as far along a line as this one is."""
    return bool(weights[positions / positions[row] >= 0.5].sum().round() >= FEWEST_ROWS)


def _scatter(squares: Array, counts: Array, means: Array, rounding: Array) -> Array:
    """Return each column's sum of squares, with that of its rounding, so that a constant column has no outliers."""
    return squares + counts * (rounding + np.square(1e-12 * means)) + 1e-300


def _leverage_limit(counts: Array, rank: int, tests: int) -> Array:
    """Return the most leverage that a row may have, among this many rows and on this many axes.

    Among n Gaussian rows, a row's leverage is (n − 1) / n times a Beta(rank / 2, (n − rank − 1) / 2) variable.
    """
    rows = np.maximum(counts, rank + 2)
    quantile = betaincinv(rank / 2, (rows - rank - 1) / 2, 1 - _FALSE_ALARMS / (rows * tests))
    limit = np.maximum(quantile * (rows - 1) / rows, 1 / FEWEST_ROWS)
    return np.where(counts >= rank + 4, limit, 1.0)
