"""Estimating one level of white Gaussian noise, for a prior on patches or for many small images."""

import numpy as np

from debolt.images.clipping import Clipping
from debolt.images.patches import Images, as_images, split_channels
from debolt.images.spectra import Blocks
from debolt.io.noise.level import NoiseLevel, cannot_estimate

_SIDE = 8  # A larger block is less often flat.
_MIN_SIDE = 7  # A smaller one has too few frequencies for four bands.
_MAX_IMAGES = 2000  # It bounds the time.
_MIN_BLOCKS = 16
_FLATTEST = 0.3  # The share of the blocks that measure the noise.
_MAX_CLIPPED_SHARE = 0.7  # Noise about black ink or white paper is clipped half the time.
_LEAST_ERROR = 0.02  # Some of the scene always passes for noise.
_FINEST_SHARE = 0.3  # Of what the scene adds to the next band, about this much reaches the finest.
_MAX_UNEVENNESS = 0.5  # White noise would then be the lesser part of even the fine detail.


def image_noise_level(images: Images) -> NoiseLevel:
    """Estimate white noise from the finest detail of the flattest blocks."""
    planes = split_channels(as_images(images)[:_MAX_IMAGES], 1)
    side = int(np.clip(max(min(plane.shape[:2]) for plane in planes), _MIN_SIDE, _SIDE))
    blocks = Blocks.of(planes, side, Clipping.found_in(planes), _MAX_CLIPPED_SHARE)
    if len(blocks) + blocks.n_constant < _MIN_BLOCKS:
        raise cannot_estimate("the image is too small")
    if len(blocks) < max(blocks.n_constant, _MIN_BLOCKS):
        return NoiseLevel(0.0, 0.0)
    spectrum = blocks.flattest(_FLATTEST)
    # White noise is as strong in the next band. As far as that differs, the finest isn't white noise either.
    unevenness = abs(1 - spectrum.finest / spectrum.fine)
    if unevenness > _MAX_UNEVENNESS:
        raise cannot_estimate("the noise isn't independent from pixel to pixel")
    relative_error = _LEAST_ERROR + _FINEST_SHARE * unevenness + 0.5 / np.sqrt(len(blocks))
    return NoiseLevel(spectrum.finest, float(spectrum.finest * relative_error))
