"""What binary and Gaussian machines share: weights, binary hidden layers, and centring."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks
from debolt.priors.base import Estimate
from debolt.priors.boltzmann.backends.compiled import Sampler
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.network import Network, Phase, base_log_odds, neighbour_input
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream

_SWEEPS_FROM_A_START = 100


@dataclass(frozen=True)
class Machine(ABC):
    """A Boltzmann machine of any depth.

    weights: from the visible layer up, each (lower layer, upper layer).
    biases: one for each binary layer, the visible one included if it is binary.
    means: each binary layer's typical values. They leave the law as it is: gradients are centred on
        them, and tempering ends at independent units with these means, or at `centroids` if there are any.
    starts: (count, bytes) packed states from which to sample, where `settling` found annealing no good.
    """

    kind: ClassVar[str] = "boltzmann"
    binary: ClassVar[bool]

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    means: tuple[Array, ...]
    centroids: Centroids | None
    starts: Array | None = field(default=None, kw_only=True)
    device: str | None = field(default=None, kw_only=True)

    @property
    def columns(self) -> int:
        return len(self.weights[0])

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(matrix.shape[1] for matrix in self.weights)

    @property
    def log_partition_offset(self) -> float:
        return 0.0

    @property
    @abstractmethod
    def network(self) -> Network:
        """The binary layers' law, with no tilt."""

    @abstractmethod
    def tilted(self, tilt: Any) -> Any:
        """The machine under a tilt: it has a `network`, and a `log_constant` that completes its partition function."""

    @abstractmethod
    def rows_a_batch(self, tilt: Any) -> int: ...

    @abstractmethod
    def gradient(self, tilted: Any, posterior: Phase, free: Phase) -> list[Array]:
        """Of −F, in centred parameters: the weights first, then the biases, then any others."""

    @abstractmethod
    def moved(self, steps: Sequence[Array]) -> Self:
        """After a step in the parameters that `gradient` is taken in."""

    @cached_property
    def precise(self) -> Self:
        """In float64, for sums whose terms cancel."""
        return replace(self, weights=tuple(matrix.astype(np.float64) for matrix in self.weights))

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return inference.log_partition(self.precise.network, stream, effort)

    def log_tilted_partition(self, tilt: Any, stream: Stream, effort: float = 1.0) -> Estimate:
        tilted = self.precise.tilted(tilt)
        return inference.log_partition(tilted.network, stream, effort) + tilted.log_constant

    def top_layer(self, tilt: Any) -> Array:
        """(rows, top layer) mean-field probabilities."""
        return self.precise.tilted(tilt).network.mean_field()[-1]

    def describe(self) -> dict[str, Any]:
        sampling = "equilibrium" if self.starts is None else "stored starts"
        return {"visible": "binary" if self.binary else "gaussian", "hidden": list(self.hidden), "sampling": sampling}

    def to_arrays(self) -> dict[str, Array]:
        groups = {"weights": self.weights, "biases": self.biases, "means": self.means}
        arrays = {f"{name}.{layer}": array for name, group in groups.items() for layer, array in enumerate(group)}
        if self.centroids is not None:
            arrays |= {"landmark_means": self.centroids.means, "landmark_shares": self.centroids.shares}
        return arrays if self.starts is None else arrays | {"starts": self.starts}

    def stored_states(self, count: int, stream: Stream) -> Array:
        """Chains at `starts`, with as few repeats as can be."""
        assert self.starts is not None
        picks = np.resize(stream.generator().permutation(len(self.starts)), count)
        bits = np.unpackbits(self.starts[picks], axis=1, count=sum(self.network.sizes))
        return Sampler(self.network).pack(self.network.split(bits))

    def _draw_first_layer(self, count: int, stream: Stream) -> Array:
        """(count, first binary layer), with no tilt."""
        if self.starts is None:
            return inference.draw_first_layer(self.network, count, stream)[0]
        sampler, state = Sampler(self.network), self.stored_states(count, stream["starts"])
        for part in blocks(count, 2048):
            sampler.sweep(state[part], _SWEEPS_FROM_A_START, stream[part.start])
        return sampler.unpack(state)[0]

    def _mean_field_base(self, layer: int, bias: Array) -> Array:
        """For the first hidden layer of a row with no doubt in it: annealing from here has little left to do."""
        return bias + self.weights[1] @ self.means[layer + 1] if len(self.weights) > 1 else bias

    @cached_property
    def _base(self) -> tuple[Array, ...]:
        return tuple(base_log_odds(mean) for mean in self.means)


def stored_layers(arrays: dict[str, Array], binary: bool) -> list[Any]:
    """The weights, biases, means and centroids of `Machine.to_arrays`. Raises ValueError if they don't fit together."""
    depth = sum(name.startswith("weights.") for name in arrays)
    weights = tuple(arrays[f"weights.{layer}"] for layer in range(depth))
    biases, means = (
        tuple(arrays[f"{name}.{layer}"] for layer in range(depth + binary)) for name in ("biases", "means")
    )
    sizes = [len(arrays["weights.0"])] * (not binary) + [len(bias) for bias in biases]
    shapes = [*pairwise(sizes), *[(len(bias),) for bias in biases] * 2]
    if [array.shape for array in (*weights, *biases, *means)] != shapes:
        raise ValueError("its layers' sizes don't match")
    if "starts" in arrays and arrays["starts"].shape[1:] != (-(-sum(map(len, biases)) // 8),):
        raise ValueError("its stored starts don't match its layers")
    if "landmark_means" not in arrays:
        return [weights, biases, means, None]
    centroids = Centroids(arrays["landmark_means"], arrays["landmark_shares"])
    if centroids.means.shape != (COUNT, sum(map(len, biases))) or centroids.shares.shape != (COUNT,):
        raise ValueError("its centroids don't match its layers")
    return [weights, biases, means, centroids]


def layer_gradients(
    means: Sequence[Array], posterior: Phase, free: Phase, dtype: np.dtype
) -> tuple[list[Array], list[Array]]:
    """Centred gradients of the weights and the biases of a stack of binary layers."""
    shares = np.concatenate([posterior.shares, -free.shares], dtype=dtype)

    def centred(above: Array, below: Array, mean: Array) -> Array:
        stacked = np.concatenate([above, below], dtype=dtype)
        stacked -= mean.astype(dtype)
        return stacked

    chances = [centred(*layer) for layer in zip(posterior.probabilities, free.probabilities, means, strict=True)]
    weights = [
        parallel.matmul(
            centred(posterior.states[lower], free.states[lower], means[lower]).T, chances[lower + 1] * shares[:, None]
        )
        for lower in range(len(means) - 1)
    ]
    return weights, [shares @ chance for chance in chances]


def in_type_of(other: Array, array: Array) -> Array:
    """Leaves alone what needs no change, so that it takes a back end's own arrays too."""
    return array if array.dtype == other.dtype else array.astype(other.dtype)


def moved_layers(
    weights: Sequence[Array], biases: Sequence[Array], means: Sequence[Array], steps: Sequence[Array]
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Weights and biases of a stack of binary layers, after centred steps in that order."""
    weight_steps, bias_steps = tuple(steps[: len(weights)]), steps[len(weights) :]
    centres = [in_type_of(steps[0], mean) for mean in means]
    return (
        tuple(matrix + step for matrix, step in zip(weights, weight_steps, strict=True)),
        tuple(
            bias + step - neighbour_input(weight_steps, layer, centres)
            for layer, (bias, step) in enumerate(zip(biases, bias_steps, strict=True))
        ),
    )
