"""A table in a grid of cells, as text files and workbooks have."""

import numpy as np
import pyarrow as pa

from debolt.io.tables.base import Edits, Table
from debolt.io.tables.column import Reading, as_array
from debolt.io.tables.layout import Grid, filled_body, layout_of
from debolt.runtime.arrays import Array


class GridTable(Table):
    """A table whose header and data are found among the rows of a grid.

    Attributes
    ----------
    stored : Grid
        The file's grid.
    grid : Grid
        The same, or its transpose if the user says that each line is a column.
    body : array of shape (rows,)
        Which rows of `grid` hold data.
    turned : array of shape (columns,) or None
        If it is transposed, the stored row that each column came from.
    """

    spells_numbers = True

    def __init__(self, stored: Grid, reading: Reading) -> None:
        self.stored = stored
        self.grid = stored
        self.turned = None
        if reading.transposed:
            self.turned = filled_body(stored)
            self.grid = _transposed_grid(stored, self.turned)
        header, self.body = layout_of(self.grid, reading.header)
        super().__init__(self.grid.source, header, (len(self.body), len(self.grid.columns)), reading)

        self.above = [self.grid.row(row) for row in range(self.body[0])]
        if header and not any(map(any, self.above)):  # The names came from a comment.
            self.above.append(self.names)
        self.below = [self.grid.row(row) for row in range(self.body[-1] + 1, len(self.grid.lines))]

    def as_stored(self, edits: Edits) -> list[pa.Array]:
        """Return the columns of the file's rows of data, with these edits, as text."""
        columns = []
        for column in range(len(self.names)):
            array = edits.get(column, self.cells(column).array)
            columns.append(array.cast(pa.string()))
        if self.turned is None:
            return columns

        # The stored rows also hold what surrounds the data once they are transposed, such as the names.
        order = np.arange(len(self.grid.lines))
        order[self.body] = len(order) + np.arange(len(self.body))
        pairs = zip(self.grid.columns, columns, strict=True)
        return _transposed([pa.concat_arrays([old, new]).take(order) for old, new in pairs])

    def _line(self, row: int) -> str:
        return f"{self.source}, line {self.grid.lines[self.body[row]]}"

    def _array(self, column: int) -> pa.Array:
        cells = self.grid.columns[column]
        start = int(self.body[0])
        stop = int(self.body[-1]) + 1
        if stop - start == self.rows:  # A slice copies nothing.
            return as_array(cells[start:stop])
        return as_array(cells.take(self.body))


def _transposed_grid(grid: Grid, rows: Array) -> Grid:
    columns = _transposed([column.take(rows) for column in grid.columns])
    row_count = len(grid.columns)
    lines = 1 + np.arange(row_count)
    return Grid(f"{grid.source}, transposed", columns, lines, np.full(row_count, len(columns)))


def _transposed(columns: list[pa.Array]) -> list[pa.Array]:
    width = len(columns)
    row_count = len(columns[0])
    by_column = pa.concat_arrays([as_array(column) for column in columns])
    by_row = by_column.take(np.arange(width * row_count).reshape(width, row_count).T.ravel())
    return [by_row[row * width : (row + 1) * width] for row in range(row_count)]
