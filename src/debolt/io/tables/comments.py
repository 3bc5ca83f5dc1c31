"""Telling a text table's comments from its rows whose first cell starts with #."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables import cells
from debolt.io.tables.separators import sample_of, split_line
from debolt.runtime import progress
from debolt.runtime.arrays import Array

_EXCEL_ERROR = r"^#(N/A|NA\b|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_QUOTED = r'"(?:[^"]|"")*"'
_PLAIN_NUMBER = r"^\s*[+-]?[\d.]+\s*$"
_MAX_COMPARED = 5  # A few columns of numbers are enough to tell prose from a row.


def marked_lines(lines: pa.Array) -> Array:
    """Return a mask of the lines that start with #, other than with a spreadsheet's error value."""
    is_marked = np.asarray(pc.starts_with(lines, "#"))
    if not is_marked.any():
        return is_marked
    return is_marked & ~np.asarray(pc.match_substring_regex(lines, _EXCEL_ERROR))


def lines_with_shape(lines: pa.Array, is_marked: Array) -> pa.Array:
    """Return the lines that show the table's separator and width: the unmarked ones, if they are more than a header."""
    if not is_marked.any():
        return lines
    unmarked = pc.filter(lines, ~is_marked)
    if np.count_nonzero(_has_text(unmarked[:1000])) > 1:
        return unmarked
    is_below_header = np.cumsum(~is_marked & _has_text(lines)) > 0
    if not is_below_header.any():
        return lines.filter(pc.match_substring_regex(lines, r"^#\w"))
    is_label = np.asarray(pc.match_substring_regex(lines, r"^#\w|[,;\t|]"))
    return pc.filter(lines, ~is_marked | (is_below_header & is_label))


def find_comments(lines: pa.Array, is_marked: Array, separator: str, width: int) -> Array:
    """Return a mask of the marked lines that are comments.

    A marked line is a row if it has the table's shape: as many cells, and no words in the columns of numbers. Where
    the first column holds numbers too, such a line is a row that was commented out.
    """
    if not is_marked.any():
        return is_marked
    rows = _unmarked_rows(pc.filter(lines, ~is_marked), separator, width)
    numeric_columns = _numeric_columns(rows)
    marked = np.flatnonzero(is_marked)
    has_shape = _has_shape(lines.take(marked), separator, width, numeric_columns)
    if rows:
        first_unmarked = int(np.argmax(~is_marked & _has_text(lines)))
        is_leading = marked < first_unmarked
        if _starts_with_data(rows[0], numeric_columns):
            has_shape[is_leading] &= np.asarray(pc.match_substring_regex(lines.take(marked[is_leading]), r"^#\w"))
        else:
            has_shape[is_leading] = False

    is_comment = is_marked.copy()
    if 0 not in numeric_columns:
        is_comment[marked[has_shape]] = False
    is_comment &= ~_starts_inside_quotes(lines, is_comment)
    commented_out = marked[has_shape & is_comment[marked]]
    if len(commented_out) and width > 1:
        first_line = commented_out[0] + 1
        progress.note(f"Rows commented out with # aren't data: {len(commented_out):,}, from line {first_line}.")
    return is_comment


def comment_cells(line: str, separator: str) -> list[str]:
    """Split a comment as a header would be split. A lone # is a column's name."""
    if not re.match(r"#[,;\t|]", line):
        line = line.lstrip("# ")
    return split_line(line, separator)


def _has_text(lines: pa.Array) -> Array:
    return np.asarray(pc.not_equal(pc.utf8_trim_whitespace(lines), ""))


def _unmarked_rows(lines: pa.Array, separator: str, width: int) -> list[list[str]]:
    """Split a sample of the lines into plain cells, and keep those that are as wide as the table."""
    rows = []
    for line in sample_of(lines)[:50]:
        row = split_line(line, separator)
        if len(row) == width:
            rows.append([cells.plain(cell) for cell in row[:100]])
    return rows


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Judge by the rows below the first, which may be a header. If it is alone, a y or a t in it is a name."""
    body = rows[1:]
    if len(rows) == 1 and cells.WORDS.keys().isdisjoint(rows[0]):
        body = rows
    numeric_columns = []
    for column, texts in enumerate(zip(*body, strict=True)):
        if cells.are_mostly_values(texts):
            numeric_columns.append(column)
    return numeric_columns[:_MAX_COMPARED]


def _is_word(text: str) -> bool:
    return text not in cells.BLANKS and not cells.is_value(text)


def _starts_with_data(first_row: list[str], numeric_columns: list[int]) -> bool:
    """Return whether the first unmarked row is clearly no header, so that rows may stand above it."""
    return bool(numeric_columns) and not any(_is_word(first_row[column]) for column in numeric_columns)


def _has_shape(lines: pa.Array, separator: str, width: int, numeric_columns: list[int]) -> Array:
    """Return a mask of the marked lines that have `width` cells, and words in under half of the numeric columns."""
    unquoted = pc.replace_substring_regex(lines, _QUOTED, "0")
    if separator == " ":
        rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(unquoted))
    else:
        rows = pc.split_pattern(unquoted, separator)
    has_shape = np.asarray(pc.list_value_length(rows)) == width
    if separator == " " or width == 1:
        # Prose has these shapes by chance, so the space after the mark decides.
        has_shape &= np.asarray(pc.match_substring_regex(lines, r"^#+[^#\s]"))

    compared = [column for column in numeric_columns if column > 0]
    if compared and has_shape.any():
        rows = pc.filter(rows, has_shape)
        word_counts = sum(_word_mask(pc.list_element(rows, column)).astype(int) for column in compared)
        has_shape[has_shape] = 2 * word_counts < len(compared)

    # A quoted cell that runs on to the next line hides how many cells the row has.
    runs_on = pc.match_substring_regex(unquoted, f'^#\\w[^"]*[{separator}]"')
    return has_shape | (np.asarray(runs_on) & (separator != " "))


def _word_mask(texts: pa.Array) -> Array:
    candidates = texts.filter(pc.invert(pc.match_substring_regex(texts, _PLAIN_NUMBER))).unique()
    words = [text for text in candidates.to_pylist() if _is_word(cells.plain(text))]
    return np.asarray(pc.is_in(texts, pa.array(words, texts.type)))


def _starts_inside_quotes(lines: pa.Array, is_comment: Array) -> Array:
    """Return a mask of the lines that carry on a quoted cell. A quote in a comment opens nothing."""
    has_odd_quotes = np.asarray(pc.count_substring(lines, '"')) % 2 == 1
    toggles = np.zeros(len(lines), int)
    is_open = False
    for line in np.flatnonzero(has_odd_quotes):
        if is_open or not is_comment[line]:
            toggles[line] = 1
            is_open = not is_open
    return (np.cumsum(toggles) - toggles) % 2 == 1
