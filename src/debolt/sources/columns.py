"""Which of a table's columns are modelled."""

from typing import Any

import numpy as np

from debolt import progress
from debolt.channels import Channel
from debolt.columns import Kind
from debolt.errors import InputError
from debolt.files.tables import Table, name_key
from debolt.sources.noise import pattern_of, reference_of

_ERROR_BAR_NAMES = ("{}_err", "{}_error", "{}_sd", "{}_std", "{}_sigma", "e_{}", "err_{}", "sigma_{}")
_MOST_LABELS = 12


def chosen_columns(
    table: Table, noise: Channel | None, wanted: Any, modelled: list[str] | None, groups: Any, named: list[Any]
) -> list[int]:
    """wanted: by the user. modelled: by a model. groups: to group by. named: given their own noise."""
    template = pattern_of(noise)
    asked = None if wanted is None else table.columns(wanted)
    if modelled and table.has_header:
        columns = [table.column(name, needed_by="the model") for name in modelled]
        if asked is not None and sorted(asked) != sorted(columns):
            raise InputError(f"--columns doesn't match the model's columns, which are {', '.join(modelled)}")
        reasons = {c: "not in the model" for c in range(len(table.names)) if c not in columns and not template}
    elif asked is not None:
        return asked
    else:
        reasons = {column: why for column in range(len(table.names)) if (why := table.why_not_data(column))}
        grouping = table.columns(groups) if groups else []
        names = [name_key(name) for name in table.names]
        if template:
            partners = {column: name_key(template.replace("{}", name)) for column, name in enumerate(table.names)}
            grouping += [names.index(partner) for partner in partners.values() if partner in names]
            reasons = {c: reasons.get(c, "no error bars") for c, partner in partners.items() if partner not in names}
        elif named:
            reasons = {column: why for column, why in reasons.items() if column not in table.columns(named)}
        elif noise and noise.kinds == (Kind.REALS,) and not noise.axes and not reference_of(noise).startswith("@"):
            others = [column for column in range(len(names)) if column not in (*reasons, *grouping)]
            reasons |= _free_of_one_level(table, others, 0 if reference_of(noise) else noise.level)
        columns = [column for column in range(len(names)) if column not in reasons and column not in grouping]
        reasons = {column: why for column, why in reasons.items() if column not in grouping}
    left = ", ".join(f"{table.names[column]} ({why})" for column, why in reasons.items() if why != "empty")
    if not columns:
        raise InputError(f"{table.source} has no column to model: {left}. Name the ones to use with --columns.")
    if left:
        progress.note(f"Not modelled: {left}. Choose otherwise with --columns.")
    return columns


def _free_of_one_level(table: Table, columns: list[int], level: float) -> dict[int, str]:
    """The numeric columns that a single Gaussian level can't be meant for, with the reason."""
    error_bars = {name_key(form.format(table.names[column])) for form in _ERROR_BAR_NAMES for column in columns}
    reasons = {column: "error bars" for column in columns if name_key(table.names[column]) in error_bars}
    others = [column for column in columns if column not in reasons]
    distinct = {column: np.unique(np.nan_to_num(table.numbers([column]))) for column in others}
    whole = [column for column in others if not (distinct[column] % 1).any()]
    for column in whole if len(whole) < len(others) else ():
        labels = len(distinct[column]) <= min(_MOST_LABELS, table.rows / 5)
        if labels or (0 < level < 1 and table.rows >= _MOST_LABELS):
            reasons[column] = "whole numbers beside decimals"
    return reasons
