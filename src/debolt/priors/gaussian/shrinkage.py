"""The covariance that new clean rows will have, from the scatter of a few noisy ones.

Sampling spreads a scatter's eigenvalues apart. Those that stand out of the rest are shrunk as the spiked covariance
model has it, and the rest are made equal. No rule here has a scale, so a narrow component stays narrow.
"""

import numpy as np
from scipy.special import erfcx

from debolt.runtime.arrays import Array

_REFINEMENTS = 3
_FLOOR = 1e-6  # The least variance, as a share of the largest component's.


def clean_covariances(scatter: Array, counts: Array, noise: Array, diagonal: bool, low_rank: bool) -> Array:
    """scatter: (components, n, n), of `counts` rows each. noise: (components, n), the variances that are in it."""
    freedom = np.maximum(counts - 1, 1)[:, None]
    scatter = scatter * (np.maximum(counts[:, None], 1) / freedom)[:, :, None]
    variances = np.diagonal(scatter, axis1=1, axis2=2).clip(0)
    mean_doubt, floor = (
        1 + 1 / (freedom + 1),
        _FLOOR * np.minimum(counts @ (variances + noise) / counts.sum() + _FLOOR, 1),
    )
    if diagonal:
        clean = _less_noise(variances, noise, freedom) * mean_doubt + noise * (mean_doubt - 1)
        return (clean + floor)[:, :, None] * np.eye(len(floor))
    if low_rank and noise.all():
        return _spikes_alone(scatter, noise, len(floor) / freedom) + np.diag(floor)
    clean, unsettled = np.empty_like(scatter), np.ones(len(counts), bool)
    if noise.all():
        by_noise = _Spectrum(scatter, noise, freedom)
        clean, unsettled = by_noise.less_its_metric(mean_doubt), ~by_noise.is_spherical
    if unsettled.any():
        usual = counts @ variances / counts.sum() + floor
        own = _by_uniqueness(scatter[unsettled], usual, np.maximum(noise[unsettled] / 2, floor), freedom[unsettled])
        # By Akaike's criterion, a scale for each column has to pay its way.
        better = own.entropy + 2 * len(floor) / freedom[unsettled, 0] < (
            by_noise.entropy[unsettled] if noise.all() else np.inf
        )
        if better.any():
            clean[np.flatnonzero(unsettled)[better]] = own.less(noise[unsettled], mean_doubt[unsettled])[better]
    return (clean + clean.mT) / 2 + np.diag(floor)


def toward_sample(shrunk: Array, scatter: Array, counts: Array, noise: Array) -> Array:
    """The scatter less its noise, with the `shrunk` covariance counting as one more row for each column."""
    values, axes = np.linalg.eigh(scatter - noise[:, :, None] * np.eye(size := noise.shape[1]))
    share = ((size + 1) / (counts + size + 1))[:, None, None]
    return share * shrunk + (1 - share) * (axes * values.clip(0)[:, None]) @ axes.mT


def _spikes_alone(scatter: Array, noise: Array, ratio: Array) -> Array:
    """With next to nothing on the axes that don't stand out of the noise. A few columns seldom have an empty one."""
    roots = np.sqrt(noise)[:, :, None]
    values, vectors = np.linalg.eigh(scatter / roots / roots.mT)
    least = np.clip((6 / noise.shape[1]) ** 2, 0.02, 0.7) * np.sqrt(np.minimum(ratio, 1))
    factor = roots * vectors * np.sqrt(_spike(values, ratio) - 1 + least)[:, None]
    return factor @ factor.mT


def _by_uniqueness(scatter: Array, usual: Array, least: Array, freedom: Array) -> "_Spectrum":
    """With each column scaled by the part of its variance that is its own, as in factor analysis."""

    def spectrum(variances: Array) -> _Spectrum:
        # A component of a few rows has about the shape of the others. It keeps its own size.
        alike = usual * np.median(variances / usual, axis=1, keepdims=True)
        return _Spectrum(scatter, np.maximum((freedom * variances + 0.5 * alike) / (freedom + 0.5), least), freedom)

    found = spectrum(np.diagonal(scatter, axis1=1, axis2=2))
    for _ in range(_REFINEMENTS):
        if found.is_spherical.all():
            break
        found = spectrum(found.uniqueness)
    return found


class _Spectrum:
    """Of scatters whose columns are divided by the roots of `metric`, the largest first.

    own: the variance along each axis. leak: the factor by which the error in the axes above it inflates that.
    """

    def __init__(self, scatter: Array, metric: Array, freedom: Array) -> None:
        size, roots = metric.shape[1], np.sqrt(metric)
        values, vectors = np.linalg.eigh(scatter / roots[:, None] / roots[:, :, None])
        values, self._axes = values[:, ::-1].clip(0), roots[:, :, None] * vectors[:, :, ::-1]
        above = np.arange(size)
        rest, left = size - above, np.maximum(freedom - above, 0.5)  # Each axis uses up a column and a row.
        tails = values[:, ::-1].cumsum(axis=1)[:, ::-1]
        levels, tops = tails * freedom / (left * rest) + 1e-300, values * freedom / left
        # The Marchenko-Pastur edge, and a margin on the scale of the Tracy-Widom law.
        reach = 1 + np.sqrt(rest / left)
        edge = reach**2 + reach * (left**-0.5 + rest**-0.5) ** (1 / 3) / np.sqrt(left)
        stands_out = (tops > edge * levels) & (left > 2) & (tails > 1e-12 * tails[:, :1])
        rank = (stands_out * (above + 1)).max(axis=1, keepdims=True)
        last = np.minimum(above, rank)
        below = np.take_along_axis(levels, np.minimum(above + 1, rank), axis=1).clip(1e-30 * tops)
        self.own = below * np.where(above < rank, _spike(tops / below, (rest - 1) / left), 1)
        self.freedom = np.take_along_axis(left, last, axis=1) * np.where(above < rank, 1, size - rank)
        self.leak = freedom / np.take_along_axis(left, last, axis=1)
        self.entropy = np.log(self._total(1) * metric).sum(axis=1)
        level, left = (np.take_along_axis(own, rank, axis=1) for own in (levels, left))
        self.uniqueness = (np.square(self._axes) @ np.where(above < rank, level, values * freedom / left)[:, :, None])[
            :, :, 0
        ]
        # Luck alone gives the columns' own variances a relative variance of 2 / rows.
        self.is_spherical = (self.uniqueness / metric / level).var(axis=1) < 2 / left[:, 0] * (
            1.1 + 3 / np.sqrt(size)
        ) + 1e-3
        self._rows = freedom

    def less_its_metric(self, inflation: Array) -> Array:
        variances = (_less_noise(self.own, 1, self.freedom) + 1) * self.leak * inflation - 1
        return (self._axes * variances[:, None]) @ self._axes.mT

    def less(self, noise: Array, inflation: Array) -> Array:
        roots = self._axes * np.sqrt(self._total(inflation))[:, None]
        if not noise.any():
            return roots @ roots.mT * _student(self._rows)[:, :, None]
        white = np.linalg.inv(roots) * np.sqrt(noise)[:, None]
        shares, axes = np.linalg.eigh(white @ white.mT)
        kept = _less_noise(np.ones_like(shares), shares.clip(0), self._rows)
        return (roots @ axes * kept[:, None]) @ (roots @ axes).mT

    def _total(self, inflation: Array | float) -> Array:
        return np.maximum(_less_noise(self.own, 0, self.freedom) * self.leak * inflation, _FLOOR * 1e-3)


def _spike(value: Array, ratio: Array) -> Array:
    """New rows' variance along an axis with this sample variance, above others of 1. `ratio` is columns over rows."""
    middle = np.maximum(value, (1 + np.sqrt(ratio)) ** 2) - 1 - ratio
    spike = (middle + np.sqrt(np.maximum(middle**2 - 4 * ratio, 0))) / 2 + 1e-12
    return 1 + spike * (1 - ratio / spike**2).clip(0) / (1 + ratio / spike)


def _less_noise(variance: Array, noise: Array | float, freedom: Array) -> Array:
    """The clean variance's posterior mean, in a normal approximation. It is always above zero."""
    error = np.sqrt(2 / freedom) * noise + 1e-300
    excess = variance * _student(freedom) - noise
    with np.errstate(over="ignore"):
        return excess + error * np.sqrt(2 / np.pi) / erfcx(-(excess / error).clip(max=20) / np.sqrt(2))


def _student(freedom: Array) -> Array:
    """How much more a new row varies than a sample variance says, through the doubt about that."""
    return freedom / np.maximum(freedom - 2, freedom / 3)
