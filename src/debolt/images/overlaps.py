"""Averaging the posterior means of an image's overlapping patches, and estimating the error that is left."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from debolt.channels.gaussian import stein_losses
from debolt.core.channel import Channel
from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.prior import Prior
from debolt.images import sure
from debolt.images.clipping import Clipping
from debolt.images.patches import overlaid, tiles, windows
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream
from debolt.selection.remaining_error import RemainingError

_CELLS_A_TILE = 2**21  # It bounds the memory that a tile's patches take.
_MIN_PATCHES_A_TILE = 64  # Fewer would spend their time in Python's overhead.
_MAX_PATCHES_A_BATCH = 2048  # A tile then has several batches to share among threads.
_PERTURBED_CELLS = 400_000  # They are denoised twice more, so this trades time against the estimate's error.
_MIN_VARIANCE = 2e-3  # As a share of the noise's. It caps the weight of one patch.
MIN_PROBABILITY = 1e-12  # It keeps log-odds finite.
_AREA_SIDE = 13  # Its mean shows a shift of a quarter of the noise.
_MIN_SHIFT_SCORE = 3  # In standard errors.
_MAX_FLOAT32_OFFSET = 1e3  # Further than this many of its ranges from zero, an image loses digits in float32.


class _Strip(NamedTuple):
    """The moments to report for some lines, and each pixel's estimated loss after and before denoising."""

    mean: Array
    variance: Array
    loss_after: Array
    loss_before: Array


@dataclass(frozen=True)
class Averager:
    """A denoiser that gives each pixel the average of what the patches that cover it say.

    Attributes
    ----------
    prior : Prior
        Of flat patches.
    channel : Channel
        It is the same at every pixel.
    side : int
        Of a patch.
    stream : Stream
    """

    prior: Prior
    channel: Channel
    side: int
    stream: Stream

    def denoise(
        self, images: list[Array], perturbed_prior: Prior | None
    ) -> tuple[list[Array], list[Array], RemainingError | None]:
        """Give each image's posterior mean and variance, and the error that is left in them all.

        Any `perturbed_prior` was learnt from these images plus their `sure.perturbations`.
        """
        clipping = Clipping.found_in(images) if self._sigma else None
        extra_sensitivity = self._extra_sensitivity(images, perturbed_prior)
        means = list(images)
        variances = list(images)
        block_losses = []
        before = 0.0
        n_cells = 0
        for members in _batches_of_one_size(images):
            stack = np.stack([images[member] for member in members])
            mean, variance = self.average(stack)
            if self._sigma:
                _restore_colour(stack, mean, self._sigma)
            for lines in blocks(stack.shape[1], _CELLS_A_TILE // stack[:, 0].size):
                part = np.s_[:, lines]
                if self._kind is Kind.BINARY:
                    strip = self._binary_strip(stack[part], mean[part])
                else:
                    strip = self._continuous_strip(stack[part], mean[part], variance[part], extra_sensitivity, clipping)
                mean[part] = strip.mean
                variance[part] = strip.variance
                block_losses.append(sure.block_sums(np.nan_to_num(strip.loss_after)))
                before += np.nansum(strip.loss_before)
                n_cells += int(np.count_nonzero(~np.isnan(strip.loss_after)))
            for position, member in enumerate(members):
                means[member] = mean[position]
                variances[member] = variance[position]
        if before <= 0:
            return means, variances, None
        return means, variances, RemainingError.of(np.concatenate(block_losses), n_cells, before / n_cells, self._kind)

    def average(self, stack: Array) -> tuple[Array, Array]:
        """Average each pixel's posterior mean and variance over its patches. For a binary image, its log-odds."""
        origin = 0.0
        if self._kind is Kind.CONTINUOUS:  # Sums in float32 keep their digits if they are taken about a typical value.
            origin = float(self.prior.sample(1, self.stream).mean())
        pieces = list(tiles(stack.shape, self.side, self._patches_a_tile))
        jobs = ((stack[piece], origin) for piece in pieces)
        mean = np.zeros(stack.shape, np.float32)
        variance = np.zeros(stack.shape, np.float32)
        weight = np.zeros(stack.shape, np.float32)
        with progress.bar("Denoising", len(pieces)) as report:
            for index, (mean_sum, variance_sum, weight_sum) in enumerate(parallel.spread(self._tile_sums, jobs)):
                mean[pieces[index]] += mean_sum
                variance[pieces[index]] += variance_sum
                weight[pieces[index]] += weight_sum
                report(index + 1)
        mean /= weight
        variance /= weight
        if abs(origin) > _MAX_FLOAT32_OFFSET * max(mean.max(), -mean.min()):
            return mean.astype(np.float64) + origin, variance
        mean += origin
        return mean, variance

    @property
    def _patches_a_tile(self) -> int:
        return max(_CELLS_A_TILE // len(self.prior.kinds), _MIN_PATCHES_A_TILE)

    @property
    def _sigma(self) -> float:
        return self.channel.white_level

    @property
    def _kind(self) -> Kind:
        if Kind.BINARY in self.prior.kinds.groups:
            return Kind.BINARY
        return Kind.CONTINUOUS

    @property
    def _weights_by_precision(self) -> bool:
        """Surer patches count for more where variances are exact. Sampled ones are too rough to weight by."""
        return self._sigma > 0 and self.prior.has_exact_posterior

    def _tile_sums(self, tile: Array, origin: float) -> list[Array]:
        """Give each pixel's sums, over a tile's patches, of the weighted mean, the weighted variance and the weight."""
        kinds = self.prior.kinds
        is_binary = self._kind is Kind.BINARY
        patches = windows(tile, self.side)
        rows = patches.reshape(-1, len(kinds))
        mean, variance, weight = np.ones((3, *rows.shape), np.float32)

        def fill(batch: slice) -> None:
            tilt = self.channel.tilt(rows[batch], kinds)
            moments = self.prior.posterior(tilt, self.stream, with_variance=not is_binary)
            if is_binary:
                mean[batch] = logit(moments.mean.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
                return
            assert moments.variance is not None
            if self._weights_by_precision:
                weight[batch] = self._sigma**2 / (moments.variance + _MIN_VARIANCE * self._sigma**2)
            mean[batch] = weight[batch] * (moments.mean - origin)
            variance[batch] = weight[batch] * moments.variance

        typical_tilt = self.channel.tilt(rows[:256], kinds)
        batch_size = min(_MAX_PATCHES_A_BATCH, self.prior.batch_size(typical_tilt))
        parallel.run(fill, blocks(len(rows), batch_size))
        return parallel.run(overlaid, [values.reshape(patches.shape) for values in (mean, variance, weight)])

    def _extra_sensitivity(self, images: list[Array], perturbed_prior: Prior | None) -> float:
        """Measure how much more the result follows the noise than its variance says, through weights and learning."""
        if not self._weights_by_precision:
            return 0.0
        if perturbed_prior is None:
            perturbed_prior = self.prior
            images = _central_crops(images)
        perturbed = replace(self, prior=perturbed_prior, channel=sure.perturbed_noise(self._sigma))
        perturbations = sure.perturbations(images, self._sigma)
        total = 0.0
        for members in _batches_of_one_size(images):
            stack = np.stack([images[member] for member in members])
            perturbation = np.stack([perturbations[member] for member in members])
            mean, variance = self.average(stack)
            perturbed_mean, _ = perturbed.average(stack + perturbation)
            sensitivity = perturbation * (perturbed_mean - mean) / sure.PERTURBATION**2
            total += np.sum(sensitivity - variance, where=~np.isnan(stack), dtype=np.float64)
        return float(total / sum(image.size for image in images))

    def _binary_strip(self, observed: Array, log_odds: Array) -> _Strip:
        mean = expit(log_odds, dtype=np.float64)
        losses = self.channel.losses(observed.reshape(-1, 1), self.prior.kinds[:1], Moments(mean.reshape(-1, 1)))
        return _Strip(mean, mean * (1 - mean), losses.after.reshape(mean.shape), losses.before.reshape(mean.shape))

    def _continuous_strip(
        self, observed: Array, mean: Array, variance: Array, extra_sensitivity: float, clipping: Clipping | None
    ) -> _Strip:
        sensitivity = variance + extra_sensitivity
        if clipping is None:
            losses = stein_losses(observed, mean, sensitivity, self._sigma**2)
            return _Strip(mean, variance, losses, np.where(np.isnan(losses), 0, self._sigma**2))
        # Clipped noise is weaker, and undoing its bias stretches what error is left.
        clean = clipping.undone(mean, self._sigma)
        _, noise_variance, slope = clipping.moments(clean, self._sigma)
        losses = stein_losses(observed, mean, sensitivity * noise_variance / self._sigma**2, noise_variance)
        return _Strip(clean, variance / slope**2, losses / slope**2, noise_variance)


def _restore_colour(observed: Array, mean: Array, sigma: float) -> None:
    """Add back, in place, any shift of a whole image or of an area that is too large to be noise.

    A prior from other images pulls a colour that it hasn't met toward those that it has.
    """
    is_seen = ~np.isnan(observed)
    for side in (None, _AREA_SIDE):
        removed = np.where(is_seen, observed - mean, 0).astype(np.float32)
        if side is None:
            shifts = removed.mean(axis=(1, 2), keepdims=True)
            n_pixels = removed[0, :, :, 0].size
        else:
            shifts = ndimage.uniform_filter(removed, (1, side, side, 1), mode="constant")
            n_pixels = side**2
        squared_scores = np.square(shifts) * (n_pixels / sigma**2)
        mean += shifts * (1 - _MIN_SHIFT_SCORE**2 / np.maximum(squared_scores, _MIN_SHIFT_SCORE**2))


def _central_crops(images: list[Array]) -> list[Array]:
    """Give the middles of evenly spaced images, with about `_PERTURBED_CELLS` in all."""
    half_side = int(np.sqrt(_PERTURBED_CELLS / images[0].shape[2])) // 2

    def middle(length: int) -> slice:
        return slice(max(length // 2 - half_side, 0), length // 2 + half_side)

    crops = [image[middle(image.shape[0]), middle(image.shape[1])] for image in images]
    n_cells = sum(crop.size for crop in crops)
    return crops[:: max(n_cells // _PERTURBED_CELLS, 1)]


def _batches_of_one_size(images: list[Array]) -> Iterator[list[int]]:
    """Yield the positions of images that can be stacked, so that small ones are worked together."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, image in enumerate(images):
        by_shape.setdefault(image.shape, []).append(index)
    for shape, members in by_shape.items():
        for batch in blocks(len(members), _CELLS_A_TILE // int(np.prod(shape))):
            yield members[batch]
