"""The one EM driver. Under a distortion in place of a noise, EM is Blahut-Arimoto in its classical form."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from debolt.arrays import Array, blocks
from debolt.observations import Observations
from debolt.priors.mixture.base import FiniteMixture, summed
from debolt.tilt import Tilt

State = TypeVar("State")

_CELLS_A_BATCH = 2**21
_KEPT_CELLS = 2**23  # The tilts of up to this many are made only once.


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
    """Each pass over the rows: the mean log Z′ during it, and the mixture after it. `plain` tilts aren't refined."""
    parts = blocks(len(data), _CELLS_A_BATCH // data.width)

    def batch(part: slice) -> tuple[Tilt, Array | None]:
        tilt = (own := data.loaded(part)).tilt()
        return tilt.replaced(tilt.reals.plain()) if plain else tilt, own.counts

    kept = [batch(part) for part in parts] if len(data) * data.width <= _KEPT_CELLS else None

    def step(prior: FiniteMixture) -> tuple[float, FiniteMixture]:
        sums = summed([prior.statistics(*own) for own in kept or map(batch, parts)])
        return float(sums[0][0] / data.total), prior.improved(sums)

    beyond = FiniteMixture.beyond if momentum else None
    return ((score, improved) for _, score, improved in iterate(step, mixture, beyond))
