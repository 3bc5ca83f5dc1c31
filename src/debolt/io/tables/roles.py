"""What each of a table's columns is: words, a quantity, or numbers that aren't one, such as dates and identifiers."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.column_kinds import why_not_categories
from debolt.io.tables import cells, dates, identifiers
from debolt.io.tables.column import Column, is_number, is_string
from debolt.runtime.arrays import Array

_CODE = r"^\s*(0\d{2,}|\+\d{10,})\s*$"  # As 007 or +4930123456. Months and hours have two digits.
_MAX_DISTINCT = 2000  # A column of more different texts than this is judged by a sample, to save time.
_LEAST_POSTCODE_DIGITS = 4  # Shorter padded numbers are mostly row numbers, and no categories.
_MAX_SLIPS = 2  # With more other words than this, yes and no are two categories among several.
_SITES_SAMPLED = 20  # This many columns show whether a table is of sequences.


def why_unusable(array: pa.Array) -> str | None:
    """Return why an array's type can't be modelled, or None if it holds numbers, booleans or text."""
    if is_string(array) or is_number(array) or array.type in (pa.bool_(), pa.null()):
        return None
    if pa.types.is_temporal(array.type):
        return "times"
    return "neither numbers nor text"


class Roles:
    """Judges a table's columns by their cells, their names and each other.

    Parameters
    ----------
    column_at : callable
        Gives the column with an index.
    header : list of str
        The names as the table has them, where some may be empty. The list is empty if it has no header.
    width : int
        The number of columns.
    """

    def __init__(self, column_at: Callable[[int], Column], header: list[str], width: int) -> None:
        self._column_at = column_at
        self._header = header
        self._width = width

    def is_text(self, index: int) -> bool:
        """Return whether a column holds labels. One with only a few words among its numbers doesn't."""
        column = self._column_at(index)
        if _has_padded_codes(column):
            return True
        return column.quick is None and self._has_words(column)

    def why_not_quantity(self, index: int) -> str | None:
        """Return why a column that isn't text would be passed through, or None if it can be modelled."""
        column = self._column_at(index)
        values = _rough_values(column)
        if np.isnan(values).all():
            follows_last_separator = not self._header and index == self._width - 1
            if self._is_unnamed(index) or follows_last_separator:
                return "empty"
            return "all missing"
        if np.isinf(values).any() or np.nansum(values % 1):
            return None

        numbers = identifiers.WholeNumbers(values, is_first=index == 0, has_all_digits=_has_all_digits(column))
        if dates.date_orders(numbers.distinct):
            return "dates"
        if numbers.distinct[0] >= 0 and _has_codes(column):
            return "an identifier"
        if numbers.identify(self._hint(index), self._other_numbers(index)):
            return "an identifier"
        return None

    def why_not_categories(self, index: int, labels_at: Callable[[int], Array]) -> str | None:
        """Return why a column of text would be passed through, or None if its labels can be modelled."""
        column = self._column_at(index)
        if identifiers.labels_identify(self._hint(index), list(set(column.some) - cells.BLANKS)):
            return "an identifier"
        distinct_count = len(column.coded[0])
        if distinct_count > _MAX_DISTINCT:
            return why_not_categories(distinct_count, len(column.array))
        labels = [label for label in labels_at(index) if label is not None]
        return why_not_categories(len(set(labels)), len(labels))

    def _is_unnamed(self, index: int) -> bool:
        if not self._header:
            return False
        return index >= len(self._header) or not self._header[index]

    def _hint(self, index: int) -> identifiers.Hint:
        if not self._header:
            return identifiers.Hint.NONE
        if self._is_unnamed(index):  # pandas and R leave their row labels unnamed.
            return identifiers.Hint.CLEAR
        return identifiers.hint_of(self._header[index])

    def _other_numbers(self, index: int) -> Iterator[Array]:
        for other in range(self._width):
            values = self._column_at(other).quick
            if other != index and values is not None:
                yield values

    def _has_words(self, column: Column) -> bool:
        distinct, codes = column.coded
        if len(distinct) > _MAX_DISTINCT:
            return 2 * sum(map(cells.is_value, column.some)) < len(column.some)

        observed = [text for text in column.plain if text not in cells.BLANKS]
        if not observed:
            return False
        if set(observed) in ({"f"}, {"f", "m"}):  # A sex, unless the table also has a T for true.
            return "m" in observed or not self._has_t_for_true()
        if all(cells.limit(text)[0] for text in observed):  # Classes, such as <50 and >50, if they repeat.
            return len(observed) > 1 and len(codes) > 2 * len(observed)

        counts = np.bincount(codes)
        has_digits = any(map(str.isdigit, "".join(observed)))
        if not has_digits and not self._spells_bits(column, counts):
            return not all(map(cells.is_value, observed)) or len(observed) > 2 or self._is_of_sequences

        is_observed = np.array([text not in cells.BLANKS for text in column.plain])
        is_value = np.array([cells.is_value(text) for text in column.plain])
        return bool(counts[is_observed & ~is_value].sum() > counts[is_observed & is_value].sum())

    def _has_t_for_true(self) -> bool:
        return any("t" in self._column_at(index).some for index in range(self._width))

    def _spells_bits(self, column: Column, counts: Array) -> bool:
        """Return whether it has words for 0 and 1, with few slips. A single letter may be a site of a sequence."""
        words = cells.WORDS.keys() & set(column.plain)
        if not words:
            return False
        is_slip = np.array([text not in words and text not in cells.BLANKS for text in column.plain])
        if counts[is_slip].sum() > min(_MAX_SLIPS, len(column.array) // 4):
            return False
        return max(map(len, words)) > 1 or not self._is_of_sequences

    @cached_property
    def _is_of_sequences(self) -> bool:
        """Whether most columns hold single letters, and not only those that stand for 0 and 1."""
        sampled_count = min(self._width, _SITES_SAMPLED)
        site_count = 0
        alphabet: set[str] = set()
        for index in range(sampled_count):
            texts = set(self._column_at(index).some) - cells.BLANKS
            if all(len(text) == 1 and text.isalpha() for text in texts):
                site_count += 1
                alphabet |= texts
        return site_count >= max(0.8 * sampled_count, 4) and len(alphabet - cells.WORDS.keys()) > 2


def _has_padded_codes(column: Column) -> bool:
    """Return whether it has long codes of one width, such as postcodes, whose leading zeros no number would keep."""
    codes = [text for text in column.some if text not in cells.BLANKS]
    widths = set(map(len, codes))
    if len(widths) != 1 or min(widths) < _LEAST_POSTCODE_DIGITS:
        return False
    return all(map(str.isdigit, codes)) and min(codes).startswith("0")


def _has_codes(column: Column) -> bool:
    return is_string(column.array) and bool(pc.any(pc.match_substring_regex(column.array, _CODE)).as_py())


def _has_all_digits(column: Column) -> bool:
    if pa.types.is_integer(column.array.type):
        return True
    return not any("e" in text for text in column.some if text not in cells.BLANKS)


def _rough_values(column: Column) -> Array:
    """Return its numbers without refusing any cell. An unreadable one is a fraction, which no identifier has."""
    if column.quick is not None:
        return column.quick
    values = np.full(len(column.plain), 0.5)
    for code, text in enumerate(column.plain):
        value = cells.number(text, ".")
        if value is not None:
            values[code] = value
    return values[column.coded[1]]
