"""Images as a source of rows, and rows put back together as images."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import kernel
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

Images: TypeAlias = Sequence[Array] | Array  # A list of images or stacks, or an array whose first axis counts images.
Window: TypeAlias = tuple[slice, ...]  # A part of a stack: its slices, lines and columns.

MAX_SMALL_PIXELS = 4096  # An image of at most this many pixels is small: it has few repeats of its own patches.
MIN_WHOLE_IMAGES = 50  # Fewer images than this can't be modelled whole, and gain little from a shared prior.
_MAX_SAMPLED_PIXELS = 960_000  # It bounds the time that an estimate from a volume takes.
_CROP_SIDE = 160  # Of the crops that stand for a larger volume.
_MAX_PIXEL = np.float64(1e15)  # Sums of squares of such values stay finite in float32.


def is_one_stack(images: Images) -> bool:
    """Tell whether these are an array of images, which counts as one stack."""
    return isinstance(images, np.ndarray) and images.ndim < 5


def as_stacks(images: Images) -> list[Array]:
    """Check a user's images, and give a list of (slices, height, width, channels)."""
    if getattr(images, "ndim", 3) < 3:
        raise InputError(
            "patches need images, and a 2-D array is a table. For one image, add a first axis of length 1."
        )
    if not len(images):
        raise InputError("the data has no rows")
    if isinstance(images, np.ndarray) and is_one_stack(images):
        images = [images.reshape(*images.shape[:3], -1)]
    return [_as_stack(image) for image in images]


def _as_stack(image: Array) -> Array:
    if np.ma.is_masked(image):
        image = np.ma.filled(image.astype(float), np.nan)
    image = np.asarray(image)
    if image.ndim not in (2, 3, 4) or image.dtype.kind not in "biuf" or not image.size:
        raise InputError(
            f"an image is numbers of shape (height, width) or (height, width, channels), not {image.shape}"
        )
    if image.dtype.kind == "f":
        magnitude = max(np.fmax.reduce(image, axis=None), -np.fmin.reduce(image, axis=None))
        if magnitude > _MAX_PIXEL:
            raise InputError("an image has a pixel that is infinite, or beyond ±1e15. Mark a missing value with NaN.")
    if image.ndim == 4:
        return image
    return np.atleast_3d(image)[None]


def as_images(images: Images) -> list[Array]:
    """Give a list of (height, width, channels), with each slice of a stack on its own."""
    slices: list[Array] = []
    for stack in as_stacks(images):
        slices.extend(stack)
    return slices


def check_images(images: list[Array], side: int, channels: int) -> None:
    """Refuse any image that can't be cut into patches of this side, with these channels."""
    for image in images:
        if min(image.shape[:2]) < max(side, 2):
            raise InputError(f"an image of {image.shape[1]}×{image.shape[0]} is smaller than the {side}×{side} patch")
        if channels not in (1, image.shape[2]):
            raise InputError(f"an image has {image.shape[2]} colour channels, where the model's have {channels}")


def split_channels(images: list[Array], channels: int) -> list[Array]:
    """Split each image into parts of this many channels, so that a grey model can take a colour image."""
    parts = []
    for image in images:
        for first in range(0, image.shape[-1], channels):
            parts.append(image[..., first : first + channels])
    return parts


def crops_of(volume: Array) -> Array:
    """Give a volume itself or, if it is large, crops from all over it as the slices of a smaller one."""
    slices, height, width = volume.shape[:3]
    if slices * height * width <= _MAX_SAMPLED_PIXELS:
        return volume
    tall = min(height, _CROP_SIDE)
    wide = min(width, _CROP_SIDE)
    corners = np.argwhere(np.ones((slices, height // tall, width // wide))) * [1, tall, wide]
    n_crops = _MAX_SAMPLED_PIXELS // (tall * wide)
    corners = Stream(0)["crops"].generator().permutation(corners)[:n_crops]
    return np.stack([volume[index, top : top + tall, left : left + wide] for index, top, left in corners])


def halved(values: Array, axes: tuple[int, int]) -> Array:
    """Take the means of 2×2 values along two axes. An odd side's last line stands alone."""
    for axis in axes:
        firsts = np.arange(0, values.shape[axis], 2)
        seconds = np.minimum(firsts + 1, values.shape[axis] - 1)
        float_type = np.result_type(values, np.float32)  # A sum of integers could overflow.
        values = (values.take(firsts, axis) + values.take(seconds, axis).astype(float_type)) / 2
    return values


def grid_step(pixels: Array) -> float:
    """Give the spacing of the values, if they are quantised, or else zero."""
    values = np.unique(pixels.ravel()[:: pixels.size // 10**5 + 1]).astype(np.float64)
    gaps = np.diff(values[~np.isnan(values)])
    if not len(gaps):
        return 0.0
    steps = gaps / gaps.min()
    if np.allclose(steps, steps.round(), rtol=0, atol=1e-3) and np.median(steps) < 100:
        return float(gaps.min())
    return 0.0


def windows(images: Array, side: int) -> Array:
    """View (..., height, width, channels) as its patches: (..., down, across, side, side, channels)."""
    return np.moveaxis(sliding_window_view(images, (side, side), axis=(-3, -2)), -3, -1)


class PatchPool:
    """Every patch of some images, none of them copied until it is drawn."""

    def __init__(self, images: Sequence[Array], side: int) -> None:
        self._windows = [windows(image, side) for image in images]
        self._ends = np.cumsum([view.shape[0] * view.shape[1] for view in self._windows])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def draw(self, count: int, stream: Stream) -> Array:
        """Draw up to `count` different patches as flat rows, in a random order."""
        generator = stream.generator()
        picks = np.sort(generator.choice(len(self), min(count, len(self)), replace=False))
        picks_by_image = np.split(picks, np.searchsorted(picks, self._ends[:-1]))
        starts = [0, *self._ends[:-1]]
        patches = np.concatenate(
            [
                view[np.divmod(image_picks - start, view.shape[1])]
                for view, image_picks, start in zip(self._windows, picks_by_image, starts, strict=True)
            ]
        )
        return patches.reshape(len(picks), -1)[generator.permutation(len(picks))]


def tiles(shape: tuple[int, ...], side: int, max_patches: int) -> Iterator[Window]:
    """Cut (images, height, width, …) into tiles of about `max_patches`. Each patch is in exactly one tile."""
    down = shape[1] - side + 1
    across = shape[2] - side + 1
    width = min(across, max(int(np.sqrt(max_patches)), max_patches // down))
    height = min(down, max_patches // width)
    for images in blocks(shape[0], max_patches // (height * width)):
        for rows in blocks(down, height):
            for columns in blocks(across, width):
                yield images, slice(rows.start, rows.stop + side - 1), slice(columns.start, columns.stop + side - 1)


def overlaid(patches: Array) -> Array:
    """Undo `windows`, adding where patches overlap."""
    count, down, across, side, _, channels = patches.shape
    height = down + side - 1
    total = np.zeros((count, height, across + side - 1, channels), patches.dtype)
    patch_lines = np.ascontiguousarray(patches).reshape(count, down, across, side, -1)
    _overlay(patch_lines, total.reshape(count, height, -1), channels)
    return total


@kernel
def _overlay(patches: Array, total: Array, channels: int) -> None:
    """Add each patch to its place in `total`. In both, a line's pixels and channels are one axis."""
    count, down, across, side, length = patches.shape
    for image in range(count):
        for top in range(down):
            for left in range(across):
                for row in range(side):
                    line = total[image, top + row, left * channels :]
                    for cell in range(length):
                        line[cell] += patches[image, top, left, row, cell]
