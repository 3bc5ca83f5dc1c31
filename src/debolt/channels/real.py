"""Channels for real values (Theorem 2)."""

from typing import Any, ClassVar

import numpy as np

from debolt.arrays import Array
from debolt.channels.base import Channel, checked_beta, numbers, scan, span
from debolt.errors import InputError
from debolt.tilt import GaussianTilt


class Gaussian(Channel):
    """Added Gaussian noise.

    Parameters
    ----------
    sigma : float, or array of shape (columns,), (rows, columns) or (rows, columns, columns)
        The standard deviation in the data's own units: one level, one for each column, or one for each
        cell, where NaN makes the cell blank. Three axes give each row's covariance matrix.
    """

    binary: ClassVar[bool] = False

    def __init__(self, sigma: Any) -> None:
        self.sigma = sigma

    @property
    def belongs_to_rows(self) -> bool:
        return np.ndim(self.sigma) > 1

    def check(self, observed: Array) -> None:
        sigma, (rows, columns) = numbers(self.sigma, "the noise level"), observed.shape
        if sigma.shape not in ((), (1,), (columns,), (rows, columns), (rows, columns, columns)):
            raise InputError(
                f"the noise levels have shape {sigma.shape}, but the data has {rows} rows of {columns} columns. "
                "Give one level, one for each column, or one for each cell."
            )
        if np.isinf(sigma).any() or (sigma.ndim < 2 and np.isnan(sigma).any()):
            raise InputError("a noise level must be finite")
        if sigma.ndim == 3:
            _check_covariances(self.tilt(observed, slice(None)))
        elif (sigma < 0).any():
            raise InputError(f"a noise level can't be negative, but one is {np.nanmin(sigma):g}")

    def check_for_fitting(self, observed: Array) -> None:
        tilt = self.tilt(observed[:1], slice(0, 1)) if not self.belongs_to_rows else self.tilt(observed, slice(None))
        levels = tilt.cell_variance[tilt.seen] if self.belongs_to_rows else tilt.variance
        spread = pooled_spread(observed)
        # A few huge error bars are ordinary, so each cell's are judged by their median.
        level = np.sqrt(
            np.median(levels) if self.belongs_to_rows and levels.size else np.sum(levels) / observed.shape[1]
        )
        if 0 < spread < level / 2:
            raise InputError(
                f"the noise level {level:.4g} is over twice the data's whole spread, {spread:.4g}. Give it in the "
                "data's own units: 25 for pixels from 0 to 255 is 0.098 for pixels from 0 to 1."
            )

    def tilt(self, observed: Array, rows: Array | slice) -> GaussianTilt:
        sigma, values = np.asarray(self.sigma, np.float64), observed.astype(np.float64)
        seen = ~np.isnan(values)
        if sigma.ndim < 2:
            variance = np.broadcast_to(sigma**2, values.shape[1])
        elif sigma.ndim == 2:
            seen &= ~np.isnan(sigma[rows])
            variance = np.where(seen, sigma[rows] ** 2, 0)
        else:
            seen &= ~np.isnan(np.diagonal(sigma[rows], axis1=1, axis2=2))
            variance = np.where(seen[:, None] & seen[:, :, None], sigma[rows], 0)
        return GaussianTilt(values if seen.all() else np.where(seen, values, 0), variance, seen, np.zeros(len(seen)))

    def corrupt(self, clean: Any, random_state: Any = None) -> Array:
        """Noisy copies of clean rows."""
        rows = np.asarray(clean, np.float64).reshape(len(clean), -1)
        self.check(rows)
        noise = self.tilt(rows, slice(None)).noise(np.random.default_rng(random_state))
        return (rows + noise).reshape(np.shape(clean))

    def describe(self) -> str:
        if self.belongs_to_rows:
            return "Gaussian, with error bars for each row"
        return f"Gaussian, standard deviation {span(self.sigma)}" if np.any(self.sigma) else "none"


class SquaredError(Channel):
    """Squared error summed over a row, at slope `beta` in nats a squared unit of the data."""

    binary: ClassVar[bool] = False

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def check(self, observed: Array) -> None:
        checked_beta(self.beta)

    def tilt(self, observed: Array, rows: Array | slice) -> GaussianTilt:
        tilt = Gaussian(np.sqrt(0.5 / self.beta)).tilt(observed, rows)
        log_constant = tilt.seen.sum(axis=1) * np.log(np.pi / self.beta) / 2
        return GaussianTilt(tilt.observed, tilt.variance, tilt.seen, log_constant)

    def distortion(self, observed: Array, mean: Array, variance: Any) -> Array:
        """Each row's expected φ(x, y), where y has these means and variances."""
        return np.nansum(np.square(observed - mean, dtype=np.float64) + variance, axis=1)

    def describe(self) -> str:
        return f"squared error at β = {self.beta:.4g}"


def pooled_spread(observed: Array) -> float:
    """The root of the columns' mean variance. It is zero for constant data."""
    count, total, squares = np.zeros((3, observed.shape[1]))
    origin = np.full(observed.shape[1], np.nan)  # A value of each column, so that far-off data loses no digits.
    for _, block in scan(observed):
        origin = np.where(np.isnan(origin), np.fmax.reduce(block, axis=0), origin)
        shifted = block - origin
        count += (~np.isnan(shifted)).sum(axis=0)
        total += np.nansum(shifted, axis=0)
        squares += np.nansum(shifted**2, axis=0)
    freedom = np.maximum(count - 1, 0).sum()
    return float(np.sqrt(max((squares - total**2 / np.maximum(count, 1)).sum(), 0) / max(freedom, 1)))


def _check_covariances(tilt: GaussianTilt) -> None:
    scale = np.sqrt(np.abs(tilt.cell_variance)) + np.finfo(float).tiny ** 0.25
    matrices = tilt.variance / scale[:, None] / scale[:, :, None]
    wrong = ~np.isclose(matrices, matrices.mT, atol=1e-6).all(axis=(1, 2))
    wrong |= np.linalg.eigvalsh(np.nan_to_num(matrices))[:, 0] < -1e-6
    if wrong.any():
        raise InputError(f"the errors of row {wrong.argmax() + 1} aren't a symmetric, positive semi-definite matrix")
