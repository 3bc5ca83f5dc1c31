"""Denoising an image by groups of like patches, in rounds that each take off a part of the noise.

A volume is (slices, height, width, channels). Its planes are (channels, slices, height, width), in the noise's basis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from debolt.images.noise import ImageNoise, Window
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import SIDE, WIDTH

_WINDOW = np.outer(*[np.kaiser(SIDE, 2)] * 2).astype(np.float32).ravel()
_WHITE = np.append(np.eye(WIDTH), np.ones(WIDTH)).astype(np.float32)
_NOTHING = np.zeros(0, np.float32)
_FIRST_GROUP, _GROUP = 16, WIDTH
_KEPT = 0.75  # of the noise after the first round, which falls in a straight line to none
_CHUNKS = 4  # Fixed, so that sums don't depend on the threads.
_TILE_PIXELS, _TILE_SLICES, _HALO = 640_000, 12, 24
_FILLING_LEVELS = (1, 0.7, 0.5, 0.35, 0.25, 0.2)  # of the error that smooth filling leaves


@dataclass(frozen=True)
class Effort:
    """first_stride, stride: between reference patches. radius: of the search, in lines."""

    rounds: int
    first_stride: int
    stride: int
    radius: int

    @classmethod
    def for_size(cls, values: int) -> "Effort":
        """The last rounds gain a tenth of a decibel, which isn't worth minutes on a large image."""
        if values <= 300_000:
            return cls(4, 3, 3, 24)
        if values <= 2_000_000:
            return cls(4, 4, 5, 24)
        return cls(2, 6, 7, 16) if values <= 16_000_000 else cls(1, 7, 7, 12)


def denoised(
    volume: Array, noise: ImageNoise, effort: Effort, blank: Array | None = None, guess: Array | None = None
) -> tuple[Array, Array]:
    """The mean, and about its variance. The cells that are `blank` hold a rough guess. `guess` is one at them all."""
    mean, variance = np.empty(volume.shape, np.result_type(volume, np.float32)), np.empty(volume.shape, np.float32)
    tiles = list(_tiles(volume.shape))
    jobs = (
        (volume[own], noise.within(own), effort, *(None if a is None else a[own] for a in (blank, guess)))
        for own, *_ in tiles
    )
    with progress.bar("Denoising", len(tiles)) as report:
        for done, ((_, whole, inner), parts) in enumerate(zip(tiles, parallel.spread(tile, jobs), strict=True)):
            mean[whole], variance[whole] = (part[inner] for part in parts)
            report(done + 1)
    return mean, variance


def tile(
    volume: Array, noise: ImageNoise, effort: Effort, blank: Array | None = None, guess: Array | None = None
) -> tuple[Array, Array]:
    """As `denoised`, for a volume that is small enough to work whole."""
    origin = np.median(volume[:, ::8, ::8], axis=(0, 1, 2))  # Sums in float32 keep their digits about a typical value.
    origin = origin.astype(np.result_type(volume, np.float32))
    noisy, blank = noise.planes(volume - origin), blank if blank is not None and blank.any() else None

    def variances(planes: Array) -> Array:
        smooth = _smoothed(planes, SIDE // 2 + 1) if noise.follows_brightness else planes
        return noise.variances(smooth + noise.planes(origin[None, None, None]))

    def refilled(planes: Array, clean: Array) -> Array:
        return planes if blank is None else noise.planes(np.where(blank, noise.pixels(clean), noise.pixels(planes)))

    levels = variances(noisy)
    if guess is None:
        found = _matched(noisy[0], _FIRST_GROUP, effort.first_stride, min(effort.radius, 16), 0)
        clean = np.array(
            [
                _filtered(own, None, level, found, _WHITE)[0]
                for own, level in zip(noisy, levels * noise.inflation, strict=True)
            ]
        )
    else:
        clean = noise.planes(guess - origin)
    noisy = partly = refilled(noisy, clean)
    levels, kept, spreads = variances(clean) * noise.inflation, 1.0, np.empty_like(noisy)
    for number in range(effort.rounds):
        if number % 2 == 0:
            found = _matched(clean[0], _GROUP, effort.stride, effort.radius, number // 2 + 2)
        # What has been taken off each neighbourhood so far shows how much noise it has left.
        taken = np.sqrt(_smoothed(np.square(noisy - partly) / levels, 3 * SIDE).clip(0)) if number else 0
        left = levels * np.maximum(1 - taken, 0.05) ** 2
        for at, correlations in enumerate(noise.correlations):
            law = _WHITE if correlations is None else _with_pivots(correlations)
            clean[at], spread = _filtered(partly[at], clean[at], left[at], found, law, spread=not number)
            spreads[at] = spreads[at] if number else spread
        later = _KEPT * (1 - (number + 1) / effort.rounds)
        noisy, partly, kept = refilled(noisy, clean), refilled(clean + (partly - clean) * (later / kept), clean), later
    return noise.pixels(clean) + origin, noise.pixel_variances(spreads)


def filled(volume: Array, blank: Array) -> Array:
    """With smooth values in the blanks, from their nearest known pixels."""
    result = np.where(blank, 0, volume).astype(np.result_type(volume, np.float32))
    for at in np.flatnonzero(blank.any(axis=(1, 2, 3))):
        known, missing = (~blank[at]).astype(result.dtype), blank[at].copy()
        usual = np.median(volume[at][~missing]) if not missing.all() else np.median(volume[~blank])
        values = (result[at] - usual) * known
        for reach in (0.7, 2, 6, 20):
            total, weight = (ndimage.gaussian_filter(own, (reach, reach, 0), truncate=3) for own in (values, known))
            reached = missing & (weight > 0.02)
            result[at][reached], missing = usual + total[reached] / weight[reached], missing & ~reached
            if not missing.any():
                break
        result[at][missing] = usual
    return result


def inpainted(volume: Array, blank: Array, noise: ImageNoise) -> tuple[Array, Array]:
    """For an image with no noise, whose blanks are `filled`. They are denoised, as ever less noisy."""
    mean, variance = volume.copy(), np.zeros(volume.shape, np.float32)
    for own, whole, inner in _tiles(volume.shape):
        if not blank[whole].any():
            continue
        pixels = volume[own]
        origin, level = pixels.mean(), np.mean(np.square(np.diff(pixels, axis=2))) + 1e-30
        for number, share in enumerate(_FILLING_LEVELS):
            planes = noise.planes(pixels - origin)
            if number % 3 == 0:
                found = _matched(planes[0], _GROUP, 6, 16, number)
            levels = np.full(planes.shape[1:], share**2 * level, np.float32)
            results = np.array([_filtered(plane, plane, levels, found, _WHITE, True) for plane in planes])
            pixels = np.where(blank[own], noise.pixels(results[:, 0]) + origin, pixels)
        mean[whole] = pixels[inner]
        variance[whole] = (blank[own] * noise.pixel_variances(results[:, 1]) / share**2)[inner]
    return mean, variance


def _tiles(shape: tuple[int, ...]) -> Iterator[tuple[Window, Window, Window]]:
    """Each tile with its halo, the tile alone, and where that is in the first."""
    side = int(np.sqrt(_TILE_PIXELS / min(shape[0], _TILE_SLICES)))
    cuts = blocks(shape[0], _TILE_SLICES), blocks(shape[1], side), blocks(shape[2], side)
    for whole in product(*cuts):
        own = tuple(
            slice(max(cut.start - halo, 0), cut.stop + halo) for cut, halo in zip(whole, (1, _HALO, _HALO), strict=True)
        )
        yield own, whole, tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(whole, own, strict=True))


def _smoothed(planes: Array, side: int) -> Array:
    return np.array(parallel.run(lambda plane: ndimage.uniform_filter(plane, (1, side, side)), list(planes)))


def _flat(plane: Array) -> Array:
    flat = np.zeros(plane.size + WIDTH, np.float32)
    flat[: plane.size] = plane.ravel()
    return flat


def _grid(shape: tuple[int, ...], stride: int, shift: int) -> Array:
    """Places of patches that cover a plane. `shift` moves them, so that rounds don't share their blocks."""
    starts = [
        np.unique([0, *range(at % stride, n - SIDE, stride), n - SIDE])
        for n, at in ((shape[1], shift), (shape[2], 3 * shift // 2))
    ]
    return np.ravel_multi_index(np.ix_(np.arange(shape[0]), *starts), shape).ravel()


def _matched(plane: Array, size: int, stride: int, radius: int, shift: int) -> Array:
    """(groups, patches)."""
    from debolt.images import groups as kernels

    (slices, lines, pitch), references = plane.shape, _grid(plane.shape, stride, shift)
    depth, flat = min(slices - 1, 2) * _slices_help(plane), _flat(plane)
    radius = radius // 2 if depth else radius
    candidates = min(2 * radius + 1, lines - SIDE + 1) * min(WIDTH, pitch - SIDE + 1)
    found = np.empty((len(references), min(size, candidates)), np.int32)
    parts = blocks(len(found), 1024)
    parallel.run(lambda part: kernels.match(flat, plane.shape, references[part], radius, depth, found[part]), parts)
    return found


def _slices_help(plane: Array) -> bool:
    """Whether a slice is more like the next than like itself a patch further on."""
    if len(plane) == 1:
        return False
    smooth = ndimage.uniform_filter(plane[:4], (1, 3, 3))
    return bool(np.square(np.diff(smooth, axis=0)).mean() <= 2 * np.square(smooth - np.roll(smooth, SIDE, 2)).mean())


def _filtered(
    noisy: Array, guess: Array | None, variance: Array, found: Array, noise: Array, spread: bool = False
) -> tuple[Array, Array]:
    from debolt.images import groups as kernels

    # In units of the noise, so that squares stay in the range of float32.
    unit = np.sqrt(np.mean(variance, dtype=np.float32))
    scaled = _flat(np.broadcast_to(variance / unit**2, noisy.shape))
    planes = _flat(noisy / unit), _NOTHING if guess is None else _flat(guess / unit), scaled

    def sums_of(part: slice) -> Array:
        sums = np.zeros((2 + spread, noisy.size), np.float32)
        kernels.filtered(
            planes, noisy.shape[2], found[part], noise, _WINDOW, (sums[0], sums[1], sums[2] if spread else _NOTHING)
        )
        return sums

    sums, *others = parallel.run(sums_of, blocks(len(found), -(-len(found) // _CHUNKS)))
    for other in others:
        sums += other
    return (sums[0] / sums[1] * unit).reshape(noisy.shape), (sums[-1] / sums[1] * unit**2).reshape(noisy.shape)


def _with_pivots(correlations: Array) -> Array:
    return np.append(correlations, np.diagonal(np.linalg.cholesky(correlations)) ** 2).astype(np.float32)
