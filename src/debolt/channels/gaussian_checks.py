"""Checks of Gaussian noise against the data. Nothing that holds the noise can vary less than the noise alone does."""

import numpy as np
from scipy.special import chdtr, ndtri

from debolt.channels.parameters import FALSE_ALARMS
from debolt.core.factors import ContinuousTilt
from debolt.runtime.arrays import LARGEST_VALUE, TINY, Array, scan
from debolt.runtime.errors import InputError

_TOO_LITTLE = "has {:.0%} of the standard deviation that the noise alone would give"
_MAX_SVD_ROWS = 5000  # These two bound the time of the singular values. More would find subtler mixes.
_MAX_SVD_COLUMNS = 1000
_RISK_SLACK = 0.01  # of the noise's variance. Without it, the slightest bias would be an alarm in large data.
_ROUNDING = 1e-6  # in a correlation matrix, whose entries may have been stored as float32.


def check_covariances(factor: ContinuousTilt) -> None:
    """Raise InputError unless each row's covariance matrix is symmetric and positive semi-definite."""
    stds = np.sqrt(np.abs(factor.cell_variance)) + np.finfo(float).tiny ** 0.25  # No product of two is then zero.
    correlations = factor.variance / stds[:, None] / stds[:, :, None]
    is_symmetric = np.isclose(correlations, correlations.mT, atol=_ROUNDING).all(axis=(1, 2))
    least_eigenvalues = np.linalg.eigvalsh(np.nan_to_num(correlations))[:, 0]
    is_wrong = ~is_symmetric | (least_eigenvalues < -_ROUNDING)
    if is_wrong.any():
        raise InputError(f"the errors of row {is_wrong.argmax() + 1} aren't a symmetric, positive semi-definite matrix")


def pooled_std(observed: Array) -> float:
    """Give the root of the columns' pooled variance. It is zero for constant data."""
    counts, sums, sums_of_squares = np.zeros((3, observed.shape[1]))
    origin = np.full(observed.shape[1], np.nan)  # A value of each column, so that far-off data loses no digits.
    for _, block in scan(observed):
        origin = np.where(np.isnan(origin), np.fmax.reduce(block, axis=0), origin)
        shifted = block - origin
        counts += (~np.isnan(shifted)).sum(axis=0)
        sums += np.nansum(shifted, axis=0)
        sums_of_squares += np.nansum(shifted**2, axis=0)
    squared_deviations = (sums_of_squares - sums**2 / np.maximum(counts, 1)).sum()
    degrees_of_freedom = np.maximum(counts - 1, 0).sum()
    return float(np.sqrt(max(squared_deviations, 0) / max(degrees_of_freedom, 1)))


def noise_precisions(factor: ContinuousTilt) -> Array:
    """Give the reciprocal of each cell's noise variance, and zero in missing cells and exact ones."""
    return np.where(factor.seen & ~factor.exact, 1 / factor.cell_variance.clip(TINY), 0)


def too_little_variance(factor: ContinuousTilt, precisions: Array) -> str | None:
    """Say which column, or that some mix of the columns, varies significantly less than its noise."""
    means = (precisions * factor.observed).sum(axis=0) / precisions.sum(axis=0).clip(TINY)
    whitened = np.sqrt(precisions) * (factor.observed - means)
    is_noisy = precisions > 0
    reason = _quiet_column(whitened, is_noisy)
    if reason is not None or factor.variance.ndim > 1:
        return reason
    return _quiet_mix(whitened[is_noisy.all(axis=1)])


def negative_risk(squared_errors: Array, precisions: Array) -> str | None:
    """Give a reason if unbiased estimates of squared errors sum to significantly less than zero, as no error can."""
    total = np.nansum(squared_errors * precisions, axis=1).sum()
    n_cells = np.count_nonzero(precisions)
    standard_error = np.sqrt(2 * n_cells)  # as of a χ² variable
    if total < ndtri(FALSE_ALARMS / 3) * standard_error - _RISK_SLACK * n_cells:
        return "the values follow the rest of their rows more closely than the noise allows"
    return None


def _quiet_column(whitened: Array, is_noisy: Array) -> str | None:
    """Make a one-sided χ² test of each column's variance, with Bonferroni's correction."""
    degrees_of_freedom = np.maximum(is_noisy.sum(axis=0) - 1, 0)
    chi_squared = np.square(whitened.clip(-LARGEST_VALUE, LARGEST_VALUE)).sum(axis=0)
    p_values = np.where(degrees_of_freedom > 0, chdtr(np.maximum(degrees_of_freedom, 1), chi_squared), 1)
    if p_values.min() < FALSE_ALARMS / len(p_values):
        column = p_values.argmin()
        std_ratio = np.sqrt(chi_squared[column] / degrees_of_freedom[column])
        return f"column {column + 1} {_TOO_LITTLE.format(std_ratio)}"
    return None


def _quiet_mix(whitened: Array) -> str | None:
    """Compare the least singular value of complete rows with Davidson and Szarek's bound for a matrix of noise."""
    matrix = whitened[:_MAX_SVD_ROWS, :_MAX_SVD_COLUMNS]
    if min(matrix.shape) < 2:
        return None
    short_side, long_side = sorted((len(matrix) - 1, matrix.shape[1]))  # Centring takes away one row's freedom.
    least = np.linalg.svd(matrix - matrix.mean(axis=0), compute_uv=False)[short_side - 1]
    bound = np.sqrt(long_side) - np.sqrt(short_side) - np.sqrt(-2 * np.log(FALSE_ALARMS))
    if least < bound:
        return f"a mix of the columns {_TOO_LITTLE.format(least / np.sqrt(long_side))}"
    return None
