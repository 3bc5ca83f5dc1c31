"""An autoregressive model of a table's rows, in which every column acts directly on each later one."""

from dataclasses import dataclass

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.priors.stacking.categories import CategoryModel
from debolt.priors.stacking.encoding import Encoding
from debolt.priors.stacking.numbers import NumberModel
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, choose
from debolt.runtime.randomness import Stream

_PROPOSALS = 10  # for each cell. With more, a classifier's odds are followed more closely, and sampling takes longer.
_ROWS_A_BLOCK = 2048  # Enough to hide Python's overhead, and few enough to share among threads.
_MIN_SHARE = 0.01  # of a category's usual share. A linear model's probabilities can be below zero.


@dataclass(frozen=True, eq=False)
class CategoryStep:
    """It draws a discrete column.

    Attributes
    ----------
    slopes : array of shape (units + 1, categories)
        Of a ridge regression of each category's indicator, over its usual share. The last row is the intercept.
    model : CategoryModel
    """

    slopes: Array
    model: CategoryModel

    @staticmethod
    def members(design: Array, slopes: Array) -> Array:
        """Give the regression's evidence, as `CategoryModel` takes it."""
        return np.log((design @ slopes).clip(_MIN_SHARE))[None]

    def draw(self, design: Array, table: Array, generator: np.random.Generator) -> Array:
        """Draw a code for each row, from the earlier columns as units and as they are."""
        return choose(self.model.predict(self.members(design, self.slopes), table), 1, generator)[:, 0]


@dataclass(frozen=True, eq=False)
class Proposal:
    """A regression's prediction plus one of its residuals, mapped so that all rows together have the column's values.

    Attributes
    ----------
    slopes : array of shape (units + 1,)
        Of a ridge regression of the column's z-score.
    model : NumberModel
    residuals : array of shape (knots,)
        Their quantiles.
    proposed, values : arrays of shape (knots,)
        The quantiles of a prediction plus a residual, and those of the column.
    """

    slopes: Array
    model: NumberModel
    residuals: Array
    proposed: Array
    values: Array

    @staticmethod
    def members(design: Array, slopes: Array) -> Array:
        """Give the regression's prediction, as `NumberModel` takes it."""
        return np.column_stack([design @ slopes, np.ones(len(design))])[None]

    def means(self, design: Array, table: Array) -> Array:
        """Predict each row's z-score."""
        return self.model.predict(self.members(design, self.slopes), table)[:, 0]

    def draw(self, means: Array, generator: np.random.Generator) -> Array:
        """Propose a value for each prediction."""
        return np.interp(means + from_quantiles(self.residuals, len(means), generator), self.proposed, self.values)


@dataclass(frozen=True, eq=False)
class NumberStep:
    """It draws a continuous column, by importance resampling.

    A classifier that tells real values from proposed ones gives the ratio of their densities. So it learns whatever the
    proposal lacks: a spread that varies, several modes, or round numbers that go with certain rows.

    Attributes
    ----------
    proposal : Proposal
    classifier : CategoryModel or None
        Its second category is the real one.
    """

    proposal: Proposal
    classifier: CategoryModel | None = None


@dataclass(frozen=True, eq=False)
class SequentialSampler:
    """It draws new rows, and does nothing else.

    Attributes
    ----------
    kinds : ColumnKinds
    encoding : Encoding
    order : array of shape (columns,)
    numbers, categories : dict
        Each column's step.
    """

    kinds: ColumnKinds
    encoding: Encoding
    order: Array
    numbers: dict[int, NumberStep]
    categories: dict[int, CategoryStep]

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw (count, columns) numbers and codes."""

        def of_block(rows: slice) -> Array:
            generator = stream[rows.start].generator()
            table = np.full((rows.stop - rows.start, len(self.kinds)), np.nan)
            for column in self.order.tolist():
                design = design_of(self.encoding, table)
                if column in self.categories:
                    table[:, column] = self.categories[column].draw(design, table, generator)
                else:
                    table[:, column] = self._draw_number(column, design, table, generator)
            return table

        return np.vstack(parallel.run(of_block, blocks(count, _ROWS_A_BLOCK)))

    def check_stored(self) -> None:
        """Raise an error unless it can draw a whole row."""
        if sorted(self.order) != list(range(len(self.kinds))):
            raise ValueError("its sampler doesn't match its columns")
        self.sample(1, Stream(0))

    def _draw_number(self, column: int, design: Array, table: Array, generator: np.random.Generator) -> Array:
        step = self.numbers[column]
        means = step.proposal.means(design, table)
        if step.classifier is None:
            return step.proposal.draw(means, generator)
        means = means.repeat(_PROPOSALS)
        proposed = step.proposal.draw(means, generator)
        features = with_value(self.encoding, table.repeat(_PROPOSALS, axis=0), column, proposed, means)
        fake, real = step.classifier.predict(no_evidence(len(features)), features).T
        picks = choose((real / fake.clip(1e-9)).reshape(-1, _PROPOSALS), 1, generator)
        return np.take_along_axis(proposed.reshape(-1, _PROPOSALS), picks, axis=1)[:, 0]


def design_of(encoding: Encoding, table: Array) -> Array:
    """Give the units of rows, with zero for the columns that are yet to be drawn, and a constant."""
    return np.column_stack([np.nan_to_num(encoding.units(table)), np.ones(len(table))])


def with_value(encoding: Encoding, table: Array, column: int, values: Array, means: Array) -> Array:
    """Give what a classifier sees: rows with these values in a column, then their predictions and their residuals."""
    features = np.column_stack([table, means, means])
    features[:, column] = values
    features[:, -1] = encoding.z_score(column, values) - means
    return features


def no_evidence(n_rows: int) -> Array:
    """Give the members of a two-way `CategoryModel` that has only its trees."""
    return np.zeros((1, n_rows, 2))


def from_quantiles(quantiles: Array, count: int, generator: np.random.Generator) -> Array:
    """Draw from the distribution that has these evenly spaced quantiles."""
    return np.interp(generator.uniform(-0.5, len(quantiles) - 0.5, count), np.arange(len(quantiles)), quantiles)
