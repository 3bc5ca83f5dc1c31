"""Fitting the model of raters that `sweep` describes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from debolt.priors.learning import em
from debolt.runtime.arrays import Array
from debolt.tasks.consensus.ratings import Ratings
from debolt.tasks.consensus.sweep import CONFUSES, GUESSES, KNOWS, N_STYLES, Parameters, Sweep, add_to_groups, sweep

STYLE_ALONE = 1e12  # A strength that no rater's counts can move.
_STRENGTHS = (0.1, 1e4)  # From no shrinkage to more ratings than a rater gives to one class.
_LOG_STRENGTH_TOLERANCE = 0.5  # Held-out scores are flat over such a range.
# The strength has a log-normal prior, which matters only where ratings are few. Its median is a handful of ratings,
# and two standard deviations reach from a tenth of one to 200.
_LOG_STRENGTH_MEAN = np.log(4.0)
_LOG_STRENGTH_VARIANCE = 4.0
# The crowd's style is worth as many ratings to each rater as a uniform Dirichlet prior is. Held-out ratings can't
# choose this: a rating's style echoes in those of the rater's other ratings, which favours ever less shrinkage.
_STYLE_STRENGTH = float(N_STYLES)
# Pseudo-counts of known, confused and guessed ratings. Raters are taken to be better than chance, without which a
# table of a few items gives every label the same probability.
_CROWD_STYLE_PRIOR = np.array([4.0, 1.0, 1.0])
_FIRST_STAGE_STEPS = 8  # The classes take their shape in a few steps.
_SECOND_STAGE_STEPS = 16  # By then nearly every label has settled.
_TOLERANCE = 1e-4  # The fit ends when a step changes fewer than this share of the labels that are uncertain.
# A class is its label's only while raters give it that label. Even a poor diagnostic test finds this share of its
# cases, as a fraction of its accuracy on all items.
_LOWEST_RELATIVE_RECALL = 0.25


@dataclass(frozen=True)
class State:
    """A point of the iteration.

    Attributes
    ----------
    posterior : array of shape (items, classes)
    styles : array of shape (ratings, 3)
        The probability that each rating was known, confused or guessed.
    """

    posterior: Array
    styles: Array


@dataclass(frozen=True)
class Model:
    """Ratings, and the classes that explain them.

    Attributes
    ----------
    ratings : Ratings
    class_labels, skipped_labels : array of shape (classes,)
    strength : float
        These three are as in `Parameters`.
    """

    ratings: Ratings
    class_labels: Array
    skipped_labels: Array
    strength: float

    def fit(self, start: State, max_steps: int) -> State:
        """Iterate to a fixed point."""
        steps = em.iterate(self._step, start, _extrapolated)
        for _ in range(max_steps):
            _, score, state = next(steps)
            if -score < _TOLERANCE:
                break
        return state

    def parameters(self, state: State) -> Parameters:
        """Take the M step: the expected counts of each rater's labels and styles."""
        ratings = self.ratings
        n_pairs = ratings.pairs.max() + 1
        pair_counts = _sums_by_group(ratings.pairs, n_pairs, ratings.items, ratings.weights, state.posterior)
        pairs = np.arange(n_pairs)
        pair_raters, pair_labels = np.divmod(ratings.pair_keys, ratings.n_labels)
        rater_counts = _sums_by_group(pair_raters, ratings.n_raters, pairs, np.ones(n_pairs), pair_counts)
        crowd_counts = _sums_by_group(pair_labels, ratings.n_labels, pairs, np.ones(n_pairs), pair_counts)
        is_counted = np.arange(ratings.n_labels)[:, None] != self.skipped_labels

        each_rating = np.arange(len(ratings.raters))
        style_counts = _sums_by_group(ratings.raters, ratings.n_raters, each_rating, ratings.weights, state.styles)
        style_totals = style_counts.sum(axis=0) + _CROWD_STYLE_PRIOR
        return Parameters(
            class_labels=self.class_labels,
            skipped_labels=self.skipped_labels,
            class_sizes=np.ones(ratings.n_items) @ state.posterior + 1,
            class_factors=self._class_factors(crowd_counts),
            crowd_counts=crowd_counts,
            crowd_totals=np.sum(crowd_counts, axis=0, where=is_counted),
            pair_counts=pair_counts,
            rater_counts=rater_counts,
            style_counts=style_counts + _STYLE_STRENGTH * style_totals / style_totals.sum(),
            strength=self.strength,
        )

    def sweep(self, state: State) -> Sweep:
        """Make one pass over the ratings."""
        return sweep(self.ratings, self.parameters(state), state.posterior, state.styles)

    def _class_factors(self, crowd_counts: Array) -> Array:
        """Return the factors that hold back the prior of a class to which raters seldom give its own label.

        Left free, the class of a rare label, or of a typing slip, takes over the items that raters find hard.
        """
        hits = crowd_counts[self.class_labels, np.arange(len(self.class_labels))] + 1
        totals = crowd_counts.sum(axis=0) + 1
        relative_recalls = (hits / totals) / (hits.sum() / totals.sum())
        return np.minimum(relative_recalls / _LOWEST_RELATIVE_RECALL, 1)

    def _step(self, state: State) -> tuple[float, State]:
        """Return a score that rises to 0 at a fixed point, and the next state."""
        result = self.sweep(state)
        change = np.abs(result.posterior - state.posterior).sum() / 2
        n_uncertain = len(result.posterior) - np.vdot(result.posterior, result.posterior)
        return -change / (n_uncertain + 1), State(result.posterior, result.styles)


def fit_in_stages(model: Model, start: State) -> tuple[Model, State]:
    """Fit at the model's own strength, choose a strength from that fit, and go on with it.

    The strength isn't chosen again. Under a low one, uncertain items settle where they confirm each other's
    ratings, so a lower one seems to predict better still, even if all raters' errors are alike.
    """
    state = model.fit(start, _FIRST_STAGE_STEPS)
    model = replace(model, strength=_best_strength(model, state))
    return model, model.fit(state, _SECOND_STAGE_STEPS)


def _best_strength(model: Model, state: State) -> float:
    """Return the strength that best predicts held-out ratings."""
    ratings = model.ratings
    parameters = model.parameters(state)

    def loss(log_strength: float) -> float:
        result = sweep(ratings, parameters._replace(strength=np.exp(log_strength)), state.posterior, state.styles)
        log_prior = -((log_strength - _LOG_STRENGTH_MEAN) ** 2) / (2 * _LOG_STRENGTH_VARIANCE)
        return -ratings.weights @ np.log(result.held_out) - log_prior

    best = optimize.minimize_scalar(loss, bounds=np.log(_STRENGTHS), options={"xatol": _LOG_STRENGTH_TOLERANCE})
    return float(np.exp(best.x))


def vote_state(ratings: Ratings) -> State:
    """Return the state in which each item's posterior is its share of the votes."""
    votes = ratings.vote_shares()
    agreement = votes[ratings.items, ratings.labels]
    styles = np.empty((len(agreement), N_STYLES))
    styles[:, KNOWS] = agreement
    styles[:, CONFUSES] = (1 - agreement) / (ratings.n_labels - 1)
    styles[:, GUESSES] = ratings.habits
    styles /= styles.sum(axis=1, keepdims=True)
    return State(votes, styles)


def _sums_by_group(groups: Array, n_groups: int, rows: Array, weights: Array, values: Array) -> Array:
    """Sum these weighted rows of `values` within each group."""
    sums = np.zeros((n_groups, values.shape[1]))
    add_to_groups(groups, rows, weights, values, sums)
    return sums


def _extrapolated(later: State, earlier: State, momentum: float) -> State:
    posterior = np.maximum(later.posterior + momentum * (later.posterior - earlier.posterior), 0)
    posterior /= (posterior @ np.ones(posterior.shape[1]))[:, None]
    return State(posterior, later.styles)
