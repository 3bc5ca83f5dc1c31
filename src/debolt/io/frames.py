"""Data frames of any library, such as polars and Arrow, worked on as pandas frames and given back as themselves."""

from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# An array, a data frame of any library, an astropy table, a list of images, counts, or a file's name. No one type
# covers those, so this is where `Any` enters. Results come back in the same form.
Data: TypeAlias = Any


def is_labelled(data: object) -> bool:
    """Tell whether this is a pandas series or data frame."""
    return hasattr(data, "iloc")


def is_frame(data: object) -> bool:
    """Tell whether this is a pandas data frame."""
    return is_pandas_dataframe(data)


def holds_numbers(column: "pd.Series") -> bool:
    """Tell whether a series is all numbers, whatever its type."""
    return column.dtype.kind in "biuf" or all(isinstance(value, Real | np.bool_) for value in column.dropna())


def is_foreign_frame(data: object) -> bool:
    """Tell whether this is a data frame of another library than pandas."""
    if is_pandas_dataframe(data) or not hasattr(type(data), "schema"):
        return False
    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def to_pandas(data: Data) -> Data:
    """Convert a foreign frame, keeping every value exactly in Arrow's types. Anything else is returned as it is."""
    if not is_foreign_frame(data):
        return data
    import pandas as pd
    import pyarrow as pa

    frame = nw.from_native(data)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("the data frame is lazy: collect it first")

    def pandas_type(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
        # pandas' own Categorical keeps a dictionary's order.
        return None if pa.types.is_dictionary(arrow_type) else pd.ArrowDtype(arrow_type)

    table = frame.to_arrow()
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):  # polars' codes are unsigned, which pandas can't take.
            signed = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            table = table.set_column(position, field.name, table[position].cast(signed))
    return table.to_pandas(types_mapper=pandas_type, ignore_metadata=True)


def like_frame(original: Data, result: "pd.DataFrame") -> Data:
    """Give `result` back in the library of the `original` frame, whose unchanged columns aren't converted at all."""
    if not is_foreign_frame(original):
        return result
    import pyarrow as pa

    frame = nw.from_native(original, eager_only=True)
    before = to_pandas(original)
    for name in result.columns:
        if name in before and result[name].equals(before[name]):
            continue
        values = pa.array(result[name], from_pandas=True)
        keeps_type = name in before and result[name].dtype.name == before[name].dtype.name
        if keeps_type:
            values = values.cast(frame[name].to_arrow().type)
        column = nw.from_arrow(pa.table({name: values}), backend=frame.implementation)[name]
        if keeps_type:
            column = _cast_like(column, frame[name])
        frame = frame.with_columns(column)
    return frame.select(list(result.columns)).to_native()


def _cast_like(column: nw.Series[Any], original: nw.Series[Any]) -> nw.Series[Any]:
    """Arrow has one type for what polars has as Enum and as Categorical."""
    if column.dtype == original.dtype:
        return column
    return column.cast(nw.String).cast(original.dtype)
