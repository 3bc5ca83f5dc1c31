"""*Slips*: the ways in which a number goes wrong, apart from being swapped for another row's."""

import numpy as np

from debolt.runtime.arrays import Array

_DECIMALS = [10.0, 100.0, 1000.0]
# Miles and km, kg and pounds, inches and cm, metres and feet, years and months, inches and mm, hours and minutes.
_UNITS = [1.609344, 2.2046226, 2.54, 3.2808399, 12.0, 25.4, 60.0]

# A right value y is written as factor · y + offset. The last three are a lost sign, °C as °F, and °F as °C.
_ONE_WAY = np.array(_DECIMALS + _UNITS)
FACTORS = np.concatenate([_ONE_WAY, 1 / _ONE_WAY, [-1, 1.8, 1 / 1.8]])
OFFSETS = np.append(np.zeros(len(FACTORS) - 2), [32, -32 / 1.8])

# The other slips keep nothing of the right value: each of these codes for "missing", and a number of any size at all.
CODES = np.array([0, -1, 9, -9, 99, -99, 999, -999, 9999, -9999])

# The shares of cells that have each slip, until a table shows more. Together they make about one cell in 1,500.
_ONE_WAY_RATES = np.array([1e-4, 3e-5, 3e-5] + [5e-6] * len(_UNITS))
_CONVERSION_RATES = np.concatenate([_ONE_WAY_RATES, _ONE_WAY_RATES, [2e-5, 5e-6, 5e-6]])
_CODE_RATES = np.full(len(CODES), 1e-5)
_WILD_RATE = 1e-4
PRIOR_RATES = np.concatenate([_CONVERSION_RATES, _CODE_RATES, [_WILD_RATE]])


def starting_rates(outliers: Array, n_cells: int) -> Array:
    """Give the rates from which to learn, which count the codes among a column's outliers."""
    rates = PRIOR_RATES.copy()
    rates[len(FACTORS) : -1] += np.sum(outliers[:, None] == CODES, axis=0) / n_cells
    return rates


def originals(values: Array) -> Array:
    """Give the (values, conversions) right values that each conversion would turn into these."""
    return (values[:, None] - OFFSETS) / FACTORS
