"""Sums over every state of a small network.

Layers of one parity don't touch each other, so one parity is listed and the other summed in closed form.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logsumexp, softmax

from debolt.arrays import Array, blocks, choose
from debolt.priors.boltzmann.network import Network, Phase, log_sum_of_units

_CELLS = 2**21  # The most numbers to hold at once.
_MOST_LISTED = 24


def costs(network: Network) -> tuple[float, float]:
    """Roughly how many exponentials a sum takes: once, and for each row."""
    listed = _listed_layers(network)
    bits = sum(network.sizes[layer] for layer in listed)
    if bits > _MOST_LISTED:
        return np.inf, np.inf
    a_row = 1 + bits / 16 if 0 in listed else network.sizes[0]
    if network.lateral is not None and len(network.lateral) > 1:
        a_row += bits**2 / 16
    return 2**bits * sum(network.sizes), 0 if network.tilt is None else 2**bits * a_row


def log_partition(network: Network) -> Array:
    """(rows,)."""
    return np.concatenate([logsumexp(weights, axis=1) for _, weights in _weighed_rows(network)])


def phase(network: Network) -> Phase:
    """Every listed state of an untilted network, with the other layers' probabilities."""
    values = _listed_states(network, _all_codes(network))
    shares = softmax(_log_weights(network, values, _shared_log_weights(network, values))[0])
    layers = [
        values[layer] if layer in values else expit(network.log_odds(layer, values))
        for layer in range(len(network.sizes))
    ]
    return Phase(layers, layers, shares)


def first_layer_means(network: Network) -> Array:
    """(rows, first layer)."""
    codes, means = _all_codes(network), []
    for part, weights in _weighed_rows(network):
        shares, mean = softmax(weights, axis=1), np.zeros((part.rows, part.sizes[0]))
        tilt = np.zeros_like(mean) if part.tilt is None else part.tilt
        for run in blocks(len(codes), _CELLS // sum(network.sizes)):
            values = _listed_states(network, codes[run])
            if 0 in values:
                mean += shares[:, run] @ values[0]
            else:
                log_odds = np.atleast_2d(network.log_odds(0, values))
                mean += (shares[:, None, run] @ expit(log_odds + tilt[:, None]))[:, 0]
        means.append(mean)
    return np.concatenate(means)


def draw(network: Network, count: int, generator: np.random.Generator) -> list[Array]:
    """Each layer's (rows · count, size) bits: `count` independent draws for each row in turn."""
    codes = [choose(softmax(weights, axis=1), count, generator).reshape(-1) for _, weights in _weighed_rows(network)]
    values = _listed_states(network, np.concatenate(codes))
    for layer in set(range(len(network.sizes))) - set(values):
        log_odds = network.log_odds(layer, values)
        if layer == 0 and network.tilt is not None:
            log_odds = log_odds + np.repeat(network.tilt, count, axis=0)
        values[layer] = log_odds > generator.logistic(size=(network.rows * count, network.sizes[layer]))
    return [values[layer].astype(np.uint8) for layer in range(len(network.sizes))]


def _listed_layers(network: Network) -> range:
    even, odd = sum(network.sizes[0::2]), sum(network.sizes[1::2])
    # Listing the tilted layer makes each row cheaper by about that layer's size.
    allowance = np.log2(network.sizes[0]) if network.tilt is not None and odd else 0
    return range(0 if network.lateral is not None or even <= odd + allowance else 1, len(network.sizes), 2)


def _all_codes(network: Network) -> Array:
    return np.arange(2 ** sum(network.sizes[layer] for layer in _listed_layers(network)), dtype=np.uint32)


def _listed_states(network: Network, codes: Array) -> dict[int, Array]:
    bits = np.unpackbits(codes.astype("<u4").view(np.uint8).reshape(-1, 4), axis=1, bitorder="little")
    values, used = {}, 0
    for layer in _listed_layers(network):
        values[layer] = bits[:, used : used + network.sizes[layer]].astype(np.float64)
        used += network.sizes[layer]
    return values


def _shared_log_weights(network: Network, values: dict[int, Array]) -> Array:
    """(states,): the terms that all rows have in common."""
    total = np.zeros(1)
    for layer, bias in enumerate(network.biases):
        if layer in values:
            total = total + values[layer] @ bias
        elif layer > 0 or network.tilt is None:
            total = total + log_sum_of_units(network.log_odds(layer, values), None)
    if network.lateral is not None and len(network.lateral) == 1:
        total = total + np.einsum("si,si->s", values[0] @ network.lateral[0], values[0]) / 2
    return total


def _log_weights(network: Network, values: dict[int, Array], shared: Array) -> Array:
    """(rows, states)."""
    tilt, lateral = network.tilt, network.lateral
    if tilt is None:
        return shared[None]
    if 0 not in values:
        return shared + log_sum_of_units(np.atleast_2d(network.log_odds(0, values)), tilt[:, None])
    first = values[0]
    total = np.minimum(np.hstack([tilt, -tilt]), 0) @ np.hstack([first, 1 - first]).T
    if lateral is not None and len(lateral) > 1:
        total += lateral.reshape(len(tilt), -1) @ (first[:, :, None] * first[:, None]).reshape(len(first), -1).T / 2
    return total + shared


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
