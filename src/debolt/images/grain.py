"""Estimating grain: noise that neighbours share, as demosaicing, resampling and JPEG leave it.

A hidden pixel's neighbours give its grain away, so grain is measured at a coarser scale, in flat blocks. It is then
taken for white noise as strong as it is there. Whatever emptied the finest scale of noise emptied it of detail too, so
that loses little, and on real cameras it does better than the grain's true covariance.
"""

from dataclasses import replace

import numpy as np

from debolt.images.clipping import Clipping
from debolt.images.noise import ImageNoise, by_brightness, principal_basis
from debolt.images.patches import grid_step
from debolt.images.spectra import FLATTEST, Blocks, Spectrum
from debolt.images.texture import Signs
from debolt.runtime.arrays import Array

_SIDE = 16  # A block this wide holds two octaves that are coarser than a camera's grain.
_MIN_BLOCKS = 40
_BLOCKS_A_BIN = 300  # Of brightness. Its flattest blocks then cover several places.
_MAX_BINS = 10

# How the spectrum rises from the middle band to the coarse one.
_GRAIN_RISE = 1.45  # Of grain that is a pixel or two wide.
_SCENE_RISE = 2.35  # Of a scene, whose amplitude goes as its wavelength.
_MAX_PLAIN_RISE = 1.65  # With more, some of what the blocks hold may be the scene.
_MAX_FLAT_RISE = 2.0  # With more, even the flattest blocks have texture.

# What tells grain from a scene. In a pair, the sign is absent at the first value and plain at the second.
_MIN_STEEPNESS = 1.3  # Of the middle band over the finest. With less, hidden pixels measure the noise well enough.
_MIN_GEARY_RATIO = 0.68  # Close print is as even as grain, but the paper shows between its strokes.
_BEND = (0.0, 0.14)  # A scene's spectrum is a straight line in logarithms, or bends up. Grain's levels off.
_FINE_OVER_COARSE_OCTAVES = 1.36  # The span from the finest band to the middle one, over that from there to the coarse.
_BLOCKS_TO_BEND = 80  # With few blocks the flattest are few, and chance or one object can bend their spectrum.
_UNEVENNESS = (0.75, 0.55)  # Grain is about as strong wherever the light is the same, and texture isn't.
_PLAINLY_EVEN = 0.45  # Only then is the level trusted to rise with the light.
_SHARPNESS = (1.0, 0.75)  # The typical finest detail, over the grain. White noise would cost a sharp scene its detail.
_LOG_ODDS = (-1.5, -0.25)  # Of grain against texture, by all the signs together.
_FAINT = 0.2  # As a share of the scene's contrast. Cameras smooth fainter grain unevenly, so it is allowed more.
_MIN_FAINTNESS = 0.4  # Grain that is fainter still is allowed no more.
_STRONG = 0.4  # Grain this strong would drown most texture, so it must be even at most brightnesses.

# With all three of these, it is grain even if no block is flat enough to show a bend.
_PLAIN_LOG_ODDS = (2.5, 3.5)
_PLAIN_COUPLING = (0.15, 0.1)
_PLAIN_COHERENCE = (0.16, 0.13)

_MIN_SHARE_OF_GRAIN = 0.3  # Of the middle band's variance, however much of it the scene could explain.
_GRAIN_COHERENCE = 0.14  # Chance gives grain up to about this.
_SCENE_COHERENCE = 0.35  # It is typical of a clean photograph's blocks.
_MARGIN = 1.1  # The middle band is short of the level that grain reaches at coarser scales.
_COLOUR_MARGIN = 1.3  # Colour's grain is coarser than that of brightness, and colour has less detail to lose.
_HALF_SIZE_RATIO = 0.7  # The margins allow for the fine scales' unevenness, which averages out at half size.

# JPEG, and a camera's own smoothing, erase weak grain from flat parts but leave it near edges.
_DEAD_ZONE = 9.5  # In grey levels. It suits the high-ISO photographs of eight cameras.
_MAX_UNDERSTATED = 5  # The most by which the flat parts are taken to understate the grain.
_EMPTIED = (3.0, 4.3)  # The steepness of a typical block, which shows such processing.

_UNCERTAIN = "uncertain, since no part of the image is flat: compare the result with the input, and adjust the strength"


def estimate_grain(crops: Array) -> ImageNoise | None:
    """Give the white noise that stands for a volume's grain, or None if it shows none. NaN is a missing value."""
    blocks = Blocks.of(list(crops), _SIDE, Clipping.found_in([crops]))
    if len(blocks) < _MIN_BLOCKS:
        return None
    bins = blocks.by_brightness(int(np.clip(len(blocks) // _BLOCKS_A_BIN, 1, _MAX_BINS)))
    spectrum = blocks.flattest(FLATTEST)
    share_of_contrast = spectrum.middle / (blocks.brightness.std() + 1e-300)
    unevenness = np.array([_unevenness(members) for members in bins])
    step = grid_step(crops)
    signs = Signs.of(blocks, bins, spectrum, step)
    brightness = np.zeros(1)
    levels = np.array([_grain_level(spectrum, signs.coherence)])
    if np.median(unevenness) < _PLAINLY_EVEN:
        brightness, levels = _levels_by_brightness(bins, levels[0], signs.coherence)
    growth = levels / levels.min()

    finest, _, middle, _ = np.sqrt(blocks.energies[0].T)
    sharpness = np.median(finest / np.interp(blocks.brightness, brightness, growth)) / spectrum.middle
    confidence = _confidence(blocks, spectrum, signs, unevenness, share_of_contrast)
    confidence = min(confidence, _ramp(sharpness, *_SHARPNESS), _ramp(signs.log_odds, *_LOG_ODDS))
    if confidence * spectrum.middle <= spectrum.finest:
        return None
    dead_zone = _DEAD_ZONE * step * _ramp(np.median(middle / finest), *_EMPTIED)
    corrected = np.hypot(_MARGIN * levels, dead_zone)
    stds = confidence * np.minimum(corrected, _MAX_UNDERSTATED * spectrum.middle * growth)

    channels = crops.shape[3]
    margins = np.append(1, np.full(channels - 1, _COLOUR_MARGIN))
    basis = principal_basis(crops, np.ones(channels))
    variances = np.square(np.outer(margins, stds))
    noise = by_brightness(basis, brightness, variances)
    description = f"correlated between neighbours, and taken for white noise of {noise.description}"
    if spectrum.coarse > _MAX_FLAT_RISE * spectrum.middle and share_of_contrast > _FAINT:
        description += f"; {_UNCERTAIN}"
    return replace(noise, description=description, is_known=False, half_size_ratio=_HALF_SIZE_RATIO)


def _confidence(blocks: Blocks, spectrum: Spectrum, signs: Signs, unevenness: Array, share_of_contrast: float) -> float:
    """Say from 0 to 1 how plainly the flattest blocks show grain, and not texture or white noise."""
    steepness = spectrum.middle / spectrum.finest
    rise = spectrum.coarse / spectrum.middle
    middles = blocks.energies[0, :, 2]
    geary_ratio = np.median(blocks.geary_ratios[middles <= np.quantile(middles, FLATTEST)])
    if steepness < _MIN_STEEPNESS or geary_ratio < _MIN_GEARY_RATIO:
        return 0.0
    if share_of_contrast > 1 and rise > _MAX_PLAIN_RISE:  # Grain would be most of the image, as if grass were noise.
        return 0.0
    bend = np.log(steepness) - _FINE_OVER_COARSE_OCTAVES * np.log(rise) - _BLOCKS_TO_BEND / len(blocks)
    faintness = np.clip(share_of_contrast / _FAINT, _MIN_FAINTNESS, 1)
    evenest = np.quantile(unevenness, 0.25)  # Some brightnesses may have no flat part.
    if share_of_contrast > _STRONG:
        evenest = np.median(unevenness)
    by_spectrum = min(_ramp(bend / np.log(steepness), *_BEND), _ramp(faintness * evenest, *_UNEVENNESS))
    by_signs = min(
        _ramp(signs.log_odds, *_PLAIN_LOG_ODDS),
        _ramp(signs.coupling, *_PLAIN_COUPLING),
        _ramp(signs.coherence, *_PLAIN_COHERENCE),
    )
    return max(by_spectrum, by_signs)


def _unevenness(blocks: Blocks) -> float:
    """Give the share by which a typical block's fine detail exceeds that of the quietest."""
    fine_levels = blocks.energies[0, :, :2].prod(axis=1) ** 0.25
    quiet, typical = np.quantile(fine_levels, [0.05, 0.5])
    return float(typical / quiet - 1)


def _grain_level(spectrum: Spectrum, coherence: float) -> float:
    """Give the middle band's level, less the scene's share of it. That shows in the coarse band, or as a direction."""
    share_by_rise = ((spectrum.coarse / spectrum.middle) ** 2 - _GRAIN_RISE**2) / _SCENE_RISE**2
    share_by_direction = np.sqrt(max(coherence**2 - _GRAIN_COHERENCE**2, 0)) / _SCENE_COHERENCE
    share_of_grain = max(1 - max(share_by_rise, share_by_direction), _MIN_SHARE_OF_GRAIN)
    return float(spectrum.middle * np.sqrt(share_of_grain))


def _levels_by_brightness(bins: list[Blocks], floor: float, coherence: float) -> tuple[Array, Array]:
    """Give some brightnesses, and the grain at each. It may rise with the light, as shot noise and speckle do."""
    brightness = []
    levels = []
    for members in bins:
        spectrum = members.flattest(FLATTEST)
        if spectrum.coarse < _MAX_PLAIN_RISE * spectrum.middle:
            brightness.append(members.brightness.mean())
            levels.append(_grain_level(spectrum, coherence))
    if not levels:
        return np.zeros(1), np.array([floor])
    rising = np.minimum.accumulate(levels[::-1])[::-1]
    return np.array(brightness), np.maximum(rising, floor)


def _ramp(value: float, at_zero: float, at_one: float) -> float:
    """Go in a straight line from 0 to 1 between two values, and stay level beyond them."""
    return float(np.clip((value - at_zero) / (at_one - at_zero), 0, 1))
