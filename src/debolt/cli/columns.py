"""Which of a table's columns are modelled, and their values and error bars."""

import numpy as np

from debolt import progress
from debolt.channels import Gaussian
from debolt.channels.base import first_non_bit
from debolt.cli.options import DataOptions
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.files.tables import Table, name_key


def read_columns(
    source: Source,
    table: Table,
    options: DataOptions,
    template: str | None,
    modelled: list[str] | None,
    binary: bool | None,
) -> None:
    """`template` names each column's error bars, and `modelled` are the columns that a model needs."""
    source.table, source.columns = table, _chosen_columns(table, options, template, modelled)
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


def _chosen_columns(table: Table, options: DataOptions, template: str | None, modelled: list[str] | None) -> list[int]:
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
        columns = [column for column in range(len(names)) if column not in reasons and column not in grouping]
        reasons = {column: why for column, why in reasons.items() if column not in grouping}
    left = ", ".join(f"{table.names[column]} ({why})" for column, why in reasons.items() if why != "empty")
    if not columns:
        raise InputError(f"{table.sheet.source} has no column to model: {left}. Name the ones to use with --columns.")
    if left:
        progress.note(f"Not modelled: {left}. Choose otherwise with --columns.")
    return columns
