"""Putting new values into a column, in its own spelling or type.

A cell whose value hasn't changed is always taken from the column itself, since a float64 may not hold it.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.cells import BLANKS, bit_spellings
from debolt.io.tables.column import Column, as_strings, is_number, is_string
from debolt.io.tables.conversion import floats_hold
from debolt.io.tables.digits import rounded
from debolt.runtime.arrays import Array

BinaryValues = tuple[str, str] | tuple[int, int]  # for 0 and for 1

_LONGEST_WHOLE = 1e15  # Every larger float is whole, or nearly, whatever it measures.
_MAX_LOST = 0.02  # A column keeps its type if that rounds away no more than this share of the changes.


def with_labels(column: Column, old: Array, new: Array) -> pa.Array:
    """Return the column with these categories. One that isn't text keeps its type if it has each of them already."""
    changed = (old != new) & np.not_equal(new, np.array(None))
    labels = pa.array([str(label) for label in new[changed]], pa.string())
    if not is_string(column.array):
        rows = pc.index_in(labels, pa.array(old, pa.string()))
        if not rows.null_count:
            return replaced(column.array, changed, column.array.take(rows))
    return replaced(_as_text(column.array), changed, labels)


def binary_values(column: Column, old: Array, binary_columns: Iterable[Column]) -> BinaryValues:
    """Return what a column of these zeros and ones has for them: two words, booleans or numbers."""
    if pa.types.is_boolean(column.array.type):
        return False, True
    zero, one = _bit_spellings(column, old, binary_columns)
    if zero.isalpha():
        return zero, one
    if zero.startswith(("-", "−")):
        return -1, 1
    return 0, 1


def with_bits(
    column: Column, old: Array, new: Array, binary_columns: Iterable[Column], known: BinaryValues | None
) -> pa.Array:
    """Return the column with these zeros and ones, in its own words.

    A word that it lacks is the `known` one, from training. Failing that, other `binary_columns` may show that 0 is −1.
    """
    present = set(old[~np.isnan(old)].tolist())
    if known is not None and not present and not is_string(column.array):
        return pa.array(known).take(new.astype(np.int8))
    spellings = _bit_spellings(column, old, binary_columns)
    if known is not None and len(present) < 2 and all(spellings[int(bit)] == str(known[int(bit)]) for bit in present):
        spellings = str(known[0]), str(known[1])
    bits = pa.array(spellings).take(new.astype(np.int8))
    if is_string(column.array):
        return pc.if_else(_changed(column, old, new), bits.cast(column.array.type), column.array)
    if pa.types.is_null(column.array.type):
        return bits.cast(pa.int8())
    return bits.cast(column.array.type)


def with_numbers(column: Column, old: Array, new: Array, for_people: bool) -> pa.Array:
    """Return the column with new values of the same quantity. They are rounded if they are `for_people` to read."""
    changed = _changed(column, old, new)
    is_whole = _are_whole(new[changed], _has_long_integers(column, old))
    if for_people and not is_whole:
        new = np.where(changed, rounded(new, old), new)
    if is_string(column.array):
        texts = spelt_like(column, new[changed], is_whole)
        return replaced(column.array.cast(pa.string()), changed, texts)
    if pa.types.is_boolean(column.array.type) and np.isin(new, (0, 1)).all():
        return pa.array(new.astype(bool))
    if is_number(column.array):
        return _in_fitting_type(column.array, old, new, changed)
    return pa.array(new, from_pandas=True)


def of_other_quantity(new: Array, for_people: bool, decimal_mark: str | None) -> pa.Array:
    """Return a whole column of values such as probabilities: as text if given a `decimal_mark`, or else as floats."""
    is_whole = _are_whole(new, may_be_long=False)
    if for_people and not is_whole:
        new = rounded(new)
    if decimal_mark is None:
        return pa.array(new, from_pandas=True)
    return _spelt(new, is_whole, decimal_mark)


def _bit_spellings(column: Column, old: Array, binary_columns: Iterable[Column]) -> tuple[str, str]:
    distinct, codes = column.coded
    commonest_first = np.argsort(-np.bincount(codes), kind="stable")
    _, first_rows = np.unique(codes, return_index=True)
    texts = [distinct[code] for code in commonest_first]
    values = old[first_rows[commonest_first]].tolist()
    is_signed = "0" not in distinct and any("-1" in other.coded[0] for other in binary_columns)
    return bit_spellings(texts, values, is_signed)


def _changed(column: Column, old: Array, new: Array) -> Array:
    """Return a mask of the cells to write. A limit such as <0.3 is replaced even by its own number."""
    stays_missing = np.isnan(old) & np.isnan(new)
    return ((old != new) | (column.sides != 0)) & ~stays_missing


def replaced(array: pa.Array, changed: Array, replacements: pa.Array) -> pa.Array:
    """Put one replacement in each changed cell. Unlike Arrow's own kernels, this takes every type."""
    if changed.all():
        return replacements
    if not changed.any():
        return array
    order = np.arange(len(array))
    order[changed] = len(array) + np.arange(len(replacements))
    return pa.concat_arrays([array, replacements]).take(order)


def _as_text(array: pa.Array) -> pa.Array:
    return pc.if_else(array.is_null(), None, as_strings(array))


def _has_long_integers(column: Column, old: Array) -> bool:
    if not (np.abs(old) >= _LONGEST_WHOLE).any():
        return False
    return all(text.lstrip("+-").isdigit() for text in column.some if text not in BLANKS)


def _are_whole(values: Array, may_be_long: bool) -> bool:
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    return may_be_long or bool((np.abs(values) < _LONGEST_WHOLE).all())


def _spelt(values: Array, is_whole: bool, decimal_mark: str) -> pa.Array:
    if is_whole and (np.abs(values) < 2**63).all():
        return pa.array(values.astype(np.int64)).cast(pa.string())
    if is_whole:
        return pa.array([f"{value:.0f}" for value in values], pa.string())
    texts = pa.array(values, from_pandas=True).cast(pa.string())
    if decimal_mark == ".":
        return texts
    return pc.replace_substring(texts, ".", decimal_mark)


def spelt_like(column: Column, values: Array, is_whole: bool) -> pa.Array:
    """Spell numbers with the column's decimal mark, leading zeros and symbol."""
    texts = _spelt(values, is_whole, column.mark)
    padded = [text for text in column.some if len(text) > 1 and text.isdigit() and text.startswith("0")]
    if padded and is_whole and (values >= 0).all():
        texts = pc.ascii_lpad(texts, min(map(len, padded)), "0")
    if column.symbol:
        before, after = column.symbols
        texts = pc.replace_substring_regex(texts, "^(-?)(.+)", rf"\1{before}\2{after}")
    return texts


def _in_fitting_type(array: pa.Array, old: Array, new: Array, changed: Array) -> pa.Array:
    """Keep the array's type, unless that would round the changes away and float64 holds the other cells."""
    values = new[changed]
    nearest = _nearest(values, array.type)
    lost = np.nansum(np.abs(nearest.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) - values))
    if pa.types.is_integer(array.type):
        type_suits = lost == 0
    elif pa.types.is_decimal(array.type) and np.isnan(old[changed]).all():
        type_suits = True  # An imputed value needs no more places than the observed ones have.
    else:
        type_suits = lost <= _MAX_LOST * np.nansum(np.abs(np.nan_to_num(old[changed]) - values))
    if type_suits or not _survive_as_floats(pc.filter(array, ~changed), old[~changed]):
        return replaced(array, changed, nearest)
    return pa.array(new, from_pandas=True)


def _survive_as_floats(array: pa.Array, values: Array) -> bool:
    if pa.types.is_floating(array.type):
        return True
    is_observed = ~np.isnan(values)
    return floats_hold(pc.filter(array, is_observed).cast(pa.string()), values[is_observed])


def _nearest(values: Array, number_type: pa.DataType) -> pa.Array:
    """Return the values of this type that are nearest to these floats, with nulls for NaN."""
    is_missing = np.isnan(values)
    values = np.where(is_missing, 0.0, values)
    if pa.types.is_decimal(number_type):
        limit = 10.0 ** (number_type.precision - number_type.scale)
        largest = limit - max(10.0**-number_type.scale, limit / _LONGEST_WHOLE)
        return pa.array(np.clip(values, -largest, largest), mask=is_missing).cast(number_type, safe=False)
    dtype = np.dtype(number_type.to_pandas_dtype())
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return pa.array(np.clip(values, -largest, largest).astype(dtype), mask=is_missing)
    # The largest 64-bit integers round up, as floats, to just outside their range.
    largest = np.floor(np.nextafter(float(np.iinfo(dtype).max + 1), 0))
    return pa.array(np.clip(np.round(values), np.iinfo(dtype).min, largest).astype(dtype), mask=is_missing)
