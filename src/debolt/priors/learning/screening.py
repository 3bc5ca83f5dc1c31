"""Screening rows before they are learnt from: finding copies, and bounding outliers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from debolt.core.observations import Observations
from debolt.core.privacy import MIN_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.scales import Scales
from debolt.priors.tails import Bulk, OutlierBounds
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import row_hashes

_CELLS_A_BATCH = 2**20  # Eight megabytes, so that data on disk needs little memory.
_CELLS_INSPECTED = 2**16  # Enough to tell whether most rows have a decimal.


def outlier_bounds_of(data: Observations, scales: Scales | None = None) -> OutlierBounds | None:
    """Find the outlier bounds of the continuous columns, if there are any. With `scales`, they are set on those."""
    if data.kinds.is_discrete.all():
        return None
    if scales is None:
        return OutlierBounds.around(Bulk.of(_continuous_batches(data)), data.total)
    batches = (np.where(scales.is_stray(values), np.nan, values) for values in _continuous_batches(data))
    bulk = Bulk.of(map(scales.forward, batches))
    bounds = OutlierBounds.around(bulk, data.total)
    # Where zero is a stray value, a bound stops short of it, at the point where the logarithm gives way to a line.
    zeros = np.zeros(len(bulk.low))
    low = np.where(scales.is_stray(zeros) & (bulk.low > 1), np.maximum(bounds.low, 1), bounds.low)
    high = np.where(scales.is_stray(zeros) & (bulk.high < -1), np.minimum(bounds.high, -1), bounds.high)
    width = np.where(scales.is_scaled, scales.inverse(bulk.high) - scales.inverse(bulk.low), 0)
    width = np.where(width > 0, width, bounds.width)
    return replace(bounds, low=scales.inverse(low), high=scales.inverse(high), width=width)


def winsorised(data: Observations) -> Observations:
    """Give the rows to learn from, in which a value past its outlier bound counts as an ordinary one."""
    if data.kinds.is_discrete.all() or data.screen is not None:
        return data
    extremes = []

    def noting_extremes() -> Iterator[Array]:
        for values in _continuous_batches(data):
            extremes.extend([np.fmin.reduce(values), np.fmax.reduce(values)])
            yield values

    bulk = Bulk.of(noting_extremes())
    outlier_bounds = OutlierBounds.around(bulk, data.total)
    if np.any(extremes < outlier_bounds.low) or np.any(extremes > outlier_bounds.high):
        return replace(data, screen=bulk.screen)
    return replace(data, screen=_unchanged)


def never_repeats(data: Observations) -> bool:
    """Tell whether the rows are noisy, and most have a continuous value that isn't whole."""
    if data.kinds.is_discrete.all() or not data.channel.is_noise:
        return False
    stride = -(-len(data) * data.shape[1] // _CELLS_INSPECTED)
    values = data.loaded(slice(None, None, stride)).values[:, data.kinds.is_continuous]
    return bool(np.mean(np.any(values % 1 > 0, axis=1)) > 0.5)


def first_copies(data: Observations) -> Array:
    """Give the position of each row's first copy, which is its own unless it repeats an earlier row.

    Continuous noise never repeats, so such rows are one person. Other rows that are equal are different people.
    """
    if not never_repeats(data):
        return np.arange(len(data))
    parts = blocks(len(data), _CELLS_A_BATCH // data.shape[1])
    hashes = [row_hashes(data.loaded(part).values) for part in parts]
    _, first, which = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    return first[which]


def originals(data: Observations) -> Array:
    """Give the positions of the rows that aren't copies of earlier ones."""
    return np.flatnonzero(first_copies(data) == np.arange(len(data)))


def _unchanged(tilt: Tilt) -> Tilt:
    """The screen of rows that have no outlier. It marks them as searched."""
    return tilt


def _continuous_batches(data: Observations) -> Iterator[Array]:
    """Yield each person's continuous values, with NaN where they are missing. A count gives only its first few."""
    people = data
    max_repeats = MIN_ROWS
    if data.counts is not None:
        people = data.take(np.flatnonzero(data.row_counts))
    if never_repeats(people):
        people = people.take(originals(people))
        max_repeats = 1
    for part in blocks(len(people), _CELLS_A_BATCH // data.shape[1]):
        batch = people.loaded(part)
        tilt = batch.continuous_tilt()
        values = np.where(tilt.seen, tilt.observed, np.nan)
        if batch.counts is not None:
            values = np.repeat(values, np.minimum(batch.counts, max_repeats), axis=0)
        yield values
