"""The covariance that new clean rows will have, from the scatter of a few noisy ones.

Sampling spreads a scatter's eigenvalues apart. Those that stand above the Marchenko-Pastur edge of the rest, the
spikes, are shrunk as the spiked covariance model has it, and the rest, the bulk, are made equal. No rule here has a
scale, so a narrow component stays narrow. Every array has a mixture's components along its first axis.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.special import chdtri, erfcx

from debolt.runtime.arrays import TINY, Array

_REFINEMENTS = 3  # of the columns' unique variances. Each costs an eigendecomposition.
_FLOOR = 1e-6  # The least variance, as a share of its column's mean variance. It keeps a covariance invertible.
_MIN_NOISE_SHARE = 1e-10  # Scaled by a fainter noise, one column would drown the others' eigenvalues in rounding.
_FALSE_ALARMS = 1e-3  # The chance that equal eigenvalues are taken to differ. Each axis of each component is tested.
_BORROWED_ROWS = 0.5  # The weight of the other components' shape in a component's metric. It matters only to tiny ones.


def clean_covariances(scatter: Array, counts: Array, noise: Array, diagonal: bool, low_rank: bool) -> Array:
    """Estimate each component's predictive covariance of clean rows.

    Parameters
    ----------
    scatter : array of shape (components, n, n)
        The mean outer product of each component's noisy rows, about their mean.
    counts : array of shape (components,)
        How many rows each has.
    noise : array of shape (components, n)
        The noise's variances that are in the scatter.
    diagonal : bool
        Whether the columns are independent.
    low_rank : bool
        Whether to leave next to nothing on the axes that don't stand out of the noise.

    Returns
    -------
    array of shape (components, n, n)
    """
    n_columns = scatter.shape[1]
    dof = np.maximum(counts - 1, 1)[:, None]  # degrees of freedom
    scatter = scatter * (np.maximum(counts[:, None], 1) / dof)[:, :, None]
    variances = np.diagonal(scatter, axis1=1, axis2=2).clip(0)
    inflation = 1 + 1 / (dof + 1)  # A new row is also off by the error in the estimated mean.
    floor = _FLOOR * np.minimum(counts @ (variances + noise) / counts.sum() + _FLOOR, 1)
    if diagonal:
        clean = clean_variance(variances, noise, dof) * inflation + noise * (inflation - 1)
        return (clean + floor)[:, :, None] * np.eye(n_columns)
    if low_rank and noise.all():
        return _spikes_alone(scatter, noise, n_columns / dof) + np.diag(floor)
    usual_variances = counts @ variances / counts.sum() + floor
    clean = _in_better_metric(scatter, noise, dof, inflation, usual_variances, floor)
    return (clean + clean.mT) / 2 + np.diag(floor)


def toward_sample(shrunk: Array, scatter: Array, counts: Array, noise: Array) -> Array:
    """Give the scatter less its noise, with the `shrunk` covariance counting as one more row for each column."""
    n_columns = noise.shape[1]
    values, axes = np.linalg.eigh(scatter - noise[:, :, None] * np.eye(n_columns))
    share = ((n_columns + 1) / (counts + n_columns + 1))[:, None, None]
    return share * shrunk + (1 - share) * (axes * values.clip(0)[:, None]) @ axes.mT


def _in_better_metric(
    scatter: Array, noise: Array, dof: Array, inflation: Array, usual_variances: Array, floor: Array
) -> Array:
    """Shrink each scatter with its columns scaled by their noise or, if that fits worse, by their unique variance."""
    n_components, n_columns = noise.shape
    clean = np.empty_like(scatter)
    undecided = np.arange(n_components)
    log_determinants = np.full(n_components, np.inf)
    variances = np.maximum(np.diagonal(scatter, axis1=1, axis2=2), floor)
    if np.all(noise > _MIN_NOISE_SHARE * variances):
        by_noise = _Spectrum.of(scatter, noise, dof)
        clean = by_noise.less_its_metric(inflation)
        undecided = np.flatnonzero(~by_noise.is_spherical)
        log_determinants = by_noise.log_determinant
    if not len(undecided):
        return clean

    min_metric = np.maximum(noise[undecided] / 2, floor)
    by_uniqueness = _by_uniqueness(scatter[undecided], usual_variances, min_metric, dof[undecided])
    # By Akaike's criterion, a scale for each column has to pay its way.
    penalty = 2 * n_columns / dof[undecided, 0]
    is_better = by_uniqueness.log_determinant + penalty < log_determinants[undecided]
    if is_better.any():
        clean[undecided[is_better]] = by_uniqueness.less(noise[undecided], inflation[undecided])[is_better]
    return clean


def _spikes_alone(scatter: Array, noise: Array, aspect_ratio: Array) -> Array:
    """Shrink the spikes, and leave next to nothing on the axes that don't stand out of the noise."""
    noise_std = np.sqrt(noise)[:, :, None]
    values, vectors = np.linalg.eigh(scatter / noise_std / noise_std.mT)
    # A variance below √(aspect ratio) can hide in the noise. Few columns seldom have an empty axis, so they keep more.
    kept_share = np.clip((6 / noise.shape[1]) ** 2, 0.02, 0.7)
    hidden_variance = kept_share * np.sqrt(np.minimum(aspect_ratio, 1))
    factor = noise_std * vectors * np.sqrt(shrunk_spike(values, aspect_ratio) - 1 + hidden_variance)[:, None]
    return factor @ factor.mT


def _by_uniqueness(scatter: Array, usual_variances: Array, min_metric: Array, dof: Array) -> "_Spectrum":
    """Find the spectrum with each column scaled by the variance that it shares with no other, as in factor analysis."""
    n_columns = len(usual_variances)

    def scaled_by(variances: Array) -> _Spectrum:
        # A component of a few rows has about the shape of the others, though not their size.
        sizes = np.sort(variances / usual_variances, axis=1)
        median_size = (sizes[:, (n_columns - 1) // 2] + sizes[:, n_columns // 2]) / 2  # np.median takes far longer.
        borrowed = usual_variances * median_size[:, None]
        metric = (dof * variances + _BORROWED_ROWS * borrowed) / (dof + _BORROWED_ROWS)
        return _Spectrum.of(scatter, np.maximum(metric, min_metric), dof)

    spectrum = scaled_by(np.diagonal(scatter, axis1=1, axis2=2))
    for _ in range(_REFINEMENTS):
        if spectrum.is_spherical.all():
            break
        spectrum = scaled_by(spectrum.uniqueness)
    return spectrum


@dataclass(frozen=True)
class _Spectrum:
    """The shrunk eigenvalues of scatters whose columns are divided by the roots of `metric`, the largest first.

    Attributes
    ----------
    metric : array of shape (components, n)
    dof : array of shape (components, 1)
        The scatters' degrees of freedom.
    axes : array of shape (components, n, n)
        The eigenvectors, as columns, scaled back to the scatters' units.
    variances, axis_dof : arrays of shape (components, n)
        The variance along each axis, and the degrees of freedom that it rests on.
    leakage : array of shape (components, n)
        The factor by which the error in the axes above each one inflates its variance in new rows.
    uniqueness : array of shape (components, n)
        The part of each column's variance that the spikes don't explain.
    is_spherical : array of shape (components,)
        Whether the uniqueness is in proportion to the metric, but for sampling error.
    """

    metric: Array
    dof: Array
    axes: Array
    variances: Array
    axis_dof: Array
    leakage: Array
    uniqueness: Array
    is_spherical: Array

    @classmethod
    def of(cls, scatter: Array, metric: Array, dof: Array) -> Self:
        n_components, n_columns = metric.shape
        component = np.arange(n_components)[:, None]
        values, axes = _principal_axes(scatter, metric)

        # Each axis is judged against those from it on, after those above it have each used up a column and a row.
        position = np.arange(n_columns)
        columns_left = n_columns - position
        dof_left = np.maximum(dof - position, 0.5)
        tail_sums = values[:, ::-1].cumsum(axis=1)[:, ::-1]
        tail_means = tail_sums * dof / (dof_left * columns_left) + 1e-300
        rescaled = values * dof / dof_left
        is_testable = (dof_left > 2) & (tail_sums > 1e-12 * tail_sums[:, :1])
        is_past_edge = rescaled > bulk_edge(columns_left, dof_left) * tail_means
        stands_out = is_testable & (is_past_edge | _is_uneven(values, tail_sums, dof_left))
        rank = (stands_out * (position + 1)).max(axis=1, keepdims=True)
        is_spike = position < rank

        mean_below = np.maximum(tail_means[component, np.minimum(position + 1, rank)], 1e-30 * rescaled)
        spikes = shrunk_spike(rescaled / mean_below, (columns_left - 1) / dof_left)
        dof_after_spikes = dof_left[component, np.minimum(position, rank)]

        bulk_mean = tail_means[component, rank]
        bulk_dof = dof_left[component, rank]
        without_spikes = np.where(is_spike, bulk_mean, values * dof / bulk_dof)
        uniqueness = (np.square(axes) @ without_spikes[:, :, None])[:, :, 0]
        return cls(
            metric=metric,
            dof=dof,
            axes=axes,
            variances=mean_below * np.where(is_spike, spikes, 1),
            axis_dof=dof_after_spikes * np.where(is_spike, 1, n_columns - rank),
            leakage=dof / dof_after_spikes,
            uniqueness=uniqueness,
            is_spherical=_are_equal(uniqueness / metric / bulk_mean, bulk_dof[:, 0]),
        )

    @property
    def log_determinant(self) -> Array:
        """That of each covariance of new noisy rows. The lower it is, the better they are predicted."""
        return np.log(self._noisy_variances(1) * self.metric).sum(axis=1)

    def less_its_metric(self, inflation: Array) -> Array:
        """Give the clean covariances, where the metric is the noise's variance."""
        variances = (clean_variance(self.variances, 1, self.axis_dof) + 1) * self.leakage * inflation - 1
        return (self.axes * variances[:, None]) @ self.axes.mT

    def less(self, noise: Array, inflation: Array) -> Array:
        """Give the clean covariances under any noise, which comes off on the axes that make both diagonal."""
        roots = self.axes * np.sqrt(self._noisy_variances(inflation))[:, None]
        if not noise.any():
            return roots @ roots.mT * student_factor(self.dof)[:, :, None]
        whitened_noise = np.linalg.inv(roots) * np.sqrt(noise)[:, None]
        noise_shares, rotation = np.linalg.eigh(whitened_noise @ whitened_noise.mT)
        clean_shares = clean_variance(np.ones_like(noise_shares), noise_shares.clip(0), self.dof)
        axes = roots @ rotation
        return (axes * clean_shares[:, None]) @ axes.mT

    def _noisy_variances(self, inflation: Array | float) -> Array:
        """Give new noisy rows' variance along each axis."""
        return np.maximum(self.variances * student_factor(self.axis_dof) * self.leakage * inflation, _FLOOR * 1e-3)


def _principal_axes(scatter: Array, metric: Array) -> tuple[Array, Array]:
    """Give the eigenvalues in a metric, the largest first, and their axes in the scatters' units."""
    roots = np.sqrt(metric)
    values, vectors = np.linalg.eigh(scatter / roots[:, None] / roots[:, :, None])
    return values[:, ::-1].clip(0), roots[:, :, None] * vectors[:, :, ::-1]


def bulk_edge(n_columns: Array, dof: Array) -> Array:
    """Give white noise's largest likely sample eigenvalue: the Marchenko-Pastur edge, and a Tracy-Widom margin."""
    root_edge = 1 + np.sqrt(n_columns / dof)
    margin = root_edge * (dof**-0.5 + n_columns**-0.5) ** (1 / 3) / np.sqrt(dof)
    return root_edge**2 + margin


def _is_uneven(values: Array, tail_sums: Array, dof: Array) -> Array:
    """Tell whether the eigenvalues from each one on differ, by Bartlett's test.

    None can be more than their number times their mean, so with few columns even a perfect relation stays in the edge.
    """
    count, lost_dof, limit = _bartlett_terms(values.shape[1])
    log_sums = np.log(values[:, ::-1] + TINY).cumsum(axis=1)[:, ::-1]
    log_ratio = count * np.log(tail_sums / count + TINY) - log_sums
    return (dof >= 2 * count) & ((dof - lost_dof) * log_ratio > limit)


@cache
def _bartlett_terms(n_columns: int) -> tuple[Array, Array, Array]:
    """Give the number of eigenvalues from each one on, Bartlett's correction for so many, and the test's limit."""
    count = np.arange(n_columns, 0, -1.0)
    lost_dof = (2 * count**2 + count + 2) / (6 * count)
    limit = chdtri((count - 1) * (count + 2) / 2, _FALSE_ALARMS)
    limit[-1] = np.inf  # One eigenvalue can't be uneven.
    return count, lost_dof, limit


def _are_equal(relative_variances: Array, dof: Array) -> Array:
    """Tell whether sample variances of about 1 differ by no more than sampling error, which is a variance of 2/dof."""
    margin = 1.1 + 3 / np.sqrt(relative_variances.shape[1])  # Their variance is itself uncertain, if they are few.
    return relative_variances.var(axis=1) < 2 / dof * margin + 1e-3


def shrunk_spike(value: Array, aspect_ratio: Array) -> Array:
    """Give new rows' variance along an axis with this sample variance, above a bulk of 1.

    The aspect ratio is columns over rows. A true variance of 1 + s shows as (1 + s)(1 + ratio / s), and along an axis
    that is off the true one.
    """
    excess = np.maximum(value, (1 + np.sqrt(aspect_ratio)) ** 2) - 1 - aspect_ratio
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect_ratio, 0))) / 2 + 1e-12
    # The factor on the spike is the squared cosine between the two axes.
    return 1 + spike * (1 - aspect_ratio / spike**2).clip(0) / (1 + aspect_ratio / spike)


def clean_variance(variance: Array, noise: Array | float, dof: Array) -> Array:
    """Give the posterior mean of a sample variance less its noise. It is that of a normal cut off at zero."""
    standard_error = np.sqrt(2 / dof) * noise + 1e-300
    excess = variance * student_factor(dof) - noise
    with np.errstate(over="ignore"):
        z_score = (excess / standard_error).clip(max=20)  # Past this the cut makes no difference.
        return excess + standard_error * np.sqrt(2 / np.pi) / erfcx(-z_score / np.sqrt(2))


def student_factor(dof: Array) -> Array:
    """Give how much more a new row varies than a sample variance says: the variance of Student's t, up to 3."""
    return dof / np.maximum(dof - 2, dof / 3)
