"""Reading ratings from a table that has a row for each rating, or a column for each rater."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.io.frames import Data
from debolt.io.options import ColumnNames, ReadOptions
from debolt.io.ratings.labels import RatedCells, check_categories, read_labels
from debolt.io.ratings.values import Values, canonical, cells_at
from debolt.io.source import Source, open_source
from debolt.io.tables.base import Table, name_key
from debolt.io.tables.frame import FrameTable
from debolt.io.tables.identifiers import Hint, hint_of
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option

if TYPE_CHECKING:
    import pandas as pd

# Besides debolt's own, these are the names that crowd-kit and the R package rater use.
_USUAL_NAMES = {"item": ("item", "task"), "rater": ("rater", "worker"), "label": ("label", "rating")}
_FEWEST_STRANGE_CELLS = 3  # A rater may be alone in using a label once or twice.
_MOST_ROWS_BY_CHANCE = 8  # A rater may well give each of so few items a different label.


@dataclass(frozen=True)
class RatingColumns:
    """The columns that the user has named. `raters` is for a table with a column for each rater."""

    item: str | None = None
    rater: str | None = None
    label: str | None = None
    raters: ColumnNames | None = None


@dataclass(frozen=True)
class RatingTable:
    """Each rating's item, rater and label. An item may have no rating. `path` is the file, if there is one."""

    items: Values
    raters: Values
    labels: Values
    path: Path | None


def read_ratings(data: Data, options: ReadOptions, names: RatingColumns) -> RatingTable:
    """Read a file, a data frame or an array, in either layout."""
    source = open_source(data, options)
    table = _as_table(source, options)
    if not table.rows:
        raise InputError(f"{table.source} has no ratings")

    is_long = names.rater is not None or names.label is not None
    if is_long and names.raters is not None:
        raise InputError(
            f"{option('columns')} is for a table with a column for each rater, and {option('rater')} and "
            f"{option('label')} are for one with a row for each rating"
        )
    has_long_names = _find(table, "rater", None) is not None or _find(table, "label", None) is not None
    if is_long or (has_long_names and names.raters is None):
        items, raters, labels = _read_long(table, names)
    else:
        items, raters, labels = _read_wide(table, names, source.path)
    check_categories(labels)
    return RatingTable(items, raters, labels, source.path)


def _as_table(source: Source, options: ReadOptions) -> Table:
    content = source.content
    if isinstance(content, Table):
        return content
    if isinstance(content, list):
        content = np.array(content, dtype=object)
    if not isinstance(content, np.ndarray) or content.ndim != 2:
        raise InputError("ratings must be a table, or an array with a row for each item and a column for each rater")
    import pandas as pd

    return FrameTable(pd.DataFrame(content), options.reading)


def _find(table: Table, role: str, name: str | None) -> int | None:
    """Return the column that the user named for this role, or else one with a usual name, if there is one."""
    if name is not None:
        return table.column(str(name), option(role))
    keys = set(map(name_key, table.names))
    for usual_name in _USUAL_NAMES[role]:
        if usual_name in keys:
            return table.column(usual_name)
    return None


def _read_long(table: Table, names: RatingColumns) -> tuple[Values, Values, Values]:
    columns = []
    for role, name in (("item", names.item), ("rater", names.rater), ("label", names.label)):
        column = _find(table, role, name)
        if column is None:
            raise InputError(
                f"{table.source} has no column {role!r}. Name one with {option(role)}: "
                f"its columns are {join_names(table.names)}. If each rater has a column, list those with "
                f"{option('columns')}."
            )
        columns.append(column)
    if len(set(columns)) < len(columns):
        raise InputError("the item, the rater and the label must be three different columns")

    item_column, rater_column, label_column = columns
    rated = read_labels(table, [label_column], has_gaps=False)
    items = _identifiers(table, item_column, rated.rows, keep_unrated=True)
    raters = _identifiers(table, rater_column, rated.rows, keep_unrated=False)
    return items, raters, rated.labels


def _identifiers(table: Table, column: int, rated_rows: Array, keep_unrated: bool) -> Values:
    """Code a column's cells in the order that they first come. Only an empty one is missing, so NA is a name."""
    texts, text_codes = table.cells(column).coded
    keys = pa.array([canonical(text) or None for text in texts], pa.string()).dictionary_encode()
    codes = keys.indices.fill_null(-1).to_numpy()[text_codes]
    unnamed_rows = rated_rows[codes[rated_rows] < 0]
    if len(unnamed_rows):
        raise InputError(f"{table.cells(column).where(unnamed_rows.min())} is empty, in a row that has a rating")

    rows = rated_rows
    if keep_unrated:
        rows = np.flatnonzero(codes >= 0)
    kept_codes, first = np.unique(codes[rows], return_index=True)
    distinct = cells_at(table, rows[first], np.full(len(first), column))
    return Values(np.searchsorted(kept_codes, codes[rated_rows]), distinct)


def _read_wide(table: Table, names: RatingColumns, path: Path | None) -> tuple[Values, Values, Values]:
    item_column = _find(table, "item", names.item)
    if names.raters is None:
        columns = [column for column in range(len(table.names)) if column != item_column]
    else:
        columns = table.columns(names.raters)
    if item_column in columns:
        raise InputError(f"the column {table.names[item_column]!r} can't be both the items and a rater")

    # The raters aren't identifiers, and the first identifier names the items if nothing else does.
    candidates = list(range(len(table.names)))
    if names.raters is not None:
        candidates = [column for column in candidates if column not in columns]
    identifiers = [column for column in candidates if column != item_column and _is_identifier(table, column)]
    columns = [column for column in columns if column not in identifiers]
    if not columns:
        raise InputError(f"{table.source} has no column of ratings: its columns are {join_names(table.names)}")
    if item_column is None and identifiers:
        item_column = identifiers[0]
        progress.note(f"The column {table.names[item_column]} is taken to name the items.")

    rated = read_labels(table, columns, has_gaps=True)
    if names.raters is None:
        _check_raters(table, rated)
        rater_names = [table.names[column] for column in columns]
        progress.note(f"Each of these columns is taken for a rater: {join_names(rater_names)}.")
    rater_columns, rater_codes = np.unique(rated.columns, return_inverse=True)
    raters = Values(rater_codes, _column_names(table, rater_columns))
    if item_column is None:
        return Values(rated.rows, _row_names(table, path)), raters, rated.labels
    return _identifiers(table, item_column, rated.rows, keep_unrated=True), raters, rated.labels


def _is_identifier(table: Table, column: int) -> bool:
    """Return whether a column has a different value in each row, and mostly not the values of the other columns."""
    texts = set(table.cells(column).coded[0])
    is_short = table.rows <= _MOST_ROWS_BY_CHANCE
    if len(texts) < table.rows or "" in texts or len(table.names) == 1 or (is_short and column > 0):
        return False
    if hint_of(table.names[column]) is Hint.CLEAR and column == 0:
        return True
    for other in range(len(table.names)):
        other_texts = table.cells(other).coded[0]
        is_twin = len(other_texts) == table.rows and not is_short
        if other != column and not is_twin:
            texts.difference_update(other_texts)
    return 2 * len(texts) > table.rows


def _check_raters(table: Table, rated: RatedCells) -> None:
    """Refuse a column most of whose cells have labels that no other column has, such as ages or another coding."""
    columns, raters = np.unique(rated.columns, return_inverse=True)
    if len(columns) == 1:
        return
    codes = rated.labels.codes
    pairs = np.unique(codes * len(columns) + raters)
    is_unshared = np.bincount(pairs // len(columns))[codes] == 1
    unshared_counts = np.bincount(raters, is_unshared)
    is_stranger = (2 * unshared_counts > np.bincount(raters)) & (unshared_counts >= _FEWEST_STRANGE_CELLS)
    strangers = [table.names[column] for column in columns[is_stranger]]
    if strangers:
        raise InputError(
            f"{table.source} has no column 'rater', so each column should be a rater, but the values in "
            f"{join_names(strangers)} are mostly unlike the others'. Name the raters with {option('columns')}, and the "
            f"items with {option('item')}. If each row is one rating, give {option('item')}, {option('rater')} and "
            f"{option('label')}."
        )


def _column_names(table: Table, columns: Array) -> "pa.Array | pd.Series":
    if isinstance(table, FrameTable):
        return table.frame.columns[columns].to_series().reset_index(drop=True)
    return pa.array([table.names[column] for column in columns])


def _row_names(table: Table, path: Path | None) -> "pa.Array | pd.Series":
    """Return a data frame's index, or the numbers of a file's rows from 1."""
    if table.index is not None and path is None:
        return table.index.to_series().reset_index(drop=True)
    return pa.array(np.arange(1, table.rows + 1))
