"""astropy's tables, in memory and as ECSV, and new FITS files made from them."""

import io
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.files.text import Encoding, open_binary, read_text, suffix_of, write_text
from debolt.io.tables.base import BinaryColumns, Edits, check_size
from debolt.io.tables.casts import has_spaces, substitute
from debolt.io.tables.column import Reading, is_string
from debolt.io.tables.metadata import ColumnMetadata, Contents, Omissions, TypedTable
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require

if TYPE_CHECKING:
    import astropy.table

FITS_SUFFIXES = (".fits", ".fit")
SUFFIXES = (*FITS_SUFFIXES, ".ecsv")

_FITS_VECTOR_TYPES = ("u1", "i2", "i4", "i8", "f4", "f8")
_MAX_FITS_COLUMNS = 999  # A keyword such as TTYPE999 has room for three digits.


class AstropyTable(TypedTable):
    """An astropy table, which came from `path` if that is given. `delimiter` parts an ECSV file's cells."""

    def __init__(
        self, table: "astropy.table.Table", reading: Reading, path: Path | None = None, delimiter: str = " "
    ) -> None:
        self._table = table
        self._delimiter = delimiter
        source = str(path or "the table")
        if not len(table):
            raise InputError(f"{source} has no rows of data")
        super().__init__(source, table.colnames, (len(table), len(table.colnames)), reading)

    def column_metadata(self, column: int) -> ColumnMetadata:
        """Return a column's unit, description and `meta`."""
        info = self._table.columns[column].info
        unit = getattr(self._table.columns[column], "unit", None)
        if unit is None:
            unit = ""
        return ColumnMetadata(str(unit), info.description or "", keywords=dict(info.meta or {}))

    def keywords(self) -> dict[str, object]:
        """Return the table's `meta`."""
        return dict(self._table.meta)

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record the columns of objects, such as times and coordinates, which are written as text."""
        for column in self._table.itercols():
            if not isinstance(column, np.ndarray):
                losses.add("types, where values are written as text", column.info.name)

    def with_values(
        self, columns: list[int], values: list[Array], bits: BinaryColumns, same_quantity: bool
    ) -> "astropy.table.Table":
        """Return a copy of the table with new values in these columns."""
        return self.edited(self.edits(columns, values, bits, same_quantity, for_people=False))

    def edited(self, edits: Edits) -> "astropy.table.Table":
        """Return a copy of the table with new values."""
        from astropy.table import Column

        table = self._table.copy()
        for column, array in edits.items():
            old = table.columns[column]
            new = _new_column(array)
            new.unit = old.unit
            new.description = old.info.description
            new.meta = old.info.meta
            if new.dtype.kind == old.dtype.kind:
                new.format = old.info.format
            if not isinstance(old, Column) and not array.null_count:
                new = type(old)(new.data, old.unit)
                new.info = old.info
            table.replace_column(old.info.name, new)
        return table

    def writes(self, path: Path) -> bool:
        """Say whether `path` names ECSV or FITS."""
        return suffix_of(path) in SUFFIXES

    def write(self, path: Path, edits: Edits) -> None:
        """Write the table with new values."""
        losses = Omissions()
        _write_table(path, self.edited(edits), losses, self._delimiter)
        losses.report(path)

    def _array(self, column: int) -> pa.Array:
        values = self._table.columns[column]
        if not isinstance(values, np.ndarray):
            return pa.array([str(cell) for cell in values], pa.string())
        return from_numpy(np.asarray(values), getattr(values, "mask", False))

    def why_not_data(self, column: int) -> str | None:
        """Pass times, coordinates and other objects through."""
        if not isinstance(self._table.columns[column], np.ndarray):
            return "neither numbers nor text"
        return super().why_not_data(column)


def is_table(X: object) -> bool:
    """Say whether `X` is an astropy table, without importing astropy."""
    return hasattr(X, "colnames") and hasattr(X, "meta")


def read_ecsv(path: Path, reading: Reading) -> AstropyTable:
    """Read an ECSV file, which may be compressed."""
    require("astropy", path)
    from astropy.table import Table

    text, _ = read_text(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            table = Table.read(re.split(r"\r\n|\r|\n", text), format="ascii.ecsv")
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"can't read {path}: {error}") from None
    check_size(path, len(table), len(table.colnames))
    if re.search(r"^# delimiter: ['\"]?,", text, re.MULTILINE):
        return AstropyTable(table, reading, path, ",")
    return AstropyTable(table, reading, path)


def check_writable(path: Path, names: list[str], columns: list[pa.Array]) -> None:
    """Refuse a table that this format can't hold."""
    require("astropy", path)
    if suffix_of(path) not in FITS_SUFFIXES:
        return
    texts = [pa.array(names), *filter(is_string, columns)]
    is_ascii = all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)
    if len(names) > _MAX_FITS_COLUMNS or not is_ascii:
        raise InputError(f"FITS holds only ASCII text and 999 columns, so {path} can't be written: use .ecsv")


def write(path: Path, contents: Contents, losses: Omissions) -> None:
    """Write a new ECSV or FITS file."""
    from astropy.table import Table
    from astropy.units import Unit

    losses.add_metadata(contents, kept=("unit", "description", "keywords"))
    trimmed = r"^\s|\s$"
    if suffix_of(path) in FITS_SUFFIXES:
        trimmed = r"\s$"
    columns = []
    for name, array, metadata in zip(contents.names, contents.columns, contents.metadata, strict=True):
        if not _is_held(array):
            array = substitute(name, array, _substitutes(array.type), losses)
        if has_spaces(array, trimmed):
            losses.add("spaces around text", name)
        column = _new_column(array)
        if metadata.unit:
            with warnings.catch_warnings(action="ignore"):
                column.unit = Unit(metadata.unit, parse_strict="silent")
        column.description = metadata.description or None
        column.meta = metadata.keywords
        columns.append(column)
    _write_table(path, Table(columns, names=contents.names, meta=contents.keywords), losses)


def from_numpy(values: Array, missing_mask: Array | bool = False) -> pa.Array:
    """Return a column as Arrow holds it. A cell that is a vector becomes a list."""
    missing_mask = np.broadcast_to(missing_mask, values.shape)
    if values.ndim > 1 and values.size:
        flat_shape = (-1, *values.shape[2:])
        items = from_numpy(values.reshape(flat_shape), missing_mask.reshape(flat_shape))
        return pa.FixedSizeListArray.from_arrays(items, values.shape[1])
    if values.dtype.kind == "S":
        values = _decoded(values)
    if values.ndim == 1 and values.dtype.kind in "biufUM" and values.dtype != np.longdouble:
        array = pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=missing_mask.astype(bool))
        if isinstance(array, pa.ChunkedArray):
            return array.combine_chunks()
        return array
    if all(isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf" for cell in values):
        return pa.array([cell.tolist() for cell in values], pa.list_(_item_type(values[0])))
    return pa.array([_cell_text(cell) for cell in values], pa.string())


def _decoded(values: Array) -> Array:
    """Text is nearly always ASCII, which NumPy decodes far faster than anything else."""
    try:
        return values.astype(str)
    except UnicodeDecodeError:
        return np.char.decode(values, errors="replace")


def _cell_text(cell: object) -> str | None:
    """NumPy rounds an array when it prints one, and leaves out the middle of a long one."""
    if cell is None:
        return None
    if isinstance(cell, np.ndarray):
        return str(cell.tolist())
    return str(cell)


def _item_type(cell: Array) -> pa.DataType:
    item_type = pa.from_numpy_dtype(cell.dtype.newbyteorder("="))
    for _ in range(cell.ndim - 1):
        item_type = pa.list_(item_type)
    return item_type


def _is_scalar_number(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_boolean(data_type)


def _is_held(array: pa.Array) -> bool:
    """Say whether astropy's formats have a type for this column."""
    if pa.types.is_fixed_size_list(array.type):
        return not array.null_count and _is_held(array.flatten())
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        has_missing = array.null_count or array.flatten().null_count
        return not has_missing and _is_scalar_number(array.type.value_type)
    return is_string(array) or _is_scalar_number(array.type) or pa.types.is_null(array.type)


def _substitutes(data_type: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_decimal(data_type):
        return [pa.float64()]
    return []


def _to_numpy(array: pa.Array) -> Array:
    """Return a column as an array, which is masked if it has missing values."""
    if pa.types.is_null(array.type):
        array = array.cast(pa.float64())
    if pa.types.is_fixed_size_list(array.type):
        items = _to_numpy(array.flatten())
        return items.reshape(len(array), -1, *items.shape[1:])
    if pa.types.is_nested(array.type):
        return array.to_numpy(zero_copy_only=False)
    if is_string(array):
        values = np.array(array.fill_null("").to_pylist(), str)
    elif pa.types.is_floating(array.type):
        values = array.to_numpy(zero_copy_only=False)
    else:
        values = array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(zero_copy_only=False)
    if array.null_count:
        return np.ma.array(values, mask=np.asarray(array.is_null()))
    return values


def _new_column(array: pa.Array) -> "astropy.table.Column":
    from astropy.table import Column, MaskedColumn

    values = _to_numpy(array)
    if np.ma.is_masked(values):
        return MaskedColumn(values)
    return Column(values)


def unused_integer(values: Array) -> int | None:
    """Return a value of this integer type that isn't among these, to mark missing values, if an extreme is free."""
    limits = np.iinfo(values.dtype)
    for candidate in (limits.min, limits.max):
        if candidate not in values:
            return int(candidate)
    return None


def _write_table(path: Path, table: "astropy.table.Table", losses: Omissions, delimiter: str = " ") -> None:
    with warnings.catch_warnings(action="ignore"):
        if suffix_of(path) in FITS_SUFFIXES:
            _write_fits(path, table, losses)
        else:
            write_text(path, [_as_ecsv(table, delimiter)], Encoding())


def _as_ecsv(table: "astropy.table.Table", delimiter: str) -> str:
    from astropy.io.ascii import write

    buffer = io.StringIO()
    write(table, buffer, format="ecsv", delimiter=delimiter)
    text = buffer.getvalue()
    body_start = len(re.split(r"(?m)^(?!# )", text, maxsplit=1)[0])

    def quoted(cell: re.Match[str]) -> str:
        return cell["quoted"] or f'"{cell["bare"]}"'

    # A row whose first cell starts with # would be read as a comment, unless that cell is quoted.
    cells = rf'(?m)(?P<quoted>"(?:[^"]|"")*")|^(?P<bare>[ \t]*#[^{delimiter}\r\n]*)'
    return text[:body_start] + re.sub(cells, quoted, text[body_start:])


def _write_fits(path: Path, table: "astropy.table.Table", losses: Omissions) -> None:
    from astropy.io import fits

    for name in table.colnames:
        if isinstance(table[name], np.ndarray) and table[name].dtype.kind in "biufMO":
            _adapt_to_fits(table, name, losses)
    for key, value in list(table.meta.items()):
        if not _fits_in_header(key, value):
            losses.add("table metadata", str(key))
            del table.meta[key]
    # astropy drops a unit that the standard lacks, though any text may stand in the card.
    spelt_units = {name: getattr(table[name], "unit", None) for name in table.colnames}

    buffer = io.BytesIO()
    table.write(buffer, format="fits")
    buffer.seek(0)
    with fits.open(buffer) as hdus, open_binary(path, "wb") as file:
        header = hdus[1].header
        for number in range(1, header["TFIELDS"] + 1):
            unit = spelt_units.get(header[f"TTYPE{number}"])
            if unit is not None and f"TUNIT{number}" not in header and str(unit).isascii():
                header[f"TUNIT{number}"] = str(unit)
        place = hdus.fileinfo(1)
        file.write(buffer.getbuffer()[: place["hdrLoc"]])
        file.write(header.tostring().encode("ascii"))
        file.write(buffer.getvalue()[place["datLoc"] :])


def _fits_in_header(key: object, value: object) -> bool:
    """Say whether a FITS header has cards for this entry, and whether astropy leaves its keyword to the user."""
    from astropy.io import fits
    from astropy.io.fits.connect import REMOVE_KEYWORDS, is_column_keyword

    if key == "comments":
        key = "COMMENT"
    if not isinstance(key, str) or is_column_keyword(key.upper()) or key.upper() in REMOVE_KEYWORDS:
        return False
    items = [value]
    if isinstance(value, list):
        items = value
    try:
        for item in items:
            str(fits.Card(key, item))
    except (ValueError, fits.VerifyError):
        return False
    return True


def _is_fits_vector(cell: object) -> bool:
    """Say whether astropy can write a cell as a vector of variable length, which has no mask."""
    return type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype.str[1:] in _FITS_VECTOR_TYPES


def _adapt_to_fits(table: "astropy.table.Table", name: str, losses: Omissions) -> None:
    """Give a column a type that astropy writes faithfully, and a mark for missing values that no cell has.

    Left alone, it writes bytes as logical values, missing logical values as true, and 999999 as missing.
    """
    column = table[name]
    has_missing = np.ma.is_masked(column)
    if column.dtype.kind == "M":
        table[name] = column.astype(str)
    elif column.dtype.kind == "O" and not all(map(_is_fits_vector, column)):
        table[name] = np.array([_cell_text(cell) or "" for cell in column])
    elif column.dtype == np.float16:
        table[name] = column.astype(np.float32)
    elif column.dtype == np.int8 or (has_missing and column.dtype.kind == "b"):
        table[name] = column.astype(np.int16)
    elif has_missing and column.dtype.kind == "u" and column.max() <= np.iinfo(np.int64).max:
        table[name] = column.astype(np.int64)

    if has_missing and table[name].dtype.kind in "iu":
        mark = unused_integer(np.ma.compressed(table[name]))
        if mark is None or table[name].dtype.kind == "u":
            table[name] = table[name].astype(str)
            table[name].fill_value = ""
        else:
            table[name].fill_value = mark
    if table[name].dtype.kind == "U":
        losses.add("types, where values are written as text", name)
    elif table[name].dtype != column.dtype:
        losses.add("types, where the same values are written as other numbers", name)
