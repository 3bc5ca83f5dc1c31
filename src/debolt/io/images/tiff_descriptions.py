"""The descriptions in which OME, ImageJ and tifffile say how a TIFF's pages make up its axes."""

import json
import re
from dataclasses import replace

from PIL.ExifTags import Base

from debolt.io.images.stored_image import StoredImage
from debolt.io.images.tags import ASCII, Directory, Tag
from debolt.io.images.tiff_layout import Layout


def is_structural(tag: Tag) -> bool:
    """Tell whether a tag is a description of the file's structure, and not someone's words about the image."""
    is_description = tag.code == Base.ImageDescription
    return is_description and (_is_ome(tag.data) or _is_shaped(tag.data) or tag.data.startswith(b"ImageJ="))


def names_of_contents(directory: Directory) -> list[str]:
    """Name the structural descriptions that say more than the image's shape."""
    names = []
    for tag in filter(is_structural, directory.tags):
        if _is_ome(tag.data):
            names.append("the OME metadata")
        elif not _is_shaped(tag.data):
            names.append("ImageJ's metadata")
        elif _shaped_fields(tag.data).keys() - {"shape", "axes", "truncated"}:
            names.append("the description")
    return names


def updated(directory: Directory, image: StoredImage, layout: Layout, pages_per_series: int) -> Directory:
    """Make the descriptions on the first page of a series true of the file that is being written."""
    descriptions = [tag for tag in directory.tags if tag.code == Base.ImageDescription]
    if layout.convention == "shaped" and not any(_is_shaped(tag.data) for tag in descriptions):
        descriptions.append(Tag(Base.ImageDescription, ASCII, b'{"shape": [], "axes": ""}'))
    rewritten = []
    for tag in descriptions:
        if _is_ome(tag.data):
            tag = replace(tag, data=_standalone_ome(tag.data, image, pages_per_series) + b"\0")
        elif _is_shaped(tag.data):
            tag = replace(tag, data=_shaped_description(tag.data, layout) + b"\0")
        rewritten.append(tag)
    return directory.with_tags(rewritten)


def _is_ome(description: bytes) -> bool:
    return re.search(rb"</(\w+:)?OME>[\s\0]*$", description[-200:]) is not None


def _is_shaped(description: bytes) -> bool:
    return description.startswith(b"shape=") or "shape" in _shaped_fields(description)


def _shaped_fields(description: bytes) -> dict[str, object]:
    if not description.startswith(b"{"):
        return {}
    try:
        return json.loads(description.rstrip(b"\0"))
    except ValueError:
        return {}


def _shaped_description(description: bytes, layout: Layout) -> bytes:
    fields = _shaped_fields(description) | {"shape": layout.shape}
    fields.pop("truncated", None)
    if "axes" in fields:
        fields["axes"] = layout.axes
    return json.dumps(fields).encode()


def _standalone_ome(description: bytes, image: StoredImage, pages_per_series: int) -> bytes:
    """Point each image at pages of this file, which follow its DimensionOrder, and at no other file."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, recover=True)
    root = etree.fromstring(description.rstrip(b"\0"), parser)
    root.attrib.pop("UUID", None)  # It identifies the input file.
    for series, pixels in enumerate(root.findall("{*}Image/{*}Pixels[{*}TiffData]")):
        first, *others = pixels.findall("{*}TiffData")
        for element in others:
            pixels.remove(element)
        first.clear(keep_tail=True)
        first.set("IFD", str(series * pages_per_series))
        first.set("PlaneCount", str(pages_per_series))
        if image.pixels.dtype == "float32":
            pixels.set("Type", "float")
            pixels.attrib.pop("SignificantBits", None)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + etree.tostring(root.getroottree(), encoding="UTF-8")
