"""Two corrections to what groups make of a plane of shape (slices, height, width).

Patches are matched through their noise, so a chance pattern finds others like it, and comes back as stripes. Those are
removed. And a posterior mean shrinks whatever is rare and faint, as stars and beads are, though people measure those
by their light. That is put back.
"""

import numpy as np
from scipy import ndimage

from debolt.images.impulses import end_of_tail
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_RIPPLE_SIGMA = 1.75  # Five high-pass filters of this width leave wavelengths under about six pixels.
_RIPPLE_FILTERS = 5
_RIPPLE_SIDE = 7  # Of the squares in which their energy is measured.
_OVERSHOOT_SIDE = 3  # No pixel may leave the range of such a square, or edges would ring.
# These three are shares of the noise's variance.
_CHANCE_ENERGY = 0.004  # The mean energy of ripples in a plane that has no fine detail is under this.
_MAX_TOLERANCE = 0.25  # The strongest of them are under half of this.
_MIN_TOLERANCE = 0.01  # Fine detail that is weaker than this can't be told from noise, in any image.
_SMALL_PLANE = 6000  # In this many pixels chance makes twice the ripples, with less to learn from and more border.

_POINT_SIGMA = 1.0  # In pixels. Wider sources keep their light without help.
_GROUND_SIDE = 13  # Of the square whose mean a point is measured from.
_APERTURE_SIDE = 9  # It takes in a source's wings.
_RING = np.array([(0, 4), (3, 3), (4, 0), (3, -3), (0, -4), (-3, -3), (-4, 0), (-3, 3)])  # It is at their edge.
_MIN_ROUNDNESS = 0.6  # Of the least drop from a peak to its ring, over the greatest. Noise takes a faint star's to 0.7.
_MIN_SHUFFLED_SIDE = 256  # A smaller plane would show too little of the tail.
_TAIL_SHARE = 1e-3  # Shuffled noise has no scene in it, so its tail can be measured far out.


def polished(noisy: Array, clean: Array, variances: Array, removes_ripples: bool = True) -> Array:
    """Correct an estimate of the clean plane, given the noise's variances."""
    if not removes_ripples:
        return clean + _lost_light(noisy, clean, variances)
    smooth = clean - _ripples(clean, variances)
    near = (1, _OVERSHOOT_SIDE, _OVERSHOOT_SIDE)
    smooth = smooth.clip(ndimage.minimum_filter(clean, near), ndimage.maximum_filter(clean, near))
    return smooth + _lost_light(noisy, smooth, variances)


def _ripples(clean: Array, variances: Array) -> Array:
    """Give the fine detail that chance is likely to have made. The less a plane has in all, the likelier that is."""
    detail = clean
    for _ in range(_RIPPLE_FILTERS):
        detail = detail - ndimage.gaussian_filter(detail, (0, _RIPPLE_SIGMA, _RIPPLE_SIGMA), truncate=3)
    square = (1, _RIPPLE_SIDE, _RIPPLE_SIDE)
    energies = np.square(detail) / variances
    # The faint fringe of a strong edge is judged with that edge.
    strongest_nearby = ndimage.maximum_filter(ndimage.uniform_filter(energies, square), square)
    strongest_nearby = ndimage.uniform_filter(strongest_nearby, square)
    chance_energy = _CHANCE_ENERGY * (1 + _SMALL_PLANE / clean.size)
    tolerance = _MAX_TOLERANCE * (chance_energy / max(float(energies.mean()), chance_energy)) ** 2
    ratios = np.minimum(strongest_nearby / max(tolerance, _MIN_TOLERANCE), 100)  # Their powers stay in range.
    return detail / (1 + np.square(np.square(ratios)))


def _lost_light(noisy: Array, clean: Array, variances: Array) -> Array:
    """Give the light that was taken from around each point that the noise can't explain."""
    stds = np.sqrt(variances, dtype=np.float32)
    removed = noisy - clean
    # Shuffling what was removed gives noise of the same shape, with no points in it.
    shape = np.maximum(noisy.shape, (1, _MIN_SHUFFLED_SIDE, _MIN_SHUFFLED_SIDE))
    shuffled = Stream(0)["shuffle"].generator().choice((removed / stds).ravel(), shape)
    by_chance = np.abs(_points(shuffled))
    scores = _points(noisy) / stds
    # Texture and grain raise every score, and the bar with them.
    inflation = max(np.median(np.abs(scores[:, ::3, ::3])) / (np.median(by_chance[:, ::3, ::3]) + 1e-30), 1)
    is_source = scores > inflation * end_of_tail(by_chance, _TAIL_SHARE)
    in_aperture = ndimage.maximum_filter(_round_peaks(_blurred(noisy), is_source), (1, _APERTURE_SIDE, _APERTURE_SIDE))
    return _blurred(removed * in_aperture)


def _round_peaks(plane: Array, is_candidate: Array) -> Array:
    """Mark the candidates that stand above a level ring, as a point does and an edge, a line or a texture doesn't."""
    slices, lines, columns = np.nonzero(is_candidate & (plane == ndimage.maximum_filter(plane, (1, 3, 3))))
    ring_lines = (lines + _RING[:, :1]).clip(0, plane.shape[1] - 1)
    ring_columns = (columns + _RING[:, 1:]).clip(0, plane.shape[2] - 1)
    drops = plane[slices, lines, columns] - plane[slices, ring_lines, ring_columns]
    least, usual = np.sort(drops, axis=0)[[1, -2]]  # One neighbouring star is allowed for.
    is_peak = np.zeros(plane.shape, bool)
    is_peak[slices, lines, columns] = least > _MIN_ROUNDNESS * usual
    return is_peak


def _points(plane: Array) -> Array:
    """Apply the matched filter for a point on a smooth ground. A mirror at the edge would count noise twice."""
    return _blurred(plane - ndimage.uniform_filter(plane, (1, _GROUND_SIDE, _GROUND_SIDE)), mode="constant")


def _blurred(plane: Array, mode: str = "reflect") -> Array:
    return ndimage.gaussian_filter(plane, (0, _POINT_SIGMA, _POINT_SIGMA), mode=mode, truncate=3)
