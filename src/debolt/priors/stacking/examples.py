"""The rows that base models learn from, and what to hide in them so that they look like the rows to be imputed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import bdtrc

from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.priors.stacking import readings
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

_CELLS_A_BATCH = 2**21  # Sixteen megabytes of tilts.
_FALSE_POSITIVE_RATE = 0.02  # The chance of taking columns that go missing independently to be linked.
_MIN_EXCESS = 0.15  # A column that is missing with another less often than this, beyond chance, changes little.
_RATE_STEP = 0.25  # Columns whose companions are missing at rates this near each other share their hidden cells.


@dataclass(frozen=True, eq=False)
class Examples:
    """Training rows as a plain table.

    Attributes
    ----------
    kinds : ColumnKinds
    values : array of shape (rows, columns)
        Numbers and codes, with NaN where one is missing.
    is_noisy, is_censored : arrays of shape (columns,)
        A censored column has cells that are only known to be past a limit, so its other values aren't typical.
    tilts : dict
        For each noisy discrete column, its (rows, categories) weights.
    noise : array of shape (rows, columns)
        The variance of each continuous cell's noise.
    folds : array of shape (rows,)
    n_scored : int
        How many of the first folds are enough to judge a model by.
    levels : dict
        For each exact column of ordered levels, the value of each code.
    """

    kinds: ColumnKinds
    values: Array
    is_noisy: Array
    is_censored: Array
    tilts: dict[int, Array]
    noise: Array
    folds: Array
    n_scored: int
    levels: dict[int, Array]

    @classmethod
    def of(cls, data: Observations, folds: Array, n_scored: int, levels: dict[int, Array]) -> Self:
        """Read rows, each of which is in one of these folds. `levels` may hold noisy columns too."""
        kinds = data.kinds
        is_noisy = noisy_columns(data)
        values = np.empty(data.shape)
        noise = np.zeros(data.shape)
        is_censored = np.zeros(len(kinds), bool)
        noisy_discrete = np.flatnonzero(is_noisy & kinds.is_discrete).tolist()
        tilts = {column: np.empty((len(data), kinds.n_categories[column]), np.float32) for column in noisy_discrete}
        for rows in blocks(len(data), _CELLS_A_BATCH // data.width):
            tilt = data.tilt(rows)
            values[rows] = readings.observed_values(tilt, kinds)
            if kinds.is_continuous.any():
                noise[rows, kinds.is_continuous] = tilt.continuous.cell_variance
                is_censored[kinds.is_continuous] |= np.any(tilt.continuous.is_informed & ~tilt.continuous.seen, axis=0)
            weights = readings.category_weights(tilt, kinds)
            for column in noisy_discrete:
                tilts[column][rows] = weights[column]
        exact_levels = {column: of_codes for column, of_codes in levels.items() if not is_noisy[column]}
        return cls(kinds, values, is_noisy, is_censored, tilts, noise, folds, n_scored, exact_levels)

    @property
    def n_folds(self) -> int:
        """The number of folds."""
        return int(self.folds.max()) + 1

    @cached_property
    def is_missing(self) -> Array:
        """A mask of the missing cells."""
        return np.isnan(self.values)

    @cached_property
    def log_shares(self) -> dict[int, Array]:
        """The log frequencies of each discrete column's observed categories, with half a row added to each count."""
        by_column = {}
        for column in np.flatnonzero(self.kinds.is_discrete).tolist():
            codes = self.values[~self.is_missing[:, column], column].astype(int)
            counts = np.bincount(codes, minlength=self.kinds.n_categories[column]) + 0.5
            by_column[column] = np.log(counts / counts.sum())
        return by_column

    def numbers(self, column: int) -> Array:
        """Give the values of a continuous or an ordered column."""
        if column in self.levels:
            return readings.level_values(self.values[:, column], self.levels[column])
        return self.values[:, column]

    def tilts_of(self, column: int, rows: Array) -> Array:
        """Give the (rows, categories) weights of a discrete column's observed cells."""
        if column in self.tilts:
            return self.tilts[column][rows]
        return self.values[rows, column, None] == np.arange(self.kinds.n_categories[column])

    def companions(self, column: int) -> Array:
        """Give the rate at which each column is missing along with this one, or zero if that is about chance."""
        together, usual = self._missing_with(column)
        n_missing = together[column]
        rates = together / max(n_missing, 1)
        p_values = bdtrc(together - 1, n_missing, usual)
        is_companion = (p_values < _FALSE_POSITIVE_RATE / len(rates) ** 2) & (rates - usual > _MIN_EXCESS)
        return np.where(is_companion, rates, 0)

    def rows_for(self, column: int) -> Array:
        """Give the rows to learn a column from.

        It is observed in them. Unless that loses most, so is any column that is never missing along with it.
        """
        is_usable = ~self.is_missing[:, column]
        together, usual = self._missing_with(column)
        is_alternative = (together == 0) & ((1 - usual) ** together[column] < _FALSE_POSITIVE_RATE / len(usual))
        is_typical = is_usable & ~self.is_missing[:, is_alternative].any(axis=1)
        if self.is_noisy[column] or 2 * is_typical.sum() < is_usable.sum():
            return np.flatnonzero(is_usable)
        return np.flatnonzero(is_typical)

    def by_companions(self, columns: list[int], max_groups: int) -> tuple[list[int], list[list[int]]]:
        """Give the columns that go missing alone, and groups of those that go missing in the same company.

        The columns of any groups past the largest `max_groups` count as alone.
        """
        by_company: dict[bytes, list[int]] = {}
        for column in columns:
            rates = self.companions(column)
            if not self.is_noisy[column] and np.delete(rates, column).any():
                company = np.round(rates / _RATE_STEP).tobytes()
                by_company.setdefault(company, []).append(column)
        groups = sorted(by_company.values(), key=len, reverse=True)[:max_groups]
        in_company = {column for group in groups for column in group}
        return [column for column in columns if column not in in_company], groups

    def hidden_with(self, column: int, stream: Stream) -> Array:
        """Give a mask of cells to hide: in each row, the companions that some row without this column also lacks.

        Answers are often skipped in blocks, and sensors fail together. A model that learnt from full rows would lean
        on what it won't have. The column itself is left out of the mask.
        """
        is_companion = self.companions(column) > 0
        is_companion[column] = False
        if self.is_noisy[column] or not is_companion.any():
            return np.zeros(self.values.shape, bool)
        donors = stream.generator().choice(np.flatnonzero(self.is_missing[:, column]), len(self))
        return self.is_missing[donors] & is_companion

    def __len__(self) -> int:
        return len(self.values)

    def _missing_with(self, column: int) -> tuple[Array, Array]:
        """Count how often each column is missing along with this one, and give its rate in the other rows."""
        together = self._missing_together[column]
        apart = self._missing_together.diagonal() - together
        n_observed = len(self) - together[column]
        return together, (apart + 0.5) / (n_observed + 1)

    @cached_property
    def _missing_together(self) -> Array:
        is_missing = self.is_missing.astype(np.float32)
        return (is_missing.T @ is_missing).astype(int)


def ordered_levels(schema: Schema) -> dict[int, Array]:
    """Give the value of each code of each ordered column."""
    if schema.ordered is None:
        return {}
    return {column: schema.levels(column) for column in np.flatnonzero(schema.ordered).tolist()}


def noisy_columns(data: Observations) -> Array:
    """Give a mask of the columns that have noise."""
    is_noisy = np.zeros(data.shape[1], bool)
    for columns, channel in data.channel.groups(data.shape[1]).items():
        is_noisy[list(columns)] = channel.is_noise
    return is_noisy
