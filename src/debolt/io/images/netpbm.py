"""PBM, PGM and PPM in the file's own units. Pillow rescales their values, and keeps only 8 bits of colour."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from debolt.io.images import pillow
from debolt.io.images.metadata import Metadata
from debolt.io.images.stored_image import StoredImage

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P[2356]%b\d+%b\d+%b(\d+)(?:#[^\r\n]*+)?\s" % (_GAP, _GAP, _GAP))
_BITMAP_HEADER = re.compile(rb"P[14]%b\d+%b" % (_GAP, _GAP))
_COMMENT = re.compile(rb"# ?([^\r\n]*)")
_PLAIN_KINDS = (b"P2", b"P3")
_COLOUR_KINDS = (b"P3", b"P6")


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read a Netpbm file, whose header gives the value of white."""
    content = path.read_bytes()
    header = _HEADER.match(content)
    if header is None:  # Bitmaps and floats have no such value, and Pillow reads them as they are.
        return replace(pillow.read(image, path), metadata=_comments(_BITMAP_HEADER.match(content)))
    max_value = int(header[1])
    n_channels = 3 if content.startswith(_COLOUR_KINDS) else 1
    n_samples = image.height * image.width * n_channels
    stored_type = _stored_type(max_value)
    if content.startswith(_PLAIN_KINDS):
        words = _COMMENT.sub(b"", content[header.end() :]).split()
        samples = np.array(words[:n_samples]).astype(np.uint32)
    else:
        samples = np.frombuffer(content, stored_type, n_samples, header.end())
    if samples.max() > max_value:
        raise ValueError(f"it has the value {samples.max()}, and its header says that white is {max_value}")
    pixels = samples.astype(stored_type.newbyteorder("=")).reshape(image.height, image.width, n_channels)
    return StoredImage(pixels, metadata=_comments(header), max_value=max_value)


def write(path: Path, stored_image: StoredImage) -> list[str]:
    """Write the binary kind of Netpbm file that suits the pixels, and name the metadata that is lost."""
    height, width, n_channels = stored_image.pixels.shape
    lines = [b"# " + line for line in stored_image.metadata.comment.splitlines()]
    lines.append(b"%d %d" % (width, height))
    if stored_image.pixels.dtype == bool:
        kind = b"P4"
        stored = np.packbits(~stored_image.samples, axis=1)  # A set bit is black.
    else:
        kind = {1: b"P5", 3: b"P6"}[n_channels]
        white = stored_image.white or 1
        lines.append(b"%d" % white)
        stored = stored_image.samples.astype(_stored_type(white))
    path.write_bytes(b"\n".join([kind, *lines, stored.tobytes()]))
    return stored_image.metadata.lost_in("PPM", ["comment"])


def _stored_type(max_value: int) -> np.dtype:
    return np.min_scalar_type(max_value).newbyteorder(">")


def _comments(header: re.Match[bytes] | None) -> Metadata:
    if header is None:
        return Metadata()
    return Metadata(comment=b"\n".join(_COMMENT.findall(header[0])))
