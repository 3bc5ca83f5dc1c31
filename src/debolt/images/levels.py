"""Estimating the level of an image's Gaussian noise."""

import numpy as np
from scipy.special import ndtri

from debolt.images.clipping import Clipping
from debolt.images.patches import Images, PatchPool, as_images, split_channels
from debolt.io.noise.level import NoiseLevel, cannot_estimate
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_SIDE = 7  # A larger patch has more axes of noise alone, and is less often flat.
_TEXTURE_AXES = 14  # These principal axes choose the flat patches, and the rest measure the noise.
_MAX_PATCHES = 100_000  # These two bound the time that it takes.
_MAX_IMAGES = 2000


def image_noise_level(images: Images) -> NoiseLevel:
    """Estimate white noise from the least variances of small patches (Chen, Zhu and Heng, 2015)."""
    planes = split_channels(as_images(images)[:_MAX_IMAGES], 1)
    planes = [plane for plane in planes if min(plane.shape[:2]) >= _SIDE]
    patches = np.zeros((0, 1))
    if planes:
        patches = PatchPool(planes, _SIDE).draw(_MAX_PATCHES, Stream(0)).astype(np.float64)
    patches = patches[~np.isnan(patches).any(axis=1)]
    if len(patches) < 4 * _SIDE**2:
        raise cannot_estimate("the image is too small")
    clipping = Clipping.found_in([patches])
    patches, variances = _flattest(patches, clipping)
    # Noise alone scatters variances evenly about their mean. Signal drags the mean above the median.
    count = next(n for n in range(len(variances), 0, -1) if variances[:n].mean() <= np.median(variances[:n]) * 1.002)
    observed_std = np.sqrt(variances[:count].mean())
    if observed_std == 0:
        return NoiseLevel(0.0, 0.0)
    least_std = np.sqrt(variances[: max(count // 4, 1)].mean())
    unevenness = max(1 - least_std / observed_std - 0.7 * np.sqrt(_SIDE**2 / len(patches)), 0)
    relative_error = 0.02 + unevenness + 1 / np.sqrt(len(patches))
    if relative_error > 0.5:
        raise cannot_estimate("the noise isn't independent from pixel to pixel")
    sigma = observed_std
    if clipping is not None:
        sigma = observed_std / np.sqrt(_variance_kept(patches, clipping))
    return NoiseLevel(float(sigma), float(sigma * relative_error + 0.15 * (sigma - observed_std)))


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


def _flattest(patches: Array, clipping: Clipping | None) -> tuple[Array, Array]:
    """Give the patches with least texture, and their variances, rising, on the axes that didn't choose them.

    Gaussian noise on those axes is independent of the choice, so choosing doesn't bias it.
    """
    is_clear = np.ones(len(patches), bool)
    if clipping is not None:
        is_clear = _clipped_shares(patches, clipping) < 0.05
    is_gaussian = is_clear.mean() >= 0.3
    if is_gaussian:
        patches = patches[is_clear]
    centred = patches - patches.mean(axis=1, keepdims=True)
    _, axes = np.linalg.eigh(np.cov(centred, rowvar=False))
    texture = np.square(centred @ axes[:, -_TEXTURE_AXES:]).sum(axis=1)
    flattest = np.argsort(texture)[: max(len(patches) // 4, 5000)]
    if not is_gaussian:  # A strict choice would favour weak noise, so drop only what is plainly texture.
        flattest = np.flatnonzero(texture <= 6 * np.quantile(texture[texture > 0], 0.15))
    rest = centred[flattest] @ axes[:, 1:-_TEXTURE_AXES]  # The first axis is the mean, which was taken off.
    return patches[flattest], np.linalg.eigvalsh(np.cov(rest, rowvar=False)).clip(0)


def _clipped_shares(patches: Array, clipping: Clipping) -> Array:
    return clipping.is_clipped(patches).mean(axis=1)


def _variance_kept(patches: Array, clipping: Clipping) -> float:
    """Give the share of the noise's variance that outlives clipping, going by how often each patch is clipped."""
    depths = ndtri(_clipped_shares(patches, clipping).clip(1e-6, 1 - 1e-6))
    _, variances, _ = Clipping(-100, 0).moments(depths, 1.0)
    return float(variances.mean())
