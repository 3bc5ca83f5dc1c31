"""What FITS tables and FITS images share: opening a file, telling which it holds, and checksums."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from debolt.io.files.text import open_binary

if TYPE_CHECKING:
    from astropy.io import fits

BLOCK_BYTES = 2880  # Every header and every data section fills whole blocks.


@contextmanager
def opened(path: Path) -> "Iterator[fits.HDUList]":
    """Open a file, with its images' values as they are stored."""
    from astropy.io import fits

    with warnings.catch_warnings(action="ignore"), open_binary(path, "rb") as file:
        yield fits.open(file, memmap=False, character_as_bytes=True, do_not_scale_image_data=True)


def table_names(hdus: "fits.HDUList") -> dict[int, str]:
    """Give the name of each table, by its position."""
    from astropy.io import fits

    names = {}
    for index, hdu in enumerate(hdus):
        # A compressed image is stored as a table.
        if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not isinstance(hdu, fits.CompImageHDU):
            names[index] = hdu.name
    return names


def image_names(hdus: "fits.HDUList") -> dict[int, str]:
    """Give the name of each array that has two or more long axes, by its position."""
    from astropy.io import fits

    names = {}
    for index, hdu in enumerate(hdus):
        is_array = isinstance(hdu, fits.PrimaryHDU | fits.ImageHDU | fits.CompImageHDU)
        if is_array and all(hdu.shape) and sum(size > 1 for size in hdu.shape) >= 2:
            names[index] = hdu.name
    return names


def named(names: dict[int, str], part: str) -> list[int]:
    """Give the positions that a user's name or number stands for."""
    return [index for index, name in names.items() if part.upper() in (str(index), name.upper())]


def with_checksums(header: "fits.Header", data: bytes) -> bytes:
    """Return a header's bytes, with any checksums that it has made true for this data."""
    from astropy.io import fits

    header_bytes = header.tostring().encode("ascii")
    if "CHECKSUM" not in header and "DATASUM" not in header:
        return header_bytes
    file_bytes = header_bytes + data
    if "XTENSION" in header:
        file_bytes = fits.PrimaryHDU().header.tostring().encode("ascii") + file_bytes
    with fits.open(io.BytesIO(file_bytes), do_not_scale_image_data=True, disable_image_compression=True) as hdus:
        hdu = hdus[-1]
        hdu.add_datasum(when=_comment_of(header, "DATASUM"))
        if "CHECKSUM" in header:
            hdu.add_checksum(when=_comment_of(header, "CHECKSUM"), override_datasum=True)
        return hdu.header.tostring().encode("ascii")


def _comment_of(header: "fits.Header", keyword: str) -> str:
    if keyword in header:
        return header.comments[keyword]
    return ""
