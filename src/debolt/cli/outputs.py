"""Writing rows in the format that a path's extension names."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array, distinct_rows
from debolt.columns import Columns, Kind
from debolt.errors import InputError
from debolt.files import fasta, numpy_files, pictures, sheets
from debolt.files.atomic import check_output, replacing
from debolt.files.counts import by_string, write_distribution
from debolt.files.sheets import Sheet
from debolt.files.tables import each_column

_DATA_SUFFIXES = (*numpy_files.SUFFIXES, *sheets.SUFFIXES, *fasta.SUFFIXES, *pictures.SUFFIXES, ".json")


def check_model_output(path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, inputs)
    if path.suffix.lower() in _DATA_SUFFIXES:
        raise InputError(
            f"a model is a safetensors file, and {path} is named like data: end its name with .safetensors"
        )


def check_rows_output(path: Path, inputs: Iterable[Path], columns: Columns) -> None:
    check_output(path, inputs)
    suffix = path.suffix.lower()
    if suffix not in _DATA_SUFFIXES:
        raise InputError(
            f"can't tell what to write from the extension of {path}. debolt writes {', '.join(_DATA_SUFFIXES)}."
        )
    labels = [label for own in columns.categories.values() for label in own if isinstance(label, str)]
    if labels and suffix not in (*sheets.SUFFIXES, *fasta.SUFFIXES):
        raise InputError(f"{path} would hold numbers, and these rows have text: write a table")
    if suffix in fasta.SUFFIXES and (len(columns.categories) < len(columns) or {*map(len, labels)} != {1}):
        raise InputError(f"{path} would hold sequences, and these rows aren't all single letters")
    if suffix == ".json" and (columns.kinds != {Kind.BITS} or columns.categories):
        raise InputError(f"{path} would hold counts of bit strings, and these rows aren't bits")
    if suffix in pictures.SUFFIXES:
        from debolt.plots import picture_shape

        picture_shape(columns.shape)


def write_rows(path: Path, rows: Any, names: list[str] | None = None, part: str | None = None) -> None:
    """From an array or a data frame. Picture formats get a grid to look at, and JSON gets counts."""
    suffix, flat = path.suffix.lower(), rows if hasattr(rows, "iloc") else rows.reshape(len(rows), -1)
    with replacing(path) as draft:
        if suffix in numpy_files.SUFFIXES:
            numpy_files.write_array(draft, np.asarray(rows), part or "rows")
        elif suffix in pictures.SUFFIXES:
            from debolt.plots import draw_grid

            draw_grid(draft, np.asarray(rows))
        elif suffix == ".json":
            first, which = distinct_rows(flat := np.asarray(flat))
            write_distribution(draft, by_string(flat[first], np.bincount(which), (flat.shape[1],)))
        elif suffix in fasta.SUFFIXES:
            fasta.write_sequences(draft, [f"row_{at + 1}" for at in range(len(rows))], np.asarray(flat).tolist())
        else:
            cells = [names] * bool(names) + [list(row) for row in zip(*map(_cells, each_column(flat)), strict=True)]
            labels = names or [str(column + 1) for column in range(flat.shape[1])]
            sheets.write_sheet(draft, Sheet([]), cells, labels, range(bool(names), len(cells)), set())  # type: ignore[arg-type]


def _cells(column: Array) -> list[Any]:
    whole = column.dtype.kind == "f" and not (column % 1).any() and np.abs(column).max() < 1e15
    return (column.astype(np.int64) if whole else column).tolist()


def stream_rows(path: Path, batches: Iterable[Array], shape: tuple[int, ...], dtype: type) -> None:
    """Write .npy a batch at a time, so that it needn't fit in memory."""
    with replacing(path) as draft, draft.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(np.ascontiguousarray(batch, dtype).data)
