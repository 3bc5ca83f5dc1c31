"""Machines with a binary visible layer: the RBM and the Bernoulli deep machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array, like, under
from debolt.columns import Kind
from debolt.priors.boltzmann.machine import Machine, layer_gradients, moved_layers, stored_layers, times
from debolt.priors.boltzmann.network import CERTAIN, Network, Phase
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream
from debolt.tilt import Moments, Tilt


@dataclass(frozen=True)
class TiltedBinary:
    """Where every cell is exact, `clamped` holds the rows and the network is the hidden layers alone."""

    network: Network
    tilt: Tilt
    clamped: Array | None = None
    visible_bias: Array | None = None

    @property
    def log_constant(self) -> Array:
        if self.clamped is None or self.visible_bias is None or self.network.tilt is None:
            return self.tilt.log_constant
        return self.tilt.log_constant + self.clamped @ self.visible_bias + np.maximum(self.network.tilt, 0).sum(axis=1)

    def whole(self, phase: Phase) -> Phase:
        """A phase of the network as one of all the machine's binary layers."""
        if self.clamped is None:
            return phase
        return Phase([self.clamped, *phase.states], [self.clamped, *phase.probabilities], phase.weights)


@dataclass(frozen=True)
class BinaryMachine(Machine):
    """log P(y, h) = b⁰·y + y W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ − log Z."""

    kind: ClassVar[Kind] = Kind.BITS

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], states: Array) -> Self:
        return cls(*stored_layers(arrays, len(states), len(under("weights", arrays)) + 1), starts=arrays.get("starts"))

    @cached_property
    def network(self) -> Network:
        return Network(self.weights, self.biases, self._base, centroids=self.centroids)

    def tilted(self, tilt: Tilt) -> TiltedBinary:
        """Theorem 1. An exact cell between 0 and 1 counts as its own mean, or by its odds beside inexact cells."""
        if not tilt.bits.exact.all():
            return TiltedBinary(replace(self.network, tilt=tilt.bits.log_odds(CERTAIN)), tilt)
        rows, typical = like(self.weights[0], tilt.bits.value), times(self.weights[0].T, self.means[0])
        biases = (self.biases[1] + typical, *self.biases[2:])
        base = (self._mean_field_base(1, biases[0]), *self._base[2:])
        pull = parallel.matmul(rows, self.weights[0]) - like(rows, typical)
        return TiltedBinary(Network(self.weights[1:], biases, base, pull), tilt, rows, self.biases[0])

    def as_trained_on(self, tilt: Tilt, jitter: Any, generator: np.random.Generator) -> Tilt:
        """With probabilities drawn as bits."""
        value = tilt.bits.value
        if value.dtype.kind != "f" or not ((value > 0) & (value < 1)).any():
            return tilt
        return Tilt.of(replace(tilt.bits, value=(generator.random(value.shape) < value) * 1.0), tilt.log_constant)

    def clean_rows(self, tilted: Any, first_layer: Array, generator: np.random.Generator) -> Array:
        return first_layer

    def visible_means(self, first_layer: Array) -> Array:
        return like(self.weights[0], first_layer)

    def rows_a_batch(self, tilt: Tilt) -> int:
        return max(64, 2**20 // sum(self.network.sizes))

    def posterior(self, tilt: Tilt, stream: Stream, spread: bool = False) -> Moments:
        mean, exact = tilt.bits.value, tilt.bits.exact
        if not exact.all():
            means = inference.first_layer_means(self.sampler.of(self.tilted(tilt).network), stream)
            mean = np.where(exact, mean, means.clip(0, 1))
        return Moments.of_bits(mean, spread)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        sampler = self.sampler.of(replace(self.network, tilt=tilt.bits.log_odds(CERTAIN)))
        return inference.draw_first_layer(sampler, count, stream).swapaxes(0, 1)

    def sample(self, count: int, stream: Stream) -> Array:
        return self._draw_first_layer(count, stream)

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Each sweep draws the hidden layers, then the visible one."""
        sampler = self.sampler
        hidden = [np.zeros(size) for size in self.hidden]
        state = sampler.pack([rows, *hidden])
        sampler.sweep(state, sweeps, stream, odd_first=True)
        return sampler.unpack(state)[0]

    def gradient(self, tilted: TiltedBinary, posterior: Phase, free: Phase) -> list[Array]:
        weights, biases = layer_gradients(self.means, posterior, free, self.weights[0])
        return weights + biases

    def moved(self, steps: Sequence[Array]) -> Self:
        weights, biases = moved_layers(self.weights, self.biases, self.means, steps)
        return replace(self, weights=weights, biases=biases)
