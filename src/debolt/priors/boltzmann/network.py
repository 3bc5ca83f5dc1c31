"""Layers of binary units: what every machine becomes once it is tilted.

Discrete visible units are its first layer. Gaussian ones are integrated out, which couples the units of the first
hidden layer to each other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.special import logsumexp

from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.layer import Layer
from debolt.runtime.arrays import Array, Index, like, to_numpy

# A NumPy array or a PyTorch tensor. They share no type, and PyTorch may not be installed.
DeviceArray: TypeAlias = Any
LayerValues: TypeAlias = Sequence[DeviceArray] | Mapping[int, DeviceArray]  # by the layer's index

CERTAIN = 1e30  # A tilt that no weights can overcome, and that stays finite in float32.
WORD = 64  # A chain's state is one bit a unit, and each layer is padded to whole words.
MAX_LOG_RATIO = 60  # Weights are kept within e⁶⁰ of each other, so that none underflows in float32.

_MEAN_FIELD_PASSES = 40  # The number is fixed, so that a row's result doesn't depend on its batch.
_WORD_OVERHEAD = 4_000  # The fixed cost of sweeping a word of units, in couplings.
_CATEGORY_OVERHEAD = 150  # The same for each category of a Potts unit.


@dataclass(frozen=True)
class Network:
    """The distribution with log weight(s) = Σ bˡ·sˡ + Σ sˡ Wˡ sˡ⁺¹ + ½ s J s − Σ |tilt| over units that go against it.

    One network stands for a batch: `tilts` and `lateral` may differ by row. In training, they and `weights` may be on
    a device.

    Attributes
    ----------
    weights : tuple of arrays of shape (size of layer l, size of layer l + 1)
        The Wˡ.
    biases : tuple of arrays
        The bˡ.
    base : tuple of arrays
        The log-odds of the independent units that tempering ends at, before the tilts. A tilted layer's may have rows.
    tilts : dict of arrays of shape (rows, size)
        What is added to the log-odds of each tilted layer, by its index.
    lateral : array of shape (1 or rows, size, size) or None
        J, the positive semi-definite couplings within one layer.
    centroids : Centroids or None
        If given, tempering ends at their mixture and `base` isn't used. Only the first layer may then be tilted.
    groups : tuple of int
        The sizes of the first layer's Potts units, as in `Layer`.
    front : int
        The index of J's layer. It and any before it are the front layers, on which alone the visible units depend.
    ties : pair of arrays, or None
        If the first layer's units share rows of W⁰: each unit's row, and its factor on that row. See `untied`.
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
        """The number of units in each layer."""
        return tuple(len(bias) for bias in self.biases)

    @cached_property
    def layers(self) -> list[Layer]:
        """The units of each layer. Only the first can have Potts units."""
        first = Layer(self.sizes[0] - sum(self.groups), self.groups)
        return [first, *map(Layer, self.sizes[1:])]

    @property
    def rows(self) -> int:
        """The number of rows in the batch, which is 1 if there is no tilt."""
        return max(map(len, self.tilts.values()), default=1)

    @property
    def couplings(self) -> int:
        """The number of pairs of units that are joined by a weight."""
        count = sum(len(matrix) * matrix.shape[1] for matrix in self.weights)
        if self.lateral is not None:
            count += self.sizes[self.front] ** 2 // 2
        return count

    @property
    def sweep_cost(self) -> int:
        """The work of one Gibbs sweep of one chain, in couplings. A core does about 10¹¹ of these a second."""
        return self.couplings + _WORD_OVERHEAD * word_count(self.sizes) + _CATEGORY_OVERHEAD * sum(self.groups)

    @cached_property
    def untied(self) -> Self:
        """The same network with a row of W⁰ for each unit, as all but the compiled sampler need."""
        if self.ties is None:
            return self
        shared_rows, factors = self.ties
        shared, *upper = self.weights
        first = shared[shared_rows.tolist()] * like(shared, factors[:, None])
        return replace(self, weights=(first, *upper), ties=None)

    def on_host(self) -> Self:
        """Give the same network in NumPy arrays."""
        weights = tuple(to_numpy(matrix) for matrix in self.weights)
        tilts = {layer: to_numpy(tilt) for layer, tilt in self.tilts.items()}
        lateral = self.lateral
        if lateral is not None:
            lateral = to_numpy(lateral)
        return replace(self, weights=weights, tilts=tilts, lateral=lateral)

    def take(self, rows: Index) -> Self:
        """Select some rows of the batch."""
        tilts = {layer: tilt[rows] for layer, tilt in self.tilts.items()}
        base = list(self.base)
        for layer, log_odds in enumerate(self.base):
            if log_odds.ndim > 1 and len(log_odds) != 1:
                base[layer] = log_odds[rows]
        lateral = self.lateral
        if lateral is not None and len(lateral) != 1:
            lateral = lateral[rows]
        return replace(self, base=tuple(base), tilts=tilts, lateral=lateral)

    def split(self, units: Array) -> list[Array]:
        """Cut (count, units) values into one array for each layer."""
        edges = accumulate(self.sizes, initial=0)
        return [units[:, start:stop] for start, stop in pairwise(edges)]

    def front_of(self, layers: list[Array]) -> Array:
        """Put the front layers' values side by side."""
        if self.front == 0:
            return layers[0]
        return np.hstack(layers[: self.front + 1])

    def log_odds(self, layer: int, values: LayerValues) -> Array:
        """Give a layer's bias plus its input from the layers beside it. Tilts and J are left out."""
        return self.biases[layer] + neighbour_input(self.untied.weights, layer, values)

    def mean_field(self) -> list[Array]:
        """Give each layer's (rows, size) probabilities under the mean-field approximation."""
        indices = range(len(self.layers))
        tilts = [self.tilts.get(index, np.zeros((self.rows, 1))) for index in indices]
        means = [self.layers[index].means(self.base[index] + tilts[index]) for index in indices]
        n_passes = _MEAN_FIELD_PASSES if self.couplings else 1
        for _ in range(n_passes):
            for index in (*indices[1:], 0):
                log_odds = self.log_odds(index, means) + tilts[index]
                if self.lateral is not None and index == self.front:
                    log_odds = log_odds + _lateral_input(means[index], self.lateral)
                means[index] = self.layers[index].means(log_odds)
        return means

    # The base distribution, at inverse temperature zero

    @property
    def hot_log_odds(self) -> list[Array]:
        """Each layer's log-odds at inverse temperature zero, before the tilts and any centroid's are added."""
        if self.centroids is None:
            return list(self.base)
        return [np.zeros_like(bias) for bias in self.biases]

    def base_log_partition(self) -> Array:
        """Give the (rows,) constants that turn the log importance weights of an anneal into estimates of log Z."""
        if self.centroids is not None:
            # At inverse temperature zero the sampler gives every centroid a weight of 1.
            return logsumexp(self.centroid_log_weights, axis=1) - np.log(len(self.centroids.weights))
        sums = [layer.log_sum(self.base[index], self.tilts.get(index)) for index, layer in enumerate(self.layers)]
        return np.broadcast_to(sum(sums), self.rows)

    @property
    def centroid_log_odds(self) -> list[Array]:
        """Each layer's (centroids, size) log-odds at the centroids."""
        assert self.centroids is not None
        return self.centroids.natural_parameters(tuple(self.layers))[0]

    @property
    def centroid_log_scales(self) -> Array:
        """Each centroid's log weight, less its log partition function."""
        assert self.centroids is not None
        return self.centroids.natural_parameters(tuple(self.layers))[1]

    @cached_property
    def centroid_log_weights(self) -> Array:
        """The (rows, centroids) unnormalised log weights of the centroids under each row's tilt."""
        assert self.centroids is not None
        log_weights = np.log(self.centroids.weights)
        if not self.tilts:
            return log_weights[None]
        first = self.layers[0]
        tilt = self.tilts[0].astype(np.float32).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        on = np.exp(np.minimum(tilt, 0))
        off = np.exp(np.minimum(-tilt, 0))
        return log_weights + first.log_evidence(first.means(self.centroid_log_odds[0]), on, off)


@dataclass(frozen=True)
class Phase:
    """A weighted sample of a network's states, such as the positive or negative phase of a gradient.

    Attributes
    ----------
    states : list of arrays of shape (count, size)
        Each layer's values.
    probabilities : list of arrays of shape (count, size)
        Each unit's probability given the rest, whose average has less variance (Rao-Blackwellisation).
    weights : array of shape (count,)
        They sum to one.
    """

    states: list[Array]
    probabilities: list[Array]
    weights: Array


def word_count(sizes: tuple[int, ...]) -> int:
    """Count the words in one chain's state, for layers of these sizes."""
    return sum((size + WORD - 1) // WORD for size in sizes)


def neighbour_input(weights: Sequence[DeviceArray], layer: int, values: LayerValues) -> DeviceArray:
    """Give what the layers below and above add to a layer's log-odds. It is 0.0 if there are none."""
    below: DeviceArray = 0.0
    above: DeviceArray = 0.0
    if layer > 0:
        below = values[layer - 1] @ weights[layer - 1]
    if layer < len(weights):
        above = values[layer + 1] @ weights[layer].T
    return below + above


def _lateral_input(values: Array, lateral: Array) -> Array:
    """Multiply (rows, size) values by the couplings that all rows share, or each by its own."""
    if len(lateral) == 1:
        return values @ lateral[0]
    return (values[:, None] @ lateral)[:, 0]
