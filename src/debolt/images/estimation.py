"""Estimating noise that is independent from pixel to pixel, by how well hidden pixels are predicted.

A prediction misses by the pixel's noise, and by whatever of the scene the other pixels don't give away. Where it is
surest, and the scene is smooth, the noise is all that is left. That holds whatever the shape of the noise.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import ndimage

from debolt.images.blind_spot import Prediction, brightness_bins
from debolt.images.clipping import Clipping
from debolt.images.noise import ImageNoise, by_brightness, principal_basis
from debolt.images.patches import grid_step
from debolt.runtime.arrays import Array

_CALM_SHARE = 0.4  # Of the pixels at each brightness, those that are predicted most surely measure the noise.
_SUREST_SHARE = 0.1  # These count alike, so that no few pixels decide.
_ROUGHNESS_QUANTILE = 0.25  # Some flat pixels are enough, as paper shows between strokes.
_MAX_ROUGHNESS = 0.25  # Texture has more.
_FLAT_ROUGHNESS = 0.06  # The neighbours' noise alone gives up to about this.
_MAX_OVER_FINEST = 1.5  # Of the squared error to the finest detail's variance. More would be scene, not noise.
_UNSEEN_ROUGHNESS = 2.5  # The part of the scene that a prediction misses is about this many times its roughness.
_MAX_TEXTURE = 1.7  # White noise has 1, and grass or gravel over 3.
_MAX_FALL = 3  # No noise's variance falls by more than this as the light grows, but a texture's may.
_EVEN_ENOUGH = 1.3  # The ratio of the largest standard deviation to the least that one level may stand for.
_STANDARD_ERRORS = 2.5  # A variance may be off by this many more, by chance.
_MAX_MISFIT = 0.04  # The share of the pixels that one level may fail to suit.
_MAX_CLIPPED_MISFIT = 0.2  # The pile is evidence too, and a bin that holds both black and white fits no level.
_TRACE_STEPS = 3  # Noise that is under this many grey levels can't be seen, and rounding undoes much of its removal,
_TRACE_OF_CONTRAST = 0.025  # unless the whole scene has few levels, as in dim light.
_MIN_VISIBLE_SHARE = 0.25  # Removing less would change hardly a pixel.
_MIN_VARIANCE = 1e-30  # A smaller one is out of the range of float32.
_HALF_SIZE_RATIO = 1.3  # Detectors share a little noise between neighbours, which hidden pixels don't show.
_PILE_TOLERANCE = 0.18  # How far the share of clipped pixels may be from that of Gaussian noise.
_CLIPPED_LEVELS = np.geomspace(0.9, 2, 40)  # Tried, as multiples of the usual level that is left after clipping.
# White noise keeps its variance through each of these.
_SECOND_DIFFERENCE = np.array([1, -2, 1]) / np.sqrt(6)
_FOURTH_DIFFERENCE = np.array([1, 0, -4, 0, 6, 0, -4, 0, 1]) / np.sqrt(70)  # It passes a wavelength of four pixels.


@dataclass(frozen=True)
class _Bins:
    """The errors of predicting hidden pixels, in bins of brightness.

    Attributes
    ----------
    brightness : array of shape (bins,)
    errors, finest : arrays of shape (bins, channels, channels)
        The second moments of the calm pixels' errors, and of their finest detail.
    roughness : array of shape (bins,)
        The prediction's variance among neighbours there, over its squared error.
    texture : array of shape (bins,)
        The variance of the fine detail there, over that of the finest.
    counts, effective_counts : arrays of shape (bins,)
        Of the pixels, and of those that the moments rest on.
    """

    brightness: Array
    errors: Array
    finest: Array
    roughness: Array
    texture: Array
    counts: Array
    effective_counts: Array

    @property
    def is_smooth(self) -> Array:
        """Whether the scene is smooth enough, at each brightness, for the errors to be noise."""
        return self.roughness < _MAX_ROUGHNESS

    @classmethod
    def of(cls, crops: Array, prediction: Prediction, is_usable: Array) -> Self:
        """Measure the usable pixels of a volume."""
        light = prediction.mean.mean(axis=3, dtype=np.float64)
        roughness = _local_variance(light - light.mean())[is_usable]
        light = light[is_usable]
        errors = (crops - prediction.mean)[is_usable].astype(np.float64)
        finest = _finest_detail(crops)[is_usable]
        fine_squares = _fine_squares(crops.mean(axis=3, dtype=np.float64))[is_usable]
        log_stds = np.log(prediction.std[is_usable]).mean(axis=1)

        measures: dict[str, list[Array | float]] = defaultdict(list)
        for members in brightness_bins(light):
            weights = _calmness(log_stds[members])
            calm = members[weights > 0]
            weights = weights[weights > 0]
            error_moments = _moments(errors[calm], weights)
            finest_moments = _moments(finest[calm], weights)
            relative_roughness = np.quantile(roughness[calm], _ROUGHNESS_QUANTILE) / (error_moments.mean() + 1e-300)
            texture = weights @ fine_squares[calm] / (finest_moments.mean() + 1e-300)
            measures["brightness"].append(weights @ light[calm])
            measures["errors"].append(error_moments)
            measures["finest"].append(finest_moments)
            measures["roughness"].append(relative_roughness)
            measures["texture"].append(texture)
            measures["counts"].append(len(members))
            measures["effective_counts"].append(1 / (weights @ weights))
        bins = cls(**{name: np.array(values) for name, values in measures.items()})
        return bins.without_scene()

    def without_scene(self) -> Self:
        """Remove the scene's contribution from the errors, to leave the noise's."""
        unseen = _UNSEEN_ROUGHNESS * np.minimum(self.roughness, _MAX_ROUGHNESS)
        errors = self.errors / (1 + unseen[:, None, None])
        # A scene may be steep and yet have no fine detail. Its finest detail is then the noise.
        has_no_texture = np.maximum(self.texture, np.median(self.texture)) < _MAX_TEXTURE
        is_steep = has_no_texture & (self.roughness > _FLAT_ROUGHNESS)
        for index in np.flatnonzero(is_steep):
            errors[index] = min(self.errors[index], self.finest[index], key=np.trace)
        return replace(self, errors=errors, roughness=np.where(is_steep, _FLAT_ROUGHNESS, self.roughness))

    def variances(self, basis: Array) -> Array:
        """Give the noise's variance in each plane of a basis, at each brightness: (planes, bins)."""
        errors = np.einsum("pi,bij,pj->pb", basis, self.errors, basis)
        finest = np.einsum("pi,bij,pj->pb", basis, self.finest, basis)
        bounds = np.minimum(errors, _MAX_OVER_FINEST * finest)
        variances = []
        for bound in bounds:
            trusted = self._bridged(bound)[self.is_smooth]
            for index in reversed(range(len(trusted) - 1)):
                trusted[index] = min(trusted[index], _MAX_FALL * np.median(trusted[index + 1 :]))
            variances.append(np.interp(self.brightness, self.brightness[self.is_smooth], trusted))
        return np.minimum(variances, bounds)

    def typical(self, variances: Array) -> float:
        """Give the median over the pixels of variances that are given for each plane and bin."""
        weights = np.broadcast_to(self.counts, variances.shape)
        return float(np.quantile(variances.ravel(), 0.5, weights=weights.ravel(), method="inverted_cdf"))

    def scaled(self, factor: float) -> Self:
        """Multiply the variances."""
        return replace(self, errors=factor * self.errors, finest=factor * self.finest)

    def misfit(self, ratios: Array) -> float:
        """Give the share of the pixels whose variance is plainly not as expected, from its ratios to that."""
        allowed = np.log(_EVEN_ENOUGH) + _STANDARD_ERRORS * np.sqrt(2 / self.effective_counts)
        is_off = (np.abs(np.log(ratios + 1e-30)) > allowed).any(axis=0)
        return float(self.counts[is_off & self.is_smooth].sum() / self.counts.sum())

    def _bridged(self, variances: Array) -> Array:
        """Cap the variances of rough bins between two flat ones. Those brightnesses may occur only along edges."""
        variances = variances.copy()
        for dark, light in pairwise(np.flatnonzero(self.roughness < _FLAT_ROUGHNESS)):
            if variances[dark] < _EVEN_ENOUGH**2 * variances[light]:  # Otherwise the light bin may be saturated.
                line = np.interp(self.brightness[dark:light], self.brightness[[dark, light]], variances[[dark, light]])
                variances[dark:light] = np.minimum(variances[dark:light], line)
        return variances


def estimate_white_noise(crops: Array, prediction: Prediction, is_usable: Array) -> ImageNoise:
    """Estimate the noise of one channel or of three colours. `is_usable` is (slices, height, width)."""
    channels = crops.shape[3]
    bins = _Bins.of(crops, prediction, is_usable)
    if not bins.is_smooth.any():
        return ImageNoise.none(channels)
    by_channel_and_bin = bins.variances(np.eye(channels))
    channel_variances = np.median(by_channel_and_bin, axis=1)
    # A median would miss the noise of bright objects on a quiet ground.
    mean_variance = np.average(by_channel_and_bin.mean(axis=0), weights=bins.counts)
    share = _visible_share(float(mean_variance), grid_step(crops[is_usable]), prediction)
    if share < _MIN_VISIBLE_SHARE:
        return ImageNoise.none(channels)
    bins = bins.scaled(share)

    basis = principal_basis(crops, channel_variances)
    if _is_even(channel_variances):
        basis = principal_basis(crops, np.ones(channels))
        level = _one_level(crops[is_usable], prediction.mean[is_usable], bins, bins.variances(basis))
        if level is not None:
            return level
    noise = by_brightness(basis, bins.brightness, bins.variances(basis))
    return replace(noise, description=f"white, {noise.description}", half_size_ratio=_HALF_SIZE_RATIO)


def _visible_share(variance: float, step: float, prediction: Prediction) -> float:
    """Give the share of a noise's variance to remove. A finished photograph has a trace of it, which is best left."""
    if variance < _MIN_VARIANCE:
        return 0.0
    dark, light = np.quantile(prediction.mean[:, ::4, ::4], [0.1, 0.9])
    trace = min(_TRACE_STEPS * step, _TRACE_OF_CONTRAST * (light - dark))
    return 1 / (1 + (trace**2 / variance) ** 3)


def _one_level(pixels: Array, predicted: Array, bins: _Bins, variances: Array) -> ImageNoise | None:
    """Give white noise of one level, perhaps clipped, if that accounts for every plane's variances."""
    clipping = Clipping.found_in([pixels])
    sigma = float(np.sqrt(bins.typical(variances)))
    shape = (1, 1, 1, pixels.shape[1])
    if clipping is not None:
        unclipped = _level_before_clipping(clipping, pixels, predicted, bins, variances)
        if unclipped is not None:
            description = f"white, standard deviation {unclipped:.3g}; clipped at black or white"
            return ImageNoise.white(np.full(shape, unclipped**2), description).clipped_by(clipping)
    if bins.misfit(variances / sigma**2) <= _MAX_MISFIT:
        return ImageNoise.white(np.full(shape, sigma**2), f"white, standard deviation {sigma:.3g}")
    return None


def _level_before_clipping(
    clipping: Clipping, pixels: Array, predicted: Array, bins: _Bins, variances: Array
) -> float | None:
    """Find a Gaussian level that, once clipped, gives these variances and the pile at each end. Photons have none."""
    sigmas = np.sqrt(bins.typical(variances)) * _CLIPPED_LEVELS
    log_ratios = []
    for sigma in sigmas:
        _, expected, _ = clipping.moments(clipping.undone(bins.brightness, sigma), sigma)
        log_ratios.append(np.log(variances / expected + 1e-30))
    best = np.sum(np.abs(log_ratios) * bins.counts * bins.is_smooth, axis=(1, 2)).argmin()
    if bins.misfit(np.exp(log_ratios[best])) > _MAX_CLIPPED_MISFIT:
        return None
    sigma = float(sigmas[best])
    clean = clipping.undone(predicted[::7], sigma)  # A sample is enough for a mean.
    _, _, unclipped_shares = clipping.moments(clean, sigma)
    expected_share = 1 - unclipped_shares.mean() + 1e-30
    observed_share = clipping.is_clipped(pixels).mean()
    if abs(observed_share / expected_share - 1) > _PILE_TOLERANCE:
        return None
    return sigma


def _moments(values: Array, weights: Array) -> Array:
    return values.T * weights @ values


def _is_even(variances: Array) -> bool:
    return bool(variances.max() <= _EVEN_ENOUGH**2 * variances.min())


def _calmness(log_stds: Array) -> Array:
    """Weight pixels by how sure their predictions are. No pixel's own noise has a say in that."""
    surest, least_sure = np.quantile(log_stds, [_SUREST_SHARE, _CALM_SHARE])
    precisions = np.exp(-4 * np.maximum(log_stds - surest, 0))  # A squared error's variance goes as std⁴.
    weights = precisions * (log_stds <= least_sure)
    return weights / weights.sum()


def _local_variance(plane: Array) -> Array:
    square = (1, 3, 3)
    return ndimage.uniform_filter(np.square(plane), square) - np.square(ndimage.uniform_filter(plane, square))


def _fine_squares(plane: Array) -> Array:
    """Give the mean square of fourth differences along each axis, which leave texture but no smooth scene."""
    down, across = (ndimage.correlate1d(plane, _FOURTH_DIFFERENCE, axis, mode="mirror") for axis in (1, 2))
    return (np.square(down) + np.square(across)) / 2


def _finest_detail(volume: Array) -> Array:
    """Take second differences along both axes, which leaves white noise and little of any scene."""
    detail = volume.astype(np.float64)
    for axis in (1, 2):
        detail = ndimage.correlate1d(detail, _SECOND_DIFFERENCE, axis, mode="mirror")
    return detail
