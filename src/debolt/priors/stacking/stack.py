"""A prior whose estimates of missing values, and of noisy discrete ones, are stacked with those of base models.

A prior is chosen for how well it fits whole rows. A model of one column often predicts its cells better.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from debolt.core import storage
from debolt.core.factors import BinaryTilt, CategoricalTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.stacking.regressions import Regressions
from debolt.priors.stacking.splines import SplineRegression
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

BaseModel = SplineRegression | FiniteMixture | Regressions  # The first two are what files of version 2 hold.


@dataclass(frozen=True, eq=False)
class Stack:
    """The base models that are stacked with a prior, and the weights of them all.

    Attributes
    ----------
    base_models : list of BaseModel
    weights : array of shape (1 + base models, columns)
        The prior's come first. Each column's sum to 1.
    """

    base_models: list[BaseModel] = field(metadata=storage.stored_as(""))
    weights: Array

    def check_stored(self) -> None:
        """Raise ValueError unless the prior and each base model have their weights."""
        if len(self.weights) != 1 + len(self.base_models):
            raise ValueError("its stacking weights don't match its base models")

    def to_arrays(self) -> dict[str, Array]:
        """Give its weights, and each base model's arrays under its number."""
        return storage.to_arrays(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        """Read what `to_arrays` gave. It raises ValueError if they aren't for columns of these kinds."""
        stack = storage.from_arrays(cls, arrays, kinds)
        if stack.weights.shape[1:] != (len(kinds),):
            raise ValueError("its stacking weights don't match its columns")
        return stack


@dataclass(frozen=True)
class Stacked(Wrapper):
    """A prior with a stacked posterior. Its samples, draws and scores are the inner prior's alone.

    Attributes
    ----------
    prior : Prior
    stack : Stack
    """

    stack: Stack

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each column a weighted mean of the prior's and the base models' predictions."""
        from_prior = self.prior.posterior(tilt, stream, with_variance)
        if not _has_cells_to_stack(tilt):
            return from_prior
        from_base_models = [model.posterior(tilt, stream, with_variance) for model in self.stack.base_models]
        parts: dict[Kind, Moments] = {}
        for kind, factor in tilt.factors.items():
            columns = self.kinds.columns(kind)
            members = [moments.of_columns(columns, self.kinds) for moments in (from_prior, *from_base_models)]
            weights = self.stack.weights[:, None, columns]
            if kind is Kind.CONTINUOUS:
                parts[kind] = _stacked_continuous(members, weights, factor.is_informed)
            elif kind is Kind.BINARY:
                parts[kind] = Moments.of_binary(_stacked_discrete(members, weights, factor)[:, :, 1], with_variance)
            else:
                parts[kind] = Moments.of_categories(_stacked_discrete(members, weights, factor))
        return Moments.interleaved(parts, self.kinds)


def category_probabilities(posterior: Moments) -> Array:
    """Give the probabilities of shape (rows, columns, categories) of columns that are all binary or all categorical."""
    if posterior.probabilities is None:
        return np.stack([1 - posterior.mean, posterior.mean], axis=2)
    return posterior.probabilities


def _has_cells_to_stack(tilt: Tilt) -> bool:
    """Tell whether any continuous cell is missing, or any discrete one isn't exact."""
    for kind, factor in tilt.factors.items():
        is_left_to_prior = factor.is_informed if kind is Kind.CONTINUOUS else factor.exact
        if not is_left_to_prior.all():
            return True
    return False


def _stacked_discrete(members: list[Moments], weights: Array, factor: BinaryTilt | CategoricalTilt) -> Array:
    """Average what the members predict from the rest of each row, and then apply each cell's own tilt."""
    predicted = sum(
        weight[..., None] * cavity(category_probabilities(member), factor.weights)
        for weight, member in zip(weights, members, strict=True)
    )
    probabilities = predicted * factor.weights
    return probabilities / probabilities.sum(axis=2, keepdims=True)


def cavity(probabilities: Array, weights: Array) -> Array:
    """Take a tilt's weights out of posterior probabilities, which leaves what the rest of each row says of a cell."""
    untilted = np.divide(probabilities + 1e-12, weights, out=np.zeros(weights.shape), where=weights > 1e-9)
    return untilted / untilted.sum(axis=2, keepdims=True)


def _stacked_continuous(members: list[Moments], weights: Array, is_informed: Array) -> Moments:
    """Give missing values the moments of the members' mixture, and leave the others to the prior, which is first."""
    means = np.array([member.mean for member in members])
    mean = (weights * means).sum(axis=0)
    variance = members[0].variance
    if variance is not None:
        squared_errors = np.array([member.variance for member in members]) + np.square(means - mean)
        variance = np.where(is_informed, variance, (weights * squared_errors).sum(axis=0))
    return Moments(np.where(is_informed, members[0].mean, mean), variance)
