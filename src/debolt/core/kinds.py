"""The three kinds of column, and which of them each column of a row is."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from debolt.runtime.arrays import Array, Index

MAX_CATEGORIES = 256  # A category's code then fits in a byte.


class Kind(StrEnum):
    """How priors treat a column. Ordered levels are categorical if they are few, and continuous if they are many."""

    BINARY = "binary"
    CATEGORICAL = "categorical"
    CONTINUOUS = "continuous"


class ColumnKinds:
    """The kind of each column of a row.

    Parameters
    ----------
    n_categories : array-like of shape (columns,)
        How many values each column can take: 2 if it is binary, more if it is categorical, and 0 if it is continuous.

    Attributes
    ----------
    is_binary, is_categorical, is_continuous, is_discrete : arrays of shape (columns,)
        Masks of the columns. Discrete ones are binary or categorical.

    Examples
    --------
    >>> kinds = ColumnKinds([0, 2, 5, 0])
    >>> kinds.columns(Kind.CONTINUOUS)
    array([0, 3])
    """

    def __init__(self, n_categories: ArrayLike) -> None:
        self.n_categories = np.asarray(n_categories, int)
        self.is_binary = self.n_categories == 2
        self.is_categorical = self.n_categories > 2
        self.is_continuous = self.n_categories == 0
        self.is_discrete = ~self.is_continuous

    @classmethod
    def all_binary(cls, n_columns: int) -> Self:
        """Describe rows of this many binary columns."""
        return cls(np.full(n_columns, 2))

    @classmethod
    def all_continuous(cls, n_columns: int) -> Self:
        """Describe rows of this many continuous columns."""
        return cls(np.zeros(n_columns))

    @classmethod
    def binary_or_continuous(cls, kind: Kind, n_columns: int) -> Self:
        """Describe rows whose columns are all continuous if `kind` is, and otherwise all binary."""
        if kind is Kind.CONTINUOUS:
            return cls.all_continuous(n_columns)
        return cls.all_binary(n_columns)

    def __len__(self) -> int:
        return len(self.n_categories)

    def __getitem__(self, columns: Index | list[int]) -> Self:
        return type(self)(self.n_categories[columns])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnKinds) and np.array_equal(self.n_categories, other.n_categories)

    def __repr__(self) -> str:
        return f"ColumnKinds({self.n_categories.tolist()})"

    @property
    def max_categories(self) -> int:
        """The most values that any discrete column can take."""
        return int(self.n_categories.max())

    @property
    def present(self) -> set[Kind]:
        """The kinds that at least one column has."""
        return set(self.groups)

    @cached_property
    def groups(self) -> dict[Kind, Index]:
        """The columns of each kind that is present. If that is all of them it is a slice, which copies nothing."""
        groups: dict[Kind, Index] = {}
        for kind in Kind:
            columns = self.columns(kind)
            if 0 < len(columns) < len(self):
                groups[kind] = columns
            elif len(columns):
                groups[kind] = slice(None)
        return groups

    def columns(self, kind: Kind) -> Array:
        """Give the positions of the columns of one kind."""
        masks = {
            Kind.BINARY: self.is_binary,
            Kind.CATEGORICAL: self.is_categorical,
            Kind.CONTINUOUS: self.is_continuous,
        }
        return np.flatnonzero(masks[kind])

    def interleave(self, parts: Mapping[Kind, Array]) -> Array:
        """Put whole rows together from each kind's array of shape (..., its columns)."""
        if len(parts) == 1:
            return next(iter(parts.values()))
        order = np.concatenate([self.columns(kind) for kind in self.groups]).argsort()
        side_by_side = np.concatenate([parts[kind] for kind in self.groups], axis=-1)
        return side_by_side[..., order]
