"""Which terms a column's conditional has: every direct link that the rows allow, and others by score tests."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.priors.chained.bases import Rank
from debolt.priors.chained.loglinear import information
from debolt.runtime.arrays import Array

ROUNDS = 3  # of selection. Each can find terms that the last one's residuals hid.
_MAX_FACTORS = 10  # The strongest predictors, whose products are tried. Interactions seldom involve weak ones.
# Links of these ranks enter untested, if there are this many rows for each. To leave out a weak link would bias it
# toward zero, while to keep a needless one only widens the draws a little.
_ROWS_AN_UNTESTED_TERM = {Rank.PRIMARY: 3, Rank.SECONDARY: 20}
_MAX_UNTESTED = 160  # A fit's steps are quadratic in its terms.
# A narrow table's interactions enter untested too. Under missingness at random, even weak ones move the main effects.
_ROWS_AN_INTERACTION = 50
_MAX_INTERACTIONS = 21  # those of six predictors
_ROWS_A_TESTED_TERM = 10  # the usual rule for regression
_MAX_TERMS = 2 * _MAX_UNTESTED  # tested and untested together
_SHORTLIST = 120  # The candidates that are tested given the model's terms and each other, in each round.


@dataclass(frozen=True)
class Features:
    """Products of two predictors each. Predictor 0 is the constant, and the first feature is that alone.

    Attributes
    ----------
    factors : array of shape (2, features)
    centres : array of shape (features,)
        Their means over the rows that are learnt from. One that is constant in those then has no effect on the others.
    ranks : array of shape (features,)
    """

    factors: Array
    centres: Array
    ranks: Array

    @classmethod
    def candidates(cls, predictors: Array, ranks: Array, allowed: Array, target: Array) -> Self:
        """List the `allowed` predictors, and the products of those that are most correlated with the target.

        `predictors` is (predictors, rows), and `target` is (functions of the column, rows).
        """
        singles = np.flatnonzero(allowed & (np.ptp(predictors, axis=1) > 0))
        plain = singles[ranks[singles] <= Rank.SECONDARY]
        strengths = np.abs(correlations(predictors[plain], target)).max(axis=1)
        strongest = plain[np.argsort(-strengths)[:_MAX_FACTORS]]
        products = strongest[np.array(np.triu_indices(len(strongest)))]
        constant = [[0], [0]]
        times_constant = [singles, np.zeros_like(singles)]
        factors = np.hstack([constant, times_constant, products])
        centres = np.mean(predictors[factors[0]] * predictors[factors[1]], axis=1)
        centres[0] = 0
        product_ranks = np.where(ranks[products].max(axis=0) == Rank.PRIMARY, Rank.INTERACTION, Rank.PRODUCT)
        return cls(factors, centres, np.concatenate([[Rank.BASELINE], ranks[singles], product_ranks]))

    def __call__(self, predictors: Array, rows: Array) -> Array:
        """Give (features, these rows) from (predictors, all rows)."""
        firsts, seconds = self.factors
        features = predictors[firsts].take(rows, axis=1)
        is_product = seconds > 0
        features[is_product] *= predictors[seconds[is_product]].take(rows, axis=1)
        features -= self.centres[:, None]
        return features

    def take(self, chosen: Array) -> Self:
        """Select features."""
        return type(self)(self.factors[:, chosen], self.centres[chosen], self.ranks[chosen])


def correlations(first: Array, second: Array) -> Array:
    """Give the correlation of each row of `first` with each of `second`. It is zero for a constant one."""
    return _unit_vectors(first) @ _unit_vectors(second).T


def untested_terms(statistic_ranks: Array, feature_ranks: Array, n_rows: int) -> Array:
    """Give a mask of (statistics, features): each statistic's intercept, and the direct links that the rows allow."""
    ranks = np.maximum.outer(statistic_ranks, feature_ranks)
    terms = np.zeros(ranks.shape, bool)
    for rank, rows_a_term in _ROWS_AN_UNTESTED_TERM.items():
        if np.sum(ranks <= rank) <= min(n_rows / rows_a_term, _MAX_UNTESTED):
            terms = ranks <= rank
    interactions = np.outer(statistic_ranks == Rank.PRIMARY, feature_ranks == Rank.INTERACTION)
    if interactions.sum() <= min(n_rows / _ROWS_AN_INTERACTION, _MAX_INTERACTIONS):
        terms |= interactions
    terms[:, 0] = True
    return terms


def significant_terms(
    terms: Array, residuals: Array, features: Array, statistic_ranks: Array, feature_ranks: Array
) -> Array:
    """Give a mask of the terms to add to a fitted model's, by forward selection on its (statistics, rows) residuals."""
    thresholds = _thresholds(statistic_ranks, feature_ranks)
    gradients = (residuals @ features.T).astype(np.float64)
    # One is added, since a rare category's few residuals would make too much of its absence.
    marginal_chi_squares = gradients**2 / (residuals**2 @ (features**2).T + 1)
    strengths = (marginal_chi_squares / thresholds).ravel()
    open_terms = np.flatnonzero(~terms & np.isfinite(thresholds))
    shortlist = open_terms[np.argsort(-strengths[open_terms])[:_SHORTLIST]]

    # The shortlist's scores and their covariance, given the terms that the model has.

    present = np.flatnonzero(terms)
    n_present = len(present)
    statistic_of, feature_of = np.unravel_index(np.concatenate([present, shortlist]), terms.shape)
    matrix = information(residuals, features, statistic_of, feature_of)
    projection = np.linalg.solve(matrix[:n_present, :n_present], matrix[:n_present, n_present:])
    covariance = matrix[n_present:, n_present:] - matrix[n_present:, :n_present] @ projection
    gradient = gradients.ravel()[shortlist] - gradients.ravel()[present] @ projection

    n_links = np.sum(terms[:, 1:])
    room = min(features.shape[1] // _ROWS_A_TESTED_TERM, _MAX_TERMS) - n_links
    added = np.zeros(terms.size, bool)
    for _ in range(min(room, len(shortlist))):
        excess = gradient**2 / (np.diag(covariance) + 1) - thresholds.ravel()[shortlist]
        best = excess.argmax()
        if excess[best] <= 0:
            break
        added[shortlist[best]] = True
        slopes = covariance[best] / covariance[best, best]
        gradient = gradient - slopes * gradient[best]
        covariance = covariance - np.outer(slopes, covariance[best])
    return added.reshape(terms.shape)


def _thresholds(statistic_ranks: Array, feature_ranks: Array) -> Array:
    """Give the chi-square that each term must pass: Akaike's 2, plus the log of the number of terms of its ranks."""
    statistic_counts = np.bincount(statistic_ranks)[statistic_ranks]
    feature_counts = np.bincount(feature_ranks)[feature_ranks]
    thresholds = 2 + np.log(np.outer(statistic_counts, feature_counts))
    thresholds[statistic_ranks == Rank.BASELINE] = np.inf
    return thresholds


def _unit_vectors(values: Array) -> Array:
    centred = values - values.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(norms > 0, norms, 1)
