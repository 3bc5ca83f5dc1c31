"""From ratings as codes to each item's label probabilities and each rater's accuracy."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.runtime.arrays import Array
from debolt.tasks.consensus import dependence
from debolt.tasks.consensus.model import STYLE_ALONE, Model, State, fit_in_stages, vote_state
from debolt.tasks.consensus.ratings import Ratings
from debolt.tasks.consensus.sweep import GUESSES, KNOWS

# Weak raters and rare classes leave a flat likelihood, whose top is worth reaching only if the model holds.
_FURTHER_STEPS = 100
TIE_DIGITS = 9  # Probabilities that agree this far differ only by rounding.


@dataclass(frozen=True)
class Inference:
    """What the ratings show. Where no item has two ratings, the probabilities and recalls are NaN.

    Attributes
    ----------
    labels : array of shape (items,)
        The code of each item's likeliest label. Of labels that tie, it is the first.
    probabilities : array of shape (items, labels)
    shares : array of shape (labels,)
        The share of the items that truly have each label.
    recalls : array of shape (raters, labels)
        The probability that a rater is right about an item of each true label.
    may_be_chance : bool
        Whether an item's other ratings fail to predict a rating significantly better than its rater's habits do.
    """

    labels: Array
    probabilities: Array
    shares: Array
    recalls: Array
    may_be_chance: bool = False


def infer(ratings: Ratings) -> Inference:
    """Fit the model of raters, and correct it for errors that they share."""
    if ratings.n_labels == 1 or not ratings.can_be_compared:
        return _as_rated(ratings)

    each_label = np.arange(ratings.n_labels)
    model = Model(ratings, class_labels=each_label, skipped_labels=each_label, strength=STYLE_ALONE)
    start = vote_state(ratings)
    model, state = fit_in_stages(model, start)
    correlation = dependence.error_correlation(model, state)
    if correlation == 0:
        state = model.fit(state, _FURTHER_STEPS)
    result = model.sweep(state)
    probabilities = result.posterior

    if correlation > 0:
        log_posterior = result.log_posterior
        posterior = dependence.overruled(model, state)
        if posterior is not None:
            state = replace(state, posterior=posterior)
            log_posterior = np.log(np.maximum(posterior, np.finfo(float).tiny))
        # The model is misspecified, so its fit needn't beat scoring raters against the vote. The two are averaged.
        fitted = dependence.tempered(log_posterior, ratings.item_weights, correlation)
        from_votes = dependence.tempered(model.sweep(start).log_posterior, ratings.item_weights, correlation)
        probabilities = (fitted + from_votes) / 2

    return Inference(
        labels=np.argmax(probabilities.round(TIE_DIGITS), axis=1),
        probabilities=probabilities,
        shares=state.posterior.mean(axis=0),
        recalls=_recalls(model, state),
        may_be_chance=not dependence.predicts_better(ratings, result.held_out, ratings.habits),
    )


def _as_rated(ratings: Ratings) -> Inference:
    """Take each item's label as it was given, where the ratings can't show how often that is wrong."""
    votes = ratings.vote_shares()
    probabilities = np.full(votes.shape, np.nan)
    recalls = np.full((ratings.n_raters, ratings.n_labels), np.nan)
    if ratings.can_be_compared:  # All raters agree, on the only label that there is.
        probabilities[:] = 1
        recalls[:] = 1
    return Inference(votes.argmax(axis=1), probabilities, votes.mean(axis=0), recalls)


def _recalls(model: Model, state: State) -> Array:
    """Return the posterior mean of the diagonal of each rater's confusion matrix."""
    ratings = model.ratings
    parameters = model.parameters(state)
    pair_raters, pair_labels = np.divmod(ratings.pair_keys, ratings.n_labels)
    hits = np.zeros((ratings.n_raters, ratings.n_labels))
    hits[pair_raters, pair_labels] = parameters.pair_counts[np.arange(len(pair_labels)), pair_labels]

    styles = parameters.style_counts / parameters.style_counts.sum(axis=1, keepdims=True)
    expected = styles[:, [KNOWS]] + styles[:, [GUESSES]] * ratings.rater_habits()
    return (hits + parameters.strength * expected) / (parameters.rater_counts + parameters.strength)
