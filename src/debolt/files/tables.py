"""A table's header, which of its columns are data, and those as numbers."""

import csv
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.columns import in_brief
from debolt.errors import InputError
from debolt.files import cells, stand_ins
from debolt.files.sheets import text_of
from debolt.kinds import why_not_categories

_IDENTIFIER_NAME = re.compile(
    r"(.*[ _.-])?(id|uuid|index|idx|objid|key)|unnamed: \d+|#|no\.?|row|respondent|participant|subject", re.I
)

DRAW = "draw"  # the column that numbers posterior draws


@dataclass(frozen=True)
class Reading:
    """What the user has said about how to read a table.

    blanks: stand-ins for a missing value. decimal: the decimal mark, if the file leaves it in doubt.
    """

    blanks: tuple[str, ...] = ()
    decimal: str | None = None


class Table(ABC):
    """names: each column's, or its number from 1 if there is no header. source: what to call it in a message.

    typed: whether its cells have types of their own, as those of a text file don't.
    alphabet: the categories of every column, if they share them.
    """

    typed, separator = True, ","
    alphabet: list[str] | None = None

    def __init__(self, source: str, header: list[str], shape: tuple[int, int], reading: Reading) -> None:
        self.source, self.has_header, (self.rows, width), self.reading = source, bool(header), shape, reading
        self.names = [header[i] if i < len(header) and header[i] else str(i + 1) for i in range(width)]
        self._unnamed = {i for i in range(width) if header and not "".join(header[i : i + 1])}
        self._distinct: dict[int, tuple[list[str], Array]] = {}
        self._plain_cells: dict[int, list[str]] = {}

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
        distinct, codes = self._coded(column)
        return [distinct[code] for code in codes]

    def why_not_data(self, column: int) -> str | None:
        """Why a column would be passed through unless asked for. One that is only partly text is an error when read."""
        texts, codes = self._plain(column), self._coded(column)[1]
        filled = np.array([text not in cells.BLANKS for text in texts])[codes]
        if not filled.any():
            trailing = not self.has_header and column == len(self.names) - 1 and not any(texts)
            # Beside labels, a column with nothing in it is more likely one for comments than one to fill.
            labelled = not any(texts) and any(self.is_text(other) for other in range(len(self.names)))
            return "empty" if column in self._unnamed or trailing else "all blank" if labelled else None
        if self.is_text(column):
            return "text"
        if any(map(cells.is_padded, texts)):
            return "an identifier"
        digits = [text.removesuffix(".0") for text in texts if text not in cells.BLANKS]
        if not all(text.isdecimal() and len(text) < 100 for text in digits) or set(digits) <= {"0", "1"}:
            return None
        name, numbers = self.names[column], [int(text) for text in digits]
        named = column in self._unnamed or _IDENTIFIER_NAME.fullmatch(name) or name.endswith("ID")
        counting = max(numbers) - min(numbers) == len(numbers) - 1 or (column == 0 and numbers == sorted(numbers))
        serial = len(digits) == filled.sum() >= 8 and (counting or min(numbers) > 10**12)
        return "an identifier" if named or serial else None

    def why_not_categories(self, column: int) -> str | None:
        """For a column of text."""
        labels, name = [label for label in self.labels(column) if label is not None], self.names[column]
        if column in self._unnamed or _IDENTIFIER_NAME.fullmatch(name) or name.endswith("ID"):
            return "an identifier"
        return why_not_categories(len(set(labels)), len(labels))

    def labels(self, column: int) -> list[str | None]:
        """Its cells as categories, with None for blanks. Case matters, as it does in a genotype."""
        (distinct, codes), blanks = self._coded(column), cells.TEXT_BLANKS | {*map(cells.plain, self.reading.blanks)}
        blanks -= {"none"} if self.reading.blanks == ("none",) else set()
        labels = [None if cells.plain(text) in blanks else text.strip() for text in distinct]
        return [labels[code] for code in codes]

    def in_order(self, column: int, labels: list[str | None]) -> Any:
        """`labels` as a pandas `Categorical`, in the column's own order if it has one."""
        import pandas as pd

        return pd.Categorical(labels)

    def sides(self, columns: list[int]) -> Array:
        """(rows, columns): −1 for a cell such as <0.3, 1 for >0.3, and otherwise 0."""
        each = [np.array([cells.limit(text)[0] for text in self._plain(own)], np.int8) for own in columns]
        return np.column_stack([own[self._coded(column)[1]] for own, column in zip(each, columns, strict=True)])

    def numbers(self, columns: list[int], signed_bits: bool = False) -> Array:
        """(rows, columns), with NaN for blanks. With `signed_bits`, columns of −1 and 1 become 0 and 1."""
        values = np.column_stack([self._numbers(column) for column in columns])
        if signed_bits:
            values[(values == -1) & ((np.abs(values) == 1) | np.isnan(values)).all(axis=0)] = 0
        return values

    def check_bits(self, columns: list[int], values: Array) -> None:
        wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        if wrong.any():
            row, at = np.argwhere(wrong)[0]
            raise InputError(
                f"{self.place(row, columns[at])} isn't binary (0/1, yes/no, true/false or ±1). Pick the binary "
                "columns with --columns, or name a stand-in for a blank with --blank."
            )

    def check_stand_ins(self, columns: list[int], values: Array) -> None:
        for column, own in zip(columns, values.T, strict=True) if "none" not in self.reading.blanks else ():
            stand_ins.check_column(own, partial(self.place, column=column))

    def place(self, row: int, column: int) -> str:
        distinct, codes = self._coded(column)
        return f"{self._line(row)}, column {self.names[column]!r}: {distinct[codes[row]]!r}"

    @abstractmethod
    def _line(self, row: int) -> str:
        """Where a row is, in words."""

    @abstractmethod
    def _cells(self, column: int) -> list[Any]: ...

    def is_text(self, column: int) -> bool:
        texts = self._plain(column)
        if set(texts) - cells.BLANKS in ({"f"}, {"f", "m"}):  # A sex, unless the table also has a T for true.
            return "m" in texts or not any("t" in self._plain(other) for other in range(len(self.names)))
        filled = [text for text in texts if text not in cells.BLANKS]
        if filled and all(cells.limit(text)[0] for text in filled):  # classes, such as <50 and >50
            return len(filled) > 1 and self.rows > 2 * len(filled)
        if filled and not any(map(str.isdigit, "".join(filled))) and not self._is_bits(column):
            return not all(map(cells.is_value, filled)) or len(filled) > 2 or self._has_letters
        votes = [0 if text in cells.BLANKS else 1 if cells.is_value(text) else -1 for text in texts]
        return bool(np.array(votes)[self._coded(column)[1]].sum() < 0)

    def _is_bits(self, column: int) -> bool:
        """Whether it is words for 0 and 1, but for a slip or two. One letter may be a site of a sequence."""
        texts, counts = self._plain(column), np.bincount(self._coded(column)[1])
        words = {text for text in texts if text in cells.WORDS}
        slips = sum(count for text, count in zip(texts, counts, strict=True) if text not in words | cells.BLANKS)
        if all(len(word) == 1 for word in words) and words and self._has_letters:
            return False
        return bool(words) and slips <= min(2, counts.sum() // 4)

    @cached_property
    def _has_letters(self) -> bool:
        """Whether most columns are single letters, and not only those of bits."""
        some = [set(self._plain(column)) - cells.BLANKS for column in range(min(len(self.names), 20))]
        letters = [own for own in some if all(len(text) == 1 and text.isalpha() for text in own)]
        return len(letters) >= max(0.8 * len(some), 4) and len(set().union(*letters) - cells.WORDS.keys()) > 2

    def _plain(self, column: int) -> list[str]:
        """A column's distinct cells in plain spelling, with the user's stand-ins made empty."""
        if column not in self._plain_cells:
            blanks = {cells.plain(blank) for blank in self.reading.blanks}
            texts = map(cells.plain, self._coded(column)[0])
            self._plain_cells[column] = ["" if text in blanks else text for text in texts]
        return self._plain_cells[column]

    def new_cells(self, column: int, new: Array, bits: list[int], as_text: bool) -> tuple[Array, list[Any]]:
        """Which rows differ from these new values, and each of those as the column would have it written.

        bits: the columns whose 0 and 1 stand for the column's own two words.
        """
        if new.dtype.kind not in "biuf" and any(isinstance(label, str) for label in new):
            old = np.array(self.labels(column), object)
            known = dict(zip(old, self.texts(column) if as_text else self._cells(column), strict=True))
            return old != new, [known.get(label, label) if self.typed else label for label in new]
        old, new = self.numbers([column], column in bits)[:, 0], new.astype(np.float64)
        changed = (old != new) | (self.sides([column])[:, 0] != 0)
        if column in bits and np.isin(new, (0, 1)).all():
            words = self._spellings(column, old, bits, as_text)
            return changed, [words[bit] for bit in new.astype(int)]
        mark, whole = self._decimal(column), not (new % 1).any() and np.abs(new).max() < 1e15
        if whole and not any(mark in text for text in self._plain(column) if text not in cells.BLANKS):
            return changed, new.astype(np.int64).tolist()
        return changed, [repr(value).replace(".", mark) for value in new.tolist()] if as_text else new.tolist()

    def _spellings(self, column: int, old: Array, columns: list[int], as_text: bool) -> list[Any]:
        distinct, codes = self._coded(column)
        common, first = np.argsort(-np.bincount(codes), kind="stable"), np.unique(codes, return_index=True)[1]
        signed = "0" not in distinct and any("-1" in self._coded(other)[0] for other in columns)
        words = cells.bit_spellings([distinct[code] for code in common], list(old[first[common]]), signed)
        if as_text or any(isinstance(cell, str) and self.typed for cell in self._cells(column)):
            return list(words)
        typed = {"True": True, "False": False} if self.typed else {}
        return [
            typed.get(w, w) if w.isalpha() else int(cells.number(cells.plain(w), self._decimal(column)) or 0)
            for w in words
        ]

    def _coded(self, column: int) -> tuple[list[str], Array]:
        """A column's distinct cells, and which of them each row has."""
        if column not in self._distinct:
            codes: dict[str, int] = {}
            picks = np.array([codes.setdefault(text_of(cell), len(codes)) for cell in self._cells(column)])
            self._distinct[column] = list(codes), picks
        return self._distinct[column]

    def _numbers(self, column: int) -> Array:
        codes, mark = self._coded(column)[1], self._decimal(column)
        parsed = [cells.number(cells.limit(text)[1], mark) for text in self._plain(column)]
        for code, value in enumerate(parsed):
            if value is None or np.isinf(value):
                problem = "is infinite" if value else "isn't a number, a bit or a blank"
                raise InputError(
                    f"{self.place(int(np.argmax(codes == code)), column)} {problem}. Mend it, name it with --blank, "
                    "or leave the column out with --columns."
                )
        return self._blanked(np.array(parsed))[codes]

    def _blanked(self, values: Array) -> Array:
        blanks = [cells.number(blank.strip(), ".") for blank in self.reading.blanks if not blank.strip().isalpha()]
        return np.where(np.isin(values, [number for number in blanks if number is not None]), np.nan, values)

    def _decimal(self, column: int) -> str:
        """A column's own cells settle its decimal mark. Only if they can't do the other columns' count."""
        texts, separator = [cells.limit(text)[1] for text in self._plain(column)], self.separator
        own, doubt = cells.decimal_mark(texts, separator)
        dotted = doubt is None and any("." in text for text in texts if text not in cells.BLANKS)
        mark = self.reading.decimal or own or ("." if dotted else self._usual_mark)
        if mark is None and doubt is not None:
            place = self.place(int(np.argmax(self._coded(column)[1] == texts.index(doubt))), column)
            raise InputError(f"{place} could be a decimal or in thousands. Give --decimal , or --decimal .")
        return mark or "."

    @cached_property
    def _usual_mark(self) -> str | None:
        data = [column for column in range(len(self.names)) if not self.is_text(column)]
        return cells.decimal_mark((text for column in data for text in self._plain(column)), self.separator)[0]


def each_column(values: Any) -> list[Array]:
    """Of a data frame or an array."""
    return [own.to_numpy() for _, own in values.items()] if hasattr(values, "iloc") else list(values.T)


def name_key(name: str) -> str:
    """What is left of a name when its case, spaces, underscores and hyphens are taken as unimportant."""
    return re.sub(r"[\s_-]+", "", name.casefold())
