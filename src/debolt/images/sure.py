"""Estimating the error that is left in an image, by Monte Carlo SURE.

Stein's unbiased risk estimate (SURE) needs the sensitivity of the result to the noise. That is measured by denoising
again with a small random perturbation added.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from debolt.channels import Gaussian
from debolt.channels.gaussian import stein_losses
from debolt.core.kinds import Kind
from debolt.images import rounds
from debolt.images.noise import ImageNoise
from debolt.images.patches import Window
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream
from debolt.selection.remaining_error import RemainingError

PERTURBATION = 0.1  # As a share of the noise: small enough to measure a slope, and large enough to outlive rounding.

_BLOCK_SIDE = 32  # Errors of pixels this far apart are about independent.
_CELLS_A_STRIP = 2**21  # It bounds the memory of temporary arrays.
# The window that is perturbed is denoised twice more, so its size trades time against the estimate's error.
_WINDOW_SHARE = 1 / 8
_MIN_WINDOW_SIDE = 80
_MAX_WINDOW_SIDE = 160
_MAX_WINDOW_SLICES = 3
_WINDOW_STRIDE = 8  # Between the windows that are considered.
_SENSITIVITY_ERROR = 0.08  # The relative error that is allowed for, and twice that if it is carried beyond the window.
_VARIANCE_ERROR = 0.4  # The same for the posterior variance, as an estimate of the squared error.


@dataclass(frozen=True)
class BlockLosses:
    """An image's estimated squared error, in blocks that are about independent.

    Attributes
    ----------
    sums : array of shape (blocks,)
    n_cells : int
        How many cells they are over.
    before : float
        The squared error of the noise itself, summed over those cells.
    shared_error : float
        A standard error of the total that the blocks share, and so can't show by their scatter.
    """

    sums: Array
    n_cells: int
    before: float
    shared_error: float

    def by_variance(self, variance: Array) -> Self:
        """Estimate the error by the posterior variance instead, which suits a noise that was itself estimated.

        SURE is off by as much as the noise's variance is, and this by only a share of that.
        """
        before = self.before / self.n_cells * variance.size
        total = float(variance.sum(dtype=np.float64))
        return type(self)(block_sums(variance), variance.size, before, _VARIANCE_ERROR * total)


def remaining_error(losses: list[BlockLosses | None]) -> RemainingError | None:
    """Pool several images' losses, unless any is unknown."""
    known = [part for part in losses if part is not None]
    if len(known) < len(losses):
        return None
    sums = np.concatenate([part.sums for part in known])
    n_cells = sum(part.n_cells for part in known)
    before = sum(part.before for part in known)
    shared_error = sum(part.shared_error for part in known)
    return RemainingError.of(sums, n_cells, before / n_cells, Kind.CONTINUOUS, shared_error)


def block_sums(losses: Array) -> Array:
    """Sum (slices, height, width, channels) over square blocks. A tiny image gets three, to show their scatter."""
    side = _BLOCK_SIDE
    if losses[..., 0].size <= 2 * _BLOCK_SIDE**2:
        side = max(max(losses.shape[1:3]) // 3, 1)
    for axis in (1, 2):
        losses = np.add.reduceat(losses, np.arange(0, losses.shape[axis], side), axis, dtype=np.float64)
    return losses.sum(axis=3).reshape(-1)


def perturbations(images: list[Array], sigma: float) -> list[Array]:
    """Give a perturbation for each image under white noise. They are the same at every call."""
    generator = _generator()
    scale = np.float32(PERTURBATION * sigma)
    return [scale * generator.standard_normal(image.shape, np.float32) for image in images]


def perturbed_noise(sigma: float) -> Gaussian:
    """Give a perturbed image's noise. A prior that took the perturbation for detail would follow the noise too well."""
    return Gaussian(sigma * np.hypot(1, PERTURBATION))


def finish_groups(observed: Array, is_missing: Array, mean: Array, variance: Array, noise: ImageNoise) -> BlockLosses:
    """Give SURE for a result of `rounds.denoise`, and correct that result in place.

    `variance` stands for the sensitivity, so it must have been scaled to match. The bias of any clipping is taken off
    `mean`.
    """
    sums = []
    before = 0.0
    sensitivity = 0.0
    for lines in blocks(observed.shape[1], max(_CELLS_A_STRIP // observed[:, 0].size, _BLOCK_SIDE)):
        strip = np.s_[:, lines, :]
        is_seen = ~is_missing[strip]
        noise_variance = noise.within(strip).variances_about(mean[strip])
        losses = stein_losses(observed[strip], mean[strip], variance[strip], noise_variance)
        if noise.clipping is not None:  # Undoing its bias stretches what error is left.
            mean[strip], stretch = noise.clipping.undone_with_stretch(mean[strip], noise.level)
            losses = losses * stretch
            variance[strip] = variance[strip] * stretch
        sums.append(block_sums(losses * is_seen))
        before += np.sum(noise_variance, where=is_seen, dtype=np.float64)
        sensitivity += np.sum(variance[strip], where=is_seen, dtype=np.float64)

    shared_error = sensitivity * _SENSITIVITY_ERROR
    if max(observed.shape[1:3]) > _MIN_WINDOW_SIDE or len(observed) > _MAX_WINDOW_SLICES:
        shared_error *= 2
    n_cells = is_missing.size - int(np.count_nonzero(is_missing))
    return BlockLosses(np.concatenate(sums), n_cells, float(before), float(shared_error))


def _generator() -> np.random.Generator:
    return Stream(0)["probe"].generator()


def variance_scale(
    observed: Array, guide: rounds.Guide, mean: Array, variance: Array, noise: ImageNoise, effort: rounds.Effort
) -> float:
    """Give the sensitivity in a typical window, over the variance that groups report. A true posterior has 1."""
    window = _typical_window(variance)
    noise = noise.within(window)
    guide = replace(guide.within(window), pilot=None)
    is_missing = guide.is_missing
    observed = np.where(is_missing, mean[window], observed[window])
    plain_mean, variance = rounds.denoise_tile(observed, noise, effort, guide)
    noise_draw = noise.pixels(noise.draw(noise.planes(plain_mean), _generator()))
    perturbation = PERTURBATION * noise_draw * ~is_missing
    perturbed_mean, _ = rounds.denoise_tile(observed + perturbation, noise, effort, guide)
    sensitivity = np.sum(perturbation * (perturbed_mean - plain_mean), dtype=np.float64) / PERTURBATION**2
    return float(sensitivity / np.sum(variance, where=~is_missing, dtype=np.float64))


def _typical_window(variance: Array) -> Window:
    """Find the window whose mean variance is nearest to that of the whole."""
    slices, height, width, _ = variance.shape
    depth = min(slices, _MAX_WINDOW_SLICES)
    side = int(np.clip(np.sqrt(_WINDOW_SHARE * slices * height * width / depth), _MIN_WINDOW_SIDE, _MAX_WINDOW_SIDE))
    sizes = np.array([depth, min(side, height), min(side, width)])

    strides = np.array([1, _WINDOW_STRIDE, _WINDOW_STRIDE])
    coarse = variance[:, ::_WINDOW_STRIDE, ::_WINDOW_STRIDE].mean(axis=3)
    coarse_sizes = np.maximum(sizes // strides, 1)
    means = ndimage.uniform_filter(coarse, coarse_sizes, origin=-(coarse_sizes // 2))  # Each is at its window's corner.
    n_corners = (variance.shape[:3] - sizes) // strides + 1
    means = means[: n_corners[0], : n_corners[1], : n_corners[2]]
    corner = np.unravel_index(np.abs(means - coarse.mean()).argmin(), means.shape) * strides
    return tuple(slice(int(start), int(start + size)) for start, size in zip(corner, sizes, strict=True))
