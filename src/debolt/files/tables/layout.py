"""Which rows of a grid are its header and its data, among titles, units, totals and empty rows."""

import re
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from debolt import progress
from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.tables.cells import BLANKS, WORDS, are_mostly_values, is_value, number, plain
from debolt.options import option

_MOST_HEADINGS = 4  # Groups, names, descriptions and units.
_MARK = re.compile(r"[*#†‡…._:~]+")  # These stand for withheld values, and are no units.
_SUMMARY = re.compile(r"((grand )?(totals?|sum)|(?P<mean>mean|average)):?")


@dataclass(frozen=True)
class Grid:
    """Every row of a file as text. columns: Arrow arrays. lines, widths: each row's line number and count of cells.

    A line with nothing on it, not even a separator, has a width of 0.

    comments: the cells of each, by its line number.
    """

    source: str
    columns: list[Any]
    lines: Array
    widths: Array
    comments: dict[int, list[str]] = field(default_factory=dict)

    def row(self, at: int) -> list[str]:
        return [own[int(at)].as_py() for own in self.columns]

    def filled(self) -> Array:
        """The rows that have anything in them."""
        rows = np.arange(len(self.lines))

        def still_empty(empty: Array, column: Any) -> Array:
            return empty[np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(empty)), ""))] if len(empty) else empty

        return np.delete(rows, reduce(still_empty, self.columns, rows))


def layout_of(grid: Grid, told: bool | None) -> tuple[list[str], Array]:
    """The columns' names, if it has any, and its rows of data. `told` is whether it has a header."""
    header, top, body = _filled_layout(grid, told)
    return header, _with_empty_rows(grid, top, body)


def filled_body(grid: Grid) -> Array:
    """Return the rows between the titles and the totals that have anything in them, whether names or data."""
    return _filled_layout(grid, False)[2]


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


def _filled_layout(grid: Grid, told: bool | None) -> tuple[list[str], int, Array]:
    """Return the header, the first row that may be data, and the rows of data that have anything in them."""
    finder = _Finder(grid)
    body = finder.filled[
        next((at for at, row in enumerate(finder.filled) if not finder.is_title(row)), len(grid.lines)) :
    ]
    header, comment = [], grid.comments.get(int(grid.lines[body[0]]) - 1, []) if len(body) else []
    commented = len(comment) == len(grid.columns) and not any(map(is_value, map(plain, comment)))
    top = None
    if len(body) and told is not False and (finder.is_header(body[0], told or commented) or (told and not commented)):
        count = next(
            (at for at in range(1, min(4, len(body))) if not finder.is_subheading(body[at])), min(4, len(body))
        )
        top = int(body[count - 1]) + 1
        best, body = max(body[:count], key=lambda row: len(set(finder.texts(row)) - {"", "-"})), body[count:]
        header = finder.names(best)
        if count > 1:
            progress.note(f"The {count} lines down to line {grid.lines[top - 1]} are taken for headings and units.")
    elif commented and told is not False:  # as NumPy writes it
        header = comment
    while len(body) > 2 and (kind := finder.footer(body)):
        progress.note(f"Line {grid.lines[body[-1]]} is {kind}, so it is left as it is.")
        body = body[:-1]
    if not len(body):
        raise InputError(f"{grid.source} has no rows of data")
    if len(odd := body[grid.widths[body] != len(grid.columns)]):
        cells = f"{grid.widths[odd[0]]} cells, where most lines have {len(grid.columns)}"
        raise InputError(f"{grid.source}, line {grid.lines[odd[0]]}: {cells}")
    if top is None:
        top = int(body[0])
    return [name.strip() for name in header], top, body


class _Finder:
    """It goes by the columns that hold values further down: a header has text above those."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.filled, self._width = grid, grid.filled(), len(grid.columns)
        later = self.filled[len(self.filled) // 2 :][: int(np.clip(20_000 // self._width, 5, 50))]
        self._later = [[plain(text) for text in own.take(later).to_pylist()] for own in grid.columns]
        self._valued = [at for at, texts in enumerate(self._later) if are_mostly_values(texts)]

    def texts(self, row: int) -> list[str]:
        return [plain(text) for text in self._grid.row(row)]

    def is_title(self, row: int) -> bool:
        """A line of prose: text, with little or nothing beside it."""
        cells = self.texts(row)
        texts = [text for text in cells if text]
        if not texts or is_value(texts[0]) or texts[0] in BLANKS:
            return False
        alone = self._width > 1 and texts == cells[:1]
        after = self.filled[np.searchsorted(self.filled, row, "right") :][:1]
        wide = self._grid.widths[row] > self._width and any(self._words_and_values(own)[0] for own in after)
        return alone or wide or 2 * len(texts) < self._width

    def is_header(self, row: int, settled: bool) -> bool:
        words, values = self._words_and_values(row)
        if not self._valued:  # A label that comes again in its column is no name.
            cells = zip(self._grid.columns, self._grid.row(row), strict=True)
            again = [pc.sum(pc.equal(column, cell)).as_py() > 1 for column, cell in cells]
            has_value = any(
                is_value(text) and (repeats or (text not in WORDS and any(map(is_value, later))))
                for text, repeats, later in zip(self.texts(row), again, self._later, strict=True)
            )
            return not has_value and not all(again)
        if words:  # Numbers can be names, such as years. Otherwise this is data with a slip, which reading will name.
            named = all(value.isdigit() and len(value) > 1 for value in values) and len(set(values)) == len(values)
            return named or len(words) > len(values)
        return self._is_axis(row, _numbers(values), settled)

    def is_subheading(self, row: int) -> bool:
        """A row of units, or the names beneath a row of groups."""
        words, values = self._words_and_values(row)
        if values or any(_MARK.fullmatch(word) for word in words) or self._words_recur(row):
            return False
        return set(self.texts(row)) <= {"", "-"} or len(words) > 1 or any(w[0] in "([" or w in "$€£¥₹%°" for w in words)

    def _words_recur(self, row: int) -> bool:
        """Return whether its words among values come again in their columns, as "withheld" does and a unit doesn't."""
        cells = self._grid.row(row)
        columns = [column for column in self._valued if plain(cells[column]) not in BLANKS]
        return bool(columns) and all(self._is_in_lower_rows(row, column) for column in columns)

    def _is_in_lower_rows(self, row: int, column: int) -> bool:
        """Return whether a cell comes again, other than in a copy of the file's first lines."""
        cells = self._grid.columns[column]
        below_headings = cells[int(row) + _MOST_HEADINGS :]
        is_repeated = pc.any(pc.equal(below_headings, cells[int(row)])).as_py()
        return bool(is_repeated) and not pc.any(pc.equal(below_headings, cells[int(row) - 1])).as_py()

    def names(self, row: int) -> list[str]:
        names, width, grid = self._grid.row(row), self._grid.widths[row], self._grid
        if width == self._width - 1 and any(self._later[-1]) and self._has_row_names():  # as R writes it
            return ["", *names[:-1]]
        if width > self._width or any(any(own) for own in self._later[width:]):
            cells = f"the header has {width} cells, and the rows below it have {self._width}"
            raise InputError(f"{grid.source}, line {grid.lines[row]}: {cells}")
        return names

    def footer(self, body: Array) -> str | None:
        """What the last row is, if it isn't data."""
        grid, last = self._grid, self.texts(body[-1])
        at, label = next((pair for pair in enumerate(last) if pair[1]), (0, ""))
        if label in map(plain, grid.columns[at].take(body[-500:-1]).to_pylist()):
            return None
        if found := _SUMMARY.fullmatch(label):
            return "a total" if not found["mean"] else "an average" if self._holds_means(body) else None
        apart = body[-1] > body[-2] + 1 or grid.widths[body[-1]] != self._width or ": " in label
        return (
            "a note"
            if apart and self._width > 1 and sum(map(bool, last)) == 1 and not is_value(label) and label not in BLANKS
            else None
        )

    def _has_row_names(self) -> bool:
        own = self._later[0]
        return len(set(own)) == len(own) and not any("." in text and is_value(text) for text in own)

    def _words_and_values(self, row: int) -> tuple[list[str], list[str]]:
        """Its cells in the columns of values. Y or N above numbers is a name, not a bit."""
        cells, found = self.texts(row), (list[str](), list[str]())
        for at in (at for at in self._valued if cells[at] not in BLANKS):
            worded = not WORDS.keys().isdisjoint(self._later[at])
            found[is_value(cells[at]) and (worded or cells[at] not in WORDS)].append(cells[at])
        return found

    def _holds_means(self, body: Array) -> bool:
        """Whether most values of the last row round to their columns' means. "Average" may also be a rating."""
        last, means = self.texts(body[-1]), []
        for at in (at for at in self._valued if is_value(last[at])):
            values = _numbers([plain(text) for text in self._grid.columns[at].take(body).to_pylist()])
            above, rounding = (
                values[:-1][np.isfinite(values[:-1])],
                0.51 / 10 ** len(re.split("[.,]", last[at] + ".")[1]),
            )
            means.append(len(above) > 0 and np.isclose(values[-1], above.mean(), atol=rounding))
        return 2 * sum(means) >= len(means)

    def _is_axis(self, row: int, own: Array, settled: bool) -> bool:
        """Numbers in order that are unlike the rows below, such as years, wavelengths, or pandas' 0, 1, 2."""
        below, steps = np.array([_numbers(self._later[at]) for at in self._valued]), np.diff(own)
        if (
            len(own) < 2
            or len(own) < len(below)
            or not np.isfinite(own).all()
            or abs(np.sign(steps).sum()) < len(steps)
        ):
            return False
        known, even = below[np.isfinite(below)], len(own) > 2 and np.allclose(steps, steps[0])
        if len(self.filled) < 3 or not len(known):
            return bool(even and own[0] == 0 and steps[0] == 1)
        rounder = not (own % 1).any() and (known % 1 > 0).mean() > 0.7 and (np.fmax.reduce(below % 1, axis=1) > 0).all()
        far = np.abs(own - np.median(known)).min() > 10 * np.ptp(known) + 10
        if far or (even and (rounder or (steps[0] == 1 and known.max() <= 1))):
            return True
        ordered = np.mean(np.abs(np.sign(np.diff(below, axis=0)).sum(axis=0)) == len(steps))
        evenly = np.mean(np.isclose(np.diff(below, axis=0), steps[0]).all(axis=0))
        years = (own >= 1800).all() and (own <= 2200).all() and not (own % 1).any() and not evenly
        by_design = (even and not evenly and len(own) > 3) or (len(own) > 6 and not ordered)
        if not settled and (by_design or (rounder and len(own) > 2) or (years and np.ptp(known) > 500)):
            raise InputError(
                f"{self._grid.source}, line {self._grid.lines[row]}: these numbers may be the columns' names, or "
                f"data. Give {option('header', True)} or {option('header', False)}."
            )
        return False


def _numbers(texts: list[str]) -> Array:
    values = np.array([own if (own := number(text, ".")) is not None else number(text, ",") for text in texts], float)
    return np.where(np.abs(values) < 1e100, values, np.nan)
