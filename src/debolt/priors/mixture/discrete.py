"""Priors for bits that are a weighted list of simple parts: a mixture of independent bits, or a table of strings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp, softmax

from debolt import parallel
from debolt.arrays import Array, choose
from debolt.priors.base import Estimate, Moments
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt

IMPOSSIBLE = 1e4  # The cost in nats of going against an exact cell.
_MOST_CASES = 6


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


def log_fit(means: Array, tilt: BinaryTilt) -> Array:
    """(rows,): the weight of independent bits under the tilt, but for its constant."""
    return np.log(_tilted(tilt.log_odds(IMPOSSIBLE), means)[0]).sum(axis=1)


def tilted_means(means: Array, tilt: BinaryTilt | None) -> Array:
    return means if tilt is None else _tilted(tilt.log_odds(IMPOSSIBLE), means)[1]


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
        return np.log(self.shares) + _cells(tilt, self.means).log_fits()

    def part_means(self, parts: Array, tilt: BinaryTilt | None) -> Array:
        return tilted_means(self.means[parts], tilt)

    def posterior(self, tilt: BinaryTilt, stream: Stream, spread: bool = False) -> Moments:
        cells = _cells(tilt, self.means)
        mean = cells.ones_by_row(softmax(np.log(self.shares) + cells.log_fits(), axis=1)).clip(0, 1)
        return Moments(mean, mean * (1 - mean) if spread else None)

    def statistics(self, tilt: BinaryTilt) -> list[Array]:
        """Summed over the rows: log Z′, each component's rows, and its expected ones."""
        cells = _cells(tilt, self.means)
        joint = np.log(self.shares) + cells.log_fits()
        evidence = logsumexp(joint, axis=1, keepdims=True)
        chances = np.exp(joint - evidence)
        return [evidence.sum() + tilt.log_constant.sum(), chances.sum(axis=0), cells.ones_by_component(chances)]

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


class _FewCases:
    """Where a column's tilt takes few values (a 0 seen, a 1 seen, a blank), each is one matrix product.

    masks: for each case, (rows, columns), where it holds. log_odds: for each case, (columns,).
    """

    def __init__(self, masks: list[Array], log_odds: list[Array], means: Array) -> None:
        self._cases = [(where, *_tilted(case, means)) for where, case in zip(masks, log_odds, strict=True)]

    def log_fits(self) -> Array:
        """(rows, components)."""
        return reduce(np.add, (parallel.matmul(where, np.log(total).T) for where, total, _ in self._cases))

    def ones_by_row(self, chances: Array) -> Array:
        return reduce(np.add, (where * parallel.matmul(chances, ones) for where, _, ones in self._cases))

    def ones_by_component(self, chances: Array) -> Array:
        return reduce(np.add, (parallel.matmul(chances.T, where) * ones for where, _, ones in self._cases))


class _EachCell:
    """The same for any tilt, a component at a time."""

    def __init__(self, log_odds: Array, means: Array) -> None:
        self._log_odds, self._means = log_odds, means

    def log_fits(self) -> Array:
        return np.column_stack([np.log(_tilted(self._log_odds, mean)[0]).sum(axis=1) for mean in self._means])

    def ones_by_row(self, chances: Array) -> Array:
        return reduce(np.add, self._ones(chances))

    def ones_by_component(self, chances: Array) -> Array:
        return np.array([ones.sum(axis=0) for ones in self._ones(chances)])

    def _ones(self, chances: Array) -> Iterator[Array]:
        for chance, mean in zip(chances.T, self._means, strict=True):
            yield chance[:, None] * _tilted(self._log_odds, mean)[1]


def _cells(tilt: BinaryTilt, means: Array) -> _FewCases | _EachCell:
    masks: list[Array] = []
    cases: list[Array] = []
    waiting = np.array(tilt.log_odds(IMPOSSIBLE), np.float64)
    while (case := waiting.max(axis=0)).max() > -np.inf:
        if len(cases) == _MOST_CASES:
            return _EachCell(tilt.log_odds(IMPOSSIBLE), means)
        where = (waiting == case) & (case > -np.inf)
        masks.append(where.astype(np.float64))
        cases.append(np.where(case > -np.inf, case, 0))
        waiting[where] = -np.inf
    return _FewCases(masks, cases, means)


def _tilted(log_odds: Array, means: Array) -> tuple[Array, Array]:
    """Independent bits' weights under a tilt, and their P(bit = 1) there."""
    lit = np.exp(np.minimum(log_odds, 0)) * means
    total = lit + np.exp(-np.maximum(log_odds, 0)) * (1 - means)
    return total, lit / total
