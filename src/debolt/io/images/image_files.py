"""Image files: any still image that Pillow opens, TIFF stacks, FITS and NIfTI, in their own depth and units."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import Image

from debolt.io.files import numpy_files
from debolt.io.files.text import suffix_of
from debolt.io.images import arrays, avif, fits, jpeg, jpeg2000, netpbm, nifti, pillow, png, tiff_reading, tiff_writing
from debolt.io.images.orientation import upright
from debolt.io.images.stored_image import MAX_PIXELS, StoredImage, TwoTones, check_size
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


@dataclass(frozen=True)
class _Format:
    """What a format other than TIFF can hold, and its writer, which returns the names of what it had to leave out.

    `whites` lists the values that white can have, in rising order.
    """

    write: Callable[[Path, StoredImage], list[str]]
    whites: Sequence[int] = (255,)
    holds_binary: bool = False
    holds_alpha: bool = False
    max_side: int = 2**31 - 1


_PNG = _Format(png.write, (255, 65535), holds_binary=True, holds_alpha=True)
_JPEG = _Format(jpeg.write, max_side=65500)
_GIF = _Format(pillow.write_gif, holds_binary=True, holds_alpha=True, max_side=65535)
_FORMATS = {
    ".png": _PNG,
    **dict.fromkeys((".jpg", ".jpeg", ".jfif"), _JPEG),
    ".webp": _Format(pillow.write_webp, holds_alpha=True, max_side=16383),
    ".avif": _Format(avif.write, (255, 1023, 4095), holds_alpha=True, max_side=32768),
    ".jp2": _Format(jpeg2000.write, [2**bits - 1 for bits in range(1, 17)], holds_alpha=True),
    ".bmp": _Format(pillow.write_bmp, holds_binary=True),
    ".tga": _Format(pillow.write_tga, holds_binary=True, holds_alpha=True, max_side=65535),
    ".gif": _GIF,
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), _Format(netpbm.write, range(1, 65536), holds_binary=True)),
}
_PNG_GREY_WHITES = (3, 15)  # Grey with no alpha can also have 2 or 4 bits.
SUFFIXES = (*_FORMATS, *tiff_writing.SUFFIXES)
_CONTAINERS: dict[str, ModuleType] = dict.fromkeys(fits.SUFFIXES, fits) | dict.fromkeys(nifti.SUFFIXES, nifti)
READ_SUFFIXES = (*SUFFIXES, *_CONTAINERS)

# By Pillow's name for the format. It reads the others unaided.
_READERS = {
    "PNG": png.read,
    "JPEG": jpeg.read,
    "MPO": jpeg.read,
    "AVIF": avif.read,
    "JPEG2000": jpeg2000.read,
    "PPM": netpbm.read,
}
_NOT_IMAGES = ("BUFR", "EPS", "FITS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow gives EPS to another program to run.
_STILLS_WITH_FRAMES = ("MPO", "PSD")  # Their other frames are previews or layers.


def is_image(path: Path) -> bool:
    """Tell whether a file is an image which can be read, by its extension. A FITS file is looked into."""
    suffix = path.suffix.lower()
    container = container_of(path)
    if container is fits:
        with suppress(InputError):  # Reading it says what is wrong.
            return is_fits_of_images(path, None, despite_tables=True)
    return container is not None or suffix in SUFFIXES or Image.registered_extensions().get(suffix) in _pillow_formats()


def is_fits_of_images(path: Path, part: str | None, despite_tables: bool) -> bool:
    """Tell whether a name stands for a FITS file's images. Its table comes first, unless `despite_tables`."""
    if container_of(path) is not fits or not path.is_file():
        return False
    with _decoding(path, "can't be read as FITS"):
        return fits.holds_images(path, part, despite_tables)


def container_of(path: Path) -> ModuleType | None:
    """Give the module for a name's format, if that is one which is written as a copy of its input."""
    return _CONTAINERS.get(suffix_of(path))


def is_tiff_name(path: Path) -> bool:
    """Tell whether a file would be written as a TIFF, which holds any image."""
    return path.suffix.lower() in tiff_writing.SUFFIXES


def read_images(path: Path, part: str | None = None) -> dict[Path, StoredImage]:
    """Read each image that a file holds, or those that `part` names. An ordinary image is turned upright."""
    if path.suffix.lower() in numpy_files.SUFFIXES:
        return {path: arrays.read(path, part)}
    container = container_of(path)
    with _decoding(path, "is damaged, or isn't an image"):
        if container is not None:
            return container.read(path, part)
        stored_image = _decode(path)
    return {path: upright(stored_image)}


def read_image(path: Path, part: str | None = None) -> StoredImage:
    """Read a file, or a part of one, that is a single image or stack."""
    first, *others = read_images(path, part).items()
    name, stored_image = first
    if others:
        raise InputError(f"{path} has {1 + len(others)} such images: pick one by its number, as in {name}")
    return stored_image


def as_bilevel(stored_image: StoredImage, path: Path) -> StoredImage:
    """Return an image of at most two tones with pixels of bool, in which the darker tone is False."""
    pixels = stored_image.pixels
    if pixels.dtype == bool:
        return stored_image
    is_outside: Array = np.zeros((*pixels.shape[:-1], 1), bool)
    if stored_image.no_data is not None:
        is_outside = np.all(stored_image.no_data, axis=-1, keepdims=True)
    tones = _extreme_tones(pixels[~is_outside[..., 0]], stored_image.white or 1)
    is_dark = (pixels == tones[0]).all(axis=-1, keepdims=True)
    is_light = (pixels == tones[1]).all(axis=-1, keepdims=True)
    if not (is_dark | is_light | is_outside).all():
        raise InputError(
            f"{path} has more than two tones, so it isn't binary. Threshold it yourself, or use Gaussian noise."
        )
    no_data = None if stored_image.no_data is None else is_outside
    return replace(stored_image, pixels=is_light, two_tones=TwoTones(tones, stored_image), no_data=no_data)


def check_writable(path: Path, stored_image: StoredImage) -> None:
    """Refuse a format that would lose the image's depth, alpha, channels or slices."""
    if is_tiff_name(path):
        return
    suffix = path.suffix.lower()
    if stored_image.two_tones is not None:
        stored_image = stored_image.two_tones.stored
    lost = _what_is_lost(_FORMATS[suffix], stored_image)
    if lost is not None:
        raise InputError(f"{suffix} can't hold this image's {lost}, so {path} would lose some of it: use TIFF")


def write_image(path: Path, like: StoredImage, values: Array) -> list[str]:
    """Write new values for an image's pixels, stored as those were.

    Parameters
    ----------
    path : Path
        Its extension chooses the format, which must have passed `check_writable`.
    like : StoredImage
    values : ndarray
        In the shape and the units of ``like.pixels``.

    Returns
    -------
    list of str
        Names for what the input had and the output lacks.
    """
    stored_image = _with_values(like, values)
    if is_tiff_name(path):
        lost = tiff_writing.write(path, stored_image)
        return list(dict.fromkeys(lost))
    image_format = _FORMATS[path.suffix.lower()]
    white = _white_in(image_format, stored_image)
    lost = image_format.write(path, _for_display(stored_image, white))
    if white != stored_image.white:
        lost.append(f"the units (white is {white}, and was {stored_image.white})")
    return list(dict.fromkeys(lost))


def exact_values(like: StoredImage, values: Array) -> Array:
    """Give new values for an image's pixels in its file's units, with no rounding. Those with no data stay."""
    if like.two_tones is not None:
        return _with_values(like, values).pixels
    if like.no_data is None:
        return values
    return np.where(like.no_data, like.pixels, values)


@contextmanager
def _decoding(path: Path, complaint: str) -> Iterator[None]:
    """Silence a decoder's warnings, and turn its errors into one that names the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit") from None
    except Exception as error:  # Each decoder has its own errors, and documents few of them.
        raise InputError(f"{path} {complaint} ({error})") from None


def _pillow_formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_IMAGES]


def _decode(path: Path) -> StoredImage:
    if tiff_reading.is_tiff(path):
        return tiff_reading.read(path)
    # Some formats have no signature, so the commonest are tried before those.
    with Image.open(path, formats=["PNG", "JPEG", *_pillow_formats()]) as image:
        check_size(path, image.height * image.width)
        if getattr(image, "is_animated", False) and image.format not in _STILLS_WITH_FRAMES:
            raise InputError(f"{path} is an animation: save its frames as a TIFF stack, or each to its own file")
        read = _READERS.get(image.format or "", pillow.read)
        return read(image, path)


def _extreme_tones(colours: Array, white: int) -> Array:
    """Return the darkest and the lightest of some colours. If those are the same, black or white is the other."""
    if not len(colours):
        colours = np.zeros((1, colours.shape[1]), colours.dtype)
    brightness = colours.sum(axis=1)
    tones = colours[[brightness.argmin(), brightness.argmax()]]
    if not tones.any():
        tones[1] = white
    elif (tones[0] == tones[1]).all():
        tones[0] = 0
    return tones


def _what_is_lost(image_format: _Format, stored_image: StoredImage) -> str | None:
    pixels = stored_image.pixels
    n_channels = pixels.shape[-1]
    white = stored_image.white or 1
    if pixels.ndim > 3:
        return "slices"
    if n_channels not in (1, 3) and not (n_channels == 4 and stored_image.is_cmyk and image_format is _JPEG):
        return f"{n_channels} channels"
    if pixels.dtype.kind in "if" or (pixels.dtype == bool and not (image_format.holds_binary and n_channels == 1)):
        return f"pixels of type {pixels.dtype}"
    if white > image_format.whites[-1]:
        return f"{stored_image.bits}-bit pixels"
    if stored_image.alpha is not None and not image_format.holds_alpha:
        return "alpha"
    if stored_image.alpha is not None and image_format is _GIF and not np.isin(stored_image.alpha, (0, white)).all():
        return "partial transparency"
    if max(pixels.shape[:2]) > image_format.max_side:
        return f"size, which is over {image_format.max_side:,} pixels a side"
    return None


def _with_values(like: StoredImage, values: Array) -> StoredImage:
    """Put values in the place of an image's pixels, rounded to their type. Pixels with no data stay as they are."""
    if like.two_tones is not None:
        pixels = like.two_tones.colours[(values[..., 0] > 0.5).astype(np.uint8)]
        stored = like.two_tones.stored
    else:
        pixels = _avoiding_no_data_value(_rounded(values, like), like)
        stored = like
    if like.no_data is not None:
        pixels = np.where(like.no_data, stored.pixels, pixels)
    return replace(stored, pixels=pixels)


def _rounded(values: Array, like: StoredImage) -> Array:
    dtype = like.pixels.dtype
    if like.white is None:
        return values.astype(dtype)
    lowest = np.iinfo(dtype).min if dtype.kind == "i" else 0
    highest = like.alpha if like.is_premultiplied else like.white
    exact_type = np.result_type(values, dtype, np.float32)  # Single precision can't hold the limits of 32-bit integers.
    return np.rint(values, dtype=exact_type).clip(lowest, highest).astype(dtype)


def _avoiding_no_data_value(pixels: Array, like: StoredImage) -> Array:
    """Move each pixel that has landed on the no-data value one step back toward where it was, or it would vanish."""
    if like.layout is None or like.layout.no_data_value is None or pixels.dtype == bool:
        return pixels
    with np.errstate(over="ignore"):
        has_landed = pixels == like.layout.no_data_value
    landed = pixels[has_landed]
    before = like.pixels[has_landed]
    if pixels.dtype.kind == "f":
        pixels[has_landed] = np.nextafter(landed, before)
    else:
        pixels[has_landed] = landed + (before > landed) - (before < landed)
    return pixels


def _white_in(image_format: _Format, stored_image: StoredImage) -> int:
    """Return the image's own white if the format has it, and otherwise the next above that it has."""
    white = stored_image.white or 1
    is_plain_grey = stored_image.pixels.shape[-1] == 1 and stored_image.alpha is None
    if is_plain_grey and (stored_image.pixels.dtype == bool or (image_format is _PNG and white in _PNG_GREY_WHITES)):
        return white
    return next(candidate for candidate in image_format.whites if candidate >= white)


def _for_display(stored_image: StoredImage, white: int) -> StoredImage:
    """Rescale an image so that `white` is white, and divide out any alpha that its colours were multiplied by."""
    if white == stored_image.white and not stored_image.is_premultiplied:
        return stored_image
    shares = np.atleast_3d(stored_image.samples) / np.float32(stored_image.white or 1)
    if stored_image.is_premultiplied:
        shares[..., :-1] /= shares[..., -1:].clip(1e-9)
    samples = np.rint(shares.clip(0, 1) * white).astype(np.min_scalar_type(white))
    return StoredImage.from_samples(samples, stored_image.metadata, white, stored_image.is_cmyk)
