"""A prior's answers for a whole data set, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from debolt.core.observations import Observations
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Moments, Tilt
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import finite
from debolt.runtime.randomness import Stream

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
    counts: Array | None = None

    @property
    def mean(self) -> float:
        return float(np.average(self.rows, weights=self.counts))

    def shifted(self, gains: Array) -> "Likelihood":
        return replace(self, rows=self.rows + gains, low=self.low + gains.mean(), high=self.high + gains.mean())

    def counted(self, counts: Array | None) -> "Likelihood":
        """For rows that were seen this many times each."""
        shift = float(np.average(self.rows, weights=counts)) - self.mean
        return replace(self, counts=counts, low=self.low + shift, high=self.high + shift)


def in_batches(
    prior: Prior, data: Observations, answer: Callable[[Tilt, Stream], Answer], stream: Stream, task: str
) -> Iterator[tuple[slice, Answer]]:
    """Batches depend on the data alone, and each has its own stream, so it doesn't matter who works them."""
    parts = blocks(len(data), min(_CELLS_A_BLOCK // data.width, _MOST_ROWS_A_BLOCK))
    jobs = ((prior, data.loaded(block), answer, stream[block.start]) for block in parts)
    with progress.bar(task, len(data)) as report:
        for block, answers in zip(parts, parallel.spread(_block_answers, jobs), strict=True):
            for part, result in answers:
                yield slice(block.start + part.start, block.start + part.stop), result
            report(block.stop)


def _block_answers(
    prior: Prior, data: Observations, answer: Callable[[Tilt, Stream], Answer], stream: Stream
) -> list[tuple[slice, Answer]]:
    tilt = data.tilt()
    return [(part, answer(tilt.take(part), stream[part.start])) for part in blocks(len(tilt), prior.batch_size(tilt))]


def posteriors(
    prior: Prior, data: Observations, stream: Stream, with_variance: bool
) -> Iterator[tuple[slice, Moments]]:
    """Yield each batch's moments. All batches get one stream, which a prior that samples keys by each row's tilt."""

    def answer(tilt: Tilt, _: Stream) -> Moments:
        moments = prior.posterior(tilt, stream, with_variance)
        finite("the posterior", moments.mean, moments.variance)
        return moments

    return in_batches(prior, data, answer, stream, "Denoising")


def posterior(prior: Prior, data: Observations, stream: Stream, with_variance: bool = True) -> Moments:
    return Moments.joined([moments for _, moments in posteriors(prior, data, stream, with_variance)])


def posterior_draws(prior: Prior, data: Observations, stream: Stream, count: int) -> Array:
    """(count, rows, columns)."""
    parts = in_batches(prior, data, lambda tilt, own: prior.sample_posterior(tilt, own[0], count), stream, "Sampling")
    return finite("a posterior draw", np.concatenate([own for _, own in parts], axis=1))


def likelihood(prior: Prior, data: Observations, stream: Stream, effort: float = 1.0) -> Likelihood:
    def answer(tilt: Tilt, own: Stream) -> tuple[LogPartition, Array]:
        return prior.log_tilted_partition(tilt, own[0], effort), tilt.log_bound

    partition = prior.log_partition(stream["partition"], effort)
    estimates, bounds = zip(*(own for _, own in in_batches(prior, data, answer, stream, "Scoring")), strict=True)
    tilted = LogPartition.joined(estimates)
    rows = finite("the likelihood", tilted.value - partition.value)
    # A row can pass its bound only if annealing has missed a mode.
    possible = bool((rows < np.concatenate(bounds) + 1).all())
    return Likelihood(
        rows=rows,
        standard_error=float(np.hypot(tilted.error, partition.error)),
        log_partition=float(partition.value[0] + prior.log_partition_offset),
        exact=tilted.exact and partition.exact and not data.channel.is_approximated,
        converged=tilted.converged and partition.converged and possible,
        low=float(tilted.forward.mean() - partition.reverse[0]),
        high=float(tilted.reverse.mean() - partition.forward[0]),
    )
