"""Tables in FITS files. One is written back by changing its cells' bytes, which leaves all else as it was."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.io.files import fits_files
from debolt.io.files.text import DECOMPRESSION_ERRORS, open_binary, suffix_of
from debolt.io.tables.astronomy import FITS_SUFFIXES, from_numpy, unused_integer
from debolt.io.tables.base import Edits, check_size
from debolt.io.tables.column import Reading, as_strings, is_string
from debolt.io.tables.metadata import ColumnMetadata, Omissions, TypedTable
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require
from debolt.runtime.messages import for_interface, option

if TYPE_CHECKING:
    from astropy.io import fits

_INTEGER_TYPES = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8"}
_FLOAT_TYPES = {"E": ">f4", "D": ">f8"}
_ASTROPY_NULL = 999_999  # It wraps round in a type that is too narrow for it.
_ASCII_NULL = "NULL"
_STORAGE_CARDS = ("TNULL", "TSCAL", "TZERO")
# Cards that describe this file's bytes, or that a column's own metadata has taken.
_LAYOUT_CARD = re.compile(
    r"XTENSION|BITPIX|NAXIS\d*|PCOUNT|GCOUNT|TFIELDS|THEAP|CHECKSUM|DATASUM|"
    r"T(TYPE|FORM|UNIT|NULL|SCAL|ZERO|DIM|BCOL|COMM)\d+|"
)
_COLUMN_CARD = re.compile(r"(T[A-Z]+)(\d+)")


@dataclass(frozen=True)
class _Field:
    """Where a column's cells lie in each row's bytes."""

    start: int
    width: int


@dataclass(frozen=True)
class _Comments:
    """A header's own comments, and what astropy stored among them about each column, by name."""

    lines: list[str]
    columns: dict[str, dict]


class FitsTable(TypedTable):
    """A binary or ASCII table in a FITS file. `part` names its extension, if the file has several tables."""

    def __init__(self, path: Path, part: str | None, reading: Reading) -> None:
        require("astropy", path)
        from astropy.io import fits

        self._path = path
        try:
            with fits_files.opened(path) as hdus:
                self._read(hdus, _find_table(path, hdus, part))
        except InputError:
            raise
        except (LookupError, OSError, TypeError, ValueError, fits.VerifyError, *DECOMPRESSION_ERRORS) as error:
            raise InputError(f"can't read {path}: {error}") from None
        names = [str(self._card("TTYPE", column, "")) for column in range(len(self._fields))]
        super().__init__(str(path), names, (len(self._rows), len(names)), reading)

    def unit(self, column: int) -> str:
        """Return a column's TUNIT card."""
        return str(self._card("TUNIT", column, ""))

    def column_metadata(self, column: int) -> ColumnMetadata:
        """Return what a column's cards say, and what astropy stored about it in comments."""
        entry = self._comments.columns.get(self.names[column], {})
        description = self._card("TCOMM", column, "") or entry.get("description", "")
        keywords = self._column_cards.get(column, {}) | dict(entry.get("meta", {}))
        return ColumnMetadata(self.unit(column), str(description), keywords=keywords)

    def keywords(self) -> dict[str, object]:
        """Return the cards of the table's header that are about neither its layout nor one column."""
        keywords: dict[str, object] = {}
        for keyword, value in self._header.items():
            is_plain_value = isinstance(value, str | int | float) and keyword not in ("COMMENT", "HISTORY")
            if is_plain_value and not _LAYOUT_CARD.fullmatch(keyword) and self._column_of_card(keyword) is None:
                keywords[keyword] = value
        if self._comments.lines:
            keywords["comments"] = self._comments.lines
        if "HISTORY" in self._header:
            keywords["HISTORY"] = list(self._header["HISTORY"])
        return keywords

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record the rest of the file, and the comments beside the header's values."""
        if self._other_hdus:
            losses.add("the file's other parts", *self._other_hdus)
        if any(card.comment and not _LAYOUT_CARD.fullmatch(card.keyword) for card in self._header.cards):
            losses.add("the comments on header cards")

    def writes(self, path: Path) -> bool:
        """Say whether `path` names FITS."""
        return suffix_of(path) in FITS_SUFFIXES

    def write(self, path: Path, edits: Edits) -> None:
        """Copy the file, with new bytes for the cells that changed."""
        with fits_files.opened(self._path) as hdus:
            file = hdus.fileinfo(0)["file"]
            file.seek(0)
            before = file.read(self._place["hdrLoc"])
            file.seek(self._place["datLoc"] + self._rows.size)
            heap = file.read(self._header.get("PCOUNT", 0))
            file.seek(self._place["datLoc"] + self._place["datSpan"])
            after = file.read()

        with warnings.catch_warnings(action="ignore"):
            header = self._header.copy()
            data = self._edited_rows(header, edits).tobytes() + heap
            padding = b"\0"
            if self._is_ascii:
                padding = b" "
            data += padding * (-len(data) % fits_files.BLOCK_BYTES)
            header_bytes = fits_files.with_checksums(header, data)
        with open_binary(path, "wb") as file:
            file.writelines([before, header_bytes, data, after])

    def _read(self, hdus: "fits.HDUList", index: int) -> None:
        from astropy.io import fits

        hdu = hdus[index]
        self._place = hdus.fileinfo(index)
        self._header = hdu.header.copy()
        self._is_ascii = isinstance(hdu, fits.TableHDU)
        self._other_hdus = _other_hdus(hdus, index)
        n_rows = self._header["NAXIS2"]
        check_size(self._path, n_rows, self._header["TFIELDS"])
        if not n_rows or not self._header["TFIELDS"]:
            raise InputError(f"{self._path} has no rows of data")

        file = self._place["file"]
        file.seek(self._place["datLoc"])
        content = file.read(n_rows * self._header["NAXIS1"])
        if len(content) < n_rows * self._header["NAXIS1"]:
            raise InputError(f"{self._path} is cut short: it doesn't hold the {n_rows:,} rows that its header gives")
        self._rows = np.frombuffer(content, np.uint8).reshape(n_rows, -1)

        self._fields = []
        self._arrays = []
        for column, definition in enumerate(hdu.columns):
            self._fields.append(self._field_of(hdu, column))
            values = np.asarray(hdu.data.field(column))
            if values.dtype.kind in "SU":
                values = np.char.rstrip(values)
            elif values.dtype.kind in "iuf":
                values = values.astype(values.dtype.newbyteorder("="))  # Gathered once, out of the rows.
            if values.shape[1:] == (1,):
                values = values[:, 0]
            self._arrays.append(from_numpy(values, self._missing_mask(column, definition, values)))

    def _field_of(self, hdu: "fits.BinTableHDU", column: int) -> _Field:
        if self._is_ascii:
            return _Field(self._header[f"TBCOL{column + 1}"] - 1, hdu.columns[column].format.width)
        dtype = hdu.columns.dtype
        field_type, start = dtype.fields[dtype.names[column]][:2]
        return _Field(start, field_type.itemsize)

    def _missing_mask(self, column: int, definition: "fits.Column", values: Array) -> Array | bool:
        """Find missing values in the stored bytes, since TNULL is compared before any scaling."""
        null = self._card("TNULL", column)
        if self._is_ascii:
            cells = self._cell_bytes(column)
            texts = np.char.strip(cells.view(f"S{cells.shape[1]}")[:, 0])
            return (texts == b"") | (texts == str(null or "").strip().encode())
        letter = definition.format.format
        if letter in _INTEGER_TYPES and isinstance(null, int):
            mask = (self._cell_bytes(column).view(_INTEGER_TYPES[letter]) == null).reshape(values.shape)
            # Against the standard, astropy gives its own mark after the offset that makes a column unsigned.
            if values.dtype.kind == "u" and null == _ASTROPY_NULL % 256**values.itemsize and not mask.any():
                return values == null
            return mask
        if letter == "L":
            return (self._cell_bytes(column) == 0).reshape(values.shape)
        if letter in _FLOAT_TYPES:
            return np.isnan(values)
        return False

    def _edited_rows(self, header: "fits.Header", edits: Edits) -> Array:
        """Return the rows' bytes with new values, and update the header for any column that had to grow."""
        pieces = []
        done = 0
        for column in sorted(edits, key=lambda column: self._fields[column].start):
            field = self._fields[column]
            cells = self._encoded(header, column, edits[column])
            pieces += [self._rows[:, done : field.start], cells]
            done = field.start + field.width
            growth = cells.shape[1] - field.width
            if not growth:
                continue
            moved = ["NAXIS1", "THEAP"]
            moved += [f"TBCOL{index + 1}" for index, other in enumerate(self._fields) if other.start > field.start]
            for keyword in moved:
                if keyword == "THEAP" and keyword in header:
                    header[keyword] += growth * self.rows
                elif keyword in header:
                    header[keyword] += growth
        return np.hstack([*pieces, self._rows[:, done:]])

    def _encoded(self, header: "fits.Header", column: int, array: pa.Array) -> Array:
        """Return a column's new bytes, in its stored form if that holds the values."""
        number = column + 1
        width = self._fields[column].width
        if is_string(array):
            characters = _text_bytes(as_strings(array).to_pylist(), width)
            if characters.shape[1] > width:
                _set_form(header, number, self._text_form(characters.shape[1]))
            return characters
        if self._is_ascii:
            return self._ascii_numbers(header, column, array)

        letter = re.sub(r"^\s*\d*", "", str(self._card("TFORM", column)))[0]
        cells = None
        if array.type == self._arrays[column].type or array.null_count == len(array):
            cells = self._in_stored_form(header, column, letter, array)
        if cells is None:
            letter = "D"
            if pa.types.is_integer(array.type) and not array.null_count:
                letter = "K"
            _set_form(header, number, letter)
            numbers = array.to_numpy(zero_copy_only=False)
            if pa.types.is_boolean(array.type):
                numbers = array.cast(pa.int8()).to_numpy(zero_copy_only=False)
            cells = numbers.astype((_INTEGER_TYPES | _FLOAT_TYPES)[letter])
        return cells.view(np.uint8).reshape(self.rows, -1)

    def _in_stored_form(self, header: "fits.Header", column: int, letter: str, array: pa.Array) -> Array | None:
        """Return the values as the column stores them, or None if it can't."""
        missing_mask = np.asarray(array.is_null(nan_is_null=True))
        scale = self._header.get(f"TSCAL{column + 1}", 1)
        zero = self._header.get(f"TZERO{column + 1}", 0)
        if letter == "L":
            is_true = np.asarray(array.cast(pa.bool_()).fill_null(False))
            return np.select([missing_mask, is_true], [0, ord("T")], ord("F")).astype(np.uint8)
        if letter in _FLOAT_TYPES and scale == 1 and zero == 0:
            return array.to_numpy(zero_copy_only=False).astype(_FLOAT_TYPES[letter])
        if letter not in _INTEGER_TYPES:
            return None

        integers = _unscaled(array.filter(pa.array(~missing_mask)), scale, zero, np.dtype(_INTEGER_TYPES[letter]))
        null = self._card("TNULL", column)
        if integers is None or (null is not None and null in integers):
            return None
        cells = np.zeros(self.rows, integers.dtype)
        cells[~missing_mask] = integers
        if missing_mask.any():
            if null is None:
                null = unused_integer(integers)
            if null is None:
                return None
            header[f"TNULL{column + 1}"] = null
            cells[missing_mask] = null
        return cells

    def _ascii_numbers(self, header: "fits.Header", column: int, array: pa.Array) -> Array:
        """Spell numbers in full. Each has a decimal point, so the number of decimals in TFORM isn't applied."""
        texts = [_ascii_text(value) for value in array.to_pylist()]
        width = max(self._fields[column].width, *map(len, texts))
        if pa.types.is_floating(array.type):
            _set_form(header, column + 1, f"D{width}.{max(width - 7, 0)}")  # Sign, digit, point and exponent take 7.
        else:
            _set_form(header, column + 1, f"I{width}")
        if _ASCII_NULL in texts:
            header[f"TNULL{column + 1}"] = _ASCII_NULL
        for row, text in enumerate(texts):
            if text != _ASCII_NULL:  # That mark is compared from the left.
                texts[row] = text.rjust(width)
        return _text_bytes(texts, width)

    def _text_form(self, width: int) -> str:
        if self._is_ascii:
            return f"A{width}"
        return f"{width}A"

    def _card(self, prefix: str, column: int, default: str | None = None) -> float | str | None:
        return self._header.get(f"{prefix}{column + 1}", default)

    def _cell_bytes(self, column: int) -> Array:
        field = self._fields[column]
        return np.ascontiguousarray(self._rows[:, field.start : field.start + field.width])

    def _column_of_card(self, keyword: str) -> int | None:
        match = _COLUMN_CARD.fullmatch(keyword)
        if match and 1 <= int(match[2]) <= len(self._fields):
            return int(match[2]) - 1
        return None

    @cached_property
    def _column_cards(self) -> dict[int, dict[str, object]]:
        """Each column's cards, such as those of its coordinate system, without their numbers."""
        cards: dict[int, dict[str, object]] = {}
        for keyword, value in self._header.items():
            column = self._column_of_card(keyword)
            if column is not None and not _LAYOUT_CARD.fullmatch(keyword):
                cards.setdefault(column, {})[keyword.rstrip("0123456789")] = value
        return cards

    @cached_property
    def _comments(self) -> _Comments:
        from astropy.table.meta import YamlParseError, get_header_from_yaml

        comments = list(self._header.get("COMMENT", []))
        with suppress(KeyError, ValueError, YamlParseError):
            start = comments.index("--BEGIN-ASTROPY-SERIALIZED-COLUMNS--")
            end = comments.index("--END-ASTROPY-SERIALIZED-COLUMNS--")
            # A backslash in the card's last place continues its line.
            document = re.sub(r"(?m)^(.{70})\\\n", r"\1", "\n".join(comments[start + 1 : end]))
            entries = get_header_from_yaml(document.splitlines())["datatype"]
            return _Comments(comments[:start] + comments[end + 1 :], {entry["name"]: entry for entry in entries})
        return _Comments(comments, {})

    def _array(self, column: int) -> pa.Array:
        return self._arrays[column]


def _find_table(path: Path, hdus: "fits.HDUList", part: str | None) -> int:
    tables = fits_files.table_names(hdus)
    has_images = bool(fits_files.image_names(hdus))
    if has_images and not tables:
        raise InputError(f"{path} holds images and no table: give it to a Denoiser")
    chosen = list(tables) if part is None else fits_files.named(tables, part)
    if has_images and part is None:
        remedy = for_interface(f"give {option('image')}, or name one", "name one")
        progress.note(f"{path} holds images too. To denoise those, {remedy} as in {path.name}:NAME.")
    if len(chosen) != 1:
        listed = ", ".join(name or str(index) for index, name in tables.items()) or "none"
        raise InputError(f"{path} has these tables: {listed}. Name one, as in {path.name}:NAME.")
    return chosen[0]


def _other_hdus(hdus: "fits.HDUList", table_index: int) -> list[str]:
    """Name the other HDUs, but for a primary one that has only the cards that every file needs."""
    names = []
    for index, hdu in enumerate(hdus):
        is_bare = set(hdu.header) <= {"SIMPLE", "BITPIX", "NAXIS", "EXTEND", "CHECKSUM", "DATASUM"}
        if index != table_index and not is_bare:
            names.append(hdu.name or str(index))
    return names


def _unscaled(array: pa.Array, scale: float, zero: float, dtype: np.dtype) -> Array | None:
    """Return the integers that TSCAL and TZERO turn into exactly these values, or None if there are none."""
    values = array.to_numpy(zero_copy_only=False)
    if pa.types.is_integer(array.type):
        # Python's integers, since the offset of an unsigned 64-bit column fits no type that its values do.
        integers = values
        if zero:
            integers = values.astype(object) - int(zero)
    else:
        integers = np.rint((values - zero) / scale)
        if not np.array_equal(integers * scale + zero, values):
            return None
    limits = np.iinfo(dtype)
    if len(integers) and (integers.min() < limits.min or integers.max() > limits.max):
        return None
    return integers.astype(dtype)


def _ascii_text(value: float | None) -> str:
    if value is None or value != value:
        return _ASCII_NULL
    if isinstance(value, float):
        return np.format_float_scientific(value, trim="0").upper()
    return str(int(value))


def _text_bytes(texts: list[str], least_width: int) -> Array:
    encoded = [text.encode() for text in texts]
    width = max(least_width, *map(len, encoded))
    padded = b"".join(text.ljust(width) for text in encoded)
    return np.frombuffer(padded, np.uint8).reshape(len(texts), width)


def _set_form(header: "fits.Header", number: int, form: str) -> None:
    """Give a column a plain new type, and remove the cards that were about the old one."""
    header[f"TFORM{number}"] = form
    for prefix in (*_STORAGE_CARDS, "TDIM"):
        header.remove(f"{prefix}{number}", ignore_missing=True)
    display = str(header.get(f"TDISP{number}", ""))
    if form.startswith("D") and not display.startswith(("F", "E", "G", "D")):
        header.remove(f"TDISP{number}", ignore_missing=True)
