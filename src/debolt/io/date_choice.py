"""Which of a table's columns are modelled as dates."""

import numpy as np

from debolt.core.schema import Schema
from debolt.io.column_kinds import FEW_LEVELS
from debolt.io.tables.base import Table
from debolt.io.tables.date_reading import Dates
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option


def holds_dates(table: Table, column: int) -> bool:
    """Tell whether a column is of dates or times. A few that repeat as text, as a study's waves do, are categories."""
    dates = None if table.alphabet else table.dates(column)
    if dates is None:
        return False
    if dates.layout.storage != "text" or table.why_not_categories(column) is not None:
        return True
    is_declared = table.has_ordered_categories(column) is not None
    return not is_declared and len(np.unique(dates.values[~np.isnan(dates.values)])) > FEW_LEVELS


def why_not_dates(table: Table, column: int) -> str | None:
    """Say why a column that `holds_dates` passes through, if it does."""
    dates = table.dates(column)
    assert dates is not None
    if dates.is_ambiguous:
        return "dates that don't show which number is the day"
    if np.isnan(dates.values).all():
        return "no real date"
    return table.why_fixed(column)


def dates_of_model(table: Table, columns: list[int], schema: Schema) -> dict[int, Dates]:
    """Read the columns that a model has for dates, and count them as it does. `columns` are in its order."""
    if len(columns) != len(schema):
        return {}
    dates = {}
    for position, layout in schema.conventions.dates.items():
        column = columns[position]
        column_dates = table.dates(column, layout)
        if column_dates is None or column_dates.is_ambiguous:
            raise InputError(
                f"the model has dates in the column {table.names[column]!r}, and can't read those of {table.source}. "
                "Write them as the training data did, or as in 2020-01-31."
            )
        dates[column] = column_dates
    return dates


def note_odd_cells(table: Table, dates: dict[int, Dates]) -> None:
    """Say which cells are no real dates, and so are neither used nor imputed."""
    for column, column_dates in dates.items():
        rows = np.flatnonzero(column_dates.is_odd)
        if len(rows):
            progress.note(
                f"{table.place(int(rows[0]), column)} is no real date. Such cells ({len(rows):,} in this column) are "
                f"left as they are, unless {option('blank')} names them as missing."
            )
