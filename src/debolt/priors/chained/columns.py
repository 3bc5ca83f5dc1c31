"""One column of a table, with what its own observed cells say of its clean values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debolt.channels import Limits
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.priors.scales import Scales
from debolt.runtime.arrays import TINY, Array

_JITTER = 1e-9  # It lets a matrix of correlations be inverted where a cell is exact or missing.
_MAX_NEGATIVE_SHARE = 0.05  # A column with more below zero isn't a size, and nobody regresses on its logarithm.


@dataclass(frozen=True)
class Column:
    """A column whose cells are each exact, noisy or missing.

    Attributes
    ----------
    exact, noisy, missing : arrays
        The numbers of the rows of each sort.
    lost_share : float
        Roughly its fraction of missing information, through noise and missing values together.
    """

    exact: Array
    noisy: Array
    missing: Array
    lost_share: float

    @cached_property
    def seen(self) -> Array:
        """The rows that say something of its distribution: the exact ones, and then the noisy."""
        return np.concatenate([self.exact, self.noisy])

    @cached_property
    def uncertain(self) -> Array:
        """The rows that are drawn: the noisy ones, and then the missing."""
        return np.concatenate([self.noisy, self.missing])

    def condition_on(self, values: Array) -> None:
        """Bring its tilt up to date with a (columns, rows) draw, if it depends on the other columns."""


@dataclass(frozen=True)
class DiscreteColumn(Column):
    """A binary or categorical column.

    Attributes
    ----------
    log_weights : array of shape (categories, noisy rows)
        The log of the noisy cells' tilt.
    is_ordered : bool
    """

    log_weights: Array
    is_ordered: bool

    @property
    def n_categories(self) -> int:
        """How many values it can take."""
        return len(self.log_weights)

    def set_weights(self, weights: Array) -> None:
        """Take its noisy cells' tilt from the (rows, categories) weights of all its cells."""
        self.log_weights[:] = np.log(weights[self.noisy].T.astype(np.float64) + TINY)


@dataclass(frozen=True)
class Coupling:
    """How the errors of a column's noisy cells depend on those of the other continuous cells in their rows.

    Attributes
    ----------
    positions : array of shape (continuous columns,)
    observed, slopes : arrays of shape (noisy rows, continuous columns)
        The slopes are of the column's error on the others', and zero on its own.
    own_values : array of shape (noisy rows,)
        The column's own cells, as they were observed.
    """

    positions: Array
    observed: Array
    slopes: Array
    own_values: Array


@dataclass(frozen=True)
class ContinuousColumn(Column):
    """A column of numbers.

    Attributes
    ----------
    tilt : ContinuousTilt
        Of the noisy cells alone.
    scale : Scales
        Of this column alone.
    coupling : Coupling or None
        If its errors are correlated with other columns'. Its `tilt` then changes with their draws.
    """

    tilt: ContinuousTilt
    scale: Scales
    coupling: Coupling | None = None

    @property
    def is_censored(self) -> bool:
        """Whether some cells only say that the value was beyond a limit."""
        return any(isinstance(likelihood.channel, Limits) for likelihood in self.tilt.likelihoods)

    def condition_on(self, values: Array) -> None:
        """Subtract from the noisy cells the errors that the other cells' errors predict, in a (columns, rows) draw."""
        if self.coupling is not None:
            errors = self.coupling.observed - values[self.coupling.positions][:, self.noisy].T
            predicted_errors = np.sum(self.coupling.slopes * errors, axis=1)
            self.tilt.observed[:, 0] = self.coupling.own_values - predicted_errors

    def tilted_moments(self, means: Array, variances: Array) -> Array:
        """Give the log mass, mean and variance of Gaussians times the noisy cells' likelihoods.

        The arguments broadcast to (Gaussians, noisy rows), and the result is three arrays of that shape.
        """
        noise_variances = self.tilt.cell_variance[:, 0]
        total_variances = variances + noise_variances + TINY
        gaps = self.tilt.observed[:, 0] - means
        seen = self.tilt.seen[:, 0]
        gains = seen * variances / total_variances
        log_masses = -(gaps**2 / total_variances + np.log(2 * np.pi * total_variances)) / 2
        moments = np.stack(np.broadcast_arrays(log_masses, means + gains * gaps, (1 - gains) * variances))
        if not self.tilt.likelihoods:
            return moments

        cavities = np.stack(np.broadcast_arrays(means, variances, gaps)[:2])
        for number in range(len(gaps)):
            refined = self.tilt.tilted_moments(cavities[:, number, :, None], moments[1:, number, :, None])[:, :, 0]
            is_refined = ~np.isnan(refined[0])
            moments[0, number, self.tilt.is_approximated] = -1 / TINY  # What has no mass is impossible.
            moments[:, number, is_refined] = refined[:, is_refined]
        return moments


def columns_of(data: Observations, schema: Schema, start: Array) -> list[Column]:
    """Describe each of the data's columns. `start` is a draw of the clean rows, which shows their scales."""
    is_continuous = data.kinds.is_continuous
    is_seen = ~np.isnan(data.values)
    # Zeros are left out, since a pile of them would hide that the other values are lognormal.
    shows_scale = is_seen & (start != 0)
    scales = Scales.learnt(np.where(shows_scale, start, np.nan)[:, is_continuous])
    columns: list[Column] = []
    for position in range(len(data.kinds)):
        tilt = data.of_columns(np.arange(len(data.kinds)) == position).tilt()
        if is_continuous[position]:
            scale = scales.take([int(is_continuous[:position].sum())])
            seen_values = start[is_seen[:, position], position]
            if np.sum(seen_values < 0) > _MAX_NEGATIVE_SHARE * len(seen_values):
                scale = Scales.identity(1)
            columns.append(_continuous(tilt.continuous, scale))
            continue
        factor = tilt.binary if Kind.BINARY in tilt.factors else tilt.categorical
        weights = factor.weights[:, 0, : data.kinds.n_categories[position]]
        is_ordered = schema.ordered is not None and bool(schema.ordered[position])
        columns.append(_discrete(weights, is_ordered))
    if is_continuous.any() and data.tilt(slice(0, 1)).continuous.variance.ndim == 3:
        _couple(columns, data.tilt().continuous, np.flatnonzero(is_continuous))
    return columns


def _couple(columns: list[Column], tilt: ContinuousTilt, positions: Array) -> None:
    """Condition each continuous column's errors on the other columns' errors. It changes `columns` in place."""
    stds = np.sqrt(np.where(tilt.cell_variance > 0, tilt.cell_variance, 1))
    units = stds[:, :, None] * stds[:, None]
    precisions = np.linalg.inv(tilt.variance / units + _JITTER * np.eye(len(positions))) / units
    for place, position in enumerate(positions):
        column = columns[position]
        assert isinstance(column, ContinuousColumn)
        precision = precisions[column.noisy, place]
        slopes = -precision / precision[:, [place]]
        slopes[:, place] = 0
        if slopes.any():
            own_tilt = replace(column.tilt, variance=1 / precision[:, [place]])
            observed = tilt.observed[column.noisy]
            coupling = Coupling(positions, observed, slopes, observed[:, place])
            columns[position] = replace(column, tilt=own_tilt, coupling=coupling)


def _discrete(weights: Array, is_ordered: bool) -> DiscreteColumn:
    is_exact = np.count_nonzero(weights, axis=1) == 1
    is_missing = (weights == 1).all(axis=1)
    noisy = np.flatnonzero(~is_exact & ~is_missing)
    shares = weights / weights.sum(axis=1, keepdims=True)
    impurity = 1 - np.sum(shares**2, axis=1)
    lost_share = float(impurity.mean() / (1 - 1 / weights.shape[1]))
    log_weights = np.empty((weights.shape[1], len(noisy)), np.float32)
    column = DiscreteColumn(
        np.flatnonzero(is_exact), noisy, np.flatnonzero(is_missing), lost_share, log_weights, is_ordered
    )
    column.set_weights(weights)
    return column


def _continuous(tilt: ContinuousTilt, scale: Scales) -> ContinuousColumn:
    seen = tilt.seen[:, 0]
    is_exact = tilt.exact[:, 0] & ~tilt.is_approximated
    is_missing = ~seen & ~tilt.is_approximated
    noisy = np.flatnonzero(~is_exact & ~is_missing)
    lost_shares = np.ones(len(tilt))
    if seen.any():
        lost_shares[seen] = tilt.cell_variance[seen, 0] / (tilt.observed[seen, 0].var() + TINY)
    lost_share = float(lost_shares.clip(0, 1).mean())
    return ContinuousColumn(
        np.flatnonzero(is_exact), noisy, np.flatnonzero(is_missing), lost_share, tilt.take(noisy), scale
    )
