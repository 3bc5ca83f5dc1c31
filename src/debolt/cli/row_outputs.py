"""Where denoised rows go: into a copy of their own table or alignment if the output can be one, or else a new file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from debolt.cli.outputs import check_rows_output, stream_rows, write_rows
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Schema
from debolt.io import results
from debolt.io.files import numpy_files
from debolt.io.files.atomic import check_output, replacing
from debolt.io.options import Data
from debolt.io.results import Batches, Quantity
from debolt.io.rows import Rows
from debolt.io.source import Source
from debolt.io.tables import fasta, formats
from debolt.io.tables.base import DRAW, Table
from debolt.io.tables.fasta import FastaTable
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


def check_rows(rows: Rows, path: Path, inputs: list[Path], draws: int | None, is_std: bool) -> None:
    """Refuse, before any work, an output that can't hold these rows."""
    table = rows.cells.table
    if draws and table is not None and DRAW in table.names:
        raise InputError(f"--draws is for rows, which it numbers in a new column named {DRAW}")
    if isinstance(table, FastaTable) and not is_std:
        table.check_output(path)
    if table is not None and _keeps_table(table, path):
        check_output(path, inputs)
        formats.check_writable(path, table, rows.cells.table_columns, draws)
    elif isinstance(table, FastaTable) and fasta.is_alignment(path) and not is_std:
        check_output(path, inputs)
    else:
        check_array(rows.cells.row_shape, path, inputs, has_text=bool(rows.cells.labels) and not is_std)


def check_array(row_shape: tuple[int, ...], path: Path, inputs: list[Path], has_text: bool = False) -> None:
    """Do the same for an output that holds the modelled values alone."""
    if path.suffix.lower() == ".json":
        raise InputError(f"{path} would hold counts, and denoised rows are too shrunk to count: use `debolt estimate`")
    kinds = ColumnKinds.all_continuous(int(np.prod(row_shape)))
    check_rows_output(path, inputs, Schema(row_shape, kinds, categories={0: ["text"]} if has_text else {}))


def can_stream(rows: Rows, path: Path) -> bool:
    """Tell whether estimates can be written a batch at a time, so that they needn't fit in memory."""
    return path.suffix.lower() == ".npy" and not rows.source.is_transposed and not rows.schema.categories


def stream_estimates(rows: Rows, path: Path, batches: Batches) -> None:
    """Write them so."""
    estimates = (results.batch_estimates(rows, part, posterior) for part, posterior in batches)
    stream_rows(path, estimates, (len(rows.observations), *rows.cells.row_shape), results.estimate_dtype(rows))


def write_values(rows: Rows, path: Path, values: Array, quantity: Quantity) -> None:
    """Write flat rows of codes. Beside standard deviations, a table's other numbers are left out."""
    table = rows.cells.table
    is_std = quantity is Quantity.STD
    if table is not None and _keeps_table(table, path):
        edits = results.table_edits(rows, table, values, quantity, formats.is_for_people(path))
        if is_std:
            edits |= table.emptied(rows.cells.table_columns)
        formats.write(path, table, edits, alone=is_std)
    elif isinstance(table, FastaTable) and fasta.is_alignment(path):
        with replacing(path) as draft:
            table.write_tables(draft, rows.cells.table_columns, [results.to_values(rows, values, quantity)])
    else:
        names = None if table is None else rows.cells.names
        write_array(rows.source, path, results.to_values(rows, values, quantity), quantity, names)


def write_array(source: Source, path: Path, array: Data, quantity: Quantity, names: list[str] | None = None) -> None:
    """Write the modelled values alone. One .npz that is made from another has that one's other arrays too."""
    is_from_archive = source.path is not None and numpy_files.is_archive(source.path)
    if source.path is not None and is_from_archive and numpy_files.is_archive(path) and quantity is not Quantity.STD:
        with replacing(path) as draft:
            numpy_files.replace_array(draft, np.asarray(array), source.path, source.part)
    else:
        write_rows(path, array, names, source.part)


def write_draws(rows: Rows, path: Path, draws: Iterable[Array]) -> None:
    """Write tables one under another, with a column that numbers them. Arrays get a first axis instead."""
    table = rows.cells.table
    if table is not None and _keeps_table(table, path):
        for_people = formats.is_for_people(path)
        edits = (results.table_edits(rows, table, draw, Quantity.ESTIMATE, for_people) for draw in draws)
        formats.write_draws(path, table, edits)
        return
    tables = [results.to_values(rows, draw) for draw in draws]
    if isinstance(table, FastaTable) and fasta.is_alignment(path):
        with replacing(path) as draft:
            table.write_tables(draft, rows.cells.table_columns, tables)
    elif formats.is_table(path):
        flat = np.vstack([np.reshape(values, (len(values), -1)) for values in tables])
        numbers = np.repeat(np.arange(1, len(tables) + 1), len(tables[0]))
        write_rows(path, np.column_stack([flat, numbers]), [*map(str, range(1, flat.shape[1] + 1)), DRAW])
    else:
        write_array(rows.source, path, np.stack(tables), Quantity.ESTIMATE)


def _keeps_table(table: Table, path: Path) -> bool:
    return not isinstance(table, FastaTable) and (formats.is_table(path) or table.writes(path))
