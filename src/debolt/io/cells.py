"""The modelled cells of a table or an array, as one matrix of numbers. It is the step before `Observations`."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from debolt.core.schema import Label, Schema
from debolt.io import missing_codes
from debolt.io.frames import to_pandas
from debolt.io.options import Data
from debolt.io.tables.base import Table
from debolt.io.tables.cells import BLANKS, plain
from debolt.io.tables.date_reading import Dates
from debolt.runtime.arrays import LARGEST_VALUE, Array, scan
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 2**20  # A row of a megapixel. Past it, nothing that is stored for each column would be small.


@dataclass(frozen=True)
class Cells:
    """The cells that are modelled, with NaN where one is missing.

    Attributes
    ----------
    values : array of shape (rows, columns)
        An array keeps its own type, and stays on disk if it is memory-mapped. Text is the position of its label.
    row_shape : tuple of int
    names : list of str or None
    labels : dict
        For each column of text, its distinct cells in order.
    limits : array of shape (rows, columns) or None
        −1 for a cell such as <0.3, 1 for >0.3, and otherwise 0.
    table, table_columns
        The table that they are from, if any, and where each column is in it.
    index : pandas.Index or None
        The rows' labels, if they are a data frame's.
    dates : dict
        Each column of dates or times, whose values count days or seconds.
    """

    values: Array
    row_shape: tuple[int, ...]
    names: list[str] | None = None
    labels: dict[int, list[Label]] = field(default_factory=dict)
    limits: Array | None = None
    table: Table | None = None
    table_columns: list[int] = field(default_factory=list)
    index: "pd.Index | None" = None
    dates: dict[int, Dates] = field(default_factory=dict)

    @property
    def n_columns(self) -> int:
        """How many columns are modelled."""
        return self.values.shape[1]

    def name(self, column: int) -> str:
        """Give what to call a column in a message: its name, or its number from 1 in the user's data."""
        if self.table is not None:
            return self.table.names[self.table_columns[column]]
        if self.names is not None:
            return self.names[column]
        return str(column + 1)

    def of_columns(self, columns: list[int]) -> Self:
        """Select columns, in this order."""
        if columns == list(range(self.n_columns)):
            return self
        return replace(
            self,
            values=self.values[:, columns],
            row_shape=(len(columns),),
            names=self.names and [self.names[column] for column in columns],
            labels={new: self.labels[old] for new, old in enumerate(columns) if old in self.labels},
            limits=None if self.limits is None else self.limits[:, columns],
            table_columns=self.table_columns and [self.table_columns[column] for column in columns],
            dates={new: self.dates[old] for new, old in enumerate(columns) if old in self.dates},
        )


def array_cells(data: Data, codes: tuple[str, ...] = ("none",)) -> Cells:
    """Check an array of numbers, whose first axis counts rows. These `codes` in it stand for missing values."""
    array = _as_array(data)
    values = array.reshape(len(array), -1)
    if not 0 < values.shape[1] <= MAX_COLUMNS:
        raise InputError(f"a row has {values.shape[1]:,} columns, and must have from 1 to {MAX_COLUMNS:,}")
    _check_sizes(values)
    return Cells(missing_codes.blanked(values, codes), array.shape[1:])


def table_cells(
    table: Table, columns: list[int], may_be_binary: set[int], schema: Schema | None, dates: dict[int, Dates]
) -> Cells:
    """Read these columns of a table. In those that `may_be_binary`, −1 and 1 are read as 0 and 1.

    A model's `schema` says which are text, since a few new rows may not show it.
    """
    values = np.empty((table.rows, len(columns)), order="F")
    limits = np.zeros(values.shape, np.int8, order="F")
    labels = {}
    for position, column in enumerate(columns):
        if column in dates:
            values[:, position] = dates[column].values
            continue
        is_text = table.is_text(column) if schema is None else schema.is_text(position)
        if is_text:
            known = [] if schema is None else schema.categories[position]
            labels[position], values[:, position] = _read_text(table, column, known)
        else:
            values[:, position] = table.numbers([column], signed_bits=column in may_be_binary)[:, 0]
            limits[:, position] = table.cells(column).sides
    _check_sizes(values)
    return Cells(
        values=np.ascontiguousarray(values),
        row_shape=(len(columns),),
        names=_distinct_names(table, columns),
        labels=labels,
        limits=limits if limits.any() else None,
        table=table,
        table_columns=columns,
        index=table.index,
        dates={position: dates[column] for position, column in enumerate(columns) if column in dates},
    )


def empty_columns(values: Array) -> Array:
    """Give a mask of the columns with no value."""
    empty = np.ones(values.shape[1], bool)
    for _, block in scan(values):
        empty &= (block != block).all(axis=0)
        if not empty.any():
            break
    return empty


def has_missing(values: Array) -> bool:
    """Tell whether any cell of (rows, columns) is NaN."""
    return any((block != block).any() for _, block in scan(values))


def _as_array(data: Data) -> Array:
    data = to_pandas(data)
    if sparse.issparse(data):
        data = data.toarray()
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if getattr(data, "ndim", 0) and len(data) == 0:
        raise InputError("the data has no rows")
    try:
        array = check_array(data, ensure_all_finite=False, allow_nd=True)
    except ValueError as error:
        raise InputError(str(error)) from None
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data must be numbers, not {array.dtype}")
    return array


def _check_sizes(values: Array) -> None:
    if values.dtype.kind != "f":
        return
    largest = min(LARGEST_VALUE, float(np.finfo(values.dtype).max))
    for start, block in scan(values):
        is_too_large = np.abs(block) > largest
        if is_too_large.any():
            row, column = np.argwhere(is_too_large)[0]
            size = "infinite" if np.isinf(block[row, column]) else f"beyond ±{LARGEST_VALUE:g}"
            raise InputError(f"row {start + row + 1}, column {column + 1} is {size}. Mark a missing value with NaN.")


def _read_text(table: Table, column: int, known: list[Label]) -> tuple[list[Label], Array]:
    """Give a column's labels in order, and each cell's position among them."""
    import pandas as pd

    cells = table.labels(column)
    is_missing = pd.isna(cells)
    if is_missing.any() and any(plain(str(label)) in BLANKS for label in known):
        # What the model has for a category, as NA may be among countries, is one in any batch.
        texts = np.array([text.strip() for text in table.texts(column)], object)
        cells = np.where(is_missing & np.isin(texts, np.array(known, object)), texts, cells)
    categorical = table.in_order(column, cells)
    return categorical.categories.tolist(), np.where(categorical.codes < 0, np.nan, categorical.codes)


def _distinct_names(table: Table, columns: list[int]) -> list[str] | None:
    names = [table.names[column] for column in columns]
    if table.has_header and len(set(names)) == len(names):
        return names
    return None
