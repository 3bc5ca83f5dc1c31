"""Noting how a table was written, and writing a model's samples in the same way."""

from dataclasses import replace

import numpy as np

from debolt.core.conventions import Conventions, Precision
from debolt.core.schema import Schema
from debolt.io.cells import Cells
from debolt.io.options import ReadOptions, Scope
from debolt.io.tables.column import is_string
from debolt.io.tables.date_writing import as_dates
from debolt.io.tables.delimited import DelimitedTable
from debolt.runtime.arrays import Array

_MAX_MEASURED = 1000  # A column's longest number all but surely turns up among this many.


def conventions_of(cells: Cells, schema: Schema, options: ReadOptions, usual_errors: dict[int, float]) -> Conventions:
    """Note how these cells, whose schema this is, were written."""
    is_plain = options.scope is Scope.ALL
    conventions = Conventions(missing_codes=() if is_plain else options.missing_codes, usual_errors=usual_errors)
    table = cells.table
    if table is None:
        return conventions

    binary_positions = {}
    for position, column in enumerate(cells.table_columns):
        is_spelt = is_string(table.cells(column).array)
        is_only_numbers = is_plain and not is_spelt
        if position in cells.labels or position in cells.dates or is_only_numbers:
            continue
        if is_spelt and table.cells(column).symbol:
            conventions.symbols[position] = table.cells(column).symbols
        if schema.kinds.is_continuous[position]:
            precision = Precision.of(cells.values[:: table.rows // _MAX_MEASURED + 1, position])
            if precision is not None:
                conventions.precisions[position] = precision
        elif position not in schema.categories:
            binary_positions[column] = position
    for column, pair in table.binary_values(list(binary_positions)).items():
        if [*map(str, pair)] != ["0", "1"]:
            conventions.binary_values[binary_positions[column]] = pair
    table_names = table.names if table.has_header else None
    layouts = {position: dates.layout for position, dates in cells.dates.items()}
    return replace(conventions, table_names=table_names, dates=layouts, from_text=isinstance(table, DelimitedTable))


def spelt(columns: list[Array], conventions: Conventions) -> list[Array]:
    """Write each column of samples with its own words for 0 and 1, with its own symbols, or as dates."""
    columns = list(columns)
    for column, pair in conventions.binary_values.items():
        columns[column] = np.array(pair)[columns[column].astype(int)]
    for column, symbols in conventions.symbols.items():
        precision = conventions.precisions.get(column)
        columns[column] = np.array([with_symbols(value, symbols, precision) for value in columns[column]])
    for column, layout in conventions.dates.items():
        columns[column] = as_dates(columns[column].astype(np.float64), layout).to_pandas()
    return columns


def with_symbols(value: float, symbols: tuple[str, str], precision: Precision | None = None) -> str:
    """Write a number between its symbols, to a precision or else in full."""
    before, after = symbols
    sign = "-" if value < 0 else ""
    if precision is None:
        number = np.format_float_positional(abs(value), trim="-")
    else:
        number = f"{abs(value):.{precision.decimals}f}"
    return f"{sign}{before}{number}{after}"
