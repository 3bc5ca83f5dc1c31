"""Denoising more or less than the noise calls for, by multiplying its standard deviation."""

from numbers import Real

import numpy as np

from debolt.channels import Channel, Gaussian, Laplace, Poisson
from debolt.images.noise import is_to_be_estimated
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

# Beyond these the image comes back as it was, or as flat as it can be made, and variances leave float32's range.
_MIN_STRENGTH = 0.01
_MAX_STRENGTH = 100


def check_strength(strength: object) -> None:
    """Refuse a strength that isn't a positive number of a usable size."""
    if not isinstance(strength, Real) or not _MIN_STRENGTH <= float(strength) <= _MAX_STRENGTH:
        raise InputError(
            f"{option('strength')} must be a positive number, from {_MIN_STRENGTH} to {_MAX_STRENGTH}, not {strength!r}"
        )


def strengthened(noise: Channel | None, strength: float) -> Channel | None:
    """Give a noise whose standard deviation is `strength` times this one's, at every brightness."""
    check_strength(strength)
    if strength == 1:
        return noise
    if noise is None or is_to_be_estimated(noise):
        raise InputError(
            f"{option('strength')} needs the noise's level: give it, as in {option('noise', 'gaussian:10')}"
        )
    if isinstance(noise, Poisson):  # Its variance is gain × light + read².
        return Poisson(np.multiply(noise.gain, strength**2), np.multiply(noise.read, strength), noise.offset)
    if isinstance(noise, Gaussian | Laplace):
        return noise.map_parameters(lambda scale: np.multiply(scale, strength))
    raise InputError(f"{option('strength')} multiplies a standard deviation, and a {noise.name} noise has none")
