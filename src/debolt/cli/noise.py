"""The syntax of --noise, and the files that it can name."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from debolt.arrays import Array
from debolt.channels import Flip, Gaussian
from debolt.cli.options import listed, split_name
from debolt.errors import InputError
from debolt.files import numpy_files, sheets
from debolt.files.counts import read_calibration
from debolt.files.tables import Reading, Table


@dataclass(frozen=True)
class NoiseSpec:
    """One of `levels`, `file` (with its `part`) and `template` is set, or none of them for gaussian:auto."""

    binary: bool
    decimal: str | None = None
    levels: tuple[float, ...] = ()
    file: Path | None = None
    part: str | None = None
    qubits: list[int] | None = None
    template: str | None = None

    @property
    def auto(self) -> bool:
        return not (self.levels or self.file or self.template)

    @property
    def inputs(self) -> list[Path]:
        return [self.file] if self.file else []

    @property
    def is_calibration(self) -> bool:
        return self.binary and self.file is not None and self.file.suffix.lower() == ".json"

    def channel(self, shape: tuple[int, ...], names: list[str] | None) -> Flip | Gaussian:
        """For data of this (rows, ...) shape, whose columns have these names."""
        columns = int(np.prod(shape[1:]))
        if self.template:
            raise InputError(
                f"gaussian:{self.template} reads error bars from the data's columns, so it needs a table with a header"
            )
        if self.file is None:
            return Flip(*self.levels) if self.binary else Gaussian(*self.levels)
        if self.is_calibration:
            return Flip(*read_calibration(self.file, self.qubits, columns))
        content = self._content
        values = _table_values(content, names, self.binary) if isinstance(content, Table) else content
        return _flips(values, columns, self.file) if self.binary else _error_bars(values, shape, self.file)

    def channel_of_columns(self, table: Table, used: list[int]) -> Flip | Gaussian:
        """A file that names no columns follows the table's own order, for the columns used or for all its data."""

        def covering(columns: list[int]) -> Flip | Gaussian:
            names = [table.names[column] for column in columns] if table.has_header else None
            channel = self.channel((len(table.body), len(columns)), names)
            return channel.reordered(np.array([columns.index(column) for column in used]), len(columns))

        try:
            return covering(sorted(used))
        except InputError:
            with suppress(InputError):
                return covering([at for at in range(len(table.names)) if at in used or not table.why_not_data(at)])
            raise

    @cached_property
    def _content(self) -> Array | Table:
        assert self.file is not None
        if self.file.suffix.lower() in sheets.SUFFIXES:
            return Table.read(self.file, self.part, Reading(decimal=self.decimal))
        if self.file.suffix.lower() not in numpy_files.SUFFIXES:
            raise InputError(f"can't read a noise from {self.file}: give a table, .npy or .npz")
        values = numpy_files.read_array(self.file, self.part)
        if values.dtype.kind not in "iuf":
            raise InputError(f"{self.file} must hold numbers, not {values.dtype}")
        return values


def parse_noise(text: str, qubits: str | None = None, decimal: str | None = None) -> NoiseSpec:
    spec = replace(_parsed(text), decimal=decimal)
    if qubits is None:
        return spec
    if not spec.is_calibration:
        raise InputError("--qubits goes with an mthree calibration, as in --noise flip:@calibration.json")
    return replace(spec, qubits=listed(qubits, int, "--qubits"))


def _parsed(text: str) -> NoiseSpec:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind.lower() not in ("flip", "gaussian") or not rest.strip("@"):
        raise InputError(f"--noise takes flip:… or gaussian:…, such as flip:0.1 or gaussian:25, not {text!r}")
    binary = kind.lower() == "flip"
    if rest.startswith("@"):
        file, part = split_name(rest[1:])
        return NoiseSpec(binary, file=file, part=part)
    if not binary and rest.lower() == "auto":
        return NoiseSpec(binary)
    if not binary and "{}" in rest and rest != "{}":
        return NoiseSpec(binary, template=rest)
    levels = tuple(listed(rest, float, f"--noise {kind}:"))
    if len(levels) > 1 + binary:
        forms = "one rate, or P(0→1),P(1→0)" if binary else "one standard deviation, with a point for its decimals"
        raise InputError(f"--noise {kind}: takes {forms}, not {rest!r}. Give one for each column in a file, after @.")
    return NoiseSpec(binary, levels=levels)


def _table_values(table: Table, names: list[str] | None, binary: bool) -> Array:
    """Its numbers, put in the order of the data's columns if it names them, by line or in its header."""
    labels = [column for column in range(len(table.names)) if table.why_not_data(column) in ("text", "an identifier")]
    numeric = [column for column in range(len(table.names)) if table.why_not_data(column) is None]
    if not numeric:
        raise InputError(f"{table.sheet.source} has no column of numbers")
    for column in labels if names else ():
        keys = [text.strip().casefold() for text in table.texts(column)]
        missing = [name for name in names or () if keys.count(name.casefold()) != 1]
        if not missing:
            return table.numbers(numeric)[[keys.index(name.casefold()) for name in names or ()]]
        if table.why_not_data(column) == "text" and (binary or len(numeric) == 1):
            raise InputError(f"{table.sheet.source} needs exactly one line for the column {missing[0]!r}")
    if not binary and names and table.has_header and len(numeric) > 1:
        known = [name.casefold() for name in table.names]
        numeric = [
            table.column(name if name.casefold() in known or f"{name}_err".casefold() not in known else f"{name}_err")
            for name in names
        ]
    return table.numbers(numeric)


def _flips(values: Array, columns: int, path: Path) -> Flip:
    if values.shape not in ((columns,), (columns, 1), (columns, 2)):
        raise InputError(
            f"{path} has shape {values.shape}, but needs a line of P(0→1), P(1→0) for each of {columns} columns"
        )
    return Flip(*np.array(values, np.float64).reshape(columns, -1).T)


def _error_bars(values: Array, shape: tuple[int, ...], path: Path) -> Gaussian:
    rows, columns = shape[0], int(np.prod(shape[1:]))
    if values.shape in (shape[1:], (columns,), (1, columns), (columns, 1)):
        return Gaussian(np.array(values, np.float64).reshape(-1))
    if values.shape in (shape, (rows, columns)):
        return Gaussian(values.reshape(rows, columns))
    if values.shape == (rows, columns, columns):
        return Gaussian(values)
    raise InputError(
        f"the error bars in {path} have shape {values.shape}, but the data's is {shape}: give one a column or a cell"
    )
