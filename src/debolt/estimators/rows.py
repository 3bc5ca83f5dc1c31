"""Users' arrays and data frames as (rows, columns) values, and back."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from debolt.arrays import Array
from debolt.channels.base import scan
from debolt.errors import InputError

MOST_COLUMNS = 2**20
MOST_REPEATS = 10**8


@dataclass(frozen=True)
class Rows:
    """`values` keeps the input's own type, and stays on disk if it is memory-mapped.

    order: where each of its columns was in the input, if they were reordered to match a model's names.
    """

    values: Array
    row_shape: tuple[int, ...]
    frame: Any = None
    order: Array | None = None

    @property
    def names(self) -> list[str] | None:
        named = self.frame is not None and all(isinstance(name, str) for name in self.frame.columns)
        return list(self.frame.columns) if named else None

    def matched(self, wanted: Any) -> "Rows":
        """With columns in the order of a model's names, if both have names."""
        names = self.names
        if wanted is None or names is None or self.order is not None or names == list(wanted):
            return self
        if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
            raise InputError(f"the model's columns are {list(wanted)}, but the data's are {names}")
        order = np.array([names.index(name) for name in wanted])
        return Rows(self.values[:, order], self.row_shape, self.frame, order)

    def like_input(self, values: Array) -> Any:
        if self.order is not None:
            values = values[:, np.argsort(self.order)]
        if self.frame is None:
            return values.reshape(len(values), *self.row_shape)
        return type(self.frame)(values, index=self.frame.index, columns=self.frame.columns)


def read_rows(X: Any) -> Rows:
    frame = X if hasattr(X, "iloc") and X.ndim == 2 else None
    if frame is not None:
        X = _frame_values(frame)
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
        if np.isinf(block).any():
            row, column = np.argwhere(np.isinf(block))[0]
            raise InputError(f"row {start + row + 1}, column {column + 1} is infinite. Mark a blank with NaN.")
    return Rows(values, array.shape[1:], frame)


def has_values(values: Array) -> bool:
    return any((block == block).any() for _, block in scan(values))


def repeats(sample_weight: Any, rows: int) -> Array:
    """Each row's number, as many times as its weight says."""
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {rows} rows")
    if not ((weights >= 0) & (weights == np.round(weights))).all():
        raise InputError("sample_weight counts repeats of each row, so it must be whole numbers, zero or more")
    if not 0 < weights.sum() <= MOST_REPEATS:
        raise InputError(f"the weights must not all be zero, nor sum to more than {MOST_REPEATS:,}")
    return np.repeat(np.arange(rows, dtype=np.int32), weights.astype(np.int64))


def _frame_values(frame: Any) -> Array:
    for name, column in frame.items():
        if column.dtype.kind not in "biuf" and not all(isinstance(v, Real | np.bool_) for v in column.dropna()):
            raise InputError(f"column {name!r} isn't numbers. Leave it out, or convert it, as with column == 'Yes'.")
    return frame.to_numpy(np.float64, na_value=np.nan)
