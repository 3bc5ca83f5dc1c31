"""Learning a factor model from few, wide rows.

Two steps alternate. Missing and imprecise cells are imputed from the factors. The factors then become the principal
axes of those rows, with each column scaled by its unique variance. The spiked covariance model says which axes to keep,
and how far to shrink them.
"""

import numpy as np
from scipy.special import digamma, polygamma

from debolt.core.factors import ContinuousTilt
from debolt.core.privacy import MIN_ROWS
from debolt.priors.factor.family import FactorGaussian
from debolt.priors.gaussian.shrinkage import bulk_edge, clean_variance, shrunk_spike
from debolt.priors.mixture.one_component import MIN_VARIANCE_SHARE, independent_gaussian, principal_axes
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.parallel import matmul

_STEPS = 6  # Each imputes again, and takes one step of subspace iteration. With a tenth missing, three suffice.
_SPARE_AXES = 8  # They speed up the subspace iteration.
_ROWS_A_FACTOR = 3  # The rest of the rows are needed to measure the unique variances.
_MAX_HELD_SHARE = 0.95  # An axis with more of its variance than this in under five rows would give those away.
_MIN_UNIQUE_SHARE = 1e-4  # of a column's variance. One column then can't take a factor for itself.


def factor_gaussian(tilt: ContinuousTilt, max_factors: int, generator: np.random.Generator) -> FactorGaussian:
    """Fit the factors that stand out of sampling error, up to this many."""
    n_rows, n_columns = tilt.seen.shape
    independent = independent_gaussian(tilt)
    clean_variances = np.square(independent.units * independent.scales)
    counts = np.maximum(tilt.seen.sum(axis=0), 1)
    max_factors = min(max_factors, n_rows // _ROWS_A_FACTOR, (n_columns - 1) // 2)
    residuals = (tilt.observed - independent.centre) * tilt.seen
    usual_noise = np.ma.median(np.ma.array(tilt.cell_variance, mask=~tilt.seen), axis=0).filled(0)
    aspect_ratio = np.array(n_columns / max(n_rows - 1, 1))

    common = np.zeros(residuals.shape)
    loadings = np.zeros((0, n_columns))
    weights = _weights(tilt, clean_variances, usual_noise)
    unique = _unique_variances(tilt, residuals, weights, np.maximum(counts - 1, 1), clean_variances)
    basis = generator.standard_normal((n_rows, min(max_factors + _SPARE_AXES, n_rows)))
    n_steps = _STEPS if max_factors else 0
    for _ in range(n_steps):
        residual_variances = np.mean(weights**2 * (unique + tilt.cell_variance), axis=0)
        units = np.sqrt(np.maximum(residual_variances, unique / n_rows))
        imputed = common + weights * (residuals - common)
        imputed -= imputed.mean(axis=0)
        basis, variances, axes = _leading_axes(imputed / units, basis)

        kept = _kept_axes(basis, variances, n_columns)[:max_factors]
        variances = variances[kept]
        axes = axes[kept] * units
        loadings = np.sqrt(shrunk_spike(variances, aspect_ratio) - 1)[:, None] * axes
        scores = basis[:, kept] * np.sqrt((n_rows - 1) * variances)
        # This shrinkage has the least squared error (Gavish and Donoho, 2017). Without it, imputation feeds weak axes.
        shrinkage = np.sqrt(np.square(variances - 1 - aspect_ratio) - 4 * aspect_ratio) / variances
        common = matmul(scores * shrinkage, axes)
        dof = np.maximum(counts - 1 - len(kept), 1) * (1 - len(kept) / n_columns)
        unique = _unique_variances(tilt, residuals - matmul(scores, axes), weights, dof, clean_variances)
        weights = _weights(tilt, unique, usual_noise)

    shift = np.sum(weights * (residuals - common), axis=0) / np.maximum(weights.sum(axis=0), 1)
    # A new row is also off by the error in the centre and the loadings.
    estimation_error = (unique + usual_noise) * (1 + len(loadings)) / counts
    return FactorGaussian(independent.centre + shift, loadings, unique + estimation_error)


def _weights(tilt: ContinuousTilt, unique: Array, usual_noise: Array) -> Array:
    """Give each cell's precision, as a share of that of its column's usual cell, and at most 1."""
    return tilt.seen * np.minimum((unique + usual_noise) / (unique + tilt.cell_variance), 1)


def _leading_axes(rows: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Take a step of subspace iteration. Give the left singular vectors, the variances and the (axes, columns) axes."""
    basis, _ = np.linalg.qr(matmul(rows, matmul(rows.T, basis)))
    projected = matmul(basis.T, rows)
    squares, rotation = principal_axes(projected @ projected.T)
    squares = squares.clip(TINY)
    return basis @ rotation.T, squares / (len(rows) - 1), rotation @ projected / np.sqrt(squares)[:, None]


def _kept_axes(basis: Array, variances: Array, n_columns: int) -> Array:
    """Give the axes that stand above the Marchenko-Pastur edge, and don't rest on a handful of rows."""
    stands_out = variances > bulk_edge(np.array(n_columns), np.array(len(basis) - 1))
    held_shares = np.sort(basis**2, axis=0)[1 - MIN_ROWS :].sum(axis=0)
    return np.flatnonzero(stands_out & (held_shares < _MAX_HELD_SHARE))


def _unique_variances(tilt: ContinuousTilt, unexplained: Array, weights: Array, dof: Array, variances: Array) -> Array:
    """Estimate what the factors and the noise leave of each column's clean variance."""
    weights = weights**2
    totals = np.maximum(weights.sum(axis=0), 1e-12)
    noise = np.sum(weights * tilt.cell_variance, axis=0) / totals
    observed = np.sum(weights * unexplained**2, axis=0) / totals * tilt.seen.sum(axis=0) / dof
    observed = _moderated(np.maximum(observed, MIN_VARIANCE_SHARE * variances), dof)
    return np.maximum(clean_variance(observed, noise, dof), _MIN_UNIQUE_SHARE * variances)


def _moderated(variances: Array, dof: Array) -> Array:
    """Shrink sample variances together, as far as sampling error explains their differences (Smyth, 2004)."""
    logs = np.log(variances) - digamma(dof / 2) + np.log(dof / 2)
    sampling_variance = polygamma(1, dof / 2)
    true_variance = max(logs.var() - sampling_variance.mean(), 0)
    return np.exp(logs.mean() + (logs - logs.mean()) * true_variance / (true_variance + sampling_variance))
