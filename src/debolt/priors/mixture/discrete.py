"""The families of a latent class model: within a component, binary or categorical columns are independent."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from debolt.core.cases import Cases
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.mixture.cell_by_cell import BitByBit, CellByCell
from debolt.priors.mixture.family import LearnablePosteriors
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, choose

_PSEUDO_COUNT = 0.1  # for each category. It keeps an unseen one possible, and hardly blurs a pure component.
_MIN_PROBABILITY = 1e-12  # Momentum mustn't round a probability to zero, from which EM could never return.
_MAX_BLOCK_SIZE = 2048  # Enough rows to hide Python's overhead, and few enough to share among threads.

# A split moves twins far enough for EM to tell them apart, and little enough to keep their parent's fit.
_CATEGORICAL_NUDGE = 0.5  # in log-probability
_BINARY_NUDGE = 0.6  # in log-odds, to first order


@dataclass(frozen=True, eq=False)
class Categoricals:
    """The family of independent categorical columns. `LearnableFamily` says what its methods are for.

    Attributes
    ----------
    probabilities : array of shape (components, columns, categories)
        They are zero only past a column's last category.
    """

    kind: ClassVar[Kind] = Kind.CATEGORICAL

    probabilities: Array

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows to condition on at once."""
        return _MAX_BLOCK_SIZE

    def given(self, tilt: Tilt) -> LearnablePosteriors:
        """Condition every component on each row's tilt, by matrix products if the tilt takes few values."""
        factor = tilt.categorical
        if factor.cases is None:
            return CellByCell(self.probabilities, factor.weights)
        return _CategoriesByCase(self.probabilities, factor.weights, factor.cases)

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row of categories' codes from each of these components."""
        weights = self.probabilities[components]
        if tilt is not None:
            weights = weights * tilt.categorical.weights
        n_rows, n_columns, n_categories = weights.shape
        return choose(weights.reshape(-1, n_categories), 1, generator).reshape(n_rows, n_columns)

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """Set each probability to its category's smoothed share of the expected counts."""
        (category_counts,) = statistics
        smoothed = category_counts + _PSEUDO_COUNT * (self.probabilities > 0)
        return type(self)(smoothed / smoothed.sum(axis=2, keepdims=True))

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Extrapolate in log-probabilities."""
        step = _floored_log(self.probabilities) - _floored_log(earlier.probabilities)
        return type(self)(_shifted(self.probabilities, momentum * step))

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """Append a twin for each of these components, and move their log-probabilities in opposite directions."""
        nudges = np.zeros_like(self.probabilities)
        nudges[parents] = generator.uniform(-_CATEGORICAL_NUDGE, _CATEGORICAL_NUDGE, nudges[parents].shape)
        twins = _shifted(self.probabilities, nudges)[parents]
        return type(self)(np.concatenate([_shifted(self.probabilities, -nudges), twins]))

    def take(self, components: Array) -> Self:
        """Keep only these components."""
        return type(self)(self.probabilities[components])

    def split_priorities(self, weights: Array) -> Array:
        """Rate each component by its weight and its Gini impurity."""
        return 2 * weights * (self.probabilities * (1 - self.probabilities)).sum(axis=(1, 2))

    def check(self, n_components: int, kinds: ColumnKinds) -> None:
        """Raise ValueError unless it has this many components, and these columns."""
        if self.probabilities.shape != (n_components, len(kinds), kinds.max_categories):
            raise ValueError("its components don't match")


def _floored_log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def _shifted(probabilities: Array, shift: Array) -> Array:
    """Add to the log-probabilities of the categories that exist, and normalise them again."""
    exists = probabilities > 0
    # A shift is at most a difference of floored logarithms, so this can't overflow.
    shifted = np.maximum(probabilities, _MIN_PROBABILITY) * np.exp(shift) * exists
    shifted /= shifted.sum(axis=2, keepdims=True)
    return np.maximum(shifted, _MIN_PROBABILITY * exists)


@dataclass(frozen=True, eq=False)
class Bernoullis:
    """The family of independent binary columns. `LearnableFamily` says what its methods are for.

    Attributes
    ----------
    means : array of shape (components, columns)
        Each P(1), strictly between 0 and 1.
    """

    kind: ClassVar[Kind] = Kind.BINARY

    means: Array

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows to condition on at once: fewer, where each takes more work."""
        return int(np.clip(2**23 // self.means.size, 64, _MAX_BLOCK_SIZE))

    def given(self, tilt: Tilt) -> LearnablePosteriors:
        """Condition every component on each row's tilt, by matrix products if the tilt takes few values."""
        cases = tilt.binary.cases
        if cases is None:
            return BitByBit(np.stack([1 - self.means, self.means], axis=2), tilt.binary.weights)
        return _BitsByCase(self.means, cases)

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row of bits from each of these components."""
        means = self.means[components]
        if tilt is not None:
            means = tilted_means(means, tilt.binary.log_odds())
        return (generator.random(means.shape) < means).astype(np.uint8)

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """Set each mean to the smoothed share of expected ones."""
        (ones,) = statistics
        return type(self)((ones + _PSEUDO_COUNT) / (counts[:, None] + 2 * _PSEUDO_COUNT))

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Extrapolate in log-odds."""
        means = expit((1 + momentum) * logit(self.means) - momentum * logit(earlier.means))
        return type(self)(means.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """Append a twin for each of these components, and move their means in opposite directions."""
        means = 0.96 * self.means + 0.02  # EM is slow to move a mean that is very near 0 or 1.
        variances = (means * (1 - means))[parents]
        nudges = generator.uniform(-_BINARY_NUDGE, _BINARY_NUDGE, variances.shape) * variances
        twins = means[parents] + nudges
        means[parents] -= nudges
        return type(self)(np.vstack([means, twins]))

    def take(self, components: Array) -> Self:
        """Keep only these components."""
        return type(self)(self.means[components])

    def split_priorities(self, weights: Array) -> Array:
        """Rate each component by its weight and its Gini impurity."""
        return 4 * weights * (self.means * (1 - self.means)).sum(axis=1)

    def check(self, n_components: int, kinds: ColumnKinds) -> None:
        """Raise ValueError unless it has this many components, and these columns."""
        if self.means.shape != (n_components, len(kinds)):
            raise ValueError("its components don't match")


class _CategoriesByCase(CellByCell):
    """The posteriors of categorical components, whose E-step is two matrix products with the cases' indicators."""

    def __init__(self, probabilities: Array, weights: Array, cases: Cases) -> None:
        super().__init__(probabilities, weights)
        self._indicators = cases.indicators()
        self._case_weights = cases.values.swapaxes(0, 1)  # [column, case, category]
        self._likelihoods = (self._case_weights @ self._prior).swapaxes(0, 1)  # [case, column, component]

    @cached_property
    def log_likelihoods(self) -> Array:
        by_case = np.log(self._likelihoods).reshape(len(self._indicators), -1)
        return parallel.matmul(by_case.T, self._indicators)

    def statistics(self, responsibilities: Array) -> list[Array]:
        case_counts = parallel.matmul(self._indicators, responsibilities.T).reshape(self._likelihoods.shape)
        ratios = (case_counts / self._likelihoods).swapaxes(0, 1)
        counts = (self._case_weights.swapaxes(1, 2) @ ratios) * self._prior
        return [counts.transpose(2, 0, 1)]


class _BitsByCase:
    """The posteriors of Bernoulli components, by matrix products with the cases' indicators."""

    def __init__(self, means: Array, cases: Cases) -> None:
        self._means = means[:, None]
        self._cases = cases
        self._indicators = cases.indicators()
        by_case = log_weights(self._means, cases.values)
        self.log_likelihoods = parallel.matmul(by_case.reshape(len(means), -1), self._indicators)

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        by_case = tilted_means(self._means, self._cases.values)
        means = np.zeros(self._cases.has_case.shape[1:])
        for case, indicator in enumerate(self._cases.has_case):
            case_means = parallel.matmul(by_case[:, case].T, responsibilities)
            case_means *= indicator
            means += case_means
        return Moments.of_binary(means.T.clip(0, 1, order="C"), with_variance)

    def statistics(self, responsibilities: Array) -> list[Array]:
        by_case = tilted_means(self._means, self._cases.values)
        counts = parallel.matmul(responsibilities, self._indicators.T).reshape(by_case.shape)
        return [(counts * by_case).sum(axis=1)]


def log_weights(means: Array, log_odds: Array) -> Array:
    """Give the logarithm of each independent bit's mean weight, under a tilt whose larger weight is 1."""
    weight_of_one = np.exp(np.minimum(log_odds, 0))
    weight_of_zero = np.exp(-np.maximum(log_odds, 0))
    return np.log(weight_of_one * means + weight_of_zero * (1 - means))


def tilted_means(means: Array, log_odds: Array) -> Array:
    """Give each independent bit's posterior P(1), under a tilt with these log-odds."""
    return expit(logit(means) + log_odds)
