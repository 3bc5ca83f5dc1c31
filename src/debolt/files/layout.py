"""Which rows of a sheet are its header and its data, among titles, units, totals and empty rows."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from debolt import progress
from debolt.errors import InputError
from debolt.files.cells import BLANKS, WORDS, is_value, plain
from debolt.files.cells import number as parse
from debolt.files.sheets import Sheet, text_of

_TOTAL = re.compile(r"(grand )?(totals?|sum):?")
_AVERAGE = re.compile(r"(mean|average):?")


@dataclass(frozen=True)
class Layout:
    """Places in the sheet's rows, and the number of columns."""

    header: int | None
    body: list[int]
    width: int


def layout_of(sheet: Sheet) -> Layout:
    parquet = sheet.source.suffix.lower() == ".parquet"
    layout = Layout(0, list(range(1, len(sheet.rows))), len(sheet.rows[0])) if parquet else _Finder(sheet).layout()
    if not layout.body:
        raise InputError(f"{sheet.source} has no rows of data")
    if sheet.is_text:
        _check_widths(sheet, layout)
    return layout


class _Finder:
    """It goes by the columns that hold values further down: a header has text above those."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._filled = [number for number, row in enumerate(sheet.rows) if any(text_of(cell).strip() for cell in row)]
        widths = Counter(len(sheet.rows[number]) for number in self._filled)
        self._width = max(widths, key=lambda width: (widths[width] * sheet.is_text, width), default=0)
        self._later = later = [self._texts(number) for number in self._filled[len(self._filled) // 2 :][:50]]
        columns = [[row[column] for row in later if row[column] not in BLANKS] for column in range(self._width)]
        self._valued = [at for at, texts in enumerate(columns) if 2 * sum(map(is_value, texts)) > len(texts)]
        self._worded = {at for at in self._valued if not WORDS.keys().isdisjoint(columns[at])}

    def layout(self) -> Layout:
        start = next((place for place, number in enumerate(self._filled) if not self._is_title(number)), None)
        body = [] if start is None else self._filled[start:]
        headings: list[int] = []
        if body and self._is_header(body[0]):
            headings.append(body.pop(0))
            while body and len(headings) < 4 and self._is_subheading(body[0]):
                headings.append(body.pop(0))
        while len(body) > 2 and (kind := self._footer(body)):
            progress.note(f"Line {self._sheet.lines[body.pop()]} is {kind}, so it is left as it is.")
        return Layout(max(headings, key=self._names_in, default=None), body, self._width)

    def _texts(self, number: int) -> list[str]:
        row = [plain(text_of(cell)) for cell in self._sheet.rows[number]]
        return row + [""] * (self._width - len(row))

    def _is_title(self, number: int) -> bool:
        """A line of prose or a comment: text, with little or nothing beside it."""
        row = self._texts(number)
        texts = [text for text in row if text]
        if not texts or is_value(texts[0]) or texts[0] in BLANKS:
            return False
        return (self._width > 1 and texts == row[:1]) or 2 * len(texts) < self._width

    def _words_and_values(self, number: int) -> tuple[list[str], list[str]]:
        """Its cells in the columns of values. Y or N above numbers is a name, not a bit."""
        row = self._texts(number)
        pairs = [(row[at], at in self._worded) for at in self._valued if row[at] not in BLANKS]
        valued = [is_value(text) and (worded or text not in WORDS) for text, worded in pairs]
        words, values = ([text for (text, _), own in zip(pairs, valued, strict=True) if own == want] for want in (0, 1))
        return words, values

    def _is_header(self, number: int) -> bool:
        words, values = self._words_and_values(number)
        if not words and self._is_axis(values):
            return True
        if not self._valued:
            return not any(map(is_value, self._texts(number)))
        # Numbers can be names, such as years. Otherwise this is data with a slip in it, which reading will name.
        named = all(value.isdigit() and len(value) > 1 for value in values) and len(set(values)) == len(values)
        return bool(words) and (named or len(words) > len(values))

    def _is_subheading(self, number: int) -> bool:
        """A row of units, or the names beneath a row of groups."""
        words, values = self._words_and_values(number)
        dashes = set(self._texts(number)) <= {"", "-"}
        return not values and (dashes or len(words) > 1 or any(word[0] in "([" for word in words))

    def _names_in(self, number: int) -> tuple[bool, int]:
        fits = len(self._sheet.rows[number]) == self._width
        return fits, len(set(self._texts(number)) - {"", "-"})

    def _footer(self, body: list[int]) -> str | None:
        """What the last row is, if it isn't data."""
        texts = [text for text in self._texts(body[-1]) if text]
        above = (text for number in body[-500:-1] for text in self._texts(number))
        if _TOTAL.fullmatch(texts[0]) and texts[0] not in above:
            return "a total"
        if _AVERAGE.fullmatch(texts[0]) and texts[0] not in above and self._holds_means(body):
            return "an average"
        apart = body[-1] > body[-2] + 1 or len(self._sheet.rows[body[-1]]) != self._width or ": " in texts[0]
        return "a note" if apart and self._width > 1 and len(texts) == 1 and self._is_title(body[-1]) else None

    def _holds_means(self, body: list[int]) -> bool:
        """Whether most values of the last row round to their columns' means. "Average" may also be a rating."""
        *rows, last = map(self._texts, body)

        def is_mean(column: int, mark: str) -> bool:
            values = np.array([parse(row[column], mark) for row in (*rows, last)], float)
            above, rounding = values[:-1][np.isfinite(values[:-1])], 0.51 / 10 ** len(last[column].partition(mark)[2])
            return bool(len(above)) and bool(np.isclose(values[-1], above.mean(), atol=rounding))

        means = [is_mean(at, ".") or is_mean(at, ",") for at in self._valued if is_value(last[at])]
        return 2 * sum(means) >= len(means)

    def _is_axis(self, values: list[str]) -> bool:
        """Rising numbers unlike those below them, such as years, wavelengths, or pandas' 0, 1, 2."""
        own = np.array([parse(value, ".") or 0.0 for value in values])
        below = np.array([parse(row[at], ".") or 0.0 for row in self._later for at in self._valued])
        below, steps = below[np.isfinite(below)], np.diff(own)
        if len(own) < 2 or not np.isfinite(own).all() or steps.min() <= 0:
            return False
        counting = len(own) > 2 and (steps == 1).all() and own[0] in (0, 1)
        unlike = (below % 1).any() or below.max(initial=0) <= 1
        far = len(self._later) > 1 and np.abs(own - np.median(below)).min() > 10 * np.ptp(below) + 10
        return bool((counting and (unlike or own[0] == 0)) or far)


def _check_widths(sheet: Sheet, layout: Layout) -> None:
    width, header = layout.width, layout.header
    for number in layout.body:
        row = sheet.rows[number]
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{sheet.source}, line {sheet.lines[number]}: {len(row)} cells, where most lines have {width}"
            )
    if header is not None:
        shared = min(len(sheet.rows[header]), width)
        if any(cell.strip() for number in (header, *layout.body) for cell in sheet.rows[number][shared:]):
            raise InputError(
                f"{sheet.source}, line {sheet.lines[header]}: the header has {len(sheet.rows[header])} cells, "
                f"and the rows below it have {width}"
            )
