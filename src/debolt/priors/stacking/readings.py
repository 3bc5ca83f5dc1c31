"""A tilt as a plain table, which is what regressions and trees read."""

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array


def observed_values(tilt: Tilt, kinds: ColumnKinds) -> Array:
    """Give each continuous cell's observed value and each discrete cell's likeliest code, with NaN if it is missing."""
    parts = {}
    if Kind.CONTINUOUS in tilt.factors:
        parts[Kind.CONTINUOUS] = np.where(tilt.continuous.seen, tilt.continuous.observed, np.nan)
    if Kind.BINARY in tilt.factors:
        log_odds = tilt.binary.log_odds()
        parts[Kind.BINARY] = np.where(log_odds == 0, np.nan, log_odds > 0)
    if Kind.CATEGORICAL in tilt.factors:
        weights = tilt.categorical.weights
        is_flat = np.count_nonzero(weights == 1, axis=2) == kinds.n_categories[kinds.is_categorical]
        parts[Kind.CATEGORICAL] = np.where(is_flat, np.nan, weights.argmax(axis=2))
    return kinds.interleave(parts)


def category_weights(tilt: Tilt, kinds: ColumnKinds) -> dict[int, Array]:
    """Give the tilt's weights of shape (rows, categories) for each discrete column."""
    by_column = {}
    for kind in tilt.factors.keys() - {Kind.CONTINUOUS}:
        weights = tilt.factors[kind].weights
        for index, column in enumerate(kinds.columns(kind).tolist()):
            by_column[column] = weights[:, index, : kinds.n_categories[column]]
    return by_column


def exact_cells(tilt: Tilt, kinds: ColumnKinds) -> Array:
    """Give a mask of the cells that were observed without noise."""
    return kinds.interleave({kind: factor.exact for kind, factor in tilt.factors.items()})


def level_values(codes: Array, levels: Array) -> Array:
    """Give the number that each code of an ordered column stands for. NaN stays NaN."""
    return np.interp(codes, np.arange(len(levels)), levels)
