"""Estimating the level of a table's Gaussian noise, from the directions in which the data has nothing else."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

CANT_TELL = "gaussian:auto can't tell noise from signal here"
_MANY = 50  # directions


@dataclass(frozen=True)
class NoiseLevel:
    """The standard deviation, and how far either way it may well be off."""

    sigma: float
    error: float


def table_noise_level(values: Array) -> NoiseLevel:
    """For rows whose signal leaves many directions empty: their variances then follow the Marchenko-Pastur law."""
    rows = np.asarray(values[:: -(-values.size // 30_000_000)], np.float64)
    rows = rows[~np.isnan(rows).any(axis=1)]
    short, long = sorted((len(rows) - 1, rows.shape[1]))
    if short < 5:
        raise InputError(f"{CANT_TELL}: it needs five or more columns, and more rows with no blanks. Give the level.")
    _, lengths, axes = np.linalg.svd(rows := rows - rows.mean(axis=0), full_matrices=False)
    variances = lengths[:short][::-1] ** 2
    # A few equal variances come about by chance. Noise fills most directions, or else a great many.
    for count in range(short, max(4, min(short // 2 + 1, _MANY), short // 4) - 1, -1):
        freedom = long - (short - count)
        bulk, reach = variances[:count] / freedom, np.sqrt(count / freedom)
        slack = 1.02 + 2.5 * freedom**-0.5 * count ** (-1 / 6)
        if bulk[-1] <= bulk.mean() * (1 + reach) ** 2 * slack and bulk[0] >= bulk.mean() * (1 - reach) ** 2 / slack**2:
            if count == short:
                raise InputError(
                    f"{CANT_TELL}: the columns are uncorrelated, so any share of them may be noise. Give the level."
                )
            # Where variances fall off by degrees, the last few are the columns' own as much as the noise's.
            apart = count >= _MANY or variances[count] / freedom > 3 * bulk.mean() * (1 + reach) ** 2
            if not (apart and _is_white(rows, axes[: short - count])):
                raise InputError(f"{CANT_TELL}: the columns' own variation is mixed with any noise. Give the level.")
            sigma = float(np.sqrt(bulk.mean()))
            return NoiseLevel(sigma, sigma * (np.sqrt(2 / (count * freedom)) + 0.01 + 0.05 * (1 - count / short)))
    raise InputError(f"{CANT_TELL}: too few directions look like noise alone. Give the level.")


def _is_white(rows: Array, signal: Array) -> bool:
    """Whether what these axes leave is as large in every column, and as light in its tails, as noise would be."""
    room = 1 - np.square(signal).sum(axis=0)
    white = (rows - rows @ signal.T @ signal)[:, room > 0.1] / np.sqrt(room[room > 0.1])
    squares = np.square(white) / np.square(white).mean()
    # Each has an allowance for what doesn't matter, since with enough rows anything is significant.
    uneven = (squares.mean(axis=0).var() - 0.01) * (len(rows) - len(signal)) * squares.shape[1] / 2
    heavy = (np.square(squares).mean() - 3.2) / np.sqrt(24 / len(rows) / room.sum())
    return bool(chdtrc(squares.shape[1] - 1, max(uneven, 0)) > 0.002 and heavy < 3.5)
