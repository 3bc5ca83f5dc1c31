"""Inference in a network: by exact sums where those are cheap, and elsewhere by Gibbs sampling with tempering."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from debolt.core.prior import LogPartition
from debolt.priors.boltzmann.backends.base import PLAIN, Run, Sampler
from debolt.priors.boltzmann.network import MAX_LOG_RATIO, Network
from debolt.priors.boltzmann.sampling import annealing, exact
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import RowStream, Stream

_LADDER = np.array([1.0, 0.88, 0.72, 0.5])  # The inverse temperatures of parallel tempering.
_LARGE = 150_000  # From this sweep cost on, four replicas are too far apart to swap.
_MIN_VARIANCE = 1e-3  # Summed over a row. Under this it is as good as certain, however its chains differ.

# Each of these buys less bias or less sampling error, at a cost in time that grows in proportion.
_CHAINS = 4  # for each row that is drawn from
_BURN_IN = 60  # sweeps before the first draw
_THINNING = 8  # sweeps between draws
_COVARIANCE_DRAWS = 48
_LADDER_SWEEPS = 240  # over which a tempered row is averaged

# The most exponentials to spend on an exact sum in place of sampling. AIS is far costlier than drawing a few states,
# so log Z is summed for longer: at effort 1 up to the first limit, and at any effort up to the second.
_MAX_PRIOR_COSTS = exact.Costs(once=1e8, per_row=2e4)
_MAX_POSTERIOR_COSTS = exact.Costs(once=2e7, per_row=2e4)
_MAX_PARTITION_COSTS = exact.Costs(once=1.2e9, per_row=3e5)
_TRIVIAL_COSTS = exact.Costs(once=1e7, per_row=1e4)
_MAX_BATCH_COST = 1e8  # A small batch may spend this on its rows, however few share it.


class _Plan(NamedTuple):
    """How a row's posterior means are sampled, from chains that are annealed separately.

    Attributes
    ----------
    chains : int
    burn_in, averaged : int
        Each chain's sweeps before and while it is averaged.
    allowed_error : float
        The fraction that sampling may add to a row's squared error. It adds half that fraction to its wrong values.
    split_error : float
        The fraction past which the chains are taken to be in different modes, which only tempering can weigh.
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
_CONTROL_FACTOR = 1.3  # It is over 1, since a draw's luck lasts into the next sweeps.


def log_partition(sampler: Sampler, stream: Stream, effort: float) -> LogPartition:
    """Give each row's log Z: exactly if this effort allows, and otherwise by annealed importance sampling (AIS)."""
    network = sampler.network
    limits = exact.Costs(
        once=max(_MAX_PARTITION_COSTS.once * effort, _TRIVIAL_COSTS.once),
        per_row=max(
            _MAX_PARTITION_COSTS.per_row * effort, _TRIVIAL_COSTS.per_row, _MAX_BATCH_COST * effort / network.rows
        ),
    )
    if _is_within(network, limits):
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
    state, run = _run_chains(sampler, stream["first"], plan)
    means = _controlled_means(network, run)
    error = _sampling_error(network.front_of(run.probabilities), network.rows)
    needs_tempering = error > plan.split_error
    if not is_large:
        needs_tempering |= _misses_a_cluster(network, run.probabilities)

    rows = np.flatnonzero((error > plan.allowed_error) & ~needs_tempering)
    if len(rows):
        states = state.reshape(network.rows, plan.chains, -1)[rows]
        rows_sampler = sampler.of(network.take(rows))
        means[rows] = _longer_means(rows_sampler, stream["more"].take(rows), plan, states, means[rows])

    rows = np.flatnonzero(needs_tempering)
    if len(rows):
        means[rows] = _tempered_means(sampler.of(network.take(rows)), stream["tempered"].take(rows))
    return means


def draw_front(sampler: Sampler, count: int, stream: Stream) -> Array:
    """Draw (count, rows, units) values of the front layers."""
    network = sampler.network
    if is_cheap(network):
        layers = exact.draw(network, count, stream.generator())
        return _draws_first(network.front_of(layers), network.rows)
    if not network.tilts:
        return _draws_first(sampler.front(annealing.population(sampler, count, stream)), rows=1)
    state, ladder = _burnt_in(sampler, stream)
    draws: list[Array] = []
    while sum(map(len, draws)) < count:
        sampler.sweep(state, _THINNING, stream[len(draws)], ladder)
        coldest = state[:: len(ladder)]
        draws.append(_draws_first(sampler.front(coldest), network.rows))
    return np.concatenate(draws)[:count]


def deviations(sampler: Sampler, means: Array, stream: RowStream) -> Iterator[Array]:
    """Yield (rows, size) vectors whose outer products sum to the covariance of the layer with lateral couplings.

    `means` are that layer's. The vectors are its principal axes where sums are cheap, and scaled draws elsewhere.
    """
    if is_cheap(sampler.network):
        variances, axes = np.linalg.eigh(exact.front_covariances(sampler.network, means))
        yield from np.moveaxis(axes * np.sqrt(variances.clip(0))[:, None], 2, 0)
        return
    for draw in draw_front(sampler, _COVARIANCE_DRAWS, stream):
        yield (draw[:, -means.shape[1] :] - means) / np.sqrt(_COVARIANCE_DRAWS)


def is_cheap(network: Network) -> bool:
    """Say whether to sum exactly. One row stands for all, so that the answer doesn't depend on the batch."""
    first_row = network.take(slice(1))
    if network.tilts:
        return _is_within(first_row, _MAX_POSTERIOR_COSTS)
    return _is_within(first_row, _MAX_PRIOR_COSTS)


def _is_within(network: Network, limits: exact.Costs) -> bool:
    costs = exact.costs(network)
    return costs.once <= limits.once and costs.per_row <= limits.per_row


def _draws_first(values: Array, rows: int) -> Array:
    """Rearrange (rows · draws, units) values as (draws, rows, units)."""
    return values.reshape(rows, -1, values.shape[1]).swapaxes(0, 1)


def _controlled_means(network: Network, run: Run) -> Array:
    """Give each row's means of the front layers, with a control variate where there is one.

    A unit is on as often as its conditional probability says, but for luck. So the gap between those two in the second
    layer has a mean of zero, and what it added to the first layer's log-odds can be taken off again.
    """
    means = _by_row(network.front_of(run.probabilities), network.rows)
    if network.lateral is not None or len(network.sizes) == 1:  # The front doesn't depend on the next layer alone.
        return means
    luck = _by_row(run.frequencies[1] - run.probabilities[1], network.rows)
    shifts = matmul(luck, network.untied.weights[0].T.astype(np.float64))
    odds_ratios = np.exp(np.clip(-_CONTROL_FACTOR * shifts, -MAX_LOG_RATIO, MAX_LOG_RATIO))
    return network.layers[0].tilted(means.clip(0, 1), odds_ratios)


def _run_chains(sampler: Sampler, stream: Stream, plan: _Plan) -> tuple[Array, Run]:
    """Return the chains' last state, and their means."""
    state = sampler.start(sampler.network.rows * plan.chains, stream["start"])
    cooling = np.minimum(np.linspace(0, 1.2, plan.burn_in), 1)
    sampler.advance(state, cooling, stream["anneal"])
    run = sampler.sweep(state, plan.averaged, stream["average"], averaged=plan.averaged)
    return state, run


def _by_row(chain_means: Array, rows: int) -> Array:
    """Return the mean over each row's chains."""
    return chain_means.reshape(rows, -1, chain_means.shape[1]).mean(axis=1, dtype=np.float64)


def _sampling_error(chain_means: Array, rows: int) -> Array:
    """Return the squared standard error of each row's means, as a fraction of its posterior variance."""
    chains = len(chain_means) // rows
    means = _by_row(chain_means, rows)
    gaps = chain_means.reshape(rows, chains, -1) - means.astype(np.float32)[:, None]
    squared_error = np.square(gaps, out=gaps).sum(axis=(1, 2), dtype=np.float64) / (chains * (chains - 1))
    variance = (means * (1 - means)).sum(axis=1)
    return squared_error / np.maximum(variance, _MIN_VARIANCE)


def _misses_a_cluster(network: Network, layers: list[Array]) -> Array:
    """Say for each row whether its chains, though they may agree, have all missed a cluster that suits it.

    A posterior's variance is at least that between its clusters, which the centroids give without sampling.
    """
    if network.centroids is None:
        return np.zeros(network.rows, bool)
    hidden_means = _by_row(layers[1], network.rows)
    variance = (hidden_means * (1 - hidden_means)).sum(axis=1)
    centroids = network.split(network.centroids.means)[1].astype(np.float64)
    weights = softmax(network.centroid_log_weights, axis=1)
    between_clusters = weights @ np.square(centroids).sum(axis=1) - np.square(weights @ centroids).sum(axis=1)
    return between_clusters > np.maximum(variance, _MIN_VARIANCE)


def _longer_means(sampler: Sampler, stream: Stream, plan: _Plan, states: Array, means: Array) -> Array:
    """Improve on `means` with twice the chains, run for twice as long.

    `states` are the (rows, chains, words) states at which the chains that gave those means stopped.
    """
    network = sampler.network
    new_state, new_run = _run_chains(sampler, stream["new"], plan)
    early_means = (means + _controlled_means(network, new_run)) / 2
    state = np.hstack([states, new_state.reshape(states.shape)]).reshape(-1, states.shape[2])
    sweeps = plan.burn_in + plan.averaged
    run = sampler.sweep(state, sweeps, stream["longer"], averaged=sweeps)
    late_means = _controlled_means(network, run)
    return (plan.averaged * early_means + sweeps * late_means) / (plan.averaged + sweeps)


def _tempered_means(sampler: Sampler, stream: Stream) -> Array:
    """Return the (rows, units of the front layers) means of one ladder for each row of a small network."""
    state, ladder = _burnt_in(sampler, stream)
    run = sampler.sweep(state, _LADDER_SWEEPS, stream["average"], ladder, averaged=_LADDER_SWEEPS)
    return sampler.network.front_of(run.probabilities)


def _burnt_in(sampler: Sampler, stream: Stream) -> tuple[Array, Array]:
    """Return the state of a few chains for each row after their burn-in, and their ladder.

    They form one ladder in a small network, and are annealed separately in a large one.
    """
    network = sampler.network
    if network.sweep_cost >= _LARGE:
        ladder = PLAIN
    elif network.centroids is None:
        ladder = _LADDER
    else:
        ladder = np.append(_LADDER, 0)  # Only at zero can a chain jump between centroids that are far apart.
    state = sampler.start(network.rows * max(len(ladder), _CHAINS), stream["start"])
    cooling = np.minimum(np.linspace(0, 1.5, _BURN_IN), 1)
    sampler.advance(state, cooling, stream["anneal"])
    if len(ladder) > 1:
        sampler.sweep(state, _BURN_IN, stream["settle"], ladder)
    return state, ladder
