"""Estimating the noise that a model's samples have and clean rows lack, which is the one to denoise the model under."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from debolt.channels import ByColumn, Channel, Flip, Gaussian, Hamming, observe
from debolt.core.kinds import ColumnKinds
from debolt.priors.mixture.initialisation import gaussian_start
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream
from debolt.tasks.model_denoising.flip_rates import estimate_flip_rates

_MIN_NOISE_SHARE = 0.005  # Of the samples' variance on an axis, so that the noise has a density.


@dataclass(frozen=True)
class Covariances:
    """The samples' covariance, split in two.

    Attributes
    ----------
    noise, clean : arrays of shape (columns, columns)
        That of the noise, and that of what is left without it.
    largest_share : float
        The noise's largest share of the samples' variance, on any axis.
    """

    noise: Array
    clean: Array
    largest_share: float


@dataclass(frozen=True)
class ColumnNoise:
    """An estimate of each column's noise: Gaussian on the continuous columns, and flips on the discrete ones.

    Attributes
    ----------
    kinds : ColumnKinds
    std : array of shape (continuous columns,)
    up, down : arrays of shape (discrete columns,)
        As for `Flip`.
    """

    kinds: ColumnKinds
    std: Array
    up: Array
    down: Array

    @classmethod
    def gaussian(cls, std: Array) -> "ColumnNoise":
        """Make one for columns that are all continuous."""
        return cls(ColumnKinds.all_continuous(len(std)), std, np.empty(0), np.empty(0))

    @property
    def channel(self) -> Channel:
        """The noise on all the columns."""
        if self.kinds.is_continuous.all():
            return Gaussian(self.std)
        flips = Flip(self.up, self.down)
        if self.kinds.is_discrete.all():
            return flips
        continuous = tuple(np.flatnonzero(self.kinds.is_continuous).tolist())
        discrete = tuple(np.flatnonzero(self.kinds.is_discrete).tolist())
        return ByColumn({continuous: Gaussian(self.std), discrete: flips})

    @property
    def beta(self) -> float:
        """The slope of one noise of the same mean size in every continuous column or, without any, in every column."""
        if self.kinds.is_continuous.any():
            mean_variance = float(np.mean(np.square(self.std)))
            return 0.5 / max(mean_variance, 1e-300)
        mean_rate = float(np.mean([self.up, self.down]))
        return Hamming().beta_for(max(mean_rate, 1e-12), self.kinds)


def excess_covariance(samples: Array, rows: Array, stream: Stream) -> Covariances:
    """Estimate a correlated Gaussian noise.

    The samples' and the clean rows' covariances are diagonalised together. On each of those axes the noise is the
    samples' excess variance, or next to nothing.
    """
    sample_covariance = _shrunk_covariance(samples, stream)
    clean_covariance = _shrunk_covariance(rows, stream)
    clean_shares, axes = eigh(clean_covariance, sample_covariance)
    noise_shares = np.clip(1 - clean_shares, _MIN_NOISE_SHARE, 1 - 1e-9)
    loading = matmul(sample_covariance, axes)
    noise = matmul(loading * noise_shares, loading.T)
    return Covariances(noise, sample_covariance - noise, float(noise_shares.max()))


def excess_by_column(samples: Array, rows: Array, kinds: ColumnKinds) -> ColumnNoise:
    """Estimate a standard deviation for each continuous column, and flip rates for each discrete one."""
    sample_variances = samples[:, kinds.is_continuous].var(axis=0)
    clean_variances = rows[:, kinds.is_continuous].var(axis=0, ddof=1)
    std = np.sqrt(np.maximum(sample_variances - clean_variances, 0))
    discrete = kinds.is_discrete
    if not discrete.any():
        return ColumnNoise.gaussian(std)
    up, down = estimate_flip_rates(samples[:, discrete], rows[:, discrete], kinds[discrete])
    return ColumnNoise(kinds, std, up, down)


def _shrunk_covariance(rows: Array, stream: Stream) -> Array:
    """Estimate the covariance that new rows would have, which from few rows isn't the sample covariance."""
    data = observe(rows, None, ColumnKinds.all_continuous(rows.shape[1]))
    whitening = gaussian_start(data, True, stream).whitening
    loading = whitening.scales[:, None] * whitening.axes * whitening.units
    return matmul(loading.T, loading)
