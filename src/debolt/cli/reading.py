"""Reading DATA and --noise together."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Gaussian
from debolt.cli.columns import read_columns
from debolt.cli.noise import NoiseSpec, parse_noise
from debolt.cli.options import DataOptions, listed, split_name
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.estimators.rows import read_rows
from debolt.files import numpy_files, pictures, sheets
from debolt.files.counts import read_counts
from debolt.files.tables import Reading, Table
from debolt.pictures.levels import picture_noise_level, table_noise_level


def read_source(options: DataOptions, model: Any = None, binary: bool | None = None) -> Source:
    """`binary` says whether the values are to be bits, where neither the noise nor the model does."""
    spec = None if options.noise is None else parse_noise(options.noise, options.qubits, options.decimal)
    path, part = split_name(options.data)
    source = Source(path, part, [path, *(spec.inputs if spec else [])])
    binary = spec.binary if spec else model.prior_.binary if model is not None else binary
    reading, suffix = Reading(options.stand_ins, options.decimal), path.suffix.lower()
    path.stat()
    if path.is_dir() or suffix in pictures.SUFFIXES:
        _read_pictures(source, binary)
    elif suffix in sheets.SUFFIXES:
        modelled = None if model is None else model.column_names_
        read_columns(source, Table.read(path, part, reading), options, spec, modelled, binary)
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
        _read_noise(source, spec)
    if source.noise is not None:
        if not source.pictures:
            source.noise.check(read_rows(source.values).values)
        progress.note(f"Noise: {source.noise.describe()}.")
    return source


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
    depth = Counter(picture.pixels.dtype for picture in source.pictures.values()).most_common(1)[0][0]
    for file in [file for file, picture in source.pictures.items() if picture.pixels.dtype != depth]:
        source.leave_out(file, "its bit depth isn't the others', so one noise level can't suit them all")


def _read_noise(source: Source, spec: NoiseSpec) -> None:
    if source.pictures and (spec.file or spec.template):
        raise InputError("pictures take one noise level, such as gaussian:25, gaussian:auto or flip:0.05")
    if not spec.auto:
        table, shape = source.table, source.values.shape
        source.noise = spec.channel(shape, None) if table is None else spec.channel_of_columns(table, source.columns)
        if source.pictures and not spec.binary:
            _check_units(source, spec.levels[0])
        return
    if source.pictures:
        source.level = picture_noise_level([picture.pixels for picture in source.pictures.values()])
    else:
        source.level = (picture_noise_level if source.picture_shaped else table_noise_level)(source.values)
    source.noise = Gaussian(source.level.sigma)
    progress.note(f"Estimated noise level: {source.level.sigma:.4g} ± {source.level.doubt:.2g}.")


def _check_units(source: Source, level: float) -> None:
    """A level meant for another scale of pixels would leave the picture as it is."""
    picture = next(iter(source.pictures.values()))
    with suppress(InputError):
        seen = picture_noise_level([picture.pixels[:256, :256]]).sigma
        if picture.white and 0 < 30 * level < seen:
            progress.note(
                f"Warning: the noise looks like {seen:.3g}, far above {level:g}. The level is in the picture's own "
                f"units, in which white is {picture.white}."
            )
