"""Sums over every state of a small network.

Layers of one parity don't touch each other, so one parity is listed and the other summed in closed form.
"""

from collections.abc import Iterator
from math import log2, prod

import numpy as np
from scipy.special import logsumexp, softmax

from debolt.priors.boltzmann.network import Network, Phase
from debolt.runtime.arrays import Array, blocks, choose

_CELLS = 2**21  # The most numbers to hold at once.
_MOST_LISTED = 2**24


def costs(network: Network) -> tuple[float, float]:
    """Roughly how many exponentials a sum takes: once, and for each row."""
    listed, sizes = _listed_layers(network), network.sizes
    if (count := _count(network, listed)) > _MOST_LISTED:
        return np.inf, np.inf
    a_row = sum(1 + sizes[layer] / 16 if layer in listed else sizes[layer] for layer in network.tilts)
    if network.lateral is not None and len(network.lateral) > 1:
        a_row += sizes[network.front] ** 2 / 16
    return count * sum(sizes), count * a_row


def log_partition(network: Network) -> Array:
    """(rows,)."""
    return np.concatenate([logsumexp(weights, axis=1) for _, weights in _weighed_rows(network)])


def phase(network: Network) -> Phase:
    """Every listed state of an untilted network, with the other layers' probabilities."""
    values = _listed_states(network, _all_codes(network))
    layers = [
        values[at] if at in values else layer.means(network.log_odds(at, values))
        for at, layer in enumerate(network.layers)
    ]
    return Phase(layers, layers, softmax(_shared_log_weights(network, values)))


def front_means(network: Network) -> Array:
    """(rows, units of the front layers)."""
    codes, means = _all_codes(network), []
    for part, weights in _weighed_rows(network):
        shares, front = softmax(weights, axis=1), [np.zeros((part.rows, n)) for n in part.sizes[: part.front + 1]]
        for run in blocks(len(codes), _CELLS // sum(network.sizes)):
            values = _listed_states(network, codes[run])
            for at, mean in enumerate(front):
                if at in values:
                    mean += shares[:, run] @ values[at]
                else:
                    log_odds = np.atleast_2d(network.log_odds(at, values)) + part.tilts.get(at, 0 * mean)[:, None]
                    mean += (shares[:, None, run] @ network.layers[at].means(log_odds))[:, 0]
        means.append(np.hstack(front))
    return np.concatenate(means)


def front_covariances(network: Network, means: Array) -> Array:
    """Return the (rows, size, size) covariances of the layer that has lateral couplings, given its means."""
    values = _listed_states(network, _all_codes(network))[network.front]
    products = (values[:, :, None] * values[:, None]).reshape(len(values), -1)
    second = np.concatenate([softmax(weights, axis=1) @ products for _, weights in _weighed_rows(network)])
    return second.reshape(*means.shape, -1) - means[:, :, None] * means[:, None]


def draw(network: Network, count: int, generator: np.random.Generator) -> list[Array]:
    """Each layer's (rows · count, size) bits: `count` independent draws for each row in turn."""
    codes = [choose(softmax(weights, axis=1), count, generator).reshape(-1) for _, weights in _weighed_rows(network)]
    values = _listed_states(network, np.concatenate(codes))
    for at in set(range(len(network.sizes))) - set(values):
        tilt = np.repeat(network.tilts[at], count, axis=0) if at in network.tilts else 0
        log_odds = np.broadcast_to(network.log_odds(at, values) + tilt, (network.rows * count, network.sizes[at]))
        values[at] = network.layers[at].draw(log_odds, generator)
    return [values[at].astype(np.uint8) for at in range(len(network.sizes))]


def _count(network: Network, layers: range) -> int:
    return prod(network.layers[layer].count for layer in layers)


def _listed_layers(network: Network) -> range:
    even, odd = (range(first, len(network.sizes), 2) for first in (0, 1))
    if network.lateral is not None:
        return odd if network.front else even
    # Listing the tilted layer makes each row cheaper by about that layer's size.
    allowance = log2(network.sizes[0]) if 0 in network.tilts and odd else 0
    return even if log2(_count(network, even)) <= log2(_count(network, odd)) + allowance else odd


def _all_codes(network: Network) -> Array:
    return np.arange(_count(network, _listed_layers(network)))


def _listed_states(network: Network, codes: Array) -> dict[int, Array]:
    values = {}
    for at in _listed_layers(network):
        codes, own = np.divmod(codes, network.layers[at].count)
        values[at] = network.layers[at].listed(own)
    return values


def _shared_log_weights(network: Network, values: dict[int, Array]) -> Array:
    """(states,): the terms that all rows have in common."""
    total = np.zeros(1)
    for at, bias in enumerate(network.biases):
        if at in values:
            total = total + values[at] @ bias
        elif at not in network.tilts:
            total = total + network.layers[at].log_sum(network.log_odds(at, values))
    if network.lateral is not None and len(network.lateral) == 1:
        total = total + np.einsum("si,si->s", values[network.front] @ network.lateral[0], values[network.front]) / 2
    return total


def _log_weights(network: Network, values: dict[int, Array], shared: Array) -> Array:
    """(rows, states)."""
    total, lateral = shared[None], network.lateral
    for at, tilt in network.tilts.items():
        if at in values:
            total = total + np.minimum(np.hstack([tilt, -tilt]), 0) @ np.hstack([values[at], 1 - values[at]]).T
        else:
            total = total + network.layers[at].log_sum(np.atleast_2d(network.log_odds(at, values)), tilt[:, None])
    if lateral is not None and len(lateral) > 1:
        own = values[network.front]
        total = total + lateral.reshape(len(lateral), -1) @ (own[:, :, None] * own[:, None]).reshape(len(own), -1).T / 2
    return total


def _weighed_rows(network: Network) -> Iterator[tuple[Network, Array]]:
    """Blocks of rows, each with the log weight of every listed state."""
    codes = _all_codes(network)
    runs = blocks(len(codes), _CELLS // max(sum(network.sizes), 256))
    shared = [_shared_log_weights(network, _listed_states(network, codes[run])) for run in runs]
    for rows in blocks(network.rows, int(_CELLS // max(costs(network)[1], 1))):
        part = network.take(rows)
        pieces = [
            _log_weights(part, _listed_states(network, codes[run]), common)
            for run, common in zip(runs, shared, strict=True)
        ]
        yield part, np.hstack(pieces)
