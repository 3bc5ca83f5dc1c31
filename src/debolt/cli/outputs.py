"""Writing rows in the format that a path's extension names."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from debolt.arrays import Array, distinct_rows
from debolt.errors import InputError
from debolt.files import numpy_files, pictures, sheets
from debolt.files.atomic import check_output, replacing
from debolt.files.counts import by_string, write_distribution
from debolt.files.sheets import Sheet

_DATA_SUFFIXES = (*numpy_files.SUFFIXES, *sheets.SUFFIXES, *pictures.SUFFIXES, ".json")


def check_model_output(path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, inputs)
    if path.suffix.lower() in _DATA_SUFFIXES:
        raise InputError(
            f"a model is a safetensors file, and {path} is named like data: end its name with .safetensors"
        )


def check_rows_output(path: Path, inputs: Iterable[Path], row_shape: tuple[int, ...], bits: bool) -> None:
    check_output(path, inputs)
    suffix = path.suffix.lower()
    if suffix not in _DATA_SUFFIXES:
        raise InputError(
            f"can't tell what to write from the extension of {path}. debolt writes {', '.join(_DATA_SUFFIXES)}."
        )
    if suffix == ".json" and not bits:
        raise InputError(f"{path} would hold counts of bit strings, and these rows aren't bits")
    if suffix in pictures.SUFFIXES:
        from debolt.plots import picture_shape

        picture_shape(row_shape)


def write_rows(path: Path, rows: Array, names: list[str] | None = None, part: str | None = None) -> None:
    """Picture formats get a grid to look at, and JSON gets counts."""
    suffix, flat = path.suffix.lower(), rows.reshape(len(rows), -1)
    with replacing(path) as draft:
        if suffix in numpy_files.SUFFIXES:
            numpy_files.write_array(draft, rows, part or "rows")
        elif suffix in pictures.SUFFIXES:
            from debolt.plots import draw_grid

            draw_grid(draft, rows)
        elif suffix == ".json":
            first, which = distinct_rows(flat)
            write_distribution(draft, by_string(flat[first], np.bincount(which), (flat.shape[1],)))
        elif suffix == ".parquet":
            labels = names or [str(column + 1) for column in range(flat.shape[1])]
            sheets.write_parquet(draft, Sheet([]), labels, dict(enumerate(flat.T.tolist())), set())
        else:
            cells = ([names] if names else []) + flat.tolist()
            if suffix == ".xlsx":
                sheets.write_workbook(draft, Sheet([]), cells, set())
            else:
                sheets.write_text(draft, Sheet([]), cells)


def stream_rows(path: Path, batches: Iterable[Array], shape: tuple[int, ...], dtype: type) -> None:
    """Write .npy a batch at a time, so that it needn't fit in memory."""
    with replacing(path) as draft, draft.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(np.ascontiguousarray(batch, dtype).data)
