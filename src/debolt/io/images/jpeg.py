"""JPEG, with its application segments copied."""

import re
import struct
from dataclasses import replace
from pathlib import Path

from PIL import Image

from debolt.io.images import pillow
from debolt.io.images.metadata import EXIF_PREFIX, Block, Metadata, dpi_of
from debolt.io.images.stored_image import StoredImage

_QUALITY = 97  # Its own errors are then about one grey level, which is below what denoising leaves.
_MAX_SEGMENT = 65533
_MAX_DENSITY = 65535
_APP0 = 0xE0
_APP1 = 0xE1
_APP13 = 0xED
_COMMENT = 0xFE
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"

# How segments start that describe the pixels' storage, hold a thumbnail, or have fields of their own in `Metadata`.
_NOT_COPIED = (b"JFIF", b"JFXX", b"Adobe", b"FPXR", b"ICC_PROFILE", EXIF_PREFIX, _XMP_PREFIX, _PHOTOSHOP_PREFIX)
# How segments start that depend on the input's own bytes.
_LEFT_BEHIND = {
    b"MPF\0": "the further images (previews, depth or gain maps)",
    b"urn:iso:std:iso:ts:21496": "the further images (previews, depth or gain maps)",
    b"JP": "the JUMBF boxes (content credentials)",
}


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read the main image of a JPEG."""
    stored_image = pillow.read(image, path)
    segments: list[tuple[str, bytes]] = getattr(image, "applist", [])
    comments = [data for marker, data in segments if marker == "COM"]
    metadata = replace(stored_image.metadata, comment=b"\n".join(comments))
    if image.info.get("jfif_unit") not in (1, 2):  # Pillow then says 72 dpi, though the file may not.
        metadata = replace(metadata, dpi=dpi_of(metadata.exif))
    resources = [data.removeprefix(_PHOTOSHOP_PREFIX) for _, data in segments if data.startswith(_PHOTOSHOP_PREFIX)]
    metadata = metadata.with_photoshop_resources(b"".join(resources))
    return replace(stored_image, metadata=_with_segments(metadata, segments))


def write(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a JPEG at high quality, and name the metadata that is lost."""
    metadata = stored_image.metadata
    held_fields = ["icc_profile", "dpi", "iptc", "photoshop", "comment"]
    density = (0, 0)
    if metadata.dpi is not None and max(metadata.dpi) <= _MAX_DENSITY:
        density = (round(metadata.dpi[0]), round(metadata.dpi[1]))

    # Exif and XMP have to fit in one segment each.
    segments = b""
    exif = metadata.exif_block(with_resolution=density != metadata.dpi)
    for field, prefix, data in (("exif", EXIF_PREFIX, exif), ("xmp", _XMP_PREFIX, metadata.xmp)):
        if len(prefix + data) <= _MAX_SEGMENT:
            segments += _segments(_APP1, prefix, data)
            held_fields.append(field)
    segments += _segments(_APP13, _PHOTOSHOP_PREFIX, metadata.photoshop_resources())
    for block in metadata.blocks_of("JPEG"):
        segments += _segments(block.kind[0], b"", block.data)
    segments += _segments(_COMMENT, b"", metadata.comment)

    pillow.to_image(stored_image).save(
        path, "JPEG", quality=_QUALITY, subsampling=0, dpi=density, icc_profile=metadata.icc_profile, extra=segments
    )
    return metadata.lost_in("JPEG", held_fields)


def _with_segments(metadata: Metadata, segments: list[tuple[str, bytes]]) -> Metadata:
    """Add every application segment that will be true of the output, and that the metadata doesn't have already."""
    left_behind = dict(_LEFT_BEHIND)
    if b"GImage" in metadata.xmp:
        left_behind[_EXTENDED_XMP_PREFIX] = "the extended XMP, which holds the noisy image"
    blocks = []
    for marker, data in segments:
        if marker == "COM" or data.startswith(_NOT_COPIED):
            continue
        names = [name for prefix, name in left_behind.items() if data.startswith(prefix)]
        if names:
            metadata = metadata.leaving_behind(*names)
            continue
        label = re.split(rb"[^ -~]", data[:40])[0].decode()
        kind = bytes([_APP0 + int(marker.removeprefix("APP"))])
        blocks.append(Block("JPEG", kind, data, f"the segment {marker} {label}".strip()))
    return replace(metadata, blocks=tuple(blocks))


def _segments(marker: int, prefix: bytes, data: bytes) -> bytes:
    """Pack data into as many segments as it needs, each of which starts with `prefix`."""
    room = _MAX_SEGMENT - len(prefix)
    packed = b""
    for start in range(0, len(data), room):
        payload = prefix + data[start : start + room]
        packed += struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload
    return packed
