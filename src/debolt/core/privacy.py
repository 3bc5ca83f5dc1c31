"""The rule that no part of a model rests on a handful of rows, and the rounding that hides a single value."""

import numpy as np

from debolt.runtime.arrays import Array

MIN_ROWS = 5  # The usual least cell count in official statistics.


def inner_rank(count: Array) -> Array:
    """Return which value from each end, of `count` sorted values, stands in for that end. The end itself is 1.

    It is the fifth. A short column would have no range left, so it gives up a fifth of its values at each end.
    """
    rank = np.clip(count // MIN_ROWS, 2, MIN_ROWS)
    return np.where(count < MIN_ROWS, 1, rank)


def run_means(ordered: Array, max_runs: int) -> Array:
    """Give evenly spaced quantiles of sorted values, each as the mean of a run of five or more."""
    n_runs = int(np.clip(len(ordered) // MIN_ROWS, 1, max_runs))
    starts = np.arange(n_runs) * len(ordered) // n_runs
    lengths = np.diff(starts, append=len(ordered))
    # In this form, the mean of equal values is exactly that value.
    return ordered[starts] + np.add.reduceat(ordered - ordered[starts].repeat(lengths), starts) / lengths


def round_number_below(value: float) -> float:
    """Return the largest of ..., 0.5, 1, 2, 5, 10, 20, ... that isn't above `value`, or zero if it isn't positive."""
    if value <= 0:
        return 0.0
    power = 10.0 ** np.floor(np.log10(value))
    for digit in (5, 2):
        if digit * power <= value:
            return float(digit * power)
    return float(power)
