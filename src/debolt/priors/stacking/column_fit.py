"""Fitting one column's model, with the trees that held-out rows call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from debolt.priors.stacking.boosting import MIN_BOOSTED_ROWS, Boosting, Loss, Pilot
from debolt.priors.stacking.categories import CategoryModel
from debolt.priors.stacking.forest import Forest
from debolt.priors.stacking.numbers import NumberModel
from debolt.runtime import parallel
from debolt.runtime.arrays import Array

Model = TypeVar("Model", NumberModel, CategoryModel, covariant=True)

_ROWS_A_CATEGORY = 20  # Each category has trees of its own, and with fewer rows it can't fill a leaf.


class Task(Loss, Protocol[Model]):
    """A column's observed cells, with a start that was predicted for each out of fold."""

    @property
    def features(self) -> Array:
        """What the trees get beside the table, as (rows, features)."""

    def gain(self, pilot: Pilot) -> float:
        """Give the share of the held-out loss that a pilot's trees take off, or zero if they aren't worth fitting."""

    def result(self, pilot: Pilot) -> tuple[Model, Array]:
        """Give the model, as yet without its trees, and how well each cell was predicted."""


@dataclass(frozen=True)
class TreeInputs:
    """The table that a task's trees may split on.

    Attributes
    ----------
    table : array of shape (rows, columns)
    is_categorical : array of shape (columns,)
    chosen : array
        The columns to use.
    folds : array of shape (rows,)
    n_scored : int
        How many of the first folds the pilot holds out.
    n_cross_fitted : int
        How many folds need trees that never saw them, as noisy cells do.
    seed : int
    """

    table: Array
    is_categorical: Array
    chosen: Array
    folds: Array
    n_scored: int
    n_cross_fitted: int
    seed: int


@dataclass(frozen=True)
class ColumnFit(Generic[Model]):
    """One column's fitted model.

    Attributes
    ----------
    models : list of Model
        One that saw every row, or for each fold one whose trees never saw it.
    outcomes : array of shape (rows,)
        A number's error or a category's likelihood, in each of the task's rows.
    gain : float
        The share of the held-out loss that trees took off.
    scores : array of shape (rows, outputs)
        What trees that never saw a row added to it. It is zero where there were none.
    """

    models: list[Model]
    outcomes: Array
    gain: float
    scores: Array


def predict_by_fold(models: Sequence[NumberModel | CategoryModel], folds: Array, members: Array, table: Array) -> Array:
    """Predict each row by its fold's model, or all of them by the only one."""
    predictions = np.empty(members.shape[1:])
    for fold, model in enumerate(models):
        rows = folds % len(models) == fold
        predictions[rows] = model.predict(members[:, rows], table[rows])
    return predictions


class Trial(Generic[Model]):
    """A task, with a pilot of its trees if there are `inputs` for them."""

    def __init__(self, task: Task[Model], inputs: TreeInputs | None) -> None:
        self._task: Task[Model] = task
        self._inputs = inputs
        self._pilot = Pilot(0, np.zeros(0, int), np.zeros((len(task.features), task.n_outputs)))
        if inputs is None or len(inputs.table) < max(MIN_BOOSTED_ROWS, _ROWS_A_CATEGORY * task.n_outputs):
            return
        n_added = task.features.shape[1]
        self._features = np.column_stack([inputs.table, task.features])
        is_categorical = np.append(inputs.is_categorical, np.zeros(n_added, bool))
        chosen = np.append(inputs.chosen, inputs.table.shape[1] + np.arange(n_added))
        self._boosting = Boosting(self._features, is_categorical, chosen, task, inputs.seed)
        pilot = self._boosting.pilot([inputs.folds == fold for fold in range(inputs.n_scored)])
        gain = task.gain(pilot) if pilot.rounds else 0.0
        if gain > 0:
            self._pilot = replace(pilot, gain=gain)

    @property
    def gain(self) -> float:
        """The share of the held-out loss that the pilot's trees took off."""
        return self._pilot.gain

    @property
    def outcomes(self) -> Array:
        """Each cell's error or likelihood, as in `ColumnFit`. The pilot's trees count in the rows that it held out."""
        _, outcomes = self._task.result(self._pilot)
        return outcomes

    def fit(self) -> ColumnFit[Model]:
        """Fit the model, with trees if the pilot gained by them."""
        inputs = self._inputs
        pilot = self._pilot
        forests: list[Forest | None] = [None]
        if inputs is not None and pilot.rounds:
            trainings = [np.ones(len(inputs.folds), bool)]
            if inputs.n_cross_fitted:
                trainings = [inputs.folds != fold for fold in range(inputs.n_cross_fitted)]
            forests = parallel.run(partial(self._boosting.forest, pilot), trainings)
        if inputs is not None and len(forests) > 1:
            scores = np.zeros(pilot.scores.shape)
            for fold, forest in enumerate(forests):
                if forest is not None:
                    rows = inputs.folds == fold
                    scores[rows] = forest.predict(self._features[rows], self._task.n_outputs)
            pilot = replace(pilot, rows=np.arange(len(scores)), scores=scores)
        model, outcomes = self._task.result(pilot)
        models: list[Model] = [replace(model, forest=forest) for forest in forests]
        return ColumnFit(models, outcomes, pilot.gain, pilot.scores)
