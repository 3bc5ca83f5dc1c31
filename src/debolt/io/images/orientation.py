"""Turning an image upright, and its metadata with it."""

import re
from dataclasses import replace

from PIL.ExifTags import IFD, Base

from debolt.io.images import tags
from debolt.io.images.stored_image import StoredImage
from debolt.io.images.tags import Directory
from debolt.runtime.arrays import Array

# For each of Exif's orientations: whether to swap the axes, and then the steps along the rows and the columns.
_TURNS: dict[float, tuple[bool, int, int]] = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))([1-8])""")
_PAIRS = (
    (Base.XResolution, Base.YResolution),
    (Base.ExifImageWidth, Base.ExifImageHeight),
    (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution),
)
_OTHER_AXIS: dict[int, int] = {**dict(_PAIRS), **{down: across for across, down in _PAIRS}}


def upright(image: StoredImage) -> StoredImage:
    """Apply the orientation that an image's metadata gives.

    A map or a microscope's image keeps its orientation tag instead, since its coordinates are of the stored grid.
    """
    metadata = image.metadata
    layout = image.layout
    turn = _TURNS.get(_orientation(image))
    if turn is None or (layout is not None and layout.has_coordinates):
        return image
    swaps_axes, row_step, column_step = turn

    def turned(array: Array) -> Array:
        if swaps_axes:
            array = array.swapaxes(-3, -2)
        return array[..., ::row_step, ::column_step, :]

    def turned_tags(directory: Directory) -> Directory:
        return _turned_tags(directory, swaps_axes)

    pixels = turned(image.pixels)
    metadata = replace(metadata, exif=turned_tags(metadata.exif), xmp=_XMP_ORIENTATION.sub(rb"\g<1>1", metadata.xmp))
    if swaps_axes and metadata.dpi is not None:
        metadata = replace(metadata, dpi=metadata.dpi[::-1])
    if layout is not None:
        layout = layout.with_sizes(Y=pixels.shape[-3], X=pixels.shape[-2]).with_each_page(turned_tags)
    if image.alpha is not None:
        image = replace(image, alpha=turned(image.alpha))
    if image.no_data is not None:
        image = replace(image, no_data=turned(image.no_data))
    return replace(image, pixels=pixels, metadata=metadata, layout=layout)


def _orientation(image: StoredImage) -> float:
    in_exif = image.metadata.exif.numbers(Base.Orientation)
    if in_exif:
        return in_exif[0]
    in_xmp = _XMP_ORIENTATION.search(image.metadata.xmp)
    if in_xmp:
        return int(in_xmp[2])
    return 1


def _turned_tags(directory: Directory, swaps_axes: bool) -> Directory:
    if directory.get(Base.Orientation) is not None:
        directory = directory.with_numbers(Base.Orientation, tags.SHORT, 1)
    if not swaps_axes:
        return directory
    swapped = []
    for tag in directory.tags:
        if tag.code == IFD.Exif and tag.nested is not None:
            tag = replace(tag, nested=_turned_tags(tag.nested, swaps_axes))
        swapped.append(replace(tag, code=_OTHER_AXIS.get(tag.code, tag.code)))
    return replace(directory, tags=tuple(swapped))
