"""A table in a grid of cells, as text files and workbooks have."""

from typing import Any

import numpy as np
import pyarrow as pa

from debolt.files.tables.base import Edits, Table
from debolt.files.tables.column import Reading, as_array
from debolt.files.tables.layout import Grid, filled_body, layout_of


class GridTable(Table):
    """stored: the file's grid. grid: the same, or its transpose. body: which of that one's rows hold data.

    turned: if it is transposed, the stored row that each column came from.
    """

    spells_numbers = True

    def __init__(self, stored: Grid, reading: Reading) -> None:
        self.stored, self.grid, self.turned = stored, stored, None
        if reading.transposed:
            self.turned = filled_body(stored)
            columns, count = _transposed([own.take(self.turned) for own in stored.columns]), len(stored.columns)
            self.grid = Grid(
                f"{stored.source}, transposed", columns, 1 + np.arange(count), np.full(count, len(columns))
            )
        header, self.body = layout_of(grid := self.grid, reading.header)
        super().__init__(grid.source, header, (len(self.body), len(grid.columns)), reading)
        self.above = [grid.row(at) for at in range(self.body[0])]
        self.above += [self.names] * (bool(header) and not any(map(any, self.above)))
        self.below = [grid.row(at) for at in range(self.body[-1] + 1, len(grid.lines))]

    def as_stored(self, edits: Edits) -> list[Any]:
        """The columns of the file's rows of data, as text."""
        columns = [edits.get(at, self.cells(at).array).cast(pa.string()) for at in range(len(self.names))]
        if self.turned is None:
            return columns
        order = np.arange(len(self.grid.lines))
        order[self.body] = len(order) + np.arange(len(self.body))
        pairs = zip(self.grid.columns, columns, strict=True)
        return _transposed([pa.concat_arrays([old, new]).take(order) for old, new in pairs])

    def _line(self, row: int) -> str:
        return f"{self.source}, line {self.grid.lines[self.body[row]]}"

    def _array(self, column: int) -> Any:
        own, first, last = self.grid.columns[column], int(self.body[0]), int(self.body[-1])
        return as_array(own[first : last + 1] if last - first + 1 == self.rows else own.take(self.body))


def _transposed(columns: list[Any]) -> list[Any]:
    flat, count = pa.concat_arrays([as_array(own) for own in columns]), len(columns[0])
    flat = flat.take(np.arange(len(flat)).reshape(len(columns), count).T.ravel())
    return [flat[at * len(columns) : (at + 1) * len(columns)] for at in range(count)]
