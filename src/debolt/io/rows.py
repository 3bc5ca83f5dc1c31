"""The boundary, inward: a user's data and noise become a `Schema` and `Observations`, once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from debolt.channels import Exact
from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.schema import Schema, label_key
from debolt.io.cells import Cells, array_cells, table_cells
from debolt.io.column_choice import Plan, plan_array, plan_table
from debolt.io.column_kinds import GivenKind, StatedKind
from debolt.io.conventions import conventions_of
from debolt.io.encoding import encode
from debolt.io.files.counts import Counts
from debolt.io.inference import infer_schema
from debolt.io.labels import row_order
from debolt.io.noise.labelled import with_names
from debolt.io.noise.resolution import ResolvedNoise, resolve_noise
from debolt.io.options import Data, ReadOptions, Scope
from debolt.io.source import Source, open_source
from debolt.io.tables.base import Table
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option

MAX_REPEATS = 10**8  # Learners list a row once for each repeat, at four bytes each.


@dataclass(frozen=True)
class Rows:
    """Data that has crossed the boundary, with what `debolt.io.results` needs to give results back.

    Attributes
    ----------
    schema : Schema
    observations : Observations
    source : Source
    cells : Cells
        The modelled cells as they were read.
    noise : ResolvedNoise
    unseen : array of shape (rows, columns) or None
        True for the cells whose category the model lacks. They are left as they are.
    given_kinds : dict
        What the user said of the kinds of columns, modelled or not, by their positions in the data.
    """

    schema: Schema
    observations: Observations
    source: Source
    cells: Cells
    noise: ResolvedNoise
    unseen: Array | None = None
    given_kinds: dict[int, StatedKind] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        """Every file that was read."""
        return self.source.files + self.noise.files

    def repeated(self, counts: Data, name: str = "sample_weight") -> Self:
        """Take each row to have been observed this many times. None leaves them as they are."""
        if counts is None:
            return self
        weights = np.asarray(counts, np.float64)[row_order(counts, self.cells.index, name)]
        if weights.shape != (len(self.observations),):
            raise InputError(f"{name} has shape {weights.shape}, but there are {len(self.observations)} rows")
        if not ((weights >= 0) & (weights == np.round(weights))).all():
            raise InputError(f"{name} counts repeats of each row, so it must be whole numbers, zero or more")
        if not 0 < weights.sum() <= MAX_REPEATS:
            raise InputError(f"the weights must not all be zero, nor sum to more than {MAX_REPEATS:,}")
        return replace(self, observations=replace(self.observations, counts=weights.astype(np.int64)))

    @property
    def noisy_columns(self) -> list[int]:
        """The columns that were given a noise, in order."""
        if self.noise.channel is None:
            return []
        groups = self.noise.channel.groups(len(self.schema))
        return sorted(column for columns in groups for column in columns)

    def each_row(self) -> Array:
        """Give the flat rows of codes in memory, each as many times as it was observed."""
        if self.observations.total > MAX_REPEATS:
            raise InputError(f"there are more than {MAX_REPEATS:,} shots, which is the limit")
        return self.observations.repeated().loaded().values

    def check_for_fitting(self) -> None:
        """Refuse a noise that the whole data set plainly can't have."""
        self.observations.channel.check_for_fitting(self.observations.values, self.schema.kinds)

    def warn_of_unseen(self) -> None:
        """Say if any cell has a category that the model lacks."""
        if self.unseen is not None:
            names = self.join_names(np.any(self.unseen, axis=0))
            progress.warn(
                f"Left as they are: {self.unseen.sum():,} cells of {names}, whose categories the model hasn't seen."
            )

    def join_names(self, mask: Array) -> str:
        """List these columns for a message, as the user knows them."""
        return join_names([self.cells.name(column) for column in np.flatnonzero(mask).tolist()])

    def describe_noise(self) -> str | None:
        """Say what the noise is, with the columns as the user knows them."""
        if self.noise.channel is None:
            return None
        names = [self.cells.name(column) for column in range(len(self.schema))]
        return with_names(self.noise.channel, names).describe()


def read_rows(data: Data, options: ReadOptions, schema: Schema | None = None, owner: str = "the model") -> Rows:
    """Read rows with their noise: for a fitted model if its `schema` is given, and otherwise to fit one.

    Parameters
    ----------
    data : a table, an array or counts, in memory or in a file, or a `Source` that is already open
    options : ReadOptions
    schema : Schema, optional
    owner : str
        What to call the model in a message.

    Returns
    -------
    Rows

    Examples
    --------
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"pet": ["cat", "dog", "owl"] * 2, "weight": [4.1, 9.5, 1.2, 3.9, None, 1.4]})
    >>> rows = read_rows(pets, ReadOptions(noise="pet=flip:0.1"))
    >>> rows.schema.describe()
    'categorical: pet; continuous: weight'
    >>> rows.observations.values[1]
    array([1. , 9.5])
    """
    options = with_stored_codes(options, schema)
    source = data if isinstance(data, Source) else open_source(data, options, schema)
    plan, cells = _read_cells(source, options, schema, owner)
    noise = resolve_noise(plan.placements, cells, options, schema)
    if options.positions is not None:
        plan, cells, noise = _picked(
            options.positions, plan, cells, noise, first=int(not isinstance(source.content, Counts))
        )
    if schema is None:
        schema = infer_schema(cells, noise.channel, _stated_kinds(plan, cells), options.visible)
        schema = replace(schema, conventions=conventions_of(cells, schema, options, noise.usual_errors))
        _note_what_was_inferred(schema, cells, noise.channel)
    channel = noise.channel or Exact(probabilities=options.visible == "binary")
    observations, unseen = encode(cells, schema, channel)
    if isinstance(source.content, Counts):
        observations = replace(observations, counts=source.content.shots)
    return Rows(schema, observations, source, cells, noise, unseen, plan.kinds)


def with_stored_codes(options: ReadOptions, schema: Schema | None) -> ReadOptions:
    """Use a model's missing-value codes, unless the user gives others. The plain estimators look for no others."""
    if options.blank is not None:
        return options
    if schema is not None and schema.conventions.missing_codes:
        return replace(options, blank=schema.conventions.missing_codes)
    if options.scope is Scope.ALL:
        return replace(options, blank="none")
    return options


def check_width(n_columns: int, schema: Schema | None, owner: str) -> None:
    """Refuse data that hasn't the model's number of columns, in the words that scikit-learn uses."""
    if schema is not None and n_columns != len(schema):
        raise InputError(
            f"X has {n_columns} features, but {owner} is expecting {len(schema)} features as input: "
            "the data has the wrong number of columns"
        )


def _read_cells(source: Source, options: ReadOptions, schema: Schema | None, owner: str) -> tuple[Plan, Cells]:
    content = source.content
    if isinstance(content, Table):
        if options.scope is Scope.ALL and options.columns is None:
            check_width(len(content.names), schema, owner)
        plan = plan_table(content, options, schema)
        check_width(len(plan.columns), schema, owner)
        return plan, _read_table(content, plan, options, schema)
    if options.set_aside:
        raise InputError(f"{option('by')}, {option('on')} and {option('sample_weight')} are for tables")
    if options.columns is not None:
        raise InputError(f"{option('columns')} is for tables. Only `estimate` picks other data's columns.")
    if isinstance(content, Path):
        raise InputError(f"{content} holds images: give it to a Denoiser")
    cells = array_cells(content.strings) if isinstance(content, Counts) else array_cells(content, options.missing_codes)
    check_width(cells.n_columns, schema, owner)
    if source.frame is not None:
        cells = replace(cells, names=list(map(str, source.frame.columns)), index=source.frame.index)
    elif schema is not None:
        cells = replace(cells, names=schema.names)
    plan = plan_array(cells.n_columns, options, cells.names)
    if isinstance(content, Counts):
        _check_noise_of_counts(plan, cells.n_columns)
    return plan, cells


def _picked(
    numbers: Sequence[int], plan: Plan, cells: Cells, noise: ResolvedNoise, first: int
) -> tuple[Plan, Cells, ResolvedNoise]:
    """Keep the columns with these numbers, which count from `first`, or else all. Their numbers become their names."""
    columns = [number - first for number in numbers] or plan.columns
    if not set(columns) <= set(plan.columns) or len(set(columns)) < len(columns):
        raise InputError(f"{option('columns')} takes different numbers from {first} to {cells.n_columns - 1 + first}")
    if noise.channel is not None:
        noise = ResolvedNoise(noise.channel.of_columns(np.array(columns), cells.n_columns), noise.files, noise.level)
    names = [str(column + first) for column in columns]
    return replace(plan, columns=columns), replace(cells.of_columns(columns), names=names), noise


def _check_noise_of_counts(plan: Plan, n_bits: int) -> None:
    for placement in plan.placements:
        if Kind.BINARY not in placement.noise.kinds:
            raise InputError(f"counts are of bits, which {type(placement.noise).__name__} doesn't suit: use flips")
    if plan.kinds or any(len(placement.columns) < n_bits for placement in plan.placements):
        raise InputError("counts take one noise for all their bits, and no kinds")


def _read_table(table: Table, plan: Plan, options: ReadOptions, schema: Schema | None) -> Cells:
    on_numbers = {column for one in plan.placements if Kind.BINARY not in one.noise.kinds for column in one.columns}
    if schema is not None:
        is_plain_binary = schema.kinds.is_binary & ~np.isin(np.arange(len(schema)), list(schema.categories))
        may_be_binary = set(np.array(plan.columns)[is_plain_binary].tolist())
    elif options.visible == "found":
        may_be_binary = {column for column in plan.columns if plan.kinds.get(column) is not GivenKind.REAL}
    else:
        may_be_binary = set()
    cells = table_cells(table, plan.columns, may_be_binary - on_numbers, schema, plan.dates)

    must_be_binary = schema is not None and schema.kinds.is_binary.all() and options.visible != "binary"
    for position, column in enumerate(plan.columns):
        if column in plan.dates:
            continue
        values = cells.values[:, position : position + 1]
        if must_be_binary and column in may_be_binary - on_numbers:
            table.check_bits([column], values)
        elif position not in cells.labels and plan.kinds.get(column) is not GivenKind.CATEGORY:
            table.check_stand_ins([column], values)
    return cells


def _stated_kinds(plan: Plan, cells: Cells) -> dict[int, StatedKind]:
    """Give what the user, or else the table itself, says of each modelled column's kind."""
    stated = {}
    for position, column in enumerate(plan.columns):
        kind = plan.kinds.get(column)
        if kind is None and cells.table is not None:
            kind = _kind_in_table(cells.table, column)
        if kind is not None and column not in plan.dates:
            stated[position] = kind
    return stated


def _kind_in_table(table: Table, column: int) -> StatedKind | None:
    if table.alphabet:
        return tuple(table.alphabet)
    is_ordered = table.has_ordered_categories(column)
    if is_ordered is None:
        return None
    return GivenKind.ORDERED if is_ordered else GivenKind.CATEGORY


def _note_what_was_inferred(schema: Schema, cells: Cells, channel: Channel | None) -> None:
    if schema.empty is not None:
        progress.note(
            f"Left empty, since they have no value to learn from: the columns {schema.join_names(schema.empty)}."
        )
    # Two rates are given for 0 and 1, which a column may spell in other ways.
    names_by_labels: dict[tuple[object, ...], list[str]] = {}
    for columns, noise in ({} if channel is None else channel.groups(len(schema))).items():
        has_two_rates = noise.usage.file_layout == "rates" and all(rate is not None for rate in vars(noise).values())
        if not has_two_rates:
            continue
        for column in columns:
            if schema.kinds.is_binary[column] and column in schema.categories:
                labels = tuple(map(label_key, schema.categories[column]))
                names_by_labels.setdefault(labels, []).append(cells.name(column))
    for (zero, one), names in names_by_labels.items():
        progress.note(f"In {join_names(names)}, the rates' 0 is {zero!r} and their 1 is {one!r}.")
