"""Denoising more or less than the noise calls for, by multiplying its standard deviation."""

from numbers import Real

from debolt.channels import Channel, Gaussian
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
    """Multiply the one level that a prior on patches takes."""
    if strength == 1 or noise is None:
        return noise
    if not noise.white_level:
        raise InputError(f"{option('strength')} multiplies a standard deviation, and a {noise.name} noise has none")
    return Gaussian(strength * noise.white_level)
