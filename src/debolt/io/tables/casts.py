"""Changing a column's type without changing its values, for formats that have fewer types than Arrow."""

from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.column import as_strings, is_string
from debolt.io.tables.metadata import Omissions


def exact_cast(array: pa.Array, new_type: pa.DataType) -> pa.Array | None:
    """Return the array in another type, or None if that would change a value."""
    if array.type == new_type:
        return array
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        converted = array.cast(new_type)
        # Arrow refuses to change an integer or a time, but rounds floats and decimals freely.
        if pa.types.is_decimal(array.type) and pa.types.is_floating(new_type):
            return _decimals_as_floats(array, new_type)
        if not pa.types.is_floating(array.type):
            return converted
        same = pc.equal(converted.cast(pa.float64()), array.cast(pa.float64()))
        if pc.all(pc.or_(same, pc.is_nan(array.cast(pa.float64()))), min_count=0).as_py():
            return converted
    return None


def substitute(name: str, array: pa.Array, choices: list[pa.DataType], losses: Omissions) -> pa.Array:
    """Return a column in the first of these types that holds its values, or else as text, and record the change."""
    for new_type in choices:
        converted = exact_cast(array, new_type)
        if converted is not None:
            losses.add("types, where the same values are written as other numbers", name)
            return converted
    losses.add("types, where values are written as text", name)
    return as_text(array)


def as_text(array: pa.Array) -> pa.Array:
    """Return a column as text, with its missing values still missing."""
    return pc.if_else(array.is_valid(), as_strings(array), None)


def has_spaces(array: pa.Array, pattern: str) -> bool:
    """Say whether any text has spaces where `pattern` looks, which a format that pads its cells would trim."""
    return is_string(array) and bool(pc.any(pc.match_substring_regex(array, pattern)).as_py())


def _decimals_as_floats(array: pa.Array, float_type: pa.DataType) -> pa.Array | None:
    """A float stands for a decimal if it prints as that decimal. Going through text gives the nearest one."""
    floats = array.cast(pa.string()).cast(float_type)
    printed = floats.drop_null().cast(pa.string()).to_pylist()
    if [Decimal(text) for text in printed] == array.drop_null().to_pylist():
        return floats
    return None
