"""Noises that a table's own columns hold: error bars, their correlations, and flip rates for each row."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any

import numpy as np

from debolt.channels import Channel, Gaussian
from debolt.core.kinds import Kind
from debolt.core.schema import join_names
from debolt.io.rows import read_rows
from debolt.io.sources.source import Source
from debolt.io.tables.base import Table, name_key
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_LINKS = {"{}_{}_corr": False, "corr_{}_{}": False, "cov_{}_{}": True, "{}_{}_cov": True}  # whether it is a covariance
_MOST_LINKED = 300  # columns
_LEAST_EIGENVALUE = 1e-4
_ENOUGH_ROWS = 20_000  # for a median


def partners(table: Table, columns: Iterable[int], patterns: str) -> dict[int, list[int]]:
    """For each column that has any, those that the patterns name. Commas part the patterns."""
    places = {name_key(name): column for column, name in enumerate(table.names)}
    named = {own: [name_key(form.replace("{}", table.names[own])) for form in patterns.split(",")] for own in columns}
    return {own: found for own, names in named.items() if (found := [places[name] for name in names if name in places])}


def links(table: Table, columns: list[int]) -> dict[tuple[int, int], tuple[int, bool]]:
    """For pairs of these, by their places, the column that holds their errors' correlation or covariance."""
    places = {key: at for at, name in enumerate(table.names) if "cor" in (key := name_key(name)) or "cov" in key}
    pairs = permutations(enumerate(columns), 2) if places and len(columns) <= _MOST_LINKED else ()
    return {
        (min(first, second), max(first, second)): (places[key], is_covariance)
        for (first, one), (second, other) in pairs
        for form, is_covariance in _LINKS.items()
        if (key := name_key(form.format(table.names[one], table.names[other]))) in places
    }


def from_columns(law: Any, patterns: str, source: Source) -> Channel:
    """For flips the patterns are of P(0→1) and P(1→0). For other noises each column has the first that it can."""
    if (table := source.table) is None:
        raise InputError(f"{law.name}:{patterns} reads the data's own columns, so it needs a table with a header")
    forms, blank = patterns.split(","), np.isnan(source.values)

    def named(form: str, columns: list[int]) -> list[int]:
        return [table.column(form.replace("{}", table.names[column])) for column in columns]

    if Kind.BINARY in law.kinds:
        if len(forms) > 2:
            raise InputError(f"flip:{patterns} should name one column of rates, or those of P(0→1) and P(1→0)")
        return law(*(np.where(blank, 0.25, _rates(table, named(form, source.columns), blank)) for form in forms))
    found = partners(table, source.columns, patterns)
    columns = [(found.get(own) or named(forms[0], [own]))[0] for own in source.columns]
    bars = np.where(blank, np.nan, table.numbers(columns))
    codes = (bars < 0) & (bars % 1 == 0)  # such as −9, since no error bar is negative
    bars = np.where(codes, np.nan, bars)
    if not source.usual_errors:  # A fitted model's rows are read one by one.
        table.check_stand_ins(columns, bars)
    correlations = _correlations(table, source.columns, bars) if law is Gaussian else None
    ratios = np.array([table.unit_ratio(*pair) for pair in zip(source.columns, columns, strict=True)])
    if (ratios != 1).any():
        progress.note(
            f"Put into their values' units: {join_names([table.names[at] for at in np.array(columns)[ratios != 1]])}."
        )
    noise = with_every_error_bar(law(bars * ratios), source)
    if correlations is None:
        return noise
    bars = vars(noise)["sigma"]
    return Gaussian(correlations * bars[:, None] * bars[:, :, None])


def with_every_error_bar(noise: Channel, source: Source) -> Channel:
    """A measurement with no error bar is kept as it is. To the model it has its column's usual one."""

    def filled(errors: Any) -> Any:
        if np.ndim(errors) != 2 or errors.shape != (values := read_rows(source.values).values).shape:
            return errors
        if not source.usual_errors:
            some = np.ma.masked_invalid(errors[:: len(errors) // _ENOUGH_ROWS + 1])
            source.usual_errors = dict(enumerate(np.ma.median(some, axis=0).filled(0).tolist()))
        if not (missing := np.isnan(errors) & (values == values)).any():
            return errors
        source.unmeasured = missing
        progress.note(f"Left as they are, since they have no error bar: {missing.sum():,} of the values.")
        return np.where(missing, [source.usual_errors.get(column, 0) for column in range(errors.shape[1])], errors)

    return noise.mapped(filled) if Kind.CONTINUOUS in noise.kinds else noise


def _rates(table: Table, columns: list[int], unneeded: Array) -> Array:
    table.check_symbols(columns)
    rates = table.numbers(columns)
    if (wrong := ~((rates >= 0) & (rates <= 1) | unneeded)).any():
        row, at = np.argwhere(wrong)[0]
        raise InputError(f"{table.place(row, columns[at])} isn't a rate from 0 to 1")
    return rates


def _correlations(table: Table, columns: list[int], bars: Array) -> Array | None:
    """(rows, columns, columns), if the table has any. Published ones are rounded, and some can't be true."""
    if not (found := links(table, columns)):
        return None
    table.check_symbols([column for column, _ in found.values()])
    matrices = np.tile(np.eye(len(columns)), (table.rows, 1, 1))
    for (first, second), (column, is_covariance) in found.items():
        own, scale = table.cells(column).numbers, bars[:, first] * bars[:, second]
        own = np.divide(own, scale if is_covariance else 1, out=np.zeros(table.rows), where=scale > 0)
        matrices[:, first, second] = matrices[:, second, first] = np.nan_to_num(own)
    progress.note(
        f"Errors are correlated as these columns say: {join_names([table.names[at] for at, _ in found.values()])}."
    )
    least = np.linalg.eigvalsh(matrices)[:, :1, None]
    if impossible := np.count_nonzero(least < -1e-3):
        progress.note(f"In {impossible:,} of the rows those can't all be true, so they are weakened until they can.")
    kept = (1 - _LEAST_EIGENVALUE) / np.maximum(1 - least, 1 - _LEAST_EIGENVALUE)
    return kept * matrices + (1 - kept) * np.eye(len(columns))
