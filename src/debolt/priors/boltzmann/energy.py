"""A Boltzmann machine's parameters, and the network of binary units that they define with and without a tilt.

Li and Chen (2020) show that multiplying a machine by a tilt gives another machine, in which only the visible units' own
terms have changed. That is why one sampler serves to generate, denoise, impute and train.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import DeviceArray, Network, Phase
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.runtime.arrays import Array, like, to_numpy
from debolt.runtime.parallel import matmul

_MIN_BASE_MEAN = 1e-4  # The hot end of a ladder must be able to visit every state.


@dataclass(frozen=True)
class Tilted:
    """A machine multiplied by each row of a tilt, which is each row's posterior.

    Attributes
    ----------
    network : Network
        The posterior of the binary layers.
    tilt : Tilt
    reals : Conditioned or None
        The posterior of the Gaussian units, given the first hidden layer.
    clamped : array of shape (rows, units) or None
        The discrete units' values, if all are observed exactly. The network then holds the hidden layers alone.
    """

    network: Network
    tilt: Tilt
    reals: Conditioned | None = None
    clamped: Array | None = None

    def whole(self, phase: Phase) -> Phase:
        """Extend a phase of the network to all the machine's layers, by putting back a clamped one."""
        if self.clamped is None:
            return phase
        return Phase([self.clamped, *phase.states], [self.clamped, *phase.probabilities], phase.weights)


@dataclass(frozen=True, eq=False)
class Energy:
    """The energy function −E(y, h) = (the visible units' own terms) + y W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ.

    Attributes
    ----------
    kinds : ColumnKinds
    discrete : DiscreteUnits or None
        The binary and categorical visible units.
    whitening : Whitening or None
        The mean and covariance of the Gaussian visible units.
    weights : tuple of arrays of shape (lower layer, upper layer)
        From the visible layer up. In the first, the discrete units' rows come before the Gaussian units'.
    biases : tuple of arrays
        One for each layer of the network: the discrete units if there are any, and then the hidden layers.
    means : tuple of arrays
        Those layers' typical values, which don't change the distribution. Gradients are centred on them, and
        tempering ends at independent units with these means.
    centroids : Centroids or None
        If given, tempering ends at their mixture instead.
    """

    kinds: ColumnKinds
    discrete: DiscreteUnits | None
    whitening: Whitening | None
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    means: tuple[Array, ...]
    centroids: Centroids | None = None

    @property
    def hidden(self) -> tuple[int, ...]:
        """The number of units in each hidden layer."""
        return tuple(matrix.shape[1] for matrix in self.weights)

    @property
    def first_hidden(self) -> int:
        """The first hidden layer's index in the network: 1 if there are discrete units, and otherwise 0."""
        return len(self.biases) - len(self.weights)

    @property
    def real_weights(self) -> Array:
        """The rows of the first weights that belong to the Gaussian units."""
        if self.discrete is None:
            return self.weights[0]
        return self.weights[0][self.discrete.rows :]

    @cached_property
    def precise(self) -> Self:
        """A copy with float64 weights, for sums whose terms cancel."""
        return replace(self, weights=tuple(matrix.astype(np.float64) for matrix in self.weights))

    def mapped(self, change: Callable[[DeviceArray], DeviceArray]) -> Self:
        """Apply `change` to the large arrays, to move them to or from a device."""
        weights = tuple(change(matrix) for matrix in self.weights)
        if self.whitening is None:
            return replace(self, weights=weights)
        return replace(self, weights=weights, whitening=self.whitening.mapped(change))

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Self:
        """Turn a Gaussian machine of y into one of centre + y loading + z rest, where z is independent N(0, I)."""
        assert self.whitening is not None
        machine_loading = self.whitening.unwhiten(np.eye(len(loading))) @ loading
        rotation, scales, axes = np.linalg.svd(np.vstack([machine_loading, rest]))
        whitening = Whitening(centre + self.whitening.centre @ loading, np.ones(len(centre)), scales, axes)
        first, *upper = self.weights
        rotated = (rotation[: len(first)].T @ first).astype(first.dtype)
        kinds = ColumnKinds.all_continuous(len(centre))
        return replace(self, kinds=kinds, whitening=whitening, weights=(rotated, *upper))

    def inputs(self, layers: list[Array]) -> Array:
        """Give the visible features that the first weights multiply, from values of the network's layers.

        The Gaussian units aren't in the network, so theirs are their means given the first hidden layer.
        """
        parts = []
        if self.discrete is not None:
            parts.append(self.discrete.features(like(self.weights[0], layers[0])))
        if self.whitening is not None:
            parts.append(gaussian.standard_means(self.real_weights, layers[self.first_hidden]))
        if len(parts) == 1:
            return parts[0]
        return like(parts[0], np.hstack([to_numpy(part) for part in parts]))

    @cached_property
    def network(self) -> Network:
        """The distribution of the binary layers with no tilt, once the Gaussian units are integrated out."""
        layers = [Layer(size) for size in self.hidden]
        weights = list(self.weights[1:])
        ties = None
        if self.discrete is not None:
            ties = self.discrete.ties
            discrete_weights = self.weights[0][: self.discrete.rows]
            if ties is None:
                discrete_weights = self.discrete.expanded(discrete_weights)
            layers.insert(0, self.discrete.layer)
            weights.insert(0, discrete_weights)
        base = tuple(
            layer.log_odds(mean.astype(np.float64), _MIN_BASE_MEAN)
            for layer, mean in zip(layers, self.means, strict=True)
        )
        groups = layers[0].groups
        network = Network(tuple(weights), self.biases, base, centroids=self.centroids, groups=groups, ties=ties)
        if self.whitening is None:
            return network
        lateral = matmul(self.real_weights.T, self.real_weights)
        return replace(network, lateral=lateral[None], front=self.first_hidden)

    def tilted(self, tilt: Tilt, clamp: bool = True) -> Tilted:
        """Multiply the machine by each row of a tilt.

        With `clamp`, discrete units that are all observed exactly leave the network, and an exact binary value between
        0 and 1 counts as a mean. Otherwise such a value counts by its odds.
        """
        tilts = {}
        if self.discrete is not None:
            clamped = self.discrete.clamped(tilt) if clamp else None
            if clamped is not None:
                return self._clamped(tilt, like(self.weights[0], clamped))
            tilts[0] = self.discrete.log_odds(tilt)
        if self.whitening is None:
            return Tilted(replace(self.network, tilts=tilts), tilt)

        reals = Conditioned(self.whitening, tilt.continuous, self.real_weights)
        tilts[self.first_hidden] = matmul(reals.correction(), self.real_weights)
        base = list(self.network.base)
        base[self.first_hidden], lateral = self._base_and_lateral(reals, self._typical_field())
        network = replace(self.network, base=tuple(base), tilts=tilts, lateral=lateral, centroids=None)
        return Tilted(network, tilt, reals)

    def _clamped(self, tilt: Tilt, values: DeviceArray) -> Tilted:
        """Give the posterior of the hidden layers alone, when the discrete units have these values."""
        field = self._discrete_field(values)
        reals = None
        if self.whitening is not None:
            reals = Conditioned(self.whitening, tilt.continuous, self.real_weights)
            field = matmul(reals.correction(), self.real_weights) + field

        # The bias takes the typical field, so that the tilt is only a row's departure from it.
        typical_field = self._typical_field()
        biases = (self.biases[1] + typical_field, *self.biases[2:])
        tilts = {0: field - like(values, typical_field)}
        first_base, lateral = self._base_and_lateral(reals, typical_field)
        network = Network(self.weights[1:], biases, (first_base, *self.network.base[2:]), tilts, lateral)
        return Tilted(network, tilt, reals, values)

    def _base_and_lateral(self, reals: Conditioned | None, typical_field: Array | float) -> tuple[Array, Array | None]:
        """Give the first hidden layer's base log-odds and lateral couplings under a tilt."""
        first = self.first_hidden
        if reals is None or reals.clamped:
            # No Gaussian unit is left to couple the layer, and annealing from its mean field has little left to do.
            base = self.biases[first] + typical_field
            if len(self.weights) > 1:
                base = base + _product_on_host(self.weights[1], self.means[first + 1])
            return base, None
        assert self.network.lateral is not None
        explained = reals.explained(self.real_weights)
        base = self.network.base[first] - _product_on_host(explained, self.means[first])
        return base, self.network.lateral - explained

    def _discrete_field(self, values: DeviceArray) -> DeviceArray:
        """Give what discrete units with these (count, units) values add to the first hidden layer's log-odds."""
        assert self.discrete is not None
        features = self.discrete.features(like(self.weights[0], values))
        return matmul(features, self.weights[0][: self.discrete.rows])

    def _typical_field(self) -> Array | float:
        """Give that field when the discrete units are at their means."""
        if self.discrete is None:
            return 0.0
        return to_numpy(self._discrete_field(self.means[0][None]))[0]


def _product_on_host(matrix: DeviceArray, vector: Array) -> Array:
    return to_numpy(matrix @ like(matrix, vector))
