"""AVIF in 8, 10 or 12 bits.

Pillow keeps only 8 bits and imagecodecs writes no metadata, so the metadata is added to imagecodecs' file here.
"""

import struct
from dataclasses import replace
from pathlib import Path

from PIL import Image

from debolt.io.images import boxes, pillow
from debolt.io.images.boxes import Box
from debolt.io.images.metadata import Block, Metadata
from debolt.io.images.stored_image import StoredImage

_QUALITY = 97  # Its own errors are then about one grey level, which is below what denoising leaves.
_SPEED = 6  # libavif's own default. Slower searches only make the file smaller.
_VERSION_0 = bytes(4)  # Many boxes start with a version and flags.
_MAIN_ITEM = 1  # libavif's number for the colour image that it writes.

# Code points of ITU-T H.273.
_SRGB = (1, 13)
_UNSPECIFIED = (2, 2)
_BT601_MATRIX = 6

# Properties that describe the pixels' storage, or that the metadata has in another form.
_NOT_COPIED = (b"ispe", b"pixi", b"av1C", b"a1lx", b"a1op", b"lsel", b"colr", b"irot", b"imir")
_PROPERTY_NAMES = {b"clli": "the light levels", b"mdcv": "the mastering display", b"pasp": "the pixels' aspect ratio"}


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read an AVIF in its own depth."""
    import imagecodecs

    content = path.read_bytes()
    meta = dict(boxes.unpack(dict(boxes.unpack(content))[b"meta"][4:]))
    properties = _main_properties(meta)
    metadata = _with_properties(pillow.read_metadata(image), properties)
    if b"tmap" in meta[b"iinf"]:
        metadata = metadata.leaving_behind("the HDR gain map")
    max_value = 2 ** _bit_depth(meta, properties) - 1
    return StoredImage.from_samples(imagecodecs.avif_decode(content), metadata, max_value)


def write(path: Path, stored_image: StoredImage) -> list[str]:
    """Write an AVIF at high quality, and name the metadata that is lost."""
    import imagecodecs

    metadata = stored_image.metadata
    primaries, transfer = metadata.cicp or (_UNSPECIFIED if metadata.icc_profile else _SRGB)
    encoded = imagecodecs.avif_encode(
        stored_image.samples,
        _QUALITY,
        speed=_SPEED,
        bitspersample=stored_image.bits,
        pixelformat="444",
        primaries=primaries,
        transfer=transfer,
        matrix=_BT601_MATRIX,
    )
    path.write_bytes(_with_metadata(bytes(encoded), metadata))
    return metadata.lost_in("AVIF", ["exif", "icc_profile", "cicp", "dpi", "xmp"])


def _main_properties(meta: dict[bytes, bytes]) -> list[Box]:
    """List the properties of the main image, and not those of its alpha, tiles or gain map."""
    main_item = int.from_bytes(meta[b"pitm"][4:])
    parts = dict(boxes.unpack(meta[b"iprp"]))
    properties = boxes.unpack(parts[b"ipco"])
    associations = parts[b"ipma"]
    item_size = 4 if associations[0] else 2
    index_code, index_mask = ("H", 0x7FFF) if associations[3] & 1 else ("B", 0x7F)  # The top bit means "essential".
    position = 8
    while position < len(associations):
        item = int.from_bytes(associations[position : position + item_size])
        indices_format = f">{associations[position + item_size]}{index_code}"
        position += item_size + 1
        if item == main_item:
            indices = [index & index_mask for index in struct.unpack_from(indices_format, associations, position)]
            return [properties[index - 1] for index in indices if index]
        position += struct.calcsize(indices_format)
    return []


def _bit_depth(meta: dict[bytes, bytes], properties: list[Box]) -> int:
    """Take the depth from the codec's settings. An image that is a grid of tiles has those only on its tiles."""
    by_kind = dict(properties)
    if b"av1C" not in by_kind and b"pixi" in by_kind:
        return by_kind[b"pixi"][5]
    all_properties = boxes.unpack(dict(boxes.unpack(meta[b"iprp"]))[b"ipco"])
    settings = next(payload for kind, payload in properties + all_properties if kind == b"av1C")
    return {0x40: 10, 0x60: 12}.get(settings[2] & 0x60, 8)


def _with_properties(metadata: Metadata, properties: list[Box]) -> Metadata:
    blocks = []
    for kind, payload in properties:
        if kind == b"colr" and payload.startswith(b"nclx"):
            cicp = struct.unpack_from(">HH", payload, 4)
            if cicp not in (_SRGB, _UNSPECIFIED):  # Those are what any reader assumes.
                metadata = replace(metadata, cicp=cicp)
        elif kind == b"clap":  # It is measured on the grid from before the image was turned upright.
            metadata = metadata.leaving_behind("the crop")
        elif kind not in _NOT_COPIED:
            name = _PROPERTY_NAMES.get(kind, f"the property {kind.decode('latin-1')}")
            blocks.append(Block("AVIF", kind, payload, name))
    return replace(metadata, blocks=tuple(blocks))


def _with_metadata(encoded: bytes, metadata: Metadata) -> bytes:
    """Add metadata to a still image as libavif writes it: three boxes, with 16-bit item numbers and 32-bit offsets."""
    parts = dict(boxes.unpack(encoded))
    meta = dict(boxes.unpack(parts[b"meta"][4:]))
    properties = [(block.kind, block.data) for block in metadata.blocks_of("AVIF")]
    if metadata.icc_profile:
        properties.append((b"colr", b"prof" + metadata.icc_profile))
    meta[b"iprp"] = _with_main_properties(meta[b"iprp"], properties)

    # Each location has an item, a file, a count of extents, an offset and a length. Offsets here are into `mdat`.
    data_start = len(encoded) - len(parts[b"mdat"])
    locations = []
    for item, _, _, offset, length in struct.iter_unpack(">HHHII", meta[b"iloc"][8:]):
        locations.append((item, offset - data_start, length))
    for description, data in _metadata_items(metadata):
        item = len(locations) + 1
        locations.append((item, len(parts[b"mdat"]), len(data)))
        parts[b"mdat"] += data
        entry = boxes.pack([(b"infe", struct.pack(">B3xHH", 2, item, 0) + description)])
        meta[b"iinf"] = _VERSION_0 + struct.pack(">H", item) + meta[b"iinf"][6:] + entry
        reference = boxes.pack([(b"cdsc", struct.pack(">HHH", item, 1, _MAIN_ITEM))])
        meta[b"iref"] = meta.get(b"iref", _VERSION_0) + reference

    def assembled(data_start: int) -> bytes:
        table = [struct.pack(">HHHII", item, 0, 1, data_start + offset, length) for item, offset, length in locations]
        iloc = meta[b"iloc"][:6] + struct.pack(">H", len(table)) + b"".join(table)
        meta_box = _VERSION_0 + boxes.pack((meta | {b"iloc": iloc}).items())
        return boxes.pack((parts | {b"meta": meta_box}).items())

    # The offsets depend on the size of what precedes the data, and that size doesn't depend on them.
    return assembled(len(assembled(0)) - len(parts[b"mdat"]))


def _metadata_items(metadata: Metadata) -> list[tuple[bytes, bytes]]:
    """List the type and name of each item that describes the image, with its data."""
    items = []
    exif = metadata.exif_block(with_resolution=True)
    if exif:
        items.append((b"ExifExif\0", bytes(4) + exif))  # The zeros are the offset of its TIFF header.
    if metadata.xmp:
        items.append((b"mimeXMP\0application/rdf+xml\0", metadata.xmp))
    return items


def _with_main_properties(iprp: bytes, properties: list[Box]) -> bytes:
    """Give the main image, whose associations come first, more properties."""
    parts = dict(boxes.unpack(iprp))
    first_index = len(boxes.unpack(parts[b"ipco"])) + 1
    parts[b"ipco"] += boxes.pack(properties)
    associations = bytearray(parts[b"ipma"])
    count_position = 10
    end = count_position + 1 + associations[count_position]
    associations[end:end] = range(first_index, first_index + len(properties))
    associations[count_position] += len(properties)
    parts[b"ipma"] = bytes(associations)
    return boxes.pack(parts.items())
