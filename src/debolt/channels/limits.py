"""Upper and lower limits: cells of which it is only known that what was observed lay beyond a value."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from debolt.core.channel import Channel, Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Label
from debolt.core.tilt import Moments, Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError


class Limits(Channel):
    """noise: on the other cells, and on what was compared with a limit, where it is taken to be Gaussian.

    sides: (rows, columns), −1 where the value was below the cell's number, 1 where it was above, and otherwise 0.
    positive: (columns,), whose numbers all are. With no noise, what is below a limit is then still above zero.
    """

    kinds = (Kind.CONTINUOUS,)

    def __init__(self, noise: Channel, sides: Array, positive: Array) -> None:
        self.noise = noise
        self.sides = sides
        self.positive = positive

    @property
    def is_approximated(self) -> bool:
        return True

    @property
    def ndim(self) -> int:
        return 2

    @property
    def reusable(self) -> Channel:
        return self.noise

    def map_parameters(self, change: Callable[[Array], object]) -> Self:
        """Change those of the noise inside it."""
        return type(self)(self.noise.map_parameters(change), self.sides, self.positive)

    def of_rows(self, rows: Index) -> Self:
        return type(self)(self.noise.of_rows(rows), self.sides[rows], self.positive)

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        return type(self)(self.noise.of_columns(columns, n_columns), self.sides[:, columns], self.positive[columns])

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        raise InputError("a limit such as <0.3 needs a column of reals, and the model has this one as a few levels")

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        self.noise.check(observed, kinds)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """A limit starts as a measurement or, if that would be exact and have no cavity, as a blank."""
        tilt, limits = self.noise.tilt(observed, kinds), self.sides != 0
        factor = tilt.continuous.without(limits & tilt.continuous.exact)
        return tilt.replaced(
            factor.with_likelihood(self, np.stack([observed, tilt.continuous.cell_variance], axis=2), limits)
        )

    def tilted_moments(self, cells: Array, cavity: Array, guess: Array) -> Array:
        """As `ContinuousTilt`'s, from each cell's limit and the variance of its noise."""
        (mean, variance), (observed, noise) = cavity, np.moveaxis(cells, 2, 0)
        spread = np.sqrt(variance + noise)
        depth = (self.sides * (mean - observed) / spread).clip(-1e4)
        is_interval = self.positive & (self.sides < 0) & (noise == 0)
        far = np.minimum(depth - np.where(is_interval, observed / spread, np.inf), depth - 1e-6).clip(-1e5)
        # The interval's mass is taken from whichever tail it lies in, where it doesn't cancel.
        larger, smaller = (log_ndtr(np.where(far > 0, -own, other)) for own, other in ((far, depth), (depth, far)))
        log_mass = larger + np.log(-np.expm1(smaller - larger))
        near_end, far_end = (np.exp(-(own**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for own in (depth, far))
        hazard = near_end - far_end
        kept = (1 - variance / spread**2 * (depth * near_end - far * far_end + hazard**2)).clip(1e-6, 1)
        return np.array([log_mass, mean + self.sides * variance / spread * hazard, variance * kept])

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """The other cells of a column with limits were picked by their noise, so they give no fair estimate."""
        return self.noise.losses(np.where(self.sides.any(axis=0), np.nan, observed), kinds, posterior)

    def unbiased(self, observed: Array) -> Array:
        raise InputError("a column with limits such as <0.3 has no mean without a model: use `debolt sample`")

    def describe(self) -> str:
        return f"{self.noise.describe()}, with {np.count_nonzero(self.sides):,} limits"
