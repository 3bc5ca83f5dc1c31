"""A colour camera's raw mosaic, whose four planes are interleaved in squares of 2×2 pixels."""

import numpy as np

from debolt.images.patches import crops_of
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE

_MIN_SIDE = 4 * SIDE  # Each plane must be large enough for groups.
_MIN_SCORE = 8  # In standard errors, which neighbouring pixels' shared steps understate.
_MIN_GAIN = 0.02  # The share by which second neighbours must be nearer, for the mosaic to matter.


def is_mosaic(volume: Array) -> bool:
    """Tell whether a hidden pixel is nearer to the pixels two away than to those beside it, along both axes.

    That is so of no scene, and of no noise.
    """
    if volume.shape[3] != 1 or min(volume.shape[1:3]) < _MIN_SIDE:
        return False
    plane = crops_of(volume)[..., 0].astype(np.float64)
    for lines in (plane, plane.mT):
        to_next = np.abs(lines[..., 1:-1] - lines[..., :-2])
        gains = to_next - np.abs(lines[..., 2:] - lines[..., :-2])
        is_known = ~np.isnan(gains)
        gains = gains[is_known]
        if not gains.size:
            return False
        standard_error = gains.std() / np.sqrt(gains.size)
        if gains.mean() <= max(_MIN_SCORE * standard_error, _MIN_GAIN * to_next[is_known].mean()):
            return False
    return True


def planes_of(mosaic: Array) -> Array:
    """Give a mosaic's planes as four channels. An odd side is mirrored, which keeps each pixel in its plane."""
    slices, height, width, _ = mosaic.shape
    even = np.pad(mosaic, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "reflect")
    squares = even.reshape(slices, even.shape[1] // 2, 2, even.shape[2] // 2, 2).swapaxes(2, 3)
    return squares.reshape(*squares.shape[:3], 4)


def interleaved(planes: Array, shape: tuple[int, ...]) -> Array:
    """Undo `planes_of`, for a mosaic of this shape."""
    slices, height, width, _ = planes.shape
    mosaic = planes.reshape(slices, height, width, 2, 2).swapaxes(2, 3).reshape(slices, 2 * height, 2 * width, 1)
    return mosaic[:, : shape[1], : shape[2]]
