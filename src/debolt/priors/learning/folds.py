"""Cross-validation: which rows are held out together, and whether one prior is really ahead of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from debolt.core.observations import Observations
from debolt.core.queries import likelihood
from debolt.runtime import progress
from debolt.runtime.arrays import Array, distinct_rows
from debolt.runtime.randomness import Stream

_MOST_ROWS = 30_000
_MOST_CELLS = 5_000_000
_ENOUGH_HELD_OUT = 600


@dataclass(frozen=True)
class Folds:
    """rows: the ones used, at most a few tens of thousands. of_row: each one's fold.

    scored: the first few folds, which are enough to compare priors by. originals: false for a copy, which is left out.
    """

    data: Observations
    rows: Array
    of_row: Array
    originals: Array
    count: int
    scored: int

    @classmethod
    def of(cls, data: Observations, stream: Stream) -> Self:
        """Noise on reals never repeats, so a row that does is a copy. Other rows may repeat by chance."""
        generator, most = stream.generator(), int(np.clip(_MOST_CELLS // data.shape[1], 2000, _MOST_ROWS))
        rows = np.sort(generator.choice(len(data), most, replace=False)) if len(data) > most else np.arange(len(data))
        first = which = np.arange(len(rows))
        values = data.loaded(rows).values
        if (
            data.channel.is_noise
            and not data.code
            and np.sum(values[:, data.kinds.is_continuous] % 1 > 0, axis=1).mean() >= 1
        ):
            first, which = distinct_rows(values)
            which = first.argsort().argsort()[which]  # in the rows' own order, so that their units make no difference
        count = min(10 if len(first) <= 200 else 5, len(first))
        scored = min(count, -(-_ENOUGH_HELD_OUT * count // len(first)))
        of_row = (generator.permutation(len(first)) % count)[which]
        return cls(data, rows, of_row, np.isin(np.arange(len(rows)), first), count, scored)

    def training(self, fold: int) -> Observations:
        return self.data.take(self.rows[(self.of_row != fold) & self.originals])

    @property
    def whole(self) -> Observations:
        """All the data, without the copies that were found."""
        return self.without_copies(self.data)

    def without_copies(self, data: Observations) -> Observations:
        """Leave the copies out of these same rows. Rows that come with counts are taken at their word."""
        if self.originals.all() or data.counts is not None:
            return data
        return data.take(np.delete(np.arange(len(data)), self.rows[~self.originals]))

    @property
    def used(self) -> Observations:
        """The rows of all the folds."""
        return self.data.take(self.rows[self.originals])

    def held_out(self, fold: int) -> Array:
        """Row numbers."""
        return self.rows[(self.of_row == fold) & self.originals]

    def scores(self, priors: Sequence[Any], stream: Stream, effort: float = 1.0) -> Array:
        """The log-likelihood of each row of the first folds, under that fold's prior."""
        with progress.hidden():
            parts = [
                likelihood(own, self.data.take(self.held_out(at)), stream, effort) for at, own in enumerate(priors)
            ]
        return np.concatenate([part.rows for part in parts])


def lead(scores: Array, others: Array) -> tuple[float, float]:
    """The mean gain a row, and its standard error. The wildest rows count as no more than wild."""
    gains = scores[: len(others)] - others[: len(scores)]
    low, high = np.quantile(gains, [0.05, 0.95])
    reach = max(3 * (high - low), 10.0)
    gains = gains.clip(low - reach, high + reach)
    return float(gains.mean()), float(gains.std() / np.sqrt(max(len(gains) - 1, 1)))


def is_ahead(scores: Array, others: Array, errors: float = 1.0) -> bool:
    """By this many standard errors. A couple of nats over all the rows is no evidence, however evenly it is spread."""
    gain, error = lead(scores, others)
    return gain > errors * np.hypot(error, 2 / min(len(scores), len(others))) + 1e-9
