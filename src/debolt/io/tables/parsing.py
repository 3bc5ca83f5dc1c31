"""Parsing the lines of a text table into columns, with the titles and notes that have other numbers of cells."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from debolt.io.tables.column import as_array
from debolt.io.tables.separators import WORD
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_BLOCK_BYTES = 2**24  # Arrow refuses a row that is longer than a block.
_MAX_RAGGED_CHARACTERS = 100_000  # The csv module refuses a cell that is much longer.
_LINES_SAMPLED = 50  # These show whether a file puts a space before its quotes.


@dataclass(frozen=True)
class Rows:
    """A file's rows, some of which may run over several lines.

    Attributes
    ----------
    columns : list of pyarrow.Array
        Their cells, as text.
    lines : array of shape (rows,)
        The number of the line on which each starts.
    widths : array of shape (rows,)
        How many cells each has.
    """

    columns: list[pa.Array]
    lines: Array
    widths: Array


def parse(path: Path, lines: pa.Array, line_numbers: Array, separator: str, width: int) -> Rows:
    """Parse lines into `width` columns. A row with another number of cells is padded or cut to fit."""
    if not len(lines):
        raise InputError(f"{path} has no rows of data")
    lines = _without_padding(lines, separator)
    columns, ragged = _read_columns(path, lines, separator, width)

    row_count = len(columns[0]) + len(ragged)
    regular_rows = np.delete(np.arange(row_count), list(ragged))
    spans = _line_spans(columns, regular_rows, ragged, len(lines))
    starts = spans.cumsum() - spans
    last_is_unclosed = ragged.get(row_count - 1, "").count('"') % 2 == 1 and spans[-1] > 1
    if spans.sum() != len(lines) or last_is_unclosed:
        line = line_numbers[min(starts[-1], len(lines) - 1)]
        raise InputError(f"{path}, line {line}: the lines don't end where the rows do. Is a quote left open?")

    widths = np.full(row_count, width)
    if ragged:
        ragged_cells = [_split_ragged(text, separator, width) for text in ragged.values()]
        widths[list(ragged)] = list(map(len, ragged_cells))
        columns = _with_rows(columns, ragged_cells, np.append(regular_rows, list(ragged)).argsort())
    is_bare_line = np.asarray(pc.equal(pc.ascii_trim(lines, " \r"), ""))
    widths[is_bare_line[starts]] = 0
    return Rows([as_array(column) for column in columns], line_numbers[starts], widths)


def _without_padding(lines: pa.Array, separator: str) -> pa.Array:
    """Remove the spaces that Arrow would take for empty cells, or that would hide a quote from it."""
    if separator == " ":
        return pc.replace_substring_regex(pc.utf8_trim_whitespace(lines), rf"({WORD})\s+", r"\1 ")
    start = "".join(lines[:_LINES_SAMPLED].to_pylist())
    if f'{separator} "' in start and f'{separator}"' not in start:
        return pc.replace_substring(lines, f'{separator} "', f'{separator}"')
    return lines


def _read_columns(
    path: Path, lines: pa.Array, separator: str, width: int
) -> tuple[list[pa.ChunkedArray], dict[int, str]]:
    """Return the columns of the rows that have `width` cells, and the text of each other row by its index."""
    ragged = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    # The buffer of these strings is the text of the table, so nothing more is copied.
    ended_lines = pc.binary_join_element_wise(lines, "", "\n")
    byte_count = pc.sum(pc.binary_length(ended_lines)).as_py()
    names = [str(column) for column in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(ended_lines.buffers()[2][:byte_count]),
            # With threads, Arrow doesn't know the numbers of the rows that it sets aside.
            arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"can't read {path}: {error}. Is a quote left open?") from None
    return table.columns, ragged


def _line_spans(columns: list[pa.ChunkedArray], regular_rows: Array, ragged: dict[int, str], line_count: int) -> Array:
    """Return how many lines each row takes."""
    row_count = len(regular_rows) + len(ragged)
    spans = np.ones(row_count, int)
    # A quote that is left open on the last line takes in its line feed, and leaves the count of rows right.
    last_may_be_open = row_count - 1 in ragged or pc.any(pc.ends_with(columns[-1][-1:], "\n")).as_py()
    if row_count == line_count and not last_may_be_open:
        return spans
    for column in columns:
        spans[regular_rows] += np.asarray(pc.count_substring(column, "\n"))
    for row, text in ragged.items():
        spans[row] += text.count("\n")
    return spans


def _split_ragged(text: str, separator: str, width: int) -> list[str]:
    """Split a title, a note, or a row that has cells to spare, which are dropped if they are empty."""
    line = text[:_MAX_RAGGED_CHARACTERS].replace("\r", " ").replace("\n", " ")
    cells = next(csv.reader([line], delimiter=separator), [])
    if any(map(str.strip, cells[width:])):
        return cells
    return cells[:width]


def _with_rows(columns: list[pa.ChunkedArray], rows: list[list[str]], order: Array) -> list[pa.ChunkedArray]:
    """Append rows, padded or cut to the columns, and then put all of them in this order."""
    padded_rows = [row + [""] * (len(columns) - len(row)) for row in rows]
    merged = []
    for index, column in enumerate(columns):
        extra_cells = pa.array([row[index] for row in padded_rows], pa.string())
        merged.append(pa.chunked_array([*column.chunks, extra_cells]).take(order))
    return merged
