"""Additive Gaussian noise."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from debolt.channels import gaussian_checks
from debolt.channels.density import Density
from debolt.channels.parameters import Parameter, as_numbers, span
from debolt.core.channel import Losses, Usage
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError

_MIN_VARIANCE = 1e-30  # It stands for zero in a density, so that an exact value picks its nearest level.


class Gaussian(Density):
    """Additive Gaussian noise, with one level, a level for each column, or an error bar on each value.

        observed = clean + N(0, sigma²)

    Parameters
    ----------
    sigma : float, or array of shape (columns,), (rows, columns) or (rows, columns, columns)
        The standard deviation in the data's own units: one level, one for each column, or one for each
        cell, where NaN makes the value missing. Three axes give each row's covariance matrix.
        A `Denoiser` also takes "auto", "@file", and a pattern of column names such as "{}_err".

    Examples
    --------
    >>> noisy = Gaussian([0.5, 2.0]).corrupt(np.zeros((10_000, 2)), random_state=0)
    >>> noisy.std(axis=0).round(1)
    array([0.5, 2. ])
    """

    name = "gaussian"
    usage = Usage(can_be_estimated=True, takes_covariances=True)

    def __init__(self, sigma: Parameter) -> None:
        self.sigma = sigma

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take one level, or one for each column."""
        if len(numbers) == 1:
            return cls(numbers[0])
        return cls(np.array(numbers))

    @property
    def is_noise(self) -> bool:
        """False only if it is known to be zero for every column."""
        return self.ndim > 1 or isinstance(self.sigma, str) or bool(np.any(self.sigma))

    @property
    def is_approximated(self) -> bool:
        """False, since its tilt is exact."""
        return False

    @property
    def white_level(self) -> float:
        """`sigma` if that is one number, and otherwise zero."""
        if self.ndim > 0 or isinstance(self.sigma, str):
            return 0.0
        return float(self.sigma)

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """Give log P(observed | clean) for each cell."""
        if self.ndim == 3:
            raise InputError("errors that are correlated between columns need those columns to be continuous")
        variance = np.maximum(np.square(self.sigma), _MIN_VARIANCE)
        return -(np.square(observed - clean) / variance + np.log(2 * np.pi * variance)) / 2

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Give the observed values, and the noise's variance or covariance."""
        sigma = np.asarray(self.sigma, np.float64)
        if sigma.ndim == 3:
            return observed, sigma
        return observed, sigma**2

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Add noise to clean rows."""
        return clean + self._factor(clean).noise(generator)

    def unbiased(self, observed: Array) -> Array:
        """Give the observed values, with NaN where an error bar is missing."""
        return np.where(self._factor(observed).seen, observed, np.nan)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse levels that don't fit the data's shape, or that aren't standard deviations or covariances."""
        sigma = as_numbers(self.sigma, "the noise level")
        rows, columns = observed.shape
        if sigma.shape not in ((), (1,), (columns,), (rows, columns), (rows, columns, columns)):
            raise InputError(
                f"the noise levels have shape {sigma.shape}, but the data has {rows} rows of {columns} columns. "
                "Give one level, one for each column, or one for each cell."
            )
        if (np.abs(sigma) > LARGEST_VALUE).any() or (sigma.ndim < 2 and np.isnan(sigma).any()):
            raise InputError(f"a noise level must be finite, and at most {LARGEST_VALUE:g}")
        if sigma.ndim == 3:
            gaussian_checks.check_covariances(self._factor(observed))
        elif (sigma < 0).any():
            raise InputError(f"a noise level can't be negative, but one is {np.nanmin(sigma):g}")

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a level so far above the data's own standard deviation that it must be in other units."""
        level = self._typical_level(observed)
        data_std = gaussian_checks.pooled_std(observed)
        if 0 < data_std < level / 2:
            raise InputError(
                f"the noise level {level:.4g} is over twice the data's standard deviation, {data_std:.4g}. Give it in "
                "the data's own units: 25 for pixels from 0 to 255 is 0.098 for pixels from 0 to 1."
            )

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Give Stein's unbiased risk estimate (SURE) of each cell's squared error.

        For a posterior mean, ∂mean/∂observed is the posterior's variance over the noise's.
        """
        factor = self._factor(observed)
        noise_variance = np.where(factor.seen & ~factor.exact, factor.cell_variance, np.nan)
        posterior_variance = np.asarray(posterior.variance)
        after = stein_losses(observed, posterior.mean, posterior_variance, noise_variance)
        # A row's errors may all go together, which the noise's variance in place of the posterior's allows for.
        std = np.sqrt(2 * posterior_variance) * np.sqrt(np.fmax(noise_variance, posterior_variance))
        return Losses(after, noise_variance, std)

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Look for anything that varies less than its noise: a column, a mix of columns, or the residuals."""
        factor = self._factor(observed)
        precisions = gaussian_checks.noise_precisions(factor)
        reason = gaussian_checks.too_little_variance(factor, precisions)
        if reason is not None or posterior is None or factor.variance.ndim == 3:
            return reason
        squared_errors = self.losses(observed, kinds, posterior).after
        return gaussian_checks.negative_risk(squared_errors, precisions)

    def describe(self) -> str:
        """Give its level in words."""
        if isinstance(self.sigma, str):
            return "to be estimated from the data"
        if self.ndim > 1:
            return "Gaussian, with a level for each value"
        if not self.is_noise:
            return "none"
        return f"Gaussian, standard deviation {span(self.sigma)}"

    def _factor(self, observed: Array) -> ContinuousTilt:
        return ContinuousTilt.of(*self.rough(observed))

    def _typical_level(self, observed: Array) -> float:
        """Give one standard deviation that stands for them all."""
        if self.ndim < 2:
            return np.sqrt(np.mean(self._factor(observed[:1]).variance))
        factor = self._factor(observed)
        if not factor.seen.any():
            return 0.0
        return np.sqrt(np.median(factor.cell_variance[factor.seen]))  # A few huge error bars are ordinary.


def stein_losses(observed: Array, mean: Array, sensitivity: Array | float, variance: Array | float) -> Array:
    """Give SURE for each cell's squared error. `sensitivity` is the noise's `variance` times ∂mean/∂observed."""
    return np.square(observed - mean) - variance + 2 * sensitivity
