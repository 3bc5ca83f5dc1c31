"""Gradient boosting by LightGBM, from a start that another model has made, for as long as held-out rows gain."""

from dataclasses import dataclass
from types import ModuleType
from typing import Protocol

import numpy as np

from debolt.core.privacy import MIN_ROWS, run_means
from debolt.priors.stacking.forest import Forest
from debolt.priors.stacking.lightgbm_text import read_forest
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

MIN_BOOSTED_ROWS = 100  # A leaf takes 20, so fewer rows leave a tree next to nothing to choose.

# A pilot takes long steps, to find out cheaply how far boosting gains. The forest covers that way in short ones.
_PILOT_RATE = 0.3
_STEPS_A_PILOT_STEP = 3
_RATE = 0.11  # Short steps overfit later, so they go a tenth further.
# These bound the time of a fit, and the size of a model file.
_MAX_PILOT_ROUNDS = 60
_MAX_ROUNDS = 150
_MAX_TREES = 600  # A round has one for each category. Past this, steps get longer, up to the pilot's.

_FIRST_PATIENCE = 2  # Rounds without gain that end a pilot. It grows with the rounds that have gained.
_MAX_PATIENCE = 5
_MIN_GAIN = 5e-4  # of the loss. Less than this isn't worth a round.

_MAX_RUNS = 127  # With as many repeated values, they fill LightGBM's 255 bins.
_SETTINGS = {
    "objective": "none",
    "feature_fraction": 0.8,
    "lambda_l2": 1.0,
    # The linear models have each category's own effect, so a split on categories should find a strong one.
    "cat_smooth": 100.0,
    "cat_l2": 100.0,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    # One thread and a fixed layout make the trees the same everywhere. Columns are fitted side by side instead.
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
}


class Loss(Protocol):
    """The loss of each row, as a function of the (rows, outputs) scores that trees add to a start."""

    @property
    def n_outputs(self) -> int:
        """How many scores a row has."""

    def values(self, scores: Array, rows: Array) -> Array:
        """Give the losses of these rows, whose scores are given."""

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Give every row's gradient and curvature."""


@dataclass(frozen=True)
class Pilot:
    """The result of a quick boosting run with early stopping on held-out rows.

    Attributes
    ----------
    rounds : int
        The best number. It is zero if trees didn't help.
    rows : array
        The held-out rows.
    scores : array of shape (all rows, outputs)
        What the trees added by then, which is zero in the other rows.
    gain : float
        The share of those rows' loss that they took off.
    """

    rounds: int
    rows: Array
    scores: Array
    gain: float = 0.0


class Boosting:
    """Trees for one loss, on some of a table's features.

    Parameters
    ----------
    features : array of shape (rows, features)
    is_categorical : array of shape (features,)
    chosen : array
        The positions of the features that trees may split on.
    loss : Loss
    seed : int
    """

    def __init__(self, features: Array, is_categorical: Array, chosen: Array, loss: Loss, seed: int) -> None:
        self._chosen = chosen
        self._loss = loss
        self._settings = _SETTINGS | {"num_class": loss.n_outputs, "seed": seed % 2**31}
        values = np.asfortranarray(features[:, chosen])
        self._has_missing = np.isnan(values).any(axis=0)
        for position in np.flatnonzero(~is_categorical[chosen]):
            values[:, position] = _snapped(values[:, position])
        categorical = np.flatnonzero(is_categorical[chosen]).tolist()
        labels = np.zeros(len(values))
        self._data = _lightgbm().Dataset(values, labels, categorical_feature=categorical, params=self._settings)
        self._data.construct()

    def pilot(self, held_out: list[Array]) -> Pilot:
        """Boost without each of these masks of rows, side by side, until together they stop gaining."""
        runs = [_Run(self._booster(_PILOT_RATE), self._loss, ~is_held_out) for is_held_out in held_out]
        rows = np.flatnonzero(np.any(held_out, axis=0))
        losses: list[float] = []
        best = Pilot(0, rows, np.zeros(0))
        for rounds in range(_MAX_PILOT_ROUNDS + 1):
            scores = np.zeros((len(held_out[0]), self._loss.n_outputs))
            for run, is_held_out in zip(runs, held_out, strict=True):
                scores[is_held_out] = run.step()[is_held_out]
            losses.append(float(self._loss.values(scores[rows], rows).sum()))
            if rounds == 0:
                best = Pilot(rounds, rows, scores)
            elif losses[-1] < losses[best.rounds] * (1 - _MIN_GAIN):
                best = Pilot(rounds, rows, scores, gain=1 - losses[-1] / losses[0])
            elif rounds - best.rounds >= min(_FIRST_PATIENCE + best.rounds // 2, _MAX_PATIENCE):
                break
        return best

    def forest(self, pilot: Pilot, is_training: Array) -> Forest | None:
        """Fit the trees that go as far as the pilot's did, to the rows of this mask."""
        wanted_rounds = _STEPS_A_PILOT_STEP * pilot.rounds
        affordable_rounds = max(_MAX_TREES // self._loss.n_outputs, pilot.rounds)
        rounds = min(wanted_rounds, affordable_rounds, _MAX_ROUNDS)
        booster = self._booster(_RATE * wanted_rounds / rounds)
        run = _Run(booster, self._loss, is_training)
        for _ in range(rounds):
            run.step()
        return read_forest(booster.model_to_string(), self._loss.n_outputs, self._chosen, self._has_missing)

    def _booster(self, learning_rate: float) -> "_Booster":
        return _lightgbm().Booster(self._settings | {"learning_rate": learning_rate}, self._data)


class _Booster(Protocol):
    def update(self, *, fobj: object) -> bool: ...

    def model_to_string(self) -> str: ...


class _Run:
    """A booster in training. Rows that it mustn't learn from get no weight, and so are scored for free."""

    def __init__(self, booster: _Booster, loss: Loss, is_training: Array) -> None:
        self._booster = booster
        self._loss = loss
        self._weights = is_training[:, None].astype(np.float32)
        self._scores = np.zeros((0, loss.n_outputs))

    def step(self) -> Array:
        """Add a round of trees, and give the scores as they were before it."""
        self._booster.update(fobj=self._derivatives)
        return self._scores

    def _derivatives(self, scores: Array, _: object) -> tuple[Array, Array]:
        self._scores = scores.reshape(len(self._weights), -1)
        gradient, curvature = self._loss.derivatives(self._scores)
        return (gradient * self._weights).reshape(scores.shape), (curvature * self._weights).reshape(scores.shape)


def _snapped(values: Array) -> Array:
    """Quantise values to centres that each come from five rows or more, so that no threshold gives a row away."""
    is_seen = ~np.isnan(values)
    ordered = np.sort(values[is_seen])
    if len(ordered) < MIN_ROWS:
        return np.full_like(values, np.nan)
    run_starts = ordered[: 1 - MIN_ROWS]
    run_ends = ordered[MIN_ROWS - 1 :]
    repeated = np.unique(run_ends[run_ends == run_starts])
    centres = run_means(ordered, _MAX_RUNS)
    if len(repeated) <= _MAX_RUNS:
        centres = np.append(centres, repeated)
    centres = np.unique(centres)
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
    return np.where(is_seen, centres[nearest], np.nan)


def _lightgbm() -> ModuleType:
    """Import LightGBM, which only fitting needs."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(f"LightGBM can't load ({error}). On a Mac, run: brew install libomp") from None
    return lightgbm
