"""PNG, in every depth, with its ancillary chunks copied."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from debolt.io.images import pillow
from debolt.io.images.metadata import Block, Metadata
from debolt.io.images.stored_image import StoredImage

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BIT_DEPTH = 8  # Positions in the IHDR chunk.
_COLOUR_TYPE = 9
_GREY = 0
_PALETTE = 3
_METRES_PER_INCH = 0.0254
_MAX_DPI = (2**31 - 1) * _METRES_PER_INCH

# Chunks that store the pixels or describe their storage, and those that have fields of their own in `Metadata`.
_STORAGE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"hIST", b"sBIT", b"iDOT", b"acTL", b"fcTL", b"fdAT")
_PARSED_CHUNKS = (b"iCCP", b"eXIf", b"cICP")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEY = "XML:com.adobe.xmp"
_RAW_EXIF_KEYS = ("Raw profile type exif", "Raw profile type APP1")  # ImageMagick's, from before PNG had eXIf
_RAW_XMP_KEY = "Raw profile type xmp"
_PARSED_TEXTS = (_XMP_KEY, _RAW_XMP_KEY, "Comment", "exif", *_RAW_EXIF_KEYS)

# The standard chunks that stay true of new pixels. Of the others, a chunk's name says whether it is safe to copy.
_CHUNK_NAMES = {
    b"gAMA": "the gamma",
    b"cHRM": "the chromaticities",
    b"sRGB": "the sRGB rendering intent",
    b"mDCV": "the mastering display",
    b"cLLI": "the light levels",
    b"bKGD": "the background colour",
    b"pHYs": "the pixels' aspect ratio",
    b"sCAL": "the physical scale",
    b"pCAL": "the calibration",
    b"sPLT": "the suggested palette",
    b"sTER": "the stereo layout",
    b"tIME": "the modification time",
}


def read(image: Image.Image, path: Path) -> StoredImage:
    """Read a PNG in its own depth."""
    content = path.read_bytes()
    chunks = list(_chunks(content))
    header = chunks[0][1]
    bits = header[_BIT_DEPTH]
    max_value = None
    if bits == 16:  # Pillow would keep only 8 bits of colour.
        import imagecodecs

        samples = imagecodecs.png_decode(content)
    else:
        samples = pillow.read_samples(image)
    if bits in (2, 4) and header[_COLOUR_TYPE] == _GREY and samples.ndim == 2:
        max_value = 2**bits - 1
        samples = samples // (255 // max_value)
    stored_image = StoredImage.from_samples(samples, _read_metadata(image), max_value)
    return replace(stored_image, metadata=_with_chunks(stored_image, chunks))


def write(path: Path, stored_image: StoredImage) -> list[str]:
    """Write a PNG, and name the metadata that is lost."""
    header, *pixel_chunks = _encode(stored_image)
    with path.open("wb") as file:
        file.write(_SIGNATURE)
        for kind, data in [header, *_metadata_chunks(stored_image.metadata), *pixel_chunks]:
            file.write(struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data)))
    return stored_image.metadata.lost_in("PNG", ["exif", "icc_profile", "cicp", "dpi", "xmp", "comment"])


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = len(_SIGNATURE)
    while start + 12 <= len(content):
        size, kind = struct.unpack_from(">I4s", content, start)
        yield kind, content[start + 8 : start + 8 + size]
        if kind == b"IEND":
            return
        start += size + 12


def _read_metadata(image: Image.Image) -> Metadata:
    texts = getattr(image, "text", {})  # Asking for these reads the chunks that follow the pixels too.
    metadata = replace(pillow.read_metadata(image), comment=texts.get("Comment", "").encode())
    for key in _RAW_EXIF_KEYS:
        if key in texts and not metadata.exif.tags:
            metadata = metadata.with_exif_block(_raw_profile(texts[key]))
    if _RAW_XMP_KEY in texts and not metadata.xmp:
        metadata = metadata.with_xmp(_raw_profile(texts[_RAW_XMP_KEY]))
    return metadata


def _raw_profile(text: str) -> bytes:
    """Decode the hexadecimal digits that follow a profile's name and its length."""
    digits = "".join(text.split()[2:])
    return bytes.fromhex("".join(re.findall("[0-9a-fA-F]{2}", digits)))


def _with_chunks(stored_image: StoredImage, chunks: list[tuple[bytes, bytes]]) -> Metadata:
    """Add every chunk that isn't about the pixels' storage, and that the metadata doesn't have already."""
    metadata = stored_image.metadata
    blocks = []
    for kind, data in chunks:
        name = _CHUNK_NAMES.get(kind, f"the chunk {kind.decode('latin-1')}")
        is_parsed = kind in _PARSED_CHUNKS or (kind == b"pHYs" and metadata.dpi is not None)
        if kind in _TEXT_CHUNKS:
            key = data.partition(b"\0")[0].decode("latin-1")
            name = f"the text {key!r}"
            is_parsed = key in _PARSED_TEXTS
        elif kind == b"cICP":
            metadata = replace(metadata, cicp=(data[0], data[1]))
        elif kind == b"bKGD":
            data = _background(data, dict(chunks), stored_image)
        if is_parsed or kind in _STORAGE_CHUNKS:
            continue
        if kind in _CHUNK_NAMES or kind[3:].islower():
            blocks.append(Block("PNG", kind, data, name))
        else:
            metadata = metadata.leaving_behind(name)
    return replace(metadata, blocks=tuple(blocks))


def _background(data: bytes, chunks: dict[bytes, bytes], stored_image: StoredImage) -> bytes:
    """Spell the background colour as the pixels now are, since a palette has become grey levels or colours."""
    header = chunks[b"IHDR"]
    if header[_COLOUR_TYPE] == _PALETTE:
        colour = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8, 3, 3 * data[0]).astype(int)
    else:
        colour = np.frombuffer(data, ">u2").astype(int) * (stored_image.white or 1) // (2 ** header[_BIT_DEPTH] - 1)
    return np.resize(colour, stored_image.pixels.shape[-1]).astype(">u2").tobytes()


def _encode(stored_image: StoredImage) -> list[tuple[bytes, bytes]]:
    """Return the chunks that hold the pixels, of which the first is the header."""
    if stored_image.bits == 16:
        import imagecodecs

        return list(_chunks(bytes(imagecodecs.png_encode(stored_image.samples))))
    buffer = io.BytesIO()
    image = pillow.to_image(stored_image)
    if stored_image.bits in (1, 8):
        image.save(buffer, "PNG")
        return list(_chunks(buffer.getvalue()))
    # Pillow packs 2 or 4 bits only as a palette's indices, which are stored just as grey levels are.
    image.putpalette(bytes(3 * 2**stored_image.bits))
    image.save(buffer, "PNG", bits=stored_image.bits)
    (_, header), *others = _chunks(buffer.getvalue())
    header = header[:_COLOUR_TYPE] + bytes([_GREY]) + header[_COLOUR_TYPE + 1 :]
    return [(b"IHDR", header), *(chunk for chunk in others if chunk[0] != b"PLTE")]


def _metadata_chunks(metadata: Metadata) -> list[tuple[bytes, bytes]]:
    chunks = []
    if metadata.cicp is not None:
        chunks.append((b"cICP", bytes([*metadata.cicp, 0, 1])))  # The last two mean RGB, in its full range.
    if metadata.icc_profile:
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(metadata.icc_profile)))
    has_finer_pixels = metadata.dpi is not None and max(metadata.dpi) > _MAX_DPI
    if metadata.dpi is not None and not has_finer_pixels:
        pixels_per_metre = [round(dpi / _METRES_PER_INCH) for dpi in metadata.dpi]
        chunks.append((b"pHYs", struct.pack(">IIB", *pixels_per_metre, 1)))
    exif = metadata.exif_block(with_resolution=has_finer_pixels)
    if exif:
        chunks.append((b"eXIf", exif))
    if metadata.xmp:
        chunks.append(_text_chunk(_XMP_KEY, metadata.xmp))
    if metadata.comment:
        chunks.append(_text_chunk("Comment", metadata.comment))
    return chunks + [(block.kind, block.data) for block in metadata.blocks_of("PNG")]


def _text_chunk(key: str, text: bytes) -> tuple[bytes, bytes]:
    """Store UTF-8 as such, and any other bytes in the chunk that is for Latin-1."""
    try:
        text.decode()
    except UnicodeDecodeError:
        return b"tEXt", key.encode() + b"\0" + text
    return b"iTXt", key.encode() + bytes(5) + text
