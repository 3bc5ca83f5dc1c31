"""How often each column has each kind of error, learnt by likelihood.

A swapped cell has the value of a cell from any row. So among cells that their rows make less and less likely, swapped
ones are a level floor, while right ones die away. The floor's height is the rate. Where the rest of a row says little,
nothing dies away, and the column takes its rate from the others.

Right cells may have a *natural floor* too, as when some customers leave for no reason that the table holds. The two
can be told apart because swaps give the same floor to a column's low and high values, and mostly to the other columns.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from debolt.runtime.arrays import Array
from debolt.tasks.checking.column_model import Scored
from debolt.tasks.checking.outliers import outlier_bounds
from debolt.tasks.checking.slips import PRIOR_RATES

# The grids on which the likelihood is summed.
_FLOORS = np.geomspace(1e-5, 0.5, 36)
_LOG_SLOPES = np.linspace(-1.0, 1.0, 11)
_INTERCEPTS = np.linspace(-0.6, 0.6, 7)
_RESOLUTION = 0.5  # nats, to which cells' likelihoods are rounded, so that like ones are summed at once
_LEAST_LOG_RATIO = -40.0  # Any lower one is as good as impossible.
_EXTREME_SHARE = 0.02  # of a column's numbers, at each end. They look odd in any row, so they say nothing of swaps.
_MISFIT = 0.15  # The relative error of the model's count of cells at any one log ratio, however many cells there are.

# Some rows are of a sort that the model has hardly met, and their cells die away more slowly.
_ODD_SHARE = 0.02
_ODD_SLOPE = 1 / 3

_SLOPE_STD = 0.4  # of the log of the slope, before any evidence
_SLOPE_STD_OF_LABELS = 0.2  # Their model's sharpness was fitted, where a number's tail has a set shape.
_INTERCEPT_STD = 0.3
_MAX_SWAP_RATE = 0.15  # A column with more has another meaning, or a noise for `denoise`.
_CLEAN_CHANCE = 0.5  # that a table has next to no swapped cell
_ALIKE_STD = 0.25  # of the log of a column's rate, about the table's
_ALIKE_CHANCE = 0.85  # Other columns have a rate of their own, as when one was pasted in out of order.
_NATURAL_FLOOR_CHANCE = 0.5  # that half of a column has a floor that isn't errors
_NATURAL_FLOOR_POWER = 1.5  # of its height, in its prior. A floor is seldom low without being absent.
# A real table's own oddities add a little to every floor, so the fit is an upper bound. When cells of real tables were
# swapped on purpose, the odds were too high by about this factor.
_SWAPPED_SHARE = 0.75
_POOLED_ROWS = 1000  # A column's slips count as much as the whole table's once it has this many rows.
_SPILL = 0.1  # A table with some kinds of slip is taken to have this share as many of the others.
_EM_STEPS = 6  # Slips stand well apart from other cells, so their rates settle quickly.


@dataclass(frozen=True)
class Rates:
    """One column's errors, and the calibration of its model's tail.

    Attributes
    ----------
    swap : float
    slips : array of shape (slips,)
    intercept, slope : float
        Of the line that turns a negative log ratio into a calibrated one.
    floors : array of shape (2,)
        In each half of the column, the share of right cells that have nothing to do with their rows.
    edges : array of shape (3,)
        Of those halves.
    """

    swap: float = 0.003
    slips: Array = field(default_factory=lambda: PRIOR_RATES)
    intercept: float = 0.0
    slope: float = 1.0
    floors: Array = field(default_factory=lambda: np.zeros(2))
    edges: Array = field(default_factory=lambda: np.array([-np.inf, 0, np.inf]))

    def if_right(self, cells: Scored) -> Array:
        """Give the calibrated log-likelihoods of right cells."""
        is_usual = self._is_usual(cells)
        floors = is_usual * self.floors[(cells.values > self.edges[1]).astype(int)]
        calibrated = _calibrated(cells.log_ratios, self.intercept, self.slope, _ODD_SHARE * is_usual)
        with np.errstate(divide="ignore"):
            return np.logaddexp(calibrated, np.log(floors))

    def log_odds(self, cells: Scored) -> Array:
        """Give the log odds that cells are wrong."""
        return np.log(self.swap + cells.slip_ratios @ self.slips) - self.if_right(cells)

    def likeliest_slips(self, cells: Scored) -> Array:
        """Give the likeliest slip of each wrong cell, or −1 for a swap."""
        likelihoods = cells.slip_ratios * self.slips
        return np.where(likelihoods.max(axis=1) > self.swap * self._is_usual(cells), likelihoods.argmax(axis=1), -1)

    def _is_usual(self, cells: Scored) -> Array:
        """Mark the values of a sort that other rows have. Only those come by a swap, or by the natural floor."""
        return (self.edges[0] <= cells.values) & (cells.values <= self.edges[2]) & ~cells.is_stray


@dataclass(frozen=True)
class Evidence:
    """What a column's model says of its cells, given the cells of their rows that were drawn as right.

    Attributes
    ----------
    cells : Scored
    swapped_values, swapped_log_ratios : array
        Those of cells that were swapped on purpose.
    is_of_labels : bool
    """

    cells: Scored
    swapped_values: Array
    swapped_log_ratios: Array
    is_of_labels: bool

    @cached_property
    def edges(self) -> Array:
        """The column's outlier bounds, and between them the value that best splits its cells in half."""
        distinct, counts = np.unique(self.cells.values, return_counts=True)
        middle = distinct[np.abs(counts.cumsum() - counts.sum() / 2).argmin()]
        if self.is_of_labels:
            return np.array([-np.inf, middle, np.inf])
        return np.sort([middle, *outlier_bounds(self.cells.values)])

    def is_in_half(self, values: Array, is_upper: bool) -> Array:
        """Mark the values of one half, but for the extreme numbers."""
        low, high = np.quantile(self.cells.values, [_EXTREME_SHARE, 1 - _EXTREME_SHARE])
        is_typical = self.is_of_labels | ((low <= values) & (values <= high))
        return is_typical & ((values > self.edges[1]) == is_upper)


def learn_rates(evidence: list[Evidence], rates: list[Rates]) -> list[Rates]:
    """Update each column's rates to their posterior means, under a prior from the other columns."""
    scored = [column.cells for column in evidence]
    rates = _with_slips(scored, rates)
    tails = list(map(_Tails.of, evidence, rates))
    swap_likelihoods = np.array([column_tails.posterior.sum(axis=(1, 2)) for column_tails in tails])
    priors = _pooled_priors(swap_likelihoods)
    learnt = []
    for column, column_tails, prior, earlier in zip(evidence, tails, priors, rates, strict=True):
        posterior = column_tails.posterior * prior[:, None, None]
        posterior /= posterior.sum()
        swap = _SWAPPED_SHARE * posterior.sum(axis=(1, 2)) @ _FLOORS
        slope = np.exp(posterior.sum(axis=(0, 2)) @ _LOG_SLOPES)
        intercept = posterior.sum(axis=(0, 1)) @ _INTERCEPTS
        floors = np.tensordot(column_tails.natural_floors, posterior, 3)
        learnt.append(Rates(swap, earlier.slips, intercept, slope, floors, column.edges))
    return _with_slips(scored, learnt)


@dataclass(frozen=True)
class _Tails:
    """What one column's tails show, on a grid of (swap rates, slopes, intercepts).

    Attributes
    ----------
    posterior : array of that shape
        Under a flat prior on the swap rate.
    natural_floors : array of shape (2, *that shape)
        The posterior mean of each half's natural floor.
    """

    posterior: Array
    natural_floors: Array

    @classmethod
    def of(cls, evidence: Evidence, rates: Rates) -> Self:
        with np.errstate(divide="ignore"):
            log_prior = np.log(_floors_given_swaps())[:, :, None, None]
        slope_std = _SLOPE_STD_OF_LABELS if evidence.is_of_labels else _SLOPE_STD
        log_posterior = -((_LOG_SLOPES[:, None] / slope_std) ** 2 + (_INTERCEPTS / _INTERCEPT_STD) ** 2) / 2
        excess = (_FLOORS - _FLOORS[:, None])[:, :, None, None]
        natural_floors = []
        for is_upper in (False, True):
            log_joint = log_prior + _tail_log_likelihoods(evidence, rates, is_upper)
            highest = log_joint.max(axis=1)
            joint = np.exp(log_joint - highest[:, None])
            log_posterior = log_posterior + highest + np.log(joint.sum(axis=1))
            natural_floors.append(np.sum(joint * excess, axis=1) / joint.sum(axis=1))
        return cls(softmax(log_posterior), np.array(natural_floors))


def _with_slips(evidence: list[Scored], rates: list[Rates]) -> list[Rates]:
    """Learn the slips' rates by EM. The first cell with a slip isn't counted, so that none vouches for itself."""
    n_cells = np.array([[len(cells.log_ratios)] for cells in evidence])
    without_slips = []
    for cells, column_rates in zip(evidence, rates, strict=True):
        without_slips.append(np.exp(column_rates.if_right(cells)) + column_rates.swap)
    slips = np.array([column_rates.slips for column_rates in rates])
    for _ in range(_EM_STEPS):
        counts = np.zeros(slips.shape)
        for column, cells in enumerate(evidence):
            likelihoods = without_slips[column] + cells.slip_ratios @ slips[column]
            counts[column] = slips[column] * ((1 / likelihoods) @ cells.slip_ratios)
        pooled = np.maximum(counts.sum(axis=0) - 1, 0) / n_cells.sum()
        spilled = _SPILL * max(counts.sum() - 1, 0) / n_cells.sum() * PRIOR_RATES / PRIOR_RATES.sum()
        shrunk = (np.maximum(counts - 1, 0) + _POOLED_ROWS * pooled) / (n_cells + _POOLED_ROWS)
        slips = PRIOR_RATES + spilled + shrunk
    return [replace(column_rates, slips=learnt) for column_rates, learnt in zip(rates, slips, strict=True)]


def _tail_log_likelihoods(evidence: Evidence, rates: Rates, is_upper: bool) -> Array:
    """Give the (floors, slopes, intercepts) log-likelihoods of the cells of one half that have negative log ratios.

    They are a Poisson process, whose intensity is that of swapped cells times each cell's likelihood.
    """
    n_bins = int(-_LEAST_LOG_RATIO / _RESOLUTION)
    cells = evidence.cells
    is_low = (cells.log_ratios < 0) & evidence.is_in_half(cells.values, is_upper)
    bins = _bins(cells.log_ratios[is_low], n_bins)
    slipped = cells.slip_ratios[is_low] @ rates.slips
    slip_bins = _bins(np.log(slipped.clip(_FLOORS[0] / 10)), n_bins)
    (pair_bins, pair_slip_bins), counts = np.unique([bins, slip_bins], axis=1, return_counts=True)

    swapped = evidence.swapped_log_ratios
    is_swapped_low = (swapped < 0) & evidence.is_in_half(evidence.swapped_values, is_upper)
    swapped_counts = np.bincount(_bins(swapped[is_swapped_low], n_bins), minlength=n_bins)
    if_all_swapped = swapped_counts * len(cells.values) / len(swapped)
    weights = 1 / (1 + _MISFIT**2 * np.bincount(bins, minlength=n_bins))

    centres = -_RESOLUTION * (np.arange(n_bins) + 0.5)
    if_right = np.exp(_calibrated(centres, _INTERCEPTS[:, None], np.exp(_LOG_SLOPES)[:, None, None], _ODD_SHARE))
    likelihoods = if_right + _FLOORS[:, None, None, None]
    cell_log_likelihoods = np.log(likelihoods[..., pair_bins] + np.exp(centres[pair_slip_bins]))
    expected_counts = likelihoods @ (if_all_swapped * weights)
    return cell_log_likelihoods @ (counts * weights[pair_bins]) - expected_counts


def _calibrated(log_ratios: Array, intercept: Array | float, slope: Array | float, odd_share: Array | float) -> Array:
    """Rescale the negative log ratios, and mix in the heavier tail of the odd rows."""
    on_line = np.where(log_ratios < 0, slope * log_ratios, log_ratios)
    with np.errstate(divide="ignore"):
        return intercept + np.logaddexp(on_line, np.log(odd_share) + _ODD_SLOPE * on_line)


def _bins(logs: Array, n_bins: int) -> Array:
    return (-logs / _RESOLUTION).clip(0, n_bins - 1).astype(int)


def _floors_given_swaps() -> Array:
    """Give the (swap rates, floors) prior of a column's whole floor."""
    higher = np.triu(np.tile(_FLOORS**_NATURAL_FLOOR_POWER, (len(_FLOORS), 1)))
    without_natural_floor = (1 - _NATURAL_FLOOR_CHANCE) * np.eye(len(_FLOORS))
    with_natural_floor = _NATURAL_FLOOR_CHANCE * higher / higher.sum(axis=1, keepdims=True)
    return without_natural_floor + with_natural_floor


def _pooled_priors(likelihoods: Array) -> Array:
    """Give each column's prior, from the other columns' (columns, swap rates) likelihoods. Most rates are alike."""
    is_possible = _FLOORS <= _MAX_SWAP_RATE
    prior = (1 - _CLEAN_CHANCE) * is_possible / is_possible.sum()
    prior[0] += _CLEAN_CHANCE
    z_scores = np.log(_FLOORS[:, None] / _FLOORS) / _ALIKE_STD
    alike = np.exp(-(z_scores**2) / 2) * is_possible
    given_table = _ALIKE_CHANCE * alike / alike.sum(axis=1, keepdims=True) + (1 - _ALIKE_CHANCE) * prior

    # These are functions of the whole table's rate.
    log_likelihoods = np.log(likelihoods @ given_table.T)
    from_other_columns = log_likelihoods.sum(axis=0) - log_likelihoods
    table_posteriors = softmax(from_other_columns, axis=1) * prior
    return table_posteriors @ given_table
