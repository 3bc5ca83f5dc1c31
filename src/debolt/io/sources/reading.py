"""Reading data and its noise together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import numpy as np
from scipy import sparse

from debolt.channels import ByColumn, Channel, Distortion, Exact, Limits
from debolt.core.kinds import Kind
from debolt.core.schema import Schema, join_names, label_key
from debolt.io import missing_codes
from debolt.io.column_kinds import Tally, Told
from debolt.io.files import numpy_files
from debolt.io.files.counts import Counts, counts_of, read_counts
from debolt.io.files.names import split_name
from debolt.io.frames import to_pandas
from debolt.io.images import image_files
from debolt.io.rows import is_frame, read_rows
from debolt.io.sources.assignments import EVERY, kinds_of, noises_of, places_in_array
from debolt.io.sources.columns import Plan, Planner
from debolt.io.sources.error_bars import with_every_error_bar
from debolt.io.sources.images import of_images, read_images, with_blanks
from debolt.io.sources.noise import bits_of, looked_up
from debolt.io.sources.source import Source
from debolt.io.tables import astronomy, fasta, formats
from debolt.io.tables.base import Table
from debolt.io.tables.column import Reading
from debolt.io.tables.frame import FrameTable
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option


@dataclass(frozen=True)
class Instructions:
    """What the user has said about the data, as for `Denoiser`.

    by: a table's columns that go with a question, such as its groups.
    informed: whether a table's columns with no noise are modelled too.
    remembered: a model's own noise, in place of `noise`. patches: whether large images are to be denoised by those.
    """

    noise: Any = None
    columns: Any = None
    blank: Any = None
    decimal: str | None = None
    qubits: list[int] | None = None
    kind: Any = None
    header: bool | None = None
    transpose: bool = False
    bit_order: str = "right"
    by: Any = None
    informed: bool = True
    remembered: Channel | None = None
    patches: bool = False


def read_source(X: Any, told: Instructions, model: Schema | None = None) -> Source:
    """X: a file's name, a data frame, an array, a dictionary of counts or a list of images."""
    noises, source = noises_of(told.noise), Source()
    of_bits = (
        all(Kind.BINARY in own.kinds for _, own in noises)
        if noises
        else bool(model and model.kinds.present == {Kind.BINARY})
    )
    source.missing_codes = missing_codes.as_texts(told.blank)
    if model is not None:
        source.missing_codes = source.missing_codes or model.conventions.missing_codes
        source.usual_errors = model.conventions.usual_errors
    reading = Reading(source.missing_codes, told.decimal, told.header, told.transpose)
    if isinstance(X, str | PathLike):
        source.path, source.part = split_name(fspath(X))
        source.inputs.append(source.path)
        X = _opened(source, reading, of_bits)
    source.original = X
    X = to_pandas(X)
    if sparse.issparse(X):
        X = X.toarray()
    if isinstance(X, list) and X and all(isinstance(member, Mapping) for member in X):
        raise InputError("this is a list of dictionaries: give one circuit's counts at a time, or rows as a data frame")
    if isinstance(X, Mapping) or source.path.suffix.lower() == ".json":
        X = _counts((tuple(X.items()), None) if isinstance(X, Mapping) else X, source, noises, told, model)
    elif astronomy.is_table(X):
        X = astronomy.AstropyTable(X, reading)
    elif told.transpose and not isinstance(X, Table):
        if getattr(X, "ndim", 0) != 2:
            raise InputError("only a table, or an array with two axes, can be transposed")
        X, source.transposed = X.T, True
    if (
        getattr(X, "ndim", 0) == 2
        and not is_frame(X)
        and X.dtype.kind in "OU"
        and ((model is not None and model.categories) or str in set(map(type, X.ravel().tolist())))
    ):
        import pandas as pd

        X, source.array_type = pd.DataFrame(X), X.dtype
    if isinstance(X, Table) or is_frame(X):
        _read_table(source, X if isinstance(X, Table) else FrameTable(X, reading), noises, told, model)
    elif isinstance(X, Counts):
        if noises and not of_bits:
            raise InputError(f"counts are of bits, which {type(noises[0][1]).__name__} doesn't suit: use flips")
        source.counts, source.values = X, X.strings
    elif isinstance(X, list) and X and all(getattr(own, "ndim", 0) in (2, 3, 4) for own in X):
        source.values = with_blanks(X, reading.blanks, source)
    elif any(own.startswith("@") for own in reading.blanks):
        (source.values,) = with_blanks([np.asarray(X)], reading.blanks, source)
    else:
        rows = read_rows(X)
        source.values = missing_codes.blanked(rows.values, reading.blanks).reshape(-1, *rows.row_shape)
    if source.table is None and told.by:
        raise InputError(f"{option('by')}, {option('on')} and {option('sample_weight')} are for tables")
    if source.table is None and told.columns is not None:
        raise InputError(f"{option('columns')} is for tables. Only `estimate` picks other data's columns.")
    if source.table is None:
        _read_unnamed(source, noises, told)
    if source.noise is not None and not isinstance(source.noise, Distortion):
        progress.note(f"Noise{', as the model remembers it' * bool(told.remembered)}: {_described(source)}.")
    return source


def numbered_columns(source: Source, wanted: list[int] | None) -> Source:
    """These columns of data that isn't a table. Classical bits count from 0, and other columns from 1."""
    values, first = read_rows(source.rows()).values, 0 if source.counts else 1
    picks = np.arange(values.shape[1]) if wanted is None else np.array(wanted) - first
    if picks.min() < 0 or picks.max() >= values.shape[1] or len(set(picks)) < len(picks):
        raise InputError(f"{option('columns')} takes different numbers from {first} to {values.shape[1] - 1 + first}")
    noise, names = source.noise and source.noise.of_columns(picks, values.shape[1]), list(map(str, picks + first))
    noise = noise.labelled(names) if isinstance(noise, ByColumn) else noise
    return Source(values=values[:, picks], names=names, noise=noise, counts=source.counts, failures=source.failures)


def _opened(source: Source, reading: Reading, of_bits: bool) -> Any:
    path, suffix = source.path, source.path.suffix.lower()
    path.stat()
    if formats.is_table(path):
        return formats.read(path, source.part, reading)
    if fasta.is_alignment(path):
        return fasta.FastaTable(path, reading)
    if suffix == ".json":
        return read_counts(path, source.part)
    if path.is_dir() or (suffix not in numpy_files.SUFFIXES and image_files.is_image(path)):
        return read_images(source, of_bits)
    if suffix not in numpy_files.SUFFIXES:
        known = ", ".join((*numpy_files.SUFFIXES, *formats.SUFFIXES, *fasta.SUFFIXES, ".json", *image_files.SUFFIXES))
        raise InputError(f"can't tell what {path} holds from its extension. debolt reads {known}.")
    values = numpy_files.read_array(path, source.part)
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold an array of numbers, not {'one value' if values.ndim == 0 else values.dtype}"
        )
    return values.reshape(-1, 1) if values.ndim == 1 else values


def _counts(content: Any, source: Source, noises: list[Any], told: Instructions, model: Schema | None) -> Counts:
    if told.bit_order not in ("left", "right"):
        raise InputError(f"the bit order is left or right, not {told.bit_order!r}")
    bits = content[1] or len(told.qubits or model or ()) or (bits_of(noises[0][1]) if noises else None)
    return counts_of(
        content[0], str(source.path) if source.inputs else "the dictionary", told.bit_order == "left", bits
    )


def _read_table(source: Source, table: Table, noises: list[Any], told: Instructions, model: Schema | None) -> None:
    plan = Planner(table, model, told.columns, told.by, told.informed).plan(noises, kinds_of(told.kind))
    source.table, source.columns = table, plan.columns
    source.names = [table.names[column] for column in plan.columns] if table.has_header else None
    matched = model if model and len(model) == len(plan.columns) else None
    numbers, sides = _read_cells(source, table, plan, matched)
    keys, frame = source.keys, getattr(table, "frame", None)
    source.told_kinds = plan.kinds
    kinds: dict[Any, Any] = {keys[at]: own for at, column in enumerate(plan.columns) if (own := plan.kinds.get(column))}
    for at, column in enumerate(plan.columns):
        if table.alphabet or (frame is not None and hasattr(frame.dtypes.iloc[column], "ordered")):
            ordered = frame is not None and frame.dtypes.iloc[column].ordered
            kinds.setdefault(keys[at], table.alphabet or (Told.ORDERED if ordered else Told.CATEGORY))
    source.visible, channels = kinds or "found", {}
    if model is None:
        _note_which_is_one(source, [own for columns, noise, _ in plan.noises if noise.is_lopsided for own in columns])
    if told.remembered and matched:
        channels = told.remembered.aligned(matched.names).groups(len(keys))
    for columns, noise, named in plan.noises:
        places = [plan.columns.index(column) for column in columns]
        part = replace(source, columns=columns, values=numbers[:, places], unmeasured=None)
        part.usual_errors = {
            at: source.usual_errors[place] for at, place in enumerate(places) if place in source.usual_errors
        }
        part.names = source.names and [source.names[at] for at in places]
        if isinstance(named, list):
            (noise,) = ByColumn({0: noise}).aligned(None, None if frame is None else frame.index).channels.values()
        channels[tuple(places)] = _noise_for(part, noise, told, not isinstance(named, list | tuple))
        source.level = part.level or source.level
        source.usual_errors = source.usual_errors | {places[at]: error for at, error in part.usual_errors.items()}
        if part.unmeasured is not None:
            source.unmeasured = np.zeros(numbers.shape, bool) if source.unmeasured is None else source.unmeasured
            source.unmeasured[:, places] = part.unmeasured
    positive = ~np.any(numbers <= 0, axis=0)
    if matched and matched.bounds is not None:
        positive = matched.bounds[0] >= 0
    channels = _with_limits(channels, sides, positive)
    if not told.informed and channels and (rest := set(range(len(keys))).difference(*channels)):
        channels[tuple(sorted(rest))] = Exact()
    if list(channels) == [tuple(range(len(keys)))]:
        (source.noise,) = channels.values()
    elif channels:
        source.noise = ByColumn(channels).labelled(keys)


def _note_which_is_one(source: Source, columns: list[int]) -> None:
    """Rates are given for 0 and 1, which these columns may spell in other ways."""
    names: dict[tuple[Any, ...], list[Any]] = {}
    for at in map(source.columns.index, columns):
        if is_frame(source.values):
            pair = source.values.iloc[:, at].astype("category").cat.categories.tolist()
        else:
            pair = Tally.of(source.values[:, at]).values.tolist()
        if len(pair) == 2 and pair != [0, 1]:
            names.setdefault(tuple(map(label_key, pair)), []).append((source.labels or [])[at])
    for (zero, one), own in names.items():
        progress.note(f"In {join_names(own)}, the rates' 0 is {zero!r} and their 1 is {one!r}.")


def _read_cells(source: Source, table: Table, plan: Plan, model: Schema | None) -> tuple[Array, Array]:
    """Sets the values. Gives their numbers, which are zero for text, and the sides of their limits."""
    measured = {column for own, noise, _ in plan.noises if Kind.BINARY not in noise.kinds for column in own}
    numbers, texts = np.zeros((table.rows, len(plan.columns))), {}
    sides = np.zeros(numbers.shape, np.int8)
    for at, column in enumerate(plan.columns):
        labels = model.categories.get(at, []) if model else []
        if any(isinstance(label, str) for label in labels) if model else table.is_text(column):
            texts[at] = table.labels(column)
            continue
        bit = model.kinds.is_binary[at] and not labels if model else plan.kinds.get(column) is not Told.REAL
        numbers[:, at] = table.numbers([column], bit and column not in measured)[:, 0]
        sides[:, at] = table.cells(column).sides
        if model and bit and column not in measured and model.kinds.present == {Kind.BINARY}:
            table.check_bits([column], numbers[:, [at]])
        elif plan.kinds.get(column) is not Told.CATEGORY:
            table.check_stand_ins([column], numbers[:, [at]])
    source.values = numbers
    if texts:
        import pandas as pd

        cells = {
            at: table.in_order(plan.columns[at], texts[at]) if at in texts else own for at, own in enumerate(numbers.T)
        }
        source.values = pd.DataFrame(cells).set_axis(source.keys, axis=1)
    return numbers, sides


def _with_limits(channels: dict[Any, Channel], sides: Array, positive: Array) -> dict[Any, Channel]:
    limited = set(np.flatnonzero(sides.any(axis=0)).tolist())
    if exact := limited.difference(*channels):
        channels = channels | {tuple(sorted(exact)): Exact()}
    for key, noise in channels.items():
        if limited & {*key} and Kind.CONTINUOUS not in noise.kinds:
            raise InputError(f"a column with limits such as <0.3 is of reals, which {noise.name} doesn't suit")
    return {
        key: Limits(noise, sides[:, key], positive[[*key]]) if limited & {*key} else noise
        for key, noise in channels.items()
    }


def _read_unnamed(source: Source, noises: list[Any], told: Instructions) -> None:
    """The noises and kinds of data that isn't a table."""
    kinds, source.noise = kinds_of(told.kind), told.remembered
    if len(noises) == 1 and noises[0][0] in (None, EVERY):
        source.noise, noises = _noise_for(source, noises[0][1], told, True), []
    if (noises or kinds) and (source.image_list or source.counts):
        raise InputError("images and counts take one noise for all their values, and no kinds")
    if not (noises or kinds):
        return
    flat, channels = source.values.reshape(len(source.values), -1), dict[Any, Channel]()
    for columns, kind in sorted(kinds, key=lambda pair: pair[0] != EVERY):
        places = [EVERY] if columns == EVERY else places_in_array(columns, flat.shape[1])
        source.visible = ({} if source.visible == "found" else source.visible) | dict.fromkeys(places, kind)
    for columns, noise in sorted(noises, key=lambda pair: pair[0] in (None, EVERY)):
        places = places_in_array(columns, flat.shape[1])
        places = sorted(set(places).difference(*channels)) if columns in (None, EVERY) else places
        if isinstance(columns, list):
            (noise,) = ByColumn({0: noise}).aligned(None).channels.values()
        if places:
            channels[tuple(places)] = _noise_for(replace(source, values=flat[:, places]), noise, told, False)
    source.noise = ByColumn(channels) if channels else source.noise


def _described(source: Source) -> str:
    """With columns that have no names counted from 1."""
    noise = source.noise
    if (
        isinstance(noise, ByColumn)
        and isinstance(source.keys[0], int)
        and all(isinstance(at, int) for key in noise.channels for at in key)
    ):
        noise = noise.labelled(source.labels or [str(at + 1) for at in source.keys])
    return noise.describe() if noise else "none"


def _noise_for(source: Source, given: Channel, told: Instructions, follows_frame: bool) -> Channel:
    """For all of a source's columns, with plain numbers."""
    if told.patches and source.needs_patches(given):
        return of_images(given, source)
    noise, frame = looked_up(given, source, told.decimal, told.qubits), getattr(source.table, "frame", None)
    labelled = any(hasattr(to_pandas(own), "iloc") for own in vars(noise).values())
    if frame is not None and follows_frame and noise is given and not labelled:
        noise = _in_order_of_columns(noise, source.columns, frame.shape[1])
    return with_every_error_bar(noise.aligned(source.names, None if frame is None else frame.index), source)


def _in_order_of_columns(noise: Channel, used: list[int], width: int) -> Channel:
    """A noise with no labels follows the frame's own order, for all its columns or for those that are used."""
    if any(np.shape(own)[-1:] == (width,) for own in vars(noise).values()):
        return noise.of_columns(np.array(used), width)
    return noise.of_columns(np.argsort(np.argsort(used)), len(used))
