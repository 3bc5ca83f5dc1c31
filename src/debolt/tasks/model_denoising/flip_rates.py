"""Estimating the flip rates that turn clean rows into a model's samples, by the method of moments.

Flips shrink a column's covariances with the others, and its proportions' distance from uniform, by one factor: its
attenuation, which for a binary column is 1 − P(0→1) − P(1→0).
"""

import math
from dataclasses import dataclass

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul

_BATCHES = 8  # The clean rows are split, and the scatter between batches gives standard errors. Each costs memory.
_MAX_PARTNERS = 1500  # The indicators with which each one's covariance is taken. It bounds the time and the memory.
_ASYMMETRY = 0.15  # About how far unequal flips can mislead an estimate from a binary column's proportion alone.
_ITERATIONS = 8  # A column's attenuation depends on its partners', so they are refined together.
# Past these the samples say next to nothing of a column, and a noise must leave something to learn from.
_MIN_ATTENUATION = 0.1
_MAX_RATE = 0.9


@dataclass(frozen=True)
class _Moments:
    """The moments of the columns' indicators: one for a binary column, and one for each category of any other.

    Attributes
    ----------
    columns : array of shape (indicators,)
        The column that each indicator belongs to.
    partner_columns : array of shape (partners,)
        The same, for the indicators with which covariances are taken.
    sample_means, sample_covariances : arrays of shape (indicators,) and (indicators, partners)
        A mean is a proportion's distance from uniform.
    clean_means, clean_covariances : arrays
        The same, with a first axis for the batches. Covariances within a column are zero.
    clean_squares : array of shape (columns,)
        The clean indicators' sum of squares about their means.
    n_samples, n_clean : int
    """

    columns: Array
    partner_columns: Array
    sample_means: Array
    sample_covariances: Array
    clean_means: Array
    clean_covariances: Array
    clean_squares: Array
    n_samples: int
    n_clean: int


def estimate_flip_rates(samples: Array, rows: Array, kinds: ColumnKinds) -> tuple[Array, Array]:
    """Estimate `Flip`'s two rates for each discrete column, from noisy samples and from clean rows."""
    moments = _moments(samples, rows, kinds)
    attenuation = _attenuation(moments, kinds)
    total_rate = 1 - attenuation
    up = total_rate * (kinds.n_categories - 1) / kinds.n_categories
    if kinds.is_binary.any():
        up[kinds.is_binary] = _rates_from_zero_to_one(moments, attenuation, kinds.is_binary)
    down = np.where(kinds.is_binary, (total_rate - up).clip(0), up)
    return up, down


def _moments(samples: Array, rows: Array, kinds: ColumnKinds) -> _Moments:
    columns = np.repeat(np.arange(len(kinds)), np.where(kinds.is_binary, 1, kinds.n_categories))
    codes = np.concatenate([[1] if size == 2 else np.arange(size) for size in kinds.n_categories])
    uniform = (1 / kinds.n_categories[columns]).astype(np.float32)
    partner_stride = math.ceil(len(columns) / _MAX_PARTNERS)
    partners = slice(None, None, partner_stride)

    noisy = (samples[:, columns] == codes) - uniform
    sample_means = noisy.mean(axis=0, dtype=np.float64)
    noisy -= sample_means

    clean = (rows[:, columns] == codes) - uniform
    centred = clean - clean.mean(axis=0)
    is_other_column = columns[:, None] != columns[partners]
    clean_means = []
    clean_covariances = []
    for batch in np.array_split(np.arange(len(clean)), min(_BATCHES, len(clean))):
        clean_means.append(clean[batch].mean(axis=0))
        clean_covariances.append(centred[batch].T @ centred[batch, partners] * is_other_column / len(batch))
    return _Moments(
        columns=columns,
        partner_columns=columns[partners],
        sample_means=sample_means,
        sample_covariances=matmul(noisy.T, noisy[:, partners]) / len(noisy),
        clean_means=np.array(clean_means),
        clean_covariances=np.array(clean_covariances),
        clean_squares=np.bincount(columns, np.square(centred).sum(axis=0)),
        n_samples=len(samples),
        n_clean=len(rows),
    )


def _attenuation(moments: _Moments, kinds: ColumnKinds) -> Array:
    """Estimate each column's attenuation from its means and from its covariances, and combine the two by precision."""
    # A column's covariances rest on its rarer values. Where those are few, the batches can't show the sampling error.
    rarity_variance = 0.25 / (moments.clean_squares + 1e-9)
    attenuation = np.ones(len(kinds))
    for _ in range(_ITERATIONS):
        from_means, variance_from_means = _slopes(
            moments, moments.sample_means[:, None], moments.clean_means[:, :, None], attenuation
        )
        variance_from_means += _ASYMMETRY**2 * kinds.is_binary

        with_noisy_partners = moments.clean_covariances * attenuation[moments.partner_columns].astype(np.float32)
        from_covariances, variance_from_covariances = _slopes(
            moments, moments.sample_covariances, with_noisy_partners, attenuation
        )
        variance_from_covariances += rarity_variance

        precision = 1 / variance_from_covariances + 1 / variance_from_means
        combined = (from_covariances / variance_from_covariances + from_means / variance_from_means) / precision
        combined = _shrink_to_mean(combined, 1 / precision)
        # A column and its partners correct the same error at once, so each goes half of the way.
        attenuation = np.sqrt(attenuation * combined.clip(_MIN_ATTENUATION, 1))
    return attenuation


def _slopes(moments: _Moments, noisy: Array, clean: Array, rough_slopes: Array) -> tuple[Array, Array]:
    """Regress the samples' moments on the clean rows', and give each column's slope with its variance.

    `noisy` is (indicators, moments), and `clean` has the batches first. Squares are taken between batches, since
    sampling error would add to them within one.
    """

    def sums_by_column(terms: Array) -> Array:
        return np.array([np.bincount(moments.columns, batch) for batch in terms.sum(axis=2)])

    n_batches = len(clean)
    other_batches = (clean.sum(axis=0) - clean) / (n_batches - 1)
    products = sums_by_column(clean * noisy)
    squares = sums_by_column(clean * other_batches)
    mean_square = squares.mean(axis=0).clip(1e-12)
    slopes = products.mean(axis=0) / mean_square
    # The variance of a ratio by the delta method, with a floor for batches that happen to agree.
    clean_error = (products - 2 * rough_slopes * squares).var(axis=0, ddof=1) / n_batches + 1 / moments.n_clean**3
    sample_error = 1 / moments.n_samples / mean_square / 16
    return slopes, clean_error / mean_square**2 + sample_error


def _rates_from_zero_to_one(moments: _Moments, attenuation: Array, is_binary: Array) -> Array:
    """Solve noisy proportion = P(0→1) + attenuation × clean proportion, for each binary column."""
    indicators = is_binary[moments.columns]
    attenuation = attenuation[is_binary]
    noisy = moments.sample_means[indicators] + 0.5
    clean = moments.clean_means.mean(axis=0)[indicators] + 0.5
    clean_error = attenuation**2 * (clean * (1 - clean) + 1 / moments.n_clean) / moments.n_clean
    variances = clean_error + 0.25 / moments.n_samples
    return _shrink_to_mean(noisy - attenuation * clean, variances).clip(0, _MAX_RATE)


def _shrink_to_mean(values: Array, variances: Array) -> Array:
    """Shrink estimates toward their mean, as far as sampling error explains their differences.

    The variance between their true values is estimated as DerSimonian and Laird (1986) do.
    """
    weights = 1 / variances
    excess_chi_square = weights @ np.square(values - np.average(values, weights=weights)) - (len(values) - 1)
    true_variance = max(excess_chi_square, 0) / (weights.sum() - weights @ weights / weights.sum() + 1e-300)
    mean = np.average(values, weights=1 / (variances + true_variance))
    return mean + (values - mean) * true_variance / (true_variance + variances)
