"""Finding a code under which a prior has less to learn."""

from collections.abc import Iterator

import numpy as np
from scipy.special import xlogy

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.observations import Observations
from debolt.priors.codes.levels import Levels
from debolt.priors.codes.one_hot import OneHot
from debolt.priors.mixture.initialisation import some_rows
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_MAX_REPEATS = 10**6  # of rows that come with counts. Listing more only takes memory.

_MAX_BITS = 4096  # Every pair is compared, so the cost grows as the square.
_MAX_GROUPED_CELLS = 5e7  # It bounds the memory that the comparison takes.
_STRONG_EVIDENCE = 20.0  # nats, beyond those that picking a pair of columns takes. A false group is a hard constraint.
_MIN_COVERED = 0.4  # of the rows. Rare bits, such as pixels on opposite edges, avoid each other for many reasons.
_MIN_COVERED_APART = 0.75  # by bits that aren't side by side. A digit's top and bottom pixels cover half.

_MAX_HISTOGRAM_CELLS = 4e5  # They give each bin thousands.
_BINS = 200  # Each is then a small part of the noise's standard deviation.
_MAX_NOISE_RATIO = 4  # of variances. One spacing has to suit every cell.
_SPACING = 1.3  # of the noise's standard deviations. Levels this close can hardly be told from a continuum.
_NOISE_REACH = 5  # standard deviations, about as much as noise adds to the range of the values
_MAX_GAPS = 8  # between levels. Each slows the sampler.
_LEVEL_COST = 1e-3  # The nats a cell that one more level must gain, for the same reason.
_LEVEL_WIDTH = 20  # The noise's standard deviation is this many of a level's, so that a level is all but a point.
_EM_STEPS = 60  # for the levels' shares, which only have to rank the spacings


def exclusive_bits(data: Observations, stream: Stream) -> OneHot | None:
    """Find groups of exact bits that are never on together, where chance can't explain that."""
    if data.channel.is_noise or data.code is not None:
        return None
    if not data.kinds.is_binary.all() or not 2 < data.shape[1] <= _MAX_BITS:
        return None
    sample = some_rows(data.repeated(_MAX_REPEATS, stream), _MAX_GROUPED_CELLS, stream)
    rows = sample.loaded().values.astype(np.float32)
    holds_probabilities = (rows % 1 > 0).any()
    if holds_probabilities:
        return None
    search = _GroupSearch(rows)
    # Bits of different groups may exclude each other too. Those that were written side by side belong together.
    search.take_adjacent_groups()
    search.take_scattered_groups()
    return search.code()


class _GroupSearch:
    """A greedy search for one-hot groups in rows of bits, in which NaN is a missing value."""

    def __init__(self, rows: Array) -> None:
        self._rows = rows
        self._seen = (~np.isnan(rows)).astype(np.float32)
        ones = np.nan_to_num(rows)
        self._shares = (ones.sum(axis=0) / self._seen.sum(axis=0).clip(1)).astype(np.float64)
        self._excludes = ones.T @ ones == 0
        self._min_evidence = _STRONG_EVIDENCE + 2 * np.log(rows.shape[1])
        self._is_free = self._shares < 1
        self._groups: list[list[int]] = []

    def take_adjacent_groups(self) -> None:
        """Take runs of neighbouring bits that exclude one another."""
        start = 0
        while start < len(self._shares):
            run = self._run_from(start)
            if self._is_exhaustive(run) or len(run) > 2:
                self._take_if_evident(run, _MIN_COVERED)
            if self._is_free[start] or self._shares[start] == 1:
                start += 1
            else:
                start = run[-1] + 1

    def take_scattered_groups(self) -> None:
        """Grow a group around each bit that is still free, the commonest bits first."""
        commonest_first = np.argsort(-self._shares, kind="stable")
        for first in commonest_first.tolist():
            if not self._is_free[first]:
                continue
            group = [first]
            is_candidate = self._excludes[first] & self._is_free
            for bit in commonest_first[is_candidate[commonest_first]].tolist():
                if self._excludes[bit, group].all() and self._evidence_to_join(bit, group) > self._min_evidence:
                    group.append(bit)
            self._take_if_evident(group, _MIN_COVERED_APART)

    def code(self) -> OneHot | None:
        """Give the code of the groups that were taken, if there are any."""
        if not self._groups:
            return None
        # Groups with two categories come first, as the code needs.
        groups = sorted(self._groups, key=lambda group: self._n_categories(group) > 2)
        group_of_bit = np.full(len(self._shares), -1)
        for number, group in enumerate(groups):
            group_of_bit[group] = number
        optional = np.array([not self._is_exhaustive(group) for group in groups], np.uint8)
        leak = 1 / (len(self._rows) + 2) / len(groups)  # Laplace's rule of succession, for what no row has done.
        return OneHot(group_of_bit, optional, np.array([leak]))

    def _run_from(self, start: int) -> list[int]:
        run = [start]
        for bit in range(start + 1, len(self._shares)):
            if not self._excludes[bit, run].all():
                break
            run.append(bit)
        return run

    def _take_if_evident(self, group: list[int], min_covered: float) -> None:
        if not 1 < len(group) < MAX_CATEGORIES:
            return
        if self._shares[group].sum() > min_covered and self._evidence(group) > self._min_evidence:
            self._groups.append(group)
            self._is_free[group] = False

    def _is_exhaustive(self, group: list[int]) -> bool:
        """Tell whether no row is known to have all these bits off."""
        return bool((self._rows[:, group].sum(axis=1) != 0).all())

    def _n_categories(self, group: list[int]) -> int:
        if self._is_exhaustive(group):
            return len(group)
        return len(group) + 1

    def _evidence(self, group: list[int]) -> float:
        """Give the log-likelihood that one categorical column gains over independent bits."""
        shares = self._shares[group]
        all_off = max(1 - shares.sum(), 0)
        n_complete_rows = self._seen[:, group].min(axis=1).sum()
        return float(n_complete_rows * (xlogy(all_off, all_off) - xlogy(1 - shares, 1 - shares).sum()))

    def _evidence_to_join(self, bit: int, group: list[int]) -> float:
        """Give the surprise that an independent bit never met the group. A rare bit can't lean on the others'."""
        covered = min(self._shares[group].sum(), 0.999)
        return len(self._rows) * self._shares[bit] * -np.log1p(-covered)


def levels(data: Observations, stream: Stream) -> Levels | None:
    """Find evenly spaced levels that all the columns share, if the noise is wide enough for a few to do."""
    if data.kinds.is_discrete.any() or data.channel.is_approximated:
        return None
    tilt = some_rows(data.repeated(_MAX_REPEATS, stream), _MAX_HISTOGRAM_CELLS, stream).tilt().continuous
    values = tilt.observed[tilt.seen]
    noise = tilt.cell_variance[tilt.seen]
    is_correlated = tilt.variance.ndim == 3
    if is_correlated or not len(noise) or not 0 < noise.max() < _MAX_NOISE_RATIO * noise.min():
        return None
    noise_std = np.sqrt(noise.mean())
    low, high = np.quantile(values, [0.001, 0.999])
    if high - low > _SPACING * _MAX_GAPS * noise_std + _NOISE_REACH * noise_std:
        return None

    counts, edges = np.histogram(values, _BINS, (low - noise_std, high + noise_std))
    centres = (edges[1:] + edges[:-1]) / 2
    best = max(_grids(low, high, noise_std), key=lambda grid: _grid_score(grid, centres, counts, noise_std))
    means = np.tile(best, (data.shape[1], 1))
    return Levels(means, np.full(means.shape, (noise_std / _LEVEL_WIDTH) ** 2))


def _grids(low: float, high: float, noise_std: float) -> Iterator[Array]:
    """Yield evenly spaced levels whose ends lie up to about three standard deviations inside the noisy range."""
    margins = noise_std * np.arange(0, 3.3, 0.1)
    for lower_margin in margins:
        for upper_margin in margins[::2]:
            first = low + lower_margin
            last = max(high - upper_margin, first + noise_std)
            n_gaps = np.clip(np.ceil((last - first) / (_SPACING * noise_std)), 2, _MAX_GAPS)
            yield np.linspace(first, last, int(n_gaps) + 1)


def _grid_score(grid: Array, centres: Array, counts: Array, noise_std: float) -> float:
    """Give a histogram's mean log-likelihood under noisy levels whose shares are fitted by EM, less their cost."""
    densities = np.exp(-np.square((centres[:, None] - grid) / noise_std) / 2) + 1e-30
    shares = np.full(len(grid), 1 / len(grid))
    for _ in range(_EM_STEPS):
        shares *= (counts / (densities @ shares)) @ densities / counts.sum()
    return float(counts @ np.log(densities @ shares) / counts.sum() - _LEVEL_COST * len(grid))
