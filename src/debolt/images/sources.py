"""Keeping the light of faint stars, beads and dots.

A posterior mean shrinks whatever is rare and faint, and people measure those by their light. So wherever the noisy
image has a point that its noise can't explain, the light that was taken from around that point is put back.
"""

import numpy as np
from scipy import ndimage

from debolt.images.impulses import end_of_tail
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_POINT_SIGMA = 1.0  # In pixels. Wider sources keep their light without help.
_GROUND_SIDE = 13  # Of the square whose mean a point is measured from.
_APERTURE_SIDE = 5  # It widens what is detected, to take in a source's wings.
_TAIL_SHARE = 1e-3  # Shuffled noise has no scene in it, so its tail can be measured far out.


def lost_light(noisy: Array, clean: Array, variances: Array) -> Array:
    """Give what to add to a denoised plane, of shape (slices, height, width), for its points to keep their light."""
    stds = np.sqrt(variances, dtype=np.float32)
    removed = noisy - clean
    # Shuffling what was removed gives noise of the same shape, with no points in it.
    shuffled = Stream(0)["shuffle"].generator().permutation((removed / stds).ravel()).reshape(noisy.shape)
    by_chance = np.abs(_points(shuffled))
    scores = np.abs(_points(noisy)) / stds
    # Texture and grain raise every score, and the bar with them.
    inflation = max(np.median(scores[:, ::3, ::3]) / (np.median(by_chance[:, ::3, ::3]) + 1e-30), 1)
    is_source = scores > inflation * end_of_tail(by_chance, _TAIL_SHARE)
    in_aperture = ndimage.maximum_filter(is_source, (1, _APERTURE_SIDE, _APERTURE_SIDE))
    return _blurred(removed * in_aperture)


def _points(plane: Array) -> Array:
    """Apply the matched filter for a point on a smooth ground."""
    return _blurred(plane) - ndimage.uniform_filter(plane, (1, _GROUND_SIDE, _GROUND_SIDE))


def _blurred(plane: Array) -> Array:
    return ndimage.gaussian_filter(plane, (0, _POINT_SIGMA, _POINT_SIGMA), truncate=3)
