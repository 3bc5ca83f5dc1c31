"""Annealing from independent units to a network: partition functions, and fresh samples."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from debolt.core.prior import LogPartition
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

# The most work for one estimate at effort 1, in the units of `sweep_cost`.
_PARTITION_BUDGET = 6e12
_ROW_BUDGET = 2e9
_SAMPLE_BUDGET = 5e11
_CALL_BUDGET = 1e11  # Kernels can't be interrupted, so each call is kept short.
_HOPELESS = 4
_STAGES = 20
_FEWEST_SAMPLE_STEPS, _MOST_SAMPLE_STEPS = 200, 2000
_EASY = 0.25  # An error in log Z under this shows that chains keep up with the schedule.


def log_partition(sampler: Sampler, stream: Stream, effort: float) -> LogPartition:
    """Anneal both ways, for four times as long each round, until they agree or the budget is spent."""
    network = sampler.network
    tolerance = 0.0025 * np.sqrt(sum(network.sizes)) / effort**0.25
    reported = effort >= 1
    if not network.tilts:
        chains, steps, budget = (96 if reported else 64), (1000 if effort >= 0.01 else 250), _PARTITION_BUDGET
    else:  # Random errors cancel over the rows, and the two directions' biases mostly cancel each other.
        chains = max(8 if reported else 4, int(min(effort, 1) * 256) // network.rows)
        steps, budget, tolerance = 16, _ROW_BUDGET * effort**-0.5, 2 * tolerance
    budget *= min(3, max(effort**-0.5, 1)) if not network.tilts else 1  # Less effort can't take off many chains.
    longest = int(effort * budget / (2 * chains * network.sweep_cost))
    sampler, estimate = _better_path(sampler, chains, steps, stream["pilot"], tolerance)
    # The pilot was picked for looking good, so it is never the figure reported.
    runs, pilot_steps = (sampler.jobs, steps) if not network.tilts and reported else (1, 0)
    while (estimate.error > tolerance or steps == pilot_steps) and 2 * steps <= longest:
        steps = longest if 8 * steps > longest else 4 * steps
        jobs = [(sampler, chains // runs, steps, stream[steps][run]) for run in range(runs)]
        results = []
        with progress.bar(f"Annealing over {steps:,} steps", runs) as report:
            for result in parallel.spread(_both_ways, jobs):
                results.append(result)
                report(len(results))
        forward, reverse = map(np.hstack, zip(*results, strict=True))
        estimate = _estimate(forward, reverse, tolerance) + sampler.network.base_log_partition()
        # At best the error falls as the steps rise. Past that there will be no answer, however long it takes.
        if estimate.error * steps > _HOPELESS * tolerance * longest and not network.tilts:
            break
    return estimate


def _better_path(
    sampler: Sampler, chains: int, steps: int, stream: Stream, tolerance: float
) -> tuple[Sampler, LogPartition]:
    """Try annealing from the centroids and from independent units.

    Centroids are the only way into well-separated clusters, but on smooth data they split the path into
    false clusters. A path that finds clearly more mass is the right one; failing that, the tighter one.
    """
    network, tried = sampler.network, []
    for path in [network] + [replace(network, centroids=None)] * (network.centroids is not None):
        sampler = sampler.of(path)
        estimate = _estimate(*_both_ways(sampler, chains, steps, stream), tolerance) + path.base_log_partition()
        tried.append((sampler, estimate))
    tight, loose = (choose(tried, key=lambda entry: entry[1].error) for choose in (min, max))
    surely_more = loose[1].forward.mean() > tight[1].reverse.mean() + 2 * tight[1].error + 0.5
    measurably_more = np.mean(loose[1].value - tight[1].value) > 3 * np.hypot(loose[1].error, tight[1].error)
    return loose if surely_more or measurably_more else tight


def population(sampler: Sampler, count: int, stream: Stream) -> Array:
    """`count` states of an untilted network, annealed together and resampled so that modes keep their weights."""
    chains = max(count, 512)
    sampler, steps = _sampling_path(sampler, chains, stream["pilot"])
    state, log_weights = sampler.start(chains, stream["start"]), np.zeros(chains)
    with progress.bar("Sampling", _STAGES + 4) as report:
        for stage in range(_STAGES):
            schedule = _schedule(np.linspace(stage / _STAGES, (stage + 1) / _STAGES, steps // _STAGES + 1))
            log_weights += _follow(sampler, state, schedule, stream[stage])
            shares = softmax(log_weights)
            if stage == _STAGES - 1 or 1 / (shares @ shares) < chains / 2:
                state = state[_resample(shares[None], stream["resample"][stage].generator())]
                log_weights[:] = 0
            report(stage + 1)
        _follow(sampler, state, np.ones(steps // 5), stream["apart"])  # Lets resampled twins drift apart.
    return state[stream["order"].generator().permutation(chains)[:count]]


def _sampling_path(sampler: Sampler, chains: int, stream: Stream) -> tuple[Sampler, int]:
    """The way to anneal, and in how many steps. A costly network gets the fewest if a pilot finds that they do."""
    network = sampler.network
    steps = int(np.clip(_SAMPLE_BUDGET / (chains * network.sweep_cost), _FEWEST_SAMPLE_STEPS, _MOST_SAMPLE_STEPS))
    if steps > 2 * _FEWEST_SAMPLE_STEPS and 4 * chains * network.sweep_cost * steps > _SAMPLE_BUDGET:
        short, estimate = _better_path(sampler, 32, _FEWEST_SAMPLE_STEPS, stream["short"], 0)
        if estimate.error < _EASY:
            return short, _FEWEST_SAMPLE_STEPS
        return _better_path(sampler, 32, steps // 2, stream, 0)[0], steps
    return (sampler if network.centroids is None else _better_path(sampler, 64, steps, stream, 0)[0]), steps


def _schedule(fractions: Array) -> Array:
    """Slower at the cold end, where chains mix worst."""
    return fractions * (1.5 - 0.5 * fractions)


def _follow(sampler: Sampler, state: Array, schedule: Array, stream: Stream) -> Array:
    log_weights = np.zeros(len(state))
    sweeps_a_call = max(16, int(_CALL_BUDGET / (len(state) * sampler.network.sweep_cost)))
    for run in blocks(len(schedule) - 1, sweeps_a_call):
        log_weights += sampler.advance(state, schedule[run.start : run.stop + 1], stream[run.start]).log_weights
    return log_weights


def _resample(shares: Array, generator: np.random.Generator) -> Array:
    """Systematic resampling within each row of (rows, chains) shares. Gives flat indices."""
    rows, chains = shares.shape
    copies = np.diff(
        np.floor(shares.cumsum(axis=1)[:, :-1] * chains + generator.random((rows, 1))).clip(0, chains),
        prepend=0,
        append=chains,
    )
    return np.repeat(np.arange(rows * chains), copies.astype(int).ravel())


def _both_ways(sampler: Sampler, chains: int, steps: int, stream: Stream) -> tuple[Array, Array]:
    """(rows, chains) log weights, out from the base and back to it."""
    rows, schedule = sampler.network.rows, _schedule(np.linspace(0, 1, steps + 1))
    state = sampler.start(rows * chains, stream["start"])
    forward = _follow(sampler, state, schedule, stream["forward"]).reshape(rows, chains)
    state = state[_resample(np.nan_to_num(softmax(forward, axis=1)), stream["resample"].generator())]
    _follow(sampler, state, np.ones(steps // 4 + 1), stream["settle"])
    return forward, _follow(sampler, state, schedule[::-1], stream["reverse"]).reshape(rows, chains)


def _estimate(forward: Array, reverse: Array, tolerance: float) -> LogPartition:
    """log Z − log Z(base), for each row."""
    chains = forward.shape[1]
    value, variance = _acceptance_ratio(forward, reverse)
    low, high = logsumexp(forward, axis=1) - np.log(chains), np.log(chains) - logsumexp(reverse, axis=1)
    return LogPartition(value, low, high, variance, tolerance=tolerance)


def _acceptance_ratio(forward: Array, reverse: Array) -> tuple[Array, Array]:
    """Bennett's estimate from (rows, chains) log weights in both directions, and its variance."""
    both = np.hstack([forward, -reverse])
    low, high = both.min(axis=1, keepdims=True), both.max(axis=1, keepdims=True)
    for _ in range(40):
        middle = (low + high) / 2
        ahead, back = expit(forward - middle), expit(reverse + middle)
        too_low = (ahead - back).sum(axis=1, keepdims=True) > 0
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    variance = sum((side + 1e-30).var(axis=1) / (side + 1e-30).mean(axis=1) ** 2 for side in (ahead, back))
    return middle[:, 0], variance / (forward.shape[1] - 1)
