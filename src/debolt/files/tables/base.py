"""A table's header, which of its columns are data, and new values for those in the table's own spelling."""

import csv
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.arrays import Array
from debolt.columns import in_brief
from debolt.errors import InputError
from debolt.files import stand_ins
from debolt.files.tables import cells, dates, editing, identifiers
from debolt.files.tables.column import Column, Reading, as_strings, is_number, is_string
from debolt.files.tables.conversion import as_numbers
from debolt.kinds import why_not_categories
from debolt.options import option

_CODE = r"^\s*(0\d{2,}|\+\d{10,})\s*$"  # As 007 or +4930123456. Months and hours have two digits.
_MOST_DISTINCT = 2000  # A column of more different texts than this is judged by some of them.

DRAW = "draw"  # the column that numbers posterior draws
MOST_CELLS = 4 * 10**7

Edits = dict[int, Any]  # whole new columns, as Arrow arrays


class Table(ABC):
    """names: each column's, or its number from 1 if there is no header. source: what to call it in a message.

    alphabet: the categories of every column, if they share them.
    above, below: the rows of titles and totals around its data, its header among them.
    """

    separator = ","
    alphabet: list[str] | None = None

    def __init__(self, source: str, header: list[str], shape: tuple[int, int], reading: Reading) -> None:
        self.source, self.has_header, (self.rows, width), self.reading = source, bool(header), shape, reading
        self.names = [header[i] if i < len(header) and header[i] else str(i + 1) for i in range(width)]
        self._unnamed = {i for i in range(width) if header and not "".join(header[i : i + 1])}
        self.above: list[list[Any]] = [self.names] if header else []
        self.below: list[list[Any]] = []
        self._columns: dict[int, Column] = {}
        self._texts: dict[int, bool] = {}

    @abstractmethod
    def _line(self, row: int) -> str:
        """Where a row is, in words."""

    @abstractmethod
    def _array(self, column: int) -> Any: ...

    def writes(self, path: Path) -> bool:
        """Whether `write` can give a file of this name all that the table's own has."""
        return False

    def write(self, path: Path, edits: Edits) -> None:
        raise NotImplementedError

    def why_fixed(self, column: int) -> str | None:
        """Why `write` can't change it, if it can't."""
        return None

    def unit_ratio(self, column: int, other: int) -> float:
        """What puts the `other` column into this one's units."""
        self.check_symbols([other], self.cells(column).symbol)
        return 1.0

    def cells(self, column: int) -> Column:
        if column not in self._columns:
            self._columns[column] = self._column(column, self._array(column), self.reading)
        return self._columns[column]

    def column(self, name: str, needed_by: str = "") -> int:
        for key in (str, str.casefold, name_key):
            found = [index for index, own in enumerate(self.names) if key(own) == key(name.strip())]
            if len(found) > 1:
                raise InputError(f"{self.source} has {len(found)} columns named {name!r}")
            if found:
                return found[0]
        need = needed_by and f", which {needed_by} needs"
        raise InputError(f"{self.source} has no column {name!r}{need}. Its columns are {in_brief(self.names)}.")

    def columns(self, names: Any) -> list[int]:
        """From a list, or from names with commas between them, in which a name that has a comma is quoted."""
        if isinstance(names, str):
            names = [names] if names in self.names else next(csv.reader([names]), [""]) or [""]
        found = [self.column(str(name)) for name in names]
        if len(set(found)) < len(found):
            raise InputError(f"{names!r} names a column twice")
        return found

    def texts(self, column: int) -> list[str]:
        return as_strings(self.cells(column).array).to_pylist()

    def labels(self, column: int) -> Array:
        return self.cells(column).labels

    def in_order(self, column: int, labels: Array) -> Any:
        """`labels` as a pandas `Categorical`, in the column's own order if it has one."""
        import pandas as pd

        return pd.Categorical(labels)

    def numbers(self, columns: list[int], signed_bits: bool = False) -> Array:
        """(rows, columns), with NaN for blanks. With `signed_bits`, columns of −1 and 1 become 0 and 1."""
        values = np.column_stack([self.cells(column).numbers for column in columns])
        if signed_bits:
            values[(values == -1) & ((np.abs(values) == 1) | np.isnan(values)).all(axis=0)] = 0
        return values

    def place(self, row: int, column: int) -> str:
        return self.cells(column).place(row)

    def check_bits(self, columns: list[int], values: Array) -> None:
        wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        if wrong.any():
            row, at = np.argwhere(wrong)[0]
            raise InputError(
                f"{self.place(row, columns[at])} isn't binary (0/1, yes/no, true/false or ±1). Pick the binary "
                f"columns with {option('columns')}, or name a missing-value code with {option('blank')}."
            )

    def check_symbols(self, columns: list[int], allowed: str = "") -> None:
        """For a noise's numbers. 5% may be 5, 0.05, or a twentieth of the value."""
        for column in columns:
            if (symbol := self.cells(column).symbol) not in ("", allowed):
                raise InputError(
                    f"{self.source}, column {self.names[column]!r} is in {symbol}. Give a noise as plain numbers: "
                    "rates from 0 to 1, and error bars in their values' units."
                )

    def check_stand_ins(self, columns: list[int], values: Array) -> None:
        for column, own in zip(columns, values.T, strict=True) if "none" not in self.reading.blanks else ():
            stand_ins.check_column(own, self.cells(column).place)

    def why_not_data(self, column: int) -> str | None:
        """Why a column would be passed through unless asked for. One that is only partly text is an error when read."""
        own = self.cells(column)
        if not (is_string(own.array) or is_number(own.array) or own.array.type in (pa.bool_(), pa.null())):
            return "times" if pa.types.is_temporal(own.array.type) else "neither numbers nor text"
        if self.is_text(column):
            return "text"
        values = own.quick
        if values is None:
            numbers = [cells.number(text, ".") for text in own.plain]
            values = np.array([0.5 if number is None else number for number in numbers])[own.coded[1]]
        if np.isnan(values).all():
            is_margin = column in self._unnamed or (not self.has_header and column == len(self.names) - 1)
            return "empty" if is_margin else "all missing"
        if np.isinf(values).any() or np.nansum(values % 1):
            return None
        return self._why_not_quantity(column, values)

    def _why_not_quantity(self, column: int, values: Array) -> str | None:
        """For a column of whole numbers."""
        column_cells = self.cells(column)
        has_all_digits = pa.types.is_integer(column_cells.array.type) or all(
            "e" not in text for text in column_cells.some if text not in cells.BLANKS
        )
        numbers = identifiers.WholeNumbers(values, column == 0, has_all_digits)
        if dates.are_dates(numbers.distinct):
            return "dates"
        may_be_codes = is_string(column_cells.array) and numbers.distinct[0] >= 0
        if may_be_codes and pc.any(pc.match_substring_regex(column_cells.array, _CODE)).as_py():
            return "an identifier"
        others = (self.cells(other).quick for other in range(len(self.names)) if other != column)
        if numbers.identify(self._hint(column), (other for other in others if other is not None)):
            return "an identifier"
        return None

    def why_not_categories(self, column: int) -> str | None:
        """For a column of text."""
        if identifiers.labels_identify(self._hint(column), [*set(self.cells(column).some) - cells.BLANKS]):
            return "an identifier"
        if len(self.cells(column).coded[0]) > _MOST_DISTINCT:
            return why_not_categories(len(self.cells(column).coded[0]), self.rows)
        labels = [label for label in self.labels(column) if label is not None]
        return why_not_categories(len(set(labels)), len(labels))

    def is_text(self, column: int) -> bool:
        if column not in self._texts:
            self._texts[column] = self._is_padded(column) or (
                self.cells(column).quick is None and self._has_words(column)
            )
        return self._texts[column]

    def edits(self, columns: list[int], values: Any, bits: list[int], same_quantity: bool, for_people: bool) -> Edits:
        """These columns with new values. If of the `same_quantity`, they keep its spelling, and equal cells stay.

        bits: the columns whose 0 and 1 stand for the column's own two words. for_people: whether to round.
        """
        new = zip(columns, each_column(values), strict=True)
        return {column: self._edited(column, own, bits, same_quantity, for_people) for column, own in new}

    def emptied(self, kept: list[int]) -> Edits:
        """Every other column of numbers, with nothing in it."""
        others = (column for column in range(len(self.names)) if column not in kept)
        return {
            own: pa.nulls(self.rows, pa.float64()) for own in others if self.why_not_data(own) in (None, "formulas")
        }

    def typed(self, column: int, edits: Edits) -> pa.Array:
        """Return a column, with any edits, for a format that has types. Text that spells numbers becomes numbers."""
        array = edits.get(column, self.cells(column).array)
        if not self.spells_numbers or not is_string(array):
            return array
        if column not in edits and self.is_text(column):
            return array
        # A numeric code for a missing value that is still there wasn't modelled, or is a new value.
        words = tuple(code for code in self.reading.blanks if not cells.is_value(cells.plain(code)))
        if column in edits or words != self.reading.blanks:
            return as_numbers(self._column(column, array, replace(self.reading, blanks=words)))
        return as_numbers(self.cells(column))

    @property
    def spells_numbers(self) -> bool:
        """Whether its text may stand for numbers, as it does in a data frame's column of mixed objects."""
        return hasattr(self, "frame")

    def _column(self, column: int, array: Any, reading: Reading) -> Column:
        def where(row: int) -> str:
            return f"{self._line(row)}, column {self.names[column]!r}"

        return Column(array, reading, self.separator, where, lambda: self._usual_mark)

    def _hint(self, column: int) -> identifiers.Hint:
        if column in self._unnamed:
            return identifiers.Hint.CLEAR
        return identifiers.hint_of(self.names[column])

    def _is_padded(self, column: int) -> bool:
        """Whether it has long codes of one width, such as postcodes, whose leading zeros no number would keep."""
        codes = [text for text in self.cells(column).some if text not in cells.BLANKS]
        alike = len({*map(len, codes)}) == 1 and len(codes[0]) > 3 and all(map(str.isdigit, codes))
        return alike and min(codes)[0] == "0"

    def _has_words(self, column: int) -> bool:
        own = self.cells(column)
        if len(own.coded[0]) > _MOST_DISTINCT:
            return 2 * sum(map(cells.is_value, own.some)) < len(own.some)
        texts, counts = own.plain, np.bincount(own.coded[1])
        filled = [text for text in texts if text not in cells.BLANKS]
        if set(filled) in ({"f"}, {"f", "m"}):  # A sex, unless the table also has a T for true.
            return "m" in texts or not any("t" in self.cells(other).some for other in range(len(self.names)))
        if filled and all(cells.limit(text)[0] for text in filled):  # classes, such as <50 and >50
            return len(filled) > 1 and self.rows > 2 * len(filled)
        words = cells.WORDS.keys() & set(filled)
        slips = sum(count for text, count in zip(texts, counts, strict=True) if text not in words | cells.BLANKS)
        # Words for 0 and 1 may have a slip or two. One letter may be a site of a sequence.
        of_bits = words and slips <= min(2, self.rows // 4) and not (max(map(len, words)) == 1 and self._has_letters)
        if filled and not any(map(str.isdigit, "".join(filled))) and not of_bits:
            return not all(map(cells.is_value, filled)) or len(filled) > 2 or self._has_letters
        return bool(counts @ [0 if text in cells.BLANKS else 1 if cells.is_value(text) else -1 for text in texts] < 0)

    @cached_property
    def _has_letters(self) -> bool:
        """Whether most columns are single letters, and not only those of bits."""
        some = [set(self.cells(column).some) - cells.BLANKS for column in range(min(len(self.names), 20))]
        letters = [own for own in some if all(len(text) == 1 and text.isalpha() for text in own)]
        return len(letters) >= max(0.8 * len(some), 4) and len(set().union(*letters) - cells.WORDS.keys()) > 2

    @cached_property
    def _usual_mark(self) -> str | None:
        data = (self.cells(column) for column in range(len(self.names)) if not self.is_text(column))
        texts = (text for own in data for text in (own.plain if own.quick is None else own.some))
        return cells.decimal_mark(texts, self.separator)[0]

    def _edited(self, column: int, new: Array, bits: list[int], same_quantity: bool, for_people: bool) -> pa.Array:
        column_cells = self.cells(column)
        if new.dtype.kind not in "biuf" and any(isinstance(label, str) for label in new):
            return editing.with_labels(column_cells, self.labels(column), new)
        new = new.astype(np.float64)
        if not same_quantity:
            return editing.of_other_quantity(new, for_people, self._mark_for_new_numbers(column))
        old = self.numbers([column], signed_bits=column in bits)[:, 0]
        if column in bits and np.isin(new, (0, 1)).all():
            return editing.with_bits(column_cells, old, new, self._spellings(column, old, bits))
        return editing.with_numbers(column_cells, old, new, for_people)

    def _mark_for_new_numbers(self, column: int) -> str | None:
        """Return the decimal mark with which to spell numbers in this column, or None if they needn't be spelt."""
        if not self.spells_numbers or not is_string(self.cells(column).array):
            return None
        if self.is_text(column):
            return self._usual_mark or "."
        return self.cells(column).mark

    def _spellings(self, column: int, old: Array, columns: list[int]) -> tuple[str, str]:
        distinct, codes = self.cells(column).coded
        common, first = np.argsort(-np.bincount(codes), kind="stable"), np.unique(codes, return_index=True)[1]
        signed = "0" not in distinct and any("-1" in self.cells(other).coded[0] for other in columns)
        return cells.bit_spellings([distinct[code] for code in common], list(old[first[common]]), signed)


def check_size(source: Any, rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(f"{source} has over {MOST_CELLS:,} cells, the limit for a table: use .npy")


def each_column(values: Any) -> list[Array]:
    """Of a data frame or an array."""
    return [own.to_numpy() for _, own in values.items()] if hasattr(values, "iloc") else list(values.T)


def name_key(name: str) -> str:
    """What is left of a name when its case, spaces, underscores and hyphens are taken as unimportant."""
    return re.sub(r"[\s_-]+", "", name.casefold())
