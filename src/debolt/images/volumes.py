"""All that groups do to one image or stack: its missing values, its noise, its rounds and the error that is left.

A volume is (slices, height, width, channels).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from debolt.channels import Channel, Gaussian
from debolt.images import inpainting, mosaics, rounds, sure
from debolt.images.blending import Blender
from debolt.images.blind_spot import Prediction
from debolt.images.contradictions import against_image_noise
from debolt.images.finding import Finding, find_noise, predict_pixels
from debolt.images.noise import ImageNoise, for_pixels, image_noise_of, is_to_be_estimated
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

# It gives a first estimate, if it can, from a volume with no missing values and its one Gaussian level.
Pilot: TypeAlias = Callable[[Array, float], Array | None]

_MIN_SHARE_TO_INPAINT = 0.01  # Fewer missing values than this are left to the rounds, which refill them as they go.
_MIN_SCALE = 0.05  # A measured sensitivity may come out negative, and a variance can't.
_MIN_AGREEMENT = 0.15  # How far the channels' detail must agree, for colours. That of unrelated ones is near zero.


@dataclass(frozen=True)
class VolumeResult:
    """A denoised volume.

    Attributes
    ----------
    mean, variance : arrays of shape (slices, height, width, channels)
    losses : list of BlockLosses or None
        For each set of channels that was denoised together. None is an error that can't be estimated.
    noise_description : str
        What was estimated of the noise.
    level : float
        The one Gaussian level that the noise has, or else zero.
    contradiction : str or None
        Why a given noise can't be right, if that is plain.
    """

    mean: Array
    variance: Array
    losses: list[sure.BlockLosses | None]
    noise_description: str = ""
    level: float = 0.0
    contradiction: str | None = None


def denoise(volume: Array, noise: Channel | None, pilot: Pilot | None = None, strength: float = 1.0) -> VolumeResult:
    """Denoise a volume. With no noise it estimates one."""
    if (noise is None or not noise.ndim) and mosaics.is_mosaic(volume):
        return _denoise_mosaic(volume, noise, strength)
    channels = volume.shape[3]
    if channels == 3 and (noise is None or not noise.ndim) and _is_grey(volume):
        grey = _denoise_together(volume[..., :1], noise, pilot, strength)
        return replace(grey, mean=grey.mean.repeat(3, axis=3), variance=grey.variance.repeat(3, axis=3))
    if channels > 1 and not _are_colours(volume):
        return _denoise_each_channel(volume, noise, pilot, strength)
    return _denoise_together(volume, noise, pilot, strength)


def _denoise_mosaic(volume: Array, noise: Channel | None, strength: float) -> VolumeResult:
    result = _denoise_together(mosaics.planes_of(volume), noise, None, strength)
    description = result.noise_description
    if description:
        description = f"in a colour mosaic's four planes, {description}"
    mean = mosaics.interleaved(result.mean, volume.shape)
    variance = mosaics.interleaved(result.variance, volume.shape)
    return replace(result, mean=mean, variance=variance, noise_description=description)


def _denoise_each_channel(volume: Array, noise: Channel | None, pilot: Pilot | None, strength: float) -> VolumeResult:
    results = []
    losses = []
    descriptions = []
    contradictions = []
    for channel in range(volume.shape[3]):
        result = _denoise_together(volume[..., [channel]], _of_channel(noise, volume.shape, channel), pilot, strength)
        results.append(result)
        losses += result.losses
        if result.noise_description:
            descriptions.append(f"Channel {channel + 1}: {result.noise_description}")
        if result.contradiction:
            contradictions.append(f"in channel {channel + 1}, {result.contradiction}")
    return VolumeResult(
        mean=np.concatenate([result.mean for result in results], axis=3),
        variance=np.concatenate([result.variance for result in results], axis=3),
        losses=losses,
        noise_description=". ".join(descriptions),
        contradiction=min(contradictions, default=None),
    )


def _denoise_together(volume: Array, given: Channel | None, pilot: Pilot | None, strength: float) -> VolumeResult:
    """Denoise one channel, three colours, or a mosaic's four planes."""
    is_missing = _missing_mask(volume, given)
    filled = volume
    if is_missing.any():
        filled = inpainting.fill_smoothly(volume, is_missing)

    if given is None or is_to_be_estimated(given):
        finding = find_noise(filled, is_missing)
        result = _restore(finding, pilot, strength, is_estimated=True)
        return replace(result, noise_description=finding.noise.description)
    finding = Finding(image_noise_of(given, volume), is_missing, filled)
    if not isinstance(given, Gaussian):  # Groups take the outliers of any other noise for detail.
        finding = replace(finding, prediction=predict_pixels(filled, is_missing))
    return _restore(finding, pilot, strength, to_check=volume)


def _restore(
    finding: Finding, pilot: Pilot | None, strength: float, is_estimated: bool = False, to_check: Array | None = None
) -> VolumeResult:
    """Inpaint and denoise a volume.

    `to_check` is the volume as it was observed, if the noise is to be checked against it.
    """
    noise = replace(finding.noise, levels=finding.noise.levels * strength**2)
    filled = finding.filled
    is_missing = finding.is_missing
    has_missing = is_missing.any()
    has_noise = noise.levels.any()
    inpainting_variance = np.zeros(filled.shape, np.float32)
    if has_missing and (is_missing.mean() > _MIN_SHARE_TO_INPAINT or not has_noise):
        filled, inpainting_variance = inpainting.inpaint(filled, is_missing)
    if not has_noise:
        return VolumeResult(filled + 0.0, inpainting_variance, [None])  # The sum is a copy, in floats.

    guide = rounds.Guide(is_missing)
    if pilot is not None and noise.level:
        guide = replace(guide, pilot=pilot(filled, noise.level))
    if finding.prediction is None:
        effort = rounds.Effort.for_size(filled.size, is_white_gaussian=not is_estimated)
        mean, variance = rounds.denoise(filled, noise, effort, guide)
        variance *= max(sure.variance_scale(filled, guide, mean, variance, noise, effort), _MIN_SCALE)
    else:
        mean, variance = _denoise_and_blend(filled, finding.prediction, noise, guide, is_estimated)
    contradiction = None
    if to_check is not None:
        contradiction = against_image_noise(to_check, mean, noise)
    losses = sure.finish_groups(filled, is_missing, mean, variance, noise)
    if has_missing:
        variance = variance + inpainting_variance

    if not noise.is_known:
        return VolumeResult(mean, variance, [None], contradiction=contradiction)
    if is_estimated:
        losses = losses.by_variance(variance)
    level = 0.0 if has_missing else noise.level
    return VolumeResult(mean, variance, [losses], level=level, contradiction=contradiction)


def _denoise_and_blend(
    filled: Array, prediction: Prediction, noise: ImageNoise, guide: rounds.Guide, is_estimated: bool
) -> tuple[Array, Array]:
    """Give the mean and variance under a noise of any shape, with the help of each pixel's prediction."""
    noise = noise.fixed_at(prediction.mean)
    noise_variances = noise.variances_about(prediction.mean)
    observed = prediction.with_outliers_spread(filled, noise_variances)
    guide = replace(guide, excess=prediction.excess(observed, noise_variances))
    del noise_variances  # It is as large as the result.
    effort = rounds.Effort.for_size(filled.size, is_white_gaussian=False)
    effort = replace(effort, polishes=False)  # The blend is polished instead.
    mean, variance = rounds.denoise(observed, noise, effort, guide)
    scale = Blender(observed, prediction, noise, effort, guide).correct(mean, variance)
    if is_estimated:
        # The variance then stands for the error. A posterior mean's squared error is its sensitivity to Gaussian noise.
        scale = sure.variance_scale(observed, guide, mean, variance, noise, effort)
    variance *= max(scale, _MIN_SCALE)
    return mean, variance


def _missing_mask(volume: Array, noise: Channel | None) -> Array:
    """Mark the cells that are NaN, or whose noise level is."""
    is_missing: Array = np.broadcast_to(False, volume.shape)
    if volume.dtype.kind == "f":
        is_missing = np.isnan(volume)
    if noise is not None and noise.ndim:
        for parameter in vars(noise).values():
            is_missing = is_missing | np.isnan(for_pixels(parameter, volume.shape))
    if is_missing.all():
        raise InputError("every pixel of an image is missing")
    return is_missing


def _of_channel(noise: Channel | None, shape: tuple[int, ...], channel: int) -> Channel | None:
    """Give the noise of one channel of a volume of this shape."""

    def take(parameter: Array) -> Array:
        values = for_pixels(parameter, shape)
        return values[..., min(channel, values.shape[3] - 1)]

    if noise is None or not noise.ndim:
        return noise
    return noise.map_parameters(take)


def _is_grey(volume: Array) -> bool:
    """Tell whether three channels are equal. A few lines are tried first, which settles most images."""
    for part in (volume[:, ::16], volume):
        for channel in (1, 2):
            if not np.array_equal(part[..., 0], part[..., channel], equal_nan=True):
                return False
    return True


def _are_colours(volume: Array) -> bool:
    """Tell whether three channels show the same things. A microscope's needn't, and would leak into each other."""
    if volume.shape[3] != 3:
        return False
    sample = volume[:: len(volume) // 4 + 1, :2048, :2048]
    coarse = sample
    for axis in (1, 2):  # Sums over blocks show the scene through strong noise.
        coarse = np.add.reduceat(coarse, np.arange(0, coarse.shape[axis] - 5, 6), axis, np.float32)
    for scale in (coarse[:, :-1, :-1], sample[:, ::6].astype(np.float32)):
        signs = np.sign(np.nan_to_num(np.diff(scale, axis=2))).reshape(-1, 3)  # So that no coloured edge decides.
        agreement = np.sum(signs * np.roll(signs, 1, axis=1))
        if agreement >= _MIN_AGREEMENT * np.count_nonzero(signs):
            return True
    return False
