"""Denoising images tile by tile with a prior on patches, and estimating the error that is left."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from debolt.channels import Channel, Gaussian
from debolt.channels.gaussian import stein_losses
from debolt.core.kinds import Kind
from debolt.core.tilt import Moments
from debolt.images.clipping import Clipping
from debolt.images.patches import overlaid, tiles, windows
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream
from debolt.selection.remaining_error import RemainingError

_CELLS_A_TILE = 2**21
_PROBED_CELLS = 400_000
_PROBE = 0.1  # of the noise level
_BLOCK = 32


def probes(images: list[Array], sigma: float) -> list[Array]:
    """Small random nudges, the same at every call, by which to measure how the result follows the noise."""
    generator = Stream(0)["probe"].generator()
    return [np.float32(_PROBE * sigma) * generator.standard_normal(p.shape, np.float32) for p in images]


def with_probes(sigma: float) -> Gaussian:
    """The noise of a nudged image. A prior that took the nudges for detail would follow the noise too well."""
    return Gaussian(sigma * np.hypot(1, _PROBE))


@dataclass(frozen=True)
class Averager:
    prior: Any
    channel: Channel
    side: int
    stream: Stream

    def denoised(self, images: list[Array], nudged_prior: Any) -> tuple[list[Any], RemainingError | None]:
        """Each image's mean and variance. `nudged_prior` was learnt from these images plus their `probes`."""
        clipping = Clipping.found_in(images) if self._sigma else None
        extra = self._extra_sensitivity(images, nudged_prior) if self._weighs else 0.0
        results: list[Any] = [None] * len(images)
        losses, before, cells = [], 0.0, 0
        for members in _same_sizes(images):
            stack = np.stack([images[member] for member in members])
            mean, variance = self.averaged(stack)
            for lines in blocks(stack.shape[1], _CELLS_A_TILE // stack[:, 0].size):
                strips = stack[:, lines], mean[:, lines], variance[:, lines]
                done = self._bits(*strips[:2]) if self._of_bits else self._reals(*strips, extra, clipping)
                mean[:, lines], variance[:, lines], loss, noise_loss = done
                losses.append(block_sums(np.nan_to_num(loss)))
                before, cells = before + np.nansum(noise_loss), cells + int(np.count_nonzero(~np.isnan(loss)))
            for member, *own in zip(members, mean, variance, strict=True):
                results[member] = own
        if before <= 0:
            return results, None
        return results, RemainingError.of(
            np.concatenate(losses), cells, before / cells, Kind.BINARY if self._of_bits else Kind.CONTINUOUS
        )

    @property
    def _sigma(self) -> float:
        return self.channel.white_level

    @property
    def _of_bits(self) -> bool:
        return Kind.BINARY in self.prior.kinds.groups

    @property
    def _weighs(self) -> bool:
        """Surer patches count for more where variances are exact. Sampled ones are too rough to weigh by."""
        return self._sigma > 0 and self.prior.has_exact_posterior

    def averaged(self, stack: Array) -> tuple[Array, Array]:
        """Each pixel's average, over its patches, of the posterior mean and variance. For bits, of the log-odds."""
        # Sums in float32 keep their digits if they are taken about a typical value.
        origin = 0.0 if self._of_bits else float(self.prior.sample(1, self.stream).mean())
        pieces = list(tiles(stack.shape, self.side, max(_CELLS_A_TILE // len(self.prior.kinds), 64)))
        jobs = ((stack[piece], origin) for piece in pieces)
        sums = mean, variance, weight = [np.zeros(stack.shape, np.float32) for _ in range(3)]
        with progress.bar("Denoising", len(pieces)) as report:
            for done, (piece, parts) in enumerate(zip(pieces, parallel.spread(self._tile_sums, jobs), strict=True)):
                for total, part in zip(sums, parts, strict=True):
                    total[piece] += part
                report(done + 1)
        mean /= weight
        variance /= weight
        mean = mean.astype(np.float64) if abs(origin) > 1e3 * max(mean.max(), -mean.min()) else mean
        mean += origin
        return mean, variance

    def _tile_sums(self, tile: Array, origin: float) -> list[Array]:
        patches, prior, channel = windows(tile, self.side), self.prior, self.channel
        rows = patches.reshape(-1, len(prior.kinds))
        values = mean, variance, weight = np.ones((3, *rows.shape), np.float32)

        def work(part: slice) -> None:
            moments = prior.posterior(
                channel.tilt(rows[part], prior.kinds), self.stream, with_variance=not self._of_bits
            )
            if self._of_bits:
                mean[part] = logit(moments.mean.clip(1e-12, 1 - 1e-12))
                return
            if self._weighs:
                weight[part] = self._sigma**2 / (moments.variance + 2e-3 * self._sigma**2)
            mean[part], variance[part] = weight[part] * (moments.mean - origin), weight[part] * moments.variance

        parallel.run(work, blocks(len(rows), min(2048, prior.batch_size(channel.tilt(rows[:256], prior.kinds)))))
        return parallel.run(lambda own: overlaid(own.reshape(patches.shape)), list(values))

    def _extra_sensitivity(self, images: list[Array], nudged_prior: Any) -> float:
        """How much more the result follows the noise than its variance says, through the weights and the learning."""
        if nudged_prior is None:
            half = int(np.sqrt(_PROBED_CELLS / images[0].shape[2])) // 2
            middles = [tuple(slice(max(n // 2 - half, 0), n // 2 + half) for n in p.shape[:2]) for p in images]
            crops = [image[middle] for image, middle in zip(images, middles, strict=True)]
            images = crops[:: max(sum(crop.size for crop in crops) // _PROBED_CELLS, 1)]
        nudges, total = probes(images, self._sigma), 0.0
        nudged = replace(self, prior=nudged_prior or self.prior, channel=with_probes(self._sigma))
        for members in _same_sizes(images):
            stack, nudge = (np.stack([own[member] for member in members]) for own in (images, nudges))
            mean, variance = self.averaged(stack)
            followed = nudge * (nudged.averaged(stack + nudge)[0] - mean) / _PROBE**2
            total += np.sum(followed - variance, where=~np.isnan(stack), dtype=np.float64)
        return float(total / sum(image.size for image in images))

    def _bits(self, observed: Array, log_odds: Array) -> tuple[Array, ...]:
        """The mean and variance to report, and each pixel's estimated loss after and before."""
        mean = expit(log_odds, dtype=np.float64)
        losses = self.channel.losses(observed.reshape(-1, 1), self.prior.kinds[:1], Moments(mean.reshape(-1, 1)))
        return mean, mean * (1 - mean), losses.after.reshape(mean.shape), losses.before.reshape(mean.shape)

    def _reals(
        self, observed: Array, mean: Array, variance: Array, extra: float, clipping: Clipping | None
    ) -> tuple[Array, ...]:
        """As `_bits`."""
        if clipping is None:
            losses = stein_losses(observed, mean, variance + extra, self._sigma**2)
            return mean, variance, losses, np.where(np.isnan(losses), 0, self._sigma**2)
        # Clipped noise is weaker, and undoing its bias stretches what error is left.
        clean = clipping.undone(mean, self._sigma)
        _, noise, slope = clipping.moments(clean, self._sigma)
        losses = stein_losses(observed, mean, (variance + extra) * noise / self._sigma**2, noise) / slope**2
        return clean, variance / slope**2, losses, noise


def _same_sizes(images: list[Array]) -> Iterator[list[int]]:
    """Small images are worked together."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, image in enumerate(images):
        groups.setdefault(image.shape, []).append(index)
    for shape, members in groups.items():
        yield from (members[part] for part in blocks(len(members), _CELLS_A_TILE // int(np.prod(shape))))


def block_sums(losses: Array) -> Array:
    """Errors of pixels this far apart are about independent. A tiny image needs three blocks to show a spread."""
    side = _BLOCK if losses[..., 0].size > 2 * _BLOCK**2 else max(max(losses.shape[1:3]) // 3, 1)
    for axis in (1, 2):
        losses = np.add.reduceat(losses, np.arange(0, losses.shape[axis], side), axis, dtype=np.float64)
    return losses.sum(axis=3).reshape(-1)
