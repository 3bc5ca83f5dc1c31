"""Components in which bits, or categories, are independent."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import BinaryTilt, CategoricalTilt, Moments
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, choose
from debolt.runtime.compilation import kernel

_MOST_CASES = 6
_PSEUDO_COUNT = 0.1
_LEAST = 1e-12
_LOGS, _POSTERIORS, _COUNTS = range(3)


@dataclass(frozen=True, eq=False)
class Categoricals:
    """probabilities: (components, columns, states), zero only past a column's last state."""

    probabilities: Array

    def rows_a_block(self, tilt: CategoricalTilt) -> int:
        return 2048

    def given(self, tilt: CategoricalTilt) -> "_CellByCell":
        return _CellByCell(self.probabilities, tilt.weights)

    def draw(self, components: Array, tilt: CategoricalTilt | None, generator: np.random.Generator) -> Array:
        weights = self.probabilities[components] * (1 if tilt is None else tilt.weights)
        return choose(weights.reshape(-1, weights.shape[2]), 1, generator).reshape(weights.shape[:2])

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        smoothed = statistics[0] + _PSEUDO_COUNT * (self.probabilities > 0)
        return type(self)(smoothed / smoothed.sum(axis=2, keepdims=True))

    def beyond(self, earlier: Self, momentum: float) -> Self:
        return self._moved(momentum * (self._logs - earlier._logs))

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        nudges = np.zeros_like(self.probabilities)
        nudges[parents] = generator.uniform(-0.5, 0.5, nudges[parents].shape)
        return type(self)(
            np.concatenate([self._moved(-nudges).probabilities, self._moved(nudges).probabilities[parents]])
        )

    def take(self, components: Array) -> Self:
        """Return these components alone."""
        return type(self)(self.probabilities[components])

    def looseness(self, weights: Array) -> Array:
        return 2 * weights * (self.probabilities * (1 - self.probabilities)).sum(axis=(1, 2))

    def to_arrays(self) -> dict[str, Array]:
        return {"probabilities": self.probabilities}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], components: int, kinds: ColumnKinds) -> Self:
        if arrays["probabilities"].shape != (components, len(kinds), kinds.max_categories):
            raise ValueError("its components don't match")
        return cls(arrays["probabilities"])

    @property
    def _logs(self) -> Array:
        return np.log(np.maximum(self.probabilities, _LEAST))

    def _moved(self, shift: Array) -> Self:
        moved = softmax(np.where(self.probabilities > 0, self._logs + shift, -np.inf), axis=2)
        return type(self)(np.maximum(moved, _LEAST * (self.probabilities > 0)))


@dataclass(frozen=True, eq=False)
class Bernoullis:
    """means: (components, columns), strictly between 0 and 1."""

    means: Array

    def rows_a_block(self, tilt: BinaryTilt) -> int:
        return int(np.clip(2**23 // self.means.size, 64, 2048))

    def given(self, tilt: BinaryTilt) -> "_CaseByCase | _BitByBit":
        cases: list[tuple[Array, Array]] = []
        waiting = np.array(tilt.log_odds(), np.float64)
        while (case := waiting.max(axis=0)).max() > -np.inf:
            if len(cases) == _MOST_CASES:
                return _BitByBit(np.stack([1 - self.means, self.means], axis=2), tilt.weights)
            where = (waiting == case) & (case > -np.inf)
            cases.append((where.astype(np.float64), np.where(case > -np.inf, case, 0)))
            waiting[where] = -np.inf
        return _CaseByCase(cases, self.means)

    def draw(self, components: Array, tilt: BinaryTilt | None, generator: np.random.Generator) -> Array:
        means = self.means[components] if tilt is None else tilted_means(self.means[components], tilt.log_odds())
        return (generator.random(means.shape) < means).astype(np.uint8)

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        return type(self)((statistics[0] + _PSEUDO_COUNT) / (counts[:, None] + 2 * _PSEUDO_COUNT))

    def beyond(self, earlier: Self, momentum: float) -> Self:
        means = expit((1 + momentum) * logit(self.means) - momentum * logit(earlier.means))
        return type(self)(means.clip(_LEAST, 1 - _LEAST))

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        means = 0.96 * self.means + 0.02
        nudge = generator.uniform(-0.6, 0.6, means[parents].shape) * (means * (1 - means))[parents]
        twins = means[parents] + nudge
        means[parents] -= nudge
        return type(self)(np.vstack([means, twins]))

    def take(self, components: Array) -> Self:
        """Return these components alone."""
        return type(self)(self.means[components])

    def looseness(self, weights: Array) -> Array:
        return 4 * weights * (self.means * (1 - self.means)).sum(axis=1)

    def to_arrays(self) -> dict[str, Array]:
        return {"means": self.means}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], components: int, kinds: ColumnKinds) -> Self:
        if arrays["means"].shape != (components, len(kinds)):
            raise ValueError("its components don't match")
        return cls(arrays["means"])


class _CellByCell:
    """Under any weights on the states."""

    def __init__(self, probabilities: Array, weights: Array) -> None:
        self._prior = np.ascontiguousarray(probabilities.transpose(1, 2, 0))  # (columns, states, components)
        self._weights = np.ascontiguousarray(weights, np.float64)
        self._sizes = np.count_nonzero(probabilities[0], axis=1)
        self.log_likelihoods = np.zeros((len(weights), len(probabilities)))
        _by_cell(self._prior, self._sizes, self._weights, _LOGS, self.log_likelihoods, self._weights)
        self.log_likelihoods = self.log_likelihoods.T

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        return Moments.of_categories(self._summed(_POSTERIORS, responsibilities, np.zeros_like(self._weights)))

    def statistics(self, responsibilities: Array) -> list[Array]:
        return [(self._summed(_COUNTS, responsibilities, np.zeros_like(self._prior)) * self._prior).transpose(2, 0, 1)]

    def _summed(self, task: int, responsibilities: Array, sums: Array) -> Array:
        _by_cell(
            self._prior, self._sizes, self._weights, task, np.ascontiguousarray(responsibilities.T, np.float64), sums
        )
        return sums


@kernel
def _by_cell(prior: Array, sizes: Array, weights: Array, task: int, shares: Array, sums: Array) -> None:
    """Most of a cell's weights equal their least, whether it is exact, blank or flipped. Only the others cost time.

    shares: (rows, components). With _LOGS they gain the log-likelihoods, and otherwise they are the responsibilities.
    sums: gain each cell's posterior, or each state's expected count over its prior probability.
    """
    count = prior.shape[2]
    totals, products, evenly = np.empty(count), np.empty(count), np.zeros((len(prior), count))
    for row in range(len(weights)):
        products[:] = 1
        for column in range(len(prior)):
            least = weights[row, column, 0]
            for state in range(sizes[column]):
                least = min(least, weights[row, column, state])
            totals[:] = least
            for state in range(sizes[column]):
                excess = weights[row, column, state] - least
                for at in range(count if excess else 0):
                    totals[at] += excess * prior[column, state, at]
            if task == _LOGS:
                for at in range(count):
                    products[at] *= totals[at]
                for at in range(count if column % 16 == 15 or column == len(prior) - 1 else 0):
                    shares[row, at] += np.log(products[at])
                    products[at] = 1
                continue
            for at in range(count):
                totals[at] = shares[row, at] / totals[at]
                evenly[column, at] += least * totals[at]
            for state in range(sizes[column]):
                weight = weights[row, column, state]
                if task == _POSTERIORS and weight:
                    total = 0.0
                    for at in range(count):
                        total += totals[at] * prior[column, state, at]
                    sums[row, column, state] = weight * total
                for at in range(count if task == _COUNTS and weight > least else 0):
                    sums[column, state, at] += (weight - least) * totals[at]
    for column in range(len(prior) if task == _COUNTS else 0):
        for state in range(sizes[column]):
            for at in range(count):
                sums[column, state, at] += evenly[column, at]


class _BitByBit(_CellByCell):
    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        probabilities = super().moments(responsibilities, with_variance).probabilities
        assert probabilities is not None
        return Moments.of_bits(probabilities[:, :, 1].clip(0, 1), with_variance)

    def statistics(self, responsibilities: Array) -> list[Array]:
        return [super().statistics(responsibilities)[0][:, :, 1]]


class _CaseByCase:
    """Where a column's tilt takes few values (a 0 seen, a 1 seen, a blank), each is one matrix product.

    cases: (rows, columns) where each holds, and its (columns,) log-odds.
    """

    def __init__(self, cases: list[tuple[Array, Array]], means: Array) -> None:
        self._cases, self._means = cases, means
        parts = (parallel.matmul(log_weights(means, log_odds), where.T) for where, log_odds in cases)
        self.log_likelihoods = reduce(np.add, parts)

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        mean = reduce(np.add, (where * parallel.matmul(responsibilities.T, ones) for where, ones in self._ones))
        return Moments.of_bits(mean.clip(0, 1), with_variance)

    def statistics(self, responsibilities: Array) -> list[Array]:
        return [reduce(np.add, (parallel.matmul(responsibilities, where) * ones for where, ones in self._ones))]

    @cached_property
    def _ones(self) -> list[tuple[Array, Array]]:
        return [(where, tilted_means(self._means, log_odds)) for where, log_odds in self._cases]


def log_weights(means: Array, log_odds: Array) -> Array:
    """Of each independent bit under a tilt."""
    return np.log(np.exp(np.minimum(log_odds, 0)) * means + np.exp(-np.maximum(log_odds, 0)) * (1 - means))


def tilted_means(means: Array, log_odds: Array) -> Array:
    return expit(logit(means) + log_odds)
