"""Means of continuous columns, in which rows weigh by their error bars, as in a random-effects meta-analysis."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from debolt.channels.inversion import unbiased_values
from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import Array
from debolt.tasks.estimation.share import CONFIDENCE, Groups, Share
from debolt.tasks.estimation.weights import Weights

_USELESS_VARIANCE = 1000  # A row with over this many times the usual variance would swamp an unweighted mean.
_MAX_WIDENING = 4  # The most by which a standard error may grow, to remove a bias.
_BIAS_Z_SCORE = 3  # Chance gives this for one mean in 370, so that precision is seldom given up for nothing.
_MAX_CHECKED_CELLS = 10**6  # More would take longer, and only expose smaller misfits of the noise.
_TINY = 1e-300  # It keeps variances of zero from being divided by.


def estimate_means(
    channel: Channel, observed: Array, kinds: ColumnKinds, names: list[str], groups: Groups, weights: Weights
) -> list[list[Share]]:
    """Estimate the clean means of columns that share a channel: for each column, one for each group."""
    values, variances = unbiased_values(channel, observed)
    noise_fits = _noise_fits(channel, observed, kinds)
    by_column = []
    for column, name in enumerate(names):
        means = []
        for group, rows in groups.items():
            mean = _mean(name, group, values[rows, column], variances[rows, column], weights.take(rows))
            means.append(replace(mean, noise_fits=noise_fits[column]))
        by_column.append(means)
    return by_column


def _noise_fits(channel: Channel, observed: Array, kinds: ColumnKinds) -> list[bool]:
    """Tell for each column whether it can have come through the channel.

    Columns are tested alone only once the whole table has failed, or some would fail by chance.
    """
    rows = slice(None, None, -(-observed.size // _MAX_CHECKED_CELLS))
    channel = channel.of_rows(rows)
    observed = observed[rows]
    if channel.contradiction(observed, kinds, None) is None:
        return [True] * len(kinds)
    fits = []
    for column in range(len(kinds)):
        selected = np.array([column])
        reason = channel.of_columns(selected, len(kinds)).contradiction(observed[:, selected], kinds[selected], None)
        fits.append(not reason)
    return fits


def _mean(name: str, group: Hashable, values: Array, noise_variances: Array, weights: Weights) -> Share:
    """Estimate one mean. A row weighs by its precision, or under a survey's design by its weight alone."""
    is_used = ~np.isnan(values) & (weights.values > 0)
    values = values[is_used]
    noise_variances = noise_variances[is_used]
    if weights.is_design:
        noise_variances = np.zeros_like(noise_variances)
    counts, n_rows = weights.take(is_used).as_counts(values)
    if n_rows < 2:
        return Share.of_too_few(name, group, values, n_rows)

    clean_variance = _clean_variance(values, noise_variances, counts, n_rows)
    shares = _row_shares(values, counts, clean_variance + noise_variances + _TINY)
    mean = float(counts @ (shares * values))
    # The sandwich estimate, in which each row's squared residual is corrected for its leverage.
    squares = np.square(shares * (values - mean)) / (1 - shares).clip(1e-9)
    error = float(np.sqrt(counts @ squares))
    degrees_of_freedom = max(1 / (counts @ shares**2) - 1, 1)
    margin = float(special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * error
    return Share(name, group, mean, error, mean - margin, mean + margin, n_rows)


def _clean_variance(values: Array, noise_variances: Array, counts: Array, n_rows: int) -> float:
    """Estimate the clean values' variance as Paule and Mandel (1982) do, and add half of its standard error.

    The addition keeps one tiny error bar from taking all the weight by chance. With equal error bars the variance
    has no effect on the weights, and zero stands for it.
    """
    total_variance = float(counts @ np.square(values - np.average(values, weights=counts))) / (n_rows - 1)
    if not (np.ptp(noise_variances) > 0 and total_variance > 0):
        return 0.0
    least_noise = noise_variances.min()

    def excess_chi_square(variance: float) -> float:
        row_variances = variance + noise_variances + _TINY
        mean = np.average(values, weights=counts * (variance + least_noise + _TINY) / row_variances)
        return float(counts @ (np.square(values - mean) / row_variances)) - (n_rows - 1)

    variance = 1e-24 * total_variance  # As good as zero, and it has a logarithm.
    if excess_chi_square(variance) > 0:
        bracket = np.log(variance), np.log(2 * total_variance)
        log_variance = optimize.brentq(lambda log_guess: excess_chi_square(np.exp(log_guess)), *bracket)
        variance = np.exp(log_variance)
    relative_precisions = 1 / (variance + noise_variances) * (variance + least_noise)
    standard_error = np.sqrt(2 / (counts @ np.square(relative_precisions))) * (variance + least_noise)
    return variance + standard_error / 2


def _row_shares(values: Array, counts: Array, variances: Array) -> Array:
    """Give each row's share of the mean, which is in proportion to its precision unless that is plainly biased.

    Where error bars grow with the value, precision favours small values. So even shares are taken if they give
    another mean, by Hausman's (1978) test. Rows of useless precision still get almost none.
    """
    capped_variances = np.maximum(variances, _USELESS_VARIANCE * np.quantile(variances, 0.75))
    efficient = _by_precision(variances, counts)
    even = _by_precision(capped_variances, counts)

    def standard_error(shares: Array) -> float:
        return np.sqrt(counts @ (shares**2 * variances))

    difference = counts @ ((efficient - even) * (values - np.median(values)))
    is_biased = abs(difference) > _BIAS_Z_SCORE * standard_error(efficient - even)
    if is_biased and standard_error(even) < _MAX_WIDENING * standard_error(efficient):
        return even
    return efficient


def _by_precision(variances: Array, counts: Array) -> Array:
    precisions = variances.min() / variances
    return precisions / (counts @ precisions)
