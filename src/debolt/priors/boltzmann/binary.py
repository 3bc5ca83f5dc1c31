"""Machines with a binary visible layer: the RBM and the Bernoulli deep machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array
from debolt.priors.base import Moments
from debolt.priors.boltzmann.backends.compiled import Sampler
from debolt.priors.boltzmann.machine import Machine, layer_gradients, moved_layers, stored_layers
from debolt.priors.boltzmann.network import CERTAIN, Network, Phase
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt


@dataclass(frozen=True)
class TiltedBinary:
    """Where every cell is exact, `clamped` holds the rows and the network is the hidden layers alone."""

    network: Network
    log_constant: Array
    clamped: Array | None = None

    def whole(self, phase: Phase) -> Phase:
        """A phase of the network as one of all the machine's binary layers."""
        if self.clamped is None:
            return phase
        return Phase([self.clamped, *phase.states], [self.clamped, *phase.probabilities], phase.shares)


@dataclass(frozen=True)
class BinaryMachine(Machine):
    """log P(y, h) = b⁰·y + y W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ − log Z."""

    binary: ClassVar[bool] = True

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(*stored_layers(arrays, binary=True), starts=arrays.get("starts"))

    @cached_property
    def network(self) -> Network:
        return Network(self.weights, self.biases, self._base, centroids=self.centroids, device=self.device)

    def tilted(self, tilt: BinaryTilt) -> TiltedBinary:
        """Theorem 1. An exact cell between 0 and 1 counts as its own mean, or by its odds beside inexact cells."""
        if not tilt.exact.all():
            return TiltedBinary(replace(self.network, tilt=tilt.log_odds(CERTAIN)), tilt.log_constant)
        rows = tilt.observed.astype(self.weights[0].dtype)
        typical = self.means[0].astype(rows.dtype) @ self.weights[0]
        pull = parallel.matmul(rows, self.weights[0]) - typical
        biases = (self.biases[1] + typical, *self.biases[2:])
        base = (self._mean_field_base(1, biases[0]), *self._base[2:])
        network = Network(self.weights[1:], biases, base, pull, device=self.device, layouts=self.network.layouts)
        log_constant = tilt.log_constant + rows @ self.biases[0].astype(rows.dtype) + np.maximum(pull, 0).sum(axis=1)
        return TiltedBinary(network, log_constant, rows)

    def rows_a_batch(self, tilt: BinaryTilt) -> int:
        return max(64, 2**20 // sum(self.network.sizes))

    def posterior(self, tilt: BinaryTilt, stream: Stream, spread: bool = False) -> Moments:
        mean = tilt.observed
        if not tilt.exact.all():
            means = inference.first_layer_means(self.tilted(tilt).network, stream)
            mean = np.where(tilt.exact, mean, means.clip(0, 1))
        return Moments(mean, mean * (1 - mean) if spread else None)

    def sample_posterior(self, tilt: BinaryTilt, stream: Stream, count: int) -> Array:
        network = replace(self.network, tilt=tilt.log_odds(CERTAIN))
        return inference.draw_first_layer(network, count, stream).swapaxes(0, 1)

    def sample(self, count: int, stream: Stream) -> Array:
        return self._draw_first_layer(count, stream)

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Each sweep draws the hidden layers, then the visible one."""
        sampler = Sampler(self.network)
        hidden = [np.zeros(size) for size in self.hidden]
        state = sampler.pack([rows, *hidden])
        sampler.sweep(state, sweeps, stream, odd_first=True)
        return sampler.unpack(state)[0]

    def gradient(self, tilted: TiltedBinary, posterior: Phase, free: Phase) -> list[Array]:
        weights, biases = layer_gradients(self.means, posterior, free, self.weights[0].dtype)
        return weights + biases

    def moved(self, steps: Sequence[Array]) -> Self:
        weights, biases = moved_layers(self.weights, self.biases, self.means, steps)
        return replace(self, weights=weights, biases=biases)
