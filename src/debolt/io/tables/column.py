"""One column's cells as numbers or labels. Plain numbers are read by Arrow, and other spellings once each."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables import cells
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_SAMPLE_SIZE = 200  # This many cells show how a column is spelt, and take no time to look at in Python.
# Arrow can match these without a look at each different cell. Rarer spellings take the slow way.
_USUAL_BLANKS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "?", ".", "-", "--"]


@dataclass(frozen=True)
class Reading:
    """What the user has said about how to read a table.

    Attributes
    ----------
    blanks : tuple of str
        Codes for a missing value.
    decimal : str or None
        The decimal mark.
    header : bool or None
        Whether the first line is a header.
    transposed : bool
        Whether each line is a column of the data.
    """

    blanks: tuple[str, ...] = ()
    decimal: str | None = None
    header: bool | None = None
    transposed: bool = False


@dataclass(eq=False)
class Column:
    """A column's cells, and what they mean. Each meaning is worked out when it is first asked for.

    Attributes
    ----------
    array : pyarrow.Array
        The cells as they are stored.
    reading : Reading
        What the user has said about them.
    separator : str
        The file's separator. A semicolon suggests decimal commas.
    where : callable
        Says where a row's cell is.
    usual_mark : callable
        Gives the decimal mark of the table's other columns, if they settle it.
    """

    array: pa.Array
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
        """Its distinct cells in plain spelling, with the user's missing-value codes made empty."""
        return self._in_plain_spelling(self.coded[0])

    @cached_property
    def sample(self) -> list[str]:
        """Some of its distinct cells as text, from all over the column."""
        step = len(self.array) // _SAMPLE_SIZE + 1
        sample = self.array.take(np.arange(0, len(self.array), step))
        return as_strings(sample).unique().to_pylist()

    @cached_property
    def some(self) -> list[str]:
        """That sample in plain spelling."""
        return self._in_plain_spelling(self.sample)

    @cached_property
    def symbols(self) -> tuple[str, str]:
        """The currency or percent sign that stands before its numbers, and the one that stands after."""
        return cells.symbols(text for text in self.sample if text.strip() not in self.reading.blanks)

    @property
    def symbol(self) -> str:
        """That sign, wherever it stands."""
        return "".join(self.symbols).strip()

    @cached_property
    def quick(self) -> Array | None:
        """Its numbers, if Arrow can read every cell as one or as missing, and otherwise None."""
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
        if is_string(array) and np.isinf(values).any():
            return None
        return self._without_codes(values)

    @cached_property
    def numbers(self) -> Array:
        """Its numbers, with NaN for missing values. A cell that is neither is refused."""
        if self.quick is not None and not np.isinf(self.quick).any():
            return self.quick
        values = np.empty(len(self.plain))
        for code, text in enumerate(self.plain):
            _, number_text = cells.limit(text)
            value = cells.number(number_text, self.mark)
            if value is None:
                raise self._refusal(code, "isn't a number, a limit such as <0.3, yes or no, or a missing value")
            if np.isinf(value):
                raise self._refusal(code, "is infinite")
            values[code] = value
        return self._without_codes(values)[self.coded[1]]

    @property
    def sides(self) -> Array:
        """For each row, −1 if its cell is a limit such as <0.3, 1 if it is one such as >0.3, and otherwise 0."""
        if self.quick is not None:
            return np.zeros(len(self.array), np.int8)
        sides = np.array([cells.limit(text)[0] for text in self.plain], np.int8)
        return sides[self.coded[1]]

    @cached_property
    def labels(self) -> Array:
        """Its cells as categories, with None for missing values. Case matters, as it does in a genotype."""
        distinct, codes = self.coded
        missing_labels = self._missing_labels()
        labels = np.full(len(distinct), None)
        for code, text in enumerate(distinct):
            if cells.plain(text) not in missing_labels:
                labels[code] = text.strip()
        return labels[codes]

    @property
    def mark_evidence(self) -> list[str]:
        """The plain cells to find its decimal mark from. A sample will do if Arrow has read them all alike."""
        if self.quick is None:
            return self.plain
        return self.some

    @cached_property
    def mark(self) -> str:
        """Its decimal mark. The other columns count only if its own cells don't settle it."""
        texts = [cells.limit(text)[1] for text in self.mark_evidence]
        found_mark, doubtful_text = cells.decimal_mark(texts, self.separator)
        mark = self.reading.decimal or found_mark
        if mark:
            return mark
        if doubtful_text is None and any("." in text for text in texts if text not in cells.BLANKS):
            return "."
        mark = self.usual_mark()
        if mark is None and doubtful_text is not None:
            place = self._first_place(texts.index(doubtful_text))
            remedy = f"{option('decimal', ',')} or {option('decimal', '.')}"
            raise InputError(f"{place} could be a decimal or in thousands. Give {remedy}")
        return mark or "."

    def number_texts(self) -> pa.Array:
        """Return its numbers with all their digits, as text that Python would read, and nulls for missing values."""
        texts = None
        if self.quick is not None:
            texts = self._with_decimal_points()
        if texts is None:
            distinct = [cells.number_text(text, self.mark) for text in self.plain]
            texts = pa.array(distinct, pa.string()).take(self.coded[1])
        return pc.if_else(np.isnan(self.numbers), None, texts.cast(pa.string()))

    def place(self, row: int) -> str:
        """Say where a row's cell is and what it holds, for a message."""
        text = as_strings(self.array[row : row + 1])[0].as_py()
        return f"{self.where(row)}: {text!r}"

    def _first_place(self, code: int) -> str:
        return self.place(int(np.argmax(self.coded[1] == code)))

    def _refusal(self, code: int, problem: str) -> InputError:
        return InputError(
            f"{self._first_place(code)} {problem}. Mend it, name it as missing with {option('blank')}, "
            f"or leave the column out with {option('columns')}."
        )

    def _in_plain_spelling(self, texts: list[str]) -> list[str]:
        if self.symbol:
            symbol = re.compile(rf"[{self.symbol}]\s?")
            texts = [symbol.sub("", text) for text in texts]
        emptied = {cells.plain(code): "" for code in self.reading.blanks}
        return [emptied.get(text, text) for text in map(cells.plain, texts)]

    def _with_decimal_points(self) -> pa.Array | None:
        """Return its text with nulls for the usual missing values, or None if its marks need a closer look."""
        texts = pc.utf8_trim_whitespace(self.array)
        is_missing = pc.is_in(texts, pa.array([*_USUAL_BLANKS, *self.reading.blanks]))
        texts = pc.if_else(is_missing, None, texts)
        found_mark, doubtful_text = cells.decimal_mark(self.some, self.separator)
        mark = self.reading.decimal or found_mark
        if mark == "," and not pc.any(pc.match_substring(texts, ".")).as_py():
            return pc.replace_substring(texts, ",", ".")
        if mark == "," or (mark is None and (doubtful_text or self.separator == ";")):
            return None
        return texts

    def _missing_labels(self) -> frozenset[str]:
        if self.reading.blanks == ("none",):
            return frozenset({""})
        given = {cells.plain(code) for code in self.reading.blanks}
        distinct = self.coded[0]
        if "na" in given or not cells.has_namibia(distinct):
            return cells.TEXT_BLANKS | given
        place = self._first_place(distinct.index("NA"))
        remedy = option("blank", "NA")
        progress.note(f"{place} is taken for a code like the others. If it is a missing value, give {remedy}.")
        return (cells.TEXT_BLANKS | given) - {"na"}

    def _without_codes(self, values: Array) -> Array:
        """Put NaN for the user's numeric codes, however the cells spell them."""
        codes = []
        for text in map(str.strip, self.reading.blanks):
            code = cells.number(text, ".")
            if code is not None and not text.isalpha():
                codes.append(code)
        if not codes:
            return values
        if pa.types.is_float32(self.array.type):
            codes += np.array(codes, np.float32).tolist()
        return np.where(np.isin(values, codes), np.nan, values)


def is_string(array: pa.Array) -> bool:
    """Return whether an array holds text."""
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def is_number(array: pa.Array) -> bool:
    """Return whether an array holds integers, floats or decimals."""
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)


def as_array(values: Iterable[object]) -> pa.Array:
    """Return a list, a series or an array as one Arrow array of plain values. Mixed types become text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        array = values
    else:
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            array = pa.array([_text_or_none(value) for value in values], pa.string())
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array


def as_strings(array: pa.Array) -> pa.Array:
    """Return an array as text, which is empty where there is no value."""
    if is_string(array) or is_number(array):
        return pc.fill_null(array.cast(pa.string()), "")
    try:
        values = array.to_pylist()
    except OverflowError:  # Python's dates end at the year 9999.
        values = array.cast(pa.string()).to_pylist()
    return pa.array(["" if value is None else str(value) for value in values], pa.string())


def _text_or_none(value: object) -> str | None:
    if value is None or str(value) in ("nan", "<NA>"):
        return None
    return str(value)
