"""Opening a table, and writing one, in the format that a path's extension names."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from debolt import progress
from debolt.errors import InputError
from debolt.files.atomic import replacing
from debolt.files.tables import astronomy, cells, delimited, parquet, workbook
from debolt.files.tables.base import DRAW, Edits, Table
from debolt.files.tables.column import Reading, is_string
from debolt.files.tables.delimited import DelimitedTable, Style
from debolt.files.tables.layout import Grid
from debolt.files.text import suffix_of

SUFFIXES = (*delimited.SUFFIXES, *workbook.SUFFIXES, *parquet.SUFFIXES, *astronomy.SUFFIXES)


def is_table(path: Path) -> bool:
    compressible = suffix_of(path) in (*delimited.SUFFIXES, *astronomy.SUFFIXES)
    return compressible or path.suffix.lower() in SUFFIXES or parquet.is_partitioned(path)


def is_for_people(path: Path) -> bool:
    return suffix_of(path) in (*delimited.SUFFIXES, *workbook.SUFFIXES, ".ecsv")


def read(path: Path, part: str | None, reading: Reading) -> Table:
    suffix = suffix_of(path)
    if suffix in delimited.SUFFIXES and not path.is_dir():
        return DelimitedTable(path, reading)
    if suffix in workbook.SUFFIXES:
        return workbook.WorkbookTable(path, part, reading)
    if reading.transposed:
        raise InputError(f"--transpose is for text, workbooks and arrays, and {path} has named columns")
    return astronomy.read(path, part, reading) if suffix in astronomy.SUFFIXES else parquet.ParquetTable(path, reading)


def read_grid(path: Path, part: str | None) -> Grid:
    if suffix_of(path) in delimited.SUFFIXES:
        return delimited.read_grid(path)[0]
    if path.suffix.lower() not in workbook.SUFFIXES:
        raise InputError(f"{path} should be a table, as text or in a workbook")
    return workbook.read_grid(path, part)[0]


def check_writable(path: Path, table: Table, columns: list[int], copies: int | None) -> None:
    """Refuse, before any work, what can't be written. `copies` is the number of draws, if any."""
    if table.writes(path) and not copies:
        if fixed := next((f"{table.names[own]!r}: {why}" for own in columns if (why := table.why_fixed(own))), None):
            raise InputError(f"{path} can't have new values in the column {fixed}. Leave it out with --columns.")
    else:
        arrays = [table.cells(at).array for at in range(len(table.names))]
        check_new(path, table.names, arrays, len(table.above) + table.rows * (copies or 1))


def check_new(path: Path, names: list[str], columns: list[Any], rows: int) -> None:
    if (suffix := suffix_of(path)) in workbook.SUFFIXES:
        workbook.check_writable(path, rows, columns)
    elif suffix not in delimited.SUFFIXES and len(set(names)) < len(names):
        raise InputError(f"{path} needs every column to have its own name")
    if suffix in astronomy.SUFFIXES:
        astronomy.check_installed(path)
        texts = [pa.array(names), *filter(is_string, columns)]
        if suffix != ".ecsv" and (
            len(names) > 999 or any(pc.all(pc.string_is_ascii(own)).as_py() is False for own in texts)
        ):
            raise InputError(f"FITS holds only ASCII text and 999 columns, so {path} can't be written: use .ecsv")


def write(path: Path, table: Table, edits: Edits, alone: bool = False) -> None:
    """`alone` leaves out a workbook's other sheets, and any totals."""
    if table.writes(path) and not (alone and (isinstance(table, workbook.WorkbookTable) or any(map(any, table.below)))):
        with replacing(path) as draft:
            table.write(draft, edits)
    else:
        _write_like(path, table, table.names, _converted(path, table, edits), table.above, [] if alone else table.below)


def write_draws(path: Path, table: Table, draws: Iterable[Edits]) -> None:
    """The table's rows once for each set of edits, numbered in a last column."""
    each = [[*_converted(path, table, own), pa.repeat(at, table.rows)] for at, own in enumerate(draws, 1)]
    whole = pa.concat_tables(
        [pa.table(own, [*map(str, range(len(own)))]) for own in each], promote_options="permissive"
    )
    names = [*table.names, DRAW]
    _write_like(path, table, names, [own.combine_chunks() for own in whole.columns], [names] * table.has_header, [])


def write_new(path: Path, names: list[str] | None, columns: list[Any]) -> None:
    _write_like(path, None, names or [str(at + 1) for at in range(len(columns))], columns, [names] if names else [], [])


def _converted(path: Path, table: Table, edits: Edits) -> list[Any]:
    if isinstance(table, DelimitedTable) and suffix_of(path) in delimited.SUFFIXES:
        return [edits.get(at, table.cells(at).array) for at in range(len(table.names))]
    return [table.typed(at, edits) for at in range(len(table.names))]


def _write_like(path: Path, table: Table | None, names: list[str], columns: list[Any], above: Any, below: Any) -> None:
    check_new(path, names, columns, len(above) + len(columns[0]))
    with replacing(path) as draft:
        if (suffix := suffix_of(path)) in workbook.SUFFIXES:
            workbook.write(draft, above, columns, below)
        elif suffix not in delimited.SUFFIXES:
            (astronomy if suffix in astronomy.SUFFIXES else parquet).write(draft, names, columns)
        else:
            style = Style(" " if suffix == ".dat" else ",").for_name(path, "")
            if isinstance(table, DelimitedTable):
                style = replace(table.style.for_name(path, table.suffix), quoted=frozenset())
            else:
                columns = [*map(_disarmed, columns)]
                above, below = (
                    [_disarmed(pa.array([*map(str, row)])).to_pylist() for row in own] for own in (above, below)
                )
            others = [
                (at, delimited.as_line(row, style)) for at, own in ((0, above), (len(columns[0]), below)) for row in own
            ]
            delimited.write(draft, style, columns, others)


def _disarmed(column: Any) -> Any:
    """Text files can't mark a cell as text, so text that a spreadsheet would run gets the apostrophe that it knows."""
    suspects = (
        column.filter(pc.match_substring_regex(column, r"(?s)^[=+\-@\t\r].")).unique() if is_string(column) else []
    )
    if not (armed := [own for own in map(str, suspects) if not cells.is_value(cells.plain(own)) and own != "--"]):
        return column
    progress.note("Text that starts like a formula was given a leading apostrophe, so that it stays text.")
    return pc.if_else(pc.is_in(column, pa.array(armed, column.type)), pc.utf8_replace_slice(column, 0, 0, "'"), column)
