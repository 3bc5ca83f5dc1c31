"""Reading TIFF in its many variants, so that each can be written back as it came."""

import math
import re
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags
from PIL.ExifTags import Base

from debolt.io.images import tags, tiff_descriptions
from debolt.io.images.metadata import RESOLUTION_TAGS, STORAGE_TAGS, Block, Metadata, dpi_of
from debolt.io.images.stored_image import StoredImage, check_size
from debolt.io.images.tags import Directory, Tag
from debolt.io.images.tiff_layout import GEO_TAGS, NO_DATA_TAG, Layout
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_COLOUR_MODELS = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED")
_WRITTEN_CONVENTIONS = ("ome", "imagej", "shaped")
_JPEG_COMPRESSIONS = (6, 7)  # Their decoder turns YCbCr into RGB.
_GDAL_METADATA_TAG = 42112
_GDAL_STATISTICS = re.compile(rb'[ \t]*<Item name="STATISTICS_[^>]*>[^<]*</Item>\n?')
_IMAGEJ_TAGS = (50838, 50839)

# Tags that hold the noisy pixels again, or offsets into the input file.
_UNMOVABLE_TAGS = {
    37724: "Photoshop's layers",
    34412: "the LSM metadata",
    **dict.fromkeys(range(33628, 33632), "MetaMorph's metadata"),
    **dict.fromkeys((34361, 34362), "FluoView's metadata"),
    **dict.fromkeys((65420, 65426, 65432), "the NDPI index"),
}
# Tags that have fields of their own in `Metadata`.
_PROFILE_TAGS = (Base.InterColorProfile, Base.XMLPacket, Base.IPTCNAA, Base.ImageResources)
# Tags that count pages or bound the samples, of which another format has no need.
_BOOKKEEPING_TAGS = (Base.PageNumber, Base.MinSampleValue, Base.MaxSampleValue, *RESOLUTION_TAGS, *_IMAGEJ_TAGS)


def is_tiff(path: Path) -> bool:
    """Tell whether a file starts as a TIFF or a BigTIFF does."""
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: Path) -> StoredImage:
    """Read every full-size image of a TIFF, as one image or one stack."""
    import tifffile

    # Micro-Manager's index can't be written, so its files are read by their OME metadata, which can.
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        all_series = _full_size_series(file, path)
        page = all_series[0].keyframe
        check_size(path, len(all_series) * math.prod(all_series[0].shape) // page.samplesperpixel)
        locations = [_page_locations(series, path) for series in all_series]
        stored_tags = [_read_page_tags(pages) for pages in locations]
        page_tags, lost = _carried_tags(file, all_series[0].kind, stored_tags)
        if _has_levels(file, all_series, stored_tags[0][0]):
            lost.append("the levels of lower resolution")
        layout = _layout(file, all_series[0], page_tags, path)
        stored = np.stack([series.asarray().reshape(layout.shape) for series in all_series])
        stored_image = _image(layout.to_samples(stored), page, layout)
        paths = {page_path for pages in locations for page_path, _ in pages}
        companions = tuple(sorted(paths - {Path(file.filehandle.path)}))
    metadata = _metadata(stored_tags[0][0], layout).leaving_behind(*lost)
    return replace(stored_image, metadata=metadata, companions=companions)


def inverted(pixels: Array, white: int | None) -> Array:
    """Swap black and white. Signed and floating-point pixels have no agreed black, and stay as they are."""
    if pixels.dtype == bool:
        return ~pixels
    if pixels.dtype.kind == "u" and white is not None:
        return white - pixels
    return pixels


def _full_size_series(file: "TiffFile", path: Path) -> list["TiffPageSeries"]:
    all_series = [series for series in file.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)]
    all_series = all_series or file.series[:1]
    if len({(series.shape, series.dtype) for series in all_series}) > 1:
        raise InputError(f"{path} holds images of different sizes or types: save each to its own file")
    return all_series


def _page_locations(series: "TiffPageSeries", path: Path) -> list[tuple[Path, int]]:
    """List the file and the offset of each page. tifffile would take zeros for a plane that is missing."""
    locations = []
    for page in series:
        if page is None:
            raise InputError(f"{path} lists planes that can't be found. If they are in other files, put those here.")
        locations.append((Path(page.parent.filehandle.path), page.offset))
    return locations


def _read_page_tags(locations: list[tuple[Path, int]]) -> list[Directory]:
    directories = []
    for path, group in groupby(locations, key=lambda location: location[0]):
        with path.open("rb") as stream:
            directories += tags.read_directories(stream, [offset for _, offset in group])
    return directories


def _has_levels(file: "TiffFile", all_series: list["TiffPageSeries"], first_tags: Directory) -> bool:
    has_reduced_series = any(series.keyframe.is_reduced and series not in all_series for series in file.series)
    return has_reduced_series or all_series[0].is_pyramidal or first_tags.get(Base.SubIFDs) is not None


def _layout(
    file: "TiffFile", series: "TiffPageSeries", page_tags: tuple[tuple[Directory, ...], ...], path: Path
) -> Layout:
    page = series.keyframe
    planarconfig = None
    if page.samplesperpixel > 1:
        planarconfig = {1: "contig", 2: "separate"}[page.planarconfig]
    convention = None
    if series.kind in _WRITTEN_CONVENTIONS:
        convention = series.kind
    elif series.kind not in ("generic", "uniform"):
        convention = "shaped"  # A maker's own record of the axes can't be written, so tifffile's takes its place.
    return Layout(
        axes=series.axes,
        shape=series.shape,
        photometric=_colour_model(page, path),
        planarconfig=planarconfig,
        extrasamples=tuple(map(int, page.extrasamples)),
        page_tags=page_tags,
        convention=convention,
        is_compressed=page.compression != 1 and convention != "imagej",  # ImageJ reads a stack as one run of bytes.
        mask=_mask(file, series),
    )


def _colour_model(page: "TiffPage", path: Path) -> str:
    import tifffile

    name = tifffile.PHOTOMETRIC(page.photometric).name
    if name == "YCBCR" and page.compression in _JPEG_COMPRESSIONS:
        name = "RGB"
    if name not in _COLOUR_MODELS or page.dtype is None or page.dtype.kind not in "buif":
        raise InputError(f"{path} is a {name} TIFF of {page.dtype}: convert it to grey or RGB")
    return name


def _mask(file: "TiffFile", series: "TiffPageSeries") -> Array | None:
    """Read the page with which GDAL says which pixels of a single image hold data."""
    image = series.keyframe
    if series.shape != image.shape:
        return None
    for other in file.series:
        if other.keyframe.is_mask and other.shape == (image.imagelength, image.imagewidth):
            return other.asarray() != 0
    return None


def _carried_tags(
    file: "TiffFile", kind: str, stored_tags: list[list[Directory]]
) -> tuple[tuple[tuple[Directory, ...], ...], list[str]]:
    """Return the tags of each series' pages that will be true of the output, and names for the others."""
    page_tags: list[list[Directory]] = []
    lost = []
    for directories in stored_tags:
        pages: list[Directory] = []
        for directory in directories:
            # tifffile describes each series on its first page. The others describe the whole file once.
            keeps_structure = not pages and (kind == "shaped" or (kind == "imagej" and not page_tags))
            carried, names = _carried(directory, keeps_structure)
            pages.append(carried)
            lost += names
        page_tags.append(pages)
    first = page_tags[0][0].without(_PROFILE_TAGS)
    if kind == "ome":  # The XML may be on a page or in a file other than the image's first.
        description = Tag(Base.ImageDescription, tags.ASCII, (file.ome_metadata or "").encode())
        first = replace(first, tags=(description, *first.tags))
    elif kind not in _WRITTEN_CONVENTIONS:
        lost += tiff_descriptions.names_of_contents(stored_tags[0][0])
    page_tags[0][0] = first
    return tuple(map(tuple, page_tags)), list(dict.fromkeys(lost))


def _carried(directory: Directory, keeps_structure: bool) -> tuple[Directory, list[str]]:
    directory, lost = tags.with_portable_maker_note(directory.without(STORAGE_TAGS))
    kept = []
    for tag in directory.tags:
        if tag.code in _UNMOVABLE_TAGS:
            lost.append(_UNMOVABLE_TAGS[tag.code])
        elif tag.type in tags.POINTER_TYPES:
            lost.append(_tag_name(tag.code))
        elif tag.code == _GDAL_METADATA_TAG:
            kept.append(replace(tag, data=_GDAL_STATISTICS.sub(b"", tag.data)))
        elif keeps_structure or not tiff_descriptions.is_structural(tag):
            kept.append(tag)
    return replace(directory, tags=tuple(kept)), lost


def _metadata(first: Directory, layout: Layout) -> Metadata:
    """Gather what another format could hold. The other tags become empty blocks, so that a note can name them."""
    exif_tags = []
    names = tiff_descriptions.names_of_contents(layout.first_tags)
    for tag in layout.first_tags.without(_BOOKKEEPING_TAGS).tags:
        if tag.code not in ExifTags.TAGS or tag.code in (*GEO_TAGS, NO_DATA_TAG):
            names.append(_tag_name(tag.code))
        elif not tiff_descriptions.is_structural(tag):
            exif_tags.append(tag)
    if layout.mask is not None:
        names.append("the mask")
    metadata = Metadata(
        exif=Directory(tuple(exif_tags), first.byteorder),
        icc_profile=first.data(Base.InterColorProfile),
        dpi=dpi_of(first),
        iptc=first.data(Base.IPTCNAA),
        blocks=tuple(Block("TIFF", b"", b"", name) for name in names),
    )
    return metadata.with_xmp(first.data(Base.XMLPacket)).with_photoshop_resources(first.data(Base.ImageResources))


def _tag_name(code: int) -> str:
    import tifffile

    if code in GEO_TAGS:
        return "the georeferencing"
    if code == NO_DATA_TAG:
        return "the no-data value"
    return f"the tag {tifffile.TIFF.TAGS.get(code, str(code))}"


def _image(samples: Array, page: "TiffPage", layout: Layout) -> StoredImage:
    max_value = None
    if samples.dtype.kind == "u" and isinstance(page.bitspersample, int):  # tifffile widens unequal depths to 8 bits.
        max_value = 2**page.bitspersample - 1
    stored_image = StoredImage(samples, max_value=max_value, is_cmyk=layout.photometric == "SEPARATED", layout=layout)
    if layout.has_alpha:
        stored_image = replace(stored_image, pixels=samples[..., :-1], alpha=samples[..., -1:])
    stored_image = replace(stored_image, no_data=_no_data(stored_image.pixels, layout))
    if layout.photometric == "MINISWHITE":
        return replace(stored_image, pixels=inverted(stored_image.pixels, stored_image.white))
    if layout.photometric != "PALETTE":
        return stored_image
    if layout.convention in ("imagej", "ome"):  # A microscope's palette only tints its measurements.
        return replace(stored_image, layout=replace(layout, colormap=page.colormap))
    return _with_palette_colours(stored_image, np.asarray(page.colormap), layout)


def _with_palette_colours(stored_image: StoredImage, palette: Array, layout: Layout) -> StoredImage:
    """Replace indices by their colours, since the average of two indices means nothing."""
    if palette.max() > 255:  # Some programs write a palette of 8 bits, where 16 are meant.
        palette = palette >> 8
    colours = palette.astype(np.uint8).T[stored_image.pixels[..., 0].astype(np.intp)]
    alpha = stored_image.alpha
    n_samples = 3
    if alpha is not None:
        alpha = np.rint(alpha * (255 / (stored_image.white or 1))).astype(np.uint8)
        n_samples = 4
    sizes = [size for letter, size in zip(layout.axes, layout.shape, strict=True) if letter != "S"]
    stale_tags = (Base.MinSampleValue, Base.MaxSampleValue, NO_DATA_TAG)
    layout = replace(
        layout,
        axes=layout.axes.replace("S", "") + "S",
        shape=(*sizes, n_samples),
        photometric="RGB",
        planarconfig="contig",
        extrasamples=layout.extrasamples[: n_samples - 3],
    )
    layout = layout.with_each_page(lambda page: page.without(stale_tags))
    if (
        stored_image.no_data is not None and colours.ndim == 3
    ):  # A mask takes the place of the index that meant no data.
        layout = replace(layout, mask=~stored_image.no_data[..., 0])
    return StoredImage(colours, alpha, layout=layout, no_data=_no_data(colours, layout))


def _no_data(pixels: Array, layout: Layout) -> Array | None:
    value = layout.no_data_value
    if value is None and layout.mask is None:
        return None
    no_data = np.zeros(pixels.shape, bool)
    if layout.mask is not None:
        no_data |= ~layout.mask[..., None]
    if value is not None and math.isnan(value):
        no_data |= np.isnan(pixels)
    elif value is not None:
        with np.errstate(over="ignore"):  # The value may be beyond what the pixels' type can hold.
            no_data |= pixels == value
    return no_data
