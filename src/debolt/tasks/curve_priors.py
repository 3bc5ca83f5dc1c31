"""Choosing the prior at each β of a rate-distortion curve. Each gives an upper bound, so the best may be taken."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.channels import Distortion, observe
from debolt.core import queries
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Schema
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning.splitting import hold_out
from debolt.priors.mixture.low_rank_learner import MAX_COLUMNS, LowRankLearner
from debolt.priors.registry import estimators
from debolt.priors.table.learning import MAX_LISTED_BITS
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream
from debolt.tasks.capabilities import GoesOnBriefly, StartsWarm
from debolt.tasks.curve_points import Candidate, Point, measure_point

_DEFAULT_PRIOR = "boltzmann"  # It suits any columns, so it is always tried, and options without a prior are its own.
_SHARED_OPTIONS = {"n_jobs", "visible"}  # Every estimator has these, so they don't imply a prior.
# With more columns a mixture would be far the slowest candidate. Full covariances make continuous ones cost more.
_MAX_MIXTURE_COLUMNS = 64
_MAX_CONTINUOUS_MIXTURE_COLUMNS = 16
# Validation only ranks the candidates, so it gets few of the training rows, and little effort from AIS.
_VALIDATION_SHARE = 1 / 8
_MAX_VALIDATION_ROWS = 1500
_VALIDATION_EFFORT = 0.02
# Hidden units move only a Gaussian's mean, so on wide rows they can't make up a low-rank mixture's large lead.
_WIDE_COLUMNS = 64
_LARGE_LEAD = 0.02  # As a share of the Gaussian's free energy.


@dataclass(frozen=True)
class PriorSearch:
    """The priors to try at each β, and the rows to fit and to compare them on.

    Attributes
    ----------
    templates : list of PriorEstimator
        Each is copied, and fitted under the distortion.
    low_rank : LowRankLearner or None
        What fits a Gaussian and a mixture of low-rank Gaussians, if those are candidates.
    training, validation : arrays of shape (rows, columns)
        There are no validation rows if the user has chosen the prior.
    schema : Schema
    stream : Stream
    challenger : PriorEstimator or None
        One whose likelihood is only a bound. It is tried beside the others, since theirs may be tighter.
    """

    templates: list[PriorEstimator]
    low_rank: LowRankLearner | None
    training: Array
    validation: Array
    schema: Schema
    stream: Stream
    challenger: PriorEstimator | None = None

    @classmethod
    def of(cls, rows: Array, schema: Schema, prior: str, options: Mapping[str, object], seed: int) -> Self:
        """Prepare to fit the named prior or, for "auto" with no one estimator's options, all that suit the columns."""
        stream = Stream(seed)
        kinds = schema.kinds
        if prior != "auto" and estimators()[prior].has_likelihood_bound:
            shared = {name: value for name, value in options.items() if name in _SHARED_OPTIONS}
            return replace(
                cls.of(rows, schema, "auto", shared, seed), challenger=_template(prior, kinds, options, seed)
            )
        if prior != "auto" or not set(options) <= _SHARED_OPTIONS:
            name = _DEFAULT_PRIOR if prior == "auto" else prior
            return cls([_template(name, kinds, options, seed)], None, rows, rows[:0], schema, stream)

        templates = [_template(name, kinds, options, seed) for name in _suitable_priors(kinds)]
        n_validation = min(int(_VALIDATION_SHARE * len(rows)), _MAX_VALIDATION_ROWS)
        training, validation = split_rows(rows, n_validation, stream["judges"].generator())
        low_rank = None
        if kinds.is_continuous.all() and len(kinds) <= MAX_COLUMNS:
            low_rank = LowRankLearner(training, stream["low rank"])
        return cls(templates, low_rank, training, validation, schema, stream)

    @property
    def kinds(self) -> ColumnKinds:
        """Those of the columns."""
        return self.schema.kinds

    def first_point(self, channel: Distortion, held_out: Array) -> tuple[Point, Self]:
        """Measure the point of the largest β, and give the search that the other points should use.

        They skip the estimators if this one did, and on discrete columns they start warm from its fits. They also skip
        a machine that has lost here, where there is most to learn, since it costs more than all the others.
        """
        candidates, best = self._fit(channel)
        point = measure_point(self._challenged(best, channel), channel, held_out, self.kinds, self.stream)
        fitted = [candidate.estimator for candidate in candidates if candidate.estimator is not None]
        if not fitted:
            return point, replace(self, templates=[])
        templates = []
        for template, estimator in zip(self.templates, fitted, strict=True):
            if estimator.name == _DEFAULT_PRIOR and estimator is not best.estimator:
                continue
            if self.kinds.is_discrete.all() and isinstance(estimator, StartsWarm):
                template = copy.copy(estimator).set_params(warm_start=True)
                # A short fit follows a small change of β. Where the change is large, a mixture wins in any case.
                if len(self.templates) > 1 and isinstance(template, GoesOnBriefly):
                    template = template.for_brief_fit()
            templates.append(template)
        return point, replace(self, templates=templates)

    def point(self, channel: Distortion, held_out: Array) -> Point:
        """Fit the candidates under this distortion, and measure the best on the held-out rows."""
        _, best = self._fit(channel)
        return measure_point(self._challenged(best, channel), channel, held_out, self.kinds, self.stream)

    def _challenged(self, best: Candidate, channel: Distortion) -> Candidate:
        """Give the challenger in place of the best of the others, if it is better."""
        if self.challenger is None:
            return best
        estimator = copy.copy(self.challenger).set_params(noise=channel)
        estimator.fit_observations(observe(self.training, channel, self.kinds), self.schema)
        candidate = Candidate(estimator.name, estimator.running_prior, estimator)
        return max(best, candidate, key=lambda rival: self._score(rival, channel))

    def _fit(self, channel: Distortion) -> tuple[list[Candidate], Candidate]:
        """Give all the candidates that were worth fitting, and the best of them."""
        candidates = self._low_rank_candidates(channel)
        scores = [self._score(candidate, channel) for candidate in candidates]
        if candidates and len(self.kinds) > _WIDE_COLUMNS:
            gaussian_score, mixture_score = scores
            if mixture_score - gaussian_score > _LARGE_LEAD * abs(gaussian_score):
                return candidates, candidates[-1]
        for template in self.templates:
            estimator = copy.copy(template).set_params(noise=channel).fit(self.training)
            candidate = Candidate(estimator.name, estimator.running_prior, estimator)
            candidates.append(candidate)
            scores.append(self._score(candidate, channel))
        return candidates, candidates[np.argmax(scores)]

    def _low_rank_candidates(self, channel: Distortion) -> list[Candidate]:
        if self.low_rank is None:
            return []
        noise_variance = 0.5 / channel.beta
        gaussian = self.low_rank.gaussian(noise_variance)
        mixture = self.low_rank.mixture(noise_variance)
        mixture_name = "low-rank mixture" if len(mixture.weights) > 1 else "gaussian"
        return [Candidate("gaussian", gaussian), Candidate(mixture_name, mixture)]

    def _score(self, candidate: Candidate, channel: Distortion) -> float:
        """Give −F on the validation rows, or zero if there are none."""
        if not len(self.validation):
            return 0.0
        data = observe(self.validation, channel, self.kinds)
        return queries.likelihood(candidate.prior, data, self.stream["judge"], _VALIDATION_EFFORT).mean


def split_rows(rows: Array, n_held_out: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Split rows at random into training and held-out ones, each in their given order."""
    training_rows, held_out_rows = hold_out(len(rows), n_held_out, generator)
    return rows[np.sort(training_rows)], rows[np.sort(held_out_rows)]


def _suitable_priors(kinds: ColumnKinds) -> list[str]:
    names = [_DEFAULT_PRIOR]
    max_mixture_columns = _MAX_MIXTURE_COLUMNS if kinds.is_discrete.any() else _MAX_CONTINUOUS_MIXTURE_COLUMNS
    if len(kinds) <= max_mixture_columns:
        names.append("mixture")
    if kinds.is_binary.all() and len(kinds) <= MAX_LISTED_BITS:
        names.append("table")
    return names


def _template(name: str, kinds: ColumnKinds, options: Mapping[str, object], seed: int) -> PriorEstimator:
    template = estimators()[name](random_state=seed, **options)  # type: ignore[arg-type]
    if kinds.max_categories > 2:
        # The training rows may lack a category that the held-out ones have.
        template.visible = {column: list(range(size)) for column, size in enumerate(kinds.n_categories)}
    return template
