"""The boundary, outward: a model's flat rows of codes go back to the user's data as edits."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.core.moments import Moments
from debolt.core.schema import Label, Schema
from debolt.io.conventions import spelt, with_symbols
from debolt.io.frames import like_frame
from debolt.io.options import Data
from debolt.io.rows import Rows
from debolt.io.tables.base import BinaryColumns, Edits, Table
from debolt.io.tables.date_writing import with_dates
from debolt.io.tables.editing import BinaryValues
from debolt.runtime.arrays import LARGEST_EXACT_INTEGER, Array

if TYPE_CHECKING:
    import pandas as pd

Batches = Iterable[tuple[slice, Moments]]


class Quantity(Enum):
    """What a result's values are."""

    ESTIMATE = auto()  # Of the cells themselves, so they keep their labels, spellings and types.
    MEAN = auto()  # The same, but a binary cell is P(1).
    STD = auto()  # A standard deviation or, for a category, the probability that its estimate is wrong.


def estimates(rows: Rows, batches: Batches) -> Array:
    """Gather each continuous cell's posterior mean, and each discrete cell's likeliest code.

    A missing cell of an ordered column gets the level that is nearest to its posterior mean.
    """
    values = np.empty(rows.observations.shape, np.uint8 if _is_plainly_binary(rows.schema) else np.float64)
    for part, posterior in batches:
        values[part] = batch_estimates(rows, part, posterior)
    return values


def batch_estimates(rows: Rows, part: slice, posterior: Moments) -> Array:
    """Do as `estimates` does, for one batch of the rows."""
    values = _with_ordered_estimates(rows, part, posterior).mean
    is_binary = rows.schema.kinds.is_binary
    if is_binary.any():
        values = np.where(is_binary, values > 0.5, values)
    return settled(rows, values, part)


def settled(rows: Rows, values: Array, part: slice = slice(None)) -> Array:
    """Keep clean values of these rows in bounds, and out of empty columns. A cell that is as observed stays so."""
    schema = rows.schema
    observed = rows.observations.values[part]
    if schema.bounds is not None:
        values = np.where(values == observed, values, schema.bounds.clip(values, observed))
    if schema.relations:
        is_missing = np.broadcast_to(np.isnan(observed), values.shape).reshape(-1, len(schema))
        values = schema.related(values.reshape(is_missing.shape), is_missing).reshape(values.shape)
    if schema.empty is not None:
        values = np.where(schema.empty, observed, values)
    return values


def means_and_stds(rows: Rows, batches: Batches) -> tuple[Array, Array]:
    """Gather the `Quantity.MEAN` and the `Quantity.STD` of each cell."""
    means = np.empty(rows.observations.shape)
    variances = np.empty(rows.observations.shape)
    for part, posterior in batches:
        moments = _with_ordered_estimates(rows, part, posterior)
        means[part] = moments.mean
        variances[part] = moments.variance
    stds = np.where(rows.schema.kinds.is_categorical, variances, np.sqrt(variances))
    empty = rows.schema.empty
    if empty is None:
        return means, stds
    return np.where(empty, rows.observations.values, means), np.where(empty, np.nan, stds)


def like_input(rows: Rows, values: Array, quantity: Quantity = Quantity.ESTIMATE) -> Data:
    """Give values back in the form that the data came in. A file gives its modelled columns, as `to_values` does."""
    source = rows.source
    table = rows.cells.table
    if source.frame is not None:
        return _like_labelled_array(source.frame, to_values(rows, values, quantity), quantity)
    if table is None or (source.path is not None and not rows.cells.dates):
        return to_values(rows, values, quantity)
    columns = _table_columns(rows, table, values, quantity)
    if source.path is not None:
        return _as_frame(columns, rows.cells.names)
    is_estimate = quantity is Quantity.ESTIMATE
    if is_estimate:
        for position, symbols in rows.schema.conventions.symbols.items():
            if np.isnan(rows.cells.values[:, position]).all():  # Its own cells can't show how it is written.
                columns[position] = np.array([with_symbols(value, symbols) for value in columns[position]], object)
    result: Data = table.with_values(rows.cells.table_columns, columns, _binary_spellings(rows, quantity), is_estimate)
    if source.is_transposed:
        result = result.T
    if isinstance(source.given, np.ndarray):
        return result.to_numpy(object if source.given.dtype.kind == "O" else str)
    return like_frame(source.given, result)


def table_edits(rows: Rows, table: Table, values: Array, quantity: Quantity, for_people: bool) -> Edits:
    """Give the new columns of the rows' table. If they are `for_people` to read, new numbers are rounded."""
    columns = _table_columns(rows, table, values, quantity)
    is_estimate = quantity is Quantity.ESTIMATE
    return table.edits(rows.cells.table_columns, columns, _binary_spellings(rows, quantity), is_estimate, for_people)


def to_values(rows: Rows, values: Array, quantity: Quantity = Quantity.ESTIMATE) -> "Array | pd.DataFrame":
    """Give the modelled columns alone: as a data frame if they are a table's with names or text, or else an array.

    Dates stay as the days or seconds that they count.
    """
    cells = rows.cells
    if cells.table is not None and (cells.names or cells.labels):
        return _as_frame(decoded_columns(rows, values, quantity), cells.names)
    if rows.schema.categories and quantity is not Quantity.STD:
        values = np.column_stack(decoded_columns(rows, values, quantity))
    if quantity is Quantity.ESTIMATE:
        values = _in_type_of_array(values, rows)
    values = values.reshape(len(values), *cells.row_shape)
    return values.T if rows.source.is_transposed else values


def estimate_dtype(rows: Rows) -> np.dtype:
    """Give the type of an array's estimates: its own, if that holds any value that they can have."""
    schema = rows.schema
    given = rows.cells.values.dtype
    if given == np.float32:
        return given
    if _is_plainly_binary(schema):
        return np.dtype(np.uint8)
    if schema.kinds.is_discrete.all() and given.kind in "iu":
        return given
    return np.dtype(np.float64)


def decoded_columns(rows: Rows, values: Array, quantity: Quantity) -> list[Array]:
    """Give each column's values, with labels for codes. A cell whose category the model lacks is as it came."""
    columns = list(values.T)
    for column, labels in rows.schema.categories.items():
        is_probability = quantity is Quantity.MEAN and rows.schema.kinds.is_binary[column]
        if quantity is Quantity.STD or is_probability:
            continue
        columns[column] = _decoded(columns[column], labels)
        if rows.unseen is not None and rows.unseen[:, column].any():
            given = rows.cells.values[:, column]
            if column in rows.cells.labels:
                given = _decoded(given, rows.cells.labels[column])
            columns[column] = np.where(rows.unseen[:, column], given, columns[column])
    return columns


def input_order(rows: Rows) -> Array:
    """Give the order that puts the model's columns as the user had them."""
    return np.argsort(rows.cells.table_columns or np.arange(len(rows.schema)))


def with_labels(codes: Array, schema: Schema) -> Array:
    """Give an array of (..., columns) with labels for its codes."""
    if not schema.categories:
        return codes
    return np.stack(_labelled_columns(codes, schema), axis=-1)


def like_training_data(samples: Array, schema: Schema) -> "Array | pd.DataFrame":
    """Write a model's samples as its data was. They are a data frame if named columns have labels, words or symbols."""
    samples = schema.like_data(samples)
    conventions = schema.conventions
    if conventions.binary_values or conventions.symbols or conventions.dates or (schema.categories and schema.names):
        return _as_frame(spelt(_labelled_columns(samples, schema), conventions), schema.names)
    return with_labels(samples, schema).reshape(-1, *schema.shape)


def _with_ordered_estimates(rows: Rows, part: slice, posterior: Moments) -> Moments:
    """Give each missing cell of an ordered column the level nearest to its mean, and the probability of any other."""
    schema = rows.schema
    if schema.ordered is None or posterior.probabilities is None:
        return posterior
    mean = posterior.mean.copy()
    variance = None if posterior.variance is None else posterior.variance.copy()
    is_missing = np.isnan(rows.observations.values[part])
    for member, column in enumerate(np.flatnonzero(schema.kinds.is_categorical).tolist()):
        if not schema.ordered[column]:
            continue
        levels = schema.levels(column)
        missing = np.flatnonzero(is_missing[:, column])
        probabilities = posterior.probabilities[missing, member, : len(levels)]
        mean_levels = probabilities @ levels
        nearest = np.abs(mean_levels[:, None] - levels).argmin(axis=1)
        mean[missing, column] = nearest
        if variance is not None:
            variance[missing, column] = 1 - probabilities[np.arange(len(nearest)), nearest].clip(0, 1)
    return replace(posterior, mean=mean, variance=variance)


def _table_columns(rows: Rows, table: Table, values: Array, quantity: Quantity) -> list[Array]:
    """Decode the columns, and write the dates. Among standard deviations, those that are all exact stay as dates."""
    columns = decoded_columns(rows, values, quantity)
    for position, dates in rows.cells.dates.items():
        if quantity is not Quantity.STD:
            column = table.cells(rows.cells.table_columns[position])
            columns[position] = with_dates(column, dates, columns[position])
        elif position not in rows.noisy_columns and not np.isnan(dates.values).any():
            columns[position] = dates.array
    return columns


def _like_labelled_array(frame: "pd.DataFrame", values: Array, quantity: Quantity) -> "pd.DataFrame":
    """Give values a frame's labels and, if they are estimates that it can hold, its type."""
    import pandas as pd

    dtype = frame.dtypes.iloc[0]
    if quantity is Quantity.ESTIMATE and not np.isnan(values).any():
        converted = values.astype(dtype, copy=False)
        values = converted if dtype.kind == "f" or np.array_equal(converted, values) else values
    result = pd.DataFrame(values, frame.index, frame.columns, copy=False)
    result.attrs = frame.attrs
    return result


def _is_plainly_binary(schema: Schema) -> bool:
    return bool(schema.kinds.is_binary.all()) and not schema.categories and schema.empty is None


def _binary_spellings(rows: Rows, quantity: Quantity) -> BinaryColumns:
    """Give the columns whose 0 and 1 stand for two values of their own, each with those that it had in training."""
    schema = rows.schema
    spellings: dict[int, BinaryValues | None] = {}
    if quantity is Quantity.ESTIMATE:
        for position, column in enumerate(rows.cells.table_columns):
            if schema.kinds.is_binary[position] and position not in schema.categories:
                spellings[column] = schema.conventions.binary_values.get(position)
    return spellings


def _labelled_columns(codes: Array, schema: Schema) -> list[Array]:
    columns = list(np.moveaxis(codes, -1, 0))
    for column, labels in schema.categories.items():
        columns[column] = _decoded(columns[column], labels)
    return columns


def _decoded(codes: Array, labels: list[Label]) -> Array:
    is_text = any(isinstance(label, str) for label in labels)
    is_missing = codes != codes
    decoded = np.array(labels, object if is_text else None)[np.where(is_missing, 0, codes).astype(int)]
    if not is_missing.any():
        return decoded
    return np.where(is_missing, np.array(None if is_text else np.nan), decoded)


def _as_frame(columns: list[Array], names: list[str] | None) -> "pd.DataFrame":
    import pandas as pd

    columns = [column.to_pandas() if isinstance(column, pa.Array) else column for column in columns]
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame if names is None else frame.set_axis(names, axis=1)


def _in_type_of_array(values: Array, rows: Rows) -> Array:
    given = rows.cells.values
    if given.dtype.kind in "iu" and given.itemsize == 8 and np.abs(values).max() > LARGEST_EXACT_INTEGER:
        # Floats would round the cells that are to stay as they are.
        return np.where(values == given, given, np.round(values).astype(given.dtype))
    return values.astype(estimate_dtype(rows), copy=False)
