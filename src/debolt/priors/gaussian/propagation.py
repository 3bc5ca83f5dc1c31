"""Expectation propagation (Minka, 2001): Gaussian tilts for likelihoods that aren't Gaussian.

A cell's cavity is its posterior without its own tilt. The tilt is set so that, under that cavity, it gives the same
evidence, mean and variance as the true likelihood does. That is all but exact where the prior is one Gaussian.
"""

from collections.abc import Callable

import numpy as np

from debolt.arrays import Array
from debolt.tilt import RealTilt

_ROUNDS = 6
_SETTLED = 0.03  # The root mean square move of the means, in their standard deviations, at which to stop.
_DAMPING = 0.8  # All cells move at once, so correlated ones would overshoot.
_WEAKEST = 0.01  # The least precision of a cavity or a tilt, as a share of the posterior's.


def refined(
    tilt: RealTilt, posterior: Callable[[RealTilt], tuple[Array, Array]], most: int = _ROUNDS
) -> tuple[RealTilt, Array]:
    """A tilt with no `likelihoods` left, and its log constant. `posterior` gives the cells' means and variances."""
    sites, constant = tilt.plain(), np.zeros(len(tilt))
    for number in range(most if tilt.likelihoods else 0):
        mean, variance = posterior(sites)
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
        share = np.where(precision > 0, _DAMPING if number else 1, 1)
        precision, pull = precision + share * (wanted - precision), pull + share * (wanted_pull - pull)
        centre, total = mean + pull / precision, 1 / precision + cavity_variance
        gaussian = -(np.square(centre - cavity_mean) / total + np.log(2 * np.pi * total)) / 2
        sites, constant = (
            sites.changed(moving, centre, 1 / precision),
            np.sum(evidence - gaussian, axis=1, where=moving),
        )
        if np.sum(np.square(tilted_mean - mean) / variance, where=moving) <= _SETTLED**2 * moving.sum():
            break
    return sites, constant
