"""Expectation propagation (Minka, 2001): Gaussian tilts for likelihoods that aren't Gaussian.

A cell's cavity is its posterior without its own tilt. The tilt is set so that, under that cavity, it gives the same
evidence, mean and variance as the true likelihood does. That is all but exact where the prior is one Gaussian.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from debolt.core.tilt import ContinuousTilt
from debolt.runtime.arrays import Array

_ROUNDS = 6
_SETTLED = 0.03  # The root mean square move of a row's means, in standard deviations, at which it stops.
_DAMPING = 0.8  # All cells move at once, so correlated ones would overshoot.
_WEAKEST = 0.01  # The least precision of a cavity or a tilt, as a share of the posterior's.


def refined(
    tilt: ContinuousTilt, posterior: Callable[[ContinuousTilt], tuple[Array, Array]], most: int = _ROUNDS
) -> tuple[ContinuousTilt, Array]:
    """As `refined_by_row`, for a `posterior` that needn't know which rows it is given."""
    return refined_by_row(tilt, lambda sites, _: posterior(sites), most)


def refined_by_row(
    tilt: ContinuousTilt, posterior: Callable[[ContinuousTilt, Array], tuple[Array, Array]], most: int = _ROUNDS
) -> tuple[ContinuousTilt, Array]:
    """Return a tilt with no `likelihoods` left, and its log constant.

    Each row stops once its own means have settled, so its result doesn't depend on the others. `posterior` takes the
    tilt of the rows that haven't, and their row numbers, and gives their cells' means and variances.
    """
    sites = tilt.plain()
    constant = np.zeros(len(tilt))
    if not tilt.likelihoods:
        return sites, constant
    rows = np.arange(len(tilt))
    moved = np.zeros(tilt.seen.shape, bool)
    centres = np.zeros(tilt.seen.shape)
    variances = np.zeros(tilt.seen.shape)
    damping = 1.0  # The starting tilts are rough, so the first round replaces them whole.
    for _ in range(most):
        row_sites = sites.take(rows)
        step = _step(tilt.take(rows), row_sites, *posterior(row_sites, rows), damping)
        moved[rows] |= step.moving
        centres[rows] = np.where(step.moving, step.centre, centres[rows])
        variances[rows] = np.where(step.moving, step.variance, variances[rows])
        constant[rows] = step.log_constant
        sites = sites.changed(moved, centres, variances)
        rows = rows[~step.settled]
        if not len(rows):
            break
        damping = _DAMPING
    return sites, constant


class _Step(NamedTuple):
    """The new Gaussians of the cells that are `moving`, and for each row its log constant and whether it is done."""

    moving: Array
    centre: Array
    variance: Array
    log_constant: Array
    settled: Array


def _step(tilt: ContinuousTilt, sites: ContinuousTilt, mean: Array, variance: Array, damping: float) -> _Step:
    """Make one round's move, given the posterior's moments under the Gaussian `sites` that stand in for `tilt`."""
    variance = np.maximum(variance, 1e-24 * mean**2 + 1e-200)
    precision = np.divide(1, sites.cell_variance, out=np.zeros(mean.shape), where=sites.seen & ~sites.exact)
    pull, left = precision * (sites.observed - mean), 1 / variance - precision
    # Between two clusters a posterior can be wider than its tilt. It then says nothing of where the cavity is.
    cavity_variance = 1 / np.maximum(left, _WEAKEST / variance)
    cavity_mean = mean - pull * cavity_variance * (left * cavity_variance).clip(0) ** 2
    cavity = np.array([cavity_mean, cavity_variance])
    evidence, tilted_mean, tilted_variance = tilt.tilted_moments(cavity, np.array([mean, variance]))
    moving = ~np.isnan(evidence)
    wanted = np.maximum(1 / tilted_variance - 1 / cavity_variance, _WEAKEST / tilted_variance)
    wanted_pull = wanted * (tilted_mean - mean) + (tilted_mean - cavity_mean) / cavity_variance
    share = np.where(precision > 0, damping, 1)
    precision, pull = precision + share * (wanted - precision), pull + share * (wanted_pull - pull)
    centre, total = mean + pull / precision, 1 / precision + cavity_variance
    gaussian = -(np.square(centre - cavity_mean) / total + np.log(2 * np.pi * total)) / 2
    log_constant = np.sum(evidence - gaussian, axis=1, where=moving)
    squared_move = np.sum(np.square(tilted_mean - mean) / variance, axis=1, where=moving)
    settled = squared_move <= _SETTLED**2 * moving.sum(axis=1)
    return _Step(moving, centre, 1 / precision, log_constant, settled)
