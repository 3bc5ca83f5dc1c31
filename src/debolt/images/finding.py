"""Estimating an image's noise, from the image alone.

Impulses are set aside first. What is left is a drawing with no noise, or has grain that neighbours share, or has noise
that is independent from pixel to pixel.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from debolt.images import blind_spot, impulses
from debolt.images.blind_spot import Prediction
from debolt.images.estimation import estimate_white_noise
from debolt.images.grain import estimate_grain
from debolt.images.inpainting import fill_smoothly
from debolt.images.noise import ImageNoise
from debolt.images.patches import crops_of
from debolt.runtime import progress
from debolt.runtime.arrays import Array

_MAX_SPECKLED_SHARE = 0.01  # With more salt and pepper than this, the estimate of the error is unreliable.
_MIN_USABLE_PIXELS = 100  # Fewer can't show a level.
_BORDER_SIDE = 15  # An area this wide of one value is a border or a mask, and says nothing of the noise elsewhere.
_STROKE_SIDE = 9  # In a drawing, most marks are within a square this wide of some plain ground.
_MIN_SHARE_BY_GROUND = 0.7
_MAX_DOTS = 0.04  # Lone dots are rarer than this among a drawing's marks. Among sparse photons they are over a tenth.


@dataclass(frozen=True)
class Finding:
    """An image's estimated noise, and what was worked out on the way.

    Attributes
    ----------
    noise : ImageNoise
    is_missing : array
        It marks the impulses too.
    filled : array
        The volume, with those cells smoothly imputed.
    prediction : Prediction or None
        Of each pixel from the others, if the noise is independent from pixel to pixel.
    """

    noise: ImageNoise
    is_missing: Array
    filled: Array
    prediction: Prediction | None = None


def find_noise(filled: Array, is_missing: Array) -> Finding:
    """Estimate the noise of a volume of one channel or three colours, whose missing values are smoothly imputed."""
    remarks = []
    is_known = True
    no_noise = ImageNoise.none(filled.shape[3])
    if _is_drawing(crops_of(filled)):
        return Finding(no_noise, is_missing, filled)
    specks = impulses.salt_and_pepper(filled)
    if specks is not None:
        is_missing = is_missing | specks
        filled = fill_smoothly(filled, is_missing)
        is_known = specks.mean() < _MAX_SPECKLED_SHARE
        remarks.append(f"{specks.mean():.2%} salt and pepper")

    finding = Finding(no_noise, is_missing, filled)
    if specks is None or not _is_drawing(crops_of(filled)):
        is_hot = impulses.hot_pixels(filled) & ~is_missing
        without_hot = filled
        if is_hot.any():
            without_hot = fill_smoothly(filled, is_missing | is_hot)
        noisy = _find_in_photograph(without_hot, is_missing | is_hot)
        if noisy.noise.levels.any():
            finding = noisy
            if is_hot.any():
                remarks.append(f"{is_hot.sum():,} hot or dead pixels")

    description = "; ".join([finding.noise.description, *remarks])
    noise = replace(finding.noise, description=description, is_known=is_known and finding.noise.is_known)
    return replace(finding, noise=noise)


def predict_pixels(filled: Array, is_missing: Array) -> Prediction | None:
    """Predict each pixel from the others, if enough are there to learn from."""
    is_usable = _usable_pixels(crops_of(filled), crops_of(is_missing))
    if is_usable.sum() < _MIN_USABLE_PIXELS:
        return None
    return blind_spot.predict(filled, is_usable)


def _usable_pixels(filled: Array, is_missing: Array) -> Array:
    """Mark the pixels that can show the noise: (slices, height, width). An imputed neighbour would leak theirs."""
    is_usable = ~ndimage.maximum_filter(is_missing.any(axis=3), (1, 3, 3))
    light = filled.sum(axis=3, dtype=np.float64)
    square = (1, _BORDER_SIDE, _BORDER_SIDE)
    in_border = ndimage.maximum_filter(light, square) == ndimage.minimum_filter(light, square)
    return is_usable & ~ndimage.maximum_filter(in_border, square)


def _find_in_photograph(filled: Array, is_missing: Array) -> Finding:
    crops = crops_of(filled)
    is_missing_in_crops = crops_of(is_missing)
    grain = estimate_grain(np.where(is_missing_in_crops, np.nan, crops))
    if grain is not None:
        return Finding(grain, is_missing, filled)

    prediction = predict_pixels(filled, is_missing)
    if prediction is None:
        if is_missing.any():
            progress.note("Too many pixels are missing to estimate the noise. They are imputed, and the rest is left.")
        return Finding(ImageNoise.none(filled.shape[3]), is_missing, filled)
    is_usable = _usable_pixels(crops, is_missing_in_crops)
    in_crops = Prediction(crops_of(prediction.mean), crops_of(prediction.std))
    return Finding(estimate_white_noise(crops, in_crops, is_usable), is_missing, filled, prediction)


def _is_drawing(crops: Array) -> bool:
    """Tell whether an image is marks on a plain ground, where eight equal neighbours give a hidden pixel exactly."""
    light = crops.sum(axis=3, keepdims=True, dtype=np.float64)
    low, high = impulses.range_of_neighbours(light)
    is_ground = low == high
    square = (1, _STROKE_SIDE, _STROKE_SIDE, 1)
    n_marks = np.count_nonzero(~is_ground)
    n_marks_by_ground = np.count_nonzero(~is_ground & ndimage.maximum_filter(is_ground, square))
    n_ground_by_marks = np.count_nonzero(is_ground & ndimage.maximum_filter(~is_ground, square))
    n_dots = np.count_nonzero(is_ground & (light != low))
    has_few_dots = n_dots <= _MAX_DOTS * min(n_marks, n_ground_by_marks)
    return bool(has_few_dots and n_marks_by_ground >= _MIN_SHARE_BY_GROUND * n_marks)
