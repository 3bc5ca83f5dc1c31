"""A mixture whose components are each a product over the kinds of column, with one family for each kind."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Generic, Self, TypeVar

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition, Prior
from debolt.core.storage import stored_as
from debolt.core.tilt import Tilt, moments_by_group
from debolt.priors.mixture.discrete import Bernoullis, Categoricals
from debolt.priors.mixture.family import Family, LearnableFamily, Posteriors
from debolt.priors.mixture.gaussians import Gaussians
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, choose
from debolt.runtime.randomness import Stream

FamilyType = TypeVar("FamilyType", bound=Family)
Learnable = TypeVar("Learnable", bound=LearnableFamily)
Result = TypeVar("Result")

# A file is read as the first of these whose arrays are all there. Gaussians have `means` too, so they go first.
StandardFamily = Gaussians | Categoricals | Bernoullis

MIN_WEIGHT = 1e-35  # A weight this small changes nothing, and can still grow back.
_WEIGHT_PSEUDO_COUNT = 1e-3  # It keeps an empty component's weight above zero.
_MIN_LOG_RESPONSIBILITY = -60  # Smaller ones would bring subnormal numbers, which are slow, into float32 products.
_DRAWS_A_BLOCK = 4096  # Each draw needs a copy of its row's tilt, so this bounds the memory.


@dataclass(frozen=True, eq=False)
class BaseMixture(Prior, Generic[FamilyType]):
    """A mixture of any families. Its posteriors and likelihoods are exact sums over its components.

    Attributes
    ----------
    weights : array of shape (components,)
        The mixing weights.
    families : dict
        The family of each kind of column that is present.
    kinds : ColumnKinds
    """

    weights: Array
    families: dict[Kind, FamilyType]
    kinds: ColumnKinds

    @property
    def has_exact_posterior(self) -> bool:
        """It has, since its components are summed over."""
        return True

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give each row's log Σ P(y) tilt(y), exactly."""
        parts = self.map_blocks(tilt, lambda block, _: self._assign(block).log_evidence)
        return LogPartition.exactly(np.concatenate(parts))

    def responsibilities(self, tilt: Tilt) -> Array:
        """Give the (components, rows) posterior probability that each row came from each component."""
        return np.hstack(self.map_blocks(tilt, lambda block, _: self._assign(block).responsibilities))

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each row's posterior moments, exactly."""

        def of_block(block: Tilt, _: slice) -> Moments:
            posteriors = {kind: family.given(block) for kind, family in self.families.items()}
            responsibilities = Assignment.of(self.weights, posteriors.values(), block).responsibilities
            moments = {kind: part.moments(responsibilities, with_variance) for kind, part in posteriors.items()}
            return Moments.interleaved(moments, self.kinds)

        return moments_by_group(tilt, lambda group: Moments.joined(self.map_blocks(group, of_block)))

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw (count, rows, columns): a component by its responsibility, and then a row from its posterior."""

        def of_block(block: Tilt, rows: slice) -> Array:
            generator = stream[rows.start].generator()
            responsibilities = self._assign(block).responsibilities
            components = choose(responsibilities.T, count, generator).T.reshape(-1)
            row_of_draw = np.tile(np.arange(len(block)), count)
            draws = []
            for part in blocks(len(components), _DRAWS_A_BLOCK):
                draws.append(self._draw(components[part], block.take(row_of_draw[part]), generator))
            return np.concatenate(draws).reshape(count, len(block), -1)

        return np.concatenate(self.map_blocks(tilt, of_block), axis=1)

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw (count, columns): a component by its weight, and then a row from it."""
        generator = stream.generator()
        components = generator.choice(len(self.weights), count, p=self.weights)
        return self._draw(components, None, generator)

    def describe(self) -> dict[str, object]:
        """Give its number of components."""
        return {"components": len(self.weights)}

    def check_stored(self) -> None:
        """Raise ValueError unless its weights are positive, and it has a family for each kind of its columns."""
        if self.weights.ndim != 1 or self.weights.min() <= 0:
            raise ValueError("its mixing weights aren't positive")
        family_kinds = {kind: family.kind for kind, family in self.families.items()}
        if family_kinds != {kind: kind for kind in self.kinds.groups}:
            raise ValueError("its components don't match its columns")

    def _assign(self, tilt: Tilt) -> "Assignment":
        posteriors = [family.given(tilt) for family in self.families.values()]
        return Assignment.of(self.weights, posteriors, tilt)

    def _draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        parts = {kind: family.draw(components, tilt, generator) for kind, family in self.families.items()}
        return self.kinds.interleave(parts)

    def map_blocks(self, tilt: Tilt, function: Callable[[Tilt, slice], Result]) -> list[Result]:
        """Call a function on each block of rows, in parallel, with the block's tilt and its place in the whole."""
        size = min(family.block_size(tilt) for family in self.families.values())
        return parallel.run(lambda block: function(*block), tilt.in_blocks(size))


@dataclass(frozen=True)
class Assignment:
    """How some rows are shared among the components: (components, rows) responsibilities, and (rows,) log evidence."""

    responsibilities: Array
    log_evidence: Array

    @classmethod
    def of(cls, weights: Array, posteriors: Iterable[Posteriors], tilt: Tilt) -> Self:
        """Apply Bayes' rule, in the precision of the first family's log-likelihoods."""
        log_likelihoods = [part.log_likelihoods for part in posteriors]
        log_weights = np.log(weights, dtype=np.float64).astype(log_likelihoods[0].dtype)
        log_joint = np.add(log_weights[:, None], log_likelihoods[0], dtype=np.result_type(*log_likelihoods), order="C")
        for others in log_likelihoods[1:]:
            log_joint += others
        highest = log_joint.max(axis=0)
        log_joint -= highest
        np.maximum(log_joint, _MIN_LOG_RESPONSIBILITY, out=log_joint)
        responsibilities = np.exp(log_joint, out=log_joint)
        totals = responsibilities.sum(axis=0)
        responsibilities /= totals
        return cls(responsibilities, tilt.log_constant + highest + np.log(totals))


@dataclass(frozen=True)
class Statistics:
    """What an E-step sums over some rows. Those of several batches can be added.

    Attributes
    ----------
    log_evidence : float
    counts : array of shape (components,)
        Each component's expected rows.
    tallies : array of shape (components, any)
        Each component's share of the tallies that came with the rows.
    of_families : dict
        Each family's sufficient statistics, by its kind.
    """

    log_evidence: float
    counts: Array
    tallies: Array
    of_families: dict[Kind, list[Array]]

    def __add__(self, other: Self) -> Self:
        of_families = {}
        for kind, arrays in self.of_families.items():
            of_families[kind] = list(map(operator.add, arrays, other.of_families[kind]))
        return replace(
            self,
            log_evidence=self.log_evidence + other.log_evidence,
            counts=self.counts + other.counts,
            tallies=self.tallies + other.tallies,
            of_families=of_families,
        )


@dataclass(frozen=True, eq=False)
class FiniteMixture(BaseMixture[StandardFamily]):
    """The mixture that EM learns. In a component, continuous columns are Gaussian and the others independent."""

    families: dict[Kind, StandardFamily] = field(metadata=stored_as(""))

    @property
    def gaussians(self) -> Gaussians:
        """The family of its continuous columns. It raises KeyError if it has none."""
        family = self.families[Kind.CONTINUOUS]
        assert isinstance(family, Gaussians)
        return family

    @property
    def bernoullis(self) -> Bernoullis:
        """The family of its binary columns. It raises KeyError if it has none."""
        family = self.families[Kind.BINARY]
        assert isinstance(family, Bernoullis)
        return family

    def with_family(self, family: StandardFamily) -> Self:
        """Give the mixture with this family in place of the one of its kind."""
        return replace(self, families=self.families | {family.kind: family})

    def check_stored(self) -> None:
        """Raise ValueError unless each family fits the weights and its columns."""
        super().check_stored()
        for kind, columns in self.kinds.groups.items():
            self.families[kind].check(len(self.weights), self.kinds[columns])

    # Expectation-maximisation.

    def statistics(self, tilt: Tilt, counts: Array | None, tallies: Array) -> Statistics:
        """Take an E-step on rows that were seen `counts` times. Each row's `tallies` are shared out as the row is."""
        if counts is None:
            counts = np.ones(len(tilt))
        mixture = self
        if len(self.weights) == 1 and Kind.CONTINUOUS in self.families:
            mixture = self.with_family(replace(self.gaussians, may_sketch=True))

        def of_block(block: Tilt, rows: slice) -> Statistics:
            posteriors = {kind: family.given(block) for kind, family in mixture.families.items()}
            assignment = Assignment.of(self.weights, posteriors.values(), block)
            responsibilities = assignment.responsibilities
            expected_counts = responsibilities * counts[rows].astype(responsibilities.dtype)
            return Statistics(
                log_evidence=float(assignment.log_evidence @ counts[rows]),
                counts=expected_counts.sum(axis=1, dtype=np.float64),
                tallies=responsibilities @ tallies[rows],
                of_families={kind: part.statistics(expected_counts) for kind, part in posteriors.items()},
            )

        return reduce(operator.add, mixture.map_blocks(tilt, of_block))

    def improved(self, statistics: Statistics) -> Self:
        """Take an M-step."""
        families = {}
        for kind, family in self.families.items():
            families[kind] = family.improved(statistics.counts, statistics.of_families[kind])
        smoothed = statistics.counts + _WEIGHT_PSEUDO_COUNT
        return replace(self, weights=smoothed / smoothed.sum(), families=families)

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Extrapolate from `earlier` through this mixture, unless a component was dropped between them."""
        if len(self.weights) != len(earlier.weights):
            return self
        families = {}
        for kind, family in self.families.items():
            families[kind] = _family_beyond(family, earlier.families[kind], momentum)
        return replace(self, weights=weights_beyond(self.weights, earlier.weights, momentum), families=families)

    # Other mixtures that are made from it.

    def grown(self, n_components: int, generator: np.random.Generator, light_weight: float = 0.0) -> Self:
        """Split the components that have most to gain, up to half of them at a time, until there are this many.

        Those that weigh less than `light_weight` are split last.
        """
        n_splits = min(n_components - len(self.weights), max(len(self.weights) // 2, 1))
        if n_splits <= 0:
            return self
        priorities = np.sum([family.split_priorities(self.weights) for family in self.families.values()], axis=0)
        parents = np.lexsort((-priorities, self.weights < light_weight))[:n_splits]
        weights = self.weights.copy()
        weights[parents] /= 2
        families = {kind: family.split(parents, generator) for kind, family in self.families.items()}
        larger = replace(self, weights=np.append(weights, weights[parents]), families=families)
        return larger.grown(n_components, generator, light_weight)

    def without(self, components: Array) -> Self:
        """Give the mixture of the other components."""
        kept = np.delete(np.arange(len(self.weights)), components)
        families = {kind: family.take(kept) for kind, family in self.families.items()}
        return replace(self, weights=self.weights[kept] / self.weights[kept].sum(), families=families)

    def only(self, component: int) -> Self:
        """Give the mixture in which every other component has next to no weight."""
        weights = np.full(len(self.weights), 1e-300)
        weights[component] = 1
        return replace(self, weights=weights)

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Self:
        """For continuous rows y, give the mixture of centre + y loading + z rest, where z is standard normal."""
        gaussians = self.gaussians.embedded(centre, loading, rest)
        return replace(self, families={Kind.CONTINUOUS: gaussians}, kinds=ColumnKinds.all_continuous(len(centre)))


def _family_beyond(family: Learnable, earlier: Learnable, momentum: float) -> Learnable:
    """Extrapolate between two families that are of one type, as those of one kind always are."""
    return family.beyond(earlier, momentum)


def weights_beyond(weights: Array, earlier: Array, momentum: float) -> Array:
    """Extrapolate from `earlier` probabilities through these, in their logarithms, so that they stay positive."""
    log_weights = (1 + momentum) * np.log(weights) - momentum * np.log(earlier)
    ratios = np.exp(log_weights - log_weights.max())
    return np.maximum(ratios / ratios.sum(), MIN_WEIGHT)
