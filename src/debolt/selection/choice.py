"""Choosing a prior for rows by its evidence: the likelihood of noisy rows that it didn't learn from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from debolt.core.schema import Schema
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.estimator import ESTIMATORS
from debolt.priors.learning.folds import Folds, is_ahead, lead
from debolt.priors.mixture import growth
from debolt.priors.mixture.estimator import Mixture
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import DivergenceError, InputError
from debolt.runtime.messages import option
from debolt.runtime.randomness import Stream
from debolt.selection.stacking import Quiz

_DESCRIPTIONS = {
    "independent": "independent columns",
    "gaussian": "one Gaussian",
    "groups": "a Gaussian for each group of like patches",
}
_SURELY = 2.0  # standard errors
_MANY_COMPONENTS = 12
_FEW_COLUMNS = 32
_TRIAL_STEPS = 800


@dataclass(frozen=True)
class Candidate:
    """estimator: unfitted. scores: of held-out rows. priors: of the first folds, if they are final.

    sizes: for a mixture, the `priors` of every size that was tried. margin: the standard errors by which it must lead.
    """

    name: str
    estimator: Any
    scores: Array
    priors: list[Any] = field(default_factory=list)
    sizes: list[list[Any]] = field(default_factory=list)
    margin: float = _SURELY


@dataclass(frozen=True)
class Choice:
    """lead, standard_error: of the prior over the runner-up, in nats a held-out row."""

    prior: str
    runner_up: str | None = None
    lead: float = 0.0
    standard_error: float = 0.0

    def describe(self) -> str:
        if self.runner_up is None:
            return f"Prior: {description_of(self.prior)}."
        why = "ahead of" if self.lead > _SURELY * self.standard_error else "simpler than, and about level with,"
        return (
            f"Prior: {description_of(self.prior)}. It is {why} the runner-up, {description_of(self.runner_up)} "
            f"({self.lead:+.3g} ± {self.standard_error:.2g} nats a held-out row)."
        )


def description_of(prior_name: str) -> str:
    """Give a prior's name as it stands in a sentence."""
    if prior_name in _DESCRIPTIONS:
        return _DESCRIPTIONS[prior_name]
    estimator = ESTIMATORS.get(prior_name)
    return f"a {(estimator and estimator.description) or prior_name}"


def candidates(quiz: Quiz, columns: Schema, machine: BoltzmannMachine, stream: Stream) -> list[Candidate]:
    """From the simplest. Each is tried only as far as it keeps gaining, since the later ones cost far more."""
    folds, kinds = quiz.folds, quiz.folds.data.kinds
    if not growth.most_components(folds.data):
        remedy = f"a Boltzmann machine with {option('covariance', 'diagonal')}"
        raise InputError(f"{len(kinds):,} real columns are too many to choose a prior for. Use {remedy}.")
    first = growth.first_trial(folds, True, stream)
    found = [Candidate("independent", Mixture(1, covariance="diagonal"), first.scores, first.priors)]
    if np.sum(kinds.is_continuous) > 1:
        first = growth.first_trial(folds, False, stream)
        found.append(Candidate("gaussian", Mixture(1), first.scores, first.priors))
    trials = growth.search(folds, first, stream, quiz.scores if quiz.is_the_task else None)
    if len(trials) == 1:
        return found
    best = growth.best(trials[1:])
    found.append(Candidate("mixture", Mixture(best.size), best.scores, best.priors, [own.priors for own in trials[1:]]))
    # A machine is a mixture of very many components. It can only win where more components went on gaining.
    wants_more = winner(found)[0] is found[-1] and (best.size >= _MANY_COMPONENTS or best is trials[-1])
    # A few columns' guesses gain more from pooling, which is far quicker.
    wide = len(kinds) > _FEW_COLUMNS
    suits = (kinds.is_discrete.all() and (wide or not quiz.is_the_task)) or (
        wide and not (quiz.is_the_task and kinds.is_discrete.any())
    )
    if wants_more and suits and len(folds.rows) >= 500:
        found += _machine(folds, columns, machine, stream)
    return found


def winner(found: list[Candidate]) -> tuple[Candidate, Choice]:
    """The simplest, unless another is surely ahead."""
    best = found[0]
    for candidate in found[1:]:
        if is_ahead(candidate.scores, best.scores, candidate.margin):
            best = candidate
    others = [candidate for candidate in found if candidate is not best]
    if not others:
        return best, Choice(best.name)
    second = min(others, key=lambda other: lead(best.scores, other.scores)[0])
    return best, Choice(best.name, second.name, *lead(best.scores, second.scores))


def _machine(folds: Folds, columns: Schema, machine: BoltzmannMachine, stream: Stream) -> list[Candidate]:
    trial = machine.for_trial(_TRIAL_STEPS)
    try:
        with progress.hidden():
            prior = trial.learn_all(folds.training(0).loaded(), columns, stream["machine"], None)
    except DivergenceError:
        return []
    # Its trial is short, so it has more left to gain, and any lead will do.
    return [Candidate(machine.name, machine, folds.scores([prior], stream, effort=0.002), margin=0)]
