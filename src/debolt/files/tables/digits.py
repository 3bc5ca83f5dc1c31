"""Rounding numbers that people will read."""

import numpy as np

from debolt.arrays import Array

_LEAST, _MOST = 7, 15  # significant digits
_FINER = 1e-3


def rounded(values: Array, before: Array | None = None) -> Array:
    """To seven digits, or as many more as keep rounding far below the column's spread and the changes made to it."""
    scales = [values.std()]
    if before is not None and (changes := np.abs(values - before)[(values != before) & (before == before)]).size:
        scales.append(np.quantile(changes, 0.1))
    powers = np.floor(np.log10(np.abs(values) + (values == 0)))
    wanted = -np.floor(np.log10(_FINER * min([own for own in scales if own > 0], default=1e-300)))
    decimals = np.clip(wanted, _LEAST - 1 - powers, _MOST - 1 - powers)
    units = 10.0 ** np.minimum(np.abs(decimals), 22)  # Larger powers of ten aren't exact.
    result = np.where(decimals < 0, np.round(values / units) * units, np.round(values * units) / units)
    for at in np.flatnonzero(np.abs(decimals) > 22):
        result[at] = round(float(values[at]), int(decimals[at]))
    return result
