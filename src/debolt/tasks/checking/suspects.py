"""The list of a table's suspect cells."""

import numbers
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from debolt.core.kinds import MAX_CATEGORIES, ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.io.options import ColumnNames, Data, Kinds, ReadOptions
from debolt.io.source import open_source
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.tasks.checking.reading import CheckedColumn, read_columns
from debolt.tasks.checking.search import search

HEADER = ["row", "column", "value", "suggestion", "probability"]

# A wider table is checked in groups of neighbouring columns, since the time of one grows with the square of its width.
_MAX_COLUMNS = 128
_MAX_UNITS = 600  # numbers and categories
_FEWEST_ROWS = 20  # With fewer, a column's model rests on too little to contradict a cell.


def check(
    X: Data,
    n: int | None = None,
    *,
    columns: ColumnNames | None = None,
    kind: Kinds = None,
    blank: ArrayLike | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    transpose: bool = False,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """List the cells of a table that are likely to be wrong, the likeliest first. The table isn't changed.

    Each cell is predicted from the rest of its row, by models that never saw that row. It is then weighed against
    several kinds of error, whose rates are learnt from the table: another row's value, a slipped decimal, a wrong
    unit, a stray code and a variant spelling.

    Parameters
    ----------
    X : data frame, array of shape (rows, columns), or the path of a table
    n : int, optional
        How many cells to list. By default, those that are likelier to be wrong than right.
    columns : str or list, optional
        The columns to use. By default, all but identifiers and free text.
    kind, blank, decimal, header, transpose
        As for `Denoiser`.
    random_state : int, generator or None
    n_jobs : int, optional
        How many threads. By default, one for each core.

    Returns
    -------
    pandas.DataFrame
        For each cell, its `row`, which counts from 1 whatever the index is, the name of its `column`, its `value`,
        a `suggestion`, and the `probability` that it is wrong.

    Examples
    --------
    >>> generator = np.random.default_rng(0)
    >>> height = generator.normal(170, 10, 90).round()
    >>> people = pd.DataFrame({"height": height, "span": height + generator.integers(-3, 4, 90), "city": "York"})
    >>> people.loc[::2, "city"] = "Leeds"
    >>> people.loc[3, "city"] = "YORK"
    >>> people.loc[6, "height"] /= 100
    >>> check(people).drop(columns="probability")
       row  column value suggestion
    0    7  height  1.83      183.0
    1    4    city  YORK       York
    """
    if n is not None and not (isinstance(n, numbers.Integral) and n >= 1):
        raise InputError(f"n is how many cells to list, so it must be a whole number from 1, not {n!r}")
    options = ReadOptions(kind=kind, columns=columns, blank=blank, decimal=decimal, header=header, transpose=transpose)
    with parallel.threads(n_jobs):
        checked = read_columns(open_source(X, options), options)
        return list_suspects(checked, n, Stream(seed_from(random_state)))


def list_suspects(columns: list[CheckedColumn], n: int | None, stream: Stream) -> pd.DataFrame:
    """Do as `check` does, for columns that have been read."""
    log_odds = np.column_stack([column.log_odds for column in columns])
    suggestions = np.column_stack([column.hints for column in columns])
    if len(log_odds) < _FEWEST_ROWS:
        progress.warn(
            f"With under {_FEWEST_ROWS} rows, only spellings, stray codes and text among numbers are checked."
        )
    else:
        for group in _groups(columns):
            values, n_categories = zip(*(_modelled(columns[index]) for index in group), strict=True)
            findings = search(
                np.column_stack(values), suggestions[:, group], ColumnKinds(n_categories), stream[group[0]]
            )
            suggestions[:, group] = findings.suggestions
            log_odds[:, group] = np.logaddexp(log_odds[:, group], findings.log_odds)

    least = 0 if n is None else -LARGEST_VALUE
    cells = np.flatnonzero(log_odds > least)
    cells = cells[np.argsort(-log_odds.flat[cells], kind="stable")[:n]]
    rows, indices = np.unravel_index(cells, log_odds.shape)
    listed = np.full((len(cells), 3), None)
    for index in np.unique(indices):
        column = columns[index]
        is_own = indices == index
        listed[is_own, 0] = column.name
        listed[is_own, 1] = column.found(rows[is_own])
        listed[is_own, 2] = column.spelt(suggestions[rows[is_own], index])
    names, found, suggested = (pd.Series(texts, dtype=object) for texts in listed.T)
    return pd.DataFrame(
        dict(zip(HEADER, [rows + 1, names, found, suggested, expit(log_odds.flat[cells])], strict=True))
    )


def _n_categories(column: CheckedColumn) -> int:
    """Count the categories that are modelled, which are the commonest. A column of numbers has none."""
    if column.label_rows is None:
        return 0
    if len(column.label_rows) <= MAX_CATEGORIES:
        return max(len(column.label_rows), 2)
    _, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    return int(np.clip(np.sum(counts >= MIN_ROWS), 2, MAX_CATEGORIES))


def _modelled(column: CheckedColumn) -> tuple[Array, int]:
    n_categories = _n_categories(column)
    if not n_categories:
        return column.values, 0
    return np.where(column.values < n_categories, column.values, np.nan), n_categories


def _groups(columns: list[CheckedColumn]) -> Iterator[list[int]]:
    """Split the columns into runs of about equal cost, of which most tables make one."""
    costs = np.array([max(_n_categories(column) / _MAX_UNITS, 1 / _MAX_COLUMNS) for column in columns])
    n_groups = np.ceil(costs.sum() - 1e-9)
    group_of_column = np.floor((costs.cumsum() - costs / 2) / costs.sum() * n_groups)
    for group in np.unique(group_of_column):
        yield np.flatnonzero(group_of_column == group).tolist()
