"""A prior's answers for a whole data set, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from debolt import parallel, progress
from debolt.arrays import Array, blocks
from debolt.priors.base import Estimate, Prior
from debolt.randomness import Stream
from debolt.tilt import Tilt, TiltedRows

Answer = TypeVar("Answer")

_CELLS_A_BLOCK = 2**20
_MOST_ROWS_A_BLOCK = 4096


@dataclass(frozen=True)
class Likelihood:
    """Log-likelihoods in nats. Under a distortion they are log Z′(x), whose mean is −F.

    rows: one for each row.
    standard_error: of `mean` as an estimate, from annealing alone. Zero when `exact`.
    log_partition: log Z, in natural parameters.
    low, high: `mean` as the cautious and the flattering directions of annealing have it.
    converged: false if those still disagreed when the work allowed ran out.
    """

    rows: Array
    standard_error: float
    log_partition: float
    exact: bool
    converged: bool
    low: float
    high: float

    @property
    def mean(self) -> float:
        return float(self.rows.mean())


def in_batches(
    prior: Prior, data: TiltedRows, answer: Callable[[Tilt, Stream], Answer], stream: Stream, task: str
) -> Iterator[tuple[slice, Answer]]:
    """Batches depend on the data alone, and each has its own stream, so it doesn't matter who works them."""
    rows, columns = data.shape
    parts = blocks(rows, min(_CELLS_A_BLOCK // columns, _MOST_ROWS_A_BLOCK))
    jobs = ((prior, data.tilt(block), answer, stream[block.start]) for block in parts)
    with progress.bar(task, rows) as report:
        for block, answers in zip(parts, parallel.spread(_block_answers, jobs), strict=True):
            for part, result in answers:
                yield slice(block.start + part.start, block.start + part.stop), result
            report(block.stop)


def _block_answers(
    prior: Prior, tilt: Tilt, answer: Callable[[Tilt, Stream], Answer], stream: Stream
) -> list[tuple[slice, Answer]]:
    return [(part, answer(tilt.take(part), stream[part.start])) for part in blocks(len(tilt), prior.rows_a_batch(tilt))]


def likelihood(prior: Any, data: TiltedRows, stream: Stream, effort: float = 1.0) -> Likelihood:
    partition = prior.log_partition(stream["partition"], effort)
    answers = in_batches(
        prior, data, lambda tilt, own: prior.log_tilted_partition(tilt, own, effort), stream, "Scoring"
    )
    tilted = Estimate.joined([estimate for _, estimate in answers])
    rows = tilted.value - partition.value
    return Likelihood(
        rows=rows,
        standard_error=float(np.hypot(tilted.error, partition.error)),
        log_partition=float(partition.value[0] + prior.log_partition_offset),
        exact=tilted.exact and partition.exact,
        # No row of bits has a probability over 1, unless annealing has missed a mode.
        converged=tilted.converged and partition.converged and not (prior.binary and rows.max() > 1),
        low=float(tilted.forward.mean() - partition.reverse[0]),
        high=float(tilted.reverse.mean() - partition.forward[0]),
    )
