"""The contract of a sampler: Gibbs chains of a network. A back end supplies their sweeps, and a place for arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from debolt.priors.boltzmann.network import WORD, DeviceArray, Network, word_count
from debolt.runtime.arrays import Array, to_numpy
from debolt.runtime.randomness import Stream

PLAIN = np.ones(1)  # the ladder of chains that aren't tempered


@dataclass(frozen=True)
class Run:
    """What `Sampler.advance` measured.

    Attributes
    ----------
    probabilities : list of arrays of shape (ladders, size)
        Each layer's mean of P(unit | the rest) in each ladder's coldest chain.
    frequencies : list of arrays of shape (ladders, size)
        The share of the same states in which each unit was on. There are none unless several sweeps are averaged.
    log_weights : array of shape (chains,)
        The log importance weights from following the schedule.
    acceptance : array of shape (replicas − 1,)
        The mean probability of a swap between each pair of neighbours on the ladder.
    """

    probabilities: list[Array]
    frequencies: list[Array]
    log_weights: Array
    acceptance: Array


class Totals(NamedTuple):
    """What a back end sums over its sweeps, from which a `Run` takes its means.

    Attributes
    ----------
    probabilities, frequencies : lists of arrays of shape (ladders, size)
    log_weights : array of shape (chains,)
    acceptance : array of shape (replicas,)
        It is already averaged over the ladders. The last entry isn't used.
    """

    probabilities: list[DeviceArray]
    frequencies: list[DeviceArray]
    log_weights: Array
    acceptance: Array


class Sampler(ABC):
    """Block Gibbs sampling of a network, with annealing and parallel tempering.

    A state is an array of shape (chains, words) with one bit for each unit. The chains are shared out evenly, in
    order, among the network's rows.
    """

    jobs = 4  # A long anneal's chains are split into this many, for a cluster to share.

    def __init__(self, network: Network) -> None:
        self.network = network
        words = [word_count((size,)) for size in network.sizes]
        first_words = list(accumulate(words, initial=0))
        self._first_words = np.array(first_words)
        self._n_words = first_words[-1]
        self._padded_slices = [
            slice(word * WORD, word * WORD + size) for word, size in zip(first_words[:-1], network.sizes, strict=True)
        ]

    @abstractmethod
    def of(self, network: Network) -> Self:
        """Make a sampler of another network on the same back end. It may reuse work on weights that they share."""

    @abstractmethod
    def put(self, array: Array) -> DeviceArray:
        """Move an array to where this back end works on it."""

    @abstractmethod
    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> Totals:
        """Do the sweeps of `advance`. `kernels.advance` is the reference."""

    def normal(self, chains: int, count: int, stream: Stream) -> Array:
        """Draw (chains, count) standard normal variates."""
        return stream.generator().standard_normal((chains, count), np.float32)

    def pack(self, layers: list[Array]) -> Array:
        """Make a state from each layer's (chains, size) values."""
        bits = self._padded(layers, fill=0, dtype=np.bool_)
        return np.packbits(bits, axis=1, bitorder="little").view(np.int64)

    def unpack(self, state: Array) -> list[Array]:
        """Give each layer's (chains, size) values in a state."""
        packed_bytes = np.ascontiguousarray(state).view(np.uint8)
        return self._layers(np.unpackbits(packed_bytes, axis=1, bitorder="little"))

    def front(self, state: Array) -> Array:
        """Give the (chains, units) values of the network's front layers."""
        return self.network.front_of(self.unpack(state))

    def start(self, chains: int, stream: Stream) -> Array:
        """Draw a state exactly from the base distribution, at inverse temperature zero."""
        state = np.zeros((chains, self._n_words), np.int64)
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
        """Run Gibbs sweeps of the network itself, in place. The options are those of `advance`."""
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
        """Move chains that stand at schedule[0] through the other inverse temperatures, with a sweep at each.

        Parameters
        ----------
        state : array of shape (chains, words)
            It is changed in place.
        schedule : array of shape (sweeps + 1,)
        stream : Stream
        ladder : array of shape (replicas,)
            Factors on the inverse temperature, coldest first. Chains come in groups of this many, which swap states.
        averaged : int
            The number of last sweeps over which the units' probabilities are averaged.
        odd_first : bool
            Whether a sweep draws the odd layers before the even ones.
        """
        totals = self._advance(state, np.ascontiguousarray(schedule), stream, ladder, averaged, odd_first)
        probabilities = totals.probabilities
        frequencies = []
        if averaged > 1:
            probabilities = [sums / averaged for sums in probabilities]
            frequencies = [to_numpy(sums) / averaged for sums in totals.frequencies]
        sweeps = len(schedule) - 1
        offers = (sweeps + np.arange(len(ladder) - 1) % 2) // 2  # Even and odd pairs take turns.
        return Run(probabilities, frequencies, totals.log_weights, totals.acceptance[:-1] / np.maximum(offers, 1))

    def _layers(self, padded: Array) -> list[Array]:
        """Give views of each layer's units in an array that pads them to whole words."""
        return [padded[:, units] for units in self._padded_slices]

    def _padded(self, layers: list[Array], fill: float, dtype: type = np.float32) -> Array:
        """Put layers of shape (size,) or (rows, size) side by side, each padded to whole words."""
        rows = max((len(layer) for layer in layers if layer.ndim == 2), default=1)
        padded: Array = np.full((rows, self._n_words * WORD), fill, dtype)
        for target, layer in zip(self._layers(padded), layers, strict=True):
            target[:] = layer
        return padded
