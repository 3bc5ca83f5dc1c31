"""Writing rows in the format that a path's extension names."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from debolt.core.schema import Schema
from debolt.io.files import numpy_files
from debolt.io.files.atomic import check_output, replacing
from debolt.io.files.counts import Spelling, by_string, write_distribution
from debolt.io.files.text import suffix_of
from debolt.io.frames import is_frame
from debolt.io.images import image_files
from debolt.io.options import Data
from debolt.io.tables import fasta, formats
from debolt.io.tables.base import each_column
from debolt.io.tables.column import as_array
from debolt.io.tables.digits import rounded
from debolt.runtime.arrays import Array, distinct_rows
from debolt.runtime.errors import DeboltError, InputError
from debolt.tasks.denoising.denoiser import Denoiser

_DATA_SUFFIXES = (*numpy_files.SUFFIXES, *formats.SUFFIXES, *fasta.SUFFIXES, *image_files.SUFFIXES, ".json")


def check_model_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write a model over an input, or under a name that is for data."""
    check_output(path, inputs)
    if path.suffix.lower() in _DATA_SUFFIXES or image_files.container_of(path):
        raise InputError(
            f"a model is a safetensors file, and {path} is named like data: end its name with .safetensors"
        )


def check_rows_output(path: Path, inputs: Iterable[Path], schema: Schema) -> None:
    """Refuse, before any work, a file that can't hold rows of this schema."""
    check_output(path, inputs)
    suffix = suffix_of(path) if formats.is_table(path) or fasta.is_alignment(path) else path.suffix.lower()
    if formats.is_table(path):
        formats.check_new(path, schema.names or [*map(str, range(len(schema)))], [], 0)
    if suffix not in _DATA_SUFFIXES:
        raise InputError(
            f"can't tell what to write from the extension of {path}. debolt writes {', '.join(_DATA_SUFFIXES)}."
        )
    words = [label for labels in schema.categories.values() for label in labels if isinstance(label, str)]
    if words and suffix not in (*formats.SUFFIXES, *fasta.SUFFIXES):
        raise InputError(f"{path} would hold numbers, and these rows have text: write a table")
    if suffix in fasta.SUFFIXES and (len(schema.categories) < len(schema) or set(map(len, words)) != {1}):
        raise InputError(f"{path} would hold sequences, and these rows aren't all single letters")
    if suffix == ".json" and (not schema.kinds.is_binary.all() or schema.categories):
        raise InputError(f"{path} would hold counts of bit strings, and these rows aren't bits")
    if suffix in image_files.SUFFIXES:
        from debolt.tasks.plots import image_shape

        image_shape(schema.shape)


def write_rows(
    path: Path, rows: Data, names: list[str] | None = None, part: str | None = None, from_text: bool = False
) -> None:
    """Write an array or a data frame. Image formats get a grid to look at, and JSON gets counts."""
    suffix = path.suffix.lower()
    flat = rows if is_frame(rows) else rows.reshape(len(rows), -1)
    if formats.is_table(path):
        columns = [_cells(column, formats.is_for_people(path)) for column in each_column(flat)]
        formats.write_new(path, names, columns, from_text)
        return
    flat = np.asarray(flat)
    with replacing(path) as draft:
        if suffix in numpy_files.SUFFIXES:
            numpy_files.write_array(draft, np.asarray(rows), part or "rows")
        elif suffix in image_files.SUFFIXES:
            from debolt.tasks.plots import draw_grid

            draw_grid(draft, np.asarray(rows))
        elif suffix == ".json":
            first, which = distinct_rows(flat)
            write_distribution(draft, by_string(flat[first], np.bincount(which), Spelling((flat.shape[1],))))
        else:
            fasta.write_sequences(draft, [f"row_{row + 1}" for row in range(len(flat))], flat.tolist())


@contextmanager
def keeping(denoiser: Denoiser | None) -> Iterator[None]:
    """If the block can't write its output, save the model where it can be, so that its fit isn't lost."""
    try:
        yield
    except (DeboltError, OSError) as error:
        if denoiser is None:
            raise
        with suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix="debolt-")) / "model.safetensors"
            denoiser.save(path)
            raise InputError(f"{error}. The model is kept in {path}.") from None
        raise


def _cells(column: Array, for_people: bool) -> pa.Array:
    is_whole = column.dtype.kind == "f" and not (column % 1).any() and np.abs(column).max() < 1e15
    if is_whole:
        column = column.astype(np.int64)
    elif column.dtype == np.float64 and for_people:
        column = rounded(column)
    return as_array(np.ascontiguousarray(column))


def stream_rows(path: Path, batches: Iterable[Array], shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Write .npy a batch at a time, so that it needn't fit in memory."""
    with replacing(path) as draft, draft.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(np.ascontiguousarray(batch, dtype).data)
