"""Heavy tails for any prior of reals: a cell that it can't explain is set aside, and taken to be as it was seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from debolt.core.prior import LogPartition
from debolt.core.privacy import FEWEST_ROWS, inner_rank
from debolt.core.tilt import ContinuousTilt, Moments, Tilt, moments_by_group
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_RANGES = 2  # A fence is this many of a column's ranges outside it, and this many of a cell's error bars beyond that.
_ERROR_BARS = 6
_SHORT_COLUMN = 60  # A few rows say little of a column's range, so this number over theirs is added to the ranges.
_STEPS_A_RANGE = 4  # A column's ends are rounded to a grid with from this many steps between them to twice as many.
_TAIL_WIDTH = 3.0  # of the Cauchy law of an outlier's residual, in standard deviations
_ROUNDS = 4


@dataclass(frozen=True)
class Bulk:
    """The range of each real column without its four lowest and four highest values, rounded outward.

    No one row can move it far, or be read from it. `counts` are each column's values. An empty column's ends are NaN.
    """

    low: Array
    high: Array
    counts: Array

    @classmethod
    def of(cls, batches: Iterable[Array]) -> Self:
        """Find it from batches of (rows, columns) values, in which NaN marks a missing value."""
        lowest = []
        negated_highest = []
        batch_counts = []
        for values in batches:
            lowest.append(_smallest(values))
            negated_highest.append(_smallest(-values))
            batch_counts.append(np.count_nonzero(~np.isnan(values), axis=0))
        counts = np.sum(batch_counts, axis=0)
        places = inner_rank(counts) - 1, np.arange(len(counts))
        low = np.sort(np.vstack(lowest), axis=0)[places]
        high = -np.sort(np.vstack(negated_highest), axis=0)[places]

        # Where the ends are equal, the value is that of nearly every row, and it has to stay exact.
        varies = high > low
        step = 2 ** np.floor(np.log2((high - low)[varies] / _STEPS_A_RANGE))
        low[varies] = step * np.floor(low[varies] / step)
        high[varies] = step * np.ceil(high[varies] / step)
        return cls(low, high, counts)

    def screen(self, tilt: Tilt) -> Tilt:
        """Winsorise a whole tilt's continuous cells."""
        return tilt.replaced(self.winsorised(tilt.continuous))

    def winsorised(self, tilt: ContinuousTilt) -> ContinuousTilt:
        """Return the tilt with each cell that is past its fence moved to the nearer end of this range."""
        beyond = Fences.around(self, 0).beyond(tilt) > 0
        if not beyond.any():
            return tilt
        observed = np.where(beyond, tilt.observed.clip(self.low, self.high), tilt.observed)
        return replace(tilt, observed=observed, likelihoods=tilt.without(beyond).likelihoods)


def _smallest(values: Array) -> Array:
    """Return each column's few smallest values. NaN counts as the largest."""
    if len(values) <= FEWEST_ROWS:
        return values
    columns = np.array(values.T, order="C")
    columns.partition(FEWEST_ROWS - 1, axis=1)
    return columns[:, :FEWEST_ROWS].T.copy()


@dataclass(frozen=True)
class Fences:
    """For each real column: the values between which the prior is believed, and the width of a Cauchy law beyond them.

    log_share: of the cells that fall beyond.
    """

    low: Array
    high: Array
    width: Array
    log_share: Array

    @classmethod
    def around(cls, bulk: Bulk, rows: int) -> Self:
        """From the training rows' bulk. A constant column gets the usual range of the others for its width."""
        reach = np.nan_to_num(bulk.high - bulk.low)
        usual = np.median(reach[reach > 0]) if reach.any() else 1.0
        width = np.where(reach > 0, reach, np.maximum(usual, np.nan_to_num(np.abs(bulk.low))))
        margin = reach * (_RANGES + _SHORT_COLUMN / np.maximum(bulk.counts, 1))
        low = np.nan_to_num(bulk.low - margin, nan=-1e300)
        high = np.nan_to_num(bulk.high + margin, nan=1e300)
        return cls(low, high, width, np.array([-np.log(rows + 2.0)]))

    def beyond(self, tilt: ContinuousTilt) -> Array:
        """How far each cell is past its fence, or zero."""
        excess = np.maximum(self.low - tilt.observed, tilt.observed - self.high)
        slack = _ERROR_BARS * np.sqrt(tilt.cell_variance) + 1e-6 * self.width
        return np.where(tilt.seen & (excess > slack), excess, 0)


@dataclass(frozen=True)
class HeavyTailed(Wrapper):
    """outliers: the share of noisy cells whose clean value has nothing to do with the rest of its row."""

    fences: Fences | None
    outliers: float = 0.0

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        if self.fences is None:
            return self.prior.log_tilted_partition(tilt, stream, effort)
        excess, width = self.fences.beyond(tilt.continuous), self.fences.width
        tails = self.fences.log_share - np.log(np.pi * width) - 2 * np.log(np.hypot(1, excess / width))
        return self.prior.log_tilted_partition(_without(tilt, excess > 0), stream, effort) + (tails * (excess > 0)).sum(
            1
        )

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        aside, reals = self._fenced(tilt), self.prior.kinds.is_continuous
        draws = self.prior.sample_posterior(_without(tilt, aside), stream, count)
        generator = stream["aside"].generator()
        for draw in draws if aside.any() else ():
            draw[:, reals] = np.where(
                aside, tilt.continuous.observed + tilt.continuous.noise(generator), draw[:, reals]
            )
        return draws

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        return moments_by_group(tilt, lambda group: self._moments(group, stream, with_variance))

    def _moments(self, tilt: Tilt, stream: Stream, with_variance: bool) -> Moments:
        aside, reals, cells = self._fenced(tilt), self.prior.kinds.is_continuous, tilt.continuous
        # Residuals are judged as Gaussian ones, so a noise with its own tails is left to those.
        seeking = self.outliers > 0 and not cells.likelihoods
        moments = self.prior.posterior(_without(tilt, aside), stream, with_variance or seeking)
        if not (seeking or aside.any()):
            return moments
        belief = aside * 1.0
        for attempt in range(_ROUNDS * seeking):
            squares = np.where(aside, 0, residual_squares(cells, moments.of_columns(reals, self.prior.kinds)))
            belief = np.where(aside, belief, outlier_probability(squares, self.outliers) * cells.seen * ~cells.exact)
            # An outlier drags the rest of its row along, so only the worst are set aside at once.
            found = ~aside & (belief > 0.5) & (squares >= squares.max(axis=1, keepdims=True) / 2)
            if attempt == _ROUNDS - 1 or not len(rows := np.flatnonzero(found.any(axis=1))):
                break
            aside = aside | found
            again = self.prior.posterior(_without(tilt.take(rows), aside[rows]), stream[attempt], True)
            for name, own in vars(again).items():
                if own is not None:
                    getattr(moments, name)[rows] = own
        belief[aside] = 1
        mean, variance, gap = moments.mean.copy(), moments.variance, cells.observed - moments.mean[:, reals]
        mean[:, reals] = np.where(aside, cells.observed, mean[:, reals] + belief * gap)
        if variance is not None:
            variance = variance.copy()
            variance[:, reals] = (1 - belief) * (variance[:, reals] + belief * gap**2) + belief * cells.cell_variance
        return replace(moments, mean=mean, variance=variance)

    def _fenced(self, tilt: Tilt) -> Array:
        return np.zeros_like(tilt.continuous.seen) if self.fences is None else self.fences.beyond(tilt.continuous) > 0


def residual_squares(tilt: ContinuousTilt, posterior: Moments) -> Array:
    """How far each noisy cell is from what the rest of its row predicts, in squared standard deviations."""
    noise = tilt.cell_variance
    # Between two clusters the posterior is wider than the noise, and a large move is to be expected.
    expected = np.maximum(noise - posterior.variance, np.asarray(posterior.variance) / 2) + 1e-300
    with np.errstate(over="ignore"):
        return np.where(tilt.seen & ~tilt.exact, np.square(tilt.observed - posterior.mean) / expected, 0).clip(max=1e30)


def outlier_probability(squares: Array, share: float) -> Array:
    log_cauchy = -np.log(np.pi * _TAIL_WIDTH * (1 + squares / _TAIL_WIDTH**2))
    return expit(np.log(share / (1 - share)) + log_cauchy + (squares + np.log(2 * np.pi)) / 2)


def outlier_share(squares: Array) -> float:
    """By EM on the residuals of unseen rows, with a tenth of an outlier added."""
    share = 0.01
    for _ in range(20):
        share = min((outlier_probability(squares, share).sum() + 0.1) / (squares.size + 100), 0.5)
    return share


def _without(tilt: Tilt, cells: Array) -> Tilt:
    return tilt.replaced(tilt.continuous.without(cells)) if cells.any() else tilt
