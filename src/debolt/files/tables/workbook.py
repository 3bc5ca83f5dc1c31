"""Excel workbooks. One is written back by changing its cells' XML, which leaves all else as it was."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa

from debolt.errors import InputError
from debolt.files.tables.base import Edits, check_size
from debolt.files.tables.column import Reading, as_array, as_strings
from debolt.files.tables.grid import GridTable
from debolt.files.tables.layout import Grid

SUFFIXES = (".xlsx", ".xlsm", ".xls")

_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")


class WorkbookTable(GridTable):
    def __init__(self, path: Path, tab: str | None, reading: Reading) -> None:
        self._path = path
        grid, self._tab, self._rows, self._hidden = read_grid(path, tab)
        super().__init__(grid, reading)
        self._formulas = _formulas(path, self._tab) if path.suffix.lower() != ".xls" else set()
        if self.turned is None:
            self.above = self._rows[: self.body[0]] or self.above

    def why_not_data(self, column: int) -> str | None:
        """A formula follows from other cells, and would be lost."""
        worked = [own for own in range(len(self.names)) if self._place(self.rows // 2, own) in self._formulas]
        reason = super().why_not_data
        if (
            column in worked
            and not reason(column)
            and not all(own in worked or reason(own) for own in range(len(self.names)))
        ):
            return "formulas"
        return reason(column)

    def typed(self, column: int, edits: Edits) -> Any:
        places = (self._place(row, column) for row in range(self.rows))
        own = as_array([None if (cell := self._rows[row][at]) == "" else cell for row, at in places])
        if column not in edits and own.type != pa.string():
            return own
        return (
            edits[column].cast(pa.bool_())
            if own.type == pa.bool_() and {*as_strings(edits[column]).to_pylist()} <= {"True", "False"}
            else super().typed(column, edits)
        )

    def writes(self, path: Path) -> bool:
        return path.suffix.lower() == self._path.suffix.lower() != ".xls"

    def write(self, path: Path, edits: Edits) -> None:
        from lxml import etree

        with ZipFile(self._path) as old, ZipFile(path, "w", ZIP_DEFLATED) as new:
            part, parts = _part_of(old, self._tab), {}
            parts[part] = sheet = _xml(old, part)
            _set_cells(sheet.find("{*}sheetData"), dict(self._changes(edits)))
            # The chain lists formulas that may be gone. Excel makes it anew, and works out those that are left again.
            for name in ("[Content_Types].xml", "xl/_rels/workbook.xml.rels", "xl/workbook.xml"):
                parts[name] = root = _xml(old, name)
                root[:] = [own for own in root if not any("calcChain" in text for text in own.values())]
                for own in root.iterfind("{*}calcPr"):
                    own.set("fullCalcOnLoad", "1")
            for name in (name for name in old.namelist() if name != "xl/calcChain.xml"):
                edited = name in parts and etree.tostring(parts[name], encoding="UTF-8", standalone=True)
                new.writestr(name, edited or old.read(name))

    def _changes(self, edits: Edits) -> Iterator[tuple[tuple[int, int], Any]]:
        for column in edits:
            pairs = zip(self.texts(column), as_strings(edits[column]).to_pylist(), strict=True)
            for row, ((old, new), value) in enumerate(zip(pairs, self.typed(column, edits).to_pylist(), strict=True)):
                if (place := self._place(row, column)) not in self._hidden and (old != new or place in self._formulas):
                    yield place, value

    def _place(self, row: int, column: int) -> tuple[int, int]:
        """In the sheet, from 0."""
        return (int(self.body[row]), column) if self.turned is None else (int(self.turned[column]), int(self.body[row]))


def read_grid(path: Path, tab: str | None) -> tuple[Grid, str, list[list[Any]], set[tuple[int, int]]]:
    """With the sheet's name, its rows of values, and the places that merging hides."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names if tab in (None, name)
            ]
            if len(filled := [own for own in sheets if own.end]) != 1:
                names = [own.name for own in filled] or book.sheet_names
                raise InputError(f"{path} has the sheets {names}: name one that has data, as in {path.name}:SHEET")
    except CalamineError as error:
        raise InputError(f"can't read {path} as a workbook: {error}") from None
    check_size(path, *(last + 1 for last in filled[0].end or ()))
    rows = [[*map(_whole, row)] for row in filled[0].to_python(skip_empty_area=False)]
    hidden = set()
    for (top, left), (bottom, right) in filled[0].merged_cell_ranges or ():
        down, across = range(top, min(bottom + 1, len(rows))), range(left, min(right + 1, len(rows[0])))
        hidden |= {(row, column) for row in down for column in across} - {(top, left)}
        for row in down if across else ():  # A label that is merged down is that of each of its rows.
            rows[row][left] = rows[top][left]
    columns = [pa.array([*map(str, own)], pa.string()) for own in zip(*rows, strict=True)]
    return (
        Grid(str(path), columns, 1 + np.arange(len(rows)), np.full(len(rows), len(columns))),
        filled[0].name,
        rows,
        hidden,
    )


def check_writable(path: Path, rows: int, columns: list[Any]) -> None:
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"{path} can't be written as {path.suffix}: name it .xlsx")
    if rows > 2**20 or len(columns) > 2**14:
        raise InputError(f"{path} would pass Excel's 1,048,576 rows or 16,384 columns: write CSV or Parquet")
    for own in (own for own in columns if own.type == pa.string()):
        if text := next((text for text in own.unique().to_pylist() if text and _CONTROL.search(text)), None):
            raise InputError(f"Excel can't hold {text!r}, so {path} can't be written: write CSV or Parquet")


def write(path: Path, above: list[list[Any]], columns: list[Any], below: list[list[Any]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        # Excel keeps only 15 digits of a number, and has no time zones or lists.
        long = isinstance(value, int) and abs(value) >= 10**15
        if not (long or getattr(value, "tzinfo", None) or isinstance(value, str | list | dict | bytes)):
            return value
        own = WriteOnlyCell(sheet, str(value))
        own.data_type = "s"  # or text that starts with = becomes a formula
        return None if value == "" else own

    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for row in (*above, *zip(*(own.to_pylist() for own in columns), strict=True), *below):
        sheet.append([*map(cell, row)])
    book.save(path)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _xml(archive: ZipFile, name: str) -> Any:
    from lxml import etree

    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False, huge_tree=True))


def _part_of(archive: ZipFile, tab: str) -> str:
    sheet = next(own for own in _xml(archive, "xl/workbook.xml").iter("{*}sheet") if own.get("name") == tab)
    link = next(value for name, value in sheet.items() if name.endswith("}id"))
    target = next(own.get("Target") for own in _xml(archive, "xl/_rels/workbook.xml.rels") if own.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _placed(data: Any) -> Iterator[tuple[int, Any, dict[int, Any]]]:
    """Each row's place, its element, and its cells by place. One with no address follows the one before."""
    from openpyxl.utils import coordinate_to_tuple

    number = 0
    for row in data.iterfind("{*}row"):
        number, column, cells = int(row.get("r", number + 1)), 0, {}
        for cell in row.iterfind("{*}c"):
            column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
            cells[column - 1] = cell
        yield number - 1, row, cells


def _formulas(path: Path, tab: str) -> set[tuple[int, int]]:
    with ZipFile(path) as archive:
        if not re.search(rb"<(\w+:)?f[ >/]", archive.read(part := _part_of(archive, tab))):
            return set()
        rows = _placed(_xml(archive, part).find("{*}sheetData"))
    found = {
        (at, column): own for at, _, cells in rows for column, own in cells.items() if own.find("{*}f") is not None
    }
    if found and not any(own.findtext("{*}v") for own in found.values()):  # They would be read as blanks.
        place = next(iter(found.values())).get("r")
        raise InputError(f"{path}, cell {place}: this formula has no value yet. Open and save the file first.")
    return set(found)


def _set_cells(data: Any, values: dict[tuple[int, int], Any]) -> None:
    from lxml.etree import SubElement
    from openpyxl.utils import get_column_letter

    space, columns = data.tag.removesuffix("sheetData"), sorted({column for _, column in values})
    for at, row, cells in _placed(data):
        for column in (column for column in columns if (at, column) in values):
            value, cell = values[at, column], cells.setdefault(column, row.makeelement(f"{space}c"))
            cell[:] = []
            cell.set("t", "inlineStr" if isinstance(value, str) else "b" if isinstance(value, bool) else "n")
            if isinstance(value, str):
                SubElement(SubElement(cell, f"{space}is"), f"{space}t").text = value
            elif value is not None:
                SubElement(cell, f"{space}v").text = repr(1 * value)
        for column, cell in cells.items():
            cell.set("r", f"{get_column_letter(column + 1)}{at + 1}")
        row[:] = [cells[column] for column in sorted(cells)]
