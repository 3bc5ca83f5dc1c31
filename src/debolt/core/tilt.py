"""Tilts, which are all that passes from a channel to a prior, and the moments that pass back.

For each observed row x of a batch, a tilt is the weight exp(−β φ(x, y)) as a function of the clean row y.
It is a constant times one factor for each kind of column. Arrays are (rows, columns) unless stated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from debolt.core.kinds import ColumnKinds, Kind
from debolt.runtime.arrays import Array, Index

IMPOSSIBLE = 1e4  # The cost in nats of going against an exact cell, where infinity would give NaN.


@dataclass(frozen=True)
class BinaryTilt:
    """Theorem 1. The weight is 1, less |field| in the exponent for each bit against its field.

    field: added to the log-odds of y = 1; zero for blank and exact cells.
    exact: true where y must equal `value`, which is read only there. A value between 0 and 1 is P(y = 1).
    """

    kind: ClassVar[Kind] = Kind.BINARY

    field: Array
    exact: Array
    value: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.field, self.exact, self.value

    def take(self, rows: Index) -> "BinaryTilt":
        return BinaryTilt(self.field[rows], self.exact[rows], self.value[rows])

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        """Side by side, and then with the columns in this order."""
        return cls(*(_stacked(parts, name, order) for name in ("field", "exact", "value")))

    def log_odds(self, certain: float = IMPOSSIBLE) -> Array:
        """`field`, with ±`certain` in the exact cells. An exact cell that holds a probability gives its log-odds."""
        if not self.exact.any():
            return self.field
        return np.where(self.exact, logit(self.value, dtype=np.float64).clip(-certain, certain), self.field)

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        """Each cell's mean and variance under a flat prior."""
        mean = expit(self.log_odds())
        return mean, mean * (1 - mean)

    @property
    def weights(self) -> Array:
        """As for categories."""
        log_odds = self.log_odds()
        return np.exp(np.minimum(np.stack([-log_odds, log_odds], axis=2), 0))


@dataclass(frozen=True)
class CategoricalTilt:
    """weights: (rows, columns, states), of which each cell's largest is 1, and those past a column's last state 0."""

    kind: ClassVar[Kind] = Kind.CATEGORICAL

    weights: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.weights,)

    def take(self, rows: Index) -> "CategoricalTilt":
        return CategoricalTilt(self.weights[rows])

    @cached_property
    def exact(self) -> Array:
        return np.count_nonzero(self.weights, axis=2) == 1

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        return self.weights.argmax(axis=2), 1 - 1 / self.weights.sum(axis=2)

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        most = max(part.weights.shape[2] for part in parts)
        padded = [cls(np.pad(part.weights, ((0, 0), (0, 0), (0, most - part.weights.shape[2])))) for part in parts]
        return cls(_stacked(padded, "weights", order))


@dataclass(frozen=True)
class CellLikelihood:
    """A channel's own likelihood for these `cells` of these `columns`, in which it observed these values."""

    channel: Any
    columns: Array
    observed: Array
    cells: Array

    def take(self, rows: Index) -> "CellLikelihood":
        return CellLikelihood(self.channel.of_rows(rows), self.columns, self.observed[rows], self.cells[rows])


@dataclass(frozen=True)
class ContinuousTilt:
    """Theorem 2. The weight is N(observed; y, variance), over the cells seen.

    observed: in float64 and the data's units, and zero where not `seen`.
    variance: (columns,), (rows, columns) or (rows, columns, columns); zero for an exact cell.
    likelihoods: where the weight isn't Gaussian, the true one. The Gaussian is then a start, for a prior to refine.
    """

    kind: ClassVar[Kind] = Kind.CONTINUOUS

    observed: Array
    variance: Array
    seen: Array
    likelihoods: tuple[CellLikelihood, ...] = ()

    @classmethod
    def of(cls, observed: Array, variance: Array) -> Self:
        """NaN in either makes a cell blank."""
        values, variance = observed.astype(np.float64), np.asarray(variance, np.float64)
        seen = ~np.isnan(values)
        if variance.ndim < 2:
            variance = np.broadcast_to(variance, values.shape[1])
        else:
            seen &= ~np.isnan(variance if variance.ndim == 2 else np.diagonal(variance, axis1=1, axis2=2))
            variance = np.where(seen if variance.ndim == 2 else seen[:, None] & seen[:, :, None], variance, 0)
        return cls(values if seen.all() else np.where(seen, values, 0), variance, seen)

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.observed, self.variance, self.seen

    def take(self, rows: Index) -> "ContinuousTilt":
        variance = self.variance if self.variance.ndim == 1 else self.variance[rows]
        return ContinuousTilt(
            self.observed[rows], variance, self.seen[rows], tuple(own.take(rows) for own in self.likelihoods)
        )

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        axes = max(part.variance.ndim for part in parts)
        variance = np.hstack([part.variance if axes == 1 else part.cell_variance for part in parts])
        if axes == 3:
            variance, ends = variance[:, None] * np.eye(len(order)), np.cumsum([part.seen.shape[1] for part in parts])
            for part, end in zip(parts, ends, strict=True):
                if part.variance.ndim == 3:
                    variance[:, end - part.seen.shape[1] : end, end - part.seen.shape[1] : end] = part.variance
            variance = variance[:, order]
        variance = variance[..., order]
        starts, places = np.cumsum([0] + [part.seen.shape[1] for part in parts]), order.argsort()
        likelihoods = tuple(
            replace(own, columns=places[start + own.columns])
            for part, start in zip(parts, starts, strict=False)
            for own in part.likelihoods
        )
        return cls(_stacked(parts, "observed", order), variance, _stacked(parts, "seen", order), likelihoods)

    def plain(self) -> "ContinuousTilt":
        return replace(self, likelihoods=())

    def with_likelihood(self, channel: Any, observed: Array, cells: Array) -> "ContinuousTilt":
        """It takes these cells over from any other."""
        others = (replace(own, cells=own.cells & ~cells[:, own.columns]) for own in self.likelihoods)
        return replace(self, likelihoods=(*others, CellLikelihood(channel, np.arange(cells.shape[1]), observed, cells)))

    def tilted_moments(self, cavity: Array, guess: Array) -> Array:
        """The log mass, mean and variance of each cell's likelihood times a Gaussian, or NaN where there is none.

        cavity: (2, rows, columns), that Gaussian's mean and variance. guess: roughly those of the product.
        """
        whole = np.full((3, *self.seen.shape), np.nan)
        for own in self.likelihoods:
            found = own.channel.tilted_moments(own.observed, cavity[..., own.columns], guess[..., own.columns])
            whole[..., own.columns] = np.where(own.cells, found, whole[..., own.columns])
        return whole

    def without(self, cells: Array) -> "ContinuousTilt":
        """With these blank."""
        likelihoods = tuple(replace(own, cells=own.cells & ~cells[:, own.columns]) for own in self.likelihoods)
        return replace(
            self.of(np.where(cells | ~self.seen, np.nan, self.observed), self.variance), likelihoods=likelihoods
        )

    def changed(self, cells: Array, observed: Array, variance: Array) -> "ContinuousTilt":
        """With these values in these cells, whose errors are then independent of the others'."""
        variance = np.where(cells, variance, self.cell_variance)
        if self.variance.ndim == 3:
            apart = cells[:, None] | cells[:, :, None]
            variance = np.where(apart, variance[:, None] * np.eye(cells.shape[1]), self.variance)
        return ContinuousTilt(np.where(cells, observed, self.observed), variance, self.seen | cells)

    @property
    def cell_variance(self) -> Array:
        variance = np.diagonal(self.variance, axis1=1, axis2=2) if self.variance.ndim == 3 else self.variance
        return np.broadcast_to(variance, self.seen.shape)

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        return self.observed, self.cell_variance

    @property
    def exact(self) -> Array:
        return self.seen & (self.cell_variance == 0)

    @property
    def alike(self) -> bool:
        """Whether all rows have the same Gaussian noise, and no blanks."""
        return self.variance.ndim == 1 and not self.likelihoods and bool(self.seen.all())

    @property
    def is_approximated(self) -> Array:
        """Whether each row has a cell whose likelihood isn't Gaussian."""
        approximated = np.zeros(len(self), bool)
        for likelihood in self.likelihoods:
            approximated |= likelihood.cells.any(axis=1)
        return approximated

    def noise(self, generator: np.random.Generator) -> Array:
        """A draw from N(0, variance)."""
        standard = generator.standard_normal(self.seen.shape)
        if self.variance.ndim < 3:
            return standard * np.sqrt(self.variance)
        values, vectors = np.linalg.eigh(self.variance)
        return (vectors @ (np.sqrt(np.maximum(values, 0)) * standard)[:, :, None])[:, :, 0]


Factor = BinaryTilt | CategoricalTilt | ContinuousTilt


@dataclass(frozen=True)
class Tilt:
    """log_constant: (rows,)."""

    factors: dict[Kind, Any]
    log_constant: Array

    @classmethod
    def of(cls, factor: Factor, log_constant: Array) -> Self:
        return cls({factor.kind: factor}, log_constant)

    @classmethod
    def product(cls, parts: Sequence[tuple[Array, "Tilt"]]) -> Self:
        """From tilts of one kind each, and the columns that they are for."""
        if len(parts) == 1 and (np.diff(parts[0][0]) > 0).all():
            return cls(parts[0][1].factors, parts[0][1].log_constant)
        factors = {}
        for kind in Kind:
            own = [(columns, tilt.factors[kind]) for columns, tilt in parts if kind in tilt.factors]
            if own:
                columns, pieces = zip(*own, strict=True)
                factors[kind] = pieces[0].beside(pieces, np.concatenate(columns).argsort())
        return cls(factors, np.sum([tilt.log_constant for _, tilt in parts], axis=0))

    def __len__(self) -> int:
        return len(self.log_constant)

    @property
    def binary(self) -> BinaryTilt:
        return self.factors[Kind.BINARY]

    @property
    def categorical(self) -> CategoricalTilt:
        return self.factors[Kind.CATEGORICAL]

    @property
    def continuous(self) -> ContinuousTilt:
        return self.factors[Kind.CONTINUOUS]

    @property
    def log_bound(self) -> Array:
        """(rows,): no prior can give a row a higher log Z′."""
        return self.log_constant + (np.inf if Kind.CONTINUOUS in self.factors else 0)

    def take(self, rows: Index) -> "Tilt":
        return Tilt({kind: factor.take(rows) for kind, factor in self.factors.items()}, self.log_constant[rows])

    def contents(self) -> Array:
        """Return (rows, numbers) that say what each row's tilt is, however its batch happens to store it."""
        parts = []
        if Kind.BINARY in self.factors:
            parts.append(self.binary.log_odds())
        if Kind.CATEGORICAL in self.factors:
            parts.append(self.categorical.weights.reshape(len(self), -1))
        if Kind.CONTINUOUS in self.factors:
            parts.append(self.continuous.observed)
            parts.append(np.where(self.continuous.seen, self.continuous.cell_variance, np.inf))
        return np.hstack(parts)

    def groups(self) -> list[tuple[Array, "Tilt"]]:
        """Split the rows by the shortcuts that they allow, and return each group's row numbers and tilt.

        A prior takes a shortcut only if every row of a tilt allows it: when a kind of cell is all exact, when no real
        is missing, or when every likelihood is Gaussian. Within a group, a row is treated as it would be alone.
        """
        traits = [factor.exact.all(axis=1) for factor in self.factors.values()]
        if Kind.CONTINUOUS in self.factors:
            traits.append(self.continuous.seen.all(axis=1))
            traits.append(self.continuous.is_approximated)
        labels = np.packbits(traits, axis=0)[0]
        groups = []
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            group = self
            if len(rows) < len(self):
                group = self.take(rows)
            if Kind.CONTINUOUS in self.factors and not group.continuous.is_approximated.any():
                group = group.replaced(group.continuous.plain())
            groups.append((rows, group))
        return groups

    def replaced(self, factor: Factor) -> "Tilt":
        return replace(self, factors=self.factors | {factor.kind: factor})

    def sharpened(self, power: float) -> "Tilt":
        """With the bits at `power` times their slope β."""
        if power == 1 or Kind.BINARY not in self.factors:
            return self
        return self.replaced(replace(self.binary, field=self.binary.field * power))


@dataclass(frozen=True)
class Moments:
    """A posterior's mean and, where asked for, variance. For a category, its likeliest state and P(any other).

    probabilities: (rows, columns of categories, states), if there are any.
    """

    mean: Array
    variance: Array | None = None
    probabilities: Array | None = None

    @classmethod
    def of_bits(cls, mean: Array, with_variance: bool) -> Self:
        return cls(mean, mean * (1 - mean) if with_variance else None)

    @classmethod
    def of_categories(cls, probabilities: Array) -> Self:
        return cls(probabilities.argmax(axis=2), (1 - probabilities.max(axis=2)).clip(0), probabilities)

    @classmethod
    def of_draws(cls, draws: Array, kinds: ColumnKinds) -> Self:
        """Estimate them from draws of shape (count, rows, columns)."""
        mean = draws.mean(axis=0, dtype=np.float64)
        variance = draws.var(axis=0, dtype=np.float64)
        if not kinds.is_categorical.any():
            return cls(mean, variance)
        is_drawn = draws[:, :, kinds.is_categorical, None] == np.arange(kinds.max_categories)
        categories = cls.of_categories(is_drawn.mean(axis=0))
        mean[:, kinds.is_categorical] = categories.mean
        variance[:, kinds.is_categorical] = categories.variance
        return cls(mean, variance, categories.probabilities)

    @classmethod
    def woven(cls, parts: dict[Kind, "Moments"], kinds: ColumnKinds) -> Self:
        """Of whole rows, from each kind's."""
        variances = {kind: own.variance for kind, own in parts.items() if own.variance is not None}
        return cls(
            kinds.interleave({kind: own.mean for kind, own in parts.items()}),
            kinds.interleave(variances) if len(variances) == len(parts) else None,
            parts[Kind.CATEGORICAL].probabilities if Kind.CATEGORICAL in parts else None,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One under another."""
        fields = zip(*((part.mean, part.variance, part.probabilities) for part in parts), strict=True)
        return cls(*(None if any(part is None for part in own) else np.concatenate(own) for own in fields))  # type: ignore[arg-type]

    def take(self, rows: Index) -> "Moments":
        return Moments(*(None if own is None else own[rows] for own in vars(self).values()))  # type: ignore[arg-type]

    def of_columns(self, columns: Index, kinds: ColumnKinds) -> "Moments":
        """`states` are those of all the columns."""
        variance = None if self.variance is None else self.variance[:, columns]
        picks = (kinds.is_categorical.cumsum() - 1)[columns][kinds[columns].is_categorical]
        probabilities = self.probabilities[:, picks] if self.probabilities is not None and len(picks) else None
        return Moments(self.mean[:, columns], variance, probabilities)


def moments_by_group(tilt: Tilt, posterior: Callable[[Tilt], Moments]) -> Moments:
    """Apply `posterior` to each of the tilt's groups, so that a row's result doesn't depend on the rows beside it."""
    rows, groups = zip(*tilt.groups(), strict=True)
    if len(groups) == 1:
        return posterior(groups[0])
    moments = Moments.joined([posterior(group) for group in groups])
    return moments.take(np.concatenate(rows).argsort())


def _stacked(parts: Sequence[Any], name: str, order: Array) -> Array:
    return np.hstack([getattr(part, name) for part in parts])[:, order]
