"""A data frame as a table, so that it is understood as its file would be."""

from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.files.tables import Reading, Table, each_column


class FrameTable(Table):
    def __init__(self, frame: Any, reading: Reading) -> None:
        self.frame = frame
        super().__init__("the data frame", [str(label) for label in frame.columns], frame.shape, reading)

    def why_not_data(self, column: int) -> str | None:
        if self.frame.dtypes.iloc[column].kind in "mM":
            return "times"
        decimals = self.frame.dtypes.iloc[column].kind == "f" and (np.modf(self._numbers(column))[0] ** 2 > 0).any()
        return None if decimals else super().why_not_data(column)

    def replaced(self, columns: list[int], values: Any, bits: list[int], same_quantity: bool) -> Any:
        """With new values in these columns. If of the `same_quantity`, they keep its spelling and try its type."""
        frame = self.frame.copy()
        for column, new in zip(columns, each_column(values), strict=True):
            old = self.frame.iloc[:, column]
            if same_quantity and (old.dtype.kind != "f" or column in bits):
                changed, cells = self.new_cells(column, new, bits, as_text=False)
                frame.isetitem(column, _like(old, changed, cells))
            else:
                frame.isetitem(column, new)
            if same_quantity and old.dtype.kind == "f":
                frame.isetitem(column, frame.iloc[:, column].astype(old.dtype))
        return frame

    def is_text(self, column: int) -> bool:
        return self.frame.dtypes.iloc[column].kind not in "biuf" and super().is_text(column)

    def in_order(self, column: int, labels: list[str | None]) -> Any:
        own, found = self.frame.iloc[:, column], super().in_order(column, labels)
        order = [str(label).strip() for label in own.cat.categories] if hasattr(own, "cat") else []
        return found.reorder_categories(sorted(found.categories, key=order.index)) if order else found

    def sides(self, columns: list[int]) -> Array:
        sides, texts = np.zeros((self.rows, len(columns)), np.int8), super().sides
        for at, column in enumerate(columns):
            sides[:, at] = 0 if self.frame.dtypes.iloc[column].kind in "biuf" else texts([column])[:, 0]
        return sides

    def _numbers(self, column: int) -> Array:
        own = self.frame.iloc[:, column]
        if own.dtype.kind not in "biuf":
            return super()._numbers(column)
        return self._blanked(own.to_numpy(np.float64, na_value=np.nan))

    def _line(self, row: int) -> str:
        return f"row {self.frame.index[row]}"

    def _cells(self, column: int) -> list[Any]:
        own = self.frame.iloc[:, column].astype(object)
        return own.where(own.notna(), None).tolist()


def _like(old: Any, changed: Array, cells: list[Any]) -> Any:
    """New cells as a series of the old one's type, if that can hold them."""
    import pandas as pd

    new = pd.Series(cells, old.index)
    if not changed.any():
        return old
    if hasattr(old, "cat"):
        fits = new.dtype.kind != "f" or not (new % 1).any()
        return new.astype(old.cat.add_categories(pd.Index(new).difference(old.cat.categories)).dtype) if fits else new
    if old.dtype.kind in "iub":
        return new.astype(old.dtype) if new.dtype.kind != "f" and (new.astype(old.dtype) == new).all() else new
    return new.astype(old.dtype) if new.dtype.kind not in "iuf" else new
