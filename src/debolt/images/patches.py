"""Images as a source of rows, and rows put back together as images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import kernel
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

LARGEST_SMALL = 4096  # pixels
FEWEST_WHOLE = 50  # Fewer images than this can't be modelled whole, and gain little from a shared prior.


def as_stacks(images: Any) -> list[Array]:
    """A list of (slices, height, width, channels). An array, whose first axis counts images, is one stack."""
    if getattr(images, "ndim", 3) < 3:
        raise InputError(
            "patches need images, and a 2-D array is a table. For one image, add a first axis of length 1."
        )
    if not len(images):
        raise InputError("the data has no rows")
    if isinstance(images, np.ndarray) and images.ndim < 5:
        images = [images.reshape(*images.shape[:3], -1)]
    listed = [np.ma.filled(own.astype(float), np.nan) if np.ma.is_masked(own) else np.asarray(own) for own in images]
    for own in listed:
        if own.ndim not in (2, 3, 4) or own.dtype.kind not in "biuf" or not own.size:
            raise InputError(
                f"an image is numbers of shape (height, width) or (height, width, channels), not {own.shape}"
            )
        if own.dtype.kind == "f" and max(np.fmax.reduce(own, None), -np.fmin.reduce(own, None)) > np.float64(1e15):
            raise InputError("an image has a pixel that is infinite, or beyond ±1e15. Mark a blank with NaN.")
    return [own if own.ndim == 4 else np.atleast_3d(own)[None] for own in listed]


def as_images(images: Any) -> list[Array]:
    """A list of (height, width, channels), with each slice of a stack on its own."""
    return [image for stack in as_stacks(images) for image in stack]


def windows(images: Array, side: int) -> Array:
    """A view of (..., down, across, side, side, channels), from (..., height, width, channels)."""
    return np.moveaxis(sliding_window_view(images, (side, side), axis=(-3, -2)), -3, -1)


class PatchPool:
    """Every patch of some images, none of them copied until it is drawn."""

    def __init__(self, images: Sequence[Array], side: int) -> None:
        self._windows = [windows(image, side) for image in images]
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
    """Cut (images, height, width, …) into pieces of about `most` patches. Each patch is in exactly one piece."""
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
    for image in range(count):
        for top in range(down):
            for left in range(across):
                for row in range(side):
                    line = total[image, top + row, left * channels :]
                    for at in range(length):
                        line[at] += patches[image, top, left, row, at]
