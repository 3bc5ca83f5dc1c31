"""A Student's t distribution whose location and scale follow the rest of a row, by boosted trees."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from debolt.runtime.arrays import Array

DEGREES_OF_FREEDOM = 6.0  # Wrong cells then hardly move a fit. The far tails are calibrated afterwards.

_LOG_GAMMA_RATIO = gammaln((DEGREES_OF_FREEDOM + 1) / 2) - gammaln(DEGREES_OF_FREEDOM / 2)
_LOG_PEAK = _LOG_GAMMA_RATIO - np.log(DEGREES_OF_FREEDOM * np.pi) / 2
_ROUNDING = 0.4  # of the spacing of values. With this scale, the density at a certain value times the spacing is 1.
_SCALE_INFORMATION = 2 * DEGREES_OF_FREEDOM / (DEGREES_OF_FREEDOM + 3)  # Fisher's, for the log of the scale
_MAX_LOG_SCALE = 12.0  # It keeps the trees' factor finite.
_MAX_STEPS = 12
_TOLERANCE = 0.02  # A step that moves the log of the scale by less ends a fit.
_SCALE_PENALTY = 25.0  # The precision of a prior, by which a scale is in proportion to the linear model's.
_BULK = 2.0  # standard deviations, within which nearly all predictions lie
_FAR = 3.0  # standard deviations. Past this, a prediction's error is taken to grow in proportion to its size.


def log_mass(residuals: Array, scales: Array, spacings: Array) -> Array:
    """Give the log probabilities of values with these residuals, and these spacings from their neighbours."""
    variances = scales**2 + (_ROUNDING * spacings) ** 2
    decay = (DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(residuals**2 / variances / DEGREES_OF_FREEDOM)
    log_densities = _LOG_PEAK - np.log(variances) / 2 - decay
    return log_densities + np.log(spacings)


@dataclass(frozen=True)
class Calibration:
    """A map from a linear model's means and standard deviations to locations and scales.

    Attributes
    ----------
    location_coefficients : array
        The coefficients of 1 and of the mean.
    scale_coefficients : array
        For the log of the scale over the standard deviation, those of 1, of that deviation's log, and of the mean.
    usual_std : float
    """

    location_coefficients: Array
    scale_coefficients: Array
    usual_std: float

    @classmethod
    def learnt(cls, means: Array, stds: Array, targets: Array, spacings: Array) -> Self:
        """Fit it by likelihood, in turns of EM for the location and Fisher scoring for the scale."""
        residuals = targets - means
        offset = np.median(residuals)
        factor = np.median((np.abs(residuals - offset) + _ROUNDING * spacings) / stds)
        fit = cls(np.array([offset, 1.0]), np.array([np.log(factor), 0, 0]), float(np.median(stds)))
        design = fit._design(means, stds)
        penalty = np.diag([0, _SCALE_PENALTY, _SCALE_PENALTY])
        information = _SCALE_INFORMATION * design.T @ design + penalty
        no_corrections = np.zeros((len(means), 2))
        for _ in range(_MAX_STEPS):
            locations, scales = fit(means, stds)
            loss = StudentLoss(locations, scales, targets, spacings)
            gradient, curvature = loss.derivatives(no_corrections)
            location = _rising_line(means, targets, curvature[:, 0] / scales**2)
            step = np.linalg.solve(information, gradient[:, 1] @ design + penalty @ fit.scale_coefficients)
            fit = replace(fit, location_coefficients=location, scale_coefficients=fit.scale_coefficients - step)
            if np.abs(step).max() < _TOLERANCE:
                break
        n_rows = len(targets)
        overfit = np.log((n_rows + 2) / (n_rows - 3)) / 2  # A line through few rows fits them better than new ones.
        return replace(fit, scale_coefficients=fit.scale_coefficients + np.array([overfit, 0, 0]))

    def __call__(self, means: Array, stds: Array) -> tuple[Array, Array]:
        """Give the locations and scales."""
        intercept, slope = self.location_coefficients
        reach = np.maximum(np.abs(means) / _FAR, 1)
        scales = reach * stds * np.exp(self._design(means, stds) @ self.scale_coefficients)
        # The bulk of the rows set the slope. Far from them, the linear model may be right after all.
        disagreement = max(1 - slope, 0) * np.maximum(np.abs(means) - _BULK, 0)
        return intercept + slope * means, np.hypot(scales, disagreement)

    def _design(self, means: Array, stds: Array) -> Array:
        return np.column_stack([np.ones(len(means)), np.log(stds / self.usual_std), means.clip(-_FAR, _FAR)])


def _rising_line(means: Array, targets: Array, weights: Array) -> Array:
    """Fit an intercept and a slope of zero or more. A negative slope would be an artefact of cross-validation."""
    centre = np.average(means, weights=weights)
    level = np.average(targets, weights=weights)
    weighted = weights * (means - centre)
    slope = max(weighted @ (targets - level), 0) / (weighted @ (means - centre) + 1)
    return np.array([level - slope * centre, slope])


def corrected(locations: Array, scales: Array, scores: Array) -> tuple[Array, Array]:
    """Apply the trees' two scores: a shift in units of the scale, and the log of a factor."""
    shifts, log_factors = scores.T
    factors = np.exp(log_factors.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
    return locations + scales * shifts, scales * factors


class StudentLoss:
    """The negative log-likelihood of some targets, as a function of the scores that correct a start."""

    n_outputs: ClassVar[int] = 2

    def __init__(self, locations: Array, scales: Array, targets: Array, spacings: Array) -> None:
        self._locations = locations
        self._scales = scales
        self._targets = targets
        self._spacings = spacings

    def values(self, scores: Array, rows: Array) -> Array:
        """Give these rows' losses."""
        locations, scales = corrected(self._locations[rows], self._scales[rows], scores)
        return -log_mass(self._targets[rows] - locations, scales, self._spacings[rows])

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Give every row's gradient, and curvatures that make a step one of EM or of Fisher scoring."""
        locations, scales = corrected(self._locations, self._scales, scores)
        variances = scales**2 + (_ROUNDING * self._spacings) ** 2
        residuals = self._targets - locations
        precisions = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variances + residuals**2)
        shift_gradient = -precisions * residuals * self._scales
        factor_gradient = (1 - precisions * residuals**2) * scales**2 / variances
        gradient = np.column_stack([shift_gradient, factor_gradient])
        curvature = np.column_stack([precisions * self._scales**2, np.full(len(scales), _SCALE_INFORMATION)])
        return gradient, curvature
