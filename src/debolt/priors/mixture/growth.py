"""Growing a mixture by splitting its components, and fitting it by EM."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from debolt.core.observations import Observations
from debolt.core.privacy import MIN_ROWS
from debolt.priors.learning import screening
from debolt.priors.learning.em import StoppingRule
from debolt.priors.learning.folds import ENOUGH_HELD_OUT
from debolt.priors.mixture import em
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.initialisation import some_rows
from debolt.priors.mixture.one_component import MAX_POOLED_ROWS, one_component, pooled_bits, with_rescaled_limits
from debolt.priors.mixture.privacy import fit_privately
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

Item = TypeVar("Item")

_MAX_PARAMETERS = 2**26  # They take half a gigabyte.
_MAX_GROWTH_CELLS = 5e6  # The smaller sizes only give the last one its start, so a sample of the rows will do.

# Limits on time. Costs are in multiplications.
MAX_COST = 2e12  # for one size of mixture
_MAX_EPOCHS = 200
# Where tilts need refining, an epoch is costly. This many undo nearly all that a left-out row added to a variance.
_REFINED_REFIT_EPOCHS = 3

# The gain a row, in nats for each root of a column, at which EM stops. A rough fit only has to rank the sizes.
_TOLERANCE = 1e-5
_ROUGH_TOLERANCE = 1e-3
_REFINED_TOLERANCE_FACTOR = 30  # Refined tilts are costly, and give a score no more exactly than this.

# A mixture of patches has a fixed budget. More rows or epochs would trade time for a slightly better fit.
_MIN_PATCHES = 20_000
_PATCHES_A_COMPONENT = 800
_PATCH_EPOCHS_A_SIZE = 4
_LAST_PATCH_EPOCHS = 8


@dataclass(frozen=True)
class Effort:
    """How hard to work at a mixture.

    Attributes
    ----------
    sizes : tuple of int
        The numbers of components that it grows through.
    patience : int
        A search ends when this many sizes in a row have gained nothing. Fewer may only be a dip.
    held_out_rows : int
        A search scores each size on the folds that hold this many, and on at least two if `Folds` has them scored.
    min_rows, max_rows : int
        For each component. A search stops short of sizes that would have fewer, and samples the rows if there are more.
    max_epochs, max_refit_epochs : int
        For each size, and for a mixture that has since gained or lost rows, or lost a few components.
    is_rough : bool
        Whether even the last fit stops as soon as those of a search do.
    """

    sizes: tuple[int, ...]
    patience: int
    held_out_rows: int
    min_rows: int
    max_rows: int
    max_epochs: int
    max_refit_epochs: int
    is_rough: bool


# For a mixture that is itself the product. Each size is one round of splits from the one before.
THOROUGH = Effort(
    sizes=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128),
    patience=3,
    held_out_rows=ENOUGH_HELD_OUT,
    min_rows=6,  # With fewer, most components would be dropped for resting on too few.
    max_rows=2000,  # Every size then gets all of the folds' rows, so none wins by having seen more.
    max_epochs=_MAX_EPOCHS,
    max_refit_epochs=_MAX_EPOCHS,
    is_rough=False,
)

# For one that will be stacked to predict single cells. Those predictions stop gaining long before the likelihood does.
QUICK = Effort(
    sizes=(1, 2, 4, 8, 16, 32),
    patience=2,
    held_out_rows=60,
    min_rows=25,
    max_rows=200,
    max_epochs=8,
    max_refit_epochs=3,
    is_rough=True,
)


def component_limit(data: Observations) -> int:
    """Say how many components these rows, and memory, allow."""
    parameters_a_component = np.sum(data.kinds.is_continuous) ** 2 + data.kinds.n_categories.sum()
    return int(min(_MAX_PARAMETERS // parameters_a_component, len(data)))


# Mixtures that may be stored.


def of_size(
    data: Observations, components: int, diagonal: bool, stream: Stream, effort: Effort = THOROUGH
) -> FiniteMixture:
    """Fit a mixture with this many components, or with as many as can each rest on five rows."""
    check_size(data, components)
    fit = partial(from_scratch, n_components=components, diagonal=diagonal, stream=stream, effort=effort)
    mixture = fit_privately(data, fit, partial(_refitted, stream=stream, effort=effort))
    if len(mixture.weights) < components:
        progress.note(
            f"The mixture has {len(mixture.weights):,} of the {components:,} components that were asked for. "
            f"Each of the others would have rested on fewer than {MIN_ROWS} rows."
        )
    return mixture


def finished(
    prior: FiniteMixture, data: Observations, components: int, stream: Stream, effort: Effort = THOROUGH
) -> FiniteMixture:
    """Grow a mixture to this many components, and fit it to the end."""
    effort = replace(effort, max_epochs=effort.max_refit_epochs)
    fit = partial(_last_growth, prior, n_components=components, stream=stream, effort=effort)
    return fit_privately(data, fit, partial(_refitted, stream=stream, effort=effort))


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


def check_size(data: Observations, n_components: int) -> None:
    """Raise InputError if the rows, or memory, don't allow this many components."""
    max_components = component_limit(data)
    if n_components > max_components:
        n_rows, n_columns = data.shape
        raise InputError(f"{n_rows:,} rows of {n_columns:,} columns allow at most {max_components:,} components")


def from_scratch(
    data: Observations, n_components: int, diagonal: bool, stream: Stream, effort: Effort
) -> FiniteMixture:
    """Grow a mixture through the smaller sizes on a sample of the rows, and to its full size on them all."""
    sample = some_rows(data, _MAX_GROWTH_CELLS, stream["rows"])
    prior = with_rescaled_limits(one_component(sample.tilt(), data.kinds, diagonal), sample)
    for size in effort.sizes:
        if size < n_components:
            prior = converged(prior, sample, size, stream[size], True, effort.max_epochs, is_start=True)
    return _last_growth(prior, data, n_components, stream, effort)


def _last_growth(
    prior: FiniteMixture, data: Observations, n_components: int, stream: Stream, effort: Effort
) -> FiniteMixture:
    if n_components == 1 and data.kinds.is_binary.all() and len(data) <= MAX_POOLED_ROWS:
        return pooled_bits(data.tilt().binary)
    return converged(prior, data, n_components, stream["all"], effort.is_rough, effort.max_epochs)


def _refitted(prior: FiniteMixture, data: Observations, stream: Stream, effort: Effort) -> FiniteMixture:
    """Fit a converged mixture again, now that it has lost a few rows or components."""
    max_epochs = effort.max_refit_epochs
    if _needs_refining(data):
        max_epochs = min(max_epochs, _REFINED_REFIT_EPOCHS)
    return converged(prior, data, len(prior.weights), stream["all"], effort.is_rough, max_epochs)


# One size.


def converged(
    prior: FiniteMixture,
    data: Observations,
    components: int,
    stream: Stream,
    rough: bool,
    max_epochs: int = _MAX_EPOCHS,
    is_start: bool = False,
) -> FiniteMixture:
    """Grow a mixture to this many components, and run EM until it stops gaining.

    A `rough` fit stops sooner. One that `is_start` for a larger mixture leaves the refining of tilts to that one.
    """
    data = screening.winsorised(data)
    stopping = _stopping_rule(data, components, rough, max_epochs)
    if components > len(prior.weights):
        # Halves of a component with under ten rows would be dropped at once.
        prior = prior.grown(components, stream["grow"].generator(), light_weight=2 * MIN_ROWS / data.total)
        # Twins part slowly at first, which mustn't be taken for convergence. More columns part them sooner.
        stopping.min_steps = int(np.clip(200 // data.shape[1], 3, 8)) + 1
        if _needs_refining(data):
            # Plain tilts are much cheaper, and take the components nearly all the way.
            prior = _last(prior, em.epochs(prior, data, plain=True), stopping)
            if is_start:
                return prior
            stopping = _stopping_rule(data, components, rough, max_epochs)
    if _needs_refining(data):
        stopping.tolerance *= _REFINED_TOLERANCE_FACTOR
    return _last(prior, em.epochs(prior, data), stopping)


def _last(prior: FiniteMixture, epochs: Iterator[tuple[float, FiniteMixture]], stopping: StoppingRule) -> FiniteMixture:
    """Run epochs that start from `prior` until the rule stops them."""
    for score, improved in epochs:
        if len(improved.weights) < len(prior.weights):
            stopping.forget_score()  # Dropping a component lowers the score, which isn't convergence.
        prior = improved
        if stopping.stops_after(score):
            break
    return prior


def tolerance(n_columns: int, rough: bool) -> float:
    """Give the gain in an epoch at which EM stops, in nats a row."""
    return (_ROUGH_TOLERANCE if rough else _TOLERANCE) * n_columns**0.5


def _stopping_rule(data: Observations, n_components: int, rough: bool, max_epochs: int) -> StoppingRule:
    negligible_gain = 0.1 / len(data)  # A tenth of a nat over all the rows is far below their sampling error.
    affordable_epochs = int(max(MAX_COST / em.epoch_cost(data, n_components), 4))
    return StoppingRule(
        tolerance=max(tolerance(data.shape[1], rough), negligible_gain),
        max_steps=min(affordable_epochs, max_epochs),
        min_steps=2,
    )


def _needs_refining(data: Observations) -> bool:
    return data.channel.is_approximated and not data.kinds.is_discrete.all()


def _nth(items: Iterator[Item], n: int) -> Item:
    """Give the nth item, counting from 1."""
    return next(islice(items, n - 1, None))
