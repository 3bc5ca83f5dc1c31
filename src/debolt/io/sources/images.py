"""Image files and folders of them, with their missing values and their noise."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from debolt.channels import Channel, Gaussian
from debolt.core.kinds import Kind
from debolt.images.denoiser import suits_groups
from debolt.images.levels import image_noise_level
from debolt.images.noise import for_pixels
from debolt.images.patches import as_images, as_stacks
from debolt.io import missing_codes
from debolt.io.files import numpy_files
from debolt.io.files.names import split_name
from debolt.io.images import image_files
from debolt.io.images.image_files import StoredImage
from debolt.io.images.no_data import mirrored_into
from debolt.io.sources.noise import looked_up, reference_of
from debolt.io.sources.source import Source
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

# A level that was meant for a scale of 0 to 1, or for 8 bits in place of 16, is over 250 times too low.
# The estimate that checks it is rough, so only a shortfall of this factor is pointed out.
_WRONG_UNITS_FACTOR = 30
_CHECKED_SIDE = 128  # A corner of this size gives a rough level at no cost.


def read_images(source: Source, bilevel: bool) -> list[Array]:
    """Read the source's image, or each image in its folder, and return their pixels.

    With `bilevel`, each must have two tones. In a folder, a file that can't be used joins the source's failures.
    """
    if source.path.is_dir():
        _read_folder(source, bilevel)
    else:
        _read_file(source, source.path, bilevel)
    source.values = [stored_image.pixels for stored_image in source.images.values()]
    _leave_out_unsuited_depths(source)
    return source.values


def with_blanks(given: list[Array], blanks: Sequence[str], source: Source) -> list[Array]:
    """Put NaN where a pixel holds a missing-value code, or where a mask, named as @file, isn't zero.

    Pixels that a file marks as having no data are hidden from the denoiser, unless `blanks` asks to impute them.
    """
    codes = [blank for blank in blanks if not blank.startswith("@")]
    masks = [_read_mask(blank, source) for blank in blanks if blank.startswith("@")]
    images = list(given)
    if codes:
        images = [missing_codes.blanked(image, codes) for image in images]
    for mask in masks:
        images = [_masked(image, mask, source) for image in images]
    for index, (file, stored_image) in enumerate(source.images.items()):
        if stored_image.no_data is None:
            continue
        is_imputed = np.isnan(images[index])
        if "nan" not in map(str.lower, codes):
            is_imputed &= ~np.isnan(stored_image.pixels)
        no_data = stored_image.no_data & ~is_imputed
        source.images[file] = replace(stored_image, no_data=no_data)
        if no_data.any():
            progress.note(f"{file} marks {no_data.mean():.1%} of its values as no data. Those are left as they are.")
            images[index] = mirrored_into(images[index], no_data)
    return images


def of_images(noise: Channel, source: Source) -> Channel:
    """Give a noise the numbers of any file that it names.

    "auto" is left for the denoiser, which estimates more than a level.
    """
    reference = reference_of(noise)
    if reference.startswith("@") and Kind.CONTINUOUS in noise.kinds:
        return type(noise)(_read_values(reference, source))  # type: ignore[call-arg]
    if reference != "auto":
        noise = looked_up(noise, source)
    if source.images and noise.level:
        one_of_each_depth: dict[int | None, Array] = {}
        for stored_image, pixels in zip(source.images.values(), source.values, strict=True):
            one_of_each_depth.setdefault(stored_image.white, pixels)
        for white, pixels in one_of_each_depth.items():
            _check_units(pixels, white, noise.level)
    return noise


def _read_file(source: Source, file: Path, bilevel: bool) -> None:
    stored_image = image_files.read_image(file)
    source.inputs += stored_image.companions
    if stored_image.companions:
        names = ", ".join(companion.name for companion in stored_image.companions)
        progress.note(f"{file} is one image with {names}. Its output holds all their planes.")
    if bilevel:
        stored_image = image_files.as_bilevel(stored_image, file)
    source.images[file] = stored_image


def _read_folder(source: Source, bilevel: bool) -> None:
    files = [file for file in sorted(source.path.iterdir()) if _is_visible_image(file)]
    source.inputs += files
    already_read: set[Path] = set()
    for file in files:
        if file.resolve() in already_read:
            continue
        try:
            _read_file(source, file, bilevel)
        except (InputError, OSError) as error:
            source.failures.append(str(error))
        else:
            already_read.update(companion.resolve() for companion in source.images[file].companions)
    if not source.images:
        raise InputError("; ".join([f"{source.path} has no image that can be read", *source.failures]))


def _is_visible_image(file: Path) -> bool:
    # HEIC can't be read, but is tried, so that it is named as a failure and not passed over.
    return not file.name.startswith(".") and (image_files.is_image(file) or file.suffix.lower() == ".heic")


def _leave_out_unsuited_depths(source: Source) -> None:
    """Leave out the images that can't be denoised beside the others.

    Each image is denoised alone, in its own units, unless it is binary or one of many small ones that share a model.
    """
    depths = {file: _depth(stored_image) for file, stored_image in source.images.items()}
    if len(set(depths.values())) == 1:
        return
    stacks = [pixels.reshape(-1, *pixels.shape[-3:]) for pixels in source.values]
    if suits_groups(stacks, Gaussian("auto"), with_prior=False):
        for file in [file for file, stored_image in source.images.items() if stored_image.pixels.dtype == bool]:
            source.leave_out(file, f"it is binary, so it needs a run of its own with {option('noise', 'flip:RATE')}")
        return
    commonest, _ = Counter(depths.values()).most_common(1)[0]
    for file, depth in depths.items():
        if depth != commonest:
            source.leave_out(file, "these small images share one model, and its bit depth isn't the others'")


def _depth(stored_image: StoredImage) -> tuple[np.dtype, int | None]:
    return stored_image.pixels.dtype, stored_image.white


def _read_mask(reference: str, source: Source) -> Array:
    mask = _read_values(reference, source) != 0
    is_grey_stored_as_colour = mask.ndim == 3 and mask.shape[2] == 3 and (mask == mask[..., :1]).all()
    if is_grey_stored_as_colour:
        return mask[..., 0]
    return mask


def _masked(image: Array, mask: Array, source: Source) -> Array:
    is_array_of_images = source.path.suffix in numpy_files.SUFFIXES
    stack = as_stacks(image if is_array_of_images else [image])[0]
    is_missing = for_pixels(mask, stack.shape, "the mask")
    return np.where(is_missing, np.float32("nan"), stack).reshape(image.shape)


def _read_values(reference: str, source: Source) -> Array:
    """Read a value for each pixel, from the file that is named as @file."""
    path, part = split_name(reference[1:])
    source.inputs.append(path)
    if path.suffix.lower() in numpy_files.SUFFIXES:
        return numpy_files.read_array(path, part)
    if not image_files.is_image(path):
        raise InputError(f"values for an image's pixels come in an image, .npy or .npz, and not in {path}")
    return image_files.read_image(path).pixels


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
