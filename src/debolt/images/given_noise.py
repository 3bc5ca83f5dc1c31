"""Resolving the noise that a user gave for images."""

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.images.inputs import ImageSet
from debolt.images.levels import image_noise_level
from debolt.images.patches import as_images
from debolt.io.cells import Cells
from debolt.io.noise.placement import Placement
from debolt.io.noise.resolution import ResolvedNoise, estimated_noise, resolve_noise
from debolt.io.noise.syntax import ESTIMATED, reference_of
from debolt.io.options import ReadOptions
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

# A level that was meant for a scale of 0 to 1, or for 8 bits in place of 16, is over 250 times too low.
# The estimate that checks it is rough, so only a shortfall of this factor is pointed out.
_WRONG_UNITS_FACTOR = 30
_CHECKED_SIDE = 128  # A corner of this size gives a rough level at no cost.


def for_each_image(noise: Channel, images: ImageSet, options: ReadOptions) -> ResolvedNoise:
    """Resolve a noise for images that are denoised one by one. "auto" is left for the denoiser, which finds more."""
    reference = reference_of(noise)
    if reference == ESTIMATED:
        return ResolvedNoise(noise)
    if reference.startswith("@") and Kind.CONTINUOUS in noise.kinds:
        return ResolvedNoise(type(noise)(images.read_values(reference)))
    if reference:
        return for_all_images(noise, images, options)
    if images.stored and noise.white_level:
        one_of_each_depth: dict[int | None, Array] = {}
        for stored_image, pixels in zip(images.stored.values(), images.pixels, strict=True):
            one_of_each_depth.setdefault(stored_image.white, pixels)
        for white, pixels in one_of_each_depth.items():
            _check_units(pixels, white, noise.white_level)
    return ResolvedNoise(noise)


def for_all_images(noise: Channel, images: ImageSet, options: ReadOptions) -> ResolvedNoise:
    """Resolve a noise for many small images, which share one model."""
    reference = reference_of(noise)
    if not reference:
        return ResolvedNoise(noise)
    if reference == ESTIMATED and noise.usage.can_be_estimated:
        level = image_noise_level(images.pixels)
        return ResolvedNoise(estimated_noise(noise, level), level=level)
    if isinstance(images.pixels, list):
        raise InputError("these images take one noise level, such as gaussian:25, gaussian:auto or flip:0.05")
    cells = Cells(np.reshape(images.pixels, (len(images.pixels), -1)), images.pixels.shape[1:])
    return resolve_noise([Placement(noise, list(range(cells.n_columns)))], cells, options, None)


def _check_units(pixels: Array, white: int | None, level: float) -> None:
    """Point out a level that seems meant for another scale of pixels, since it would leave the image as it is."""
    if white is None:
        return
    corner = as_images([pixels])[0][:_CHECKED_SIDE, :_CHECKED_SIDE]
    if not corner.std() > _WRONG_UNITS_FACTOR * level:
        return
    try:
        estimate = image_noise_level([corner]).sigma
    except InputError:
        return
    if estimate > _WRONG_UNITS_FACTOR * level:
        progress.note(
            f"Warning: the noise looks like {estimate:.3g}, far above {level:g}. The level is in the image's own "
            f"units, in which white is {white}."
        )
