"""Two corrections for raters who err together, as they do on hard items. Held-out ratings show whether they do.

The model takes raters' errors for independent. Where they aren't, it counts the same evidence several times, and it
can take a group of hard items of one label for items of another.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage, sparse, special

from debolt.runtime.arrays import Array
from debolt.tasks.consensus.model import Model, State, fit_in_stages
from debolt.tasks.consensus.ratings import Ratings
from debolt.tasks.consensus.sweep import sweep

_SMALLEST_DESIGN_EFFECT = 1.2  # One under this moves no probability by more than 0.04.
_CORRELATION_RATIO = 1.5  # Between one that is tried and the next.
_SMALLEST_GAIN = 2.0  # Akaike's penalty for one parameter, twice, since each of two ratings predicts the other.
_CONFIDENCE = 0.95  # One-sided, for a gain on held-out ratings and for a majority among raters.
_STARTING_SHARE = 0.9  # An item starts mostly in one subtype, and has enough of the other to move there.


def error_correlation(model: Model, state: State) -> float:
    """Return the correlation between an item's errors that best predicts held-out ratings."""
    ratings = model.ratings
    parameters = model.parameters(state)

    def score(correlation: float) -> float:
        result = sweep(ratings, parameters, state.posterior, state.styles, correlation)
        return _item_scores(ratings, result.held_out).sum()

    best = 0.0
    independent_score = score(0.0)
    best_score = independent_score
    typical_weight = np.average(ratings.item_weights, weights=ratings.item_weights)
    candidate = (_SMALLEST_DESIGN_EFFECT - 1) / (typical_weight - 1)
    while candidate <= 1:
        candidate_score = score(candidate)
        if candidate_score <= best_score:
            break
        best = candidate
        best_score = candidate_score
        candidate *= _CORRELATION_RATIO
    if best_score - independent_score < _SMALLEST_GAIN:
        return 0.0
    return float(best)


def tempered(log_posterior: Array, item_weights: Array, correlation: float) -> Array:
    """Divide each item's evidence by its design effect: n correlated ratings are worth n / (1 + (n − 1) ρ)."""
    design_effects = 1 + correlation * (item_weights - 1)
    return special.softmax(log_posterior / design_effects[:, None], axis=1)


def overruled(model: Model, state: State) -> Array | None:
    """Relabel any group of items that most raters label otherwise, and return the posterior. With none, it is None.

    Ratings show which items are alike, and not where one label ends among them. So each class is split into two
    subtypes. If those predict held-out ratings better, and a significant majority of raters gives one of them another
    label than the model does, the raters are right: it is their use of a label that gives it its meaning.
    """
    ratings = model.ratings
    subtypes, subtype_state = _fit_subtypes(model, state)
    memberships = subtype_state.posterior
    model_labels = np.argmax(memberships.T @ state.posterior, axis=1)
    crowd_labels, has_majority = _majority_labels(ratings, subtypes.parameters(subtype_state).pair_counts)
    is_overruled = has_majority & (crowd_labels != model_labels)
    if not is_overruled.any():
        return None

    with_subtypes = subtypes.sweep(subtype_state).held_out
    without_subtypes = model.sweep(state).held_out
    if not predicts_better(ratings, with_subtypes, without_subtypes):
        return None

    posterior = state.posterior * memberships[:, ~is_overruled].sum(axis=1, keepdims=True)
    for subtype in np.flatnonzero(is_overruled):
        posterior[:, crowd_labels[subtype]] += memberships[:, subtype]
    return posterior


def predicts_better(ratings: Ratings, held_out: Array, baseline: Array) -> bool:
    """Return whether these probabilities of held-out ratings significantly beat the baseline's, by a paired z-test."""
    gains = _item_scores(ratings, held_out / baseline)
    return bool(gains.mean() > special.ndtri(_CONFIDENCE) * gains.std() / np.sqrt(len(gains)))


def _item_scores(ratings: Ratings, held_out: Array) -> Array:
    """Sum the log-probabilities of each item's held-out ratings."""
    return np.bincount(ratings.items, ratings.weights * np.log(held_out))


def _fit_subtypes(model: Model, state: State) -> tuple[Model, State]:
    """Fit two classes for each label, starting from the items on which raters agree more, and less."""
    ratings = model.ratings
    agreement = np.sum(state.posterior * ratings.vote_shares(), axis=1)
    labels = state.posterior.argmax(axis=1)
    median_by_label = ndimage.median(agreement, labels, np.arange(ratings.n_labels))
    is_easy = agreement > median_by_label[labels]
    easy_share = np.where(is_easy, _STARTING_SHARE, 1 - _STARTING_SHARE)[:, None]
    memberships = np.hstack([state.posterior * easy_share, state.posterior * (1 - easy_share)])

    # With no label skipped, the crowd's confusions also say how hard a subtype is.
    none_skipped = np.full(2 * ratings.n_labels, -1)
    subtypes = replace(model, class_labels=np.tile(model.class_labels, 2), skipped_labels=none_skipped)
    return fit_in_stages(subtypes, State(memberships, state.styles))


def _majority_labels(ratings: Ratings, pair_counts: Array) -> tuple[Array, Array]:
    """Return the label that raters most give to each class, and whether it has a significant majority, by a t-test.

    Each rater who has met a class has about one vote on it, however many of its items they rated.
    """
    pair_raters, pair_labels = np.divmod(ratings.pair_keys, ratings.n_labels)
    by_rater = _summing_matrix(pair_raters)
    rater_counts = by_rater @ pair_counts
    pair_votes = pair_counts / (rater_counts + 1)[pair_raters]
    labels = np.argmax(_summing_matrix(pair_labels) @ pair_votes, axis=0)

    votes = by_rater @ pair_votes
    votes_for = by_rater @ (pair_votes * (pair_labels[:, None] == labels))
    with np.errstate(divide="ignore", invalid="ignore"):  # An empty class, or one rater's, has no majority.
        totals = votes.sum(axis=0)
        shares = votes_for.sum(axis=0) / totals
        n_voters = totals**2 / np.sum(votes**2, axis=0)
        variances = np.sum((votes_for - shares * votes) ** 2, axis=0) / totals**2 * n_voters / (n_voters - 1)
        margins = special.stdtrit(n_voters - 1, _CONFIDENCE) * np.sqrt(variances)
    return labels, shares - margins > 0.5


def _summing_matrix(groups: Array) -> sparse.csr_array:
    """Return the matrix that sums an array's rows by their groups."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
