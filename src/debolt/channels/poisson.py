"""Poisson counts, with a gain, an offset and Gaussian read noise."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaln

from debolt.channels.density import Density
from debolt.channels.parameters import Parameter, per_column, span
from debolt.channels.quadrature import Nodes
from debolt.core.channel import Usage
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import LARGEST_VALUE, TINY, Array, is_seen
from debolt.runtime.errors import InputError

_MAX_SUMMED_READ = 2.0  # in counts. More read noise blurs the counts together, and then acts as more counts would.
_SUMMED_STDS = 4  # of the read noise. Counts that are farther from the observed value are left out of the sum.
_MAX_STDS_BELOW = 8  # of the read noise. Under one value in 10¹⁵ falls farther below the offset.
_ROUNDING = 1e-6  # in counts, by which a stored value may be below the offset.

# A Gauss-Hermite rule, with the Gaussian taken out of its weights. It gives a log mass to within 0.003.
_HERMITE_NODES, _GAUSSIAN_WEIGHTS = np.array(hermegauss(9))[:, :, None, None]
_HERMITE_WEIGHTS = _GAUSSIAN_WEIGHTS * np.exp(_HERMITE_NODES**2 / 2)


class Poisson(Density):
    """Shot noise, as in photon counting, with any Gaussian read noise: the Poisson-Gaussian model.

        observed = offset + gain × Poisson((clean − offset) / gain) + N(0, read²)

    The clean value is the mean of the observed one, so it is at least `offset`.

    Parameters
    ----------
    gain : float or array of shape (columns,), default 1
        What one count adds, in the data's units.
    read : float or array of shape (columns,), default 0
        The standard deviation of the read noise, in the data's units.
    offset : float or array of shape (columns,), default 0
        The value that stands for no counts.

    Examples
    --------
    The variance is gain × (clean − offset) + read²:

    >>> noisy = Poisson(gain=2.0).corrupt(np.full((10_000, 1), 3.0), random_state=0)
    >>> round(float(noisy.mean())), round(float(noisy.var()))
    (3, 6)
    """

    name = "poisson"
    usage = Usage("poisson:GAIN[,READ[,OFFSET]]")

    def __init__(self, gain: Parameter = 1.0, read: Parameter = 0.0, offset: Parameter = 0.0) -> None:
        self.gain = gain
        self.read = read
        self.offset = offset

    @property
    def lower_bound(self) -> float | Array:
        """The offset, since a rate can't be negative."""
        return self.offset

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse parameters that are out of range, and values too far below the offset for any count to give."""
        gain = per_column(self.gain, len(kinds), "a Poisson gain")
        read = per_column(self.read, len(kinds), "a Poisson read")
        offset = per_column(self.offset, len(kinds), "a Poisson offset")
        if not 1 / LARGEST_VALUE <= gain.min() <= gain.max() <= LARGEST_VALUE or read.min() < 0:
            raise InputError("a Poisson gain must be positive, and its read noise can't be negative")
        is_too_low = observed < offset - _MAX_STDS_BELOW * read - _ROUNDING * gain
        if is_too_low.any():
            row, column = np.argwhere(is_too_low)[0]
            raise InputError(
                f"row {row + 1}, column {column + 1} holds {observed[row, column]:g}, which no count gives with an "
                f"offset of {offset[column]:g} and read noise of {read[column]:g}"
            )

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """Give the log-probability of each count or, with read noise, the log-density of each value.

        A little read noise is summed over the nearby counts. More is treated as extra counts of the same variance,
        which is the shifted Poisson approximation.
        """
        measured = (observed - self.offset) / self.gain
        rate = (clean - self.offset) / self.gain
        read_std = np.divide(self.read, self.gain)
        read_variance = np.square(read_std)
        has_read_noise = read_variance > 0

        shifted = _log_poisson((measured + read_variance).clip(0), rate + read_variance)
        log_likelihoods = shifted - np.where(has_read_noise, np.log(self.gain), 0)

        is_summed = has_read_noise & (read_std < _MAX_SUMMED_READ)
        if is_summed.any():
            reach = int(np.ceil(_SUMMED_STDS * np.max(read_std, where=is_summed, initial=0)))
            log_sum = _log_sum_over_counts(measured, rate, read_variance, reach)
            log_normaliser = np.log(2 * np.pi * np.square(self.read)) / 2
            log_likelihoods = np.where(is_summed, log_sum - log_normaliser, log_likelihoods)
        return np.where(rate < 0, -np.inf, log_likelihoods)

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Give a Gaussian whose variance is that of one more count than was observed.

        By their own variance, low counts would seem too certain, and would drag a mean down.
        """
        centre = observed + np.multiply(self.gain, 0.5)
        signal = np.maximum(observed - self.offset, 0) + self.gain
        return centre, self.gain * signal + np.square(self.read)

    def nodes(self, observed: Array, cavity: Array, guess: Array) -> Nodes:
        """Give a short rule if there is no read noise.

        A count's likelihood times a Gaussian is then nearly Gaussian in the cube root of the rate, as a gamma
        distribution is (Wilson and Hilferty, 1931). Its mode and its curvature there have closed forms.
        """
        if np.any(self.read):
            return super().nodes(observed, cavity, guess)
        cavity_mean, cavity_variance = cavity
        exponent = np.fmax((observed - self.offset) / self.gain, 0) + 2 / 3  # The cube root's Jacobian adds the 2/3.
        variance = cavity_variance / np.square(self.gain)
        mean = (cavity_mean - self.offset) / self.gain - variance  # The likelihood's exp(−rate) shifts the cavity.

        # The positive root of rate² − mean × rate − exponent × variance, in a form that doesn't cancel.
        larger_root = (np.abs(mean) + np.sqrt(mean**2 + 4 * exponent * variance)) / 2
        mode = np.where(mean > 0, larger_root, exponent * variance / larger_root)
        relative_std = 1 / np.sqrt(exponent + mode**2 / variance)

        signal = self.gain * mode
        scale = signal * relative_std
        cube_roots = (1 + _HERMITE_NODES * (relative_std / 3)).clip(0)  # of each node's rate over the mode
        jacobians = np.square(cube_roots)
        offsets = (jacobians * cube_roots - 1) * signal
        weights = jacobians * _HERMITE_WEIGHTS * scale
        return Nodes(self.offset + signal, scale, offsets, weights)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Draw counts, scale them, and add read noise."""
        rate = np.fmax((clean - self.offset) / self.gain, 0)
        counts = generator.poisson(rate)
        observed = self.offset + self.gain * counts + generator.normal(0, self.read, clean.shape)
        return np.where(is_seen(clean), observed, np.nan)

    def unbiased(self, observed: Array) -> Array:
        """Give the observed values, whose mean is the clean value."""
        return observed.astype(np.float64)

    def unbiased_variance(self, observed: Array) -> Array:
        """Give every cell the same variance, since weighting counts by their own would bias their mean."""
        return np.zeros(observed.shape)

    def describe(self) -> str:
        """Give its parameters in words."""
        return f"Poisson, gain {span(self.gain)}, read noise {span(self.read)}, offset {span(self.offset)}"


def _log_poisson(count: Array, rate: Array) -> Array:
    return count * np.log(np.maximum(rate, TINY)) - rate - gammaln(count + 1)


def _log_sum_over_counts(measured: Array, rate: Array, read_variance: Array, reach: int) -> Array:
    """Give log Σ Poisson(count; rate) exp(−(measured − count)² / 2 read_variance), over the counts within reach."""
    middle = np.round(measured).clip(reach)  # No count is then negative.
    log_sum = np.array(-np.inf)
    for step in range(-reach, reach + 1):
        count = middle + step
        log_term = _log_poisson(count, rate) - np.square(measured - count) / (2 * read_variance)
        log_sum = np.logaddexp(log_sum, log_term)
    return log_sum
