"""Noises whose values are in a file: levels, flip rates, a calibration or a confusion matrix."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from debolt.core.channel import Channel
from debolt.io.cells import Cells
from debolt.io.files import numpy_files
from debolt.io.files.counts import read_calibration
from debolt.io.files.names import split_name
from debolt.io.noise.syntax import reference_of
from debolt.io.options import ReadOptions
from debolt.io.tables import cells as spellings
from debolt.io.tables import formats
from debolt.io.tables.base import Table
from debolt.io.tables.column import Reading
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

# What a header may call P(0→1) and P(1→0), once only its letters, digits and bars are left.
_UP = re.compile(r"(p|prob|rate)?(up|0(to)?1|1(\||given)0|meas1prep0|falsepositives?|fpr?)(rate)?")
_DOWN = re.compile(r"(p|prob|rate)?(down|1(to)?0|0(\||given)1|meas0prep1|falsenegatives?|fnr?)(rate)?")


def file_of(noise: Channel) -> tuple[Path, str | None] | None:
    """Give the file that a noise names as "@file", and the part of it."""
    reference = reference_of(noise)
    if reference.startswith("@"):
        return split_name(reference[1:])
    return None


def is_calibration(noise: Channel) -> bool:
    """Tell whether a noise names a calibration file of mthree's."""
    return noise.usage.file_layout == "rates" and reference_of(noise).lower().endswith(".json")


def bits_with_rates(noise: Channel) -> int | None:
    """Say how many bits a noise has rates for, if it shows that."""
    file = file_of(noise)
    if file is not None and not is_calibration(noise):
        content = _read_content(*file, decimal=None)
        return content.rows if isinstance(content, Table) else len(content)
    if noise.ndim == 1:
        return max(map(np.size, vars(noise).values()))
    return None


def read_noise(noise: Channel, path: Path, part: str | None, cells: Cells, options: ReadOptions) -> Channel:
    """Give a noise the values in its file, for these cells."""
    channel_type = type(noise)
    if channel_type.usage.file_layout == "matrix":
        return _read_matrix(channel_type, path, part, options.decimal)
    if is_calibration(noise):
        return channel_type(*read_calibration(path, options.qubits, cells.n_columns))
    content = _read_content(path, part, options.decimal)
    table = cells.table
    if table is None:
        return _for_shape(channel_type, path, content, (len(cells.values), *cells.row_shape), cells.names)

    def for_columns(columns: list[int]) -> Channel:
        names = [table.names[column] for column in columns] if table.has_header else None
        whole = _for_shape(channel_type, path, content, (table.rows, len(columns)), names)
        return whole.of_columns(np.array([columns.index(column) for column in cells.table_columns]), len(columns))

    # A file that names no columns follows the table's own order, for the columns used or for all its data.
    try:
        return for_columns(sorted(cells.table_columns))
    except InputError:
        everything = range(len(table.names))
        with suppress(InputError):
            return for_columns([c for c in everything if c in cells.table_columns or not table.why_not_data(c)])
        raise


def _read_content(path: Path, part: str | None, decimal: str | None) -> Array | Table:
    if formats.is_table(path):
        return formats.read(path, part, Reading(decimal=decimal))
    if path.suffix.lower() not in numpy_files.SUFFIXES:
        raise InputError(f"can't read a noise from {path}: give a table, .npy or .npz")
    values = numpy_files.read_array(path, part)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path} must hold numbers, not {values.dtype}")
    return values


def _for_shape(
    channel_type: type[Channel], path: Path, content: Array | Table, shape: tuple[int, ...], names: list[str] | None
) -> Channel:
    """Make a noise from a file's content, for data of this (rows, ...) shape."""
    has_rates = channel_type.usage.file_layout == "rates"
    header = None
    if isinstance(content, Table):
        content, header = _table_values(content, names, has_rates)
    try:
        if has_rates:
            return channel_type(*_as_rates(content, int(np.prod(shape[1:])), header))
        return channel_type(_as_levels(content, shape))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _as_levels(values: Array, shape: tuple[int, ...]) -> Array:
    n_rows = shape[0]
    n_columns = int(np.prod(shape[1:]))
    if values.shape in (shape[1:], (n_columns,), (1, n_columns), (n_columns, 1)):
        return values.reshape(-1)
    if values.shape in (shape, (n_rows, n_columns)):
        return values.reshape(n_rows, n_columns)
    if values.shape == (n_rows, n_columns, n_columns):
        return values
    raise InputError(
        f"the noise levels have shape {values.shape}, but the data's is {shape}: give one a column or a cell"
    )


def _as_rates(values: Array, n_columns: int, header: list[str] | None) -> Array:
    """Give one rate for each column, or P(0→1) and then P(1→0)."""
    if values.shape not in ((n_columns,), (n_columns, 1), (n_columns, 2)):
        raise InputError(
            f"the rates have shape {values.shape}, but need a line of P(0→1), P(1→0) for each of {n_columns} columns"
        )
    rates = np.array(values, np.float64).reshape(n_columns, -1).T
    directions = [_direction(name) for name in header or ()]
    is_half_a_pair = directions in (["up"], ["down"])
    is_unclear_pair = len(directions) == len(rates) == 2 and set(directions) != {"up", "down"}
    if is_half_a_pair or is_unclear_pair:
        raise InputError(
            f"the header {', '.join(header or ())} doesn't say which rate is P(0→1) and which is P(1→0): "
            "name them up and down"
        )
    if directions == ["down", "up"]:
        return rates[::-1]
    return rates


def _direction(name: str) -> str | None:
    key = re.sub(r"[^a-z0-9|]", "", name.casefold())
    if _UP.fullmatch(key):
        return "up"
    if _DOWN.fullmatch(key):
        return "down"
    return None


def _table_values(table: Table, names: list[str] | None, has_rates: bool) -> tuple[Array, list[str] | None]:
    """Give its numbers and their header, in the order of the data's columns if it names them, by line or by column."""
    reasons = [table.why_not_data(column) for column in range(len(table.names))]
    numeric = [column for column, reason in enumerate(reasons) if reason is None]
    if not numeric:
        raise InputError(f"{table.source} has no column of numbers")
    table.check_symbols(numeric)
    header = [table.names[column] for column in numeric] if table.has_header else None
    if not names:
        return table.numbers(numeric), header

    for column in [column for column, reason in enumerate(reasons) if reason in ("text", "an identifier")]:
        keys = [text.strip().casefold() for text in table.texts(column)]
        missing = [name for name in names if keys.count(name.casefold()) != 1]
        if not missing:
            return table.numbers(numeric)[[keys.index(name.casefold()) for name in names]], header
        if reasons[column] == "text" and (has_rates or len(numeric) == 1):
            raise InputError(f"{table.source} needs exactly one line for the column {missing[0]!r}")
    if not has_rates and table.has_header and len(numeric) > 1:
        numeric = [_column_of_levels(table, name) for name in names]
    return table.numbers(numeric), header


def _column_of_levels(table: Table, name: str) -> int:
    known = [known_name.casefold() for known_name in table.names]
    if name.casefold() not in known and f"{name}_err".casefold() in known:
        return table.column(f"{name}_err")
    return table.column(name)


def _read_matrix(channel_type: type[Channel], path: Path, part: str | None, decimal: str | None) -> Channel:
    """Read a header of the observed categories, and under it a line for each true one, which begins with its name."""
    import pandas as pd

    grid = formats.read_grid(path, part)
    rows = [[cell.strip() for cell in grid.row(row)] for row in grid.filled()]
    rows = [row for row in rows if sum(map(bool, row)) > 1]  # A title has one cell.
    width = max((column for row in rows[1:] for column, text in enumerate(row) if text), default=0)
    header = [text for text in rows[0] if text][-width:] if rows else []
    if len(rows) < 3 or len(header) != width:
        raise InputError(f"{path} needs a header of observed categories, then a named line for each true one")
    lines = [[spellings.plain(text) for text in row[1 : width + 1]] for row in rows[1:]]
    mark = decimal or spellings.decimal_mark((text for line in lines for text in line), ",")[0] or "."
    try:
        entries = [[_probability(text, mark) for text in line] for line in lines]
        return channel_type(pd.DataFrame(entries, [row[0] for row in rows[1:]], header)).reusable
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _probability(text: str, decimal_mark: str) -> float:
    """Read a decimal, a percentage or a fraction."""
    above, slash, below = text.removesuffix("%").strip().partition("/")
    numerator = spellings.number(above, decimal_mark)
    denominator: float | None = 100 if "%" in text else 1
    if slash:
        denominator = spellings.number(below, decimal_mark)
    if numerator is None or not denominator:
        raise InputError(f"{text!r} isn't a probability")
    return numerator / denominator
