"""Continuous columns in units that suit a network."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.runtime.arrays import ROUNDING_SHARE, Array

_MAX_NOISE = 1e12  # A variance past this says nothing, and would overflow float32 when it is squared.


@dataclass(frozen=True, eq=False)
class Standardiser:
    """A centre and a scale for each column. An image's pixels share those of their channel.

    Attributes
    ----------
    centres, scales : arrays of shape (columns,)
    """

    centres: Array
    scales: Array

    @classmethod
    def of(cls, cells: ContinuousTilt, n_columns: int) -> Self:
        """Take the mean and standard deviation of the observed values, noise and all."""
        values = cells.observed.reshape(-1, n_columns)
        seen = cells.seen.reshape(values.shape)
        counts = seen.sum(axis=0).clip(1)
        centres = values.sum(axis=0) / counts
        variances = np.sum(np.square(values - centres), axis=0, where=seen) / counts
        noise = np.sum(cells.cell_variance.reshape(values.shape), axis=0, where=seen) / counts
        scales = np.sqrt(np.maximum(variances, noise))
        varies = scales > ROUNDING_SHARE * np.abs(centres)
        return cls(centres, np.where(varies, scales, 1e-6 * np.maximum(np.abs(centres), 1)))

    def evidence(self, cells: ContinuousTilt) -> Array:
        """Give (rows, cells, 2): each standardised value and its noise's variance, or infinity if it is missing."""
        centres, scales = self._by_cell(cells.seen.shape[1])
        noise = cells.cell_variance / scales**2
        is_seen = cells.seen & (noise < _MAX_NOISE)
        evidence = np.empty((*is_seen.shape, 2), np.float32)
        evidence[..., 0] = np.where(is_seen, (cells.observed - centres) / scales, 0)
        evidence[..., 1] = np.where(is_seen, noise, np.inf)
        return evidence

    def restored(self, standardised: Array, cells: ContinuousTilt) -> Array:
        """Take estimates or draws to the data's units. A seen cell's is a shift from its value, to keep digits."""
        centres, scales = self._by_cell(standardised.shape[1])
        values, noise = np.moveaxis(self.evidence(cells), 2, 0)
        origins = np.where(np.isfinite(noise), cells.observed, centres)
        return np.where(cells.exact, cells.observed, origins + scales * (standardised - values))

    def restored_variance(self, variances: Array) -> Array:
        """Take variances to the data's units."""
        _, scales = self._by_cell(variances.shape[1])
        return variances * scales**2

    def log_jacobians(self, cells: ContinuousTilt) -> Array:
        """Give what each row's log density gains in the data's units."""
        _, scales = self._by_cell(cells.seen.shape[1])
        return -(cells.seen @ np.log(scales))

    def _by_cell(self, n_cells: int) -> tuple[Array, Array]:
        n_repeats = n_cells // len(self.centres)
        return np.tile(self.centres, n_repeats), np.tile(self.scales, n_repeats)
