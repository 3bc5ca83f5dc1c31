"""The training loop: tilt the prior by a batch of observed rows, and learn from the posterior that this gives.

It is Algorithm 1 of Li and Chen (2020), a stochastic Blahut-Arimoto iteration. It lowers F = −E log Z′(x), where Z′(x)
is the prior's mean of a row's tilt. Under a noise that is EM for the clean distribution, and with no noise it is
ordinary maximum likelihood. Stopping, checkpoints and display belong to whoever calls it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Protocol

import numpy as np

from debolt.core.channel import Channel
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

# A prior that grows sure of a wrong bit overrules the data there, and then gets no gradient to mend it. So at first
# the tilts are raised to this power.
FIRST_SHARPNESS = 4.0

_NUMBERS_TILTED_AT_ONCE = 2**18  # They stay in the cache.


class Learner(Protocol):
    """A prior in training. It changes in place, since its parameters may be large, and on a device."""

    @property
    def prior(self) -> Prior:
        """The prior as it now stands."""

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """Learn from the tilt of these row numbers. `rate` scales the step, and `decay` the regularisation."""


@dataclass(frozen=True)
class State:
    """What steps start from: a prior in training, and the noise that it learns through.

    Attributes
    ----------
    learner : Learner
        It holds the prior.
    channel : Channel
        What turns observed rows into tilts.
    """

    learner: Learner
    channel: Channel

    def observing(self, data: Observations) -> Observations:
        """Give these rows as seen through this state's channel."""
        return replace(data, channel=self.channel)


@dataclass(frozen=True)
class Progress:
    """What the loop yields after each step.

    Attributes
    ----------
    steps_done : int
    state : State
    """

    steps_done: int
    state: State


@dataclass(frozen=True)
class Schedule:
    """How the learning rate and the tilts change from step to step.

    Attributes
    ----------
    steps : int or None
        The step by which the rate has fallen to zero, in a straight line. With None it doesn't fall.
    batch_size : int
    sharpened : int
        How many of the first steps have sharper tilts.
    warm_up : int
        Over how many of the first steps the rate rises.
    rate_factor, decay_factor : float
        They multiply the learner's own learning rate and regularisation.
    """

    steps: int | None
    batch_size: int
    sharpened: int = 0
    warm_up: int = 0
    rate_factor: float = 1.0
    decay_factor: float = 1.0

    def sharpness(self, step: int) -> float:
        """Give the power to which this step's tilt is raised."""
        if step >= self.sharpened:
            return 1.0
        return FIRST_SHARPNESS ** (1 - step / self.sharpened)

    def rate(self, step: int) -> float:
        """Give the factor on this step's learning rate."""
        share = min((step + 1) / (self.warm_up + 1), 1)
        if self.steps:
            share *= 1 - step / self.steps
        return self.rate_factor * share


def batches(rows: Array, size: int, stream: Stream, first: int = 0) -> Iterator[Array]:
    """Yield batches of these row numbers without end, from batch number `first`. Each epoch has every row once."""
    parts = blocks(len(rows), size)
    first_epoch, n_skipped = divmod(first, len(parts))
    for epoch in count(first_epoch):
        shuffled = stream[epoch].generator().permutation(rows)
        for part in parts[n_skipped:]:
            yield np.sort(shuffled[part])
        n_skipped = 0


def take_steps(
    state: State, data: Observations, row_batches: Iterator[Array], schedule: Schedule, steps: range, stream: Stream
) -> Iterator[Progress]:
    """Take these steps, a batch each, and yield the progress after each.

    A step's random numbers depend on its number alone, so a run can stop and go on.
    """
    tilted_batches = _with_tilts(state.observing(data), islice(row_batches, len(steps)), schedule.batch_size)
    for step, (rows, tilt) in zip(steps, tilted_batches, strict=False):
        tilt = tilt.sharpened(schedule.sharpness(step))
        state.learner.update(tilt, rows, stream[step], schedule.rate(step), schedule.decay_factor)
        yield Progress(step + 1, state)


def _with_tilts(data: Observations, row_batches: Iterator[Array], batch_size: int) -> Iterator[tuple[Array, Tilt]]:
    """Yield each batch with its tilt. Those of small batches are made together, which saves most of their cost."""
    n_together = max(_NUMBERS_TILTED_AT_ONCE // (batch_size * data.width), 1)
    while group := list(islice(row_batches, n_together)):
        tilt = data.tilt(np.concatenate(group))
        start = 0
        for rows in group:
            yield rows, tilt.take(slice(start, start + len(rows)))
            start += len(rows)
