"""Noises that a table's own columns hold: error bars, their correlations, and flip rates for each row."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from debolt.core.channel import Channel
from debolt.io.cells import Cells
from debolt.io.tables.base import Table, name_key
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

_CORRELATION_NAMES = ("{}_{}_corr", "corr_{}_{}")
_COVARIANCE_NAMES = ("cov_{}_{}", "{}_{}_cov")
_MAX_CORRELATED = 300  # columns. The search goes through every pair, and no catalogue correlates more.
_LEAST_EIGENVALUE = 1e-4  # It keeps a correlation matrix invertible, and is under a published figure's rounding.
_ANY_RATE = 0.25  # for a missing cell, whose rate is never used


@dataclass(frozen=True)
class Link:
    """A `column` that holds the correlation or covariance of the errors of the `first` and `second` measurement."""

    first: int
    second: int
    column: int
    is_covariance: bool


def partners(table: Table, columns: Iterable[int], patterns: str) -> dict[int, list[int]]:
    """Find, for each of these columns that has any, the columns that the patterns name. Commas part the patterns."""
    if not patterns:
        return {}
    column_of = {name_key(name): column for column, name in enumerate(table.names)}
    found = {}
    for column in columns:
        keys = [name_key(pattern.replace("{}", table.names[column])) for pattern in patterns.split(",")]
        matches = [column_of[key] for key in keys if key in column_of]
        if matches:
            found[column] = matches
    return found


def correlation_columns(table: Table, columns: list[int]) -> list[Link]:
    """Find the columns that hold correlations between the errors of these."""
    keys = [name_key(name) for name in table.names]
    column_of = {key: column for column, key in enumerate(keys) if "cor" in key or "cov" in key}
    if not column_of or len(columns) > _MAX_CORRELATED:
        return []
    links = {}
    for pair in permutations(range(len(columns)), 2):
        names = [table.names[columns[member]] for member in pair]
        for form in (*_CORRELATION_NAMES, *_COVARIANCE_NAMES):
            key = name_key(form.format(*names))
            if key in column_of:
                links[frozenset(pair)] = Link(min(pair), max(pair), column_of[key], form in _COVARIANCE_NAMES)
    return list(links.values())


def read_rates(channel_type: type[Channel], patterns: str, cells: Cells) -> Channel:
    """Make flips from the columns that the patterns name: one of rates, or those of P(0→1) and P(1→0)."""
    table = _table_of(cells, channel_type, patterns)
    if patterns.count(",") > 1:
        raise InputError(
            f"{channel_type.name}:{patterns} should name one column of rates, or those of P(0→1) and P(1→0)"
        )
    is_missing = np.isnan(cells.values)
    parameters = []
    for pattern in patterns.split(","):
        columns = [table.column(pattern.replace("{}", table.names[column])) for column in cells.table_columns]
        table.check_symbols(columns)
        rates = np.where(is_missing, _ANY_RATE, table.numbers(columns))
        is_wrong = ~((rates >= 0) & (rates <= 1))
        if is_wrong.any():
            row, position = np.argwhere(is_wrong)[0]
            raise InputError(f"{table.place(row, columns[position])} isn't a rate from 0 to 1")
        parameters.append(rates)
    return channel_type(*parameters)


def read_error_bars(channel_type: type[Channel], patterns: str, cells: Cells) -> tuple[Array, Array | None]:
    """Read each cell's error bar, from the first column that a pattern names, and each row's correlations if any."""
    table = _table_of(cells, channel_type, patterns)
    paired = partners(table, cells.table_columns, patterns)
    error_columns = []
    for column in cells.table_columns:
        if column not in paired:  # so that the error names the column that was looked for
            table.column(patterns.split(",")[0].replace("{}", table.names[column]))
        error_columns.append(paired[column][0])
    errors = np.where(np.isnan(cells.values), np.nan, table.numbers(error_columns))
    is_code = (errors < 0) & (errors % 1 == 0)  # such as −9, since no error bar is negative
    errors[is_code] = np.nan
    table.check_stand_ins(error_columns, errors)

    correlations = None
    if channel_type.usage.takes_covariances:
        correlations = _read_correlations(table, cells.table_columns, errors)
    ratios = np.array([table.unit_ratio(*pair) for pair in zip(cells.table_columns, error_columns, strict=True)])
    converted = [table.names[column] for column, ratio in zip(error_columns, ratios, strict=True) if ratio != 1]
    if converted:
        progress.note(f"Put into their values' units: {join_names(converted)}.")
    return errors * ratios, correlations


def _table_of(cells: Cells, channel_type: type[Channel], patterns: str) -> Table:
    if cells.table is None:
        raise InputError(
            f"{channel_type.name}:{patterns} reads the data's own columns, so it needs a table with a header"
        )
    return cells.table


def _read_correlations(table: Table, columns: list[int], errors: Array) -> Array | None:
    """Give (rows, columns, columns), if the table has any. Published ones are rounded, and some can't be true."""
    links = correlation_columns(table, columns)
    if not links:
        return None
    table.check_symbols([link.column for link in links])
    identity = np.eye(len(columns))
    matrices = np.tile(identity, (table.rows, 1, 1))
    for link in links:
        scale = errors[:, link.first] * errors[:, link.second]
        divisor = scale if link.is_covariance else 1
        correlation = np.divide(table.cells(link.column).numbers, divisor, out=np.zeros(table.rows), where=scale > 0)
        matrices[:, link.first, link.second] = np.nan_to_num(correlation)
        matrices[:, link.second, link.first] = np.nan_to_num(correlation)
    names = join_names([table.names[link.column] for link in links])
    progress.note(f"Errors are correlated as these columns say: {names}.")

    least_eigenvalues = np.linalg.eigvalsh(matrices)[:, :1, None]
    n_impossible = np.count_nonzero(least_eigenvalues < -1e-3)
    if n_impossible:
        progress.note(f"In {n_impossible:,} of the rows those can't all be true, so they are weakened until they can.")
    kept = (1 - _LEAST_EIGENVALUE) / np.maximum(1 - least_eigenvalues, 1 - _LEAST_EIGENVALUE)
    return kept * matrices + (1 - kept) * identity
