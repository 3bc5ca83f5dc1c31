"""The likelihood of a discrete column's noise, given out-of-fold predictions of its cells.

    P(observed | rest of the row) = Σ_clean softmax(intercepts + weights @ predictions)[clean] matrix[clean, observed]

The weights are free to sharpen the predictions. So surprises that grow rare as the predictions grow confident are put
down to the column itself, and those that stay as common are put down to noise.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from debolt.priors.stacking.predictions import Predictions
from debolt.runtime.arrays import Array

_PRECISION = 1 / 10**2  # of the prior on weights and intercepts. Ten nats a standard deviation is all but certainty.
_SOFT_FLOOR = 0.3  # Trees scatter about the noise's floor by about this share of it, so it is taken off softly.
_LEAST_PROBABILITY = 1e-12  # It keeps the logarithm finite at a rate of zero.
_TOLERANCE = 0.002  # nats. A step that gains less ends a fit.


@dataclass(frozen=True)
class NoiseFit:
    """The likeliest model at one level of noise.

    Attributes
    ----------
    loss : float
        The negative log-likelihood, with the priors' penalties.
    matrix : array of shape (categories, categories)
        P(observed | clean), with a line for each clean category.
    counts : array of shape (categories,)
        The expected number of cells in each clean category.
    confidence : float
        The mean probability of a row's likeliest clean category, before its own cell is seen.
    decisions : array of shape (rows,)
        Those likeliest categories.
    parameters : array
        The weights, the intercepts and the log pattern, from which another fit can start.
    """

    loss: float
    matrix: Array
    counts: Array
    confidence: float
    decisions: Array
    parameters: Array

    @property
    def rate(self) -> float:
        """The share of the cells that the noise changes."""
        return float(self.counts @ (1 - self.matrix.diagonal()) / self.counts.sum())


@dataclass(frozen=True)
class NoiseModel:
    """A family of confusion matrices, one for each level of noise and pattern.

    Attributes
    ----------
    predictions : Predictions
    pattern_std : float
        Of the Gaussian prior on each entry's log odds, about those of even flips. Zero allows only even flips.
    sources : array of shape (categories,)
        One for the clean categories that the noise changes, and zero for any that it spares.
    """

    predictions: Predictions
    pattern_std: float
    sources: Array

    @classmethod
    def of(cls, predictions: Predictions, pattern_std: float = 0.0) -> Self:
        """Give the family whose noise falls on every category."""
        return cls(predictions, pattern_std, np.ones(predictions.n_categories))

    def fit(self, level: float, start: NoiseFit | None = None) -> NoiseFit:
        """Maximise the likelihood at one level. For even flips that is the rate, and otherwise it is near the rate."""
        members = _members(self.predictions, level)
        n_members, n_categories, n_rows = members.shape
        # Each parameter is scaled by about the root of its curvature.
        n_entries = n_categories**2
        coefficient_scales = np.full(n_members + n_categories, np.sqrt(n_rows) / 8)
        pattern_scales = np.full(n_entries, np.sqrt(1 + n_rows * level / n_entries))
        scales = np.append(coefficient_scales, pattern_scales)

        def loss_and_gradient(scaled: Array) -> tuple[float, Array]:
            fit, gradient = self._evaluated(scaled / scales, members, level)
            return fit.loss, gradient / scales

        parameters = np.zeros(len(scales))
        if start is not None:
            parameters = start.parameters
        bounds = [(0, None)] * n_members + [(None, None)] * (n_categories + n_entries)
        options = {"ftol": _TOLERANCE / n_rows}
        result = minimize(loss_and_gradient, parameters * scales, jac=True, bounds=bounds, options=options)
        fit, _ = self._evaluated(result.x / scales, members, level)
        return fit

    def _evaluated(self, parameters: Array, members: Array, level: float) -> tuple[NoiseFit, Array]:
        """Give the model with these parameters, and the gradient of its loss."""
        n_members, n_categories, _ = members.shape
        coefficients, log_pattern = np.split(parameters, [n_members + n_categories])
        weights, intercepts = np.split(coefficients, [n_members])
        identity = np.eye(n_categories)

        # The pattern only shares out the odds of a change, whose mean over the cells is set by the level.
        shares = self.predictions.shares[:, None]
        pattern = np.exp(self.pattern_std * log_pattern.reshape(identity.shape)) * (1 - identity)
        pattern /= np.sum(shares * pattern)
        odds = identity + level / (1 - level) * pattern * self.sources[:, None]
        matrix = odds / odds.sum(axis=1, keepdims=True)

        cavities = softmax(np.tensordot(weights, members, 1) + intercepts[:, None], axis=0)
        joint = (cavities + _LEAST_PROBABILITY) * matrix[:, self.predictions.codes]
        likelihoods = joint.sum(axis=0)
        posterior = joint / likelihoods
        pairs = posterior @ self.predictions.indicators
        counts = pairs.sum(axis=1)
        penalty = (_PRECISION * coefficients @ coefficients + log_pattern @ log_pattern) / 2
        loss = float(penalty - np.log(likelihoods).sum())

        residuals = cavities - posterior
        weight_gradient = np.tensordot(members, residuals, 2)
        coefficient_gradient = np.append(weight_gradient, residuals.sum(axis=1)) + _PRECISION * coefficients
        log_odds_gradient = (matrix * counts[:, None] - pairs) * (1 - identity)
        log_odds_gradient -= log_odds_gradient.sum() * shares * pattern
        pattern_gradient = self.pattern_std * log_odds_gradient.ravel() + log_pattern
        gradient = np.append(coefficient_gradient, pattern_gradient)

        confidence = float(cavities.max(axis=0).mean())
        decisions = cavities.argmax(axis=0)
        return NoiseFit(loss, matrix, counts, confidence, decisions, parameters), gradient


def _members(predictions: Predictions, rate: float) -> Array:
    """Give standardised (members, categories, rows) predictions of the clean categories, at this flip rate."""
    members = predictions.linear
    if predictions.trees is not None:
        floor = rate / (predictions.n_categories - 1)
        excess = predictions.trees - floor
        clean = excess + np.hypot(excess, _SOFT_FLOOR * floor)
        members = np.concatenate([members, np.log(clean + _LEAST_PROBABILITY)[None]])
    members = members - members.mean(axis=1, keepdims=True)
    members -= members.mean(axis=2, keepdims=True)
    return members / (members.std(axis=(1, 2), keepdims=True) + _LEAST_PROBABILITY)
