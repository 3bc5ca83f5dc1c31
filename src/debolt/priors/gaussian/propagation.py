"""Expectation propagation (Minka, 2001): Gaussian tilts for likelihoods that aren't Gaussian.

A cell's site is the Gaussian that stands in for its likelihood, and its cavity is its posterior without that site. The
site is set so that, under the cavity, it gives the same evidence, mean and variance as the true likelihood does. That
is all but exact where the prior is one Gaussian.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.runtime.arrays import Array

_MAX_ROUNDS = 6  # Each costs a posterior.
_SETTLED = 0.03  # The root mean square move of a row's means, in standard deviations, at which it stops.
_DAMPING = 0.8  # All cells move at once, so correlated ones would overshoot.
_MIN_PRECISION = 0.01  # of a cavity or a site, as a share of the posterior's. It keeps their variances positive.


def refined(
    tilt: ContinuousTilt, posterior: Callable[[ContinuousTilt], tuple[Array, Array]], max_rounds: int = _MAX_ROUNDS
) -> tuple[ContinuousTilt, Array]:
    """Do as `refined_by_row` does, for a `posterior` that needn't know which rows it is given."""
    return refined_by_row(tilt, lambda sites, _: posterior(sites), max_rounds)


def refined_by_row(
    tilt: ContinuousTilt,
    posterior: Callable[[ContinuousTilt, Array], tuple[Array, Array]],
    max_rounds: int = _MAX_ROUNDS,
    max_widening: float = np.inf,
) -> tuple[ContinuousTilt, Array]:
    """Give a tilt with no `likelihoods` left, and its log constant.

    Each row stops once its means have settled, so its result doesn't depend on the others. `posterior` takes the
    tilt of the rows that haven't, and their row numbers, and gives their cells' means and variances. No site's variance
    grows by more than a factor of `max_widening`.
    """
    sites = tilt.plain()
    constant = np.zeros(len(tilt))
    if not tilt.likelihoods:
        return sites, constant
    rows = np.arange(len(tilt))
    has_moved = np.zeros(tilt.seen.shape, bool)
    centres = np.zeros(tilt.seen.shape)
    variances = np.zeros(tilt.seen.shape)
    damping = 1.0  # The starting sites are rough, so the first round replaces them whole.
    for _ in range(max_rounds):
        row_sites = sites.take(rows)
        mean, variance = posterior(row_sites, rows)
        step = _step(tilt.take(rows), row_sites, mean, variance, damping, max_widening)
        has_moved[rows] |= step.is_moving
        centres[rows] = np.where(step.is_moving, step.centre, centres[rows])
        variances[rows] = np.where(step.is_moving, step.variance, variances[rows])
        constant[rows] = step.log_constant
        sites = sites.changed(has_moved, centres, variances)
        rows = rows[~step.is_settled]
        if not len(rows):
            break
        damping = _DAMPING
    return sites, constant


class _Step(NamedTuple):
    """The new sites of the cells that are moving, and for each row its log constant and whether it is done."""

    is_moving: Array
    centre: Array
    variance: Array
    log_constant: Array
    is_settled: Array


def _step(
    tilt: ContinuousTilt, sites: ContinuousTilt, mean: Array, variance: Array, damping: float, max_widening: float
) -> _Step:
    """Make one round's move, given the posterior's moments under the `sites` that stand in for `tilt`.

    A site is held in natural parameters about the posterior mean: its precision, and the slope of its log there.
    """
    variance = np.maximum(variance, 1e-24 * mean**2 + 1e-200)  # Anything less is lost in the mean's rounding.
    precision = _precisions(sites)
    slope = precision * (sites.observed - mean)
    cavity_mean, cavity_variance = _cavity(mean, variance, precision, slope)

    cavity = np.array([cavity_mean, cavity_variance])
    log_evidence, tilted_mean, tilted_variance = tilt.tilted_moments(cavity, np.array([mean, variance]))
    is_moving = ~np.isnan(log_evidence)

    # Move toward the site that would match those moments. A cell that had no site takes it whole.
    matched_precision = np.maximum(1 / tilted_variance - 1 / cavity_variance, _MIN_PRECISION / tilted_variance)
    matched_precision = np.maximum(matched_precision, _precisions(tilt) / max_widening)
    matched_slope = matched_precision * (tilted_mean - mean) + (tilted_mean - cavity_mean) / cavity_variance
    step_size = np.where(precision > 0, damping, 1)
    precision = precision + step_size * (matched_precision - precision)
    slope = slope + step_size * (matched_slope - slope)
    centre = mean + slope / precision

    total_variance = 1 / precision + cavity_variance
    site_log_evidence = -(np.square(centre - cavity_mean) / total_variance + np.log(2 * np.pi * total_variance)) / 2
    log_constant = np.sum(log_evidence - site_log_evidence, axis=1, where=is_moving)
    squared_move = np.sum(np.square(tilted_mean - mean) / variance, axis=1, where=is_moving)
    is_settled = squared_move <= _SETTLED**2 * is_moving.sum(axis=1)
    return _Step(is_moving, centre, 1 / precision, log_constant, is_settled)


def _precisions(tilt: ContinuousTilt) -> Array:
    """Give the precision of each noisy cell's Gaussian, and zero for other cells."""
    return np.divide(1, tilt.cell_variance, out=np.zeros(tilt.seen.shape), where=tilt.seen & ~tilt.exact)


def _cavity(mean: Array, variance: Array, site_precision: Array, site_slope: Array) -> tuple[Array, Array]:
    """Divide each cell's site out of its posterior, and give the mean and variance that are left."""
    precision = 1 / variance - site_precision
    cavity_variance = 1 / np.maximum(precision, _MIN_PRECISION / variance)
    # Between two clusters a posterior can be wider than its site. It then says nothing of where the cavity is.
    trust = (precision * cavity_variance).clip(0) ** 2
    return mean - site_slope * cavity_variance * trust, cavity_variance
