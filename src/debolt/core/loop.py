"""The talk's Algorithm 1, a batch at a time: tilt the prior by observed rows, and learn from what it then gives.

It lowers F = −E log Z′(x). Under a noise's own distortion that is EM for the clean law, and with no noise
it is ordinary training.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

import numpy as np

from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

FIRST_SHARPNESS = 4.0


class Learner(Protocol):
    """A prior in training."""

    @property
    def prior(self) -> Any: ...

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """Learn from one batch. `rate` scales the step, and `decay` the regularisation."""

    def snapshot(self) -> dict[str, Array]: ...

    def restore(self, state: dict[str, Array]) -> None: ...


@dataclass(frozen=True)
class Schedule:
    """The rate rises for `warm_up` steps, and falls in a straight line to zero if `steps` are known.

    The first `sharpened` have sharper tilts.
    """

    steps: int | None
    batch_size: int
    sharpened: int = 0
    warm_up: int = 0

    def sharpness(self, step: int) -> float:
        """A prior that grows sure of a wrong bit overrules the data there, and then gets no gradient to mend it."""
        return FIRST_SHARPNESS ** (1 - step / self.sharpened) if step < self.sharpened else 1.0

    def rate(self, step: int) -> float:
        return min((step + 1) / (self.warm_up + 1), 1) * (1 - step / self.steps if self.steps else 1.0)


def batches(rows: Array, size: int, stream: Stream, first: int = 0) -> Iterator[Array]:
    """From batch number `first` on, without end. Each epoch has every row once."""
    parts = blocks(len(rows), size)
    first_epoch, skipped = divmod(first, len(parts))
    for epoch in count(first_epoch):
        shuffled = stream[epoch].generator().permutation(rows)
        yield from (np.sort(shuffled[part]) for part in parts[skipped * (epoch == first_epoch) :])


def take_steps(
    learner: Learner,
    data: Observations,
    rows: Iterator[Array],
    schedule: Schedule,
    steps: range,
    stream: Stream,
    rate: float = 1.0,
    decay: float = 1.0,
) -> Iterator[int]:
    """Take these `steps` on these batches of `rows`, and yield the number reached after each.

    A step's random numbers depend on its number alone, so a run can stop and go on.
    """
    for step, batch in zip(steps, rows, strict=False):
        tilt = data.tilt(batch).sharpened(schedule.sharpness(step))
        learner.update(tilt, batch, stream[step], rate * schedule.rate(step), decay)
        yield step + 1
