"""Opening whatever a user gave as data: a file, a data frame, an array, counts or images."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from debolt.core.schema import Schema
from debolt.io.files import numpy_files
from debolt.io.files.counts import Counts, counts_of, read_counts
from debolt.io.files.names import split_name
from debolt.io.frames import is_frame, to_pandas
from debolt.io.images import image_files
from debolt.io.noise.files import bits_with_rates
from debolt.io.noise.syntax import parse_noises
from debolt.io.options import Data, ReadOptions, Scope
from debolt.io.tables import astronomy, fasta, formats
from debolt.io.tables.base import Table
from debolt.io.tables.frame import FrameTable
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Images stay a list of arrays, or the path of a file or a folder, for `debolt.images` to read.
Content = Table | Counts | Array | list[Array] | Path


@dataclass(frozen=True)
class Source:
    """Data that has been opened.

    Attributes
    ----------
    content : a table, counts, an array, a list of images, or the path of some
    given : what the user gave
    path, part : the file, and the array, sheet or extension in it, if the data came from one
    is_transposed : bool
        Whether an array or a data frame was turned. A table in a file turns itself back.
    frame : data frame or None
        The one whose values an array is, if it was nothing but an array with labels.
    """

    content: Content
    given: Data = None
    path: Path | None = None
    part: str | None = None
    is_transposed: bool = False
    frame: "pd.DataFrame | None" = None

    @property
    def files(self) -> list[Path]:
        """The file that it came from, if any."""
        return [self.path] if self.path else []


def open_source(data: Data, options: ReadOptions, schema: Schema | None = None) -> Source:
    """Open data, for a model with this schema if there is one yet."""
    if not isinstance(data, str | PathLike):
        return _in_memory(data, options, schema)
    path, part = split_name(fspath(data))
    content = _read_file(path, part, options, schema)
    if options.transpose and not isinstance(content, Table):
        return Source(_transposed(content), data, path, part, is_transposed=True)
    return Source(content, data, path, part)


def _read_file(path: Path, part: str | None, options: ReadOptions, schema: Schema | None) -> Content:
    path.stat()  # so that a file that isn't there is reported as that
    suffix = path.suffix.lower()
    if formats.is_table(path):
        return formats.read(path, part, options.reading)
    if fasta.is_alignment(path):
        return fasta.FastaTable(path, options.reading)
    if suffix == ".json":
        pairs, n_bits = read_counts(path, part)
        return _as_counts(pairs, n_bits, str(path), options, schema)
    if suffix in numpy_files.SUFFIXES and not path.is_dir():
        return _read_array(path, part)
    if path.is_dir() or image_files.is_image(path):
        return path
    if suffix == ".safetensors":
        raise InputError(f"{path} is a model, and data is needed here. `debolt sample` draws rows from a model.")
    suffixes = (*numpy_files.SUFFIXES, *formats.SUFFIXES, *fasta.SUFFIXES, ".json", *image_files.READ_SUFFIXES)
    known = ", ".join(dict.fromkeys(suffixes))
    raise InputError(f"can't tell what {path} holds from its extension. debolt reads {known}.")


def _read_array(path: Path, part: str | None) -> Array:
    values = numpy_files.read_array(path, part)
    if values.ndim == 0:
        raise InputError(f"{path} must hold an array of numbers, not one value")
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path} must hold an array of numbers, not {values.dtype}")
    if values.ndim == 1:
        return values.reshape(-1, 1)
    return values


def _in_memory(given: Data, options: ReadOptions, schema: Schema | None) -> Source:
    data = given.toarray() if sparse.issparse(given) else to_pandas(given)
    if isinstance(data, Mapping):
        return Source(_as_counts(tuple(data.items()), None, "the dictionary", options, schema), given)
    if astronomy.is_table(data):
        return Source(astronomy.AstropyTable(data, options.reading), given)
    if isinstance(data, list) and data and all(isinstance(member, Mapping) for member in data):
        raise InputError("this is a list of dictionaries: give one circuit's counts at a time, or rows as a data frame")
    if options.transpose:
        data = _transposed(data)
    if _is_array_of_text(data, schema):
        import pandas as pd

        data = pd.DataFrame(data)
    if is_frame(data) and _is_labelled_array(data, options, schema):
        return Source(data.to_numpy(), given, frame=data)
    if is_frame(data):
        data = FrameTable(data, options.reading)
    return Source(data, given, is_transposed=options.transpose)


def _is_labelled_array(frame: "pd.DataFrame", options: ReadOptions, schema: Schema | None) -> bool:
    """Tell whether a frame's columns are alike and all wanted as they stand. Reading each alone is far slower."""
    dtypes = set(frame.dtypes)
    if options.scope is not Scope.ALL or len(dtypes) != 1 or not frame.columns.is_unique:
        return False
    (dtype,) = dtypes
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return False
    return schema is None or (
        schema.names == list(map(str, frame.columns)) and not any(map(schema.is_text, schema.categories))
    )


def _transposed(data: Data) -> Data:
    if getattr(data, "ndim", 0) != 2:
        raise InputError("only a table, or an array with two axes, can be transposed")
    return data.T


def _is_array_of_text(data: Data, schema: Schema | None) -> bool:
    if not isinstance(data, np.ndarray) or data.ndim != 2 or data.dtype.kind not in "OU":
        return False
    if schema is not None and any(map(schema.is_text, schema.categories)):
        return True
    return any(isinstance(cell, str) for cell in data.ravel().tolist())


def _as_counts(pairs: object, n_bits: int | None, name: str, options: ReadOptions, schema: Schema | None) -> Counts:
    """Keys that are numbers don't show how many bits they have, so that is taken from whatever else says."""
    if options.bit_order not in ("left", "right"):
        raise InputError(f"the bit order is left or right, not {options.bit_order!r}")
    n_bits = n_bits or len(options.qubits or schema or ())
    noises = parse_noises(options.noise)
    if not n_bits and noises:
        n_bits = bits_with_rates(noises[0].value)
    return counts_of(pairs, name, options.bit_order == "left", n_bits or None)
