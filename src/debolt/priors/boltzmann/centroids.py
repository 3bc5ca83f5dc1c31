"""Centroids: clusters of the states that a machine is found in, kept by running k-means.

Tempering toward independent units passes through a phase change on clustered data, and chains stay stuck
on one side of it. Tempering toward a mixture with a component at each centroid has no such change, and
lets chains jump between clusters at the hot end. Centroids steer sampling; they don't change the law.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.core.privacy import FEWEST_ROWS
from debolt.runtime.arrays import Array

COUNT = 32

_RATE = 0.08
_SMOOTHING = 0.002
_CANDIDATES = 8


@dataclass(frozen=True)
class Centroids:
    """means: (count, units of all binary layers). weights: (count,), positive."""

    means: Array
    weights: Array

    @classmethod
    def at(cls, means: Array) -> "Centroids":
        """All in one place, from which `followed` spreads them out."""
        return cls(np.tile(means.astype(np.float32), (COUNT, 1)), np.full(COUNT, 1 / COUNT))

    @cached_property
    def smoothed(self) -> Array:
        """The means, drawn a little toward the overall one, the more so for a centroid that has seen few rows."""
        doubt = (_SMOOTHING + 1 / (2 + 2000 * self.weights))[:, None]
        return ((1 - doubt) * self.means + doubt * (self.weights @ self.means / self.weights.sum())).astype(np.float32)

    def followed(self, states: Array) -> "Centroids":
        """One step of running k-means on (rows, units), then a move of the least useful centroid if it pays."""
        distances = _squared_distances(states, self.means)
        members = np.eye(COUNT, dtype=np.float32)[distances.argmin(axis=1)] * np.float32(_RATE / len(states))
        kept = (1 - _RATE) * self.weights
        weights = np.maximum(kept + members.sum(axis=0), 1e-6)
        means = self.means + (members.T @ states - members.sum(axis=0)[:, None] * self.means) / weights[:, None]
        means = means.astype(np.float32)

        nearest = distances.min(axis=1)
        candidates = np.argsort(nearest)[-_CANDIDATES:]
        gains = np.maximum(nearest[:, None] - _squared_distances(states, states[candidates]), 0)
        gains[candidates, np.arange(len(candidates))] = 0
        apart = _squared_distances(means, means) + np.diag(np.full(COUNT, np.inf))
        merging = apart * (weights[:, None] * weights / (weights[:, None] + weights))
        spare, twin = np.unravel_index(merging.argmin(), merging.shape)
        if gains.mean(axis=0).max() > merging[spare, twin]:
            best, together = gains.mean(axis=0).argmax(), weights[spare] + weights[twin]
            near = np.append(np.flatnonzero(gains[:, best]), candidates[best])
            means[twin] = (weights[spare] * means[spare] + weights[twin] * means[twin]) / together
            means[spare], weights[twin], weights[spare] = (
                states[near].mean(axis=0),
                together,
                _RATE * len(near) / len(states),
            )
        return Centroids(means, weights / weights.sum())

    def merged(self, rows: int, batch_size: int) -> "Centroids":
        """Return centroids that each rest on at least five of these rows, which came in batches of this size.

        One with fewer joins its nearest neighbour. Its place goes to half of the heaviest, so that the count is kept.
        """
        remembered = min(rows, batch_size / _RATE)  # A running mean has forgotten the earlier rows.
        means = self.means.astype(np.float64)
        weights = self.weights / self.weights.sum()
        while len(weights) > 1 and weights.min() * remembered < FEWEST_ROWS:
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


def _squared_distances(left: Array, right: Array) -> Array:
    return np.maximum(np.square(left).sum(axis=1)[:, None] - 2 * left @ right.T + np.square(right).sum(axis=1), 0)
