"""One column's cells as numbers or labels. Plain numbers are read by Arrow, and other spellings once each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt import progress
from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.tables import cells
from debolt.options import option

_SAMPLE = 200
_USUAL_BLANKS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "?", ".", "-", "--"]


@dataclass(frozen=True)
class Reading:
    """What the user has said about how to read a table.

    blanks: stand-ins for a missing value. decimal: the decimal mark. header: whether the first line is one.
    transposed: whether each line is a column of the data.
    """

    blanks: tuple[str, ...] = ()
    decimal: str | None = None
    header: bool | None = None
    transposed: bool = False


@dataclass(eq=False)
class Column:
    """where: a row's cell, in words. usual_mark: the decimal mark of the other columns."""

    array: Any
    reading: Reading
    separator: str
    where: Callable[[int], str]
    usual_mark: Callable[[], str | None]

    @cached_property
    def coded(self) -> tuple[list[str], Array]:
        """Its distinct cells as text, and which of them each row has."""
        coded = as_strings(self.array).dictionary_encode()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    @cached_property
    def plain(self) -> list[str]:
        """The same in plain spelling, with the user's stand-ins made empty."""
        return self._plain(self.coded[0])

    @cached_property
    def some(self) -> list[str]:
        """Some of those, from all over the column."""
        return self._plain(self._picks)

    @cached_property
    def symbols(self) -> tuple[str, str]:
        """A currency's, or a percent sign, before and after its numbers."""
        return cells.symbols(text for text in self._picks if text.strip() not in self.reading.blanks)

    @property
    def symbol(self) -> str:
        return "".join(self.symbols).strip()

    @cached_property
    def quick(self) -> Array | None:
        """Its numbers, if every cell is plainly one or a blank."""
        array = self.array
        if is_string(array):
            array = self._with_decimal_points()
        elif pa.types.is_decimal(array.type):
            array = array.cast(pa.string())  # Only from text does Arrow find the nearest float.
        elif not is_number(array):
            return None
        if array is None:
            return None
        try:
            values = pc.cast(array, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        return None if is_string(array) and np.isinf(values).any() else self._blanked(values)

    @cached_property
    def numbers(self) -> Array:
        """With NaN for blanks."""
        if self.quick is not None and not np.isinf(self.quick).any():
            return self.quick
        codes, parsed = self.coded[1], [cells.number(cells.limit(text)[1], self.mark) for text in self.plain]
        for code, value in enumerate(parsed):
            if value is None or np.isinf(value):
                problem = "is infinite" if value else "isn't a number, a limit such as <0.3, a bit or a blank"
                raise InputError(
                    f"{self.place(int(np.argmax(codes == code)))} {problem}. Mend it, name it with {option('blank')}, "
                    f"or leave the column out with {option('columns')}."
                )
        return self._blanked(np.array(parsed))[codes]

    @property
    def sides(self) -> Array:
        """−1 for a cell such as <0.3, 1 for >0.3, and otherwise 0."""
        if self.quick is not None:
            return np.zeros(len(self.array), np.int8)
        return np.array([cells.limit(text)[0] for text in self.plain], np.int8)[self.coded[1]]

    @cached_property
    def labels(self) -> Array:
        """Its cells as categories, with None for blanks. Case matters, as it does in a genotype."""
        (distinct, codes), blanks = self.coded, cells.TEXT_BLANKS | {*map(cells.plain, self.reading.blanks)}
        if self.reading.blanks == ("none",):
            blanks = frozenset({""})
        elif cells.has_namibia(distinct) and "na" not in map(cells.plain, self.reading.blanks):
            blanks -= {"na"}
            place = self.place(int(np.argmax(codes == distinct.index("NA"))))
            remedy = option("blank", "NA")
            progress.note(f"{place} is taken for a code like the others. If it is a missing value, give {remedy}.")
        return np.array([None if cells.plain(text) in blanks else text.strip() for text in distinct], object)[codes]

    @cached_property
    def mark(self) -> str:
        """A column's own cells settle its decimal mark. Only if they can't do the other columns' count."""
        texts = [cells.limit(text)[1] for text in (self.plain if self.quick is None else self.some)]
        own, doubt = cells.decimal_mark(texts, self.separator)
        dotted = doubt is None and any("." in text for text in texts if text not in cells.BLANKS)
        mark = self.reading.decimal or own or ("." if dotted else self.usual_mark())
        if mark is None and doubt is not None:
            place = self.place(int(np.argmax(self.coded[1] == texts.index(doubt))))
            remedy = f"{option('decimal', ',')} or {option('decimal', '.')}"
            raise InputError(f"{place} could be a decimal or in thousands. Give {remedy}")
        return mark or "."

    def number_texts(self) -> pa.Array:
        """Return its numbers with all their digits, as text that Python would read, and nulls for missing values."""
        if self.quick is None:
            distinct = [cells.number_text(text, self.mark) for text in self.plain]
            texts = pa.array(distinct, pa.string()).take(self.coded[1])
        else:
            texts = self._with_decimal_points().cast(pa.string())
        return pc.if_else(np.isnan(self.numbers), None, texts)

    def _with_decimal_points(self) -> Any:
        """Return its text with nulls for the usual missing values, or None if its marks need a closer look."""
        texts = pc.utf8_trim_whitespace(self.array)
        is_missing = pc.is_in(texts, pa.array([*_USUAL_BLANKS, *self.reading.blanks]))
        texts = pc.if_else(is_missing, None, texts)
        found_mark, doubt = cells.decimal_mark(self.some, self.separator)
        mark = self.reading.decimal or found_mark
        if mark == "," and not pc.any(pc.match_substring(texts, ".")).as_py():
            return pc.replace_substring(texts, ",", ".")
        if mark == "," or (mark is None and (doubt or self.separator == ";")):
            return None
        return texts

    def place(self, row: int) -> str:
        return f"{self.where(row)}: {as_strings(self.array[row : row + 1])[0].as_py()!r}"

    @cached_property
    def _picks(self) -> list[str]:
        picks = self.array.take(np.arange(0, len(self.array), len(self.array) // _SAMPLE + 1))
        return as_strings(picks).unique().to_pylist()

    def _plain(self, texts: list[str]) -> list[str]:
        blanks = {cells.plain(blank) for blank in self.reading.blanks}
        if self.symbol:
            symbol = re.compile(rf"[{self.symbol}]\s?")
            texts = [symbol.sub("", text) for text in texts]
        return ["" if text in blanks else text for text in map(cells.plain, texts)]

    def _blanked(self, values: Array) -> Array:
        blanks = [cells.number(blank.strip(), ".") for blank in self.reading.blanks if not blank.strip().isalpha()]
        known = [number for number in blanks if number is not None]
        known += np.array(known, np.float32).tolist() if pa.types.is_float32(self.array.type) else []
        return np.where(np.isin(values, known), np.nan, values) if known else values


def is_string(array: Any) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def is_number(array: Any) -> bool:
    return any(test(array.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def as_array(values: Any) -> Any:
    """One Arrow array of plain values, from a list, a series or an array. Mixed types become text."""
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        array = pa.array(
            [None if own is None or str(own) in ("nan", "<NA>") else str(own) for own in values], pa.string()
        )
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def as_strings(array: Any) -> Any:
    """As Python prints each value, and empty where there is none."""
    if is_string(array) or is_number(array):
        return pc.fill_null(array.cast(pa.string()), "")
    return pa.array(["" if own is None else str(own) for own in array.to_pylist()], pa.string())
