"""Chains run by the Numba kernels, on the thread pool."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from debolt.priors.boltzmann.backends import kernels
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.network import CERTAIN, Network, word_count
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import WIDTH
from debolt.runtime.randomness import Stream
from debolt.runtime.simd import aligned_zeros

_BLOCK_CHAINS = 64
_WORTH_A_THREAD = 20_000_000
_FEWEST_ROUNDED = 2**16  # Fewer weights than this stay in the nearest caches as they are.
_COARSEST = 2.0**-9
_SHORTEST_RUN = 16


class CompiledSampler(Sampler):
    def __init__(self, network: Network, tiles: tuple[Any, ...] | None = None) -> None:
        super().__init__(network)
        self._tiles = tiles or _weight_tiles(network)

    def of(self, network: Network) -> Self:
        return type(self)(network, self._tiles if network.weights is self.network.weights else None)

    def put(self, array: Array) -> Any:
        return array

    def normal(self, chains: int, count: int, stream: Stream) -> Array:
        kernels.fill_normal(stream.keys(chains), rows := np.empty((chains, word_count((count,)) * WIDTH), np.float32))
        return rows[:, :count]

    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> tuple[list[Any], Array, Array]:
        chains, replicas = len(state), len(ladder)
        groups, keys = chains // replicas, stream.keys(chains)
        layout = self._plain_layout if replicas == 1 and (schedule == 1).all() else self._tempered_layout
        rows = np.arange(chains) // (chains // self.network.rows)
        sums = np.zeros((groups, self._starts[-1] * WIDTH if averaged else 0), np.float32)
        work, accepted = np.zeros(chains), np.zeros((groups, replicas))

        def run_block(part: slice) -> None:
            own = slice(part.start * replicas, part.stop * replicas)
            outputs = sums[part], work[own], accepted[part]
            kernels.advance(layout, state[own], rows[own], keys[own], ladder, schedule, averaged, odd_first, *outputs)

        if chains * len(schedule) * self.network.sweep_cost < _WORTH_A_THREAD:
            run_block(slice(0, groups))
        else:
            parallel.run(
                run_block, blocks(groups, min(_BLOCK_CHAINS // replicas, -(-groups // parallel.thread_count())))
            )
        return self._layers(sums), work, accepted.mean(axis=0)

    @cached_property
    def _tempered_layout(self) -> kernels.Layout:
        if self.network.centroids is None:
            return self._plain_layout
        log_odds = self._padded(self.network.centroid_log_odds, 0)
        tile = aligned_zeros((log_odds.shape[1] + 1) * WIDTH).reshape(-1, WIDTH)
        tile[:-1, : len(log_odds)], tile[-1] = log_odds.T, -CERTAIN
        tile[-1, : len(log_odds)] = self.network.centroid_log_scales
        logs = self.network.centroid_log_weights
        weights = np.zeros((len(logs), WIDTH), np.float32)
        weights[:, : logs.shape[1]] = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -60))
        return self._plain_layout._replace(centroids=log_odds, centroid_tile=tile.reshape(-1), centroid_weights=weights)

    @cached_property
    def _plain_layout(self) -> kernels.Layout:
        network = self.network
        base = network.hot_log_odds
        slope = [bias - start for bias, start in zip(network.biases, base, strict=True)]
        for layer, tilt in network.tilts.items():
            base[layer] = np.add(base[layer], tilt, dtype=np.float32)
        lateral = nothing = np.zeros((0, 0), np.float32)
        if network.lateral is not None:
            slope[network.front] = slope[network.front] + np.diagonal(network.lateral, axis1=1, axis2=2) / 2  # s² = s
            lateral = _lateral_tiles(network.lateral)
        odds = self._padded(base, -CERTAIN), self._padded(slope, 0)
        units: tuple[Any, ...] = self._starts, network.layers[0].edges.astype(np.uint64), network.front
        units += network.ties or (np.zeros(0, np.int32), np.zeros(0, np.float32))
        return kernels.Layout._make((*units, *self._tiles, lateral, *odds, nothing, nothing.reshape(-1), nothing))


def rounding_for(network: Network) -> tuple[float, int]:
    """The power of two that its weights are rounded to, and how many of them always sum in 16 bits. Zeros if none.

    Sums of rounded weights are exact, so the law sampled is that of a machine whose weights are within 0.001 of these.
    """
    if network.couplings < _FEWEST_ROUNDED or network.lateral is not None or network.ties:
        return 0.0, 0
    squares = [np.einsum(f"ij,ij->{side}", own, own).max() for own in network.weights for side in "ij"]
    length = np.sqrt(max(squares)) + 1e-6  # No n weights of a unit sum to over √n times this.
    quantum = 2.0 ** np.ceil(np.log2(length * np.sqrt(_SHORTEST_RUN) / 32_000))
    return (quantum, int((32_000 * quantum / length) ** 2)) if quantum <= _COARSEST else (0.0, 0)


def _weight_tiles(network: Network) -> tuple[Any, ...]:
    """Each matrix is laid out twice, once for either direction."""
    links, size, (quantum, run) = [], 0, rounding_for(network)
    for lower, matrix in enumerate(network.weights):
        for source, target, shape in ((lower, lower + 1, matrix.shape), (lower + 1, lower, matrix.shape[::-1])):
            links.append((source, target, size, shape[0]))
            size += shape[0] * word_count(shape[1:]) * WIDTH
    tiles, shorts = aligned_zeros(0 if run else size), aligned_zeros(size // 2 if run else 0).view(np.int16)
    weights = [np.ascontiguousarray(own, np.float32) for own in network.weights]
    weights = [np.rint(own / np.float32(quantum)).astype(np.int16) for own in weights] if run else weights
    for source, target, offset, _ in links:
        kernels.pack(weights[min(source, target)], source > target, (shorts if run else tiles)[offset:])
    return np.array(links, np.int64).reshape(-1, 4), tiles, shorts, float(quantum), run


def _lateral_tiles(lateral: Array) -> Array:
    rows, size, _ = lateral.shape
    words = word_count((size,))
    tiles = aligned_zeros(rows * words * size * WIDTH).reshape(rows, words, size, WIDTH)
    for word in range(words):
        columns = lateral[:, :, word * WIDTH : (word + 1) * WIDTH]
        tiles[:, word, :, : columns.shape[2]] = columns
    units = np.arange(size)
    tiles[:, units // WIDTH, units, units % WIDTH] = 0
    return tiles.reshape(rows, -1)
