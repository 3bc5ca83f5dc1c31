"""What a channel is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import aligned
from debolt.core.tilt import Moments, Tilt
from debolt.io.rows import read_rows
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError

FALSE_ALARMS = 0.002  # for each test of a noise against the data


@dataclass(frozen=True)
class Losses:
    """Unbiased estimates of each cell's squared error, or of whether it is wrong. NaN where there is none.

    after: of the best guess. before: of the observed value.
    spread: the standard deviation of the true loss, given what was seen. It makes a range hold for these very cells.
    """

    after: Array
    before: Array
    spread: Array


class Channel(BaseEstimator, ABC):
    """One law between clean rows y and observed rows x, of one kind of column. NaN in an observed row is a blank.

    Each parameter is a number, or an array for the columns, the cells, or each row's pairs of columns.
    `states` below has each clean column's number of states.

    kinds: the kinds of clean column that it suits. name, syntax: in model files, and after `--noise`.
    reads_states: whether an observed cell of a column with states is the number of one of those.
    """

    kinds: ClassVar[tuple[Kind, ...]]
    name: ClassVar[str] = ""
    syntax: ClassVar[str] = ""
    reads_states: ClassVar[bool] = True

    @abstractmethod
    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Raise InputError unless the channel is sound and suits these (rows, columns)."""

    @abstractmethod
    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """The weight that each of these rows gives to clean ones."""

    @abstractmethod
    def describe(self) -> str:
        """In words."""

    @property
    def is_approximated(self) -> bool:
        """Whether its tilts carry `likelihoods`."""
        return False

    @property
    def is_lopsided(self) -> bool:
        """Whether it matters which of a column's two values stands for 1."""
        return False

    def swaps(self, labels: list[Any]) -> bool:
        """Whether it turns each of these values into one of them."""
        return Kind.CATEGORICAL in self.kinds

    def for_labels(self, labels: list[Any]) -> "Channel":
        """For columns whose states stand for these."""
        return self

    @property
    def needs_labels(self) -> bool:
        return type(self).for_labels is not Channel.for_labels

    @property
    def named_labels(self) -> list[Any] | None:
        """The categories that it is made for, if it names them."""
        return None

    @property
    def floor(self) -> Any:
        """The least that a clean value can be."""
        return -np.inf

    @property
    def remembered(self) -> "Channel":
        """Without what belongs to one set of rows, or to one model's states."""
        return self

    def groups(self, columns: int) -> "dict[tuple[int, ...], Channel]":
        """The laws in it, by their columns' places."""
        return {tuple(range(columns)): self}

    def corrupt(self, clean: Any, random_state: Any = None) -> Array:
        """Noisy copies of clean rows."""
        rows = read_rows(clean)
        channel, kinds = self.aligned(rows.names, rows.index), ColumnKinds.all_of(self.kinds[0], rows.values.shape[1])
        channel.check(rows.values, kinds)
        return channel.draw(rows.values, kinds, np.random.default_rng(random_state)).reshape(np.shape(clean))

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Observed rows, given clean ones."""
        raise InputError(f"{type(self).__name__} isn't a noise that can be drawn")

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """They rest on the noise, and not on the prior being right."""
        return Losses(*np.full((3, *observed.shape), np.nan))

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Why these rows can't have come through this noise, if that is plain. No prior has seen them.

        The rows are independent. With the right noise, under one data set in a hundred gets a reason.
        """
        return None

    def unbiased(self, observed: Array) -> Array:
        """For each real cell, a value whose expectation is the clean one."""
        raise InputError(f"{type(self).__name__} can't be inverted: give a noise, such as Flip(0.1) or Gaussian(25)")

    def indicators(self, kinds: ColumnKinds) -> Array:
        """[column, observed state, state]: values whose expectation is 1 in the clean state, and 0 in the others.

        If it differs by row, the rows come second.
        """
        raise InputError(f"{type(self).__name__} can't be inverted: give a noise, such as Flip(0.1) or Gaussian(25)")

    def unbiased_variance(self, observed: Array) -> Array:
        """That of each `unbiased` real, as far as it differs by cell."""
        return self.tilt(observed, ColumnKinds.all_continuous(observed.shape[1])).continuous.cell_variance

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        """Checks that take a whole data set, and that a few rows could fail by chance."""

    @property
    def is_noise(self) -> bool:
        """Whether it changes any value."""
        return True

    @property
    def level(self) -> float:
        """The standard deviation of a noise that is Gaussian and the same in every cell, or else zero."""
        return 0.0

    @property
    def axes(self) -> int:
        """0 if it is the same in every cell, 1 if it differs by column, and more if it has values for each row."""
        return max(map(np.ndim, vars(self).values()), default=0)

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        """With each parameter changed."""
        return type(self)(**{name: change(value) for name, value in self.get_params(deep=False).items()})

    def of_rows(self, rows: Index) -> Self:
        return self.mapped(lambda value: value[rows] if np.ndim(value) > 1 else value) if self.axes > 1 else self

    def of_columns(self, picks: Array, columns: int) -> Self:
        """For the same data with these of its columns, in this order."""

        def picked(value: Any) -> Any:
            if np.shape(value)[-1:] != (columns,):
                return value
            own = np.asarray(value)[..., picks]
            return own[:, picks] if own.ndim == 3 else own

        return self.mapped(picked)

    def aligned(self, names: Sequence[str] | None, index: Any = None) -> Self:
        """With plain arrays for its parameters. Those that have labels are matched with these columns and rows."""
        channel = self.mapped(lambda value: aligned(value, names, index, "the noise"))
        return channel.mapped(lambda value: numbers(value, "a noise's parameter") if np.ndim(value) else value)

    def labelled(self, names: Sequence[str]) -> Self:
        """With the columns' names on its parameters, so that it suits them in any order."""
        import pandas as pd

        return self.mapped(lambda value: pd.Series(value, names) if np.shape(value) == (len(names),) else value)

    @classmethod
    def parse(cls, arguments: str) -> Self:
        """From what follows its name and a colon. `@file` and `{}_column` stay text, for a `Denoiser` to look up."""
        if (arguments.startswith("@") and arguments != "@") or ("{}" in arguments and arguments != "{}"):
            return cls(arguments)  # type: ignore[call-arg]
        try:
            return cls(*map(_fraction, arguments.split(",")))
        except (TypeError, ValueError, ZeroDivisionError):
            raise InputError(
                f"{cls.name}:{arguments} isn't of the form {cls.syntax}. Decimals take a point, and a value for each "
                "column goes in a file, after @."
            ) from None

    @classmethod
    def from_file(cls, values: Array, shape: tuple[int, ...], header: list[str] | None) -> Self:
        """From a file's numbers, for data of this (rows, ...) shape."""
        rows, columns = shape[0], int(np.prod(shape[1:]))
        if values.shape in (shape[1:], (columns,), (1, columns), (columns, 1)):
            values = values.reshape(-1)
        elif values.shape in (shape, (rows, columns)):
            values = values.reshape(rows, columns)
        elif values.shape != (rows, columns, columns):
            raise InputError(
                f"the noise levels have shape {values.shape}, but the data's is {shape}: give one a column or a cell"
            )
        return cls(values)  # type: ignore[call-arg]

    def stored(self, store: Callable[[Any], Any]) -> dict[str, Any] | None:
        """As JSON, if it can be. `store` does the same for any channel inside it."""
        return {name: np.asarray(value).tolist() for name, value in self.get_params().items()}

    @classmethod
    def restored(cls, facts: dict[str, Any], restore: Callable[[Any], Any]) -> Self:
        return cls(**facts)


class Distortion(Channel):
    """A cost φ(x, y) of coding x as y, at slope `beta` in nats a unit."""

    beta: float
    reference_name: ClassVar[str]

    def at(self, beta: float) -> Self:
        return self.mapped(lambda value: value).set_params(beta=checked_beta(beta))

    @abstractmethod
    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        """Each row's expected φ(x, y). With no variance or probabilities, y is the posterior's mean."""

    @abstractmethod
    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        """(rows, words): φ(x, y), but for a term that depends on x alone."""

    @abstractmethod
    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        """From β to (D, R in bits), for the simplest source that is like these rows."""

    @abstractmethod
    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        """The least distortion of coding every row as one fixed row, which β → 0 comes to."""

    @abstractmethod
    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        """The β that gives one cell this distortion, where that is below its largest."""

    @abstractmethod
    def as_noise(self, kinds: ColumnKinds) -> Channel:
        """The noise that this slope stands for."""


def numbers(value: Any, name: str) -> Array:
    if isinstance(value, str):
        raise InputError(f"{name} must be a number here. {value!r} takes a Denoiser, which works it out from the data.")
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
    if value.ndim or not 1e-200 < value < 1e200:
        raise InputError(f"beta must be a positive number, not {beta}")
    return float(value)


def _fraction(text: str) -> float:
    above, slash, below = text.partition("/")
    return float(above) / (float(below) if slash else 1)


def span(value: Any) -> str:
    low, high = np.nanmin(value), np.nanmax(value)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
