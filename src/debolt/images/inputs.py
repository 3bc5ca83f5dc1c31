"""The boundary for images: files, folders, lists and arrays of them, with their missing values and their noise."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from debolt.channels import Gaussian
from debolt.images.methods import suits_groups
from debolt.images.noise import for_pixels
from debolt.images.patches import MAX_SMALL_PIXELS, MIN_WHOLE_IMAGES, as_images, as_stacks, check_images
from debolt.io import missing_codes
from debolt.io.cells import array_cells
from debolt.io.files import numpy_files
from debolt.io.files.names import split_name
from debolt.io.images import image_files, no_data
from debolt.io.images.image_files import StoredImage
from debolt.io.source import Source
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_SMALLEST_IMAGE = 16  # Rows of an array with shorter sides than this are modelled whole.


@dataclass
class ImageSet:
    """Images that have been read.

    Attributes
    ----------
    source : Source
    pixels : list of arrays, or one array whose first axis counts images
        NaN marks a missing value.
    stored : dict
        Each image as its file has it, if they came from image files. One of several in a file is named file:part.
    files : list of Path
        Every file that was read.
    failures : list of str
        What was wrong with the images in a folder that were left out.
    """

    source: Source
    pixels: list[Array] | Array
    stored: dict[Path, StoredImage] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def is_folder(self) -> bool:
        """Whether they came from a folder."""
        return self.source.path is not None and self.source.path.is_dir()

    @property
    def are_few_or_large(self) -> bool:
        """Whether a list of them is too short, or any of them too large, to be modelled whole."""
        sizes = [image.shape[0] * image.shape[1] if image.ndim < 4 else np.inf for image in self.pixels]
        return len(sizes) < MIN_WHOLE_IMAGES or max(sizes) > MAX_SMALL_PIXELS

    def usable(self, side: int, channels: int | None = None) -> list[Array] | Array:
        """Give the pixels, once any image in a folder that doesn't suit such patches has joined the failures."""
        if not self.is_folder:
            return self.pixels
        for file, image in list(self.stored.items()):
            try:
                check_images(as_images([image.pixels])[:1], side, channels or image.pixels.shape[-1])
            except InputError as error:
                self.leave_out(file, str(error))
        if not self.stored:
            raise InputError("; ".join(self.failures))
        return self.pixels

    def leave_out(self, file: Path, reason: str) -> None:
        """Drop one image of a folder."""
        self.failures.append(f"{file}: {reason}")
        self.pixels = [pixels for other, pixels in zip(self.stored, self.pixels, strict=True) if other != file]
        del self.stored[file]

    def check_one_size(self) -> None:
        """Refuse images that can't be stacked."""
        if len({image.shape for image in self.pixels}) > 1:
            raise InputError("the images differ in size, so they can only be modelled by patches")

    def stacked(self) -> Array:
        """Give one array, with a row for each whole image."""
        if not isinstance(self.pixels, list):
            return self.pixels
        self.check_one_size()
        stack = np.stack(self.pixels)
        return stack[..., 0] if stack.shape[-1] == 1 else stack

    def like_input(self, images: Sequence[Array] | Array, is_estimate: bool) -> list[Array] | Array:
        """Give a result for each image back as the images came: as a list, or as an array."""
        if self.stored:
            pairs = zip(self.stored.values(), images, strict=True)
            return [no_data.restored(old, new.reshape(old.pixels.shape), not is_estimate) for old, new in pairs]
        if isinstance(self.pixels, list):
            return list(images)
        keeps_float32 = is_estimate and self.pixels.dtype == np.float32
        return np.asarray(images, np.float32 if keeps_float32 else None)

    def read_values(self, reference: str) -> Array:
        """Read a value for each pixel, from the file that is named as @file."""
        path, part = split_name(reference[1:])
        self.files.append(path)
        if path.suffix.lower() in numpy_files.SUFFIXES:
            return numpy_files.read_array(path, part)
        if not image_files.is_image(path):
            raise InputError(f"values for an image's pixels come in an image, .npy or .npz, and not in {path}")
        return image_files.read_image(path, part).pixels


def holds_separate_images(source: Source) -> bool:
    """Tell whether a source is an image file, a folder of them, or a list of images."""
    content = source.content
    if isinstance(content, list):
        return len(content) > 0 and all(getattr(image, "ndim", 0) in (2, 3, 4) for image in content)
    return isinstance(content, Path)


def is_image_shaped(data: object) -> bool:
    """Tell whether each row of an array looks like an image, with a few channels at most."""
    shape: tuple[int, ...] = getattr(data, "shape", ())[1:]
    if len(shape) not in (2, 3) or min(shape[:2]) < _SMALLEST_IMAGE:
        return False
    is_large = shape[0] * shape[1] > MAX_SMALL_PIXELS
    return shape[2:] in ((), (1,), (3,)) or (is_large and shape[2] < min(shape[:2]))


def read_images(source: Source, codes: Sequence[str] = (), bilevel: bool = False) -> ImageSet:
    """Read a source's images. In a folder, a file that can't be used joins the failures.

    Parameters
    ----------
    source : Source
    codes : sequence of str
        Missing-value codes, and masks that are named as @file.
    bilevel : bool
        Whether each file must have two tones.

    Returns
    -------
    ImageSet
    """
    content = source.content
    images = ImageSet(source, [], files=source.files)
    if isinstance(content, Path):
        _read_files(images, content, bilevel)
        images.pixels = _with_missing(images, list(images.pixels), codes)
    elif holds_separate_images(source) and isinstance(content, list):
        images.pixels = _with_missing(images, content, codes)
    elif any(code.startswith("@") for code in codes):
        (images.pixels,) = _with_missing(images, [np.asarray(content)], codes)
    else:
        cells = array_cells(content, tuple(codes))
        images.pixels = cells.values.reshape(-1, *cells.row_shape)
    return images


def _read_files(images: ImageSet, path: Path, bilevel: bool) -> None:
    if path.is_dir():
        _read_folder(images, path, bilevel)
    else:
        _read_file(images, path, images.source.part, bilevel)
    images.pixels = [stored_image.pixels for stored_image in images.stored.values()]
    _leave_out_unsuited_depths(images)


def _read_file(images: ImageSet, file: Path, part: str | None, bilevel: bool) -> list[Path]:
    """Add a file's images, and give the other files that they were read from."""
    companions: list[Path] = []
    for name, stored_image in image_files.read_images(file, part).items():
        companions += stored_image.companions
        if bilevel:
            stored_image = image_files.as_bilevel(stored_image, name)
        images.stored[name] = stored_image
    images.files += companions
    if companions:
        names = ", ".join(companion.name for companion in companions)
        progress.note(f"{file} is one image with {names}. Its output holds all their planes.")
    return companions


def _read_folder(images: ImageSet, folder: Path, bilevel: bool) -> None:
    files = [file for file in sorted(folder.iterdir()) if _is_visible_image(file)]
    images.files += files
    already_read: set[Path] = set()
    for file in files:
        if file.resolve() in already_read:
            continue
        try:
            companions = _read_file(images, file, None, bilevel)
        except (InputError, OSError) as error:
            images.failures.append(str(error))
        else:
            already_read.update(companion.resolve() for companion in companions)
    if not images.stored:
        raise InputError("; ".join([f"{folder} has no image that can be read", *images.failures]))


def _is_visible_image(file: Path) -> bool:
    # HEIC can't be read, but is tried, so that it is named as a failure and not passed over.
    return not file.name.startswith(".") and (image_files.is_image(file) or file.suffix.lower() == ".heic")


def _leave_out_unsuited_depths(images: ImageSet) -> None:
    """Each image is denoised alone, in its own units, unless it is binary or one of many that share a model."""
    depths = {file: (stored.pixels.dtype, stored.white) for file, stored in images.stored.items()}
    if len(set(depths.values())) == 1:
        return
    stacks = [pixels.reshape(-1, *pixels.shape[-3:]) for pixels in images.pixels]
    if suits_groups(stacks, Gaussian("auto"), with_prior=False):
        for file in [file for file, stored in images.stored.items() if stored.pixels.dtype == bool]:
            images.leave_out(file, f"it is binary, so it needs a run of its own with {option('noise', 'flip:RATE')}")
        return
    commonest, _ = Counter(depths.values()).most_common(1)[0]
    for file, depth in depths.items():
        if depth != commonest:
            images.leave_out(file, "these small images share one model, and its bit depth isn't the others'")


def _with_missing(images: ImageSet, given: list[Array], codes_and_masks: Sequence[str]) -> list[Array]:
    """Put NaN where a pixel holds a missing-value code, or where a mask isn't zero.

    Pixels that a file marks as having no data are hidden from the denoiser, unless the user asks to impute them.
    """
    codes = [code for code in codes_and_masks if not code.startswith("@")]
    masks = [_read_mask(images, name) for name in codes_and_masks if name.startswith("@")]
    pixels = list(given)
    if codes:
        pixels = [missing_codes.blanked(image, codes) for image in pixels]
    is_one_array = not holds_separate_images(images.source)
    for mask in masks:
        pixels = [_masked(image, mask, is_one_array) for image in pixels]
    for index, (file, stored_image) in enumerate(images.stored.items()):
        if stored_image.no_data is None:
            continue
        is_imputed = np.isnan(pixels[index])
        if "nan" not in map(str.lower, codes):
            is_imputed &= ~np.isnan(stored_image.pixels)
        hidden = stored_image.no_data & ~is_imputed
        images.stored[file] = replace(stored_image, no_data=hidden)
        if hidden.any():
            progress.note(f"{file} marks {hidden.mean():.1%} of its values as no data. Those are left as they are.")
            pixels[index] = no_data.mirrored_into(pixels[index], hidden)
    return pixels


def _read_mask(images: ImageSet, reference: str) -> Array:
    mask = images.read_values(reference) != 0
    is_grey_stored_as_colour = mask.ndim == 3 and mask.shape[2] == 3 and (mask == mask[..., :1]).all()
    if is_grey_stored_as_colour:
        return mask[..., 0]
    return mask


def _masked(image: Array, mask: Array, is_array_of_images: bool) -> Array:
    stack = as_stacks(image if is_array_of_images else [image])[0]
    is_missing = for_pixels(mask, stack.shape, "the mask")
    return np.where(is_missing, np.float32("nan"), stack).reshape(image.shape)
