"""Grids of cells in CSV, TSV, Excel and Parquet files. What the cells mean is for `tables`."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from debolt import progress
from debolt.errors import InputError
from debolt.files.cells import is_value, plain

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet")
MOST_CELLS = 10**8


@dataclass
class Sheet:
    """rows: every row of the file, titles and empty ones too. Cells of a text file are strings.

    lines: each row's line number. source: the file that it came from, and `tab`, which sheet of it.
    """

    rows: list[list[Any]]
    lines: list[int] = field(default_factory=list)
    source: Path = Path()
    tab: str | None = None
    separator: str = ","
    newline: str = "\n"
    marked: bool = False  # It starts with a byte-order mark.

    @property
    def is_text(self) -> bool:
        return self.source.suffix.lower() in TEXT_SUFFIXES


def read_sheet(path: Path, tab: str | None) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        return _read_text(path)
    try:
        rows, tab = _read_workbook(path, tab) if suffix == ".xlsx" else (_read_parquet(path), None)
    except InputError:
        raise
    except (BadZipFile, KeyError, SyntaxError, ValueError, OSError) as error:
        raise InputError(f"can't read {path} as {suffix[1:]}: {error}") from None
    return Sheet(rows, list(range(1, len(rows) + 1)), path, tab)


def text_of(cell: Any) -> str:
    return "" if cell is None else str(cell)


def write_sheet(
    path: Path, sheet: Sheet, rows: list[list[Any]], names: list[str], body: Sequence[int], edited: set[int]
) -> None:
    """In the format of `path`. Parquet takes the `body` rows under these `names`."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        write_text(path, sheet, rows)
    elif path.suffix.lower() == ".xlsx":
        _write_workbook(path, sheet, rows, edited)
    else:
        columns = {at: [rows[row][at] if at < len(rows[row]) else None for row in body] for at in range(len(names))}
        _write_parquet(path, sheet, names, columns, edited)


def write_text(path: Path, sheet: Sheet, rows: list[list[Any]]) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else sheet.separator
    if path.suffix.lower() == ".csv" and sheet.source.suffix.lower() == ".tsv":
        separator = ","
    if not sheet.is_text:
        rows = _with_formulas_disarmed(rows)
    with path.open("w", encoding="utf-8-sig" if sheet.marked else "utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=sheet.newline).writerows(rows)


def _write_workbook(path: Path, sheet: Sheet, rows: list[list[Any]], edited: set[int]) -> None:
    """A workbook is edited in place of being rebuilt, which keeps its formats and its other sheets."""
    import openpyxl
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(rows) > 2**20 or max(map(len, rows)) > 2**14:
        raise InputError("Excel holds at most 1,048,576 rows and 16,384 columns: write CSV or Parquet")
    book = openpyxl.load_workbook(sheet.source) if sheet.tab else openpyxl.Workbook()
    cells = book[sheet.tab] if sheet.tab else book.active
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            if value in (None, "") or (sheet.tab and (column not in edited or value is sheet.rows[number][column])):
                continue
            # Excel keeps only 15 digits of a number, and has no time zones.
            if (isinstance(value, int) and abs(value) >= 10**15) or getattr(value, "tzinfo", None):
                value = str(value)
            try:
                cell = cells.cell(number + 1, column + 1, value)
            except (IllegalCharacterError, TypeError, ValueError):
                raise InputError(f"Excel can't hold {value!r}, in row {number + 1}: write CSV or Parquet") from None
            if isinstance(value, str):
                cell.data_type = "s"  # or text that starts with = becomes a formula
    book.save(path)


def _write_parquet(path: Path, sheet: Sheet, names: list[str], columns: dict[int, list[Any]], edited: set[int]) -> None:
    import pandas as pd
    from pyarrow.parquet import read_table

    if len(set(names)) < len(names):
        raise InputError("Parquet needs every column to have its own name")
    if sheet.source.suffix.lower() != ".parquet":
        mixed = {index for index, cells in columns.items() if {str} < set(map(type, cells)) - {type(None)}}
        frame = pd.DataFrame(
            {names[i]: list(map(text_of, cells)) if i in mixed else cells for i, cells in columns.items()}
        )
    else:
        frame = read_table(sheet.source).to_pandas(integer_object_nulls=True)  # or long identifiers become floats
        indexed = len(_index_names(frame))
        if min(edited, default=indexed) < indexed:
            raise InputError(f"the index of {sheet.source} can't be rewritten: choose other columns with --columns")
        for index in edited:
            frame.isetitem(index - indexed, pd.Series(columns[index], index=frame.index))
    frame.to_parquet(path)


def read_utf8(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this isn't UTF-8 text. Save the file as UTF-8.") from None


def _read_text(path: Path) -> Sheet:
    if path.stat().st_size > 20 * MOST_CELLS:
        raise InputError(f"{path} is over {20 * MOST_CELLS:,} bytes, the limit for a table: use .npy")
    text = read_utf8(path)
    marked, text = text.startswith("\ufeff"), text.removeprefix("\ufeff")
    if "\0" in text:
        raise InputError(f"{path} isn't UTF-8 text. Save the file as UTF-8.")
    separator = _separator(text[:200_000])
    if text.count(separator) + text.count("\n") > MOST_CELLS:
        raise InputError(f"{path} has over {MOST_CELLS:,} cells, the limit for a table: use .npy")
    if separator == " ":
        text = "".join(" ".join(line.split()) + "\n" for line in text.splitlines())
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=', "' in text, strict=True)
    rows, lines = [], []
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path}, line {lines[-1] + 1 if lines else 1}: {error}. Is a quote left open?") from None
    return Sheet(rows, lines, path, None, separator, "\r\n" if "\r\n" in text else "\n", marked)


def _separator(start: str) -> str:
    """The one that cuts most lines into one number of cells. A comma loses a tie, since it may be a decimal mark."""
    lines = [line[:100_000] for line in start.splitlines()[:500] if line.strip() and not line.startswith("#")]

    def lines_cut(separator: str) -> int:
        rows = [row for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
        whole = [row for row in rows if not any(cell.count('"') % 2 for cell in row)]
        return max(Counter(map(len, whole)).values(), default=0)

    if 3 * lines_cut(best := max("\t;|,", key=lines_cut)) > len(lines):
        return best
    words = Counter(len(line.split()) for line in lines if not any(map(str.isalpha, line.replace("e", ""))))
    return " " if words and words.most_common(1)[0][0] > 1 and 2 * words.total() >= len(lines) else ","


def _read_workbook(path: Path, tab: str | None) -> tuple[list[list[Any]], str]:
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        filled = [sheet.title for sheet in book.worksheets if any(any(v is not None for v in r) for r in sheet.values)]
        if tab not in filled and (tab is not None or len(filled) != 1):
            raise InputError(f"{path} has data in sheets {filled}: name one, as in {path.name}:SHEET")
        sheet, rows, cells = book[tab or filled[0]], [], 0
        sheet.reset_dimensions()  # Some programs store a wrong size.
        for row in sheet.values:
            rows.append(list(row))
            if (cells := cells + len(row)) > MOST_CELLS:
                raise InputError(f"{path} has over {MOST_CELLS:,} cells, the limit for a table: use .npy")
        _check_formulas(path, sheet.title, rows)
        return rows, sheet.title
    finally:
        book.close()


def _check_formulas(path: Path, tab: str, values: list[list[Any]]) -> None:
    """A formula that no spreadsheet has worked out yet would be read as a blank."""
    import openpyxl

    if not any(None in row for row in values):
        return
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        book[tab].reset_dimensions()
        worked = [
            (cell.coordinate, value is not None)
            for cells, row in zip(book[tab].iter_rows(), values, strict=False)
            for cell, value in zip(cells, row, strict=False)
            if cell.data_type == "f"
        ]
    if worked and not any(done for _, done in worked):
        raise InputError(f"{path}, cell {worked[0][0]}: this formula has no value yet. Open and save the file first.")


def _index_names(frame: Any) -> list[str]:
    """pandas stores a named index apart from the columns, but to a person it is one of them."""
    return [name for name in frame.index.names if name is not None and name not in frame.columns]


def _read_parquet(path: Path) -> list[list[Any]]:
    import pandas as pd
    from pyarrow.parquet import read_metadata

    size = read_metadata(path)
    if size.num_rows * size.num_columns > MOST_CELLS:
        raise InputError(f"{path} has over {MOST_CELLS:,} cells, the limit for a table: use .npy")
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(_index_names(frame)).astype(object)
    return [[str(name) for name in frame.columns], *frame.where(frame.notna(), None).to_numpy().tolist()]


def _with_formulas_disarmed(rows: list[list[Any]]) -> list[list[Any]]:
    """CSV can't mark a cell as text, so text that a spreadsheet would run gets the apostrophe that it understands."""

    def armed(cell: Any) -> bool:
        return isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") and not is_value(plain(cell)) and len(cell) > 1

    if not any(armed(cell) for row in rows for cell in row):
        return rows
    progress.note("Text that starts like a formula was given a leading apostrophe, so that it stays text.")
    return [[f"'{cell}" if armed(cell) else cell for cell in row] for row in rows]
