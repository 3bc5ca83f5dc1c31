"""Whether data is denoised by patches, and the checks on that."""

from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.channels import Channel
from debolt.columns import Kind, states_of
from debolt.pictures.contradictions import contradiction
from debolt.pictures.denoiser import Denoised, PatchDenoiser, check_pictures
from debolt.pictures.patches import as_pictures, windows
from debolt.sources.source import Source
from debolt.tilt import Moments

_LARGEST_WHOLE_PICTURE = 4096


def wants_patches(source: Source, whole_asked: bool) -> bool:
    """Many small pictures of one size are better modelled whole, unless their noise is Gaussian."""
    noise, pictures = source.noise, source.picture_list
    if source.visible != "found":
        return False
    of_reals = noise is not None and Kind.REALS in noise.kinds
    if pictures:
        shapes = {picture.shape for picture in pictures}
        small_and_many = len(shapes) == 1 and np.prod(min(shapes)) <= _LARGEST_WHOLE_PICTURE and len(pictures) >= 50
        return not (small_and_many and (whole_asked or not of_reals))
    if not source.picture_shaped or whole_asked or noise is None or noise.axes:
        return False
    if of_reals:
        return noise.level > 0 and not np.isnan(source.values).any()
    return len(source.values) < 1000 or source.values[0].size > _LARGEST_WHOLE_PICTURE


def model_rows(model: Any, source: Source) -> Any:
    """The source as rows of a model: for one of patches, those that tile each picture."""
    if not isinstance(model, PatchDenoiser):
        return source.rows()
    side, _, channels = model.model_.row_shape_
    pictures = as_pictures(source.usable_pictures(side, channels))
    check_pictures(pictures, side, channels)
    return np.concatenate([windows(own, side)[::side, ::side].reshape(-1, side, side, channels) for own in pictures])


def against_pictures(noise: Channel, pictures: list[Array], results: list[Denoised], estimated: bool) -> str | None:
    """Why the noise can't be theirs, if that is plain."""
    if results[0].kind is Kind.REALS:
        return contradiction(pictures, noise.level, estimated)
    observed, mean = (
        np.concatenate([own.ravel() for own in side])[:4_000_000, None]
        for side in (pictures, [own.mean for own in results])
    )
    return noise.contradiction(observed, states_of(Kind.BITS, 1), Moments(mean))
