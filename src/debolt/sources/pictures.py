"""Picture files and folders of them, with their blanks and their noise."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Channel
from debolt.columns import Kind
from debolt.errors import InputError
from debolt.files import numpy_files, pictures, stand_ins
from debolt.files.names import split_name
from debolt.pictures.levels import picture_noise_level
from debolt.pictures.noise import for_pixels
from debolt.pictures.patches import as_pictures, as_stacks
from debolt.sources.noise import looked_up, reference_of
from debolt.sources.source import Source


def read_pictures(source: Source, bilevel: bool) -> list[Array]:
    path, files = source.path, [source.path]
    if path.is_dir():
        # One that can't be read is tried too, so that it is named as a failure and not passed over.
        files = [own for own in sorted(path.iterdir()) if pictures.is_picture(own) or own.suffix.lower() == ".heic"]
        files = [file for file in files if file.name[0] != "."]
    source.inputs += files
    for file in files:
        try:
            picture = pictures.read_picture(file)
            source.pictures[file] = pictures.as_bilevel(picture, file) if bilevel else picture
        except (InputError, OSError) as error:
            if not path.is_dir():
                raise
            source.failures.append(str(error))
    if not source.pictures:
        raise InputError("; ".join([f"{path} has no picture that can be read", *source.failures]))
    source.values = [picture.pixels for picture in source.pictures.values()]
    depth = Counter(own.dtype for own in source.values).most_common(1)[0][0]
    for file in [file for file, picture in source.pictures.items() if picture.pixels.dtype != depth]:
        source.leave_out(file, "its bit depth isn't the others', so it needs a run of its own")
    return source.values


def with_blanks(given: list[Array], blanks: Sequence[str], source: Source) -> list[Array]:
    """NaN where a pixel holds a stand-in, or where a mask, named as @file, isn't zero."""
    masks = [_values_in(own, source) != 0 for own in blanks if own.startswith("@")]
    if values := [own for own in blanks if not own.startswith("@")]:
        given = [stand_ins.blanked(own, values) for own in given]
    for mask in masks:
        mask = mask.any(axis=-1) if mask.ndim == 3 and mask.shape[2] == 3 and (mask == mask[..., :1]).all() else mask
        stacks = [as_stacks(own if source.path.suffix in numpy_files.SUFFIXES else [own])[0] for own in given]
        given = [
            np.where(for_pixels(mask, stack.shape, "the mask"), np.float32("nan"), stack).reshape(own.shape)
            for own, stack in zip(given, stacks, strict=True)
        ]
    return given


def of_pictures(noise: Channel, source: Source) -> Channel:
    """With the numbers of any file that it names. "auto" is left for the denoiser, which finds more than a level."""
    if (reference := reference_of(noise)).startswith("@") and Kind.REALS in noise.kinds:
        return type(noise)(_values_in(reference, source))  # type: ignore[call-arg]
    if reference != "auto":
        noise = looked_up(noise, source)
    if source.pictures and noise.level:
        _check_units(next(iter(source.pictures.values())), noise.level)
    return noise


def _values_in(reference: str, source: Source) -> Array:
    path, part = split_name(reference[1:])
    source.inputs.append(path)
    if path.suffix.lower() in numpy_files.SUFFIXES:
        return numpy_files.read_array(path, part)
    if not pictures.is_picture(path):
        raise InputError(f"values for a picture's pixels come in a picture, .npy or .npz, and not in {path}")
    return pictures.read_picture(path).pixels


def _check_units(picture: pictures.Picture, level: float) -> None:
    """A level meant for another scale of pixels would leave the picture as it is."""
    corner = as_pictures([picture.pixels])[0][:128, :128]
    with suppress(InputError):
        if picture.white and 30 * level < corner.std() and 30 * level < (seen := picture_noise_level([corner]).sigma):
            progress.note(
                f"Warning: the noise looks like {seen:.3g}, far above {level:g}. The level is in the picture's own "
                f"units, in which white is {picture.white}."
            )
