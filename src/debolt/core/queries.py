"""A prior's answers for a whole data set: posterior moments, posterior draws and likelihoods.

The rows are cut into blocks, each of which one worker loads and tilts. It passes them to the prior in batches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Tilt
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import finite
from debolt.runtime.randomness import Stream

Answer = TypeVar("Answer")

_MAX_CELLS_A_BLOCK = 2**20  # Each array of a block's tilt then takes at most eight megabytes.
_MAX_ROWS_A_BLOCK = 4096  # Smaller blocks share out better among workers, and larger ones have less overhead.
_BOUND_SLACK = 1.0  # The nats by which Monte Carlo error may take a row's log-likelihood past its bound.


@dataclass(frozen=True)
class Likelihood:
    """Log-likelihoods in nats. Under a distortion φ they are log Σ P(y) exp(−β φ(x, y)).

    Where they can't be summed exactly, they are estimated by annealed importance sampling (AIS).

    Attributes
    ----------
    rows : array of shape (rows,)
        The log-likelihood of each row.
    standard_error : float
        The Monte Carlo error of `mean`. It is zero if nothing was annealed.
    log_partition : float
        The prior's log Z, in natural parameters.
    exact : bool
        Whether nothing was annealed or approximated.
    converged : bool
        False if forward and reverse AIS still disagreed when the work allowed ran out.
    low, high : float
        `mean` as the pessimistic and the optimistic directions of AIS have it.
    counts : array of shape (rows,) or None
        How many times each row was observed.
    is_bound : bool
        Whether these are lower bounds on the log-likelihoods, as a neural prior's are.
    """

    rows: Array
    standard_error: float
    log_partition: float
    exact: bool
    converged: bool
    low: float
    high: float
    counts: Array | None = None
    is_bound: bool = False

    @property
    def mean(self) -> float:
        """The mean log-likelihood of an observation."""
        return float(np.average(self.rows, weights=self.counts))

    def shifted(self, gains: Array) -> "Likelihood":
        """Add a gain to each row's log-likelihood."""
        mean_gain = float(np.average(gains, weights=self.counts))
        return replace(self, rows=self.rows + gains, low=self.low + mean_gain, high=self.high + mean_gain)

    def counted(self, counts: Array | None) -> "Likelihood":
        """Weight each row by how many times it was observed. `low` and `high` keep their distances from the mean."""
        shift = float(np.average(self.rows, weights=counts)) - self.mean
        return replace(self, counts=counts, low=self.low + shift, high=self.high + shift)


def posterior(prior: Prior, data: Observations, stream: Stream, with_variance: bool = True) -> Moments:
    """Give the posterior moments of every row."""
    batches = posteriors(prior, data, stream, with_variance)
    return Moments.joined([moments for _, moments in batches])


def posteriors(
    prior: Prior, data: Observations, stream: Stream, with_variance: bool
) -> Iterator[tuple[slice, Moments]]:
    """Yield each batch's rows and moments. All get one stream, which a prior that samples keys by each row's tilt."""

    def answer(tilt: Tilt, _: Stream) -> Moments:
        moments = prior.posterior(tilt, stream, with_variance)
        finite("the posterior", moments.mean, moments.variance)
        return moments

    return in_batches(prior, data, answer, stream, "Denoising")


def posterior_draws(prior: Prior, data: Observations, stream: Stream, count: int) -> Array:
    """Draw (count, rows, columns) from each row's posterior."""

    def answer(tilt: Tilt, batch_stream: Stream) -> Array:
        return prior.sample_posterior(tilt, batch_stream[0], count)

    batches = in_batches(prior, data, answer, stream, "Sampling")
    draws = np.concatenate([batch_draws for _, batch_draws in batches], axis=1)
    return finite("a posterior draw", draws)


def likelihood(prior: Prior, data: Observations, stream: Stream, effort: float = 1.0) -> Likelihood:
    """Give each row's log-likelihood: the log partition function of the tilted prior, less that of the prior."""

    def answer(tilt: Tilt, batch_stream: Stream) -> tuple[LogPartition, Array]:
        return prior.log_tilted_partition(tilt, batch_stream[0], effort), tilt.log_bound

    partition = prior.log_partition(stream["partition"], effort)
    estimates = []
    bounds = []
    for _, (estimate, bound) in in_batches(prior, data, answer, stream, "Scoring"):
        estimates.append(estimate)
        bounds.append(bound)
    tilted = LogPartition.joined(estimates)
    log_likelihoods = finite("the likelihood", tilted.value - partition.value)
    # A row can pass its bound only if AIS has missed a mode.
    within_bounds = bool((log_likelihoods < np.concatenate(bounds) + _BOUND_SLACK).all())
    return Likelihood(
        rows=log_likelihoods,
        standard_error=float(np.hypot(tilted.error, partition.error)),
        log_partition=float(partition.value[0] + prior.log_partition_offset),
        exact=tilted.exact and partition.exact and not data.channel.is_approximated,
        converged=tilted.converged and partition.converged and within_bounds,
        low=float(tilted.forward.mean() - partition.reverse[0]),
        high=float(tilted.reverse.mean() - partition.forward[0]),
        is_bound=tilted.is_bound,
    )


def in_batches(
    prior: Prior, data: Observations, answer: Callable[[Tilt, Stream], Answer], stream: Stream, task: str
) -> Iterator[tuple[slice, Answer]]:
    """Yield each batch's rows and `answer(tilt, stream)`, in order, under a progress bar that is labelled `task`.

    The batches don't depend on the number of workers, and each has its own stream, so neither does any result.
    """
    rows_a_block = min(_MAX_CELLS_A_BLOCK // data.width, _MAX_ROWS_A_BLOCK)
    row_blocks = blocks(len(data), rows_a_block)
    jobs = ((prior, data.loaded(block), answer, stream[block.start]) for block in row_blocks)
    with progress.bar(task, len(data)) as report:
        for block, answers in zip(row_blocks, parallel.spread(_block_answers, jobs), strict=True):
            for batch, result in answers:
                yield slice(block.start + batch.start, block.start + batch.stop), result
            report(block.stop)


def _block_answers(
    prior: Prior, block: Observations, answer: Callable[[Tilt, Stream], Answer], stream: Stream
) -> list[tuple[slice, Answer]]:
    tilt = block.tilt()
    answers = []
    for batch in blocks(len(tilt), prior.batch_size(tilt)):
        result = answer(tilt.take(batch), stream[batch.start])
        answers.append((batch, result))
    return answers
