"""The sampler for the processor: it lays a network out for the Numba kernels, and runs them on the thread pool."""

from functools import cached_property, lru_cache
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from debolt.priors.boltzmann.backends import kernels
from debolt.priors.boltzmann.backends.base import Sampler, Totals
from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import CERTAIN, MAX_LOG_RATIO, Network, word_count
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import WIDTH
from debolt.runtime.randomness import Stream
from debolt.runtime.simd import aligned_zeros

_BLOCK_CHAINS = 64  # More chains in a block share each fetch of a tile, but their fields crowd the cache.
_MIN_THREADED_COST = 20_000_000  # About 0.2 ms of sweeps. Less isn't worth handing to threads.

# Rounding the weights to 16 bits
_MIN_ROUNDED = 2**16  # Fewer weights than this stay in the nearest caches as they are.
_MAX_QUANTUM = 2.0**-9  # No weight then moves by more than 0.001.
_MIN_RUN_LENGTH = 16  # Shorter runs would allow finer rounding, but each is widened to floats at a cost.
_MAX_SHORT_SUM = 32_000  # An int16 holds 32,767, which leaves room for the rounding.


class _WeightTiles(NamedTuple):
    """The fields of `kernels.Layout` that depend on the weights alone, and so can serve every tilt of a machine."""

    links: Array
    tiles: Array
    short_tiles: Array
    quantum: float
    run_length: int


class CompiledSampler(Sampler):
    """A sampler whose sweeps are `kernels.advance`. Its results don't depend on the number of threads."""

    def __init__(self, network: Network, tiles: _WeightTiles | None = None) -> None:
        super().__init__(network)
        if tiles is None:
            tiles = _weight_tiles(network)
        self._tiles = tiles

    def of(self, network: Network) -> Self:
        """Make a sampler of another network, with the same tiles if it has the same weights."""
        if network.weights is self.network.weights:
            return type(self)(network, self._tiles)
        return type(self)(network)

    def put(self, array: Array) -> Array:
        """Give the array itself, since the kernels work on the host."""
        return array

    def normal(self, chains: int, count: int, stream: Stream) -> Array:
        """Draw (chains, count) standard normal variates, with the kernels' vectorised generator."""
        padded = np.empty((chains, word_count((count,)) * WIDTH), np.float32)
        kernels.fill_normal(stream.keys(chains), padded)
        return padded[:, :count]

    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> Totals:
        n_chains = len(state)
        n_replicas = len(ladder)
        n_ladders = n_chains // n_replicas
        is_tempered = n_replicas > 1 or (schedule != 1).any()
        layout = self._plain_layout
        if is_tempered and self.network.centroids is not None:
            layout = self._layout_with_centroids
        keys = stream.keys(n_chains)
        rows = np.arange(n_chains) // (n_chains // self.network.rows)

        n_averaged_units = self._n_words * WIDTH if averaged else 0
        probabilities = np.zeros((n_ladders, n_averaged_units), np.float32)
        frequencies = np.zeros((n_ladders, n_averaged_units if averaged > 1 else 0), np.float32)
        log_weights = np.zeros(n_chains)
        acceptance = np.zeros((n_ladders, n_replicas))

        def run_block(ladders: slice) -> None:
            chains = slice(ladders.start * n_replicas, ladders.stop * n_replicas)
            inputs = (state[chains], rows[chains], keys[chains])
            outputs = (probabilities[ladders], frequencies[ladders], log_weights[chains], acceptance[ladders])
            kernels.advance(layout, *inputs, ladder, schedule, averaged, odd_first, *outputs)

        if n_chains * len(schedule) * self.network.sweep_cost < _MIN_THREADED_COST:
            run_block(slice(0, n_ladders))
        else:
            ladders_a_block = min(_BLOCK_CHAINS // n_replicas, ceil(n_ladders / parallel.thread_count()))
            parallel.run(run_block, blocks(n_ladders, ladders_a_block))
        return Totals(self._layers(probabilities), self._layers(frequencies), log_weights, acceptance.mean(axis=0))

    @cached_property
    def _plain_layout(self) -> kernels.Layout:
        """The layout without centroids, which have no effect at inverse temperature 1."""
        network = self.network
        base = network.hot_log_odds
        slope = [bias - log_odds for bias, log_odds in zip(network.biases, base, strict=True)]
        for layer, tilt in network.tilts.items():
            base[layer] = np.add(base[layer], tilt, dtype=np.float32)

        empty = np.zeros((0, 0), np.float32)
        lateral = empty
        if network.lateral is not None:
            # Since s² = s, the diagonal of J acts as a bias.
            slope[network.front] = slope[network.front] + np.diagonal(network.lateral, axis1=1, axis2=2) / 2
            lateral = _lateral_tiles(network.lateral)
        ties = network.ties
        if ties is None:
            ties = (np.zeros(0, np.int32), np.zeros(0, np.float32))
        potts_masks, first_categories = _potts_layout(network.layers[0], self._n_words)
        return kernels.Layout(
            starts=self._first_words,
            potts_masks=potts_masks,
            first_categories=first_categories,
            coupled=network.front,
            tied_rows=ties[0],
            tied_factors=ties[1],
            lateral=lateral,
            base=self._padded(base, -CERTAIN),  # The padding is never on.
            slope=self._padded(slope, 0),
            centroids=empty,
            centroid_tile=empty.reshape(-1),
            centroid_weights=empty,
            **self._tiles._asdict(),
        )

    @cached_property
    def _layout_with_centroids(self) -> kernels.Layout:
        log_odds = self._padded(self.network.centroid_log_odds, 0)
        n_centroids, n_units = log_odds.shape
        tile = aligned_zeros((n_units + 1) * WIDTH).reshape(-1, WIDTH)
        tile[:-1, :n_centroids] = log_odds.T
        tile[-1, :n_centroids] = self.network.centroid_log_scales
        tile[-1, n_centroids:] = -CERTAIN

        log_weights = self.network.centroid_log_weights
        log_ratios = log_weights - log_weights.max(axis=1, keepdims=True)
        weights = np.zeros((len(log_weights), WIDTH), np.float32)
        weights[:, :n_centroids] = np.exp(np.maximum(log_ratios, -MAX_LOG_RATIO))
        return self._plain_layout._replace(centroids=log_odds, centroid_tile=tile.reshape(-1), centroid_weights=weights)


def rounding_for(network: Network) -> tuple[float, int]:
    """Give the power of two that the weights are rounded to, and how many of them always sum in 16 bits.

    Both are zero if they aren't rounded. Sums of rounded weights are exact, so the distribution that is sampled is
    that of a machine whose weights are within 0.001 of these.
    """
    if network.couplings < _MIN_ROUNDED or network.lateral is not None or network.ties:
        return 0.0, 0
    squared_norms = []
    for matrix in network.weights:
        squared_norms.append(np.einsum("ij,ij->i", matrix, matrix).max())
        squared_norms.append(np.einsum("ij,ij->j", matrix, matrix).max())
    norm = np.sqrt(max(squared_norms)) + 1e-6  # By Cauchy-Schwarz, no n weights of a unit sum to over √n times this.
    quantum = 2.0 ** np.ceil(np.log2(norm * np.sqrt(_MIN_RUN_LENGTH) / _MAX_SHORT_SUM))
    if quantum <= _MAX_QUANTUM:
        return quantum, int((_MAX_SHORT_SUM * quantum / norm) ** 2)
    return 0.0, 0


def _weight_tiles(network: Network) -> _WeightTiles:
    """Lay each matrix out twice, once for either direction, in float32 or rounded to int16."""
    links = []
    size = 0
    for lower, matrix in enumerate(network.weights):
        n_lower, n_upper = matrix.shape
        links.append((lower, lower + 1, size, n_lower))
        size += n_lower * word_count((n_upper,)) * WIDTH
        links.append((lower + 1, lower, size, n_upper))
        size += n_upper * word_count((n_lower,)) * WIDTH

    quantum, run_length = rounding_for(network)
    scale = np.float32(0)
    if run_length:
        scale = np.float32(1 / quantum)
        tiles = aligned_zeros(0)
        short_tiles = destination = aligned_zeros(size // 2).view(np.int16)
    else:
        tiles = destination = aligned_zeros(size)
        short_tiles = aligned_zeros(0).view(np.int16)
    offsets = [offset for _, _, offset, _ in links]
    for matrix, upward, downward in zip(network.weights, offsets[::2], offsets[1::2], strict=True):
        kernels.pack(np.ascontiguousarray(matrix, np.float32), scale, destination[upward:], destination[downward:])
    return _WeightTiles(np.array(links, np.int64).reshape(-1, 4), tiles, short_tiles, float(quantum), run_length)


@lru_cache(maxsize=16)  # Every step of training asks for the same few.
def _potts_layout(layer: Layer, n_words: int) -> tuple[Array, Array]:
    """Give a `kernels.Layout`'s `potts_masks` and `first_categories`, for a network with this first layer."""
    units = np.arange(n_words * WIDTH)
    is_category = (layer.bits <= units) & (units < layer.size)
    firsts = units.copy()
    firsts[is_category] = np.repeat(layer.edges[:-1], layer.groups)
    lasts = units.copy()
    lasts[is_category] = np.repeat(layer.edges[1:] - 1, layer.groups)

    masks = [is_category, is_category & (units == firsts)]
    n_doublings = (max(layer.groups, default=1) - 1).bit_length()
    masks += [units + 2**doubling <= lasts for doubling in range(n_doublings)]
    potts_masks = np.packbits(masks, axis=1, bitorder="little").view(np.int64)
    n_potts_units = word_count((layer.size,)) * WIDTH if layer.groups else 0
    return potts_masks, firsts[:n_potts_units].astype(np.uint32)


def _lateral_tiles(lateral: Array) -> Array:
    """Lay each row's lateral couplings out as `kernels.pack` would, with a zero diagonal."""
    rows, size, _ = lateral.shape
    words = word_count((size,))
    tiles = aligned_zeros(rows * words * size * WIDTH).reshape(rows, words, size, WIDTH)
    for word in range(words):
        columns = lateral[:, :, word * WIDTH : (word + 1) * WIDTH]
        tiles[:, word, :, : columns.shape[2]] = columns
    units = np.arange(size)
    tiles[:, units // WIDTH, units, units % WIDTH] = 0
    return tiles.reshape(rows, -1)
