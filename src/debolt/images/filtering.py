"""Matching and filtering one plane's groups of patches, by running the kernels of `debolt.images.groups` on threads.

A plane is (slices, height, width). A patch is named by the flat position of its first pixel.
"""

import numpy as np
from scipy import ndimage

from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import SIDE, WIDTH

MAX_GROUP_SIZE = WIDTH  # The kernels hold a group in a square of vectors.

# A patch's edges count for less than its middle, so that its outline doesn't show.
_WINDOW = np.outer(np.kaiser(SIDE, 2), np.kaiser(SIDE, 2)).astype(np.float32).ravel()
_NO_PLANE = np.zeros(0, np.float32)  # It has a plane's type, so that one compiled kernel serves every call.
_MAX_DEPTH = 2  # How many slices away similar patches are sought. Each adds to the time.
_GROUPS_A_JOB = 1024  # Enough to hide Python's overhead in matching.
_CHUNKS = 4  # It is fixed, so that sums don't depend on the threads.


def match_groups(plane: Array, size: int, stride: int, radius: int, shift: int) -> Array:
    """Find the `size` patches that are most like each reference patch, by block matching: (groups, patches)."""
    from debolt.images import groups as kernels  # It loads Numba, which is slow.

    slices, height, width = plane.shape
    references = reference_patches(plane.shape, stride, shift)
    depth = 0
    if _are_slices_alike(plane):
        depth = min(slices - 1, _MAX_DEPTH)
        radius //= 2
    n_candidates = min(2 * radius + 1, height - SIDE + 1) * min(WIDTH, width - SIDE + 1)
    groups = np.empty((len(references), min(size, n_candidates)), np.int32)
    flat = _flat(plane)

    def match(part: slice) -> None:
        kernels.match(flat, plane.shape, references[part], radius, depth, groups[part])

    parallel.run(match, blocks(len(groups), _GROUPS_A_JOB))
    return groups


def filter_groups(
    noisy: Array, pilot: Array | None, variance: Array, groups: Array, with_variance: bool = False
) -> tuple[Array, Array | None]:
    """Give each pixel's posterior mean, and if asked its variance, averaged over the groups that hold it.

    `pilot` is an estimate of the clean plane, from which each group takes its prior. `variance` is the noise's.
    """
    from debolt.images import groups as kernels

    unit = np.sqrt(np.mean(variance, dtype=np.float32))  # In units of the noise, squares stay in the range of float32.
    flat_pilot = _NO_PLANE if pilot is None else _flat(pilot / unit)
    flat_variance = _flat(np.broadcast_to(variance / unit**2, noisy.shape))
    planes = (_flat(noisy / unit), flat_pilot, flat_variance)

    def sums_of(part: slice) -> Array:
        """Give the sums of the weighted means, of the weights, and perhaps of the weighted variances."""
        sums = np.zeros((3 if with_variance else 2, noisy.size), np.float32)
        variance_sums = sums[2] if with_variance else _NO_PLANE
        kernels.filtered(planes, noisy.shape[2], groups[part], _WINDOW, (sums[0], sums[1], variance_sums))
        return sums

    sums, *others = parallel.run(sums_of, blocks(len(groups), -(-len(groups) // _CHUNKS)))
    for other in others:
        sums += other
    mean = (sums[0] / sums[1] * unit).reshape(noisy.shape)
    if not with_variance:
        return mean, None
    return mean, (sums[2] / sums[1] * unit**2).reshape(noisy.shape)


def reference_patches(shape: tuple[int, ...], stride: int, shift: int) -> Array:
    """Give a grid of patches that cover a plane. `shift` moves it, so that rounds don't share their blocks."""

    def starts(length: int, offset: int) -> Array:
        last = length - SIDE
        return np.unique([0, *range(offset % stride, last, stride), last])

    slices, height, width = shape
    corners = np.ix_(np.arange(slices), starts(height, shift), starts(width, 3 * shift // 2))
    return np.ravel_multi_index(corners, shape).ravel()


def _flat(plane: Array) -> Array:
    """Copy a plane to flat float32, with room after it for the kernels to load a whole vector."""
    flat = np.zeros(plane.size + WIDTH, np.float32)
    flat[: plane.size] = plane.ravel()
    return flat


def _are_slices_alike(plane: Array) -> bool:
    """Tell whether a slice is about as like the next as it is like itself a patch further on."""
    if len(plane) == 1:
        return False
    smooth = ndimage.uniform_filter(plane[:4], (1, 3, 3))
    between_slices = np.square(np.diff(smooth, axis=0)).mean()
    within_slices = np.square(smooth - np.roll(smooth, SIDE, axis=2)).mean()
    return bool(between_slices <= 2 * within_slices)
