"""A prior whose guesses at blanks, and at noisy bits and categories, are pooled with those of other models.

A prior is chosen for how well it fits whole rows. Simpler ones, and regressions, often predict one cell better.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Moments, Tilt
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.stacking.regression import Regression
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array, flattened, under
from debolt.runtime.randomness import Stream


@dataclass(frozen=True, eq=False)
class Pool:
    """helpers: mixtures and regressions. weights: (1 + helpers, columns), the prior's first."""

    helpers: list[Any]
    weights: Array

    def to_arrays(self) -> dict[str, Array]:
        return flattened(dict(enumerate(own.to_arrays() for own in self.helpers))) | {"weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        each = [under(str(at), arrays) for at in range(len(arrays["weights"]) - 1)]
        if arrays["weights"].shape[1:] != (len(kinds),):
            raise ValueError("its pool doesn't match its columns")
        helpers = [(Regression if "knots" in own else FiniteMixture).from_arrays(own, kinds) for own in each]
        return cls(helpers, arrays["weights"])


@dataclass(frozen=True)
class Pooled(Wrapper):
    """All but its posterior is the prior's own."""

    pool: Pool

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        own, kinds, parts = self.prior.posterior(tilt, stream, with_variance), self.prior.kinds, dict[Kind, Moments]()
        if all(
            (factor.seen if kind is Kind.CONTINUOUS else factor.exact).all() for kind, factor in tilt.factors.items()
        ):
            return own
        each = [own, *(helper.posterior(tilt, stream, with_variance) for helper in self.pool.helpers)]
        for kind, factor in tilt.factors.items():
            columns = kinds.columns(kind)
            members, weights = [one.of_columns(columns, kinds) for one in each], self.pool.weights[:, None, columns]
            if kind is Kind.CONTINUOUS:
                parts[kind] = _of_reals(members, weights, factor.seen)
                continue
            pooled = sum(share[..., None] * cavity(one, factor) for share, one in zip(weights, members, strict=True))
            pooled = pooled * factor.weights
            pooled /= pooled.sum(axis=2, keepdims=True)
            parts[kind] = (
                Moments.of_bits(pooled[:, :, 1], with_variance)
                if kind is Kind.BINARY
                else Moments.of_categories(pooled)
            )
        return Moments.woven(parts, kinds)


def cavity(posterior: Moments, factor: Any) -> Array:
    """(rows, columns, states): what the rest of each row says of a cell, among the states that its own tilt allows."""
    given = posterior.probabilities
    given = np.stack([1 - posterior.mean, posterior.mean], axis=2) if given is None else given
    weights = factor.weights
    alone = np.divide(given + 1e-12, weights, out=np.zeros(weights.shape), where=weights > 1e-9)
    return alone / alone.sum(axis=2, keepdims=True)


def _of_reals(members: list[Moments], weights: Array, seen: Array) -> Moments:
    means = np.array([own.mean for own in members])
    mean, variance = (weights * means).sum(axis=0), members[0].variance
    if variance is not None:
        spreads = np.array([own.variance for own in members]) + np.square(means - mean)
        variance = np.where(seen, variance, (weights * spreads).sum(axis=0))
    return Moments(np.where(seen, members[0].mean, mean), variance)
