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
            values = np.column_stack([_modelled_values(columns[index]) for index in group])
            kinds = ColumnKinds([_n_categories(columns[index]) for index in group])
            findings = search(values, suggestions[:, group], kinds, stream[group[0]])
            suggestions[:, group] = findings.suggestions
            log_odds[:, group] = np.logaddexp(log_odds[:, group], findings.log_odds)
    return _as_frame(columns, log_odds, suggestions, n)


def _as_frame(columns: list[CheckedColumn], log_odds: Array, suggestions: Array, n: int | None) -> pd.DataFrame:
    """List the `n` most suspect cells, or else those that are likelier to be wrong than right."""
    threshold = 0 if n is None else -LARGEST_VALUE
    cells = np.flatnonzero(log_odds > threshold)
    cells = cells[np.argsort(-log_odds.flat[cells], kind="stable")[:n]]
    rows, indices = np.unravel_index(cells, log_odds.shape)
    names = np.full(len(cells), None)
    originals = np.full(len(cells), None)
    suggested = np.full(len(cells), None)
    for index in np.unique(indices):
        column = columns[index]
        is_in_column = indices == index
        names[is_in_column] = column.name
        originals[is_in_column] = column.originals(rows[is_in_column])
        suggested[is_in_column] = column.spelt(suggestions[rows[is_in_column], index])

    objects = [pd.Series(values, dtype=object) for values in (names, originals, suggested)]
    probabilities = expit(log_odds.flat[cells])
    return pd.DataFrame(dict(zip(HEADER, [rows + 1, *objects, probabilities], strict=True)))


def _n_categories(column: CheckedColumn) -> int:
    """Count the categories that are modelled, which are the commonest. A column of numbers has none."""
    if column.label_rows is None:
        return 0
    if len(column.label_rows) <= MAX_CATEGORIES:
        return max(len(column.label_rows), 2)
    _, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    return int(np.clip(np.sum(counts >= MIN_ROWS), 2, MAX_CATEGORIES))


def _modelled_values(column: CheckedColumn) -> Array:
    """Give a column's values, with NaN for the categories that aren't modelled."""
    n_categories = _n_categories(column)
    if not n_categories:
        return column.values
    return np.where(column.values < n_categories, column.values, np.nan)


def _groups(columns: list[CheckedColumn]) -> Iterator[list[int]]:
    """Split the columns into runs of about equal cost, of which most tables make one."""
    costs = np.array([max(_n_categories(column) / _MAX_UNITS, 1 / _MAX_COLUMNS) for column in columns])
    n_groups = np.ceil(costs.sum() - 1e-9)
    group_of_column = np.floor((costs.cumsum() - costs / 2) / costs.sum() * n_groups)
    for group in np.unique(group_of_column):
        yield np.flatnonzero(group_of_column == group).tolist()
