"""Categories that are taken for one another at known rates."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from debolt.channels.parameters import as_numbers
from debolt.channels.swaps import Swaps
from debolt.core.channel import Channel, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Label, label_key
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

_ROUNDING = 0.005  # for each entry of a line, as in a table printed to two decimals


class Confusion(Swaps):
    """Each category is observed as each other one at its own rate.

    Parameters
    ----------
    matrix : data frame, dictionary of dictionaries, or array of shape (categories, categories)
        P(observed | true), with a line for each true category and a column for each observed one.
    labels : list, optional
        An array's categories. By default they are the column's own, sorted.
    """

    name = "confusion"
    usage = Usage("confusion:@matrix.csv", file_layout="matrix", suits_every_column=True)

    def __init__(self, matrix: Any, labels: Sequence[Any] | None = None) -> None:
        self.matrix = matrix
        self.labels = labels

    @property
    def ndim(self) -> int:
        return 0

    @property
    def categories(self) -> list[Any] | None:
        return None if isinstance(self.matrix, str) else self._checked()[1]

    def map_parameters(self, change: Callable[[Any], Any]) -> Self:
        return self

    def for_labels(self, labels: Sequence[Label]) -> "Confusion":
        matrix, own = self._checked()
        if own is None and len(matrix) != len(labels):
            raise InputError(f"the confusion matrix has {len(matrix)} lines, for the categories {join_names(labels)}")
        keys = [label_key(label) for label in own or labels]
        if unmatched := sorted({*keys} ^ {*map(label_key, labels)}, key=str):
            raise InputError(f"the confusion matrix and the column's categories differ in {join_names(unmatched)}")
        order = [keys.index(label_key(label)) for label in labels]
        return Confusion(matrix[np.ix_(order, order)], labels)

    def confusion(self, kinds: ColumnKinds) -> Array:
        matrix = self._checked()[0]
        if (kinds.n_categories != len(matrix)).any():
            raise InputError(
                f"the confusion matrix has {len(matrix)} lines, for a column of {kinds.max_categories} categories"
            )
        return np.tile(matrix.T, (len(kinds), 1, 1))

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        matrix, labels = self._checked()
        if np.ptp(matrix, axis=0).max() < 1e-9:
            raise InputError("the confusion matrix's lines are all the same, so the data says nothing of the truth")
        for state in np.flatnonzero(matrix.max(axis=0) == 0):
            if (observed == state).any():
                raise InputError(f"the data holds {labels[state] if labels else state}, which the matrix never gives")
        super().check(observed, kinds)

    @property
    def reusable(self) -> Channel:
        """The same matrix as an array, with its labels beside it."""
        return Confusion(*self._checked())

    def describe(self) -> str:
        kept = np.diagonal(self._checked()[0])
        return f"a confusion matrix, in which {kept.min():.3g} to {kept.max():.3g} of each category is seen as itself"

    def _checked(self) -> tuple[Array, list[Any] | None]:
        """With its columns in the order of its lines."""
        matrix, labels = self.matrix, None if self.labels is None else np.array(self.labels, object).tolist()
        if isinstance(matrix, dict):
            import pandas as pd

            matrix = pd.DataFrame(list(matrix.values()), list(matrix)).fillna(0)
        if hasattr(matrix, "iloc"):
            labels, (true, seen) = matrix.index.tolist(), ([*map(label_key, axis)] for axis in matrix.axes)
            if odd := [key for key in dict.fromkeys(true + seen) if (true.count(key), seen.count(key)) != (1, 1)]:
                raise InputError(
                    f"the confusion matrix's lines and columns don't match one to one, in {join_names(odd)}"
                )
            matrix = matrix.iloc[:, [seen.index(key) for key in true]]
        matrix = as_numbers(matrix, "a confusion matrix")
        if matrix.shape != (size := len(labels or np.atleast_1d(matrix)), size) or size < 2:
            raise InputError(f"a confusion matrix is square, with a line for each category, and not {matrix.shape}")
        for name, line in zip(labels or range(1, size + 1), matrix, strict=True):
            if not line.min() >= 0:
                raise InputError(f"the confusion matrix's line {name} has an entry that is negative or blank")
            if abs(line.sum() - 1) > min(_ROUNDING * size, 0.02) + 1e-9:
                turned = " Its columns do: give a line for each true category." * np.allclose(matrix.sum(0), 1, 0.02)
                raise InputError(f"the confusion matrix's line {name} sums to {line.sum():.4g}, not 1.{turned}")
        return matrix / matrix.sum(axis=1, keepdims=True), labels
