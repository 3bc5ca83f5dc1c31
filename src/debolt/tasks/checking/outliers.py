"""The numbers that look wrong from their column alone.

The first fit leaves them out, since it would take them for part of the column's shape. Later fits may accept them.
"""

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.runtime.arrays import Array
from debolt.tasks.checking import slips
from debolt.tasks.checking.axis import pile_of

_MARGIN = 1.5  # widths of the middle 90%. For a Gaussian that ends at 6.6 standard deviations.
_TAIL_GAP = 0.5  # of the distance from the median. A long tail, as counts have, goes on in smaller steps.
_CODE_GAP = 0.25  # of the other values' range. An age of 0 among adults is this far out, and a debt of 0 isn't.
_NEIGHBOUR_SHARE = 0.1  # of a code's cells. So few in that gap may be other errors.
_APART = 4.0  # standard deviations between two clusters, at which few cells could be of either
_SAME_MEAN = 3.0  # standard errors
_SAME_STD = 1.5  # times as wide, at most


def is_outlying(values: Array) -> Array:
    """Mark the values past the outlier bounds, codes that stand apart, and a cluster that is in another unit."""
    low, high = outlier_bounds(values)
    is_far = (values < low) | (values > high)
    is_outlier = is_far | _is_lone_code(np.where(is_far, np.nan, values))
    return is_outlier | _is_converted(np.where(is_outlier, np.nan, values))


def outlier_bounds(values: Array) -> tuple[float, float]:
    """Give the ends past which a value is far from a column's bulk and from its pile. NaN is ignored."""
    seen = values[~np.isnan(values)]
    pile = pile_of(seen)
    others = seen[seen != pile]
    if not len(others):
        return -np.inf, np.inf
    low = np.fmin(np.quantile(others, 0.05, method="higher"), pile)
    high = np.fmax(np.quantile(others, 0.95, method="lower"), pile)
    margin = _MARGIN * (high - low)
    centre = np.median(seen)
    distances = np.unique(seen) - centre
    below = _end_of_tail(-distances[::-1], centre - low + margin)
    above = _end_of_tail(distances, high - centre + margin)
    return centre - below, centre + above


def _end_of_tail(distances: Array, bound: float) -> float:
    """Extend a bound over sorted distances from the median, up to the first wide gap between them."""
    tail = distances[np.searchsorted(distances, bound, side="right") - 1 :]
    is_last = np.diff(tail, append=np.inf) > _TAIL_GAP * tail
    return max(bound, tail[is_last.argmax()] * (1 + _TAIL_GAP / 2))


def _is_lone_code(values: Array) -> Array:
    """Mark the codes that a gap parts from the other values. A pile of zeros is taken as meant."""
    is_code = np.isin(values, slips.CODES) & ((values != 0) | (pile_of(values[~np.isnan(values)]) != 0))
    others = values[~is_code & ~np.isnan(values)]
    distinct = np.unique(others)
    if len(distinct) < 3:
        return np.zeros(len(values), bool)
    low, high = np.quantile(others, [0.01, 0.99])
    gap = max(_CODE_GAP * (high - low), 2 * np.median(np.diff(distinct)))
    n_near = np.sum(np.abs(others[:, None] - slips.CODES) <= gap, axis=0)
    n_with = np.sum(values[:, None] == slips.CODES, axis=0)
    is_apart = (slips.CODES.clip(low, high) != slips.CODES) & (n_near < _NEIGHBOUR_SHARE * n_with)
    return is_code & np.isin(values, slips.CODES[is_apart])


def _is_converted(values: Array) -> Array:
    """Mark the smaller of two clusters, if undoing some conversion gives it the other's mean and standard deviation."""
    nothing = np.zeros(len(values), bool)
    positive = np.sort(values[values > 0])
    if len(np.unique(positive)) < 4 * MIN_ROWS:
        return nothing
    cut = _otsu_cut(np.log(positive))
    minority, majority = sorted(np.split(positive, [cut]), key=len)
    if len(np.unique(minority)) < MIN_ROWS:
        return nothing
    distance = abs(np.log(minority).mean() - np.log(majority).mean())
    if distance < _APART * np.log(majority).std():
        return nothing

    undone = slips.originals(minority)
    standard_error = majority.std() * np.sqrt(1 / len(minority) + 1 / len(majority))
    has_same_mean = np.abs(undone.mean(axis=0) - majority.mean()) < _SAME_MEAN * standard_error
    stds = undone.std(axis=0)
    has_same_std = (stds < _SAME_STD * majority.std()) & (majority.std() < _SAME_STD * stds)
    return np.isin(values, minority) & np.any(has_same_mean & has_same_std)


def _otsu_cut(ordered: Array) -> int:
    """Give the position that splits sorted values with the most variance between the two parts, by Otsu's method."""
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    sizes = np.arange(1, len(ordered))
    variances_between = sums**2 / (sizes * (len(ordered) - sizes))
    return int(variances_between.argmax()) + 1
