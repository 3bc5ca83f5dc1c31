"""Estimating the level of an image's Gaussian noise."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from debolt.images.clipping import Clipping
from debolt.images.patches import PatchPool, as_images
from debolt.io.noise.level import CANT_TELL, NoiseLevel
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

_SIDE = 7
_TEXTURE_AXES = 14
_MOST_PATCHES = 100_000


def image_noise_level(images: Sequence[Array] | Array) -> NoiseLevel:
    """From the least variances of small patches (Chen, Zhu and Heng, 2015)."""
    planes = [image[:, :, [colour]] for image in as_images(images)[:2000] for colour in range(image.shape[2])]
    planes = [plane for plane in planes if min(plane.shape[:2]) >= _SIDE]
    patches = PatchPool(planes, _SIDE).draw(_MOST_PATCHES, Stream(0)).astype(np.float64) if planes else np.zeros((0, 1))
    patches = patches[~np.isnan(patches).any(axis=1)]
    if len(patches) < 4 * _SIDE**2:
        raise InputError(f"{CANT_TELL}: the image is too small. Give the level.")
    clipping = Clipping.found_in([patches])
    patches, variances = _flattest(patches, clipping)
    # Noise alone scatters variances evenly about their mean. Signal drags the mean above the median.
    count = next(n for n in range(len(variances), 0, -1) if variances[:n].mean() <= np.median(variances[:n]) * 1.002)
    seen, least = np.sqrt(variances[:count].mean()), np.sqrt(variances[: max(count // 4, 1)].mean())
    if seen == 0:
        return NoiseLevel(0.0, 0.0)
    doubt = 0.02 + max(1 - least / seen - 0.7 * np.sqrt(_SIDE**2 / len(patches)), 0) + 1 / np.sqrt(len(patches))
    if doubt > 0.5:
        raise InputError(f"{CANT_TELL}: the noise isn't independent from pixel to pixel. Give the level.")
    sigma = seen if clipping is None else seen / np.sqrt(_variance_kept(patches, clipping))
    return NoiseLevel(float(sigma), float(sigma * doubt + 0.15 * (sigma - seen)))


def grid_step(pixels: Array) -> float:
    """The spacing of the values, if they have one, or zero."""
    values = np.unique(pixels.ravel()[:: pixels.size // 10**5 + 1]).astype(np.float64)
    gaps = np.diff(values[values == values])
    return (
        float(gaps.min())
        if len(gaps) and np.allclose(steps := gaps / gaps.min(), steps.round(), 0, 1e-3) and np.median(steps) < 100
        else 0.0
    )


def _flattest(patches: Array, clipping: Clipping | None) -> tuple[Array, Array]:
    """The patches with least texture, and their variances, rising, on the axes that didn't choose them.

    Gaussian noise on those axes is independent of the choice, so choosing doesn't bias it.
    """
    clear = np.ones(len(patches), bool) if clipping is None else _clipped_shares(patches, clipping) < 0.05
    gaussian = clear.mean() >= 0.3
    patches = patches[clear] if gaussian else patches
    centred = patches - patches.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(np.cov(centred, rowvar=False))[1]
    texture = np.square(centred @ axes[:, -_TEXTURE_AXES:]).sum(axis=1)
    flattest = np.argsort(texture)[: max(len(patches) // 4, 5000)]
    if not gaussian:  # A strict choice would favour weak noise, so drop only what is plainly texture.
        flattest = np.flatnonzero(texture <= 6 * np.quantile(texture[texture > 0], 0.15))
    rest = centred[flattest] @ axes[:, 1:-_TEXTURE_AXES]  # The first axis is the mean, which was taken off.
    return patches[flattest], np.linalg.eigvalsh(np.cov(rest, rowvar=False)).clip(0)


def _clipped_shares(patches: Array, clipping: Clipping) -> Array:
    return ((patches <= clipping.black) | (patches >= clipping.white)).mean(axis=1)


def _variance_kept(patches: Array, clipping: Clipping) -> float:
    """The share of the noise's variance that outlives clipping, going by how often each patch is clipped."""
    depths = ndtri(_clipped_shares(patches, clipping).clip(1e-6, 1 - 1e-6))
    return float(Clipping(-100, 0).moments(depths, 1.0)[1].mean())
