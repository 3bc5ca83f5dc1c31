"""Users' arrays and data frames as (rows, columns) values, and back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Schema, in_rows, positions
from debolt.core.tilt import Moments
from debolt.io.frames import like_frame, to_pandas
from debolt.runtime.arrays import Array, Index, scan
from debolt.runtime.errors import InputError

MOST_COLUMNS = 2**20
MOST_REPEATS = 10**8
LARGEST_VALUE = 1e100  # Sums of squares of such values stay finite.


@dataclass(frozen=True)
class Rows:
    """`values` keeps the input's own type, and stays on disk if it is memory-mapped. A category is its state's number.

    order: where each of its columns was in the input, if they were reordered to match a model's names.
    columns: the model's, once the rows are read for one.
    unseen: the cells that hold a category which the model lacks. They are blank in `values`.
    given: the input's numbers, where `values` has their states.
    original: the input itself, of which `frame` is the pandas form.
    """

    values: Array
    row_shape: tuple[int, ...]
    frame: Any = None
    order: Array | None = None
    columns: Schema | None = None
    unseen: Array | None = None
    given: Array | None = None
    original: Any = None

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

    def coded(self, columns: Schema, raw: set[int]) -> "Rows":
        """With states for the numbers that stand for them, but for those of the `raw` columns."""
        wanted = [at for at, own in columns.categories.items() if at not in raw and not _has_text(own)]
        if not wanted:
            return replace(self, columns=columns)
        values = self.values.astype(
            np.float32 if columns.kinds.is_discrete.all() and not raw else np.float64, order="F"
        )
        for at in wanted:
            labels, given = np.array(columns.categories[at], np.float64), self.values[:, at]
            states = labels.argsort()[np.searchsorted(np.sort(labels)[:-1], given)]
            values[:, at] = np.where(labels[states] == given, states, np.nan)
        unseen = (values != values) & (self.values == self.values) | (False if self.unseen is None else self.unseen)
        values = np.ascontiguousarray(values)
        return replace(self, values=values, columns=columns, unseen=unseen if unseen.any() else None, given=self.values)

    def like_input(self, values: Array, labelled: Array | None = None) -> Any:
        """From flat rows in the order of `values`. States become categories, in the `labelled` columns if given."""
        assert self.columns is not None
        categories = {at: own for at, own in self.columns.categories.items() if labelled is None or labelled[at]}
        if self.frame is None:
            values = with_labels(values, categories)
            if self.unseen is not None and self.given is not None:
                values = np.where(self.unseen & np.isin(range(values.shape[1]), [*categories]), self.given, values)
            return values.reshape(len(values), *self.row_shape)
        result = as_frame(values, categories)
        for at in categories if self.unseen is not None else ():
            if (unseen := self.unseen[:, at]).any():  # type: ignore[index]
                given = self.frame.iloc[:, at if self.order is None else self.order[at]]
                result[at] = np.where(unseen, given.to_numpy(), result[at].to_numpy())
        result = result.iloc[:, self.input_order].set_axis(self.frame.index).set_axis(self.frame.columns, axis=1)
        return like_frame(self.original, result)

    def settled(self, clean: Array, part: slice = slice(None)) -> Array:
        """Guesses at these rows, with the reals in their bounds. A cell that is as it was seen stays so."""
        if self.columns is None:
            return clean
        observed = self.values[part]
        if self.columns.bounds is not None:
            clean = np.where(clean == observed, clean, self.columns.kept_in_bounds(clean, observed))
        return self._unfilled(clean, observed)

    def _unfilled(self, estimates: Array, fallback: Array | float) -> Array:
        """The model knows nothing of a column that was empty in training, so that column gets the `fallback`."""
        if self.columns is None or self.columns.empty is None:
            return estimates
        return np.where(self.columns.empty, fallback, estimates)

    def guessed(self, moments: Moments, kinds: ColumnKinds, part: slice) -> Array:
        """The mean of each real of these rows, and the likeliest state of each other cell."""
        bits = kinds.is_binary
        return self.settled(np.where(bits, moments.mean > 0.5, moments.mean) if bits.any() else moments.mean, part)

    def best_guess(self, posteriors: Iterable[tuple[slice, Moments]], kinds: ColumnKinds) -> Any:
        """Like the input."""
        bits, given = kinds.is_binary, (self.values if self.given is None else self.given).dtype
        plain = bits.all() and self.given is None and (self.columns is None or self.columns.empty is None)
        clean = np.empty(self.values.shape, np.uint8 if plain else np.float64)
        for part, moments in posteriors:
            clean[part] = self.guessed(moments, kinds, part)
        result = self.like_input(clean)
        kept = (
            self.frame is None
            and not plain
            and (given == np.float32 or (kinds.is_discrete.all() and given.kind in "iu"))
        )
        return result.astype(given) if kept and result.dtype.kind != "O" else result

    def with_spread(self, posteriors: Iterable[tuple[slice, Moments]], kinds: ColumnKinds) -> tuple[Any, Any]:
        """Means and standard deviations, like the input. A category has its likeliest value, and P(any other)."""
        mean, variance = np.empty((2, *self.values.shape))
        for part, moments in posteriors:
            mean[part], variance[part] = moments.mean, moments.variance
        spread = np.where(kinds.is_categorical, variance, np.sqrt(variance))
        mean = self._unfilled(mean, self.values)
        spread = self._unfilled(spread, np.nan)
        return self.like_input(mean, kinds.is_categorical), self.like_input(spread, np.zeros(len(kinds), bool))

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
    """A data frame's text becomes the states of these `categories`."""
    original = X
    X = to_pandas(X)
    frame, unseen = X if is_frame(X) else None, None
    if frame is not None:
        X, unseen = _frame_values(frame, {at: own for at, own in (categories or {}).items() if _has_text(own)})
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
    return Rows(values, array.shape[1:], frame, unseen=unseen, original=original)


def read_like(X: Any, columns: Schema, owner: str = "the model") -> Rows:
    """With columns in the order of `columns`, if both have names."""
    original = X
    X = to_pandas(X)
    order: Index = slice(None)
    if is_frame(X) and columns.names is not None and X.shape[1] == len(columns):
        order = positions(X.columns, columns.names, f"the data's columns and those of {owner}")
    elif any(map(_has_text, columns.categories.values())) and not is_frame(X):
        raise InputError(f"{owner} has columns of text, so it takes a data frame")
    if isinstance(order, slice):
        rows = read_rows(X, columns.categories)
    else:
        rows = replace(read_rows(X.iloc[:, order], columns.categories), frame=X, order=order)
    if rows.values.shape[1] != len(columns):
        raise InputError(
            f"X has {rows.values.shape[1]} features, but {owner} is expecting {len(columns)} features as input: "
            "the data has the wrong number of columns"
        )
    return replace(rows, original=original)


def read_alike(first: Any, second: Any) -> tuple[Rows, Rows]:
    """Two sets of rows of the same columns."""
    rows = read_rows(first)
    columns = Schema(rows.row_shape, ColumnKinds.all_continuous(rows.values.shape[1]), rows.names)
    return rows, read_like(second, columns, "the other set of rows")


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def holds_numbers(column: Any) -> bool:
    return column.dtype.kind in "biuf" or all(isinstance(value, Real | np.bool_) for value in column.dropna())


def as_frame(values: Array, categories: dict[int, list[Any]]) -> Any:
    """With the labels of the states."""
    import pandas as pd

    if not categories:
        return pd.DataFrame(values)
    columns = enumerate(values.T)
    return pd.DataFrame({at: _labelled(own, categories[at]) if at in categories else own for at, own in columns})


def _labelled(states: Array, labels: list[Any]) -> Any:
    import pandas as pd

    missing = states != states
    return pd.Index(labels).take(np.where(missing, 0, states).astype(int)).where(~missing)


def with_labels(values: Array, categories: dict[int, list[Any]]) -> Array:
    """The same as an array, of (..., columns)."""
    if not categories:
        return values
    return as_frame(values.reshape(-1, values.shape[-1]), categories).to_numpy().reshape(values.shape)


def empty_columns(values: Array) -> Array:
    """True for each column with no value."""
    empty = np.ones(values.shape[1], bool)
    for _, block in scan(values):
        empty &= (block != block).all(axis=0)
        if not empty.any():
            break
    return empty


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


def _has_text(labels: list[Any]) -> bool:
    return any(isinstance(label, str) for label in labels)


def _frame_values(frame: Any, categories: dict[int, list[Any]]) -> tuple[Array, Array | None]:
    """Its numbers, and which cells aren't among their categories, if any."""
    if not categories and all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan), None
    values, unseen = np.empty(frame.shape), np.zeros(frame.shape, bool)
    for place, (name, column) in enumerate(frame.items()):
        if place in categories:
            kinds = column.astype(object).map({label: state for state, label in enumerate(categories[place])})
            column, unseen[:, place] = kinds, kinds.isna() & column.notna()
        elif not holds_numbers(column):
            raise InputError(f"column {name!r} isn't numbers. Leave it out, or convert it, as with column == 'Yes'.")
        values[:, place] = column.astype(object if hasattr(column, "cat") else column.dtype).to_numpy(
            np.float64, na_value=np.nan
        )
    return values, unseen if unseen.any() else None
