"""Opening a table, and writing one, in the format that a path's extension names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.files.atomic import replacing
from debolt.io.files.text import suffix_of
from debolt.io.tables import astronomy, cells, delimited, parquet, survey_files, surveys, workbook
from debolt.io.tables.base import DRAW, Edits, Table
from debolt.io.tables.column import Reading, is_string
from debolt.io.tables.delimited import DelimitedTable, Style
from debolt.io.tables.fits import FitsTable
from debolt.io.tables.layout import Grid
from debolt.io.tables.metadata import ColumnMetadata, Contents, Omissions, TypedTable
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

SUFFIXES = (*delimited.SUFFIXES, *workbook.SUFFIXES, *parquet.SUFFIXES, *astronomy.SUFFIXES, *surveys.SUFFIXES)

_COMPRESSIBLE_SUFFIXES = (*delimited.SUFFIXES, *astronomy.SUFFIXES)
_GRID_SUFFIXES = (*delimited.SUFFIXES, *workbook.SUFFIXES)

Lines = list[list[object]]  # the rows above or below a table's data, such as titles, its header and totals


def is_table(path: Path) -> bool:
    """Say whether a path names a table, by its extension or by the files in it."""
    if suffix_of(path) in _COMPRESSIBLE_SUFFIXES or path.suffix.lower() in SUFFIXES:
        return True
    return parquet.is_partitioned(path)


def is_for_people(path: Path) -> bool:
    """Say whether people will read this format's numbers, so that new ones are better rounded."""
    return suffix_of(path) in (*_GRID_SUFFIXES, ".ecsv")


def read(path: Path, part: str | None, reading: Reading) -> Table:
    """Open a table. `part` names a workbook's sheet or a FITS file's extension."""
    suffix = suffix_of(path)
    if suffix in delimited.SUFFIXES and not path.is_dir():
        return DelimitedTable(path, reading)
    if suffix in workbook.SUFFIXES:
        return workbook.WorkbookTable(path, part, reading)
    if reading.transposed:
        raise InputError(f"{option('transpose')} is for text, workbooks and arrays, and {path} has named columns")
    if suffix in astronomy.FITS_SUFFIXES:
        return FitsTable(path, part, reading)
    if suffix in astronomy.SUFFIXES:
        return astronomy.read_ecsv(path, reading)
    if suffix in surveys.SUFFIXES:
        return surveys.SurveyTable(path, reading)
    return parquet.ParquetTable(path, reading)


def read_grid(path: Path, part: str | None) -> Grid:
    """Read the cells of a text file or a workbook, without looking for a header."""
    if suffix_of(path) in delimited.SUFFIXES:
        return delimited.read_grid(path)[0]
    if path.suffix.lower() not in workbook.SUFFIXES:
        raise InputError(f"{path} should be a table, as text or in a workbook")
    return workbook.read_grid(path, part)[0]


def check_writable(path: Path, table: Table, columns: list[int], copies: int | None) -> None:
    """Refuse, before any work, what can't be written. `copies` is the number of draws, if any."""
    if copies or not table.writes(path):
        arrays = [table.cells(column).array for column in range(len(table.names))]
        check_new(path, table.names, arrays, len(table.above) + table.rows * (copies or 1))
        return
    for column in columns:
        reason = table.why_fixed(column)
        if reason:
            raise InputError(
                f"{path} can't have new values in the column {table.names[column]!r}: {reason}. "
                f"Leave it out with {option('columns')}."
            )
    # These write several formats, and not all of those hold what the table has.
    if isinstance(table, astronomy.AstropyTable | surveys.SurveyTable):
        check_new(path, table.names, _converted(path, table, {}), table.rows)


def check_new(path: Path, names: list[str], columns: list[pa.Array], rows: int) -> None:
    """Refuse a new file whose format can't hold these columns."""
    suffix = suffix_of(path)
    if suffix in workbook.SUFFIXES:
        workbook.check_writable(path, rows, columns)
    if suffix not in _GRID_SUFFIXES and len(set(names)) < len(names):
        raise InputError(f"{path} needs every column to have its own name")
    if suffix in astronomy.SUFFIXES:
        astronomy.check_writable(path, names, columns)
    if suffix in surveys.SUFFIXES:
        survey_files.check_writable(path, names)


def write(path: Path, table: Table, edits: Edits, alone: bool = False) -> None:
    """Write a table with new values. `alone` leaves out a workbook's other sheets, and any totals."""
    has_surroundings = isinstance(table, workbook.WorkbookTable) or _has_cells(table.below)
    if table.writes(path) and not (alone and has_surroundings):
        with replacing(path) as draft:
            table.write(draft, edits)
        return
    below = table.below
    if alone:
        below = []
    contents = _contents(table, _converted(path, table, edits))
    _write_contents(path, contents, table.above, below, _conversion_losses(table, edits), _style(path, table))


def write_draws(path: Path, table: Table, draws: Iterable[Edits]) -> None:
    """Write the table's rows once for each set of edits, numbered in a last column."""
    if isinstance(table, surveys.SurveyTable) and table.writes(path):
        with replacing(path) as draft:
            table.write_draws(draft, draws)
        return

    copies = []
    edits: Edits = {}
    for number, edits in enumerate(draws, 1):
        columns = [*_converted(path, table, edits), pa.repeat(number, table.rows)]
        # The columns are numbered, since a text file's names may repeat.
        copies.append(pa.table(columns, [str(index) for index in range(len(columns))]))
    stacked = pa.concat_tables(copies, promote_options="permissive")
    contents = _contents(table, [column.combine_chunks() for column in stacked.columns])
    contents = replace(contents, names=[*table.names, DRAW], metadata=[*contents.metadata, ColumnMetadata()])
    above: Lines = []
    if table.has_header:
        above.append(list(contents.names))
    _write_contents(path, contents, above, [], _conversion_losses(table, edits), _style(path, table))


def write_new(path: Path, names: list[str] | None, columns: list[pa.Array], from_text: bool = False) -> None:
    """Write columns that came from no table. Without `names`, they are numbered where a format needs names.

    Labels that are `from_text` go into a text file as they stood in the other.
    """
    above: Lines = []
    if names:
        above.append(list(names))
    else:
        names = [str(index + 1) for index in range(len(columns))]
    contents = Contents(names, columns, [ColumnMetadata()] * len(columns))
    _write_contents(path, contents, above, [], Omissions(), _default_style(path) if from_text else None)


def _has_cells(lines: Lines) -> bool:
    return any(any(line) for line in lines)


def _converted(path: Path, table: Table, edits: Edits) -> list[pa.Array]:
    """Return the table's columns with their edits. From text to text, every cell keeps its spelling."""
    columns = range(len(table.names))
    if isinstance(table, DelimitedTable) and suffix_of(path) in delimited.SUFFIXES:
        return [edits.get(column, table.cells(column).array) for column in columns]
    return [table.typed(column, edits) for column in columns]


def _contents(table: Table, columns: list[pa.Array]) -> Contents:
    if not isinstance(table, TypedTable):
        return Contents(table.names, columns, [ColumnMetadata()] * len(table.names))
    metadata = []
    for index in range(len(table.names)):
        column_metadata = table.column_metadata(index)
        # A column of labels may now hold probabilities or spreads.
        if is_string(table.cells(index).array) and not is_string(columns[index]):
            column_metadata = replace(column_metadata, value_labels={})
        metadata.append(column_metadata)
    return Contents(table.names, columns, metadata, table.keywords())


def _conversion_losses(table: Table, edits: Edits) -> Omissions:
    losses = Omissions()
    if isinstance(table, TypedTable):
        table.add_conversion_losses(losses, edits)
    if isinstance(table, workbook.WorkbookTable):
        losses.add("any formulas, formatting and other sheets")
    if isinstance(table, DelimitedTable):
        # NumPy writes a table's header as a comment.
        comments = [comment for comment in table.stored.comments.values() if comment != table.names]
        if comments:
            losses.add("comments")
    return losses


def _style(path: Path, table: Table) -> Style | None:
    """Return the style of a text file, as this output would have it, or None if the table isn't from one."""
    if not isinstance(table, DelimitedTable):
        return None
    return replace(table.style.for_name(path, table.suffix), quoted=frozenset())


def _default_style(path: Path) -> Style:
    if suffix_of(path) == ".dat":
        return Style(" ")
    return Style().for_name(path, "")


def _write_contents(
    path: Path, contents: Contents, above: Lines, below: Lines, losses: Omissions, style: Style | None
) -> None:
    check_new(path, contents.names, contents.columns, len(above) + len(contents.columns[0]))
    suffix = suffix_of(path)
    if suffix in _GRID_SUFFIXES:
        losses.add_metadata(contents)
    elif _has_cells(below) or sum(any(line) for line in above) > 1:
        losses.add("the lines above and below the data, but for its header")

    with replacing(path) as draft:
        if suffix in workbook.SUFFIXES:
            workbook.write(draft, above, contents.columns, below)
        elif suffix in delimited.SUFFIXES:
            _write_text(draft, contents.columns, above, below, style)
        elif suffix in astronomy.SUFFIXES:
            astronomy.write(draft, contents, losses)
        elif suffix in surveys.SUFFIXES:
            surveys.write(draft, contents, losses)
        else:
            parquet.write(draft, contents)
    losses.report(path)


def _write_text(path: Path, columns: list[pa.Array], above: Lines, below: Lines, style: Style | None) -> None:
    """Write a text file, in the `style` of the one that the table came from if it came from one."""
    if style is None:
        style = _default_style(path)
        columns = [_disarmed(column) for column in columns]
        above = [_disarmed_line(line) for line in above]
        below = [_disarmed_line(line) for line in below]
    other_lines = [(0, delimited.as_line(line, style)) for line in above]
    other_lines += [(len(columns[0]), delimited.as_line(line, style)) for line in below]
    delimited.write(path, style, columns, other_lines)


def _disarmed_line(line: Sequence[object]) -> list[object]:
    return _disarmed(pa.array([str(cell) for cell in line], pa.string())).to_pylist()


def _disarmed(column: pa.Array) -> pa.Array:
    """Text files can't mark a cell as text, so text that a spreadsheet would run gets the apostrophe that it knows."""
    if not is_string(column):
        return column
    suspects = column.filter(pc.match_substring_regex(column, r"(?s)^[=+\-@\t\r].")).unique().to_pylist()
    formulas = [text for text in suspects if not cells.is_value(cells.plain(text)) and text != "--"]
    if not formulas:
        return column
    progress.note("Text that starts like a formula was given a leading apostrophe, so that it stays text.")
    is_formula = pc.is_in(column, pa.array(formulas, column.type))
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
