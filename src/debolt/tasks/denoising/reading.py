"""Reading a user's data, and sending it down the path that suits it."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from os import PathLike, fspath

import numpy as np

from debolt.channels.learnt import unknown_noises
from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.schema import Schema
from debolt.images import given_noise
from debolt.images.inputs import ImageSet, holds_separate_images, is_image_shaped, read_images
from debolt.images.noise import is_camera_noise
from debolt.images.patches import MAX_SMALL_PIXELS, MIN_WHOLE_IMAGES
from debolt.images.strength import check_strength
from debolt.io.files import numpy_files
from debolt.io.files.counts import Counts
from debolt.io.files.names import split_name
from debolt.io.images import image_files
from debolt.io.noise.resolution import ResolvedNoise
from debolt.io.noise.syntax import parse_noises
from debolt.io.options import Data, ReadOptions
from debolt.io.rows import read_rows, with_stored_codes
from debolt.io.source import Source, open_source
from debolt.io.tables.base import Table
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import for_interface, option
from debolt.selection.neighbours import Keys
from debolt.tasks.denoising.counts import CountsJob
from debolt.tasks.denoising.images import PatchJob
from debolt.tasks.denoising.job import Job
from debolt.tasks.denoising.tables import RowsJob, TableJob, WholeImagesJob

_ENOUGH_BINARY_IMAGES = 1000  # With fewer, a model of whole images learns less than one of their patches.


class Patches(Enum):
    """When images are denoised by patches."""

    ALWAYS = auto()
    WHERE_BETTER = auto()
    WHERE_NEEDED = auto()  # Only separate images that are few or large.
    NEVER = auto()


@dataclass(frozen=True)
class Target:
    """What data is read for.

    Attributes
    ----------
    schema : Schema or None
        A fitted model's.
    patches : Patches
    patch : int or None
        The side of patches that the user asked for.
    strength : float
        What multiplies the standard deviation of images' noise.
    """

    schema: Schema | None = None
    patches: Patches = Patches.NEVER
    patch: int | None = None
    strength: float = 1.0


@dataclass(frozen=True)
class ImageFile:
    """The name of a file that is to be read as images, though it could pass for a table."""

    name: str


def read_job(data: Data, options: ReadOptions, target: Target) -> RowsJob | PatchJob:
    """Read data with its noise."""
    check_strength(target.strength)
    options = with_stored_codes(options, target.schema)
    source = _open(data, options, target.schema)
    keys = Keys(options.time, options.group)
    if keys.is_named and (isinstance(source.content, Counts) or holds_separate_images(source)):
        raise InputError(f"{option('time')} and {option('group')} are for tables, and not for counts or images")
    if not keys.is_named and _may_be_images(source, options, target):
        return _images_job(source, options, target)
    _refuse_strength(target)
    rows = read_rows(source, options, target.schema, "Denoiser")
    if isinstance(source.content, Counts):
        _refuse_unknown_rates(rows.noise.channel, len(rows.schema), "counts")
        return CountsJob(rows, source.content.spelling)
    return TableJob(rows, keys=keys)


def read_rows_job(data: Data, options: ReadOptions, schema: Schema | None = None) -> RowsJob:
    """Read any data as rows, in which an image is one row."""
    job = read_job(data, options, Target(schema))
    assert isinstance(job, RowsJob)
    return job


def note_noise(job: Job, is_stored: bool = False) -> None:
    """Tell the user what noise the data is taken to have."""
    description = job.describe_noise()
    if description is not None:
        source = ", as the model remembers it" if is_stored else ""
        progress.note(f"Noise{source}: {description}.")


def _open(data: Data, options: ReadOptions, schema: Schema | None) -> Source:
    """Open data. An array's file, or a FITS file, is left for the reader of images if that is what it holds."""
    wants_images = isinstance(data, ImageFile)
    name = data.name if wants_images else data
    if not isinstance(name, str | PathLike):
        return open_source(name, options, schema)
    path, part = split_name(fspath(name))
    is_bare_array = wants_images and path.suffix.lower() in numpy_files.SUFFIXES
    if is_bare_array or image_files.is_fits_of_images(path, part, despite_tables=wants_images):
        if options.transpose:
            raise InputError(f"{option('transpose')} is for tables, and {path} is read as an image")
        return Source(path, name, path, part)
    source = open_source(name, options, schema)
    if wants_images and not holds_separate_images(source):
        raise InputError(f"{option('image')} is for a .npy or .npz array, or a FITS file, and {name} is neither")
    return source


def _refuse_strength(target: Target) -> None:
    if target.strength != 1:
        raise InputError(
            f"{option('strength')} is for images that are denoised by patches, and this data is modelled as rows. "
            f"For more or less denoising, change {option('noise')}."
        )


def _refuse_unknown_rates(noise: Channel | None, n_columns: int, what: str) -> None:
    if unknown_noises(noise, n_columns):
        example = option("noise", "flip:0.05")
        raise InputError(f"flips and confusions are learnt only in tables. For {what}, give the rate, as in {example}.")


def _may_be_images(source: Source, options: ReadOptions, target: Target) -> bool:
    if isinstance(source.content, Table | Counts):
        if target.patches is Patches.ALWAYS:
            remedy = for_interface(f"Give {option('image')}.", "Give a list of images.")
            raise InputError(f"patches need images, and this is a table. {remedy}")
        return False
    if options.columns is not None:  # It is for tables, as reading rows then says.
        return False
    has_mask = any(code.startswith("@") for code in options.missing_codes)
    if holds_separate_images(source) or has_mask or target.patches is Patches.ALWAYS:
        return True
    return is_image_shaped(source.content) and _is_for_every_pixel(options)


def _is_for_every_pixel(options: ReadOptions) -> bool:
    noises = parse_noises(options.noise)
    return not options.kind and len(noises) <= 1 and not any(noise.is_named for noise in noises)


def _images_job(source: Source, options: ReadOptions, target: Target) -> RowsJob | PatchJob:
    if not _is_for_every_pixel(options):
        raise InputError("images take one noise for all their values, and no kinds")
    given = next((assignment.value for assignment in parse_noises(options.noise)), None)
    _refuse_unknown_rates(given, 1, "images")
    if given is None:
        bilevel = target.schema is not None and bool(target.schema.kinds.is_binary.all())
    else:
        bilevel = Kind.BINARY in given.kinds
    images = read_images(source, options.missing_codes, bilevel)

    noise = _resolved(given, images, options, target)
    if _suits_patches(images, noise.channel, target.patches):
        return PatchJob(images, noise, target.patch, target.strength)
    _refuse_strength(target)
    row_options = replace(options, noise=noise.channel if given else None, blank="none")
    rows = read_rows(Source(images.stacked(), path=source.path, part=source.part), row_options, target.schema)
    rows = replace(rows, noise=replace(rows.noise, files=images.files + noise.files, level=noise.level))
    if isinstance(images.pixels, list):
        return WholeImagesJob(rows, images)
    return TableJob(rows)


def _resolved(given: Channel | None, images: ImageSet, options: ReadOptions, target: Target) -> ResolvedNoise:
    if given is None:
        return ResolvedNoise(options.stored_noise, level=options.stored_level)
    may_be_patches = target.patches in (Patches.ALWAYS, Patches.WHERE_BETTER)
    if may_be_patches and _needs_patches(images, given):
        return given_noise.for_each_image(given, images, options)
    return given_noise.for_all_images(given, images, options)


def _needs_patches(images: ImageSet, noise: Channel | None) -> bool:
    """An array of many large images can still be rows, unless its noise is a camera's."""
    pixels = images.pixels
    if isinstance(pixels, list):
        return images.are_few_or_large
    is_large = is_image_shaped(pixels) and pixels.shape[1] * pixels.shape[2] > MAX_SMALL_PIXELS
    return is_large and (len(pixels) < MIN_WHOLE_IMAGES or is_camera_noise(noise))


def _suits_patches(images: ImageSet, noise: Channel | None, patches: Patches) -> bool:
    """Many small images of one size are better modelled whole, unless their noise is Gaussian."""
    if patches in (Patches.ALWAYS, Patches.NEVER):
        return patches is Patches.ALWAYS
    pixels = images.pixels
    is_continuous = noise is not None and Kind.CONTINUOUS in noise.kinds
    if isinstance(pixels, list):
        shapes = {image.shape for image in pixels}
        are_small_and_many = len(shapes) == 1 and pixels[0].size <= MAX_SMALL_PIXELS and len(pixels) >= MIN_WHOLE_IMAGES
        return not are_small_and_many or (is_continuous and patches is Patches.WHERE_BETTER)
    if patches is Patches.WHERE_NEEDED or not is_image_shaped(pixels):
        return False
    if _needs_patches(images, noise) and (is_continuous or len(pixels) < MIN_WHOLE_IMAGES):
        return True
    if noise is None or noise.ndim:
        return False
    if is_continuous:
        return noise.white_level > 0 and not np.isnan(pixels).any()
    return len(pixels) < _ENOUGH_BINARY_IMAGES or pixels[0].size > MAX_SMALL_PIXELS
