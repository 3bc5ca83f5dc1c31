"""A layer's units when nothing couples them: bits, and Potts units held as groups of bits with exactly one on."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy.special import expit, logit

from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class Layer:
    """The bits come first, and then groups of these sizes. Arrays have the units along their last axis.

    In a group, log-odds are known only up to a constant, and a tilt is never above zero.
    """

    bits: int
    groups: tuple[int, ...] = ()

    @cached_property
    def edges(self) -> Array:
        """Where each group begins, and where the last one ends."""
        return np.cumsum([self.bits, *self.groups])

    @property
    def size(self) -> int:
        return int(self.edges[-1])

    @property
    def count(self) -> int:
        """Of its states."""
        return 2**self.bits * prod(self.groups)

    def listed(self, codes: Array) -> Array:
        """(codes, units): the states with these numbers."""
        values = np.zeros((len(codes), self.size))
        values[:, : self.bits], codes = codes[:, None] >> np.arange(self.bits) & 1, codes >> self.bits
        for start, size in zip(self.edges, self.groups, strict=False):
            codes, state = np.divmod(codes, size)
            values[np.arange(len(codes)), start + state] = 1
        return values

    def log_sum(self, log_odds: Array, tilt: Array | None = None) -> Array:
        """Of the weights of all its states. A tilt as large as certainty costs no precision in this form."""
        log_odds = np.asarray(log_odds, np.float64)
        off, on = (0.0, log_odds) if tilt is None else (-np.maximum(tilt, 0), log_odds + np.minimum(tilt, 0))
        if not self.groups:
            return (np.maximum(off, on) + np.log1p(np.exp(-np.abs(on - off)))).sum(axis=-1)
        best, weights = self._group_weights(on)
        bits = np.logaddexp(off if tilt is None else off[..., : self.bits], on[..., : self.bits])  # type: ignore[index]
        return bits.sum(axis=-1) + (best + np.log(self.sums(weights))).sum(axis=-1)

    def means(self, log_odds: Array) -> Array:
        if not self.groups:
            return expit(log_odds)
        weights = self._group_weights(log_odds)[1]
        return np.concatenate([expit(log_odds[..., : self.bits]), weights / self._spread(self.sums(weights))], axis=-1)

    def tilted(self, means: Array, on: Array, off: Array) -> tuple[Array, Array]:
        """Once each unit's two values have these weights: the means, and each bit's and group's total weight."""
        lit = means * on
        totals = spread = lit[..., : self.bits] + (1 - means[..., : self.bits]) * off[..., : self.bits]
        if self.groups:
            sums = self.sums(lit[..., self.bits :])
            totals, spread = (np.concatenate([totals, own], axis=-1) for own in (sums, self._spread(sums)))
        return lit / spread, totals

    def log_odds(self, means: Array, least: float) -> Array:
        """The inverse of `means`, kept short of certainty."""
        means = np.clip(means, least, 1 - least)
        return np.concatenate([logit(means[..., : self.bits]), np.log(means[..., self.bits :])], axis=-1)

    def draw(self, log_odds: Array, generator: np.random.Generator) -> Array:
        bits = log_odds[..., : self.bits] > generator.logistic(size=log_odds[..., : self.bits].shape)
        if not self.groups:
            return bits
        scores = log_odds[..., self.bits :] + generator.gumbel(size=log_odds[..., self.bits :].shape)
        return np.concatenate([bits, scores == self._spread(self._largest(scores))], axis=-1)

    def sums(self, grouped: Array) -> Array:
        """Over each group, of values for the groups' units alone."""
        return np.add.reduceat(grouped, self.edges[:-1] - self.bits, axis=-1)

    def _largest(self, grouped: Array) -> Array:
        return np.maximum.reduceat(grouped, self.edges[:-1] - self.bits, axis=-1)

    def _spread(self, each: Array) -> Array:
        return np.repeat(each, self.groups, axis=-1)

    def _group_weights(self, log_odds: Array) -> tuple[Array, Array]:
        best = self._largest(log_odds[..., self.bits :])
        return best, np.exp(log_odds[..., self.bits :] - self._spread(best))
