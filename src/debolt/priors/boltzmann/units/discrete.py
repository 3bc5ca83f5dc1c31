"""Discrete visible units: binary, categorical (Potts) and ordered. Together they are a network's first layer."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import CERTAIN, DeviceArray
from debolt.runtime.arrays import Array, like, namespace, side_by_side


class _Block(NamedTuple):
    """Consecutive columns of one size and degree, which one matrix product can handle.

    Attributes
    ----------
    units, rows : slices
        Their units in the layer, and their rows of weights.
    basis : array of shape (levels, degree) or None
        The polynomials at each level, if the columns are ordered.
    """

    units: slice
    rows: slice
    basis: Array | None


@dataclass(frozen=True, eq=False)
class DiscreteUnits:
    """The visible units of the binary and categorical columns.

    Every category has its own bias. A binary unit has one row of weights, and a Potts unit has one for each category.
    An ordered unit's weights are a polynomial in its level, and it has a row for each power.

    Attributes
    ----------
    bits : int
        The number of binary columns.
    sizes : array of shape (categorical columns,)
        Each one's number of categories.
    degrees : array of shape (categorical columns,)
        The degree of an ordered unit's polynomial, or zero for a Potts unit.
    """

    bits: int
    sizes: Array
    degrees: Array

    @classmethod
    def of(cls, kinds: ColumnKinds, degrees: Array | None = None) -> Self | None:
        """Make the units of the discrete columns, or give None if there are none. By default none is ordered."""
        sizes = kinds.n_categories[kinds.is_categorical]
        if degrees is None:
            degrees = np.zeros_like(sizes)
        if degrees.shape != sizes.shape or (degrees < 0).any() or (degrees >= sizes).any():
            raise ValueError("its ordered units don't match its columns")
        if not kinds.is_discrete.any():
            return None
        return cls(int(kinds.is_binary.sum()), sizes, degrees)

    @cached_property
    def layer(self) -> Layer:
        """These units as a layer of a network."""
        return Layer(self.bits, tuple(self.sizes.tolist()))

    @cached_property
    def rows(self) -> int:
        """The number of rows of weights that these units have."""
        return self.bits + int(np.where(self.degrees > 0, self.degrees, self.sizes).sum())

    def features(self, values: DeviceArray) -> DeviceArray:
        """Turn (count, units) values into the (count, rows) features that the weights multiply."""
        if not self.degrees.any():
            return values
        parts = []
        for block in self._blocks:
            part = values[:, block.units]
            if block.basis is not None:
                one_hot = part.reshape(-1, len(block.basis))
                part = (one_hot @ like(values, block.basis)).reshape(len(values), -1)
            parts.append(part)
        return namespace(values).concatenate(parts, axis=1)

    def expanded(self, weights: DeviceArray) -> DeviceArray:
        """Evaluate the ordered units' polynomials, which gives weights with one row for each unit of the layer."""
        if not self.degrees.any():
            return weights
        width = weights.shape[1]
        parts = []
        for block in self._blocks:
            part = weights[block.rows]
            if block.basis is not None:
                coefficients = part.reshape(-1, block.basis.shape[1], width)
                part = (like(weights, block.basis) @ coefficients).reshape(-1, width)
            parts.append(part)
        return namespace(weights).concatenate(parts)

    @cached_property
    def ties(self) -> tuple[Array, Array] | None:
        """Each unit's row of weights and its factor on that row, if there are ordered units and all are linear."""
        if self.degrees.max(initial=0) != 1:
            return None
        # Each unit is then a multiple of one row, so expanding the rows' numbers shows which.
        factors = self.expanded(np.ones((self.rows, 1)))[:, 0]
        scaled_rows = self.expanded(np.arange(self.rows, dtype=np.float64)[:, None])[:, 0]
        rows = np.divide(scaled_rows, factors, out=np.zeros_like(factors), where=factors != 0)
        return np.round(rows).astype(np.int32), factors.astype(np.float32)

    def log_odds(self, tilt: Tilt) -> Array:
        """Give what a tilt adds to each unit's bias, which is all that it changes (Li and Chen, 2020, Theorem 1)."""
        parts = []
        if self.bits:
            parts.append(tilt.binary.log_odds(CERTAIN))
        if len(self.sizes):
            with np.errstate(divide="ignore"):
                log_weights = np.log(self._unpadded(tilt.categorical.weights))
            parts.append(np.maximum(log_weights, -CERTAIN))
        return side_by_side(parts)

    def clamped(self, tilt: Tilt) -> Array | None:
        """Give the units' (rows, units) values if all are observed exactly, and otherwise None."""
        for kind, factor in tilt.factors.items():
            if kind is Kind.CONTINUOUS:
                continue
            # The first row alone usually settles it, at less cost.
            if not factor.take(slice(1)).exact.all() or not factor.exact.all():
                return None
        parts = []
        if self.bits:
            parts.append(tilt.binary.value)
        if len(self.sizes):
            parts.append(self._unpadded(tilt.categorical.weights))
        return side_by_side(parts)

    def as_trained_on(self, tilt: Tilt, generator: np.random.Generator) -> Tilt:
        """Replace any binary values between 0 and 1 with Bernoulli draws, as training needs."""
        if not self.bits:
            return tilt
        values = tilt.binary.value
        if values.dtype.kind != "f" or not ((values > 0) & (values < 1)).any():
            return tilt
        draws = generator.random(values.shape) < values
        return tilt.replaced(replace(tilt.binary, value=draws.astype(np.float64)))

    def encoded(self, rows: Array, kinds: ColumnKinds) -> Array:
        """Give the units' values for whole rows with no missing values. Categories become one-hot."""
        if kinds.is_binary.all():
            return rows
        values = np.zeros((len(rows), self.layer.size), np.uint8)
        values[:, : self.bits] = rows[:, kinds.is_binary]
        active_units = self.layer.edges[:-1] + rows[:, kinds.is_categorical].astype(int)
        np.put_along_axis(values, active_units, 1, axis=1)
        return values

    def decoded(self, values: Array) -> dict[Kind, Array]:
        """Give the columns of each kind for the units' values. It is the inverse of `encoded`."""
        parts = {}
        if self.bits:
            parts[Kind.BINARY] = values[..., : self.bits]
        if len(self.sizes):
            codes = np.nonzero(self._is_category)[1].astype(np.uint8)
            parts[Kind.CATEGORICAL] = self.layer.sums(values[..., self.bits :] * codes).astype(np.uint8)
        return parts

    def moments(self, means: Array, tilt: Tilt, with_variance: bool) -> dict[Kind, Moments]:
        """Turn the units' posterior means into each kind's moments. What the tilt is certain of is made exact."""
        parts = {}
        if self.bits:
            probabilities = np.where(tilt.binary.exact, tilt.binary.value, means[:, : self.bits].clip(0, 1))
            parts[Kind.BINARY] = Moments.of_binary(probabilities, with_variance)
        if len(self.sizes):
            weights = np.zeros(tilt.categorical.weights.shape)
            weights[:, self._is_category] = means[:, self.bits :]
            weights *= tilt.categorical.weights > 0
            parts[Kind.CATEGORICAL] = Moments.of_categories(weights / weights.sum(axis=2, keepdims=True))
        return parts

    def _unpadded(self, weights: Array) -> Array:
        """Flatten a tilt's (rows, columns, most categories) weights to one for each unit."""
        if self._is_category.all():
            return weights.reshape(len(weights), -1)
        return weights[:, self._is_category]

    @cached_property
    def _is_category(self) -> Array:
        """Which of a tilt's (columns, most categories) entries aren't padding."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @cached_property
    def _blocks(self) -> list[_Block]:
        blocks = [_Block(slice(0, self.bits), slice(0, self.bits), None)]
        for (size, degree), columns in groupby(zip(self.sizes.tolist(), self.degrees.tolist(), strict=True)):
            n_columns = len(list(columns))
            basis = None
            rows_a_column = size
            if degree > 0:
                basis = _polynomial_basis(size, degree)
                rows_a_column = degree
            previous = blocks[-1]
            units = slice(previous.units.stop, previous.units.stop + n_columns * size)
            rows = slice(previous.rows.stop, previous.rows.stop + n_columns * rows_a_column)
            blocks.append(_Block(units, rows, basis))
        return blocks


def _polynomial_basis(n_levels: int, degree: int) -> Array:
    """Give the Legendre polynomials from degree 1 at each level, halved and less their value at the lowest level."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, n_levels), degree)[:, 1:] / 2
    return basis - basis[0]  # The lowest level is often the commonest, and then costs the sampler nothing.
