"""JPEG 2000 in its own depth, with its boxes copied. Pillow rescales deep pixels, and writes no metadata."""

import math
import struct
from dataclasses import replace
from pathlib import Path

from PIL import Image

from debolt.io.images import boxes, pillow
from debolt.io.images.boxes import Box
from debolt.io.images.metadata import Block, Metadata
from debolt.io.images.stored_image import StoredImage

_CODESTREAM_START = b"\xff\x4f\xff\x51"
_FIRST_DEPTH = 42  # The position in a codestream of the first component's depth.
_SIGNED = 0x80
_MAX_SHORT = 65535
_MAX_COMMENT = _MAX_SHORT - 4  # A segment's length counts itself and the comment's encoding.
_METRES_PER_INCH = 0.0254
_ICC_METHODS = (b"\2", b"\3")

# The boxes that hold the pixels, or describe or index their storage.
_STORAGE_BOXES = (b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jp2c", b"jpch", b"jplh", b"iptr", b"cidx", b"fidx", b"free")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_IPTC_UUID = bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
_EXIF_UUID = b"JpgTiffExif->JP2"
_GEO_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read a JP2 file or a bare codestream."""
    content = path.read_bytes()
    codestream = content
    metadata = pillow.read_metadata(image)
    if metadata.comment.startswith(b"Created by OpenJPEG"):  # The encoder signs each file.
        metadata = replace(metadata, comment=b"")
    if not content.startswith(_CODESTREAM_START):
        all_boxes = boxes.unpack(content)
        codestream = next(payload for kind, payload in all_boxes if kind == b"jp2c")
        metadata = _with_boxes(metadata, all_boxes)
    is_signed = bool(codestream[_FIRST_DEPTH] & _SIGNED)
    bits = (codestream[_FIRST_DEPTH] & ~_SIGNED) + 1
    if (bits == 8 and not is_signed) or image.mode in ("P", "PA"):
        return StoredImage.from_samples(pillow.read_samples(image), metadata, is_cmyk=image.mode == "CMYK")

    import imagecodecs

    # Given the whole file, the decoder would convert the pixels out of their colour profile.
    samples = imagecodecs.jpeg2k_decode(codestream if metadata.icc_profile else content)
    max_value = None if is_signed else 2**bits - 1
    return StoredImage.from_samples(samples, metadata, max_value, is_cmyk=image.mode == "CMYK")


def write(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a lossless JP2 file, and name the metadata that is lost."""
    import imagecodecs

    metadata = stored_image.metadata
    colour_space = {1: "GRAY", 3: "SRGB"}[stored_image.pixels.shape[-1]]
    encoded = imagecodecs.jpeg2k_encode(
        stored_image.samples, codecformat="jp2", colorspace=colour_space, planar=False, bitspersample=stored_image.bits
    )
    parts = dict(boxes.unpack(bytes(encoded)))
    codestream = parts.pop(b"jp2c")
    parts[b"jp2h"] = _header_with(parts[b"jp2h"], metadata)
    held_fields = ["exif", "icc_profile", "dpi", "xmp", "iptc"]
    if 0 < len(metadata.comment) <= _MAX_COMMENT:
        codestream = _with_comment(codestream, metadata.comment)
        held_fields.append("comment")
    by_uuid = {_EXIF_UUID: metadata.exif_block(), _XMP_UUID: metadata.xmp, _IPTC_UUID: metadata.iptc}
    added = [(b"uuid", uuid + data) for uuid, data in by_uuid.items() if data]
    added += [(block.kind, block.data) for block in metadata.blocks_of("JPEG2000")]
    path.write_bytes(boxes.pack([*parts.items(), *added, (b"jp2c", codestream)]))
    return metadata.lost_in("JPEG2000", held_fields)


def _with_boxes(metadata: Metadata, all_boxes: list[Box]) -> Metadata:
    for kind, payload in boxes.unpack(dict(all_boxes)[b"jp2h"]):
        if kind == b"colr" and payload.startswith(_ICC_METHODS):
            metadata = replace(metadata, icc_profile=payload[3:])
    blocks = []
    for kind, payload in all_boxes:
        uuid = payload[:16]
        if kind in _STORAGE_BOXES:
            continue
        if uuid == _EXIF_UUID:
            metadata = metadata.with_exif_block(payload[16:])
        elif uuid == _XMP_UUID:
            metadata = metadata.with_xmp(payload[16:])
        elif uuid == _IPTC_UUID:
            metadata = replace(metadata, iptc=payload[16:])
        elif uuid == _GEO_UUID:
            blocks.append(Block("JPEG2000", kind, payload, "the georeferencing"))
        else:
            blocks.append(Block("JPEG2000", kind, payload, f"the box {kind.decode('latin-1').strip()}"))
    return replace(metadata, blocks=tuple(blocks))


def _header_with(header: bytes, metadata: Metadata) -> bytes:
    """Put the colour profile and the resolution in the header box."""
    parts = dict(boxes.unpack(header))
    if metadata.icc_profile:
        parts[b"colr"] = b"\2\0\0" + metadata.icc_profile
    if metadata.dpi is not None:
        *down, down_exponent = _resolution_fields(metadata.dpi[1])
        *across, across_exponent = _resolution_fields(metadata.dpi[0])
        resolution = struct.pack(">4H2b", *down, *across, down_exponent, across_exponent)
        parts[b"res "] = boxes.pack([(b"resc", resolution)])
    return boxes.pack(parts.items())


def _resolution_fields(dpi: float) -> tuple[int, int, int]:
    """Spell pixels per metre as a numerator, a denominator and a power of ten. Pillow misreads a negative power."""
    per_metre = dpi / _METRES_PER_INCH
    exponent = max(math.ceil(math.log10(per_metre / _MAX_SHORT)), 0)
    mantissa = per_metre / 10**exponent
    denominator = max(min(int(_MAX_SHORT / mantissa), _MAX_SHORT), 1)
    return round(mantissa * denominator), denominator, exponent


def _with_comment(codestream: bytes, comment: bytes) -> bytes:
    """Insert a comment after the segment that gives the size, which has to come first."""
    position = 4 + int.from_bytes(codestream[4:6])
    segment = struct.pack(">HHH", 0xFF64, len(comment) + 4, 1) + comment
    return codestream[:position] + segment + codestream[position:]
