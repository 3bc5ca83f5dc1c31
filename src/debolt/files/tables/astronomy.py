"""FITS tables and ECSV, and astropy's own tables, with their units and metadata."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from debolt.errors import InputError
from debolt.files.tables.base import Edits, Table, check_size
from debolt.files.tables.column import Reading, as_array, as_strings, is_string
from debolt.files.text import suffix_of

SUFFIXES = (".fits", ".fit", ".ecsv")


class AstropyTable(Table):
    """path, extension: of a FITS file, whose other extensions are written back too."""

    def __init__(self, table: Any, reading: Reading, path: Path | None = None, extension: Any = None) -> None:
        self._table, self._path, self._extension = table, path, extension
        if not len(table):
            raise InputError(f"{path or 'the table'} has no rows of data")
        super().__init__(str(path or "the table"), table.colnames, (len(table), len(table.colnames)), reading)

    def unit_ratio(self, column: int, other: int) -> float:
        own, others = (getattr(self._table.columns[at], "unit", None) for at in (column, other))
        with suppress(AttributeError, TypeError, ValueError):
            return float(others.to(own))  # type: ignore[union-attr]
        return 1.0

    def edited(self, edits: Edits) -> Any:
        table = self._table.copy()
        for column, array in edits.items():
            old, values = table.columns[column], _values(array)
            if hasattr(old, "meta"):
                new = table.ColumnClass if not np.ma.is_masked(values) else table.MaskedColumn
                values = new(values, unit=old.unit, description=old.description, meta=old.meta)
            table.replace_column(self.names[column], values if hasattr(old, "meta") else values * old.unit)
        return table

    def writes(self, path: Path) -> bool:
        return suffix_of(path) in SUFFIXES

    def write(self, path: Path, edits: Edits) -> None:
        from astropy.io import fits

        if self._extension is None or suffix_of(path) == ".ecsv":
            return _write(path, self.edited(edits))
        with warnings.catch_warnings(action="ignore"), fits.open(self._path) as file:
            file[self._extension] = fits.table_to_hdu(self.edited(edits), character_as_bytes=True)
            file.writeto(path, overwrite=True, output_verify="ignore", checksum="CHECKSUM" in file[0].header)

    def _line(self, row: int) -> str:
        return f"{self.source}, row {row + 1}"

    def _array(self, column: int) -> Any:
        own = self._table.columns[column]
        values = np.asarray(own)
        if values.ndim > 1 or values.dtype.kind not in "biufSU":
            return as_array([[str(cell)] for cell in own])
        values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        return pa.array(values.astype(values.dtype.newbyteorder("=")), mask=np.ma.getmaskarray(own))


def is_table(X: Any) -> bool:
    return hasattr(X, "colnames") and hasattr(X, "meta")


def check_installed(path: Path) -> None:
    try:
        import astropy  # noqa: F401
    except ImportError:
        raise InputError(f'{path} needs astropy. In debolt\'s folder, run: pip install ".[astropy]"') from None


def read(path: Path, part: str | None, reading: Reading) -> AstropyTable:
    check_installed(path)
    from astropy import table
    from astropy.io import fits

    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix_of(path) == ".ecsv":
                return AstropyTable(table.Table.read(path, format="ascii.ecsv"), reading, path)
            with fits.open(path, character_as_bytes=True) as file:
                found = {at: own for at, own in enumerate(file) if isinstance(own, fits.BinTableHDU | fits.TableHDU)}
                named = [at for at, own in found.items() if part is None or part.upper() in (str(at), own.name)]
                if len(named) != 1:
                    listed = ", ".join(own.name or str(at) for at, own in found.items()) or "none"
                    raise InputError(f"{path} has these tables: {listed}. Name one, as in {path.name}:NAME.")
                check_size(path, found[named[0]].header["NAXIS2"], found[named[0]].header["TFIELDS"])
            own = table.Table.read(path, format="fits", hdu=named[0], unit_parse_strict="silent")
            return AstropyTable(own, reading, path, named[0])
    except InputError:
        raise
    except (LookupError, OSError, TypeError, ValueError, fits.VerifyError) as error:
        raise InputError(f"can't read {path}: {error}") from None


def write(path: Path, names: list[str], columns: list[Any]) -> None:
    from astropy import table

    _write(path, table.Table([*map(_values, columns)], names=names))


def _write(path: Path, table: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        table.write(path, format="ascii.ecsv" if suffix_of(path) == ".ecsv" else "fits", overwrite=True)


def _values(array: Any) -> Any:
    if is_string(array) or not pa.types.is_primitive(array.type) or pa.types.is_temporal(array.type):
        return np.array(as_strings(array).to_pylist())
    values = array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(zero_copy_only=False)
    return np.ma.array(values, mask=np.asarray(array.is_null())) if array.null_count else values
