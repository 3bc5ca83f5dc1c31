"""PNG, JPEG and TIFF pictures, at 1, 8 or 16 bits."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from debolt.arrays import Array
from debolt.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MOST_PIXELS = 150_000_000

_ORIENTATION = 274
# Exif's orientations, as (swap the axes, then flip the rows, and the columns).
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


@dataclass(frozen=True)
class Picture:
    """pixels: upright (height, width, 1 or 3), as bool, uint8, uint16 or float. alpha: (height, width, 1) or None."""

    pixels: Array
    alpha: Array | None = None
    profile: bytes | None = None
    two_tones: Array | None = None  # What 0 and 1 stand for, in a bilevel picture that was stored as grey or colour.

    @property
    def white(self) -> int | None:
        """The largest value that a pixel can hold. Floating-point pictures have none."""
        kind = self.pixels.dtype.kind
        return 1 if kind == "b" else None if kind == "f" else int(np.iinfo(self.pixels.dtype).max)


def read_picture(path: Path) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels, orientation, profile = _read_tiff(path) if _starts_as_tiff(path) else _read_other(path)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit") from None
    except Exception as error:  # Each decoder has its own errors, and documents few of them.
        raise InputError(f"{path} is damaged, or isn't PNG, JPEG or TIFF ({error})") from None
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    swap, rows, columns = _TURNS.get(orientation, (0, 0, 0))
    pixels = (pixels.swapaxes(0, 1) if swap else pixels)[:: -1 if rows else 1, :: -1 if columns else 1]
    if pixels.shape[2] in (2, 4):
        return Picture(pixels[:, :, :-1], pixels[:, :, -1:], profile)
    return Picture(pixels, None, profile)


def as_bilevel(picture: Picture, path: Path) -> Picture:
    """With pixels of bool, if it has no more than two tones. The darker is 0."""
    pixels = picture.pixels
    if pixels.dtype == bool:
        return picture
    flat = pixels.reshape(-1, pixels.shape[2])
    brightness = flat.sum(axis=1)
    tones = flat[[brightness.argmin(), brightness.argmax()]]
    if (tones[0] == tones[1]).all():
        tones[int(not tones.any())] = 0 if tones.any() else picture.white or 1
    lit = (pixels == tones[1]).all(axis=2, keepdims=True)
    if not (lit | (pixels == tones[0]).all(axis=2, keepdims=True)).all():
        raise InputError(
            f"{path} has more than two tones, so it isn't binary. Threshold it yourself, or use Gaussian noise."
        )
    return replace(picture, pixels=lit, two_tones=tones)


def check_writable(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose the picture's depth or alpha."""
    suffix, dtype = path.suffix.lower(), (picture.pixels if picture.two_tones is None else picture.two_tones).dtype
    if suffix in (".jpg", ".jpeg") and (dtype != np.uint8 or picture.alpha is not None):
        raise InputError(
            f"JPEG holds only 8 bits and no alpha, so {path} would lose some of this picture: use PNG or TIFF"
        )
    if suffix == ".png" and dtype.kind == "f":
        raise InputError(f"PNG can't hold floating-point pixels, so {path} would lose some of this picture: use TIFF")


def write_picture(path: Path, like: Picture, values: Array) -> None:
    """Write `values` with the depth, alpha and colour profile of the picture that they came from."""
    import imagecodecs
    import tifffile

    pixels = (values if like.white is None else np.rint(values).clip(0, like.white)).astype(like.pixels.dtype)
    if like.two_tones is not None:
        pixels = like.two_tones[pixels[:, :, 0].astype(np.uint8)]
    colour = "rgb" if pixels.shape[2] == 3 else "minisblack"
    if like.alpha is not None:
        pixels = np.concatenate([pixels, like.alpha], axis=2)
    pixels = pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
    if path.suffix.lower() in (".tif", ".tiff"):
        extra = None if like.alpha is None else ["unassalpha"]
        tifffile.imwrite(path, pixels, photometric=colour, extrasamples=extra, iccprofile=like.profile, metadata=None)
    elif pixels.dtype == np.uint16 and pixels.ndim == 3:
        path.write_bytes(imagecodecs.png_encode(pixels))
    else:
        Image.fromarray(pixels).save(path, icc_profile=like.profile, quality=97, subsampling=0)


def _starts_as_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")


def _check_size(path: Path, height: int, width: int, frames: int) -> None:
    if height * width > MOST_PIXELS:
        raise InputError(f"{path} has {height * width:,} pixels, and the limit is {MOST_PIXELS:,}")
    if frames > 1:
        raise InputError(f"{path} holds {frames} pictures: save each to its own file, in one folder")


def _read_other(path: Path) -> tuple[Array, int, bytes | None]:
    with Image.open(path, formats=["PNG", "JPEG"]) as image:
        _check_size(path, image.height, image.width, getattr(image, "n_frames", 1) if image.format == "PNG" else 1)
        deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
        orientation, profile = image.getexif().get(_ORIENTATION, 1), image.info.get("icc_profile")
        if deep:  # Pillow would keep only 8 bits of 16-bit colour.
            import imagecodecs

            return imagecodecs.png_decode(path.read_bytes()), orientation, profile
        if image.mode == "CMYK":
            raise InputError(f"{path} is CMYK: convert it to RGB first")
        if image.mode in ("P", "PA") or "transparency" in image.info:
            colours = np.asarray(image.convert("RGBA"))
            grey = (colours[:, :, :1] == colours[:, :, 1:3]).all()
            return colours[:, :, ([0] if grey else [0, 1, 2]) + [3] * image.has_transparency_data], orientation, profile
        return np.asarray(image).astype(bool if image.mode == "1" else np.uint8), orientation, profile


def _read_tiff(path: Path) -> tuple[Array, int, bytes | None]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        _check_size(
            path,
            page.imagelength,
            page.imagewidth,
            sum(not getattr(other, "is_reduced", False) for other in file.pages),
        )
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        known = kind in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") or (kind == "YCBCR" and page.compression == 7)
        if (
            not known
            or page.samplesperpixel > 4
            or page.dtype not in (bool, np.uint8, np.uint16, np.float32, np.float64)
        ):
            raise InputError(
                f"{path} is a {kind} TIFF of {page.dtype}: convert it to grey or RGB, of 8 or 16 bits or floats"
            )
        pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
        if kind == "PALETTE" and page.colormap is not None:
            pixels = (page.colormap.T[pixels.astype(int)] >> 8).astype(np.uint8)
        elif kind == "MINISWHITE":
            pixels = ~pixels
        return pixels, int(page.tags.valueof(_ORIENTATION, 1)), page.iccprofile
