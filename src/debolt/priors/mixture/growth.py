"""Growing a mixture by splitting its components, to a given size or to the one that held-out rows choose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from debolt.core.observations import Observations
from debolt.core.privacy import MIN_ROWS
from debolt.priors.learning import screening
from debolt.priors.learning.em import StoppingRule
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.priors.mixture import em
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.initialisation import some_rows
from debolt.priors.mixture.one_component import MAX_POOLED_ROWS, one_component, pooled_bits
from debolt.priors.mixture.privacy import fit_privately
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

Item = TypeVar("Item")
Gauge = Callable[[list[FiniteMixture]], Array]  # It takes each fold's prior, and scores the held-out rows.

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # Each is one round of splits from the one before.
_MAX_GAUGED_SIZE = 32  # Scores other than the likelihood gain little past a few dozen components.
_MAX_PARAMETERS = 2**26  # They take half a gigabyte.
_ROWS_A_COMPONENT = 6  # With fewer, most components would be dropped for resting on too few.
_PATIENCE = 3  # The search ends when this many sizes in a row have gained nothing. One or two may only be a dip.
_HOPELESS_ERRORS = 4  # A size that is behind by this many standard errors is no dip.
_MAX_GROWTH_CELLS = 5e6  # The smaller sizes only give the last one its start, so a sample of the rows will do.

# Limits on time. Costs are in multiplications.
_CHEAP_COST = 2e8  # for an epoch of every fold in a search
_MAX_COST = 2e12  # for one size of mixture
_MAX_EPOCHS = 200
# Where tilts need refining, an epoch is costly. This many undo nearly all that a left-out row added to a variance.
_REFINED_REFIT_EPOCHS = 3

# The gain a row, in nats for each root of a column, at which EM stops. A rough fit only has to rank the sizes.
_TOLERANCE = 1e-5
_ROUGH_TOLERANCE = 1e-3

# A mixture of patches has a fixed budget. More rows or epochs would trade time for a slightly better fit.
_MIN_PATCHES = 20_000
_PATCHES_A_COMPONENT = 800
_PATCH_EPOCHS_A_SIZE = 4
_LAST_PATCH_EPOCHS = 8


# Choosing the size.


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


def component_limit(data: Observations) -> int:
    """Say how many components these rows, and memory, allow."""
    parameters_a_component = np.sum(data.kinds.is_continuous) ** 2 + data.kinds.n_categories.sum()
    return int(min(_MAX_PARAMETERS // parameters_a_component, len(data)))


def first_trial(folds: Folds, diagonal: bool, stream: Stream) -> Trial:
    """Cross-validate the mixture of one component."""
    _check_size(folds.data, 1)
    winsorised = replace(folds, data=screening.winsorised(folds.data))
    priors = [_from_scratch(winsorised.training(fold), 1, diagonal, stream) for fold in range(folds.scored)]
    return Trial(priors, folds.scores(priors, stream))


def search(folds: Folds, first: Trial, stream: Stream, gauge: Gauge | None = None) -> list[Trial]:
    """Cross-validate ever larger mixtures, each grown from the last, until they stop gaining.

    With a `gauge`, its scores decide when to stop. The trials that are returned still hold log-likelihoods.
    """
    max_size = min(component_limit(folds.data), folds.originals.sum() // _ROWS_A_COMPONENT)
    if gauge is not None:
        max_size = min(max_size, _MAX_GAUGED_SIZE)
    sizes = [size for size in _SIZES[1:] if size <= max_size]
    winsorised = replace(folds, data=screening.winsorised(folds.data))
    trials = [first]
    with progress.bar("Trying mixtures", len(sizes)) as report:
        for n_done, size in enumerate(sizes, start=1):
            cost = em.epoch_cost(folds.training(0), size)
            if not _is_worth_growing(trials, gauge, cost):
                break
            # Costly rows are wide, and a few folds of those are evidence enough.
            smaller = trials[-1].priors[: max(int(_CHEAP_COST / cost), 2)]
            larger = []
            for fold, prior in enumerate(smaller):
                larger.append(converged(prior, winsorised.training(fold), size, stream[size], rough=True))
            if all(len(new.weights) <= len(old.weights) for new, old in zip(larger, smaller, strict=True)):
                break  # The rows can't support more components.
            trials.append(Trial(larger, folds.scores(larger, stream)))
            report(n_done)
    return trials


def _is_worth_growing(trials: list[Trial], gauge: Gauge | None, epoch_cost: float) -> bool:
    """Tell whether to try the next size. A costly search is given up sooner than a cheap one."""
    if gauge is not None:
        trials = [Trial(trial.priors, gauge(trial.priors)) for trial in trials]
    leader = best(trials)
    n_without_gain = len(trials) - 1 - trials.index(leader)
    if epoch_cost > _MAX_COST / 10 or n_without_gain >= _PATIENCE:
        return False
    if epoch_cost <= _CHEAP_COST or len(trials) <= 2:
        return True
    return not all(is_ahead(leader.scores, trial.scores, _HOPELESS_ERRORS) for trial in trials[-2:])


def best(trials: list[Trial]) -> Trial:
    """Choose the smallest mixture that is within one standard error of the highest."""
    highest = trials[0]
    for trial in trials[1:]:
        if is_ahead(trial.scores, highest.scores, 0):
            highest = trial
    return next(trial for trial in trials if not is_ahead(highest.scores, trial.scores))


# Mixtures that may be stored.


def of_size(data: Observations, components: int, diagonal: bool, stream: Stream) -> FiniteMixture:
    """Fit a mixture with this many components, or with as many as can each rest on five rows."""
    _check_size(data, components)
    fit = partial(_from_scratch, n_components=components, diagonal=diagonal, stream=stream)
    mixture = fit_privately(data, fit, partial(_refitted, stream=stream))
    if len(mixture.weights) < components:
        progress.note(
            f"The mixture has {len(mixture.weights):,} of the {components:,} components that were asked for. "
            f"Each of the others would have rested on fewer than {MIN_ROWS} rows."
        )
    return mixture


def finished(prior: FiniteMixture, data: Observations, components: int, stream: Stream) -> FiniteMixture:
    """Grow a mixture to this many components, and fit it to the end."""
    fit = partial(_last_growth, prior, n_components=components, stream=stream)
    return fit_privately(data, fit, partial(_refitted, stream=stream))


def after(prior: FiniteMixture, data: Observations, epochs: int) -> FiniteMixture:
    """Give the mixture after this many epochs. They have no momentum, which would raise each component's rank."""

    def stepped(mixture: FiniteMixture, rows: Observations) -> FiniteMixture:
        _, mixture = _nth(em.epochs(mixture, rows, momentum=False), epochs)
        return mixture

    if em.is_of_patches(prior):
        return stepped(prior, data)
    return fit_privately(data, partial(stepped, prior), stepped)


def grown(data: Observations, components: int, stream: Stream) -> FiniteMixture:
    """Fit a mixture of this size to patches that are in a random order, by a few epochs at each of a series of sizes.

    Its components are of low rank. A patch's faint axes would let through more noise than detail.
    """
    prior = one_component(data.tilt(slice(0, _MIN_PATCHES)), data.kinds, low_rank=True)
    two_sizes_a_doubling = np.geomspace(1, components, 2 * components.bit_length())
    sizes = np.unique(two_sizes_a_doubling.round().astype(int))
    with progress.bar("Training", sizes.sum() + 4 * components) as report:
        for work_done, size in zip(sizes.cumsum(), sizes, strict=True):
            patches = data.take(slice(0, max(_MIN_PATCHES, _PATCHES_A_COMPONENT * size)))
            prior = after(prior.grown(size, stream[size].generator()), patches, _PATCH_EPOCHS_A_SIZE)
            report(work_done)
        return after(prior, data, _LAST_PATCH_EPOCHS)


def _check_size(data: Observations, n_components: int) -> None:
    max_components = component_limit(data)
    if n_components > max_components:
        n_rows, n_columns = data.shape
        raise InputError(f"{n_rows:,} rows of {n_columns:,} columns allow at most {max_components:,} components")


def _from_scratch(data: Observations, n_components: int, diagonal: bool, stream: Stream) -> FiniteMixture:
    """Grow a mixture through the smaller sizes on a sample of the rows, and to its full size on them all."""
    sample = some_rows(data, _MAX_GROWTH_CELLS, stream["rows"])
    prior = one_component(sample.tilt(), data.kinds, diagonal)
    for size in _SIZES:
        if size < n_components:
            prior = converged(prior, sample, size, stream[size], rough=True)
    return _last_growth(prior, data, n_components, stream)


def _last_growth(prior: FiniteMixture, data: Observations, n_components: int, stream: Stream) -> FiniteMixture:
    if n_components == 1 and data.kinds.is_binary.all() and len(data) <= MAX_POOLED_ROWS:
        return pooled_bits(data.tilt().binary)
    return converged(prior, data, n_components, stream["all"], rough=False)


def _refitted(prior: FiniteMixture, data: Observations, stream: Stream) -> FiniteMixture:
    """Fit a converged mixture again, now that it has lost a few rows or components."""
    max_epochs = _MAX_EPOCHS
    if _needs_refining(data):
        max_epochs = _REFINED_REFIT_EPOCHS
    return converged(prior, data, len(prior.weights), stream["all"], rough=False, max_epochs=max_epochs)


# One size.


def converged(
    prior: FiniteMixture,
    data: Observations,
    components: int,
    stream: Stream,
    rough: bool,
    max_epochs: int = _MAX_EPOCHS,
) -> FiniteMixture:
    """Grow a mixture to this many components, and run EM until it stops gaining. A `rough` fit stops sooner."""
    data = screening.winsorised(data)
    stopping = _stopping_rule(data, components, rough, max_epochs)
    if components > len(prior.weights):
        # Halves of a component with under ten rows would be dropped at once.
        prior = prior.grown(components, stream["grow"].generator(), light_weight=2 * MIN_ROWS / data.total)
        # Twins part slowly at first, which mustn't be taken for convergence. More columns part them sooner.
        parting_epochs = int(np.clip(200 // data.shape[1], 3, 8)) + 1
        if _needs_refining(data):
            # They part as well under plain tilts, which are much cheaper.
            _, prior = _nth(em.epochs(prior, data, plain=True), parting_epochs)
            if rough:
                stopping.tolerance *= 10
        else:
            stopping.min_steps = parting_epochs

    for score, improved in em.epochs(prior, data):
        if len(improved.weights) < len(prior.weights):
            stopping.forget_score()  # Dropping a component lowers the score, which isn't convergence.
        prior = improved
        if stopping.stops_after(score):
            break
    return prior


def _stopping_rule(data: Observations, n_components: int, rough: bool, max_epochs: int) -> StoppingRule:
    tolerance = _ROUGH_TOLERANCE if rough else _TOLERANCE
    negligible_gain = 0.1 / len(data)  # A tenth of a nat over all the rows is far below their sampling error.
    affordable_epochs = int(max(_MAX_COST / em.epoch_cost(data, n_components), 4))
    return StoppingRule(
        tolerance=max(tolerance * np.sqrt(data.shape[1]), negligible_gain),
        max_steps=min(affordable_epochs, max_epochs),
        min_steps=2,
    )


def _needs_refining(data: Observations) -> bool:
    return data.channel.is_approximated and not data.kinds.is_discrete.all()


def _nth(items: Iterator[Item], n: int) -> Item:
    """Give the nth item, counting from 1."""
    return next(islice(items, n - 1, None))
