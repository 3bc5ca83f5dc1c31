"""Integrals over cells that are Gaussian on their columns' scales, and have Gaussian noise in the data's units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array, blocks

_NODES = np.linspace(-1, 1, 33)[:, None]  # More are more accurate, and each costs three exponentials.
_REACH = 6  # A Gaussian has two billionths of its mass beyond this many standard deviations.
_MIN_STRETCH = np.arcsinh(_REACH)
_SEARCH_POINTS = np.array([-6, -4, -2, -1, 0, 1, 2, 4, 6.0])[:, None]  # for the peak, in standard deviations
_MIN_VARIANCE_SHARE = 1e-3  # of the peak's expected variance. The nodes are too far apart to measure a narrower one.
_CELLS_A_BLOCK = 1024  # Their nodes then stay in the cache.


def log_normal(value: Array, mean: Array, variance: Array) -> Array:
    """Give the log density of a Gaussian."""
    return -(np.square(value - mean) / variance + np.log(2 * np.pi * variance)) / 2


@dataclass(frozen=True)
class ScaledCells:
    """A flat list of noisy cells. Methods take a Gaussian prior for each, on its scale.

    Attributes
    ----------
    scales : Scales
        One for each cell.
    observed, noise : arrays of shape (cells,)
        The values and their noise's variances, in the data's units.
    """

    scales: Scales
    observed: Array
    noise: Array

    def scaled_moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Give each cell's log evidence, and its posterior mean and variance on its scale."""
        parts = []
        for grid in self._grids(mean, variance):
            tilted_mean, tilted_variance = _moments(grid.scaled, grid.weights)
            parts.append([grid.log_mass, tilted_mean, np.maximum(tilted_variance, grid.min_variance)])
        return tuple(np.hstack(parts))

    def unscaled_moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Give each cell's log evidence, and its posterior mean and variance in the data's units."""
        parts = [[grid.log_mass, *_moments(grid.unscaled, grid.weights)] for grid in self._grids(mean, variance)]
        return tuple(np.hstack(parts))

    def _grids(self, mean: Array, variance: Array) -> Iterator["_Grid"]:
        for part in blocks(len(mean), _CELLS_A_BLOCK):
            cells = ScaledCells(self.scales.take(part), self.observed[part], self.noise[part])
            yield _Grid(cells, mean[part], variance[part])


class _Grid:
    """Quadrature nodes at peak + width × sinh(t) for evenly spaced t, which thin out until they cover the prior.

    Attributes
    ----------
    scaled, unscaled, weights : arrays of shape (nodes, cells)
        Each cell's weights sum to 1.
    log_mass, min_variance : arrays of shape (cells,)
    """

    def __init__(self, cells: ScaledCells, mean: Array, variance: Array) -> None:
        scales = cells.scales

        def log_integrand(scaled: Array, unscaled: Array) -> Array:
            with np.errstate(over="ignore"):
                squares = np.square(scaled - mean) / variance + np.square(unscaled - cells.observed) / cells.noise
            return -np.minimum(squares, 1e300) / 2

        # The peak may be where the likelihood's is, or the prior's.
        near_observed = scales.forward(cells.observed + _SEARCH_POINTS * np.sqrt(cells.noise))
        trials = np.vstack([near_observed, mean + _SEARCH_POINTS * np.sqrt(variance)])
        highest = log_integrand(trials, scales.inverse(trials)).argmax(axis=0)
        peak = trials[highest, np.arange(len(mean))]
        # Far below the noise the likelihood is flat, and then falls steeply. The nodes have to resolve that edge.
        magnitude = np.maximum(np.abs(scales.inverse(peak)), np.sqrt(cells.noise))
        width = (1 / variance + np.exp(-2 * scales.log_slope(magnitude)) / cells.noise) ** -0.5

        farthest = np.minimum(np.abs(mean - peak) + _REACH * np.sqrt(variance), _REACH**2 * width)
        stretch = np.maximum(np.arcsinh(farthest / width), _MIN_STRETCH)
        offsets = width * np.sinh(stretch * _NODES)
        self.scaled = peak + offsets
        self.unscaled = scales.inverse(self.scaled)
        heights = log_integrand(self.scaled, self.unscaled)
        log_peak = heights.max(axis=0)
        weights = np.exp(heights - log_peak) * np.sqrt(width**2 + offsets**2)
        totals = weights.sum(axis=0)
        spacing = stretch * (_NODES[1] - _NODES[0])
        self.weights = weights / totals
        self.log_mass = log_peak + np.log(totals * spacing / (2 * np.pi * np.sqrt(variance * cells.noise)))
        self.min_variance = _MIN_VARIANCE_SHARE * width**2


def _moments(values: Array, weights: Array) -> tuple[Array, Array]:
    mean = np.sum(weights * values, axis=0)
    return mean, np.sum(weights * np.square(values - mean), axis=0)
