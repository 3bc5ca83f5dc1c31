"""A log-linear model of which of a few outcomes each row has, fitted through the noise on those outcomes.

P(outcome k | row) is in proportion to base[k] exp(Σ coefficient × statistic[s, k] × feature[f, row]), over some terms
(s, f). With indicators for statistics it is multinomial logistic regression. With a bin's value and its square it is
Gaussian regression, in which the variance may depend on the features too. At the fit, each term has the same mean under
the model as in the data, and that is why draws keep regression coefficients.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from debolt.runtime.arrays import Array

# Of a Gaussian prior on coefficients whose terms are of unit size. It keeps them finite, and shrinks next to nothing.
_PRIOR_PRECISION = 1 / 5**2
_MAX_STEPS = 25  # More are needed only where outcomes are all but certain, and there they make no difference.
_MAX_BACKTRACKS = 12  # Each cuts a step to a third. What is left after them is lost in rounding.
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant, as Nocedal and Wright set it
_RELATIVE_RIDGE = 1e-5  # Terms may be collinear, so the diagonal has to outweigh the rounding of float32 sums.
_LEAST_LOGIT = -60  # below a row's greatest. Less would give denormal numbers, which are slow.


@dataclass(frozen=True)
class Evidence:
    """What is known of some rows' outcomes. The exact rows come first, and then the noisy.

    Attributes
    ----------
    outcomes : array of shape (exact rows,)
    log_likelihoods : array of shape (outcomes, noisy rows)
    """

    outcomes: Array
    log_likelihoods: Array


@dataclass
class LogLinear:
    """The model and its current coefficients.

    Attributes
    ----------
    log_base : array of shape (outcomes,)
    statistics : array of shape (statistics, outcomes)
    terms : array of shape (statistics, features)
        True for the pairs that have a coefficient.
    coefficients : array of shape (statistics, features)
    covariance : array of shape (terms, terms) or None
        Roughly the inverse of the Hessian. Each fit improves it for the next.
    """

    log_base: Array
    statistics: Array
    terms: Array
    coefficients: Array
    covariance: Array | None = None

    def logits(self, features: Array) -> Array:
        """Give each outcome's log-probability, up to a constant for each row, as (outcomes, rows)."""
        return self._logits(self.coefficients, features)

    def residuals(self, features: Array, evidence: Evidence) -> tuple[Array, Array]:
        """Give each row's log-likelihood, and how far its statistics are from their means, as (statistics, rows)."""
        return self._residuals(self.coefficients, features, evidence)

    def fit(self, features: Array, evidence: Evidence, weights: Array, tolerance: float) -> None:
        """Maximise the weighted posterior by BFGS, until the squared distance left is `tolerance` variances a term."""
        if self.covariance is None:
            self.covariance = self._inverse_information(features, evidence)
        loss, gradient = self._loss(self.coefficients, features, evidence, weights)
        length = 1.0
        for _ in range(_MAX_STEPS):
            direction = -self.covariance @ gradient
            if -gradient @ direction < tolerance * len(direction):
                return
            trial = self.coefficients.copy()
            for _ in range(_MAX_BACKTRACKS):
                step = length * direction
                trial[self.terms] = self.coefficients[self.terms] + step
                new_loss, new_gradient = self._loss(trial, features, evidence, weights)
                if new_loss < loss + _SUFFICIENT_DECREASE * gradient @ step:
                    break
                length /= 3
            else:
                return
            self.covariance = _bfgs_update(self.covariance, step, new_gradient - gradient)
            self.coefficients = trial
            length = min(2 * length, 1)
            loss = new_loss
            gradient = new_gradient

    @cached_property
    def _float32_statistics(self) -> Array:
        return self.statistics.astype(np.float32)

    def _logits(self, coefficients: Array, features: Array) -> Array:
        logits = self._float32_statistics.T @ (coefficients.astype(np.float32) @ features)
        logits += self.log_base[:, None].astype(np.float32)
        return logits

    def _residuals(self, coefficients: Array, features: Array, evidence: Evidence) -> tuple[Array, Array]:
        logits = self._logits(coefficients, features)
        n_exact = len(evidence.outcomes)
        exact_log_masses = logits[evidence.outcomes, np.arange(n_exact)]
        noisy_log_masses, noisy_means = self._log_sums_and_means(logits[:, n_exact:] + evidence.log_likelihoods)
        log_partitions, model_means = self._log_sums_and_means(logits)
        observed_means = np.hstack([self._float32_statistics.take(evidence.outcomes, axis=1), noisy_means])
        log_likelihoods = np.concatenate([exact_log_masses, noisy_log_masses]) - log_partitions
        return log_likelihoods, observed_means - model_means

    def _log_sums_and_means(self, logits: Array) -> tuple[Array, Array]:
        """Give each row's log-sum-exp, and the means of the statistics. It overwrites `logits`."""
        weights, peaks = exponentials(logits)
        totals = weights.sum(axis=0)
        return peaks + np.log(totals), self._float32_statistics @ weights / totals

    def _loss(self, coefficients: Array, features: Array, evidence: Evidence, weights: Array) -> tuple[float, Array]:
        log_likelihoods, residuals = self._residuals(coefficients, features, evidence)
        free = coefficients[self.terms]
        loss = _PRIOR_PRECISION * free @ free / 2 - weights @ log_likelihoods.astype(np.float64)
        scores = (residuals * weights.astype(np.float32)) @ features.T
        return float(loss), _PRIOR_PRECISION * free - scores[self.terms]

    def _inverse_information(self, features: Array, evidence: Evidence) -> Array:
        _, residuals = self.residuals(features, evidence)
        matrix = information(residuals, features, *np.nonzero(self.terms))
        return cho_solve(cho_factor(matrix), np.eye(len(matrix)))


def information(residuals: Array, features: Array, statistic_of: Array, feature_of: Array) -> Array:
    """Estimate these terms' information matrix by the outer product of the rows' scores, with the prior's added."""
    scores = residuals[statistic_of] * features[feature_of]
    matrix = (scores @ scores.T).astype(np.float64)
    diagonal = np.diag(matrix) * _RELATIVE_RIDGE + _PRIOR_PRECISION
    return matrix + np.diag(diagonal)


def exponentials(logits: Array) -> tuple[Array, Array]:
    """Turn (outcomes, rows) logits into exp(logits − each row's maximum), in place. Give those, and the maxima."""
    peaks = logits.max(axis=0)
    logits -= peaks
    np.maximum(logits, _LEAST_LOGIT, out=logits)
    return np.exp(logits, out=logits), peaks


def _bfgs_update(covariance: Array, step: Array, gradient_change: Array) -> Array:
    curvature = step @ gradient_change
    if curvature <= 0:  # Under noise the loss needn't be convex.
        return covariance
    image = covariance @ gradient_change
    direction = (1 + gradient_change @ image / curvature) / 2 * step - image
    change = np.outer(step / curvature, direction)
    return covariance + change + change.T
