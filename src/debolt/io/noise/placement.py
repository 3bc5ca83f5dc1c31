"""Which columns a noise falls on, when the user doesn't say."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Schema
from debolt.io.column_kinds import FEW_LEVELS, GivenKind, StatedKind, spelt_alike
from debolt.io.noise.error_bars import partners
from debolt.io.noise.syntax import EVERY, Assignment, pattern_of, reference_of
from debolt.io.tables.base import Table
from debolt.io.tally import Tally
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_MIN_AXIS_ROWS = 20  # Fewer sorted values may be evenly spaced by chance.
_SMOOTH_STEPS = 0.02  # Rounding changes a step by less than this share, and sorted measurements' change by half.


@dataclass(frozen=True)
class Placement:
    """A noise, and the positions in the user's data of the columns that it falls on.

    Attributes
    ----------
    is_by_row : bool
        Whether it was given to one column by name, so that an array among its parameters has a value for each row.
    follows_table : bool
        Whether such an array, if it has no labels, is in the table's order of columns, and not in that of `columns`.
    """

    noise: Channel
    columns: list[int]
    is_by_row: bool = False
    follows_table: bool = True

    @classmethod
    def of(cls, assignment: Assignment[Channel], columns: list[int]) -> Self:
        """Place an assigned noise on these columns."""
        names = assignment.columns
        return cls(assignment.value, columns, isinstance(names, list), isinstance(names, str))


def covered(placements: list[Placement]) -> set[int]:
    """Give the columns that have a noise."""
    return {column for placement in placements for column in placement.columns}


def check_one_noise_each(placements: list[Placement], unnamed: list[Assignment[Channel]]) -> None:
    """Refuse two noises for one column. Of those with no columns, one may be for categories and one for numbers."""
    families = {Kind.BINARY in noise.value.kinds for noise in unnamed}
    n_named = sum(len(placement.columns) for placement in placements)
    if len(families) < len(unnamed) or len(covered(placements)) < n_named:
        example = option("noise", "a,b=flip:0.1")
        raise InputError(f"a column is given two noises. Name each noise's columns, as in {example}.")


def by_position(
    noises: list[Assignment[Channel]], n_columns: int, names: list[str] | None, kinds: ColumnKinds | None = None
) -> list[Placement]:
    """Place noises on an array. One with no columns takes the rest, or those that suit it if `kinds` are given."""
    placements = [Placement.of(noise, noise.positions(n_columns, names)) for noise in noises if noise.is_named]
    unnamed = [noise for noise in noises if not noise.is_named]
    check_one_noise_each(placements, unnamed)
    for noise in unnamed:
        is_suited = np.ones(n_columns, bool)
        if kinds is not None:
            suits = kinds.is_discrete == (Kind.BINARY in noise.value.kinds)
            is_suited = suits if suits.any() else is_suited
        is_suited[list(covered(placements))] = False
        if is_suited.any():
            placements.append(Placement.of(noise, np.flatnonzero(is_suited).tolist()))
    return placements


def is_one_level(noise: Assignment[Channel]) -> bool:
    """Tell whether a noise is one level with no columns, which can't be meant for every number in a table."""
    channel = noise.value
    has_values_by_column = channel.ndim > 0 or reference_of(channel).startswith("@") or pattern_of(channel)
    return not (noise.columns == EVERY or has_values_by_column or channel.usage.suits_every_column)


def discrete_columns(
    noise: Assignment[Channel], table: Table, free: list[int], kinds: dict[int, StatedKind]
) -> list[int]:
    """Choose a flip's columns: the binary numbers and yes/no words or, if there are none, the categories."""
    pattern = pattern_of(noise.value)
    free = [column for column in free if kinds.get(column) is not GivenKind.REAL]
    if pattern:
        free = list(partners(table, free, pattern))
    tallies = {column: _tally(table, column) for column in free if not table.is_text(column)}
    for column in tallies.keys() - kinds.keys():
        _check_codes(table, column, tallies[column])
    discrete = []
    for column in free:
        if column not in tallies or column in kinds or tallies[column].could_be_codes or tallies[column].is_one_bit:
            discrete.append(column)
    if not discrete and tallies:
        table.check_bits(list(tallies), table.numbers(list(tallies), signed_bits=True))
    if noise.columns == EVERY or pattern or noise.value.usage.suits_every_column:
        return discrete
    binary = [column for column in discrete if column in tallies and tallies[column].could_be_binary]
    return binary or discrete


def numeric_columns(
    noise: Assignment[Channel], table: Table, free: list[int], kinds: dict[int, StatedKind], is_asked: bool
) -> list[int]:
    """Choose the columns of a noise on numbers. `is_asked` says that the user named those to model."""
    numeric = [column for column in free if not table.is_text(column)]
    pattern = pattern_of(noise.value)
    if pattern and noise.columns != EVERY:
        paired = list(partners(table, numeric, pattern))
        return numeric if is_asked and not paired else paired
    if is_asked or not is_one_level(noise):
        return numeric
    # Beside decimals, whole numbers are taken to be exact if they are few, or if the noise is finer than they are.
    is_fine = not reference_of(noise.value) and 0 < noise.value.white_level < 1 and table.rows >= FEW_LEVELS
    whole = [column for column in numeric if column not in kinds and _is_whole(table, column)]
    if len(whole) == len(numeric):
        return numeric
    few_levels = min(FEW_LEVELS, table.rows / 5)
    exact = {column for column in whole if is_fine or len(_tally(table, column).values) <= few_levels}
    return [column for column in numeric if column not in exact]


def by_schema(
    noise: Assignment[Channel], table: Table, schema: Schema, free: dict[int, int], is_asked: bool
) -> list[int]:
    """Choose columns by what a model found them to be, and not by these rows. `free` gives their place in the model."""
    channel = noise.value
    numeric = [column for column, place in free.items() if not schema.is_text(place)]
    if Kind.BINARY in channel.kinds:
        suited = [column for column, place in free.items() if schema.kinds.is_discrete[place]]
        likeliest = [column for column in numeric if schema.kinds.is_binary[free[column]]]
        is_selective = noise.columns != EVERY and not channel.usage.suits_every_column
    else:
        suited = numeric
        likeliest = [column for column in numeric if schema.kinds.is_continuous[free[column]]]
        is_selective = is_one_level(noise) and not is_asked
        if schema.bounds is not None and not reference_of(channel) and 0 < channel.white_level < 1:
            likeliest = [column for column in likeliest if not schema.bounds.step[free[column]]] or likeliest
    if pattern_of(channel) and noise.columns != EVERY:
        return list(partners(table, suited, pattern_of(channel)))
    if is_selective:
        return likeliest or suited
    return suited


def check_flipped_columns(table: Table, placements: list[Placement], kinds: dict[int, StatedKind]) -> None:
    """Refuse a stray value or a second spelling, since each extra category changes what a flip means."""
    flipped = covered([placement for placement in placements if Kind.BINARY in placement.noise.kinds])
    for column in sorted(flipped - kinds.keys()):
        if table.is_text(column):
            _check_spellings(table, column)
        else:
            _check_codes(table, column, _tally(table, column))


def is_axis(table: Table, column: int) -> bool:
    """Tell whether a column runs down the table in smoothly changing steps, as wavelengths do and nothing noisy can."""
    values = table.cells(column).quick
    if values is None or len(values) < _MIN_AXIS_ROWS or not np.isfinite(values).all():
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool((steps > 0).all() and np.median(np.abs(np.diff(steps)) / steps[1:]) < _SMOOTH_STEPS)


def _tally(table: Table, column: int) -> Tally:
    return Tally.of(table.cells(column).numbers)


def _is_whole(table: Table, column: int) -> bool:
    return not np.nansum(table.cells(column).numbers % 1) and _tally(table, column).is_whole


def _check_codes(table: Table, column: int, tally: Tally) -> None:
    strays = tally.strays(include_missing_codes="none" not in table.reading.blanks)
    if not len(strays):
        return
    row = int(np.argmax(np.isin(table.cells(column).numbers, strays)))
    raise InputError(
        f"{table.place(row, column)} isn't binary, nor like the column's other codes. Name a missing-value code with "
        f"{option('blank')}, or if it is a category, give {option('kind', {table.names[column]: 'category'})}."
    )


def _check_spellings(table: Table, column: int) -> None:
    labels = table.labels(column).tolist()
    twins = spelt_alike(dict.fromkeys(labels))
    if twins is None:
        return
    rare, usual = sorted(twins, key=labels.count)
    raise InputError(
        f"{table.place(labels.index(rare), column)} differs from {usual!r} only in spelling. Spell them alike, or if "
        f"they are two categories, give {option('kind', {table.names[column]: 'category'})}."
    )
