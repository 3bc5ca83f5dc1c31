"""Tables as text, with their columns parted by commas, tabs, semicolons, bars or spaces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.files.text import Encoding, read_text, suffix_of, write_text
from debolt.io.tables import comments, parsing, quoting, separators
from debolt.io.tables.base import Edits, check_size
from debolt.io.tables.column import Reading, as_array
from debolt.io.tables.grid import GridTable
from debolt.io.tables.layout import Grid
from debolt.runtime.arrays import Array, blocks

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

_CELLS_A_PIECE = 2**19  # A few megabytes of text are made at a time.
_ROWS_SAMPLED = 20  # These show which columns a program always quotes.
_CHARACTERS_SAMPLED = 100_000  # These show how lines end.


@dataclass(frozen=True)
class Style:
    """How a text table is written. `quoted` has the columns whose every cell is in quotes."""

    separator: str = ","
    newline: str = "\n"
    encoding: Encoding = field(default_factory=Encoding)
    quoted: frozenset[int] = frozenset()

    def for_name(self, path: Path, source: str) -> "Style":
        """Return the style with the separator that `path` promises, for a table that had the suffix `source`."""
        suffix = suffix_of(path)
        if suffix == ".tsv":
            return replace(self, separator="\t")
        if suffix == ".csv" and source != ".csv" and self.separator in ("\t", " "):
            return replace(self, separator=",")
        return self


class DelimitedTable(GridTable):
    """A text file's table. It is written back in the same style, with every line that isn't data as it came."""

    def __init__(self, path: Path, reading: Reading) -> None:
        grid, style, lines = read_grid(path)
        self.separator = style.separator
        self.suffix = suffix_of(path)
        super().__init__(grid, reading)

        data_rows = self.body
        if self.turned is not None:
            data_rows = self.turned
        self._other_lines = _other_lines(grid, data_rows, lines)
        first_lines = lines.take(grid.lines[data_rows[:_ROWS_SAMPLED]] - 1).to_pylist()
        self.style = replace(style, quoted=quoting.always_quoted_columns(first_lines, self.separator))

    def writes(self, path: Path) -> bool:
        """Return whether `path` names a text table that may have this one's separator."""
        return suffix_of(path) in SUFFIXES and self.style.for_name(path, self.suffix) == self.style

    def write(self, path: Path, edits: Edits) -> None:
        """Write the file again, with these edits."""
        write(path, self.style, self.as_stored(edits), self._other_lines)


def read_grid(path: Path) -> tuple[Grid, Style, pa.Array]:
    """Return a text file's cells, its style, and its lines."""
    lines, newline, encoding = _read_lines(path)
    is_marked = comments.marked_lines(lines)
    sample = separators.sample_of(comments.lines_with_shape(lines, is_marked))
    separator, width = separators.find_separator(sample)
    is_comment = comments.find_comments(lines, is_marked, separator, width)

    line_numbers = np.flatnonzero(~is_comment) + 1
    check_size(path, len(line_numbers), width)
    table_lines = lines
    if is_comment.any():
        table_lines = pc.filter(lines, ~is_comment)
    rows = parsing.parse(path, table_lines, line_numbers, separator, width)

    comment_cells = {}
    for index in np.flatnonzero(is_comment).tolist():
        comment_cells[index + 1] = comments.comment_cells(lines[index].as_py(), separator)
    grid = Grid(str(path), rows.columns, rows.lines, rows.widths, comment_cells)
    return grid, Style(separator, newline, encoding), lines


def write(path: Path, style: Style, columns: list[pa.Array], others: list[tuple[int, str]]) -> None:
    """Write columns as text, among `others`: lines that aren't data, each with how many rows are before it."""
    pieces = _pieces(style, columns, others)
    if style.newline == "\r":
        pieces = (piece.replace("\n", "\r") for piece in pieces)
    write_text(path, pieces, style.encoding)


def as_line(cells: Sequence[object], style: Style) -> str:
    """Return one row as a line, with quotes only where they are needed."""
    columns = [as_array([cell]) for cell in cells]
    return quoting.join_cells(columns, style.separator)[0].as_py()


def _read_lines(path: Path) -> tuple[pa.Array, str, Encoding]:
    """Return a file's lines, how they end, and its encoding. A line keeps the carriage return before its line feed."""
    text, encoding = read_text(path)
    newline = _newline_of(text)
    if newline == "\r":
        text = text.replace("\r", "\n")
    content = pa.array([text.removesuffix("\n")])
    del text  # A large file would be in memory three times.
    return pc.split_pattern(content, "\n").flatten(), newline, encoding


def _newline_of(text: str) -> str:
    if "\r\n" in text[:_CHARACTERS_SAMPLED]:
        return "\r\n"
    has_inner_line_feed = 0 <= text.find("\n") < len(text) - 1
    if not has_inner_line_feed and "\r" in text:
        return "\r"
    return "\n"


def _other_lines(grid: Grid, data_rows: Array, lines: pa.Array) -> list[tuple[int, str]]:
    """Return the text of each comment and each row that isn't data, with how many rows of data are before it."""
    row_starts = grid.lines - 1
    comment_starts = np.array(list(grid.comments), int) - 1
    starts = np.union1d(comment_starts, np.delete(row_starts, data_rows))
    boundaries = np.union1d(np.append(row_starts, len(lines)), comment_starts)
    stops = boundaries[np.searchsorted(boundaries, starts) + 1]
    rows_before = np.searchsorted(row_starts[data_rows], starts)

    others = []
    for row_count, start, stop in zip(rows_before.tolist(), starts, stops, strict=True):
        text = "\n".join(lines[start:stop].to_pylist())
        others.append((row_count, text.removesuffix("\r")))
    return others


def _pieces(style: Style, columns: list[pa.Array], others: list[tuple[int, str]]) -> Iterator[str]:
    start = 0
    for stop, line in others:
        yield from _row_pieces(style, columns, start, stop)
        yield line + style.newline
        start = stop
    yield from _row_pieces(style, columns, start, len(columns[0]))


def _row_pieces(style: Style, columns: list[pa.Array], start: int, stop: int) -> Iterator[str]:
    for block in blocks(stop - start, _CELLS_A_PIECE // len(columns)):
        cells = [column[start + block.start : start + block.stop] for column in columns]
        lines = quoting.join_cells(cells, style.separator, style.quoted)
        yield style.newline.join(lines.to_pylist()) + style.newline
