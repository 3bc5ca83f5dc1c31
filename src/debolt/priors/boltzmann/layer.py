"""A layer's units when nothing couples them: binary units, and categorical (Potts) units in one-hot form."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy.special import expit, logit

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel

_MAX_FACTORS = 1000  # A product of this many numbers between 1 and 2 is finite.
_EVIDENCES_A_LOGARITHM = 64  # No centroid's mean is under 10⁻⁴, so a product of this many doesn't underflow.


@dataclass(frozen=True)
class Layer:
    """Independent binary units, followed by groups of units in which exactly one is on.

    Arrays have the units along their last axis. Within a group, log-odds matter only up to a constant, and a tilt is
    never above zero.

    Attributes
    ----------
    bits : int
        The number of binary units.
    groups : tuple of int
        The number of categories of each Potts unit.
    """

    bits: int
    groups: tuple[int, ...] = ()

    @cached_property
    def edges(self) -> Array:
        """Where each group begins, and where the last one ends."""
        return np.cumsum([self.bits, *self.groups])

    @property
    def size(self) -> int:
        """The number of units, with one for each category of a group."""
        return self.bits + sum(self.groups)

    @property
    def count(self) -> int:
        """The number of states that the whole layer can be in."""
        return 2**self.bits * prod(self.groups)

    def listed(self, codes: Array) -> Array:
        """Give the (codes, units) states that have these numbers, which run from 0 to `count` − 1."""
        values = np.zeros((len(codes), self.size))
        values[:, : self.bits] = (codes[:, None] >> np.arange(self.bits)) & 1
        remaining = codes >> self.bits
        for start, size in zip(self.edges[:-1], self.groups, strict=True):
            remaining, category = np.divmod(remaining, size)
            values[np.arange(len(codes)), start + category] = 1
        return values

    def log_sum(self, log_odds: Array, tilt: Array | None = None) -> Array:
        """Give the log of the total weight of all the layer's states.

        A tilt lowers the weight of the value that goes against it, so even a certain one costs no precision.
        """
        log_on = np.asarray(log_odds, np.float64)
        log_off = np.zeros(1)
        if tilt is not None:
            log_on = log_on + np.minimum(tilt, 0)
            log_off = -np.maximum(tilt, 0)
        binary_log_total = _binary_log_sum(log_off[..., : self.bits], log_on[..., : self.bits])
        if not self.groups:
            return binary_log_total
        peaks, weights = self._group_weights(log_on)
        group_log_totals = peaks + np.log(self.sums(weights))
        return binary_log_total + group_log_totals.sum(axis=-1)

    def means(self, log_odds: Array) -> Array:
        """Give each unit's probability of being on: a sigmoid for a binary unit, and a softmax within a group."""
        if not self.groups:
            return expit(log_odds)
        _, weights = self._group_weights(log_odds)
        group_means = weights / self._for_each_category(self.sums(weights))
        return np.concatenate([expit(log_odds[..., : self.bits]), group_means], axis=-1)

    def tilted(self, means: Array, odds_ratios: Array) -> Array:
        """Give the means once each unit's odds of being on are multiplied by its ratio."""
        joint = means * odds_ratios
        totals = joint[..., : self.bits] + (1 - means[..., : self.bits])
        if self.groups:
            group_totals = self._for_each_category(self.sums(joint[..., self.bits :]))
            totals = np.concatenate([totals, group_totals], axis=-1)
        return joint / totals

    def log_evidence(self, means: Array, on: Array, off: Array) -> Array:
        """Give the (rows, priors) log of each prior's mean likelihood.

        `means` is (priors, units). `on` and `off` are the (rows, units) likelihoods of each unit's two values.
        """
        return _log_evidence(np.ascontiguousarray(means.T, np.float64), self.edges, on, off)

    def log_odds(self, means: Array, margin: float) -> Array:
        """Invert `means`, once they are clipped to lie at least `margin` from 0 and from 1."""
        means = np.clip(means, margin, 1 - margin)
        return np.concatenate([logit(means[..., : self.bits]), np.log(means[..., self.bits :])], axis=-1)

    def draw(self, log_odds: Array, generator: np.random.Generator) -> Array:
        """Draw the units' values. Groups are drawn by the Gumbel-max trick."""
        binary_log_odds = log_odds[..., : self.bits]
        binary = binary_log_odds > generator.logistic(size=binary_log_odds.shape)
        if not self.groups:
            return binary
        group_log_odds = log_odds[..., self.bits :]
        scores = group_log_odds + generator.gumbel(size=group_log_odds.shape)
        one_hot = scores == self._for_each_category(self._maxima(scores))
        return np.concatenate([binary, one_hot], axis=-1)

    def sums(self, grouped: Array) -> Array:
        """Sum over each group. `grouped` has values for the groups' units alone."""
        return np.add.reduceat(grouped, self.edges[:-1] - self.bits, axis=-1)

    def _maxima(self, grouped: Array) -> Array:
        return np.maximum.reduceat(grouped, self.edges[:-1] - self.bits, axis=-1)

    def _for_each_category(self, per_group: Array) -> Array:
        return np.repeat(per_group, self.groups, axis=-1)

    def _group_weights(self, log_odds: Array) -> tuple[Array, Array]:
        """Give each group's largest log-odds, and each category's weight relative to that."""
        grouped = log_odds[..., self.bits :]
        peaks = self._maxima(grouped)
        return peaks, np.exp(grouped - self._for_each_category(peaks))


def _binary_log_sum(log_off: Array, log_on: Array) -> Array:
    """Sum log(off + on) over the last axis. It takes the logarithms of products, since those are the slowest step."""
    larger = np.maximum(log_off, log_on)
    factors = np.minimum(log_off, log_on)
    factors -= larger
    np.exp(factors, out=factors)
    factors += 1
    total = larger.sum(axis=-1)
    for first in range(0, factors.shape[-1], _MAX_FACTORS):
        total += np.log(factors[..., first : first + _MAX_FACTORS].prod(axis=-1))
    return total


@kernel
def _log_evidence(means: Array, edges: Array, on: Array, off: Array) -> Array:
    """Do as `Layer.log_evidence` with (units, priors) means, by the logarithms of products."""
    n_priors = means.shape[1]
    n_bits = edges[0]
    n_factors = n_bits + len(edges) - 1
    result = np.zeros((len(on), n_priors))
    products = np.zeros(n_priors)
    sums = np.zeros(n_priors)
    for row in range(len(on)):
        for first in range(0, n_factors, _EVIDENCES_A_LOGARITHM):
            last = min(first + _EVIDENCES_A_LOGARITHM, n_factors)
            products.fill(1)
            for unit in range(first, min(last, n_bits)):
                if_off = off[row, unit]
                gain = on[row, unit] - if_off
                for prior in range(n_priors):
                    products[prior] *= if_off + gain * means[np.uint64(unit), prior]
            for group in range(max(first - n_bits, 0), last - n_bits):
                sums.fill(0)
                for unit in range(edges[group], edges[group + 1]):
                    if_on = on[row, unit]
                    for prior in range(n_priors):
                        sums[prior] += if_on * means[np.uint64(unit), prior]
                for prior in range(n_priors):
                    products[prior] *= sums[prior]
            for prior in range(n_priors):
                result[row, prior] += np.log(products[prior])
    return result
