"""Chains of a network, run by the Numba kernels on the thread pool, or by PyTorch on a device."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks
from debolt.priors.boltzmann.backends import kernels
from debolt.priors.boltzmann.backends.simd import WIDTH
from debolt.priors.boltzmann.network import CERTAIN, Network
from debolt.randomness import Stream

PLAIN = np.ones(1)  # the ladder of chains that aren't tempered

_BLOCK_CHAINS = 64
_SWEEP_OVERHEAD = 4_000  # A sweep's fixed cost, in couplings.
_WORTH_A_THREAD = 20_000_000


def sweep_cost(network: Network) -> int:
    """In couplings. A core does about 10¹¹ of these a second."""
    return network.couplings + _SWEEP_OVERHEAD * word_count(network.sizes)


def word_count(sizes: tuple[int, ...]) -> int:
    """The length of one chain's state."""
    return sum(-(-size // WIDTH) for size in sizes)


def acceptance(accepted: Array, sweeps: int) -> Array:
    """Each pair of replicas' mean chance of a swap, from their sums. Even and odd pairs take turns."""
    return accepted[:-1] / np.maximum((sweeps + np.arange(len(accepted) - 1) % 2) // 2, 1)


@dataclass(frozen=True)
class Run:
    """What `Sampler.advance` saw.

    probabilities: each layer's (groups, size) mean of P(unit | the rest) in the coldest chains.
    log_weights: (chains,), from following the schedule.
    acceptance: (replicas − 1,), each pair's mean chance of a swap.
    """

    probabilities: list[Array]
    log_weights: Array
    acceptance: Array


class Sampler:
    """A state is (chains, words) of packed bits. The chains are shared out evenly, in order, among the rows."""

    def __init__(self, network: Network) -> None:
        self.network = network
        starts = list(accumulate((word_count((size,)) for size in network.sizes), initial=0))
        self._starts = np.array(starts)
        self._places = [slice(at * WIDTH, at * WIDTH + size) for at, size in zip(starts, network.sizes, strict=False)]

    def pack(self, layers: list[Array]) -> Array:
        bits = self._padded(layers, fill=0, dtype=np.bool_)
        return np.packbits(bits, axis=1, bitorder="little").view(np.int64)

    def unpack(self, state: Array) -> list[Array]:
        bits = np.unpackbits(np.ascontiguousarray(state).view(np.uint8), axis=1, bitorder="little")
        return self._layers(bits)

    def start(self, chains: int, stream: Stream) -> Array:
        """Exact draws at inverse temperature zero."""
        state = np.zeros((chains, self._starts[-1]), np.int64)
        self.advance(state, np.zeros(2), stream)
        return state

    def sweep(
        self,
        state: Array,
        sweeps: int,
        stream: Stream,
        ladder: Array = PLAIN,
        averaged: int = 0,
        odd_first: bool = False,
    ) -> Run:
        """Gibbs sweeps in place. With a ladder, chains come in groups of its length, coldest first."""
        return self.advance(state, np.ones(sweeps + 1), stream, ladder, averaged, odd_first)

    def advance(
        self,
        state: Array,
        schedule: Array,
        stream: Stream,
        ladder: Array = PLAIN,
        averaged: int = 0,
        odd_first: bool = False,
    ) -> Run:
        """Move chains that stand at schedule[0] through the other inverse temperatures, a sweep at each."""
        if self.network.device is None:
            sums, work, accepted = self._advance_here(state, schedule, stream, ladder, averaged, odd_first)
        else:
            bits = np.hstack(self.unpack(state))
            bits, joined, work, accepted = self._torch.advance(bits, schedule, stream, ladder, averaged, odd_first)
            state[:], sums = self.pack(self.network.split(bits)), self.network.split(joined)
        probabilities = [layer / averaged for layer in sums] if averaged > 1 else sums
        return Run(probabilities, work, acceptance(accepted, len(schedule) - 1))

    @cached_property
    def _torch(self) -> Any:
        from debolt.priors.boltzmann.pytorch.sweeps import Sweeps

        return Sweeps.of(self.network)

    def _advance_here(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> tuple[list[Array], Array, Array]:
        chains, replicas = len(state), len(ladder)
        groups = chains // replicas
        keys, schedule = stream.keys(chains), np.ascontiguousarray(schedule)
        layout = self._plain_layout if replicas == 1 and (schedule == 1).all() else self._tempered_layout
        rows = np.arange(chains) // (chains // self.network.rows)
        sums = np.zeros((groups, self._starts[-1] * WIDTH if averaged else 0), np.float32)
        work, accepted = np.zeros(chains), np.zeros((groups, replicas))

        def run_block(part: slice) -> None:
            own = slice(part.start * replicas, part.stop * replicas)
            outputs = sums[part], work[own], accepted[part]
            kernels.advance(layout, state[own], rows[own], keys[own], ladder, schedule, averaged, odd_first, *outputs)

        parts = blocks(groups, min(_BLOCK_CHAINS // replicas, -(-groups // parallel.thread_count())))
        if chains * len(schedule) * sweep_cost(self.network) < _WORTH_A_THREAD:
            run_block(slice(0, groups))
        else:
            parallel.run(run_block, parts)
        return self._layers(sums), work, accepted.mean(axis=0)

    def _layers(self, padded: Array) -> list[Array]:
        return [padded[:, place] for place in self._places]

    def _padded(self, layers: list[Array], fill: float, dtype: type = np.float32) -> Array:
        rows = max(len(layer) if layer.ndim == 2 else 1 for layer in layers)
        padded: Array = np.full((rows, self._starts[-1] * WIDTH), fill, dtype)
        for target, layer in zip(self._layers(padded), layers, strict=True):
            target[:] = layer
        return padded

    @cached_property
    def _tempered_layout(self) -> kernels.Layout:
        centroids = self.network.centroids
        if centroids is None:
            return self._plain_layout
        if not centroids.layouts:
            log_odds = self._padded(self.network.split(centroids.log_odds), 0)
            tile = kernels.aligned_zeros((log_odds.shape[1] + 1) * WIDTH).reshape(-1, WIDTH)
            tile[:-1, : len(log_odds)], tile[-1] = log_odds.T, -CERTAIN
            tile[-1, : len(log_odds)] = centroids.log_scales
            centroids.layouts.update(centroids=log_odds, centroid_tile=tile.reshape(-1))
        log_shares = self.network.centroid_log_shares()
        shares = np.zeros((len(log_shares), WIDTH), np.float32)
        shares[:, : log_shares.shape[1]] = np.exp(np.maximum(log_shares - log_shares.max(axis=1, keepdims=True), -60))
        return self._plain_layout._replace(centroid_shares=shares, **centroids.layouts)

    @cached_property
    def _plain_layout(self) -> kernels.Layout:
        network = self.network
        base = list(network.base if network.centroids is None else map(np.zeros_like, network.biases))
        slope = [bias - start for bias, start in zip(network.biases, base, strict=True)]
        if network.tilt is not None:
            base[0] = np.add(base[0], network.tilt, dtype=np.float32)
        lateral = nothing = np.zeros((0, 0), np.float32)
        if network.lateral is not None:
            slope[0] = slope[0] + np.diagonal(network.lateral, axis1=1, axis2=2) / 2  # s² = s
            lateral = _lateral_tiles(network.lateral)
        key = len(network.weights)  # A clamped network shares the cache, and lacks the first matrix.
        if key not in network.layouts:
            network.layouts[key] = _weight_tiles(network.weights)
        links, tiles = network.layouts[key]
        odds = self._padded(base, -CERTAIN), self._padded(slope, 0)
        return kernels.Layout(self._starts, links, tiles, lateral, *odds, nothing, nothing.reshape(-1), nothing)


def _weight_tiles(weights: tuple[Array, ...]) -> tuple[Array, Array]:
    """Each matrix is laid out twice, once for either direction."""
    links, size = [], 0
    for lower, matrix in enumerate(weights):
        for source, target, shape in ((lower, lower + 1, matrix.shape), (lower + 1, lower, matrix.shape[::-1])):
            links.append((source, target, size, shape[0]))
            size += shape[0] * word_count(shape[1:]) * WIDTH
    tiles = kernels.aligned_zeros(size)
    for source, target, offset, _ in links:
        kernels.pack(np.ascontiguousarray(weights[min(source, target)], np.float32), source > target, tiles[offset:])
    return np.array(links, np.int64).reshape(-1, 4), tiles


def _lateral_tiles(lateral: Array) -> Array:
    rows, size, _ = lateral.shape
    words = word_count((size,))
    tiles = kernels.aligned_zeros(rows * words * size * WIDTH).reshape(rows, words, size, WIDTH)
    for word in range(words):
        columns = lateral[:, :, word * WIDTH : (word + 1) * WIDTH]
        tiles[:, word, :, : columns.shape[2]] = columns
    units = np.arange(size)
    tiles[:, units // WIDTH, units, units % WIDTH] = 0
    return tiles.reshape(rows, -1)
