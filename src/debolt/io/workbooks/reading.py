"""Reading a workbook's sheets as values."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from debolt.io.workbooks import package
from debolt.io.workbooks.cells import EXCEL_DIGITS, CellValue, Place
from debolt.runtime.errors import InputError

# A search of the bytes is much quicker than parsing them, and most sheets have neither of these.
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_LONG_INTEGER = re.compile(rb"v>-?\d{%d,}<" % (EXCEL_DIGITS + 1))

# Given a file and a sheet's numbers of rows and columns, it raises if they are too many to read.
SizeCheck = Callable[[Path, int, int], None]


@dataclass
class Sheet:
    """One sheet of a workbook.

    Attributes
    ----------
    name : str
    rows : list of list
        Its values from cell A1 on, with "" for an empty cell or an error.
    merged_ranges : list
        The first and last places of each range of merged cells.
    is_visible : bool
    formulas : set
        The places of the cells whose values come from formulas.
    other_names : list of str
        The names of the workbook's other sheets, unless they are known to be empty.
    """

    name: str
    rows: list[list[CellValue]]
    merged_ranges: list[tuple[Place, Place]]
    is_visible: bool = True
    formulas: set[Place] = field(default_factory=set)
    other_names: list[str] = field(default_factory=list)

    def covered_places(self) -> dict[Place, Place]:
        """Map each cell that a merge covers, among those with rows, to the cell that is shown in its place."""
        covered = {}
        for (top, left), (bottom, right) in self.merged_ranges:
            rows = range(top, min(bottom + 1, len(self.rows)))
            columns = range(left, min(right + 1, len(self.rows[0])))
            for place in product(rows, columns):
                if place != (top, left):
                    covered[place] = (top, left)
        return covered


def read_sheet(path: Path, name: str | None, check_size: SizeCheck) -> Sheet:
    """Read the sheet of this name, or the only one that has data."""
    with _opened(path) as book:
        candidates = [_load(book, candidate) for candidate in book.sheet_names if name in (None, candidate)]
        filled = [candidate for candidate in candidates if candidate.end]
        if len(filled) != 1:
            names = [candidate.name for candidate in filled] or book.sheet_names
            raise InputError(f"{path} has the sheets {names}: name one that has data, as in {path.name}:SHEET")
    sheet = _as_sheet(filled[0], path, check_size)
    if name is not None:
        sheet.other_names = [other for other in book.sheet_names if other != name]
    if path.suffix.lower() in package.SUFFIXES:
        _add_details(sheet, path)
    return sheet


def read_all_sheets(path: Path, check_size: SizeCheck) -> list[Sheet]:
    """Read the values of every sheet."""
    sheets = []
    with _opened(path) as book:
        for metadata in book.sheets_metadata:
            sheet = _as_sheet(_load(book, metadata.name), path, check_size)
            sheet.is_visible = metadata.visible == SheetVisibleEnum.Visible
            sheets.append(sheet)
    return sheets


@contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise InputError(f"can't read {path} as a workbook: {error}") from None


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=True)


def _as_sheet(loaded: CalamineSheet, path: Path, check_size: SizeCheck) -> Sheet:
    if loaded.end is None:
        return Sheet(loaded.name, [], [])
    last_row, last_column = loaded.end
    check_size(path, last_row + 1, last_column + 1)
    rows = [list(map(_integer_if_whole, row)) for row in loaded.to_python(skip_empty_area=False)]
    return Sheet(loaded.name, rows, loaded.merged_cell_ranges or [])


def _integer_if_whole(value: CellValue) -> CellValue:
    if isinstance(value, float) and value.is_integer() and abs(value) < 10**EXCEL_DIGITS:
        return int(value)
    return value


def _add_details(sheet: Sheet, path: Path) -> None:
    """Add what only the XML shows: which cells have formulas, and the digits that a float has no room for."""
    with package.opened(path) as parts:
        content = parts.read(parts.sheet_part(sheet.name))
        has_long_integers = _LONG_INTEGER.search(content)
        if not has_long_integers and not _FORMULA.search(content):
            return
        from debolt.io.workbooks.worksheet import Worksheet

        worksheet = Worksheet(package.parse(content), str(path))
    worksheet.check_calculated()
    sheet.formulas = worksheet.formula_places()
    if has_long_integers:
        for (row, column), integer in worksheet.long_integers(EXCEL_DIGITS).items():
            sheet.rows[row][column] = integer
