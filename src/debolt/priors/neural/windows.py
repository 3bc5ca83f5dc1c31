"""Applying a network to an image that is larger than its window."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from debolt.priors.neural.layout import Layout
from debolt.runtime.arrays import blocks

_CELLS_AT_ONCE = 2**16  # A network's activations for this many stay near the cache.
_MIN_ROWS_AT_ONCE = 16


def in_windows(function: Callable[[Tensor], Tensor], inputs: Tensor, layout: Layout) -> Tensor:
    """Apply a function of (rows, *window, …) to (rows, *shape, …), and blend where windows overlap by half.

    A window counts least at its edges, where it has seen least.
    """
    at_once = max(_CELLS_AT_ONCE // layout.n_window_cells, _MIN_ROWS_AT_ONCE)
    if inputs.shape[1:-1] == layout.window:
        return torch.cat([function(part) for part in inputs.split(at_once)])

    n_rows, height, width = inputs.shape[:3]
    tall, wide, _ = layout.window
    places = [
        (row, slice(top, top + tall), slice(left, left + wide))
        for row, top, left in product(range(n_rows), _starts(height, tall), _starts(width, wide))
    ]
    taper = torch.outer(_taper(tall), _taper(wide))[..., None, None].to(inputs)
    coverage = inputs.new_zeros(n_rows, height, width, 1, 1)
    total = None
    for part in blocks(len(places), at_once):
        results = taper * function(torch.stack([inputs[place] for place in places[part]]))
        if total is None:
            total = inputs.new_zeros(n_rows, height, width, *results.shape[3:])
        for place, result in zip(places[part], results, strict=True):
            total[place] += result
            coverage[place] += taper
    assert total is not None
    return total / coverage


def _starts(length: int, side: int) -> list[int]:
    n_windows = math.ceil((length - side) / (side // 2)) + 1
    return np.linspace(0, length - side, n_windows).round().astype(int).tolist()


def _taper(side: int) -> Tensor:
    return torch.sin(torch.pi * (torch.arange(side) + 0.5) / side).square()
