"""A noise's rate and its interval, by profile likelihood, and whether the data can tell it from zero.

A *surprise* is a cell that differs from its prediction. Their share among the most confident rows bounds the rate from
above. Any noise could be the column's own randomness, so a lower bound takes an assumption: that such randomness fades
as the predictions grow confident.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import betaincinv, chdtri, xlogy

from debolt.channels.flip import Flip
from debolt.channels.learnt import LearntConfusion, LearntFlip
from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.core.schema import Label
from debolt.priors.stacking.predictions import Predictions
from debolt.selection.noise_likelihood import NoiseFit, NoiseModel

_CUTOFF = chdtri(1, 0.05) / 2  # nats below the greatest likelihood, at the ends of a 95% interval
_CUTOFF_FOR_A_PATTERN = chdtri(2, 0.05) / 2  # An uneven noise has a direction to choose, as well as a level.
_DECISIVE = 6.0  # nats. The scan of levels ends this far past the best, and chance never gives such a lead.
_MIN_TREE_GAIN = 2 * _DECISIVE  # The trees were themselves chosen for a gain on these rows, which flatters them.
# The levels that are scanned, as shares of the one that would leave nothing of the clean column.
_SCAN = (0.0, 0.01, 0.04, 0.1, 0.2, 0.3, 0.42, 0.55, 0.7, 0.9)
_PRECISION = 0.1  # of a rate's least standard error, to which levels are sought
_MISFIT = 0.1  # of the rate. A softmax has only roughly the right tails, and more rows don't shrink that error.

_PATTERN_STD = 1.5  # Two of these are a factor of 20, about that between common and rare confusions.
# Anyone may churn or default, for reasons that no column holds. A rare outcome's background rate looks like noise that
# goes one way, so up to these rates it is no evidence of any.
_BACKGROUND_RATES = (0.02, 0.05)
_NEARLY_CERTAIN = 0.9  # Below this mean confidence, categories that overlap can pass for an uneven noise.
# A category that is seen as itself less often isn't plainly the one behind its label. It is likelier to be a group of
# rows in which several categories occur.
_MIN_KEPT = 0.6
_HALF_LEFT = 0.5  # A noise that leaves less of the signal is hard to tell from weak predictors.


@dataclass(frozen=True)
class Levels:
    """A noise's likeliest level, and the ends of its 95% interval."""

    best: float
    low: float
    high: float


class Profile:
    """A model's best fit at each level of noise. Each is worked out once, starting from the nearest one."""

    def __init__(self, model: NoiseModel) -> None:
        self.model = model
        self.n_rows = len(model.predictions.codes)
        self.max_level = 1 - 1 / model.predictions.n_categories
        self._fits: dict[float, NoiseFit] = {}

    @classmethod
    def of(cls, predictions: Predictions, pattern_std: float = 0.0) -> Self:
        """Use the trees only if they fit decisively better. Otherwise they may have learnt the noise as signal."""
        linear = cls(NoiseModel.of(replace(predictions, trees=None), pattern_std))
        if predictions.trees is None:
            return linear
        boosted = cls(NoiseModel.of(predictions, pattern_std))
        if boosted.loss(boosted.best) < linear.loss(linear.best) - _MIN_TREE_GAIN:
            return boosted
        return linear

    def at(self, level: float) -> NoiseFit:
        """Give the best fit at a level."""
        if level not in self._fits:
            nearest = min(self._fits, key=lambda known: abs(known - level), default=level)
            self._fits[level] = self.model.fit(level, self._fits.get(nearest))
        return self._fits[level]

    def loss(self, level: float) -> float:
        """Give the loss of the best fit at a level."""
        return self.at(level).loss

    @cached_property
    def best(self) -> float:
        """The likeliest level."""
        levels: list[float] = []
        for share in _SCAN:
            levels.append(share * self.max_level)
            if self.loss(levels[-1]) > min(map(self.loss, levels)) + _DECISIVE:
                break
        place = int(np.argmin([self.loss(level) for level in levels]))
        bounds = (levels[max(place - 1, 0)], levels[min(place + 1, len(levels) - 1)])
        minimize_scalar(self.loss, bounds=bounds, options={"xatol": self._tolerance(bounds[1])})
        return min(self._fits, key=self.loss)

    @cached_property
    def levels(self) -> Levels:
        """The likeliest level, and the least and the greatest that a likelihood-ratio test accepts."""
        limit = self.loss(self.best) + _CUTOFF
        known = sorted(self._fits)
        accepted = np.flatnonzero([self.loss(level) <= limit for level in known])
        first = accepted[0]
        last = accepted[-1]
        low = self._crossing(known[max(first - 1, 0)], known[first], limit)
        high = self._crossing(known[last], known[min(last + 1, len(known) - 1)], limit)
        return Levels(self.best, low, high)

    @cached_property
    def loss_with_background(self) -> float:
        """The loss with no noise, but a background rate of a binary column's rarer value."""
        predictions = self.model.predictions
        if predictions.n_categories > 2:
            return np.inf
        is_commoner = np.eye(2)[predictions.shares.argmax()]
        model = NoiseModel(predictions, pattern_std=0.0, sources=is_commoner)
        return min(model.fit(rate, self.at(0.0)).loss for rate in _BACKGROUND_RATES)

    @cached_property
    def levels_if_determined(self) -> Levels | None:
        """The share of surprises, if the data fits a clean column that the others fully determine. Otherwise None.

        Where all rows are equally confident, the likelihood is flat from zero up to that share. But it would be a
        coincidence for the column's own randomness to be the same in all the rows of each category.
        """
        best = self.at(self.best)
        predictions = self.model.predictions
        n_categories = predictions.n_categories
        first_rate = float(np.mean(best.decisions != predictions.codes))
        if self.signal_left(first_rate) < _HALF_LEFT:
            return None
        # Under too little noise, the boundaries lean toward the categories that the noise feeds.
        predicted = np.eye(n_categories)[self.at(first_rate).decisions]
        pairs = predicted.T @ predictions.indicators  # Counts of (predicted, observed) categories.
        n_surprises = self.n_rows - pairs.trace()
        rate = n_surprises / self.n_rows
        if n_surprises < MIN_ROWS:
            return None
        if self.model.pattern_std:
            matrix = pairs / pairs.sum(axis=1, keepdims=True).clip(1)
            off_diagonal = pairs - np.diag(pairs.diagonal())
            by_chance = int(np.count_nonzero(off_diagonal)) / 2  # half a nat for each entry
        else:
            matrix = Flip(rate).confusion(ColumnKinds([n_categories]))[0]
            by_chance = 0.0
        loss = by_chance - xlogy(pairs, matrix).sum()
        counts = pairs.sum(axis=0)
        loss_without_predictors = -xlogy(counts, counts / self.n_rows).sum()
        if loss > min(best.loss + _CUTOFF, loss_without_predictors - _DECISIVE):
            return None
        low, high = betaincinv(n_surprises + 0.5, pairs.trace() + 0.5, [0.025, 0.975])  # Jeffreys's interval
        return Levels(float(rate), float(low), float(high))

    def signal_left(self, level: float) -> float:
        """Give the factor by which a level shrinks the column's relations with others."""
        return 1 - level / self.max_level

    def _crossing(self, lower: float, upper: float, limit: float) -> float:
        """Find the level between these two at which the loss equals `limit`."""
        if lower == upper:
            return lower
        return float(brentq(lambda level: self.loss(level) - limit, lower, upper, xtol=self._tolerance(upper)))

    def _tolerance(self, level: float) -> float:
        return float(_PRECISION * np.sqrt(level / self.n_rows))


class NoiseEvidence:
    """What one column's predictions show of its noise."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions

    @property
    def is_plainly_uneven(self) -> bool:
        """Whether a nearly determined column shows a noise that one rate would miss, or fit worse than a matrix."""
        levels = self._uneven_levels
        if levels is None or self._uneven.at(levels.best).confidence < _NEARLY_CERTAIN:
            return False
        n_categories = self._predictions.n_categories
        if self._even_levels is None:
            # Any two groups of rows fit some matrix of two categories, so that takes a likelihood to show it.
            return n_categories > 2 or self._is_shown(self._uneven, _CUTOFF_FOR_A_PATTERN)
        by_chance = n_categories * (n_categories - 1) / 2  # half a nat for each entry
        gain = self._even.loss(self._even.best) - self._uneven.loss(self._uneven.best)
        return gain > by_chance + _CUTOFF

    def flip(self) -> LearntFlip:
        """Learn one rate. It is zero if its interval reaches zero."""
        levels = self._reported(self._even_levels, self._even)
        return LearntFlip(levels.best, levels.low, levels.high)

    def confusion(self, labels: Sequence[Label]) -> LearntConfusion:
        """Learn a whole matrix. It is the identity if the interval of its rate reaches zero."""
        profile = self._uneven
        shown = self._uneven_levels
        if shown is None and self._even_levels is not None:
            profile = self._even
            shown = self._even_levels
        levels = self._reported(shown, profile)
        best, low, high = map(profile.at, (levels.best, levels.low, levels.high))
        interval = [best.rate, min(low.rate, best.rate), max(high.rate, best.rate)]
        return LearntConfusion(best.matrix, list(labels), interval, np.array([low.matrix, high.matrix]), best.counts)

    def may_exceed(self, rate: float) -> bool:
        """Tell, by two fits, whether the flip rate could be well above this one."""
        profile = Profile(NoiseModel.of(self._predictions))
        return rate < _SCAN[-1] * profile.max_level and profile.loss(rate) < profile.loss(0.0) + _CUTOFF

    @cached_property
    def _even(self) -> Profile:
        return Profile.of(self._predictions)

    @cached_property
    def _uneven(self) -> Profile:
        return Profile.of(self._predictions, _PATTERN_STD)

    @cached_property
    def _even_levels(self) -> Levels | None:
        """The rate of even flips, if the data shows any."""
        if self._is_shown(self._even, _CUTOFF):
            return self._even.levels
        return self._even.levels_if_determined

    @cached_property
    def _uneven_levels(self) -> Levels | None:
        """The level of a matrix, if the data shows one. That takes even flips too, or a nearly determined column."""
        profile = self._uneven
        levels = profile.levels_if_determined
        may_be_shown = self._even_levels is not None or profile.at(profile.best).confidence >= _NEARLY_CERTAIN
        if may_be_shown and self._is_shown(profile, _CUTOFF_FOR_A_PATTERN):
            levels = profile.levels
        if levels is None or profile.at(levels.best).matrix.diagonal().min() < _MIN_KEPT:
            return None
        return levels

    def _reported(self, levels: Levels | None, profile: Profile) -> Levels:
        """Widen the interval to allow for the model's misfit. If the data shows no noise, it starts at zero."""
        highest = _SCAN[-1] * profile.max_level
        if levels is None:
            return Levels(0.0, 0.0, min((1 + _MISFIT) * profile.levels.high, highest))
        best = levels.best
        low = max(levels.low, best / profile.n_rows)
        low = best * np.exp(-np.hypot(np.log(best / low), _MISFIT))
        high = best + np.hypot(levels.high - best, _MISFIT * best)
        return Levels(best, float(low), float(min(high, highest)))

    def _is_shown(self, profile: Profile, cutoff: float) -> bool:
        """Test the best level against no noise. The less signal it leaves, the more evidence it takes."""
        needed = cutoff * max(_HALF_LEFT / profile.signal_left(profile.best), 1) ** 2
        limit = profile.loss(profile.best) + needed
        return profile.loss(0.0) > limit and profile.loss_with_background > limit
