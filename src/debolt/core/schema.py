"""Kinds of column, their names, and matching labelled values with them.

A column's kind follows from its number of states: none for reals, two for bits, and more for categories.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from debolt.core.conventions import Conventions
from debolt.core.kinds import ColumnKinds
from debolt.io.frames import to_pandas
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError

MOST_LISTED = 12
# Of a column's range. Rows like the training ones overshoot it by less, so an estimate this far out is real.
_EXTRAPOLATION = 0.25


@dataclass(frozen=True, eq=False)
class Schema:
    """What a model knows of its rows, beside their law.

    shape: of a row. states: (columns,). names: the columns' labels as text, if they came with any.
    categories: by column, what its states stand for, unless they are 0 and 1 themselves.
    ordered: (columns,), whose states are levels in order, if any are.
    bounds: (5, columns), if any real has them: its least and largest value, the spacing of its values or zero, and
        the empty gap beside each end at which values pile up.
    empty: (columns,), true for those that had no value in training, if any. Nothing is imputed or sampled there.
    conventions: how the training data was written.
    """

    shape: tuple[int, ...]
    kinds: ColumnKinds
    names: list[str] | None = None
    categories: dict[int, list[Any]] = field(default_factory=dict)
    ordered: Array | None = None
    bounds: Array | None = None
    empty: Array | None = None
    conventions: Conventions = field(default_factory=Conventions)

    def __len__(self) -> int:
        return len(self.kinds)

    def name(self, column: int) -> Any:
        return self.given_names[column] if self.given_names else column + 1

    def labels(self, column: int) -> list[Any]:
        """Of its states. A real has none."""
        return self.categories.get(column, list(range(self.kinds.n_categories[column])))

    def kept_in_bounds(self, rows: Array, observed: Array | None = None) -> Array:
        """With each real at the nearest value that its column can have.

        Estimates of `observed` rows may pass a whole number's training range where the row itself calls for that.
        """
        if self.bounds is None:
            return rows
        low, high, step, above_low, below_high = self.bounds
        is_whole = step > 0
        if observed is not None:
            margin = _EXTRAPOLATION * (np.where(is_whole, high, np.inf) - np.where(is_whole, low, 0))
            is_far_below = (rows < low - margin) & (above_low == 0) & ((low < 0) | (rows > step))
            is_far_above = (rows > high + margin) & (below_high == 0)
            low = np.where(is_far_below, -np.inf, np.where(is_whole, np.fmin(low, np.ceil(observed)), low))
            high = np.where(is_far_above, np.inf, np.where(is_whole, np.fmax(high, np.floor(observed)), high))
        rows = np.where(rows < low + above_low / 2, low, np.where(rows > high - below_high / 2, high, rows))
        origin = np.where(np.isfinite(self.bounds[0]) & (step > 1), self.bounds[0], 0)
        spacing = np.where(is_whole, step, 1)
        return np.where(is_whole, origin + spacing * np.round((rows - origin) / spacing), rows).clip(low, high) + 0.0

    def like_data(self, samples: Array) -> Array:
        """Samples as the training rows would have them: in bounds, to their precision, and empty where those were."""
        samples = self.kept_in_bounds(samples)
        for column, precision in self.conventions.precisions.items():
            low, high = (-np.inf, np.inf) if self.bounds is None else self.bounds[:2, column]
            samples[:, column] = precision.round(samples[:, column], low, high)
        if self.empty is None:
            return samples
        return np.where(self.empty, np.nan, samples)

    def describe(self) -> str:
        """The kinds, as users know them. Priors take a column of many whole numbers as a real."""
        words = np.where(self.kinds.is_binary, "bits", np.where(self.kinds.is_categorical, "categories", "reals"))
        words[False if self.ordered is None else self.ordered] = "ordered"
        words[False if self.bounds is None else self.bounds[2] > 0] = "ordered"
        if len(set(words)) == 1 and not self.given_names:
            return f"{len(self):,} of {words[0]}"
        groups = {word: [self.name(at) for at in np.flatnonzero(words == word).tolist()] for word in sorted(set(words))}
        return "; ".join(f"{word}: {join_names(names)}" for word, names in groups.items())

    @property
    def given_names(self) -> list[str] | None:
        """`names`, unless they are only the 0, 1, 2 that pandas gives to columns with none."""
        return None if self.names is None or is_numbering(self.names) else self.names


def label_key(label: Any) -> Any:
    """The same for a category's name as a number and as text."""
    try:
        number = float(label)
    except ValueError:
        return label.strip()
    return str(label).strip() if not np.isfinite(number) else int(number) if number.is_integer() else number


def is_numbering(labels: Sequence[Any]) -> bool:
    return all(str(label) == str(number) for number, label in enumerate(labels))


def positions(labels: Iterable[Any], wanted: Iterable[Any], what: str) -> Index:
    """Where each wanted label is among `labels`. Where either side is only numbered, they go by position."""
    own, sought = ([str(label) for label in side] for side in (labels, wanted))
    if own == sought:
        return slice(None)
    where = {label: place for place, label in enumerate(own)}
    missing = [label for label in sought if label not in where]
    if not missing and len(where) == len(own):
        return np.array([where[label] for label in sought])
    if missing and (is_numbering(own) or is_numbering(sought)):
        return slice(None)
    cause = f"they lack {join_names(missing)}" if missing else "a label repeats, and their order isn't the same"
    raise InputError(f"{what} can't be matched by their labels: {cause}")


def aligned(values: Any, names: Sequence[str] | None, index: Any, what: str) -> Any:
    """A series with a value for each column, or a data frame with one for each cell, in these columns and rows."""
    values = to_pandas(values)
    if not hasattr(values, "iloc"):
        return values
    array = values.to_numpy(np.float64, na_value=np.nan)
    if names is not None:
        array = array[..., positions(_without_affixes(values.axes[-1], names), names, f"the columns of {what}")]
    return array if array.ndim == 1 else array[in_rows(values, index, what)]


def in_rows(values: Any, index: Any, what: str) -> Index:
    """The order that puts a series or data frame with an entry for each row into that of `index`."""
    if index is None or not hasattr(values, "iloc") or values.index.equals(index):
        return slice(None)
    return positions(values.index, index, f"the rows of {what}")


def join_names(names: Sequence[Any], most: int = MOST_LISTED) -> str:
    rest = len(names) - most
    return ", ".join(map(str, names[:most])) + f" and {rest:,} more" * (rest > 0)


def _without_affixes(labels: Iterable[Any], names: Sequence[str]) -> list[str]:
    """`mass_err` or `e_mass` labels `mass`, if the labels have that form for every name."""
    own = [str(label) for label in labels]
    for label in sorted(own, key=len):
        before, found, after = label.partition(names[0])
        if found and set(own) >= (forms := {f"{before}{name}{after}": name for name in names}).keys():
            return [forms.get(label, f"{label} (unused)") for label in own]
    return own
