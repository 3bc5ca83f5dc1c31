"""A data set as priors and the loops see it: observed values, and the channel that they came through."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.arrays import Array, Index, blocks
from debolt.channels import ByColumn, Channel, Exact
from debolt.columns import places
from debolt.errors import InputError
from debolt.priors.recoded import Code
from debolt.priors.tails import Fences
from debolt.randomness import Stream
from debolt.tilt import Tilt


@dataclass(frozen=True)
class Observations:
    """values: (rows, columns), left in their own type and place. counts: how many times each was seen.

    rows: which of the values it stands for, if not all. They may repeat.
    code: what turns the channel's tilt into one for other columns, if anything does. `states` are then of those.
    """

    values: Array
    channel: Channel
    states: Array
    counts: Array | None = None
    rows: Array | None = None
    code: Code | None = None

    @classmethod
    def checked(cls, values: Array, channel: Channel | None, states: Array) -> "Observations":
        kinds = places(states)
        channel = channel or Exact()
        if not set(kinds) <= set(channel.kinds):
            raise InputError(f"{type(channel).__name__} doesn't suit a model of {' and '.join(kinds)}")
        if len(kinds) > 1:
            channel = ByColumn(channel.groups(len(states)))
        channel.check(values, states)
        return cls(values, channel, states)

    def __len__(self) -> int:
        return len(self.values if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.states)

    @property
    def width(self) -> int:
        """The numbers in a row's tilt."""
        return int(np.where(self.states > 2, self.states.max(), 1).sum())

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
        return Observations(
            np.asarray(self.values[rows]), self.channel.of_rows(rows), self.states, counts, code=self.code
        )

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
        if self.code is None:
            return own.channel.tilt(own.values, self.states)
        return self.code.tilt(own.channel.tilt(own.values, self.code.outer_states))

    def recoded(self, code: Code | None) -> "Observations":
        return self if code is None else replace(self, states=code.inner_states, code=code)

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
