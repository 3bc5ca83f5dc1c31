"""Annealed importance sampling (AIS; Neal, 2001) from a network's base distribution: log Z, and fresh samples.

Forward AIS underestimates log Z in expectation, and reverse AIS overestimates it. Both are run, and combined by
Bennett's (1976) acceptance ratio.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from debolt.core.prior import LogPartition
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.network import Network
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

# The most work for one estimate at effort 1, in the units of `Network.sweep_cost`. A core does about 10¹¹ a second.
_PARTITION_BUDGET = 6e12
_ROW_BUDGET = 2e9
_SAMPLE_BUDGET = 5e11
_UNPILOTED_SAMPLE_COST = 1e10  # Sampling that costs less takes the most steps, with no pilot to see if fewer will do.
_CALL_BUDGET = 1e11  # Kernels can't be interrupted, so each call is kept short.

_TOLERANCE = 0.0025  # The error in log Z to aim for at effort 1, in nats for each square root of the number of units.
_HOPELESS = 4  # `LogPartition.converged` allows this many times the tolerance.
_STEERING_EFFORT = 0.002  # Scores of less effort only steer training, so their rows get no more than their share.
_ROWS_A_PATH = 32  # They are enough to show which base distribution suits a batch.
_BISECTIONS = 40  # These narrow the range of the log weights by a factor of 10¹².

# Sampling. More chains, stages and steps weigh the modes better, and take longer.
_MIN_POPULATION = 512
_STAGES = 20  # The population may be resampled after each.
_MIN_SAMPLE_STEPS = 200
_MAX_SAMPLE_STEPS = 2000
_PILOT_CHAINS = 32
_EASY_ERROR = 0.25  # An error in log Z under this shows that chains keep up with the schedule.


class _Plan(NamedTuple):
    """How much annealing an estimate of log Z gets.

    Attributes
    ----------
    chains : int
        For each row.
    pilot_steps, max_steps : int
        The lengths of the first anneal, and of the longest that the budget allows.
    tolerance : float
        The error at which to stop.
    """

    chains: int
    pilot_steps: int
    max_steps: int
    tolerance: float


class _Path(NamedTuple):
    """A sampler that anneals from one choice of base distribution, and a pilot run's estimate of log Z by it."""

    sampler: Sampler
    estimate: LogPartition


def log_partition(sampler: Sampler, stream: Stream, effort: float) -> LogPartition:
    """Estimate each row's log Z. Anneals grow fourfold until the two directions agree or the budget is spent."""
    is_tilted = bool(sampler.network.tilts)
    plan = _plan(sampler.network, effort)
    steps = plan.pilot_steps
    sampler, estimate = _pilot(sampler, plan, stream["pilot"])

    # The pilot was picked for looking good, so a figure that is to be reported gets another run.
    must_repeat = effort >= 1 and not is_tilted
    n_jobs = sampler.jobs if must_repeat else 1
    while (must_repeat or estimate.error > plan.tolerance) and 2 * steps <= plan.max_steps:
        must_repeat = False
        steps *= 4
        if 2 * steps > plan.max_steps:  # No longer anneal would follow, so this one takes all that is allowed.
            steps = plan.max_steps
        forward, reverse = _both_ways_in_jobs(sampler, plan.chains, steps, stream[steps], n_jobs)
        estimate = _estimate(sampler.network, forward, reverse, plan.tolerance)
        # At best the error falls as the steps rise. Past that there will be no answer, however long it takes.
        if not is_tilted and estimate.error * steps > _HOPELESS * plan.tolerance * plan.max_steps:
            break
    return estimate


def population(sampler: Sampler, count: int, stream: Stream) -> Array:
    """Draw `count` states of an untilted network by population annealing.

    The chains are resampled by their importance weights on the way, so that each mode gets its share of them.
    """
    chains = max(count, _MIN_POPULATION)
    sampler, steps = _sampling_path(sampler, chains, stream["pilot"])
    state = sampler.start(chains, stream["start"])
    log_weights = np.zeros(chains)
    with progress.bar("Sampling", _STAGES + _STAGES // 5) as report:
        for stage in range(_STAGES):
            fractions = np.linspace(stage / _STAGES, (stage + 1) / _STAGES, steps // _STAGES + 1)
            log_weights += _follow(sampler, state, _schedule(fractions), stream[stage])
            weights = softmax(log_weights)
            effective_size = 1 / (weights @ weights)
            if stage == _STAGES - 1 or effective_size < chains / 2:
                state = state[_resample(weights[None], stream["resample"][stage].generator())]
                log_weights[:] = 0
            report(stage + 1)
        _follow(sampler, state, np.ones(steps // 5), stream["apart"])  # Lets resampled copies drift apart.
    return state[stream["order"].generator().permutation(chains)[:count]]


def _plan(network: Network, effort: float) -> _Plan:
    """Share out the work that this effort allows. An effort of 1 suits a reported figure."""
    tolerance = _TOLERANCE * np.sqrt(sum(network.sizes)) / effort**0.25
    is_reported = effort >= 1
    if network.tilts:
        # Random errors cancel over the rows, and the two directions' biases mostly cancel each other.
        min_chains = 8 if is_reported else 4
        chains = max(min_chains, int(min(effort, 1) * 256) // network.rows)
        pilot_steps = 16
        budget = _ROW_BUDGET * max(effort, _STEERING_EFFORT) ** -0.5
        tolerance *= 2
    else:
        chains = 96 if is_reported else 64
        pilot_steps = 1000 if effort >= 0.01 else 250
        budget = _PARTITION_BUDGET * min(3, max(effort**-0.5, 1))  # Less effort can't take off many chains.
    max_steps = int(effort * budget / (2 * chains * network.sweep_cost))
    return _Plan(chains, pilot_steps, max_steps, tolerance)


def _pilot(sampler: Sampler, plan: _Plan, stream: Stream) -> _Path:
    """Choose a base distribution, by the first rows if there are many, and make a short run of all the rows from it."""
    network = sampler.network
    if network.centroids is None or network.rows <= 2 * _ROWS_A_PATH:
        return _better_path(sampler, plan.chains, plan.pilot_steps, stream, plan.tolerance)
    first_rows = sampler.of(network.take(slice(_ROWS_A_PATH)))
    chosen = _better_path(first_rows, plan.chains, plan.pilot_steps, stream["path"]).sampler.network
    network = replace(network, centroids=chosen.centroids)
    sampler = sampler.of(network)
    forward, reverse = _both_ways(sampler, plan.chains, plan.pilot_steps, stream)
    return _Path(sampler, _estimate(network, forward, reverse, plan.tolerance))


def _better_path(sampler: Sampler, chains: int, steps: int, stream: Stream, tolerance: float = 0) -> _Path:
    """Try annealing from the centroids and from independent units, and choose one.

    Centroids are the only way into well-separated clusters, but on smooth data they split the path into
    false clusters. A path that finds clearly more mass is the right one; failing that, the tighter one.
    """
    networks = [sampler.network]
    if sampler.network.centroids is not None:
        networks.append(replace(sampler.network, centroids=None))
    paths = []
    for network in networks:
        sampler = sampler.of(network)
        forward, reverse = _both_ways(sampler, chains, steps, stream)
        paths.append(_Path(sampler, _estimate(network, forward, reverse, tolerance)))
    tight = min(paths, key=lambda path: path.estimate.error)
    loose = max(paths, key=lambda path: path.estimate.error)
    if _is_clearly_larger(loose.estimate, tight.estimate):
        return loose
    return tight


def _is_clearly_larger(estimate: LogPartition, other: LogPartition) -> bool:
    """Say whether its lower bound is well above the other's upper bound, or its value three standard errors above."""
    if estimate.forward.mean() > other.reverse.mean() + 2 * other.error + 0.5:
        return True
    return bool(np.mean(estimate.value - other.value) > 3 * np.hypot(estimate.error, other.error))


def _sampling_path(sampler: Sampler, chains: int, stream: Stream) -> tuple[Sampler, int]:
    """Choose the base distribution to anneal a population from, and the number of steps."""
    step_cost = chains * sampler.network.sweep_cost
    steps = int(np.clip(_SAMPLE_BUDGET / step_cost, _MIN_SAMPLE_STEPS, _MAX_SAMPLE_STEPS))
    is_costly = step_cost * steps > _UNPILOTED_SAMPLE_COST
    if is_costly and steps > 2 * _MIN_SAMPLE_STEPS:  # A pilot may show that the fewest steps will do.
        short = _better_path(sampler, _PILOT_CHAINS, _MIN_SAMPLE_STEPS, stream["short"])
        if short.estimate.error < _EASY_ERROR:
            return short.sampler, _MIN_SAMPLE_STEPS
        return _better_path(sampler, _PILOT_CHAINS, steps // 2, stream).sampler, steps
    if sampler.network.centroids is None:
        return sampler, steps
    return _better_path(sampler, 2 * _PILOT_CHAINS, steps, stream).sampler, steps


def _schedule(fractions: Array) -> Array:
    """Give the inverse temperatures at these fractions of an anneal. It slows at the cold end, which mixes worst."""
    return fractions * (1.5 - 0.5 * fractions)


def _follow(sampler: Sampler, state: Array, schedule: Array, stream: Stream) -> Array:
    """Move chains through a schedule in place, and give their log importance weights."""
    log_weights = np.zeros(len(state))
    sweeps_a_call = max(16, int(_CALL_BUDGET / (len(state) * sampler.network.sweep_cost)))
    for sweeps in blocks(len(schedule) - 1, sweeps_a_call):
        run = sampler.advance(state, schedule[sweeps.start : sweeps.stop + 1], stream[sweeps.start])
        log_weights += run.log_weights
    return log_weights


def _resample(weights: Array, generator: np.random.Generator) -> Array:
    """Give flat indices of chains, by systematic resampling within each row of (rows, chains) normalised weights."""
    rows, chains = weights.shape
    offsets = generator.random((rows, 1))
    boundaries = np.floor(weights.cumsum(axis=1)[:, :-1] * chains + offsets).clip(0, chains)
    copies = np.diff(boundaries, prepend=0, append=chains)
    return np.repeat(np.arange(rows * chains), copies.astype(int).ravel())


def _both_ways(sampler: Sampler, chains: int, steps: int, stream: Stream) -> tuple[Array, Array]:
    """Give the (rows, chains) log importance weights of annealing out from the base distribution, and back to it."""
    rows = sampler.network.rows
    schedule = _schedule(np.linspace(0, 1, steps + 1))
    state = sampler.start(rows * chains, stream["start"])
    forward = _follow(sampler, state, schedule, stream["forward"]).reshape(rows, chains)

    # The way back must start from samples of the network, which resampling and some more sweeps approximate.
    weights = np.nan_to_num(softmax(forward, axis=1))
    state = state[_resample(weights, stream["resample"].generator())]
    _follow(sampler, state, np.ones(steps // 4 + 1), stream["settle"])
    reverse = _follow(sampler, state, schedule[::-1], stream["reverse"]).reshape(rows, chains)
    return forward, reverse


def _both_ways_in_jobs(sampler: Sampler, chains: int, steps: int, stream: Stream, n_jobs: int) -> tuple[Array, Array]:
    """Do as `_both_ways`, with the chains split into jobs that a cluster can share."""
    jobs = [(sampler, chains // n_jobs, steps, stream[job]) for job in range(n_jobs)]
    forward_parts = []
    reverse_parts = []
    with progress.bar(f"Annealing over {steps:,} steps", n_jobs) as report:
        for forward, reverse in parallel.spread(_both_ways, jobs):
            forward_parts.append(forward)
            reverse_parts.append(reverse)
            report(len(forward_parts))
    return np.hstack(forward_parts), np.hstack(reverse_parts)


def _estimate(network: Network, forward: Array, reverse: Array, tolerance: float) -> LogPartition:
    """Estimate each row's log Z from (rows, chains) log importance weights in both directions."""
    log_chains = np.log(forward.shape[1])
    value, variance = _acceptance_ratio(forward, reverse)
    lower = logsumexp(forward, axis=1) - log_chains
    upper = log_chains - logsumexp(reverse, axis=1)
    return LogPartition(value, lower, upper, variance, tolerance=tolerance) + network.base_log_partition()


def _acceptance_ratio(forward: Array, reverse: Array) -> tuple[Array, Array]:
    """Give Bennett's estimate of log Z − log Z(base), and its variance.

    It is the shift at which moves in the two directions would be accepted equally often, found by bisection.
    """
    log_ratios = np.hstack([forward, -reverse])
    low = log_ratios.min(axis=1, keepdims=True)
    high = log_ratios.max(axis=1, keepdims=True)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        forward_acceptance = expit(forward - middle)
        reverse_acceptance = expit(reverse + middle)
        is_too_low = (forward_acceptance - reverse_acceptance).sum(axis=1, keepdims=True) > 0
        low = np.where(is_too_low, middle, low)
        high = np.where(is_too_low, high, middle)
    variance = _relative_variance(forward_acceptance) + _relative_variance(reverse_acceptance)
    return middle[:, 0], variance / (forward.shape[1] - 1)


def _relative_variance(values: Array) -> Array:
    positive = values + 1e-30  # All of a row's may have underflowed.
    return positive.var(axis=1) / positive.mean(axis=1) ** 2
