"""Tilts, which are all that passes from a channel to a prior.

For each observed row x of a batch, a tilt is a weight on clean rows y: the likelihood P(x | y) of a noise, or
exp(−β φ(x, y)) for a distortion φ. The posterior is the prior times that weight, normalised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from debolt.core.factors import BinaryTilt, CategoricalTilt, ContinuousTilt, Factor
from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.runtime.arrays import Array, Index, blocks

FactorOfKind = Any  # A `Factor` whose class follows from the kind that it is kept under, which types can't express.


@dataclass(frozen=True)
class Tilt:
    """A weight on clean rows for each row of a batch: a constant times one factor for each kind of column.

    Attributes
    ----------
    factors : dict
        The factor of each kind that is present. It covers that kind's columns, in their order.
    log_constant : array of shape (rows,)
        It doesn't affect the posterior, but it is part of the likelihood.

    Examples
    --------
    >>> factor = ContinuousTilt.of(np.array([[1.5, np.nan]]), variance=np.array(0.25))
    >>> Tilt.of(factor, log_constant=np.zeros(1)).continuous.seen
    array([[ True, False]])
    """

    factors: dict[Kind, FactorOfKind]
    log_constant: Array

    @classmethod
    def of(cls, factor: Factor, log_constant: Array) -> Self:
        """Make a tilt on columns of one kind."""
        return cls({factor.kind: factor}, log_constant)

    @classmethod
    def product(cls, parts: Sequence[tuple[Array, "Tilt"]]) -> Self:
        """Multiply tilts of one kind each, which come paired with the positions of their columns."""
        first_columns, first_tilt = parts[0]
        if len(parts) == 1 and (np.diff(first_columns) > 0).all():
            return cls(first_tilt.factors, first_tilt.log_constant)
        factors = {}
        for kind in Kind:
            positions = [columns for columns, tilt in parts if kind in tilt.factors]
            pieces = [tilt.factors[kind] for _, tilt in parts if kind in tilt.factors]
            if len(pieces) == 1 and (np.diff(positions[0]) > 0).all():
                factors[kind] = pieces[0]
            elif pieces:
                order = np.concatenate(positions).argsort()
                factors[kind] = type(pieces[0]).beside(pieces, order)
        log_constant = np.sum([tilt.log_constant for _, tilt in parts], axis=0)
        return cls(factors, log_constant)

    def __len__(self) -> int:
        return len(self.log_constant)

    @property
    def binary(self) -> BinaryTilt:
        """The factor of the binary columns."""
        return self.factors[Kind.BINARY]

    @property
    def categorical(self) -> CategoricalTilt:
        """The factor of the categorical columns."""
        return self.factors[Kind.CATEGORICAL]

    @property
    def continuous(self) -> ContinuousTilt:
        """The factor of the continuous columns."""
        return self.factors[Kind.CONTINUOUS]

    @property
    def log_bound(self) -> Array:
        """The highest log-likelihood that any prior can give each row. No discrete factor's weight is over 1."""
        if Kind.CONTINUOUS in self.factors:
            return self.log_constant + np.inf
        return self.log_constant.copy()

    def take(self, rows: Index) -> "Tilt":
        """Select rows."""
        factors = {kind: factor.take(rows) for kind, factor in self.factors.items()}
        return Tilt(factors, self.log_constant[rows])

    def in_blocks(self, size: int) -> list[tuple["Tilt", slice]]:
        """Cut it into blocks of rows, each with its place. They are kept, and so is what their factors work out."""
        if 0 < len(self) <= size:
            return [(self, slice(0, len(self)))]
        if size not in self._blocks_by_size:
            self._blocks_by_size[size] = [(self.take(rows), rows) for rows in blocks(len(self), size)]
        return self._blocks_by_size[size]

    @cached_property
    def _blocks_by_size(self) -> dict[int, list[tuple["Tilt", slice]]]:
        return {}

    def replaced(self, factor: Factor) -> "Tilt":
        """Give a copy with this factor in place of the one of its kind."""
        return replace(self, factors=self.factors | {factor.kind: factor})

    def sharpened(self, power: float) -> "Tilt":
        """Raise the binary factor to a power, which multiplies its slope β by that much."""
        if power == 1 or Kind.BINARY not in self.factors:
            return self
        return self.replaced(replace(self.binary, field=self.binary.field * power))

    def contents(self) -> Array:
        """Give (rows, numbers) that say what each row's tilt is, however its batch happens to store it."""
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
        """Split the rows by the shortcuts that they allow, and give each group's row numbers and tilt.

        A prior takes a shortcut only if every row of a tilt allows it: when a kind of cell is all exact, when no
        continuous value is missing, or when every likelihood is Gaussian. In its group, a row is treated as it would
        be alone.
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


def moments_by_group(tilt: Tilt, posterior: Callable[[Tilt], Moments]) -> Moments:
    """Apply `posterior` to each of the tilt's groups, so that a row's result doesn't depend on the rows beside it."""
    rows, groups = zip(*tilt.groups(), strict=True)
    if len(groups) == 1:
        return posterior(groups[0])
    moments = Moments.joined([posterior(group) for group in groups])
    return moments.take(np.concatenate(rows).argsort())
