"""Layers of binary units: what every machine becomes once it is tilted.

Discrete visible units are its first layer. Gaussian ones are integrated out, which couples the units of the first
hidden layer to each other.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.layer import Layer
from debolt.runtime.arrays import Array, Index, like, to_numpy
from debolt.runtime.parallel import run

CERTAIN = 1e30  # A tilt that no weights can overcome, and that stays finite in float32.
WORD = 64  # A chain's state is one bit a unit, and each layer is padded to whole words.

_MEAN_FIELD_PASSES = 40
_SWEEP_OVERHEAD = 4_000  # A word's fixed cost, in couplings.
_STATE_OVERHEAD = 150  # That of each state of a Potts unit.
_LEAST_CENTROID_MEAN = 2e-4


@dataclass(frozen=True)
class Network:
    """log weight(s) = Σ bˡ·sˡ + Σ sˡ Wˡ sˡ⁺¹ + ½ s J s − Σ |tilt| over the units that go against it.

    One network stands for a batch: `tilts` and `lateral` may differ by row.

    weights: the Wˡ, each (size of layer l, size of layer l + 1).
    biases: the bˡ.
    base: log-odds of the independent units that tempering ends at, before the tilts. A tilted layer's may have rows.
    tilts: by layer, (rows, its size).
    lateral: J, (1 or rows, size, size), positive semi-definite.
    centroids: if given, tempering ends at their mixture, and `base` isn't used. Only the first layer is then tilted.
    groups: the sizes of the first layer's Potts units, as in `Layer`.
    front: the layer that J is in. It and any before it are all that the visible units depend on.
    ties: where the first layer's units share rows of W⁰: each one's row, and the factor on it. See `untied`.

    In training, `weights`, `tilts` and `lateral` may be a back end's own arrays.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    base: tuple[Array, ...]
    tilts: dict[int, Array] = field(default_factory=dict)
    lateral: Array | None = None
    centroids: Centroids | None = None
    groups: tuple[int, ...] = ()
    front: int = 0
    ties: tuple[Array, Array] | None = None

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(bias) for bias in self.biases)

    @cached_property
    def layers(self) -> list[Layer]:
        return [Layer(self.sizes[0] - sum(self.groups), self.groups), *map(Layer, self.sizes[1:])]

    @property
    def rows(self) -> int:
        return max(map(len, self.tilts.values()), default=1)

    @property
    def couplings(self) -> int:
        lateral = 0 if self.lateral is None else self.sizes[self.front] ** 2 // 2
        return sum(len(matrix) * matrix.shape[1] for matrix in self.weights) + lateral

    @property
    def sweep_cost(self) -> int:
        """In couplings. A core does about 10¹¹ of these a second."""
        return self.couplings + _SWEEP_OVERHEAD * word_count(self.sizes) + _STATE_OVERHEAD * sum(self.groups)

    @property
    def hot_log_odds(self) -> list[Array]:
        """At inverse temperature zero, but for the tilts and the centroids."""
        return list(self.base if self.centroids is None else map(np.zeros_like, self.biases))

    @cached_property
    def centroid_log_odds(self) -> list[Array]:
        """For each layer, (centroids, its size)."""
        assert self.centroids is not None
        means = self.split(self.centroids.smoothed)
        return [layer.log_odds(own, _LEAST_CENTROID_MEAN) for layer, own in zip(self.layers, means, strict=True)]

    @cached_property
    def centroid_log_scales(self) -> Array:
        """Each centroid's log weight, less its log partition function."""
        assert self.centroids is not None
        return np.log(self.centroids.weights) - sum(map(Layer.log_sum, self.layers, self.centroid_log_odds))

    @cached_property
    def untied(self) -> "Network":
        """With a row of W⁰ for each unit, as all but the compiled sampler need."""
        if self.ties is None:
            return self
        first = self.weights[0][self.ties[0].tolist()] * like(self.weights[0], self.ties[1][:, None])
        return replace(self, weights=(first, *self.weights[1:]), ties=None)

    def on_host(self) -> "Network":
        tilts = {layer: to_numpy(tilt) for layer, tilt in self.tilts.items()}
        lateral = None if self.lateral is None else to_numpy(self.lateral)
        return replace(self, weights=tuple(map(to_numpy, self.weights)), tilts=tilts, lateral=lateral)

    def split(self, units: Array) -> list[Array]:
        """(count, units) as layers."""
        return np.split(units, np.cumsum(self.sizes[:-1]), axis=1)

    def front_of(self, layers: list[Array]) -> Array:
        return np.hstack(layers[: self.front + 1]) if self.front else layers[0]

    def take(self, rows: Index) -> "Network":
        lateral = self.lateral if self.lateral is None or len(self.lateral) == 1 else self.lateral[rows]
        base = tuple(own if own.ndim == 1 or len(own) == 1 else own[rows] for own in self.base)
        return replace(self, base=base, tilts={at: tilt[rows] for at, tilt in self.tilts.items()}, lateral=lateral)

    def log_odds(self, layer: int, values: Any) -> Array:
        """A layer's bias plus its input from the `values` of the layers beside it. Tilts and J are left out."""
        return self.biases[layer] + neighbour_input(self.untied.weights, layer, values)

    def base_log_partition(self) -> Array:
        """(rows,), to add to the log weights of an anneal, which ends with every centroid equally likely."""
        if self.centroids is not None:
            return logsumexp(self.centroid_log_weights, axis=1) - np.log(len(self.centroids.weights))
        sums = [layer.log_sum(self.base[at], self.tilts.get(at)) for at, layer in enumerate(self.layers)]
        return np.broadcast_to(sum(sums), self.rows)

    @cached_property
    def centroid_log_weights(self) -> Array:
        """(rows, centroids): their weights under the tilt, at inverse temperature zero."""
        assert self.centroids is not None
        if not self.tilts:
            return np.log(self.centroids.weights)[None]
        first, tilt = self.layers[0], self.tilts[0]
        off, on = np.exp(-np.clip([tilt, -tilt], 0, 60), dtype=np.float32)
        means = first.means(self.centroid_log_odds[0])
        fits = run(lambda lit: np.log(first.tilted(lit, on, off)[1]).sum(axis=1, dtype=np.float64), list(means))
        return np.log(self.centroids.weights) + np.stack(fits, axis=1)

    def mean_field(self) -> list[Array]:
        """Each layer's (rows, size) probabilities, by a fixed number of mean-field passes."""
        tilts = [self.tilts.get(at, np.zeros((self.rows, 1))) for at in range(len(self.sizes))]
        means = [layer.means(base + tilt) for layer, base, tilt in zip(self.layers, self.base, tilts, strict=True)]
        for _ in range(_MEAN_FIELD_PASSES if self.couplings else 1):
            for at in (*range(1, len(means)), 0):
                within = 0.0 if self.lateral is None or at != self.front else times_lateral(means[at], self.lateral)
                means[at] = self.layers[at].means(self.log_odds(at, means) + tilts[at] + within)
        return means


@dataclass(frozen=True)
class Phase:
    """A weighted sample of a network's states, from which expectations are taken.

    states: each layer's (count, size) values.
    probabilities: the same shapes; each unit's probability given the rest, which averages with less noise.
    weights: (count,), summing to one.
    """

    states: list[Array]
    probabilities: list[Array]
    weights: Array


def word_count(sizes: tuple[int, ...]) -> int:
    """The length of one chain's state."""
    return sum(-(-size // WORD) for size in sizes)


def neighbour_input(weights: tuple[Array, ...], layer: int, values: Any) -> Any:
    below = values[layer - 1] @ weights[layer - 1] if layer > 0 else 0.0
    above = values[layer + 1] @ weights[layer].T if layer < len(weights) else 0.0
    return below + above


def times_lateral(values: Array, lateral: Array) -> Array:
    return values @ lateral[0] if len(lateral) == 1 else (values[:, None] @ lateral)[:, 0]
