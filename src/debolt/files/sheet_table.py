"""A table in a file, and writing it back as it came."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files import sheets
from debolt.files.layout import layout_of
from debolt.files.tables import Reading, Table


class SheetTable(Table):
    """body: which of the sheet's rows hold data."""

    def __init__(self, path: Path, tab: str | None, reading: Reading) -> None:
        self.sheet = sheet = sheets.read_sheet(path, tab)
        layout = layout_of(sheet)
        self.body, self.typed, self.separator = layout.body, not sheet.is_text, sheet.separator
        header = [] if layout.header is None else [sheets.text_of(cell).strip() for cell in sheet.rows[layout.header]]
        super().__init__(str(path), header, (len(self.body), layout.width), reading)

    def write(self, path: Path, columns: list[int], values: Array, bits: bool, same_quantity: bool) -> None:
        """Write the table with new `values` in these columns. If of the `same_quantity`, equal cells are left alone."""
        suffix, width = path.suffix.lower(), len(self.names)
        as_text = suffix in sheets.TEXT_SUFFIXES
        retyped = self.sheet.is_text and not as_text
        rows = [list(row) for row in self.sheet.rows]
        for column, old, new in zip(columns, self.numbers(columns, bits).T, values.T, strict=True):
            spellings, mark = self._spellings(column, old, columns, as_text) if bits else (), self._decimal(column)
            for row in np.flatnonzero(old != new) if same_quantity and not retyped else range(len(new)):
                cell = spellings[int(new[row])] if bits else float(new[row])
                target = rows[self.body[row]]
                target += [""] * (column + 1 - len(target))
                target[column] = repr(cell).replace(".", mark) if as_text and not bits else cell
        for column in set(range(width)) - set(columns) if retyped else ():
            if self.why_not_data(column) is None:  # Numbers that pass through stay numbers.
                with suppress(InputError):
                    for row, value in zip(self.body, self._numbers(column), strict=True):
                        if np.isfinite(value) and not rows[row][column].strip().isalpha() and abs(value) < 1e15:
                            rows[row][column] = float(value)
                        elif np.isnan(value):
                            rows[row][column] = None
        if as_text:
            sheets.write_text(path, self.sheet, rows)
        elif suffix == ".xlsx":
            sheets.write_workbook(path, self.sheet, rows, set(columns))
        else:
            by_column = {i: [rows[row][i] if i < len(rows[row]) else None for row in self.body] for i in range(width)}
            sheets.write_parquet(path, self.sheet, self.names, by_column, set(columns))

    def _line(self, row: int) -> str:
        return f"{self.source}, line {self.sheet.lines[self.body[row]]}"

    def _cells(self, column: int) -> list[Any]:
        rows = self.sheet.rows
        return [rows[row][column] if column < len(rows[row]) else None for row in self.body]
