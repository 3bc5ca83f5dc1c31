"""Added Gaussian noise (Theorem 2)."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import chdtr, ndtri

from debolt.channels.density import Density
from debolt.channels.parameters import FALSE_ALARMS, as_numbers, span
from debolt.core.channel import Losses, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import ContinuousTilt, Moments
from debolt.runtime.arrays import LARGEST_VALUE, Array, scan
from debolt.runtime.errors import InputError

_TOO_LITTLE = "has {:.0%} of the spread that the noise alone would give"


class Gaussian(Density):
    """Added Gaussian noise.

    Parameters
    ----------
    sigma : float, or array of shape (columns,), (rows, columns) or (rows, columns, columns)
        The standard deviation in the data's own units: one level, one for each column, or one for each
        cell, where NaN makes the cell blank. Three axes give each row's covariance matrix.
        A `Denoiser` also takes "auto", "@file", and a pattern of column names such as "{}_err".
    """

    name = "gaussian"
    usage = Usage(can_be_estimated=True, takes_covariances=True)

    def __init__(self, sigma: Any) -> None:
        self.sigma = sigma

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take one level, or one for each column."""
        if len(numbers) == 1:
            return cls(numbers[0])
        return cls(np.array(numbers))

    @property
    def is_noise(self) -> bool:
        return self.ndim > 1 or isinstance(self.sigma, str) or bool(np.any(self.sigma))

    @property
    def white_level(self) -> float:
        return 0.0 if self.ndim or isinstance(self.sigma, str) else float(self.sigma)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        sigma, (rows, columns) = as_numbers(self.sigma, "the noise level"), observed.shape
        if sigma.shape not in ((), (1,), (columns,), (rows, columns), (rows, columns, columns)):
            raise InputError(
                f"the noise levels have shape {sigma.shape}, but the data has {rows} rows of {columns} columns. "
                "Give one level, one for each column, or one for each cell."
            )
        if (np.abs(sigma) > LARGEST_VALUE).any() or (sigma.ndim < 2 and np.isnan(sigma).any()):
            raise InputError(f"a noise level must be finite, and at most {LARGEST_VALUE:g}")
        if sigma.ndim == 3:
            _check_covariances(self._factor(observed))
        elif (sigma < 0).any():
            raise InputError(f"a noise level can't be negative, but one is {np.nanmin(sigma):g}")

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        tilt, spread = self._factor(observed if self.ndim > 1 else observed[:1]), _pooled_spread(observed)
        # A few huge error bars are ordinary, so each cell's are judged by their median.
        own = tilt.cell_variance[tilt.seen]
        level = np.sqrt(np.median(own) if self.ndim > 1 and own.size else np.mean(tilt.variance))
        if 0 < spread < level / 2:
            raise InputError(
                f"the noise level {level:.4g} is over twice the data's whole spread, {spread:.4g}. Give it in the "
                "data's own units: 25 for pixels from 0 to 255 is 0.098 for pixels from 0 to 1."
            )

    @property
    def is_approximated(self) -> bool:
        return False

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        if self.ndim == 3:
            raise InputError("errors that are correlated between columns need those columns to be reals")
        variance = np.maximum(np.square(self.sigma), 1e-30)
        return -(np.square(observed - clean) / variance + np.log(2 * np.pi * variance)) / 2

    def rough(self, observed: Array) -> tuple[Array, Array]:
        sigma = np.asarray(self.sigma, np.float64)
        return observed, sigma if sigma.ndim == 3 else sigma**2

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        return clean + self._factor(clean).noise(generator)

    def unbiased(self, observed: Array) -> Array:
        return np.where(self._factor(observed).seen, observed, np.nan)

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Stein's. For a posterior mean, ∂mean/∂observed is the posterior's variance over the noise's."""
        tilt = self._factor(observed)
        before = np.where(tilt.seen & ~tilt.exact, tilt.cell_variance, np.nan)
        # A row's errors may all go together, which the noise's variance in place of the posterior's allows for.
        spread = np.asarray(posterior.variance)
        return Losses(
            stein_losses(observed, posterior.mean, spread, before),
            before,
            np.sqrt(2 * spread) * np.sqrt(np.fmax(before, spread)),
        )

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Nothing can have less spread than its noise: no column, no mix of columns, and no residual."""
        tilt = self._factor(observed)
        weights = np.where(tilt.seen & ~tilt.exact, 1 / tilt.cell_variance.clip(1e-300), 0)
        means = (weights * tilt.observed).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
        white, freedom = np.sqrt(weights) * (tilt.observed - means), np.maximum((weights > 0).sum(axis=0) - 1, 0)
        squares = np.square(white.clip(-1e100, 1e100)).sum(axis=0)
        tails = np.where(freedom > 0, chdtr(np.maximum(freedom, 1), squares), 1)
        if tails.min() < FALSE_ALARMS / len(tails):
            column = tails.argmin()
            return f"column {column + 1} {_TOO_LITTLE.format(np.sqrt(squares[column] / freedom[column]))}"
        whole = white[(weights > 0).all(axis=1)][:5000, :1000]
        if tilt.variance.ndim == 1 and min(whole.shape) > 1:
            short, long = sorted((len(whole) - 1, whole.shape[1]))
            least = np.linalg.svd(whole - whole.mean(axis=0), compute_uv=False)[short - 1]
            if least < np.sqrt(long) - np.sqrt(short) - np.sqrt(
                -2 * np.log(FALSE_ALARMS)
            ):  # Davidson and Szarek's bound
                return f"a mix of the columns {_TOO_LITTLE.format(least / np.sqrt(long))}"
        if posterior is None or tilt.variance.ndim == 3:
            return None
        errors = np.nansum(self.losses(observed, kinds, posterior).after * weights, axis=1)
        if errors.sum() < ndtri(FALSE_ALARMS / 3) * np.sqrt(2 * np.count_nonzero(weights)) - 0.01 * np.count_nonzero(
            weights
        ):
            return "the values follow the rest of their rows more closely than the noise allows"
        return None

    def describe(self) -> str:
        if isinstance(self.sigma, str):
            return "to be found from the data"
        if self.ndim > 1:
            return "Gaussian, with a level for each value"
        return f"Gaussian, standard deviation {span(self.sigma)}" if self.is_noise else "none"

    def _factor(self, observed: Array) -> ContinuousTilt:
        return ContinuousTilt.of(*self.rough(observed))


def stein_losses(observed: Array, mean: Array, sensitivity: Any, variance: Array | float) -> Array:
    """Stein's unbiased estimate of each cell's squared error. `sensitivity` is variance · ∂mean/∂observed."""
    return np.square(observed - mean) - variance + 2 * sensitivity


def _pooled_spread(observed: Array) -> float:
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


def _check_covariances(tilt: ContinuousTilt) -> None:
    scale = np.sqrt(np.abs(tilt.cell_variance)) + np.finfo(float).tiny ** 0.25
    matrices = tilt.variance / scale[:, None] / scale[:, :, None]
    wrong = ~np.isclose(matrices, matrices.mT, atol=1e-6).all(axis=(1, 2))
    wrong |= np.linalg.eigvalsh(np.nan_to_num(matrices))[:, 0] < -1e-6
    if wrong.any():
        raise InputError(f"the errors of row {wrong.argmax() + 1} aren't a symmetric, positive semi-definite matrix")
