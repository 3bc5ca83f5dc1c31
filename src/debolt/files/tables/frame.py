"""A data frame as a table, so that it is understood as its file would be."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from debolt.arrays import Array
from debolt.files.tables.base import Table, each_column
from debolt.files.tables.column import Reading, as_array, is_string

if TYPE_CHECKING:
    import pandas as pd


class FrameTable(Table):
    def __init__(self, frame: Any, reading: Reading) -> None:
        self.frame = frame
        super().__init__("the data frame", [str(label) for label in frame.columns], frame.shape, reading)

    def replaced(self, columns: list[int], values: Any, bits: list[int], same_quantity: bool) -> Any:
        """With new values in these columns. If of the `same_quantity`, they keep its spelling and try its type."""
        frame = self.frame.copy()
        for column, new in zip(columns, each_column(values), strict=True):
            old = self.frame.iloc[:, column]
            if same_quantity and (old.dtype.kind != "f" or column in bits):
                edits = self.edits([column], new[:, None], bits, True, False)
                new = _like(old, self.typed(column, edits))
            frame.isetitem(column, new)
            if same_quantity and old.dtype.kind == "f":
                frame.isetitem(column, frame.iloc[:, column].astype(old.dtype))
        return frame

    def in_order(self, column: int, labels: Array) -> Any:
        own, found = self.frame.iloc[:, column], super().in_order(column, labels)
        order = [str(label).strip() for label in own.cat.categories] if hasattr(own, "cat") else []
        return found.reorder_categories(sorted(found.categories, key=order.index)) if order else found

    def _line(self, row: int) -> str:
        return f"row {self.frame.index[row]}"

    def _array(self, column: int) -> Any:
        return as_array(self.frame.iloc[:, column])


def _like(old: "pd.Series", cells: pa.Array) -> "pd.Series":
    """Make new cells a series of the old one's type, if that can hold them."""
    import pandas as pd

    if isinstance(old.dtype, pd.ArrowDtype):
        if is_string(cells) and is_string(as_array(old)):
            cells = cells.cast(old.dtype.pyarrow_dtype)
        return pd.Series(cells, old.index, pd.ArrowDtype(cells.type))
    new = cells.to_pandas(integer_object_nulls=True).set_axis(old.index)
    if hasattr(old, "cat"):
        if new.dtype.kind == "f" and (new % 1).any():
            return new
        unseen = pd.Index(new.dropna()).difference(old.cat.categories)
        return new.astype(old.cat.add_categories(unseen).dtype)
    if pa.types.is_floating(cells.type):
        return new
    if old.dtype.kind in "iub":
        return new.astype(old.dtype) if new.astype(old.dtype).astype(object).equals(new.astype(object)) else new
    if new.dtype.kind in "iu":
        return new
    return old.astype(object).where(old.astype(str) == new, new).astype(old.dtype)  # A number among words stays one.
