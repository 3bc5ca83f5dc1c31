"""Predicting each pixel from the pixels around it, with the pixel itself hidden (Batson and Royer, 2019).

Where noise is independent from pixel to pixel, whatever its shape, the others say nothing of this one's. The predictor
can then be trained on the noisy image alone, and no pixel's noise reaches its own estimate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Self

import numpy as np
from scipy import ndimage

from debolt.images.impulses import end_of_tail
from debolt.images.patches import Window, crops_of
from debolt.images.perceptron import Perceptron
from debolt.images.rounds import tiles_with_halos
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.compilation import kernel
from debolt.runtime.randomness import Stream

# The predictor sees a grid of box means at each of three scales: a box's side, and the boxes on each side of the pixel.
_SCALES = ((1, 2), (3, 2), (9, 1))
_REACH = 14  # No box goes further from the pixel.
_BLUR_SIGMA = 1.5  # Of the first estimate, which the predictor corrects.
_BATCH_SIZE = 384
_PASSES = 3  # Over the pixels, so that a small image isn't learnt by heart.
_MIN_STEPS = 100
_MAX_STEPS = 600  # More gain under 0.05 dB.
_PIXELS_A_BLOCK = 4096  # Their features fit in the processor's cache.
_MAX_CELLS_TO_TURN = 2_000_000  # A second look, upside down, doubles the time for a few hundredths of a decibel.
_PILOT_LIMIT = 2  # In standard deviations. Winsorising a first estimate there costs Gaussian noise nothing.
_OUTLIER_LIMIT = 3  # Gaussian noise hardly passes this.
_UNSURE = 1.5  # Times the noise's standard deviation. Chance rarely takes a prediction's so high.
_LONE_FACTOR = 2  # The tail is measured over the whole image, and is longer in its darkest parts.
_SPREAD_SIDE = 7  # About a patch.
_MIN_SCALE = 0.02  # As a share of the typical residual. It is divided by.

# The brightest pixels are rare and often the noisiest, so they get narrow bins.
_BIN_QUANTILES = np.array([0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98, 0.993, 1])
_MIN_BIN_SIZE = 400  # A variance from the calmer half of these is within about 10%.


@dataclass(frozen=True)
class Prediction:
    """The mean and standard deviation of each noisy pixel, given the others.

    Attributes
    ----------
    mean, std : arrays of shape (slices, height, width, channels)
    """

    mean: Array
    std: Array

    def within(self, window: Window) -> Self:
        """Give the prediction of a part of the volume."""
        return type(self)(self.mean[window], self.std[window])

    def excess(self, volume: Array, noise_variances: Array, limit: float = _PILOT_LIMIT) -> Array:
        """Give what winsorising takes off each pixel. One that is past the tail of the noise is detail, and is left."""
        excess = (volume - self.mean).astype(np.float32, copy=False)
        threshold = end_of_tail(np.abs(excess) / self.std)
        for tile in tiles_with_halos(volume.shape):  # It bounds the memory.
            residuals = excess[tile.core]
            std = self.std[tile.core]
            noise_stds = np.sqrt(noise_variances[tile.core])
            # The prediction is unsure beside a line or a stroke. With no such sign, a pixel must go further to be kept.
            is_unsure = std > _UNSURE * noise_stds
            scale = np.where(is_unsure, noise_stds, _LONE_FACTOR * std)
            is_detail = np.abs(residuals) > threshold * scale
            residuals -= residuals.clip(-limit * std, limit * std)
            residuals[is_detail] = 0
        return excess

    def with_outliers_spread(self, volume: Array, noise_variances: Array) -> Array:
        """Spread each outlier's excess over the pixels around it. Its light is kept, but it can't become a speck."""
        excess = self.excess(volume, noise_variances, _OUTLIER_LIMIT)
        excess -= ndimage.uniform_filter(excess, (1, _SPREAD_SIDE, _SPREAD_SIDE, 1))
        return volume - excess


def predict(volume: Array, is_usable: Array) -> Prediction:
    """Train a predictor for each channel, and apply it to every pixel. None may be missing.

    `is_usable` marks the pixels to learn from, in `crops_of` the volume: (slices, height, width).
    """
    mean = np.empty(volume.shape, np.result_type(volume, np.float32))
    std = np.empty(volume.shape, np.float32)
    crops = crops_of(volume)
    n_turns = 2 if volume.size <= _MAX_CELLS_TO_TURN else 1
    for channel in range(volume.shape[3]):
        predictor = _Predictor.fit(crops[..., channel], is_usable)
        for tile in tiles_with_halos(volume.shape):
            tile_mean, tile_std = predictor.predict(volume[tile.padded][..., channel], n_turns)
            mean[tile.core][..., channel] = tile_mean[tile.core_in_padded]
            std[tile.core][..., channel] = tile_std[tile.core_in_padded]
    return Prediction(mean, std)


def hidden_blur(plane: Array, sigma: float) -> Array:
    """Give a Gaussian blur of (slices, height, width), in which each pixel has no part in its own value."""
    radius = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / sigma))
    sums = plane
    totals = np.ones((1, 1, 1), plane.dtype)
    for axis in (1, 2):
        sums = ndimage.correlate1d(sums, weights, axis, mode="constant")
        axis_totals = ndimage.correlate1d(np.ones(plane.shape[axis], plane.dtype), weights, mode="constant")
        totals = totals * np.expand_dims(axis_totals, (0, 3 - axis))
    return (sums - plane) / (totals - 1)


def brightness_bins(brightness: Array) -> list[Array]:
    """Sort positions in a flat array into bins of rising brightness."""
    order = np.argsort(brightness)
    edges = [0]
    for edge in (_BIN_QUANTILES[1:-1] * len(order)).astype(int):
        if min(edge - edges[-1], len(order) - edge) >= _MIN_BIN_SIZE:
            edges.append(edge)
    return [order[start:end] for start, end in pairwise([*edges, len(order)])]


@dataclass(frozen=True)
class _Predictor:
    """A perceptron that corrects a hidden blur, in units of that blur's usual error at the same brightness.

    Attributes
    ----------
    origin, unit : float
        They standardise the pixels, so that float32 keeps their digits.
    brightness, scales : arrays of shape (bins,)
        The blur's root mean square error at some brightnesses, both standardised.
    perceptrons : list of two Perceptrons
        Each predicts one fold of the pixels and learns from the other, so it can't have learnt their noise by heart.
    """

    origin: float
    unit: float
    brightness: Array
    scales: Array
    perceptrons: list[Perceptron]

    @classmethod
    def fit(cls, plane: Array, is_target: Array) -> Self:
        """Learn to predict the target pixels of (slices, height, width)."""
        origin = float(np.median(plane[:, ::4, ::4]))
        unit = float(np.std(plane, dtype=np.float64)) or 1.0
        standard = ((plane - origin) / unit).astype(np.float32)
        targets = np.flatnonzero(is_target)
        blur = hidden_blur(standard, _BLUR_SIGMA)
        blurred = blur.ravel()[targets]
        squares = np.square(standard.ravel()[targets] - blurred)
        bins = brightness_bins(blurred)
        brightness = np.array([blurred[members].mean() for members in bins])
        scales = np.sqrt([squares[members].mean() for members in bins])
        scales = np.maximum(scales, _MIN_SCALE * np.sqrt(squares.mean()) + 1e-12)

        generator = Stream(0)["blind spot"].generator()
        perceptrons = [Perceptron(len(_taps()) + 1, generator) for _ in range(2)]
        predictor = cls(origin, unit, brightness, scales, perceptrons)
        n_steps = int(np.clip(_PASSES * len(targets) / _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
        surroundings = _Surroundings(standard, blur, predictor)
        for fold, perceptron in enumerate(perceptrons):
            others = targets[_folds(targets, plane.shape) != fold]
            perceptron.fit(surroundings.batches(others, n_steps, generator), n_steps)
        return predictor

    def predict(self, plane: Array, n_turns: int) -> tuple[Array, Array]:
        """Give each pixel's mean and standard deviation."""
        standard = ((plane - self.origin) / self.unit).astype(np.float32)
        blur = hidden_blur(standard, _BLUR_SIGMA)
        surroundings = _Surroundings(standard, blur, self)
        predict_block = partial(surroundings.predict, self.perceptrons, n_turns)
        outputs = parallel.run(predict_block, blocks(plane.size, _PIXELS_A_BLOCK))
        corrections, log_variances = np.concatenate(outputs, axis=1).reshape(2, *plane.shape)
        scale = surroundings.scale.reshape(plane.shape)
        mean = (blur + scale * corrections) * self.unit + np.float64(self.origin)
        return mean, scale * np.exp(log_variances / 2) * self.unit


class _Surroundings:
    """The features of each pixel of a standardised plane. Pixels are named by their flat positions."""

    def __init__(self, plane: Array, blur: Array, predictor: _Predictor) -> None:
        self._shape = plane.shape
        self.blur = blur.ravel()
        self.scale = np.interp(self.blur, predictor.brightness, predictor.scales).astype(np.float32)
        ranks = np.linspace(-1.5, 1.5, len(predictor.brightness))
        self._rank = np.interp(self.blur, predictor.brightness, ranks).astype(np.float32)
        self._residual = (plane.ravel() - self.blur) / self.scale

        # The margin mirrors a blur, since a mirror of the plane would show pixels near the edge to themselves.
        margins = ((0, 0), (_REACH, _REACH), (_REACH, _REACH))
        inside = np.s_[:, _REACH:-_REACH, _REACH:-_REACH]
        padded = np.pad(ndimage.uniform_filter(plane, (1, 7, 7)), margins, "reflect")
        padded[inside] = plane
        self._boxes = np.array([ndimage.uniform_filter(padded, (1, side, side)) for side, _ in _SCALES]).ravel()
        self._centres = np.arange(padded.size).reshape(padded.shape)[inside].ravel()

        # Scenes look much the same in a mirror, so each of the four flips gives more examples.
        scales, down, across = _taps().T
        self._offsets = []
        for flip_down, flip_across in ((1, 1), (-1, -1), (1, -1), (-1, 1)):
            self._offsets.append(scales * padded.size + flip_down * down * padded.shape[2] + flip_across * across)
        self._gains = np.where(scales == 0, 1, 2).astype(np.float32)  # A box's mean varies less than a pixel.

    def batches(self, targets: Array, count: int, generator: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Yield features and standardised residuals of random targets."""
        for number in range(count):
            pixels = targets[generator.integers(len(targets), size=_BATCH_SIZE)]
            yield self._features(pixels, number % len(self._offsets)), self._residual[pixels]

    def predict(self, perceptrons: list[Perceptron], n_turns: int, block: slice) -> Array:
        """Give the outputs of each pixel's perceptron, averaged over one or two half turns: (2, pixels)."""
        pixels = np.arange(block.start, block.stop)
        folds = _folds(pixels, self._shape)
        outputs = np.empty((2, len(pixels)), np.float32)
        for fold, perceptron in enumerate(perceptrons):
            members = np.flatnonzero(folds == fold)
            turns = [perceptron.predict(self._features(pixels[members], flip)) for flip in range(n_turns)]
            outputs[:, members] = np.mean(turns, axis=0)
        return outputs

    def _features(self, pixels: Array, flip: int) -> Array:
        centres = self._centres[pixels]
        features = np.empty((len(centres), len(self._gains) + 1), np.float32)
        _gather(self._boxes, centres, self._offsets[flip], self._gains, self.blur[pixels], self.scale[pixels], features)
        features[:, -1] = self._rank[pixels]
        return features


def _folds(pixels: Array, shape: tuple[int, ...]) -> Array:
    """Give the colour of each flat position on a chessboard."""
    lines, columns = np.divmod(pixels, shape[2])
    return (lines % shape[1] + columns) % 2


def _taps() -> Array:
    """Give each box's scale, and its offsets down and across."""
    taps = []
    for scale, (side, count) in enumerate(_SCALES):
        for down, across in product(range(-count, count + 1), repeat=2):
            if down or across:
                taps.append((scale, down * side, across * side))
    return np.array(taps)


@kernel
def _gather(
    boxes: Array, centres: Array, offsets: Array, gains: Array, blur: Array, scale: Array, features: Array
) -> None:
    """Fill rows of features with standardised boxes. Large ones grow as a square root, which damps outliers."""
    for row in range(len(centres)):
        line = features[row]
        for tap in range(len(offsets)):
            line[tap] = boxes[np.uint64(centres[row] + offsets[tap])]
        baseline = blur[row]
        precision = np.float32(1) / scale[row]
        for tap in range(len(offsets)):
            value = (line[tap] - baseline) * precision * gains[tap]
            line[tap] = value / np.sqrt(np.float32(1) + np.abs(value))
