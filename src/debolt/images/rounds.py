"""Denoising an image by groups of similar patches, in rounds that each take off a part of the noise.

A volume is (slices, height, width, channels). Its planes are (channels, slices, height, width), in the noise's basis.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from debolt.images.filtering import MAX_GROUP_SIZE, filter_groups, match_groups
from debolt.images.noise import ImageNoise
from debolt.images.patches import Window, halved
from debolt.images.polishing import polished
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import SIDE

# With no pilot estimate, patches are matched through all their noise, so fewer are taken, and from nearer by.
_PILOT_GROUP_SIZE = 16
_MAX_PILOT_RADIUS = 16
_KEPT_NOISE = 0.7  # The share of the noise that is kept for later rounds falls in a straight line from this to none.
_MIN_NOISE_LEFT = 0.05  # As a share of its standard deviation. A filter needs some.
_COARSE_SHARE = 0.5  # The two sizes err in different ways, so a mix beats either.
_MIN_HALVED_SIDE = 4 * SIDE
_TILE_PIXELS = 640_000  # These two bound a tile's memory.
_TILE_SLICES = 12
_HALOS = (1, 24, 24)  # The slices, lines and columns about a tile that are worked with it, to leave no seams.


@dataclass(frozen=True)
class Effort:
    """How much work an image gets.

    Attributes
    ----------
    rounds : int
    pilot_stride, stride : int
        The pixels between reference patches, for the pilot estimate and in the rounds.
    radius : int
        Of the search for similar patches, in lines.
    matched_noise : float
        The share of the noise that patches are matched through. An estimate's own faults would choose its groups
        otherwise, but the outliers of a noise that isn't Gaussian would choose them worse.
    margin : float
        It multiplies the variance for the pilot estimate and after the first round, since noise that is kept
        passes for detail in every later round.
    polishes : bool
        Whether the result is final, and so is polished.
    removes_ripples : bool
        Whether polishing removes them. Under white Gaussian noise of a known level, most fine detail is real.
    """

    rounds: int
    pilot_stride: int
    stride: int
    radius: int
    matched_noise: float = 0.0
    margin: float = 1.0
    polishes: bool = True
    removes_ripples: bool = True

    @classmethod
    def for_size(cls, n_cells: int, is_white_gaussian: bool) -> Self:
        """Give a large image less. The last rounds gain a tenth of a decibel, which isn't worth minutes.

        They gain next to nothing under a noise that is only taken for white and Gaussian.
        """
        if n_cells <= 2_000_000 and not is_white_gaussian:
            return cls(rounds=3, pilot_stride=5, stride=6, radius=32)
        if n_cells <= 2_000_000:
            radius = 28 if n_cells <= 300_000 else 24
            return cls(
                rounds=4, pilot_stride=4, stride=5, radius=radius, matched_noise=0.4, margin=1.12, removes_ripples=False
            )
        if n_cells <= 16_000_000:
            return cls(rounds=2, pilot_stride=6, stride=7, radius=16)
        return cls(rounds=1, pilot_stride=7, stride=7, radius=12)


class Tile(NamedTuple):
    """A part of a volume.

    Attributes
    ----------
    padded, core : Window
        The tile with its halo and without, in the volume.
    core_in_padded : Window
    """

    padded: Window
    core: Window
    core_in_padded: Window


def tiles_with_halos(shape: tuple[int, ...]) -> Iterator[Tile]:
    """Cut a volume into tiles whose cores cover it once."""
    side = int(np.sqrt(_TILE_PIXELS / min(shape[0], _TILE_SLICES)))
    for core in product(blocks(shape[0], _TILE_SLICES), blocks(shape[1], side), blocks(shape[2], side)):
        padded = []
        core_in_padded = []
        for cut, halo in zip(core, _HALOS, strict=True):
            start = max(cut.start - halo, 0)
            padded.append(slice(start, cut.stop + halo))
            core_in_padded.append(slice(cut.start - start, cut.stop - start))
        yield Tile(tuple(padded), core, tuple(core_in_padded))


@dataclass(frozen=True)
class Guide:
    """What is known of a volume's cells before the rounds. Each is an array in the volume's shape.

    Attributes
    ----------
    is_missing : array
        Those cells must hold rough values.
    pilot : array or None
        A first estimate of the clean volume.
    excess : array or None
        The part of each outlying pixel that the first estimate must not see, since it would pass for detail.
    """

    is_missing: Array
    pilot: Array | None = None
    excess: Array | None = None

    def within(self, window: Window) -> Self:
        """Give what is known of a part of the volume."""
        parts = {name: values[window] for name, values in vars(self).items() if values is not None}
        return type(self)(**parts)


def denoise(volume: Array, noise: ImageNoise, effort: Effort, guide: Guide) -> tuple[Array, Array]:
    """Give the posterior mean, and about its variance."""
    mean = np.empty(volume.shape, np.result_type(volume, np.float32))
    variance = np.empty(volume.shape, np.float32)
    tiles = list(tiles_with_halos(volume.shape))
    windows = [tile.padded for tile in tiles]
    jobs = ((volume[window], noise.within(window), effort, guide.within(window)) for window in windows)
    with progress.bar("Denoising", len(tiles)) as report:
        for index, (tile_mean, tile_variance) in enumerate(parallel.spread(denoise_tile, jobs)):
            tile = tiles[index]
            mean[tile.core] = tile_mean[tile.core_in_padded]
            variance[tile.core] = tile_variance[tile.core_in_padded]
            report(index + 1)
    return mean, variance


def denoise_tile(volume: Array, noise: ImageNoise, effort: Effort, guide: Guide) -> tuple[Array, Array]:
    """Do as `denoise` does, for a volume that is small enough to work whole."""
    origin = np.median(volume[:, ::8, ::8], axis=(0, 1, 2))  # Sums in float32 keep their digits about a typical value.
    origin = origin.astype(np.result_type(volume, np.float32))
    is_missing = guide.is_missing

    noisy = noise.planes(volume - origin)
    if guide.pilot is None:
        winsorised = noisy
        if guide.excess is not None:
            winsorised = noisy - noise.planes(guide.excess)
        clean = _pilot_estimate(winsorised, _noise_variances(noise, winsorised, origin), effort)
    else:
        clean = noise.planes(guide.pilot - origin)
    noisy = _refilled(noisy, clean, is_missing, noise)
    variances = _noise_variances(noise, clean, origin)

    partly_denoised = noisy
    kept_noise = 1.0
    variances_left = variances.astype(np.float64)
    posterior_variance = np.empty_like(noisy)
    for number in range(effort.rounds):
        to_match = clean[0] + effort.matched_noise * (partly_denoised[0] - clean[0])
        groups = match_groups(to_match, MAX_GROUP_SIZE, effort.stride, effort.radius, shift=number + 2)
        if number > 0:
            variances_left = effort.margin * _variances_left(noisy - partly_denoised, variances)
        for plane in range(len(clean)):
            clean[plane], variance = filter_groups(
                partly_denoised[plane], clean[plane], variances_left[plane], groups, with_variance=number == 0
            )
            if variance is not None:  # Only the first round sees all the noise.
                posterior_variance[plane] = variance
        next_kept_noise = _KEPT_NOISE * (1 - (number + 1) / effort.rounds)
        partly_denoised = clean + (partly_denoised - clean) * (next_kept_noise / kept_noise)
        partly_denoised = _refilled(partly_denoised, clean, is_missing, noise)
        noisy = _refilled(noisy, clean, is_missing, noise)
        kept_noise = next_kept_noise
    if noise.half_size_ratio and min(volume.shape[1:3]) >= _MIN_HALVED_SIDE:
        clean += _coarse_correction(noisy, clean, noise.halved(variances), effort, guide)
    if effort.polishes:
        clean[0] = polished(noisy[0], clean[0], variances[0], effort.removes_ripples)
    return noise.pixels(clean) + origin, noise.pixel_variances(posterior_variance)


def _coarse_correction(noisy: Array, clean: Array, small_noise: ImageNoise, effort: Effort, guide: Guide) -> Array:
    """Denoise at half size, where a patch sees twice as far, and give the change that this asks of the clean planes."""
    small = small_noise.pixels(halved(noisy, axes=(2, 3)))
    small_guide = Guide(np.broadcast_to(False, small.shape))
    if guide.excess is not None:
        small_guide = replace(small_guide, excess=halved(guide.excess, axes=(1, 2)))
    small_mean, _ = denoise_tile(small, small_noise, replace(effort, polishes=False), small_guide)
    change = small_noise.planes(small_mean) - halved(clean, axes=(2, 3))
    change = change.repeat(2, axis=2).repeat(2, axis=3)[:, :, : clean.shape[2], : clean.shape[3]]
    return _COARSE_SHARE * ndimage.gaussian_filter(change, (0, 0, 1, 1))


def _pilot_estimate(noisy: Array, variances: Array, effort: Effort) -> Array:
    """Give a first estimate of the clean planes, from the noisy ones alone."""
    radius = min(effort.radius, _MAX_PILOT_RADIUS)
    groups = match_groups(noisy[0], _PILOT_GROUP_SIZE, effort.pilot_stride, radius, shift=0)
    means = []
    for plane, variance in zip(noisy, variances, strict=True):
        mean, _ = filter_groups(plane, None, effort.margin * variance, groups)
        means.append(mean)
    return np.array(means)


def _noise_variances(noise: ImageNoise, planes: Array, origin: Array) -> Array:
    """Give the variances that groups are filtered with, from an estimate of the clean planes about `origin`."""
    if noise.follows_brightness:
        planes = _smoothed(planes, SIDE // 2 + 1)
    return noise.variances(planes + noise.planes(origin[None, None, None]))


def _variances_left(removed: Array, variances: Array) -> Array:
    """Estimate how much noise each neighbourhood has left, from what has been taken off it so far."""
    removed_share = np.sqrt(_smoothed(np.square(removed) / variances, 3 * SIDE).clip(0))
    return variances * np.maximum(1 - removed_share, _MIN_NOISE_LEFT) ** 2


def _refilled(planes: Array, clean: Array, is_missing: Array, noise: ImageNoise) -> Array:
    """Put the current estimate in the missing cells."""
    if not is_missing.any():
        return planes
    return noise.planes(np.where(is_missing, noise.pixels(clean), noise.pixels(planes)))


def _smoothed(planes: Array, side: int) -> Array:
    return np.array(parallel.run(lambda plane: ndimage.uniform_filter(plane, (1, side, side)), list(planes)))
