"""Text files, in the encodings and the compressions that people use."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, Literal

from debolt.runtime.errors import InputError

MAX_BYTES = 10**9  # Text is held in memory several times over while it is parsed.
COMPRESSIONS: dict[str, ModuleType] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
DECOMPRESSION_ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Encoding:
    """A text file's encoding. It is `marked` if the file starts with a byte-order mark."""

    name: str = "utf-8"
    marked: bool = False


def suffix_of(path: Path) -> str:
    """Return the extension that names a file's format, in lower case and without that of any compression."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def open_binary(path: Path, mode: Literal["rb", "wb"]) -> BinaryIO:
    """Open a file through the compression that its extension names, if it names one."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression is None:
        return path.open(mode)
    return compression.open(path, mode)


def read_text(path: Path) -> tuple[str, Encoding]:
    """Return a file's text, and the encoding in which to write it back."""
    from bs4.dammit import UnicodeDammit

    content = _read_bytes(path)
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = ""
    if content:
        text = decoded.unicode_markup or ""
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(f"{path} isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text, Encoding(decoded.original_encoding or "utf-8", content.startswith(_BYTE_ORDER_MARKS))


def write_text(path: Path, pieces: Iterable[str], encoding: Encoding) -> None:
    """Write text a piece at a time, compressed as the path's extension says."""
    with open_binary(path, "wb") as file:
        if encoding.marked:
            file.write("\ufeff".encode(encoding.name))
        for piece in pieces:
            file.write(piece.encode(encoding.name))


def _read_bytes(path: Path) -> bytes:
    too_large = f"{path} holds over {MAX_BYTES:,} bytes, the limit for text: use Parquet or .npy"
    if path.stat().st_size > MAX_BYTES:
        raise InputError(too_large)
    try:
        with open_binary(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except DECOMPRESSION_ERRORS as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if len(content) > MAX_BYTES:
        raise InputError(too_large)
    return content
