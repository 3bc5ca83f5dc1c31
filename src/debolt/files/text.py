"""Text files, in the encodings and the compressions that people use."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from debolt.errors import InputError

MOST_BYTES = 10**9
COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


@dataclass(frozen=True)
class Encoding:
    """marked: whether the file starts with a byte-order mark."""

    name: str = "utf-8"
    marked: bool = False


def suffix_of(path: Path) -> str:
    """In lower case, and under any compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def read_text(path: Path) -> tuple[str, Encoding]:
    from bs4.dammit import UnicodeDammit

    try:
        with _opened(path, "rb") as file:
            content = b"" if path.stat().st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if max(len(content), path.stat().st_size) > MOST_BYTES:
        raise InputError(f"{path} holds over {MOST_BYTES:,} bytes, the limit for text: use Parquet or .npy")
    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    if "\0" in (text := found.unicode_markup or "") or (text and found.contains_replacement_characters):
        raise InputError(f"{path} isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    marked = content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return text * bool(content), Encoding(found.original_encoding or "utf-8", marked)


def write_text(path: Path, pieces: Iterable[str], encoding: Encoding) -> None:
    with _opened(path, "wb") as file:
        file.write("\ufeff".encode(encoding.name) if encoding.marked else b"")
        file.writelines(piece.encode(encoding.name) for piece in pieces)


def _opened(path: Path, mode: str) -> Any:
    compression = COMPRESSIONS.get(path.suffix.lower())
    return compression.open(path, mode) if compression else path.open(mode)
