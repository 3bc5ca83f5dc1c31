"""Pixels that a file marks as lying outside its data, such as the margins of a map.

They aren't missing values, so they aren't imputed. The denoiser sees the data mirrored into them, as filters do at an
image's border. A constant or a smooth fill would pass for an area with no noise, and drag the estimated level down.
"""

import numpy as np

from debolt.io.images.image_files import StoredImage
from debolt.runtime.arrays import Array


def mirrored_into(pixels: Array, no_data: Array) -> Array:
    """Return a copy of an image or a stack in which the pixels with no data reflect those that have some."""
    if no_data.all():
        return np.zeros_like(pixels)
    pixels = pixels.copy()
    remaining = no_data.copy()
    # Along each row, and then along the other axes for whatever rows, planes or channels are wholly empty.
    for axis in (-2, -3, *range(pixels.ndim - 3), -1):
        lines = np.moveaxis(pixels, axis, -1)
        gaps = np.moveaxis(remaining, axis, -1)
        is_partial = gaps.any(axis=-1) & ~gaps.all(axis=-1)
        for index in zip(*np.nonzero(is_partial), strict=True):
            _mirror_line(lines[index], gaps[index])
        gaps[is_partial] = False
    return pixels


def restored(image: StoredImage, values: Array, is_measurement: bool = False) -> Array:
    """Return the results for an image with its no-data pixels as they were, or with NaN there for a measurement."""
    if image.no_data is None:
        return values
    if is_measurement:
        return np.where(image.no_data, np.nan, values)
    return np.where(image.no_data, image.pixels, values)


def _mirror_line(line: Array, is_gap: Array) -> None:
    """Fill the gaps of a line in place, each from its nearer edge."""
    known = np.flatnonzero(~is_gap)
    gaps = np.flatnonzero(is_gap)
    midpoints = (known[:-1] + known[1:]) / 2
    nearest = np.searchsorted(midpoints, gaps)
    ranks = nearest + known[nearest] - gaps
    # A gap that is longer than the data reflects it back and forth.
    period = max(2 * len(known) - 2, 1)
    ranks %= period
    line[gaps] = line[known[np.minimum(ranks, period - ranks)]]
