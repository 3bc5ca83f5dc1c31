"""Turning numbers that are spelt as text into an array of the plainest type that holds each of them exactly."""

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables import cells
from debolt.io.tables.column import Column, is_string
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_SAFE_DIGITS = 15  # Every decimal of this many digits comes back from a float64.
_SAVETXT_FORMAT = r"^-?\d\.\d{18}e[+-]\d+$"  # NumPy prints its floats so, and such files can be large.
_DIALLING_CODE = r"^\+\d{7,}$"


def as_numbers(column: Column) -> pa.Array:
    """Return a column's text as integers, floats or decimals, or as it is if no such type would keep its cells."""
    if not _holds_only_numbers(column):
        return column.array
    values = column.numbers
    texts = column.number_texts()
    if not np.nansum(values % 1) and pc.all(pc.match_substring_regex(texts, r"^[+-]?\d+$")).as_py():
        has_leading_zero = pc.any(pc.match_substring_regex(texts, r"^0\d")).as_py()
        if has_leading_zero or pc.all(pc.match_substring_regex(texts, _DIALLING_CODE)).as_py():
            return column.array
        for integer_type in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return pc.ascii_ltrim(texts, "+").cast(integer_type)
    elif floats_hold(texts, values):
        return pa.array(values, from_pandas=True)

    with suppress(pa.ArrowInvalid):
        decimals = pa.array([text and Decimal(text) for text in texts.to_pylist()])
        if pa.types.is_decimal128(decimals.type):  # Few programs read wider ones.
            return decimals
    return column.array


def floats_hold(texts: pa.Array, values: Array) -> bool:
    """Return whether these floats keep every digit of the texts that they were read from."""
    long_rows = np.flatnonzero(pc.greater(pc.binary_length(texts), _SAFE_DIGITS).fill_null(False))
    texts = texts.take(long_rows)
    values = values[long_rows]
    is_shortest_form = pc.and_(pc.equal(texts, pa.array(values).cast(pa.string())), np.abs(values) < 2**53)
    is_doubtful = ~np.asarray(pc.or_(is_shortest_form, pc.match_substring_regex(texts, _SAVETXT_FORMAT)))
    return all(map(_float_holds, pc.filter(texts, is_doubtful).to_pylist(), values[is_doubtful].tolist()))


def _float_holds(text: str, value: float) -> bool:
    """Return whether the text is a way to print the float. An integer must equal it."""
    written = Decimal(text)
    if text.lstrip("+-").isdigit():
        return written == Decimal(value)
    digit_count = len(written.as_tuple().digits)
    return written == Decimal(f"{value:.{digit_count - 1}e}") or written == Decimal(repr(value))


def _holds_only_numbers(column: Column) -> bool:
    """Return whether it is text with nothing that a number would lose: no symbol, limit or word such as yes."""
    if not is_string(column.array) or column.symbol:
        return False
    try:
        _ = column.numbers
    except InputError:
        return False
    if column.quick is not None:
        return True
    return not column.sides.any() and cells.WORDS.keys().isdisjoint(column.plain)
