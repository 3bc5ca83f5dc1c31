"""The nested boxes of which AVIF and JPEG 2000 files are made."""

import struct
from collections.abc import Iterable

Box = tuple[bytes, bytes]  # A kind, of four letters, and a payload.


def unpack(content: bytes) -> list[Box]:
    """Split bytes into the boxes that they hold, without looking inside those."""
    boxes = []
    start = 0
    while start + 8 <= len(content):
        size, kind = struct.unpack_from(">I4s", content, start)
        header_size = 8
        if size == 1:  # The true size follows, in 64 bits.
            size = int.from_bytes(content[start + 8 : start + 16])
            header_size = 16
        if size < header_size:  # Zero means that the box runs to the end.
            size = len(content) - start
        boxes.append((kind, content[start + header_size : start + size]))
        start += size
    return boxes


def pack(boxes: Iterable[Box]) -> bytes:
    """Undo `unpack`."""
    return b"".join(struct.pack(">I4s", len(payload) + 8, kind) + payload for kind, payload in boxes)
