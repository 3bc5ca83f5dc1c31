"""Censored values: cells of which it is only known that the measurement lay beyond an upper or a lower limit."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from debolt.core.channel import Channel, Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.schema import Label
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError

# In standard deviations. The ends of an interval are kept finite, apart and in order, so that its mass isn't zero.
_MIN_UPPER_END = -1e4
_MIN_LOWER_END = -1e5
_MIN_INTERVAL = 1e-6
_MIN_VARIANCE_RATIO = 1e-6  # to the cavity's variance. Far in a tail, rounding could make it negative.


class Limits(Channel):
    """A noise under which some cells are censored, as in a Tobit model. Such a cell's observed value is its limit.

    Parameters
    ----------
    noise : Channel
        On the other cells, and on the measurements that were compared with a limit. There it is taken to be Gaussian.
    sides : array of shape (rows, columns)
        −1 where the measurement was below the cell's number, 1 where it was above, and otherwise 0.
    positive : array of shape (columns,)
        True for columns whose numbers are all positive. With no noise, what is below a limit there is still above zero.
    """

    kinds = (Kind.CONTINUOUS,)

    def __init__(self, noise: Channel, sides: Array, positive: Array) -> None:
        self.noise = noise
        self.sides = sides
        self.positive = positive

    @property
    def is_approximated(self) -> bool:
        """True, since a limit's likelihood isn't Gaussian."""
        return True

    @property
    def ndim(self) -> int:
        """2, since it has values for each row."""
        return 2

    @property
    def reusable(self) -> Channel:
        """The noise, without the limits."""
        return self.noise

    def map_parameters(self, change: Callable[[Array], object]) -> Self:
        """Change the parameters of the noise inside it."""
        return type(self)(self.noise.map_parameters(change), self.sides, self.positive)

    def of_rows(self, rows: Index) -> Self:
        """Give the channel of these rows of its data."""
        return type(self)(self.noise.of_rows(rows), self.sides[rows], self.positive)

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        """Give the channel of these columns of its data, in this order."""
        return type(self)(self.noise.of_columns(columns, n_columns), self.sides[:, columns], self.positive[columns])

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        """Refuse, since only a continuous column can have limits."""
        raise InputError("a limit such as <0.3 needs a continuous column, and the model has this one as a few levels")

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Check the noise."""
        self.noise.check(observed, kinds)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Give the noise's tilt, with the true likelihood attached to each limit.

        The Gaussian treats a limit as a measurement or, if that would be exact and so have no cavity, as missing.
        """
        tilt = self.noise.tilt(observed, kinds)
        is_limit = self.sides != 0
        factor = tilt.continuous.without(is_limit & tilt.continuous.exact)
        limits_and_variances = np.stack([observed, tilt.continuous.cell_variance], axis=2)
        return tilt.replaced(factor.with_likelihood(self, limits_and_variances, is_limit))

    def tilted_moments(self, observed: Array, cavity: Array, guess: Array) -> Array:
        """Give the log mass, mean and variance of each limit's likelihood times its cavity, in closed form.

        `observed` is (rows, columns, 2): each cell's limit, and the variance of its noise.
        """
        cavity_mean, cavity_variance = cavity
        limit, noise_variance = np.moveaxis(observed, 2, 0)
        measurement_std = np.sqrt(cavity_variance + noise_variance)

        # Standardised, and mirrored for a lower limit, the measurement lay between `lower` and `upper`.
        upper = (self.sides * (cavity_mean - limit) / measurement_std).clip(_MIN_UPPER_END)
        stops_at_zero = self.positive & (self.sides < 0) & (noise_variance == 0)
        width = np.where(stops_at_zero, limit / measurement_std, np.inf)
        lower = np.minimum(upper - width, upper - _MIN_INTERVAL).clip(_MIN_LOWER_END)
        log_mass, mean_drop, variance_drop = _truncated_normal(lower, upper)

        mean = cavity_mean + self.sides * cavity_variance / measurement_std * mean_drop
        variance_ratio = (1 - cavity_variance / measurement_std**2 * variance_drop).clip(_MIN_VARIANCE_RATIO, 1)
        return np.array([log_mass, mean, cavity_variance * variance_ratio])

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Give the noise's losses in the columns with no limits. In the others, the noise picked what was measured."""
        has_limits = self.sides.any(axis=0)
        return self.noise.losses(np.where(has_limits, np.nan, observed), kinds, posterior)

    def unbiased(self, observed: Array) -> Array:
        """Refuse, since nothing says how far beyond its limit a value lay."""
        raise InputError("a column with limits such as <0.3 has no mean without a model: use `debolt sample`")

    def describe(self) -> str:
        """Describe the noise, and count the limits."""
        return f"{self.noise.describe()}, with {np.count_nonzero(self.sides):,} limits"


def _truncated_normal(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Give a standard normal's log mass on an interval, and how far its mean and variance fall when cut to that."""
    # The mass is a difference of two tails. They are taken on the interval's side of zero, where they don't cancel.
    is_above_zero = lower > 0
    log_larger_tail = log_ndtr(np.where(is_above_zero, -lower, upper))
    log_smaller_tail = log_ndtr(np.where(is_above_zero, -upper, lower))
    log_mass = log_larger_tail + np.log(-np.expm1(log_smaller_tail - log_larger_tail))

    upper_density = np.exp(-(upper**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    lower_density = np.exp(-(lower**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    mean_drop = upper_density - lower_density
    variance_drop = upper * upper_density - lower * lower_density + mean_drop**2
    return log_mass, mean_drop, variance_drop
