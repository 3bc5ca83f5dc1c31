"""Inferring a continuous column's bounds. A bound is exact only where at least five rows have that value."""

import numpy as np

from debolt.core.privacy import MIN_ROWS, round_number_below
from debolt.io.tally import Tally

_PILE = 0.02  # An end with less of a column's values than this may repeat through rounding alone.


def piles(tally: Tally) -> tuple[float, float]:
    """Give the ends at which values pile up, as they do when they are cut off there, and otherwise infinities."""
    low = float(tally.values[0]) if _is_pile(tally, 0, 1) else -np.inf
    high = float(tally.values[-1]) if _is_pile(tally, -1, -2) else np.inf
    return low, high


def gaps_beside_piles(tally: Tally) -> tuple[float, float]:
    """Give the distance from the pile at each end to the next value, or zero."""
    return _gap(tally, 0, 1), _gap(tally, -1, -2)


def plausible_range(tally: Tally) -> tuple[float, float]:
    """Give bounds for decimals: they keep their sign, and pass no pile."""
    low, high = piles(tally)
    if tally.values[-1] <= 0:
        high = min(high, 0.0)
    return max(low, _floor(tally)), high


def whole_range(tally: Tally, step: float) -> tuple[float, float]:
    """Give bounds for whole numbers of this spacing: their ends, less any outliers, rounded outward."""
    least, most = tally.values[[0, -1]].tolist()
    inner_low, inner_high = tally.inner_ends
    reach = inner_high - inner_low
    # The grid has four to ten steps in the range, so a short scale of ratings keeps its true ends.
    grid = max(round_number_below(reach / 4), 1.0)
    low = least
    if tally.counts[0] < MIN_ROWS:
        rounded = grid * np.floor(max(least, inner_low - reach) / grid)
        if least > 0:
            rounded = max(rounded, 1.0)
        low = inner_low - step * ((inner_low - rounded) // step)
    high = most
    if tally.counts[-1] < MIN_ROWS:
        rounded = grid * np.ceil(min(most, inner_high + reach) / grid)
        high = inner_high + step * ((rounded - inner_high) // step)
    return float(low), float(high)


def _is_pile(tally: Tally, end: int, beside: int) -> bool:
    if len(tally.counts) < 3:
        return False
    return bool(tally.counts[end] >= max(_PILE * tally.total, 2 * tally.counts[beside], MIN_ROWS))


def _gap(tally: Tally, end: int, beside: int) -> float:
    """It is rounded down if few rows have the next value."""
    if not _is_pile(tally, end, beside):
        return 0.0
    gap = float(abs(tally.values[beside] - tally.values[end]))
    if tally.counts[beside] >= MIN_ROWS:
        return gap
    return round_number_below(gap)


def _floor(tally: Tally) -> float:
    """It is positive if all the values are, so that estimates can have their logarithm taken."""
    least = tally.values[0]
    if least < 0:
        return -np.inf
    if least == 0:
        return 0.0
    below = max(min(least / 2, tally.inner_ends[1] / 100), np.finfo(float).smallest_subnormal)
    return float(10.0 ** np.floor(np.log10(below)))
