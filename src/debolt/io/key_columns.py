"""Reading a column as a key to the rows, whether it is modelled, passes through, or is a data frame's index."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from debolt.io.noise.syntax import Assignment
from debolt.io.rows import Rows
from debolt.io.tables.base import Table
from debolt.io.tables.column import Reading
from debolt.io.tables.frame import FrameTable
from debolt.io.tables.roles import why_unusable
from debolt.runtime.arrays import LARGEST_EXACT_INTEGER, Array
from debolt.runtime.errors import InputError

_COLUMNS_AT_AN_END = 25  # A wide table keeps its keys before or after its measurements.
_NEARLY_ALL = 0.95  # Text with a label of its own for this share of the rows has no groups, and is slow to read.


@dataclass(frozen=True)
class KeyColumn:
    """A column as numbers.

    Attributes
    ----------
    name : str
    values : array of shape (rows,)
        Its numbers, its times, or codes for its labels, with NaN for the missing ones.
    position : int or None
        Its position among the modelled columns, if it is one.
    is_dates : bool
    why_no_time : str
        Why its values don't put the rows in order, or empty text if they do.
    """

    name: str
    values: Array
    position: int | None
    is_dates: bool = False
    why_no_time: str = ""


def named_column(rows: Rows, name: str | int) -> KeyColumn:
    """Read the column with this name, or the level of a data frame's index. An array's go by position."""
    cells = rows.cells
    index = _index_table(rows)
    names = cells.table.names if cells.table is not None else cells.names or []
    if index is not None and str(name) in index.names and str(name) not in names:
        return _of_table(index, index.column(str(name)), None)
    if cells.table is not None:
        column = cells.table.column(str(name))
        return _of_table(cells.table, column, _positions(rows).get(column))
    columns = name if isinstance(name, str) else [name]
    return _of_array(rows, Assignment(None, columns).positions(cells.n_columns, cells.names)[0])


def likely_columns(rows: Rows) -> list[KeyColumn]:
    """Read the columns that are worth a look: an index, and all the others unless they are many."""
    table = rows.cells.table
    columns = []
    index = _index_table(rows)
    if index is not None:
        columns += [_of_table(index, level, None) for level in range(len(index.names))]
    if table is None:
        return columns + [_of_array(rows, column) for column in _at_ends(rows.cells.n_columns)]
    if table.alphabet:
        return []
    positions = _positions(rows)
    for column in _at_ends(len(table.names)):
        if _may_be_key(table, column):
            columns.append(_of_table(table, column, positions.get(column)))
    return columns


def _at_ends(width: int) -> list[int]:
    return [column for column in range(width) if min(column, width - 1 - column) < _COLUMNS_AT_AN_END]


def _positions(rows: Rows) -> dict[int, int]:
    return {column: position for position, column in enumerate(rows.cells.table_columns)}


def _index_table(rows: Rows) -> Table | None:
    """Give a data frame's index as a table with a column for each level, unless it only numbers the rows."""
    index = rows.cells.index
    if index is None or (index.nlevels == 1 and index.name is None and index.dtype.kind in "iu"):
        return None
    import pandas as pd

    levels = {}
    for number, name in enumerate(index.names):
        level = index.get_level_values(number)
        if isinstance(level, pd.PeriodIndex):
            level = level.to_timestamp()
        if name is None:  # as `reset_index` would call it
            name = "index" if index.nlevels == 1 else f"level_{number}"
        levels[name] = level
    return FrameTable(pd.DataFrame(levels), Reading())


def _may_be_key(table: Table, column: int) -> bool:
    if table.dates(column) is not None:
        return True
    if why_unusable(table.cells(column).array):
        return False
    return not table.is_text(column) or len(table.cells(column).coded[0]) < _NEARLY_ALL * table.rows


def _of_array(rows: Rows, column: int) -> KeyColumn:
    return KeyColumn(rows.cells.name(column), rows.cells.values[:, column], column)


def _of_table(table: Table, column: int, position: int | None) -> KeyColumn:
    import pandas as pd

    name = table.names[column]
    dates = table.dates(column)
    if dates is not None and not dates.is_ambiguous:
        return KeyColumn(name, dates.values, position, is_dates=True)
    why_no_time = "holds text"
    if dates is not None:
        why_no_time = "doesn't show which of its numbers is the day: write its dates as in 2020-01-31"
    elif not table.is_text(column):
        with suppress(InputError):
            numbers = table.cells(column).numbers
            if _survive_as_floats(numbers, table, column):
                return KeyColumn(name, numbers, position)
    codes, _ = pd.factorize(table.labels(column))
    return KeyColumn(name, np.where(codes < 0, np.nan, codes), position, why_no_time=why_no_time)


def _survive_as_floats(numbers: Array, table: Table, column: int) -> bool:
    """Tell whether a column's cells stay distinct as floats. Identifiers with many digits don't."""
    return not (np.abs(numbers) > LARGEST_EXACT_INTEGER).any() or table.why_not_data(column) != "an identifier"
