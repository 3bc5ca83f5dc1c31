"""A data set as priors and the loops see it: observed values, and the channel that they came through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from debolt.arrays import Array, Index, blocks, scan
from debolt.channels import ByColumn, Channel, Exact, as_channel
from debolt.columns import Columns, Kind, places, states_of
from debolt.errors import InputError
from debolt.priors.tails import Fences
from debolt.randomness import Stream
from debolt.rows import Rows, categories_of, first_non_bit, has_values, holds_numbers, is_frame, read_rows
from debolt.tilt import Tilt

BURN_IN = 3  # Redraws after which a tilt has all but forgotten the one that it started from.


@dataclass(frozen=True)
class Observations:
    """values: (rows, columns), left in their own type and place. counts: how many times each was seen.

    rows: which of the values it stands for, if not all. They may repeat.
    """

    values: Array
    channel: Channel
    states: Array
    counts: Array | None = None
    rows: Array | None = None

    @classmethod
    def checked(cls, values: Array, channel: Channel | None, states: Array) -> "Observations":
        kinds = places(states)
        channel = channel or Exact()
        if len(kinds) > 1 and not channel.is_noise:
            channel = ByColumn({})
        if not set(kinds) <= set(channel.kinds) or (len(kinds) > 1 and len(channel.kinds) < len(Kind)):
            raise InputError(f"{type(channel).__name__} doesn't suit a model of {' and '.join(kinds)}")
        channel.check(values, states)
        return cls(values, channel, states)

    def __len__(self) -> int:
        return len(self.values if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.states)

    @property
    def total(self) -> int:
        """How many times rows were seen."""
        return (
            len(self)
            if self.counts is None
            else int(self.counts[slice(None) if self.rows is None else self.rows].sum())
        )

    def take(self, rows: Index) -> "Observations":
        """Nothing is copied."""
        return replace(self, rows=(np.arange(len(self)) if self.rows is None else self.rows)[rows])

    def of_columns(self, wanted: Array) -> "Observations":
        """Those that are true in `wanted`."""
        if wanted.all():
            return self
        channel = self.channel.of_columns(np.flatnonzero(wanted), len(wanted))
        return replace(self, values=self.values[:, wanted], channel=channel, states=self.states[wanted])

    def loaded(self, rows: Index = slice(None)) -> "Observations":
        """These rows alone, in memory."""
        rows = rows if self.rows is None else self.rows[rows]
        counts = None if self.counts is None else self.counts[rows]
        return Observations(np.asarray(self.values[rows]), self.channel.of_rows(rows), self.states, counts)

    def repeated(self, most: int | None = None, stream: Stream | None = None) -> "Observations":
        """With each row as many times as it was seen, or with `most` of those repeats at random."""
        counts = self.counts
        if counts is None:
            return self
        if most is not None and stream is not None and counts.sum() > most:
            counts = stream.generator().multivariate_hypergeometric(counts, most)
        return replace(self, counts=None, rows=np.repeat(np.arange(len(counts), dtype=np.int32), counts))

    def tilt(self, rows: Index = slice(None)) -> Tilt:
        own = self.loaded(rows)
        return own.channel.tilt(own.values, self.states)

    def fences(self) -> Fences | None:
        """Around the real columns' values, as their tilts have them."""
        if self.states.all():
            return None
        ends = []
        for part in blocks(len(self), 2**20 // len(self.states)):
            reals = self.tilt(part).reals
            values = np.where(
                reals.seen & (True if self.counts is None else self.counts[part, None] > 0), reals.observed, np.nan
            )
            ends += [np.fmin.reduce(values), np.fmax.reduce(values)]
        return Fences.around(np.fmin.reduce(ends), np.fmax.reduce(ends), self.total)

    def redrawn(self, draw: Callable[[Tilt, Stream], Array], count: int, stream: Stream) -> Iterator[Tilt]:
        """`count` tilts from a Gibbs chain in which `draw` gives clean rows, or the channel's one tilt."""
        own = self.loaded()
        tilt = own.tilt()
        if not self.channel.redraws:
            yield tilt
            return
        for step in range(BURN_IN + count - 1):
            tilt = own.channel.redraw(
                own.values, self.states, draw(tilt, stream[step]), stream[step]["tilt"].generator()
            )
            if step >= BURN_IN - 1:
                yield tilt


def training_rows(X: Any, noise: Any, kind: Kind | None = None) -> tuple[Rows, Columns]:
    """The rows, and their kinds: `kind`, or else what the noise suits, or else what the values show."""
    channel = as_channel(noise)
    mixed = channel is not None and len(channel.kinds) == len(Kind) and channel.axes
    rows, states = _by_column(X, channel) if mixed else (read_rows(X), None)
    if not has_values(rows.values):
        raise InputError("every cell of the data is blank")
    if states is None:
        kind = kind or (channel.kinds[0] if channel else Kind.REALS if first_non_bit(rows.values) else Kind.BITS)
        states = states_of(kind, rows.values.shape[1])
    return rows, Columns(rows.row_shape, states, rows.names, rows.categories)


def _by_column(X: Any, noise: Any) -> tuple[Rows, Array]:
    """Text is categories, and so is any column but of 0 and 1 that has flips."""
    if not is_frame(X):
        raise InputError("a noise for each column takes a data frame")
    channels, categories = noise.aligned([str(label) for label in X.columns], X.index).channels, {}
    for place, (_, column) in enumerate(X.items()):
        flipped = (
            place in channels
            and channels[place].kinds[0] is not Kind.REALS
            and Kind.CATEGORIES in channels[place].kinds
        )
        if not holds_numbers(column) or (flipped and not column.dropna().isin((0, 1)).all()):
            categories[place] = categories_of(column)
    rows = read_rows(X, categories)
    bits = np.all([((block == 0) | (block == 1) | (block != block)).all(axis=0) for _, block in scan(rows.values)], 0)
    for place, channel in channels.items():
        bits[place] = channel.kinds[0] is Kind.BITS
    return rows, np.array([len(categories[at]) if at in categories else 2 * bit for at, bit in enumerate(bits)])
