"""Turning placed noises into one channel with plain numbers, for the modelled cells in their order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from sklearn.base import clone

from debolt.channels import Exact, Limits, side_by_side
from debolt.channels.swaps import Swaps
from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.schema import Schema
from debolt.io.cells import Cells
from debolt.io.noise import error_bars, files, labelled, placement
from debolt.io.noise.level import NoiseLevel, table_noise_level
from debolt.io.noise.placement import Placement
from debolt.io.noise.syntax import ESTIMATED, parse_noises, pattern_of, reference_of
from debolt.io.options import Noise, ReadOptions, Scope
from debolt.io.tables import cells as spellings
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_ROWS_FOR_A_MEDIAN = 20_000  # They give it to 1%.


@dataclass(frozen=True)
class ResolvedNoise:
    """The noise on some cells, and what came to light in resolving it.

    Attributes
    ----------
    channel : Channel or None
    files : list of Path
        Those that were read.
    level : NoiseLevel or None
        The estimate, if the level was estimated.
    unmeasured : array of shape (rows, columns) or None
        True for the cells that have a value but no error bar. They are left as they are.
    usual_errors : dict
        By column, the median error bar, which the model takes such a cell to have.
    """

    channel: Channel | None
    files: list[Path] = field(default_factory=list)
    level: NoiseLevel | None = None
    unmeasured: Array | None = None
    usual_errors: dict[int, float] = field(default_factory=dict)


def resolve_noise(
    placements: list[Placement], cells: Cells, options: ReadOptions, schema: Schema | None
) -> ResolvedNoise:
    """Resolve each placed noise, or else the model's own, and put them side by side."""
    if options.qubits is not None and placements and not any(files.is_calibration(one.noise) for one in placements):
        example = option("noise", "flip:@calibration.json")
        raise InputError(f"{option('qubits')} goes with an mthree calibration, as in {example}")
    channels: dict[tuple[int, ...], Channel] = {}
    if schema is not None and options.stored_noise is not None:
        channels |= labelled.by_position(options.stored_noise, schema.names).groups(len(schema))
    known_errors = {} if schema is None else schema.conventions.usual_errors
    position_of = {column: position for position, column in enumerate(cells.table_columns)}

    whole = ResolvedNoise(None, level=options.stored_level)
    for one in placements:
        positions = [position_of.get(column, column) for column in one.columns]
        errors = {member: known_errors[column] for member, column in enumerate(positions) if column in known_errors}
        part = _resolve_one(one, cells.of_columns(positions), options, errors)
        channels[tuple(positions)] = part.channel or Exact()
        whole = _with_part(whole, part, positions, cells.values.shape)

    if cells.limits is not None:
        channels = _with_limits(channels, cells, schema)
    if not channels:
        return whole
    return replace(whole, channel=side_by_side(_merged(channels), cells.n_columns))


def noise_for_schema(noise: Noise, schema: Schema) -> ResolvedNoise:
    """Resolve a noise for a model's own samples. One with no columns falls on those that suit it."""
    noises = parse_noises(noise)
    if any(reference_of(one.value) == ESTIMATED for one in noises):
        raise InputError(f"a noise's level is estimated from data, not from a model: give it, or {option('data')}")
    placements = placement.by_position(noises, len(schema), schema.names, schema.kinds)
    for one in placements:
        if Kind.BINARY not in one.noise.kinds and schema.kinds.is_binary.all():
            raise InputError(f"{type(one.noise).__name__} doesn't suit a model of binary columns")
    cells = Cells(np.zeros((1, len(schema))), schema.shape, schema.names)
    resolved = resolve_noise(placements, cells, ReadOptions(), None)
    if resolved.channel is not None and resolved.channel.ndim > 1:
        raise InputError("a model's samples have no error bars of their own: give one level, or one a column")
    return resolved


def estimated_noise(noise: Channel, level: NoiseLevel) -> Channel:
    """Give a noise whose level was to be estimated that level."""
    progress.note(f"Estimated noise level: {level.sigma:.4g} ± {level.error:.2g}.")
    return type(noise)(level.sigma)


def _resolve_one(
    one: Placement, cells: Cells, options: ReadOptions, usual_errors: Mapping[int, float]
) -> ResolvedNoise:
    noise = one.noise
    if isinstance(noise, Swaps) and noise.is_unknown:  # It takes the whole table, and models of its columns.
        return ResolvedNoise(noise)
    if reference_of(noise) and options.scope is not Scope.ALL:
        return _look_up(noise, cells, options, usual_errors)
    if one.is_by_row:
        noise = labelled.by_row(noise, cells.index)
    elif one.follows_table and cells.table is not None and not labelled.has_labels(noise):
        noise = _in_order_of_cells(noise, cells.table_columns, len(cells.table.names))
    noise = labelled.by_position(_in_the_table_s_words(noise, cells), cells.names, cells.index)
    if len(cells.row_shape) > 1:
        noise = _for_flat_rows(noise, cells)
    return _with_every_error_bar(noise, cells, usual_errors)


def _for_flat_rows(noise: Channel, cells: Cells) -> Channel:
    """Flatten parameters that have the shape of a row, or of all the rows, as the user has them."""
    flat_shapes = {cells.row_shape: (cells.n_columns,), (len(cells.values), *cells.row_shape): cells.values.shape}

    def flat(value: Array) -> Array:
        if np.shape(value) in flat_shapes:
            return value.reshape(flat_shapes[value.shape])
        return value

    return noise.map_parameters(flat)


def _look_up(noise: Channel, cells: Cells, options: ReadOptions, usual_errors: Mapping[int, float]) -> ResolvedNoise:
    """Find the values that a noise refers to: in a file, in the table's own columns, or by estimating them."""
    channel_type = type(noise)
    reference = reference_of(noise)
    file = files.file_of(noise)
    if file is not None:
        noise = _in_the_table_s_words(files.read_noise(noise, *file, cells, options), cells)
        resolved = _with_every_error_bar(labelled.by_position(noise, None), cells, usual_errors)
        return replace(resolved, files=[file[0]])
    if reference == ESTIMATED and channel_type.usage.can_be_estimated:
        level = table_noise_level(cells.values)
        return ResolvedNoise(estimated_noise(noise, level), level=level)
    if not pattern_of(noise):
        raise InputError(
            f"{channel_type.name} takes numbers, @file or a pattern such as {{}}_err, and not {reference!r}"
        )
    if Kind.BINARY in channel_type.kinds:
        return ResolvedNoise(error_bars.read_rates(channel_type, reference, cells))
    errors, correlations = error_bars.read_error_bars(channel_type, reference, cells)
    resolved = _with_every_error_bar(channel_type(errors), cells, usual_errors)
    if correlations is None:
        return resolved
    (errors,) = vars(resolved.channel).values()
    return replace(resolved, channel=channel_type(correlations * errors[:, None] * errors[:, :, None]))


def _in_order_of_cells(noise: Channel, table_columns: list[int], table_width: int) -> Channel:
    """Reorder a noise that follows the table's order, for all its columns or for those that it falls on."""
    if any(np.shape(value)[-1:] == (table_width,) for value in vars(noise).values()):
        return noise.of_columns(np.array(table_columns), table_width)
    return noise.of_columns(np.argsort(np.argsort(table_columns)), len(table_columns))


def _in_the_table_s_words(noise: Channel, cells: Cells) -> Channel:
    """A table's yes and no, or its −1 and 1, are read as 0 and 1, so a confusion matrix's labels must be too."""
    if noise.categories is None or cells.table is None or cells.labels:
        return noise
    numbers = [spellings.number(spellings.plain(str(label)), ".") for label in noise.categories]
    if None in numbers:
        return noise
    if set(numbers) == {-1, 1} and not (cells.values == -1).any():
        numbers = [float(number == 1) for number in numbers]
    return clone(noise.reusable).set_params(labels=numbers)


def _with_every_error_bar(noise: Channel, cells: Cells, usual_errors: Mapping[int, float]) -> ResolvedNoise:
    """Give each value that has no error bar its column's usual one."""
    parameters = list(vars(noise).values())
    if Kind.BINARY in noise.kinds or len(parameters) != 1 or np.shape(parameters[0]) != cells.values.shape:
        return ResolvedNoise(noise)
    (errors,) = parameters
    some = np.ma.masked_invalid(errors[:: len(errors) // _ROWS_FOR_A_MEDIAN + 1])
    usual = dict(enumerate(np.ma.median(some, axis=0).filled(0).tolist())) | dict(usual_errors)
    unmeasured = np.isnan(errors) & (cells.values == cells.values)
    if not unmeasured.any():
        return ResolvedNoise(noise, usual_errors=usual)
    progress.note(f"Left as they are, since they have no error bar: {unmeasured.sum():,} of the values.")
    filled = np.where(unmeasured, list(usual.values()), errors)
    return ResolvedNoise(type(noise)(filled), unmeasured=unmeasured, usual_errors=usual)


def _with_part(
    whole: ResolvedNoise, part: ResolvedNoise, positions: list[int], shape: tuple[int, ...]
) -> ResolvedNoise:
    """Add what came to light about the columns at these positions."""
    unmeasured = whole.unmeasured
    if part.unmeasured is not None:
        unmeasured = np.zeros(shape, bool) if unmeasured is None else unmeasured
        unmeasured[:, positions] = part.unmeasured
    usual_errors = whole.usual_errors | {positions[member]: error for member, error in part.usual_errors.items()}
    return ResolvedNoise(None, whole.files + part.files, part.level or whole.level, unmeasured, usual_errors)


def _with_limits(
    channels: dict[tuple[int, ...], Channel], cells: Cells, schema: Schema | None
) -> dict[tuple[int, ...], Channel]:
    """Wrap the channel of each column that has cells such as <0.3."""
    assert cells.limits is not None
    limited = set(np.flatnonzero(cells.limits.any(axis=0)).tolist())
    is_positive = ~np.any(cells.values <= 0, axis=0)
    if schema is not None and schema.bounds is not None:
        is_positive = schema.bounds.low >= 0
    exact = limited.difference(*channels)
    if exact:
        channels = channels | {tuple(sorted(exact)): Exact()}
    wrapped = dict(channels)
    for columns, noise in channels.items():
        if limited.isdisjoint(columns):
            continue
        if Kind.CONTINUOUS not in noise.kinds:
            raise InputError(f"a column with limits such as <0.3 is continuous, which {noise.name} doesn't suit")
        wrapped[columns] = Limits(noise, cells.limits[:, columns], is_positive[list(columns)])
    return wrapped


def _merged(channels: dict[tuple[int, ...], Channel]) -> dict[tuple[int, ...], Channel]:
    """Join the columns that have the same noise, since they are quicker to work on together."""
    groups: dict[object, tuple[list[int], Channel]] = {}
    for columns, channel in channels.items():
        key: object = columns
        if channel.ndim == 0:
            key = (type(channel), *(repr(np.ravel(value).tolist()) for value in vars(channel).values()))
        groups.setdefault(key, ([], channel))[0].extend(columns)
    return {tuple(columns): channel for columns, channel in groups.values()}
