"""Estimating the level of a table's Gaussian noise, from the directions or frequencies in which it has nothing else."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from debolt.runtime.arrays import TINY, Array
from debolt.runtime.errors import InputError

_MAX_CELLS = 30_000_000  # It bounds the time and the memory of the singular value decomposition.
_MIN_DIRECTIONS = 5  # Fewer can't hold both a signal and a bulk of noise.
_MANY_DIRECTIONS = 50  # This many equal variances don't come about by chance.
_MIN_GAP = 3  # With fewer, the weakest signal must be this many times the largest variance that noise gives.
_MIN_RESIDUAL_SHARE = 0.1  # A column that the signal's axes take more of says little about its noise.
# These trade refusing a noise that is white against accepting one that isn't.
_MIN_P_VALUE = 0.002
_MAX_KURTOSIS_Z = 3.5

_MIN_SIGNAL_ROWS = 100  # With fewer, white noise can't be told from a random walk.
_MAX_LOG_RATIO = 0.2  # between the levels at lags of two and one. A random walk's is 0.35.
_WINSOR = 6.0  # median absolute differences, or four standard deviations. Past that they are a signal's sharp features.


@dataclass(frozen=True)
class NoiseLevel:
    """An estimated noise level.

    Attributes
    ----------
    sigma : float
        The noise's standard deviation.
    error : float
        How far either way it may well be off.
    """

    sigma: float
    error: float


def cannot_estimate(reason: str) -> InputError:
    """Make the error that asks the user for a level."""
    return InputError(f"gaussian:auto can't tell noise from signal here: {reason}. Give the level.")


def table_noise_level(values: Array) -> NoiseLevel:
    """Estimate white noise: across the columns if they allow that, and otherwise along the rows."""
    try:
        return _level_across_columns(values)
    except InputError:
        level = signal_noise_level(values)
        if level is None:
            raise
        return level


def signal_noise_level(values: Array) -> NoiseLevel | None:
    """Estimate white noise on columns that each vary smoothly down the rows, or give None if they aren't like that.

    Second differences leave next to nothing of such a signal. Those of white noise are as large at any lag.
    """
    levels = []
    for column in np.asarray(values[: _MAX_CELLS // values.shape[1]], np.float64).T:
        column = column[~np.isnan(column)]
        if len(column) < _MIN_SIGNAL_ROWS:
            return None
        at_lag_one = _second_difference_std(column, 1)
        at_lag_two = _second_difference_std(column, 2)
        if not at_lag_one > 0:
            return None
        relative_error = 1 / np.sqrt(len(column))
        tolerance = min(0.03 + 3 * relative_error, _MAX_LOG_RATIO)
        depends_on_lag = abs(np.log(at_lag_two / at_lag_one + TINY)) > tolerance
        is_all_noise = column.std() < at_lag_one * np.exp(tolerance)
        if depends_on_lag or is_all_noise:
            return None
        levels.append(NoiseLevel(at_lag_one, at_lag_one * (2 * relative_error + 0.02)))
    sigma = float(np.mean([level.sigma for level in levels]))
    if any(abs(level.sigma - sigma) > 2 * level.error for level in levels):
        return None
    return NoiseLevel(sigma, max(level.error for level in levels))


def _second_difference_std(column: Array, lag: int) -> float:
    """Estimate white noise's standard deviation from second differences, which have six times its variance."""
    differences = np.abs(column[2 * lag :] - 2 * column[lag:-lag] + column[: -2 * lag])
    winsorised = np.minimum(differences, _WINSOR * np.median(differences))
    return float(np.sqrt(np.mean(winsorised**2) / 6))


def _level_across_columns(values: Array) -> NoiseLevel:
    """Estimate white noise in rows whose signal leaves many directions empty.

    The variances along those directions, the bulk, then follow the Marchenko-Pastur distribution.
    """
    step = -(-values.size // _MAX_CELLS)
    rows = np.asarray(values[::step], np.float64)
    rows = rows[~np.isnan(rows).any(axis=1)]
    rank, n_samples = sorted((len(rows) - 1, rows.shape[1]))  # The spectrum is the same for the transposed table.
    if rank < _MIN_DIRECTIONS:
        raise cannot_estimate("it needs five or more columns, and more rows with no missing values")
    rows = rows - rows.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(rows, full_matrices=False)
    sums_of_squares = singular_values[:rank][::-1] ** 2  # They rise, so the noise comes first.

    n_noise = _bulk_size(sums_of_squares, n_samples)
    n_signal = rank - n_noise
    if n_signal == 0:
        raise cannot_estimate("the columns are uncorrelated, so any share of them may be noise")
    freedom = n_samples - n_signal
    variances = sums_of_squares / freedom
    bulk = variances[:n_noise]
    # Where variances fall off by degrees, the last few are the columns' own as much as the noise's.
    _, upper_edge = _bulk_edges(bulk, freedom)
    stands_apart = n_noise >= _MANY_DIRECTIONS or variances[n_noise] > _MIN_GAP * upper_edge
    if not stands_apart or not _is_white(rows, axes[:n_signal]):
        raise cannot_estimate("the columns' own variation is mixed with any noise")

    sigma = float(np.sqrt(bulk.mean()))
    sampling_error = np.sqrt(2 / (n_noise * freedom))
    # The rest allows for signal that hides in the bulk, which is likelier when more of it shows.
    return NoiseLevel(sigma, sigma * (sampling_error + 0.01 + 0.05 * (1 - n_noise / rank)))


def _bulk_size(sums_of_squares: Array, n_samples: int) -> int:
    """Count the most directions, from the weakest up, whose variances lie as those of noise alone would."""
    rank = len(sums_of_squares)
    # A few equal variances come about by chance. Noise fills most directions, or else a great many.
    min_size = max(_MIN_DIRECTIONS - 1, min(rank // 2 + 1, _MANY_DIRECTIONS), rank // 4)
    for size in range(rank, min_size - 1, -1):
        freedom = n_samples - (rank - size)
        bulk = sums_of_squares[:size] / freedom
        lower_edge, upper_edge = _bulk_edges(bulk, freedom)
        slack = 1.02 + 2.5 * freedom**-0.5 * size ** (-1 / 6)  # The extremes scatter on Tracy and Widom's scale.
        if bulk[-1] <= upper_edge * slack and bulk[0] >= lower_edge / slack**2:
            return size
    raise cannot_estimate("too few directions look like noise alone")


def _bulk_edges(bulk: Array, freedom: int) -> tuple[float, float]:
    """Give the ends of the Marchenko-Pastur distribution that has these variances' mean."""
    reach = np.sqrt(len(bulk) / freedom)
    return bulk.mean() * (1 - reach) ** 2, bulk.mean() * (1 + reach) ** 2


def _is_white(rows: Array, signal_axes: Array) -> bool:
    """Tell whether what these axes leave is as large in every column, and as light in its tails, as noise would be."""
    residual_share = 1 - np.square(signal_axes).sum(axis=0)
    is_usable = residual_share > _MIN_RESIDUAL_SHARE
    residuals = rows - rows @ signal_axes.T @ signal_axes
    squares = np.square(residuals[:, is_usable] / np.sqrt(residual_share[is_usable]))
    squares /= squares.mean()
    n_columns = squares.shape[1]
    # With enough rows anything is significant, so each test has an allowance: 0.01 here, and 0.2 over a kurtosis of 3.
    chi_squared = (squares.mean(axis=0).var() - 0.01) * (len(rows) - len(signal_axes)) * n_columns / 2
    kurtosis_z = (np.square(squares).mean() - 3.2) / np.sqrt(24 / len(rows) / residual_share.sum())
    return bool(chdtrc(n_columns - 1, max(chi_squared, 0)) > _MIN_P_VALUE and kurtosis_z < _MAX_KURTOSIS_Z)
