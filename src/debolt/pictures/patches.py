"""Pictures as a source of rows, and rows put back together as pictures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from debolt.arrays import Array, blocks
from debolt.compilation import kernel
from debolt.errors import InputError
from debolt.randomness import Stream


def as_pictures(pictures: Any) -> list[Array]:
    """A list of (height, width, channels) from a list of pictures, or an array whose first axis counts them."""
    if getattr(pictures, "ndim", 3) < 3:
        raise InputError(
            "patches need pictures, and a 2-D array is a table. For one picture, add a first axis of length 1."
        )
    listed = [np.asarray(picture) for picture in pictures]
    if not listed:
        raise InputError("the data has no rows")
    for picture in listed:
        if picture.ndim not in (2, 3) or picture.dtype.kind not in "biuf" or picture.shape[2:] > (4,):
            raise InputError(
                f"a picture is numbers of shape (height, width) or (height, width, channels), not {picture.shape}"
            )
        if picture.dtype.kind == "f" and (np.abs(picture) > np.float64(1e15)).any():
            raise InputError("a picture has a pixel that is infinite, or beyond ±1e15. Mark a blank with NaN.")
    return [picture.reshape(*picture.shape[:2], -1) for picture in listed]


def windows(pictures: Array, side: int) -> Array:
    """A view of (..., down, across, side, side, channels), from (..., height, width, channels)."""
    return np.moveaxis(sliding_window_view(pictures, (side, side), axis=(-3, -2)), -3, -1)


class PatchPool:
    """Every patch of some pictures, none of them copied until it is drawn."""

    def __init__(self, pictures: Sequence[Array], side: int) -> None:
        self._windows = [windows(picture, side) for picture in pictures]
        self._ends = np.cumsum([view.shape[0] * view.shape[1] for view in self._windows])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def draw(self, count: int, stream: Stream) -> Array:
        """Up to `count` different patches as flat rows, in a random order."""
        generator = stream.generator()
        picks = np.sort(generator.choice(len(self), min(count, len(self)), replace=False))
        groups = zip(
            self._windows, np.split(picks, np.searchsorted(picks, self._ends[:-1])), [0, *self._ends], strict=False
        )
        patches = np.concatenate([view[np.divmod(own - start, view.shape[1])] for view, own, start in groups])
        return patches.reshape(len(picks), -1)[generator.permutation(len(picks))]


def tiles(shape: tuple[int, ...], side: int, most: int) -> Iterator[tuple[slice, slice, slice]]:
    """Cut (pictures, height, width, …) into pieces of about `most` patches. Each patch is in exactly one piece."""
    down, across = shape[1] - side + 1, shape[2] - side + 1
    width = min(across, max(int(np.sqrt(most)), most // down))
    height = min(down, most // width)
    for group in blocks(shape[0], most // (height * width)):
        for rows in blocks(down, height):
            for columns in blocks(across, width):
                yield group, slice(rows.start, rows.stop + side - 1), slice(columns.start, columns.stop + side - 1)


def overlaid(patches: Array) -> Array:
    """The inverse of `windows`, adding where patches overlap."""
    count, down, across, side, _, channels = patches.shape
    total = np.zeros((count, down + side - 1, across + side - 1, channels), patches.dtype)
    _overlay(
        np.ascontiguousarray(patches).reshape(count, down, across, side, -1),
        total.reshape(count, down + side - 1, -1),
        channels,
    )
    return total


@kernel
def _overlay(patches: Array, total: Array, channels: int) -> None:
    count, down, across, side, length = patches.shape
    for picture in range(count):
        for top in range(down):
            for left in range(across):
                for row in range(side):
                    line = total[picture, top + row, left * channels :]
                    for at in range(length):
                        line[at] += patches[picture, top, left, row, at]
