"""Independent bits: the law that binary priors start from."""

import numpy as np
from scipy.special import expit, logit

from debolt.arrays import Array
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, TiltedRows

_MOST_CELLS = 4_000_000
_PASSES = 16


def clean_shares(data: TiltedRows, stream: Stream, sharpness: float = 1.0) -> Array:
    """Each column's most likely share of ones, with half a count added either way. Found by bisection."""
    rows, columns = data.shape
    tilt = data.tilt(np.sort(stream.generator().permutation(rows)[: max(_MOST_CELLS // columns, 100)]))
    assert isinstance(tilt, BinaryTilt)
    if tilt.exact.all():
        return (tilt.observed.sum(axis=0, dtype=np.float64) + 0.5) / (len(tilt) + 1)
    field = tilt.sharpened(sharpness).log_odds(certain=50).astype(np.float32)
    high = np.full(columns, logit(1 - 0.5 / (len(tilt) + 1)))
    low = -high
    for _ in range(_PASSES):
        middle = (low + high) / 2
        ones = expit(field + middle.astype(np.float32)).sum(axis=0, dtype=np.float64)
        rises = (ones + 0.5) / (len(tilt) + 1) > expit(middle)
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    return expit((low + high) / 2)
