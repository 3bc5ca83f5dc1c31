"""An image's noise, as groups of patches take it: in planes whose noises are about independent of each other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import fft

from debolt.channels import Channel, Gaussian, Laplace, Poisson
from debolt.core.kinds import ColumnKinds
from debolt.images.clipping import Clipping
from debolt.io.noise.syntax import ESTIMATED, reference_of
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError

Window = tuple[slice, ...]
_LEAST = 1e-6  # The least variance of a plane, as a share of the largest.


@dataclass(frozen=True)
class ImageNoise:
    """basis: (channels, channels), which makes planes of pixels. The first plane is their brightness.

    levels: each plane's variance, as (channels, slices or 1, height or 1, width or 1).
    curve: if the variance follows the clean image, what multiplies `levels`, given its planes.
    correlations: for each plane, (64, 64) within a patch, or None if it is white.
    is_known: whether the error that it leaves can be estimated.
    """

    basis: Array
    levels: Array
    correlations: list[Array | None]
    words: str
    curve: Callable[[Array], Array] | None = None
    clipping: Clipping | None = None
    is_known: bool = True

    @classmethod
    def white(cls, variances: Array, words: str, **others: Any) -> Self:
        """From the pixels' variances, as (slices or 1, height or 1, width or 1, channels)."""
        basis = basis_for(variances.mean(axis=(0, 1, 2)))
        return cls(basis, np.moveaxis(variances @ np.square(basis).T, 3, 0), [None] * len(basis), words, **others)

    @classmethod
    def told(cls, noise: Channel, volume: Array) -> Self:
        """Laplace noise and counts are taken for Gaussian noise of the same variance."""
        if not isinstance(noise, Gaussian | Laplace | Poisson):
            raise InputError(f"images take Gaussian, Laplace or Poisson noise, or flips, and not {noise.describe()}")
        law = noise.map_parameters(partial(for_pixels, shape=volume.shape))
        ones = np.ones((1, 1, 1, volume.shape[3]))
        if isinstance(law, Poisson):
            if max(np.size(own) for own in vars(law).values()) > volume.shape[3]:
                raise InputError(
                    "an image's Poisson noise takes one gain, read noise and offset, or one for each channel"
                )
            least = np.fmin.reduce(volume, axis=(0, 1, 2)).astype(np.float64)
            law.map_parameters(np.ravel).check(least[None], ColumnKinds.all_continuous(len(least)))
            usual = _of_counts(law, np.nanmean(volume[:, ::4, ::4], axis=(0, 1, 2), keepdims=True, dtype=np.float64))
            own = cls.white(usual, noise.describe())
            return replace(own, curve=partial(_counted, law, own))
        variances = np.square(law.sigma) if isinstance(law, Gaussian) else 2 * np.square(law.scale)
        if np.any(np.less(next(iter(vars(law).values())), 0)) or np.isinf(variances).any():
            raise InputError("a noise level must be finite, and can't be negative")
        variances = np.where(np.isnan(variances), np.nanmedian(variances), variances) * ones
        # Where the level changes from place to place, no one part shows how the result follows the noise.
        even = bool((variances.max(axis=(0, 1, 2)) <= 2 * variances.min(axis=(0, 1, 2))).all())
        return cls.white(variances, noise.describe(), is_known=even).clipped_as(volume)

    @property
    def follows_brightness(self) -> bool:
        return self.curve is not None

    @property
    def is_white(self) -> bool:
        return all(own is None for own in self.correlations)

    @property
    def level(self) -> float:
        """Its standard deviation, if it is white and the same everywhere but for clipping, or else zero."""
        even = self.is_white and np.ptp(self.levels) <= 1e-6 * self.levels.max() and (self.clipping or not self.curve)
        return (
            float(np.sqrt(self.levels.max()))
            if even and np.allclose(self.basis @ self.basis.T, np.eye(len(self.basis)))
            else 0.0
        )

    @cached_property
    def inflation(self) -> Array:
        """A group's patches overlap, so they share correlated noise, which would otherwise pass for detail."""
        areas = [1 if own is None else np.square(own[len(own) // 2 - SIDE // 2 - 1]).sum() for own in self.correlations]
        return np.maximum(0.75 * np.cbrt(areas, dtype=np.float32), 1)[:, None, None, None]

    def clipped_as(self, volume: Array) -> Self:
        """Weaker where values pile up at black or white."""
        if not self.level or (clipping := Clipping.found_in([volume])) is None:
            return self
        return replace(self, clipping=clipping, curve=partial(_clipped, clipping, self))

    def within(self, window: Window) -> Self:
        cuts = (cut if size > 1 else slice(None) for cut, size in zip(window, self.levels.shape[1:], strict=True))
        return replace(self, levels=self.levels[:, *cuts])

    def planes(self, pixels: Array) -> Array:
        return np.tensordot(self.basis.astype(np.float32), pixels.astype(np.float32, copy=False), (1, 3))

    def pixels(self, planes: Array) -> Array:
        return np.tensordot(planes, np.linalg.inv(self.basis).astype(np.float32), (0, 1))

    def pixel_variances(self, planes: Array) -> Array:
        return np.tensordot(planes, np.square(np.linalg.inv(self.basis), dtype=np.float32), (0, 1))

    def variances(self, clean: Array) -> Array:
        """Of each plane's pixels, given a guess at the clean planes."""
        levels = np.maximum(self.levels, _LEAST * self.levels.max()).astype(np.float32)
        return levels * self.curve(clean).astype(np.float32) if self.curve else np.broadcast_to(levels, clean.shape)

    def drawn(self, clean: Array, generator: np.random.Generator) -> Array:
        """Gaussian noise with this law, as planes."""
        standard = generator.standard_normal(clean.shape, np.float32)
        for plane, correlations in zip(standard, self.correlations, strict=True):
            if correlations is not None:
                lags = np.zeros(plane.shape[1:])
                reach = np.arange(1 - SIDE, SIDE)
                lags[np.ix_(reach, reach)] = correlations[0].reshape(SIDE, SIDE)[np.ix_(abs(reach), abs(reach))]
                plane[:] = fft.irfft2(fft.rfft2(plane) * np.sqrt(fft.rfft2(lags).real.clip(0)), plane.shape[1:])
        return standard * np.sqrt(self.variances(clean))


def basis_for(variances: Array) -> Array:
    """Brightness and then differences of colour, in which independent noises of these variances stay so."""
    variances = np.maximum(variances, _LEAST * variances.max() + 1e-300)
    gains = np.sqrt(variances.mean() / variances)
    axes = np.linalg.qr(np.column_stack([gains, fft.dct(np.eye(len(gains)), norm="ortho", axis=0)[1:].T]))[0].T
    return axes * np.sign(axes[0, 0]) * gains


def is_camera_noise(noise: Channel | None) -> bool:
    """Tell whether a noise is photon counts, or is to be estimated, either of which takes each image on its own."""
    return isinstance(noise, Poisson) or reference_of(noise) == ESTIMATED


def for_pixels(value: Any, shape: tuple[int, ...], what: str = "the noise levels") -> Array:
    """A noise's parameter for a volume, with four axes: one value, or one for each channel or each pixel."""
    value, (slices, height, width, channels) = np.asarray(value, np.float64), shape
    for form in product((1, slices), ((1, 1), (height, width)), (1, channels)):
        if np.squeeze(value).shape == tuple(size for size in (form[0], *form[1], form[2]) if size > 1):
            return value.reshape(form[0], *form[1], form[2])
    raise InputError(
        f"{what} came in the shape {value.shape}, but the image is {height} by {width} with {channels} channels. "
        "Give one value, one for each channel, or one for each pixel."
    )


def _of_counts(law: Poisson, pixels: Any) -> Array:
    return law.gain * np.maximum(pixels - law.offset, 0.05 * law.gain) + np.square(law.read)


def _counted(law: Poisson, noise: ImageNoise, clean: Array) -> Array:
    return np.moveaxis(_of_counts(law, noise.pixels(clean)) @ np.square(noise.basis).T, 3, 0) / noise.levels


def _clipped(clipping: Clipping, noise: ImageNoise, clean: Array) -> Array:
    """`clean` is the mean of the clipped values."""
    mean, variance, _ = clipping.moments(np.linspace(clipping.black, clipping.white, 257), noise.level)
    steps = np.interp(np.linspace(mean[0], mean[-1], 256), mean, variance / noise.level**2).astype(np.float32)
    picks = ((noise.pixels(clean) - np.float32(mean[0])) * np.float32(255 / np.ptp(mean))).clip(0, 255).astype(np.uint8)
    return np.tensordot(np.square(noise.basis, dtype=np.float32), steps[picks], (1, 3))
