"""The code that models continuous columns as a few ordered levels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from debolt.core.factors import CategoricalTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array

_MIN_LOG_WEIGHT = -20  # below a cell's likeliest level. No level is then ruled out, so no cell counts as exact.


@dataclass(frozen=True, eq=False)
class Levels:
    """A `Code` that turns each continuous column into a categorical one, whose levels are narrow Gaussians.

    Attributes
    ----------
    means, variances : arrays of shape (columns, levels)

    Examples
    --------
    >>> code = Levels(means=np.array([[0.0, 8, 16]]), variances=np.full((1, 3), 0.01))
    >>> code.inner_rows(np.array([[9.5]]))
    array([[1]])
    """

    name: ClassVar[str] = "levels"

    means: Array
    variances: Array

    @property
    def outer_kinds(self) -> ColumnKinds:
        """The kinds of the data's columns, which are all continuous."""
        return ColumnKinds.all_continuous(len(self.means))

    @property
    def inner_kinds(self) -> ColumnKinds:
        """The kinds of the prior's columns, which have a category for each level."""
        n_columns, n_levels = self.means.shape
        return ColumnKinds(np.full(n_columns, n_levels))

    def tilt(self, tilt: Tilt) -> Tilt:
        """Weigh each level by the density of the observed value under it."""
        cells = tilt.continuous
        noise = cells.variance
        if noise.ndim > 1:
            noise = cells.cell_variance
        # The arrays are (levels, rows, columns), so that the loops over them are long.
        variances = self.variances.T[:, None] + noise
        log_weights = np.square((cells.observed - self.means.T[:, None]) / np.sqrt(2 * variances), dtype=np.float32)
        log_weights += np.log(2 * np.pi * variances) / 2
        log_weights *= -cells.seen.view(np.int8)  # One pass negates them, and makes a missing value's all zero.
        largest = log_weights.max(axis=0)
        weights = np.exp(np.maximum(log_weights - largest, _MIN_LOG_WEIGHT))
        factor = CategoricalTilt(np.ascontiguousarray(np.moveaxis(weights, 0, 2)))
        return Tilt.of(factor, tilt.log_constant + largest.sum(axis=1, dtype=np.float64))

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments:
        """Give the continuous cells' posterior moments, from their levels' probabilities."""
        means, variances = self._level_posteriors(tilt)
        probabilities = np.asarray(inner.probabilities)
        mean = np.where(tilt.continuous.exact, tilt.continuous.observed, (probabilities * means).sum(axis=2))
        if not with_variance:
            return Moments(mean)
        variance = (probabilities * (np.square(means - mean[:, :, None]) + variances)).sum(axis=2)
        return Moments(mean, variance)

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw values from levels of shape (..., rows, columns), under the tilt if there is one."""
        columns = np.arange(inner.shape[-1])
        if tilt is None:
            mean = self.means[columns, inner]
            variance = self.variances[columns, inner]
        else:
            rows = np.arange(len(tilt))[:, None]
            means, variances = self._level_posteriors(tilt)
            mean = means[rows, columns, inner]
            variance = variances[rows, columns, inner]
        return mean + np.sqrt(variance) * generator.standard_normal(inner.shape)

    def inner_rows(self, rows: Array) -> Array:
        """Give the nearest level to each cell of rows with no missing values."""
        return np.abs(rows[:, :, None] - self.means).argmin(axis=2)

    def describe(self) -> dict[str, object]:
        """Give its number of levels, for people to read."""
        return {"levels": self.means.shape[1]}

    def _level_posteriors(self, tilt: Tilt) -> tuple[Array, Array]:
        """Give each cell's posterior mean and variance under each level, of shape (rows, columns, levels)."""
        cells = tilt.continuous
        gain = cells.seen[:, :, None] * self.variances / (self.variances + cells.cell_variance[:, :, None])
        means = (1 - gain) * self.means + gain * cells.observed[:, :, None]
        return means, (1 - gain) * self.variances
