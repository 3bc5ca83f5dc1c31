"""Picture files: any still picture that Pillow opens, and TIFF stacks."""

import re
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files import tiffs

MOST_PIXELS = 150_000_000

# The formats that are written: the types of pixel that each holds, whether it has alpha, and how it loses least.
_Format = tuple[tuple[str, ...], bool, dict[str, Any]]
_JPEG: _Format = (("uint8",), False, {"quality": 97, "subsampling": 0})
_NETPBM: _Format = (("bool", "uint8", "uint16"), False, {})
_WRITTEN: dict[str, _Format] = {
    ".png": (("bool", "uint8", "uint16"), True, {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".jfif": _JPEG,
    ".webp": (("uint8",), True, {"lossless": True, "exact": True}),
    ".avif": (("uint8",), True, {"quality": 97, "subsampling": "4:4:4"}),
    ".jp2": (("uint8", "uint16"), True, {}),
    ".bmp": (("bool", "uint8"), False, {}),
    ".tga": (("bool", "uint8"), True, {}),
    ".gif": (("bool", "uint8"), True, {}),
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), _NETPBM),
}
SUFFIXES = (*_WRITTEN, *tiffs.SUFFIXES)
_NOT_PICTURES = ("BUFR", "EPS", "FITS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow gives EPS to another program to run.
# Exif's orientations, as (swap the axes, then flip the rows, and the columns).
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}
_STALE_XMP = re.compile(
    rb'<(xmp:Thumbnails|xap:Thumbnails|tiff:Orientation)>.*?</\1>|(tiff:Orientation|GImage:Data)="[^"]*"', re.S
)


@dataclass(frozen=True)
class Picture:
    """pixels: upright (height, width, channels), with an axis of slices before those in a stack. alpha: alike, or None.

    facts: Exif, resolution, colour profile and the like, as Pillow saves them. layout: of a TIFF.
    two_tones: what 0 and 1 stand for, in a bilevel picture that was stored as grey or colour.
    """

    pixels: Array
    alpha: Array | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    layout: tiffs.Layout | None = None
    two_tones: Array | None = None

    @property
    def white(self) -> int | None:
        """The largest value that a pixel can hold. Floating-point pictures have none."""
        kind = self.pixels.dtype.kind
        if kind == "u" and self.layout:
            return 2**self.layout.bits - 1
        return 1 if kind == "b" else None if kind == "f" else int(np.iinfo(self.pixels.dtype).max)

    def as_floats(self) -> "Picture":
        """Without what would then be untrue: white at zero, and OME's description of its type."""
        layout, exif = self.layout, self.facts.get("exif", {})
        if layout is None or layout.options["photometric"] != "MINISBLACK" or "<OME" in str(exif.get(270)):
            return Picture(self.pixels.astype(np.float32), layout=layout and layout.for_floats())
        return replace(self, pixels=self.pixels.astype(np.float32), layout=replace(layout, bits=32))


def is_picture(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in SUFFIXES or Image.registered_extensions().get(suffix) in _formats()


def read_picture(path: Path) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = _read_tiff(path) if tiffs.is_tiff(path) else _read_other(path)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit") from None
    except Exception as error:  # Each decoder has its own errors, and documents few of them.
        raise InputError(f"{path} is damaged, or isn't a picture ({error})") from None
    return _upright(picture)


def as_bilevel(picture: Picture, path: Path) -> Picture:
    """With pixels of bool, if it has no more than two tones. The darker is 0."""
    pixels = picture.pixels
    if pixels.dtype == bool:
        return picture
    flat = pixels.reshape(-1, pixels.shape[-1])
    brightness = flat.sum(axis=1)
    tones = flat[[brightness.argmin(), brightness.argmax()]]
    if (tones[0] == tones[1]).all():
        tones[int(not tones.any())] = 0 if tones.any() else picture.white or 1
    lit = (pixels == tones[1]).all(axis=-1, keepdims=True)
    if not (lit | (pixels == tones[0]).all(axis=-1, keepdims=True)).all():
        raise InputError(
            f"{path} has more than two tones, so it isn't binary. Threshold it yourself, or use Gaussian noise."
        )
    return replace(picture, pixels=lit, two_tones=tones)


def check_writable(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose the picture's depth, alpha, channels or slices."""
    if (suffix := path.suffix.lower()) in tiffs.SUFFIXES:
        return
    (types, with_alpha, _), stored = (
        _WRITTEN[suffix],
        picture.pixels if picture.two_tones is None else picture.two_tones,
    )
    channels, inks = stored.shape[-1], picture.facts.get("mode") == "CMYK" and _WRITTEN[suffix] is _JPEG
    lost = {
        "slices": picture.pixels.ndim > 3,
        f"{channels} channels": channels not in (1, 3) and not inks,
        f"pixels of type {stored.dtype}": stored.dtype.name not in types
        or (stored.dtype == np.uint16 and channels > 1 and suffix != ".png"),
        "alpha": picture.alpha is not None and not with_alpha,
    }
    if what := next((name for name, is_lost in lost.items() if is_lost), None):
        raise InputError(f"{suffix} can't hold this picture's {what}, so {path} would lose some of it: use TIFF")


def write_picture(path: Path, like: Picture, values: Array) -> None:
    """Write `values` as the picture that they came from was stored."""
    dtype, alpha, suffix = like.pixels.dtype, like.alpha, path.suffix.lower()
    if like.white is not None:
        most = alpha if like.layout and like.layout.premultiplied else like.white
        values = np.rint(values).clip(np.iinfo(dtype).min if dtype.kind == "i" else 0, most)
    pixels = values.astype(dtype) if like.two_tones is None else like.two_tones[(values[..., 0] > 0.5) * np.uint8(1)]
    if suffix in tiffs.SUFFIXES:
        tiffs.write(path, pixels, alpha, like.layout, like.facts)
        return
    pixels = pixels if alpha is None else np.concatenate([pixels, alpha], axis=2)
    pixels = like.layout.as_shown(pixels) if like.layout else pixels
    pixels, facts = pixels[:, :, 0] if pixels.shape[2] == 1 else pixels, like.facts | _WRITTEN[suffix][2]
    if pixels.dtype == np.uint16 and pixels.ndim == 3:
        _write_deep_png(path, pixels, facts)
    elif facts.get("mode") == "CMYK":
        Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes()).save(path, **facts)
    else:
        Image.fromarray(pixels).save(path, **facts)


def _write_deep_png(path: Path, pixels: Array, facts: dict[str, Any]) -> None:
    """Pillow can't write the pixels, so its other chunks are put after imagecodecs' header."""
    import imagecodecs

    Image.new("L", (1, 1)).save(path, **facts)
    small, encoded, header = path.read_bytes(), imagecodecs.png_encode(pixels), 33
    path.write_bytes(encoded[:header] + small[header : small.rindex(b"IDAT") - 4] + encoded[header:])


def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_PICTURES]


def _check_size(path: Path, pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise InputError(f"{path} has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}")


def _read_tiff(path: Path) -> Picture:
    return Picture(*tiffs.read(path, lambda pixels: _check_size(path, pixels)))


def _read_other(path: Path) -> Picture:
    with Image.open(path, formats=["PNG", "JPEG", *_formats()]) as image:
        _check_size(path, image.height * image.width)
        if getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD"):
            raise InputError(f"{path} is an animation: save its frames as a TIFF stack, or each to its own file")
        pixels, facts = _pixels(image, path), _facts(image)
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if pixels.shape[2] in (2, 4) and facts["mode"] != "CMYK":
        return Picture(pixels[:, :, :-1], pixels[:, :, -1:], facts)
    return Picture(pixels, None, facts)


def _pixels(image: Any, path: Path) -> Array:
    if image.format == "PNG" and ";16" in str(image.tile[0].args):  # Pillow would keep only 8 bits of colour.
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    if image.mode == "I" and image.format == "PPM":
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("1", "L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16") and "transparency" not in image.info:
        return np.asarray(image) != 0 if image.mode == "1" else np.asarray(image)
    colours = np.asarray(image.convert("RGBA"))
    grey = (colours[:, :, :1] == colours[:, :, 1:3]).all()
    return colours[:, :, ([0] if grey else [0, 1, 2]) + [3] * image.has_transparency_data]


def _facts(image: Any) -> dict[str, Any]:
    """Pillow writes Exif without its thumbnail, which would show the old picture."""
    from PIL.PngImagePlugin import PngInfo

    facts = {name: image.info[name] for name in ("icc_profile", "dpi", "comment") if image.info.get(name)}
    facts |= {"mode": image.mode, "pnginfo": PngInfo()} | ({"exif": exif} if (exif := image.getexif()) else {})
    if isinstance(xmp := image.info.get("xmp"), bytes):
        facts["xmp"] = _STALE_XMP.sub(b"", xmp)
        facts["pnginfo"].add_itxt("XML:com.adobe.xmp", facts["xmp"])
    for key, text in getattr(image, "text", {}).items():
        if not key.startswith(("XML:", "Raw profile")):
            facts["pnginfo"].add_text(key, text)
    return facts


def _upright(picture: Picture) -> Picture:
    exif = picture.facts.get("exif", {})
    if (turn := _TURNS.get(exif.get(ExifTags.Base.Orientation))) is None:
        return picture
    exif[ExifTags.Base.Orientation] = 1

    def turned(pixels: Array) -> Array:
        return (pixels.swapaxes(-3, -2) if turn[0] else pixels)[..., :: 1 - 2 * turn[1], :: 1 - 2 * turn[2], :]

    facts = picture.facts | ({"dpi": picture.facts["dpi"][::-1]} if turn[0] and "dpi" in picture.facts else {})
    layout = picture.layout.transposed() if picture.layout and turn[0] else picture.layout
    return Picture(turned(picture.pixels), None if picture.alpha is None else turned(picture.alpha), facts, layout)
