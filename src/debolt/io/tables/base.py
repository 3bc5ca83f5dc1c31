"""The table that every format is read into: its names, its cells, and edits to its columns."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.core.conventions import DateLayout
from debolt.io import missing_codes
from debolt.io.tables import cells, editing
from debolt.io.tables.column import Column, Reading, as_strings, is_string
from debolt.io.tables.conversion import as_numbers
from debolt.io.tables.date_reading import Dates, read_dates
from debolt.io.tables.roles import Roles, why_unusable
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option

if TYPE_CHECKING:
    import pandas as pd

DRAW = "draw"  # The name of the column that numbers posterior draws.
MAX_CELLS = 4 * 10**7  # A table is held in memory several times over, while arrays are read in blocks.

Edits = dict[int, pa.Array]  # Whole new columns, by their indices.
# The columns whose 0 and 1 stand for two values of their own, each with those that a model's training data had.
BinaryColumns = Mapping[int, editing.BinaryValues | None]


class Table(ABC):
    """A table from a file or from memory. A subclass gives its columns, and may write it back in its own format.

    Parameters
    ----------
    source : str
        What to call it in a message.
    header : list of str
        The columns' names. The list is empty if it has no header.
    shape : tuple of int
        The numbers of rows of data and of columns.
    reading : Reading
        What the user has said about how to read it.

    Attributes
    ----------
    names : list of str
        Each column's name, or its number from 1 if it has none.
    above, below : list of list
        The rows of titles and totals around its data, its header among them.
    alphabet : list of str or None
        The categories of every column, if they share them.
    index : pandas.Index or None
        The rows' labels, if it is a data frame.
    spells_numbers : bool
        Whether its text may stand for numbers.
    """

    separator = ","
    alphabet: list[str] | None = None
    index: "pd.Index | None" = None
    spells_numbers = False

    def __init__(self, source: str, header: list[str], shape: tuple[int, int], reading: Reading) -> None:
        self.source = source
        self.reading = reading
        self.has_header = bool(header)
        self.rows, width = shape
        self.names = [str(index + 1) for index in range(width)]
        for index, name in enumerate(header[:width]):
            self.names[index] = name or self.names[index]
        self.above: list[list] = []
        if header:
            self.above.append(self.names)
        self.below: list[list] = []
        self._roles = Roles(self.cells, header, width)
        self._columns: dict[int, Column] = {}
        self._texts: dict[int, bool] = {}
        self._dates: dict[tuple[int, DateLayout | None], Dates | None] = {}

    @abstractmethod
    def _line(self, row: int) -> str:
        """Say where a row is."""

    @abstractmethod
    def _array(self, column: int) -> pa.Array:
        """Return a column's cells as they are stored."""

    def writes(self, path: Path) -> bool:
        """Return whether `write` can give a file of this name all that the table's own file has."""
        return False

    def write(self, path: Path, edits: Edits) -> None:
        """Write the table in its own format, with these edits."""
        raise NotImplementedError

    def why_fixed(self, column: int) -> str | None:
        """Return why `write` can't change a column, or None if it can."""
        return None

    def unit_ratio(self, column: int, other: int) -> float:
        """Return the factor that puts the `other` column into this one's units."""
        self.check_symbols([other], self.cells(column).symbol)
        return 1.0

    def column(self, name: str, needed_by: str = "") -> int:
        """Return the index of the column with this name. If none has it exactly, case and then spacing are ignored."""
        for key, indices_by_key in self._indices.items():
            matches = indices_by_key.get(key(name.strip()), [])
            if len(matches) > 1:
                raise InputError(f"{self.source} has {len(matches)} columns named {name!r}")
            if matches:
                return matches[0]
        problem = f"{self.source} has no column {name!r}"
        if needed_by:
            problem += f", which {needed_by} needs"
        raise InputError(f"{problem}. Its columns are {join_names(self.names)}.")

    def columns(self, names: str | Iterable[object]) -> list[int]:
        """Return the indices of a list of names, or of names with commas between them, quoted as in CSV."""
        if isinstance(names, str):
            names = self._split_names(names)
        indices = [self.column(str(name)) for name in names]
        if len(set(indices)) < len(indices):
            raise InputError(f"{names!r} names a column twice")
        return indices

    def cells(self, column: int) -> Column:
        """Return a column, which is read only once."""
        if column not in self._columns:
            self._columns[column] = self._column(column, self._array(column), self.reading)
        return self._columns[column]

    def texts(self, column: int) -> list[str]:
        """Return a column's cells as text."""
        return as_strings(self.cells(column).array).to_pylist()

    def labels(self, column: int) -> Array:
        """Return a column's cells as categories, with None for the missing ones."""
        return self.cells(column).labels

    def dates(self, column: int, known: DateLayout | None = None) -> Dates | None:
        """Return a column as dates, counted as a model's `known` ones were, or None if it holds something else."""
        if (column, known) not in self._dates:
            self._dates[column, known] = read_dates(self._with_date_types(column), known)
        return self._dates[column, known]

    def in_order(self, column: int, labels: Array) -> "pd.Categorical":
        """Return `labels` as categories in the column's own order, if it has one."""
        import pandas as pd

        return pd.Categorical(labels)

    def has_ordered_categories(self, column: int) -> bool | None:
        """Return whether a column's categories are in order, or None if its type doesn't say that it is categorical."""
        return None

    def numbers(self, columns: list[int], signed_bits: bool = False) -> Array:
        """Return an array of shape (rows, columns), with NaN for missing values.

        With `signed_bits`, columns of −1 and 1 become 0 and 1.
        """
        values = np.column_stack([self.cells(column).numbers for column in columns])
        if signed_bits:
            is_signed = ((np.abs(values) == 1) | np.isnan(values)).all(axis=0)
            values[(values == -1) & is_signed] = 0
        return values

    def place(self, row: int, column: int) -> str:
        """Say where a cell is and what it holds, for a message."""
        return self.cells(column).place(row)

    def check_bits(self, columns: list[int], values: Array) -> None:
        """Refuse these columns' values unless each is 0, 1 or missing."""
        is_wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        if is_wrong.any():
            row, position = np.argwhere(is_wrong)[0]
            raise InputError(
                f"{self.place(row, columns[position])} isn't binary (0/1, yes/no, true/false or ±1). Pick the binary "
                f"columns with {option('columns')}, or name a missing-value code with {option('blank')}."
            )

    def check_symbols(self, columns: list[int], allowed: str = "") -> None:
        """Refuse a noise's numbers if they have a symbol, since 5% may be 5, 0.05, or a twentieth of the value."""
        for column in columns:
            symbol = self.cells(column).symbol
            if symbol not in ("", allowed):
                raise InputError(
                    f"{self.source}, column {self.names[column]!r} is in {symbol}. Give a noise as plain numbers: "
                    "rates from 0 to 1, and error bars in their values' units."
                )

    def check_stand_ins(self, columns: list[int], values: Array) -> None:
        """Refuse these columns' values if one looks like a missing-value code, unless the user says that none is."""
        if "none" in self.reading.blanks:
            return
        for column, column_values in zip(columns, values.T, strict=True):
            missing_codes.check_column(column_values, self.cells(column).place)

    def is_text(self, column: int) -> bool:
        """Return whether a column holds labels. One with only a few words among its numbers is an error when read."""
        if column not in self._texts:
            self._texts[column] = self._roles.is_text(column)
        return self._texts[column]

    def take_as_categories(self, column: int) -> None:
        """Take a column that the user calls categorical for text, if any of its cells isn't a number."""
        try:
            _ = self.cells(column).numbers
        except InputError:
            self._texts[column] = True

    def why_not_data(self, column: int) -> str | None:
        """Return why a column is passed through unless it is asked for, or None if it holds a quantity."""
        reason = why_unusable(self.cells(column).array)
        if reason is not None:
            return reason
        if self.is_text(column):
            return "text"
        return self._roles.why_not_quantity(column)

    def why_not_categories(self, column: int) -> str | None:
        """Return why a column of text is passed through unless it is asked for, or None if it holds categories."""
        return self._roles.why_not_categories(column, self.labels)

    def edits(
        self,
        columns: list[int],
        values: "list[Array] | Array | pd.DataFrame",
        bits: BinaryColumns,
        same_quantity: bool,
        for_people: bool,
    ) -> Edits:
        """Return these columns with new values.

        Parameters
        ----------
        columns : list of int
            The columns to change.
        values : array or data frame of shape (rows, len(columns))
            Their new numbers or labels. A pyarrow.Array is a finished column.
        bits : dict
            The columns whose 0 and 1 stand for the column's own two words.
        same_quantity : bool
            Whether the values are of what the column holds, and not, say, its standard deviation. If so they take
            its spelling or type, and a cell whose value is the same stays exactly as it is.
        for_people : bool
            Whether to round the new numbers for reading.

        Returns
        -------
        dict
            Each new column by its index.
        """
        edits = {}
        for column, new in zip(columns, each_column(values), strict=True):
            if not isinstance(new, pa.Array):
                edits[column] = self._edited(column, new, bits, same_quantity, for_people)
            elif new is not self.cells(column).array:
                edits[column] = new
        return edits

    def with_values(self, columns: list[int], values: list[Array], bits: BinaryColumns, same_quantity: bool) -> object:
        """Return a table that came from memory as it came, with new values in these columns."""
        raise NotImplementedError

    def binary_values(self, columns: list[int]) -> dict[int, editing.BinaryValues]:
        """Return what each of these binary columns has for 0 and for 1."""
        binary_columns = [self.cells(column) for column in columns]
        values = {}
        for column in columns:
            old = self.numbers([column], signed_bits=True)[:, 0]
            values[column] = editing.binary_values(self.cells(column), old, binary_columns)
        return values

    def emptied(self, kept: list[int]) -> Edits:
        """Return edits that empty every column of quantities but the `kept` ones."""
        edits = {}
        for column in range(len(self.names)):
            if column not in kept and self.why_not_data(column) in (None, "formulas"):
                edits[column] = pa.nulls(self.rows, pa.float64())
        return edits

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

    @cached_property
    def _indices(self) -> dict[Callable[[str], str], dict[str, list[int]]]:
        """The columns by their names, under each way of matching those, from the strictest."""
        indices: dict[Callable[[str], str], dict[str, list[int]]] = {}
        for key in (str, str.casefold, name_key):
            for index, name in enumerate(self.names):
                indices.setdefault(key, {}).setdefault(key(name), []).append(index)
        return indices

    def _with_date_types(self, column: int) -> Column:
        return self.cells(column)

    def _split_names(self, text: str) -> list[str]:
        if text in self.names or not text:
            return [text]
        return next(csv.reader([text])) or [""]

    def _column(self, column: int, array: pa.Array, reading: Reading) -> Column:
        def where(row: int) -> str:
            return f"{self._line(row)}, column {self.names[column]!r}"

        return Column(array, reading, self.separator, where, lambda: self._usual_mark)

    @cached_property
    def _usual_mark(self) -> str | None:
        """The decimal mark of the first column that settles it."""
        mark, _ = cells.decimal_mark(self._number_cells(), self.separator)
        return mark

    def _number_cells(self) -> Iterator[str]:
        for column in range(len(self.names)):
            if not self.is_text(column):
                yield from self.cells(column).mark_evidence

    def _edited(self, column: int, new: Array, bits: BinaryColumns, same_quantity: bool, for_people: bool) -> pa.Array:
        column_cells = self.cells(column)
        if new.dtype.kind not in "biuf" and any(isinstance(label, str) for label in new):
            return editing.with_labels(column_cells, self.labels(column), new)
        new = new.astype(np.float64)
        if not same_quantity:
            return editing.of_other_quantity(new, for_people, self._mark_for_new_numbers(column))
        old = self.numbers([column], signed_bits=column in bits)[:, 0]
        if column in bits and np.isin(new, (0, 1)).all():
            return editing.with_bits(column_cells, old, new, map(self.cells, bits), bits[column])
        return editing.with_numbers(column_cells, old, new, for_people)

    def _mark_for_new_numbers(self, column: int) -> str | None:
        """Return the decimal mark with which to spell numbers in this column, or None if they needn't be spelt."""
        if not self.spells_numbers or not is_string(self.cells(column).array):
            return None
        if self.is_text(column):
            return self._usual_mark or "."
        return self.cells(column).mark


def check_size(source: str | Path, rows: int, columns: int) -> None:
    """Refuse a table that is too large to hold."""
    if rows * columns > MAX_CELLS:
        raise InputError(f"{source} has over {MAX_CELLS:,} cells, the limit for a table: use .npy")


def each_column(values: "list[Array] | Array | pd.DataFrame") -> list[Array]:
    """Return the columns of a data frame or of an array."""
    if isinstance(values, list):
        return values
    if hasattr(values, "iloc"):
        return [values.iloc[:, index].to_numpy() for index in range(values.shape[1])]
    return list(values.T)


def name_key(name: str) -> str:
    """Return what is left of a name without its case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", name.casefold())
