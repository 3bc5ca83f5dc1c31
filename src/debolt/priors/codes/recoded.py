"""A prior over other columns than the data's, with a code that says how a row comes from those."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.prior import LogPartition
from debolt.core.tilt import BinaryTilt, CategoricalTilt, Moments, Tilt
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array, flattened, under
from debolt.runtime.randomness import Stream


class Code(Protocol):
    """P(row | the prior's row). Outer columns are the data's, and inner ones the prior's."""

    name: ClassVar[str]

    @property
    def outer_kinds(self) -> ColumnKinds: ...

    @property
    def inner_kinds(self) -> ColumnKinds: ...

    def tilt(self, tilt: Tilt) -> Tilt:
        """On the inner columns, from one on the outer."""

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments: ...

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Outer rows from (..., rows, inner columns)."""

    def inner_rows(self, rows: Array) -> Array:
        """The likeliest, for outer rows with no blanks."""


@dataclass(frozen=True, eq=False)
class OneHot:
    """Bits that exclude one another, as the categories that they are. The bits on their own come first.

    group: (bits,), each one's category, or −1. optional: (categories,), whether a row may have none of its bits on.
    leak: (1,), the probability that a category's bits are anything at all, so that no row is impossible.
    """

    name: ClassVar[str] = "one_hot"

    group: Array
    optional: Array
    leak: Array

    @property
    def outer_kinds(self) -> ColumnKinds:
        return ColumnKinds.all_binary(len(self.group))

    @cached_property
    def inner_kinds(self) -> ColumnKinds:
        return ColumnKinds(
            np.append(np.full(np.count_nonzero(self.group < 0), 2), (self._members >= 0).sum(axis=1) + self.optional)
        )

    def tilt(self, tilt: Tilt) -> Tilt:
        logs, kinds = self._log_weights(tilt)[0], self.inner_kinds[-len(self.optional) :]
        best, free, pairs = logs.max(axis=2), self.group < 0, kinds.is_binary
        alone = BinaryTilt(*(own[:, free] for own in tilt.binary.arrays))
        field = logs[:, pairs, 1] - logs[:, pairs, 0]
        # The leak is left out where it can't matter, so that exact rows stay exact.
        weights = np.exp(logs - best[:, :, None]) * (logs > best[:, :, None] + np.log(self.leak[0]) / 2)
        paired = BinaryTilt(
            field * (weights[:, pairs, :2] > 0).all(axis=2), (weights[:, pairs, :2] == 0).any(axis=2), (field > 0) * 1
        )
        factors: dict[Kind, Any] = {}
        if count := int(free.sum() + pairs.sum()):
            factors[Kind.BINARY] = BinaryTilt.beside([alone, paired], np.arange(count))
        if not pairs.all():
            factors[Kind.CATEGORICAL] = CategoricalTilt(weights[:, ~pairs, : kinds.max_categories])
        return Tilt(factors, tilt.log_constant + best.sum(axis=1))

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments:
        mean, pairs = np.empty(tilt.binary.field.shape), self.inner_kinds[-len(self.optional) :].is_binary
        shares, later = np.zeros((len(mean), *self._members.shape)), inner.mean[:, -len(pairs) :][:, pairs]
        shares[:, pairs, :2] = np.stack([1 - later, later], axis=2)
        if inner.probabilities is not None:
            shares[:, ~pairs, : inner.probabilities.shape[2]] = inner.probabilities
        mean[:, self.group < 0] = inner.mean[:, : -len(pairs)]
        mean[:, self._members[self._members >= 0]] = (shares * self._log_weights(tilt)[1])[:, self._members >= 0]
        return Moments.of_bits(np.where(tilt.binary.exact, tilt.binary.value, mean), with_variance)

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        count, (category, state) = len(self.optional), np.nonzero(self._members >= 0)
        rows = np.empty((*inner.shape[:-1], len(self.group)), np.uint8)
        rows[..., self.group < 0] = inner[..., :-count]
        rows[..., self._members[category, state]] = inner[..., -count:][..., category] == state
        if tilt is None:
            return rows
        rows[..., self._members[category, state]] &= self._log_weights(tilt)[1][:, category, state] > 0.5
        return np.where(tilt.binary.exact, tilt.binary.value > 0.5, rows).astype(np.uint8)

    def inner_rows(self, rows: Array) -> Array:
        on = np.where(self._members >= 0, rows[:, self._members], 0.5 * self._none)
        return np.hstack([rows[:, self.group < 0], on.argmax(axis=2)])

    def describe(self) -> dict[str, Any]:
        return {"exclusive_groups": len(self.optional)}

    @cached_property
    def _members(self) -> Array:
        """(categories, states): each state's bit, or −1."""
        sizes = np.bincount(self.group[self.group >= 0])
        members = np.full((len(sizes), sizes.max() + 1), -1)
        members[np.arange(sizes.max() + 1) < sizes[:, None]] = np.argsort(self.group, kind="stable")[-sizes.sum() :]
        return members

    @cached_property
    def _none(self) -> Array:
        """(categories, states): the state with no bit on."""
        return ((self._members < 0).cumsum(axis=1) == 1) & (self.optional[:, None] > 0)

    def _log_weights(self, tilt: Tilt) -> tuple[Array, Array]:
        """(rows, categories, states), and the share of each weight that isn't the leak's."""
        real = self._members >= 0
        log_odds = np.where(real, tilt.binary.log_odds()[:, self._members], 0)
        off = -np.maximum(log_odds, 0).sum(axis=2, keepdims=True)
        leaked = np.log(self.leak[0]) + np.log((1 + np.exp(-np.abs(log_odds))) / 2).sum(axis=2, keepdims=True)
        logs = np.logaddexp(kept := np.log1p(-self.leak[0]) + off + log_odds, leaked)
        return np.where(real | self._none, logs, -np.inf), np.exp(kept - logs)


@dataclass(frozen=True, eq=False)
class Levels:
    """Each real column as an ordered one, whose levels are narrow Gaussians. means, variances: (columns, levels)."""

    name: ClassVar[str] = "levels"

    means: Array
    variances: Array

    @property
    def outer_kinds(self) -> ColumnKinds:
        return ColumnKinds.all_continuous(len(self.means))

    @property
    def inner_kinds(self) -> ColumnKinds:
        return ColumnKinds(np.full(*self.means.shape))

    def tilt(self, tilt: Tilt) -> Tilt:
        reals = tilt.continuous
        totals = self.variances.T[:, None] + (reals.variance if reals.variance.ndim == 1 else reals.cell_variance)
        logs = np.square((reals.observed - self.means.T[:, None]) / np.sqrt(2 * totals), dtype=np.float32)
        logs += np.log(2 * np.pi * totals) / 2
        logs *= -1 * reals.seen.view(np.int8)
        best = logs.max(axis=0)
        weights = np.ascontiguousarray(np.moveaxis(np.exp(np.maximum(logs - best, -20)), 0, 2))
        return Tilt.of(CategoricalTilt(weights), tilt.log_constant + best.sum(axis=1, dtype=np.float64))

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments:
        (means, variances), shares = self._given(tilt), np.asarray(inner.probabilities)
        mean = np.where(tilt.continuous.exact, tilt.continuous.observed, (shares * means).sum(axis=2))
        return Moments(
            mean, (shares * (np.square(means - mean[:, :, None]) + variances)).sum(axis=2) if with_variance else None
        )

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        picks = (*np.indices(inner.shape[-2:], sparse=True)[tilt is None :], inner)
        means, variances = (self.means, self.variances) if tilt is None else self._given(tilt)
        return means[picks] + np.sqrt(variances[picks]) * generator.standard_normal(inner.shape)

    def inner_rows(self, rows: Array) -> Array:
        return np.abs(rows[:, :, None] - self.means).argmin(axis=2)

    def describe(self) -> dict[str, Any]:
        return {"levels": self.means.shape[1]}

    def _given(self, tilt: Tilt) -> tuple[Array, Array]:
        """(rows, columns, levels) means and variances."""
        reals = tilt.continuous
        gain = reals.seen[:, :, None] * self.variances / (self.variances + reals.cell_variance[:, :, None])
        return (1 - gain) * self.means + gain * reals.observed[:, :, None], (1 - gain) * self.variances


@dataclass(frozen=True)
class Recoded(Wrapper):
    """What isn't about rows is the inner prior's own."""

    prior: Any
    code: Any

    @cached_property
    def kinds(self) -> ColumnKinds:  # type: ignore[override]
        return self.code.outer_kinds

    def batch_size(self, tilt: Tilt) -> int:
        return self.prior.batch_size(self.code.tilt(tilt.take(slice(0, 1))))

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        return self.prior.log_tilted_partition(self.code.tilt(tilt), stream, effort)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        return self.code.moments(self.prior.posterior(self.code.tilt(tilt), stream), tilt, with_variance)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        inner = self.prior.sample_posterior(self.code.tilt(tilt), stream, count)
        return self.code.draw(inner, tilt, stream["code"].generator())

    def sample(self, count: int, stream: Stream) -> Array:
        return self.code.draw(self.prior.sample(count, stream), None, stream["code"].generator())

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        later = self.prior.gibbs(self.code.inner_rows(rows), sweeps, stream)
        return self.code.draw(later, None, stream["code"].generator())

    def top_layer(self, tilt: Tilt) -> Array:
        return self.prior.top_layer(self.code.tilt(tilt))

    def on(self, device: str | None) -> Self:
        return replace(self, prior=self.prior.on(device))

    def describe(self) -> dict[str, Any]:
        return self.prior.describe() | self.code.describe()

    def to_arrays(self) -> dict[str, Array]:
        fields = {name: getattr(self.code, name) for name in self.code.__match_args__}
        return self.prior.to_arrays() | flattened({self.code.name: fields})


def recoded(prior: Any, code: Code | None) -> Any:
    return prior if code is None else Recoded(prior, code)


def inner_and_code(prior: Any) -> tuple[Any, Any]:
    return (prior.prior, prior.code) if isinstance(prior, Recoded) else (prior, None)


def from_arrays(prior_type: Any, arrays: dict[str, Array], kinds: ColumnKinds) -> Any:
    """A prior of this type, under its code if it has one."""
    code: Any = next((kind(**own) for kind in (OneHot, Levels) if (own := under(kind.name, arrays))), None)
    if code is not None and code.outer_kinds != kinds:
        raise ValueError("its code doesn't match its columns")
    return recoded(prior_type.from_arrays(arrays, kinds if code is None else code.inner_kinds), code)
