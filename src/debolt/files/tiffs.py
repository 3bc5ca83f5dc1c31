"""TIFF in its many variants, read so that each can be written back as it came."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image

from debolt.arrays import Array
from debolt.errors import InputError

SUFFIXES = (".tif", ".tiff")

_KINDS = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED")
_TEXT_TAGS = (269, 270, 271, 272, 285, 305, 306, 315, 316, 33432)  # names, make, software, date, artist, copyright
_CAMERA_TAGS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)


@dataclass(frozen=True)
class Layout:
    """axes, shape: as stored, in tifffile's letters. bits: of a sample. options: for tifffile to write it alike."""

    axes: str
    shape: tuple[int, ...]
    bits: int
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def order(self) -> list[int]:
        """Of the stored axes: those that count slices, the lines, the columns, and any that counts channels."""
        last = "YX" + next((letter for letter in "SC" if letter in self.axes), "")
        return [at for at, letter in enumerate(self.axes) if letter not in last] + [*map(self.axes.index, last)]

    @property
    def premultiplied(self) -> bool:
        return 1 in self.options.get("extrasamples", ())

    def transposed(self) -> Self:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        shape = [
            sizes[{"X": "Y", "Y": "X"}[own]] if own in "XY" else n for own, n in zip(self.axes, self.shape, strict=True)
        ]
        return replace(
            self, shape=tuple(shape), options=self.options | {"resolution": self.options["resolution"][::-1]}
        )

    def inverted(self, pixels: Array) -> Array:
        """If zero is stored for white. Floats have no white, and stay as they are."""
        if self.options["photometric"] != "MINISWHITE" or pixels.dtype.kind not in "bu":
            return pixels
        return ~pixels if pixels.dtype == bool else 2**self.bits - 1 - pixels

    def as_shown(self, pixels: Array) -> Array:
        """For another format: with alpha, which is last, not multiplied in, and with white at its type's largest."""
        if pixels.dtype.kind != "u":
            return pixels
        white, shares = np.iinfo(pixels.dtype).max, pixels / np.float32(2**self.bits - 1)
        if self.premultiplied:
            shares[..., :-1] /= shares[..., -1:].clip(1e-9)
        return np.rint(shares.clip(0, 1) * white).astype(pixels.dtype)

    def for_floats(self) -> Self:
        """For measurements of the pixels, with no alpha."""
        kept = {name: self.options[name] for name in ("resolution", "resolutionunit")}
        plain = self.options["photometric"] != "RGB" or bool(self.options.get("imagej"))
        return replace(self, bits=32, options=kept | {"photometric": "MINISBLACK" if plain else "RGB"})


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: Path, check_size: Callable[[int], None]) -> tuple[Array, Array | None, dict[str, Any], Layout]:
    """As a `Picture` has them."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page, series = file.pages.first, [own for own in file.series if not own.keyframe.is_reduced]
        kind, axes, shape = tifffile.PHOTOMETRIC(page.photometric).name, series[0].axes, series[0].shape
        kind = "RGB" if kind == "YCBCR" and page.compression == 7 else kind
        if kind not in _KINDS or page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{path} is a {kind} TIFF of {page.dtype}: convert it to grey or RGB")
        if len({(own.shape, own.dtype) for own in series}) > 1:
            raise InputError(f"{path} holds pictures of different sizes or types: save each to its own file")
        axes, shape = ("I" + axes, (len(series), *shape)) if len(series) > 1 else (axes, shape)
        check_size(int(np.prod(shape, dtype=float)) // page.samplesperpixel)
        stored = np.array([own.asarray() for own in series]).reshape(shape)
        options, facts = _options(file, page, axes, len(series)), _facts(path, page)
        layout = Layout(axes, shape, int(np.max(page.bitspersample)), options | {"photometric": kind})
        if kind == "PALETTE" and not file.is_imagej:  # ImageJ's palettes only tint its measurements.
            stored, layout = _colours(stored, np.asarray(page.colormap), layout)
        elif kind == "PALETTE":
            layout.options["colormap"] = page.colormap
    pixels = stored.transpose(layout.order)
    pixels = pixels if {*layout.axes} & {*"SC"} else pixels[..., None]
    pixels, alpha = pixels.reshape(-1, *pixels.shape[-3:]) if pixels.ndim > 3 else pixels, None
    if layout.options.get("extrasamples", (0,))[-1]:
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    return layout.inverted(pixels), alpha, facts, layout


def write(path: Path, pixels: Array, alpha: Array | None, layout: Layout | None, facts: dict[str, Any]) -> None:
    import tifffile

    layout, exif = layout or _plain_layout(pixels, alpha, facts), facts.get("exif", {})
    stored = layout.inverted(pixels) if alpha is None else np.concatenate([layout.inverted(pixels), alpha], axis=-1)
    sizes = [-1 if layout.axes[at] == "S" else layout.shape[at] for at in layout.order]
    stored, options = stored.reshape(sizes).transpose(np.argsort(layout.order)), dict(layout.options)
    if "S" in layout.axes and stored.shape[layout.axes.index("S")] == 1:
        stored = stored.squeeze(layout.axes.index("S"))
    elif "S" in layout.axes:
        options["planarconfig"] = "contig" if layout.axes[-1] == "S" else "separate"
    if any(tag in exif for tag in _CAMERA_TAGS) and layout.axes in ("YX", "YXS") and _suits_pillow(stored, layout):
        Image.fromarray(stored).save(path, **facts)  # tifffile can't write a camera's own tags.
        return
    texts = {tag: exif[tag].encode() for tag in _TEXT_TAGS if isinstance(exif.get(tag), str)}
    options = {"metadata": None, "description": texts.pop(270, None), "software": texts.pop(305, False)} | options
    options["extratags"] = [(tag, "s", 0, text, True) for tag, text in texts.items()]
    if stored.dtype.kind == "u" and layout.bits < 8 * stored.itemsize:
        options |= {"bitspersample": layout.bits, "compression": None}
    tifffile.imwrite(path, stored, iccprofile=facts.get("icc_profile"), **options)


def _options(file: Any, page: Any, axes: str, series: int) -> dict[str, Any]:
    options = {
        "resolution": tuple(page.tags.valueof(tag, (1, 1)) for tag in ("XResolution", "YResolution")),
        "resolutionunit": page.resolutionunit if "XResolution" in page.tags else 1,
        "compression": None if page.compression == 1 else "zlib",
    }
    if file.is_imagej and {*axes} <= {*"TZCYXS"}:
        stale = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
        kept = {name: own for name, own in file.imagej_metadata.items() if name not in stale}
        options |= {"imagej": True, "metadata": kept | {"axes": axes}, "description": None, "compression": None}
    elif file.is_shaped and series == 1:
        kept = {name: own for name, own in file.shaped_metadata[0].items() if name not in ("shape", "truncated")}
        options |= {"metadata": kept, "description": None}
    elif file.is_shaped:
        options["description"] = None
    return options | ({"extrasamples": tuple(map(int, page.extrasamples))} if page.extrasamples else {})


def _facts(path: Path, page: Any) -> dict[str, Any]:
    exif = Image.Exif()
    exif.update({tag: page.tags.valueof(tag) for tag in (*_TEXT_TAGS, 274) if tag in page.tags})
    if any(tag in page.tags for tag in _CAMERA_TAGS):
        with suppress(OSError), Image.open(path, formats=["TIFF"]) as image:
            exif.update({tag: own for tag in _CAMERA_TAGS if (own := image.getexif().get_ifd(tag))})
        exif.load(exif.tobytes())  # Pillow writes those only from an Exif that it has read.
    facts: dict[str, Any] = {"icc_profile": page.iccprofile} | ({"exif": exif} if exif else {})
    if "XResolution" in page.tags and page.resolutionunit in (2, 3):
        facts["dpi"] = page.get_resolution(2)
    return facts | {"mode": "CMYK" if page.photometric == 5 else ""}


def _colours(indices: Array, palette: Array, layout: Layout) -> tuple[Array, Layout]:
    """Some programs write a palette of 8 bits, where 16 are meant."""
    colours = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8).T[indices.astype(np.intp)]
    options = {name: own for name, own in layout.options.items() if name != "metadata"} | {"photometric": "RGB"}
    return colours, Layout(layout.axes + "S", colours.shape, 8, options)


def _plain_layout(pixels: Array, alpha: Array | None, facts: dict[str, Any]) -> Layout:
    kind = "SEPARATED" if facts.get("mode") == "CMYK" else "RGB" if pixels.shape[-1] == 3 else "MINISBLACK"
    options: dict[str, Any] = {"photometric": kind} | ({} if alpha is None else {"extrasamples": (2,)})
    options |= {"resolution": tuple(map(float, facts["dpi"])), "resolutionunit": 2} if "dpi" in facts else {}
    return Layout("YXS", pixels.shape, 8 * pixels.itemsize, options)


def _suits_pillow(stored: Array, layout: Layout) -> bool:
    usual = layout.options["photometric"] == ("RGB" if stored.ndim == 3 else "MINISBLACK") and not layout.premultiplied
    return usual and stored.dtype == np.uint8 and layout.bits == 8
