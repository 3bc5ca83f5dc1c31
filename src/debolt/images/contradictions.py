"""Whether images plainly contradict flips, or a noise that is Gaussian, white and the same at every pixel.

The finest detail of an image's flattest blocks is all but pure noise. It must have the level that is claimed, in dark
and in light parts, and in every mix of the colours.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from debolt.channels import Channel
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Moments
from debolt.images.clipping import Clipping
from debolt.images.impulses import is_detail
from debolt.images.patches import windows
from debolt.runtime.arrays import Array

_SIDE = 8
_MOST_BLOCKS = 40_000
_FEWEST_BLOCKS = 40
_FREQUENCY = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)[:, :, None]


def contradiction(images: list[Array], level: float, estimated: bool) -> str | None:
    """`estimated` says that the level came from these images' finest detail."""
    step = -(-len(images) // int(np.clip(2**21 // images[0].size, 1, 500)))
    images = [image[:1024, :1024].astype(np.float32) for image in images[::step]]
    images = [own for own in images if min(own.shape[:2]) >= _SIDE and own.shape[2] == images[0].shape[2]]
    if not images or not level:
        return None
    if (spikes := np.mean([_spikes(image, level) for image in images])) > 2e-4:
        return f"{spikes:.2%} of the pixels stand alone, further from their neighbours than Gaussian noise puts them"
    for place, (middle, fine) in _flat_levels(_blocks(images)):
        # A third of an image may have no flat part, so its own detail is allowed for.
        if not 0.7 < fine / level < (1.6 if place.startswith("the flattest") else 2):
            return f"the finest detail of {place} has a standard deviation of {fine:.3g}, and the noise of {level:.3g}"
        if estimated and place == "the flattest parts" and middle > 1.5 * fine:
            return "even the flattest parts have a grain that is coarser than a pixel"
    return None


def against_flips(noise: Channel, images: list[Array], means: list[Array]) -> str | None:
    observed, mean = (np.concatenate([own.ravel() for own in side])[:4_000_000, None] for side in (images, means))
    return noise.contradiction(observed, ColumnKinds.all_binary(1), Moments(mean))


def _spikes(image: Array, level: float) -> float:
    """The share of pixels that are far outside the range of neighbours which agree with each other."""
    low, high = (
        pick(image, footprint=_RING, mode="mirror") for pick in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    cells = np.nonzero(np.maximum(image - high, low - image) > np.maximum(4 * level, 1.5 * (high - low)))
    return np.count_nonzero(~is_detail(image, cells, level)) / image.size


def _blocks(images: list[Array]) -> Array:
    """(count, side, side, channels), with no blanks and hardly any clipping."""
    blocks = np.concatenate([windows(own, _SIDE)[::4, ::4].reshape(-1, _SIDE, _SIDE, own.shape[2]) for own in images])
    blocks = blocks[:: -(-len(blocks) // _MOST_BLOCKS)]
    blocks = blocks[~np.isnan(blocks).any(axis=(1, 2, 3))]
    if len(blocks) and (clipping := Clipping.found_in([blocks])):
        blocks = blocks[((blocks <= clipping.black) | (blocks >= clipping.white)).mean(axis=(1, 2, 3)) < 0.08]
    return blocks


def _flat_levels(blocks: Array) -> Iterator[tuple[str, tuple[float, float]]]:
    """The spread of the middling and of the finest detail, in blocks chosen by their other frequencies."""
    spectra = fft.dctn(blocks, axes=(1, 2, 3), norm="ortho") if len(blocks) else blocks  # The first colour is grey.
    squares = np.square(spectra, dtype=np.float64)
    coarse, middle, fine = (
        squares[:, (low <= _FREQUENCY) & (high >= _FREQUENCY)].mean(axis=1) for low, high in ((1, 3), (4, 6), (9, 14))
    )
    groups = {"the flattest parts": np.arange(len(blocks))}
    groups |= dict(
        zip(
            ("dark parts", "middling parts", "light parts"),
            np.array_split(spectra[:, 0, 0, 0].argsort(), 3),
            strict=True,
        )
    )
    for place, members in groups.items():
        flattest = members[coarse[members].sum(axis=1).argsort()[: len(members) // 5]]
        for colour in range(blocks.shape[3]) if len(flattest) >= _FEWEST_BLOCKS else ():
            yield (
                place + " in colour" * (colour > 0),
                (middle[flattest, colour].mean() ** 0.5, fine[flattest, colour].mean() ** 0.5),
            )
