"""Choosing a mixture's number of components by the likelihood of held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from debolt.priors.learning import screening
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.priors.mixture import em, growth
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.growth import THOROUGH, Effort
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_HOPELESS_ERRORS = 4  # A size that is behind by this many standard errors is no dip.
_CHEAP_COST = 2e8  # multiplications, for an epoch of every fold in a search
_MIN_SAMPLED_COMPONENTS = 12  # Smaller mixtures get as many rows as this one, so that they are compared fairly.


@dataclass(frozen=True, eq=False)
class Trial:
    """One size of mixture in a cross-validation.

    Attributes
    ----------
    priors : list of FiniteMixture
        One for each of the first folds, fitted without it.
    scores : array
        The log-likelihoods of those folds' rows.
    """

    priors: list[FiniteMixture]
    scores: Array

    @property
    def size(self) -> int:
        """The first fold's number of components."""
        return len(self.priors[0].weights)


def first_trial(folds: Folds, diagonal: bool, stream: Stream, effort: Effort = THOROUGH) -> Trial:
    """Cross-validate the mixture of one component."""
    growth.check_size(folds.data, 1)
    winsorised = replace(folds, data=screening.winsorised(folds.data))
    priors = []
    for fold in range(folds.holding(effort.held_out_rows)):
        training = winsorised.training(fold, _max_rows(1, effort))
        priors.append(growth.from_scratch(training, 1, diagonal, stream, effort))
    return Trial(priors, folds.scores(priors, stream))


def search(folds: Folds, first: Trial, stream: Stream, effort: Effort = THOROUGH) -> list[Trial]:
    """Cross-validate ever larger mixtures, each grown from the last, until they stop gaining."""
    trials = [first]
    with progress.bar("Trying mixtures", len(effort.sizes)) as report:
        for trial in larger_trials(folds, [first], stream, effort):
            trials.append(trial)
            report(len(trials))
    return trials


def larger_trials(folds: Folds, earlier: list[Trial], stream: Stream, effort: Effort) -> Iterator[Trial]:
    """Yield the trials of `search` that come after these, one at a time."""
    max_size = min(growth.component_limit(folds.data), folds.originals.sum() // effort.min_rows)
    winsorised = replace(folds, data=screening.winsorised(folds.data))
    trials = list(earlier)
    for size in effort.sizes[len(earlier) :]:
        max_rows = _max_rows(size, effort)
        cost = em.epoch_cost(folds.training(0, max_rows), size)
        if size > max_size or not _is_worth_growing(trials, cost, effort):
            return
        # Costly rows are wide, and a few folds of those are evidence enough.
        smaller = trials[-1].priors[: max(int(_CHEAP_COST / cost), 2)]
        larger = []
        for fold, prior in enumerate(smaller):
            training = winsorised.training(fold, max_rows)
            larger.append(growth.converged(prior, training, size, stream[size], True, effort.max_epochs))
        if all(len(new.weights) <= len(old.weights) for new, old in zip(larger, smaller, strict=True)):
            return  # The rows can't support more components.
        trials.append(Trial(larger, folds.scores(larger, stream)))
        yield trials[-1]


def best(trials: list[Trial]) -> Trial:
    """Choose the smallest mixture that is within one standard error of the highest, beyond EM's tolerance.

    Each size has had more epochs than the one before, so a lead within that tolerance needn't be due to its size.
    """
    highest = trials[0]
    for trial in trials[1:]:
        if is_ahead(trial.scores, highest.scores, 0):
            highest = trial
    tolerance = growth.tolerance(len(highest.priors[0].kinds), rough=True)
    return next(trial for trial in trials if not is_ahead(highest.scores - tolerance, trial.scores))


def _max_rows(size: int, effort: Effort) -> int:
    return effort.max_rows * max(size, _MIN_SAMPLED_COMPONENTS)


def _is_worth_growing(trials: list[Trial], epoch_cost: float, effort: Effort) -> bool:
    """Tell whether to try the next size. A costly search is given up sooner than a cheap one."""
    leader = best(trials)
    n_without_gain = len(trials) - 1 - trials.index(leader)
    if epoch_cost > growth.MAX_COST / 10 or n_without_gain >= effort.patience:
        return False
    if epoch_cost <= _CHEAP_COST:
        return True
    return not is_ahead(leader.scores, trials[-1].scores, _HOPELESS_ERRORS)
