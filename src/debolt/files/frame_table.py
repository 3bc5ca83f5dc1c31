"""A data frame as a table, so that it is understood as its file would be."""

from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.files.tables import Reading, Table


class FrameTable(Table):
    def __init__(self, frame: Any, reading: Reading) -> None:
        self.frame = frame
        super().__init__("the data frame", [str(label) for label in frame.columns], frame.shape, reading)

    def why_not_data(self, column: int) -> str | None:
        decimals = self.frame.dtypes.iloc[column].kind == "f" and (np.modf(self._numbers(column))[0] ** 2 > 0).any()
        return None if decimals else super().why_not_data(column)

    def replaced(self, columns: list[int], values: Any, bits: bool, denoised: bool) -> Any:
        """With new values in these columns. Bits keep their spelling, and denoised columns their type if they can."""
        frame, olds = self.frame.copy(), self.numbers(columns, True).T if bits else None
        for at, column in enumerate(columns):
            new = values.iloc[:, at].to_numpy() if hasattr(values, "iloc") else values[:, at]
            if olds is not None:
                new = np.array(self._spellings(column, olds[at], columns, as_text=False))[new]
            frame.isetitem(column, new)
            old, own = self.frame.iloc[:, column], frame.iloc[:, column]
            if denoised and old.dtype.kind != "f" and own.isin(old.dropna().unique().tolist()).all():
                frame.isetitem(column, own.astype(old.dtype))
        return frame

    def _is_text(self, column: int) -> bool:
        return self.frame.dtypes.iloc[column].kind not in "biuf" and super()._is_text(column)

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
