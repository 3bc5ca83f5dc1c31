"""Cross-validating the Gaussian priors and the mixtures, on the data's own scales or on learnt ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.codes.recoded import EstimatorPrior, recoded
from debolt.priors.codes.rescaling import Rescaling
from debolt.priors.estimator import PriorEstimator
from debolt.priors.factor.estimator import FactorModel
from debolt.priors.learning import screening
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.priors.mixture import growth, sizes
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.mixture.few_rows import has_relations, proved_gaussian
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

SIGNIFICANT_LEAD = 2.0  # standard errors, which sampling error alone gives about one time in forty

# Up to this many continuous columns a full covariance is quick, and shrinkage makes it a factor model if rows are few.
_MAX_NARROW_COLUMNS = 200
_ROWS_A_COSTLY_COLUMN = 5  # With fewer, a full covariance gains too little on a factor model to pay for a slow fit.
_MAX_RESCALED_COLUMNS = 32  # On new scales each row has its own noise, and so a system of this size to solve.
_FEW_ROWS = 30  # With more, cross-validation finds about as much as an exact test does.
_RACED_SIZES = 2  # A few components may explain a skew as well as a scale does, so scales have to beat those too.


@dataclass(frozen=True)
class Candidate:
    """A prior that was tried by cross-validation.

    Attributes
    ----------
    name : str
    estimator : PriorEstimator
        Unfitted.
    scores : array
        The log-likelihood of each held-out row.
    priors : list of Prior
        The priors of the folds that were scored, if they are good enough to use again.
    finished : function or None
        `finished(data, fold, stream)` fits the prior to the end, from that fold's if there is one. With None, the
        estimator is fitted afresh.
    margin : float
        The standard errors by which it must lead a simpler candidate.
    """

    name: str
    estimator: PriorEstimator
    scores: Array
    priors: list[EstimatorPrior] = field(default_factory=list)
    finished: Callable[[Observations, int, Stream], Prior] | None = None
    margin: float = SIGNIFICANT_LEAD


class _RescaledFolds(Folds):
    """Folds whose priors are scored under their data's `Rescaling`, if it has one, and so with the true noise."""

    def scores(self, priors: Sequence[Prior], stream: Stream, effort: float = 1.0) -> Array:
        code = self.data.code
        if not isinstance(code, Rescaling):
            return super().scores(priors, stream, effort)
        outer = replace(self, data=replace(self.data, code=None))
        return outer.scores([recoded(prior, code) for prior in priors], stream, effort)


class Trials:
    """The candidates under one `Rescaling`, or none. Each is fitted when it is first asked for."""

    def __init__(self, folds: Folds, code: Rescaling | None, effort: growth.Effort, stream: Stream) -> None:
        self._is_wide = not _supports_full_covariance(folds, effort)
        self._folds = replace(_RescaledFolds(**vars(folds)), data=folds.data.recoded(code))
        self._code = code
        self._effort = effort
        self._stream = stream
        self._larger: list[sizes.Trial] = []

    @classmethod
    def on_best_scales(cls, folds: Folds, effort: growth.Effort, stream: Stream) -> "Trials":
        """Give the trials on learnt scales if held-out rows prefer those, and otherwise on the data's own."""
        plain = cls(folds, None, effort, stream)
        code = Rescaling.learnt(folds.used)
        if code is None or not plain._can_afford(code):
            return plain
        rescaled = cls(folds, code, effort, stream)
        if not is_ahead(rescaled._best_scores(0), plain._best_scores(0), SIGNIFICANT_LEAD):
            return plain
        if effort.is_rough:
            # Mixtures' likelihoods are swayed by how narrowly each can sit on a pile, which predicts no cell better.
            return rescaled
        if not is_ahead(rescaled._best_scores(_RACED_SIZES), plain._best_scores(_RACED_SIZES), 0):
            return plain
        return rescaled

    def of_one_component(self) -> list[Candidate]:
        """Give independent columns and then, if several are continuous, those that are correlated."""
        if self._is_wide:
            return [self._factor_candidate("independent", FactorModel(0)), self._factor_model]
        if np.sum(self._folds.data.kinds.is_continuous) < 2:
            return [self.mixture_candidate("independent", self._first)]
        independent = sizes.first_trial(self._folds, True, self._stream, self._effort)
        return [self.mixture_candidate("independent", independent), self.mixture_candidate("gaussian", self._first)]

    def larger(self, count: int | None = None) -> list[sizes.Trial]:
        """Give the first `count` mixtures of several components, or all that are worth trying."""
        if self._is_wide:
            return []
        n_more = None if count is None else max(count - len(self._larger), 0)
        trials = sizes.larger_trials(self._folds, [self._first, *self._larger], self._stream, self._effort)
        with progress.bar("Trying mixtures", len(self._effort.sizes)) as report:
            for trial in islice(trials, n_more):
                self._larger.append(trial)
                report(len(self._larger))
        return self._larger[:count]

    def mixture_candidate(self, name: str, trial: sizes.Trial) -> Candidate:
        """Make a candidate of one size of mixture."""
        is_diagonal = name == "independent"

        def finished(data: Observations, fold: int, stream: Stream) -> Prior:
            data = data.recoded(self._code)
            if fold < len(trial.priors):
                return recoded(growth.finished(trial.priors[fold], data, trial.size, stream, self._effort), self._code)
            return recoded(growth.of_size(data, trial.size, is_diagonal, stream, self._effort), self._code)

        estimator = Mixture(trial.size, covariance="diagonal" if is_diagonal else "full")
        priors = [recoded(prior, self._code) for prior in trial.priors]
        return Candidate(name, estimator, trial.scores, priors, finished)

    @cached_property
    def _first(self) -> sizes.Trial:
        is_diagonal = np.sum(self._folds.data.kinds.is_continuous) < 2
        return sizes.first_trial(self._folds, bool(is_diagonal), self._stream, self._effort)

    @cached_property
    def _factor_model(self) -> Candidate:
        return self._factor_candidate("factor", FactorModel())

    def _factor_candidate(self, name: str, estimator: FactorModel) -> Candidate:
        def finished(data: Observations, fold: int, stream: Stream) -> Prior:
            return recoded(estimator.learn(data.recoded(self._code), stream), self._code)

        winsorised = replace(self._folds, data=screening.winsorised(self._folds.data))
        n_folds = self._folds.holding(self._effort.held_out_rows)
        priors = [estimator.learn(winsorised.training(fold), self._stream) for fold in range(n_folds)]
        scores = self._folds.scores(priors, self._stream)
        return Candidate(name, estimator, scores, [recoded(prior, self._code) for prior in priors], finished)

    def _best_scores(self, n_larger: int) -> Array:
        if self._is_wide:
            return self._factor_model.scores
        return sizes.best([self._first, *self.larger(n_larger)]).scores

    def _can_afford(self, code: Rescaling) -> bool:
        tilt = self._folds.data.continuous_tilt(slice(0, 1))
        loses_common_noise = tilt.variance.ndim == 1 and tilt.variance[code.scales.is_scaled].any()
        return self._is_wide or not loses_common_noise or tilt.seen.shape[1] <= _MAX_RESCALED_COLUMNS


def proved_candidate(folds: Folds) -> Candidate | None:
    """Give a Gaussian of few, exact rows, if an exact test finds that their columns are related."""
    n_continuous = np.sum(folds.data.kinds.is_continuous)
    if len(folds.data) > _FEW_ROWS or not 1 < n_continuous <= _FEW_ROWS or folds.data.channel.is_noise:
        return None

    def finished(data: Observations, fold: int, stream: Stream) -> Prior:
        return proved_gaussian(data)

    if not has_relations(proved_gaussian(folds.used)):
        return None
    # Folds may have too few rows to prove what they all do, and would then misjudge it. So it has no scores or priors.
    return Candidate("gaussian", Mixture(1), np.zeros(0), [], finished)


def _supports_full_covariance(folds: Folds, effort: growth.Effort) -> bool:
    data = folds.data
    n_continuous = np.sum(data.kinds.is_continuous)
    if n_continuous <= _MAX_NARROW_COLUMNS:
        return True
    rows_a_column = _ROWS_A_COSTLY_COLUMN
    if not effort.is_rough and data.continuous_tilt(folds.rows[:n_continuous]).alike:
        rows_a_column = 1
    return bool(len(data) >= rows_a_column * n_continuous and growth.component_limit(data))
