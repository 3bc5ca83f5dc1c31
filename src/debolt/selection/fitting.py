"""Fitting the prior that was named to rows, or else the one that their evidence chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sklearn.base import clone

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.codes import search
from debolt.priors.codes.recoded import recoded, scales_of
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning import screening
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.registry import estimators
from debolt.priors.stacking.stack import Stack, Stacked
from debolt.priors.tails import HeavyTailed
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.selection import choice, counts
from debolt.selection.choice import Choice
from debolt.selection.stacking import Need, Stacking

_SIMPLE: dict[str, Callable[[], PriorEstimator]] = {
    "independent": lambda: Mixture(1, covariance="diagonal"),
    "gaussian": lambda: Mixture(1),
}
_MAX_FOLDED_REPEATS = 10**6  # Folds use far fewer, and listing more only takes memory.
_MIN_FOLDS_TO_CHOOSE = 5  # With fewer rows than this, there is no evidence to choose by.


@dataclass(frozen=True)
class Settings:
    """How to fit. All are as for `Denoiser` and its `fit`.

    Attributes
    ----------
    estimator : PriorEstimator or None
        Unfitted. None is for the evidence to choose one.
    left_to_neighbours : tuple of int
        The columns that other rows will estimate.
    """

    estimator: PriorEstimator | None
    seed: int
    n_jobs: int | None = None
    checkpoint: str | Path | None = None
    resume: bool = False
    left_to_neighbours: tuple[int, ...] = ()

    @property
    def stream(self) -> Stream:
        """The random stream of the fit."""
        return Stream(self.seed)["fit"]


@dataclass(frozen=True)
class RowFit:
    """A fitted estimator, with what was learnt on the way to it.

    Attributes
    ----------
    model : PriorEstimator
    choice : Choice
    folds : Folds
    finished : function or None
        That of the `Candidate` that was chosen, so that a fold's prior needn't be fitted from the start.
    stacking : Stacking or None
    """

    model: PriorEstimator
    choice: Choice
    folds: Folds
    finished: Callable[[Observations, int, Stream], Prior] | None = None
    stacking: Stacking | None = None

    def prior_without(self, fold: int) -> Prior:
        """Learn a prior like the model's running one, from the rows that aren't in this fold."""
        training = self.folds.training(fold).loaded()
        stream = self.model.stream["folds"]
        if self.finished is not None:
            prior = self.finished(training, fold, stream)
        else:
            prior = self.model.for_folds(len(self.folds.rows)).learn(training, stream)
        if self.stacking is not None:
            prior = Stacked(prior, self.stacking.without(fold))
        if self.model.outlier_bounds_ is None:
            return prior
        return HeavyTailed(prior, screening.outlier_bounds_of(training, scales_of(self.model.prior_)))


def estimator_for(prior: str | PriorEstimator) -> PriorEstimator | None:
    """Give a new estimator for `Denoiser`'s `prior`, or None if it is "auto"."""
    if not isinstance(prior, str):
        return clone(prior)
    if prior == "auto":
        return None
    known = _SIMPLE | estimators()
    if prior not in known:
        raise InputError(f"prior must be auto, {', '.join(known)} or an estimator, not {prior!r}")
    return known[prior]()


def fit_rows(data: Observations, schema: Schema, settings: Settings) -> RowFit:
    """Fit a prior to rows."""
    if settings.estimator is not None:
        return _fit_named(settings.estimator, data, schema, folds_of(data, settings.stream), settings)
    code = search.exclusive_bits(data, settings.stream["code"])
    folds = folds_of(data.recoded(code), settings.stream)
    if folds.count < _MIN_FOLDS_TO_CHOOSE:
        return _fit_named(_SIMPLE["independent"](), data, schema, folds, settings)

    need = Need.of(folds, settings.left_to_neighbours)
    machine = BoltzmannMachine(n_jobs=settings.n_jobs)
    candidates = choice.candidates(folds, need.is_all_in_cells, schema, machine, settings.stream)
    best, chosen = choice.winner(candidates)
    progress.note(chosen.describe())
    if best.finished is None:
        return RowFit(_fit_named(best.estimator, data, schema, folds, settings).model, chosen, folds)

    stacking = None
    if need.wants_stacking and best.priors:
        stacking = Stacking.of(need, folds, schema, best.priors, settings.stream["pool"])
    whole = folds.whole if data.counts is None else data.recoded(code).repeated()
    prior = best.finished(whole, 0, settings.stream)
    stack = None if stacking is None else stacking.without(None)
    model = _adopted(best.estimator, recoded(prior, code), data, schema, settings, stack)
    return RowFit(model, chosen, folds, best.finished, stacking)


def fit_counts(data: Observations, schema: Schema, settings: Settings) -> tuple[PriorEstimator, Choice]:
    """Fit a prior to counts of bit strings."""
    if settings.estimator is not None:
        fit = _fit_named(settings.estimator, data, schema, folds_of(data, settings.stream), settings)
        return fit.model, fit.choice
    estimator, prior, chosen = counts.chosen_prior(data, settings.stream)
    progress.note(chosen.describe())
    return _adopted(estimator, prior, data, schema, settings), chosen


def folds_of(data: Observations, stream: Stream) -> Folds:
    """Split rows into folds, each as many times as it was observed."""
    return Folds.of(data.repeated(_MAX_FOLDED_REPEATS, stream["rows"]), stream["folds"])


def _fit_named(model: PriorEstimator, data: Observations, schema: Schema, folds: Folds, settings: Settings) -> RowFit:
    model.set_params(random_state=settings.seed, n_jobs=settings.n_jobs)
    model.fit_observations(folds.without_copies(data), schema, settings.checkpoint, settings.resume)
    model.set_params(noise=model.noise_)
    return RowFit(model, Choice(model.prior_name), folds)


def _adopted(
    model: PriorEstimator,
    prior: Prior,
    data: Observations,
    schema: Schema,
    settings: Settings,
    stack: Stack | None = None,
) -> PriorEstimator:
    model.adopt(prior, schema, settings.seed, data.channel, screening.outlier_bounds_of(data, scales_of(prior)), stack)
    return model.set_params(noise=model.noise_, random_state=settings.seed, n_jobs=settings.n_jobs)
