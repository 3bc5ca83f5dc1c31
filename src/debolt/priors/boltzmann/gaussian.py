"""Machines with a Gaussian visible layer: the Gaussian-Bernoulli RBM and deep machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array, like, to_numpy, under
from debolt.columns import Kind
from debolt.priors.base import Estimate
from debolt.priors.boltzmann.machine import Machine, layer_gradients, moved_layers, stored_layers, times
from debolt.priors.boltzmann.network import Network, Phase
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.gaussian.solvers import cells_a_row
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.randomness import Stream
from debolt.tilt import Moments, Tilt

_SPREAD_DRAWS = 48


@dataclass(frozen=True)
class TiltedGaussian:
    """The hidden layers' law given each row, and the visible layer's given them too."""

    network: Network
    visible: Conditioned
    tilt: Tilt

    @property
    def log_constant(self) -> Array:
        assert self.network.tilt is not None
        pulls = np.maximum(self.network.tilt, 0).sum(axis=1)
        return self.tilt.log_constant + self.visible.log_density() + pulls + _log_scale(self.visible.whitening)

    def whole(self, phase: Phase) -> Phase:
        return phase


@dataclass(frozen=True)
class GaussianMachine(Machine):
    """With y = centre + z S in `whitening`: log P(z, h) = −½ |z|² + z W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ + constant.

    z is never sampled. Integrating it out couples the first hidden layer by W⁰ᵀW⁰, and those chains mix
    far better than ones that alternate between z and h.
    """

    kind: ClassVar[Kind] = Kind.REALS

    whitening: Whitening

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], states: Array) -> Self:
        weights, biases, means, centroids = stored_layers(arrays, len(states), len(under("weights", arrays)))
        whitening = Whitening.from_arrays(arrays)
        if whitening.centre.shape != states.shape:
            raise ValueError("its visible layer doesn't match its weights")
        return cls(weights, biases, means, centroids, whitening, starts=arrays.get("starts"))

    def mapped(self, change: Callable[[Array], Any]) -> Self:
        return replace(super().mapped(change), whitening=self.whitening.mapped(change))

    @property
    def decay_factors(self) -> Array | float:
        """On minor axes, weights would mostly fit the training rows' luck."""
        return 1.0 if self.whitening.axes is None else 1 + np.minimum(np.arange(self.columns) / 100, 4) ** 2

    def to_arrays(self) -> dict[str, Array]:
        return super().to_arrays() | self.whitening.to_arrays()

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"covariance": "diagonal" if self.whitening.axes is None else "full"}

    @cached_property
    def network(self) -> Network:
        lateral = parallel.matmul(self.weights[0].T, self.weights[0])[None]
        return Network(self.weights[1:], self.biases, self._base, lateral=lateral, centroids=self.centroids)

    def tilted(self, tilt: Tilt) -> TiltedGaussian:
        """Theorem 2."""
        first, free = self.weights[0], self.network
        visible = Conditioned(self.whitening, tilt.reals, first)
        pull = parallel.matmul(visible.correction(), first)
        assert free.lateral is not None
        if visible.clamped:
            base, lateral = self._mean_field_base(0, self.biases[0]), None
        else:
            explained = visible.explained(first)
            base, lateral = self._base[0] - times(explained, self.means[0]), free.lateral - explained
        network = replace(free, base=(base, *self._base[1:]), tilt=pull, lateral=lateral, centroids=None)
        return TiltedGaussian(network, visible, tilt)

    def as_trained_on(self, tilt: Tilt, jitter: Any, generator: np.random.Generator) -> Tilt:
        """Jittered, so that the machine can't shrink onto the few rows, or the few distinct values, that it sees."""
        observed = tilt.reals.observed
        standard = like(self.weights[0], generator.standard_normal(observed.shape, np.float32))
        return Tilt.of(replace(tilt.reals, observed=observed + to_numpy(jitter.unwhiten(standard))), tilt.log_constant)

    def clean_rows(self, tilted: Any, first_layer: Array, generator: np.random.Generator) -> Array:
        return tilted.visible.draw(self.visible_means(first_layer), generator)

    def visible_means(self, first_layer: Array) -> Array:
        return parallel.matmul(like(self.weights[0], first_layer), self.weights[0].T)

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return super().log_partition(stream, effort) + _log_scale(self.whitening)

    @property
    def log_partition_offset(self) -> float:
        """What the natural parameters add to log Z: the ½ μ Λ μ that completes their square."""
        return float(np.square(self.whitening.whiten(self.whitening.centre)).sum() / 2)

    def rows_a_batch(self, tilt: Tilt) -> int:
        reals, cells = tilt.reals, 16 * self.columns
        if not reals.alike:
            full = self.whitening.axes is not None or reals.variance.ndim == 3
            cells += 3 * self.hidden[0] ** 2 + full * cells_a_row(reals.variance, reals.seen)
        return int(np.clip(2**24 // cells, 2, 4096))

    def posterior(self, tilt: Tilt, stream: Stream, spread: bool = False) -> Moments:
        if tilt.reals.exact.all():
            return Moments(tilt.reals.observed, np.zeros_like(tilt.reals.observed) if spread else None)
        tilted = self.precise.tilted(tilt)
        sampler = self.precise.sampler.of(tilted.network)
        mean = tilted.visible.clean_mean(self.visible_means(inference.first_layer_means(sampler, stream)))
        if not spread:
            return Moments(mean)
        variance = tilted.visible.clean_variance()
        for draw in inference.draw_first_layer(sampler, _SPREAD_DRAWS, stream["spread"]).swapaxes(0, 1):
            variance += np.square(tilted.visible.clean_mean(self.visible_means(draw)) - mean) / _SPREAD_DRAWS
        return Moments(mean, variance)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        tilted, generator = self.precise.tilted(tilt), stream["visible"].generator()
        hidden = inference.draw_first_layer(self.precise.sampler.of(tilted.network), count, stream).swapaxes(0, 1)
        return np.stack([self.clean_rows(tilted, draw, generator) for draw in hidden])

    def sample(self, count: int, stream: Stream) -> Array:
        standard = self.visible_means(self._draw_first_layer(count, stream))
        standard += stream["visible"].generator().standard_normal(standard.shape, np.float32)
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def sample_means(self, count: int, stream: Stream) -> Array:
        """E[y | h] for fresh draws of h: samples with the visible layer's own noise left off."""
        hidden = self._draw_first_layer(count, stream)
        return self.whitening.centre + self.whitening.unwhiten(self.visible_means(hidden))

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Each sweep draws the hidden layers, then the visible one."""
        first, state = self.weights[0], None
        standard = self.whitening.whiten(rows - self.whitening.centre).astype(first.dtype)
        for sweep in range(sweeps):
            sampler = self.sampler.of(replace(self.network, tilt=parallel.matmul(standard, first), lateral=None))
            state = sampler.pack([np.zeros((len(rows), size)) for size in self.hidden]) if state is None else state
            sampler.sweep(state, 1, stream[sweep])
            standard = self.visible_means(sampler.unpack(state)[0])
            standard += stream[sweep]["visible"].generator().standard_normal(standard.shape, np.float32)
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def gradient(self, tilted: TiltedGaussian, posterior: Phase, free: Phase) -> list[Array]:
        """The visible layer is averaged over in closed form, and so is each hidden unit in turn.

        The last two entries are for δ and Δ in centre += δ S and S += Δ S. Δ is diagonal unless the axes are free.
        """
        first, visible, matmul = self.weights[0], tilted.visible, parallel.matmul
        mean, weights = like(first, self.means[0]), like(first, posterior.weights)[:, None]
        standard = self.visible_means(posterior.states[0])
        correction = visible.correction(standard)
        centred = standard + correction - first @ mean

        def first_layer(phase: Phase) -> tuple[Array, Array, Array]:
            """Centred states and weighted probabilities, and what those miss: a unit moves z's mean when it flips."""
            state, probability, own = (like(first, a) for a in (phase.states[0], phase.probabilities[0], phase.weights))
            effect = probability * (1 - mean) - state * (probability - mean)
            return state - mean, (probability - mean) * own[:, None], effect * own[:, None]

        _, probabilities, effect = first_layer(posterior)
        free_states, free_probabilities, free_effect = first_layer(free)
        couplings = matmul(centred.T, probabilities) - first * free_effect.sum(axis=0)
        if len(free_states) < 2 * len(mean):
            couplings -= matmul(matmul(first, free_states.T), free_probabilities)
        else:
            couplings -= matmul(first, free_states.T @ free_probabilities)
        if not visible.clamped:
            couplings += first * effect.sum(axis=0) - visible.weighted(first, effect)

        diagonal, pulls = self.whitening.orthonormal, correction * weights
        stretch = (centred * pulls).sum(axis=0) if diagonal else centred.T @ pulls
        deeper, biases = layer_gradients(self.means, posterior, free, first)
        return [couplings, *deeper, *biases, pulls.sum(axis=0), stretch - visible.mean_information(diagonal)]

    def moved(self, steps: Sequence[Array]) -> Self:
        first_step, *layer_steps, centre_step, stretch = steps
        before, whitening = self.weights[0], self.whitening
        after, mean = before + first_step, like(before, self.means[0])
        deeper, biases = moved_layers(self.weights[1:], self.biases, self.means, layer_steps)
        typical_before, typical_after = before @ mean, after @ mean
        bias = biases[0] + to_numpy(typical_before @ before - typical_after @ after)
        centre = whitening.centre + whitening.unwhiten(typical_before + centre_step)
        # The n² entries of a full step add up.
        whitening = whitening.stretched(stretch * min(1, 1.5 / len(stretch) ** 0.5) if stretch.ndim == 2 else stretch)
        whitening = replace(whitening, centre=centre - whitening.unwhiten(typical_after))
        return replace(self, weights=(after, *deeper), biases=(bias, *biases[1:]), whitening=whitening)

    def with_broken_symmetry(self, generator: np.random.Generator) -> Self:
        """A plain Gaussian with its hidden units given directions, keeping each axis's mean and variance.

        Zero weights are a stationary point that gradients leave far too slowly.
        """
        if self.weights[0].any():
            return self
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


def _log_scale(whitening: Whitening) -> float:
    return whitening.log_volume + len(whitening.centre) * np.log(2 * np.pi) / 2
