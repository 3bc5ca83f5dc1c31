"""Writing values to a new workbook. Any that Excel would round or misread is written as text."""

import datetime
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.worksheet.cell_range import CellRange

from debolt.io.workbooks.cells import EXCEL_DIGITS, Place, escaped
from debolt.runtime import progress

_FIRST_YEAR = 1900  # Excel has no earlier dates.


class NewWorkbook:
    """A workbook that is written a sheet at a time, and then saved."""

    def __init__(self) -> None:
        self._book = Workbook(write_only=True)
        self._first_made_text: str | None = None

    def add_sheet(
        self,
        rows: Iterable[Sequence[object]],
        name: str | None = None,
        merged_ranges: Iterable[tuple[Place, Place]] = (),
        is_visible: bool = True,
    ) -> None:
        """Add a sheet with these rows. None and empty text give empty cells."""
        self._sheet = self._book.create_sheet(name)
        if not is_visible:
            self._sheet.sheet_state = "hidden"
        for (top, left), (bottom, right) in merged_ranges:
            merged = CellRange(min_row=top + 1, min_col=left + 1, max_row=bottom + 1, max_col=right + 1)
            self._sheet.merged_cells.add(merged)
        for row in rows:
            self._sheet.append([self._cell(value) for value in row])

    def save(self, path: Path) -> None:
        """Write the file, with a note if any value had to become text."""
        self._book.save(path)
        if self._first_made_text is not None:
            progress.note(
                f"Values that Excel can't hold exactly, such as {self._first_made_text}, were written as text."
            )

    def _cell(self, value: object) -> object:
        if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, str):
            return self._literal(escaped(value), "s")
        if not _fits_a_cell(value):
            self._first_made_text = self._first_made_text or str(value)
            return self._literal(escaped(str(value)), "s")
        if isinstance(value, float) and float(f"{value:.16g}") != value:  # openpyxl writes only 16 digits.
            return self._literal(repr(value), "n")
        return value

    def _literal(self, text: str, data_type: str) -> Cell:
        """Left to itself, openpyxl takes text that starts with = for a formula, and #N/A for an error."""
        cell = WriteOnlyCell(self._sheet, text)
        cell.data_type = data_type
        return cell


def _fits_a_cell(value: object) -> bool:
    """Return whether Excel has a type that holds this value exactly."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**EXCEL_DIGITS
    if isinstance(value, Decimal):
        return Decimal(f"{float(value):.{EXCEL_DIGITS}g}") == value
    if isinstance(value, datetime.date) and value.year < _FIRST_YEAR:
        return False
    # Excel has no time zones, and nothing finer than a millisecond. pandas' types have nanoseconds.
    if isinstance(value, datetime.datetime | datetime.time):
        return value.tzinfo is None and not value.microsecond % 1000 and not getattr(value, "nanosecond", 0)
    if isinstance(value, datetime.timedelta):
        return not value % datetime.timedelta(milliseconds=1)
    return isinstance(value, datetime.date)
