"""A data set as priors and the loops see it: observed values, and the channel that they came through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debolt.channels import ByColumn, Channel, Exact
from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import FEWEST_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.codes.recoded import Code
from debolt.priors.tails import Bulk, Fences
from debolt.runtime.arrays import Array, Index, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

_CELLS_A_SCAN = 2**20


@dataclass(frozen=True)
class Observations:
    """values: (rows, columns), left in their own type and place. counts: how many times each was seen.

    rows: which of the values it stands for, if not all. They may repeat.
    code: what turns the channel's tilt into one for other columns, if anything does. `states` are then of those.
    bulk: where its tilts move the reals that are past their fences, if it is to be learnt from and has any.
    screened: whether it has been searched for those, so that its parts needn't be.
    """

    values: Array
    channel: Channel
    kinds: ColumnKinds
    counts: Array | None = None
    rows: Array | None = None
    code: Code | None = None
    bulk: Bulk | None = None
    screened: bool = False

    @classmethod
    def checked(cls, values: Array, channel: Channel | None, kinds: ColumnKinds) -> "Observations":
        channel = channel or Exact()
        if not kinds.present <= set(channel.kinds):
            raise InputError(f"{type(channel).__name__} doesn't suit a model of {' and '.join(kinds.groups)} columns")
        if len(kinds.present) > 1:
            channel = ByColumn(channel.groups(len(kinds)))
        channel.check(values, kinds)
        return cls(values, channel, kinds)

    def __len__(self) -> int:
        return len(self.values if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.kinds)

    @property
    def width(self) -> int:
        """The numbers in a row's tilt."""
        return int(np.where(self.kinds.is_categorical, self.kinds.max_categories, 1).sum())

    @property
    def total(self) -> int:
        """How many times rows were seen."""
        return (
            len(self)
            if self.counts is None
            else int(self.counts[slice(None) if self.rows is None else self.rows].sum())
        )

    @property
    def row_counts(self) -> Array:
        """How many times each of its rows was seen."""
        if self.counts is None:
            return np.ones(len(self), int)
        if self.rows is None:
            return self.counts
        return self.counts[self.rows]

    def take(self, rows: Index) -> "Observations":
        """Nothing is copied."""
        return replace(self, rows=(np.arange(len(self)) if self.rows is None else self.rows)[rows])

    def of_columns(self, wanted: Array) -> "Observations":
        """Those that are true in `wanted`. Some of the columns have to be `winsorised` anew."""
        if wanted.all():
            return self
        channel = self.channel.of_columns(np.flatnonzero(wanted), len(wanted))
        return Observations(self.values[:, wanted], channel, self.kinds[wanted], self.counts, self.rows, self.code)

    def loaded(self, rows: Index = slice(None)) -> "Observations":
        """These rows alone, in memory."""
        rows = rows if self.rows is None else self.rows[rows]
        counts = None if self.counts is None else self.counts[rows]
        values = np.asarray(self.values[rows])
        return replace(self, values=values, channel=self.channel.of_rows(rows), counts=counts, rows=None)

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
        if self.code is not None:
            return self.code.tilt(own.channel.tilt(own.values, self.code.outer_kinds))
        tilt = own.channel.tilt(own.values, self.kinds)
        if self.bulk is None:
            return tilt
        return tilt.replaced(self.bulk.winsorised(tilt.continuous))

    def recoded(self, code: Code | None) -> "Observations":
        return self if code is None else replace(self, kinds=code.inner_kinds, code=code)

    def fences(self) -> Fences | None:
        """Around the real columns' values, as their tilts have them."""
        if self.kinds.is_discrete.all():
            return None
        return Fences.around(Bulk.of(self._real_batches()), self.total)

    def winsorised(self) -> "Observations":
        """Return the rows to learn from: a real that is past its fence is left to the tails, and counts as ordinary."""
        if self.kinds.is_discrete.all() or self.screened:
            return self
        extremes = []

        def noting_extremes() -> Iterator[Array]:
            for values in self._real_batches():
                extremes.extend([np.fmin.reduce(values), np.fmax.reduce(values)])
                yield values

        bulk = Bulk.of(noting_extremes())
        fences = Fences.around(bulk, self.total)
        if np.any(extremes < fences.low) or np.any(extremes > fences.high):
            return replace(self, bulk=bulk, screened=True)
        return replace(self, screened=True)

    def first_copies(self) -> Array:
        """Return the place of each row's first copy, which is its own unless it repeats an earlier row.

        Noise on reals never repeats, so such rows are one person. Other rows that are equal are different people.
        """
        if not self.never_repeats:
            return np.arange(len(self))
        multipliers = Stream(0).keys(self.shape[1]) | np.uint64(1)
        hashes = []
        for part in blocks(len(self), _CELLS_A_SCAN // self.shape[1]):
            values = self.loaded(part).values.astype(np.float64)
            words = np.where(np.isnan(values), np.inf, values).view(np.uint64)
            hashes.append((words ^ (words >> np.uint64(32))) @ multipliers)
        _, first, which = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
        return first[which]

    def originals(self) -> Array:
        """Return the places of the rows that aren't copies of earlier ones."""
        return np.flatnonzero(self.first_copies() == np.arange(len(self)))

    @cached_property
    def never_repeats(self) -> bool:
        """Whether the rows are noisy, and most have a real that isn't whole."""
        if self.kinds.is_discrete.all() or not self.channel.is_noise:
            return False
        spread_out = slice(None, None, -(-len(self) * self.shape[1] * 16 // _CELLS_A_SCAN))
        reals = self.loaded(spread_out).values[:, self.kinds.is_continuous]
        return bool(np.mean(np.any(reals % 1 > 0, axis=1)) > 0.5)

    def _real_batches(self) -> Iterator[Array]:
        """Yield the reals of each person, with NaN where they are missing. Only the first few of a count are given."""
        people = self
        most_repeats = FEWEST_ROWS
        if self.counts is not None:
            people = self.take(np.flatnonzero(self.row_counts))
        if people.never_repeats:
            people = people.take(people.originals())
            most_repeats = 1
        for part in blocks(len(people), _CELLS_A_SCAN // self.shape[1]):
            batch = people.loaded(part)
            reals = batch.tilt().continuous
            values = np.where(reals.seen, reals.observed, np.nan)
            if batch.counts is not None:
                values = np.repeat(values, np.minimum(batch.counts, most_repeats), axis=0)
            yield values
