"""Weighing the groups' estimate against the prediction of hidden pixels, region by region.

Groups are better wherever the scene has detail. But they are matched through the noise, so where there is none they
find patterns in it, and they favour typical pixels, which dims a skewed noise. The prediction does neither.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from debolt.images import rounds
from debolt.images.blind_spot import Prediction
from debolt.images.noise import ImageNoise
from debolt.images.patches import Window, crops_of
from debolt.images.polishing import polished
from debolt.runtime.arrays import Array

_HIDDEN = np.s_[:, 1::3, 1::3]  # A pixel in nine, so that no hidden pixel is beside another.
_WINDOW_SIDE = 80  # Four such windows hide about 3,000 pixels, for a tenth of the work of 512×512.
_WINDOW_SLICES = 3

_REGION_SIDE = 7  # Two boxes of this side, one after the other, make a region about as wide as a patch.
_MAX_SHARE = 0.8  # The two err in different ways, so a mix beats either.
# As shares of the noise's variance. The first is about what the prediction takes from the neighbours' noise.
_TOLERANCES = (0.015, 0.03, 0.06, 0.12, 0.25)
# The usual share of a prediction's variance that is noise, where the scene is smooth.
_MIN_NOISE_SHARE = 0.75
_MAX_NOISE_SHARE = 1.25
_RIDGE = 0.1  # As a share of the noise's variance. In a flat image the slope would be chance without it.
_STANDARD_ERRORS = 2  # By which a tolerance must beat a smaller one.


class _Scores(NamedTuple):
    """Measurements at the hidden pixels. All are in units of the noise's variance.

    Attributes
    ----------
    gains, costs : arrays of shape (pixels,)
        A share of the prediction would change a pixel's squared error by share × (share × cost − 2 × gain).
    regional_costs : array of shape (pixels,)
        The mean cost around each pixel.
    sensitivities, variances : arrays of shape (pixels,)
        The estimate's covariance with the pixel's own noise, and the posterior variance that the groups report.
    noise_shares : array of shape (pixels,)
        The noise's variance over the prediction's.
    """

    gains: Array
    costs: Array
    regional_costs: Array
    sensitivities: Array
    variances: Array
    noise_shares: Array


@dataclass(frozen=True)
class Blender:
    """The blend of a result of `rounds.denoise` with the prediction. It keeps that call's arguments, to repeat it.

    Attributes
    ----------
    observed : array of shape (slices, height, width, channels)
    prediction : Prediction
    noise : ImageNoise
    effort : Effort
    guide : Guide
    """

    observed: Array
    prediction: Prediction
    noise: ImageNoise
    effort: rounds.Effort
    guide: rounds.Guide

    def correct(self, mean: Array, variance: Array) -> float:
        """Blend and polish `mean` in place, and give its sensitivity to the noise over the groups' `variance`."""
        by_window = [self._scores(window, mean[window], variance[window]) for window in _windows(mean.shape)]
        scores = _Scores(*map(np.concatenate, zip(*by_window, strict=True)))
        tolerance = _TOLERANCES[0]
        # A noise that the pixels don't bear out was chosen to smooth more or less, which the blend mustn't undo.
        noise_share = np.median(scores.noise_shares)
        if _MIN_NOISE_SHARE < noise_share < _MAX_NOISE_SHARE:
            tolerance = _best_tolerance(scores)

        tiles = list(rounds.tiles_with_halos(mean.shape))
        for tile in tiles:
            mean[tile.core] = self._blended(tile.padded, mean[tile.padded], tolerance)[tile.core_in_padded]
        self._restore_brightness(mean, with_contrast=bool(noise_share < _MAX_NOISE_SHARE))
        for tile in tiles:
            mean[tile.core] = self._polished(tile.padded, mean[tile.padded])[tile.core_in_padded]
        return float(scores.sensitivities.sum() / (scores.variances.sum() + 1e-30))

    def _blended(self, window: Window, mean: Array, tolerance: float) -> Array:
        prediction = self.prediction.within(window)
        noise_variances = self.noise.within(window).variances_about(prediction.mean)
        gaps = prediction.mean - mean
        costs = np.square(gaps) / np.minimum(noise_variances, np.square(prediction.std))
        return mean + _shares(_regional(costs), tolerance) * gaps

    def _polished(self, window: Window, mean: Array) -> Array:
        noise = self.noise.within(window)
        origin = mean.mean(axis=(0, 1, 2))  # Planes are in float32, which keeps its digits about a typical value.
        planes = noise.planes(mean - origin)
        noisy = noise.planes(self.observed[window] - origin)
        planes[0] = polished(noisy[0], planes[0], noise.variances(noise.planes(mean))[0])
        return noise.pixels(planes) + origin

    def _scores(self, window: Window, mean: Array, variance: Array) -> _Scores:
        """Denoise a window again with pixels hidden.

        What that changes at those pixels came from their own values, however far from Gaussian they are. It is the
        penalty that makes the distance to the noisy pixels a fair measure of the error (Efron, 2004).
        """
        observed = self.observed[window]
        prediction = self.prediction.within(window)
        noise = self.noise.within(window)
        guide = self.guide.within(window)
        noise_variances = noise.variances_about(prediction.mean)
        hidden = observed.astype(prediction.mean.dtype)
        hidden[_HIDDEN] = prediction.mean[_HIDDEN]
        guide = replace(guide, pilot=None, excess=prediction.excess(hidden, noise_variances))
        blind_mean, _ = rounds.denoise_tile(hidden, noise, self.effort, guide)

        scaled_residuals = (observed - prediction.mean) / np.maximum(np.square(prediction.std), noise_variances)
        sensitivities = scaled_residuals * (mean - blind_mean)
        gaps = prediction.mean - mean
        gains = (observed - mean) * gaps / noise_variances + sensitivities
        costs = np.square(gaps) / noise_variances
        noise_shares = noise_variances / np.square(prediction.std)
        is_seen = ~guide.is_missing[_HIDDEN]
        maps = (gains, costs, _regional(costs), sensitivities, variance / noise_variances, noise_shares)
        return _Scores(*(values[_HIDDEN][is_seen] for values in maps))

    def _restore_brightness(self, mean: Array, with_contrast: bool) -> None:
        """Rescale `mean`, so that what was removed is zero on average at each predicted brightness, to first order."""
        for channel in range(mean.shape[3]):
            values = mean[..., channel]
            predicted = crops_of(self.prediction.mean[..., channel]).astype(np.float64)
            predicted -= predicted.mean()
            estimated = crops_of(values).astype(np.float64)
            removed = crops_of(self.observed[..., channel]) - estimated
            contrast = abs(np.mean(predicted * estimated)) + _RIDGE * np.mean(np.square(removed)) + 1e-300
            slope = np.mean(predicted * removed) / contrast
            values += removed.mean() + with_contrast * slope * (values - estimated.mean())


def _best_tolerance(scores: _Scores) -> float:
    """Give the smallest tolerance that no larger one plainly beats on the hidden pixels."""

    def losses(tolerance: float) -> Array:
        shares = _shares(scores.regional_costs, tolerance)
        return shares * (shares * scores.costs - 2 * scores.gains)

    best = _TOLERANCES[0]
    for tolerance in _TOLERANCES[1:]:
        savings = losses(best) - losses(tolerance)
        if savings.sum() > _STANDARD_ERRORS * np.sqrt(savings @ savings):
            best = tolerance
    return best


def _shares(regional_costs: Array, tolerance: float) -> Array:
    """Give the prediction's shares. Where the groups differ from it by under the tolerance, they found no detail."""
    return _MAX_SHARE / (1 + np.square(regional_costs / tolerance))


def _regional(values: Array) -> Array:
    for _ in range(2):
        values = ndimage.uniform_filter(values, (1, _REGION_SIDE, _REGION_SIDE, 1))
    return values


def _windows(shape: tuple[int, ...]) -> list[Window]:
    """Give a window in the middle of each quarter of a volume, or the whole of a small one."""
    first_slice = max((shape[0] - _WINDOW_SLICES) // 2, 0)
    spans = [[slice(first_slice, first_slice + _WINDOW_SLICES)]]
    for length in shape[1:3]:
        if length <= 2 * _WINDOW_SIDE:
            spans.append([slice(0, length)])
            continue
        starts = (length // 4 - _WINDOW_SIDE // 2, 3 * length // 4 - _WINDOW_SIDE // 2)
        spans.append([slice(start, start + _WINDOW_SIDE) for start in starts])
    return list(product(*spans))
