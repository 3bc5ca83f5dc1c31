"""Fitting a model of each column given the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.priors.scales import Scales
from debolt.priors.stacking.categories import CategoryModel, CategoryTask
from debolt.priors.stacking.column_fit import ColumnFit, TreeInputs, Trial
from debolt.priors.stacking.encoding import MAX_UNITS, Encoding
from debolt.priors.stacking.examples import Examples
from debolt.priors.stacking.linear import LinearFit
from debolt.priors.stacking.numbers import NumberModel, NumberTask
from debolt.priors.stacking.regressions import Members, Regressions, folds_by_content
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_FOLDS = 5  # of a noisy column's trees. Each is stored.

# These bound the time that a wide table takes.
_MAX_FEATURES = 48  # of one column's trees
_FEW_COLUMNS = 40  # Up to this many may each be of its own sort, so all get a pilot.
_COLUMNS_A_WAVE = (4, 16)  # the fewest and the most that are fitted before trees are judged again
_WAVE_COST = 3e7  # cells that one round of the wave's trees visits, which take about a fifth of a second
_MIN_WAVE_GAIN = 0.005  # of the loss. If trees gain less than this in a wave of columns, the rest go without.
_CHANCE_GAIN = 5.0  # rows' losses, which the best of a pilot's rounds may gain by chance
_MAX_PRODUCTS = 2e10  # multiplications, to predict the cells that the columns' models learn from
_MIN_AFFORDED_ROWS = 500  # They are predicted whatever that costs.


@dataclass(frozen=True)
class LinearModels:
    """The ridge models of some examples.

    Attributes
    ----------
    examples : Examples
    fits : list of LinearFit
    """

    examples: Examples
    fits: list[LinearFit]

    @classmethod
    def of(cls, examples: Examples) -> Self | None:
        """Fit both encodings of the columns, if they differ. It gives None if they have no units, or too many."""
        kinds = examples.kinds
        scales = Scales.learnt(np.where(kinds.is_continuous, examples.values, np.nan))
        encodings = [Encoding.learnt(examples.values, kinds, examples.levels, scales)]
        if scales.is_scaled.any() or examples.levels:
            encodings.append(Encoding.learnt(examples.values, kinds, {}, Scales.identity(len(kinds))))
        if not all(0 < encoding.edges[-1] <= MAX_UNITS for encoding in encodings):
            return None
        fit = partial(LinearFit.of, values=examples.values, folds=examples.folds, kinds=kinds)
        return cls(examples, parallel.run(fit, encodings))

    @property
    def encoding(self) -> Encoding:
        """The first encoding, which has each column on its own scale."""
        return self.fits[0].whole.encoding

    @cached_property
    def z_scores(self) -> Array:
        """The examples' numbers under that encoding, as (rows, columns)."""
        return self.encoding.z_scores(self.examples.values)

    @property
    def is_categorical(self) -> Array:
        """A mask of the columns that trees split by sets of categories."""
        return self.examples.kinds.is_categorical & ~self.encoding.is_number

    @property
    def can_predict(self) -> Array:
        """A mask of the columns that have a model."""
        has_units = np.all([fit.whole.encoding.has_units for fit in self.fits], axis=0)
        n_observed = np.sum(~self.examples.is_missing, axis=0)
        return has_units & ~self.examples.is_censored & (n_observed >= MIN_ROWS)

    def members(self, values: Array, columns: list[int]) -> Members:
        """Predict the first rows' missing cells and these columns' observed ones, out of fold."""
        examples = self.examples
        also_observed = np.isin(np.arange(values.shape[1]), columns)
        conditionals = [fit.out_of_fold(values, examples.folds[: len(values)], also_observed) for fit in self.fits]
        return Members(conditionals, examples.log_shares, examples.levels)

    @property
    def affordable_passes(self) -> int:
        """How many times there is time to predict all the rows' missing cells."""
        sizes = self._units_by_column
        cost = np.sum((self.examples.is_missing @ sizes) ** 3.0) + len(self.examples) * sizes.sum() ** 2.0
        return int(_MAX_PRODUCTS / cost) + 1

    def affordable_rows(self, columns: list[int]) -> int:
        """Say in how many rows there is time to predict these columns' observed cells."""
        sizes = self._units_by_column
        squared_missing = np.mean(np.square(self.examples.is_missing @ sizes))
        return max(int(_MAX_PRODUCTS / (squared_missing * sizes[columns].sum() + 1)), _MIN_AFFORDED_ROWS)

    def features_for(self, column: int, most: int = _MAX_FEATURES) -> Array:
        """Choose the other columns that are likeliest to predict this one."""
        others = np.delete(np.arange(len(self.examples.kinds)), column)
        if len(others) <= most:
            return others
        relevance = self.fits[0].whole.relevance(column)[others]
        most_relevant = np.argsort(-relevance, kind="stable")[:most]
        return np.sort(others[most_relevant])

    @property
    def _units_by_column(self) -> Array:
        """How many units each column has under the last encoding, in which ordered levels are categories."""
        return np.diff(self.fits[-1].whole.encoding.edges[:-1])


@dataclass(frozen=True)
class Trained:
    """One column's models, and the cells that judged them.

    Attributes
    ----------
    number, categories : ColumnFit or None
    rows : array
        The examples that it learnt from.
    hidden : array of shape (examples, columns)
        The other cells that were hidden.
    stds : array of shape (those rows,) or None
        For a number, how uncertain each of its cells was.
    """

    number: ColumnFit[NumberModel] | None
    categories: ColumnFit[CategoryModel] | None
    rows: Array
    hidden: Array
    stds: Array | None

    @property
    def fit(self) -> ColumnFit[NumberModel] | ColumnFit[CategoryModel]:
        """The one that makes the column's estimates."""
        fit = self.number or self.categories
        assert fit is not None
        return fit


@dataclass(frozen=True)
class Training:
    """Fitted models of some columns, from which `Regressions` are made for any fold."""

    linear: LinearModels
    columns: dict[int, Trained]

    @classmethod
    def of(cls, linear: LinearModels, is_asked: Array, is_boosted: Array, stream: Stream) -> Self:
        """Fit a model for each column that is asked for and can have one. Trees are tried in the boosted ones."""
        examples = linear.examples
        predictable = np.flatnonzero(is_asked & linear.can_predict)
        asked = stream["order"].generator().permutation(predictable).tolist()
        trained: dict[int, Trained] = {}
        with progress.bar("Learning each column", len(asked)) as report:
            for columns, hidden in _with_hidden_cells(linear, asked, stream["hidden"]):
                values = np.where(hidden, np.nan, examples.values)[: linear.affordable_rows(columns)]
                columns = [column for column in columns if np.sum(examples.rows_for(column) < len(values)) >= MIN_ROWS]
                trainer = _Trainer(linear, values, linear.members(values, columns), hidden, stream)
                for wave in trainer.waves(columns, is_boosted):
                    trained |= wave
                    report(len(trained))
        return cls(linear, dict(sorted(trained.items())))

    def without(self, fold: int | None) -> Regressions:
        """Give models that predict a fold's noisy cells without having seen them. None gives the models of all rows."""
        examples = self.linear.examples
        gaussians = [fit.whole if fold is None else fit.without[fold] for fit in self.linear.fits]
        numbers = {}
        categories = {}
        for column, trained in self.columns.items():
            if trained.number is not None:
                numbers[column] = trained.number.models[0]
            if trained.categories is not None:
                categories[column] = trained.categories.models
        return Regressions(examples.kinds, gaussians, examples.log_shares, examples.levels, numbers, categories)


def _with_hidden_cells(linear: LinearModels, columns: list[int], stream: Stream) -> Iterator[tuple[list[int], Array]]:
    """Yield groups of columns, each with a mask of the cells to hide while they are learnt."""
    examples = linear.examples
    alone, groups = examples.by_companions(columns, linear.affordable_passes)
    if alone:
        yield alone, np.zeros(examples.values.shape, bool)
    for group in groups:
        hidden = examples.hidden_with(group[0], stream[group[0]])
        hidden[:, group] = True
        yield group, hidden


@dataclass(frozen=True)
class _Trainer:
    """It fits the columns that share their hidden cells."""

    linear: LinearModels
    values: Array
    members: Members
    hidden: Array
    stream: Stream

    def waves(self, columns: list[int], is_boosted: Array) -> Iterator[dict[int, Trained]]:
        """Fit many columns a few at a time, and give up on trees once a whole wave hasn't gained by them."""
        n_categories = self.linear.examples.kinds.n_categories
        columns = sorted(columns, key=lambda column: not is_boosted[column])
        size = max(len(columns), 1)
        if size > _FEW_COLUMNS:
            cost = len(self.values) * _MAX_FEATURES * n_categories[columns].clip(1).mean()
            size = int(np.clip(_WAVE_COST / cost, *_COLUMNS_A_WAVE))
        min_gain = _MIN_WAVE_GAIN + _CHANCE_GAIN / len(self.values)
        for start in range(0, len(columns), size):
            # The longest jobs go first, so that the threads finish together.
            wave = sorted(columns[start : start + size], key=lambda column: -n_categories[column])
            fits = parallel.run(partial(self._trained, is_boosted=is_boosted), wave)
            yield dict(zip(wave, fits, strict=True))
            if np.mean([trained.fit.gain for trained in fits]) < min_gain:
                is_boosted = np.zeros_like(is_boosted)

    def _trained(self, column: int, is_boosted: Array) -> Trained:
        examples = self.linear.examples
        is_discrete = examples.kinds.is_discrete[column]
        rows = examples.rows_for(column)
        rows = rows[rows < len(self.values)]
        inputs = self._tree_inputs(column, rows) if is_boosted[column] else None
        number = None
        stds = None
        if not is_discrete or column in examples.levels:
            observed = examples.numbers(column)[rows]
            task = NumberTask(self.members.of_number(column, rows), observed, examples.noise[rows, column])
            number = Trial(task, inputs).fit()
            stds = task.stds
            inputs = None  # An ordered column's trees go to its mean, and not to its shape too.
        categories = None
        if is_discrete:
            tilts = examples.tilts_of(column, rows)
            categories = Trial(CategoryTask(self.members.of_categories(column, rows), tilts), inputs).fit()
        return Trained(number, categories, rows, self.hidden, stds)

    def _tree_inputs(self, column: int, rows: Array) -> TreeInputs:
        """Give what a column's trees learn from. Those of a noisy discrete column are cross-fitted."""
        examples = self.linear.examples
        inputs = TreeInputs(
            table=self.values[rows],
            is_categorical=self.linear.is_categorical,
            chosen=self.linear.features_for(column),
            folds=examples.folds[rows],
            n_scored=examples.n_scored,
            n_cross_fitted=0,
            seed=self.stream["trees"][column].seed,
        )
        if column not in examples.tilts:
            return inputs
        folds = folds_by_content(inputs.table, _FOLDS)
        return replace(inputs, folds=folds, n_scored=min(examples.n_scored, _FOLDS), n_cross_fitted=_FOLDS)
