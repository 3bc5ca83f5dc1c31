"""A data set as priors see it: observed values, and the channel that they came through."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from debolt.core.channel import Channel
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.randomness import Stream


class TiltCode(Protocol):
    """A way to model the data's columns, the outer ones, by a prior over other columns, the inner ones.

    It is a code in information theory's sense, and has nothing to do with the number that stands for a category.
    """

    @property
    def outer_kinds(self) -> ColumnKinds:
        """The kinds of the data's columns."""

    @property
    def inner_kinds(self) -> ColumnKinds:
        """The kinds of the prior's columns."""

    def tilt(self, tilt: Tilt) -> Tilt:
        """Turn a tilt on the outer columns into one on the inner."""


@dataclass(frozen=True)
class Observations:
    """Observed rows. Selecting some copies nothing, so `values` may be on disk.

    Attributes
    ----------
    values : array of shape (rows, columns)
        Numbers and categories' codes, with NaN where one is missing.
    channel : Channel
    kinds : ColumnKinds
        Of the columns that its tilts are on.
    counts : array of shape (rows,) or None
        How many times each row of `values` was observed.
    rows : array or None
        The rows of `values` that it stands for, if not all. They may repeat.
    code : TiltCode or None
        What puts its tilts on other columns than those of `values`. If any are continuous, it keeps all their kinds.
    screen : function or None
        What a learner does to each tilt, after any `code`, to keep outliers from moving the prior.

    Examples
    --------
    >>> from debolt import Flip
    >>> data = Observations(np.array([[0, 1]]), Flip(0.1), ColumnKinds.all_binary(2))
    >>> data.tilt().binary.field.round(1)
    array([[-2.2,  2.2]])
    """

    values: Array
    channel: Channel
    kinds: ColumnKinds
    counts: Array | None = None
    rows: Array | None = None
    code: TiltCode | None = None
    screen: Callable[[Tilt], Tilt] | None = None

    def __len__(self) -> int:
        if self.rows is None:
            return len(self.values)
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and columns."""
        return len(self), len(self.kinds)

    @property
    def width(self) -> int:
        """How many numbers a row's tilt holds."""
        return int(np.where(self.kinds.is_categorical, self.kinds.max_categories, 1).sum())

    @property
    def row_counts(self) -> Array:
        """How many times each of its rows was observed."""
        if self.counts is None:
            return np.ones(len(self), int)
        if self.rows is None:
            return self.counts
        return self.counts[self.rows]

    @property
    def total(self) -> int:
        """How many times its rows were observed, in all."""
        if self.counts is None:
            return len(self)
        return int(self.row_counts.sum())

    def tilt(self, rows: Index = slice(None)) -> Tilt:
        """Give the tilt of these rows."""
        batch = self.loaded(rows)
        kinds = self.kinds if self.code is None else self.code.outer_kinds
        return self._prepared(batch.channel.tilt(batch.values, kinds))

    def continuous_tilt(self, rows: Index = slice(None)) -> ContinuousTilt:
        """Give the continuous factor of these rows' tilt, without the work of the others."""
        batch = self.loaded(rows).of_columns(self.kinds.is_continuous)
        return self._prepared(batch.channel.tilt(batch.values, batch.kinds)).continuous

    def take(self, rows: Index) -> Self:
        """Select rows, without copying them."""
        if self.rows is None:
            return replace(self, rows=np.arange(len(self))[rows])
        return replace(self, rows=self.rows[rows])

    def loaded(self, rows: Index = slice(None)) -> Self:
        """Select rows, and bring them into memory."""
        if self.rows is not None:
            rows = self.rows[rows]
        counts = None if self.counts is None else self.counts[rows]
        values = np.asarray(self.values[rows])
        return replace(self, values=values, channel=self.channel.of_rows(rows), counts=counts, rows=None)

    def of_columns(self, mask: Array) -> Self:
        """Select the columns that are true in `mask`. Any `screen` was for them all, and is dropped."""
        if mask.all():
            return self
        channel = self.channel.of_columns(np.flatnonzero(mask), len(mask))
        return replace(self, values=self.values[:, mask], channel=channel, kinds=self.kinds[mask], screen=None)

    def repeated(self, max_rows: int | None = None, stream: Stream | None = None) -> Self:
        """Give each row as many times as it was observed, or `max_rows` of those repeats at random."""
        if self.counts is None:
            return self
        counts = self.row_counts
        if max_rows is not None and stream is not None and counts.sum() > max_rows:
            counts = stream.generator().multivariate_hypergeometric(counts, max_rows)
        rows = np.repeat(np.arange(len(counts), dtype=np.int32) if self.rows is None else self.rows, counts)
        return replace(self, counts=None, rows=rows)

    def recoded(self, code: TiltCode | None) -> Self:
        """Give the same rows with their tilts on a code's inner columns."""
        if code is None:
            return self
        return replace(self, kinds=code.inner_kinds, code=code)

    def _prepared(self, tilt: Tilt) -> Tilt:
        if self.code is not None:
            tilt = self.code.tilt(tilt)
        if self.screen is not None:
            tilt = self.screen(tilt)
        return tilt
