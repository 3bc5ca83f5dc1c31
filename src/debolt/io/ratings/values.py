"""Identifiers and labels as codes, and back again exactly as the user wrote them."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.io.tables.base import Table
from debolt.io.tables.column import as_array, as_strings, is_string
from debolt.io.tables.frame import FrameTable
from debolt.runtime.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Values:
    """The items, the raters or the labels of a table of ratings.

    Attributes
    ----------
    codes : array of shape (ratings,)
        Which of them each rating has.
    distinct : pyarrow.Array or pandas.Series
        One of each. A data frame's are a series, which keeps any type.
    """

    codes: Array
    distinct: "pa.Array | pd.Series"

    def __len__(self) -> int:
        return len(self.distinct)

    @property
    def array(self) -> pa.Array:
        """One of each, for a file."""
        return as_array(self.distinct)

    @property
    def texts(self) -> list[str]:
        """One of each, as text."""
        return as_strings(self.array).to_pylist()

    def series(self, codes: Array | None = None) -> "pd.Series":
        """Return those with these codes, or one of each, for a data frame. The code −1 gives a missing value."""
        series = self.distinct
        if isinstance(series, pa.Array):
            series = series.to_pandas()
        if codes is None:
            return series
        if series.dtype.kind in "iub" and (codes < 0).any():
            series = series.convert_dtypes()  # NumPy's integers would become floats.
        return series.reindex(codes).reset_index(drop=True)


def canonical(text: str) -> str:
    """Return a cell without the differences that nobody can see: its padding, and how its accents are encoded."""
    return unicodedata.normalize("NFC", text.strip())


def cells_at(table: Table, rows: Array, columns: Array) -> "pa.Array | pd.Series":
    """Return one cell of the table for each row and column."""
    used_columns = np.unique(columns).tolist()
    restoring = np.argsort(np.argsort(columns, kind="stable"))
    if isinstance(table, FrameTable):
        import pandas as pd

        parts = [table.frame.iloc[rows[columns == column], column] for column in used_columns]
        return pd.concat(parts).iloc[restoring].reset_index(drop=True)

    arrays = [table.cells(column).array.take(rows[columns == column]) for column in used_columns]
    if len({array.type for array in arrays}) > 1:
        arrays = [as_strings(array) for array in arrays]
    cells = pa.concat_arrays(arrays).take(restoring)
    if table.spells_numbers and is_string(cells):
        return _as_integers(cells)
    return cells


def _as_integers(texts: pa.Array) -> pa.Array:
    """Return text as integers if each of them prints as its text, and so not 007 or +1. Otherwise it stays text."""
    with suppress(pa.ArrowInvalid):
        integers = texts.cast(pa.int64())
        if integers.cast(texts.type).equals(texts):
            return integers
    return texts
