"""A mixture whose components are a product over the kinds of column, each kind from one family."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from scipy.special import softmax

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Moments, Tilt, moments_by_group
from debolt.priors.mixture.discrete import Bernoullis, Categoricals
from debolt.priors.mixture.gaussians import Gaussians
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, choose, flattened, under
from debolt.runtime.randomness import Stream


class Given(Protocol):
    """A family under one factor of a tilt. `responsibilities` and `log_likelihoods` are (components, rows)."""

    @property
    def log_likelihoods(self) -> Array: ...

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments: ...

    def statistics(self, responsibilities: Array) -> list[Array]:
        """What `improved` needs, summed over the rows."""


class Family(Protocol):
    """Every component's law for the columns of one kind."""

    def rows_a_block(self, factor: Any) -> int: ...

    def given(self, factor: Any) -> Given: ...

    def draw(self, components: Array, factor: Any, generator: np.random.Generator) -> Array:
        """A row from each of these components: under that row of the factor, unless it is None."""

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """The M-step."""

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Further on the way from `earlier`."""

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """With a twin after the others for each of these components, nudged apart from it."""

    def take(self, components: Array) -> Self:
        """Return these components alone."""

    def looseness(self, weights: Array) -> Array:
        """How much each component of these weights stands to gain from a split."""

    def to_arrays(self) -> dict[str, Array]: ...


@dataclass(frozen=True, eq=False)
class FiniteMixture(Prior):
    """weights: (components,), the mixing weights."""

    family_types: ClassVar[dict[Kind, Any]] = {
        Kind.BINARY: Bernoullis,
        Kind.CATEGORICAL: Categoricals,
        Kind.CONTINUOUS: Gaussians,
    }

    weights: Array
    families: dict[Kind, Any]
    kinds: ColumnKinds

    @property
    def has_exact_posterior(self) -> bool:
        """It has: its components are summed over."""
        return True

    def batch_size(self, tilt: Tilt) -> int:
        return 4096

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition:
        return LogPartition.exactly(0.0)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        return LogPartition.exactly(np.concatenate(self._each_block(tilt, lambda block, _: block.log_evidence)))

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        def of_group(group: Tilt) -> Moments:
            return Moments.joined(self._each_block(group, lambda block, _: block.moments(with_variance, self.kinds)))

        return moments_by_group(tilt, of_group)

    def responsibilities(self, tilt: Tilt) -> Array:
        """(components, rows)."""
        return np.hstack(self._each_block(tilt, lambda block, _: block.responsibilities))

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        def draws(block: _Block, rows: slice) -> Array:
            generator, size = stream[rows.start].generator(), rows.stop - rows.start
            picks = choose(block.responsibilities.T, count, generator).T.reshape(-1)
            repeated = np.tile(np.arange(rows.start, rows.stop), count)
            parts = [self._draw(picks[part], tilt.take(repeated[part]), generator) for part in blocks(len(picks), 4096)]
            return np.concatenate(parts).reshape(count, size, -1)

        return np.concatenate(self._each_block(tilt, draws), axis=1)

    def sample(self, count: int, stream: Stream) -> Array:
        generator = stream.generator()
        return self._draw(generator.choice(len(self.weights), count, p=self.weights), None, generator)

    def statistics(self, tilt: Tilt, counts: Array | None, tallies: Array) -> list[list[Array]]:
        """The E-step's sums over rows seen `counts` times.

        First come log Z′, each component's rows and its share of the (rows, any) `tallies`. Then come each family's.
        """
        counts = np.ones(len(tilt)) if counts is None else counts
        reals = self.families.get(Kind.CONTINUOUS)
        if len(self.weights) == 1 and isinstance(reals, Gaussians) and not reals.sketched:
            sketched = self.families | {Kind.CONTINUOUS: replace(reals, sketched=True)}
            return replace(self, families=sketched).statistics(tilt, counts, tallies)
        return summed(self._each_block(tilt, lambda block, rows: block.statistics(counts[rows], tallies[rows])))

    def improved(self, statistics: list[list[Array]]) -> Self:
        (_, counts, _), *rest = statistics
        pairs = zip(self.families.items(), rest, strict=True)
        families = {kind: family.improved(counts, own) for (kind, family), own in pairs}
        return replace(self, weights=(counts + 1e-3) / (counts + 1e-3).sum(), families=families)

    def without(self, components: Array) -> Self:
        """Return the mixture of the other components."""
        kept = np.delete(np.arange(len(self.weights)), components)
        families = {kind: family.take(kept) for kind, family in self.families.items()}
        return replace(self, weights=self.weights[kept] / self.weights[kept].sum(), families=families)

    def with_reals(self, reals: Gaussians) -> Self:
        """Return the mixture with this family for its real columns."""
        return replace(self, families=self.families | {Kind.CONTINUOUS: reals})

    def beyond(self, earlier: Self, momentum: float) -> Self:
        if len(self.weights) != len(earlier.weights):
            return self
        families = {kind: family.beyond(earlier.families[kind], momentum) for kind, family in self.families.items()}
        return replace(self, weights=weights_beyond(self.weights, earlier.weights, momentum), families=families)

    def grown(self, components: int, generator: np.random.Generator, light: float = 0.0) -> Self:
        """With the loosest components split, until there are this many. Those with less weight than `light` go last."""
        missing = min(components - len(self.weights), max(len(self.weights) // 2, 1))
        if missing <= 0:
            return self
        looseness = np.sum([family.looseness(self.weights) for family in self.families.values()], axis=0)
        parents = np.lexsort((-looseness, self.weights < light))[:missing]
        weights = self.weights.copy()
        weights[parents] /= 2
        families = {kind: family.split(parents, generator) for kind, family in self.families.items()}
        return replace(self, weights=np.append(weights, weights[parents]), families=families).grown(
            components, generator, light
        )

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Self:
        """As a machine's."""
        family = self.families[Kind.CONTINUOUS]
        own, units = family.units[:, None] * loading, np.linalg.norm(np.vstack([loading, rest]), axis=0)
        covariances = (own.T @ family.covariances @ own + rest.T @ rest) / np.outer(units, units)
        reals = Gaussians(centre + family.centre @ loading, units, family.means @ own / units, covariances)
        return replace(self, families={Kind.CONTINUOUS: reals}, kinds=ColumnKinds.all_continuous(len(centre)))

    def only(self, component: int) -> Self:
        """As though the others had no weight."""
        return replace(self, weights=np.where(np.arange(len(self.weights)) == component, 1, 1e-300))

    def describe(self) -> dict[str, Any]:
        return {"components": len(self.weights)}

    def to_arrays(self) -> dict[str, Array]:
        return {"weights": self.weights} | flattened({kind: own.to_arrays() for kind, own in self.families.items()})

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        weights = arrays["weights"]
        if weights.ndim != 1 or weights.min() <= 0:
            raise ValueError("its mixing weights aren't positive")
        families = {
            kind: cls.family_types[kind].from_arrays(under(kind, arrays), len(weights), kinds[own])
            for kind, own in kinds.groups.items()
        }
        return cls(weights, families, kinds)

    def _draw(self, picks: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        factors = {} if tilt is None else tilt.factors
        parts = {kind: family.draw(picks, factors.get(kind), generator) for kind, family in self.families.items()}
        return self.kinds.interleave(parts)

    def _each_block(self, tilt: Tilt, answer: Callable[["_Block", slice], Any]) -> list[Any]:
        size = min(family.rows_a_block(tilt.factors[kind]) for kind, family in self.families.items())
        return parallel.run(lambda rows: answer(_Block(self, tilt.take(rows)), rows), blocks(len(tilt), size))


class _Block:
    """Some rows under a mixture."""

    def __init__(self, mixture: FiniteMixture, tilt: Tilt) -> None:
        self._given: dict[Kind, Given] = {kind: own.given(tilt.factors[kind]) for kind, own in mixture.families.items()}
        parts = [given.log_likelihoods for given in self._given.values()]
        joint = sum(parts, np.log(mixture.weights, dtype=np.float64).astype(parts[0].dtype)[:, None])
        best = joint.max(axis=0)
        self.responsibilities = np.exp(np.maximum(joint - best, -60))
        totals = self.responsibilities.sum(axis=0)
        self.responsibilities /= totals
        self.log_evidence = tilt.log_constant + best + np.log(totals)

    def moments(self, with_variance: bool, kinds: ColumnKinds) -> Moments:
        parts = {kind: given.moments(self.responsibilities, with_variance) for kind, given in self._given.items()}
        return Moments.woven(parts, kinds)

    def statistics(self, counts: Array, tallies: Array) -> list[list[Array]]:
        weighted = self.responsibilities * counts.astype(self.responsibilities.dtype)
        own = [self.log_evidence @ counts, weighted.sum(axis=1, dtype=np.float64), self.responsibilities @ tallies]
        return [own, *(given.statistics(weighted) for given in self._given.values())]


def summed(statistics: list[list[list[Array]]]) -> list[list[Array]]:
    groups = zip(*statistics, strict=True)
    return [[sum(arrays[1:], arrays[0]) for arrays in zip(*group, strict=True)] for group in groups]


def weights_beyond(weights: Array, earlier: Array, momentum: float) -> Array:
    """A weight as small as the floor changes nothing, and can still grow back."""
    return np.maximum(softmax((1 + momentum) * np.log(weights) - momentum * np.log(earlier)), 1e-35)
