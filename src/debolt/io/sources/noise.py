"""Noises whose values are elsewhere: in a file, in the table's own columns, or to be estimated from the data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from debolt.channels import ByColumn, Channel, Confusion
from debolt.core.kinds import Kind
from debolt.core.schema import Schema, positions
from debolt.images.levels import image_noise_level
from debolt.io.files import numpy_files
from debolt.io.files.counts import read_calibration
from debolt.io.files.names import split_name
from debolt.io.noise.level import table_noise_level
from debolt.io.sources.assignments import EVERY, noises_of, places_in_array
from debolt.io.sources.error_bars import from_columns
from debolt.io.sources.source import Source
from debolt.io.tables import cells, formats
from debolt.io.tables.base import Table
from debolt.io.tables.column import Reading
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option


def reference_of(noise: Channel | None) -> str:
    """The text that stands for its values, if there is one."""
    return next((value for value in vars(noise).values() if isinstance(value, str)), "") if noise else ""


def pattern_of(noise: Channel | None) -> str | None:
    reference = reference_of(noise)
    return reference if "{}" in reference and not reference.startswith("@") else None


def looked_up(noise: Channel, source: Source, decimal: str | None = None, qubits: list[int] | None = None) -> Channel:
    """With numbers for the source's cells."""
    reference, law = reference_of(noise), type(noise)
    calibrated = Kind.BINARY in noise.kinds and reference.lower().endswith(".json")
    if qubits is not None and not calibrated:
        example = option("noise", "flip:@calibration.json")
        raise InputError(f"{option('qubits')} goes with an mthree calibration, as in {example}")
    if not reference:
        return _in_the_table_s_words(noise, source) if isinstance(noise, Confusion) else noise
    if reference == "auto":
        return _estimated(law, source)
    if source.image_list:
        raise InputError("these images take one noise level, such as gaussian:25, gaussian:auto or flip:0.05")
    if pattern_of(noise):
        return from_columns(law, reference, source)
    if not reference.startswith("@"):
        raise InputError(f"{reference!r} isn't a number, auto, @file or a pattern such as {{}}_err")
    path, part = split_name(reference[1:])
    source.inputs.append(path)
    if isinstance(noise, Confusion):
        return _in_the_table_s_words(_confusion(path, part, decimal), source)
    if calibrated:
        columns = int(np.prod(source.values.shape[1:]))
        return law.from_file(np.column_stack(read_calibration(path, qubits, columns)), source.values.shape, None)
    return _from_file(law, path, _content(path, part, decimal), source)


def bits_of(noise: Channel) -> int | None:
    """How many bits it has rates for, if it says."""
    if (reference := reference_of(noise)).startswith("@") and not reference.lower().endswith(".json"):
        content = _content(*split_name(reference[1:]), None)
        return content.rows if isinstance(content, Table) else len(content)
    return max(map(np.size, vars(noise).values())) if noise.axes == 1 else None


def noise_of_model(texts: list[str], columns: Schema, inputs: list[Path]) -> Channel:
    """For a model's own samples. Any file that is read joins `inputs`."""
    channels: dict[tuple[int, ...], Channel] = {}
    for named, noise in sorted(noises_of(texts), key=lambda pair: pair[0] in (None, EVERY)):
        if reference_of(noise) == "auto":
            raise InputError(f"gaussian:auto measures data, not a model: give a level, or {option('data')}")
        if named in (None, EVERY):
            suited = np.flatnonzero(columns.kinds.is_discrete == (Kind.BINARY in noise.kinds)).tolist()
            places = sorted(set(suited or range(len(columns))).difference(*channels))
        elif columns.given_names:
            places = np.arange(len(columns))[
                positions(columns.given_names, named.split(","), "the noise's columns")
            ].tolist()
        else:
            places = places_in_array(named, len(columns))
        shape = columns.shape if len(places) == len(columns) else (len(places),)
        names = columns.given_names and [columns.given_names[at] for at in places]
        channels[tuple(places)] = looked_up(noise, Source(inputs=inputs, values=np.zeros((1, *shape)), names=names))
    if list(channels) == [tuple(range(len(columns)))]:
        return next(iter(channels.values()))
    return ByColumn(channels).labelled(columns.names) if columns.names else ByColumn(channels)


def _confusion(path: Path, part: str | None, decimal: str | None) -> Confusion:
    """A header of the observed categories, and under it a line for each true one, which begins with its name."""
    import pandas as pd

    grid = formats.read_grid(path, part)
    rows = [[cell.strip() for cell in grid.row(at)] for at in grid.filled()]
    rows = [row for row in rows if len(rows[-1]) > 1 and sum(map(bool, row)) > 1]
    width = max((at for row in rows[1:] for at, text in enumerate(row) if text), default=0)
    if len(rows) < 3 or len(header := [text for text in rows[0] if text][-width:]) != width:
        raise InputError(f"{path} needs a header of observed categories, then a named line for each true one")
    texts = [[cells.plain(text) for text in [*row, *[""] * width][1 : width + 1]] for row in rows[1:]]
    mark = decimal or cells.decimal_mark((text for line in texts for text in line), ",")[0] or "."
    try:
        entries = [[_share(text, mark) for text in line] for line in texts]
        noise = Confusion(pd.DataFrame(entries, [row[0] for row in rows[1:]], header))
        noise.describe()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return noise


def _share(text: str, mark: str) -> float:
    above, _, below = text.removesuffix("%").strip().partition("/")
    value, whole = cells.number(above, mark), cells.number(below, mark) if below else 100 if "%" in text else 1
    if value is None or not whole:
        raise InputError(f"{text!r} isn't a probability")
    return value / whole


def _in_the_table_s_words(noise: Confusion, source: Source) -> Confusion:
    """A table's yes and no, or its −1 and 1, are read as 0 and 1, so the matrix's names must be too."""
    labels, table = noise.named_labels, source.table
    if labels is None or table is None or any(map(table.is_text, source.columns)):
        return noise
    values = [cells.number(cells.plain(str(label)), ".") for label in labels]
    if None in values:
        return noise
    return Confusion(
        noise.stored(str)["matrix"], [max(own or 0, 0) for own in values] if {*values} == {-1, 1} else values
    )


def _estimated(law: Any, source: Source) -> Channel:
    if source.image_list or source.image_shaped:
        source.level = image_noise_level(source.image_list or source.values)
    else:
        source.level = table_noise_level(source.values)
    progress.note(f"Estimated noise level: {source.level.sigma:.4g} ± {source.level.doubt:.2g}.")
    return law(source.level.sigma)


def _content(path: Path, part: str | None, decimal: str | None) -> Array | Table:
    if formats.is_table(path):
        return formats.read(path, part, Reading(decimal=decimal))
    if path.suffix.lower() not in numpy_files.SUFFIXES:
        raise InputError(f"can't read a noise from {path}: give a table, .npy or .npz")
    values = numpy_files.read_array(path, part)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path} must hold numbers, not {values.dtype}")
    return values


def _from_file(law: type[Channel], path: Path, content: Array | Table, source: Source) -> Channel:
    """A file that names no columns follows the table's own order, for the columns used or for all its data."""

    def channel(shape: tuple[int, ...], names: list[str] | None) -> Channel:
        bits = Kind.BINARY in law.kinds
        values, header = _table_values(content, names, bits) if isinstance(content, Table) else (content, None)
        try:
            return law.from_file(values, shape, header)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def covering(table: Table, columns: list[int]) -> Channel:
        whole = channel((table.rows, len(columns)), [table.names[at] for at in columns] if table.has_header else None)
        return whole.of_columns(np.array([columns.index(column) for column in source.columns]), len(columns))

    if (table := source.table) is None:
        return channel(source.values.shape, source.names)
    try:
        return covering(table, sorted(source.columns))
    except InputError:
        with suppress(InputError):
            return covering(
                table, [at for at in range(len(table.names)) if at in source.columns or not table.why_not_data(at)]
            )
        raise


def _table_values(table: Table, names: list[str] | None, bits: bool) -> tuple[Array, list[str] | None]:
    """Its numbers and their header, in the order of the data's columns if it names them, by line or in its header."""
    labels = [column for column in range(len(table.names)) if table.why_not_data(column) in ("text", "an identifier")]
    numeric = [column for column in range(len(table.names)) if table.why_not_data(column) is None]
    if not numeric:
        raise InputError(f"{table.source} has no column of numbers")
    table.check_symbols(numeric)
    header = [table.names[column] for column in numeric] if table.has_header else None
    for column in labels if names else ():
        keys = [text.strip().casefold() for text in table.texts(column)]
        missing = [name for name in names or () if keys.count(name.casefold()) != 1]
        if not missing:
            return table.numbers(numeric)[[keys.index(name.casefold()) for name in names or ()]], header
        if table.why_not_data(column) == "text" and (bits or len(numeric) == 1):
            raise InputError(f"{table.source} needs exactly one line for the column {missing[0]!r}")
    if not bits and names and table.has_header and len(numeric) > 1:
        known = [name.casefold() for name in table.names]
        numeric = [
            table.column(name if name.casefold() in known or f"{name}_err".casefold() not in known else f"{name}_err")
            for name in names
        ]
    return table.numbers(numeric), header
