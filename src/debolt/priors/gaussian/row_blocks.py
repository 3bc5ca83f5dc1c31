"""Running a solver's work on blocks of rows, over threads."""

from collections.abc import Callable

import numpy as np

from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, namespace

_CELLS_A_BLOCK = 2**19  # Larger blocks hide more of Python's overhead, and smaller ones stay in the cache.


def row_blocks(n_rows: int, cells_a_row: int) -> list[slice]:
    """Cut rows that each need this many numbers into blocks."""
    return blocks(n_rows, _CELLS_A_BLOCK // max(cells_a_row, 1))


def joined_over_blocks(function: Callable[[slice], Array], n_rows: int, cells_a_row: int) -> Array:
    """Apply a function to each block of rows, and concatenate the results."""
    parts = parallel.run(function, row_blocks(n_rows, cells_a_row))
    return namespace(parts[0]).concatenate(parts)


def summed_over_blocks(function: Callable[[slice], Array], n_rows: int, cells_a_row: int) -> Array:
    """Apply a function to each block of rows, and add up the results."""
    return np.sum(parallel.run(function, row_blocks(n_rows, cells_a_row)), axis=0)
