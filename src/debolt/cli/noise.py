"""The syntax of --noise, and the files that it can name."""

from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path

import numpy as np

from debolt.arrays import Array
from debolt.channels import Flip, Gaussian
from debolt.cli.options import listed
from debolt.errors import InputError
from debolt.files import numpy_files, sheets
from debolt.files.counts import read_calibration
from debolt.files.tables import Reading, Table


@dataclass(frozen=True)
class NoiseSpec:
    """One of `levels`, `file` and `template` is set, or none of them for gaussian:auto."""

    binary: bool
    levels: tuple[float, ...] = ()
    file: str | None = None
    template: str | None = None

    @property
    def auto(self) -> bool:
        return not (self.levels or self.file or self.template)


def parse_noise(text: str) -> NoiseSpec:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind.lower() not in ("flip", "gaussian") or not rest.strip("@"):
        raise InputError(f"--noise takes flip:… or gaussian:…, such as flip:0.1 or gaussian:25, not {text!r}")
    binary = kind.lower() == "flip"
    if rest.startswith("@"):
        return NoiseSpec(binary, file=rest[1:])
    if not binary and rest.lower() == "auto":
        return NoiseSpec(binary)
    if not binary and "{}" in rest and rest != "{}":
        return NoiseSpec(binary, template=rest)
    levels = tuple(listed(rest, float, f"--noise {kind}:"))
    if len(levels) > 1 + binary:
        forms = "one rate, or P(0→1),P(1→0)" if binary else "one standard deviation, with a point for its decimals"
        raise InputError(f"--noise {kind}: takes {forms}, not {rest!r}. Give one for each column in a file, after @.")
    return NoiseSpec(binary, levels)


def split_name(spec: str) -> tuple[Path, str | None]:
    """file.npz:train as its file and the part of it."""
    file, _, part = spec.rpartition(":")
    if not Path(spec).exists() and Path(file).suffix.lower() in (*numpy_files.SUFFIXES, ".xlsx"):
        return Path(expanduser(file)), part  # noqa: PTH111 - Path's own raises for a file named ~x
    return Path(expanduser(spec)), None  # noqa: PTH111


def channel_for(
    spec: NoiseSpec, shape: tuple[int, ...], names: list[str] | None, qubits: str | None, reading: Reading
) -> Flip | Gaussian:
    """For data of this (rows, ...) shape, whose columns have these names."""
    columns = int(np.prod(shape[1:]))
    if spec.template:
        raise InputError(
            f"gaussian:{spec.template} reads error bars from a table's own columns, so it needs a table with a header"
        )
    path, part = split_name(spec.file) if spec.file else (Path(), None)
    calibrated = spec.binary and path.suffix.lower() == ".json"
    if qubits is not None and not calibrated:
        raise InputError("--qubits goes with an mthree calibration, as in --noise flip:@calibration.json")
    if calibrated:
        return Flip(*read_calibration(path, None if qubits is None else listed(qubits, int, "--qubits"), columns))
    if spec.file is None:
        return Flip(*spec.levels) if spec.binary else Gaussian(*spec.levels)
    if path.suffix.lower() in numpy_files.SUFFIXES:
        values = numpy_files.read_array(path, part)
        if values.dtype.kind not in "iuf":
            raise InputError(f"{path} must hold numbers, not {values.dtype}")
    elif path.suffix.lower() in sheets.SUFFIXES:
        values = _table_values(Table.read(path, part, reading), names, spec.binary)
    else:
        raise InputError(f"can't read a noise from {path}: give a table, .npy or .npz")
    return _flips(values, columns, path) if spec.binary else _error_bars(values, shape, path)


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
