"""Every column as a choice among a few outcomes: its categories, or narrow Gaussians that cover its values."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from debolt.channels.density import Density
from debolt.core.cell_likelihood import CellLikelihood
from debolt.core.factors import IMPOSSIBLE, ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.privacy import MIN_ROWS
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import TINY, Array

_TAIL_STEPS = np.array([1.0, 3, 9])  # Of the kernels past each end, in standard deviations of the last one inside.
_TAIL_COUNTS = np.array([0.5, 0.1, 0.02])  # In rows. Together they are under the one row that would have shown them.
_TAIL_STRETCH = 1.4  # of the normal scores of the cuts. Even quantiles would leave the tails' kernels very wide.
_OVERLAP = 2.0  # A kernel has this many times its own values' variance, so that neighbours sum to a smooth density.
_PILE_WIDTH = 0.25  # of the gap to the nearest other value. It is what a value that nobody has is scored by.


class Weighed(NamedTuple):
    """Each kernel times a cell's likelihood. All are (rows, continuous cells, outcomes)."""

    log_mass: Array
    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes of each column. An image's pixels share those of their channel.

    Attributes
    ----------
    shares : array of shape (columns, outcomes)
        About how often each occurs. It is zero past a column's last outcome.
    means, variances : arrays of shape (continuous columns, outcomes)
        Of the kernels, in rising order.
    is_pile : array of shape (continuous columns, outcomes)
        Whether a kernel stands for one value that many rows have, which is then what is drawn from it.
    """

    shares: Array
    means: Array
    variances: Array
    is_pile: Array

    @classmethod
    def of(cls, tilt: Tilt, kinds: ColumnKinds, n_columns: int, max_kernels: int, noise: Array | None) -> Self:
        """Estimate them from some rows, whose cells repeat the first `n_columns`. `noise` is a draw of the tilt's."""
        column_kinds = kinds[:n_columns]
        kernels = []
        if noise is not None:
            # Noise is added again, since a pile of noisy values, such as of zero counts, is no pile of clean ones.
            values = np.where(tilt.continuous.seen, tilt.continuous.observed + noise, np.nan)
            by_column = values.reshape(-1, column_kinds.is_continuous.sum()).T
            kernels = [_kernels(np.sort(column[~np.isnan(column)]), max_kernels) for column in by_column]
        n_outcomes = max([kinds.max_categories, *(table.shape[1] for table in kernels)])
        tables = np.zeros((4, len(kernels), n_outcomes))
        for position, table in enumerate(kernels):
            tables[:3, position] = table[:3, -1:]  # Spare outcomes repeat the last kernel, with a count of zero.
            tables[:, position, : table.shape[1]] = table
        means, variances, is_pile, kernel_counts = tables

        counts = np.zeros((n_columns, n_outcomes))
        counts[column_kinds.is_continuous] = kernel_counts
        for kind in kinds.present - {Kind.CONTINUOUS}:
            columns = column_kinds.columns(kind)
            weights = tilt.factors[kind].weights
            weights = weights.reshape(-1, len(columns), weights.shape[2])
            counts[columns, : weights.shape[2]] = np.sum(weights / weights.sum(axis=2, keepdims=True), axis=0)
        counts += np.arange(n_outcomes) < column_kinds.n_categories[:, None]  # Each category gets a pseudo-count.
        return cls(counts / counts.sum(axis=1, keepdims=True), means, variances, is_pile.astype(bool))

    def log_weights(self, tilt: Tilt, kinds: ColumnKinds, weighed: Weighed | None = None) -> Array:
        """Give each outcome's log-likelihood, as (rows, cells, outcomes). Without `weighed` it may be rough."""
        log_weights = np.full((len(tilt), len(kinds), self.shares.shape[1]), -IMPOSSIBLE, np.float32)
        for kind, cells in kinds.groups.items():
            if kind is not Kind.CONTINUOUS:
                weights = tilt.factors[kind].weights
                log_weights[:, cells, : weights.shape[2]] = np.log(np.maximum(weights, TINY))
            elif weighed is None:
                log_weights[:, cells] = self._rough_log_mass(tilt.continuous)
            else:
                log_weights[:, cells] = weighed.log_mass
        return log_weights

    def weighed(self, tilt: Tilt) -> Weighed | None:
        """Multiply each kernel by its cell's likelihood, if there are continuous cells."""
        if Kind.CONTINUOUS not in tilt.factors:
            return None
        cells = tilt.continuous
        means, variances = self._kernels_of(cells)
        moments = np.array(_by_gaussian(cells, means, variances))
        if cells.likelihoods:
            for outcome in range(means.shape[1]):
                kernel = np.array([means[:, outcome], variances[:, outcome]])
                cavity = np.broadcast_to(kernel[:, None], (2, *cells.seen.shape))
                exact = cells.tilted_moments(cavity, moments[1:, ..., outcome])
                is_possible = np.isfinite(exact).all(axis=0)
                moments[..., outcome] = np.where(is_possible, exact, moments[..., outcome])
                moments[0, exact[0] == -np.inf, outcome] = -IMPOSSIBLE
        log_mass, mean, variance = moments
        is_pile = np.tile(self.is_pile, (len(means) // len(self.means), 1))
        variance *= ~is_pile
        return Weighed(log_mass, mean, variance)

    def moments(self, probabilities: Array, kinds: ColumnKinds, weighed: Weighed | None) -> Moments:
        """Give the moments of cells whose outcomes have these (rows, cells, outcomes) posterior probabilities."""
        probabilities = probabilities / probabilities.sum(axis=2, keepdims=True, dtype=np.float64)
        parts: dict[Kind, Moments] = {}
        for kind, cells in kinds.groups.items():
            shares = probabilities[:, cells]
            if kind is Kind.BINARY:
                parts[kind] = Moments.of_binary(shares[..., 1], with_variance=True)
            elif kind is Kind.CATEGORICAL:
                parts[kind] = Moments.of_categories(shares[..., : kinds.max_categories])
            elif weighed is not None:
                # Sums are taken about one kernel's mean, so that an exact cell comes back to the last digit.
                first = weighed.mean[..., :1]
                mean = first + np.sum(shares * (weighed.mean - first), axis=2, keepdims=True)
                variance = np.sum(shares * (weighed.variance + np.square(weighed.mean - mean)), axis=2)
                parts[kind] = Moments(mean[..., 0], variance)
        return Moments.interleaved(parts, kinds)

    def values(
        self, picks: Array, kinds: ColumnKinds, weighed: Weighed | None, generator: np.random.Generator
    ) -> Array:
        """Turn (rows, cells) outcomes into codes, and into draws from their kernels."""
        if weighed is None:
            return picks
        kernels = picks[:, kinds.is_continuous, None]
        mean = np.take_along_axis(weighed.mean, kernels, axis=2)[..., 0]
        variance = np.take_along_axis(weighed.variance, kernels, axis=2)[..., 0]
        values = picks.astype(np.float64)
        values[:, kinds.is_continuous] = generator.normal(mean, np.sqrt(variance))
        return values

    def _kernels_of(self, cells: ContinuousTilt) -> tuple[Array, Array]:
        """Give the means and variances of each cell's kernels, as (cells, outcomes)."""
        repeats = (cells.seen.shape[1] // len(self.means), 1)
        return np.tile(self.means, repeats), np.tile(self.variances, repeats)

    def _rough_log_mass(self, cells: ContinuousTilt) -> Array:
        """Give `Weighed.log_mass` quickly, with one point of a likelihood in place of quadrature."""
        means, variances = self._kernels_of(cells)
        if not cells.likelihoods:
            return _gaussian_log_mass(cells, means, variances)
        if not all(isinstance(likelihood.channel, Density) for likelihood in cells.likelihoods):
            weighed = self.weighed(Tilt.of(cells, np.zeros(len(cells))))
            assert weighed is not None
            return weighed.log_mass
        log_mass, points, _ = _by_gaussian(cells, means, variances)
        for likelihood in cells.likelihoods:
            log_mass[:, likelihood.columns] += _log_ratio(likelihood, cells, points[:, likelihood.columns])
        return log_mass


def _gaussian_log_mass(cells: ContinuousTilt, means: Array, variances: Array) -> Array:
    noise = cells.variance if cells.variance.ndim == 1 else cells.cell_variance
    total = variances + noise[..., None]
    log_mass = np.square((cells.observed[..., None] - means) / np.sqrt(2 * total))
    log_mass += np.log(2 * np.pi * total) / 2
    log_mass *= -cells.seen[..., None].view(np.int8)  # One pass sets the sign, and zeroes the missing cells.
    return log_mass


def _by_gaussian(cells: ContinuousTilt, means: Array, variances: Array) -> Weighed:
    """Multiply each kernel by its cell's Gaussian likelihood, in closed form."""
    noise = cells.cell_variance[..., None]
    observed = cells.observed[..., None]
    seen = cells.seen[..., None]
    kernel_weight = noise / (noise + variances)
    mean = np.where(seen, observed + kernel_weight * (means - observed), means)
    variance = np.where(seen, kernel_weight * variances, variances)
    return Weighed(_gaussian_log_mass(cells, means, variances), mean, variance)


def _log_ratio(likelihood: CellLikelihood, cells: ContinuousTilt, points: Array) -> Array:
    """Give the log of a true likelihood over its Gaussian stand-in, at (rows, its columns, outcomes) clean values."""
    assert isinstance(likelihood.channel, Density)
    clean = np.moveaxis(points, 2, 0)
    variance = cells.cell_variance[:, likelihood.columns]
    with np.errstate(all="ignore"):
        squares = np.square(cells.observed[:, likelihood.columns] - clean) / variance
        log_ratio = likelihood.channel.log_likelihood(likelihood.observed, clean)
        log_ratio = log_ratio + (squares + np.log(2 * np.pi * variance)) / 2
    return np.moveaxis(np.where(likelihood.cells, np.fmax(log_ratio, -IMPOSSIBLE), 0), 0, 2)


def _kernels(ordered: Array, max_kernels: int) -> Array:
    """Cover sorted values by kernels. It gives their means, variances, whether each is a pile, and their counts."""
    if not len(ordered):
        ordered = np.zeros(1)
    starts = _run_starts(ordered, max_kernels - 2 * len(_TAIL_STEPS))
    counts = np.diff(starts, append=len(ordered))
    is_pile = ordered[starts] == ordered[starts + counts - 1]
    means = np.where(is_pile, ordered[starts], np.add.reduceat(ordered, starts) / counts)
    variances = _OVERLAP * np.add.reduceat(np.square(ordered - means.repeat(counts)), starts) / counts

    std = ordered.std() or 1e-6 * max(abs(ordered[0]), 1)
    gaps = np.diff(means, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(np.minimum(gaps[:-1], gaps[1:]), std)
    variances = np.maximum(variances, np.square(_PILE_WIDTH * nearest))

    first_width, last_width = np.maximum(np.sqrt(variances[[0, -1]]), _PILE_WIDTH * std)
    lower_tail = _tail(means[0], -first_width)[:, ::-1]
    upper_tail = _tail(means[-1], last_width)
    return np.hstack([lower_tail, np.array([means, variances, is_pile, counts]), upper_tail])


def _run_starts(ordered: Array, max_runs: int) -> Array:
    """Cut sorted values into runs of `MIN_ROWS` or more. Equal values stay together, and a pile is a run alone."""
    n_cuts = min(max_runs, len(ordered) // (2 * MIN_ROWS)) - 1
    quantiles = ndtr(_TAIL_STRETCH * ndtri(np.arange(1, n_cuts + 1) / (n_cuts + 1)))
    cuts = ordered[(quantiles * (len(ordered) - 1)).astype(int)]
    firsts = np.searchsorted(ordered, cuts)
    ends = np.searchsorted(ordered, cuts, side="right")
    # A value under two cuts has given up a run, which now goes to ending it.
    is_repeated = np.diff(cuts, prepend=-np.inf) == 0
    starts = [0]
    for start in np.union1d(firsts, ends[is_repeated]).tolist():
        if start - starts[-1] >= MIN_ROWS and len(ordered) - start >= MIN_ROWS:
            starts.append(start)
    return np.array(starts)


def _tail(end: float, step: float) -> Array:
    """Give the kernels that go on past an end, in the form that `_kernels` gives."""
    offsets = step * _TAIL_STEPS
    return np.array([end + 2 * offsets, np.square(offsets), np.zeros(len(offsets)), _TAIL_COUNTS])
