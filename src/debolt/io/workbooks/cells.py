"""The values that a workbook's cells hold, and their types in Arrow."""

import datetime
import re
from dataclasses import dataclass

import pyarrow as pa

CellValue = bool | int | float | str | datetime.date | datetime.time | datetime.timedelta
Place = tuple[int, int]  # A row and a column, both from 0

# Excel keeps this many significant digits of a number.
EXCEL_DIGITS = 15
# XML has no way to spell these characters.
UNSPELLABLE = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_NEEDS_ESCAPE = re.compile(f"{UNSPELLABLE}|_(?=x[0-9A-Fa-f]{{4}}_)")
_TYPES_THAT_MIX = ({int, float}, {datetime.date, datetime.datetime})


@dataclass(frozen=True)
class Change:
    """A cell's new value, and the place of a cell in the same column that has this value already, if one does.

    The example of a date may be any other date, which lies `days_after_example` before it.
    """

    value: CellValue | None
    example: Place | None = None
    days_after_example: float = 0.0


def escaped(text: str) -> str:
    """Return text as a workbook stores it, where _xHHHH_ stands for the character with that code."""
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def as_typed_array(values: list[CellValue | None]) -> pa.Array | None:
    """Return the values as an Arrow array, or None if no one type holds them all."""
    types = {type(value) for value in values if value is not None}
    if len(types) > 1 and types not in _TYPES_THAT_MIX:
        return None
    if datetime.datetime in types:  # A time at midnight is read as a date.
        values = [_with_time(value) for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, OverflowError):  # Some integers are too long for their column's type.
        return None


def _with_time(value: CellValue | None) -> CellValue | None:
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value
