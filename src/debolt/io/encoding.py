"""Cells as a model's codes, and a channel that is made for those codes."""

from collections.abc import Sequence

import numpy as np

from debolt.channels import observe, side_by_side
from debolt.core.channel import Channel
from debolt.core.observations import Observations
from debolt.core.schema import Label, Schema
from debolt.io.cells import Cells
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


def encode(cells: Cells, schema: Schema, channel: Channel) -> tuple[Observations, Array | None]:
    """Give the observations, and a mask of any cells whose category the model lacks.

    Those count as missing or, among ordered numbers, as the nearest level.
    """
    channels = _for_labels(channel, schema)
    # A noise on numbers reads the observed number itself, even where the clean one is among a few levels.
    read_as_numbers = {column for columns, part in channels.items() if not part.reads_codes for column in columns}
    to_encode = [column for column in schema.categories if column not in read_as_numbers]
    values = cells.values
    unseen = None
    if to_encode:
        is_small = schema.kinds.is_discrete.all() and not read_as_numbers
        values = cells.values.astype(np.float32 if is_small else np.float64, order="F")
        for column in to_encode:
            values[:, column] = _codes(cells, column, schema.categories[column])
        values = np.ascontiguousarray(values)
        is_unseen = np.isnan(values) & (cells.values == cells.values)
        unseen = is_unseen if is_unseen.any() else None
        for column in np.flatnonzero(is_unseen.any(axis=0)).tolist():
            if schema.ordered is not None and schema.ordered[column] and not schema.is_text(column):
                rows = is_unseen[:, column]
                distances = np.abs(cells.values[rows, column, None] - schema.levels(column))
                values[rows, column] = distances.argmin(axis=1)
    return observe(values, side_by_side(channels, len(schema)), schema.kinds), unseen


def observe_codes(codes: Array, schema: Schema, channel: Channel) -> Observations:
    """Take a model's own flat rows, in which categories are codes, as observed through a channel."""
    text_labels = {column: labels for column, labels in schema.categories.items() if schema.is_text(column)}
    values = codes
    if len(text_labels) < len(schema.categories):
        values = codes.astype(np.float64)
        for column in schema.categories.keys() - text_labels.keys():
            values[:, column] = np.array(schema.categories[column])[codes[:, column].astype(int)]
    observations, _ = encode(Cells(values, schema.shape, labels=text_labels), schema, channel)
    return observations


def _for_labels(channel: Channel, schema: Schema) -> dict[tuple[int, ...], Channel]:
    """Split a channel where it depends on its discrete columns' labels, and give each part those."""
    channels = {}
    for columns, part in channel.groups(len(schema)).items():
        if not schema.kinds.is_discrete.any() or type(part).for_labels is Channel.for_labels:
            channels[columns] = part
            continue
        members_by_labels: dict[tuple[Label, ...], list[int]] = {}
        for member, column in enumerate(columns):
            members_by_labels.setdefault(tuple(schema.labels(column)), []).append(member)
        for labels, members in members_by_labels.items():
            group = tuple(columns[member] for member in members)
            piece = part if group == columns else part.of_columns(np.array(members), len(columns))
            try:
                channels[group] = piece.for_labels(list(labels)) if labels else piece
            except InputError as error:
                raise InputError(f"column {schema.name(group[0])!r}: {error}") from None
    return channels


def _codes(cells: Cells, column: int, labels: Sequence[Label]) -> Array:
    """Give the code of each of a column's cells, or NaN."""
    observed = cells.values[:, column]
    if column in cells.labels:
        code_of = {str(label): code for code, label in enumerate(labels)}
        codes = np.array([*(code_of.get(str(label), np.nan) for label in cells.labels[column]), np.nan])
        return codes[np.nan_to_num(observed, nan=-1).astype(int)]
    if any(isinstance(label, str) for label in labels):
        raise InputError("the model has columns of text, so it takes a table or a data frame")
    numbers = np.array(labels, np.float64)
    order = numbers.argsort()
    nearest = order[np.searchsorted(numbers[order][:-1], observed)]
    return np.where(numbers[nearest] == observed, nearest, np.nan)
