"""Reading a regression's variables from a table: its outcome, its predictors, and other columns that inform those."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.stats import rankdata

from debolt.channels import Exact
from debolt.core.channel import Channel
from debolt.core.observations import Observations
from debolt.io.column_choice import plan_table
from debolt.io.column_kinds import GivenKind
from debolt.io.frames import holds_numbers
from debolt.io.noise.error_bars import partners
from debolt.io.noise.syntax import Assignment, joined_patterns, parse_noises, pattern_of
from debolt.io.options import ColumnNames, Noise, ReadOptions, Scope
from debolt.io.rows import Rows, read_rows
from debolt.io.source import Source
from debolt.io.tables.base import Table
from debolt.io.tables.frame import FrameTable
from debolt.priors.chained.terms import correlations
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option
from debolt.tasks.learnt_noise import LearntBySource, learnt_from_source, with_noise_from_source

if TYPE_CHECKING:
    import pandas as pd

_MAX_AUXILIARY = 15  # The best few hold nearly all that other columns know, and each adds to the time of every draw.
_ROWS_AN_AUXILIARY = 30  # With fewer, a column costs more in coefficients than it brings in information.


@dataclass(frozen=True)
class Variables:
    """A regression's outcome and predictors, by their positions in a table.

    Attributes
    ----------
    table : Table
    outcome : int
    predictors : list of int
    rows : Rows
        The outcome, and then any other column that has a noise, or limits such as <0.3.
    options : ReadOptions
        In which each noise names its columns.
    learnt : dict
        The noises that were "auto", by their columns in the table.
    """

    table: Table
    outcome: int
    predictors: list[int]
    rows: Rows
    options: ReadOptions
    learnt: LearntBySource

    def predictor_frame(self) -> "pd.DataFrame":
        """Give the predictors as they were observed, as numbers and categories."""
        import pandas as pd

        table = self.table
        cells = {}
        for column in self.predictors:
            if self._is_category(column):
                cells[table.names[column]] = table.in_order(column, table.labels(column))
            else:
                numbers = table.numbers([column])
                table.check_stand_ins([column], numbers)
                cells[table.names[column]] = table.cells(column).numbers
        return pd.DataFrame(cells)

    def with_auxiliary_columns(self) -> Rows:
        """Read the outcome, the predictors, the noisy columns, and last the auxiliary ones that best predict those.

        Auxiliary columns make draws more precise, and remove the bias where missingness depends on them.
        """
        needed = list(dict.fromkeys([self.outcome, *self.predictors, *self.rows.cells.table_columns]))
        with progress.hidden():
            suited = plan_table(self.table, replace(self.options, columns=None), None).columns
            everything = self._read(needed + [column for column in suited if column not in needed])
            informative = _most_informative(everything, len(self.predictors) + 1, len(needed))
            return self._read(needed + [everything.cells.table_columns[position] for position in informative])

    def _read(self, columns: list[int]) -> Rows:
        rows = read_rows(self.rows.source, replace(self.options, columns=_names(self.table, columns)))
        return with_noise_from_source(rows, self.learnt)

    def _is_category(self, column: int) -> bool:
        table = self.table
        if isinstance(table, FrameTable) and not holds_numbers(table.frame.iloc[:, column]):
            return table.is_text(column) or not np.any(table.cells(column).sides)
        if isinstance(table, FrameTable) and table.has_ordered_categories(column) is not None:
            return True
        return table.is_text(column) or self.rows.given_kinds.get(column) is GivenKind.CATEGORY


def read_variables(source: Source, options: ReadOptions, on: ColumnNames, seed: int) -> Variables:
    """Find the outcome, which `options.columns` may name, and put each noise on its columns.

    A noise that names none falls on the outcome or, if it has a pattern, on the variables that match that.
    """
    table = source.content
    if not isinstance(table, Table):
        raise InputError(f"{option('by')}, {option('on')} and {option('sample_weight')} are for tables")
    predictors = table.columns(on)
    given = parse_noises(options.noise)
    noises = [noise for noise in given if noise.is_named]
    noises += joined_patterns([noise for noise in given if not noise.is_named])
    outcome = _outcome(table, options, noises, predictors)

    placed: list[Noise] = []
    noisy = []
    for noise in noises:
        columns = [outcome]
        if noise.is_named:
            columns = table.columns(noise.columns)
        elif pattern_of(noise.value):
            columns = list(partners(table, [outcome, *predictors], pattern_of(noise.value))) or columns
        # A noise's array is in the table's order if its columns were typed, and is for the rows if it has one label.
        names = _names(table, sorted(columns) if isinstance(noise.columns, str) else columns)
        key = names[0] if isinstance(noise.columns, list) else tuple(names)
        placed.append({key: noise.value})
        noisy += columns
    if outcome not in noisy:
        placed.append({table.names[outcome]: Exact()})
    censored = [column for column in predictors if np.any(table.cells(column).sides)]
    read = list(dict.fromkeys([outcome, *noisy, *censored]))
    options = replace(options, noise=cast(Noise, placed), columns=_names(table, read), scope=Scope.SUITED)
    rows = read_rows(source, options)
    learnt = learnt_from_source(rows, options, seed)
    return Variables(table, outcome, predictors, with_noise_from_source(rows, learnt), options, learnt)


def _outcome(table: Table, options: ReadOptions, noises: list[Assignment[Channel]], predictors: list[int]) -> int:
    """Take the column that is named, or else the one other than the predictors that has a noise, or is left."""
    taken = set(predictors).union(*map(table.columns, options.set_aside))
    others = [column for column in range(len(table.names)) if column not in taken]
    if options.columns is not None:
        candidates = table.columns(options.columns)
    else:
        candidates = _noisy_among(table, options, noises, others, predictors)
    if len(candidates) != 1:
        listed = join_names(_names(table, candidates)) or "no column"
        raise InputError(
            f"a regression has one outcome, which here could be {listed}: name it with {option('columns')}"
        )
    if candidates[0] in predictors:
        raise InputError(f"{table.names[candidates[0]]} can't be both the outcome and a predictor")
    return candidates[0]


def _noisy_among(
    table: Table, options: ReadOptions, noises: list[Assignment[Channel]], others: list[int], predictors: list[int]
) -> list[int]:
    """Give those of the `others` that a noise falls on or, if there are none, all that aren't error bars or rates."""
    noisy: set[int] = set()
    noise_values: set[int] = set()
    for noise in noises:
        noise_values.update(*partners(table, others + predictors, pattern_of(noise.value)).values())
        if noise.is_named:
            noisy.update(table.columns(noise.columns))
        elif pattern_of(noise.value):
            noisy.update(partners(table, others, pattern_of(noise.value)))
        elif len(others) > 1:
            set_aside = [*options.set_aside, _names(table, predictors)]
            noise_options = replace(options, noise=noise.value, scope=Scope.NOISY, set_aside=set_aside)
            with progress.hidden():
                plan = plan_table(table, noise_options, None)
            noisy.update(plan.columns)
    if noisy.isdisjoint(others):
        return [column for column in others if column not in noise_values]
    return [column for column in others if column in noisy]


def _names(table: Table, columns: list[int]) -> list[str]:
    return [table.names[column] for column in columns]


def is_noisy(data: Observations, position: int) -> bool:
    """Tell whether a column has a noise."""
    return data.of_columns(np.arange(len(data.kinds)) == position).channel.is_noise


def _most_informative(rows: Rows, n_variables: int, n_needed: int) -> list[int]:
    """Of the columns after the needed ones, give those that are significantly related to an uncertain variable."""
    data = rows.observations
    targets = []
    for position in range(n_variables):
        if is_noisy(data, position) or np.isnan(data.values[:, position]).any():
            targets.append(_rank_scores(data, position))
    target_scores = np.vstack(targets)
    candidates = np.arange(n_needed, len(data.kinds))
    excess = np.zeros(len(candidates))
    for number, position in enumerate(candidates.tolist()):
        chi_squares = len(data) * correlations(_rank_scores(data, position), target_scores) ** 2
        # Akaike's 2, and what the largest of this many chi-squares reaches by chance.
        excess[number] = chi_squares.max() - 2 - 2 * np.log(chi_squares.size * len(candidates))
    strongest = np.argsort(-excess)[: min(_MAX_AUXILIARY, len(data) // _ROWS_AN_AUXILIARY)]
    significant = strongest[excess[strongest] > 0]
    return sorted(candidates[significant].tolist())


def _rank_scores(data: Observations, position: int) -> Array:
    """Give a column's ranks or indicators, as centred (scores, rows), with zeros where it is missing."""
    values = data.values[:, position]
    is_seen = ~np.isnan(values)
    if data.kinds.is_categorical[position]:
        seen_scores = values[is_seen] == np.arange(data.kinds.n_categories[position])[:, None]
    else:
        seen_scores = rankdata(values[is_seen])[None]
    scores = np.zeros((len(seen_scores), len(values)))
    scores[:, is_seen] = seen_scores - seen_scores.sum(axis=1, keepdims=True) / max(is_seen.sum(), 1)
    return scores
