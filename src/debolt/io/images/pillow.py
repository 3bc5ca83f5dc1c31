"""The formats that Pillow reads and writes unaided, and the steps that the other formats share with them."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from debolt.io.images.metadata import Metadata
from debolt.io.images.stored_image import StoredImage
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_DIRECT_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16")
_MAX_TGA_COMMENT = 255  # Its length is stored in one byte.
_MAX_GIF_COLOURS = 256


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read an image as Pillow decodes it."""
    if image.format == "SGI":
        with path.open("rb") as file:
            bytes_per_sample = file.read(4)[3]
        if bytes_per_sample > 1:  # Pillow would keep only the high byte.
            raise InputError(f"{path} is a 16-bit SGI image, which can't be read in its own depth: convert it to TIFF")
    return StoredImage.from_samples(read_samples(image), read_metadata(image), is_cmyk=image.mode == "CMYK")


def read_samples(image: Image.Image) -> Array:
    """Decode an image. A palette becomes colours, and a transparent colour becomes alpha."""
    if "transparency" not in image.info:
        if image.mode == "1":
            return np.asarray(image) != 0
        if image.mode in _DIRECT_MODES:
            return np.asarray(image)
    rgba = np.asarray(image.convert("RGBA"))
    channels = [0, 1, 2]
    has_rgb_profile = (image.info.get("icc_profile") or b"")[16:20] == b"RGB "
    if not has_rgb_profile and (rgba[..., :1] == rgba[..., 1:3]).all():
        channels = [0]
    if image.has_transparency_data:
        channels.append(3)
    return rgba[..., channels]


def read_metadata(image: Image.Image) -> Metadata:
    """Gather the metadata that Pillow has found."""
    info = image.info
    metadata = Metadata(
        icc_profile=info.get("icc_profile") or b"",
        comment=_as_bytes(info.get("comment") or info.get("id_section")),
    )
    dpi = tuple(map(float, info.get("dpi", ())))
    if len(dpi) == 2 and all(0 < value < math.inf for value in dpi):
        metadata = replace(metadata, dpi=(dpi[0], dpi[1]))
    return metadata.with_exif_block(_as_bytes(info.get("exif"))).with_xmp(_as_bytes(info.get("xmp")))


def to_image(stored_image: StoredImage) -> Image.Image:
    """Hand an image's pixels to Pillow."""
    samples = stored_image.samples
    if stored_image.is_cmyk:
        return Image.frombytes("CMYK", (samples.shape[1], samples.shape[0]), samples.tobytes())
    return Image.fromarray(samples)


def write_webp(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a lossless WebP, and name the metadata that is lost."""
    metadata = stored_image.metadata
    held_fields = ["exif", "dpi", "xmp"]
    icc_profile = b""
    if stored_image.pixels.shape[-1] == 3:  # WebP stores grey as colour, which a grey profile doesn't describe.
        icc_profile = metadata.icc_profile
        held_fields.append("icc_profile")
    exif = metadata.exif_block(with_resolution=True)
    to_image(stored_image).save(
        path, "WEBP", lossless=True, exact=True, icc_profile=icc_profile, exif=exif, xmp=metadata.xmp
    )
    return metadata.lost_in("WEBP", held_fields)


def write_bmp(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a BMP, and name the metadata that is lost."""
    to_image(stored_image).save(path, "BMP", dpi=stored_image.metadata.dpi or (0, 0))
    return stored_image.metadata.lost_in("BMP", ["dpi"])


def write_tga(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a TGA, and name the metadata that is lost."""
    metadata = stored_image.metadata
    if len(metadata.comment) > _MAX_TGA_COMMENT:
        to_image(stored_image).save(path, "TGA")
        return metadata.lost_in("TGA", [])
    to_image(stored_image).save(path, "TGA", id_section=metadata.comment)
    return metadata.lost_in("TGA", ["comment"])


def write_gif(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a GIF, and name what is lost."""
    lost = stored_image.metadata.lost_in("GIF", ["comment"])
    pixels = stored_image.pixels
    n_colours = _MAX_GIF_COLOURS
    if stored_image.alpha is not None:
        n_colours -= 1  # The last index is the transparent one.
        first_visible = np.unravel_index(stored_image.alpha.argmax(), pixels.shape[:2])
        pixels = np.where(stored_image.alpha, pixels, pixels[first_visible])  # Hidden colours would use up the palette.
    image = to_image(StoredImage(pixels))
    if image.getcolors(n_colours) is None:
        lost.append(f"all but {n_colours} colours")
    if stored_image.alpha is None:
        image.save(path, "GIF", comment=stored_image.metadata.comment)
        return lost
    # Median cut keeps every colour if they fit. An octree, which is Pillow 13's default, merges those that are alike.
    image = image.convert("RGB").quantize(n_colours, Image.Quantize.MEDIANCUT)
    image.putpalette(bytes(image.getpalette() or ()).ljust(3 * _MAX_GIF_COLOURS, b"\0"))
    image.paste(n_colours, mask=Image.fromarray(stored_image.alpha[..., 0] == 0))
    image.save(path, "GIF", comment=stored_image.metadata.comment, transparency=n_colours)
    return lost


def _as_bytes(value: str | bytes | None) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return value or b""
