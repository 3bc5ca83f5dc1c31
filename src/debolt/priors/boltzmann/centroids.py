"""Centroids: clusters of the states that a machine is found in, kept by running k-means.

Tempering toward independent units passes through a phase change on clustered data, and chains stay stuck
on one side of it. Tempering toward a mixture with a component at each centroid has no such change, and
lets chains jump between clusters at the hot end. Centroids steer sampling; they don't change the distribution.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from debolt.core import storage
from debolt.core.privacy import MIN_ROWS
from debolt.priors.boltzmann.layer import Layer
from debolt.runtime.arrays import Array

COUNT = 32  # Model files hold this many, and the kernels have room for up to 64.

_RATE = 0.08  # A batch's weight in the running means. More would follow training faster, with more noise.
_MIN_WEIGHT = 1e-6  # A centroid that has lost its members still has a finite log weight.
_SMOOTHING = 0.002  # Every centroid moves this far toward the overall mean, so that none is certain of a unit.
_MIN_MEAN = 2e-4  # Chains at a centroid must be able to visit every state.
_NOMINAL_ROWS = 2000  # A centroid of weight w is smoothed as though it were the mean of this many times w rows.
_CANDIDATES = 8  # This many of the worst-fitted states are tried as a new centroid, at one distance a row each.


@dataclass(frozen=True)
class Centroids:
    """The centres of a fixed number of clusters of a network's states.

    Attributes
    ----------
    means : array of shape (COUNT, units of all the binary layers)
    weights : array of shape (COUNT,)
        The fraction of states in each cluster, which is never zero.
    """

    means: Array
    weights: Array
    _by_layers: dict[tuple[Layer, ...], tuple[list[Array], Array]] = field(
        default_factory=dict, init=False, repr=False, compare=False, metadata=storage.NOT_STORED
    )

    @classmethod
    def at(cls, means: Array) -> "Centroids":
        """Put all the centroids at one point, from which `followed` spreads them out."""
        return cls(np.tile(means.astype(np.float32), (COUNT, 1)), np.full(COUNT, 1 / COUNT))

    @cached_property
    def smoothed(self) -> Array:
        """The means shrunk toward the overall mean, the more so for a centroid that has seen few rows."""
        overall_mean = self.weights @ self.means / self.weights.sum()
        shrinkage = (_SMOOTHING + 1 / (2 + _NOMINAL_ROWS * self.weights))[:, None]
        return ((1 - shrinkage) * self.means + shrinkage * overall_mean).astype(np.float32)

    def natural_parameters(self, layers: tuple[Layer, ...]) -> tuple[list[Array], Array]:
        """Give each layer's (centroids, size) log-odds, and each centroid's log weight less its log partition function.

        They are kept, since several steps of training share their centroids.
        """
        if layers not in self._by_layers:
            ends = np.cumsum([layer.size for layer in layers])
            layer_means = np.split(self.smoothed, ends[:-1], axis=1)
            log_odds = [layer.log_odds(means, _MIN_MEAN) for layer, means in zip(layers, layer_means, strict=True)]
            log_partitions = sum(map(Layer.log_sum, layers, log_odds))
            self._by_layers[layers] = (log_odds, np.log(self.weights) - log_partitions)
        return self._by_layers[layers]

    def followed(self, states: Array) -> "Centroids":
        """Take one step of minibatch k-means on (rows, units) states, and relocate a centroid if that pays."""
        distances = _squared_distances(states, self.means)
        one_hot = np.eye(COUNT, dtype=np.float32)[distances.argmin(axis=1)]
        memberships = one_hot * np.float32(_RATE / len(states))
        added_weights = memberships.sum(axis=0)
        weights = np.maximum((1 - _RATE) * self.weights + added_weights, _MIN_WEIGHT)
        steps = (memberships.T @ states - added_weights[:, None] * self.means) / weights[:, None]
        means = (self.means + steps).astype(np.float32)

        gain, members = _best_new_cluster(states, distances.min(axis=1))
        cost, freed, kept = _cheapest_merge(means, weights)
        if gain > cost:
            merged_weight = weights[freed] + weights[kept]
            means[kept] = (weights[freed] * means[freed] + weights[kept] * means[kept]) / merged_weight
            weights[kept] = merged_weight
            means[freed] = states[members].mean(axis=0)
            weights[freed] = _RATE * len(members) / len(states)
        return Centroids(means, weights / weights.sum())

    def merged(self, rows: int, batch_size: int) -> "Centroids":
        """Return centroids that each rest on at least five of these rows, which came in batches of this size.

        One with fewer joins its nearest neighbour. Its place goes to half of the heaviest, so that the count is kept.
        """
        remembered = min(rows, batch_size / _RATE)  # A running mean has forgotten the earlier rows.
        means = self.means.astype(np.float64)
        weights = self.weights / self.weights.sum()
        while len(weights) > 1 and weights.min() * remembered < MIN_ROWS:
            lightest = weights.argmin()
            distances = np.square(means - means[lightest]).sum(axis=1)
            distances[lightest] = np.inf
            pair = [distances.argmin(), lightest]
            means[pair[0]] = np.average(means[pair], axis=0, weights=weights[pair])
            weights[pair[0]] += weights[lightest]
            means = np.delete(means, lightest, axis=0)
            weights = np.delete(weights, lightest)
        while len(weights) < COUNT:
            heaviest = weights.argmax()
            weights[heaviest] /= 2
            means = np.vstack([means, means[heaviest]])
            weights = np.append(weights, weights[heaviest])
        return Centroids(means.astype(np.float32), weights)


def _best_new_cluster(states: Array, errors: Array) -> tuple[float, Array]:
    """Find the state that, as a new centroid, would most lower the others' squared distances, which are `errors`.

    It gives the mean fall in those, and the indices of the states that would join it.
    """
    candidates = np.argsort(errors)[-_CANDIDATES:]
    gains = np.maximum(errors[:, None] - _squared_distances(states, states[candidates]), 0)
    gains[candidates, np.arange(len(candidates))] = 0  # A lone outlier earns no centroid.
    mean_gains = gains.mean(axis=0)
    best = mean_gains.argmax()
    return mean_gains[best], np.append(np.flatnonzero(gains[:, best]), candidates[best])


def _cheapest_merge(means: Array, weights: Array) -> tuple[float, int, int]:
    """Give the least rise in mean squared distance from merging two centroids (Ward's criterion), and which two."""
    distances = _squared_distances(means, means) + np.diag(np.full(COUNT, np.inf))
    costs = distances * (weights[:, None] * weights / (weights[:, None] + weights))
    first, second = divmod(int(costs.argmin()), COUNT)
    return costs[first, second], first, second


def _squared_distances(left: Array, right: Array) -> Array:
    return np.maximum(np.square(left).sum(axis=1)[:, None] - 2 * left @ right.T + np.square(right).sum(axis=1), 0)
