"""Which rows of a grid are its header and its data, among titles, units, totals and empty rows."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.axes import FirstRow
from debolt.io.tables.cells import BLANKS, WORDS, are_mostly_values, is_value, number, plain
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_MAX_HEADINGS = 4  # Groups, names, descriptions and units.
_WITHHELD = re.compile(r"[*#†‡…._:~]+")  # These stand for withheld values, and are no units.
_UNIT_SYMBOLS = "$€£¥₹%°"
_SUMMARY = re.compile(r"((grand )?(totals?|sum)|(?P<mean>mean|average)):?")

# The sample of rows is read in Python, so a wide table gets a short one.
_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = (5, 50)
_LABELS_SEARCHED = 500  # A category that is common enough to matter turns up among this many rows.
_MIN_REPEATS = 4  # Where labels come this often on average, one that never comes again is a surprise.
_LARGEST_COMPARED = 1e100  # Larger numbers could overflow in the comparisons.


@dataclass(frozen=True)
class Grid:
    """Every row of a file, as text.

    Attributes
    ----------
    source : str
        What to call it in a message.
    columns : list of pyarrow.Array
        The cells.
    lines : array of shape (rows,)
        Each row's line number.
    widths : array of shape (rows,)
        Each row's number of cells, which is 0 for a line with nothing on it, not even a separator.
    comments : dict
        The cells of each comment, by its line number.
    """

    source: str
    columns: list[pa.Array]
    lines: Array
    widths: Array
    comments: dict[int, list[str]] = field(default_factory=dict)

    def row(self, index: int) -> list[str]:
        """Return a row's cells."""
        return [column[int(index)].as_py() for column in self.columns]

    def filled(self) -> Array:
        """Return the indices of the rows that have anything in them."""
        rows = np.arange(len(self.lines))
        empty_rows = rows
        for column in self.columns:
            if not len(empty_rows):
                break
            texts = pc.utf8_trim_whitespace(column.take(empty_rows))
            empty_rows = empty_rows[np.asarray(pc.equal(texts, ""))]
        return np.delete(rows, empty_rows)


def layout_of(grid: Grid, has_header: bool | None) -> tuple[list[str], Array]:
    """Return the columns' names, if there are any, and the indices of the rows of data.

    `has_header` is what the user says, or None to find it from the grid.
    """
    header, top, body = _filled_layout(grid, has_header)
    return header, _with_empty_rows(grid, top, body)


def filled_body(grid: Grid) -> Array:
    """Return the rows between the titles and the totals that have anything in them, whether names or data."""
    _, _, body = _filled_layout(grid, has_header=False)
    return body


def _with_empty_rows(grid: Grid, top: int, body: Array) -> Array:
    """Add to `body` the empty rows, from `top` on, that are observations with every value missing.

    They are those that have the table's shape and stand above its last row. Spreadsheets pad the end of a file with
    empty rows, so those at the end count only if the table has as many among its data.
    """
    if len(body) == len(grid.lines) - top:
        return body
    is_empty = np.ones(len(grid.lines), bool)
    is_empty[grid.filled()] = False
    width = len(grid.columns)
    has_shape = grid.widths == width
    is_double_spaced = len(body) > 2 and (np.diff(body) > 1).all()
    end = body[-1] + 1

    # With one column, a missing value leaves nothing on its line.
    is_row = is_empty & (has_shape | (width == 1 and not is_double_spaced))
    inner = top + np.flatnonzero(is_row[top:end])
    trailing = end + np.flatnonzero(has_shape[end:] & is_empty[end:].all())
    if width > 1 and len(trailing) > len(inner):
        progress.note(f"The empty rows after line {grid.lines[body[-1]]} are taken for padding, and aren't imputed.")
        trailing = trailing[:0]
    empty_rows = np.concatenate([inner, trailing])
    if len(empty_rows):
        first_line = grid.lines[empty_rows[0]]
        progress.note(f"Empty rows count as missing values: {len(empty_rows):,}, from line {first_line}.")
    return np.sort(np.concatenate([body, empty_rows]))


def _filled_layout(grid: Grid, has_header: bool | None) -> tuple[list[str], int, Array]:
    """Return the header, the first row that may be data, and the rows of data that have anything in them."""
    finder = _Finder(grid)
    rows = finder.below_titles()
    header: list[str] = []
    heading_count = 0
    if len(rows) and has_header is not False:
        header, heading_count = finder.header(rows, is_required=bool(has_header))
    body = finder.above_footers(rows[heading_count:])
    _check_body(grid, body)
    top = body[0]
    if heading_count:
        top = rows[heading_count - 1] + 1
    return [name.strip() for name in header], int(top), body


def _check_body(grid: Grid, body: Array) -> None:
    if not len(body):
        raise InputError(f"{grid.source} has no rows of data")
    width = len(grid.columns)
    ragged_rows = body[grid.widths[body] != width]
    if len(ragged_rows):
        row = ragged_rows[0]
        problem = f"{grid.widths[row]} cells, where most lines have {width}"
        raise InputError(f"{grid.source}, line {grid.lines[row]}: {problem}")


class _Finder:
    """Judges rows by the columns that hold values further down: a header has text above those."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._width = len(grid.columns)
        self._filled = grid.filled()
        sample_size = int(np.clip(_SAMPLE_CELLS // self._width, *_SAMPLE_ROWS))
        sampled_rows = self._filled[len(self._filled) // 2 :][:sample_size]
        self._samples = [_plain_cells(column, sampled_rows) for column in grid.columns]
        self._value_columns = [column for column, texts in enumerate(self._samples) if are_mostly_values(texts)]

    def below_titles(self) -> Array:
        """Return the rows that have anything in them, from the first that isn't a title."""
        start = 0
        while start < len(self._filled) and self._is_title(self._filled[start]):
            start += 1
        return self._filled[start:]

    def header(self, rows: Array, is_required: bool) -> tuple[list[str], int]:
        """Return the columns' names, and how many of these rows are headings. NumPy puts the names in a comment."""
        comment = self._grid.comments.get(int(self._grid.lines[rows[0]]) - 1, [])
        has_commented_names = len(comment) == self._width and not any(map(is_value, map(plain, comment)))
        if not self._is_header(rows[0], is_settled=is_required or has_commented_names):
            if has_commented_names:
                return comment, 0
            if not is_required:
                return [], 0

        count = 1
        while count < min(_MAX_HEADINGS, len(rows)) and self._is_subheading(rows[count]):
            count += 1
        names = self._names(max(rows[:count], key=self._count_names))
        if count > 1:
            last_line = self._grid.lines[rows[count - 1]]
            progress.note(f"The {count} lines down to line {last_line} are taken for headings and units.")
        return names, count

    def above_footers(self, rows: Array) -> Array:
        """Return these rows without the totals and notes at their end."""
        while len(rows) > 2:
            footer = self._footer(rows)
            if footer is None:
                break
            progress.note(f"Line {self._grid.lines[rows[-1]]} is {footer}, so it is left as it is.")
            rows = rows[:-1]
        return rows

    def _texts(self, row: int) -> list[str]:
        return [plain(text) for text in self._grid.row(row)]

    def _count_names(self, row: int) -> int:
        return len(set(self._texts(row)) - {"", "-"})

    def _words_and_values(self, row: int) -> tuple[list[str], list[str]]:
        """Sort a row's cells in the columns of values. Y or N above numbers is a name, and not a bit."""
        texts = self._texts(row)
        words = []
        values = []
        for column in self._value_columns:
            text = texts[column]
            if text in BLANKS:
                continue
            is_name = text in WORDS and WORDS.keys().isdisjoint(self._samples[column])
            if is_value(text) and not is_name:
                values.append(text)
            else:
                words.append(text)
        return words, values

    def _is_title(self, row: int) -> bool:
        """Return whether it is a line of prose: text with little beside it, or with more commas than the header."""
        texts = self._texts(row)
        filled_texts = [text for text in texts if text]
        if not filled_texts or is_value(filled_texts[0]) or filled_texts[0] in BLANKS:
            return False
        stands_alone = self._width > 1 and filled_texts == texts[:1]
        if stands_alone or 2 * len(filled_texts) < self._width:
            return True
        if self._grid.widths[row] <= self._width or row == self._filled[-1]:
            return False
        next_row = self._filled[np.searchsorted(self._filled, row, "right")]
        words, _ = self._words_and_values(next_row)
        return bool(words)

    def _is_header(self, row: int, is_settled: bool) -> bool:
        """Return whether a row holds names. An ambiguous one is refused, unless the matter `is_settled` otherwise."""
        if not self._value_columns:
            return self._is_header_of_labels(row)
        words, values = self._words_and_values(row)
        if not words:
            return self._names_the_labels(row, bool(values)) or self._is_axis(row, _numbers(values), is_settled)
        # Numbers can be names, such as years. Otherwise this is data with a slip, which reading will name.
        are_long_integers = all(value.isdigit() and len(value) > 1 for value in values)
        return (are_long_integers and len(set(values)) == len(values)) or len(words) > len(values)

    def _is_header_of_labels(self, row: int) -> bool:
        """Judge a table with no column of values, where a label that comes again in its column is no name."""
        all_repeat = True
        for column, cell, sample in zip(self._grid.columns, self._grid.row(row), self._samples, strict=True):
            repeats = pc.sum(pc.equal(column, cell)).as_py() > 1
            all_repeat &= repeats
            text = plain(cell)
            if is_value(text) and (repeats or (text not in WORDS and any(map(is_value, sample)))):
                return False
        return not all_repeat

    def _names_the_labels(self, row: int, has_values: bool) -> bool:
        """Judge a row by the columns of labels alone, as where pandas leaves its index unnamed: no name comes again.

        If it has values above the values, it takes two columns of few categories to show that those are names too.
        """
        label_columns = [column for column in range(self._width) if column not in self._value_columns]
        texts = self._texts(row)
        n_categorical = 0
        for column in label_columns:
            cells = self._grid.columns[column]
            if texts[column] in BLANKS:
                continue
            if pc.sum(pc.equal(cells, cells[int(row)])).as_py() > 1:
                return False
            sample = [text for text in self._samples[column] if text not in BLANKS]
            n_categorical += _MIN_REPEATS * len(set(sample)) < len(sample)
        if has_values:
            return n_categorical >= 2
        return n_categorical >= 1 or (not texts[0] and self._has_row_names())

    def _is_axis(self, row: int, values: Array, is_settled: bool) -> bool:
        below = np.array([_numbers(self._samples[column]) for column in self._value_columns])
        first_row = FirstRow(values, below)
        if not first_row.is_ordered:
            return False
        if len(self._filled) < 3 or not first_row.has_rows_below:
            return first_row.counts_from_zero
        if first_row.is_surely_axis:
            return True
        if not is_settled and first_row.may_be_axis:
            raise InputError(
                f"{self._grid.source}, line {self._grid.lines[row]}: these numbers may be the columns' names, or "
                f"data. Give {option('header', True)} or {option('header', False)}."
            )
        return False

    def _is_subheading(self, row: int) -> bool:
        """Return whether it is a row of units, or the names beneath a row of groups."""
        words, values = self._words_and_values(row)
        if values or any(map(_WITHHELD.fullmatch, words)) or self._words_recur(row):
            return False
        has_unit = any(word.startswith(("(", "[")) or word in _UNIT_SYMBOLS for word in words)
        return has_unit or len(words) > 1 or self._count_names(row) == 0

    def _words_recur(self, row: int) -> bool:
        """Return whether its words among values come again in their columns, as "withheld" does and a unit doesn't."""
        texts = self._texts(row)
        columns = [column for column in self._value_columns if texts[column] not in BLANKS]
        return bool(columns) and all(self._is_in_lower_rows(row, column) for column in columns)

    def _is_in_lower_rows(self, row: int, column: int) -> bool:
        """Return whether a cell comes again, other than in a copy of the file's first lines."""
        cells = self._grid.columns[column]
        below_headings = cells[int(row) + _MAX_HEADINGS :]
        is_repeated = pc.any(pc.equal(below_headings, cells[int(row)])).as_py()
        return bool(is_repeated) and not pc.any(pc.equal(below_headings, cells[int(row) - 1])).as_py()

    def _names(self, row: int) -> list[str]:
        names = self._grid.row(row)
        width = self._grid.widths[row]
        if width == self._width - 1 and any(self._samples[-1]) and self._has_row_names():
            return ["", *names[:-1]]  # R gives its row names no cell in the header.
        if width > self._width or any(map(any, self._samples[width:])):
            problem = f"the header has {width} cells, and the rows below it have {self._width}"
            raise InputError(f"{self._grid.source}, line {self._grid.lines[row]}: {problem}")
        return names

    def _has_row_names(self) -> bool:
        texts = self._samples[0]
        has_fractions = any("." in text and is_value(text) for text in texts)
        return len(set(texts)) == len(texts) and not has_fractions

    def _footer(self, rows: Array) -> str | None:
        """Return what the last of these rows is, or None if it is data."""
        texts = self._texts(rows[-1])
        filled_columns = [column for column, text in enumerate(texts) if text]
        label_column = min(filled_columns, default=0)
        label = texts[label_column]
        if label in _plain_cells(self._grid.columns[label_column], rows[-_LABELS_SEARCHED:-1]):
            return None

        summary = _SUMMARY.fullmatch(label)
        if summary and not summary["mean"]:
            return "a total"
        if summary and self._holds_means(rows):
            return "an average"
        if summary or len(filled_columns) != 1 or self._width == 1 or is_value(label) or label in BLANKS:
            return None
        is_set_apart = rows[-1] > rows[-2] + 1 or self._grid.widths[rows[-1]] != self._width
        if is_set_apart or ": " in label:
            return "a note"
        return None

    def _holds_means(self, rows: Array) -> bool:
        """Return whether most values of the last row round to their columns' means. "Average" may also be a rating."""
        texts = self._texts(rows[-1])
        matches = []
        for column in self._value_columns:
            if not is_value(texts[column]):
                continue
            values = _numbers(_plain_cells(self._grid.columns[column], rows))
            above = values[:-1][np.isfinite(values[:-1])]
            decimal_places = len(re.split("[.,]", texts[column] + ".")[1])
            rounding = 0.51 / 10**decimal_places
            matches.append(len(above) > 0 and np.isclose(values[-1], above.mean(), atol=rounding))
        return 2 * sum(matches) >= len(matches)


def _plain_cells(column: pa.Array, rows: Array) -> list[str]:
    return [plain(text) for text in column.take(rows).to_pylist()]


def _numbers(texts: list[str]) -> Array:
    """Read plain cells under whichever decimal mark suits each, with NaN for those that aren't numbers."""
    values = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        value = number(text, ".")
        if value is None:
            value = number(text, ",")
        if value is not None and abs(value) < _LARGEST_COMPARED:
            values[index] = value
    return values
