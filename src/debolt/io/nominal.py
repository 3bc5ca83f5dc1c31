"""Telling codes from numbers, by which reading of a column of whole numbers predicts the other columns.

As codes, each value has its own mean of another column. As numbers, those means follow a smooth trend in the value.
What the trend would lose in new rows is its lack of fit: the sum of squares that it leaves, less what chance leaves.
"""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import chdtri

from debolt.io.cells import Cells
from debolt.io.column_kinds import FEW_LEVELS, share_an_alphabet
from debolt.io.tables.identifiers import YEARS
from debolt.io.tally import Tally
from debolt.runtime.arrays import Array

_MAX_ROWS = 5000  # These are 20 for each value of the widest column of codes.
_MAX_CELLS = 10**6  # Ranking these takes a tenth of a second.
_NEIGHBOURS = 25  # In a wide table, this many columns on each side are evidence enough.
_MAX_INDICATORS = 8  # The commonest labels of a column of text stand for it.
_SIGNIFICANCE = 1e-3  # For all the other columns together. A table has tens of columns to decide.
_ROUNDING = 1e-12  # Each column's targets have squares that sum to 1, so a smaller variance is rounding error.
_RANDOM_ORDERS = 30  # They give a mean to within about a tenth.
_LEAST_REPEATS = 5  # Long numbers that are each in fewer rows are no use as categories.
_FEW_SHORT_CODES = 4  # Nobody numbers so few things with two digits.
_LEAST_DIFFERENCES = 20  # Twins must differ in this many rows to show how far apart they then are.
# A column is of codes if its own order leaves this share of a random order's lack of fit. The bar is lower for a few
# values, since those lose little as categories.
_SHARE_LEFT = 2 / 3
_SHARE_LEFT_BY_FEW = 1 / 3
_SHARE_OF_SITES = 1 / 8  # A few in a hundred pixels look like codes, and even a short alignment has more that do.


def find_codes(cells: Cells, tallies: dict[int, Tally]) -> set[int]:
    """Find which of these columns of whole numbers are codes. With no evidence, a column is of numbers.

    Many columns that draw on one large alphabet, as pixels or a protein's sites do, are decided together.
    """
    tallies = {column: tally for column, tally in tallies.items() if _look_like_codes(tally)}
    if not tallies:
        return set()
    verdicts = _verdicts(cells, list(tallies))
    sites = [column for column, tally in tallies.items() if len(tally.values) > FEW_LEVELS]
    if share_an_alphabet([set(tallies[site].values.tolist()) for site in sites]):
        n_codes = sum(verdicts[site] for site in sites)
        verdicts |= dict.fromkeys(sites, n_codes > _SHARE_OF_SITES * len(sites))
    return {column for column, is_nominal in verdicts.items() if is_nominal}


def _look_like_codes(tally: Tally) -> bool:
    """Tell whether values look like codes: they count up from about zero, or all have the same number of digits.

    This screens out an experiment's settings, such as 3, 28 and 365 days. Each of those also stands for whatever else
    changed with it, so they would pass the test of the other columns.
    """
    least, most = tally.values[[0, -1]]
    width = len(f"{most:.0f}")
    has_one_width = least >= 10 ** (width - 1) and (width > 2 or len(tally.values) > _FEW_SHORT_CODES)
    is_each_repeated = np.median(tally.counts) >= _LEAST_REPEATS
    are_years = least >= YEARS[0] and most <= YEARS[1]
    is_counted_off = -1 <= least <= 9 and most <= max(99, 3 * len(tally.values))
    return bool((has_one_width and is_each_repeated and not are_years) or is_counted_off)


def _verdicts(cells: Cells, candidates: list[int]) -> dict[int, bool]:
    n_rows = min(_MAX_ROWS, _MAX_CELLS // cells.n_columns + 1, len(cells.values))
    # Evenly spaced rows could all be of one hour, or of one visit.
    rows = np.sort(np.random.default_rng(0).choice(len(cells.values), n_rows, replace=False))
    values = np.asfortranarray(cells.values[rows], np.float64)
    targets = [_targets(values[:, column], column in cells.labels) for column in range(cells.n_columns)]

    verdicts = {}
    for column in candidates:
        nearby = range(max(column - _NEIGHBOURS, 0), min(column + _NEIGHBOURS + 1, cells.n_columns))
        others = {other: targets[other] for other in nearby if other != column}
        for twin in _twins(values, column, [other for other in others if other not in cells.labels]):
            others[twin] = _twin_targets(values[:, column], values[:, twin])
        verdicts[column] = _is_nominal(values[:, column], list(others.values()))
    return verdicts


def _targets(column: Array, as_labels: bool) -> Array:
    """Give what there is to predict of a column, as (rows, targets): its ranks, or indicators of its labels."""
    is_seen = ~np.isnan(column)
    _, levels, counts = np.unique(column[is_seen], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.zeros((len(column), 0))
    seen_targets = (counts.cumsum() - counts / 2)[levels, None]
    if as_labels:
        seen_targets = levels[:, None] == np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]
    targets = np.zeros((len(column), seen_targets.shape[1]), order="F")
    targets[is_seen] = seen_targets - seen_targets.mean(axis=0)
    return targets / np.linalg.norm(targets)  # Every column weighs the same, however many targets it has.


def _twins(values: Array, column: int, others: list[int]) -> list[int]:
    """Find the columns that mostly have the same value as this one, leaving aside its commonest."""
    tally = Tally.of(values[:, column])
    if not tally.total:
        return []
    commonest = tally.values[tally.counts.argmax()]
    rows = np.flatnonzero(~np.isnan(values[:, column]) & (values[:, column] != commonest))
    block = values[:, others][rows]
    n_equal = np.count_nonzero(block == values[rows, column, None], axis=0)
    n_seen = np.count_nonzero(~np.isnan(block), axis=0)
    return np.array(others, int)[2 * n_equal > n_seen].tolist()


def _twin_targets(column: Array, twin: Array) -> Array:
    """Give a twin's targets: its ranks if it is near the column where the two differ, and otherwise its labels.

    A twin's ranks follow the column's even if both are arbitrary codes, so only their differences show a true order.
    """
    differs = (column != twin) & ~np.isnan(column) & ~np.isnan(twin)
    if np.count_nonzero(differs) < _LEAST_DIFFERENCES:
        return np.zeros((len(column), 0))
    _, levels = np.unique(np.concatenate([column[differs], twin[differs]]), return_inverse=True)
    first, second = levels.reshape(2, -1)
    levels_between = np.abs(first - second) - 1
    by_chance = np.abs(first - np.random.default_rng(0).permutation(second)) - 1
    is_far = levels_between.sum() * np.mean(by_chance >= 0) > 2 / 3 * by_chance.clip(0).sum()
    return _targets(twin, as_labels=bool(is_far))


def _is_nominal(column: Array, others: list[Array]) -> bool:
    """Tell whether a trend fits the others' means little better than in a random order, and significantly badly."""
    tally = Tally.of(column)
    is_repeated = tally.counts > 1  # A value that occurs once says nothing of new rows.
    counts = tally.counts[is_repeated]
    n_levels = len(counts)
    if n_levels < 3 or not any(targets.size for targets in others):
        return False
    targets = np.hstack(others)
    observed_rows = column.argsort()[: tally.total]  # NaN sorts last.
    rows = observed_rows[np.repeat(is_repeated, tally.counts)]
    means, variances = _level_means(targets[rows], counts)
    significance = _SIGNIFICANCE / targets.shape[1]
    depends = np.sum(means**2, axis=0) > chdtri(n_levels - 1, significance) * variances
    if not depends.any():
        return False

    means = means[:, depends]
    variances = variances[depends]
    degree = int(np.sqrt(n_levels - 2))
    n_free = n_levels - 1 - degree
    residuals = _residual_squares(means[None], counts[None], degree)[0]
    if not (residuals > chdtri(n_free, significance) * variances).any():
        return False

    orders = np.tile(np.arange(n_levels), (_RANDOM_ORDERS, 1))
    orders = np.random.default_rng(0).permuted(orders, axis=1)
    in_random_order = _residual_squares(means[orders], counts[orders], degree).mean(axis=0)
    by_chance = n_free * variances.sum()
    share = _SHARE_LEFT_BY_FEW if n_levels <= FEW_LEVELS else _SHARE_LEFT
    return bool(residuals.sum() - by_chance > share * (in_random_order.sum() - by_chance))


def _level_means(targets: Array, counts: Array) -> tuple[Array, Array]:
    """Give each level's mean of the targets, times the root of its count, and the variance that chance gives those.

    The rows are in the order of their levels. The variance is the larger of those that count each row and each level
    alike, since rare levels often vary the most.
    """
    targets = targets - targets.mean(axis=0)
    starts = counts.cumsum() - counts
    means = np.add.reduceat(targets, starts) / np.sqrt(counts)[:, None]
    within = np.add.reduceat(targets**2, starts) - means**2
    by_row = within.sum(axis=0) / np.sum(counts - 1)
    by_level = np.mean(within / (counts[:, None] - 1), axis=0)
    return means, np.maximum(by_row, by_level).clip(_ROUNDING)


def _residual_squares(means: Array, counts: Array, degree: int) -> Array:
    """Give the squares that a polynomial, or else one step, leaves of weighted means of (orders, levels, targets)."""
    # A common level takes more room on the axis than a rare one, but not so much that a tail has none.
    widths = np.sqrt(counts)
    places = (widths.cumsum(axis=1) - widths / 2) / widths.sum(axis=1, keepdims=True)
    basis, _ = np.linalg.qr(widths[:, :, None] * legvander(2 * places - 1, degree))
    explained = np.sum((basis.mT @ means) ** 2, axis=1)
    if degree > 1:  # A step has two parameters: its place and its height.
        n_below = counts.cumsum(axis=1)[:, :-1, None]
        sums_below = (widths[:, :, None] * means).cumsum(axis=1)[:, :-1]
        by_steps = sums_below**2 / (n_below * (1 - n_below / counts[0].sum()))
        explained = np.maximum(explained, by_steps.max(axis=1))
    return np.sum(means**2, axis=1) - explained
