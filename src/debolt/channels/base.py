"""What a channel is, and a data set seen through one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from debolt.arrays import Array, blocks
from debolt.errors import InputError
from debolt.tilt import Tilt

_CELLS_A_SCAN = 2**22


class Channel(BaseEstimator, ABC):
    """One law between clean rows y and observed rows x. NaN in an observed row is a blank."""

    binary: ClassVar[bool]

    @abstractmethod
    def check(self, observed: Array) -> None:
        """Raise InputError unless the channel is sound and suits these (rows, columns)."""

    @abstractmethod
    def tilt(self, observed: Array, rows: Array | slice) -> Tilt:
        """The tilt for `observed`, which are these `rows` of the data that was checked."""

    @abstractmethod
    def describe(self) -> str:
        """In words."""

    def check_for_fitting(self, observed: Array) -> None:
        """Checks that take a whole data set, and that a few rows could fail by chance."""

    def reordered(self, order: Array, columns: int) -> Self:
        """For the same data with these of its columns, in this order."""

        def moved(value: Any) -> Any:
            if np.shape(value)[-1:] != (columns,):
                return value
            picked = np.asarray(value)[..., order]
            return picked[:, order] if picked.ndim == 3 else picked

        return type(self)(**{name: moved(value) for name, value in self.get_params().items()})

    def aligned(self, frame: Any) -> Self:
        """For the rows and columns of a data frame, where its own values are labelled with the same ones."""
        labelled = {name: value for name, value in self.get_params().items() if hasattr(value, "iloc")}
        if frame is None or not labelled:
            return self
        return copy(self).set_params(**{name: _aligned(value, frame) for name, value in labelled.items()})

    @property
    def belongs_to_rows(self) -> bool:
        """Whether it has values for particular rows, which a model must not keep."""
        return False


@dataclass(frozen=True)
class Observations:
    """(rows, columns) values, left in their own type and place, and the channel that they came through."""

    values: Array
    channel: Channel

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    def tilt(self, rows: Array | slice) -> Tilt:
        return self.channel.tilt(np.asarray(self.values[rows]), rows)


def _aligned(values: Any, frame: Any) -> Array:
    """A series has a value for each column, and a data frame for each cell. `mass_err` is taken to label `mass`."""
    wanted, labels = [str(name) for name in frame.columns], [str(label) for label in values.axes[-1]]
    labels = labels if set(labels) == set(wanted) else [label.removesuffix("_err") for label in labels]
    if sorted(labels) == sorted(set(wanted)):
        values = values.take([labels.index(name) for name in wanted], axis=values.ndim - 1)
    if values.ndim == 2 and values.index.is_unique and set(values.index) == set(frame.index):
        values = values.loc[frame.index]
    return values.to_numpy(np.float64, na_value=np.nan)


def scan(values: Array) -> Iterator[tuple[int, Array]]:
    """Blocks of rows, each with its first row's number, so that checks need little memory."""
    for part in blocks(len(values), _CELLS_A_SCAN // values.shape[1]):
        yield part.start, np.asarray(values[part])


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


def numbers(value: Any, name: str) -> Array:
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}") from None


def per_column(value: Any, columns: int, name: str) -> Array:
    """One finite number, or one for each column, as (columns,)."""
    array = numbers(value, name)
    if array.size not in (1, columns):
        raise InputError(f"{name} has {array.size} values, but the data has {columns} columns")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    return np.broadcast_to(array.reshape(-1), columns)


def checked_beta(beta: Any) -> float:
    value = numbers(beta, "beta")
    if value.ndim or not 0 < value < np.inf:
        raise InputError(f"beta must be a positive number, not {beta}")
    return float(value)


def span(value: Any) -> str:
    low, high = np.nanmin(value), np.nanmax(value)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
