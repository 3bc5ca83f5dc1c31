"""What a model knows of its columns, beside their distribution."""

from dataclasses import astuple, dataclass, field
from typing import Self

import numpy as np

from debolt.core.conventions import Conventions
from debolt.core.kinds import ColumnKinds
from debolt.core.relations import Relations
from debolt.runtime.arrays import Array
from debolt.runtime.messages import join_names

Label = str | int | float  # What a category is called in the user's data.

# Of a column's range. Rows like the training ones overshoot it by less, so an estimate this far out is real.
_EXTRAPOLATION = 0.25


@dataclass(frozen=True)
class Bounds:
    """The values that each continuous column can have. All are arrays of shape (columns,).

    Attributes
    ----------
    low, high
        They may be infinite.
    step
        The spacing of whole numbers, or zero.
    low_gap, high_gap
        The empty gap beside an end at which values pile up, or zero.
    """

    low: Array
    high: Array
    step: Array
    low_gap: Array
    high_gap: Array

    def clip(self, values: Array, observed: Array | None = None) -> Array:
        """Move each value to the nearest that its column can have.

        Estimates of `observed` rows may pass a whole number's training range where the row itself calls for that.
        """
        low, high = (self.low, self.high) if observed is None else self._widened(values, observed)
        is_whole = self.step > 0
        values = np.where(values < low + self.low_gap / 2, low, values)
        values = np.where(values > high - self.high_gap / 2, high, values)
        origin = np.where(np.isfinite(self.low) & (self.step > 1), self.low, 0)
        spacing = np.where(is_whole, self.step, 1)
        on_grid = origin + spacing * np.round((values - origin) / spacing)
        return np.where(is_whole, on_grid, values).clip(low, high) + 0.0  # Adding zero turns −0.0 into 0.0.

    def to_matrix(self) -> Array:
        """Give the five arrays as rows, with the largest floats for infinities."""
        return np.nan_to_num(np.stack(astuple(self)))

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        """Read what `to_matrix` gave."""
        return cls(*np.where(np.abs(matrix) == np.finfo(float).max, np.copysign(np.inf, matrix), matrix))

    def _widened(self, estimates: Array, observed: Array) -> tuple[Array, Array]:
        """Give bounds for each cell, which let a whole number go as far as was observed, or is clearly predicted."""
        is_whole = self.step > 0
        margin = _EXTRAPOLATION * (np.where(is_whole, self.high, np.inf) - np.where(is_whole, self.low, 0))
        keeps_its_sign = (self.low < 0) | (estimates > self.step)
        is_far_below = (estimates < self.low - margin) & (self.low_gap == 0) & keeps_its_sign
        is_far_above = (estimates > self.high + margin) & (self.high_gap == 0)
        low = np.where(is_whole, np.fmin(self.low, np.ceil(observed)), self.low)
        high = np.where(is_whole, np.fmax(self.high, np.floor(observed)), self.high)
        return np.where(is_far_below, -np.inf, low), np.where(is_far_above, np.inf, high)


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a model's rows. A discrete cell is a code: 0, 1, 2, ... for its column's labels.

    Attributes
    ----------
    shape : tuple of int
        Of a row as users have it. Inside debolt rows are flat.
    kinds : ColumnKinds
    names : list of str or None
    categories : dict
        By column, the labels that its codes stand for, unless they are 0 and 1 themselves.
    ordered : array of shape (columns,) or None
        True where the categories are levels in order.
    bounds : Bounds or None
    empty : array of shape (columns,) or None
        True for the columns that had no value in training. Nothing is imputed or sampled there.
    conventions : Conventions
        How the training data was written.
    thin : array of shape (columns,) or None
        True for the columns that had under five values in training, or a label that under five rows had.
        It isn't stored.
    relations : list of Relations
        The exact relations among columns, which imputed values and samples obey.
    """

    shape: tuple[int, ...]
    kinds: ColumnKinds
    names: list[str] | None = None
    categories: dict[int, list[Label]] = field(default_factory=dict)
    ordered: Array | None = None
    bounds: Bounds | None = None
    empty: Array | None = None
    conventions: Conventions = field(default_factory=Conventions)
    thin: Array | None = None
    relations: list[Relations] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def given_names(self) -> list[str] | None:
        """`names`, unless they are only the 0, 1, 2 that pandas gives to columns with none."""
        if self.names is None or is_numbering(self.names):
            return None
        return self.names

    @property
    def visible(self) -> str:
        """One word for all the columns: "binary", "categorical", "gaussian" or "mixed"."""
        if self.kinds.is_binary.all():
            return "binary"
        if self.kinds.is_discrete.all():
            return "categorical"
        return "mixed" if self.kinds.is_discrete.any() else "gaussian"

    def name(self, column: int) -> str | int:
        """Give what to call a column in a message: its name, or its number from 1."""
        if self.names is None or self.names[column] == str(column):
            return column + 1
        return self.names[column]

    def join_names(self, mask: Array) -> str:
        """List these columns for a message."""
        return join_names([self.name(column) for column in np.flatnonzero(mask).tolist()])

    def labels(self, column: int) -> list[Label]:
        """Give a column's labels, in the order of their codes. A continuous column has none."""
        return self.categories.get(column, list(range(self.kinds.n_categories[column])))

    def levels(self, column: int) -> Array:
        """Give the number that each code of an ordered column stands for: its label, or for text its rank."""
        if self.is_text(column):
            return np.arange(self.kinds.n_categories[column], dtype=np.float64)
        return np.array(self.labels(column), np.float64)

    def is_text(self, column: int) -> bool:
        """Tell whether a column's labels are text."""
        return any(isinstance(label, str) for label in self.categories.get(column, ()))

    def like_data(self, samples: Array) -> Array:
        """Make samples as the training rows were: in bounds, to their precision, and empty where those were."""
        if self.bounds is not None:
            samples = self.bounds.clip(samples)
        for column, precision in self.conventions.precisions.items():
            if self.bounds is None:
                samples[:, column] = precision.round(samples[:, column], -np.inf, np.inf)
            else:
                low = self.bounds.low[column]
                samples[:, column] = precision.round(samples[:, column], low, self.bounds.high[column])
        samples = self.related(samples, np.ones(samples.shape, bool))
        if self.empty is None:
            return samples
        return np.where(self.empty, np.nan, samples)

    def related(self, codes: Array, is_free: Array) -> Array:
        """Move the free cells of (rows, columns) codes until the exact relations hold."""
        for relations in self.relations:
            columns = relations.columns
            levels = {index: self.levels(column) for index, column in enumerate(columns) if self.labels(column)}
            numbers = codes[:, columns].astype(np.float64)
            bounds = np.outer([-np.inf, np.inf, 0], np.ones(len(columns)))
            if self.bounds is not None:
                bounds[:] = self.bounds.low[columns], self.bounds.high[columns], self.bounds.step[columns]
            for index, values in levels.items():
                numbers[:, index] = values[numbers[:, index].astype(int)]
                bounds[:, index] = values.min(), values.max(), 0
            numbers = relations.enforced(numbers, is_free[:, columns], bounds)
            for index, values in levels.items():
                numbers[:, index] = np.abs(numbers[:, index, None] - values).argmin(axis=1)
            codes = codes.copy()
            codes[:, columns] = np.where(is_free[:, columns], numbers, codes[:, columns])
        return codes

    def describe(self) -> str:
        """Name each column's kind as users know it. To them many whole numbers are ordered, and not continuous."""
        words = np.full(len(self), "continuous", object)
        words[self.kinds.is_binary] = "binary"
        words[self.kinds.is_categorical] = "categorical"
        if self.ordered is not None:
            words[self.ordered] = "ordered"
        if self.bounds is not None:
            words[self.bounds.step > 0] = "ordered"
        words[list(self.conventions.dates)] = "dates"
        if len(set(words)) == 1 and not self.given_names:
            return f"{len(self):,} {words[0]}"
        return "; ".join(f"{word}: {self.join_names(words == word)}" for word in sorted(set(words)))


def is_numbering(names: list[str]) -> bool:
    """Tell whether these names only count 0, 1, 2, ..."""
    return all(name == str(number) for number, name in enumerate(names))


def label_key(label: Label) -> Label:
    """Give a key that is the same for a label as a number and as text."""
    try:
        number = float(label)
    except ValueError:
        return str(label).strip()
    if not np.isfinite(number):
        return str(label).strip()
    if number.is_integer():
        return int(number)
    return number
