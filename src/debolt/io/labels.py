"""Matching labelled values, such as a series of weights, with the data's own columns and rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import narwhals as nw
import numpy as np

from debolt.core.schema import is_numbering
from debolt.io.frames import is_foreign_frame, is_frame, is_labelled
from debolt.io.options import Data
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

if TYPE_CHECKING:
    import pandas as pd


def positions(labels: Iterable[object], wanted: Iterable[object], what: str) -> Index:
    """Find where each wanted label is among `labels`. Where either side is only numbered, they go by position."""
    present = [str(label) for label in labels]
    sought = [str(label) for label in wanted]
    if present == sought:
        return slice(None)
    position_of = {label: position for position, label in enumerate(present)}
    missing = [label for label in sought if label not in position_of]
    if missing and (is_numbering(present) or is_numbering(sought)):
        return slice(None)
    if missing:
        raise InputError(f"{what} can't be matched by their labels: they lack {join_names(missing)}")
    if len(position_of) < len(present):
        raise InputError(f"{what} can't be matched by their labels: a label repeats, and their order isn't the same")
    return np.array([position_of[label] for label in sought])


def row_order(values: Data, index: "pd.Index | None", what: str) -> Index:
    """Find the order that puts a series or a data frame, with an entry for each row, into that of `index`."""
    if index is None or not is_labelled(values) or values.index.equals(index):
        return slice(None)
    return positions(values.index, index, f"the rows of {what}")


def in_data_order(
    values: "pd.Series | pd.DataFrame", names: list[str] | None, index: "pd.Index | None", what: str
) -> Array:
    """Put a series with a value for each column, or a data frame with one for each cell, in the data's order."""
    array = values.to_numpy(np.float64, na_value=np.nan)
    if names is not None:
        labels = _without_affixes([str(label) for label in values.axes[-1]], names)
        array = array[..., positions(labels, names, f"the columns of {what}")]
    if array.ndim == 1:
        return array
    return array[row_order(values, index, what)]


def in_column_order(data: Data, names: list[str] | None) -> Data:
    """Put a data frame's columns in this order, if it has just those. Anything else is returned as it is."""
    if names is None or not (is_frame(data) or is_foreign_frame(data)) or data.shape[1] != len(names):
        return data
    if is_frame(data):
        return data.iloc[:, positions(data.columns, names, "the columns and those of `fit`")]
    frame = nw.from_native(data, eager_only=True)
    return frame[:, positions(frame.columns, names, "the columns and those of `fit`")].to_native()


def _without_affixes(labels: list[str], names: list[str]) -> list[str]:
    """Turn `mass_err` or `e_mass` into `mass`, if the labels have that form for every name."""
    for label in sorted(labels, key=len):
        prefix, found, suffix = label.partition(names[0])
        name_of = {f"{prefix}{name}{suffix}": name for name in names}
        if found and set(labels) >= name_of.keys():
            return [name_of.get(other, f"{other} (unused)") for other in labels]
    return labels
