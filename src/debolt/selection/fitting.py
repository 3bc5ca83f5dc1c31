"""Fitting the prior that was named to rows, or else the one that their evidence chooses."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone

from debolt.core.observations import Observations
from debolt.io.sources.conventions import conventions_of
from debolt.io.sources.source import Source
from debolt.priors.codes import search
from debolt.priors.codes.recoded import recoded
from debolt.priors.learning import screening
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.registry import BoltzmannMachine, Mixture
from debolt.runtime import progress
from debolt.runtime.randomness import Stream
from debolt.selection import choice, counts
from debolt.selection.choice import Choice
from debolt.selection.stacking import Pooling, Quiz

SIMPLE = {"independent": Mixture(1, covariance="diagonal"), "gaussian": Mixture(1)}


@dataclass(frozen=True)
class Fit:
    """priors: of the first folds, where choosing left them, so that they needn't be fitted again."""

    model: Any
    choice: Choice | None
    data: Observations
    folds: Folds
    priors: list[Any]
    pooling: Pooling | None


def fit_rows(
    source: Source, model: Any, common: dict[str, Any], weights: Any, options: dict[str, Any], stream: Stream
) -> Fit:
    """model: unfitted, or None to choose one. common: parameters of any model. options: for its fit."""
    visible = source.visible if getattr(model, "visible", "auto") == "auto" else model.visible
    rows, columns, data = (model or Mixture()).set_params(**common).training_data(source.rows(), None, visible)
    columns = replace(columns, conventions=conventions_of(source, columns))
    progress.note(f"Columns: {columns.describe()}.")
    data, chosen, prior, priors, pooling = replace(data, counts=rows.counts(weights)), None, None, [], None
    code = None if model is not None or source.counts is not None else search.exclusive_bits(data, stream["code"])
    folds = Folds.of(data.recoded(code).repeated(10**6, stream["rows"]), stream["folds"])
    if model is None and source.counts is not None:
        model, prior, chosen = counts.chosen_prior(data, stream)
    elif model is None and folds.count < 5:
        model = clone(SIMPLE["independent"])
    elif model is None:
        quiz = Quiz(folds, stream["quiz"])
        found = choice.candidates(quiz, columns, BoltzmannMachine(n_jobs=common["n_jobs"]), stream)
        best, chosen = choice.winner(found)
        model, priors = best.estimator, best.priors
        if priors and quiz.is_wanted:
            others = [own for one in found for own in one.sizes or [one.priors] if own]
            pooling = Pooling(quiz, priors, others, stream["pool"])
        if priors:
            whole = folds.whole if weights is None else data.recoded(code).repeated()
            prior = recoded(growth.finished(priors[0], whole, len(priors[0].weights), stream), code)
    if chosen:
        progress.note(chosen.describe())
    model.set_params(**common)
    if prior is None:
        model.fit_observations(folds.without_copies(data), columns, **options)
    else:
        model.adopt(
            prior, columns, common["random_state"], data.channel, screening.fences_of(data), pooling and pooling.whole
        )
    return Fit(model, chosen, data, folds, priors, pooling)
