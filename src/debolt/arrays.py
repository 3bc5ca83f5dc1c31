"""The array type, and small things to do with arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` items into the fewest near-equal runs of at most `size`."""
    parts = -(-count // max(size, 1))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """The arrays named `prefix.name`, by name."""
    return {name.removeprefix(f"{prefix}."): a for name, a in arrays.items() if name.startswith(f"{prefix}.")}


def choose(chances: Array, count: int, generator: np.random.Generator) -> Array:
    """`count` independent picks from each row of (rows, options) weights: (rows, count)."""
    cumulative = chances.cumsum(axis=1)
    targets = generator.random((len(chances), count)) * cumulative[:, -1:]
    return np.array([np.searchsorted(row[:-1], own, "right") for row, own in zip(cumulative, targets, strict=True)])
