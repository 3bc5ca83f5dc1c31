"""Corrections to the groups' estimate of a plane of shape (slices, height, width).

Patches are matched through their noise, so a chance pattern finds others like it, and comes back as stripes. Those are
removed, and so are specks. And a posterior mean shrinks whatever is rare and faint, as stars and beads are, though
people measure those by their light. That is put back.
"""

import numpy as np
from scipy import ndimage

from debolt.images.impulses import end_of_tail, range_of_neighbours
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

_MAX_CHANCE_PEAK = 0.3  # In standard deviations of the noise. A lone peak this high isn't seen as a speck.
_MAX_TOP = 0.7  # Chance adds about this much at most to a peak that groups keep, so no more is taken off.

_POINT_SIGMA = 1.0  # In pixels. Wider sources keep their light without help.
_CORE_SIGMA = 0.7  # Optics hardly make a sharper point.
_WIDE_SIGMA = 0.9  # A star that this fits better has no sharp core.
_STAMP = np.mgrid[-3:4, -3:4].reshape(2, -1)  # The offsets of the pixels that a core is fitted to.
_PLACES = np.mgrid[-2:3, -2:3].reshape(2, -1) / 4  # Of its centre, within a pixel.
_MAX_SOURCES = 100  # More would lower the threshold no further.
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
    smooth = _without_specks(noisy, smooth, variances)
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


def _without_specks(noisy: Array, clean: Array, variances: Array) -> Array:
    """Spread the top of each lone peak over its neighbours, unless its noisy pixel is past the tail of the noise."""
    stds = np.sqrt(variances, dtype=np.float32)
    _, highest = range_of_neighbours(clean[..., None])
    highest = highest[..., 0]
    tops = np.clip(clean - highest - _MAX_CHANCE_PEAK * stds, 0, _MAX_TOP * stds)
    threshold = end_of_tail(np.abs(noisy - clean) / stds)
    is_detail = noisy - highest > threshold * stds
    tops[is_detail] = 0
    return clean - tops + ndimage.uniform_filter(tops, (1, 3, 3))


def _lost_light(noisy: Array, clean: Array, variances: Array) -> Array:
    """Give the light that was taken from around each point that the noise can't explain."""
    stds = np.sqrt(variances, dtype=np.float32)
    removed = noisy - clean
    # Shuffling what was removed gives noise of the same shape, with no points in it.
    shape = np.maximum(noisy.shape, (1, _MIN_SHUFFLED_SIDE, _MIN_SHUFFLED_SIDE))
    shuffled = Stream(0)["shuffle"].generator().choice((removed / stds).ravel(), shape)
    by_chance = np.abs(_points(shuffled))
    scores = _points(noisy) / stds
    # Texture and grain raise every score, and so the threshold.
    inflation = max(np.median(np.abs(scores[:, ::3, ::3])) / (np.median(by_chance[:, ::3, ::3]) + 1e-30), 1)
    is_source = _sources(_blurred(noisy), scores / inflation, by_chance)
    if not is_source.any():
        return np.zeros_like(clean)
    cores = _cores(noisy, removed, is_source)
    in_aperture = ndimage.maximum_filter(is_source, (1, _APERTURE_SIDE, _APERTURE_SIDE))
    return cores + _blurred((removed - cores) * in_aperture)


def _sources(plane: Array, scores: Array, by_chance: Array) -> Array:
    """Mark the points, at a fixed rate of false discoveries (Benjamini and Hochberg, 1995).

    The more there are, the lower is the threshold. A lone one must pass the end of the noise's tail.
    """
    thresholds = end_of_tail(by_chance, _TAIL_SHARE, np.arange(1, _MAX_SOURCES + 1))
    is_peak = _round_peaks(plane, scores > thresholds[-1])
    ranked = np.sort(scores[is_peak])[::-1][:_MAX_SOURCES]
    passing = np.flatnonzero(ranked > thresholds[: len(ranked)])
    return is_peak & (scores > thresholds[passing.max(initial=0)])


def _cores(noisy: Array, removed: Array, is_source: Array) -> Array:
    """Fit a sharp star to what was removed at each source that is as narrow as one. A blur would widen its light."""
    slices, lines, columns = np.argwhere(is_source).T[:, :, None]
    stamp_lines = (lines + _STAMP[0]).clip(0, noisy.shape[1] - 1)
    stamp_columns = (columns + _STAMP[1]).clip(0, noisy.shape[2] - 1)
    cells = (slices, stamp_lines, stamp_columns)
    heights = noisy[cells] - np.median(noisy[cells], axis=1, keepdims=True)

    sharp = _profiles(_CORE_SIGMA)
    sharp_scores = heights @ sharp.T
    is_sharp = sharp_scores.max(axis=1) > np.max(heights @ _profiles(_WIDE_SIGMA).T, axis=1)
    best = sharp[sharp_scores.argmax(axis=1)]
    amplitudes = is_sharp * np.sum(best * removed[cells], axis=1)
    cores = np.zeros_like(removed)
    np.add.at(cores, cells, amplitudes[:, None] * best)
    return cores


def _profiles(sigma: float) -> Array:
    """Give a stamp of unit length for a star at each of some places within a pixel: (places, pixels)."""
    squared_distances = np.square(_STAMP[:, None] - _PLACES[:, :, None]).sum(axis=0)
    profiles = np.exp(-squared_distances / (2 * sigma**2))
    return profiles / np.linalg.norm(profiles, axis=1, keepdims=True)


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
