"""Writing TIFF: tifffile stores the pixels, and the input's tags are then added to its pages."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base

from debolt.io.images import tags, tiff_descriptions
from debolt.io.images.metadata import RESOLUTION_TAGS, Metadata
from debolt.io.images.stored_image import StoredImage
from debolt.io.images.tags import Directory, Tag
from debolt.io.images.tiff_layout import GEO_TAGS, NO_DATA_TAG, STRAIGHT_ALPHA, Layout
from debolt.io.images.tiff_reading import inverted
from debolt.runtime.arrays import Array

SUFFIXES = (".tif", ".tiff")

_MAX_CLASSIC_BYTES = 2**32 - 2**26  # Offsets have 32 bits outside BigTIFF, and the tags need room too.
_BYTE = 1
_MASK_SUBFILE = 4
_HELD_FIELDS = ("exif", "icc_profile", "dpi", "xmp", "iptc", "photoshop")


def write(path: Path, image: StoredImage) -> list[str]:
    """Write an image or a stack, as its own TIFF stored it if it came from one. Name the metadata that is lost."""
    metadata = image.metadata
    layout = image.layout or _plain_layout(image)
    if layout.photometric == "MINISWHITE":
        image = replace(image, pixels=inverted(image.pixels, image.white))
    stored = layout.to_stored(image.samples)
    # The input's byte order is kept, since opaque tags such as ImageJ's and the makers' notes depend on it.
    pages_per_series = _write_pixels(path, stored, image.bits, layout, metadata.exif.byteorder)

    additions = []
    for series_tags in layout.page_tags:
        pages = [*series_tags, *[Directory()] * pages_per_series][:pages_per_series]
        pages[0] = tiff_descriptions.updated(pages[0], image, layout, pages_per_series)
        additions += pages
    additions[0] = additions[0].with_tags(_profile_tags(metadata))
    with path.open("r+b") as file:
        tags.add_to_pages(file, additions)

    held_fields = list(_HELD_FIELDS)
    if metadata.exif.get(Base.ImageDescription) is None:
        held_fields.append("comment")
    return metadata.lost_in("TIFF", held_fields)


def as_floats(image: StoredImage) -> StoredImage:
    """Return the same image in 32-bit floats, which only TIFF can hold."""
    layout = image.layout
    if layout is not None:
        layout = layout.with_each_page(lambda page: page.without((Base.MinSampleValue, Base.MaxSampleValue)))
        if layout.photometric in ("MINISWHITE", "PALETTE"):
            layout = replace(layout, photometric="MINISBLACK", colormap=None)
    return replace(image, pixels=image.pixels.astype(np.float32), max_value=None, layout=layout)


def for_measurements(image: StoredImage) -> StoredImage:
    """Return an image of floats on the same grid, for a measurement of each pixel.

    It keeps the axes, the resolution and the place on the map. Pixels with no data are NaN.
    """
    pixels = np.full(image.pixels.shape, np.nan, np.float32)
    if image.layout is None:
        return StoredImage(pixels, metadata=Metadata(dpi=image.metadata.dpi))
    layout = image.layout.with_each_page(lambda page: page.only((*RESOLUTION_TAGS, *GEO_TAGS)))
    if image.no_data is not None:
        layout = layout.with_each_page(lambda page: page.with_tags([Tag(NO_DATA_TAG, tags.ASCII, b"nan\0")]))
    n_channels = image.pixels.shape[-1]
    if layout.has_alpha:
        layout = replace(layout.with_sizes(S=n_channels), extrasamples=layout.extrasamples[:-1])
    if n_channels == 1:
        layout = replace(layout, planarconfig=None)
    if layout.photometric != "RGB":
        layout = replace(layout, photometric="MINISBLACK", extrasamples=())
    convention = layout.convention and "shaped"
    layout = replace(layout, convention=convention, is_compressed=False, colormap=None, mask=None)
    return StoredImage(pixels, layout=layout, no_data=image.no_data)


def _plain_layout(image: StoredImage) -> Layout:
    """Lay out an image that came from another format."""
    photometric = "MINISBLACK"
    if image.is_cmyk:
        photometric = "SEPARATED"
    elif image.pixels.shape[-1] == 3:
        photometric = "RGB"
    shape = image.samples.shape
    layout = Layout("YXS"[: len(shape)], shape, photometric, page_tags=((_plain_tags(image),),))
    if len(shape) == 3:
        layout = replace(layout, planarconfig="contig")
    if image.alpha is not None:
        layout = replace(layout, extrasamples=(STRAIGHT_ALPHA,))
    return layout


def _plain_tags(image: StoredImage) -> Directory:
    metadata = image.metadata
    directory = metadata.exif_with_resolution()
    if metadata.comment and directory.get(Base.ImageDescription) is None:
        directory = directory.with_tags([Tag(Base.ImageDescription, tags.ASCII, metadata.comment + b"\0")])
    if image.max_value is not None and image.max_value != 2**image.bits - 1:
        max_values = np.full(image.pixels.shape[-1], image.max_value, f"{directory.byteorder}u2")
        directory = directory.with_tags([Tag(Base.MaxSampleValue, tags.SHORT, max_values.tobytes())])
    return directory


def _profile_tags(metadata: Metadata) -> list[Tag]:
    candidates = [
        Tag(Base.InterColorProfile, tags.UNDEFINED, metadata.icc_profile),
        Tag(Base.XMLPacket, _BYTE, metadata.xmp),
        Tag(Base.IPTCNAA, tags.UNDEFINED, metadata.iptc),
        Tag(Base.ImageResources, _BYTE, metadata.photoshop),
    ]
    return [tag for tag in candidates if tag.data]


def _write_pixels(path: Path, stored: Array, bits: int, layout: Layout, byteorder: str) -> int:
    """Write each series with no metadata, and return the number of pages that one takes."""
    import tifffile

    padding = []
    room = tags.room_for(layout.first_tags)
    if room:
        padding.append((tags.PADDING_TAG, tags.UNDEFINED, room, bytes(room), True))
    is_packed = stored.dtype.kind == "u" and bits < 8 * stored.itemsize
    compression = None
    if is_packed:  # tifffile can't compress packed bits, and scrambles them in a big-endian file.
        byteorder = "<"
    elif layout.is_compressed:
        compression = "zlib"
    while stored.shape[-1] == 1 and layout.axes[stored.ndim - 2] != "X":  # tifffile would take it for the columns.
        stored = stored[..., 0]
    is_big = stored.nbytes > _MAX_CLASSIC_BYTES
    with tifffile.TiffWriter(path, bigtiff=is_big, byteorder=byteorder, ome=False) as writer:  # type: ignore[arg-type]
        for series in stored:
            writer.write(
                series,
                photometric=layout.photometric,
                planarconfig=layout.planarconfig,
                extrasamples=layout.extrasamples or None,
                colormap=layout.colormap,
                bitspersample=bits if is_packed else None,
                compression=compression,
                metadata=None,
                software=False,
                extratags=padding,
            )
            padding = []
        if layout.mask is not None:
            writer.write(layout.mask, subfiletype=_MASK_SUBFILE, compression="zlib", metadata=None, software=False)
    with tifffile.TiffFile(path) as file:
        return stored[0].size // file.pages.first.size
