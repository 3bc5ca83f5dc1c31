"""A table as the units of a linear model: a z-score for each number, and indicators for the categories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.priors.scales import Scales
from debolt.priors.stacking.readings import level_values
from debolt.priors.tails import Bulk
from debolt.runtime.arrays import Array

MAX_UNITS = 1500  # A covariance of this many takes a tenth of a second to invert, and each fold needs several.

_MAX_NUMBERS = 1024  # More continuous columns than this are inputs only, through their principal components.
_MAX_COMPONENTS = 256  # of those
_REACH = 0.5  # ranges past a column's bulk. For a Gaussian that is about six standard deviations from its mean.
_SHORT_COLUMN = 20  # A few rows say little of a column's range, so this number over theirs is added to the reach.


@dataclass(frozen=True, eq=False)
class Encoding:
    """How each column becomes units.

    A column of categories has an indicator for each common one but the first. A category that fewer than five rows
    have counts as missing, since its weights would spell out the rest of those rows.

    Attributes
    ----------
    is_number : array of shape (columns,)
        True for the columns that have one unit, a z-score. A constant column has none.
    levels : dict
        For each ordered column that is taken as a number, the value of each code.
    scales : Scales
        Of all the columns. Those of categories are the identity.
    centres, stds, low, high : arrays of shape (columns,)
        On those scales. Values are clipped to `low` and `high`, so that nothing is extrapolated far.
    common : dict
        For each column of categories, the codes of its common ones, with the commonest first.
    axes : array of shape (components, columns) or None
        The principal axes of a very wide table's z-scores. Their components follow the columns' own units.
    """

    is_number: Array
    levels: dict[int, Array]
    scales: Scales
    centres: Array
    stds: Array
    low: Array
    high: Array
    common: dict[int, Array]
    axes: Array | None = None

    @classmethod
    def learnt(cls, values: Array, kinds: ColumnKinds, levels: dict[int, Array], scales: Scales) -> Self:
        """Make it from training values. The columns that have `levels` are taken as numbers."""
        scaled = _scaled(values, levels, scales)
        bulk = Bulk.of([scaled])
        reach = (bulk.high - bulk.low) * (_REACH + _SHORT_COLUMN / bulk.counts.clip(1))
        low = np.nan_to_num(bulk.low - reach)
        high = np.nan_to_num(bulk.high + reach)
        within = np.ma.array(scaled, mask=~((low <= scaled) & (scaled <= high)))
        centres = within.mean(axis=0).filled(0)
        stds = within.std(axis=0).filled(0)

        is_number = kinds.is_continuous.copy()
        is_number[list(levels)] = True
        common = {}
        for column in np.flatnonzero(~is_number).tolist():
            codes = values[:, column]
            counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1)
            common[column] = np.argsort(-counts, kind="stable")[: np.sum(counts >= MIN_ROWS)]
        is_number &= (high > low) & (stds > 0) & (bulk.counts >= MIN_ROWS)
        encoding = cls(is_number, levels, scales, centres, np.where(is_number, stds, 1), low, high, common)
        if is_number.sum() > _MAX_NUMBERS:
            return encoding._projected(values)
        return encoding

    @cached_property
    def edges(self) -> Array:
        """Where each column's units begin, then where any components do, and where those end."""
        sizes = self.is_number.astype(int)
        for column, codes in self.common.items():
            sizes[column] = max(len(codes) - 1, 0)
        n_components = 0 if self.axes is None else len(self.axes)
        return np.cumsum([0, *sizes, n_components])

    @property
    def has_units(self) -> Array:
        """A mask of the columns that have units of their own, and so can be predicted."""
        return np.diff(self.edges[:-1]) > 0

    @property
    def number_units(self) -> Array:
        """The units that are z-scores of columns."""
        return self.edges[:-2][self.is_number]

    @cached_property
    def is_indicator(self) -> Array:
        """A mask of the units that stand for categories."""
        is_of_categories = np.append(~self.is_number, False)
        return np.repeat(is_of_categories, np.diff(self.edges))

    def units_of(self, column: int) -> slice:
        """Give the positions of a column's units."""
        return slice(self.edges[column], self.edges[column + 1])

    def units(self, values: Array, without_outliers: bool = False) -> Array:
        """Encode (rows, columns) values, with NaN in all the units of a missing one."""
        units = np.empty((len(values), self.edges[-1]))
        z_scores = self.z_scores(values, without_outliers)
        units[:, self.number_units] = z_scores[:, self.is_number]
        for column, codes in self.common.items():
            indicators = values[:, column, None] == codes
            is_known = indicators.any(axis=1, keepdims=True)
            units[:, self.units_of(column)] = np.where(is_known, indicators[:, 1:], np.nan)
        if self.axes is not None:
            units[:, self.edges[-2] :] = np.nan_to_num(z_scores) @ self.axes.T
        return units

    def z_scores(self, values: Array, without_outliers: bool = False) -> Array:
        """Give the numbers' z-scores, as (rows, columns). Outliers are winsorised or, `without_outliers`, made NaN."""
        scaled = _scaled(values, self.levels, self.scales)
        winsorised = scaled.clip(self.low, self.high)
        if without_outliers:
            winsorised[winsorised != scaled] = np.nan
        return (winsorised - self.centres) / self.stds

    def z_score(self, column: int, values: Array) -> Array:
        """Give the winsorised z-scores of one continuous column's values."""
        scaled = self.scales.take([column]).forward(values[:, None])[:, 0]
        return (scaled.clip(self.low[column], self.high[column]) - self.centres[column]) / self.stds[column]

    def moments(self, column: int, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Turn the mean and variance of a column's z-score into those of its value."""
        centre = (self.centres[column] + self.stds[column] * mean).clip(self.low[column], self.high[column])
        scaled_variance = self.stds[column] ** 2 * variance
        mean, variance = self.scales.take([column]).moments(centre[..., None], scaled_variance[..., None])
        return mean[..., 0], variance[..., 0]

    def check_stored(self) -> None:
        """Raise ValueError unless all its arrays are for the same columns."""
        by_column = (self.scales.powers, self.centres, self.stds, self.low, self.high)
        if any(array.shape != self.is_number.shape for array in by_column) or self.is_number.dtype != bool:
            raise ValueError("its regressions' columns don't match")
        if max([*self.levels, *self.common], default=0) >= len(self.is_number):
            raise ValueError("its regressions name a column that it lacks")

    def _projected(self, values: Array) -> Self:
        """Put principal components in place of the numbers' own units. Each component rests on five rows or more."""
        z_scores = np.nan_to_num(self.z_scores(values, without_outliers=True)) * self.is_number
        n_components = int(np.clip(len(values) // MIN_ROWS, 1, _MAX_COMPONENTS))
        _, lengths, axes = randomized_svd(z_scores, n_components, random_state=0)
        usual_std = np.sqrt(np.mean(lengths**2) / len(values))
        return replace(self, is_number=np.zeros_like(self.is_number), axes=axes / usual_std)


def _scaled(values: Array, levels: dict[int, Array], scales: Scales) -> Array:
    scaled = scales.forward(values)
    for column, column_levels in levels.items():
        scaled[:, column] = level_values(values[:, column], column_levels)
    return scaled
