"""The array type, and small things to do with arrays."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = Array | slice

LARGEST_VALUE = 1e100  # Sums of squares of such values stay finite.
LARGEST_EXACT_INTEGER = 2**53  # in float64
TINY = 1e-300  # It stands for zero in a divisor or a logarithm, and its reciprocal is still finite.
_CELLS_A_SCAN = 2**22


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` items into the fewest near-equal runs of at most `size`."""
    parts = -(-count // max(size, 1))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def scan(values: Array) -> Iterator[tuple[int, Array]]:
    """Blocks of rows, each with its first row's number, so that checks need little memory."""
    for part in blocks(len(values), _CELLS_A_SCAN // values.shape[1]):
        yield part.start, np.asarray(values[part])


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


def flattened(groups: Mapping[Any, Mapping[Any, Array]]) -> dict[str, Array]:
    """Each array under the name `group.name`."""
    return {f"{group}.{name}": array for group, named in groups.items() for name, array in named.items()}


def under(group: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """One group of `flattened` arrays."""
    return {name.removeprefix(f"{group}."): a for name, a in arrays.items() if name.startswith(f"{group}.")}


def choose(weights: Array, count: int, generator: np.random.Generator) -> Array:
    """`count` independent picks from each row of (rows, options) weights: (rows, count)."""
    cumulative = weights.cumsum(axis=1)
    targets = generator.random((len(weights), count)) * cumulative[:, -1:]
    if count < 8:
        return (targets[:, :, None] >= cumulative[:, None, :-1]).sum(axis=2)
    return np.array([np.searchsorted(row[:-1], own, "right") for row, own in zip(cumulative, targets, strict=True)])


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """Where each distinct row first is, and which of those each row is."""
    rows = np.ascontiguousarray(values)
    _, first, which = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return first, which


def namespace(array: Any) -> Any:
    """NumPy, or PyTorch for a tensor. Code that takes either keeps to the functions that they spell alike."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def like(other: Any, array: Any) -> Any:
    """In the library, type and device of `other`. It is copied only if it must be."""
    if isinstance(other, np.ndarray):
        return np.asarray(array, other.dtype)
    if isinstance(array, np.ndarray | np.generic):
        array = namespace(other).from_numpy(np.array(array))  # A copy, since it may be read-only.
    return array.to(other.device).to(other.dtype)  # Converting on the host would set all its cores spinning.


def to_numpy(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)
