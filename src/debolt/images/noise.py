"""An image's noise, as groups of patches take it: in planes whose noises are about independent of each other.

Pixels are (slices, height, width, channels). Planes are (channels, slices, height, width): brightness, and then
differences of colour.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.images.clipping import Clipping
from debolt.images.patches import Window, halved
from debolt.io.noise.syntax import ESTIMATED, reference_of
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_MIN_VARIANCE = 1e-6  # Of a plane, as a share of the largest. Variances are divided by.
_MIN_COUNT = 0.05  # A pixel that seems black is taken to expect this many photons, so that it has some noise.
_MAX_VARIANCE_RATIO = 2  # Where the noise changes more from place to place, no one window shows the sensitivity to it.
_WORTH_A_RANGE = 1.3  # Standard deviations that differ by less than this factor are described as one.


@runtime_checkable
class CountingNoise(Protocol):
    """A channel that observes offset + gain × a Poisson count + Gaussian read noise."""

    gain: Array
    read: Array
    offset: Array


@runtime_checkable
class UnbiasedNoise(Protocol):
    """A channel that has a Gaussian stand-in, and whose observed values estimate the clean ones without bias."""

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Give the stand-in's centre and variance."""

    def unbiased(self, observed: Array) -> Array:
        """Give the unbiased estimates."""


@dataclass(frozen=True)
class ImageNoise:
    """White Gaussian noise, whose variance may change with the place and the light.

    Attributes
    ----------
    basis : array of shape (channels, channels)
        It makes planes of pixels.
    levels : array of shape (channels, slices or 1, height or 1, width or 1)
        Each plane's variance.
    description : str
    curve : function or None
        If the variance follows the clean image, it gives what multiplies `levels`, from the clean planes.
    clipping : Clipping or None
    is_known : bool
        Whether it is known well enough to estimate the error that denoising leaves.
    half_size_ratio : float
        If it isn't zero, the noise may reach past a pixel, and the image is denoised at half size too. The variance
        there is this many times that of white noise.
    """

    basis: Array
    levels: Array
    description: str
    curve: Callable[[Array], Array] | None = None
    clipping: Clipping | None = None
    is_known: bool = True
    half_size_ratio: float = 0.0

    @classmethod
    def white(cls, variances: Array, description: str, is_known: bool = True) -> Self:
        """Make white noise from the pixels' variances, as (slices or 1, height or 1, width or 1, channels)."""
        basis = basis_for(variances.mean(axis=(0, 1, 2)))
        return cls(basis, _plane_variances(variances, basis), description, is_known=is_known)

    @classmethod
    def none(cls, channels: int) -> Self:
        """Make the noise of a clean image."""
        return cls.white(np.zeros((1, 1, 1, channels)), "none")

    @property
    def follows_brightness(self) -> bool:
        """Whether its variance depends on the clean image."""
        return self.curve is not None

    @property
    def level(self) -> float:
        """Its standard deviation, if it is the same everywhere but for clipping, or else zero."""
        if self.follows_brightness and self.clipping is None:
            return 0.0
        is_even = np.ptp(self.levels) <= 1e-6 * self.levels.max()
        if is_even and is_orthonormal(self.basis):
            return float(np.sqrt(self.levels.max()))
        return 0.0

    def clipped_as(self, volume: Array) -> Self:
        """Make it weaker near black and white, if this volume's values pile up there."""
        if not self.level:
            return self
        clipping = Clipping.found_in([volume])
        if clipping is None:
            return self
        return self.clipped_by(clipping)

    def clipped_by(self, clipping: Clipping) -> Self:
        """Make noise of one level weaker near these bounds."""
        return replace(self, clipping=clipping, curve=partial(_clipping_curve, clipping, self))

    def fixed_at(self, clean_pixels: Array) -> Self:
        """Give each pixel the variance that it has under this estimate of the clean ones."""
        if self.curve is None or self.clipping is not None:
            return self
        return replace(self, levels=self.variances(self.planes(clean_pixels)), curve=None)

    def halved(self, variances: Array) -> Self:
        """Give the noise of the means of 2×2 pixels, from its variances throughout the planes."""
        levels = self.half_size_ratio / 4 * halved(variances, axes=(2, 3))
        return type(self)(self.basis, levels, self.description)

    def within(self, window: Window) -> Self:
        """Give the noise of a part of its volume."""
        cuts = [slice(None)]
        for cut, size in zip(window, self.levels.shape[1:], strict=True):
            cuts.append(cut if size > 1 else slice(None))
        return replace(self, levels=self.levels[tuple(cuts)])

    def planes(self, pixels: Array) -> Array:
        """Turn pixels into planes."""
        return np.tensordot(self.basis.astype(np.float32), pixels.astype(np.float32, copy=False), (1, 3))

    def pixels(self, planes: Array) -> Array:
        """Turn planes into pixels."""
        return np.tensordot(planes, np.linalg.inv(self.basis).astype(np.float32), (0, 1))

    def pixel_variances(self, plane_variances: Array) -> Array:
        """Turn the variances of independent planes into those of pixels."""
        return np.tensordot(plane_variances, np.square(np.linalg.inv(self.basis), dtype=np.float32), (0, 1))

    def variances(self, clean: Array) -> Array:
        """Give its variance throughout the planes, from an estimate of the clean planes."""
        levels = np.maximum(self.levels, _MIN_VARIANCE * self.levels.max()).astype(np.float32)
        if self.curve is None:
            return np.broadcast_to(levels, clean.shape)
        return levels * self.curve(clean).astype(np.float32)

    def variances_about(self, clean_pixels: Array) -> Array:
        """Give its variance at each pixel, from an estimate of the clean pixels."""
        return self.pixel_variances(self.variances(self.planes(clean_pixels)))

    def draw(self, clean: Array, generator: np.random.Generator) -> Array:
        """Draw planes of this noise, given the clean planes."""
        return generator.standard_normal(clean.shape, np.float32) * np.sqrt(self.variances(clean))


def image_noise_of(channel: Channel, volume: Array) -> ImageNoise:
    """Take a channel's noise on a volume for Gaussian noise of the same variance."""
    if not isinstance(channel, CountingNoise | UnbiasedNoise):
        raise _unsuited(channel)
    on_pixels = channel.map_parameters(partial(for_pixels, shape=volume.shape))
    if isinstance(on_pixels, CountingNoise):
        _check_counting(on_pixels, volume)
        return _counting_noise(on_pixels, volume, channel.describe())

    _, variances = on_pixels.rough(np.zeros(1))
    _, variances_if_brighter = on_pixels.rough(np.ones(1))
    if not np.array_equal(variances, variances_if_brighter, equal_nan=True):
        raise _unsuited(channel)
    is_negative = any(np.any(parameter < 0) for parameter in vars(on_pixels).values())
    if is_negative or np.isinf(variances).any():
        raise InputError("a noise level must be finite, and can't be negative")
    variances = np.where(np.isnan(variances), np.nanmedian(variances), variances) * np.ones(volume.shape[3])
    is_even = (variances.max(axis=(0, 1, 2)) <= _MAX_VARIANCE_RATIO * variances.min(axis=(0, 1, 2))).all()
    return ImageNoise.white(variances, channel.describe(), is_known=bool(is_even)).clipped_as(volume)


def by_brightness(basis: Array, brightness: Array, variances: Array) -> ImageNoise:
    """Make a noise from each plane's variances at some brightnesses, which are means over the channels."""
    variances = np.maximum(variances, _MIN_VARIANCE * variances.max())
    levels = np.median(variances, axis=1)
    to_brightness = np.linalg.inv(basis).mean(axis=0).astype(np.float32)
    curve = partial(_interpolated_curve, to_brightness, brightness, variances / levels[:, None])
    low = np.sqrt(variances[0].min())
    high = np.sqrt(variances[0].max())
    description = f"standard deviation {np.sqrt(levels[0]):.3g}"
    if high > _WORTH_A_RANGE * low:
        description = f"standard deviation {low:.3g} to {high:.3g}, changing with the light"
    if len(basis) > 1:
        description += f", and about {np.sqrt(levels[1:].mean()):.3g} in colour"
    return ImageNoise(basis, levels[:, None, None, None], description, curve)


def is_to_be_estimated(noise: Channel | None) -> bool:
    """Tell whether a noise stands for whatever the image shows, as Gaussian("auto") does."""
    return noise is not None and noise.usage.can_be_estimated and bool(reference_of(noise))


def is_camera_noise(noise: Channel | None) -> bool:
    """Tell whether a noise is photon counts, or is to be estimated, either of which takes each image on its own."""
    return isinstance(noise, CountingNoise) or reference_of(noise) == ESTIMATED


def for_pixels(value: ArrayLike, shape: tuple[int, ...], what: str = "the noise levels") -> Array:
    """Give a parameter four axes, to suit a volume. It is one value, or one for each channel, slice or pixel."""
    values = np.asarray(value, np.float64)
    slices, height, width, channels = shape
    for depth, area, n_channels in product((1, slices), ((1, 1), (height, width)), (1, channels)):
        candidate = (depth, *area, n_channels)
        if np.squeeze(values).shape == tuple(size for size in candidate if size > 1):
            return values.reshape(candidate)
    raise InputError(
        f"{what} came in the shape {values.shape}, but the image is {height} by {width} with {channels} channels. "
        "Give one value, one for each channel, or one for each pixel."
    )


def basis_for(variances: Array) -> Array:
    """Give brightness and then differences of colour, in which independent noises of these variances stay so."""
    variances = np.maximum(variances, _MIN_VARIANCE * variances.max() + 1e-300)
    gains = np.sqrt(variances.mean() / variances)
    colour_differences = fft.dct(np.eye(len(gains)), norm="ortho", axis=0)[1:]
    orthonormal, _ = np.linalg.qr(np.column_stack([gains, colour_differences.T]))
    axes = orthonormal.T
    return axes * np.sign(axes[0, 0]) * gains


def principal_basis(volume: Array, variances: Array) -> Array:
    """Do as `basis_for` does, with the axes along which this volume's detail is uncorrelated, from most to least."""
    gains = np.linalg.norm(basis_for(variances), axis=0)
    sample = volume[:, ::2, ::2] * gains
    steps = np.nan_to_num(sample[:, 2:, 2:] - sample[:, :-2, :-2]).reshape(-1, len(gains))
    _, axes = np.linalg.eigh(steps.T @ steps)
    return axes.T[::-1] * gains


def is_orthonormal(basis: Array) -> bool:
    """Tell whether a basis scales no channel, which is so if their noises are equal."""
    return np.allclose(basis @ basis.T, np.eye(len(basis)))


def _unsuited(channel: Channel) -> InputError:
    return InputError(f"images take Gaussian, Laplace or Poisson noise, or flips, and not {channel.describe()}")


def _plane_variances(pixel_variances: Array, basis: Array) -> Array:
    return np.moveaxis(pixel_variances @ np.square(basis).T, 3, 0)


def _interpolated_curve(to_brightness: Array, brightness: Array, ratios: Array, clean: Array) -> Array:
    light = np.tensordot(to_brightness, clean, 1)
    return np.array([np.interp(light, brightness, plane_ratios) for plane_ratios in ratios], np.float32)


def _check_counting(channel: Channel, volume: Array) -> None:
    if max(map(np.size, vars(channel).values())) > volume.shape[3]:
        raise InputError("an image's Poisson noise takes one gain, read noise and offset, or one for each channel")
    darkest = np.fmin.reduce(volume, axis=(0, 1, 2)).astype(np.float64)
    channel.map_parameters(np.ravel).check(darkest[None], ColumnKinds.all_continuous(len(darkest)))


def _counting_noise(counting: CountingNoise, volume: Array, description: str) -> ImageNoise:
    mean_pixel = np.nanmean(volume[:, ::4, ::4], axis=(0, 1, 2), keepdims=True, dtype=np.float64)
    typical = ImageNoise.white(_counting_variance(counting, np.asarray(mean_pixel)), description)
    return replace(typical, curve=partial(_counting_curve, counting, typical))


def _counting_variance(counting: CountingNoise, clean_pixels: Array) -> Array:
    light = np.maximum(clean_pixels - counting.offset, _MIN_COUNT * counting.gain)
    return counting.gain * light + np.square(counting.read)


def _counting_curve(counting: CountingNoise, typical: ImageNoise, clean: Array) -> Array:
    pixel_variances = _counting_variance(counting, typical.pixels(clean))
    return _plane_variances(pixel_variances, typical.basis) / typical.levels


def _clipping_curve(clipping: Clipping, unclipped: ImageNoise, clipped_mean: Array) -> Array:
    """Give the share of the variance that outlives clipping, by a table of 256 steps for speed."""
    sigma = unclipped.level
    means, variances, _ = clipping.moments(np.linspace(clipping.black, clipping.white, 257), sigma)
    table = np.interp(np.linspace(means[0], means[-1], 256), means, variances / sigma**2).astype(np.float32)
    positions = (unclipped.pixels(clipped_mean) - np.float32(means[0])) * np.float32(255 / np.ptp(means))
    shares = table[positions.clip(0, 255).astype(np.uint8)]
    return np.tensordot(np.square(unclipped.basis, dtype=np.float32), shares, (1, 3))
