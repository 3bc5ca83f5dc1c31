"""Numerical integrals over each cell's clean value, for likelihoods that have no closed form for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from debolt.runtime.arrays import Array, is_seen
from debolt.runtime.errors import InputError

LogLikelihood = Callable[[Array, Array], Array]  # of (observed, clean)

_N_NODES = 33  # More are more accurate, and each costs a call of the likelihood.
_CAVITY_STDS = 6  # A Gaussian has two billionths of its mass beyond this many standard deviations.
_MIN_REACH = 2.5  # sinh(2.5) is 6, so the nodes also cover that many of the guess's standard deviations.
_MIN_SPAN = 0.5  # What is left for the nodes if the guess and the cavity are both below the lower bound.
_LOG_ZERO = -1e200  # It stands for −inf, whose differences would be NaN.
_MIN_VARIANCE_RATIO = 1e-3  # to the square of the nodes' scale. They are too far apart to measure a narrower peak.

# Where to look for a peak, in units of |observed| + 1: at every scale on both sides, about a factor of 2 apart.
_DISTANCES = np.geomspace(1e-7, 1e3, 36)
_OFFSETS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])[:, None, None]
_TIE_BREAK = 1e-9  # The nats lost for each unit of offset, so that on a flat top the nearest point wins.
_WINDOW = np.array([1, 25])[:, None, None]  # It turns a mean and variance into those of a Gaussian five times as wide.
_REFINEMENTS = 2  # The first mends the coarse search, and the second then has its nodes in the right place.


class Nodes(NamedTuple):
    """A quadrature rule for each cell.

    Attributes
    ----------
    centre, scale : arrays of shape (rows, columns)
        Roughly the mean and the standard deviation of the integrand.
    offsets, weights : arrays of shape (nodes, rows, columns)
        Each node's distance from the centre, and the length that it stands for.
    """

    centre: Array
    scale: Array
    offsets: Array
    weights: Array


def sinh_nodes(cavity: Array, guess: Array, lower_bound: float | Array = -np.inf) -> Nodes:
    """Give nodes that are dense about the guess, and thin out until they cover the cavity.

    They are the midpoint rule in t, for centre + scale × sinh(t). They start at the lower bound, since a likelihood
    may jump there. `cavity` and `guess` are means and variances, of shape (2, rows, columns).
    """
    cavity_mean, cavity_variance = cavity
    centre, guess_variance = guess
    scale = np.sqrt(guess_variance)
    farthest = np.abs(cavity_mean - centre) + _CAVITY_STDS * np.sqrt(cavity_variance)
    reach = np.arcsinh(farthest / scale).clip(_MIN_REACH)
    start = np.maximum(-reach, np.arcsinh((lower_bound - centre) / scale))
    spacing = np.maximum(reach - start, _MIN_SPAN) / _N_NODES
    growth = _exponentials(start + spacing / 2, spacing)
    decay = 1 / growth
    offsets = (growth - decay) * (scale / 2)
    weights = (growth + decay) * (scale * spacing / 2)  # They go as cosh, which is the derivative of sinh.
    return Nodes(centre, scale, offsets, weights)


def _exponentials(start: Array, spacing: Array) -> Array:
    """Give exp(t) at evenly spaced t, along a new first axis. Products are quicker than exp."""
    ratio = np.exp(spacing)
    values = np.empty((_N_NODES, *start.shape))
    values[0] = np.exp(start)
    for node in range(1, _N_NODES):
        np.multiply(values[node - 1], ratio, out=values[node])
    return values


def tilted_moments(
    log_likelihood: LogLikelihood, observed: Array, cavity: Array, nodes: Nodes, power: float = 1.0
) -> Array:
    """Give the log mass, mean and variance of each cell's likelihood, to a power, times a Gaussian cavity.

    Parameters
    ----------
    log_likelihood : function of (observed, clean)
    observed : array of shape (rows, columns)
    cavity : array of shape (2, rows, columns)
        Its mean and its variance.
    nodes : Nodes
    power : float

    Returns
    -------
    array of shape (3, rows, columns)
        NaN where a value is missing, or is impossible at every node.
    """
    cavity_mean, cavity_variance = cavity
    with np.errstate(all="ignore"):
        log_integrand = nodes.offsets + (nodes.centre - cavity_mean)
        log_integrand *= log_integrand
        log_integrand *= -0.5 / cavity_variance
        log_integrand += np.fmax(power * log_likelihood(observed, nodes.centre + nodes.offsets), _LOG_ZERO)
        log_peak = log_integrand.max(axis=0)
        log_integrand -= log_peak
        heights = np.exp(log_integrand.astype(np.float32))  # It is several times quicker than in float64.
    masses = nodes.weights * heights

    total = masses.sum(axis=0)
    log_mass = log_peak + np.log(total / np.sqrt(2 * np.pi * cavity_variance))
    shift = np.einsum("n...,n...->...", masses, nodes.offsets) / total
    deviations = nodes.offsets - shift
    variance = np.einsum("n...,n...,n...->...", masses, deviations, deviations) / total
    variance = np.maximum(variance, _MIN_VARIANCE_RATIO * nodes.scale**2)
    is_defined = is_seen(observed) & (log_peak > _LOG_ZERO / 10)
    return np.where(is_defined, (log_mass, nodes.centre + shift, variance), np.nan)


def gaussian_approximation(log_likelihood: LogLikelihood, observed: Array) -> tuple[Array, Array]:
    """Give the centre and the variance of a Gaussian in the clean value that is roughly like each cell's likelihood.

    They come from the moments of the likelihood's square, which has a variance even if the tails are heavy.
    """
    guess = _search_for_peak(log_likelihood, observed)
    for _ in range(_REFINEMENTS):
        window = guess * _WINDOW
        refined = tilted_moments(log_likelihood, observed, window, sinh_nodes(window, guess), power=2)[1:]
        guess = np.where(np.isnan(refined), guess, refined)
    centre, variance = guess
    return np.where(is_seen(observed), centre, np.nan), 2 * variance  # Squaring a Gaussian halves its variance.


def _search_for_peak(log_likelihood: LogLikelihood, observed: Array) -> Array:
    """Give the place and the squared width of each likelihood's peak, as (2, rows, columns), from a coarse grid."""
    origin = np.nan_to_num(observed)
    unit = np.abs(origin) + 1
    with np.errstate(all="ignore"):
        heights = np.fmax(log_likelihood(observed, observed + unit * _OFFSETS), -np.inf)  # NaN means impossible.
    heights = np.where(is_seen(observed), heights, 0)
    peak_height = heights.max(axis=0)
    is_impossible = np.isinf(peak_height)
    if is_impossible.any():
        value = observed[is_impossible][0]
        raise InputError(f"this noise gives {value:g} no probability at any clean value: check its parameters")

    peak_index = (heights - _TIE_BREAK * np.abs(_OFFSETS)).argmax(axis=0)
    peak = _OFFSETS.ravel()[peak_index]
    is_within_a_nat = heights > peak_height - 1
    measured_width = np.max(np.abs(_OFFSETS - peak) * is_within_a_nat, axis=0)
    width = measured_width + np.abs(peak) / 4 + _DISTANCES[0]  # The grid is coarser the farther out the peak is.
    return np.array([origin + unit * peak, np.square(unit * width)])
