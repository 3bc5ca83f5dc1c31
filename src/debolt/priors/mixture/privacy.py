"""Fitting a mixture that may be stored and shared, because no part of it gives away a row."""

from collections.abc import Callable

from debolt.core.observations import Observations
from debolt.priors.learning import screening
from debolt.priors.mixture import em
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.outliers import outlier_allowance, outlying_rows

Fit = Callable[[Observations], FiniteMixture]
Refit = Callable[[FiniteMixture, Observations], FiniteMixture]

_SECURE_ROWS = 100  # One step of EM doesn't take a component from this many rows to a handful.
_OUTLIER_ROUNDS = 2  # One outlier can hide another. More rounds would only peel a heavy tail.


def fit_privately(data: Observations, fit: Fit, refit: Refit) -> FiniteMixture:
    """Fit a mixture to all but the outliers: those of the whole table, and then those of each component.

    `fit` makes the first mixture. `refit` adapts one that has lost some rows or components.
    """
    data = screening.winsorised(data)
    allowance = outlier_allowance(len(data))
    # A component of a few rows can't tell its outlier from the rest, so the whole table goes first.
    is_outlier = outlying_rows(data, None, allowance)
    if is_outlier.any():
        data = data.take(~is_outlier)
    mixture = _without_thin_components(fit(data), data, refit)
    for _ in range(_OUTLIER_ROUNDS):
        allowance -= is_outlier.sum()
        is_outlier = outlying_rows(data, mixture, allowance)
        if not is_outlier.any():
            break
        data = data.take(~is_outlier)
        mixture = _without_thin_components(refit(mixture, data), data, refit)
    return _standardised(mixture, data)


def _without_thin_components(mixture: FiniteMixture, data: Observations, refit: Refit) -> FiniteMixture:
    """Drop the components that were losing their rows when EM stopped."""
    while len(mixture.weights) > 1 and mixture.weights.min() * len(data) < _SECURE_ROWS:
        thin = em.thin_components(mixture, data)
        if not len(thin):
            break
        mixture = refit(mixture.without(thin), data)
    return mixture


def _standardised(mixture: FiniteMixture, data: Observations) -> FiniteMixture:
    """Replace the centre and units. They came from other rows than these, and the difference could be one row."""
    if data.kinds.is_discrete.all():
        return mixture
    noise = data.continuous_tilt(slice(0, 1)).variance
    units_follow_noise = noise.ndim == 1 and bool(noise.all())
    return mixture.with_family(mixture.gaussians.standardised(mixture.weights, keep_units=units_follow_noise))
