"""Reading TIFF in its many variants, so that each can be written back as it came."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags
from PIL.ExifTags import Base

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.images import tags, tiff_descriptions
from debolt.files.images.metadata import RESOLUTION_TAGS, STORAGE_TAGS, Block, Metadata, dpi_of
from debolt.files.images.picture import Picture, check_size
from debolt.files.images.tags import Directory
from debolt.files.images.tiff_layout import GEO_TAGS, NO_DATA_TAG, Layout

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_COLOUR_MODELS = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED")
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


def read(path: Path) -> Picture:
    """Read every full-size image of a TIFF, as one image or one stack."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        all_series = _full_size_series(file, path)
        page = all_series[0].keyframe
        check_size(path, len(all_series) * math.prod(all_series[0].shape) // page.samplesperpixel)
        companions = _companions(file, all_series, path)
        page_tags = _read_page_tags(file, all_series, path)
        layout = _layout(file, all_series, page_tags, path)
        metadata = _metadata(page_tags[0][0], layout).leaving_behind(*_left_behind(file, all_series, page_tags))
        stored = np.stack([series.asarray().reshape(layout.shape) for series in all_series])
        picture = _picture(layout.to_samples(stored), page, layout)
    return replace(picture, metadata=metadata, companions=companions)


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


def _companions(file: "TiffFile", all_series: list["TiffPageSeries"], path: Path) -> tuple[Path, ...]:
    """List the other files that hold planes of the image. tifffile would take zeros for a plane that is missing."""
    paths = set()
    for series in all_series:
        for page in series:
            if page is None:
                raise InputError(
                    f"{path} lists planes that can't be found. If they are in other files, put those here."
                )
            if page.parent is not file:
                paths.add(Path(page.parent.filehandle.path))
    return tuple(sorted(paths))


def _read_page_tags(file: "TiffFile", all_series: list["TiffPageSeries"], path: Path) -> list[list[Directory]]:
    """Read the tags of each series' pages. The first page of the file stands in for a companion's first page."""
    page_tags = []
    with path.open("rb") as stream:
        for series in all_series:
            offsets = [page.offset for page in series if page is not None and page.parent is file and page.offset]
            if len(offsets) < len(series):
                offsets = [file.pages.first.offset]
            page_tags.append(tags.read_directories(stream, offsets))
        if file.is_ome:  # Its description is on the file's first page, which needn't be the image's.
            (first,) = tags.read_directories(stream, [file.pages.first.offset])
            page_tags[0][0] = page_tags[0][0].with_tags(first.only([Base.ImageDescription]).tags)
    return page_tags


def _layout(
    file: "TiffFile", all_series: list["TiffPageSeries"], page_tags: list[list[Directory]], path: Path
) -> Layout:
    series = all_series[0]
    page = series.keyframe
    planarconfig = None
    if page.samplesperpixel > 1:
        planarconfig = {1: "contig", 2: "separate"}[page.planarconfig]
    convention = _convention(series)
    carried = [tuple(_carried(directory, convention) for directory in pages) for pages in page_tags]
    carried[0] = (carried[0][0].without(_PROFILE_TAGS), *carried[0][1:])
    return Layout(
        axes=series.axes,
        shape=series.shape,
        photometric=_colour_model(page, path),
        planarconfig=planarconfig,
        extrasamples=tuple(map(int, page.extrasamples)),
        page_tags=tuple(carried),
        convention=convention,
        is_compressed=page.compression != 1 and convention != "imagej",  # ImageJ reads a stack as one run of bytes.
        mask=_mask(file, series),
    )


def _convention(series: "TiffPageSeries") -> str | None:
    if series.kind in ("ome", "imagej", "shaped"):
        return series.kind
    if series.kind in ("generic", "uniform"):
        return None
    return "shaped"  # A maker's own way of recording the axes can't be written, so tifffile's takes its place.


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


def _carried(directory: Directory, convention: str | None) -> Directory:
    """Keep the tags of a page that will be true of the output's."""
    kept = []
    keeps_structure = convention is not None and not tiff_descriptions.refers_to_other_metadata(directory)
    for tag in directory.without({*STORAGE_TAGS, *_UNMOVABLE_TAGS}).tags:
        if tag.type in tags.POINTER_TYPES or (tiff_descriptions.is_structural(tag) and not keeps_structure):
            continue
        if tag.code == _GDAL_METADATA_TAG:
            tag = replace(tag, data=_GDAL_STATISTICS.sub(b"", tag.data))
        kept.append(tag)
    return replace(directory, tags=tuple(kept))


def _left_behind(file: "TiffFile", all_series: list["TiffPageSeries"], page_tags: list[list[Directory]]) -> list[str]:
    """Name the parts of the file that `_carried` and `_full_size_series` pass over, other than its storage."""
    first = page_tags[0][0]
    names = []
    for tag in first.without(STORAGE_TAGS).tags:
        if tag.code in _UNMOVABLE_TAGS:
            names.append(_UNMOVABLE_TAGS[tag.code])
        elif tag.type in tags.POINTER_TYPES:
            names.append(_tag_name(tag.code))
    if _convention(all_series[0]) is None or tiff_descriptions.refers_to_other_metadata(first):
        names += tiff_descriptions.names_of_contents(first)
    has_reduced_series = any(series.keyframe.is_reduced and series not in all_series for series in file.series)
    if has_reduced_series or all_series[0].is_pyramidal or first.get(Base.SubIFDs):
        names.append("the levels of lower resolution")
    return names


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


def _picture(samples: Array, page: "TiffPage", layout: Layout) -> Picture:
    max_value = None
    if samples.dtype.kind == "u" and isinstance(page.bitspersample, int):  # tifffile widens unequal depths to 8 bits.
        max_value = 2**page.bitspersample - 1
    picture = Picture(samples, max_value=max_value, is_cmyk=layout.photometric == "SEPARATED", layout=layout)
    if layout.has_alpha:
        picture = replace(picture, pixels=samples[..., :-1], alpha=samples[..., -1:])
    picture = replace(picture, no_data=_no_data(picture.pixels, layout))
    if layout.photometric == "MINISWHITE":
        return replace(picture, pixels=inverted(picture.pixels, picture.white))
    if layout.photometric != "PALETTE":
        return picture
    if layout.convention in ("imagej", "ome"):  # A microscope's palette only tints its measurements.
        return replace(picture, layout=replace(layout, colormap=page.colormap))
    return _with_palette_colours(picture, np.asarray(page.colormap), layout)


def _with_palette_colours(picture: Picture, palette: Array, layout: Layout) -> Picture:
    """Replace indices by their colours, since the average of two indices means nothing."""
    if palette.max() > 255:  # Some programs write a palette of 8 bits, where 16 are meant.
        palette = palette >> 8
    colours = palette.astype(np.uint8).T[picture.pixels[..., 0].astype(np.intp)]
    alpha = picture.alpha
    n_samples = 3
    if alpha is not None:
        alpha = np.rint(alpha * (255 / (picture.white or 1))).astype(np.uint8)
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
    if picture.no_data is not None and colours.ndim == 3:  # A mask takes the place of the index that meant no data.
        layout = replace(layout, mask=~picture.no_data[..., 0])
    return Picture(colours, alpha, layout=layout, no_data=_no_data(colours, layout))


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
