"""A table in a file, and writing it back as it came."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from debolt.errors import InputError
from debolt.files import sheets
from debolt.files.layout import layout_of
from debolt.files.tables import DRAW, Reading, Table, each_column


class SheetTable(Table):
    """body: which of the sheet's rows hold data."""

    def __init__(self, path: Path, tab: str | None, reading: Reading) -> None:
        self.sheet = sheet = sheets.read_sheet(path, tab)
        layout = layout_of(sheet)
        self.body, self.typed, self.separator = layout.body, not sheet.is_text, sheet.separator
        header = [] if layout.header is None else [sheets.text_of(cell).strip() for cell in sheet.rows[layout.header]]
        super().__init__(str(path), header, (len(self.body), layout.width), reading)

    def write(self, path: Path, columns: list[int], values: Any, bits: list[int], same_quantity: bool) -> None:
        """Write the table with new `values` in these columns. If of the `same_quantity`, equal cells are left alone."""
        rows, edited = self._rows_with(path, columns, values, bits, same_quantity)
        sheets.write_sheet(path, self.sheet, rows, self.names, self.body, edited)

    def write_draws(self, path: Path, columns: list[int], tables: Iterable[Any], bits: list[int]) -> None:
        """The header, and then the table's rows once for each set of values, numbered in a last column."""
        rows: list[list[Any]] = [[*self.names, DRAW]] if self.has_header else []
        width = len(self.names)
        for number, values in enumerate(tables, 1):
            own = self._rows_with(path, columns, values, bits, True)[0]
            rows += [[*(own[row] + [None] * width)[:width], number] for row in self.body]
        sheet = replace(self.sheet, rows=[], tab=None, source=self.sheet.source if self.sheet.is_text else Path())
        sheets.write_sheet(path, sheet, rows, [*self.names, DRAW], range(self.has_header, len(rows)), set())

    def _rows_with(
        self, path: Path, columns: list[int], values: Any, bits: list[int], same_quantity: bool
    ) -> tuple[list[list[Any]], set[int]]:
        """The sheet's rows as `path` is to have them, and which columns have changed."""
        as_text, width, edited = path.suffix.lower() in sheets.TEXT_SUFFIXES, len(self.names), set()
        retyped, rows = self.sheet.is_text and not as_text, [list(row) for row in self.sheet.rows]
        for column, new in zip(columns, each_column(values), strict=True):
            changed, cells = self.new_cells(column, new, bits, as_text)
            for row in np.flatnonzero(changed) if same_quantity and not retyped else range(len(new)):
                target = rows[self.body[row]]
                target += [""] * (column + 1 - len(target))
                target[column] = cells[row]
                edited.add(column)
        for column in set(range(width)) - set(columns) if retyped else ():
            if self.why_not_data(column) is None:  # Numbers that pass through stay numbers.
                with suppress(InputError):
                    for row, value in zip(self.body, self._numbers(column), strict=True):
                        if np.isfinite(value) and not rows[row][column].strip().isalpha() and abs(value) < 1e15:
                            rows[row][column] = float(value)
                        elif np.isnan(value):
                            rows[row][column] = None
        return rows, edited

    def _line(self, row: int) -> str:
        return f"{self.source}, line {self.sheet.lines[self.body[row]]}"

    def _cells(self, column: int) -> list[Any]:
        rows = self.sheet.rows
        return [rows[row][column] if column < len(rows[row]) else None for row in self.body]
