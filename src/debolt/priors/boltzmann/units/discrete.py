"""Visible units with states: bits, Potts units, and ordered units. Together they are a network's first layer."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Moments, Tilt
from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import CERTAIN
from debolt.runtime.arrays import Array, like, namespace


@dataclass(frozen=True, eq=False)
class DiscreteUnits:
    """Every state has its own bias. A bit has one row of weights, and a Potts unit one for each state.

    sizes: the states of each column of categories.
    degrees: for each of those, zero for a Potts unit. An ordered unit's weights are a polynomial in its level, of
        this degree, and it has a row for each power.
    """

    bits: int
    sizes: Array
    degrees: Array

    @classmethod
    def of(cls, kinds: ColumnKinds, degrees: Array | None = None) -> Self | None:
        """For those of these columns that aren't reals."""
        sizes = kinds.n_categories[kinds.is_categorical]
        if degrees is not None and (degrees.shape != sizes.shape or ((degrees < 0) | (degrees >= sizes)).any()):
            raise ValueError("its ordered units don't match its columns")
        return (
            cls(int(np.sum(kinds.is_binary)), sizes, 0 * sizes if degrees is None else degrees)
            if kinds.is_discrete.any()
            else None
        )

    @cached_property
    def layer(self) -> Layer:
        return Layer(self.bits, tuple(self.sizes.tolist()))

    @cached_property
    def rows(self) -> int:
        """Of weights."""
        return self.bits + int(np.where(self.degrees, self.degrees, self.sizes).sum())

    def features(self, values: Any) -> Any:
        """What the rows of weights multiply, from (count, units) values."""
        if not self.degrees.any():
            return values
        parts = [
            values[:, units]
            if powers is None
            else (values[:, units].reshape(-1, len(powers)) @ like(values, powers)).reshape(len(values), -1)
            for units, _, powers in self._runs
        ]
        return namespace(values).concatenate(parts, axis=1)

    def expanded(self, weights: Any) -> Any:
        """With a row for each state."""
        if not self.degrees.any():
            return weights
        width = weights.shape[1]
        parts = [
            weights[rows]
            if powers is None
            else (like(weights, powers) @ weights[rows].reshape(-1, powers.shape[1], width)).reshape(-1, width)
            for _, rows, powers in self._runs
        ]
        return namespace(weights).concatenate(parts)

    @cached_property
    def ties(self) -> tuple[Array, Array] | None:
        """As a network's, if there are ordered units and none has more than a slope."""
        if self.degrees.max(initial=0) != 1:
            return None
        rows, factors = (self.expanded(own[:, None])[:, 0] for own in (np.arange(self.rows) + 0.0, np.ones(self.rows)))
        return np.round(np.divide(rows, factors, out=0 * rows, where=factors != 0)).astype(np.int32), factors.astype(
            np.float32
        )

    def log_odds(self, tilt: Tilt) -> Array:
        """Theorem 1: what the tilt adds to each unit's."""
        parts = [tilt.binary.log_odds(CERTAIN)] if self.bits else []
        if len(self.sizes):
            with np.errstate(divide="ignore"):
                parts.append(np.maximum(np.log(self._unpadded(tilt.categorical.weights)), -CERTAIN))
        return _side_by_side(parts)

    def clamped(self, tilt: Tilt) -> Array | None:
        """The units' values, if the tilt leaves no doubt of any."""
        factors = [factor for kind, factor in tilt.factors.items() if kind is not Kind.CONTINUOUS]
        if not all(own.take(slice(1)).exact.all() and own.exact.all() for own in factors):
            return None
        parts = [tilt.binary.value] if self.bits else []
        return _side_by_side(parts + ([self._unpadded(tilt.categorical.weights)] if len(self.sizes) else []))

    def as_trained_on(self, tilt: Tilt, generator: np.random.Generator) -> Tilt:
        """With probabilities drawn as bits."""
        if not self.bits or (value := tilt.binary.value).dtype.kind != "f" or not ((value > 0) & (value < 1)).any():
            return tilt
        return tilt.replaced(replace(tilt.binary, value=(generator.random(value.shape) < value) * 1.0))

    def encoded(self, rows: Array, kinds: ColumnKinds) -> Array:
        """The units' values, from whole rows with no blanks."""
        if kinds.is_binary.all():
            return rows
        values = np.zeros((len(rows), self.layer.size), np.uint8)
        values[:, : self.bits] = rows[:, kinds.is_binary]
        np.put_along_axis(values, self.layer.edges[:-1] + rows[:, kinds.is_categorical].astype(int), 1, axis=1)
        return values

    def decoded(self, values: Array) -> dict[Kind, Array]:
        parts = {Kind.BINARY: values[..., : self.bits]} if self.bits else {}
        if len(self.sizes):
            levels = np.nonzero(self._real)[1].astype(np.uint8)
            parts[Kind.CATEGORICAL] = self.layer.sums(values[..., self.bits :] * levels).astype(np.uint8)
        return parts

    def moments(self, means: Array, tilt: Tilt, with_variance: bool) -> dict[Kind, Moments]:
        """From the units' posterior means, which are only about right in the exact cells."""
        parts = {}
        if self.bits:
            bits = np.where(tilt.binary.exact, tilt.binary.value, means[:, : self.bits].clip(0, 1))
            parts[Kind.BINARY] = Moments.of_bits(bits, with_variance)
        if len(self.sizes):
            weights = np.zeros(tilt.categorical.weights.shape)
            weights[:, self._real] = means[:, self.bits :]
            weights *= tilt.categorical.weights > 0
            parts[Kind.CATEGORICAL] = Moments.of_categories(weights / weights.sum(axis=2, keepdims=True))
        return parts

    def _unpadded(self, weights: Array) -> Array:
        return weights.reshape(len(weights), -1) if self._real.all() else weights[:, self._real]

    @cached_property
    def _real(self) -> Array:
        """Which of a tilt's (columns, states) aren't padding."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @cached_property
    def _runs(self) -> list[tuple[slice, slice, Array | None]]:
        """Like units in a row: their states, their rows of weights, and (states, degree) polynomials if ordered."""
        runs: list[Any] = [(slice(0, self.bits), slice(0, self.bits), None)]
        for (size, degree), members in groupby(zip(self.sizes.tolist(), self.degrees.tolist(), strict=True)):
            count, (units, rows, _) = len(list(members)), runs[-1]
            powers: Any = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), degree)[:, 1:] / 2
            powers = (
                powers - powers[0] if degree else None
            )  # The lowest level is often the commonest, and then costs nothing.
            ends = units.stop + count * size, rows.stop + count * (degree or size)
            runs.append((slice(units.stop, ends[0]), slice(rows.stop, ends[1]), powers))
        return runs


def _side_by_side(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.hstack(parts)
