"""Numerical integrals over each cell's clean value, for likelihoods that have no closed form for them."""

from collections.abc import Callable

import numpy as np

from debolt.runtime.arrays import Array, is_seen
from debolt.runtime.errors import InputError

LogLikelihood = Callable[[Array, Array], Array]  # of (observed, clean)

_N_NODES = 33  # More are more accurate, and each costs a call of the likelihood.
_NODE_SPACING = 2 / (_N_NODES - 1)
_CAVITY_STDS = 6  # A Gaussian has two billionths of its mass beyond this many standard deviations.
_MIN_REACH = 2.5  # sinh(2.5) is 6, so the nodes also cover that many of the guess's standard deviations.
_LOG_ZERO = -1e200  # It stands for −inf, whose differences would be NaN.
_MIN_VARIANCE_RATIO = 1e-3  # to the guess's variance. The nodes are too far apart to measure a narrower peak.

# Where to look for a peak, in units of |observed| + 1: at every scale on both sides, about a factor of 2 apart.
_DISTANCES = np.geomspace(1e-7, 1e3, 36)
_OFFSETS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])[:, None, None]
_TIE_BREAK = 1e-9  # The nats lost for each unit of offset, so that on a flat top the nearest point wins.
_WINDOW = np.array([1, 25])[:, None, None]  # It turns a mean and variance into those of a Gaussian five times as wide.
_REFINEMENTS = 2  # The first mends the coarse search, and the second then has its nodes in the right place.


def tilted_moments(
    log_likelihood: LogLikelihood, observed: Array, cavity: Array, guess: Array, power: float = 1.0
) -> Array:
    """Give the log mass, mean and variance of each cell's likelihood, to a power, times a Gaussian cavity.

    The nodes are at centre + scale × sinh(t) for evenly spaced t. So they are dense about the guess, and thin out until
    they cover the cavity.

    Parameters
    ----------
    log_likelihood : function of (observed, clean)
    observed : array of shape (rows, columns)
    cavity, guess : arrays of shape (2, rows, columns)
        The mean and the variance of the cavity, and roughly those of the product.
    power : float

    Returns
    -------
    array of shape (3, rows, columns)
        NaN where a value is missing, or is impossible at every node.
    """
    cavity_mean, cavity_variance = cavity
    centre, guess_variance = guess
    scale = np.sqrt(guess_variance)
    farthest = np.abs(cavity_mean - centre) + _CAVITY_STDS * np.sqrt(cavity_variance)
    reach = np.arcsinh(farthest / scale).clip(_MIN_REACH)
    growth = _exponentials(reach)
    offsets = (growth - growth[::-1]) * (scale / 2)

    with np.errstate(all="ignore"):
        log_integrand = offsets + (centre - cavity_mean)
        log_integrand *= log_integrand
        log_integrand *= -0.5 / cavity_variance
        log_integrand += np.fmax(power * log_likelihood(observed, centre + offsets), _LOG_ZERO)
        log_peak = log_integrand.max(axis=0)
        log_integrand -= log_peak
        heights = np.exp(log_integrand.astype(np.float32))  # It is several times quicker than in float64.
    # The distance between nodes goes as cosh, which is the derivative of sinh.
    weights = (growth + growth[::-1]) * heights

    total = weights.sum(axis=0)
    log_mass = log_peak + np.log(total * scale * reach * _NODE_SPACING / np.sqrt(8 * np.pi * cavity_variance))
    shift = np.einsum("n...,n...->...", weights, offsets) / total
    offsets -= shift
    variance = np.einsum("n...,n...,n...->...", weights, offsets, offsets) / total
    variance = np.maximum(variance, _MIN_VARIANCE_RATIO * guess_variance)
    is_defined = is_seen(observed) & (log_peak > _LOG_ZERO / 10)
    return np.where(is_defined, (log_mass, centre + shift, variance), np.nan)


def _exponentials(reach: Array) -> Array:
    """Give exp(t) at evenly spaced t from −reach to reach, along a new first axis. Products are quicker than exp."""
    ratio = np.exp(reach * _NODE_SPACING)
    values = np.empty((_N_NODES, *reach.shape))
    values[0] = np.exp(-reach)
    for node in range(1, _N_NODES):
        np.multiply(values[node - 1], ratio, out=values[node])
    return values


def gaussian_approximation(log_likelihood: LogLikelihood, observed: Array) -> tuple[Array, Array]:
    """Give the centre and the variance of a Gaussian in the clean value that is roughly like each cell's likelihood.

    They come from the moments of the likelihood's square, which has a variance even if the tails are heavy.
    """
    guess = _search_for_peak(log_likelihood, observed)
    for _ in range(_REFINEMENTS):
        refined = tilted_moments(log_likelihood, observed, guess * _WINDOW, guess, power=2)[1:]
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
