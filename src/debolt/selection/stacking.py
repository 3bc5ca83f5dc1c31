"""Stacking: weighing a prior against a model of each column, by how they predict held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from debolt.core import queries
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.priors.learning.folds import Folds
from debolt.priors.stacking.examples import Examples, noisy_columns, ordered_levels
from debolt.priors.stacking.stack import Stack, category_probabilities
from debolt.priors.stacking.training import LinearModels, Training
from debolt.runtime import progress
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.randomness import Stream

_SHARES = np.linspace(0, 1, 21)  # The prior's weights that are tried.
_SHARE_STD = 0.2  # How far one column's weight is expected to be from the usual one.
_MIN_WEIGHT = 0.03  # Less changes little, and would blur what the other has exactly.
_RARELY_MISSING = 0.01  # With a smaller share of its cells missing, a table is likely fitted for its own sake.

# These bound the time that stacking adds to a fit.
_MAX_COMPLETE_COLUMNS = 400  # A wider table is stacked only if it has something to estimate.
_MAX_UNITS = 10**7  # over all the rows that are learnt from
_MAX_PRODUCTS = 1e11  # multiplications in one step of EM on them
_MIN_EXAMPLES = 2000
_MAX_PASSES = 24  # of the prior over the held-out rows. In a wider table, each hides several columns.
_QUIZ_ROWS = (300, 1500)  # Between these, the passes together are about as long as the table.


@dataclass(frozen=True)
class Need:
    """Which of a table's cells there are to estimate.

    Attributes
    ----------
    data : Observations
    is_noisy, has_missing : arrays of shape (columns,)
    missing_share : float
    left_to_neighbours : sequence of int
        The columns that other rows will estimate, and so need no trees of their own rows.
    """

    data: Observations
    is_noisy: Array
    has_missing: Array
    missing_share: float
    left_to_neighbours: Sequence[int]

    @classmethod
    def of(cls, folds: Folds, left_to_neighbours: Sequence[int] = ()) -> Self:
        """Look at the rows of these folds."""
        is_missing = np.isnan(folds.data.loaded(folds.rows).values)
        return cls(
            folds.data,
            noisy_columns(folds.data),
            np.any(is_missing, axis=0),
            float(is_missing.mean()),
            left_to_neighbours,
        )

    @property
    def has_repeats(self) -> bool:
        """Whether rows came with weights. Trees would be judged on the repeats of rows that they had learnt."""
        return self.data.rows is not None

    @property
    def is_uncertain(self) -> Array:
        """A mask of the columns with missing values or noisy categories. Noisy numbers are left to the prior."""
        return self.has_missing | (self.is_noisy & self.data.kinds.is_discrete)

    @property
    def wants_stacking(self) -> bool:
        """Whether stacking is worth trying. Where every column is a noisy bit, the prior is hard to improve on."""
        is_complete = not self.has_missing.any() and not self.is_noisy.any()
        if self.data.code is not None or (self.data.kinds.is_binary.all() and (self.is_noisy.all() or is_complete)):
            return False
        if is_complete:
            return self.data.shape[1] <= _MAX_COMPLETE_COLUMNS
        return bool(self.is_uncertain.any())

    @property
    def is_all_in_cells(self) -> bool:
        """Whether stacked cells are all there is to gain, so that a prior needn't fit rows any further."""
        if not self.wants_stacking:
            return False
        if not self.is_noisy.any():
            return self.missing_share > _RARELY_MISSING
        return bool(self.data.kinds[self.is_noisy].is_discrete.all() and not self.is_noisy.all())


@dataclass(frozen=True)
class Stacking:
    """The models of a table's columns and their weights, from which a `Stack` is made for any fold.

    Attributes
    ----------
    training : Training
    weights : array of shape (2, columns)
        The prior's, and then theirs.
    """

    training: Training
    weights: Array

    @classmethod
    def of(cls, need: Need, folds: Folds, schema: Schema, priors: Sequence[Prior], stream: Stream) -> Self | None:
        """Fit and weigh them, beside the priors of the first folds. It gives None if they earn no weight."""
        rows, fold_of_row = rows_to_learn_from(need, folds, stream["rows"])
        data = folds.data.take(rows)
        examples = Examples.of(data, fold_of_row, folds.scored, ordered_levels(schema))
        linear = LinearModels.of(examples)
        if linear is None:
            return None
        # With no noise, any cell of a new row may be missing. Trees are for the columns that are known to need them.
        is_asked = need.is_uncertain | (not need.is_noisy.any())
        is_boosted = need.is_uncertain | (not need.is_all_in_cells)
        is_boosted[list(need.left_to_neighbours)] = False
        is_boosted &= not need.has_repeats
        training = Training.of(linear, is_asked, is_boosted, stream)
        if not training.columns:
            return None
        shares = np.ones(data.shape[1])
        shares[list(training.columns)] = _prior_shares(_Quiz(data, training, priors, stream["quiz"]).gains())
        if (shares == 1).all():
            return None
        return cls(training, np.array([shares, 1 - shares]))

    def without(self, fold: int | None) -> Stack:
        """Give a stack that never saw this fold's noisy cells. None gives the one that saw all."""
        return Stack([self.training.without(fold)], self.weights)

    @property
    def parameters_per_noisy_column(self) -> int:
        """How many weights of the ridge models a noisy cell can move, if any such cell is stacked."""
        linear = self.training.linear
        return int(linear.encoding.edges[-1]) if linear.examples.tilts else 0


def rows_to_learn_from(need: Need, folds: Folds, stream: Stream) -> tuple[Array, Array]:
    """Give rows in a random order, with their folds. Those outside the folds serve too, where none has noise."""
    generator = stream.generator()
    data = folds.data
    rows = folds.rows[folds.originals]
    fold_of_row = folds.of_row[folds.originals]
    if not need.is_noisy.any() and not need.has_repeats:
        others = np.setdiff1d(np.arange(len(data)), folds.rows)
        rows = np.append(rows, others)
        fold_of_row = np.append(fold_of_row, generator.integers(folds.count, size=len(others)))
    n_units = np.maximum(data.kinds.n_categories - 1, 1).sum()
    affordable = min(_MAX_UNITS / n_units, _MAX_PRODUCTS / (1 + n_units * need.missing_share) ** 3)
    order = generator.permutation(len(rows))[: max(int(affordable), _MIN_EXAMPLES)]
    return rows[order], fold_of_row[order]


@dataclass(frozen=True)
class _Quiz:
    """It asks each fold's prior about the held-out cells that the columns' own models were judged on."""

    data: Observations
    training: Training
    priors: Sequence[Prior]
    stream: Stream

    def gains(self) -> Array:
        """Give each column's log-likelihood of held-out cells at each of the prior's weights, as (columns, weights)."""
        examples = self.training.linear.examples
        rows = self._rows
        gains = []
        for index, (column, trained) in enumerate(self.training.columns.items()):
            is_asked = np.isin(rows, trained.rows)
            asked = rows[is_asked]
            posterior = (
                self._posteriors[index % _MAX_PASSES].take(is_asked).of_columns(np.array([column]), examples.kinds)
            )
            of_prior = _outcomes(posterior, examples, column, asked)
            positions = np.searchsorted(trained.rows, asked)
            of_model = trained.fit.outcomes[positions]
            stacked = of_model + _SHARES[:, None] * (of_prior - of_model)
            if trained.stds is None:
                gains.append(np.log(stacked + 1e-6).sum(axis=1))
            else:
                losses = np.square(stacked) / trained.stds[positions]  # as in the column's own training
                gains.append(-len(asked) / 2 * np.log(losses.sum(axis=1) + TINY))
        return np.array(gains)

    @cached_property
    def _rows(self) -> Array:
        examples = self.training.linear.examples
        n_passes = min(len(self.training.columns), _MAX_PASSES)
        rows = np.flatnonzero(examples.folds < min(len(self.priors), examples.n_scored))
        rows = rows[: np.clip(len(examples) // n_passes, *_QUIZ_ROWS)]
        return rows[examples.folds[rows].argsort(kind="stable")]

    @cached_property
    def _posteriors(self) -> list[Moments]:
        """The priors' posteriors of the held-out rows in each pass."""
        n_passes = min(len(self.training.columns), _MAX_PASSES)
        is_hidden = np.zeros((len(self._rows), n_passes, self.data.shape[1]), bool)
        for index, (column, trained) in enumerate(self.training.columns.items()):
            is_hidden[:, index % n_passes] |= trained.hidden[self._rows]
            is_hidden[:, index % n_passes, column] = True
        folds = self.training.linear.examples.folds[self._rows]
        by_fold = []
        for fold in np.unique(folds):
            copies = self.data.loaded(self._rows[folds == fold].repeat(n_passes))
            values = np.where(is_hidden[folds == fold].reshape(copies.shape), np.nan, copies.values)
            with progress.hidden():
                by_fold.append(queries.posterior(self.priors[fold], replace(copies, values=values), self.stream, False))
        posterior = Moments.joined(by_fold)
        return [posterior.take(slice(start, None, n_passes)) for start in range(n_passes)]


def _outcomes(posterior: Moments, examples: Examples, column: int, rows: Array) -> Array:
    """Give the errors of a prior's predictions of one column of numbers, or the likelihoods of its categories."""
    if examples.kinds.is_continuous[column]:
        return posterior.mean[:, 0] - examples.numbers(column)[rows]
    probabilities = category_probabilities(posterior)[:, 0, : examples.kinds.n_categories[column]]
    if column in examples.levels:
        return probabilities @ examples.levels[column] - examples.numbers(column)[rows]
    return np.sum(probabilities * examples.tilts_of(column, rows), axis=1)


def _prior_shares(gains: Array) -> Array:
    """Give the posterior mean of the prior's weight in each column, with the columns' mean as what is expected."""
    usual = np.mean(softmax(gains, axis=1) @ _SHARES)
    shares = softmax(gains - np.square((_SHARES - usual) / _SHARE_STD) / 2, axis=1) @ _SHARES
    return np.where(np.minimum(shares, 1 - shares) < _MIN_WEIGHT, shares.round(), shares)
