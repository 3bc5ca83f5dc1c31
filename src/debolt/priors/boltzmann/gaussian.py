"""Machines with a Gaussian visible layer: the Gaussian-Bernoulli RBM and deep machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array
from debolt.priors.base import Estimate, Moments
from debolt.priors.boltzmann.backends.compiled import Sampler
from debolt.priors.boltzmann.machine import Machine, in_type_of, layer_gradients, moved_layers, stored_layers
from debolt.priors.boltzmann.network import Network, Phase
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.gaussian.whitening import Conditioned, Whitening, rows_a_batch
from debolt.randomness import Stream
from debolt.tilt import GaussianTilt

_SPREAD_DRAWS = 48


@dataclass(frozen=True)
class TiltedGaussian:
    """The hidden layers' law given each row, and the visible layer's given them too."""

    network: Network
    visible: Conditioned
    log_scale: float

    @property
    def log_constant(self) -> Array:
        assert self.network.tilt is not None
        return self.visible.log_density() + np.maximum(self.network.tilt, 0).sum(axis=1) + self.log_scale

    def whole(self, phase: Phase) -> Phase:
        return phase


@dataclass(frozen=True)
class GaussianMachine(Machine):
    """With y = centre + z S in `whitening`: log P(z, h) = −½ |z|² + z W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ + constant.

    z is never sampled. Integrating it out couples the first hidden layer by W⁰ᵀW⁰, and those chains mix
    far better than ones that alternate between z and h.
    """

    binary: ClassVar[bool] = False

    whitening: Whitening

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        weights, biases, means, centroids = stored_layers(arrays, binary=False)
        whitening = Whitening.from_arrays(arrays)
        if whitening.centre.shape != weights[0].shape[:1]:
            raise ValueError("its visible layer doesn't match its weights")
        return cls(weights, biases, means, centroids, whitening, starts=arrays.get("starts"))

    def to_arrays(self) -> dict[str, Array]:
        return super().to_arrays() | self.whitening.to_arrays()

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"covariance": "diagonal" if self.whitening.axes is None else "full"}

    @cached_property
    def network(self) -> Network:
        lateral = parallel.matmul(self.weights[0].T, self.weights[0])[None]
        return Network(
            self.weights[1:], self.biases, self._base, lateral=lateral, centroids=self.centroids, device=self.device
        )

    def tilted(self, tilt: GaussianTilt) -> TiltedGaussian:
        """Theorem 2."""
        first, free = self.weights[0], self.network
        visible = Conditioned(self.whitening, tilt, first.dtype)
        pull = parallel.matmul(visible.correction(), first)
        assert free.lateral is not None
        if visible.clamped:
            base, lateral = self._mean_field_base(0, self.biases[0]), None
        else:
            explained = visible.explained(first)
            base, lateral = self._base[0] - explained @ self.means[0].astype(first.dtype), free.lateral - explained
        network = replace(free, base=(base, *self._base[1:]), tilt=pull, lateral=lateral, centroids=None)
        return TiltedGaussian(network, visible, self._log_scale)

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return super().log_partition(stream, effort) + self._log_scale

    @property
    def log_partition_offset(self) -> float:
        """What the natural parameters add to log Z: the ½ μ Λ μ that completes their square."""
        return float(np.square(self.whitening.whiten(self.whitening.centre)).sum() / 2)

    def rows_a_batch(self, tilt: GaussianTilt) -> int:
        return rows_a_batch(tilt, self.whitening.axes is not None, 3 * self.hidden[0] ** 2)

    def posterior(self, tilt: GaussianTilt, stream: Stream, spread: bool = False) -> Moments:
        if tilt.exact.all():
            return Moments(tilt.observed, np.zeros_like(tilt.observed) if spread else None)
        tilted = self.precise.tilted(tilt)
        hidden = inference.first_layer_means(tilted.network, stream)
        mean = tilted.visible.clean_mean(self._standard_means(hidden))
        if not spread:
            return Moments(mean)
        variance = tilted.visible.clean_variance()
        for draw in inference.draw_first_layer(tilted.network, _SPREAD_DRAWS, stream["spread"]).swapaxes(0, 1):
            variance += np.square(tilted.visible.clean_mean(self._standard_means(draw)) - mean) / _SPREAD_DRAWS
        return Moments(mean, variance)

    def sample_posterior(self, tilt: GaussianTilt, stream: Stream, count: int) -> Array:
        tilted, generator = self.precise.tilted(tilt), stream["visible"].generator()
        hidden = inference.draw_first_layer(tilted.network, count, stream).swapaxes(0, 1)
        return np.stack([tilted.visible.draw(self._standard_means(draw), generator) for draw in hidden])

    def sample(self, count: int, stream: Stream) -> Array:
        standard = self._standard_means(self._draw_first_layer(count, stream))
        standard += stream["visible"].generator().standard_normal(standard.shape, np.float32)
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def sample_means(self, count: int, stream: Stream) -> Array:
        """E[y | h] for fresh draws of h: samples with the visible layer's own noise left off."""
        hidden = self._draw_first_layer(count, stream)
        return self.whitening.centre + self.whitening.unwhiten(self._standard_means(hidden))

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Each sweep draws the hidden layers, then the visible one."""
        first, state = self.weights[0], None
        standard = self.whitening.whiten(rows - self.whitening.centre).astype(first.dtype)
        for sweep in range(sweeps):
            sampler = Sampler(replace(self.network, tilt=parallel.matmul(standard, first), lateral=None))
            state = sampler.pack([np.zeros((len(rows), size)) for size in self.hidden]) if state is None else state
            sampler.sweep(state, 1, stream[sweep])
            standard = self._standard_means(sampler.unpack(state)[0])
            standard += stream[sweep]["visible"].generator().standard_normal(standard.shape, np.float32)
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def gradient(self, tilted: TiltedGaussian, posterior: Phase, free: Phase) -> list[Array]:
        """The visible layer is averaged over in closed form, and so is each hidden unit in turn.

        The last two entries are for δ and Δ in centre += δ S and S += Δ S. Δ is diagonal unless the axes are free.
        """
        first, visible = self.weights[0], tilted.visible
        dtype = first.dtype
        mean = self.means[0].astype(dtype)
        shares = posterior.shares.astype(dtype)[:, None]
        hidden = posterior.states[0].astype(dtype)
        standard = self._standard_means(hidden)
        correction = visible.correction(standard)
        centred = standard + correction - first @ mean

        def own_effect(phase: Phase) -> Array:
            """A unit moves the mean of z when it flips, which its probability alone would miss."""
            state, chance = phase.states[0], phase.probabilities[0]
            return ((chance * (1 - mean) - state * (chance - mean)) * phase.shares[:, None]).astype(dtype)

        free_states = free.states[0].astype(dtype) - mean
        free_chances = ((free.probabilities[0] - mean) * free.shares[:, None]).astype(dtype)
        weights = parallel.matmul(centred.T, ((posterior.probabilities[0] - mean) * shares).astype(dtype))
        if len(free_states) < 2 * len(mean):
            weights -= parallel.matmul(parallel.matmul(first, free_states.T), free_chances)
        else:
            weights -= parallel.matmul(first, free_states.T @ free_chances)
        weights -= first * own_effect(free).sum(axis=0)
        if not visible.clamped:
            effect = own_effect(posterior)
            weights += first * effect.sum(axis=0) - visible.weighted(first, effect)

        diagonal = self.whitening.orthonormal
        stretch = (centred * correction * shares).sum(axis=0) if diagonal else centred.T @ (correction * shares)
        stretch -= visible.mean_information(diagonal)
        deeper, biases = layer_gradients(self.means, posterior, free, dtype)
        return [weights, *deeper, *biases, (correction * shares).sum(axis=0), stretch]

    def moved(self, steps: Sequence[Array]) -> Self:
        first_step, *layer_steps, centre_step, stretch = steps
        before, whitening = self.weights[0], self.whitening
        after, mean = before + first_step, in_type_of(before, self.means[0])
        deeper, biases = moved_layers(self.weights[1:], self.biases, self.means, layer_steps)
        typical_before, typical_after = before @ mean, after @ mean
        bias = biases[0] + typical_before @ before - typical_after @ after
        centre = whitening.centre + whitening.unwhiten(typical_before + centre_step)
        whitening = whitening.stretched(stretch)
        whitening = replace(whitening, centre=centre - whitening.unwhiten(typical_after))
        return replace(self, weights=(after, *deeper), biases=(bias, *biases[1:]), whitening=whitening)

    def with_broken_symmetry(self, generator: np.random.Generator) -> Self:
        """A plain Gaussian with its hidden units given directions, keeping each axis's mean and variance.

        Zero weights are a stationary point that gradients leave far too slowly.
        """
        (columns, size), mean = self.weights[0].shape, self.means[0]
        first = generator.standard_normal((columns, size))
        if self.whitening.axes is not None:
            first[size:] = 0  # What isn't Gaussian about data mostly lies along its leading axes.
        first *= min(1.0, 1.5 * np.sqrt(min(columns, size) / size)) / np.linalg.norm(first, axis=0)
        feedback = np.linalg.eigvalsh(first.T @ first)[-1] * (mean * (1 - mean)).max()
        first *= min(1.0, np.sqrt(0.7 / feedback))  # Past 1, the units would all switch together.
        stretch = -np.log1p(first**2 @ (mean * (1 - mean))) / 2
        upper = [np.zeros_like(matrix) for matrix in self.weights[1:]]
        biases = [(mean - 0.5) * np.square(first).sum(axis=0), *map(np.zeros_like, self.biases[1:])]
        return self.moved([first.astype(self.weights[0].dtype), *upper, *biases, np.zeros(columns), stretch])

    @cached_property
    def _log_scale(self) -> float:
        return self.whitening.log_volume + self.columns * np.log(2 * np.pi) / 2

    def _standard_means(self, hidden: Array) -> Array:
        return parallel.matmul(hidden.astype(self.weights[0].dtype), self.weights[0].T)
