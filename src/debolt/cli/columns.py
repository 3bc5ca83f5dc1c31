"""Which of a table's columns are modelled, and their values and error bars."""

import numpy as np

from debolt import progress
from debolt.channels import Gaussian
from debolt.channels.base import first_non_bit
from debolt.cli.noise import NoiseSpec
from debolt.cli.options import DataOptions
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.files.tables import Table, name_key

_ERROR_BAR_NAMES = ("{}_err", "{}_error", "{}_sd", "{}_std", "{}_sigma", "e_{}", "err_{}", "sigma_{}")
_MOST_LABELS = 12


def read_columns(
    source: Source,
    table: Table,
    options: DataOptions,
    spec: NoiseSpec | None,
    modelled: list[str] | None,
    binary: bool | None,
) -> None:
    """`modelled` are the columns that a model needs."""
    template = spec.template if spec else None
    source.table, source.columns = table, _chosen_columns(table, options, spec, modelled)
    source.names = [table.names[column] for column in source.columns] if table.has_header else None
    source.values = table.numbers(source.columns, signed_bits=binary is not False)
    if binary:
        table.check_bits(source.columns, source.values)
    elif first_non_bit(source.values):
        source.values = table.numbers(source.columns)
    checked = [] if binary else [(source.columns, source.values)]
    if template:
        error_columns = [table.column(template.replace("{}", table.names[column])) for column in source.columns]
        errors = np.where(np.isnan(source.values), np.nan, table.numbers(error_columns))
        source.values[np.isnan(errors)] = np.nan
        source.noise = Gaussian(errors)
        checked.append((error_columns, errors))
    for columns, values in checked if "none" not in options.stand_ins else ():
        table.check_stand_ins(columns, values)


def _chosen_columns(
    table: Table, options: DataOptions, spec: NoiseSpec | None, modelled: list[str] | None
) -> list[int]:
    template = spec.template if spec else None
    asked = None if options.columns is None else table.columns(options.columns)
    if modelled and table.has_header:
        columns = [table.column(name, needed_by="the model") for name in modelled]
        if asked is not None and sorted(asked) != sorted(columns):
            raise InputError(f"--columns doesn't match the model's columns, which are {', '.join(modelled)}")
        reasons = {c: "not in the model" for c in range(len(table.names)) if c not in columns and not template}
    elif asked is not None:
        return asked
    else:
        reasons = {column: why for column in range(len(table.names)) if (why := table.why_not_data(column))}
        grouping = table.columns(options.by) if options.by else []
        names = [name_key(name) for name in table.names]
        if template:
            partners = {column: name_key(template.replace("{}", name)) for column, name in enumerate(table.names)}
            grouping += [names.index(partner) for partner in partners.values() if partner in names]
            reasons = {c: reasons.get(c, "no error bars") for c, partner in partners.items() if partner not in names}
        elif spec and not spec.binary and not spec.file:
            reasons |= _free_of_one_level(table, [at for at in range(len(names)) if at not in reasons], spec)
        columns = [column for column in range(len(names)) if column not in reasons and column not in grouping]
        reasons = {column: why for column, why in reasons.items() if column not in grouping}
    left = ", ".join(f"{table.names[column]} ({why})" for column, why in reasons.items() if why != "empty")
    if not columns:
        raise InputError(f"{table.sheet.source} has no column to model: {left}. Name the ones to use with --columns.")
    if left:
        progress.note(f"Not modelled: {left}. Choose otherwise with --columns.")
    return columns


def _free_of_one_level(table: Table, columns: list[int], spec: NoiseSpec) -> dict[int, str]:
    """The numeric columns that a single Gaussian level can't be meant for, with the reason."""
    error_bars = {name_key(form.format(table.names[column])) for form in _ERROR_BAR_NAMES for column in columns}
    reasons = {column: "error bars" for column in columns if name_key(table.names[column]) in error_bars}
    others = [column for column in columns if column not in reasons]
    distinct = {column: np.unique(np.nan_to_num(table.numbers([column]))) for column in others}
    whole = [column for column in others if not (distinct[column] % 1).any()]
    for column in whole if len(whole) < len(others) else ():
        labels = len(distinct[column]) <= min(_MOST_LABELS, len(table.body) / 5)
        if labels or (spec.levels and 0 < spec.levels[0] < 1 and len(table.body) >= _MOST_LABELS):
            reasons[column] = "whole numbers beside decimals"
    return reasons
