"""Layers of binary units: what every machine becomes once it is tilted.

A binary machine is such a network already. A Gaussian one becomes one when its visible layer is
integrated out, which couples the units of the first hidden layer to each other.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit, logsumexp

from debolt.arrays import Array, to_numpy
from debolt.priors.boltzmann.centroids import Centroids

CERTAIN = 1e30  # A tilt that no weights can overcome, and that stays finite in float32.
WORD = 64  # A chain's state is one bit a unit, and each layer is padded to whole words.

_MEAN_FIELD_PASSES = 40
_SWEEP_OVERHEAD = 4_000  # A word's fixed cost, in couplings.


@dataclass(frozen=True)
class Network:
    """log weight(s) = Σ bˡ·sˡ + Σ sˡ Wˡ sˡ⁺¹ + ½ s⁰ J s⁰ − Σ |tilt| over the units of s⁰ that go against it.

    One network stands for a batch: `tilt` and `lateral` may differ by row.

    weights: the Wˡ, each (size of layer l, size of layer l + 1).
    biases: the bˡ.
    base: log-odds of the independent units that tempering ends at, before the tilt. The first may have rows.
    tilt: (rows, first layer).
    lateral: J, (1 or rows, first layer, first layer), positive semi-definite.
    centroids: if given, tempering ends at their mixture, and `base` isn't used.

    In training, `weights`, `tilt` and `lateral` may be a back end's own arrays.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    base: tuple[Array, ...]
    tilt: Array | None = None
    lateral: Array | None = None
    centroids: Centroids | None = None

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(bias) for bias in self.biases)

    @property
    def rows(self) -> int:
        return 1 if self.tilt is None else len(self.tilt)

    @property
    def couplings(self) -> int:
        lateral = 0 if self.lateral is None else self.sizes[0] ** 2 // 2
        return sum(lower * upper for lower, upper in pairwise(self.sizes)) + lateral

    @property
    def sweep_cost(self) -> int:
        """In couplings. A core does about 10¹¹ of these a second."""
        return self.couplings + _SWEEP_OVERHEAD * word_count(self.sizes)

    @property
    def hot_log_odds(self) -> list[Array]:
        """At inverse temperature zero, but for the tilt and the centroids."""
        return list(self.base if self.centroids is None else map(np.zeros_like, self.biases))

    def on_host(self) -> "Network":
        tilt, lateral = (None if own is None else to_numpy(own) for own in (self.tilt, self.lateral))
        return replace(self, weights=tuple(map(to_numpy, self.weights)), tilt=tilt, lateral=lateral)

    def split(self, units: Array) -> list[Array]:
        """(count, units) as layers."""
        return np.split(units, np.cumsum(self.sizes[:-1]), axis=1)

    def take(self, rows: slice) -> "Network":
        if self.tilt is None:
            return self
        lateral = self.lateral if self.lateral is None or len(self.lateral) == 1 else self.lateral[rows]
        first = self.base[0] if self.base[0].ndim == 1 or len(self.base[0]) == 1 else self.base[0][rows]
        return replace(self, base=(first, *self.base[1:]), tilt=self.tilt[rows], lateral=lateral)

    def log_odds(self, layer: int, values: Any) -> Array:
        """A layer's bias plus its input from the `values` of the layers beside it. Tilt and J are left out."""
        return self.biases[layer] + neighbour_input(self.weights, layer, values)

    def base_log_partition(self) -> Array:
        """(rows,), to add to the log weights of an anneal, which ends with every centroid equally likely."""
        if self.centroids is not None:
            return logsumexp(self.centroid_log_weights(), axis=1) - np.log(len(self.centroids.weights))
        layers = [log_sum_of_units(base, self.tilt if at == 0 else None) for at, base in enumerate(self.base)]
        return np.broadcast_to(sum(layers), self.rows)

    def centroid_log_weights(self) -> Array:
        """(rows, centroids): their weights under the tilt, at inverse temperature zero."""
        assert self.centroids is not None
        if self.tilt is None:
            return np.log(self.centroids.weights)[None]
        log_odds = self.centroids.log_odds[:, : self.sizes[0]]
        off, on = np.exp(-np.clip([self.tilt, -self.tilt], 0, 60), dtype=np.float32)
        pairs = zip(expit(-log_odds), expit(log_odds), strict=True)
        fits = [np.log(off * unlit + on * lit).sum(axis=1, dtype=np.float64) for unlit, lit in pairs]
        return np.log(self.centroids.weights) + np.stack(fits, axis=1)

    def mean_field(self) -> list[Array]:
        """Each layer's (rows, size) probabilities, by a fixed number of mean-field passes."""
        tilt = 0.0 if self.tilt is None else self.tilt
        means = [np.broadcast_to(expit(base), (self.rows, base.shape[-1])) for base in self.base]
        means[0] = expit(np.atleast_2d(self.base[0] + tilt))
        for _ in range(_MEAN_FIELD_PASSES if self.couplings else 1):
            for layer in range(1, len(means)):
                means[layer] = expit(self.log_odds(layer, means))
            within = 0.0 if self.lateral is None else times_lateral(means[0], self.lateral)
            means[0] = expit(self.log_odds(0, means) + tilt + within)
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


def log_sum_of_units(log_odds: Array, tilt: Array | None) -> Array:
    """Sum independent units out along the last axis. A CERTAIN tilt costs no precision in this form."""
    log_odds = np.asarray(log_odds, np.float64)
    off, on = (0.0, log_odds) if tilt is None else (-np.maximum(tilt, 0), log_odds + np.minimum(tilt, 0))
    return (np.maximum(off, on) + np.log1p(np.exp(-np.abs(on - off)))).sum(axis=-1)


def base_log_odds(means: Array) -> Array:
    """Kept short of certainty, so that the hot end of a ladder can visit every state."""
    return logit(np.clip(means, 1e-4, 1 - 1e-4), dtype=np.float64)
