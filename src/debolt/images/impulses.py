"""Pixels that say nothing of the scene: salt and pepper, and hot or dead pixels. They count as missing values."""

import numpy as np
from scipy import ndimage

from debolt.images.patches import grid_step
from debolt.runtime.arrays import Array

_RING = [(down, across) for down in range(3) for across in range(3) if (down, across) != (1, 1)]
_NEARBY = [(down, across) for down in range(-7, 8) for across in range(-7, 8)]
_TOUCHING = np.pad(np.ones((1, 3, 3, 1)), ((1, 1), (0, 0), (0, 0), (1, 1)))
_MIN_SPECKLED = 1e-3  # Of the pixels. Fewer are left to the search for hot pixels.
_MAX_CHECKED = 200_000  # It bounds the time and the memory.
_IMAGES_A_FALSE_ALARM = 10  # Under an exponential tail. A Gaussian one gives far fewer.
_USUAL_SIDE = 21  # Of the square that gives a pixel's usual residual. One hot pixel adds little to that.
_MIN_USUAL_RESIDUAL = 0.25  # As a share of the whole image's. A dark part with rare photons would have next to none.
_STD_OVER_RESIDUAL = 1.33  # Of white Gaussian noise, over its mean distance from the mean of 3×3 pixels.
_MIN_STUCK = 5  # Fewer might share the darkest or the lightest value by chance.
_MIN_EXCESS = 0.7  # How far a hot pixel is beyond its neighbours, in units of their range.


def salt_and_pepper(volume: Array) -> Array | None:
    """Mark the black and white pixels that are in no area or line of their kind, if many stand out all over."""
    low = volume.min()
    high = volume.max()
    ends = (volume == low) | (volume == high)
    if not _MIN_SPECKLED < ends.mean() < 0.9:
        return None
    places = np.argwhere(ends[:, 1:-1, 1:-1])
    places = places[:: len(places) // _MAX_CHECKED + 1]
    if not len(places):
        return None
    ring = np.array([volume[*(places + np.array([0, *offset, 0])).T] for offset in _RING], np.float64)
    ring = np.ma.masked_where((ring == low) | (ring == high), ring)
    gaps = np.abs(volume[*(places + np.array([0, 1, 1, 0])).T] - ring.mean(axis=0))
    # A clipped tail of the noise is as near to its neighbours as they are to each other.
    # Neighbours with a few photons each may be equal, and yet noisy by a step.
    least_gaps = 6 * np.maximum(ring.std(axis=0), grid_step(volume)) + 0.1 * (float(high) - float(low))
    far = ((ring.count(axis=0) > 3) & (gaps > least_gaps)).filled(False)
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


def range_of_neighbours(volume: Array) -> tuple[Array, Array]:
    """Give the least and the greatest of each cell's eight neighbours."""
    height, width = volume.shape[1:3]
    padded = np.pad(volume, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
    low = padded[:, :height, :width].copy()
    high = low.copy()
    for down, across in _RING[1:]:
        neighbours = padded[:, down : down + height, across : across + width]
        np.minimum(low, neighbours, out=low)
        np.maximum(high, neighbours, out=high)
    return low, high


def end_of_tail(scores: Array, share: float = 0.01, n_found: Array | int = 1) -> Array:
    """Give a size that none of these scores is likely to pass, if their tail goes on falling exponentially.

    So heavy tails, as of speckle or of a few photons, set a higher bar than Gaussian noise does. The tail is measured
    where this `share` of the scores is left. Where `n_found` real ones pass, that many times more may by chance.
    """
    sample = scores.ravel()[:: scores.size // _MAX_CHECKED * 2 + 1]
    nearer, further = np.quantile(sample, [1 - 10 * share, 1 - share])
    n_decades = np.log10(_IMAGES_A_FALSE_ALARM * share * scores.size / n_found)
    return further + (further - nearer) * n_decades


def hot_pixels(volume: Array) -> Array:
    """Mark the hot or dead pixels: alone, far beyond neighbours that agree, and past the tail of the noise."""
    is_hot = np.zeros(volume.shape, bool)
    for index in range(len(volume)):
        for channel in range(volume.shape[3]):
            is_hot[index, :, :, channel] = _hot_in_plane(volume[index, :, :, channel])
    return is_hot


def _hot_in_plane(plane: Array) -> Array:
    image = (plane - np.median(plane[::4, ::4])).astype(np.float32)[:, :, None]
    (low,), (high,) = range_of_neighbours(image[None])
    residuals = np.abs(image - ndimage.uniform_filter(image, (3, 3, 1)))
    usual_residual = ndimage.uniform_filter(residuals, (_USUAL_SIDE, _USUAL_SIDE, 1))
    usual_residual = np.maximum(usual_residual, _MIN_USUAL_RESIDUAL * residuals.mean() + 1e-30)
    scores = residuals / usual_residual
    is_alone = np.maximum(image - high, low - image) > _MIN_EXCESS * (high - low)
    cells = np.nonzero(is_alone & (scores > end_of_tail(scores)))
    is_hot = np.zeros(image.shape, bool)
    is_hot[cells] = ~is_detail(image, cells, _STD_OVER_RESIDUAL * usual_residual[cells])
    for end in (image.min(), image.max()):  # Where some are stuck at black or white, less evidence will do for others.
        if np.count_nonzero(image[is_hot] == end) >= _MIN_STUCK:
            is_hot |= (image == end) & ((image > high) | (image < low)) & (low < high)
    return is_hot[:, :, 0]
