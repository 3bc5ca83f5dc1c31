"""Denoising by a prior that takes a whole tile of an image at once, and not each of its patches."""

from typing import cast

import numpy as np
from scipy.special import logit

from debolt.core import queries
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.images.overlaps import MIN_PROBABILITY, Averager
from debolt.priors.patches import Resizable
from debolt.runtime import progress
from debolt.runtime.arrays import Array

_TILE_SIDE = 256  # Larger tiles overlap less, and take more memory.


class TileAverager(Averager):
    """An `Averager` whose prior is `Resizable`. Where tiles overlap, one fades into the next."""

    @property
    def _patches_a_tile(self) -> int:
        return _TILE_SIDE**2

    def _tile_sums(self, tile: Array, origin: float) -> list[Array]:
        _, height, width, _ = tile.shape
        prior = cast(Resizable, self.prior).resized(height, width)
        data = Observations(tile.reshape(len(tile), -1), self.channel, prior.kinds)
        with progress.hidden():
            moments = queries.posterior(prior, data, self.stream)
        mean = moments.mean - origin
        if self._kind is Kind.BINARY:
            mean = logit(mean.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        assert moments.variance is not None
        weight = np.outer(self._coverage(height), self._coverage(width))[:, :, None] * np.ones(tile.shape)
        return [weight * mean.reshape(tile.shape), weight * moments.variance.reshape(tile.shape), weight]

    def _coverage(self, length: int) -> Array:
        """Give how many of a line's patches cover each of its pixels."""
        return np.convolve(np.ones(length - self.side + 1), np.ones(self.side))
