"""Reading two sets of rows of the same columns, as plain numbers."""

import numpy as np

from debolt.io.cells import array_cells
from debolt.io.frames import holds_numbers, is_frame, to_pandas
from debolt.io.labels import positions
from debolt.io.options import Data
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


def in_same_order(first: Data, second: Data) -> tuple[Data, Data]:
    """Give both, with the second's columns in the order of the first's if they are data frames."""
    first = to_pandas(first)
    second = to_pandas(second)
    if is_frame(first) and is_frame(second) and first.shape[1] == second.shape[1]:
        order = positions(second.columns, first.columns, "the data's columns and those of the other set of rows")
        second = second.iloc[:, order].set_axis(first.columns, axis=1)
    return first, second


def read_alike(first: Data, second: Data) -> tuple[Array, Array]:
    """Give both as arrays of shape (rows, columns)."""
    first, second = map(_numbers, in_same_order(first, second))
    if first.shape[1] != second.shape[1]:
        raise InputError(
            f"X has {second.shape[1]} features, but the other set of rows is expecting {first.shape[1]} features as "
            "input: the data has the wrong number of columns"
        )
    return first, second


def _numbers(data: Data) -> Array:
    if not is_frame(data):
        return array_cells(data).values
    for name, column in data.items():
        if not holds_numbers(column):
            raise InputError(f"column {name!r} isn't numbers. Leave it out, or convert it, as with column == 'Yes'.")
    return array_cells(data.to_numpy(np.float64, na_value=np.nan)).values
