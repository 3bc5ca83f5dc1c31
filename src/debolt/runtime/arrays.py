"""The array type, and small things to do with arrays."""

import math
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # of any dtype
Index = Array | slice
Tensor = Any  # A NumPy array or a PyTorch tensor. PyTorch is optional, so its type can't be named.
Group = TypeVar("Group")
Name = TypeVar("Name")

LARGEST_VALUE = 1e100  # Sums of squares of such values stay finite.
LARGEST_EXACT_INTEGER = 2**53  # in float64
TINY = 1e-300  # It stands for zero in a divisor or a logarithm, and its reciprocal is still finite.
ROUNDING_SHARE = 1e-13  # A standard deviation under this share of its mean is rounding error.
_CELLS_A_SCAN = 2**22  # 32 megabytes of float64
_MIN_PICKS_TO_SEARCH = 8  # A binary search does less work for each pick, but takes a call for each row.
_MIN_OPTIONS_IN_RUNS = 128  # With fewer, a second search costs more than it saves.
_RUN_LENGTH = 32  # For a thousand options, it balances finding a run against finding an option within it.


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` items into the fewest near-equal runs of at most `size`."""
    n_parts = -(-count // max(size, 1))  # rounded up
    return [slice(count * part // n_parts, count * (part + 1) // n_parts) for part in range(n_parts)]


def scan(values: Array) -> Iterator[tuple[int, Array]]:
    """Yield blocks of rows, each after its first row's number, so that checks need little memory."""
    for rows in blocks(len(values), _CELLS_A_SCAN // values.shape[1]):
        yield rows.start, np.asarray(values[rows])


def side_by_side(parts: list[Array]) -> Array:
    """Join the columns of these arrays. A lone one isn't copied."""
    if len(parts) == 1:
        return parts[0]
    return np.hstack(parts)


def is_seen(values: Array) -> Array:
    """Give a mask of the values that aren't missing. It takes one pass, for any dtype."""
    return values == values  # Only NaN differs from itself.


def first_non_binary(values: Array, probabilities: bool = False) -> str | None:
    """Say where the first value other than 0, 1 or NaN is. With `probabilities`, any between 0 and 1 will do."""
    for start, block in scan(values):
        is_wrong = (block < 0) | (block > 1)
        if block.dtype.kind == "f" and not probabilities:
            is_wrong |= (block > 0) & (block < 1)
        if is_wrong.any():
            row, column = np.argwhere(is_wrong)[0]
            return f"row {start + row + 1}, column {column + 1} holds {block[row, column]:g}"
    return None


def flattened(groups: Mapping[Group, Mapping[Name, Array]]) -> dict[str, Array]:
    """Put groups of named arrays in one dictionary, under names of the form `group.name`."""
    arrays = {}
    for group, members in groups.items():
        for name, array in members.items():
            arrays[f"{group}.{name}"] = array
    return arrays


def under(group: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Take one group back out of what `flattened` gave."""
    prefix = f"{group}."
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def choose(weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Draw (rows, count) independent picks, in proportion to weights of shape (rows, options)."""
    fractions = generator.random((len(weights), count))
    if count < _MIN_PICKS_TO_SEARCH and weights.shape[1] >= _MIN_OPTIONS_IN_RUNS:
        return _picks_by_runs(weights, fractions)
    ends = weights.cumsum(axis=1, dtype=np.float64)
    targets = fractions * ends[:, -1:]
    if count < _MIN_PICKS_TO_SEARCH:
        return _count_passed(ends[:, None], targets)
    picks = []
    for row_ends, row_targets in zip(ends, targets, strict=True):
        picks.append(np.searchsorted(row_ends[:-1], row_targets, "right"))
    return np.array(picks)


def _picks_by_runs(weights: Array, fractions: Array) -> Array:
    """Find the options at these (rows, count) fractions of each row's total weight.

    Cumulative sums are slow, so it finds a run of options by the runs' totals, and then looks within that alone.
    """
    n_rows, n_options = weights.shape
    rows = np.arange(n_rows)[:, None]
    run_length = math.gcd(n_options, _RUN_LENGTH)
    runs = weights.reshape(n_rows, n_options // run_length, run_length)
    totals = np.einsum("rni->rn", runs)
    run_ends = totals.cumsum(axis=1, dtype=np.float64)
    targets = fractions * run_ends[:, -1:]
    run = _count_passed(run_ends[:, None], targets)

    fractions_within = 1 - (run_ends[rows, run] - targets) / totals[rows, run]
    ends = runs[rows, run].cumsum(axis=2, dtype=np.float64)
    return run * run_length + _count_passed(ends, fractions_within * ends[:, :, -1])


def _count_passed(ends: Array, targets: Array) -> Array:
    """Give the option in which each target falls, where the options' cumulative weights are along the last axis."""
    return (targets[..., None] >= ends[..., :-1]).sum(axis=-1)


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """Give the position where each distinct row first occurs, and for every row, which of the distinct ones it is."""
    rows = np.ascontiguousarray(values)
    row_bytes = rows.view(f"V{rows[0].nbytes}")[:, 0]
    _, first, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return first, inverse


def namespace(array: Tensor) -> ModuleType:
    """Give NumPy, or PyTorch for a tensor. Code that takes either keeps to the functions that they spell alike."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    return sys.modules["torch"]


def like(other: Tensor, array: Tensor) -> Tensor:
    """Convert `array` to the library, dtype and device of `other`. It is copied only if it must be."""
    if isinstance(other, np.ndarray):
        return np.asarray(array, other.dtype)
    if isinstance(array, np.ndarray | np.generic):
        array = namespace(other).from_numpy(np.array(array))  # A copy, since it may be read-only.
    return array.to(other.device).to(other.dtype)  # Converting on the host would set all its cores spinning.


def to_numpy(array: Tensor) -> Array:
    """Convert a tensor on any device to a NumPy array. An array is given back as it is."""
    if isinstance(array, np.ndarray):
        return array
    return array.numpy(force=True)
