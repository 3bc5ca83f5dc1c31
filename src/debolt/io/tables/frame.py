"""A pandas data frame as a table, so that it is understood as its file would be."""

from typing import TYPE_CHECKING

import pyarrow as pa

from debolt.io.tables.base import BinaryColumns, Table
from debolt.io.tables.column import Reading, as_array, is_string
from debolt.io.tables.date_reading import has_date_type
from debolt.runtime.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


class FrameTable(Table):
    """A data frame. Its text may stand for numbers, as it does in a column of mixed objects."""

    spells_numbers = True

    def __init__(self, frame: "pd.DataFrame", reading: Reading) -> None:
        self.frame = frame
        self.index = frame.index
        self._series = [series for _, series in frame.items()]
        super().__init__("the data frame", [str(label) for label in frame.columns], frame.shape, reading)

    def with_values(
        self, columns: list[int], values: list[Array], bits: BinaryColumns, same_quantity: bool
    ) -> "pd.DataFrame":
        """Return a copy with new values in these columns. If of the `same_quantity`, they keep their types."""
        import pandas as pd

        new_columns = dict(enumerate(series.array for series in self._series))
        for column, new in zip(columns, values, strict=True):
            old = self._series[column]
            if isinstance(new, pa.Array):
                if new is not self.cells(column).array:
                    new_columns[column] = _like(old, new).array
            elif not same_quantity:
                new_columns[column] = new
            elif old.dtype.kind == "f" and new.dtype.kind != "O" and column not in bits:
                new_columns[column] = pd.array(new.astype(float), old.dtype)
            else:
                edits = {column: self._edited(column, new, bits, same_quantity=True, for_people=False)}
                new_columns[column] = _like(old, self.typed(column, edits)).array
        # Without its type, pandas would take a column of objects for strings or for dates.
        frame = pd.DataFrame({column: pd.Series(new, dtype=new.dtype) for column, new in new_columns.items()})
        frame = frame.set_axis(self.index).set_axis(self.frame.columns, axis=1)
        frame.attrs = self.frame.attrs
        return frame

    def in_order(self, column: int, labels: Array) -> "pd.Categorical":
        """Return `labels` as categories, in the order of the column's own if it is a `Categorical`."""
        categorical = super().in_order(column, labels)
        series = self._series[column]
        if not hasattr(series, "cat"):
            return categorical
        order = [str(label).strip() for label in series.cat.categories]
        return categorical.reorder_categories(sorted(categorical.categories, key=order.index))

    def has_ordered_categories(self, column: int) -> bool | None:
        """Return whether a `Categorical` is ordered."""
        return getattr(self._series[column].dtype, "ordered", None)

    def _line(self, row: int) -> str:
        return f"row {self.frame.index[row]}"

    def _array(self, column: int) -> pa.Array:
        return as_array(self._series[column])


def _like(old: "pd.Series", cells: pa.Array) -> "pd.Series":
    """Make new cells a series of the old one's type, if that can hold them."""
    import pandas as pd

    if isinstance(old.dtype, pd.ArrowDtype):
        if is_string(cells) and is_string(as_array(old)):
            cells = cells.cast(old.dtype.pyarrow_dtype)
        return pd.Series(cells, old.index, pd.ArrowDtype(cells.type))
    new = cells.to_pandas(integer_object_nulls=True).set_axis(old.index)
    is_float = pa.types.is_floating(cells.type)
    if hasattr(old, "cat"):
        if is_float and (new % 1 > 0).any():
            return new
        unseen = pd.Index(new.dropna()).difference(old.cat.categories)
        return new.astype(old.cat.add_categories(unseen).dtype)
    if old.dtype.kind in "iubfMm":
        is_same_type = cells.type == as_array(old).type
        return new.astype(old.dtype) if is_same_type else new
    if is_string(cells):
        is_unchanged = old.astype(str) == new
        return old.astype(object).where(is_unchanged, new).astype(old.dtype)  # A number among words stays one.
    if is_string(as_array(old)) or is_float:
        return new
    if has_date_type(cells):
        return old.where(old == new, new.astype(object))
    return new.astype(object)
