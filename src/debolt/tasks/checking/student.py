"""A Student's t distribution whose location and scale follow the rest of a row, by boosted trees."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from debolt.runtime.arrays import Array

FREEDOM = 6.0  # Wrong cells then hardly move a fit. The far tails are calibrated afterwards.

_LOG_PEAK = gammaln((FREEDOM + 1) / 2) - gammaln(FREEDOM / 2) - np.log(FREEDOM * np.pi) / 2
_ROUNDING = 0.4  # of the spacing of values. With this scale, the density at a certain value times the spacing is 1.
_SCALE_INFORMATION = 2 * FREEDOM / (FREEDOM + 3)  # Fisher's, for the log of the scale
_MAX_LOG_SCALE = 12.0  # It keeps the trees' factor finite.
_STEPS = 12  # at most
_SETTLED = 0.02  # A step that moves the log of the scale by less ends a fit.
_SCALE_PENALTY = 25.0  # The precision of a prior, by which a scale is in proportion to the linear model's.
_BULK = 2.0  # standard deviations, within which nearly all predictions lie
_FAR = 3.0  # standard deviations. Past this, a prediction's error is taken to grow in proportion to its size.


def log_mass(residuals: Array, scales: Array, spacings: Array) -> Array:
    """Give the log probabilities of values with these residuals, and these spacings from their neighbours."""
    variances = scales**2 + (_ROUNDING * spacings) ** 2
    log_densities = _LOG_PEAK - np.log(variances) / 2 - (FREEDOM + 1) / 2 * np.log1p(residuals**2 / variances / FREEDOM)
    return log_densities + np.log(spacings)


@dataclass(frozen=True)
class Line:
    """It turns a linear model's means and standard deviations into locations and scales.

    Attributes
    ----------
    of_location : array
        The coefficients of 1 and of the mean.
    of_scale : array
        For the log of the scale over the standard deviation, those of 1, of that deviation's log, and of the mean.
    usual_std : float
    """

    of_location: Array
    of_scale: Array
    usual_std: float

    @classmethod
    def learnt(cls, means: Array, stds: Array, targets: Array, spacings: Array) -> Self:
        """Fit it by likelihood, in turns of EM for the location and Fisher scoring for the scale."""
        residuals = targets - means
        offset = np.median(residuals)
        factor = np.median((np.abs(residuals - offset) + _ROUNDING * spacings) / stds)
        line = cls(np.array([offset, 1.0]), np.array([np.log(factor), 0, 0]), float(np.median(stds)))
        of_scale = line._design(means, stds)
        penalty = np.diag([0, _SCALE_PENALTY, _SCALE_PENALTY])
        information = _SCALE_INFORMATION * of_scale.T @ of_scale + penalty
        for _ in range(_STEPS):
            locations, scales = line(means, stds)
            gradient, curvature = StudentLoss(locations, scales, targets, spacings).derivatives(
                np.zeros((len(means), 2))
            )
            location = _rising_line(means, targets, curvature[:, 0] / scales**2)
            step = np.linalg.solve(information, gradient[:, 1] @ of_scale + penalty @ line.of_scale)
            line = replace(line, of_location=location, of_scale=line.of_scale - step)
            if np.abs(step).max() < _SETTLED:
                break
        n_rows = len(targets)
        overfit = np.log((n_rows + 2) / (n_rows - 3)) / 2  # A line through few rows fits them better than new ones.
        return replace(line, of_scale=line.of_scale + np.array([overfit, 0, 0]))

    def __call__(self, means: Array, stds: Array) -> tuple[Array, Array]:
        """Give the locations and scales."""
        intercept, slope = self.of_location
        reach = np.maximum(np.abs(means) / _FAR, 1)
        scales = reach * stds * np.exp(self._design(means, stds) @ self.of_scale)
        # The bulk of the rows set the slope. Far from them, the linear model may be right after all.
        disagreement = max(1 - slope, 0) * np.maximum(np.abs(means) - _BULK, 0)
        return intercept + slope * means, np.hypot(scales, disagreement)

    def _design(self, means: Array, stds: Array) -> Array:
        return np.column_stack([np.ones(len(means)), np.log(stds / self.usual_std), means.clip(-_FAR, _FAR)])


def _rising_line(means: Array, targets: Array, weights: Array) -> Array:
    """Fit an intercept and a slope. A slope below zero would only have found that a fold's mean opposes the others'."""
    centre = np.average(means, weights=weights)
    level = np.average(targets, weights=weights)
    weighted = weights * (means - centre)
    slope = max(weighted @ (targets - level), 0) / (weighted @ (means - centre) + 1)
    return np.array([level - slope * centre, slope])


def corrected(locations: Array, scales: Array, scores: Array) -> tuple[Array, Array]:
    """Apply the trees' two scores: a shift in units of the scale, and the log of a factor."""
    return locations + scales * scores[:, 0], scales * np.exp(scores[:, 1].clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))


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
        precisions = (FREEDOM + 1) / (FREEDOM * variances + residuals**2)
        of_shift = -precisions * residuals * self._scales
        of_factor = (1 - precisions * residuals**2) * scales**2 / variances
        gradient = np.column_stack([of_shift, of_factor])
        curvature = np.column_stack([precisions * self._scales**2, np.full(len(scales), _SCALE_INFORMATION)])
        return gradient, curvature
