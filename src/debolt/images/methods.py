"""Choosing between groups of patches and one shared prior, and choosing that prior's noise and patch."""

import numpy as np

from debolt.channels import Channel, Gaussian, observe
from debolt.core.kinds import ColumnKinds, Kind
from debolt.images.levels import image_noise_level
from debolt.images.noise import is_to_be_estimated
from debolt.images.patches import MAX_SMALL_PIXELS, MIN_WHOLE_IMAGES
from debolt.io.noise.level import NoiseLevel
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError

# A larger patch sees through more noise, but is slower and has more to learn. Colour triples its values, so it is less.
# These are the least side, the side where the noise equals the detail, and the greatest.
_GREY_SIDES = (6, 7, 12)
_COLOUR_SIDES = (5, 6, 8)
_SIDE_EXPONENT = 0.14  # The side grows as this power of the ratio of the noise's variance to the detail's.
_MIN_SIDE = 3  # The least that gives a pixel neighbours all round.
_MIN_DETAIL = 1e-2  # As a share of the noise's variance. It keeps the ratio finite in a flat image.
_MAX_SAMPLED_IMAGES = 200  # These two bound the time that measuring the detail takes.
_MAX_SAMPLED_SIDE = 1024


def suits_groups(stacks: list[Array], noise: Channel | None, with_prior: bool) -> bool:
    """Tell whether to denoise by groups of similar patches, and not by one prior alone.

    A small image has few repeats of its own, so it gains more from a prior that others have helped to learn.
    """
    if noise is None and all(map(_is_binary, stacks)):
        return False
    if noise is not None and Kind.CONTINUOUS not in noise.kinds:
        return False
    if not is_uniform(noise) and not is_to_be_estimated(noise):  # Only groups can take such a noise.
        return True
    has_shared_prior = with_prior or sum(map(len, stacks)) >= MIN_WHOLE_IMAGES
    for stack in stacks:
        height, width = stack.shape[1:3]
        is_left_to_prior = has_shared_prior and height * width <= MAX_SMALL_PIXELS
        if min(height, width) >= 2 * SIDE and not is_left_to_prior:
            return True
    return False


def is_uniform(noise: Channel | None) -> bool:
    """Tell whether a prior on patches can take a noise as it is: known, with exact tilts, and alike at every pixel."""
    if noise is None:
        return True
    return not (noise.ndim or noise.is_approximated or is_to_be_estimated(noise))


def or_estimated(stacks: list[Array], noise: Channel | None) -> Channel | None:
    """Take no noise to mean one that is to be estimated, unless an image is binary or missing values hide it."""
    if noise is not None:
        return noise
    if any(map(_is_binary, stacks)):
        return None
    if any(np.isnan(stack).any() for stack in stacks) and not _shows_noise(stacks):
        return None
    return Gaussian("auto")


def one_level(images: list[Array], noise: Channel | None) -> tuple[Channel | None, NoiseLevel | None]:
    """Give the noise as a prior on patches takes it, and its level if that had to be estimated."""
    if noise is None:
        return None, None
    if is_to_be_estimated(noise):
        level = image_noise_level(images)
        return Gaussian(level.sigma), level
    if not is_uniform(noise):
        raise InputError("a prior on patches takes one Gaussian level, or one pair of flip rates, for every pixel")
    one_pixel = observe(
        np.zeros((1, 1)), noise, ColumnKinds.binary_or_continuous(noise.kinds[0], 1)
    )  # It checks the parameters.
    return one_pixel.channel, None


def patch_side(images: list[Array], noise: Channel | None) -> int:
    """Choose the side of a prior's patches. The more the noise drowns the detail, the more pixels it takes."""
    largest = max(images, key=np.size)
    shortest_side = min(largest.shape[:2])
    min_side, side, max_side = _COLOUR_SIDES if largest.shape[2] > 1 else _GREY_SIDES
    if noise is not None and noise.white_level > 0 and shortest_side > 4:
        ratio = _noise_to_detail([largest, *images[:_MAX_SAMPLED_IMAGES]], noise.white_level**2)
        side = int(np.clip(np.round(side * ratio**_SIDE_EXPONENT), min_side, max_side))
    return max(min(side, shortest_side // 2), _MIN_SIDE)


def _noise_to_detail(images: list[Array], noise_variance: float) -> float:
    """Give the noise's variance over that of the clean detail, which shows in differences two pixels apart."""
    mean_squares = []
    for image in images:
        if image.shape[1] > 4:
            crop = image[:_MAX_SAMPLED_SIDE, :_MAX_SAMPLED_SIDE].astype(np.float32)
            mean_squares.append(np.nanmean(np.square(crop[:, 2:] - crop[:, :-2])))
    detail_variance = np.nanmean(mean_squares) / 2 - noise_variance
    return noise_variance / max(detail_variance, _MIN_DETAIL * noise_variance)


def _shows_noise(stacks: list[Array]) -> bool:
    try:
        return image_noise_level(stacks).sigma > 0
    except InputError:
        return False


def _is_binary(stack: Array) -> bool:
    lines = stack.reshape(-1, stack.shape[2] * stack.shape[3])
    return first_non_binary(lines) is None
