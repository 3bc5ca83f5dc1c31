"""Imputing an image's missing values: first smoothly, and then by groups of similar patches."""

import numpy as np
from scipy import ndimage

from debolt.images.filtering import MAX_GROUP_SIZE, filter_groups, match_groups
from debolt.images.noise import ImageNoise
from debolt.images.rounds import tiles_with_halos
from debolt.runtime.arrays import Array

_BLUR_SIGMAS = (0.7, 2, 6, 20)  # In pixels. Each missing value takes the narrowest blur that reaches it.
_MIN_WEIGHT = 0.02  # The share of a blur that must fall on known pixels, for it to have reached.
_NOISE_SCHEDULE = (1, 0.7, 0.5, 0.35, 0.25, 0.2)  # Each round's noise, as a share of what smooth filling leaves.
# These three trade time against the quality of the groups.
_ROUNDS_A_MATCHING = 3
_STRIDE = 6
_RADIUS = 16


def fill_smoothly(volume: Array, is_missing: Array) -> Array:
    """Give each missing cell a weighted mean of the nearest known ones, by normalised convolution."""
    filled = np.where(is_missing, 0, volume).astype(np.result_type(volume, np.float32))
    for index in np.flatnonzero(is_missing.any(axis=(1, 2, 3))):
        is_known = ~is_missing[index]
        known_values = volume[index][is_known]
        if not known_values.size:
            known_values = volume[~is_missing]
        _fill_image(filled[index], is_known, np.median(known_values))
    return filled


def _fill_image(image: Array, is_known: Array, typical: np.floating) -> None:
    """Fill one image in place. Cells that no blur reaches get the `typical` value."""
    weights = is_known.astype(image.dtype)
    values = (image - typical) * weights
    is_waiting = ~is_known
    for sigma in _BLUR_SIGMAS:
        blurred_values = ndimage.gaussian_filter(values, (sigma, sigma, 0), truncate=3)
        blurred_weights = ndimage.gaussian_filter(weights, (sigma, sigma, 0), truncate=3)
        is_reached = is_waiting & (blurred_weights > _MIN_WEIGHT)
        image[is_reached] = typical + blurred_values[is_reached] / blurred_weights[is_reached]
        is_waiting &= ~is_reached
        if not is_waiting.any():
            return
    image[is_waiting] = typical


def inpaint(filled: Array, is_missing: Array) -> tuple[Array, Array]:
    """Improve on `fill_smoothly`, and give each cell's mean and variance. Known cells are left as they are."""
    mean = filled.copy()
    variance = np.zeros(filled.shape, np.float32)
    for tile in tiles_with_halos(filled.shape):
        if is_missing[tile.core].any():
            tile_mean, tile_variance = _inpaint_tile(filled[tile.padded], is_missing[tile.padded])
            mean[tile.core] = tile_mean[tile.core_in_padded]
            variance[tile.core] = tile_variance[tile.core_in_padded]
    return mean, variance


def _inpaint_tile(pixels: Array, is_missing: Array) -> tuple[Array, Array]:
    """Denoise the filled values again and again, as if they were ever less noisy."""
    noise = ImageNoise.white(np.ones((1, 1, 1, pixels.shape[3])), "")  # Only its basis is used.
    origin = pixels.mean()
    # Smooth filling is off by about as much as neighbours differ.
    filling_variance = np.mean(np.square(np.diff(pixels, axis=2))) + 1e-30
    for number, share in enumerate(_NOISE_SCHEDULE):
        planes = noise.planes(pixels - origin)
        if number % _ROUNDS_A_MATCHING == 0:
            groups = match_groups(planes[0], MAX_GROUP_SIZE, _STRIDE, _RADIUS, shift=number)
        noise_variance = np.full(planes.shape[1:], share**2 * filling_variance, np.float32)
        moments = np.array(
            [filter_groups(plane, plane, noise_variance, groups, with_variance=True) for plane in planes]
        )
        means, variances = moments.swapaxes(0, 1)
        pixels = np.where(is_missing, noise.pixels(means) + origin, pixels)
    return pixels, is_missing * noise.pixel_variances(variances) / _NOISE_SCHEDULE[-1] ** 2
