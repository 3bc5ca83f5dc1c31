"""Questions put to a network: summed exactly where that is cheap, and sampled with tempering elsewhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from debolt.core.prior import LogPartition
from debolt.priors.boltzmann.backends.base import PLAIN, Sampler
from debolt.priors.boltzmann.network import Network
from debolt.priors.boltzmann.sampling import annealing, exact
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import RowStream, Stream

_LADDER = np.array([1.0, 0.88, 0.72, 0.5])
_LARGE = 150_000  # From this sweep cost on, four replicas are too far apart to swap.
_CHAINS = 4
_BURN_IN = 60
_SPREAD_DRAWS = 48
_LADDER_SWEEPS = 240
_LEAST_VARIANCE = 1e-3  # Summed over a row. Under this it is as good as certain, however its chains differ.


class _Plan(NamedTuple):
    """How a row's posterior means are sampled, from chains that are annealed separately.

    burn_in, averaged: each chain's sweeps before and while it is averaged.
    allowed_error: the share that sampling may add to a row's squared error. It costs half that share in wrong bits.
    split_error: the share past which the chains are taken to be in different modes, which only tempering can weigh.
    """

    chains: int
    burn_in: int
    averaged: int
    allowed_error: float
    split_error: float


# Fewer chains would often all fall into one of two modes. Rows with strong evidence mostly have errors under 2%.
_SMALL_PLAN = _Plan(chains=6, burn_in=16, averaged=38, allowed_error=0.025, split_error=0.08)
# Sweeps are costly here, and two chains are the fewest that can disagree.
_LARGE_PLAN = _Plan(chains=2, burn_in=14, averaged=48, allowed_error=0.04, split_error=np.inf)


def log_partition(sampler: Sampler, stream: Stream, effort: float) -> LogPartition:
    network = sampler.network
    once, a_row = exact.costs(network)
    if once <= max(1.2e9 * effort, 1e7) and a_row <= max(3e5 * effort, 1e4, 1e8 * effort / network.rows):
        return LogPartition.exactly(exact.log_partition(network))
    return annealing.log_partition(sampler, stream, effort)


def front_means(sampler: Sampler, stream: RowStream) -> Array:
    """Return the (rows, units of the front layers) posterior means.

    Where sums are too costly, every row gets a few short chains, and more work only if its own chains disagree.
    """
    network = sampler.network
    if is_cheap(network):
        return exact.front_means(network)
    is_large = network.sweep_cost >= _LARGE
    plan = _LARGE_PLAN if is_large else _SMALL_PLAN
    state, layers = _run_chains(sampler, stream["first"], plan)
    means, error = _mean_and_error(network.front_of(layers), network.rows)
    needs_tempering = error > plan.split_error
    if not is_large:
        needs_tempering |= _misses_a_cluster(network, layers)

    rows = np.flatnonzero((error > plan.allowed_error) & ~needs_tempering)
    if len(rows):
        states = state.reshape(network.rows, plan.chains, -1)[rows]
        means[rows] = _longer_means(
            sampler.of(network.take(rows)), stream["more"].take(rows), plan, states, means[rows]
        )

    rows = np.flatnonzero(needs_tempering)
    if len(rows):
        means[rows] = _tempered_means(sampler.of(network.take(rows)), stream["tempered"].take(rows))
    return means


def draw_front(sampler: Sampler, count: int, stream: Stream) -> Array:
    """(count, rows, units of the front layers) bits."""
    network = sampler.network
    shape = network.rows, -1, sum(network.sizes[: network.front + 1])
    if is_cheap(network):
        return network.front_of(exact.draw(network, count, stream.generator())).reshape(shape).swapaxes(0, 1)
    if not network.tilts:
        return sampler.front(annealing.population(sampler, count, stream))[:, None]
    state, ladder = _burnt_in(sampler, stream)
    draws: list[Array] = []
    while sum(map(len, draws)) < count:
        sampler.sweep(state, 8, stream[len(draws)], ladder)
        draws.append(sampler.front(state[:: len(ladder)]).reshape(shape).swapaxes(0, 1))
    return np.concatenate(draws)[:count]


def deviations(sampler: Sampler, means: Array, stream: RowStream) -> Iterator[Array]:
    """Yield (rows, size) vectors whose outer products sum to the covariance of the layer with lateral couplings.

    `means` are that layer's. The vectors are its principal axes where sums are cheap, and scaled draws elsewhere.
    """
    if is_cheap(sampler.network):
        variances, axes = np.linalg.eigh(exact.front_covariances(sampler.network, means))
        yield from np.moveaxis(axes * np.sqrt(variances.clip(0))[:, None], 2, 0)
        return
    for draw in draw_front(sampler, _SPREAD_DRAWS, stream):
        yield (draw[:, -means.shape[1] :] - means) / np.sqrt(_SPREAD_DRAWS)


def is_cheap(network: Network) -> bool:
    """Say whether to sum exactly. One row stands for all, so that the answer doesn't depend on the batch."""
    once, a_row = exact.costs(network.take(slice(1)))
    return once <= (2e7 if network.tilts else 1e8) and a_row <= 2e4


def _run_chains(sampler: Sampler, stream: Stream, plan: _Plan) -> tuple[Array, list[Array]]:
    """Return the chains' last state, and each layer's (rows · chains, size) means over each chain."""
    state = sampler.start(sampler.network.rows * plan.chains, stream["start"])
    cooling = np.minimum(np.linspace(0, 1.2, plan.burn_in), 1)
    sampler.advance(state, cooling, stream["anneal"])
    run = sampler.sweep(state, plan.averaged, stream["average"], averaged=plan.averaged)
    return state, run.probabilities


def _by_row(chain_means: Array, rows: int) -> Array:
    """Return the mean over each row's chains."""
    return chain_means.reshape(rows, -1, chain_means.shape[1]).mean(axis=1, dtype=np.float64)


def _mean_and_error(chain_means: Array, rows: int) -> tuple[Array, Array]:
    """Return each row's means, and their squared standard error as a share of its posterior variance."""
    chains = len(chain_means) // rows
    means = _by_row(chain_means, rows)
    gaps = chain_means.reshape(rows, chains, -1) - means.astype(np.float32)[:, None]
    squared_error = np.square(gaps, out=gaps).sum(axis=(1, 2), dtype=np.float64) / (chains * (chains - 1))
    variance = (means * (1 - means)).sum(axis=1)
    return means, squared_error / np.maximum(variance, _LEAST_VARIANCE)


def _misses_a_cluster(network: Network, layers: list[Array]) -> Array:
    """Say for each row whether its chains, though they may agree, have all missed a cluster that suits it.

    A posterior's variance is at least that between its clusters, which the centroids give without sampling.
    """
    if network.centroids is None:
        return np.zeros(network.rows, bool)
    hidden_means = _by_row(layers[1], network.rows)
    variance = (hidden_means * (1 - hidden_means)).sum(axis=1)
    centroids = network.split(network.centroids.means)[1].astype(np.float64)
    shares = softmax(network.centroid_log_weights, axis=1)
    between_clusters = shares @ np.square(centroids).sum(axis=1) - np.square(shares @ centroids).sum(axis=1)
    return between_clusters > np.maximum(variance, _LEAST_VARIANCE)


def _longer_means(sampler: Sampler, stream: Stream, plan: _Plan, states: Array, means: Array) -> Array:
    """Improve on `means` with twice the chains, run for twice as long.

    states: (rows, chains, words), where the chains that gave those means stopped.
    """
    network = sampler.network
    new_state, new_layers = _run_chains(sampler, stream["new"], plan)
    early_means = (means + _by_row(network.front_of(new_layers), network.rows)) / 2
    state = np.hstack([states, new_state.reshape(states.shape)]).reshape(-1, states.shape[2])
    sweeps = plan.burn_in + plan.averaged
    run = sampler.sweep(state, sweeps, stream["longer"], averaged=sweeps)
    late_means = _by_row(network.front_of(run.probabilities), network.rows)
    return (plan.averaged * early_means + sweeps * late_means) / (plan.averaged + sweeps)


def _tempered_means(sampler: Sampler, stream: Stream) -> Array:
    """Return the (rows, units of the front layers) means of one ladder for each row of a small network."""
    state, ladder = _burnt_in(sampler, stream)
    run = sampler.sweep(state, _LADDER_SWEEPS, stream["average"], ladder, averaged=_LADDER_SWEEPS)
    return sampler.network.front_of(run.probabilities)


def _burnt_in(sampler: Sampler, stream: Stream) -> tuple[Array, Array]:
    """A few chains for each row: one ladder in a small network, and separately annealed in a large one."""
    network, ladder = sampler.network, PLAIN
    if network.sweep_cost < _LARGE:  # Only at zero can a chain jump between centroids that are far apart.
        ladder = _LADDER if network.centroids is None else np.append(_LADDER, 0)
    state = sampler.start(network.rows * max(len(ladder), _CHAINS), stream["start"])
    sampler.advance(state, np.minimum(np.linspace(0, 1.5, _BURN_IN), 1), stream["anneal"])
    if len(ladder) > 1:
        sampler.sweep(state, _BURN_IN, stream["settle"], ladder)
    return state, ladder
