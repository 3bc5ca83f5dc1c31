"""Inferring a schema from the cells, their noise, and whatever the user says of their kinds."""

from dataclasses import replace

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.privacy import MIN_ROWS
from debolt.core.schema import Bounds, Label, Schema, label_key
from debolt.io import column_kinds
from debolt.io.cells import Cells, empty_columns
from debolt.io.column_kinds import ColumnSpec, GivenKind, StatedKind
from debolt.io.nominal import find_codes
from debolt.io.relations import find_relations
from debolt.io.tally import MAX_CODES, Tally
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

_KIND_OF_VISIBLE = {
    "binary": GivenKind.CATEGORY,
    "gaussian": GivenKind.REAL,
    "categorical": GivenKind.CATEGORY,
    "ordered": GivenKind.ORDERED,
}
_MAX_TALLIED_CELLS = 2 * 10**7  # A second's sorting. A larger table is judged by evenly spaced rows.
_MAX_INSPECTED_COLUMNS = 2**14  # Wider rows are images or the like, and are all continuous.
_ROWS_FOR_NOISE_LEVELS = 1000  # They give a median closely enough to choose a kind by.


def infer_schema(cells: Cells, channel: Channel | None, stated: dict[int, StatedKind], visible: str) -> Schema:
    """Infer each column's kind, categories and bounds. `visible` is as for `BoltzmannMachine`."""
    if visible not in ("auto", "found", *_KIND_OF_VISIBLE):
        raise InputError(f"visible must be auto, found, {', '.join(_KIND_OF_VISIBLE)} or a dictionary, not {visible!r}")
    is_empty = empty_columns(cells.values)
    if is_empty.all():
        raise InputError("every cell of the data is missing")
    schema = Schema(cells.row_shape, ColumnKinds([]), cells.names, empty=is_empty if is_empty.any() else None)

    if len(cells.values) < MIN_ROWS:
        schema = replace(schema, thin=~is_empty)
    if not (stated or cells.labels or cells.dates or cells.limits is not None):
        kind = _one_kind(cells, channel, visible)
        if kind is Kind.BINARY:
            return replace(schema, kinds=ColumnKinds.all_binary(cells.n_columns))
        if kind is Kind.CONTINUOUS:
            return replace(schema, kinds=ColumnKinds.all_continuous(cells.n_columns))
    if visible in _KIND_OF_VISIBLE:
        columns = [column for column in range(cells.n_columns) if column not in cells.dates]
        stated = dict.fromkeys(columns, _KIND_OF_VISIBLE[visible]) | stated
    specs = _infer_columns(cells, channel, stated)
    relations = find_relations(cells.values, _exact_numbers(cells, channel))
    return replace(_with_specs(schema, specs), thin=_thin_columns(cells, specs), relations=relations)


def _exact_numbers(cells: Cells, channel: Channel | None) -> list[int]:
    """List the columns that have neither text nor noise."""
    groups = {} if channel is None else channel.groups(cells.n_columns)
    noisy = {column for columns, noise in groups.items() if noise.is_noise for column in columns}
    return sorted(set(range(cells.n_columns)) - noisy - cells.labels.keys())


def _one_kind(cells: Cells, channel: Channel | None, visible: str) -> Kind | None:
    """Give the kind of all the columns, where they needn't be looked at one by one."""
    if channel is not None and (channel.categories or channel not in channel.groups(cells.n_columns).values()):
        return None
    if visible not in ("auto", "found"):
        return {"binary": Kind.BINARY, "gaussian": Kind.CONTINUOUS}.get(visible)
    is_discrete_noise = channel is not None and channel.kinds[0] is Kind.BINARY
    if channel is not None and is_discrete_noise and Kind.CATEGORICAL not in channel.kinds:
        return Kind.BINARY
    if (channel is None or channel.mixes([0, 1])) and not first_non_binary(cells.values):
        return Kind.BINARY
    if is_discrete_noise or (channel is not None and channel.usage.adapts_to_labels):
        return None
    if visible == "auto" or len(cells.row_shape) > 1 or cells.n_columns > _MAX_INSPECTED_COLUMNS:
        return Kind.CONTINUOUS
    return None


def _infer_columns(cells: Cells, channel: Channel | None, stated: dict[int, StatedKind]) -> list[ColumnSpec]:
    rows = slice(None, None, -(-cells.values.size // _MAX_TALLIED_CELLS))
    inspector = _Inspector(cells, rows, stated)
    specs = {}
    for column, kind in stated.items():
        if isinstance(kind, tuple):
            specs[column] = column_kinds.as_categories(kind, cells.name(column))
    groups = {} if channel is None else channel.groups(cells.n_columns)
    for columns, noise in groups.items():
        if noise.is_noise:
            specs = inspector.noisy_columns(columns, noise, set(specs)) | specs
    for column in cells.dates.keys() - specs.keys():
        specs[column] = column_kinds.of_dates(inspector.tallies[column], cells.dates[column].layout.in_days)
    specs |= inspector.exact_columns([column for column in range(cells.n_columns) if column not in specs])
    for column in cells.labels:
        specs[column] = inspector.checked_text(column, specs[column])
    return [specs[column] for column in range(cells.n_columns)]


class _Inspector:
    """It looks at the columns one by one, in some of the rows."""

    def __init__(self, cells: Cells, rows: slice, stated: dict[int, StatedKind]) -> None:
        self.cells = cells
        self.rows = rows
        self.values = np.asarray(cells.values[rows])
        self.given = {column: kind for column, kind in stated.items() if isinstance(kind, GivenKind)}
        self.has_stated_kinds = bool(stated)
        numeric = [column for column in range(cells.n_columns) if column not in cells.labels]
        self.tallies = {column: Tally.of(self.values[:, column]) for column in numeric}

    def noisy_columns(self, columns: tuple[int, ...], noise: Channel, known: set[int]) -> dict[int, ColumnSpec]:
        """Infer the columns that one noise falls on, but for those that are `known`."""
        specs = {}
        noise_stds = None
        for member, column in enumerate(columns):
            if column in known:
                continue
            tally = self.tallies.get(column)
            is_on_numbers = noise.kinds[0] is Kind.CONTINUOUS
            if tally is None or not is_on_numbers or (tally.could_be_codes and noise.mixes(tally.labels)):
                specs[column] = self._mixed_column(column, noise, is_singled_out=len(columns) < self.cells.n_columns)
                continue
            if noise_stds is None:
                noise_stds = _noise_stds(noise.of_rows(self.rows), self.values[:, columns])
            spec = column_kinds.of_noisy(tally, self.given.get(column), noise_stds[member], self.cells.name(column))
            if self.cells.limits is not None and self.cells.limits[:, columns].any():
                # Limits pile up, and values lie beyond them.
                is_positive = tally.values[0] > 0 and not noise_stds[member]
                spec = ColumnSpec(low=0 if is_positive else -np.inf)
            lower_bound = np.broadcast_to(noise.lower_bound, len(columns))[member]
            specs[column] = replace(spec, low=max(spec.low, lower_bound))
        return specs

    def exact_columns(self, columns: list[int]) -> dict[int, ColumnSpec]:
        """Infer the columns that have no noise."""
        undecided = [column for column in columns if column in self.tallies and column not in self.given]
        repeating = {column: self.tallies[column] for column in undecided if self.tallies[column].repeats}
        codes = find_codes(self.cells, {column: tally for column, tally in repeating.items() if len(tally.values) > 2})
        specs = []
        for column in columns:
            if column in self.tallies:
                name = self.cells.name(column)
                specs.append(column_kinds.of_exact(self.tallies[column], self.given.get(column), name, column in codes))
            else:
                specs.append(ColumnSpec(tuple(self.cells.labels[column])))
        if columns and not self.has_stated_kinds:
            specs = column_kinds.with_shared_alphabet(specs, [self.tallies.get(column) for column in columns])
        return dict(zip(columns, specs, strict=True))

    def checked_text(self, column: int, spec: ColumnSpec) -> ColumnSpec:
        """Refuse a column of text that can't be categorical."""
        name = self.cells.name(column)
        if self.given.get(column) is GivenKind.REAL:
            raise InputError(f"column {name!r} holds text, so it can't be of reals")
        return column_kinds.as_categories(spec.labels or (), name, self.given.get(column) is GivenKind.ORDERED)

    def _mixed_column(self, column: int, noise: Channel, is_singled_out: bool) -> ColumnSpec:
        """Infer a column whose noise turns one of its values into another."""
        name = self.cells.name(column)
        given = self.given.get(column)
        tally = self.tallies.get(column)
        labels = tuple(self.cells.labels[column]) if tally is None else tally.labels
        if noise.categories:
            present = labels if tally is None else tuple(tally.values.tolist())
            labels = _labels_of_matrix(noise.categories, present, tally is None, name)
        elif tally is not None and given not in (GivenKind.CATEGORY, GivenKind.ORDERED):
            if not len(tally.values):
                labels = (0, 1)
            elif not (tally.could_be_codes or (is_singled_out and tally.is_whole)):
                odd = next((value for value in tally.values if value % 1), tally.values[-1])
                raise InputError(
                    f"{noise.name} needs data that is all 0 and 1, or categories, but column {name} holds {odd:g}. "
                    "Threshold the data yourself, or use Gaussian noise or squared error."
                )
        return column_kinds.as_categories(labels, name, given is GivenKind.ORDERED)


def _labels_of_matrix(named: list[Label], present: tuple[Label, ...], is_text: bool, name: str) -> tuple[Label, ...]:
    """Give all the categories that a confusion matrix names, spelt as the column spells them."""
    spelling_of = {label_key(label): label for label in present}
    named_keys = [label_key(label) for label in named]
    unknown = [label for key, label in spelling_of.items() if key not in named_keys]
    if unknown:
        raise InputError(f"column {name!r} holds {join_names(unknown)}, which the confusion matrix doesn't name")
    labels = named_keys
    if is_text:
        labels = [spelling_of.get(key, label) for key, label in zip(named_keys, named, strict=True)]
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def _noise_stds(noise: Channel, values: Array) -> Array:
    """Give each column's usual standard deviation of the noise."""
    kinds = ColumnKinds.all_continuous(values.shape[1])
    noise.check(values, kinds)
    rows = slice(0, _ROWS_FOR_NOISE_LEVELS)
    tilt = noise.of_rows(rows).tilt(values[rows], kinds).continuous
    variances = np.ma.array(tilt.cell_variance, mask=~tilt.seen)
    return np.sqrt(np.ma.median(variances, axis=0).filled(0))


def _thin_columns(cells: Cells, specs: list[ColumnSpec]) -> Array | None:
    """Find the columns of which a model must keep something that only a handful of rows gave it."""
    is_thin = np.zeros(cells.n_columns, bool)
    values = np.asarray(cells.values[:: -(-cells.values.size // _MAX_TALLIED_CELLS)])
    n_values = np.count_nonzero(values == values, axis=0)
    with_many_codes = [column for column, spec in enumerate(specs) if len(spec.labels or ()) > MAX_CODES]
    for column in {*cells.labels, *with_many_codes}:
        is_thin[column] = (Tally.of(values[:, column]).counts < MIN_ROWS).any()
    is_thin |= (n_values > 0) & (n_values < MIN_ROWS)
    return is_thin if is_thin.any() else None


def _with_specs(schema: Schema, specs: list[ColumnSpec]) -> Schema:
    categories = {}
    for column, spec in enumerate(specs):
        if spec.labels and spec.labels != (0, 1):
            categories[column] = list(spec.labels)
    ordered = np.array([spec.ordered for spec in specs])
    bounds = Bounds(*np.array([[spec.low, spec.high, spec.step, *spec.gaps] for spec in specs]).T)
    has_bounds = np.isfinite(bounds.low).any() or np.isfinite(bounds.high).any() or bounds.step.any()
    return replace(
        schema,
        kinds=ColumnKinds([len(spec.labels or ()) for spec in specs]),
        categories=categories,
        ordered=ordered if ordered.any() else None,
        bounds=bounds if has_bounds else None,
    )
