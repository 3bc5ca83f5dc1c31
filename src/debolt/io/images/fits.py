"""Images in FITS files. A file is written back as a copy, with new bytes only for the arrays that were denoised."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from debolt.io.files import fits_files
from debolt.io.files.text import open_binary
from debolt.io.images.scaling import ScaledArray
from debolt.io.images.stored_image import StoredImage, check_size
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require
from debolt.runtime.messages import join_names

if TYPE_CHECKING:
    from astropy.io import fits

NAME = "FITS"
SUFFIXES = (".fits", ".fit", ".fts", ".fz")

# What pipelines call the measurements themselves, and the arrays and the tables that only describe those.
_SCIENCE = re.compile(r"(.*[._ -])?(SCI|SCIENCE|FLUX|DATA|IMAGE)([._ -]?\d+)?")
_ANCILLARY = re.compile(
    r"""
    (.*[._ -])?  # any words before it
    (
        ERR(OR)?S? | UNC(ERT(AINTY)?)? | SIG(MA)? | STD(D?EV)? | STAT | RMS | NOISE | I?VAR(IANCE)?  # uncertainty
        | WHT | WEIGHTS? | EXP(OSURE|TIME)? | SAMP | TIME | CTX | CON(TEXT)?  # coverage
        | DQ | QUAL(ITY)? | FLAGS? | MASK | BPM  # bad pixels
        | AREA | PSF | WAVE(LENGTH)? | APERTURE | WCSDVARR | D2IMARR  # calibration
    )
    (MAP | IMG | IMAGE)?
    ([._ \d-].*)?  # The word must end here, or SIG would match SIGNAL.
    """,
    re.VERBOSE,
)
_BOOKKEEPING_TABLE = re.compile(r"ASDF|HDRLET|HDRTAB|WCSCORR|WCS-TAB|INT_TIMES")
# These would be untrue of an array that is turned into floats.
_STORAGE_CARDS = ("BSCALE", "BZERO", "BLANK", "ZBLANK", "DATAMIN", "DATAMAX")
# These are about the compressed bytes, or are checksums of the input's pixels.
_COMPRESSION_CARD = re.compile(
    r"NAXIS[12]|PCOUNT|TFIELDS|THEAP|(TTYPE|TFORM|ZTILE|ZNAME|ZVAL)\d+|"
    r"ZBITPIX|ZCMPTYPE|ZQUANTIZ|ZDITHER0|ZSCALE|ZZERO|ZHECKSUM|ZDATASUM"
)
_EXACT_FOR_FLOATS = ("GZIP_1", "GZIP_2", "NOCOMPRESS")
_QUANTISATIONS = {"NO_DITHER": -1, "SUBTRACTIVE_DITHER_1": 1, "SUBTRACTIVE_DITHER_2": 2}  # astropy's numbers


def holds_images(path: Path, part: str | None, despite_tables: bool) -> bool:
    """Tell whether a file, or the part of it that is named, is to be read as images and not as a table."""
    require("astropy", path)
    with fits_files.opened(path) as hdus:
        tables = fits_files.table_names(hdus)
        has_images = bool(fits_files.image_names(hdus))
    if part is not None:
        return has_images and not fits_files.named(tables, part)
    if despite_tables:
        return has_images
    if not has_images:
        return not tables
    return all(map(_BOOKKEEPING_TABLE.fullmatch, tables.values()))


def read(path: Path, part: str | None) -> dict[Path, StoredImage]:
    """Read the science images, or those that `part` names."""
    require("astropy", path)
    images = {}
    with fits_files.opened(path) as hdus:
        chosen = _choose(path, fits_files.image_names(hdus), part)
        for index in chosen:
            check_size(path, int(np.prod(hdus[index].shape)))
            name = path if len(chosen) == 1 else Path(f"{path}:{index}")
            images[name] = _scaled_array(hdus[index]).as_image(path, index, "the FITS header")
    return images


def write(path: Path, original: Path, values: dict[int, Array], as_floats: bool) -> bool:
    """Copy a file with new values in the HDUs at these positions. It tells whether any was turned into floats."""
    has_new_type = False
    with fits_files.opened(original) as hdus, open_binary(original, "rb") as source, open_binary(path, "wb") as file:
        for index, new_values in sorted(values.items()):
            place = hdus[index].fileinfo()
            file.write(source.read(place["hdrLoc"] - source.tell()))
            stored_header = _parse_header(source.read(place["datLoc"] - place["hdrLoc"]))
            source.seek(place["datLoc"] + place["datSpan"])

            array = _scaled_array(hdus[index])
            stored = None if as_floats else array.restored(new_values)
            if stored is None:
                stored = array.as_floats(new_values)
                has_new_type = True
                for keyword in _STORAGE_CARDS:
                    stored_header.remove(keyword, ignore_missing=True)
            if stored_header.get("ZIMAGE"):
                file.write(_compressed_hdu(stored_header, stored))
            else:
                file.write(_plain_hdu(stored_header, stored))
        file.write(source.read())
    return has_new_type


def _choose(path: Path, names: dict[int, str], part: str | None) -> list[int]:
    if not names:
        raise InputError(f"{path} holds no table, and no image with two or more axes")
    chosen = _science(names) if part is None else fits_files.named(names, part)
    if not chosen:
        raise InputError(f"{path} has these images: {_listed(names)}. Name one, as in {path.name}:{min(names)}.")
    others = {index: name for index, name in names.items() if index not in chosen}
    if others and part is None:
        science = {index: names[index] for index in chosen}
        progress.note(f"The science images in {path} are taken to be {_listed(science)}, and not {_listed(others)}.")
    return chosen


def _science(names: dict[int, str]) -> list[int]:
    """Give the arrays that are named as science data, or else the primary one, or else all that may be."""
    candidates = [index for index, name in names.items() if not _ANCILLARY.fullmatch(name.upper())]
    science = [index for index in candidates if _SCIENCE.fullmatch(names[index].upper())]
    if science:
        return science
    if 0 in candidates:
        return [0]
    return candidates


def _listed(names: dict[int, str]) -> str:
    return join_names([f"{index} ({name or 'no name'})" for index, name in names.items()])


def _scaled_array(hdu: "fits.ImageHDU") -> ScaledArray:
    header = hdu.header.copy()
    blank = header.get("BLANK")
    if header["BITPIX"] < 0 or not isinstance(blank, int):
        blank = None
    return ScaledArray(hdu.data, header.get("BSCALE", 1), header.get("BZERO", 0), blank)


def _parse_header(header_bytes: bytes) -> "fits.Header":
    from astropy.io import fits

    return fits.Header.fromstring(re.sub(rb"[^ -~]", b"?", header_bytes))  # The standard allows only these.


def _plain_hdu(header: "fits.Header", stored: Array) -> bytes:
    if stored.dtype.kind == "f":
        header["BITPIX"] = -8 * stored.itemsize
    data = stored.astype(stored.dtype.newbyteorder(">")).tobytes()
    data += bytes(-len(data) % fits_files.BLOCK_BYTES)
    return fits_files.with_checksums(header, data) + data


def _compressed_hdu(header: "fits.Header", stored: Array) -> bytes:
    """Give the table that holds a compressed array. Its header changes only in the cards about the compression."""
    from astropy.io import fits

    options = _compression_options(header, stored)
    if options["compression_type"] == "PLIO_1":
        stored = stored.clip(0)  # It holds no negative number.
    buffer = io.BytesIO()
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(stored, **options)]).writeto(buffer)
    buffer.seek(fits_files.BLOCK_BYTES)
    new_header = fits.Header.fromfile(buffer)
    data = buffer.read()

    for keyword in set(header) - set(new_header):
        if _COMPRESSION_CARD.fullmatch(keyword):
            header.remove(keyword, remove_all=True)
    for keyword, value in new_header.items():
        if _COMPRESSION_CARD.fullmatch(keyword) or keyword == "ZBLANK":
            header[keyword] = value
    return fits_files.with_checksums(header, data) + data


def _compression_options(header: "fits.Header", stored: Array) -> dict[str, object]:
    """Give the tiles and the method that a compressed array had. Floats are quantised only if they were before."""
    tile_shape = [header.get("ZTILE1", stored.shape[-1])]
    for axis in range(2, stored.ndim + 1):
        tile_shape.insert(0, header.get(f"ZTILE{axis}", 1))
    method = header["ZCMPTYPE"].replace("RICE_ONE", "RICE_1")
    options = {"compression_type": method, "tile_shape": tuple(tile_shape)}
    if stored.dtype.kind != "f":
        return options
    was_quantised = header["ZBITPIX"] < 0 and ("ZSCALE" in header or "ZSCALE" in header.values())
    if was_quantised:
        quantisation = _QUANTISATIONS.get(header.get("ZQUANTIZ"), _QUANTISATIONS["NO_DITHER"])
        return options | {"quantize_method": quantisation, "dither_seed": header.get("ZDITHER0") or 1}
    if method not in _EXACT_FOR_FLOATS:
        options["compression_type"] = "GZIP_2"
    return options | {"quantize_level": 0}
