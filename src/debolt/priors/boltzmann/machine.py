"""What binary and Gaussian machines share: weights, binary hidden layers, and centring."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks, like, namespace, to_numpy, under
from debolt.columns import Kind, states_of
from debolt.priors.base import Estimate
from debolt.priors.boltzmann.backends import sampler_for
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.network import Network, Phase, base_log_odds, neighbour_input
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream
from debolt.tilt import Tilt

_SWEEPS_FROM_A_START = 100


@dataclass(frozen=True)
class Machine(ABC):
    """A Boltzmann machine of any depth.

    weights: from the visible layer up, each (lower layer, upper layer).
    biases: one for each binary layer, the visible one included if it is binary.
    means: each binary layer's typical values. They leave the law as it is: gradients are centred on
        them, and tempering ends at independent units with these means, or at `centroids` if there are any.
    starts: (count, bytes) packed states from which to sample, where annealing was found to be no good.
    device: the PyTorch device that its chains run on, or None for the compiled kernels.
    """

    name: ClassVar[str] = "boltzmann"
    kind: ClassVar[Kind]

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
    def states(self) -> Array:
        return states_of(self.kind, self.columns)

    @property
    def decay_factors(self) -> Array | float:
        """They multiply the weight decay of the first matrix's rows."""
        return 1.0

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(matrix.shape[1] for matrix in self.weights)

    @property
    def log_partition_offset(self) -> float:
        return 0.0

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: dict[str, Array], states: Array) -> Self: ...

    @property
    @abstractmethod
    def network(self) -> Network:
        """The binary layers' law, with no tilt."""

    @abstractmethod
    def tilted(self, tilt: Tilt) -> Any:
        """The machine under a tilt: it has a `network`, and a `log_constant` that completes its partition function."""

    @abstractmethod
    def rows_a_batch(self, tilt: Tilt) -> int: ...

    @abstractmethod
    def gradient(self, tilted: Any, posterior: Phase, free: Phase) -> list[Array]:
        """Of −F, in centred parameters: the weights first, then the biases, then any others."""

    @abstractmethod
    def moved(self, steps: Sequence[Array]) -> Self:
        """After a step in the parameters that `gradient` is taken in."""

    @abstractmethod
    def as_trained_on(self, tilt: Tilt, jitter: Any, generator: np.random.Generator) -> Tilt:
        """The rows as one step of training sees them."""

    @abstractmethod
    def clean_rows(self, tilted: Any, first_layer: Array, generator: np.random.Generator) -> Array:
        """Drawn given the first binary layer."""

    @abstractmethod
    def visible_means(self, first_layer: Array) -> Array:
        """What states of the first binary layer make of the visible one, in the units that the weights act on."""

    def with_broken_symmetry(self, generator: np.random.Generator) -> Self:
        """Ready for its first step."""
        return self

    def mapped(self, change: Callable[[Array], Any]) -> Self:
        """With its large arrays changed, to move them to or from a device."""
        return replace(self, weights=tuple(map(change, self.weights)))

    @cached_property
    def sampler(self) -> Sampler:
        return sampler_for(self.network, self.device)

    @cached_property
    def precise(self) -> Self:
        """In float64, for sums whose terms cancel."""
        return replace(self, weights=tuple(matrix.astype(np.float64) for matrix in self.weights))

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return inference.log_partition(self.precise.sampler, stream, effort)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> Estimate:
        tilted = self.precise.tilted(tilt)
        return inference.log_partition(self.precise.sampler.of(tilted.network), stream, effort) + tilted.log_constant

    def top_layer(self, tilt: Tilt) -> Array:
        """(rows, top layer) mean-field probabilities."""
        return self.precise.tilted(tilt).network.mean_field()[-1]

    def describe(self) -> dict[str, Any]:
        sampling = "equilibrium" if self.starts is None else "stored starts"
        return {"hidden": list(self.hidden), "sampling": sampling}

    def to_arrays(self) -> dict[str, Array]:
        groups = {"weights": self.weights, "biases": self.biases, "means": self.means}
        arrays = {f"{name}.{layer}": array for name, group in groups.items() for layer, array in enumerate(group)}
        if self.centroids is not None:
            arrays |= {"centroids.means": self.centroids.means, "centroids.weights": self.centroids.weights}
        return arrays if self.starts is None else arrays | {"starts": self.starts}

    def stored_states(self, count: int, stream: Stream) -> Array:
        """Chains at `starts`, with as few repeats as can be."""
        assert self.starts is not None
        picks = np.resize(stream.generator().permutation(len(self.starts)), count)
        bits = np.unpackbits(self.starts[picks], axis=1, count=sum(self.network.sizes))
        return self.sampler.pack(self.network.split(bits))

    def _draw_first_layer(self, count: int, stream: Stream) -> Array:
        """(count, first binary layer), with no tilt."""
        if self.starts is None:
            return inference.draw_first_layer(self.sampler, count, stream)[0]
        sampler, state = self.sampler, self.stored_states(count, stream["starts"])
        for part in blocks(count, 2048):
            sampler.sweep(state[part], _SWEEPS_FROM_A_START, stream[part.start])
        return sampler.unpack(state)[0]

    def _mean_field_base(self, layer: int, bias: Array) -> Array:
        """For the first hidden layer of a row with no doubt in it: annealing from here has little left to do."""
        return bias + times(self.weights[1], self.means[layer + 1]) if len(self.weights) > 1 else bias

    @cached_property
    def _base(self) -> tuple[Array, ...]:
        return tuple(base_log_odds(mean) for mean in self.means)


def stored_layers(arrays: dict[str, Array], columns: int, binary_layers: int) -> list[Any]:
    """The weights, biases, means and centroids of `Machine.to_arrays`. Raises ValueError if they don't fit together."""
    depth = len(under("weights", arrays))
    weights = tuple(arrays[f"weights.{layer}"] for layer in range(depth))
    biases, means = (tuple(under(name, arrays)[str(at)] for at in range(binary_layers)) for name in ("biases", "means"))
    sizes = [columns, *(len(bias) for bias in biases[-depth:])]
    shapes = [*pairwise(sizes), *[(size,) for size in sizes[-binary_layers:]] * 2]
    if [array.shape for array in (*weights, *biases, *means)] != shapes:
        raise ValueError("its layers' sizes don't match")
    if "starts" in arrays and arrays["starts"].shape[1:] != (-(-sum(map(len, biases)) // 8),):
        raise ValueError("its stored starts don't match its layers")
    if "centroids.means" not in arrays:
        return [weights, biases, means, None]
    centroids = Centroids(arrays["centroids.means"], arrays["centroids.weights"])
    if centroids.means.shape != (COUNT, sum(map(len, biases))) or centroids.weights.shape != (COUNT,):
        raise ValueError("its centroids don't match its layers")
    return [weights, biases, means, centroids]


def times(matrix: Any, vector: Array) -> Array:
    """On the host, wherever the matrix is."""
    return to_numpy(matrix @ like(matrix, vector))


def layer_gradients(
    means: Sequence[Array], posterior: Phase, free: Phase, working: Any
) -> tuple[list[Array], list[Array]]:
    """Centred gradients of the weights and the biases of a stack of binary layers, in arrays like `working`."""
    weights = like(working, np.concatenate([posterior.weights, -free.weights]))

    def centred(above: Array, below: Array, mean: Array) -> Array:
        stacked = namespace(working).concatenate([like(working, above), like(working, below)])
        stacked -= like(working, mean)
        return stacked

    layers = [centred(*layer) for layer in zip(posterior.probabilities, free.probabilities, means, strict=True)]
    states = map(centred, posterior.states, free.states, means[:-1])
    couplings = [
        parallel.matmul(lower.T, upper * weights[:, None]) for lower, upper in zip(states, layers[1:], strict=True)
    ]
    return couplings, [weights @ layer for layer in layers]


def moved_layers(
    weights: Sequence[Array], biases: Sequence[Array], means: Sequence[Array], steps: Sequence[Array]
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Weights and biases of a stack of binary layers, after centred steps in that order."""
    weight_steps, bias_steps = tuple(steps[: len(weights)]), steps[len(weights) :]
    centres = [like(steps[0], mean) for mean in means]
    return (
        tuple(matrix + step for matrix, step in zip(weights, weight_steps, strict=True)),
        tuple(
            bias + to_numpy(step - neighbour_input(weight_steps, layer, centres))
            for layer, (bias, step) in enumerate(zip(biases, bias_steps, strict=True))
        ),
    )
