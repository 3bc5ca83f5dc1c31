"""The one EM driver. Under a distortion in place of a noise, EM is Blahut-Arimoto in its classical form."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.privacy import FEWEST_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.learning import screening
from debolt.priors.mixture.base import FiniteMixture, summed
from debolt.runtime.arrays import Array, blocks

State = TypeVar("State")

_CELLS_A_BATCH = 2**21
_KEPT_CELLS = 2**23  # The tilts of up to this many are made only once.
_LEAST_SUPPORT = (
    FEWEST_ROWS - 0.1
)  # A cluster of just enough rows always shares a little of them with other components.


def iterate(
    step: Callable[[State], tuple[float, State]], start: State, beyond: Callable[[State, State, float], State] | None
) -> Iterator[tuple[State, float, State]]:
    """Yield each state, its score and its improvement, without end.

    With `beyond`, steps have Nesterov's momentum, which is dropped whenever it fails to raise the score.
    """
    point, last, best, run = start, start, -np.inf, 0
    while True:
        score, improved = step(point)
        if run > 1 and not score >= best - 1e-15 * abs(best):
            point, run = last, 0
            continue
        yield point, score, improved
        point = beyond(improved, last, run / (run + 3)) if beyond and run else improved
        last, best, run = improved, score, run + 1 if beyond else 0


def epochs(
    mixture: FiniteMixture, data: Observations, momentum: bool = True, plain: bool = False
) -> Iterator[tuple[float, FiniteMixture]]:
    """Each pass over the rows: the mean log Z′ during it, and the mixture after it. `plain` tilts aren't refined.

    No component comes to rest on fewer than five people, unless it is the only one. Such a component is dropped. One
    that has enough people, but too few values of some real column, takes that column from the whole mixture.
    """
    parts = blocks(len(data), _CELLS_A_BATCH // data.width)
    people = np.ones(len(data))
    if len(mixture.weights) > 1 and not is_of_patches(mixture):
        people = _people(data)

    def batch(part: slice) -> tuple[Tilt, Array | None, Array]:
        tilt = (own := data.loaded(part)).tilt()
        return tilt.replaced(tilt.continuous.plain()) if plain else tilt, own.counts, _tallies(tilt, people[part])

    kept = [batch(part) for part in parts] if len(data) * data.width <= _KEPT_CELLS else None
    tallied_columns = 1 + np.sum(data.kinds.is_continuous)

    def expectation(prior: FiniteMixture) -> list[list[Array]]:
        each = [prior.statistics(*own) for own in kept or map(batch, parts)]
        for totals, *_ in each:
            totals[2] = np.broadcast_to(totals[2], (len(prior.weights), tallied_columns))
        return summed(each)

    def step(prior: FiniteMixture) -> tuple[float, FiniteMixture]:
        sums = expectation(prior)
        while len(dropped := _thinnest(sums[0][2][:, 0])):
            prior = prior.without(dropped)
            sums = expectation(prior)
        log_evidence, _, support = sums[0]
        return float(log_evidence / data.total), _with_thin_columns_borrowed(prior.improved(sums), support[:, 1:])

    beyond = FiniteMixture.beyond if momentum else None
    return ((score, improved) for _, score, improved in iterate(step, mixture, beyond))


def thin_components(mixture: FiniteMixture, data: Observations) -> Array:
    """Return the components that the next step would drop first, for being responsible for too few people."""
    people = _people(data)
    support = np.zeros(len(mixture.weights))
    for part in blocks(len(data), _CELLS_A_BATCH // max(data.width, len(support))):
        support += mixture.responsibilities(data.tilt(part)) @ people[part]
    return _thinnest(support)


def is_of_patches(mixture: FiniteMixture) -> bool:
    """Return whether its rows are the overlapping patches of images, and so not people."""
    return Kind.CONTINUOUS in mixture.families and mixture.families[Kind.CONTINUOUS].low_rank


def _people(data: Observations) -> Array:
    """Return how many people each row stands for. Copies of a noisy row of reals share one."""
    counts = data.row_counts.astype(np.float64)
    if not screening.never_repeats(data):
        return counts
    first_copies = screening.first_copies(data)
    return counts / np.bincount(first_copies, counts)[first_copies].clip(1)


def _tallies(tilt: Tilt, people: Array) -> Array:
    """Return each row's people and then, if any real is missing, those that it has for each real column."""
    if Kind.CONTINUOUS not in tilt.factors or tilt.continuous.seen.all():
        return people[:, None]
    return np.column_stack([people, people[:, None] * tilt.continuous.seen])


def _thinnest(support: Array) -> Array:
    """Return the thinner half of the components that have too few people. Their rows may be enough for the rest."""
    thin = np.count_nonzero(support < _LEAST_SUPPORT)
    count = min((thin + 1) // 2, len(support) - 1)
    return np.argsort(support)[:count]


def _with_thin_columns_borrowed(mixture: FiniteMixture, support: Array) -> FiniteMixture:
    """`support` is the (components, real columns) people whose values were seen."""
    thin = support < _LEAST_SUPPORT
    if len(mixture.weights) == 1 or not thin.any():
        return mixture
    return mixture.with_reals(mixture.families[Kind.CONTINUOUS].borrowing(thin, mixture.weights))
