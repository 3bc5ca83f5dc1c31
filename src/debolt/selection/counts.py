"""The corrected distribution behind counts of noisy bit strings."""

from dataclasses import replace
from typing import Any

import numpy as np

from debolt.channels import Exact
from debolt.core import queries
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.priors.learning.folds import Folds, is_ahead, lead
from debolt.priors.mixture import growth
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.discrete import Bernoullis, log_weights
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.table.estimator import ProbabilityTable
from debolt.priors.table.learning import MOST_LISTED_BITS, MOST_STRINGS, fitted_table
from debolt.priors.table.strings import StringTable, all_strings
from debolt.runtime import progress
from debolt.runtime.arrays import Array, distinct_rows
from debolt.runtime.randomness import Stream
from debolt.selection.choice import Choice

_MOST_SHOTS = 200_000
_FEWEST_SHOTS = 100
_CHECKED_SHOTS = 30_000
_CHECKED_STRINGS = 10
_CERTAIN = 1e-9


def chosen_prior(data: Observations, stream: Stream) -> tuple[Any, Any, Choice]:
    """An estimator and its prior: the table, unless a mixture is clearly ahead and explains what the shots show.

    A smooth prior can win on likelihood while it misses the very thing being measured, such as a parity.
    """
    shots = data.repeated(_MOST_SHOTS, stream["shots"])
    folds = replace(Folds.of(shots, stream["folds"]), scored=1)
    if len(shots) < _FEWEST_SHOTS:
        return ProbabilityTable(), fitted_table(data), Choice("table")
    best = growth.best(growth.search(folds, growth.first_trial(folds, False, stream), stream))
    sparse = with_certain_bits(best.priors[0], folds.training(0), stream)
    certain = not is_ahead(best.scores, scores := folds.scores([sparse], stream))
    chosen, scores = (sparse, scores) if certain else (best.priors[0], best.scores)
    choice = Choice("mixture")
    if len(data) <= MOST_STRINGS:
        with progress.hidden():
            gain, error = lead(scores, folds.scores([fitted_table(folds.training(0).loaded())], stream))
        if gain <= 3 * error or not explains(chosen, data, stream):
            return ProbabilityTable(), fitted_table(data), Choice("table", "mixture", -gain, error)
        choice = Choice("mixture", "table", gain, error)
    prior = growth.converged(best.priors[0], data, best.size, stream, rough=False)
    return Mixture(best.size), with_certain_bits(prior, data, stream) if certain else prior, choice


def with_certain_bits(prior: FiniteMixture, data: Observations, stream: Stream) -> FiniteMixture:
    """With each component's bits certain, but for those whose doubt passes Schwarz's criterion.

    The likeliest doubt is never below zero, so over a hundred bits its luck alone takes much of a string's weight.
    """
    data, means = data.loaded(), prior.families[Kind.BINARY].means.copy()
    tilt, counts = data.tilt(), np.ones(len(data)) if data.counts is None else data.counts
    nearest, log_odds = np.where(means > 0.5, 1 - _CERTAIN, _CERTAIN), tilt.binary.log_odds()
    for component, weights in enumerate(prior.responsibilities(tilt) * counts):
        own = weights > 1e-3
        gains = log_weights(means[component], log_odds[own]) - log_weights(nearest[component], log_odds[own])
        needless = weights[own] @ gains < np.log(max(counts.sum(), means.size**2)) / 2
        means[component, needless] = nearest[component, needless]
    first, which = distinct_rows(means)
    return replace(prior, weights=np.bincount(which, prior.weights), families={Kind.BINARY: Bernoullis(means[first])})


def distribution(prior: Any, data: Observations, own: bool, stream: Stream) -> tuple[Array, Array]:
    """Strings and their probabilities. `own` says that the prior was fitted to these very shots."""
    assert data.counts is not None
    if own and isinstance(prior, StringTable):
        return _tidied(prior.strings, prior.weights[:-1], data.total)
    if own:
        bits = len(data.kinds)
        listed = (
            all_strings(bits) if bits <= MOST_LISTED_BITS else np.vstack([data.values, prior.sample(50_000, stream)])
        )
        listed = listed[distinct_rows(listed)[0]]
        probabilities = np.exp(queries.likelihood(prior, Observations(listed, Exact(), data.kinds), stream).rows)
        if probabilities.sum() > 0.995:
            return _tidied(listed, probabilities, data.total)
    copies = np.ceil(data.counts * (_MOST_SHOTS / 2 / data.total)).astype(int)
    draws = queries.posterior_draws(prior, replace(data, counts=copies).repeated(), stream, 1)[0]
    first, which = distinct_rows(draws)
    weights = np.repeat(data.counts / np.maximum(copies, 1), copies) / data.total
    return _tidied(draws[first], np.bincount(which, weights), data.total)


def contradiction(data: Observations, stream: Stream) -> str | None:
    """Why these shots can't have come through their noise. Some of them predict the bits of the others."""
    shots = data.repeated(10**6 // len(data.kinds) + 1000, stream["shots"]).loaded()
    if (reason := shots.channel.contradiction(shots.values, shots.kinds, None)) or len(shots) < _FEWEST_SHOTS:
        return reason
    training, unseen = map(shots.loaded, np.array_split(stream.generator().permutation(len(shots))[:4000], 2))
    with progress.hidden():
        posterior = queries.posterior(growth.of_size(training, 4, False, stream), unseen, stream)
    return shots.channel.contradiction(unseen.values, unseen.kinds, posterior)


def explains(prior: Any, data: Observations, stream: Stream) -> bool:
    """Whether it predicts the commonest strings' frequencies, and the overall parity, as they were observed."""
    shots = data.repeated(_CHECKED_SHOTS, stream["shots"]).loaded()
    first, which = distinct_rows(shots.values)
    counts = np.bincount(which)
    common = np.argsort(-counts)[:_CHECKED_STRINGS]
    expected = len(shots) * np.exp(queries.likelihood(prior, shots.take(first[common]), stream, 0.01).rows)
    simulated = shots.channel.draw(prior.sample(4 * len(shots), stream), shots.kinds, stream["noise"].generator())
    odd = [(rows.sum(axis=1) % 2).mean() for rows in (shots.values, simulated)]
    frequencies_agree = (np.abs(counts[common] - expected) < 3 * np.sqrt(expected) + 4).all()
    return bool(frequencies_agree and abs(odd[0] - odd[1]) < 3 * np.sqrt(0.25 * 1.25 / len(shots)))


def _tidied(strings: Array, probabilities: Array, shots: int) -> tuple[Array, Array]:
    kept = probabilities >= min(1e-3 / shots, probabilities.max())
    return strings[kept], probabilities[kept] / probabilities[kept].sum()
