"""Whether images plainly contradict the noise that they are said to have.

The finest detail of an image's flattest blocks is all but pure noise. It must have the level that is claimed, in dark
and in light parts, and in every mix of the colours.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.images.clipping import Clipping
from debolt.images.impulses import is_detail
from debolt.images.noise import ImageNoise
from debolt.images.patches import grid_step
from debolt.images.spectra import Blocks, Spectrum
from debolt.runtime.arrays import Array

# These bound the time that a check takes.
_MAX_CELLS = 2**21
_MAX_IMAGES = 500
_MAX_CROP_SIDE = 1024
_MAX_BINARY_CELLS = 4_000_000

# These trade missed contradictions against false alarms.
_MAX_SPIKE_SHARE = 2e-4
_MIN_LEVEL_RATIO = 0.7  # Of the finest detail's standard deviation to the noise's.
_MAX_LEVEL_RATIO = 1.6
_MAX_LEVEL_RATIO_BY_BRIGHTNESS = 2  # A third of an image may have no flat part, so its detail is allowed for.
_MAX_GRAIN_RATIO = 1.4  # Of the fine frequencies' standard deviation to the finest. White noise has 1.
_MIN_BLOCKS = 200
_FLATTEST = 0.2  # The share of the blocks that measure the noise.

_SIDE = 8
_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)[:, :, None]
_EVERYWHERE = "the flattest parts"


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
    for place, spectrum in _flat_spectra(crops):
        fine = spectrum.finest
        max_ratio = _MAX_LEVEL_RATIO if place.startswith(_EVERYWHERE) else _MAX_LEVEL_RATIO_BY_BRIGHTNESS
        if not _MIN_LEVEL_RATIO < fine / level < max_ratio:
            return f"the finest detail of {place} has a standard deviation of {fine:.3g}, and the noise of {level:.3g}"
        if is_estimated and place == _EVERYWHERE and spectrum.fine > _MAX_GRAIN_RATIO * fine:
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


def _flat_spectra(images: list[Array]) -> Iterator[tuple[str, Spectrum]]:
    """Yield places, and the spectrum of each one's flattest blocks: overall and by brightness, in each colour."""
    blocks = Blocks.of(images, _SIDE, Clipping.found_in(images))
    places = (_EVERYWHERE, "dark parts", "middling parts", "light parts")
    for place, members in zip(places, [blocks, *blocks.by_brightness(3)], strict=True):
        if len(members) < _MIN_BLOCKS:
            continue
        yield place, members.flattest(_FLATTEST)
        for plane in range(1, len(members.energies)):
            yield f"{place} in colour", members.flattest(_FLATTEST, plane)
