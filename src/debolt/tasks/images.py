"""Whether data is denoised by patches, and the rows that a model then sees."""

from typing import Any

import numpy as np

from debolt.core.kinds import Kind
from debolt.images.denoiser import PatchDenoiser, check_images
from debolt.images.patches import FEWEST_WHOLE, LARGEST_SMALL, as_images, windows
from debolt.io.sources.source import Source


def wants_patches(source: Source, whole_asked: bool) -> bool:
    """Many small images of one size are better modelled whole, unless their noise is Gaussian."""
    noise, images = source.noise, source.image_list
    if source.visible != "found":
        return False
    of_reals = noise is not None and Kind.CONTINUOUS in noise.kinds
    if source.needs_patches(noise) and (images or not whole_asked) and (of_reals or len(source.values) < FEWEST_WHOLE):
        return True
    if images:
        shapes = {image.shape for image in images}
        small_and_many = len(shapes) == 1 and np.prod(min(shapes)) <= LARGEST_SMALL and len(images) >= FEWEST_WHOLE
        return not (small_and_many and (whole_asked or not of_reals))
    if not source.image_shaped or whole_asked or noise is None or noise.axes:
        return False
    if of_reals:
        return noise.level > 0 and not np.isnan(source.values).any()
    return len(source.values) < 1000 or source.values[0].size > LARGEST_SMALL


def model_rows(model: Any, source: Source) -> Any:
    """The source as rows of a model: for one of patches, those that tile each image."""
    if not isinstance(model, PatchDenoiser):
        return source.rows()
    side, _, channels = model.model_.row_shape_
    images = as_images(source.usable_images(side, channels))
    check_images(images, side, channels)
    return np.concatenate([windows(own, side)[::side, ::side].reshape(-1, side, side, channels) for own in images])
