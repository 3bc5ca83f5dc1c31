"""The columns that put rows in order, or say whose they are: those that the user names, or likely ones."""

import re
from dataclasses import dataclass, field

import numpy as np

from debolt.io.column_kinds import FEW_LEVELS
from debolt.io.files.counts import Counts
from debolt.io.key_columns import KeyColumn, likely_columns, named_column
from debolt.io.rows import Rows
from debolt.io.tables.identifiers import Hint, hint_of
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_MAX_CANDIDATES = 3  # Each is tested on held-out cells, which costs a fit.
_ROWS_SCREENED = 5000  # The first rows show an order or runs, and take a millisecond to look at.
_LEAST_STEPS = 4  # Fewer steps all go one way too often by chance.
_MOSTLY = 0.8  # The share of steps that go one way. In a random order it is a half, and in a sawtooth of five, 0.8.
_LEAST_PARTNERS = 0.2  # With fewer other rows in its group, on average, a row has too little to gain.
_TIME_NAME = re.compile(
    r"(?i)(^|[ _.-])(t|time|timestamp|date|year|yr|quarter|month|week|day|visit|wave|period|epoch|[mh]?jd|wavelength)$"
)


@dataclass(frozen=True)
class RowKeys:
    """Columns by which rows are related. Each dictionary goes by their names, and has the likeliest first.

    Attributes
    ----------
    times : dict of arrays of shape (rows,)
        Floats, with NaN where the time is unknown. Dates count days or seconds from 1970.
    groups : dict of arrays of shape (rows,)
        Codes from 0, with −1 where the group is unknown.
    modelled : dict
        The position among the modelled columns of each key that is one of them.
    """

    times: dict[str, Array] = field(default_factory=dict)
    groups: dict[str, Array] = field(default_factory=dict)
    modelled: dict[str, int] = field(default_factory=dict)


def row_keys(rows: Rows, time: str | int | None, group: str | int | None, search: bool) -> RowKeys:
    """Read the named time and group of some rows. With `search`, give a few candidates for one that isn't named.

    Examples
    --------
    >>> import pandas as pd
    >>> from debolt.io.options import ReadOptions
    >>> from debolt.io.rows import read_rows
    >>> visits = pd.DataFrame({"patient_id": [7, 7, 7, 9, 9, 9], "visit": [1, 2, 3] * 2, "pulse": [71, 64, 69] * 2})
    >>> keys = row_keys(read_rows(visits, ReadOptions()), None, None, search=True)
    >>> next(iter(keys.times)), next(iter(keys.groups)), keys.modelled["visit"]
    ('visit', 'patient_id', 0)
    """
    if isinstance(rows.source.content, Counts) or len(rows.cells.row_shape) > 1:
        if time is not None or group is not None:
            raise InputError(f"{option('time')} and {option('group')} are for tables, and not for counts or images")
        return RowKeys()
    times = [] if time is None else [_checked_time(named_column(rows, time))]
    groups = [] if group is None else [_checked_group(named_column(rows, group))]
    if times and groups and times[0].name == groups[0].name:
        raise InputError(f"{option('time')} and {option('group')} must name different columns")

    if search and not (times and groups):
        named = [column.name for column in times + groups]
        columns = [column for column in likely_columns(rows) if column.name not in named]
        if not times:
            times = _likely_times(columns, groups or _likely_groups(columns, None))
        if not groups:
            groups = _likely_groups(columns, next(iter(times), None))
    return RowKeys(
        times={column.name: np.array(column.values, np.float64) for column in times},
        groups={column.name: _codes(column.values) for column in groups},
        modelled={column.name: column.position for column in times + groups if column.position is not None},
    )


def _checked_time(column: KeyColumn) -> KeyColumn:
    if column.why_no_time:
        raise InputError(f"{option('time')} takes dates, times or numbers, but {column.name!r} {column.why_no_time}")
    return column


def _checked_group(column: KeyColumn) -> KeyColumn:
    if np.isnan(column.values).all():
        raise InputError(f"{option('group')} names {column.name!r}, which has no value")
    return column


def _codes(values: Array) -> Array:
    import pandas as pd

    return pd.factorize(np.asarray(values, np.float64))[0].astype(np.int64)


def _head(column: KeyColumn) -> Array:
    return np.asarray(column.values[:_ROWS_SCREENED], np.float64)


def _best(columns: list[KeyColumn], scores: list[float]) -> list[KeyColumn]:
    order = np.argsort(np.negative(scores), kind="stable")[:_MAX_CANDIDATES]
    return [columns[index] for index in order if scores[index] > 0]


def _likely_times(columns: list[KeyColumn], groups: list[KeyColumn]) -> list[KeyColumn]:
    columns = [column for column in columns if not column.why_no_time]
    group_codes = {group.name: _codes(_head(group)) for group in groups}
    return _best(columns, [_time_score(column, group_codes) for column in columns])


def _time_score(column: KeyColumn, group_codes: dict[str, Array]) -> float:
    """Score a column as a time: dates first, then complete numbers that go one way in even steps. Zero rules it out."""
    values = _head(column)
    distinct_count = len(np.unique(values[np.isfinite(values)]))
    if distinct_count < 2:
        return 0.0
    score = _steadiness(values, np.zeros(len(values), int))
    for name, codes in group_codes.items():
        if name != column.name:
            is_key = 2 < distinct_count <= len(values) / 3 and _tell_rows_apart(values, codes)
            score = max(score, _steadiness(values, codes) + is_key)
    if _TIME_NAME.search(column.name):
        score += 1
    elif hint_of(column.name) is not Hint.NONE or column.name == next(iter(group_codes), None):
        score /= 4  # The number of a row, or of its group, only stands in for a time.
    if column.is_dates:
        score += 4
    return score * float(np.isfinite(values).mean())


def _steadiness(values: Array, codes: Array) -> float:
    """Return the share of steps within groups that go the usual way, plus the share that are of the usual size."""
    rows = np.flatnonzero(np.isfinite(values) & (codes >= 0))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    steps = np.diff(values[rows])[np.diff(codes[rows]) == 0]
    moves = steps[steps != 0]
    if len(moves) < _LEAST_STEPS:
        return 0.0
    usual_count = max(np.count_nonzero(moves > 0), np.count_nonzero(moves < 0))
    if usual_count < _MOSTLY * len(moves):
        return 0.0
    even_count = np.count_nonzero(np.isclose(moves, np.median(moves), rtol=0.01))
    return (usual_count + even_count) / len(steps)


def _tell_rows_apart(values: Array, codes: Array) -> bool:
    """Tell whether hardly any two rows of a group share a value, where many would by chance."""
    is_known = np.isfinite(values) & (codes >= 0)
    codes = codes[is_known]
    value_codes = _codes(values[is_known])
    expected = _pair_count(codes) * _pair_count(value_codes) / max(len(codes) * (len(codes) - 1) / 2, 1)
    observed = _pair_count(codes * len(codes) + value_codes)
    return expected >= 3 and observed < expected / 20


def _pair_count(codes: Array) -> float:
    """Count the pairs of rows that have the same code."""
    _, counts = np.unique(codes, return_counts=True)
    return float(counts @ (counts - 1) / 2)


def _likely_groups(columns: list[KeyColumn], time: KeyColumn | None) -> list[KeyColumn]:
    columns = [column for column in columns if not column.is_dates]
    return _best(columns, [_group_score(column, time) for column in columns])


def _group_score(column: KeyColumn, time: KeyColumn | None) -> float:
    """Count the signs that a column says whose row it is. More levels settle a tie, and zero rules it out."""
    values = _head(column)
    has_fractions = np.nansum(values % 1) > 0
    if has_fractions:
        return 0.0
    all_codes = _codes(values)
    codes = all_codes[all_codes >= 0]
    counts = np.bincount(codes)
    if len(counts) < 2:
        return 0.0
    pair_count = _pair_count(codes)
    partners = 2 * pair_count / len(codes) * len(column.values) / len(values)
    if partners < _LEAST_PARTNERS:
        return 0.0

    chance_of_match = 2 * pair_count / len(codes) ** 2
    is_in_runs = np.mean(np.diff(codes) == 0) > chance_of_match + (1 - chance_of_match) / 3
    is_balanced = len(counts) > 2 and counts.var() < counts.mean() / 10  # By chance the two would be equal.
    is_identifier = column.position is None or hint_of(column.name) is not Hint.NONE
    is_key = time is not None and _tell_rows_apart(_head(time), all_codes)
    has_many_levels = len(counts) > FEW_LEVELS and bool(column.why_no_time)  # Quantities have many values too.
    score = 3 * is_key + 2 * is_in_runs + 2 * is_identifier + is_balanced + has_many_levels
    if not score:
        return 0.0
    return float(score + bool(column.why_no_time) - chance_of_match)
