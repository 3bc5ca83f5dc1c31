"""Each column's model when neighbouring rows are among its inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.priors.neighbours.interpolation import WIDEST, interpolate
from debolt.priors.neighbours.order import RowOrder, Surroundings
from debolt.priors.stacking.categories import CategoryTask
from debolt.priors.stacking.column_fit import TreeInputs, Trial, predict_by_fold
from debolt.priors.stacking.numbers import NumberTask
from debolt.priors.stacking.regressions import Members, with_mean
from debolt.priors.stacking.training import LinearModels
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.randomness import Stream

_MAX_ROWS = 100_000  # to learn from. It bounds the time.
_MAX_INNOVATIONS = 16  # Other columns' departures from their own interpolation, for the regression.
_CATEGORY_WINDOWS = (3, 12, WIDEST)  # cells on each side, for short runs, long ones, and a group's own shares
_PSEUDO_ROWS = 0.5  # of the column's usual shares, added to the categories' counts in a window
_SIGNIFICANT = 2.0  # standard errors
_CHANGES = 10  # A column is constant if it has no change where chance would give it this many.


@dataclass(frozen=True)
class Prediction:
    """What the other cells of a table say of one column's uncertain cells.

    Attributes
    ----------
    rows : array
    mean, variance : arrays of shape (those rows,) or None
        For a continuous column.
    probabilities : array of shape (those rows, categories) or None
        For a discrete one.
    """

    rows: Array
    mean: Array | None = None
    variance: Array | None = None
    probabilities: Array | None = None


@dataclass(frozen=True)
class _Inputs:
    """What a column's model reads in every row.

    Attributes
    ----------
    members : array
        The predictions that it blends, as a `NumberTask` or a `CategoryTask` takes them.
    n_from_neighbours : int
        How many of the first members use other rows.
    table : array of shape (rows, columns + added features)
        What its trees split on.
    is_added_categorical : array of shape (added features,)
    """

    members: Array
    n_from_neighbours: int
    table: Array
    is_added_categorical: Array


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, with what the rest of each row says of it.

    Attributes
    ----------
    linear : LinearModels
        Of all the table's rows.
    plain : Members
        Their out-of-fold predictions, from all that each row has.
    index : int
    stream : Stream
    """

    linear: LinearModels
    plain: Members
    index: int
    stream: Stream

    @cached_property
    def is_observed(self) -> Array:
        """A mask of the rows in which it is observed."""
        return ~self.linear.examples.is_missing[:, self.index]

    @cached_property
    def rows(self) -> Array:
        """The rows to learn it from."""
        return self.linear.examples.rows_for(self.index)

    @property
    def is_noisy(self) -> bool:
        """Whether it has noise."""
        return bool(self.linear.examples.is_noisy[self.index])

    @property
    def is_number(self) -> bool:
        """Whether it is continuous, or of exact ordered levels."""
        return bool(self.linear.encoding.is_number[self.index])

    @cached_property
    def is_hidden(self) -> Array:
        """A mask of other columns' cells to hide, so that its training rows lack what its missing cells' rows do."""
        return self.linear.examples.hidden_with(self.index, self.stream["hidden"]) & self.is_observed[:, None]

    @cached_property
    def table(self) -> Array:
        """The table without those cells."""
        if not self.is_hidden.any():
            return self.linear.examples.values
        return np.where(self.is_hidden, np.nan, self.linear.examples.values)

    @cached_property
    def members(self) -> Members:
        """The predictions from that table."""
        if not self.is_hidden.any():
            return self.plain
        return self.linear.members(self.table, [self.index])

    def z_score(self, members: Members) -> Array:
        """Give the mean and variance that some members predict for a number's z-score, under the best ridge."""
        errors = self.plain.z_scores(self.index)[:, 0] - self.linear.z_scores[:, self.index]
        best_ridge = np.nansum(errors**2, axis=1).argmin()
        return members.z_scores(self.index)[best_ridge]

    def surroundings(self, order: RowOrder) -> Surroundings:
        """Find each cell's observed neighbours.

        A noisy cell is to be predicted, so it keeps them all. An exact one only trains the model of the missing ones,
        so it is put in a gap like theirs.
        """
        if self.is_noisy:
            return order.surroundings(self.is_observed)
        return order.surroundings(self.is_observed, self.stream["gaps"].generator())


class ColumnInOrder:
    """A column of a table whose rows are in this order."""

    def __init__(self, column: Column, order: RowOrder) -> None:
        self._column = column
        self._order = order
        self._linear = column.linear
        self._index = column.index
        self._around = column.surroundings(order)
        shuffled_rows = column.stream["rows"].generator().permutation(column.rows)
        self._training = np.sort(shuffled_rows[:_MAX_ROWS])

    def prediction(self) -> Prediction:
        """Fit its model, and predict its missing cells and its noisy ones."""
        rows = np.flatnonzero(~self._column.is_observed | self._column.is_noisy)
        is_continuous = self._linear.examples.kinds.is_continuous[self._index]
        predictions = self._predicted(self._trial, self._inputs, rows)
        if self._column.is_number and not is_continuous:
            inputs = self._category_inputs()
            probabilities = self._predicted(Trial(self._category_task(inputs), None), inputs, rows)
            predictions = with_mean(probabilities, self._linear.examples.levels[self._index], predictions[:, 0])
        if self.copies is not None:
            copied_rows, values = self.copies
            if is_continuous:
                certain = np.column_stack([values, np.zeros(len(values))])
            else:
                certain = values[:, None] == np.arange(predictions.shape[1])
            predictions[np.searchsorted(rows, copied_rows)] = certain
        if is_continuous:
            return Prediction(rows, *predictions.T)
        return Prediction(rows, probabilities=predictions)

    def beats_its_row(self) -> bool:
        """Tell whether held-out cells are clearly better predicted than by trees that have the row alone."""
        examples = self._linear.examples
        inputs = self._inputs
        by_row = _Inputs(inputs.members[inputs.n_from_neighbours :], 0, self._column.table, np.zeros(0, bool))
        is_scored = examples.folds[self._training] < examples.n_scored
        with_neighbours = self._trial.outcomes[is_scored]
        without = self._trial_of(by_row).outcomes[is_scored]
        # These are errors, or else likelihoods. Each cell counts for at most 1, or the largest would decide alone.
        if self._column.is_number:
            gains = (without**2 - with_neighbours**2) / (without**2 + with_neighbours**2 + TINY)
        else:
            gains = (with_neighbours - without) / (with_neighbours + without + TINY)
        return bool(gains.sum() > _SIGNIFICANT * gains.std() * np.sqrt(len(gains)))

    def predictors(self) -> Array:
        """Give (rows, k) terms that sum up the neighbours, for another regression of this column."""
        if self._column.is_number:
            z_mean, _, _ = self._interpolation
            return z_mean[:, None]
        evidence = self._evidence.mean(axis=0)
        return evidence[:, 1:] - evidence[:, :1]

    @cached_property
    def _interpolation(self) -> tuple[Array, Array, Array]:
        z_scores = self._linear.z_scores[:, self._index]
        residuals = z_scores - self._column.z_score(self._column.plain)[0]
        training = self._training[self._around.has_any[self._training]]
        by_row = self._column.z_score(self._column.members)
        return interpolate(z_scores, self._around, by_row, residuals, self._innovations(), training)

    def _innovations(self) -> Array:
        """Give other numbers' departures from their own interpolation, since a sudden change often moves several."""
        linear = self._linear
        others = linear.features_for(self._index, _MAX_INNOVATIONS)
        innovations = np.zeros((len(self._column.table), len(others)))
        for index in np.flatnonzero(linear.encoding.is_number[others]):
            z_scores = linear.z_scores[:, others[index]]
            around = self._order.surroundings(~np.isnan(z_scores))
            innovations[:, index] = around.has_any * (z_scores - around.interpolated(z_scores[:, None])[:, 0])
        return np.nan_to_num(innovations) * ~self._column.is_hidden[:, others]

    @cached_property
    def _inputs(self) -> _Inputs:
        if not self._column.is_number:
            return self._category_inputs()
        values = self._linear.examples.numbers(self._index)
        z_mean, z_variance, features = self._interpolation
        mean, variance = self._linear.encoding.moments(self._index, z_mean, z_variance)
        line = np.where(self._around.has_any, self._around.interpolated(values[:, None])[:, 0], mean)
        from_neighbours = [np.column_stack([mean, variance]), np.column_stack([line, variance])]
        by_row = self._column.members.of_number(self._index, np.arange(len(values)))
        members = np.concatenate([from_neighbours, by_row])
        table = np.column_stack([self._column.table, features])
        return _Inputs(members, len(from_neighbours), table, np.zeros(features.shape[1], bool))

    @cached_property
    def copies(self) -> tuple[Array, Array] | None:
        """If it never changes within a group, the missing cells that have a neighbour, and their values."""
        is_observed = self._column.is_observed
        values = self._linear.examples.values[:, self._index]
        around = self._order.surroundings(is_observed)
        nearest = values[around.nearest[0]]
        is_compared = is_observed & around.has_any
        _, counts = np.unique(values[is_observed], return_counts=True)
        changes_by_chance = is_compared.sum() * (1 - np.sum(np.square(counts / counts.sum())))
        if self._column.is_noisy or changes_by_chance < _CHANGES or (nearest != values)[is_compared].any():
            return None
        rows = np.flatnonzero(~is_observed & around.has_any)
        return rows, nearest[rows]

    @cached_property
    def _evidence(self) -> Array:
        """How much commoner than usual each category is among the neighbours, as (windows, rows, categories) logs."""
        examples = self._linear.examples
        around = self._around
        shares = np.exp(examples.log_shares[self._index])
        indicators = (examples.values[:, self._index, None] == np.arange(len(shares))).astype(np.float32)
        counts = [around.interpolated(indicators) * around.has_any[:, None]]
        counts += [around.window(indicators, size)[0] for size in _CATEGORY_WINDOWS]
        return np.log1p(np.array(counts, np.float32).clip(0) / (_PSEUDO_ROWS * shares).astype(np.float32))

    def _category_inputs(self) -> _Inputs:
        examples = self._linear.examples
        around = self._around
        by_row = self._column.members.of_categories(self._index, np.arange(len(examples)))
        members = np.concatenate([self._evidence, by_row], dtype=np.float32)
        nearest = np.where(around.has_side, examples.values[around.nearest, self._index], np.nan)
        distances = np.where(around.has_side, around.distances, np.nan)
        table = np.column_stack([self._column.table, nearest.T, distances.T])
        return _Inputs(members, len(self._evidence), table, np.array([True, True, False, False]))

    def _category_task(self, inputs: _Inputs) -> CategoryTask:
        tilts = self._linear.examples.tilts_of(self._index, self._training)
        return CategoryTask(inputs.members[:, self._training], tilts)

    @cached_property
    def _trial(self) -> Trial:
        return self._trial_of(self._inputs)

    def _trial_of(self, inputs: _Inputs) -> Trial:
        examples = self._linear.examples
        training = self._training
        added = len(examples.kinds) + np.arange(len(inputs.is_added_categorical))
        tree_inputs = TreeInputs(
            table=inputs.table[training],
            is_categorical=np.append(self._linear.is_categorical, inputs.is_added_categorical),
            chosen=np.append(self._linear.features_for(self._index), added),
            folds=examples.folds[training],
            n_scored=examples.n_scored,
            n_cross_fitted=examples.n_folds if self._column.is_noisy else 0,
            seed=self._column.stream["trees"].seed,
        )
        if not self._column.is_number:
            return Trial(self._category_task(inputs), tree_inputs)
        observed = examples.numbers(self._index)[training]
        task = NumberTask(inputs.members[:, training], observed, examples.noise[training, self._index])
        return Trial(task, tree_inputs)

    def _predicted(self, trial: Trial, inputs: _Inputs, rows: Array) -> Array:
        """Fit a model, and predict these rows. A noisy cell gets trees that never saw its fold."""
        folds = self._linear.examples.folds[rows]
        return predict_by_fold(trial.fit().models, folds, inputs.members[:, rows], inputs.table[rows])
