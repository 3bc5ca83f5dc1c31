"""The few values that a discrete column's tilt usually takes: one for each observed category, and one if missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class Cases:
    """The cells of each column, sorted by their tilt. Work that depends on a cell's tilt can be done once a case.

    Attributes
    ----------
    has_case : array of bool, of shape (cases, columns, rows)
        A column that has fewer cases than others has no cell in its last ones.
    values : array of shape (cases, columns, ...)
    """

    has_case: Array
    values: Array

    @classmethod
    def of(cls, values: Array, keys: Array, max_cases: int) -> Self | None:
        """Sort (rows, columns, ...) values by their (rows, columns) keys. Give None if that takes too many cases."""
        keys = np.ascontiguousarray(keys.T)  # NumPy is slow along a short last axis, so the rows go there.
        columns = np.arange(len(keys))
        is_unsorted = np.ones(keys.shape, bool)
        has_case = []
        case_values = []
        for _ in range(max_cases):
            first_rows = is_unsorted.argmax(axis=1)
            has_case.append(is_unsorted & (keys == keys[columns, first_rows, None]))
            case_values.append(values[first_rows, columns])
            is_unsorted ^= has_case[-1]
            if not is_unsorted.any():
                return cls(np.array(has_case), np.array(case_values, np.float64))
        return None

    def indicators(self) -> Array:
        """Give `has_case` as a (cases × columns, rows) matrix of 0 and 1, to multiply by."""
        return self.has_case.reshape(-1, self.has_case.shape[2]).astype(np.float64)
