"""Which of a table's columns are modelled, and which of those each noise falls on."""

from dataclasses import dataclass, field

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.schema import Schema, is_numbering
from debolt.io import date_choice
from debolt.io.column_kinds import GivenKind, StatedKind
from debolt.io.noise import placement
from debolt.io.noise.error_bars import correlation_columns, partners
from debolt.io.noise.placement import Placement
from debolt.io.noise.syntax import Assignment, joined_patterns, parse_kinds, parse_noises, pattern_of
from debolt.io.options import ReadOptions, Scope
from debolt.io.tables.base import Table, name_key
from debolt.io.tables.date_reading import Dates
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import MAX_LISTED, join_names, option

_ERROR_BAR_NAMES = ("{}_err", "{}_error", "{}_sd", "{}_std", "{}_sigma", "e_{}", "err_{}", "sigma_{}")
_CATALOGUE_COLUMNS = 4  # With this many measurements, one that can't be read needn't stop the rest.
# A catalogue's many other columns are mostly worked out from its measurements, and would give their noise away.
_MAX_UNMEASURED = 12


@dataclass(frozen=True)
class Plan:
    """What to model. All columns are positions in the user's data.

    Attributes
    ----------
    columns : list of int
        In the order of the model's.
    placements : list of Placement
    kinds : dict
        What the user, or the table itself, says of a column's kind.
    dates : dict
        The columns that are modelled as dates.
    """

    columns: list[int]
    placements: list[Placement]
    kinds: dict[int, StatedKind]
    dates: dict[int, Dates] = field(default_factory=dict)


def plan_array(n_columns: int, options: ReadOptions, names: list[str] | None) -> Plan:
    """Model all of an array's columns. They have `names` only if a model gives them."""
    kinds: dict[int, StatedKind] = {}
    for assignment in sorted(parse_kinds(options.kind), key=lambda kind: kind.is_named):
        kinds |= dict.fromkeys(assignment.positions(n_columns, names), assignment.value)
    placements = placement.by_position(parse_noises(options.noise), n_columns, names)
    return Plan(list(range(n_columns)), placements, kinds)


def plan_table(table: Table, options: ReadOptions, schema: Schema | None) -> Plan:
    """Choose a table's columns: those of the model, or those that the user names, or those that suit a model."""
    return _TablePlanner(table, options, schema).plan()


class _TablePlanner:
    """It keeps the reason for each column that is left out, to tell the user."""

    def __init__(self, table: Table, options: ReadOptions, schema: Schema | None) -> None:
        self.table = table
        self.options = options
        self.schema = schema
        self.asked = None if options.columns is None else table.columns(options.columns)
        self.is_free_choice = self.asked is None and schema is None and options.scope is not Scope.ALL
        self.reasons: dict[int, str] = {}

    def plan(self) -> Plan:
        noises = parse_noises(self.options.noise)
        placements = [Placement.of(noise, self.table.columns(noise.columns)) for noise in noises if noise.is_named]
        unnamed_noises = joined_patterns([noise for noise in noises if not noise.is_named])
        placement.check_one_noise_each(placements, unnamed_noises)
        given_kinds = parse_kinds(self.options.kind)
        kinds = {
            column: kind.value for kind in given_kinds if kind.is_named for column in self.table.columns(kind.columns)
        }
        for column, kind in kinds.items():
            if kind is GivenKind.CATEGORY:
                self.table.take_as_categories(column)

        auxiliary = self._auxiliary_columns(placements, unnamed_noises)
        columns = self._candidates(placement.covered(placements), set(kinds), auxiliary)
        dates = self._dates(columns, placements, kinds)
        kinds = self._with_general_kinds(kinds, given_kinds, columns)
        # Flips go first, so that a noise on numbers doesn't take the binary columns.
        for noise in sorted(unnamed_noises, key=lambda noise: Kind.BINARY not in noise.value.kinds):
            taken = placement.covered(placements) | dates.keys()
            taken |= self._keys(columns, taken, noise.value)
            placements.append(self._place(noise, columns, taken, kinds))
        if self.schema is None and self.options.scope is not Scope.ALL:
            placement.check_flipped_columns(self.table, placements, kinds)
        if noises and self.is_free_choice:
            self._leave_out_unhelpful(columns, placements, dates)

        columns = [column for column in columns if column not in self.reasons]
        if not columns:
            raise self._no_column("to model", auxiliary)
        left_out = self._describe_left_out(auxiliary)
        if left_out:
            progress.note(f"Not modelled: {left_out}. Choose otherwise with {option('columns')}.")
        dates = {column: dates[column] for column in columns if column in dates}
        date_choice.note_odd_cells(self.table, dates)
        return Plan(columns, placements, kinds, dates)

    def _auxiliary_columns(self, placements: list[Placement], unnamed: list[Assignment[Channel]]) -> set[int]:
        """Find the columns that hold error bars, rates or correlations, or that go with the question."""
        auxiliary = {column for names in self.options.set_aside for column in self.table.columns(names)}
        everything = list(range(len(self.table.names)))
        targets = [(one.noise, one.columns) for one in placements] + [(one.value, everything) for one in unnamed]
        for noise, columns in targets:
            paired = partners(self.table, columns, pattern_of(noise))
            auxiliary.update(*paired.values())
            auxiliary.update(link.column for link in correlation_columns(self.table, list(paired)))
        return auxiliary

    def _candidates(self, noisy: set[int], with_kinds: set[int], auxiliary: set[int]) -> list[int]:
        everything = list(range(len(self.table.names)))
        columns = self._columns_of_model() or self.asked
        if columns is None and self.options.scope is Scope.ALL:
            columns = everything
        if columns is None:
            for column in set(everything) - noisy - with_kinds:
                reason = self._why_unsuited(column)
                if reason:
                    self.reasons[column] = reason
            left_out = self.reasons.keys() | (auxiliary - noisy)
            columns = [column for column in everything if column not in left_out]
        outside = [self.table.names[column] for column in sorted(noisy - set(columns))]
        if outside:
            raise InputError(f"the noise names {join_names(outside)}, which isn't among the columns that are modelled")
        return columns

    def _columns_of_model(self) -> list[int] | None:
        """Find the model's columns by their names or, where either side has none, by position."""
        table = self.table
        schema = self.schema
        if schema is None:
            return None
        has_names = table.has_header and schema.names is not None
        if has_names and not set(schema.names or ()) <= set(table.names):
            has_names = schema.given_names is not None and not is_numbering(table.names)
        if not has_names:
            return self.asked or (list(range(len(schema))) if len(table.names) == len(schema) else None)
        names = schema.names or []
        columns = [table.column(name, needed_by="the model") for name in names]
        if self.asked is not None and sorted(self.asked) != sorted(columns):
            raise InputError(f"{option('columns')} doesn't match the model's columns, which are {join_names(names)}")
        self.reasons = dict.fromkeys(set(range(len(table.names))) - set(columns), "not in the model")
        return columns

    def _why_unsuited(self, column: int) -> str | None:
        reason = self.table.why_not_data(column)
        if reason in ("dates", "times", "text") and date_choice.holds_dates(self.table, column):
            return date_choice.why_not_dates(self.table, column)
        if reason == "text":
            return self.table.why_not_categories(column)
        return reason

    def _dates(self, columns: list[int], placements: list[Placement], kinds: dict[int, StatedKind]) -> dict[int, Dates]:
        """Read the model's dates or, with no model, those that the user doesn't treat as something else."""
        table = self.table
        if self.schema is not None:
            return date_choice.dates_of_model(table, columns, self.schema)
        flipped = placement.covered([one for one in placements if Kind.BINARY in one.noise.kinds])
        dates = {}
        for column in columns:
            kind = kinds.get(column)
            if column in flipped or kind not in (None, GivenKind.REAL, GivenKind.ORDERED):
                continue
            if (kind is not None or self.options.scope is Scope.ALL) and table.cells(column).quick is not None:
                continue
            if not date_choice.holds_dates(table, column):
                continue
            column_dates = table.dates(column)
            if column_dates is not None and not column_dates.is_ambiguous:
                dates[column] = column_dates
        return dates

    def _with_general_kinds(
        self, kinds: dict[int, StatedKind], given: list[Assignment[StatedKind]], columns: list[int]
    ) -> dict[int, StatedKind]:
        """Add any kind that was given for every column, where it can apply."""
        for assignment in given:
            if not assignment.is_named:
                suits_text = assignment.value not in (GivenKind.ORDERED, GivenKind.REAL)
                suited = [column for column in columns if suits_text or not self.table.is_text(column)]
                return dict.fromkeys(suited, assignment.value) | kinds
        return kinds

    def _keys(self, columns: list[int], taken: set[int], noise: Channel) -> set[int]:
        """Find the columns that order or group the rows, on which a noise falls only by name."""
        names = {name_key(str(name)) for name in (self.options.time, self.options.group) if name is not None}
        keys = {column for column in columns if name_key(self.table.names[column]) in names}
        if self.options.scope is Scope.ALL or self.asked is not None or pattern_of(noise):
            return keys
        axes = {column for column in columns if placement.is_axis(self.table, column)}
        others = set(columns) - taken - keys - axes
        if len(axes) == 1 and not all(map(self.table.is_text, others)):
            return keys | axes
        return keys

    def _place(
        self, noise: Assignment[Channel], columns: list[int], taken: set[int], kinds: dict[int, StatedKind]
    ) -> Placement:
        """Choose the columns of a noise that came with none."""
        free = [column for column in columns if column not in taken]
        if self.options.scope is Scope.ALL:
            chosen = free
        elif self.schema is not None and len(self.schema) == len(columns):
            positions = {column: columns.index(column) for column in free}
            chosen = placement.by_schema(noise, self.table, self.schema, positions, self.asked is not None)
        elif Kind.BINARY in noise.value.kinds:
            chosen = placement.discrete_columns(noise, self.table, free, kinds)
        else:
            if self.is_free_choice:
                self._leave_out_beside(noise, free)
            usable = [column for column in free if column not in self.reasons]
            chosen = placement.numeric_columns(noise, self.table, usable, kinds, self.asked is not None)
        if not chosen:
            for column in free:
                self.reasons.setdefault(column, "text" if self.table.is_text(column) else "no error bars")
            raise self._no_column(f"that {noise.value.name or 'the noise'} can fall on", set())
        return Placement.of(noise, chosen)

    def _leave_out_beside(self, noise: Assignment[Channel], columns: list[int]) -> None:
        """Leave out a catalogue's unreadable measurements or, beside one level for all, any error bars."""
        table = self.table
        numeric = [column for column in columns if not table.is_text(column)]
        paired = partners(table, numeric, pattern_of(noise.value))
        if len(paired) >= _CATALOGUE_COLUMNS:
            for column, error_columns in paired.items():
                reason = self._why_unreadable([column, error_columns[0]])
                if reason:
                    self.reasons[column] = reason
        if placement.is_one_level(noise):
            measured = [name for column, name in enumerate(table.names) if not table.is_text(column)]
            names = {name_key(form.format(name)) for form in _ERROR_BAR_NAMES for name in measured}
            self.reasons |= {column: "error bars" for column in numeric if name_key(table.names[column]) in names}

    def _leave_out_unhelpful(self, columns: list[int], placements: list[Placement], dates: dict[int, Dates]) -> None:
        """Leave out exact columns that can't inform the model. One that nobody asked about mustn't stop the rest."""
        noisy = placement.covered(placements)
        exact = [column for column in columns if column not in noisy]
        for column in exact:
            if self.options.scope is Scope.NOISY:
                self.reasons[column] = "no noise"
            elif column not in dates and not self.table.is_text(column):
                reason = self._why_unreadable([column])
                if reason:
                    self.reasons[column] = reason
        helpful = [column for column in exact if column not in self.reasons]
        if len(helpful) > _MAX_UNMEASURED and any(pattern_of(one.noise) for one in placements):
            self.reasons |= dict.fromkeys(helpful, "no error bars")

    def _why_unreadable(self, columns: list[int]) -> str | None:
        try:
            numbers = self.table.numbers(columns)
            self.table.check_stand_ins(columns, numbers)
        except InputError:
            return f"an odd cell, or a missing-value code for {option('blank')}"
        if np.isnan(numbers).all():
            return "all missing"
        return None

    def _describe_left_out(self, unmentioned: set[int]) -> str:
        names_by_reason: dict[str, list[str]] = {}
        each = []
        for column, reason in sorted(self.reasons.items()):
            if column not in unmentioned and reason != "empty":
                names_by_reason.setdefault(reason, []).append(self.table.names[column])
                each.append(f"{self.table.names[column]} ({reason})")
        if len(each) <= MAX_LISTED:
            return ", ".join(each)
        return "; ".join(f"{join_names(names, 4)} ({reason})" for reason, names in names_by_reason.items())

    def _no_column(self, purpose: str, unmentioned: set[int]) -> InputError:
        return InputError(
            f"{self.table.source} has no column {purpose}: {self._describe_left_out(unmentioned)}. "
            f"Name the ones to use with {option('columns')}."
        )
