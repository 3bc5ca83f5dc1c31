"""Heavy tails for any prior of continuous columns: an outlier is set aside, and taken to be as it was observed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from debolt.core.factors import ContinuousTilt
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition, Prior
from debolt.core.privacy import MIN_ROWS, inner_rank
from debolt.core.tilt import Tilt, moments_by_group
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.randomness import Stream

_RANGES = 2  # An outlier bound is this many of a column's ranges outside it, to leave room for a skewed column's tail.
_ERROR_BARS = 6  # A cell must pass the bound by this many of its standard deviations, which noise all but never does.
_SHORT_COLUMN = 60  # A few rows say little of a column's range, so this number over theirs is added to the ranges.
_STEPS_A_RANGE = 4  # A column's ends are rounded to a grid with from this many steps between them to twice as many.
_DECISIVE_EVIDENCE = 3.0  # in nats. Under a noise whose tails are as long as an outlier's, no cell has this much.
_TAIL_WIDTH = 3.0  # standard deviations. It is the scale of an outlier's Cauchy residual, wide of the ordinary ones.
_ROUNDS = 4  # of the search for outliers in a row. Each costs a posterior, and can find those that the last one masked.
_EM_STEPS = 20  # Outliers stand well apart from other cells, so EM for their share settles quickly.


@dataclass(frozen=True)
class Bulk:
    """The range of each continuous column without its four lowest and four highest values, rounded outward.

    No one row can move it far, or be read from it.

    Attributes
    ----------
    low, high : arrays of shape (continuous columns,)
        NaN for an empty column.
    counts : array of shape (continuous columns,)
        How many values each column has.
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
        """Return the tilt with each cell that is past its outlier bound moved to the nearer end of this range."""
        beyond = OutlierBounds.around(self, 0).beyond(tilt) > 0
        if not beyond.any():
            return tilt
        observed = np.where(beyond, tilt.observed.clip(self.low, self.high), tilt.observed)
        return replace(tilt, observed=observed, likelihoods=tilt.without(beyond).likelihoods)


def _smallest(values: Array) -> Array:
    """Return each column's few smallest values. NaN counts as the largest."""
    if len(values) <= MIN_ROWS:
        return values
    columns = np.array(values.T, order="C")
    columns.partition(MIN_ROWS - 1, axis=1)
    return columns[:, :MIN_ROWS].T.copy()


@dataclass(frozen=True)
class OutlierBounds:
    """Outlier bounds: the values between which the prior is believed, and a Cauchy tail beyond them.

    Attributes
    ----------
    low, high : arrays of shape (continuous columns,)
    width : array of shape (continuous columns,)
        The scale of the tail.
    log_share : array of shape (1,)
        The log of the probability that a cell falls beyond them.
    """

    low: Array
    high: Array
    width: Array
    log_share: Array

    @classmethod
    def around(cls, bulk: Bulk, n_rows: int) -> Self:
        """Set them around the bulk of `n_rows` training rows.

        A constant column's tail is as wide as its value, or as the other columns' median range if that is more.
        """
        ranges = np.nan_to_num(bulk.high - bulk.low)
        usual_range = 1.0
        if ranges.any():
            usual_range = np.median(ranges[ranges > 0])
        width = np.where(ranges > 0, ranges, np.maximum(usual_range, np.nan_to_num(np.abs(bulk.low))))
        margin = ranges * (_RANGES + _SHORT_COLUMN / np.maximum(bulk.counts, 1))
        low = np.nan_to_num(bulk.low - margin, nan=-1e300)
        high = np.nan_to_num(bulk.high + margin, nan=1e300)
        log_share = -np.log(n_rows + 2.0)  # Laplace's rule of succession, for what no row has done.
        return cls(low, high, width, np.array([log_share]))

    def beyond(self, tilt: ContinuousTilt) -> Array:
        """Give how far each cell is past its bound, or zero if its noise or rounding could explain that."""
        excess = np.maximum(self.low - tilt.observed, tilt.observed - self.high)
        slack = _ERROR_BARS * np.sqrt(tilt.cell_variance) + 1e-6 * self.width
        return np.where(tilt.seen & (excess > slack), excess, 0)

    def log_tail_density(self, excess: Array) -> Array:
        """Give the log density of cells that are this far past their bounds."""
        return self.log_share - np.log(np.pi * self.width) - 2 * np.log(np.hypot(1, excess / self.width))


@dataclass(frozen=True)
class HeavyTailed(Wrapper):
    """A prior that treats outliers as missing values, so that they neither move nor drag the rest of their row.

    Attributes
    ----------
    prior : Prior
    outlier_bounds : OutlierBounds or None
        A cell beyond these is an outlier, whatever the rest of its row holds.
    outliers : float
        The share of noisy cells whose clean value has nothing to do with the rest of its row. If it is above zero,
        `posterior` looks for them by their residuals.
    """

    outlier_bounds: OutlierBounds | None
    outliers: float = 0.0

    @classmethod
    def around(cls, prior: Prior, outliers: float) -> Self:
        """Give any prior this share of outliers. One that has outlier bounds keeps them."""
        if isinstance(prior, cls):
            return replace(prior, outliers=outliers)
        return cls(prior, None, outliers)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Score the cells that are beyond the bounds by the Cauchy tail, and the others by the inner prior."""
        if self.outlier_bounds is None:
            return self.prior.log_tilted_partition(tilt, stream, effort)
        excess = self.outlier_bounds.beyond(tilt.continuous)
        is_beyond = excess > 0
        of_tails = (self.outlier_bounds.log_tail_density(excess) * is_beyond).sum(axis=1)
        return self.prior.log_tilted_partition(_without(tilt, is_beyond), stream, effort) + of_tails

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw the cells that are beyond the bounds from their noise alone, and the others from the inner prior."""
        is_beyond = self._is_beyond_bounds(tilt)
        draws = self.prior.sample_posterior(_without(tilt, is_beyond), stream, count)
        if not is_beyond.any():
            return draws
        is_continuous = self.kinds.is_continuous
        generator = stream["aside"].generator()
        for draw in draws:
            from_noise = tilt.continuous.observed + tilt.continuous.noise(generator)
            draw[:, is_continuous] = np.where(is_beyond, from_noise, draw[:, is_continuous])
        return draws

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Mix each cell's moments under the inner prior with its observed value, as far as it may be an outlier."""
        return moments_by_group(tilt, lambda group: self._group_posterior(group, stream, with_variance))

    def _group_posterior(self, tilt: Tilt, stream: Stream, with_variance: bool) -> Moments:
        is_aside = self._is_beyond_bounds(tilt)
        is_searching = self.outliers > 0
        moments = self.prior.posterior(_without(tilt, is_aside), stream, with_variance or is_searching)
        if is_searching:
            is_aside, probability = self._search(tilt, stream, moments, is_aside)
        elif is_aside.any():
            probability = is_aside.astype(np.float64)
        else:
            return moments
        return self._mixed_with_observed(moments, tilt.continuous, is_aside, probability)

    def _search(self, tilt: Tilt, stream: Stream, moments: Moments, is_aside: Array) -> tuple[Array, Array]:
        """Set aside the cells with the largest residuals, in rounds, and update their rows' `moments` in place.

        It gives a mask of all the cells set aside, and each cell's probability of being an outlier.
        """
        cells = tilt.continuous
        for round_number in range(_ROUNDS):
            continuous_moments = moments.of_columns(self.kinds.is_continuous, self.kinds)
            squares = np.where(is_aside, 0, residual_squares(cells, continuous_moments))
            evidence = outlier_evidence(squares, cells, continuous_moments)
            probability = outlier_probability(evidence, self.outliers)
            probability *= cells.seen & ~cells.exact
            probability[is_aside] = 1
            # An outlier drags the rest of its row along, so only the worst are set aside at once.
            is_among_worst = squares >= squares.max(axis=1, keepdims=True) / 2
            is_new = ~is_aside & (probability > 0.5) & is_among_worst
            rows = np.flatnonzero(is_new.any(axis=1))
            if round_number == _ROUNDS - 1 or not len(rows):
                break
            is_aside = is_aside | is_new
            row_tilt = _without(tilt.take(rows), is_aside[rows])
            _overwrite_rows(moments, rows, self.prior.posterior(row_tilt, stream[round_number], True))
        return is_aside, probability

    def _mixed_with_observed(
        self, moments: Moments, cells: ContinuousTilt, is_aside: Array, probability: Array
    ) -> Moments:
        """Give the moments of a mixture: the observed value and its noise with this `probability`, else `moments`."""
        is_continuous = self.kinds.is_continuous
        gap = cells.observed - moments.mean[:, is_continuous]
        mean = moments.mean.copy()
        mean[:, is_continuous] = np.where(is_aside, cells.observed, mean[:, is_continuous] + probability * gap)
        if moments.variance is None:
            return replace(moments, mean=mean)
        variance = moments.variance.copy()
        from_prior = (1 - probability) * (variance[:, is_continuous] + probability * gap**2)
        variance[:, is_continuous] = from_prior + probability * cells.cell_variance
        return replace(moments, mean=mean, variance=variance)

    def _is_beyond_bounds(self, tilt: Tilt) -> Array:
        if self.outlier_bounds is None:
            return np.zeros_like(tilt.continuous.seen)
        return self.outlier_bounds.beyond(tilt.continuous) > 0


def residual_squares(tilt: ContinuousTilt, posterior: Moments) -> Array:
    """Give each noisy cell's squared distance from what the rest of its row predicts, in standard deviations."""
    posterior_variance = np.asarray(posterior.variance)
    # Between two clusters the posterior is wider than the noise, and a large move is to be expected.
    expected = np.maximum(tilt.cell_variance - posterior_variance, posterior_variance / 2) + 1e-300
    with np.errstate(over="ignore"):
        squares = np.square(tilt.observed - posterior.mean) / expected
    return np.where(tilt.seen & ~tilt.exact, squares, 0).clip(max=1e30)


def residual_evidence(squares: Array) -> Array:
    """Give the log Bayes factor for each squared residual's being Cauchy, as an outlier's is, and not normal."""
    log_cauchy = -np.log(np.pi * _TAIL_WIDTH * (1 + squares / _TAIL_WIDTH**2))
    log_normal = -(squares + np.log(2 * np.pi)) / 2
    return log_cauchy - log_normal


def outlier_evidence(squares: Array, tilt: ContinuousTilt, posterior: Moments) -> Array:
    """Give each cell's `residual_evidence`, less what the long tails of a noise that isn't Gaussian would explain."""
    evidence = residual_evidence(squares)
    if not tilt.likelihoods:
        return evidence
    deviances = _deviances(tilt, posterior)
    evidence -= np.fmax(squares - deviances, 0) / 2
    return np.where((evidence > _DECISIVE_EVIDENCE) | np.isnan(deviances), evidence, -np.inf)


def _deviances(tilt: ContinuousTilt, posterior: Moments) -> Array:
    """Give twice the log-likelihood that each cell loses by its posterior's move. It is NaN where that is Gaussian."""
    variance = np.maximum(np.asarray(posterior.variance), TINY)
    moved = np.array([posterior.mean, variance])
    unmoved = np.array([tilt.observed, variance])
    return 2 * (tilt.tilted_moments(unmoved, unmoved)[0] - tilt.tilted_moments(moved, moved)[0])


def outlier_probability(evidence: Array, share: float) -> Array:
    """Give the probability that each cell with this evidence is an outlier, where this `share` of them are."""
    return expit(np.log(share / (1 - share)) + evidence)


def outlier_share(evidence: Array) -> float:
    """Estimate the share of outliers by EM, from the evidence of held-out cells.

    A hundred cells with a tenth of an outlier among them are added, so that it is never zero.
    """
    share = 0.01
    for _ in range(_EM_STEPS):
        n_outliers = outlier_probability(evidence, share).sum()
        share = min((n_outliers + 0.1) / (evidence.size + 100), 0.5)
    return share


def _without(tilt: Tilt, cells: Array) -> Tilt:
    """Give the tilt with these continuous cells missing."""
    if not cells.any():
        return tilt
    return tilt.replaced(tilt.continuous.without(cells))


def _overwrite_rows(moments: Moments, rows: Array, new: Moments) -> None:
    for name, values in vars(new).items():
        if values is not None:
            getattr(moments, name)[rows] = values
