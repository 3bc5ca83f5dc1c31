"""Denoising an image by groups of similar patches, in rounds that each take off a part of the noise.

A volume is (slices, height, width, channels). Its planes are (channels, slices, height, width), in the noise's basis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from debolt.images.filtering import MAX_GROUP_SIZE, WHITE, filter_groups, match_groups, with_pivots
from debolt.images.noise import ImageNoise
from debolt.images.patches import Window
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import SIDE

# With no pilot estimate, patches are matched through all their noise, so fewer are taken, and from nearer by.
_PILOT_GROUP_SIZE = 16
_MAX_PILOT_RADIUS = 16
_KEPT_NOISE = 0.75  # The share of the noise that is kept for later rounds falls in a straight line from this to none.
_MIN_NOISE_LEFT = 0.05  # As a share of its standard deviation. A filter needs some.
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
    """

    rounds: int
    pilot_stride: int
    stride: int
    radius: int

    @classmethod
    def for_size(cls, n_cells: int) -> Self:
        """Give a large image less. The last rounds gain a tenth of a decibel, which isn't worth minutes."""
        if n_cells <= 300_000:
            return cls(rounds=4, pilot_stride=3, stride=3, radius=24)
        if n_cells <= 2_000_000:
            return cls(rounds=4, pilot_stride=4, stride=5, radius=24)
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


def denoise(
    volume: Array, noise: ImageNoise, effort: Effort, is_missing: Array | None = None, pilot: Array | None = None
) -> tuple[Array, Array]:
    """Give the posterior mean, and about its variance.

    Missing cells must hold rough values. `pilot` is a first estimate of the whole clean volume, if there is one.
    """
    mean = np.empty(volume.shape, np.result_type(volume, np.float32))
    variance = np.empty(volume.shape, np.float32)
    tiles = list(tiles_with_halos(volume.shape))
    windows = [tile.padded for tile in tiles]
    jobs = (
        (volume[window], noise.within(window), effort, _within(is_missing, window), _within(pilot, window))
        for window in windows
    )
    with progress.bar("Denoising", len(tiles)) as report:
        for index, (tile_mean, tile_variance) in enumerate(parallel.spread(denoise_tile, jobs)):
            tile = tiles[index]
            mean[tile.core] = tile_mean[tile.core_in_padded]
            variance[tile.core] = tile_variance[tile.core_in_padded]
            report(index + 1)
    return mean, variance


def denoise_tile(
    volume: Array, noise: ImageNoise, effort: Effort, is_missing: Array | None = None, pilot: Array | None = None
) -> tuple[Array, Array]:
    """Do as `denoise` does, for a volume that is small enough to work whole."""
    origin = np.median(volume[:, ::8, ::8], axis=(0, 1, 2))  # Sums in float32 keep their digits about a typical value.
    origin = origin.astype(np.result_type(volume, np.float32))
    if is_missing is not None and not is_missing.any():
        is_missing = None

    noisy = noise.planes(volume - origin)
    if pilot is None:
        clean = _pilot_estimate(noisy, _noise_variances(noise, noisy, origin), effort)
    else:
        clean = noise.planes(pilot - origin)
    noisy = _refilled(noisy, clean, is_missing, noise)
    variances = _noise_variances(noise, clean, origin)
    patch_noises = [WHITE if correlations is None else with_pivots(correlations) for correlations in noise.correlations]

    partly_denoised = noisy
    kept_noise = 1.0
    variances_left = variances.astype(np.float64)
    posterior_variance = np.empty_like(noisy)
    for number in range(effort.rounds):
        if number % 2 == 0:  # Each matching serves two rounds, to save time.
            groups = match_groups(clean[0], MAX_GROUP_SIZE, effort.stride, effort.radius, shift=number // 2 + 2)
        if number > 0:
            variances_left = _variances_left(noisy - partly_denoised, variances)
        for plane, patch_noise in enumerate(patch_noises):
            clean[plane], variance = filter_groups(
                partly_denoised[plane], clean[plane], variances_left[plane], groups, patch_noise, number == 0
            )
            if variance is not None:  # Only the first round sees all the noise.
                posterior_variance[plane] = variance
        next_kept_noise = _KEPT_NOISE * (1 - (number + 1) / effort.rounds)
        partly_denoised = clean + (partly_denoised - clean) * (next_kept_noise / kept_noise)
        partly_denoised = _refilled(partly_denoised, clean, is_missing, noise)
        noisy = _refilled(noisy, clean, is_missing, noise)
        kept_noise = next_kept_noise
    return noise.pixels(clean) + origin, noise.pixel_variances(posterior_variance)


def _within(volume: Array | None, window: Window) -> Array | None:
    if volume is None:
        return None
    return volume[window]


def _pilot_estimate(noisy: Array, variances: Array, effort: Effort) -> Array:
    """Give a first estimate of the clean planes, from the noisy ones alone."""
    radius = min(effort.radius, _MAX_PILOT_RADIUS)
    groups = match_groups(noisy[0], _PILOT_GROUP_SIZE, effort.pilot_stride, radius, shift=0)
    means = []
    for plane, variance in zip(noisy, variances, strict=True):
        mean, _ = filter_groups(plane, None, variance, groups, WHITE)
        means.append(mean)
    return np.array(means)


def _noise_variances(noise: ImageNoise, planes: Array, origin: Array) -> Array:
    """Give the variances that groups are filtered with, from an estimate of the clean planes about `origin`."""
    if noise.follows_brightness:
        planes = _smoothed(planes, SIDE // 2 + 1)
    return noise.variances(planes + noise.planes(origin[None, None, None])) * noise.inflation


def _variances_left(removed: Array, variances: Array) -> Array:
    """Estimate how much noise each neighbourhood has left, from what has been taken off it so far."""
    removed_share = np.sqrt(_smoothed(np.square(removed) / variances, 3 * SIDE).clip(0))
    return variances * np.maximum(1 - removed_share, _MIN_NOISE_LEFT) ** 2


def _refilled(planes: Array, clean: Array, is_missing: Array | None, noise: ImageNoise) -> Array:
    """Put the current estimate in the missing cells."""
    if is_missing is None:
        return planes
    return noise.planes(np.where(is_missing, noise.pixels(clean), noise.pixels(planes)))


def _smoothed(planes: Array, side: int) -> Array:
    return np.array(parallel.run(lambda plane: ndimage.uniform_filter(plane, (1, side, side)), list(planes)))
