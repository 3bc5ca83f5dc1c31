"""The corrected distribution behind counts of noisy bit strings. Each observed string is a shot."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from debolt.channels import Exact
from debolt.core import queries
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning.folds import Folds, is_ahead, lead
from debolt.priors.learning.splitting import hold_out
from debolt.priors.mixture import growth, sizes
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.discrete import Bernoullis, log_weights
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.table.estimator import ProbabilityTable
from debolt.priors.table.learning import MAX_LISTED_BITS, MAX_STRINGS, fitted_table
from debolt.priors.table.strings import all_strings
from debolt.runtime import progress
from debolt.runtime.arrays import Array, distinct_rows
from debolt.runtime.randomness import Stream
from debolt.selection.choice import Choice

# These sizes trade time against the sampling error of a choice, a check or a result.
_MAX_SHOTS_TO_CHOOSE = 200_000
_PRIOR_DRAWS = 50_000
_POSTERIOR_DRAWS = 100_000
_CHECKED_SHOTS = 30_000
_CHECKED_STRINGS = 10
_SIMULATIONS_A_SHOT = 4
_NOISE_CHECK_CELLS = 10**6
_NOISE_CHECK_SHOTS = 4000
_NOISE_CHECK_COMPONENTS = 4

_MIN_SHOTS = 100  # Fewer leave too few held out to compare priors or to check the noise by.
_SIGNIFICANT = 3  # standard errors, which sampling error alone seldom passes even over ten comparisons
_COUNT_SLACK = 4  # shots, since a small Poisson count has a longer tail than a normal one
_ALMOST_NEVER = 1e-9  # A certain bit's chance of the other value. Zero would make some shots impossible.
_MIN_RESPONSIBILITY = 1e-3  # Shots with less say next to nothing of a component, and are skipped for speed.
_MIN_LISTED_MASS = 0.995  # A list of strings that misses more of the prior than this would bias the result.
_MIN_EXPECTED_SHOTS = 1e-3  # A string that is expected less often than this only clutters the result.


@runtime_checkable
class ListsStrings(Protocol):
    """A prior that holds a probability for each of a list of strings."""

    @property
    def strings(self) -> Array:
        """The strings, as an array of shape (strings, bits)."""

    @property
    def weights(self) -> Array:
        """Each string's probability, and then that of all other strings together."""


def chosen_prior(data: Observations, stream: Stream) -> tuple[PriorEstimator, Prior, Choice]:
    """Fit the table, unless a mixture is clearly ahead on held-out shots and explains what they show.

    A smooth prior can win on likelihood while it misses the very thing being measured, such as a parity.
    It gives an unfitted estimator, the prior for that to adopt, and the evidence.
    """
    shots = data.repeated(_MAX_SHOTS_TO_CHOOSE, stream["shots"])
    folds = replace(Folds.of(shots, stream["folds"]), scored=1)
    if len(shots) < _MIN_SHOTS:
        return ProbabilityTable(), fitted_table(data), Choice("table")

    one_component = sizes.first_trial(folds, False, stream)
    best = sizes.best(sizes.search(folds, one_component, stream))
    mixture = with_certain_bits(best.priors[0], folds.training(0), stream)
    scores = folds.scores([mixture], stream)
    keeps_uncertain_bits = is_ahead(best.scores, scores)
    if keeps_uncertain_bits:
        mixture = best.priors[0]
        scores = best.scores

    choice = Choice("mixture")
    if len(data) <= MAX_STRINGS:
        with progress.hidden():
            table = fitted_table(folds.training(0).loaded())
            gain, standard_error = lead(scores, folds.scores([table], stream))
        if gain <= _SIGNIFICANT * standard_error or not explains(mixture, data, stream):
            return ProbabilityTable(), fitted_table(data), Choice("table", "mixture", -gain, standard_error)
        choice = Choice("mixture", "table", gain, standard_error)

    prior = growth.converged(best.priors[0], data, best.size, stream, rough=False)
    if not keeps_uncertain_bits:
        prior = with_certain_bits(prior, data, stream)
    return Mixture(best.size), prior, choice


def with_certain_bits(prior: FiniteMixture, data: Observations, stream: Stream) -> FiniteMixture:
    """Round each component's bits to 0 or 1, but for those whose probability passes Schwarz's criterion (BIC).

    A certain bit's estimate can only err inward, so over a hundred bits sampling error alone takes much of a string's
    weight. Components that become equal are merged.
    """
    data = data.loaded()
    tilt = data.tilt()
    counts = data.row_counts.astype(np.float64)
    log_odds = tilt.binary.log_odds()
    means = prior.bernoullis.means.copy()
    rounded = np.where(means > 0.5, 1 - _ALMOST_NEVER, _ALMOST_NEVER)
    penalty = np.log(max(counts.sum(), means.size**2)) / 2
    for component, weights in enumerate(prior.responsibilities(tilt) * counts):
        members = weights > _MIN_RESPONSIBILITY
        gains = log_weights(means[component], log_odds[members]) - log_weights(rounded[component], log_odds[members])
        is_certain = weights[members] @ gains < penalty
        means[component, is_certain] = rounded[component, is_certain]
    distinct, inverse = distinct_rows(means)
    merged_weights = np.bincount(inverse, prior.weights)
    return replace(prior, weights=merged_weights, families={Kind.BINARY: Bernoullis(means[distinct])})


def distribution(prior: Prior, data: Observations, is_fitted_to_these: bool, stream: Stream) -> tuple[Array, Array]:
    """Give the clean strings behind these shots, and their probabilities.

    A prior that was fitted to these very shots is itself the answer, if its strings can be listed. Otherwise the
    answer is the mean of the shots' posteriors.
    """
    listed = None
    if is_fitted_to_these:
        listed = _listed_distribution(prior, data, stream)
    if listed is None:
        listed = _mean_posterior(prior, data, stream)
    strings, probabilities = listed
    is_kept = probabilities >= min(_MIN_EXPECTED_SHOTS / data.total, probabilities.max())
    return strings[is_kept], probabilities[is_kept] / probabilities[is_kept].sum()


def _listed_distribution(prior: Prior, data: Observations, stream: Stream) -> tuple[Array, Array] | None:
    """Give a prior's strings and their probabilities, or None if it is spread over too many."""
    if isinstance(prior, ListsStrings):
        return prior.strings, prior.weights[:-1]
    n_bits = len(data.kinds)
    if n_bits <= MAX_LISTED_BITS:
        strings = all_strings(n_bits)
    else:
        strings = np.vstack([data.values, prior.sample(_PRIOR_DRAWS, stream)])
    distinct, _ = distinct_rows(strings)
    strings = strings[distinct]
    likelihood = queries.likelihood(prior, Observations(strings, Exact(), data.kinds), stream)
    probabilities = np.exp(likelihood.rows)
    if probabilities.sum() > _MIN_LISTED_MASS:
        return strings, probabilities
    return None


def _mean_posterior(prior: Prior, data: Observations, stream: Stream) -> tuple[Array, Array]:
    """Draw clean strings for each observed one, in proportion to its count, and tally them."""
    counts = data.row_counts
    n_draws = np.ceil(counts * (_POSTERIOR_DRAWS / data.total)).astype(int)
    draws = queries.posterior_draws(prior, replace(data, counts=n_draws).repeated(), stream, 1)[0]
    weights = np.repeat(counts / np.maximum(n_draws, 1), n_draws) / data.total
    distinct, inverse = distinct_rows(draws)
    return draws[distinct], np.bincount(inverse, weights)


def contradiction(data: Observations, stream: Stream) -> str | None:
    """Say why these shots can't have come through their noise, if that is plain.

    The bits' frequencies are checked first. Then a small mixture of half the shots predicts the bits of the others.
    """
    max_shots = _NOISE_CHECK_CELLS // len(data.kinds) + 1000
    shots = data.repeated(max_shots, stream["shots"]).loaded()
    reason = shots.channel.contradiction(shots.values, shots.kinds, None)
    if reason or len(shots) < _MIN_SHOTS:
        return reason
    n_checked = min(len(shots), _NOISE_CHECK_SHOTS)
    other_rows, training_rows = hold_out(len(shots), n_checked - n_checked // 2, stream.generator())
    held_out = shots.loaded(other_rows[: n_checked // 2])
    with progress.hidden():
        mixture = growth.of_size(shots.loaded(training_rows), _NOISE_CHECK_COMPONENTS, False, stream)
        posterior = queries.posterior(mixture, held_out, stream)
    return shots.channel.contradiction(held_out.values, held_out.kinds, posterior)


def explains(prior: Prior, data: Observations, stream: Stream) -> bool:
    """Tell whether a prior, seen through the noise, predicts the commonest strings' counts and the overall parity."""
    shots = data.repeated(_CHECKED_SHOTS, stream["shots"]).loaded()
    return _predicts_common_strings(prior, shots, stream) and _predicts_parity(prior, shots, stream)


def _predicts_common_strings(prior: Prior, shots: Observations, stream: Stream) -> bool:
    distinct, inverse = distinct_rows(shots.values)
    counts = np.bincount(inverse)
    common = np.argsort(-counts)[:_CHECKED_STRINGS]
    likelihood = queries.likelihood(prior, shots.take(distinct[common]), stream, effort=0.01)
    expected = len(shots) * np.exp(likelihood.rows)
    tolerance = _SIGNIFICANT * np.sqrt(expected) + _COUNT_SLACK
    return bool((np.abs(counts[common] - expected) < tolerance).all())


def _predicts_parity(prior: Prior, shots: Observations, stream: Stream) -> bool:
    clean = prior.sample(_SIMULATIONS_A_SHOT * len(shots), stream)
    simulated = shots.channel.draw(clean, shots.kinds, stream["noise"].generator())
    gap = abs(_odd_share(shots.values) - _odd_share(simulated))
    # A share's variance is at most 1/4 a row, and both shares have sampling error.
    standard_error = np.sqrt(0.25 * (1 + 1 / _SIMULATIONS_A_SHOT) / len(shots))
    return bool(gap < _SIGNIFICANT * standard_error)


def _odd_share(strings: Array) -> float:
    return (strings.sum(axis=1) % 2).mean()
