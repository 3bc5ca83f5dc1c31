"""Cross-validation: which rows are held out together, and whether one prior is really ahead of another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.queries import likelihood
from debolt.priors.learning import screening
from debolt.priors.learning.splitting import assign_folds
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

# Every candidate is fitted to several folds, so large data is sampled. More rows would sharpen a comparison, and slow
# it. The limit on cells never takes the sample below _MIN_SAMPLE rows.
_MAX_ROWS = 30_000
_MAX_CELLS = 5_000_000
_MIN_SAMPLE = 2000
ENOUGH_HELD_OUT = 600  # Folds are scored until they hold this many rows. Each further one costs a fit.
_FEW_ROWS = 200  # Up to this many get ten folds and not five, so that each fit loses fewer of them.
_MIN_WINSOR_MARGIN = 10.0  # In nats. However alike most rows' gains are, one within this of them isn't an outlier.
_NEGLIGIBLE_GAIN = 2  # In nats over all the rows. It is no evidence, however evenly it is spread.


@dataclass(frozen=True)
class Folds:
    """A split of rows for k-fold cross-validation, in which the copies of a row share a fold and count once.

    Attributes
    ----------
    data : Observations
    rows : array
        The row numbers that are used: all, or a sample of a few tens of thousands.
    of_row : array
        The fold of each of those.
    originals : array of bool
        For each of those, false if it is a copy, which is left out.
    count : int
        The number of folds.
    scored : int
        How many of the first folds are enough to compare priors by.
    """

    data: Observations
    rows: Array
    of_row: Array
    originals: Array
    count: int
    scored: int

    @classmethod
    def of(cls, data: Observations, stream: Stream) -> Self:
        """Split these rows at random."""
        generator = stream.generator()
        rows = _sample_rows(data, generator)
        first_copies = _first_copies(data.loaded(rows))
        original_rows, original_of_row = np.unique(first_copies, return_inverse=True)
        n_originals = len(original_rows)

        n_folds = min(10 if n_originals <= _FEW_ROWS else 5, n_originals)
        n_scored = min(n_folds, math.ceil(ENOUGH_HELD_OUT * n_folds / n_originals))
        fold_of_row = assign_folds(n_originals, n_folds, generator)[original_of_row]
        is_original = first_copies == np.arange(len(rows))
        return cls(data, rows, fold_of_row, is_original, n_folds, n_scored)

    def training(self, fold: int, max_rows: int = _MAX_ROWS) -> Observations:
        """Give the rows of all the other folds, or `max_rows` of them at random."""
        rows = self.rows[(self.of_row != fold) & self.originals]
        if len(rows) > max_rows:
            rows = np.sort(np.random.default_rng(fold).permutation(rows)[:max_rows])
        return self.data.take(rows)

    def holding(self, n_rows: int) -> int:
        """Say how many of the scored folds it takes to hold this many rows, but no fewer than two of them."""
        return min(self.scored, max(math.ceil(n_rows * self.count / self.originals.sum()), 2))

    def held_out(self, fold: int) -> Array:
        """Give the row numbers of this fold."""
        return self.rows[(self.of_row == fold) & self.originals]

    @property
    def used(self) -> Observations:
        """The rows of all the folds."""
        return self.data.take(self.rows[self.originals])

    @property
    def whole(self) -> Observations:
        """All the data, without the copies that were found."""
        return self.without_copies(self.data)

    def without_copies(self, data: Observations) -> Observations:
        """Leave the copies out of these same rows. Rows that come with counts are taken at their word."""
        if self.originals.all() or data.counts is not None:
            return data
        return data.take(np.delete(np.arange(len(data)), self.rows[~self.originals]))

    def scores(self, priors: Sequence[Prior], stream: Stream, effort: float = 1.0) -> Array:
        """Give the log-likelihood of each row of the first folds, under the prior that was fitted without its fold."""
        scores = []
        with progress.hidden():
            for fold, prior in enumerate(priors):
                held_out = self.data.take(self.held_out(fold))
                scores.append(likelihood(prior, held_out, stream, effort).rows)
        return np.concatenate(scores)


def lead(scores: Array, others: Array) -> tuple[float, float]:
    """Give the mean gain a row of `scores` over `others`, and its standard error.

    The gains are winsorised, so that one outlier can't decide a comparison.
    """
    n_rows = min(len(scores), len(others))
    gains = scores[:n_rows] - others[:n_rows]
    low, high = np.quantile(gains, [0.05, 0.95])
    margin = max(3 * (high - low), _MIN_WINSOR_MARGIN)
    gains = gains.clip(low - margin, high + margin)
    return float(gains.mean()), float(gains.std() / np.sqrt(max(n_rows - 1, 1)))


def is_ahead(scores: Array, others: Array, errors: float = 1.0) -> bool:
    """Tell whether `scores` lead `others` by this many standard errors."""
    gain, standard_error = lead(scores, others)
    negligible = _NEGLIGIBLE_GAIN / min(len(scores), len(others))
    return gain > errors * np.hypot(standard_error, negligible) + 1e-9


def _sample_rows(data: Observations, generator: np.random.Generator) -> Array:
    """Give the row numbers to make folds of, in order."""
    max_rows = int(np.clip(_MAX_CELLS // data.shape[1], _MIN_SAMPLE, _MAX_ROWS))
    if len(data) <= max_rows:
        return np.arange(len(data))
    return np.sort(generator.choice(len(data), max_rows, replace=False))


def _first_copies(sample: Observations) -> Array:
    """Give the position of each row's first copy, for rows that are in memory.

    A copy is dropped from the fit, so none is looked for unless rows average a value that isn't whole. With less, as
    in one rounded column, different rows are often equal.
    """
    if sample.code is None:
        has_fraction = sample.values[:, sample.kinds.is_continuous] % 1 > 0
        if has_fraction.sum() >= len(sample):
            return screening.first_copies(sample)
    return np.arange(len(sample))
