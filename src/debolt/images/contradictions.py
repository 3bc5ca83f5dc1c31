"""Whether images plainly contradict the noise that they are said to have.

The finest detail of an image's flattest blocks is all but pure noise. It must have the level that is claimed, in dark
and in light parts, and in every mix of the colours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.images.clipping import Clipping
from debolt.images.impulses import is_detail
from debolt.images.levels import grid_step
from debolt.images.noise import ImageNoise
from debolt.images.patches import windows
from debolt.runtime.arrays import Array

# These bound the time that a check takes.
_MAX_CELLS = 2**21
_MAX_IMAGES = 500
_MAX_CROP_SIDE = 1024
_MAX_BLOCKS = 40_000
_MAX_BINARY_CELLS = 4_000_000

# These trade missed contradictions against false alarms.
_MAX_SPIKE_SHARE = 2e-4
_MIN_LEVEL_RATIO = 0.7  # Of the finest detail's standard deviation to the noise's.
_MAX_LEVEL_RATIO = 1.6
_MAX_LEVEL_RATIO_BY_BRIGHTNESS = 2  # A third of an image may have no flat part, so its detail is allowed for.
_MAX_GRAIN_RATIO = 1.5  # Of the middle frequencies' standard deviation to the finest. White noise has 1.
_MIN_BLOCKS = 40
_MAX_CLIPPED_SHARE = 0.08  # Of a block's pixels. Clipping weakens its noise.

_SIDE = 8
_FREQUENCY = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))  # Of each coefficient of a block's cosine transform.
_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)[:, :, None]
_EVERYWHERE = "the flattest parts"


class _FlatDetail(NamedTuple):
    """The standard deviations of the middle and the finest frequencies, in the flattest blocks of some place."""

    place: str
    middle: float
    fine: float


def against_gaussian(images: list[Array], level: float, is_estimated: bool = False) -> str | None:
    """Say why images can't have white Gaussian noise of this level, if that is plain.

    `is_estimated` says that the level came from their own finest detail.
    """
    crops = _crops(images)
    if not crops or not level:
        return None
    spikes = np.mean([_spike_share(crop, level) for crop in crops])
    if spikes > _MAX_SPIKE_SHARE:
        return f"{spikes:.2%} of the pixels stand alone, further from their neighbours than Gaussian noise puts them"
    for place, middle, fine in _flat_details(_blocks(crops)):
        max_ratio = _MAX_LEVEL_RATIO if place.startswith(_EVERYWHERE) else _MAX_LEVEL_RATIO_BY_BRIGHTNESS
        if not _MIN_LEVEL_RATIO < fine / level < max_ratio:
            return f"the finest detail of {place} has a standard deviation of {fine:.3g}, and the noise of {level:.3g}"
        if is_estimated and place == _EVERYWHERE and middle > _MAX_GRAIN_RATIO * fine:
            return "even the flattest parts have a grain that is coarser than a pixel"
    return None


def against_image_noise(volume: Array, mean: Array, noise: ImageNoise) -> str | None:
    """Do as `against_gaussian` does. A noise whose level varies is first evened out, about the denoised `mean`."""
    if noise.level:
        return against_gaussian(list(volume), noise.level)
    middle = len(volume) // 2
    window = np.s_[middle : middle + 1, :_MAX_CROP_SIDE, :_MAX_CROP_SIDE]
    observed = volume[window]
    clean = mean[window]
    stds = np.sqrt(noise.within(window).variances_about(clean))
    level = float(np.median(stds))
    if level < 2 * grid_step(observed):  # So few counts are nothing like Gaussian.
        return None
    evened = clean + (observed - clean) * level / stds
    return against_gaussian(list(evened), level)


def against_flips(noise: Channel, images: list[Array], means: list[Array]) -> str | None:
    """Say why binary images can't have come through this noise, given their posterior means, if that is plain."""

    def as_column(arrays: list[Array]) -> Array:
        return np.concatenate([array.ravel() for array in arrays])[:_MAX_BINARY_CELLS, None]

    return noise.contradiction(as_column(images), ColumnKinds.all_binary(1), Moments(as_column(means)))


def _crops(images: list[Array]) -> list[Array]:
    """Crop evenly spaced images, and keep those that hold a block and have the first one's channels."""
    n_wanted = int(np.clip(_MAX_CELLS // images[0].size, 1, _MAX_IMAGES))
    crops = []
    for image in images[:: -(-len(images) // n_wanted)]:
        if min(image.shape[:2]) >= _SIDE and image.shape[2] == images[0].shape[2]:
            crops.append(image[:_MAX_CROP_SIDE, :_MAX_CROP_SIDE].astype(np.float32))
    return crops


def _spike_share(image: Array, level: float) -> float:
    """Give the share of pixels that are far outside the range of neighbours which agree with each other."""
    low = ndimage.minimum_filter(image, footprint=_RING, mode="mirror")
    high = ndimage.maximum_filter(image, footprint=_RING, mode="mirror")
    excess = np.maximum(image - high, low - image)
    cells = np.nonzero(excess > np.maximum(4 * level, 1.5 * (high - low)))
    return np.count_nonzero(~is_detail(image, cells, level)) / image.size


def _blocks(images: list[Array]) -> Array:
    """Give (count, side, side, channels), with no missing values and hardly any clipping."""
    by_image = [windows(image, _SIDE)[::4, ::4].reshape(-1, _SIDE, _SIDE, image.shape[2]) for image in images]
    blocks = np.concatenate(by_image)
    blocks = blocks[:: -(-len(blocks) // _MAX_BLOCKS)]
    blocks = blocks[~np.isnan(blocks).any(axis=(1, 2, 3))]
    if not len(blocks):
        return blocks
    clipping = Clipping.found_in([blocks])
    if clipping is None:
        return blocks
    return blocks[clipping.is_clipped(blocks).mean(axis=(1, 2, 3)) < _MAX_CLIPPED_SHARE]


def _flat_details(blocks: Array) -> Iterator[_FlatDetail]:
    """Measure the flattest fifth of the blocks, overall and by brightness. Their coarse frequencies choose them."""
    if not len(blocks):
        return
    spectra = fft.dctn(blocks, axes=(1, 2, 3), norm="ortho")  # Its first colour is grey.
    squares = np.square(spectra, dtype=np.float64)

    def band_energy(lowest: int, highest: int) -> Array:
        return squares[:, (lowest <= _FREQUENCY) & (highest >= _FREQUENCY)].mean(axis=1)

    coarse = band_energy(1, 3)
    middle = band_energy(4, 6)
    fine = band_energy(9, 14)
    dark, middling, light = np.array_split(spectra[:, 0, 0, 0].argsort(), 3)
    places = {_EVERYWHERE: np.arange(len(blocks)), "dark parts": dark, "middling parts": middling, "light parts": light}
    for place, members in places.items():
        flattest = members[coarse[members].sum(axis=1).argsort()[: len(members) // 5]]
        if len(flattest) < _MIN_BLOCKS:
            continue
        for colour in range(blocks.shape[3]):
            name = f"{place} in colour" if colour else place
            yield _FlatDetail(name, middle[flattest, colour].mean() ** 0.5, fine[flattest, colour].mean() ** 0.5)
