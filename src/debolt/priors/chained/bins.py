"""A continuous column's values in bins, so that its conditional distribution can have any shape."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from debolt.core.privacy import MIN_ROWS
from debolt.priors.chained.bases import Lines, Rank, off_scale, on_scale, piles_of
from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array

_MAX_BINS = 36  # Under a third of a percent of a Gaussian's variance then lies within them.
_ROWS_IN_END_BINS = 2  # Extreme values are far apart, so a bin of more would be wide.
_TAIL_ROWS = 8  # The extreme values that give the length of a tail. More would reach into the bulk of a short column.
_TAIL_STEPS = 0.75 * np.arange(1, 7)  # In such lengths. Beyond the last lies a hundredth of one row.
_MAX_BUMPS = 7  # They are then about a standard deviation apart, which is as fine as noisy cells can resolve.


@dataclass(frozen=True)
class Bins:
    """Runs of a column's sorted values. A few more bins continue each tail, since a missing value may be an extreme.

    Attributes
    ----------
    members : array
        The sorted values. Before and after them comes one extrapolated value for each bin of the tails.
    starts, sizes : arrays of shape (bins,)
        Each bin's run of `members`. Equal values are in one bin.
    counts : array of shape (bins,)
        How many values each bin stands for. The bins of a tail share one.
    statistics : array of shape (statistics, bins)
        Functions of the value, averaged over each bin.
    ranks : list of Rank
        Of the statistics.
    """

    members: Array
    starts: Array
    sizes: Array
    counts: Array
    statistics: Array
    ranks: list[Rank]

    @classmethod
    def of(cls, values: Array, scale: Scales, reach: float) -> Self:
        """Cut values into bins that would be of equal width if they were Gaussian. A pile has a bin of its own.

        `reach` is for the statistics, as for `Standardised`.
        """
        ordered = np.sort(values)
        lower_tail = -_tail(-ordered[::-1], scale)[::-1]
        upper_tail = _tail(ordered, scale)
        members = np.concatenate([lower_tail, ordered, upper_tail])

        lowest_z_score = ndtri(min(_ROWS_IN_END_BINS / len(values), 0.25))
        quantiles = ndtr(np.linspace(lowest_z_score, -lowest_z_score, _MAX_BINS - 1))
        cuts = ordered[(quantiles * len(values)).astype(int)]
        piles = piles_of(values)
        first_values = np.concatenate([lower_tail, ordered[:1], cuts, piles, upper_tail])
        after_piles = np.searchsorted(members, piles, side="right")
        starts = np.union1d(np.searchsorted(members, first_values), after_piles[after_piles < len(members)])
        sizes = np.diff(starts, append=len(members))

        tail_counts = np.exp(-_TAIL_STEPS) / np.exp(-_TAIL_STEPS).sum()
        counts = sizes.astype(np.float64)
        counts[: len(lower_tail)] = tail_counts[: len(lower_tail)][::-1]
        counts[len(counts) - len(upper_tail) :] = tail_counts[: len(upper_tail)]
        functions, ranks = _functions(Lines.of(values, scale, reach), members)
        bumps = _bumps(len(starts))
        statistics = np.vstack([np.add.reduceat(functions, starts, axis=1) / sizes, bumps])
        return cls(members, starts, sizes, counts, statistics, ranks + [Rank.BASELINE] * len(bumps))

    def rigid(self) -> Self:
        """Keep only a Gaussian's statistics: the value on its own scale, and its square, which is linked to nothing."""
        line = self.statistics[0]
        return replace(self, statistics=np.array([line, line**2 / 2]), ranks=[Rank.PRIMARY, Rank.BASELINE])

    @property
    def edges(self) -> Array:
        """The points halfway between each bin and the next."""
        firsts = self.starts[1:]
        return (self.members[firsts - 1] + self.members[firsts]) / 2

    def locate(self, values: Array) -> Array:
        """Give the bin that each value falls in."""
        return np.searchsorted(self.edges, values)

    def widths(self) -> Array:
        """Give the width of each bin, which is zero for one value that several rows have."""
        widths = np.diff(self.edges, prepend=self.members[0], append=self.members[-1])
        is_one_value = self.members[self.starts] == self.members[self.starts + self.sizes - 1]
        return np.where(is_one_value & (self.sizes >= MIN_ROWS), 0, widths)

    def kernels(self) -> tuple[Array, Array]:
        """Give the mean and variance of a Gaussian that stands for each bin, when its value is seen through noise."""
        means = np.add.reduceat(self.members, self.starts) / self.sizes
        variances = np.add.reduceat((self.members - means.repeat(self.sizes)) ** 2, self.starts) / self.sizes
        # A bin of few values is as wide as the distance to its nearer neighbour, so that the Gaussians leave no holes.
        gaps = np.diff(means, prepend=-np.inf, append=np.inf)
        return means, np.maximum(variances, np.minimum(gaps[:-1], gaps[1:]) ** 2 / 12)

    def draw(self, bins: Array, generator: np.random.Generator) -> Array:
        """Draw one of the members of each of these bins."""
        return self.members[self.starts[bins] + generator.integers(self.sizes[bins])]


def _tail(ordered: Array, scale: Scales) -> Array:
    """Continue sorted values upward by an exponential tail on their scale. There is none past a pile."""
    extremes = on_scale(ordered[-_TAIL_ROWS - 1 :], scale)
    if len(extremes) < 3 or extremes[-1] == extremes[-3]:
        return np.zeros(0)
    # In an exponential tail, the k-th gap from the end is its length over k (Rényi, 1953). The median resists outliers.
    length = np.median(np.diff(extremes) * np.arange(len(extremes) - 1, 0, -1)) / np.log(2)
    if not length > 0:
        return np.zeros(0)
    tail = np.unique(off_scale(extremes[-1] + length * _TAIL_STEPS, scale))
    return tail[tail > ordered[-1]]


def _functions(basis: Lines, members: Array) -> tuple[Array, list[Rank]]:
    """Give the value on each scale, its piles and its squares. Links to the first square let the variance change."""
    n_kept = len(basis.lines) + len(basis.piles)
    functions = basis(members)[:n_kept].astype(np.float64)
    squares = functions[: len(basis.lines)] ** 2 / 2
    # If another column follows this one's square, this one's conditional has its third and fourth powers.
    higher_powers = [squares[0] * functions[0], squares[0] ** 2]
    ranks = basis.ranks[:n_kept] + [Rank.SECONDARY] + [Rank.BASELINE] * (len(squares) - 1 + len(higher_powers))
    return np.vstack([functions, squares, higher_powers]), ranks


def _bumps(n_bins: int) -> Array:
    """Give smooth bumps along the bins, as (bumps, bins)."""
    n_bumps = min(_MAX_BUMPS, n_bins)
    places = np.linspace(0, n_bumps - 1, n_bins)
    return np.exp(-((places - np.arange(n_bumps)[:, None]) ** 2))
