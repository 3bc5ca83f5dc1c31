"""The talk's Algorithm 1, a batch at a time: tilt the prior by observed rows, and learn from what it then gives.

It lowers F = −E log Z′(x). Under a noise's own distortion that is EM for the clean law, and with no noise
it is ordinary training.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from debolt.arrays import Array
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, Tilt, TiltedRows

FIRST_SHARPNESS = 4.0
_TAIL = 0.15


class Learner(Protocol):
    """A prior in training."""

    @property
    def prior(self) -> Any: ...

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """Learn from one batch. `rate` scales the step and `decay` the regularisation; closed forms ignore both."""


@dataclass(frozen=True)
class Plan:
    """The rate warms up over `warm_up` steps and, if `cooling`, falls in a straight line with an exponential tail.

    The tail is for the weights of modes, which react to every step and which chains are slow to measure.
    """

    steps: int
    batch_size: int
    warm_up: int = 0
    cooling: bool = True
    easing: int = 0

    def sharpness(self, step: int) -> float:
        """Bits are trusted more than the noise warrants for the first `easing` steps.

        A prior that grows sure of a wrong bit overrules the data there, and then gets no gradient to mend it.
        """
        return FIRST_SHARPNESS ** (1 - step / self.easing) if step < self.easing else 1.0

    def rate(self, step: int) -> float:
        warmth = min(1.0, (step + 1) / (self.warm_up + 1))
        left = 1 - step / self.steps if self.cooling else 1.0
        return warmth * (left if left > _TAIL else _TAIL * float(np.exp(6 * (left / _TAIL - 1))))


def take_steps(
    learner: Learner,
    data: TiltedRows,
    rows: Array,
    plan: Plan,
    steps: range,
    stream: Stream,
    rate: float = 1.0,
    decay: float = 1.0,
) -> Iterator[int]:
    """Take these `steps` of the plan on these `rows`, and yield the number reached after each.

    A step's batch and random numbers depend on its number alone, so a run can stop and go on.
    """
    batches = -(-len(rows) // plan.batch_size)
    shuffled, shuffled_for = rows, -1
    for step in steps:
        epoch, batch = divmod(step, batches)
        if epoch != shuffled_for:
            shuffled, shuffled_for = stream["order"][epoch].generator().permutation(rows), epoch
        chosen = np.sort(shuffled[len(rows) * batch // batches : len(rows) * (batch + 1) // batches])
        tilt = data.tilt(chosen)
        if isinstance(tilt, BinaryTilt) and step < plan.easing:
            tilt = tilt.sharpened(plan.sharpness(step))
        learner.update(tilt, chosen, stream[step], rate * plan.rate(step), decay)
        yield step + 1
