"""Exact inference in a small network, by enumeration.

Layers of one parity don't touch each other, so the states of one parity are listed, and the other layers are summed
over in closed form.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import log2, prod
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import MAX_LOG_RATIO, Network, Phase
from debolt.runtime.arrays import Array, blocks, choose, side_by_side

_MAX_CELLS = 2**21  # The most numbers to hold at once, which is 16 MiB.
_MAX_LISTED = 2**24  # Each row holds a log weight for every listed state, which is then 128 MiB.
_MAX_KEPT_STATES = 2**12  # Training lists the same states at each step, so up to this many are kept.
_PRODUCTS_AN_EXPONENTIAL = 16  # About this many terms of a matrix product cost as much as one exponential.


class Costs(NamedTuple):
    """Roughly how many exponentials an exact sum takes.

    Attributes
    ----------
    once : float
        For the terms that all rows share.
    per_row : float
        For each row's own terms.
    """

    once: float
    per_row: float


def costs(network: Network) -> Costs:
    """Estimate the work of an exact sum. It is infinite if there are too many states to list."""
    listed = _listed_layers(network)
    n_states = _count_states(network, listed)
    if n_states > _MAX_LISTED:
        return Costs(np.inf, np.inf)
    per_state = 0.0
    for layer in network.tilts:
        if layer in listed:
            per_state += 1 + network.sizes[layer] / _PRODUCTS_AN_EXPONENTIAL
        else:
            per_state += network.sizes[layer]
    if network.lateral is not None and len(network.lateral) > 1:
        per_state += network.sizes[network.front] ** 2 / _PRODUCTS_AN_EXPONENTIAL
    return Costs(n_states * sum(network.sizes), n_states * per_state)


def log_partition(network: Network) -> Array:
    """Give each row's log Z."""
    log_totals = []
    for _, log_weights in _row_blocks(network):
        weights = _relative_weights(log_weights)
        log_totals.append(log_weights.max(axis=1) + np.log(weights.sum(axis=1)))
    return np.concatenate(log_totals)


def phase(network: Network) -> Phase:
    """Give every listed state of an untilted network with its probability, and the other layers' means given it."""
    listed = _listed_states(network, _all_codes(network))
    values = []
    for index, layer in enumerate(network.layers):
        if index in listed:
            values.append(listed[index])
        else:
            values.append(layer.means(network.log_odds(index, listed)))
    return Phase(values, values, softmax(_shared_log_weights(network, listed)))


def front_means(network: Network) -> Array:
    """Give the (rows, units) means of the front layers."""
    codes = _all_codes(network)
    block_means = []
    for block, log_weights in _row_blocks(network):
        probabilities = _probabilities(log_weights)
        means = [np.zeros((block.rows, size)) for size in block.sizes[: block.front + 1]]
        for states in blocks(len(codes), _MAX_CELLS // sum(network.sizes)):
            listed = _listed_states(network, codes[states])
            for layer, mean in enumerate(means):
                mean += _expected_values(block, layer, listed, probabilities[:, states])
        block_means.append(np.hstack(means))
    return np.concatenate(block_means)


def front_covariances(network: Network, means: Array) -> Array:
    """Give the (rows, size, size) covariances of the layer that has lateral couplings, given its means."""
    values = _listed_states(network, _all_codes(network))[network.front]
    products = _outer_products(values)
    second_moments = np.concatenate([_probabilities(log_weights) @ products for _, log_weights in _row_blocks(network)])
    return second_moments.reshape(*means.shape, -1) - means[:, :, None] * means[:, None]


def draw(network: Network, count: int, generator: np.random.Generator) -> list[Array]:
    """Give each layer's (rows · count, size) values: `count` independent draws for each row in turn."""
    codes = []
    for _, log_weights in _row_blocks(network):
        weights = _relative_weights(log_weights, np.float32)  # No number of draws could show its rounding.
        codes.append(choose(weights, count, generator).reshape(-1))
    values = _listed_states(network, np.concatenate(codes))
    for index, layer in enumerate(network.layers):
        if index in values:
            continue
        log_odds = network.log_odds(index, values)
        if index in network.tilts:
            log_odds = log_odds + np.repeat(network.tilts[index], count, axis=0)
        values[index] = layer.draw(np.broadcast_to(log_odds, (network.rows * count, layer.size)), generator)
    return [values[index].astype(np.uint8) for index in range(len(network.layers))]


def _count_states(network: Network, layers: range) -> int:
    return prod(network.layers[layer].count for layer in layers)


def _listed_layers(network: Network) -> range:
    """Choose whether to list the even layers or the odd ones."""
    even = range(0, len(network.sizes), 2)
    odd = range(1, len(network.sizes), 2)
    if network.lateral is not None:  # Units that are coupled to each other can't be summed over in closed form.
        return even if network.front in even else odd
    log_cost_of_odd = log2(_count_states(network, odd))
    if 0 in network.tilts and len(odd) > 0:
        # Unless the tilted layer is listed, each row costs more by a factor of about that layer's size.
        log_cost_of_odd += log2(network.sizes[0])
    if log2(_count_states(network, even)) <= log_cost_of_odd:
        return even
    return odd


def _all_codes(network: Network) -> Array:
    return np.arange(_count_states(network, _listed_layers(network)))


def _listed_states(network: Network, codes: Array) -> dict[int, Array]:
    """Give the (codes, size) values of each listed layer, by its index, in the states that have these numbers."""
    values = {}
    for index in _listed_layers(network):
        layer = network.layers[index]
        codes, layer_codes = np.divmod(codes, layer.count)
        if layer.count <= _MAX_KEPT_STATES:
            values[index] = _all_states(layer).take(layer_codes, axis=0)
        else:
            values[index] = layer.listed(layer_codes)
    return values


@lru_cache(maxsize=4)
def _all_states(layer: Layer) -> Array:
    return layer.listed(np.arange(layer.count))


def _relative_weights(log_weights: Array, dtype: type = np.float64) -> Array:
    """Give (rows, states) weights as fractions of each row's largest."""
    weights: Array = np.empty(log_weights.shape, dtype)
    np.subtract(log_weights, log_weights.max(axis=1, keepdims=True), out=weights)
    np.maximum(weights, -MAX_LOG_RATIO, out=weights)  # An exponential that underflows is four times as slow.
    return np.exp(weights, out=weights)


def _probabilities(log_weights: Array) -> Array:
    weights = _relative_weights(log_weights)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _outer_products(values: Array) -> Array:
    """Give each of (states, size) values times itself, as (states, size²)."""
    return (values[:, :, None] * values[:, None]).reshape(len(values), -1)


def _expected_values(network: Network, layer: int, listed: dict[int, Array], probabilities: Array) -> Array:
    """Sum a layer's means over some listed states, which have these (rows, states) probabilities."""
    if layer in listed:
        return probabilities @ listed[layer]
    tilt = network.tilts.get(layer, np.zeros((network.rows, 1)))
    log_odds = np.atleast_2d(network.log_odds(layer, listed)) + tilt[:, None]
    return (probabilities[:, None] @ network.layers[layer].means(log_odds))[:, 0]


def _shared_log_weights(network: Network, listed: dict[int, Array]) -> Array:
    """Give the terms of each listed state's log weight that all rows have in common."""
    total = np.zeros(1)
    for layer, bias in enumerate(network.biases):
        if layer in listed:
            total = total + listed[layer] @ bias
        elif layer not in network.tilts:
            total = total + network.layers[layer].log_sum(network.log_odds(layer, listed))
    if network.lateral is not None and len(network.lateral) == 1:
        coupled = listed[network.front]
        total = total + np.einsum("si,si->s", coupled @ network.lateral[0], coupled) / 2
    return total


def _log_weights(network: Network, listed: dict[int, Array], shared: Array) -> Array:
    """Give the (rows, states) log weights of listed states, by adding each row's own terms to the shared ones."""
    # Most terms are products of a row's coefficients and a state's features, which one matrix product sums.
    coefficients = [np.ones((network.rows, 1))]
    features = [shared[:, None]]
    summed_over = []
    for layer, tilt in network.tilts.items():
        if layer in listed:
            coefficients += [np.minimum(tilt, 0), np.minimum(-tilt, 0)]  # the penalties for being on, and off
            features += [listed[layer], 1 - listed[layer]]
        else:
            log_odds = np.atleast_2d(network.log_odds(layer, listed))
            summed_over.append(network.layers[layer].log_sum(log_odds, tilt[:, None]))
    if network.lateral is not None and len(network.lateral) > 1:
        coefficients.append(network.lateral.reshape(network.rows, -1) / 2)
        features.append(_outer_products(listed[network.front]))
    total = np.hstack(coefficients) @ np.hstack(features).T
    for log_sums in summed_over:
        total += log_sums
    return total


def _row_blocks(network: Network) -> Iterator[tuple[Network, Array]]:
    """Yield blocks of rows that fit in memory, each with the (rows, states) log weights of all the listed states."""
    codes = _all_codes(network)
    cells_a_state = max(sum(network.sizes), 256)  # The floor leaves room for the products of pairs of units.
    code_blocks = [codes[states] for states in blocks(len(codes), _MAX_CELLS // cells_a_state)]
    shared_terms = [_shared_log_weights(network, _listed_states(network, some_codes)) for some_codes in code_blocks]
    for rows in blocks(network.rows, int(_MAX_CELLS // max(costs(network).per_row, 1))):
        block = network.take(rows)
        log_weights = []
        for some_codes, shared in zip(code_blocks, shared_terms, strict=True):
            log_weights.append(_log_weights(block, _listed_states(network, some_codes), shared))
        yield block, side_by_side(log_weights)
