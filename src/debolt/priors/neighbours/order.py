"""Rows in order of time within their groups, and the observed cells on either side of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from debolt.runtime.arrays import Array

_MOSTLY = 0.8  # The share of steps that must be regular, for a file's own order to stand in for a missing key.
_MANY_GROUPS = 10  # With more, no few coefficients can stand for their totals.
_SMALL_GROUP = 8  # A leaf of a tree holds several such groups.
_MAX_REACH = 3  # A slope is carried on for at most this many times the span that it was measured over.


@dataclass(frozen=True, eq=False)
class RowOrder:
    """A table's rows, group by group. A row whose time or group is unknown is a group of its own.

    Attributes
    ----------
    rows : array of shape (rows,)
        The row at each position.
    times : array of shape (rows,)
        Of each row, in units of the usual step.
    starts, stops : arrays of shape (rows,)
        The positions at which each position's group begins, and after which it ends.
    """

    rows: Array
    times: Array
    starts: Array
    stops: Array

    @classmethod
    def of(cls, n_rows: int, times: Array | None, groups: Array | None) -> Self:
        """Put rows in order. With no times they keep their own, and with no groups they are all one."""
        groups = np.zeros(n_rows, int) if groups is None else _imputed_groups(groups)
        times = np.arange(n_rows, dtype=np.float64) if times is None else _imputed_times(times, groups)
        is_unknown = (groups < 0) | ~np.isfinite(times)
        groups = np.where(is_unknown, -1 - np.arange(n_rows), groups)
        times = np.where(is_unknown, 0, times)
        rows = np.lexsort((times, groups))
        ordered_groups = groups[rows]
        steps = np.diff(times[rows])[np.diff(ordered_groups) == 0]
        usual_step = np.median(steps[steps > 0]) if steps.any() else 1.0
        starts = np.searchsorted(ordered_groups, ordered_groups, "left")
        stops = np.searchsorted(ordered_groups, ordered_groups, "right")
        return cls(rows, times / usual_step, starts, stops)

    def surroundings(self, is_observed: Array, generator: np.random.Generator | None = None) -> "Surroundings":
        """Find the observed cells of one column around each row, without its own.

        With a generator, each observed cell is put in a gap like that of a missing one. Interpolation would otherwise
        look more accurate in training than it is.
        """
        is_observed = is_observed[self.rows]
        positions = np.arange(len(self.rows))
        n_before = np.append(0, is_observed.cumsum())
        gap_starts = positions.copy()
        gap_stops = positions + 1
        missing = np.flatnonzero(~is_observed & (self.stops - self.starts > 1))
        if generator is not None and len(missing):
            donors = generator.choice(missing, is_observed.sum())
            observed = np.concatenate([[-1], positions[is_observed], [len(positions)]])
            before = observed[n_before[donors]]
            after = observed[n_before[donors] + 1]
            # A gap that runs to its group's end, as dropping out does, is given that end here too.
            gap_starts[is_observed] -= np.where(before < self.starts[donors], len(positions), donors - before - 1)
            gap_stops[is_observed] += np.where(after >= self.stops[donors], len(positions), after - donors - 1)
        bounds = [self.starts, np.maximum(gap_starts, self.starts), np.minimum(gap_stops, self.stops), self.stops]
        by_row = np.empty((4, len(positions)), int)
        by_row[:, self.rows] = n_before[np.array(bounds)]
        return Surroundings(self.rows[is_observed], self.times, *by_row)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """For each row, the observed cells that come before it in its group, and those that come after.

    Its methods take a signal of shape (rows, k), and read it only in those cells.

    Attributes
    ----------
    sources : array
        The observed rows, in order.
    times : array of shape (rows,)
    first, before, after, last : arrays of shape (rows,)
        A row has `sources[first:before]` behind it, and `sources[after:last]` ahead.
    """

    sources: Array
    times: Array
    first: Array
    before: Array
    after: Array
    last: Array

    @cached_property
    def has_side(self) -> Array:
        """Whether each row has a cell behind it, and one ahead, as (2, rows)."""
        return np.array([self.before > self.first, self.last > self.after])

    @property
    def has_any(self) -> Array:
        """Whether each row has a neighbour at all."""
        return self.has_side[0] | self.has_side[1]

    @cached_property
    def nearest(self) -> Array:
        """The rows of those two cells, as (2, rows). Where one is lacking the other stands in."""
        return self._sources_at(0)

    @cached_property
    def distances(self) -> Array:
        """How far off those are, as (2, rows)."""
        return np.abs(self.times[self.nearest] - self.times)

    def interpolated(self, signal: Array) -> Array:
        """Interpolate linearly in time. Past a group's end, give the nearest value."""
        behind, ahead = signal[self.nearest]
        return behind + self._share_ahead[:, None] * (ahead - behind)

    def bend(self, signal: Array) -> Array:
        """Give what the slopes beside the gap add to the nearest values, if they carry on for a few steps."""
        further = self._sources_at(1)
        spans = np.abs(self.times[further] - self.times[self.nearest])
        reach = np.divide(self.distances, spans, out=np.zeros_like(spans), where=spans > 0).clip(max=_MAX_REACH)
        behind, ahead = (signal[self.nearest] - signal[further]) * reach[:, :, None]
        return behind + self._share_ahead[:, None] * (ahead - behind)

    def window(self, signal: Array, size: int) -> tuple[Array, Array]:
        """Sum the signal over up to this many cells on each side, and give their number too."""
        start, stop = self._window(size)
        return self._sums(signal[self.sources], start, self.before, self.after, stop)

    def mean(self, signal: Array, size: int) -> Array:
        """Average it over those cells."""
        sums, counts = self.window(signal, size)
        return sums / counts.clip(1)[:, None]

    def roughness(self, signal: Array, size: int) -> Array:
        """Give the mean squared step between those cells, or NaN if neither side has two."""
        steps = np.square(np.diff(signal[self.sources], axis=0, append=0))
        start, stop = self._window(size)
        last_behind = np.maximum(self.before - 1, start)
        last_ahead = np.maximum(stop - 1, self.after)
        sums, counts = self._sums(steps, start, last_behind, self.after, last_ahead)
        return np.where(counts[:, None] > 0, sums.clip(0) / counts.clip(1)[:, None], np.nan)

    @cached_property
    def _share_ahead(self) -> Array:
        behind, ahead = self.distances
        return np.divide(behind, behind + ahead, out=np.full(len(behind), 0.5), where=behind + ahead > 0)

    def _window(self, size: int) -> tuple[Array, Array]:
        sizes = np.minimum(size, self._max_sizes)
        return np.maximum(self.before - sizes, self.first), np.minimum(self.after + sizes, self.last)

    @cached_property
    def _max_sizes(self) -> Array:
        """A window takes at most half of a group, unless groups are small and many.

        A model could learn a group's total, and read each cell from the mean of all the others.
        """
        has_many_groups = len(np.unique(self.first[self.has_any])) >= _MANY_GROUPS
        least_size = _SMALL_GROUP if has_many_groups else 1
        return np.maximum((self.last - self.first) // 4, least_size)

    def _sources_at(self, skipped: int) -> Array:
        """Give the rows that are behind and ahead, after passing over this many where there are more."""
        behind = np.maximum(self.before - 1 - skipped, self.first)
        ahead = np.minimum(self.after + skipped, self.last - 1)
        indices = np.where(self.has_side, [behind, ahead], [ahead, behind])
        return self.sources[indices.clip(0, len(self.sources) - 1)]

    @staticmethod
    def _sums(ordered: Array, start: Array, gap_start: Array, gap_stop: Array, stop: Array) -> tuple[Array, Array]:
        running = np.vstack([np.zeros(ordered.shape[1]), ordered.cumsum(axis=0)])
        sums = running[gap_start] - running[start] + running[stop] - running[gap_stop]
        return sums, gap_start - start + stop - gap_stop


def _between_known(is_known: Array) -> tuple[Array, Array, Array]:
    """Give the unknown rows that have a known one above and below them, and those two."""
    known = np.flatnonzero(is_known)
    unknown = np.flatnonzero(~is_known)
    n_above = np.searchsorted(known, unknown)
    is_inside = (n_above > 0) & (n_above < len(known))
    return unknown[is_inside], known[n_above[is_inside] - 1], known[n_above[is_inside]]


def _imputed_groups(groups: Array) -> Array:
    """Where a file keeps each group together, give a row with none the group that is on both sides of it."""
    known = groups[groups >= 0]
    n_runs = np.count_nonzero(np.diff(known)) + 1
    if _MOSTLY * n_runs > len(np.unique(known)):
        return groups
    rows, above, below = _between_known(groups >= 0)
    imputed = groups.copy()
    imputed[rows] = np.where(groups[above] == groups[below], groups[above], -1)
    return imputed


def _imputed_times(times: Array, groups: Array) -> Array:
    """Where a file has each group in order of time, give a row with none a time between those around it."""
    rows = np.argsort(groups, kind="stable")
    ordered = times[rows].astype(np.float64)
    is_known = np.isfinite(ordered)
    steps = np.diff(ordered[is_known])[np.diff(groups[rows][is_known]) == 0]
    if max(np.sum(steps >= 0), np.sum(steps <= 0)) < _MOSTLY * len(steps):
        return times
    inside, above, below = _between_known(is_known)
    between = ordered[above] + (ordered[below] - ordered[above]) * (inside - above) / (below - above)
    imputed = times.astype(np.float64)
    imputed[rows[inside]] = np.where(groups[rows[above]] == groups[rows[below]], between, np.nan)
    return imputed
