"""Users' arrays and data frames as (rows, columns) values, and back."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from debolt.arrays import Array, Index, scan
from debolt.columns import MOST_CATEGORIES, Columns, in_rows, positions
from debolt.errors import InputError
from debolt.tilt import Moments

MOST_COLUMNS = 2**20
MOST_REPEATS = 10**8
LARGEST_VALUE = 1e100  # Sums of squares of such values stay finite.


@dataclass(frozen=True)
class Rows:
    """`values` keeps the input's own type, and stays on disk if it is memory-mapped. A category is its state's number.

    order: where each of its columns was in the input, if they were reordered to match a model's names.
    categories: as in `Columns`.
    """

    values: Array
    row_shape: tuple[int, ...]
    frame: Any = None
    order: Array | None = None
    categories: dict[int, list[Any]] = field(default_factory=dict)

    @property
    def names(self) -> list[str] | None:
        """In the order of `values`."""
        if self.frame is None:
            return None
        return [str(label) for label in self.frame.columns[slice(None) if self.order is None else self.order]]

    @property
    def index(self) -> Any:
        return None if self.frame is None else self.frame.index

    @property
    def input_order(self) -> Index:
        """Puts the columns of `values` back as they came."""
        return slice(None) if self.order is None else np.argsort(self.order)

    def like_input(self, values: Array) -> Any:
        """From flat rows in the order of `values`. The numbers of states become their categories."""
        if self.frame is None:
            return values.reshape(len(values), *self.row_shape)
        result = as_frame(values, self.categories).iloc[:, self.input_order]
        return result.set_axis(self.frame.index).set_axis(self.frame.columns, axis=1)

    def best_guess(self, posteriors: Iterable[tuple[slice, Moments]], states: Array) -> Any:
        """The mean of each real, and the likeliest value of each other cell, like the input."""
        bits = states == 2
        clean = np.empty(self.values.shape, np.uint8 if bits.all() else np.float64)
        for part, moments in posteriors:
            clean[part] = np.where(bits, moments.mean > 0.5, moments.mean) if bits.any() else moments.mean
        return self.like_input(clean)

    def with_spread(self, posteriors: Iterable[tuple[slice, Moments]], states: Array) -> tuple[Any, Any]:
        """Means and standard deviations, like the input. A category has its likeliest value, and P(any other)."""
        mean, variance = np.empty((2, *self.values.shape))
        for part, moments in posteriors:
            mean[part], variance[part] = moments.mean, moments.variance
        named = replace(self, categories={at: own for at, own in self.categories.items() if states[at] > 2})
        spread = np.where(states > 2, variance, np.sqrt(variance))
        return named.like_input(mean), replace(self, categories={}).like_input(spread)

    def aligned(self, channel: Any, names: list[str] | None = None) -> Any:
        """A channel for the input as it was given, as one for `values`. `names` are for rows that have none."""
        given = names if self.frame is None else [str(label) for label in self.frame.columns]
        channel = channel.aligned(given, self.index)
        return channel if self.order is None else channel.of_columns(self.order, len(self.order))

    def counts(self, sample_weight: Any) -> Array | None:
        """How many times each row was seen."""
        if sample_weight is None:
            return None
        weights = np.asarray(sample_weight, np.float64)[in_rows(sample_weight, self.index, "sample_weight")]
        if weights.shape != self.values.shape[:1]:
            raise InputError(f"sample_weight has shape {weights.shape}, but there are {len(self.values)} rows")
        if not ((weights >= 0) & (weights == np.round(weights))).all():
            raise InputError("sample_weight counts repeats of each row, so it must be whole numbers, zero or more")
        if not 0 < weights.sum() <= MOST_REPEATS:
            raise InputError(f"the weights must not all be zero, nor sum to more than {MOST_REPEATS:,}")
        return weights.astype(np.int64)


def read_rows(X: Any, categories: dict[int, list[Any]] | None = None) -> Rows:
    """`categories` are those of a data frame's columns that don't hold numbers to be taken as they are."""
    frame = X if is_frame(X) else None
    if frame is not None:
        X = _frame_values(frame, categories or {})
    elif sparse.issparse(X):
        X = X.toarray()
    elif np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if getattr(X, "ndim", 0) and len(X) == 0:
        raise InputError("the data has no rows")
    try:
        array = check_array(X, ensure_all_finite=False, allow_nd=True)
    except ValueError as error:
        raise InputError(str(error)) from None
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data must be numbers, not {array.dtype}")
    values = array.reshape(len(array), -1)
    if not 0 < values.shape[1] <= MOST_COLUMNS:
        raise InputError(f"a row has {values.shape[1]:,} columns, and must have from 1 to {MOST_COLUMNS:,}")
    for start, block in scan(values) if values.dtype.kind == "f" else ():
        if (wrong := np.abs(block) > min(LARGEST_VALUE, float(np.finfo(block.dtype).max))).any():
            row, column = np.argwhere(wrong)[0]
            size = "infinite" if np.isinf(block[row, column]) else f"beyond ±{LARGEST_VALUE:g}"
            raise InputError(f"row {start + row + 1}, column {column + 1} is {size}. Mark a blank with NaN.")
    return Rows(values, array.shape[1:], frame, None, categories or {})


def read_like(X: Any, columns: Columns, owner: str = "the model") -> Rows:
    """With columns in the order of `columns`, if both have names."""
    order: Index = slice(None)
    if is_frame(X) and columns.names is not None and X.shape[1] == len(columns):
        order = positions(X.columns, columns.names, f"the data's columns and those of {owner}")
    elif columns.categories and not is_frame(X):
        raise InputError(f"{owner} has columns of categories, so it takes a data frame")
    if isinstance(order, slice):
        rows = read_rows(X, columns.categories)
    else:
        rows = replace(read_rows(X.iloc[:, order], columns.categories), frame=X, order=order)
    if rows.values.shape[1] != len(columns):
        raise InputError(
            f"X has {rows.values.shape[1]} features, but {owner} is expecting {len(columns)} features as input: "
            "the data has the wrong number of columns"
        )
    return rows


def read_alike(first: Any, second: Any) -> tuple[Rows, Rows]:
    """Two sets of rows of the same columns."""
    rows = read_rows(first)
    columns = Columns(rows.row_shape, np.zeros(rows.values.shape[1]), rows.names)
    return rows, read_like(second, columns, "the other set of rows")


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def holds_numbers(column: Any) -> bool:
    return column.dtype.kind in "biuf" or all(isinstance(value, Real | np.bool_) for value in column.dropna())


def categories_of(column: Any) -> list[Any]:
    """Those of a series, in their own order if they have one."""
    found = column.dropna().drop_duplicates()
    if hasattr(column, "cat"):
        found = found.sort_values().tolist()
    else:
        found = sorted(found.tolist(), key=lambda value: (isinstance(value, str), value))
    if len(found) > max(len(column) / 2, 12):
        raise InputError(f"most values of column {column.name!r} never repeat, so they aren't categories")
    if not 2 <= len(found) <= MOST_CATEGORIES or not all(isinstance(value, str | Real) for value in found):
        raise InputError(
            f"column {column.name!r} has {len(found):,} different values, and a column of categories must have "
            f"from 2 to {MOST_CATEGORIES}, each text or a number"
        )
    return found


def as_frame(values: Array, categories: dict[int, list[Any]]) -> Any:
    import pandas as pd

    frame = pd.DataFrame(values)
    for column, own in categories.items():
        frame[column] = pd.Index(own).take(values[:, column].astype(int))
    return frame


def has_values(values: Array) -> bool:
    return any((block == block).any() for _, block in scan(values))


def has_blanks(values: Array) -> bool:
    return any((block != block).any() for _, block in scan(values))


def first_non_bit(values: Array, probabilities: bool = False) -> str | None:
    """Where the first value other than 0, 1 or a blank is, in words."""
    for start, block in scan(values):
        wrong = (block < 0) | (block > 1)
        if block.dtype.kind == "f" and not probabilities:
            wrong |= (block > 0) & (block < 1)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            return f"row {start + row + 1}, column {column + 1} holds {block[row, column]:g}"
    return None


def _frame_values(frame: Any, categories: dict[int, list[Any]]) -> Array:
    frame = frame.copy(deep=False)
    for place, (name, column) in enumerate(frame.items()):
        if place in categories:
            states = column.astype(object).map({label: state for state, label in enumerate(categories[place])})
            if len(unknown := column[states.isna() & column.notna()]):
                raise InputError(f"column {name!r} holds {unknown.iloc[0]!r}, which isn't one of its categories")
            frame.isetitem(place, states)
        elif not holds_numbers(column):
            raise InputError(f"column {name!r} isn't numbers. Leave it out, or convert it, as with column == 'Yes'.")
    return frame.to_numpy(np.float64, na_value=np.nan)
