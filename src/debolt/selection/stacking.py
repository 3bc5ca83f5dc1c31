"""Stacking: weighing a prior and base models, column by column, by how they predict held-out cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from debolt.core import queries
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.stacking import regression_fit
from debolt.priors.stacking.regression import Regression
from debolt.priors.stacking.stack import BaseModel, Stack, category_probabilities
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream


class _Setting(NamedTuple):
    """A regression's number of tents for each continuous column, and its ridge penalty."""

    tents: int
    penalty: float


# A linear regression, a curved one, and one for few rows.
_REGRESSIONS = (_Setting(0, 1.0), _Setting(7, 3.0), _Setting(0, 20.0))
_PASSES = 5  # Each hides another fifth of a row's cells.
_COLUMN_SHRINKAGE = 4.0  # nats, of a column's weights toward those of all the columns of its kind
_OVERALL_SHRINKAGE = 2.0  # nats, of those toward half on the prior and half on the base models
_MIN_WEIGHT = 0.03  # A base model with less changes little, and costs as much to store and to run.

# These bound the time that stacking adds to a fit.
_MAX_ROWS = 1200  # held out, of each fold
_MAX_FEATURES = 1200
_MAX_PRODUCTS = 1e9  # multiplications in a regression's pass over its rows
_MAX_COLUMNS = 400
_MAX_BASE_COMPONENTS = 48
_REFIT_EPOCHS = 3  # of a fold's mixture, on all the rows


class HeldOutCells:
    """The cells of held-out rows that are hidden, for models to predict.

    Under noise they are in the noisy discrete columns and in those with missing values, and otherwise in all. Noisy
    continuous cells are left to the prior alone, whose error can be estimated from its variance.

    Attributes
    ----------
    folds : Folds
    noisy, asked : arrays of shape (columns,)
        Masks of the columns that have noise, and of those whose cells are hidden.
    """

    def __init__(self, folds: Folds, stream: Stream) -> None:
        self.folds = folds
        self._stream = stream
        data = folds.data
        self.noisy = np.zeros(data.shape[1], bool)
        for columns, channel in data.channel.groups(data.shape[1]).items():
            self.noisy[list(columns)] = channel.is_noise
        self._missing_shares = np.isnan(data.loaded(folds.rows[:2000]).values).mean(axis=0)
        self.asked = np.ones(data.shape[1], bool)
        if self.noisy.any():
            self.asked = (self.noisy & data.kinds.is_discrete) | (self._missing_shares > 0)
        self._answers: dict[BaseModel, Array] = {}

    @property
    def is_wanted(self) -> bool:
        """Whether stacking is worth trying. Where every column is a noisy bit, the prior is hard to improve on."""
        data = self.folds.data
        is_clean = not self._missing_shares.any() and not self.noisy.any()
        if data.kinds.is_binary.all() and (self.noisy.all() or is_clean):
            return False
        return bool(self.asked.any() and data.shape[1] <= _MAX_COLUMNS and data.code is None)

    @property
    def is_the_task(self) -> bool:
        """Whether these predictions are all there is to gain, so that a prior needn't fit rows any further."""
        if not self.is_wanted:
            return False
        if not self.noisy.any():
            return bool(self._missing_shares.mean() > 0.01)
        return bool(self.folds.data.kinds[self.noisy].is_discrete.all() and not self.noisy.all())

    def answers(self, models: Sequence[BaseModel]) -> Array:
        """Judge each scored fold's model on its held-out rows, and give an array of shape (rows, columns).

        It holds a continuous cell's error in standard deviations, a discrete one's likelihood, and NaN where nothing
        was asked.
        """
        return np.vstack([self._answers_of(model, fold) for fold, model in enumerate(models[: len(self._rows)])])

    def scores(self, models: Sequence[BaseModel]) -> Array:
        """Give each held-out row a score for its `answers`, which is roughly in nats."""
        answers = self.answers(models)
        cell_scores = np.where(self.folds.data.kinds.is_discrete, np.log(np.abs(answers) + 1e-4), -np.square(answers))
        return np.nansum(cell_scores, axis=1)

    @cached_property
    def _rows(self) -> list[Observations]:
        folds = self.folds
        return [folds.data.loaded(folds.held_out(fold)[:_MAX_ROWS]) for fold in range(folds.scored)]

    @cached_property
    def _scales(self) -> Array:
        values = np.ma.masked_invalid(self.folds.data.loaded(self.folds.rows[:5000]).values.astype(np.float64))
        stds = values.std(axis=0).filled(0)
        return np.where(stds > 0, stds, 1)

    def _answers_of(self, model: BaseModel, fold: int) -> Array:
        if model in self._answers:
            return self._answers[model]
        data = self._rows[fold]
        n_passes = min(_PASSES, int(self.asked.sum()))
        pass_of_cell = np.full(data.shape, -1)
        order = np.tile(np.arange(self.asked.sum()), (len(data), 1))
        pass_of_cell[:, self.asked] = self._stream[fold].generator().permuted(order, axis=1) % n_passes
        pass_of_cell[np.isnan(data.values)] = -1

        copies = data.loaded(np.tile(np.arange(len(data)), n_passes))
        is_hidden = (pass_of_cell == np.arange(n_passes)[:, None, None]).reshape(copies.shape)
        copies = replace(copies, values=np.where(is_hidden, np.nan, copies.values))
        with progress.hidden():  # A regression has all of a prior that this query uses.
            posterior = queries.posterior(cast(Prior, model), copies, self._stream, False)

        answers = np.full(data.shape, np.nan)
        for kind, factor in data.tilt().factors.items():
            columns = data.kinds.columns(kind)
            predicted = posterior.of_columns(columns, data.kinds)
            copy_of_cell = pass_of_cell[:, columns] * len(data) + np.arange(len(data))[:, None]
            cells = (copy_of_cell, np.arange(len(columns)))
            if kind is Kind.CONTINUOUS:
                errors = (predicted.mean[cells] - factor.observed) / self._scales[columns]
                answers[:, columns] = np.where(factor.seen, errors, np.nan)
            else:
                answers[:, columns] = (category_probabilities(predicted)[cells] * factor.weights).sum(axis=2)
        self._answers[model] = np.where(pass_of_cell >= 0, answers, np.nan)
        return self._answers[model]


class Stacking:
    """The base models that earn a weight beside a prior, from which a `Stack` is made for any fold.

    Parameters
    ----------
    held_out_cells : HeldOutCells
    priors : list of FiniteMixture
        The chosen prior of each scored fold.
    others : list of lists
        The same for each mixture that was tried.
    stream : Stream
    """

    def __init__(
        self,
        held_out_cells: HeldOutCells,
        priors: list[FiniteMixture],
        others: list[list[FiniteMixture]],
        stream: Stream,
    ) -> None:
        self._folds = held_out_cells.folds
        self._stream = stream
        kinds = self._folds.data.kinds
        # A mixture would have to be fitted again for each fold, to help with a noisy cell that it has seen.
        is_noisy_discrete = held_out_cells.noisy & kinds.is_discrete
        mixtures = []
        if (held_out_cells.asked & ~is_noisy_discrete).any():
            mixtures = [
                by_fold
                for by_fold in others
                if by_fold is not priors and len(by_fold[0].weights) <= _MAX_BASE_COMPONENTS
            ]
        n_folds = min(map(len, [priors, *mixtures]))
        regressions: dict[_Setting, list[Regression]] = {}
        for setting in _REGRESSIONS:
            if _suits(setting, kinds, len(self._folds.rows)):
                regressions[setting] = [
                    self._regression(self._folds.training(fold), setting) for fold in range(n_folds)
                ]

        members: list[Sequence[BaseModel]] = [priors, *mixtures, *regressions.values()]
        allowed = np.ones((len(members), len(kinds)), bool)
        allowed[1 : 1 + len(mixtures), is_noisy_discrete] = False
        allowed[1:, ~held_out_cells.asked] = False
        answers = np.array([held_out_cells.answers(by_fold[:n_folds]) for by_fold in members])
        weights = _weights(answers, kinds.is_discrete, allowed)

        is_kept = np.append(True, weights[1:].max(axis=1) > 0)
        self._weights = weights[is_kept]
        self._fold_mixtures = list(compress(mixtures, is_kept[1:]))
        self._fold_regressions = dict(compress(regressions.items(), is_kept[1 + len(mixtures) :]))

    @cached_property
    def whole(self) -> Stack | None:
        """The pool that is fitted to all the rows, or None if no base model earned a weight."""
        if len(self._weights) == 1:
            return None
        regressions = []
        for setting, by_fold in self._fold_regressions.items():
            regressions.append(self._regression(self._folds.used, setting, start=by_fold[0]))
        return Stack([*self._mixtures, *regressions], self._weights)

    def without(self, fold: int) -> Stack | None:
        """Give a pool whose regressions never saw this fold's rows."""
        if self.whole is None:
            return None
        regressions = []
        for setting, by_fold in self._fold_regressions.items():
            if fold < len(by_fold):
                regressions.append(by_fold[fold])
            else:
                regressions.append(self._regression(self._folds.training(fold), setting))
        return Stack([*self._mixtures, *regressions], self._weights)

    @cached_property
    def _mixtures(self) -> list[FiniteMixture]:
        return [growth.after(by_fold[0], self._folds.used, _REFIT_EPOCHS) for by_fold in self._fold_mixtures]

    def _regression(self, data: Observations, setting: _Setting, start: Regression | None = None) -> Regression:
        n_weights = _n_features(data.kinds, setting.tents) * _n_features(data.kinds, 0)
        max_rows = max(int(_MAX_PRODUCTS / n_weights), 2000)
        sample = data.take(self._stream.generator().permutation(len(data))[:max_rows])
        return regression_fit.fitted(sample.tilt(), data.kinds, setting.tents, setting.penalty, start)


def _n_features(kinds: ColumnKinds, tents: int) -> int:
    return int(np.where(kinds.is_continuous, 1 + tents, np.where(kinds.is_binary, 1, kinds.n_categories)).sum())


def _suits(setting: _Setting, kinds: ColumnKinds, n_rows: int) -> bool:
    """Tell whether a regression is worth its cost. A strong penalty is for few rows, and tents for continuous data."""
    n_features = _n_features(kinds, setting.tents)
    if setting.tents and kinds.is_discrete.all():
        return False
    if setting.penalty >= 10 and n_rows >= 50 * n_features:
        return False
    solving_cost = n_features**3 * np.sum(kinds.is_continuous)
    return bool(len(kinds) > 1 and n_features <= _MAX_FEATURES and solving_cost < 2e9)


def _weights(answers: Array, is_discrete: Array, allowed: Array) -> Array:
    """Give weights of shape (members, columns), from answers of shape (members, rows, columns). The prior is first."""
    weights = np.zeros(allowed.shape)
    n_base_models = len(answers) - 1
    start = np.append(max(n_base_models, 1), np.ones(n_base_models))
    for discrete in (True, False):
        columns = np.flatnonzero(is_discrete == discrete)
        by_column = {column: answers[:, ~np.isnan(answers[0, :, column]), column] for column in columns}
        overall = _best_weights(list(by_column.values()), discrete, start / start.sum(), _OVERALL_SHRINKAGE)
        for column, column_answers in by_column.items():
            members = allowed[:, column]
            centre = overall[members] / overall[members].sum()
            weights[members, column] = _best_weights([column_answers[members]], discrete, centre, _COLUMN_SHRINKAGE)
    weights[weights < np.minimum(_MIN_WEIGHT, weights.max(axis=0))] = 0
    return weights / weights.sum(axis=0)


def _best_weights(columns: list[Array], discrete: bool, centre: Array, shrinkage: float) -> Array:
    """Find the likeliest weights for columns' (members, cells) answers, under a Dirichlet prior around `centre`."""
    columns = [answers for answers in columns if answers.size]

    def loss_and_gradient(logits: Array) -> tuple[float, Array]:
        weights = softmax(logits) + 1e-12
        loss = -shrinkage * centre @ np.log(weights)
        gradient = -shrinkage * centre / weights
        for answers in columns:
            stacked = weights @ answers
            if discrete:
                loss = loss - np.log(stacked + 1e-6).sum()
                gradient = gradient - answers @ (1 / (stacked + 1e-6))
            else:
                squared_error = stacked @ stacked + 1e-12
                loss = loss + len(stacked) * np.log(squared_error) / 2
                gradient = gradient + len(stacked) * (answers @ stacked) / squared_error
        return loss, weights * (gradient - weights @ gradient)

    if len(centre) == 1 or not columns:
        return centre
    result = minimize(loss_and_gradient, np.log(centre + 1e-12), jac=True, method="L-BFGS-B", options={"maxiter": 40})
    return softmax(result.x)
