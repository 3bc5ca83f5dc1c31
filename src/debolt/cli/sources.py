"""DATA and --noise, read together: values, their noise, and what is needed to write them back."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Channel, Gaussian
from debolt.channels.base import first_non_bit
from debolt.cli.noise import NoiseSpec, channel_for, parse_noise, split_name
from debolt.cli.options import DataOptions, listed
from debolt.errors import InputError
from debolt.estimators.levels import NoiseLevel, picture_noise_level, table_noise_level
from debolt.estimators.patches import check_pictures
from debolt.estimators.rows import read_rows
from debolt.files import numpy_files, pictures, sheets
from debolt.files.counts import Counts, read_counts
from debolt.files.pictures import Picture
from debolt.files.tables import Reading, Table, name_key

SMALLEST_PICTURE = 16  # Rows of an array with shorter sides than this are modelled whole.


@dataclass
class Source:
    """values: (rows, ...), or empty for picture files. inputs: every file read.

    One of `table` (with the `columns` used), `counts` and `pictures` is set, unless DATA was an array.
    failures: what was wrong with the pictures in a folder that couldn't be read.
    """

    path: Path
    part: str | None
    inputs: list[Path]
    values: Array = field(default_factory=lambda: np.zeros((0, 0)))
    names: list[str] | None = None
    noise: Channel | None = None
    level: NoiseLevel | None = None
    table: Table | None = None
    columns: list[int] = field(default_factory=list)
    counts: Counts | None = None
    pictures: dict[Path, Picture] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def picture_shaped(self) -> bool:
        shape = self.values.shape[1:]
        return len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_PICTURE and shape[2:] in ((), (1,), (3,))

    @property
    def weights(self) -> Array | None:
        return None if self.counts is None else self.counts.shots

    @staticmethod
    def is_table(data: str) -> bool:
        return split_name(data)[0].suffix.lower() in sheets.SUFFIXES

    def usable_pictures(self, side: int, channels: int | None = None) -> Any:
        """The pictures for patches. In a folder, one that doesn't suit joins the failures."""
        if not self.pictures:
            return self.values
        if self.path.is_dir():
            depth = Counter(picture.pixels.dtype for picture in self.pictures.values()).most_common(1)[0][0]
            for file, picture in list(self.pictures.items()):
                try:
                    check_pictures([picture.pixels], side, channels or picture.pixels.shape[2])
                    if picture.pixels.dtype != depth:
                        raise InputError("its bit depth isn't the others', so one noise level can't suit them all")
                except InputError as error:
                    self.failures.append(f"{file}: {error}")
                    del self.pictures[file]
        if not self.pictures:
            raise InputError("; ".join(self.failures))
        return [picture.pixels for picture in self.pictures.values()]

    def report_failures(self) -> None:
        if self.failures:
            raise InputError("\n".join(["these pictures were left out, and the others are done:", *self.failures]))

    @property
    def labels(self) -> list[str] | None:
        """What to call the columns: their names, or their places in a table with no header."""
        return self.names or [str(column + 1) for column in self.columns] or None

    def rows(self) -> Array:
        """One row an item: counts are spelt out, and pictures stacked."""
        if self.counts is not None:
            return np.repeat(self.values, self.counts.shots, axis=0)
        if not self.pictures:
            return self.values
        if len({picture.pixels.shape for picture in self.pictures.values()}) > 1:
            raise InputError(f"the pictures in {self.path} differ in size, so they can only be modelled by patches")
        stack = np.stack([picture.pixels for picture in self.pictures.values()])
        return stack[..., 0] if stack.shape[-1] == 1 else stack


def read_source(options: DataOptions, model: Any = None, binary: bool | None = None) -> Source:
    """`binary` says whether the values are to be bits, where neither the noise nor the model does."""
    spec = None if options.noise is None else parse_noise(options.noise)
    path, part = split_name(options.data)
    source = Source(path, part, [path, *([split_name(spec.file)[0]] if spec and spec.file else [])])
    binary = spec.binary if spec else model.prior_.binary if model is not None else binary
    reading, suffix = Reading(_stand_ins(options), options.decimal), path.suffix.lower()
    path.stat()
    if path.is_dir() or suffix in pictures.SUFFIXES:
        _read_pictures(source, binary)
    elif suffix in sheets.SUFFIXES:
        _read_table(source, Table.read(path, part, reading), options, spec, model, binary)
    elif suffix == ".json":
        source.counts = read_counts(path)
        source.values = source.counts.strings
    elif suffix in numpy_files.SUFFIXES:
        source.values = _read_array(path, part, reading)
    else:
        known = ", ".join((*numpy_files.SUFFIXES, *sheets.SUFFIXES, ".json", *pictures.SUFFIXES))
        raise InputError(f"can't tell what {path} holds from its extension. debolt reads {known}.")
    if source.table is None and (options.columns or options.by):
        raise InputError("--columns and --by are for tables, and for other data only `estimate` takes --columns")
    if spec is not None and source.noise is None:
        _read_noise(source, spec, options.qubits, Reading(decimal=options.decimal))
    if source.noise is not None:
        if not source.pictures:
            source.noise.check(read_rows(source.values).values)
        progress.note(f"Noise: {source.noise.describe()}.")
    return source


def _stand_ins(options: DataOptions) -> tuple[str, ...]:
    return () if options.blank is None else tuple(options.blank.split(","))


def _read_array(path: Path, part: str | None, reading: Reading) -> Array:
    values = numpy_files.read_array(path, part)
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold an array of numbers, not {'one value' if values.ndim == 0 else values.dtype}"
        )
    if reading.blanks not in ((), ("none",)):
        stand_ins = listed(",".join(reading.blanks), float, "--blank")
        values = np.where(np.logical_or.reduce([values == value for value in stand_ins]), np.nan, values)
    return values


def _read_pictures(source: Source, binary: bool | None) -> None:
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
            source.pictures[file] = pictures.as_bilevel(picture, file) if binary else picture
        except (InputError, OSError) as error:
            if not path.is_dir():
                raise
            source.failures.append(str(error))
    if not source.pictures:
        raise InputError("; ".join([f"{path} has no PNG, JPEG or TIFF picture that can be read", *source.failures]))


def _read_table(
    source: Source, table: Table, options: DataOptions, spec: NoiseSpec | None, model: Any, binary: bool | None
) -> None:
    template = spec.template if spec else None
    source.table, source.columns = table, _chosen_columns(table, options, template, getattr(model, "_names", None))
    source.names = [table.names[column] for column in source.columns] if table.has_header else None
    source.values = table.numbers(source.columns, signed_bits=binary is not False)
    if binary:
        table.check_bits(source.columns, source.values)
    elif first_non_bit(source.values):
        source.values = table.numbers(source.columns)
    checked = [] if binary else [(source.columns, source.values)]
    if template:
        error_columns = [table.column(template.replace("{}", table.names[column])) for column in source.columns]
        errors = np.where(np.isnan(source.values), np.nan, table.numbers(error_columns))
        source.values[np.isnan(errors)] = np.nan
        source.noise = Gaussian(errors)
        checked.append((error_columns, errors))
    for columns, values in checked if "none" not in _stand_ins(options) else ():
        table.check_stand_ins(columns, values)


def _chosen_columns(table: Table, options: DataOptions, template: str | None, modelled: list[str] | None) -> list[int]:
    asked = None if options.columns is None else table.columns(options.columns)
    if modelled and table.has_header:
        columns = [table.column(name, needed_by="the model") for name in modelled]
        if asked is not None and sorted(asked) != sorted(columns):
            raise InputError(f"--columns doesn't match the model's columns, which are {', '.join(modelled)}")
        reasons = {c: "not in the model" for c in range(len(table.names)) if c not in columns and not template}
    elif asked is not None:
        return asked
    else:
        reasons = {column: why for column in range(len(table.names)) if (why := table.why_not_data(column))}
        grouping = table.columns(options.by) if options.by else []
        names = [name_key(name) for name in table.names]
        if template:
            partners = {column: name_key(template.replace("{}", name)) for column, name in enumerate(table.names)}
            grouping += [names.index(partner) for partner in partners.values() if partner in names]
            reasons = {c: reasons.get(c, "no error bars") for c, partner in partners.items() if partner not in names}
        columns = [column for column in range(len(names)) if column not in reasons and column not in grouping]
        reasons = {column: why for column, why in reasons.items() if column not in grouping}
    left = ", ".join(f"{table.names[column]} ({why})" for column, why in reasons.items() if why != "empty")
    if not columns:
        raise InputError(f"{table.sheet.source} has no column to model: {left}. Name the ones to use with --columns.")
    if left:
        progress.note(f"Not modelled: {left}. Choose otherwise with --columns.")
    return columns


def _read_noise(source: Source, spec: NoiseSpec, qubits: str | None, reading: Reading) -> None:
    if source.pictures and (spec.file or spec.template):
        raise InputError("pictures take one noise level, such as gaussian:25, gaussian:auto or flip:0.05")
    if not spec.auto:
        source.noise = _given_noise(source, spec, qubits, reading)
        return
    if source.pictures:
        source.level = picture_noise_level([picture.pixels for picture in source.pictures.values()])
    else:
        source.level = (picture_noise_level if source.picture_shaped else table_noise_level)(source.values)
    source.noise = Gaussian(source.level.sigma)
    progress.note(f"Estimated noise level: {source.level.sigma:.4g} ± {source.level.doubt:.2g}.")


def _given_noise(source: Source, spec: NoiseSpec, qubits: str | None, reading: Reading) -> Channel:
    """A file that names no columns follows the table's own order, for the columns used or for all its data."""
    table = source.table
    if table is None or spec.file is None:
        return channel_for(spec, source.values.shape, source.names, qubits, reading)

    def for_columns(listed: list[int]) -> Channel:
        names = [table.names[column] for column in listed] if table.has_header else None
        channel = channel_for(spec, (len(source.values), len(listed)), names, qubits, reading)
        return channel.reordered(np.array([listed.index(column) for column in source.columns]), len(listed))

    try:
        return for_columns(sorted(source.columns))
    except InputError:
        with suppress(InputError):
            every = range(len(table.names))
            return for_columns([c for c in every if c in source.columns or not table.why_not_data(c)])
        raise
