"""A workbook's sheet as a table. It is written back by changing cells in a copy, which leaves all else as it was."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.base import Edits, check_size
from debolt.io.tables.column import Column, Reading, as_array, as_strings, is_string
from debolt.io.tables.date_reading import has_date_type, to_seconds
from debolt.io.tables.date_texts import SECONDS_A_DAY
from debolt.io.tables.grid import GridTable
from debolt.io.tables.layout import Grid
from debolt.io.tables.metadata import Omissions, TypedTable
from debolt.io.workbooks.cells import UNSPELLABLE, CellValue, Change, Place, as_typed_array
from debolt.runtime import progress
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from debolt.io.workbooks.reading import Sheet

SUFFIXES = (".xlsx", ".xlsm", ".xls")

# Excel's limits
_MAX_ROWS = 2**20
_MAX_COLUMNS = 2**14
_MAX_CHARACTERS = 2**15 - 1

# Numbers as Arrow spells them. A code such as 007 isn't one.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(rf"{_INTEGER.pattern}(\.[0-9]+)?(e[+-]?[0-9]+)?")


class WorkbookTable(GridTable, TypedTable):
    """The table in one sheet of a .xlsx, .xlsm or .xls file."""

    def __init__(self, path: Path, tab: str | None, reading: Reading) -> None:
        self._path = path
        self._suffix = path.suffix.lower()
        grid, self._sheet = read_grid(path, tab)
        super().__init__(grid, reading)
        if self.turned is None:  # Titles and totals keep their types.
            self.above = self._sheet.rows[: self.body[0]] or self.above
            self.below = self._sheet.rows[self.body[-1] + 1 :]

    def why_not_data(self, column: int) -> str | None:
        """Pass a column of formulas through, since it follows from other cells, unless there is no other data."""
        reason = super().why_not_data(column)
        if column not in self._formula_columns:
            return reason
        if (reason is None or self.dates(column) is not None) and self._has_other_data:
            return "formulas"
        return reason

    def typed(self, column: int, edits: Edits) -> pa.Array:
        """Return a column in its cells' own type. One of several types is read as a column of text would be."""
        values = self._values(column)
        has_new_values = False
        if column in edits:
            for row, change in self._changed_rows(column, edits).items():
                values[row] = change.value
                has_new_values |= change.example is None
        array = as_typed_array(values)
        # New numbers are text only because of their spelling, such as a decimal comma.
        if array is None or (is_string(array) and has_new_values):
            return super().typed(column, edits)
        return array

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record what only a copy of the workbook can hold."""
        losses.add("the workbook's formatting")
        for column, name in enumerate(self.names):
            if self._sheet.formulas and not self._sheet.formulas.isdisjoint(self._places(column)):
                losses.add("formulas", name)
        if self._sheet.other_names:
            losses.add("other sheets", *self._sheet.other_names)

    def writes(self, path: Path) -> bool:
        """Return whether this is a workbook that the whole of the table's own can be copied into."""
        if self._suffix == ".xls":
            return path.suffix.lower() == ".xlsx"
        return path.suffix.lower() in (".xlsx", ".xlsm")

    def write(self, path: Path, edits: Edits) -> None:
        """Write a copy of the workbook with these columns changed."""
        changes: dict[Place, Change] = {}
        for column in edits:
            changes |= self._changes(column, edits)
        for place in self._sheet.covered_places():
            changes.pop(place, None)
        if self._suffix == ".xls":
            self._write_values(path, changes)
        else:
            self._write_copy(path, changes)

    def _write_copy(self, path: Path, changes: dict[Place, Change]) -> None:
        from debolt.io.workbooks import package
        from debolt.io.workbooks.worksheet import Worksheet

        with package.opened(self._path) as parts:
            if changes:
                Worksheet(parts.edit(parts.sheet_part(self._sheet.name)), str(self._path)).change(changes)
                parts.recalculate_on_load()
            lost_formulas = self._sheet.formulas.intersection(changes)
            if lost_formulas:
                parts.remove("calcChain")  # It lists the cells with formulas, and Excel makes it anew.
                progress.note(f"Formulas in the modelled columns were replaced by values: {len(lost_formulas):,}.")
            if path.suffix.lower() != self._suffix:
                parts.declare_as(path.suffix.lower())
                if path.suffix.lower() == ".xlsx" and parts.remove("vbaProject"):
                    progress.note(f"A .xlsx file can't hold the macros of {self._path}. To keep them, write .xlsm.")
            parts.save(path)

    def _write_values(self, path: Path, changes: dict[Place, Change]) -> None:
        from debolt.io.workbooks.reading import read_all_sheets
        from debolt.io.workbooks.writing import NewWorkbook

        book = NewWorkbook()
        for sheet in read_all_sheets(self._path, check_size):
            rows: list[list[CellValue | None]] = [list(row) for row in sheet.rows]
            if sheet.name == self._sheet.name:
                for (row, column), change in changes.items():
                    rows[row][column] = change.value
            book.add_sheet(rows, sheet.name, sheet.merged_ranges, sheet.is_visible)
        book.save(path)
        progress.note(f"Every sheet of {self._path} keeps its values, but not its formats, formulas or charts.")

    def _changes(self, column: int, edits: Edits) -> dict[Place, Change]:
        places = self._places(column)
        changed_rows = self._changed_rows(column, edits)
        changes = {places[row]: change for row, change in changed_rows.items()}

        # In a column whose observed values were corrected, a formula would be worked out again and undo the result.
        kept_formulas = self._sheet.formulas.intersection(places).difference(changes)
        if kept_formulas and any(label is not None for label in self.labels(column)[list(changed_rows)]):
            for place, value in zip(places, self._values(column), strict=True):
                if place in kept_formulas:
                    changes[place] = Change(value, place)
        return changes

    def _changed_rows(self, column: int, edits: Edits) -> dict[int, Change]:
        """A new value that some cell of the column has already takes that cell's type."""
        if has_date_type(edits[column]):
            return self._changed_dates(column, edits[column])
        old_texts = self.texts(column)
        new_texts = as_strings(edits[column]).to_pylist()
        old_values = self._values(column)
        places = self._places(column)
        # Each text's first row, since a later one may be a cell that a merge covers.
        example_rows = {text: row for row, text in reversed(list(enumerate(old_texts)))}

        changes = {}
        for row, (old_text, new_text) in enumerate(zip(old_texts, new_texts, strict=True)):
            if new_text == old_text:
                continue
            if new_text in example_rows:
                example_row = example_rows[new_text]
                changes[row] = Change(old_values[example_row], places[example_row])
            else:
                changes[row] = Change(_value_of(new_text))
        return changes

    def _changed_dates(self, column: int, new: pa.Array) -> dict[int, Change]:
        """Return the changes to a column of dates, by row. Each new date takes the format of the column's first."""
        old = self._with_date_types(column).array
        new_values = new.to_pylist()
        if old.type != new.type:
            return {row: Change(value) for row, value in enumerate(new_values)}
        old_values = old.to_pylist()
        example_row = int(np.argmax(old.is_valid()))
        example = self._places(column)[example_row]
        days = to_seconds(new) / SECONDS_A_DAY - to_seconds(old)[example_row] / SECONDS_A_DAY
        rows = [row for row, value in enumerate(new_values) if value != old_values[row]]
        return {row: Change(new_values[row], example, days[row]) for row in rows}

    def _with_date_types(self, column: int) -> Column:
        """Return a column of date cells in their own type, in which words for a missing value are nulls."""
        column_cells = self.cells(column)
        if column_cells.quick is not None:
            return column_cells
        labels = self.labels(column)
        array = as_typed_array([value if labels[row] else None for row, value in enumerate(self._values(column))])
        if array is None or not has_date_type(array):
            return column_cells
        return self._column(column, array, self.reading)

    def _values(self, column: int) -> list[CellValue | None]:
        values: list[CellValue | None] = []
        for sheet_row, sheet_column in self._places(column):
            value = self._sheet.rows[sheet_row][sheet_column]
            values.append(None if value == "" else value)
        return values

    def _places(self, column: int) -> list[Place]:
        """Return where a column's cells are in the sheet."""
        if self.turned is None:
            return [(sheet_row, column) for sheet_row in self.body.tolist()]
        sheet_row = int(self.turned[column])
        return [(sheet_row, sheet_column) for sheet_column in self.body.tolist()]

    @cached_property
    def _formula_columns(self) -> set[int]:
        """The columns in which at least half the cells have formulas."""
        columns = set()
        if self._sheet.formulas:
            for column in range(len(self.names)):
                if 2 * len(self._sheet.formulas.intersection(self._places(column))) >= self.rows:
                    columns.add(column)
        return columns

    @cached_property
    def _has_other_data(self) -> bool:
        other_columns = set(range(len(self.names))) - self._formula_columns
        return any(GridTable.why_not_data(self, column) is None for column in other_columns)


def read_grid(path: Path, tab: str | None) -> tuple[Grid, "Sheet"]:
    """Read a sheet, and return its cells as text and as values."""
    from debolt.io.workbooks.reading import read_sheet

    sheet = read_sheet(path, tab, check_size)
    rows = sheet.rows
    for (row, column), (top, left) in sheet.covered_places().items():
        if column == left:  # A label that is merged down is that of each of its rows.
            rows[row][column] = rows[top][left]
    columns = [pa.array(list(map(str, values)), pa.string()) for values in zip(*rows, strict=True)]
    line_numbers = 1 + np.arange(len(rows))
    return Grid(str(path), columns, line_numbers, np.full(len(rows), len(columns))), sheet


def check_writable(path: Path, rows: int, columns: list[pa.Array]) -> None:
    """Refuse a new workbook that can't have this name, this many rows or these columns."""
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"{path} can't be written as {path.suffix}: name it .xlsx")
    if rows > _MAX_ROWS or len(columns) > _MAX_COLUMNS:
        raise InputError(
            f"{path} would pass Excel's {_MAX_ROWS:,} rows or {_MAX_COLUMNS:,} columns: write CSV or Parquet"
        )
    for column in columns:
        texts = as_array(column)
        if not is_string(texts):
            continue
        unspellable = texts.filter(pc.match_substring_regex(texts, UNSPELLABLE))
        if len(unspellable):
            text = unspellable[0].as_py()
            raise InputError(f"Excel can't hold {text!r}, so {path} can't be written: write CSV or Parquet")
        if (pc.max(pc.utf8_length(texts)).as_py() or 0) > _MAX_CHARACTERS:
            raise InputError(
                f"{path} would have a cell that passes Excel's {_MAX_CHARACTERS:,} characters: write CSV or Parquet"
            )


def write(
    path: Path, above: Sequence[Sequence[object]], columns: list[pa.Array], below: Sequence[Sequence[object]]
) -> None:
    """Write a new workbook, whose one sheet has these columns between the rows above and below them."""
    from debolt.io.workbooks.writing import NewWorkbook

    body = zip(*(column.to_pylist() for column in columns), strict=True)
    book = NewWorkbook()
    book.add_sheet(chain(above, body, below))
    book.save(path)


def _value_of(text: str) -> CellValue | None:
    """Return a new cell's value: a number if it is spelt as a plain one, and otherwise its text."""
    if not text:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return text
