"""Questions put to a network: summed exactly where that is cheap, and sampled with tempering elsewhere."""

import numpy as np

from debolt.arrays import Array
from debolt.priors.base import Estimate
from debolt.priors.boltzmann.backends.base import PLAIN, Sampler
from debolt.priors.boltzmann.network import Network
from debolt.priors.boltzmann.sampling import annealing, exact
from debolt.randomness import Stream

_LADDER = np.array([1.0, 0.88, 0.72, 0.5])
_LARGE = 150_000  # From this sweep cost on, four replicas are too far apart to swap.
_CHAINS = 4
_BURN_IN = 60
_SHORT_BURN_IN, _SWEEPS, _PILOT_ROWS = 28, 100, 48
_SAMPLING_ERROR = 0.035  # As `_QUICK_ERROR`. It costs about half that share in wrong bits.
_QUICK_ROWS = 256  # With fewer, chains could all agree by luck.
_QUICK_BURN_IN, _QUICK_SWEEPS = 64, 32
_QUICK_ERROR = 0.02  # The share that sampling may add to the squared error of the means.


def log_partition(sampler: Sampler, stream: Stream, effort: float) -> Estimate:
    network = sampler.network
    once, a_row = exact.costs(network)
    if once <= max(1.2e9 * effort, 1e7) and a_row <= max(3e5 * effort, 1e4, 1e8 * effort / network.rows):
        return Estimate.exactly(exact.log_partition(network))
    return annealing.log_partition(sampler, stream, effort)


def front_means(sampler: Sampler, stream: Stream) -> Array:
    """(rows, units of the front layers)."""
    network = sampler.network
    if is_cheap(network):
        return exact.front_means(network)
    if network.rows >= _QUICK_ROWS and network.sweep_cost >= _LARGE:
        return _means_of_few_chains(sampler, stream)
    if network.rows >= _QUICK_ROWS and (quick := _quick_means(sampler, stream["quick"])) is not None:
        return quick
    state, ladder = _burnt_in(sampler, stream)
    sweeps = 240 if len(ladder) > 1 else 60
    means = network.front_of(sampler.sweep(state, sweeps, stream["average"], ladder, averaged=sweeps).probabilities)
    return means.reshape(network.rows, -1, means.shape[1]).mean(axis=1)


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


def is_cheap(network: Network) -> bool:
    once, a_row = exact.costs(network)
    return once <= (2e7 if network.tilts else 1e8) and a_row <= 2e4


def _quick_means(sampler: Sampler, stream: Stream) -> Array | None:
    """From four short chains a row, if they agree. They do where the evidence leaves each row one explanation."""
    network, chains = sampler.network, _CHAINS
    state = sampler.start(network.rows * chains, stream["start"])
    schedule = np.concatenate([np.minimum(np.linspace(0, 1.5, _QUICK_BURN_IN), 1), np.ones(_QUICK_SWEEPS)])
    run = sampler.advance(state, schedule, stream, averaged=_QUICK_SWEEPS)
    each = network.front_of(run.probabilities).reshape(network.rows, chains, -1)
    means = each.mean(axis=1)
    error = np.square(each - means[:, None]).sum() / (chains * (chains - 1))
    return means if error <= _QUICK_ERROR * (means * (1 - means)).sum() else None


def _means_of_few_chains(sampler: Sampler, stream: Stream) -> Array:
    """From one chain a row, and more only if a second one, on a few of the rows, shows that they are needed."""

    def means(own: Sampler, chain: int) -> Array:
        state = own.start(own.network.rows, stream["start"][chain])
        own.advance(state, np.minimum(np.linspace(0, 1.2, _SHORT_BURN_IN), 1), stream["anneal"][chain])
        return own.network.front_of(own.sweep(state, _SWEEPS, stream[chain], averaged=_SWEEPS).probabilities)

    few = slice(0, None, sampler.network.rows // _PILOT_ROWS)
    first, second = means(sampler, 0), means(sampler.of(sampler.network.take(few)), _CHAINS)
    both = (first[few] + second) / 2
    share = np.square(first[few] - second).sum() / 2 / (np.sum(both * (1 - both)) + 1e-9)
    more = range(1, int(min(np.ceil(share / _SAMPLING_ERROR), _CHAINS)))
    return sum((means(sampler, chain) for chain in more), first) / (1 + len(more))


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
