"""Missing-value codes: numbers such as −9999 that stand for "missing"."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from debolt.runtime.arrays import Array, scan
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

# Runs of nines, −1, huge powers of ten, and the ends of the integer types.
_CODE = re.compile(r"-?9+(\.9+)?(e\+?\d+)?|-1|-?1e\+?[2-9]\d+|-?1e\+?\d{3}|-?9+8|-?3276[78]|65535|-2147483648")
_LONG_NINES = re.compile(r"(-99|999)9*(\.9+)?")  # These are suspect even if they occur once.

_FAR = 1.5  # A code lies this many times the range of the bulk beyond it, which no light tail reaches.
_ISOLATED = 0.5  # The nearest value is at least this share of that distance away. A heavy tail comes closer.
_THIN = 0.02  # A greatest value with less than this share of a column is the end of a tail.
_PILE = 5  # Within a tail, it takes this many equal values to show a code.


def as_texts(blank: ArrayLike | None) -> tuple[str, ...]:
    """Return the codes that a user gave: none, one, several with commas between them, or a list."""
    if blank is None:
        return ()
    if isinstance(blank, str):
        return tuple(blank.split(","))
    return tuple(map(str, np.ravel(blank)))


def check_column(values: Array, place: Callable[[int], str]) -> None:
    """Refuse a value that looks like a missing-value code and lies far from all the others.

    Parameters
    ----------
    values : array of shape (rows,)
        The column, with NaN for the values that are known to be missing.
    place : callable
        Describes a row's cell, for the message.
    """
    code = find_code(values[np.isfinite(values)])
    if code is None:
        return
    row = int(np.argmax(values == code))
    shown = float(f"{code:.10g}")
    if shown.is_integer() and abs(shown) < 1e10:
        shown = int(shown)
    raise InputError(
        f"{place(row)} is far from the other values, and looks like a code for a missing value. "
        f"If it is, give {option('blank', shown)}. If it is real, give {option('blank', 'none')}."
    )


def blanked(values: Array, blanks: Sequence[str]) -> Array:
    """Return an array with NaN for these codes. If none is given, check that its extremes aren't codes."""
    if not blanks:
        _check_extremes(values)
        return values
    if tuple(blanks) == ("none",):
        return values
    try:
        codes = np.array(blanks, float).astype(np.result_type(values, 0.0))
    except ValueError:
        raise InputError(f"the missing-value codes of an array are numbers, not {','.join(blanks)}") from None
    return np.where(np.isin(values, codes), np.nan, values)


def find_code(values: Array) -> float | None:
    """Return a value that looks like a code and lies far from the rest of these finite values, if one does."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 4:
        return None
    is_suspect = np.zeros(len(distinct), bool)
    is_suspect[counts > 1] = _match(_CODE, distinct[counts > 1])
    is_suspect[[0, -1]] |= _match(_LONG_NINES, distinct[[0, -1]])
    others = distinct[~is_suspect]
    if len(others) < 3 or not is_suspect.any():
        return None

    other_counts = counts[~is_suspect]
    if other_counts[-1] < _THIN * other_counts.sum():
        # A scale of answers ends abruptly. Counts thin out, and may skip a few numbers on the way to 9.
        is_suspect &= (distinct != 9) | (counts >= _PILE)
    low, high = np.quantile(np.repeat(others, other_counts), [0.01, 0.99])
    for suspect, count in zip(distinct[is_suspect], counts[is_suspect], strict=True):
        distance = max(low - suspect, suspect - high)
        if distance > _FAR * (high - low) and _stands_apart(suspect, count, distance, others):
            return float(suspect)
    return None


def _stands_apart(suspect: float, count: int, distance: float, others: Array) -> bool:
    """Return whether a value, this far from the bulk, is unlike the `others`, which are distinct and rising."""
    if suspect > 0 and _are_prices(others):
        return False
    # Surveys put other codes, such as 97 for a refusal, just beside their 99.
    is_sibling = (np.abs(others - suspect) <= 4) & (abs(suspect) > 90) & (others % 1 == 0)
    others = others[~is_sibling]
    if not len(others):
        return False
    if others[0] < suspect < others[-1] and count < _PILE:
        return False
    return bool(np.abs(others - suspect).min() >= _ISOLATED * distance)


def _are_prices(values: Array) -> bool:
    """Return whether most end in a nine, as 1.99 and 249 do, so that 9.99 and 999 are like the rest."""
    sample = values[:: len(values) // 100 + 1]
    return 2 * sum(f"{value:.7g}".endswith("9") for value in sample) > len(sample)


def _check_extremes(values: Array) -> None:
    """Check the columns that hold an array's least and greatest values. Checking all of them would be slow."""
    if values.dtype.itemsize == 1:
        return
    flat = values.reshape(len(values), -1)
    for further in (np.fmin, np.fmax):
        column_ends = further.reduce([further.reduce(block, axis=0) for _, block in scan(flat)], axis=0)
        end = further.reduce(column_ends)
        is_saturated_pixel = float(end) == 65535
        if abs(float(end)) >= 99 and not is_saturated_pixel and _CODE.fullmatch(f"{end:.7g}"):
            _check_array_column(flat, int(np.argmax(column_ends == end)))


def _check_array_column(flat: Array, column: int) -> None:
    def place(row: int) -> str:
        return f"row {row + 1}, column {column + 1}: {flat[row, column]:g}"

    check_column(flat[:, column].astype(float), place)


def _match(pattern: re.Pattern[str], values: Array) -> Array:
    """Return a mask of the values that match, at the precision of float32 or at a higher one."""
    matches = [pattern.fullmatch(f"{value:.7g}") or pattern.fullmatch(f"{value:.10g}") for value in values]
    return np.array([match is not None for match in matches], bool)
