"""Noting how a source was written, and writing a model's samples in the same way."""

from typing import TYPE_CHECKING

import numpy as np

from debolt.core.conventions import Conventions, Precision
from debolt.core.schema import Schema
from debolt.io.sources.source import Source
from debolt.io.tables.delimited import DelimitedTable
from debolt.runtime.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

_MOST_MEASURED = 1000  # A column's longest number all but surely turns up among this many.


def conventions_of(source: Source, columns: Schema) -> Conventions:
    """Note how the source wrote these columns, which were found in it."""
    table = source.table
    if table is None:
        return Conventions(missing_codes=source.missing_codes, usual_errors=source.usual_errors)
    conventions = Conventions(
        table_names=table.names if table.has_header else None,
        missing_codes=source.missing_codes,
        from_text=isinstance(table, DelimitedTable),
        usual_errors=source.usual_errors,
    )
    for place, column in enumerate(source.columns):
        if table.is_text(column):
            continue
        if table.cells(column).symbol:
            conventions.symbols[place] = table.cells(column).symbols
        if columns.kinds.is_continuous[place]:
            precision = Precision.of(table.cells(column).numbers[:: table.rows // _MOST_MEASURED + 1])
            if precision is not None:
                conventions.precisions[place] = precision
    binary = {
        column: place
        for place, column in enumerate(source.columns)
        if columns.kinds.is_binary[place] and place not in columns.categories
    }
    for column, pair in table.binary_values(list(binary)).items():
        if [*map(str, pair)] != ["0", "1"]:
            conventions.binary_values[binary[column]] = pair
    return conventions


def spelt(samples: "Array | pd.DataFrame", columns: Schema) -> "Array | pd.DataFrame":
    """Write samples with each column's own words and symbols. If any has those, the result is a data frame."""
    conventions = columns.conventions
    if not (conventions.binary_values or conventions.symbols):
        return samples
    import pandas as pd

    frame = pd.DataFrame(samples, columns=columns.names, copy=True)
    for place, pair in conventions.binary_values.items():
        frame.isetitem(place, pd.Index(pair).take(frame.iloc[:, place].to_numpy(int)))
    for place, symbols in conventions.symbols.items():
        precision = conventions.precisions.get(place)
        frame.isetitem(place, [_with_symbols(value, symbols, precision) for value in frame.iloc[:, place]])
    return frame


def _with_symbols(value: float, symbols: tuple[str, str], precision: Precision | None) -> str:
    before, after = symbols
    sign = "-" if value < 0 else ""
    if precision is None:
        number = np.format_float_positional(abs(value), precision=7, trim="-")
    else:
        number = f"{abs(value):.{precision.decimals}f}"
    return f"{sign}{before}{number}{after}"
