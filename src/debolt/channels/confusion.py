"""Categories that are mistaken for one another at the rates of a matrix."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from debolt.channels.parameters import Parameter, as_numbers
from debolt.channels.swaps import INDISTINGUISHABLE, Swaps
from debolt.core.channel import Channel, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Label, label_key
from debolt.runtime.arguments import is_auto
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 0.005  # for each entry of a line, as in a table printed to two decimals
_MAX_ROUNDING = 0.02  # for a whole line. Rounding errors mostly cancel, so more is likelier to be a mistake.


class Confusion(Swaps):
    """Misclassification, or label noise: each category is observed as each other one at a known rate.

        P(observed j | clean i) = matrix[i, j]

    Parameters
    ----------
    matrix : data frame, dictionary of dictionaries, or array of shape (categories, categories), or "auto"
        It has a line for each true category, which sums to 1, and a column for each observed one. With "auto", a
        `Denoiser` or `estimate` learns one for each column, from the other columns.
    labels : list, optional
        An array's categories. By default they are the column's own, sorted.

    Examples
    --------
    >>> noise = Confusion([[0.9, 0.1], [0.3, 0.7]], labels=["healthy", "ill"])
    >>> noise.categories
    ['healthy', 'ill']
    >>> noise.describe()
    'a confusion matrix, in which 0.7 to 0.9 of each category is seen as itself'
    """

    name = "confusion"
    usage = Usage("confusion:@matrix.csv or confusion:auto", file_layout="matrix", suits_every_column=True)

    def __init__(self, matrix: Parameter, labels: Sequence[Label] | None = None) -> None:
        self.matrix = matrix
        self.labels = labels

    @property
    def is_unknown(self) -> bool:
        """Whether its matrix is "auto"."""
        return is_auto(self.matrix)

    @property
    def ndim(self) -> int:
        """0, since every cell has the same matrix."""
        return 0

    @property
    def categories(self) -> list[Label] | None:
        """The labels of the matrix's lines, if it has them."""
        if isinstance(self.matrix, str):  # It is yet to be learnt, or read from a file.
            return None
        _, labels = self._checked()
        return labels

    @property
    def reusable(self) -> Channel:
        """The same matrix as an array, with its labels beside it."""
        return Confusion(*self._checked())

    def map_parameters(self, change: Callable[[Array], object]) -> Self:
        """Give itself, since no parameter is for particular rows or columns."""
        return self

    def for_labels(self, labels: Sequence[Label]) -> "Confusion":
        """Put the matrix in the order of these labels, which must be the ones that it has."""
        if self.is_unknown:
            return self
        matrix, _ = self._checked()
        order = self._order_of(labels)
        return Confusion(matrix[np.ix_(order, order)], labels)

    def _order_of(self, labels: Sequence[Label]) -> list[int]:
        matrix, matrix_labels = self._checked()
        if not matrix_labels:
            if len(matrix) != len(labels):
                raise InputError(
                    f"the confusion matrix has {len(matrix)} lines, for the categories {join_names(labels)}"
                )
            matrix_labels = list(labels)
        matrix_keys = [label_key(label) for label in matrix_labels]
        wanted_keys = [label_key(label) for label in labels]
        unmatched = sorted(set(matrix_keys) ^ set(wanted_keys), key=str)
        if unmatched:
            raise InputError(f"the confusion matrix and the column's categories differ in {join_names(unmatched)}")
        return [matrix_keys.index(key) for key in wanted_keys]

    def confusion(self, kinds: ColumnKinds) -> Array:
        """Give P(observed | clean) as [column, observed code, clean code]."""
        matrix, _ = self._checked()
        if (kinds.n_categories != len(matrix)).any():
            raise InputError(
                f"the confusion matrix has {len(matrix)} lines, for a column of {kinds.max_categories} categories"
            )
        return np.tile(matrix.T, (len(kinds), 1, 1))

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a matrix that carries no information, or that never gives a category which the data holds."""
        if self.is_unknown:
            return
        matrix, labels = self._checked()
        if np.ptp(matrix, axis=0).max() < INDISTINGUISHABLE:
            raise InputError("the confusion matrix's lines are all the same, so the data says nothing of the truth")
        for code in np.flatnonzero(matrix.max(axis=0) == 0):
            if (observed == code).any():
                category = labels[code] if labels else code
                raise InputError(f"the data holds {category}, which the matrix never gives")
        super().check(observed, kinds)

    def describe(self) -> str:
        """Give the range of its diagonal in words."""
        if self.is_unknown:
            return "a confusion matrix, to be learnt"
        matrix, _ = self._checked()
        kept = np.diagonal(matrix)
        return f"a confusion matrix, in which {kept.min():.3g} to {kept.max():.3g} of each category is seen as itself"

    def _checked(self) -> tuple[Array, list[Label] | None]:
        """Give the matrix as an array whose lines sum to exactly 1, and any labels of its lines and columns."""
        table = self.matrix
        labels = None
        if self.labels is not None:
            labels = np.array(self.labels, object).tolist()
        if isinstance(table, dict):
            table = _as_frame(table)
        if hasattr(table, "iloc"):
            labels = table.index.tolist()
            table = _in_order_of_lines(table)
        matrix = as_numbers(table, "a confusion matrix")
        _check_stochastic(matrix, labels)
        return matrix / matrix.sum(axis=1, keepdims=True), labels


def _as_frame(lines: dict[Label, dict[Label, float]]) -> "pd.DataFrame":
    """Convert a dictionary of lines, in which any entry that is left out is zero."""
    import pandas as pd

    return pd.DataFrame(list(lines.values()), index=list(lines)).fillna(0)


def _in_order_of_lines(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Put a frame's columns in the order of its lines, which must have the same labels."""
    line_keys = [label_key(label) for label in frame.index]
    column_keys = [label_key(label) for label in frame.columns]
    unmatched = []
    for key in dict.fromkeys(line_keys + column_keys):
        if line_keys.count(key) != 1 or column_keys.count(key) != 1:
            unmatched.append(key)
    if unmatched:
        raise InputError(f"the confusion matrix's lines and columns don't match one to one, in {join_names(unmatched)}")
    return frame.iloc[:, [column_keys.index(key) for key in line_keys]]


def _check_stochastic(matrix: Array, labels: list[Label] | None) -> None:
    """Raise InputError unless the matrix is square, and each line is a distribution but for rounding."""
    line_names: Sequence[Label] = range(1, len(np.atleast_1d(matrix)) + 1)
    if labels:
        line_names = labels
    size = len(line_names)
    if matrix.shape != (size, size) or size < 2:
        raise InputError(f"a confusion matrix is square, with a line for each category, and not {matrix.shape}")
    tolerance = min(_ROUNDING * size, _MAX_ROUNDING) + INDISTINGUISHABLE
    for name, line in zip(line_names, matrix, strict=True):
        if not line.min() >= 0:
            raise InputError(f"the confusion matrix's line {name} has an entry that is negative or missing")
        if abs(line.sum() - 1) > tolerance:
            message = f"the confusion matrix's line {name} sums to {line.sum():.4g}, not 1."
            if np.allclose(matrix.sum(axis=0), 1, rtol=_MAX_ROUNDING):
                message += " Its columns do: give a line for each true category."
            raise InputError(message)
