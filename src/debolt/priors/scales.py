"""Each continuous column on its own scale: a logarithm, a power or none, chosen by likelihood.

The transforms are John and Draper's (1980): Box-Cox of 1 + |x| / offset, with the sign of x. They are smooth and
increasing on the whole line. Well above its offset, a value is on a plain logarithmic or power scale.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.special import eval_hermitenorm, factorial, roots_hermitenorm

from debolt.core.privacy import MIN_ROWS, round_number_below
from debolt.runtime.arrays import LARGEST_VALUE, TINY, Array, blocks

# The candidates: none, then logarithms, then roots. Offsets are in units of a column's typical magnitude.
_POWERS = np.array([1, 0, 0, 0, 0, 1 / 3, 1 / 3, 1 / 2, 1 / 2])
_OFFSETS = np.array([1, 1e-4, 1e-2, 1e-1, 1, 1e-4, 1e-1, 1e-4, 1e-1])

_MAX_ROWS = 2000  # They tell the candidates apart wherever the difference matters.
_MIN_VALUES = 2 * MIN_ROWS  # distinct ones. With fewer, a column has no shape to speak of.
_SIGNIFICANT_GAIN = 5.0  # nats. Sampling error gives the best candidate this much under one time in a hundred.
_LOGARITHM_LEAD = 3.0  # nats, that other transforms must gain on the plainest logarithm, which keeps products exact
_WORTHWHILE_GAIN = 0.02  # nats a row, which is 2% of a standard deviation
_SKEWED = 3.0  # standard errors of the skewness or kurtosis of a Gaussian sample
_RELATED = 3.0  # standard errors of the correlation of independent columns
_OUTLIER_BOUND = 6.0  # half-widths of a column's middle 80%. That is nearly eight standard deviations of a Gaussian.
_MAX_STRAY_SHARE = 0.01  # Commoner zeros are part of a column's shape, however few rows that makes.
_ROWS_A_COLUMN = 5  # complete ones, for a joint likelihood
_MIN_COMPLETE_SHARE = 0.2  # A joint likelihood reads only complete rows, and isn't worth losing more of the others.
_MAX_GROUP = 24  # columns in a joint likelihood. Its search takes the fourth power of this.
_MAX_RELATED = 256  # columns among which groups are looked for at once
_EXACT = 1e-6  # A relation that leaves this share of a column's variance is exact, and can gain no more.
_HEADROOM = 3.0  # times the largest magnitude, at least, for a ceiling
_NODES = 32  # of Gauss-Hermite quadrature. They hold a lognormal's variance to 1% up to a standard deviation of 3.5.
_FEW_NODES = 8  # These hold it to 0.01% up to a standard deviation of 1, and are exact for a root away from zero.
_CELLS_A_BLOCK = 2048  # Their nodes then stay in the cache.


@dataclass(frozen=True)
class Scales:
    """A monotone transform for each continuous column. Methods take arrays whose last axis is the columns.

    Attributes
    ----------
    powers : array of shape (columns,)
        0 is the logarithm, and 1 leaves a column exactly as it is.
    offsets : array of shape (columns,)
        Round numbers. A transform is about linear for values that are nearer than this to zero.
    signs : array of shape (columns,), or None
        1 or −1 for a logarithmic column whose values all but always have that sign, and 0 for any other.
    ceilings : array of shape (columns,), or None
        Powers of ten above each column's largest magnitude. A Gaussian's tail on a wide logarithmic scale would
        otherwise put a mean, or a sample, many orders of magnitude past all the data.

    Examples
    --------
    >>> normal = np.random.default_rng(0).normal(size=(500, 2))
    >>> values = np.column_stack([normal[:, 0], np.exp(normal[:, 1])])
    >>> scales = Scales.learnt(values)
    >>> scales.powers
    array([1., 0.])
    >>> np.allclose(scales.inverse(scales.forward(values)), values)
    True
    """

    powers: Array
    offsets: Array
    signs: Array | None = None
    ceilings: Array | None = None

    @classmethod
    def identity(cls, n_columns: int) -> Self:
        """Give the scales that leave every column as it is."""
        return cls(np.ones(n_columns), np.ones(n_columns))

    @classmethod
    def learnt(cls, values: Array) -> Self:
        """Choose scales for (rows, columns) values, in which NaN marks a missing value.

        Related columns are chosen together, by their joint Gaussian likelihood with the Jacobian. So those that are
        linear in each other as they come stay so. A column is left as it is, unless the gain is significant.
        """
        scales = cls.identity(values.shape[1])
        if len(values) < _MIN_VALUES:
            return scales
        signs = np.zeros(values.shape[1])
        rows = np.random.default_rng(0).permutation(len(values))[:_MAX_ROWS]
        for part in blocks(values.shape[1], _MAX_RELATED):
            sample = _without_stray_signs(np.asarray(values[rows, part], np.float64))
            for group in _groups_with_a_skewed_column(sample):
                chosen = _chosen_together(sample[:, group])
                scales.powers[part][group] = chosen.powers
                scales.offsets[part][group] = chosen.offsets
            is_positive = ~np.any(sample <= 0, axis=0)
            is_negative = ~np.any(sample >= 0, axis=0)
            signs[part] = is_positive.astype(np.float64) - is_negative
        largest = np.nan_to_num(np.fmax.reduce(np.abs(values), dtype=np.float64))
        ceilings = 10 ** np.ceil(np.log10(_HEADROOM * largest + TINY))
        return replace(scales, signs=signs * (scales.powers == 0), ceilings=ceilings * scales.is_scaled)

    @property
    def is_scaled(self) -> Array:
        """A mask of the columns that are transformed."""
        return self.powers != 1

    @property
    def _is_root(self) -> Array:
        return self.is_scaled & (self.powers != 0)

    def take(self, columns: Array | slice | list[int]) -> Self:
        """Give the scales of these columns."""
        signs = None if self.signs is None else self.signs[columns]
        ceilings = None if self.ceilings is None else self.ceilings[columns]
        return type(self)(self.powers[columns], self.offsets[columns], signs, ceilings)

    def is_stray(self, values: Array) -> Array:
        """Mark the values that have no true logarithm, in columns where nearly all have. They are mostly errors."""
        if self.signs is None:
            return np.zeros(np.shape(values), bool)
        return (self.signs != 0) & (self.signs * values <= 0)

    def forward(self, values: Array) -> Array:
        """Put values on their columns' scales. NaN stays NaN."""
        magnitudes = np.log1p(np.abs(values) / self.offsets)
        if self._is_root.any():
            powers = np.where(self._is_root, self.powers, 1)
            magnitudes = np.where(self._is_root, np.expm1(magnitudes * powers) / powers, magnitudes)
        return np.where(self.is_scaled, np.copysign(magnitudes, values), values)

    def inverse(self, scaled: Array) -> Array:
        """Give the values that `forward` turns into these. Their magnitudes are capped, so that squares are finite."""
        logarithms = np.abs(scaled, dtype=np.float64)
        if self._is_root.any():
            powers = np.where(self._is_root, self.powers, 1)
            logarithms = np.where(self._is_root, np.log1p(logarithms * powers) / powers, logarithms)
        with np.errstate(over="ignore"):
            magnitudes = np.minimum(self.offsets * np.expm1(logarithms), LARGEST_VALUE)
        return np.where(self.is_scaled, np.copysign(magnitudes, scaled), scaled)

    def unobserved(self, scaled: Array) -> Array:
        """Do as `inverse` does, for imputed or sampled values, which are clipped to the ceilings."""
        values = self.inverse(scaled)
        if self.ceilings is None:
            return values
        return np.where(self.is_scaled, values.clip(-self.ceilings, self.ceilings), values)

    def log_slope(self, values: Array) -> Array:
        """Give the log of the derivative of `forward` at each value. It is the Jacobian's term in a log density."""
        return (self.powers - 1) * np.log1p(np.abs(values) / self.offsets) - np.log(self.offsets) * self.is_scaled

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Give the mean and variance, in the data's units, of values that are Gaussian on these scales."""
        mean, variance = np.array(np.broadcast_arrays(mean, variance), np.float64)
        is_wide = (self.powers == 0) & (variance > 1)
        for cells, n_nodes in [(is_wide, _NODES), (self.is_scaled & ~is_wide, _FEW_NODES)]:
            scales = self.take(np.nonzero(cells)[-1])
            mean[cells], variance[cells] = _inverse_moments(scales, mean[cells], variance[cells], n_nodes)
        return mean, variance

    def joint_moments(self, means: Array, covariances: Array) -> tuple[Array, Array]:
        """Do as `moments` does, for means of shape (..., columns) and covariances of shape (..., columns, columns).

        By Mehler's formula, a covariance is a power series in the correlation, of the columns' Hermite coefficients.
        """
        deviations = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
        correlations = covariances / deviations[..., None] / deviations[..., None, :]
        nodes, weights = _gauss_hermite(_NODES)
        values = self.inverse(means + np.multiply.outer(nodes, deviations))
        degrees = np.arange(_NODES)[:, None]
        polynomials = eval_hermitenorm(degrees, nodes) / np.sqrt(factorial(degrees))
        coefficients = np.tensordot(polynomials * weights, values, 1)
        total = np.zeros(covariances.shape)
        for degree in range(1, _NODES):
            total += coefficients[degree, ..., None] * coefficients[degree, ..., None, :] * correlations**degree
        return coefficients[0], total

    def check_stored(self) -> None:
        """Raise ValueError unless every transform is increasing and onto."""
        shapes = {array.shape for array in (self.powers, self.offsets, self.signs, self.ceilings) if array is not None}
        if len(shapes) > 1 or not np.all((self.powers >= 0) & (self.offsets > 0)):
            raise ValueError("its columns' scales aren't valid")


def _inverse_moments(scales: Scales, mean: Array, variance: Array, n_nodes: int) -> tuple[Array, Array]:
    """Integrate the inverse of each of a flat list of cells, which has its own scale."""
    nodes, weights = _gauss_hermite(n_nodes)
    moments = np.empty((2, len(mean)))
    for part in blocks(len(mean), _CELLS_A_BLOCK):
        values = scales.take(part).unobserved(mean[part] + nodes[:, None] * np.sqrt(variance[part]))
        moments[0, part] = np.sum(weights[:, None] * values, axis=0)
        moments[1, part] = np.sum(weights[:, None] * np.square(values - moments[0, part]), axis=0)
    return moments[0], moments[1]


@cache
def _gauss_hermite(n_nodes: int) -> tuple[Array, Array]:
    nodes, weights = roots_hermitenorm(n_nodes)
    return nodes, weights / weights.sum()


def _without_stray_signs(values: Array) -> Array:
    """Treat a long column's few values that are zero, or have the wrong sign, as missing. No one row sets a scale."""
    is_stray = np.zeros(values.shape, bool)
    for sign in (1, -1):
        is_wrong = sign * values <= 0
        n_wrong = is_wrong.sum(axis=0)
        is_stray |= is_wrong & (n_wrong < MIN_ROWS) & (n_wrong <= _MAX_STRAY_SHARE * np.isfinite(values).sum(axis=0))
    return np.where(is_stray, np.nan, values)


def _groups_with_a_skewed_column(values: Array) -> list[list[int]]:
    """Group the most correlated columns first, as far as the complete rows support their joint likelihood."""
    is_seen = np.isfinite(values)
    counts = is_seen.sum(axis=0).clip(1)
    scores = _standardised(values, is_seen)
    squares = scores**2
    skewness = np.sum(squares * scores, axis=0) / counts
    kurtosis = np.sum(squares**2, axis=0) / counts - 3
    # In a Gaussian sample their variances are 6 and 24 over its size.
    standard_errors_off = np.maximum(np.abs(skewness) / np.sqrt(6), kurtosis / np.sqrt(24)) * np.sqrt(counts)
    is_skewed = standard_errors_off > _SKEWED
    if not is_skewed.any():
        return []

    # A few extreme rows mustn't decide which columns are related.
    scores = _standardised(scores.clip(-2, 2), is_seen)
    z_scores = np.triu(np.abs(scores.T @ scores) / np.sqrt(np.minimum.outer(counts, counts)), 1)
    is_related = z_scores > _RELATED
    strongest = np.argsort(-z_scores[is_related])[: _MAX_GROUP * len(counts)]
    pairs = np.argwhere(is_related)[strongest]
    group_of = [[column] for column in range(len(counts))]
    for first, second in pairs:
        merged = group_of[first] + group_of[second]
        if group_of[first] is group_of[second] or len(merged) > _MAX_GROUP:
            continue
        n_complete = is_seen[:, merged].all(axis=1).sum()
        if n_complete >= max(_ROWS_A_COLUMN * len(merged), _MIN_COMPLETE_SHARE * counts[merged].max()):
            for column in merged:
                group_of[column] = merged
    return [group for column, group in enumerate(group_of) if group[0] == column and is_skewed[group].any()]


def _standardised(values: Array, is_seen: Array) -> Array:
    """Give each column a mean of zero and a variance of one, with zero for a missing value."""
    counts = is_seen.sum(axis=0).clip(1)
    centred = np.where(is_seen, values - np.sum(values, axis=0, where=is_seen) / counts, 0)
    centred /= np.abs(centred).max(axis=0) + TINY  # Squares of tiny values would underflow.
    return centred / (np.sqrt(np.sum(centred**2, axis=0) / counts) + TINY)


def _chosen_together(values: Array) -> Scales:
    """Choose the scales of a few columns by the joint Gaussian likelihood of their complete rows."""
    n_columns = values.shape[1]
    candidates = [_candidates(column[np.isfinite(column)]) for column in values.T]
    values = values[np.isfinite(values).all(axis=1)]
    scaled = []
    is_outlier = np.zeros(len(values), bool)
    for column, scales in zip(values.T, candidates, strict=True):
        scaled.append(scales.forward(np.repeat(column[:, None], len(scales.powers), axis=1)))
        is_outlier |= _is_outlier(scaled[-1])
    values = values[~is_outlier]
    if len(values) < _MIN_VALUES:
        return Scales.identity(n_columns)

    # The log-likelihood a row is the sum of the columns' own, less half the log determinant of their correlations.
    every_scale = np.hstack(scaled)[~is_outlier]
    slopes = [_mean_log_slopes(column, scales) for column, scales in zip(values.T, candidates, strict=True)]
    powers = np.concatenate([scales.powers for scales in candidates])
    offsets = np.concatenate([scales.offsets for scales in candidates])
    penalty = (_SIGNIFICANT_GAIN / len(values) + _WORTHWHILE_GAIN) * (powers != 1)
    is_after_logarithm = np.concatenate([np.arange(len(scales.powers)) > 1 for scales in candidates])
    penalty += _LOGARITHM_LEAD / len(values) * is_after_logarithm
    marginal = np.concatenate(slopes) - np.log(every_scale.std(axis=0) + TINY) - penalty
    scores = _standardised(every_scale, np.ones(every_scale.shape, bool))
    correlations = scores.T @ scores / len(values) + _EXACT * np.eye(len(powers))
    ends = np.cumsum([len(scales.powers) for scales in candidates])
    options = np.split(np.arange(len(powers)), ends[:-1])
    chosen = _best_combination(marginal, correlations, options)
    return Scales(powers[chosen], offsets[chosen])


def _candidates(column: Array) -> Scales:
    """Give the scales that a column may take: none first, and then the plainest logarithm that it allows."""
    if len(np.unique(column)) < _MIN_VALUES:
        return Scales.identity(1)
    magnitudes = np.abs(column[column != 0])
    offsets = _OFFSETS * round_number_below(float(np.median(magnitudes)))
    is_allowed = offsets > 1 / LARGEST_VALUE
    if len(magnitudes) < len(column):
        # A zero stands for all that rounds to it. A smaller offset would give it a density without limit.
        is_allowed &= offsets >= magnitudes.min() / 2
    is_allowed[0] = True
    offsets[0] = 1
    return Scales(_POWERS[is_allowed], offsets[is_allowed])


def _is_outlier(scaled: Array) -> Array:
    """Mark the rows that are outliers on every one of a column's scales. They are no evidence of its shape."""
    low, high = np.quantile(scaled, [0.1, 0.9], axis=0)
    is_far = np.abs(scaled - (low + high) / 2) > _OUTLIER_BOUND * (high - low) / 2
    return np.all(is_far & (high > low), axis=1)


def _mean_log_slopes(column: Array, scales: Scales) -> Array:
    """Average each scale's Jacobian term over a column.

    A pile has a probability and no density, so stretching it is no gain. Where that would raise the average, a value
    counts at most twice as often as its commoner neighbour.
    """
    distinct, counts = np.unique(column, return_counts=True)
    padded = np.pad(counts, 1, constant_values=1)
    weights = np.minimum(counts, 2 * np.maximum(padded[:-2], padded[2:]))
    log_slopes = scales.log_slope(distinct[:, None])
    return np.minimum(np.average(log_slopes, axis=0, weights=weights), np.average(log_slopes, axis=0, weights=counts))


def _best_combination(marginal: Array, correlations: Array, options: list[Array]) -> Array:
    """Pick one of each column's options by coordinate ascent.

    A relation holds only if all its columns move at once, so there are three starts: no transforms, logarithms, and
    what each column would choose alone.
    """

    def log_likelihoods(combinations: Array) -> Array:
        _, log_determinants = np.linalg.slogdet(correlations[combinations[:, :, None], combinations[:, None, :]])
        return marginal[combinations].sum(axis=1) - log_determinants / 2

    untransformed = [option[0] for option in options]
    logarithms = [option[min(1, len(option) - 1)] for option in options]
    alone = [option[marginal[option].argmax()] for option in options]
    combinations = np.array([untransformed, logarithms, alone])
    for combination in combinations:
        for column in 2 * list(range(len(options))):
            trials = np.tile(combination, (len(options[column]), 1))
            trials[:, column] = options[column]
            combination[:] = trials[log_likelihoods(trials).argmax()]
    return combinations[log_likelihoods(combinations).argmax()]
