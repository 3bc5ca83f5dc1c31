"""A prior's answers for a whole data set, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import logsumexp

from debolt import parallel, progress
from debolt.arrays import Array, blocks
from debolt.errors import finite
from debolt.observations import Observations
from debolt.priors.base import Estimate, Prior
from debolt.randomness import Stream
from debolt.tilt import Moments, Tilt

Answer = TypeVar("Answer")

_CELLS_A_BLOCK = 2**20
_MOST_ROWS_A_BLOCK = 4096
_REDRAWS = 48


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

    def counted(self, counts: Array | None) -> "Likelihood":
        """For rows that were seen this many times each."""
        shift = float(np.average(self.rows, weights=counts)) - self.mean
        return replace(self, counts=counts, low=self.low + shift, high=self.high + shift)


def in_batches(
    prior: Prior,
    data: Observations,
    answer: Callable[[list[Tilt], Stream], Answer],
    stream: Stream,
    task: str,
    redraws: int = _REDRAWS,
) -> Iterator[tuple[slice, Answer]]:
    """`answer` is given a batch's tilt, or as many as `redraws` if its channel redraws them.

    Batches depend on the data alone, and each has its own stream, so it doesn't matter who works them.
    """
    cells_a_row = data.shape[1] * (redraws if data.channel.redraws else 1)
    parts = blocks(len(data), min(_CELLS_A_BLOCK // cells_a_row, _MOST_ROWS_A_BLOCK))
    jobs = ((prior, data.loaded(block), answer, redraws, stream[block.start]) for block in parts)
    with progress.bar(task, len(data)) as report:
        for block, answers in zip(parts, parallel.spread(_block_answers, jobs), strict=True):
            for part, result in answers:
                yield slice(block.start + part.start, block.start + part.stop), result
            report(block.stop)


def _block_answers(
    prior: Prior, data: Observations, answer: Callable[[list[Tilt], Stream], Answer], redraws: int, stream: Stream
) -> list[tuple[slice, Answer]]:
    def parts(tilt: Tilt) -> list[slice]:
        return blocks(len(tilt), prior.rows_a_batch(tilt))

    def draw(tilt: Tilt, path: Stream) -> Array:
        return np.vstack([prior.sample_posterior(tilt.take(part), path[part.start], 1)[0] for part in parts(tilt)])

    tilts = list(data.redrawn(draw, redraws, stream["redraw"]))
    return [(part, answer([tilt.take(part) for tilt in tilts], stream[part.start])) for part in parts(tilts[0])]


def posteriors(prior: Prior, data: Observations, stream: Stream, spread: bool) -> Iterator[tuple[slice, Moments]]:
    def answer(tilts: list[Tilt], own: Stream) -> Moments:
        moments = _averaged([prior.posterior(tilt, own[at], spread) for at, tilt in enumerate(tilts)], prior.states)
        finite("the posterior", moments.mean, moments.variance)
        return moments

    return in_batches(prior, data, answer, stream, "Denoising")


def posterior(prior: Prior, data: Observations, stream: Stream, spread: bool = True) -> Moments:
    return Moments.joined([moments for _, moments in posteriors(prior, data, stream, spread)])


def posterior_draws(prior: Prior, data: Observations, stream: Stream, count: int) -> Array:
    """(count, rows, columns)."""

    def answer(tilts: list[Tilt], own: Stream) -> Array:
        return np.vstack([prior.sample_posterior(tilt, own[at], count // len(tilts)) for at, tilt in enumerate(tilts)])

    draws = np.concatenate([own for _, own in in_batches(prior, data, answer, stream, "Sampling", count)], axis=1)
    return finite("a posterior draw", draws)


def likelihood(prior: Prior, data: Observations, stream: Stream, effort: float = 1.0) -> Likelihood:
    def answer(tilts: list[Tilt], own: Stream) -> tuple[Estimate, Array]:
        estimates = [prior.log_tilted_partition(tilt, own[at], effort / len(tilts)) for at, tilt in enumerate(tilts)]
        return _mean_of(estimates), tilts[0].log_bound

    partition = prior.log_partition(stream["partition"], effort)
    estimates, bounds = zip(*(own for _, own in in_batches(prior, data, answer, stream, "Scoring")), strict=True)
    tilted = Estimate.joined(estimates)
    rows = finite("the likelihood", tilted.value - partition.value)
    # A row can pass its bound only if annealing has missed a mode.
    possible = bool((rows < np.concatenate(bounds) + 1).all())
    return Likelihood(
        rows=rows,
        standard_error=float(np.hypot(tilted.error, partition.error)),
        log_partition=float(partition.value[0] + prior.log_partition_offset),
        exact=tilted.exact and partition.exact,
        converged=tilted.converged and partition.converged and possible,
        low=float(tilted.forward.mean() - partition.reverse[0]),
        high=float(tilted.reverse.mean() - partition.forward[0]),
    )


def _averaged(parts: list[Moments], states: Array) -> Moments:
    if len(parts) == 1:
        return parts[0]
    mean, variance = np.mean([part.mean for part in parts], axis=0), None
    if parts[0].variance is not None:
        variance = np.mean([np.square(part.mean - mean) + part.variance for part in parts], axis=0)
    if parts[0].probabilities is None:
        return Moments(mean, variance)
    categories = Moments.of_categories(np.mean([np.asarray(part.probabilities) for part in parts], axis=0))
    mean[:, states > 2] = categories.mean
    if variance is not None:
        variance[:, states > 2] = categories.variance
    return Moments(mean, variance, categories.probabilities)


def _mean_of(estimates: list[Estimate]) -> Estimate:
    """Redrawn tilts are importance samples of the channel's law. Their mean's logarithm falls short.

    The weights have heavy tails, so that bias falls only as about the root of their number. Halves of them show it.
    """
    if len(estimates) == 1:
        return estimates[0]
    values = np.array([estimate.value for estimate in estimates])
    value, *halves = (logsumexp(own, axis=0) - np.log(len(own)) for own in (values, *np.array_split(values, 2)))
    bias, variance = value - np.mean(halves, axis=0), np.square(halves[0] - halves[1]) / 4
    return Estimate(value + 2 * bias, value, value + 4 * bias, variance, tolerance=max(0.02, estimates[0].tolerance))
