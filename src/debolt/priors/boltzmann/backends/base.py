"""Chains of a network. A back end supplies their sweeps, and a place for large arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np

from debolt.priors.boltzmann.network import WORD, Network, word_count
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

PLAIN = np.ones(1)  # the ladder of chains that aren't tempered


@dataclass(frozen=True)
class Run:
    """What `Sampler.advance` saw.

    probabilities: each layer's (groups, size) mean of P(unit | the rest) in the coldest chains.
    log_weights: (chains,), from following the schedule.
    acceptance: (replicas − 1,), each pair's mean probability of a swap.
    """

    probabilities: list[Array]
    log_weights: Array
    acceptance: Array


class Sampler(ABC):
    """A state is (chains, words) of packed bits. The chains are shared out evenly, in order, among the rows."""

    jobs = 4  # A long anneal's chains are split into this many, for a cluster to share.

    def __init__(self, network: Network) -> None:
        self.network = network
        starts = list(accumulate((word_count((size,)) for size in network.sizes), initial=0))
        self._starts = np.array(starts)
        self._places = [slice(at * WORD, at * WORD + size) for at, size in zip(starts, network.sizes, strict=False)]

    @abstractmethod
    def of(self, network: Network) -> Self:
        """For another network, which may share its weights with this one."""

    @abstractmethod
    def put(self, array: Array) -> Any:
        """Where this back end works on it."""

    @abstractmethod
    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> tuple[list[Any], Array, Array]:
        """As `kernels.advance`. Gives each layer's probabilities, the work, and the groups' mean accepted swaps."""

    def normal(self, chains: int, count: int, stream: Stream) -> Array:
        """(chains, count) standard normal variates."""
        return stream.generator().standard_normal((chains, count), np.float32)

    def pack(self, layers: list[Array]) -> Array:
        bits = self._padded(layers, fill=0, dtype=np.bool_)
        return np.packbits(bits, axis=1, bitorder="little").view(np.int64)

    def unpack(self, state: Array) -> list[Array]:
        return self._layers(np.unpackbits(np.ascontiguousarray(state).view(np.uint8), axis=1, bitorder="little"))

    def front(self, state: Array) -> Array:
        """(chains, units of the network's front layers)."""
        return self.network.front_of(self.unpack(state))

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
        sums, work, accepted = self._advance(state, np.ascontiguousarray(schedule), stream, ladder, averaged, odd_first)
        offers = (len(schedule) - 1 + np.arange(len(ladder) - 1) % 2) // 2  # Even and odd pairs take turns.
        return Run(
            [own / averaged for own in sums] if averaged > 1 else sums, work, accepted[:-1] / np.maximum(offers, 1)
        )

    def _layers(self, padded: Array) -> list[Array]:
        return [padded[:, place] for place in self._places]

    def _padded(self, layers: list[Array], fill: float, dtype: type = np.float32) -> Array:
        rows = max(len(layer) if layer.ndim == 2 else 1 for layer in layers)
        padded: Array = np.full((rows, self._starts[-1] * WORD), fill, dtype)
        for target, layer in zip(self._layers(padded), layers, strict=True):
            target[:] = layer
        return padded
