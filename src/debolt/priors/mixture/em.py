"""Epochs of EM for a finite mixture, in which no component comes to rest on fewer than five people."""

import operator
from collections.abc import Iterator
from functools import reduce

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.privacy import MIN_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.gaussian.solvers import cells_a_row
from debolt.priors.learning import screening
from debolt.priors.learning.em import iterate
from debolt.priors.mixture.base import FiniteMixture, Statistics
from debolt.runtime.arrays import Array, blocks

_CELLS_A_BATCH = 2**21  # Sixteen megabytes, so that data on disk needs little memory.
_MAX_CACHED_CELLS = 2**23  # The tilts of up to this many are made only once, which trades memory for time.
_MIN_SUPPORT = MIN_ROWS - 0.1  # A cluster of just enough rows always shares a little of them with other components.
_MAX_THIN_SHARE = 0.25  # A column with more of its values is no thinner than its table, which shrinkage allows for.
_QUADRATURE_COST = 3000  # About what refining a cell costs, in the units of a row's linear system.


def epochs(
    mixture: FiniteMixture, data: Observations, momentum: bool = True, plain: bool = False
) -> Iterator[tuple[float, FiniteMixture]]:
    """Yield, for each pass over the rows, their mean log evidence during it and the mixture after it.

    A component that rests on fewer than five people is dropped, unless it is the only one. One that has enough people,
    but too few values of some continuous column, takes that column from the whole mixture.

    Parameters
    ----------
    mixture : FiniteMixture
    data : Observations
    momentum : bool
        Whether steps have Nesterov's momentum.
    plain : bool
        Whether to take Gaussian stand-ins for other likelihoods as they are, without refining them.
    """
    people = np.ones(len(data))
    if len(mixture.weights) > 1 and not is_of_patches(mixture):
        people = _people(data)
    e_step = _EStep(data, people, plain)

    def step(current: FiniteMixture) -> tuple[float, FiniteMixture]:
        while True:
            statistics = e_step(current)
            dropped = _thinnest(statistics.tallies[:, 0])
            if not len(dropped):
                break
            current = current.without(dropped)
        improved = _with_thin_columns_borrowed(current.improved(statistics), statistics.tallies)
        return float(statistics.log_evidence / data.total), improved

    beyond = FiniteMixture.beyond if momentum else None
    return ((score, improved) for _, score, improved in iterate(step, mixture, beyond))


class _EStep:
    """Sums a mixture's statistics over the rows, a batch at a time.

    Their tallies are each component's people and then, if any continuous value is missing, the people who have a value
    in each continuous column.
    """

    def __init__(self, data: Observations, people: Array, plain: bool) -> None:
        self._data = data
        self._people = people
        self._plain = plain
        self._parts = blocks(len(data), _CELLS_A_BATCH // data.width)
        self._cached = None
        if len(data) * data.width <= _MAX_CACHED_CELLS:
            self._cached = [self._batch(part) for part in self._parts]

    def __call__(self, mixture: FiniteMixture) -> Statistics:
        batches = self._cached or map(self._batch, self._parts)
        return reduce(operator.add, (mixture.statistics(*batch) for batch in batches))

    def _batch(self, part: slice) -> tuple[Tilt, Array | None, Array]:
        """Give these rows' tilt, counts and tallies."""
        batch = self._data.loaded(part)
        tilt = batch.tilt()
        if self._plain:
            tilt = tilt.replaced(tilt.continuous.plain())
        # With nothing missing, one column stands for them all, and broadcasts when other batches' are added to it.
        tallies = self._people[part, None]
        if Kind.CONTINUOUS in tilt.factors and not tilt.continuous.seen.all():
            tallies = np.hstack([tallies, tallies * tilt.continuous.seen])
        return tilt, batch.counts, tallies


def epoch_cost(data: Observations, n_components: int) -> float:
    """Estimate how many multiplications an epoch takes. It is a measure of time that is the same on every machine."""
    n_continuous = float(np.sum(data.kinds.is_continuous))
    solving = 0.0
    if n_continuous:
        tilt = data.continuous_tilt(slice(0, 256))
        if not tilt.alike:
            solving += cells_a_row(tilt.variance, tilt.seen) ** 1.5
        if tilt.likelihoods:
            solving += _QUADRATURE_COST * n_continuous
    e_step_a_row = 5 * data.kinds.n_categories.sum() + 2 * n_continuous**2 + 10 * solving
    m_step = 40 * n_continuous**3
    return n_components * (len(data) * e_step_a_row + m_step)


def thin_components(mixture: FiniteMixture, data: Observations) -> Array:
    """Give the components that the next step would drop first, for being responsible for too few people."""
    people = _people(data)
    support = np.zeros(len(mixture.weights))
    for part in blocks(len(data), _CELLS_A_BATCH // max(data.width, len(support))):
        support += mixture.responsibilities(data.tilt(part)) @ people[part]
    return _thinnest(support)


def is_of_patches(mixture: FiniteMixture) -> bool:
    """Tell whether its rows are the overlapping patches of images, and so not people."""
    return Kind.CONTINUOUS in mixture.families and mixture.gaussians.low_rank


def _people(data: Observations) -> Array:
    """Give how many people each row stands for. Copies of a row with continuous noise share one."""
    counts = data.row_counts.astype(np.float64)
    if not screening.never_repeats(data):
        return counts
    first_copies = screening.first_copies(data)
    return counts / np.bincount(first_copies, counts)[first_copies].clip(1)


def _thinnest(support: Array) -> Array:
    """Give the thinner half of the components that have too few people. Their rows may be enough for the rest."""
    n_thin = np.count_nonzero(support < _MIN_SUPPORT)
    n_dropped = min((n_thin + 1) // 2, len(support) - 1)
    return np.argsort(support)[:n_dropped]


def _with_thin_columns_borrowed(mixture: FiniteMixture, tallies: Array) -> FiniteMixture:
    """Where a component has seen too few values of a continuous column, take that column from the whole mixture.

    A column that is mostly missing, and has only a few values, is left unlinked. Its regression would fit them
    exactly, and impute with false certainty.
    """
    if tallies.shape[1] == 1:
        return mixture
    gaussians = mixture.gaussians
    is_thin = tallies[:, 1:] < _MIN_SUPPORT
    if len(mixture.weights) > 1 and is_thin.any():
        gaussians = gaussians.borrowing(is_thin, mixture.weights)
    n_people, *n_values = tallies.sum(axis=0)
    is_unknowable = np.array(n_values) < min(2 * _MIN_SUPPORT, _MAX_THIN_SHARE * n_people)
    if is_unknowable.any():
        gaussians = gaussians.unlinked(is_unknowable)
    return mixture.with_family(gaussians)
