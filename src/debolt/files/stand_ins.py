"""Values such as −9999 that stand for "missing"."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from debolt.arrays import Array, scan
from debolt.errors import InputError

_STAND_IN = re.compile(r"-?9+(\.9+)?(e\+?\d+)?|-1|-?1e\+?\d+|-?9+8|-?3276[78]|65535|-2147483648")
_NINES = re.compile(r"(-99|999)9*(\.9+)?")  # These are suspect even if they occur once.


def as_texts(blank: Any) -> tuple[str, ...]:
    """From None, one stand-in, several with commas between them, or a list."""
    listed = blank.split(",") if isinstance(blank, str) else [] if blank is None else np.ravel(blank)
    return tuple(map(str, listed))


def check_column(values: Array, place: Callable[[int], str]) -> None:
    """Refuse a value that looks like a stand-in and lies far from all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 4:
        return
    suspects = np.concatenate([_matching(_STAND_IN, distinct[counts > 1]), _matching(_NINES, distinct[[0, -1]])])
    others = np.repeat(distinct, counts * ~np.isin(distinct, suspects))
    if len(np.unique(others)) < 3:
        return
    low, high = np.quantile(others, [0.01, 0.99])
    for value in suspects[np.maximum(low - suspects, suspects - high) > 1.5 * (high - low)]:
        raise InputError(
            f"{place(int(np.argmax(values == value)))} is far from the other values, and looks like a stand-in for a "
            f"blank. If it is, give --blank {value:.10g} (in Python, blank={value:.10g}). "
            "If it is real, give --blank none."
        )


def blanked(values: Array, blanks: Sequence[str]) -> Array:
    """An array with NaN for these stand-ins. With none given, its two extremes are checked."""
    if blanks and tuple(blanks) != ("none",):
        try:
            return np.where(
                np.isin(values, np.array(blanks, float).astype(np.result_type(values, 0.0))), np.nan, values
            )
        except ValueError:
            raise InputError(f"the stand-ins for an array's blanks are numbers, not {','.join(blanks)}") from None
    flat = values.reshape(len(values), -1)
    for pick in () if blanks or values.dtype.itemsize == 1 else (np.fmin, np.fmax):
        ends = pick.reduce([pick.reduce(block, axis=0) for _, block in scan(flat)], axis=0)
        if abs(end := float(pick.reduce(ends))) >= 99 and end != 65535 and _STAND_IN.fullmatch(f"{end:.7g}"):
            column = int(np.argmax(ends == pick.reduce(ends)))
            check_column(flat[:, column].astype(float), lambda row: f"row {row + 1}, column {column + 1}: {end:g}")  # noqa: B023
    return values


def _matching(pattern: re.Pattern[str], values: Array) -> Array:
    return np.array(
        [value for value in values if pattern.fullmatch(f"{value:.7g}") or pattern.fullmatch(f"{value:.10g}")]
    )
