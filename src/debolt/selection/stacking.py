"""Weighing a prior and its helpers, column by column, by how they predict cells that are hidden in held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from debolt.core import queries
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.tilt import Moments
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.stacking import regression_fit
from debolt.priors.stacking.stack import Pool
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_PASSES = 5  # Each hides another fifth of a row's cells.
_MOST_ROWS = 1200
_MOST_FEATURES = 1200
_MOST_PRODUCTS = 1e9  # multiplications in a regression's pass over its rows
_MOST_COLUMNS = 400
_MOST_HELPING_COMPONENTS = 48
_TENTS = 7
_REGRESSIONS = ((0, 1.0), (_TENTS, 3.0), (0, 20.0))  # tents and penalty
_PULL = 4.0  # nats, of a column's weights toward those of all the columns of its kind
_LEAST_WEIGHT = 0.03


class Quiz:
    """The cells of held-out rows whose guesses are pooled: with noisy states those, and otherwise all.

    Noisy reals are left to the prior alone, whose error can be estimated from its variance.
    """

    def __init__(self, folds: Folds, stream: Stream) -> None:
        self.folds, self._stream, data = folds, stream, folds.data
        some = data.loaded(folds.rows[:2000])
        self.noisy = np.zeros(data.shape[1], bool)
        for columns, channel in data.channel.groups(data.shape[1]).items():
            self.noisy[list(columns)] = channel.is_noise
        self._blanks = np.isnan(some.values).mean(axis=0)
        discrete = self.noisy & data.kinds.is_discrete
        self.asked = discrete | (self._blanks > 0) if self.noisy.any() else np.ones(data.shape[1], bool)
        self._answers: dict[Any, Array] = {}

    @property
    def is_wanted(self) -> bool:
        """Where every column is a noisy bit, a prior learnt through that noise is hard to help."""
        data = self.folds.data
        plain = data.kinds.is_binary.all() and (self.noisy.all() or (not self._blanks.any() and not self.noisy.any()))
        return bool(self.asked.any() and data.shape[1] <= _MOST_COLUMNS and data.code is None and not plain)

    @property
    def is_the_task(self) -> bool:
        """Whether these guesses are all there is to gain, so that a prior needn't fit rows better than helps them."""
        kinds = self.folds.data.kinds
        few_noisy = self.noisy.any() and kinds[self.noisy].is_discrete.all() and not self.noisy.all()
        return self.is_wanted and bool(few_noisy or (not self.noisy.any() and self._blanks.mean() > 0.01))

    def answers(self, models: Sequence[Any]) -> Array:
        """(rows, columns) of the first folds: each real's error in standard deviations, and each state's likelihood.

        They are NaN where nothing was asked.
        """
        return np.vstack([self._answers_of(model, fold) for fold, model in enumerate(models[: len(self._rows)])])

    def scores(self, models: Sequence[Any]) -> Array:
        """For each row, about in nats."""
        answers = self.answers(models)
        return np.nansum(
            np.where(self.folds.data.kinds.is_discrete, np.log(np.abs(answers) + 1e-4), -np.square(answers)), axis=1
        )

    @cached_property
    def _rows(self) -> list[Observations]:
        folds = self.folds
        return [folds.data.loaded(folds.held_out(fold)[:_MOST_ROWS]) for fold in range(folds.scored)]

    @cached_property
    def _scales(self) -> Array:
        values = np.ma.masked_invalid(self.folds.data.loaded(self.folds.rows[:5000]).values.astype(np.float64))
        return np.where((spread := values.std(axis=0).filled(0)) > 0, spread, 1)

    def _answers_of(self, model: Any, fold: int) -> Array:
        if model in self._answers:
            return self._answers[model]
        data, passes = self._rows[fold], min(_PASSES, int(self.asked.sum()))
        kinds, tilt, answers = data.kinds, data.tilt(), np.full(data.shape, np.nan)
        turns = np.full(data.shape, -1)
        order = np.tile(np.arange(self.asked.sum()), (len(data), 1))
        turns[:, self.asked] = self._stream[fold].generator().permuted(order, axis=1) % passes
        turns[np.isnan(data.values)] = -1
        copies = data.loaded(np.tile(np.arange(len(data)), passes))
        hidden = (turns == np.arange(passes)[:, None, None]).reshape(copies.shape)
        with progress.hidden():
            guesses = queries.posterior(
                model, replace(copies, values=np.where(hidden, np.nan, copies.values)), self._stream, False
            )
        for kind, factor in tilt.factors.items():
            columns = kinds.columns(kind)
            own: Moments = guesses.of_columns(columns, kinds)
            cells = turns[:, columns] * len(data) + np.arange(len(data))[:, None], np.arange(len(columns))
            if kind is Kind.CONTINUOUS:
                answers[:, columns] = np.where(
                    factor.seen, (own.mean[cells] - factor.observed) / self._scales[columns], np.nan
                )
            else:
                chances = np.stack([1 - own.mean, own.mean], axis=2) if kind is Kind.BINARY else own.probabilities
                answers[:, columns] = (np.asarray(chances)[cells] * factor.weights).sum(axis=2)
        self._answers[model] = np.where(turns >= 0, answers, np.nan)
        return self._answers[model]


class Pooling:
    """priors: the chosen one of each scored fold. others: the same for each mixture that was tried."""

    def __init__(self, quiz: Quiz, priors: list[Any], others: list[list[Any]], stream: Stream) -> None:
        self._folds, self._stream, folds, kinds = quiz.folds, stream, quiz.folds, quiz.folds.data.kinds
        others = [own for own in others if own is not priors and len(own[0].weights) <= _MOST_HELPING_COMPONENTS]
        # A mixture would have to be fitted again for each fold, to help with a noisy cell that it has seen.
        others = others if (quiz.asked & ~(quiz.noisy & kinds.is_discrete)).any() else []
        count = min(map(len, [priors, *others]))
        self._settings = [own for own in _REGRESSIONS if _suits(kinds, own[0], len(folds.rows), own[1])]
        fitted = [[self._regression(folds.training(fold), own) for fold in range(count)] for own in self._settings]
        members = [priors, *others, *fitted]
        allowed = np.ones((len(members), len(kinds)), bool)
        allowed[1 : 1 + len(others), quiz.noisy & kinds.is_discrete] = False
        allowed[1:, ~quiz.asked] = False
        weights = _weights(np.array([quiz.answers(own[:count]) for own in members]), kinds.is_discrete, allowed)
        kept = np.append(True, weights[1:].max(axis=1) > 0)
        self._weights, self._others, self._fitted = weights[kept], list(compress(others, kept[1:])), []
        for own, setting in compress(zip(fitted, self._settings, strict=True), kept[1 + len(others) :]):
            self._fitted.append((own, setting))

    @cached_property
    def whole(self) -> Pool | None:
        """From all the rows."""
        regressions = [self._regression(self._folds.used, setting, own[0]) for own, setting in self._fitted]
        return Pool([*self._mixtures, *regressions], self._weights) if len(self._weights) > 1 else None

    def without(self, fold: int) -> Pool | None:
        """One whose guesses at a fold's rows owe nothing to them."""
        rows = self._folds.training(fold)
        regressions = [
            own[fold] if fold < len(own) else self._regression(rows, setting) for own, setting in self._fitted
        ]
        return self.whole and Pool([*self._mixtures, *regressions], self._weights)

    @cached_property
    def _mixtures(self) -> list[Any]:
        return [growth.after(own[0], self._folds.used, 3) for own in self._others]

    def _regression(self, data: Observations, setting: tuple[int, float], start: Any = None) -> Any:
        most = int(_MOST_PRODUCTS / (_features(data.kinds, setting[0]) * _features(data.kinds, 0)))
        some = data.take(self._stream.generator().permutation(len(data))[: max(most, 2000)])
        return regression_fit.fitted(some.tilt(), data.kinds, *setting, start)


def _features(kinds: ColumnKinds, tents: int) -> int:
    return int(np.where(kinds.is_continuous, 1 + tents, np.where(kinds.is_binary, 1, kinds.n_categories)).sum())


def _suits(kinds: ColumnKinds, tents: int, rows: int, penalty: float) -> bool:
    """A strong penalty is for few rows, and tents are for reals."""
    features = _features(kinds, tents)
    useful = (not tents or not kinds.is_discrete.all()) and (penalty < 10 or rows < 50 * features)
    return len(kinds) > 1 and useful and features <= _MOST_FEATURES and features**3 * np.sum(kinds.is_continuous) < 2e9


def _weights(answers: Array, discrete: Array, allowed: Array) -> Array:
    """(members, columns), from their (members, rows, columns) answers. Half the belief starts on the prior."""
    weights, start = np.zeros(allowed.shape), np.append(max(len(answers) - 1, 1), np.ones(len(answers) - 1))
    for columns in (np.flatnonzero(discrete), np.flatnonzero(~discrete)):
        cells = {column: answers[:, ~np.isnan(answers[0, :, column]), column] for column in columns}
        usual = _best([*cells.values()], discrete[columns].all(), start / start.sum(), 2.0)
        for column, own in cells.items():
            may = allowed[:, column]
            weights[may, column] = _best([own[may]], discrete[column], usual[may] / usual[may].sum(), _PULL)
    weights[weights < np.minimum(_LEAST_WEIGHT, weights.max(axis=0))] = 0
    return weights / weights.sum(axis=0)


def _best(columns: list[Array], discrete: Any, belief: Array, pull: float) -> Array:
    """The likeliest weights for these columns' (members, cells) answers, under a Dirichlet prior."""
    columns = [own for own in columns if own.size]

    def loss(logits: Array) -> tuple[float, Array]:
        weights = softmax(logits) + 1e-12
        total, slope = -pull * belief @ np.log(weights), -pull * belief / weights
        for own in columns:
            pooled = weights @ own
            if discrete:
                total, slope = total - np.log(pooled + 1e-6).sum(), slope - own @ (1 / (pooled + 1e-6))
            else:
                squares = pooled @ pooled + 1e-12
                total, slope = total + len(pooled) * np.log(squares) / 2, slope + len(pooled) * (own @ pooled) / squares
        return total, weights * (slope - weights @ slope)

    if len(belief) == 1 or not columns:
        return belief
    return softmax(minimize(loss, np.log(belief + 1e-12), jac=True, method="L-BFGS-B", options={"maxiter": 40}).x)
