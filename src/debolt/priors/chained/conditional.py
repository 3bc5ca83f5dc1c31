"""One column's distribution given the others, which is learnt through that column's own noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.priors.chained.bases import piles_of
from debolt.priors.chained.bins import Bins
from debolt.priors.chained.columns import Column, ContinuousColumn, DiscreteColumn
from debolt.priors.chained.loglinear import LogLinear, exponentials
from debolt.priors.chained.outcomes import Binned, Categories, Outcomes
from debolt.priors.chained.terms import ROUNDS, Features, significant_terms, untested_terms
from debolt.priors.chained.trend import Trend
from debolt.priors.scales import Scales
from debolt.runtime.arrays import TINY, Array

_TOLERANCE = 0.02  # of a coefficient's sampling variance, by which a fit may miss its optimum
# One outlier's statistic would flatten every link, so it is winsorised closer than a predictor is. A residual's only
# models changes of shape, which a few extremes mustn't decide, so it is winsorised at its bulk.
_REACH = 0.5
_RESIDUAL_REACH = 0.0

# Shares of a column's variance that the other columns leave unexplained.
_UNRESOLVED = 0.03  # With less, a row's distribution is narrower than a bin of the values.
_TIGHT = 0.1  # With less, two such columns of one row move less than half of their range in a sweep.


@dataclass(frozen=True)
class Conditional:
    """A column's log-linear model, with the terms that were chosen for it.

    Attributes
    ----------
    column : Column
    outcomes : Outcomes
    features : Features
    model : LogLinear
        Its coefficients change at each `refit`.
    log_likelihood : float
        That of the fit which chose its terms, with Akaike's penalty of one for each term.
    unexplained : float
        The share of the column's variance that the others leave, or for categories that of Gini's impurity.
    """

    column: Column
    outcomes: Outcomes
    features: Features
    model: LogLinear
    log_likelihood: float
    unexplained: float

    @classmethod
    def learnt(cls, outcomes: Outcomes, column: Column, values: Array, predictors: Array, candidates: Features) -> Self:
        """Fit a model of these outcomes, adding terms for as long as any is significant."""
        features = candidates(predictors, column.seen)
        evidence = outcomes.evidence(values, predictors)
        weights = np.ones(len(column.seen))
        log_base = np.log(outcomes.counts)
        terms = untested_terms(outcomes.ranks, candidates.ranks, len(weights))
        coefficients = np.zeros(terms.shape)
        for round_number in range(ROUNDS + 1):
            used = np.flatnonzero(terms.any(axis=0))
            model = LogLinear(log_base, outcomes.statistics, terms[:, used], coefficients[:, used])
            model.fit(features[used], evidence, weights, _TOLERANCE)
            coefficients[:, used] = model.coefficients
            log_likelihoods, residuals = model.residuals(features[used], evidence)
            if round_number == ROUNDS:
                break
            added = significant_terms(terms, residuals, features, outcomes.ranks, candidates.ranks)
            if not added.any():
                break
            terms = terms | added
        log_likelihood = float(log_likelihoods.sum(dtype=np.float64) - terms.sum())
        unexplained = _impurity(model.logits(features[used])) / (_impurity(log_base[:, None]) + TINY)
        return cls(column, outcomes, candidates.take(used), model, log_likelihood, unexplained)

    @property
    def is_tight(self) -> bool:
        """Whether the other columns all but settle this one."""
        return self.unexplained < _TIGHT

    def refit(self, values: Array, predictors: Array, generator: np.random.Generator) -> None:
        """Draw the coefficients from their posterior, by a fit with Bayesian-bootstrap weights (Rubin, 1981)."""
        weights = generator.exponential(size=len(self.column.seen))
        self.outcomes.refit(values, predictors, weights)
        evidence = self.outcomes.evidence(values, predictors)
        self.model.fit(self.features(predictors, self.column.seen), evidence, weights, _TOLERANCE)

    def draw(self, predictors: Array, generator: np.random.Generator) -> Array:
        """Draw the column's uncertain cells from the model times their tilts."""
        logits = self.model.logits(self.features(predictors, self.column.uncertain))
        return self.outcomes.draw(logits, predictors, generator)


def learn_conditional(column: Column, values: Array, predictors: Array, candidates: Features) -> Conditional:
    """Learn a column's conditional from a draw of its `values`, and (predictors, rows) from the rest of that draw."""
    if isinstance(column, DiscreteColumn):
        return Conditional.learnt(Categories(column, values[column.seen]), column, values, predictors, candidates)
    assert isinstance(column, ContinuousColumn)
    trends = _trends(column, values, predictors, candidates)
    unexplained = min(trend.unexplained for trend in trends)
    resolution = np.diff(np.unique(values[column.seen])).min()
    conditionals = []
    scores = []
    for outcomes in _ways_to_bin(column, values, predictors, trends):
        conditional = Conditional.learnt(outcomes, column, values, predictors, candidates)
        conditionals.append(conditional)
        scores.append(conditional.log_likelihood + outcomes.log_units(values, predictors, resolution))
    return replace(conditionals[int(np.argmax(scores))], unexplained=unexplained)


def _trends(column: ContinuousColumn, values: Array, predictors: Array, candidates: Features) -> list[Trend]:
    """Regress the column untransformed and, if it has no noise and the fit there is tight, on its own scale.

    Transforming back magnifies a prediction's errors exponentially, so a loose fit is left to bins of the values.
    """
    seen_values = values[column.seen]
    features = candidates(predictors, column.seen)
    trends = [Trend.learnt(seen_values, Scales.identity(1), candidates, features)]
    if column.scale.is_scaled.any() and not len(column.noisy):
        scaled = Trend.learnt(seen_values, column.scale, candidates, features)
        if scaled.unexplained < _TIGHT:
            trends.append(scaled)
    return trends


def _ways_to_bin(column: ContinuousColumn, values: Array, predictors: Array, trends: list[Trend]) -> list[Binned]:
    """Give bins of the values, which suit piles and a changing variance, and of each trend's residuals."""
    seen_values = values[column.seen]
    bins = Bins.of(seen_values, column.scale, _REACH)
    if column.is_censored:
        bins = bins.rigid()  # Nothing shows the shape beyond a limit, so it has to continue the shape within.
    ways = [Binned(column, bins)]
    if column.tilt.likelihoods:
        return ways  # A noise that isn't Gaussian takes too long to integrate anew for each fit of a trend.
    if min(trend.unexplained for trend in trends) < _UNRESOLVED and not len(piles_of(seen_values)):
        ways = []
    for trend in trends:
        residuals = trend.residuals(values, predictors, column.seen)
        ways.append(Binned(column, Bins.of(residuals, Scales.identity(1), _RESIDUAL_REACH), trend))
    return ways


def _impurity(logits: Array) -> float:
    """Give the mean Gini impurity of (outcomes, rows) logits, which is the chance that two draws for a row differ."""
    weights, _ = exponentials(logits.copy())
    return float(np.mean(1 - np.sum(weights**2, axis=0) / weights.sum(axis=0) ** 2))
