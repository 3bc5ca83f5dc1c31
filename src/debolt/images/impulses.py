"""Pixels that say nothing of the scene: salt and pepper, and hot or dead pixels. They count as missing values."""

import numpy as np
from scipy import ndimage

from debolt.images.noise import ImageNoise
from debolt.runtime.arrays import Array

_RING = [(down, across) for down in range(3) for across in range(3) if (down, across) != (1, 1)]
_NEARBY = [(down, across) for down in range(-7, 8) for across in range(-7, 8)]
_TOUCHING = np.pad(np.ones((1, 3, 3, 1)), ((1, 1), (0, 0), (0, 0), (1, 1)))
_MIN_SPECKLED = 1e-3  # Of the pixels. Fewer are left to the search for hot pixels.
_MAX_CHECKED = 200_000  # It bounds the time and the memory.


def salt_and_pepper(volume: Array) -> Array | None:
    """Mark the black and white pixels that are in no area or line of their kind, if many stand out all over."""
    low = volume.min()
    high = volume.max()
    ends = (volume == low) | (volume == high)
    if not _MIN_SPECKLED < ends.mean() < 0.9:
        return None
    places = np.argwhere(ends[:, 1:-1, 1:-1])
    places = places[:: len(places) // _MAX_CHECKED + 1]
    ring = np.array([volume[*(places + np.array([0, *offset, 0])).T] for offset in _RING], np.float64)
    ring = np.ma.masked_where((ring == low) | (ring == high), ring)
    gaps = np.abs(volume[*(places + np.array([0, 1, 1, 0])).T] - ring.mean(axis=0))
    # A clipped tail of the noise is as near to its neighbours as they are to each other.
    far = ((ring.count(axis=0) > 3) & (gaps > 6 * ring.std(axis=0) + 0.1 * (float(high) - float(low)))).filled(False)
    if far.sum() < 0.2 * np.sum(ring.count(axis=0) > 3) or far.mean() * ends.mean() < _MIN_SPECKLED / 2:
        return None
    shares = [ndimage.uniform_filter((volume == end).astype(np.float32), (1, 5, 5, 1)) for end in (low, high)]
    specks = _not_drawn((volume == low) & (shares[0] < 0.5 + shares[1] / 2), volume == low)
    specks |= _not_drawn((volume == high) & (shares[1] < 0.5 + shares[0] / 2), volume == high)
    return specks if _is_everywhere(specks, ends) else None


def _not_drawn(specks: Array, alike: Array) -> Array:
    """Drop the specks in larger clumps of their kind than chance would give, such as lines and lettering."""

    def sizes(mask: Array) -> Array:
        labels = ndimage.label(mask, _TOUCHING)[0]
        return np.bincount(labels.ravel())[labels] * mask

    by_chance = sizes(np.random.default_rng(0).random((1, 512, 512, 1)) < specks.sum() / (specks | ~alike).sum()).max()
    return specks & (sizes(alike) <= by_chance)


def _is_everywhere(specks: Array, ends: Array) -> bool:
    """Tell whether most squares that should have two specks have any. Annotations and highlights are local."""
    side = int(np.sqrt(2 / max(specks.mean(), _MIN_SPECKLED / 2))) + 1
    return bool(specks.any() and ndimage.maximum_filter(specks, (1, side, side, 1))[~ends].mean() > 0.6)


def is_detail(image: Array, cells: tuple[Array, ...], noise_stds: Array | float) -> Array:
    """Tell whether each of these lone cells is the scene's own.

    A star spills into its neighbours through any optics. A full stop has more of its ink nearby, or no noise around it.
    """
    rows, columns, channels = cells

    def around(steps: list[tuple[int, int]]) -> Array:
        down, across = np.array(steps).T[:, :, None]
        near_rows = (rows + down).clip(0, image.shape[0] - 1)
        near_columns = (columns + across).clip(0, image.shape[1] - 1)
        return image[near_rows, near_columns, channels].astype(np.float32)

    ground = np.median(around([(2 * down - 2, 2 * across - 2) for down, across in _RING]), axis=0)
    height = image[cells] - ground
    beside = around([(-1, 0), (1, 0), (0, -1), (0, 1)]) - ground
    spill = np.median(beside * np.sign(height), axis=0)
    nearby = (around(_NEARBY) - ground) * np.sign(height) > 0.6 * np.abs(height)
    is_star = spill > np.maximum(2 * np.asarray(noise_stds), 0.05 * np.abs(height))
    return is_star | (nearby.sum(axis=0) > 4) | ~beside.any(axis=0)


def hot_pixels(volume: Array, noise: ImageNoise) -> Array:
    """Mark the hot or dead pixels, which stand alone, far beyond neighbours that agree."""
    found, doubtful = np.zeros((2, *volume.shape), bool)
    ends = np.array([volume.min(), volume.max()], np.float32)
    for image, found_here, doubtful_here in zip(volume, found, doubtful, strict=True):
        height, width = image.shape[:2]
        padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "reflect")
        low = padded[:height, :width].copy()
        high = padded[:height, :width].copy()
        for down, across in _RING[1:]:
            neighbours = padded[down : down + height, across : across + width]
            np.minimum(low, neighbours, out=low)
            np.maximum(high, neighbours, out=high)
        cells = np.nonzero((image > high) | (image < low))
        values, low_ends, high_ends = (part[cells].astype(np.float32) for part in (image, low, high))
        beyond = np.maximum(values - high_ends, low_ends - values)
        likely = np.flatnonzero(beyond > np.maximum(0.05 * np.ptp(ends), (high_ends - low_ends) / 4))
        if len(likely):
            rows, columns, channels = (axis[likely] for axis in cells)
            usual = high[rows, columns][None, None]
            noise_stds = np.sqrt(noise.variances_about(usual)[0, 0, np.arange(len(likely)), channels])
            plain = beyond > np.maximum(0.15 * np.ptp(ends), 1.5 * (high_ends - low_ends))
            far = plain[likely] & (beyond[likely] > 6 * noise_stds)
            lone = rows[far], columns[far], channels[far]
            found_here[lone] = ~is_detail(image, lone, noise_stds[far])
            doubtful_here[rows, columns, channels] = (beyond[likely] > 2 * noise_stds) & (low_ends < high_ends)[likely]
    for end in ends:  # Where some are stuck at black or white, less evidence will do for others.
        if np.count_nonzero(volume[found] == end) >= 5:
            found |= doubtful & (volume == end)
    return found
