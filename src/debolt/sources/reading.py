"""Reading data and its noise together."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np

from debolt import progress
from debolt.channels import Channel, as_channel
from debolt.columns import Columns, Kind
from debolt.errors import InputError
from debolt.files import numpy_files, pictures, sheets, stand_ins
from debolt.files.counts import Counts, counts_of, read_counts
from debolt.files.frame_table import FrameTable
from debolt.files.names import split_name
from debolt.files.sheet_table import SheetTable
from debolt.files.tables import Reading, Table
from debolt.pictures.levels import picture_noise_level
from debolt.rows import first_non_bit, holds_numbers, is_frame, read_rows
from debolt.sources.columns import chosen_columns
from debolt.sources.noise import looked_up, with_every_error_bar
from debolt.sources.source import Source


@dataclass(frozen=True)
class Instructions:
    """What the user has said about the data, as for `Denoiser`.

    by: a table's columns to group by. kind: of the values, where neither the noise nor a model says.
    """

    noise: Any = None
    columns: Any = None
    blank: Any = None
    decimal: str | None = None
    qubits: list[int] | None = None
    by: Any = None
    kind: Kind | None = None


def read_source(X: Any, told: Instructions, model: Columns | None = None) -> Source:
    """X: a file's name, a data frame, an array, a dictionary of counts or a list of pictures."""
    noise, source = as_channel(told.noise), Source()
    kinds = set(noise.kinds) - {Kind.CATEGORIES} if noise else model.kinds if model else {told.kind}
    kind = next(iter(kinds)) if len(kinds) == 1 else None
    reading = Reading(stand_ins.as_texts(told.blank), told.decimal)
    if isinstance(X, str | PathLike):
        source.path, source.part = split_name(fspath(X))
        source.inputs.append(source.path)
        X = _opened(source, reading, kind)
    if isinstance(X, Mapping):
        X = counts_of(tuple(X.items()), "the dictionary")
    if isinstance(X, Table) or is_frame(X):
        _read_table(source, X if isinstance(X, Table) else FrameTable(X, reading), told, model, kind)
    elif isinstance(X, Counts):
        if noise and Kind.BITS not in noise.kinds:
            raise InputError(f"counts are of bits, which {type(noise).__name__} doesn't suit: use flips")
        source.counts, source.values = X, X.strings
    elif isinstance(X, list) and X and all(getattr(own, "ndim", 0) in (2, 3) for own in X):
        source.values = X
    elif not source.pictures:
        rows = read_rows(X)
        source.values = stand_ins.blanked(rows.values, reading.blanks).reshape(-1, *rows.row_shape)
    if source.table is None and (told.columns is not None or told.by):
        raise InputError(
            "--columns and --by are for tables and data frames. Only `estimate` picks other data's columns."
        )
    if noise is not None:
        _read_noise(source, noise, told)
    return source


def numbered_columns(source: Source, wanted: list[int] | None) -> Source:
    """These columns of data that isn't a table. Classical bits count from 0, and other columns from 1."""
    values, first = read_rows(source.rows()).values, 0 if source.counts else 1
    picks = np.arange(values.shape[1]) if wanted is None else np.array(wanted) - first
    if picks.min() < 0 or picks.max() >= values.shape[1] or len(set(picks)) < len(picks):
        raise InputError(f"--columns takes different numbers from {first} to {values.shape[1] - 1 + first}")
    noise, names = source.noise and source.noise.of_columns(picks, values.shape[1]), list(map(str, picks + first))
    return Source(values=values[:, picks], names=names, noise=noise, counts=source.counts, failures=source.failures)


def _opened(source: Source, reading: Reading, kind: Kind | None) -> Any:
    path, suffix = source.path, source.path.suffix.lower()
    path.stat()
    if path.is_dir() or suffix in pictures.SUFFIXES:
        return _read_pictures(source, kind is Kind.BITS)
    if suffix in sheets.SUFFIXES:
        return SheetTable(path, source.part, reading)
    if suffix == ".json":
        return read_counts(path)
    if suffix not in numpy_files.SUFFIXES:
        known = ", ".join((*numpy_files.SUFFIXES, *sheets.SUFFIXES, ".json", *pictures.SUFFIXES))
        raise InputError(f"can't tell what {path} holds from its extension. debolt reads {known}.")
    values = numpy_files.read_array(path, source.part)
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold an array of numbers, not {'one value' if values.ndim == 0 else values.dtype}"
        )
    return values.reshape(-1, 1) if values.ndim == 1 else values


def _read_table(source: Source, table: Table, told: Instructions, model: Columns | None, kind: Kind | None) -> None:
    named, modelled = list(told.noise) if isinstance(told.noise, dict) else [], model and model.given_names
    if model and model.names and set(model.names) <= set(table.names) and table.has_header:
        modelled = model.names
    columns = chosen_columns(table, as_channel(told.noise), told.columns, modelled, told.by, named)  # type: ignore[arg-type]
    source.table, source.columns = table, columns
    source.names = [table.names[column] for column in columns] if table.has_header else None
    if named or (model and (model.categories or len(model.kinds) > 1)):
        if not isinstance(table, FrameTable):
            raise InputError("columns of several kinds can only be modelled in Python, from a data frame")
        source.values = table.frame.iloc[:, columns].copy()
        for at, column in enumerate(columns):
            if holds_numbers(own := source.values.iloc[:, at]) and own.dtype.kind != "b":
                source.values.isetitem(at, own.where(~np.isnan(numbers := table.numbers([column]))[:, 0]))
                table.check_stand_ins([column], numbers)
        return
    source.values = table.numbers(columns, signed_bits=kind is not Kind.REALS)
    if kind is Kind.BITS:
        table.check_bits(columns, source.values)
    else:
        source.values = table.numbers(columns) if first_non_bit(source.values) else source.values
        table.check_stand_ins(columns, source.values)


def _read_pictures(source: Source, bilevel: bool) -> None:
    path = source.path
    # Pictures in other formats are tried too, so that they are named as failures and not passed over.
    suffixes = (*pictures.SUFFIXES, ".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".webp")
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in suffixes and file.name[0] != ".")
    source.inputs += files
    for file in files:
        try:
            picture = pictures.read_picture(file)
            source.pictures[file] = pictures.as_bilevel(picture, file) if bilevel else picture
        except (InputError, OSError) as error:
            if not path.is_dir():
                raise
            source.failures.append(str(error))
    if not source.pictures:
        raise InputError("; ".join([f"{path} has no PNG, JPEG or TIFF picture that can be read", *source.failures]))
    depth = Counter(picture.pixels.dtype for picture in source.pictures.values()).most_common(1)[0][0]
    for file in [file for file, picture in source.pictures.items() if picture.pixels.dtype != depth]:
        source.leave_out(file, "its bit depth isn't the others', so one noise level can't suit them all")


def _read_noise(source: Source, given: Channel, told: Instructions) -> None:
    noise = looked_up(given, source, told.decimal, told.qubits)
    if source.pictures and noise.level and source.level is None:
        _check_units(next(iter(source.pictures.values())), noise.level)
    if not is_frame(source.values):
        frame = getattr(source.table, "frame", None)
        if frame is not None and noise is given and not any(hasattr(own, "iloc") for own in vars(noise).values()):
            noise = _in_order_of_columns(noise, source.columns, frame.shape[1])
        noise = noise.aligned(source.names, None if frame is None else frame.index)
        noise = with_every_error_bar(noise, source)
    source.noise = noise
    progress.note(f"Noise: {noise.describe()}.")


def _in_order_of_columns(noise: Channel, used: list[int], width: int) -> Channel:
    """A noise with no labels follows the frame's own order, for all its columns or for those that are used."""
    if any(np.shape(own)[-1:] == (width,) for own in vars(noise).values()):
        return noise.of_columns(np.array(used), width)
    return noise.of_columns(np.argsort(np.argsort(used)), len(used))


def _check_units(picture: pictures.Picture, level: float) -> None:
    """A level meant for another scale of pixels would leave the picture as it is."""
    with suppress(InputError):
        if picture.white and 30 * level < (seen := picture_noise_level([picture.pixels[:256, :256]]).sigma):
            progress.note(
                f"Warning: the noise looks like {seen:.3g}, far above {level:g}. The level is in the picture's own "
                f"units, in which white is {picture.white}."
            )
