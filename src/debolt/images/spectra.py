"""The spectrum of an image's flattest blocks, which are all but pure noise.

Each band of frequencies is measured in the blocks that the other bands find flattest. Gaussian noise in one band is
independent of that in the others, so the choice doesn't bias it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, special

from debolt.images.clipping import Clipping, variance_kept_by_clipping
from debolt.images.patches import grid_step, windows
from debolt.runtime.arrays import Array

FLATTEST = 0.2  # The share of the blocks that measure grain.

_BAND_EDGES = (np.inf, 0.75, 0.43, 0.21, 0.09)  # As shares of the highest frequency along an axis: about octaves.
_MAX_BLOCKS = 24_000  # It bounds the time.
_MAX_CLIPPED_SHARE = 0.08  # Of a block's pixels. Clipping weakens its noise, which can be allowed for only roughly.
_MIN_ENERGY = 1e-12  # As a share of the most. Energies are divided by.
_MIN_CHOSEN = 12  # A median of fewer blocks is too rough.


class Spectrum(NamedTuple):
    """For four bands, the standard deviation of the white noise that would have as much energy there."""

    finest: float
    fine: float
    middle: float
    coarse: float


@dataclass(frozen=True)
class Blocks:
    """Square blocks of some images.

    Attributes
    ----------
    energies : array of shape (planes, blocks, 4)
        The mean square in each band of a block's cosine transform. Planes are brightness and differences of colour.
    brightness : array of shape (blocks,)
        The mean of a block's pixels.
    geary_ratios : array of shape (blocks,)
        The mean size of the steps between its pixels, over their root mean square. Gaussian noise has 0.8.
    coherences : array of shape (blocks,)
        How far its gradients share one direction, from 0 to 1.
    freedom : array of shape (4,)
        How many coefficients each band has.
    n_constant : int
        How many blocks were left out for having one value, as a border or a mask has.
    """

    energies: Array
    brightness: Array
    geary_ratios: Array
    coherences: Array
    freedom: Array
    n_constant: int = 0

    @classmethod
    def of(
        cls, images: Sequence[Array], side: int, clipping: Clipping | None, max_clipped: float = _MAX_CLIPPED_SHARE
    ) -> Self:
        """Measure the blocks that vary, have no missing value and aren't too clipped. The images' channels agree."""
        blocks = _cut(images, side)
        blocks = blocks[~np.isnan(blocks).any(axis=(1, 2, 3))]
        varies = (blocks != blocks[:, :1, :1]).any(axis=(1, 2, 3))
        blocks = blocks[varies]
        variance_kept = np.ones(len(blocks))
        if clipping is not None:
            clipped_shares = clipping.is_clipped(blocks).mean(axis=(1, 2, 3))
            blocks = blocks[clipped_shares < max_clipped]
            variance_kept = variance_kept_by_clipping(clipped_shares[clipped_shares < max_clipped])

        brightness = blocks.mean(axis=(1, 2, 3), dtype=np.float64)
        centred = (blocks - brightness[:, None, None, None]).astype(np.float32)
        squares = np.square(fft.dctn(centred, axes=(1, 2, 3), norm="ortho"), dtype=np.float64)
        frequencies = np.hypot(*np.indices((side, side))) / side
        edges = np.array(_BAND_EDGES)[:, None, None]
        in_band = (frequencies < edges[:-1]) & (frequencies >= edges[1:])
        in_band[0, 0] = in_band[0, :, 0] = False  # Upright and level edges are in these alone.
        freedom = in_band.sum(axis=(1, 2))
        band_weights = in_band / freedom[:, None, None]
        energies = np.tensordot(squares, band_weights, ((1, 2), (1, 2))).swapaxes(0, 1)
        energies = np.maximum(energies / variance_kept[:, None], _MIN_ENERGY * energies.max(initial=1e-200))

        light = centred.mean(axis=3, dtype=np.float64)
        # Quantised values that are equal differed by about a quarter of a step.
        steps = np.abs(np.diff(light, axis=2)) + grid_step(blocks) / 4
        geary_ratios = steps.mean(axis=(1, 2)) / np.sqrt(np.square(steps).mean(axis=(1, 2)) + 1e-300)
        return cls(energies, brightness, geary_ratios, _coherences(light), freedom, int(np.count_nonzero(~varies)))

    def __len__(self) -> int:
        return len(self.brightness)

    def by_brightness(self, count: int) -> list[Self]:
        """Sort the blocks into bins of equal size, from dark to light."""
        bins = []
        for part in np.array_split(self.brightness.argsort(), count):
            measures = (self.brightness[part], self.geary_ratios[part], self.coherences[part])
            bins.append(type(self)(self.energies[:, part], *measures, self.freedom))
        return bins

    def flattest(self, share: float, plane: int = 0) -> Spectrum:
        """Give one plane's spectrum in this share of the blocks. Medians keep a stray edge from counting."""
        logs = np.log(self.energies[0])
        count = max(int(share * len(self)), _MIN_CHOSEN)
        levels = []
        for band, freedom in enumerate(self.freedom):
            in_other_bands = logs.sum(axis=1) - logs[:, band]
            chosen = np.argsort(in_other_bands)[:count]
            median_of_noise = special.chdtri(freedom, 0.5) / freedom
            variance = np.median(self.energies[plane, chosen, band]) / median_of_noise
            levels.append(float(np.sqrt(variance)))
        return Spectrum(*levels)


def _coherences(blocks: Array) -> Array:
    """Give the coherence of each structure tensor, for (blocks, side, side). An even slope doesn't count."""
    down = np.diff(blocks[:, :, 1:] + blocks[:, :, :-1], axis=1)
    across = np.diff(blocks[:, 1:] + blocks[:, :-1], axis=2)
    gradients = across + 1j * down
    gradients -= gradients.mean(axis=(1, 2), keepdims=True)
    squares = np.square(gradients)  # It doubles their angles, so that opposite gradients agree.
    return np.abs(squares.sum(axis=(1, 2))) / (np.abs(squares).sum(axis=(1, 2)) + 1e-300)


def _cut(images: Sequence[Array], side: int) -> Array:
    """Give evenly spread blocks that overlap: (blocks, side, side, channels)."""
    stride = 3 * side // 8  # It doesn't keep in step with JPEG's blocks.
    views = [windows(image, side)[::stride, ::stride] for image in images if min(image.shape[:2]) >= side]
    step = sum(view.shape[0] * view.shape[1] for view in views) // _MAX_BLOCKS + 1
    blocks = [np.zeros((0, side, side, images[0].shape[2]), images[0].dtype)]
    for view in views:
        picks = np.arange(0, view.shape[0] * view.shape[1], step)
        blocks.append(view[np.divmod(picks, view.shape[1])])
    return np.concatenate(blocks)
