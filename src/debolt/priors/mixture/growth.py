"""Growing a mixture by splitting its components, to a given size or to the one that held-out rows choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.privacy import FEWEST_ROWS
from debolt.priors.gaussian.solvers import cells_a_row
from debolt.priors.learning import em, screening
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.priors.learning.outliers import lone_rows, most_left_out
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.initialisation import MOST_POOLED_ROWS, one_component, pooled_bits, some_rows
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

Refit = Callable[[FiniteMixture, Observations], FiniteMixture]

MOST_ENTRIES = 2**26  # in all the covariances
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_ROWS_A_COMPONENT = 6
_MOST_EPOCHS = 200
# Where tilts need refining, an epoch is costly. This many undo nearly all that a left-out row added to a variance.
_REFINED_REFIT_EPOCHS = 3
_SECURE_ROWS = 100  # One step of EM doesn't take a component from this many rows to a handful.
_OUTLIER_ROUNDS = 2  # One outlier can hide another. More rounds would only peel a heavy tail.
_QUADRATURE = 3000  # About what refining a cell costs, in solves.
_CHEAP = 2e8  # The most multiplications for an epoch of every fold in a search.
_BUDGET = 2e12  # The most multiplications for one size of mixture.


@dataclass(frozen=True, eq=False)
class Trial:
    """One size of mixture: its prior for each fold that is scored, and its held-out rows' log-likelihoods."""

    priors: list[FiniteMixture]
    scores: Array

    @property
    def size(self) -> int:
        return len(self.priors[0].weights)


def most_components(data: Observations) -> int:
    return int(min(MOST_ENTRIES // (np.sum(data.kinds.is_continuous) ** 2 + data.kinds.n_categories.sum()), len(data)))


def first_trial(folds: Folds, diagonal: bool, stream: Stream) -> Trial:
    _check_size(folds.data, 1)
    learning = replace(folds, data=screening.winsorised(folds.data))
    priors = [_fitted(learning.training(fold), 1, diagonal, stream) for fold in range(folds.scored)]
    return Trial(priors, folds.scores(priors, stream))


def search(
    folds: Folds, first: Trial, stream: Stream, gauge: Callable[[list[Any]], Array] | None = None
) -> list[Trial]:
    """Ever larger mixtures, until three sizes in a row have gained nothing. One or two may only be a dip.

    gauge: scores to judge that by, in place of the likelihood. They gain little past a few dozen components.
    """
    most = min(most_components(folds.data), folds.originals.sum() // _ROWS_A_COMPONENT, 32 if gauge else _SIZES[-1])
    learning = replace(folds, data=screening.winsorised(folds.data))
    trials, sizes = [first], [size for size in _SIZES[1:] if size <= most]
    with progress.bar("Trying mixtures", len(sizes)) as report:
        for done, size in enumerate(sizes):
            judged = [Trial(own.priors, gauge(own.priors)) for own in trials] if gauge else trials
            cost, leader = _epoch_cost(folds.training(0), size), best(judged)
            hopeless = len(trials) > 2 and all(is_ahead(leader.scores, own.scores, 4) for own in judged[-2:])
            if cost > _BUDGET / 10 or len(trials) > judged.index(leader) + 3 or (hopeless and cost > _CHEAP):
                break
            # Costly rows are wide, and a few of those are evidence enough.
            last = enumerate(trials[-1].priors[: max(int(_CHEAP / cost), 2)])
            priors = [converged(prior, learning.training(fold), size, stream[size], rough=True) for fold, prior in last]
            if all(len(new.weights) <= len(old.weights) for new, old in zip(priors, trials[-1].priors, strict=False)):
                break  # The rows can't support more components.
            trials.append(Trial(priors, folds.scores(priors, stream)))
            report(done + 1)
    return trials


def best(trials: list[Trial]) -> Trial:
    """The smallest that is level with the highest."""
    top = trials[0]
    for trial in trials[1:]:
        top = trial if is_ahead(trial.scores, top.scores, 0) else top
    return next(trial for trial in trials if not is_ahead(top.scores, trial.scores))


def of_size(data: Observations, components: int, diagonal: bool, stream: Stream) -> FiniteMixture:
    """Fit a mixture with this many components, or with as many as can each rest on five rows."""
    _check_size(data, components)
    mixture = _fit_to_store(data, lambda rows: _fitted(rows, components, diagonal, stream), _to_the_end(stream))
    if len(mixture.weights) < components:
        progress.note(
            f"The mixture has {len(mixture.weights):,} of the {components:,} components that were asked for. "
            f"Each of the others would have rested on fewer than {FEWEST_ROWS} rows."
        )
    return mixture


def _check_size(data: Observations, components: int) -> None:
    if components > most_components(data):
        rows, columns = data.shape
        raise InputError(f"{rows:,} rows of {columns:,} columns allow at most {most_components(data):,} components")


def _fitted(data: Observations, components: int, diagonal: bool, stream: Stream) -> FiniteMixture:
    some = some_rows(data, 5e6, stream["rows"])
    prior = one_component(some.tilt(), data.kinds, diagonal)
    for size in (size for size in _SIZES if size < components):
        prior = converged(prior, some, size, stream[size], rough=True)
    return _last_growth(prior, data, components, stream)


def finished(prior: FiniteMixture, data: Observations, components: int, stream: Stream) -> FiniteMixture:
    """Grow a mixture and fit it to the end, so that it can be stored."""
    return _fit_to_store(data, lambda rows: _last_growth(prior, rows, components, stream), _to_the_end(stream))


def _last_growth(prior: FiniteMixture, data: Observations, components: int, stream: Stream) -> FiniteMixture:
    if components == 1 and data.kinds.is_binary.all() and len(data) <= MOST_POOLED_ROWS:
        return pooled_bits(data.tilt().binary)
    return converged(prior, data, components, stream["all"], rough=False)


def _to_the_end(stream: Stream) -> Refit:
    def refit(mixture: FiniteMixture, data: Observations) -> FiniteMixture:
        max_epochs = _MOST_EPOCHS
        if _needs_refining(data):
            max_epochs = _REFINED_REFIT_EPOCHS
        return converged(mixture, data, len(mixture.weights), stream["all"], rough=False, max_epochs=max_epochs)

    return refit


def _fit_to_store(data: Observations, fit: Callable[[Observations], FiniteMixture], refit: Refit) -> FiniteMixture:
    """Fit a mixture to all but the outliers: those of the whole table, and then those of each component."""
    data = screening.winsorised(data)
    allowance = most_left_out(len(data))
    # A component of a few rows can't tell its outlier from the rest, so the whole table goes first.
    lone = lone_rows(data, None, allowance)
    if lone.any():
        data = data.take(~lone)
    prior = _settled(fit(data), data, refit)
    for _ in range(_OUTLIER_ROUNDS):
        allowance -= lone.sum()
        lone = lone_rows(data, prior, allowance)
        if not lone.any():
            break
        data = data.take(~lone)
        prior = _settled(refit(prior, data), data, refit)
    if data.kinds.is_discrete.all():
        return prior
    # The centre and units came from other rows than these, and the difference could be one row.
    noise = data.tilt(slice(0, 1)).continuous.variance
    units_follow_noise = noise.ndim == 1 and bool(noise.all())
    return prior.with_reals(prior.families[Kind.CONTINUOUS].standardised(prior.weights, units_follow_noise))


def _settled(prior: FiniteMixture, data: Observations, refit: Refit) -> FiniteMixture:
    """Return the mixture without the components that were losing their rows when EM stopped."""
    while len(prior.weights) > 1 and prior.weights.min() * len(data) < _SECURE_ROWS:
        thin = em.thin_components(prior, data)
        if not len(thin):
            break
        prior = refit(prior.without(thin), data)
    return prior


def _epoch_cost(data: Observations, components: int) -> float:
    tilt, reals = data.tilt(slice(0, 256)), float(np.sum(data.kinds.is_continuous))
    solves = (
        cells_a_row(tilt.continuous.variance, tilt.continuous.seen) ** 1.5 if reals and not tilt.continuous.alike else 0
    )
    solves += _QUADRATURE * reals * bool(reals and tilt.continuous.likelihoods)
    return components * (len(data) * (5 * data.kinds.n_categories.sum() + 2 * reals**2 + 10 * solves) + 40 * reals**3)


def _needs_refining(data: Observations) -> bool:
    return data.channel.is_approximated and not data.kinds.is_discrete.all()


def converged(
    prior: FiniteMixture,
    data: Observations,
    components: int,
    stream: Stream,
    rough: bool,
    max_epochs: int = _MOST_EPOCHS,
) -> FiniteMixture:
    """Grow a mixture, then run EM until it stops gaining. A `rough` one stops sooner."""
    data = screening.winsorised(data)
    before = -np.inf
    tolerance = max((1e-3 if rough else 1e-5) * np.sqrt(data.shape[1]), 0.1 / len(data))
    # Twins part slowly at first, which mustn't be taken for convergence.
    least = np.clip(200 // data.shape[1], 3, 8) if components > len(prior.weights) else 1
    prior = prior.grown(components, stream["grow"].generator(), light=2 * FEWEST_ROWS / data.total)
    if least > 1 and _needs_refining(data):  # They part as well under rough tilts.
        prior, least = next(islice(em.epochs(prior, data, plain=True), least, None))[1], 1
        tolerance *= 10 if rough else 1
    steps = em.epochs(prior, data)
    most = int(np.clip(_BUDGET / _epoch_cost(data, components), 4, _MOST_EPOCHS))
    for epoch, (score, improved) in enumerate(islice(steps, min(most, max_epochs))):
        if len(improved.weights) < len(prior.weights):
            before = -np.inf  # Dropping a component lowers the score, which isn't convergence.
        prior = improved
        if epoch >= least and score - before < tolerance:
            break
        before = score
    return prior


def after(prior: FiniteMixture, data: Observations, epochs: int) -> FiniteMixture:
    """A fixed number of plain steps, since momentum would raise each component's rank."""

    def stepped(mixture: FiniteMixture, rows: Observations) -> FiniteMixture:
        return next(islice(em.epochs(mixture, rows, momentum=False), epochs - 1, None))[1]

    if em.is_of_patches(prior):
        return stepped(prior, data)
    return _fit_to_store(data, lambda rows: stepped(prior, rows), stepped)


def grown(data: Observations, components: int, stream: Stream) -> FiniteMixture:
    """A mixture of this size on a fixed budget, from patches in a random order: a few epochs at each doubling.

    Its components are of low rank. A patch's faint axes would let through more noise than detail.
    """
    prior = one_component(data.tilt(slice(0, 20_000)), data.kinds, low_rank=True)
    sizes = np.unique(np.geomspace(1, components, 2 * components.bit_length()).round().astype(int))
    with progress.bar("Training", sizes.sum() + 4 * components) as report:
        for done, size in zip(sizes.cumsum(), sizes, strict=True):
            some = data.take(slice(0, max(20_000, 800 * size)))
            prior = after(prior.grown(size, stream[size].generator()), some, 4)
            report(done)
        return after(prior, data, 8)
