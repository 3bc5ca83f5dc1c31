"""Rounding numbers that people will read."""

import numpy as np

from debolt.runtime.arrays import Array

_LEAST_DIGITS = 7  # About what float32 holds, and more than most measurements have.
_MAX_DIGITS = 15  # All that float64 and spreadsheets are sure to hold.
_MAX_ROUNDING = 1e-3  # As a share of the column's scale. Its square, the added error, is negligible.
_SHORT_DECIMALS = 4  # Prices and rates have at most this many.
_LARGEST_EXACT_POWER = 22  # Larger powers of ten aren't exact in float64.


def rounded(values: Array, before: Array | None = None) -> Array:
    """Round to seven digits, or as many more as keep rounding far below the column's scale.

    That scale is the values' standard deviation or, if they are smaller, the changes from the values `before`.
    """
    wanted_decimals = -np.floor(np.log10(_MAX_ROUNDING * _finest_scale(values, before)))
    exponents = np.floor(np.log10(np.abs(values) + (values == 0)))
    decimals = np.clip(wanted_decimals, _LEAST_DIGITS - 1 - exponents, _MAX_DIGITS - 1 - exponents)

    powers = 10.0 ** np.minimum(np.abs(decimals), _LARGEST_EXACT_POWER)
    result = np.where(decimals < 0, np.round(values / powers) * powers, np.round(values * powers) / powers)
    for index in np.flatnonzero(np.abs(decimals) > _LARGEST_EXACT_POWER):
        result[index] = round(float(values[index]), int(decimals[index]))
    return np.where(_is_short(values), values, result)


def _is_short(values: Array) -> Array:
    """Mark the values that were rounded already, as an amount that must add up to the cent is."""
    return (np.abs(values) < 10.0 ** (_MAX_DIGITS - _SHORT_DECIMALS - 1)) & (values.round(_SHORT_DECIMALS) == values)


def _finest_scale(values: Array, before: Array | None) -> float:
    scales = [values.std()]
    if before is not None:
        is_changed = (values != before) & ~np.isnan(before)
        if is_changed.any():
            scales.append(np.quantile(np.abs(values - before)[is_changed], 0.1))
    return min((scale for scale in scales if scale > 0), default=1e-300)
