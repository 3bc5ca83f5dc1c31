"""Priors for bits that are a weighted list of simple parts: a mixture of independent bits, or a table of strings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp, softmax

from debolt import parallel
from debolt.arrays import Array, choose
from debolt.priors.base import Estimate, Moments
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt

IMPOSSIBLE = 1e4  # The cost in nats of going against an exact cell.


class ListedBits(ABC):
    binary: ClassVar[bool] = True
    log_partition_offset = 0.0

    @abstractmethod
    def log_joint(self, tilt: BinaryTilt) -> Array:
        """(rows, parts): each part's share times its weight under the tilt, but for the tilt's constant."""

    @abstractmethod
    def part_means(self, parts: Array, tilt: BinaryTilt | None) -> Array:
        """P(bit = 1) for each row, given the part that is named for it."""

    @property
    @abstractmethod
    def part_shares(self) -> Array: ...

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return Estimate.exactly(0.0)

    def log_tilted_partition(self, tilt: BinaryTilt, stream: Stream, effort: float = 1.0) -> Estimate:
        return Estimate.exactly(logsumexp(self.log_joint(tilt), axis=1) + tilt.log_constant)

    def sample(self, count: int, stream: Stream) -> Array:
        generator = stream.generator()
        means = self.part_means(generator.choice(len(self.part_shares), count, p=self.part_shares), None)
        return (generator.random(means.shape) < means).astype(np.uint8)

    def sample_posterior(self, tilt: BinaryTilt, stream: Stream, count: int) -> Array:
        generator = stream.generator()
        parts = choose(softmax(self.log_joint(tilt), axis=1), count, generator)
        means = np.stack([self.part_means(part, tilt) for part in parts.T])
        return (generator.random(means.shape) < means).astype(np.uint8)


def cell_weights(tilt: BinaryTilt) -> tuple[Array, Array]:
    """The tilt's weight for y = 0 and for y = 1 in each cell. The larger is 1."""
    log_odds = tilt.log_odds(IMPOSSIBLE)
    return np.exp(-np.maximum(log_odds, 0)), np.exp(np.minimum(log_odds, 0))


def tilted_means(means: Array, tilt: BinaryTilt | None) -> Array:
    if tilt is None:
        return means
    off, on = cell_weights(tilt)
    return on * means / (on * means + off * (1 - means))


@dataclass(frozen=True)
class BitMixture(ListedBits):
    """shares: (components,). means: (components, columns), strictly between 0 and 1."""

    kind: ClassVar[str] = "mixture"

    shares: Array
    means: Array

    @property
    def columns(self) -> int:
        return self.means.shape[1]

    @property
    def part_shares(self) -> Array:
        return self.shares

    def rows_a_batch(self, tilt: BinaryTilt) -> int:
        return 4096

    def log_joint(self, tilt: BinaryTilt) -> Array:
        return self._log_joint(_Cases(tilt, self.means))

    def part_means(self, parts: Array, tilt: BinaryTilt | None) -> Array:
        return tilted_means(self.means[parts], tilt)

    def posterior(self, tilt: BinaryTilt, stream: Stream, spread: bool = False) -> Moments:
        cases = _Cases(tilt, self.means)
        chances = softmax(self._log_joint(cases), axis=1)
        mean = sum(where * parallel.matmul(chances, ones) for where, ones in zip(cases.masks, cases.ones, strict=True))
        mean = np.clip(mean, 0, 1)
        return Moments(mean, mean * (1 - mean) if spread else None)

    def statistics(self, tilt: BinaryTilt) -> list[Array]:
        """Summed over the rows: log Z′, each component's rows, and its expected ones."""
        cases = _Cases(tilt, self.means)
        joint = self._log_joint(cases)
        evidence = logsumexp(joint, axis=1, keepdims=True)
        chances = np.exp(joint - evidence)
        ones = sum(
            parallel.matmul(chances.T, where) * ones for where, ones in zip(cases.masks, cases.ones, strict=True)
        )
        return [evidence.sum() + tilt.log_constant.sum(), chances.sum(axis=0), np.asarray(ones)]

    def improved(self, statistics: list[Array]) -> Self:
        """The closed-form step, with a tenth of a count added either way."""
        _, counts, ones = statistics
        return type(self)((counts + 1e-3) / (counts + 1e-3).sum(), (ones + 0.1) / (counts[:, None] + 0.2))

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """With a twin for each of these components, nudged apart from it."""
        means = 0.96 * self.means + 0.02
        nudge = generator.uniform(-0.6, 0.6, (len(parents), self.columns)) * (means * (1 - means))[parents]
        twins, shares = means[parents] + nudge, self.shares.copy()
        means[parents] -= nudge
        shares[parents] /= 2
        return type(self)(np.concatenate([shares, shares[parents]]), np.vstack([means, twins]))

    @property
    def looseness(self) -> Array:
        """How much each component stands to gain from a split."""
        return self.shares * (self.means * (1 - self.means)).sum(axis=1)

    def describe(self) -> dict[str, Any]:
        return {"visible": "binary", "components": len(self.shares)}

    def to_arrays(self) -> dict[str, Array]:
        return {"shares": self.shares, "means": self.means}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        if arrays["means"].ndim != 2 or arrays["shares"].shape != arrays["means"].shape[:1]:
            raise ValueError("its components don't match")
        return cls(arrays["shares"], arrays["means"])

    def _log_joint(self, cases: "_Cases") -> Array:
        fits = (parallel.matmul(where, np.log(total).T) for where, total in zip(cases.masks, cases.totals, strict=True))
        return np.log(self.shares) + sum(fits)


class _Cases:
    """A column's tilt takes few values (a 0 seen, a 1 seen, a blank), so each is one matrix product.

    masks: for each case, (rows, columns), where it holds. totals, ones: (components, columns), the
    tilted weight and P(bit = 1) there.
    """

    def __init__(self, tilt: BinaryTilt, means: Array) -> None:
        self.masks: list[Array] = []
        self._log_odds: list[Array] = []
        self._means = means
        waiting = np.array(tilt.log_odds(IMPOSSIBLE), np.float64)
        while (case := waiting.max(axis=0)).max() > -np.inf:
            where = (waiting == case) & (case > -np.inf)
            self.masks.append(where.astype(np.float64))
            self._log_odds.append(np.where(case > -np.inf, case, 0))
            waiting[where] = -np.inf

    @cached_property
    def totals(self) -> list[Array]:
        return [
            np.exp(np.minimum(case, 0)) * self._means + np.exp(-np.maximum(case, 0)) * (1 - self._means)
            for case in self._log_odds
        ]

    @cached_property
    def ones(self) -> list[Array]:
        pairs = zip(self._log_odds, self.totals, strict=True)
        return [np.exp(np.minimum(case, 0)) * self._means / total for case, total in pairs]
