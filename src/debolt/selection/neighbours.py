"""Choosing the time and the group by which rows are related, and the columns that their neighbours help to predict."""

import math
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Self

import numpy as np
from scipy.special import softmax

from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.io.row_keys import RowKeys
from debolt.priors.neighbours.columns import Column, ColumnInOrder
from debolt.priors.neighbours.interpolation import WIDEST, ridge_predictions
from debolt.priors.neighbours.order import RowOrder
from debolt.priors.stacking.examples import Examples, noisy_columns, ordered_levels
from debolt.priors.stacking.regressions import Members
from debolt.priors.stacking.training import LinearModels
from debolt.runtime import parallel
from debolt.runtime.arrays import TINY, Array, is_seen
from debolt.runtime.randomness import Stream

_FOLDS = 5  # Each fold's models then learn from most of the rows.
_ENOUGH_HELD_OUT = 600  # rows, for a pilot of trees
_MIN_CELLS = 4  # with a neighbour, to learn from
_MAX_UNITS = 2 * 10**7  # A larger table isn't searched unless a key is named, since it is all held in memory.
_MAX_SCREENED = 12  # columns, in the choice between keys. Each option is tried on them all.
_MAX_SCREENED_ROWS = 20_000  # They show any gain that is large enough to count.
_WINDOW = 8  # cells on each side, for a mean between the nearest cells' and the whole group's
_VAGUE = 9.0  # times a column's median noise variance, which is three times its error bar
_EXACT = 1e-4  # A column with this share of its error left counts as solved, so that it can't outvote all others.

# Neighbours are used for a column if they take this share off its squared error, and gain this many nats.
_MIN_GAIN = 0.05
_SIGNIFICANT = 8.0  # Sampling error gives this much to about one in a thousand of the keys and columns that are tried.
_SIGNIFICANT_IF_NAMED = 1.0
_NEARLY_ALL = 0.97  # Gains that are this close differ only by sampling error.


@dataclass(frozen=True)
class Keys:
    """The names of a time column and of a group column, either of which may be None."""

    time: str | int | None = None
    group: str | int | None = None

    @property
    def is_named(self) -> bool:
        """Whether it has either."""
        return self.time is not None or self.group is not None

    def order(self, candidates: RowKeys, n_rows: int, column: int | None = None) -> RowOrder:
        """Put the rows in order. A column that is itself a key goes by the file's order, which doesn't give it away."""
        times = None if self.time is None else candidates.times[str(self.time)]
        groups = None if self.group is None else candidates.groups[str(self.group)]
        if column is not None and candidates.modelled.get(str(self.group)) == column:
            return RowOrder.of(n_rows, None, None)
        if column is not None and candidates.modelled.get(str(self.time)) == column:
            times = None
        return RowOrder.of(n_rows, times, groups)

    def describe(self) -> str:
        """Say which rows are a row's neighbours."""
        if self.group is None:
            return f"neighbouring rows in order of {self.time}"
        if self.time is None:
            return f"the other rows of each {self.group}, in the order given"
        return f"the other rows of each {self.group}, in order of {self.time}"


@dataclass(frozen=True)
class Neighbours:
    """The columns that other rows of their table help to predict.

    Attributes
    ----------
    keys : Keys
    columns : dict of ColumnInOrder
    """

    keys: Keys
    columns: dict[int, ColumnInOrder]

    @classmethod
    def of(cls, data: Observations, schema: Schema, candidates: RowKeys, named: Keys, stream: Stream) -> Self | None:
        """Try the candidate keys on held-out cells. It gives None if no column gains by any."""
        options = _options(candidates, named)
        n_units = len(data) * np.maximum(data.kinds.n_categories, 1).sum()
        if not options or (not named.is_named and n_units > _MAX_UNITS):
            return None
        linear = _linear_models(data, schema, stream)
        if linear is None:
            return None
        asked = np.flatnonzero(_uncertain_columns(data) & linear.can_predict).tolist()
        members = linear.members(linear.examples.values, asked)
        columns = [Column(linear, members, index, stream[index]) for index in asked]
        screen = _Screen(candidates, _SIGNIFICANT_IF_NAMED if named.is_named else _SIGNIFICANT)
        keys = screen.best(options, columns)
        helped = [column for column in columns if screen.gain(keys, column) > 0]
        in_order = {column.index: ColumnInOrder(column, screen.order(keys, column)) for column in helped}
        # A modelled key that isn't a date may only be standing in for a curve, which a row's own trees would learn.
        positions = {candidates.modelled.get(str(name)) for name in (keys.time, keys.group)}
        if not named.is_named and positions - {None, *schema.conventions.dates}:
            is_ahead = parallel.run(ColumnInOrder.beats_its_row, list(in_order.values()))
            in_order = dict(compress(in_order.items(), is_ahead))
        if not in_order:
            return None
        return cls(keys, in_order)

    def with_copies(self, draw: Array) -> Array:
        """Give a copy of a draw in which each column that is constant within groups has its group's value."""
        draw = draw.copy()
        for column, in_order in self.columns.items():
            if in_order.copies is not None:
                rows, values = in_order.copies
                draw[rows, column] = values
        return draw

    def predictors(self) -> dict[int, Array]:
        """Give each column's (rows, k) terms that sum up its neighbours, for another regression."""
        return {column: in_order.predictors() for column, in_order in self.columns.items()}


def _options(candidates: RowKeys, named: Keys) -> list[Keys]:
    """List the keys to try: a time alone, then both, then a group alone. A key that is named is in them all."""
    times = [*candidates.times] if named.time is not None else [None, *candidates.times]
    groups = [*candidates.groups] if named.group is not None else [None, *candidates.groups]
    options = [Keys(time, group) for time, group in product(times, groups) if time != group]
    if named.time is None:  # The likeliest identifier would put each group together, and so pass for a time.
        identifiers = list(candidates.groups)[:1]
        options = [keys for keys in options if keys.time not in identifiers]
    return sorted(options, key=lambda keys: (keys.time is None, keys.group is not None))


def _uncertain_columns(data: Observations) -> Array:
    """Find the columns with missing values or noise. Errors that are correlated within a row would pass for signal."""
    is_noisy = noisy_columns(data)
    has_missing = ~is_seen(data.loaded().values).all(axis=0)
    if data.kinds.is_continuous.any() and data.tilt(slice(0, 1)).continuous.variance.ndim == 3:
        return has_missing & ~is_noisy
    return has_missing | is_noisy


def _linear_models(data: Observations, schema: Schema, stream: Stream) -> LinearModels | None:
    if len(data) < _FOLDS or not _uncertain_columns(data).any():
        return None
    runs = np.arange(len(data)) // _run_length(~is_seen(data.loaded().values))
    fold_of_run = stream["folds"].generator().permutation(runs[-1] + 1) % _FOLDS
    folds = fold_of_run[runs]
    n_scored = min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(data)), _FOLDS)
    examples = Examples.of(data, folds, n_scored, ordered_levels(schema))
    # Neighbours are weighed alike, so one with a far larger error bar is better left out.
    usual_noise = np.median(examples.noise, axis=0)
    is_vague = (examples.noise > _VAGUE * usual_noise) & (usual_noise > 0)
    values = np.where(is_vague, np.nan, examples.values)
    return LinearModels.of(replace(examples, values=values, noise=np.where(is_vague, 0, examples.noise)))


def _run_length(is_missing: Array) -> int:
    """Say how many consecutive rows to hold out together: as many as are in a missing cell's gap, on average.

    Trees would otherwise be judged on cells whose next rows they have learnt from, as no cell in a long gap is.
    """
    steps = np.diff(is_missing.T.astype(np.int8), prepend=0, append=0).ravel()
    lengths = np.flatnonzero(steps < 0) - np.flatnonzero(steps > 0)
    mean_length = np.sum(lengths**2) / max(lengths.sum(), 1)
    return int(max(min(mean_length, len(is_missing) / _FOLDS**2), 1))


class _Screen:
    """A quick test of keys: whether a few means of a cell's neighbours predict what the rest of its row leaves."""

    def __init__(self, candidates: RowKeys, significant: float) -> None:
        self._candidates = candidates
        self._significant = significant
        self._orders: dict[Keys, RowOrder] = {}

    def best(self, options: list[Keys], columns: list[Column]) -> Keys:
        """Choose the first keys that gain nearly as much as any."""
        if len(options) == 1:
            return options[0]
        # A key is predicted in the file's order, so its own gain says nothing of the keys.
        judges = [column for column in columns if not self._is_key(column)] or columns
        judges = judges[:: len(judges) // _MAX_SCREENED + 1]

        def total_gain(keys: Keys) -> float:
            return sum(self.gain(keys, column) for column in judges)

        totals = np.array(parallel.run(total_gain, options))
        return options[np.argmax(totals >= _NEARLY_ALL * totals.max())]

    def order(self, keys: Keys, column: Column) -> RowOrder:
        """Give the order in which to predict a column."""
        n_rows = len(column.is_observed)
        if self._is_key(column):
            return keys.order(self._candidates, n_rows, column.index)
        if keys not in self._orders:
            self._orders[keys] = keys.order(self._candidates, n_rows)
        return self._orders[keys]

    def gain(self, keys: Keys, column: Column) -> float:
        """Give a column's gain in nats a cell, or zero if it is too small to count."""
        around = column.surroundings(self.order(keys, column))
        training = column.rows[around.has_any[column.rows]]
        training = training[:: len(training) // _MAX_SCREENED_ROWS + 1]
        if len(training) < _MIN_CELLS or not around.has_any[~column.is_observed | column.is_noisy].any():
            return 0.0

        signal, noise = _signal(column)
        by_row = _expected_signal(column, column.members)[training]
        both = np.column_stack([signal, signal - _expected_signal(column, column.plain)])
        means = [around.interpolated(both), around.mean(both, _WINDOW), around.mean(both, WIDEST)]
        design = np.hstack([mean[training] - np.outer(by_row, [1, 0]) for mean in means])
        residuals = signal[training] - by_row
        # Neighbours mustn't get the credit for mending the row's own prediction, by a shift or a slope.
        plain = np.column_stack([np.ones(len(training)), by_row])
        before = min(_held_out_error(plain, residuals), np.mean(residuals**2))
        after = _held_out_error(np.hstack([plain, design]), residuals)
        gain = np.log((before + TINY) / max(after, _EXACT * before, TINY)) / 2
        is_worthwhile = before - after > _MIN_GAIN * (before - noise)
        if is_worthwhile and gain * len(training) > self._significant:
            return float(gain)
        return 0.0

    def _is_key(self, column: Column) -> bool:
        return column.index in self._candidates.modelled.values()


def _signal(column: Column) -> tuple[Array, float]:
    """Give a column as one number a row, and its noise's variance. For categories that is a random score of each."""
    examples = column.linear.examples
    if column.is_number:
        noise_share = np.mean(examples.noise[:, column.index]) / np.nanvar(examples.numbers(column.index))
        return column.linear.z_scores[:, column.index], float(noise_share)
    codes = np.nan_to_num(examples.values[:, column.index]).astype(int)
    return _scores(column)[codes], 0.0


def _expected_signal(column: Column, members: Members) -> Array:
    if column.is_number:
        return column.z_score(members)[0]
    evidence = members.of_categories(column.index, np.arange(len(column.is_observed))).mean(axis=0)
    return softmax(members.log_shares[column.index] + evidence, axis=1) @ _scores(column)


def _scores(column: Column) -> Array:
    n_categories = column.linear.examples.kinds.n_categories[column.index]
    return column.stream["scores"].generator().permutation(n_categories).astype(np.float64)


def _held_out_error(design: Array, targets: Array) -> float:
    rows = np.arange(len(targets))
    predictions = ridge_predictions(design, targets, rows, np.ones(len(rows)))
    return float(np.mean(np.square(targets - predictions)))
