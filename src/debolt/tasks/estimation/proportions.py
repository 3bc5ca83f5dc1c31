"""Proportions, cross-tabs and parities of discrete columns, with intervals by empirical likelihood."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from debolt.channels.parameters import FALSE_ALARMS
from debolt.core.schema import Schema
from debolt.runtime.arrays import Array, Index
from debolt.tasks.estimation.share import CONFIDENCE, Share
from debolt.tasks.estimation.weights import Weights

# The count given to the most extreme value, as in a mid-p interval. Without it, seeing no rare row rules out too much.
_PSEUDO_COUNT = 1 / 3
_LOG_SHIFT_BOUNDS = (-30, 15)  # Where the dual variable is sought, in units of the values' range. It is flat beyond.


@dataclass(frozen=True)
class Quantity:
    """A clean proportion or parity, as the expectation of a value that each noisy row has.

    Attributes
    ----------
    name : str
    column : int
        The first of the columns involved, which sets its place among the results.
    values : array of shape (rows,)
        NaN where a row has a missing value in those columns.
    bounds : (float, float)
        The least and the most that the quantity can be.
    extremes : (float, float)
        The least and the most that a row's value can be.
    """

    name: str
    column: int
    values: Array
    bounds: tuple[float, float]
    extremes: tuple[float, float]


@dataclass(frozen=True)
class DiscreteColumns:
    """Observed discrete columns, with what undoes their noise in expectation.

    Cells' noises are independent, so a product of unbiased indicators is unbiased too.

    Attributes
    ----------
    observed : array of shape (rows, columns)
    indicators : dict of int to array
        For each discrete column, its unbiased indicators as [observed code, code], or as [row, observed code, code].
    schema : Schema
    names : list of str
    """

    observed: Array
    indicators: dict[int, Array]
    schema: Schema
    names: list[str]

    def marginals(self) -> Iterator[Quantity]:
        """Yield the proportion of each category of each column. A column of 0 and 1 has only that of ones."""
        for column, indicators in self.indicators.items():
            if column in self.schema.categories:
                for code in range(self.schema.kinds.n_categories[column]):
                    yield self._proportion({column: code})
            else:
                yield self._product(self.names[column], {column: indicators[..., 1]}, bounds=(0, 1))

    def crosstab(self) -> Iterator[Quantity]:
        """Yield the proportion of each combination of all the columns' categories."""
        for codes in itertools.product(*map(range, self.schema.kinds.n_categories)):
            yield self._proportion(dict(enumerate(codes)))

    def parity(self) -> Iterator[Quantity]:
        """Yield the mean of (−1)^(sum of the columns)."""
        signs = {column: indicators[..., 0] - indicators[..., 1] for column, indicators in self.indicators.items()}
        yield self._product("parity", signs, bounds=(-1, 1))

    def _proportion(self, codes: dict[int, int]) -> Quantity:
        """Give the proportion of rows that have all these codes in these columns."""
        conditions = []
        factors = {}
        for column, code in codes.items():
            conditions.append(f"{self.names[column]}={self.schema.labels(column)[code]}")
            factors[column] = self.indicators[column][..., code]
        return self._product(", ".join(conditions), factors, bounds=(0, 1))

    def _product(self, name: str, factors: dict[int, Array], bounds: tuple[float, float]) -> Quantity:
        """Multiply columns' factors. Each has a value for each observed code, and may have those for each row."""
        values = np.ones(len(self.observed))
        extremes = (1.0, 1.0)
        for column, factor in factors.items():
            table = np.atleast_2d(factor)[:, : self.schema.kinds.n_categories[column]]
            is_missing = np.isnan(self.observed[:, column])
            codes = np.where(is_missing, 0, self.observed[:, column]).astype(int)
            values *= np.where(is_missing, np.nan, table[np.arange(len(table)), codes])
            products = np.outer(extremes, [table.min(), table.max()])
            extremes = (products.min(), products.max())
        return Quantity(name, min(factors), values, bounds, extremes)


def estimate_quantity(quantity: Quantity, group: Hashable, rows: Index, weights: Weights) -> Share:
    """Estimate a quantity from one group's rows, and check that the noise could have given them."""
    values = quantity.values[rows]
    weights = weights.take(rows)
    is_used = ~np.isnan(values) & (weights.values > 0)
    values = values[is_used]
    row_counts, n_rows = weights.take(is_used).as_counts(values)
    if n_rows < 2:
        return Share.of_too_few(quantity.name, group, values, n_rows)

    distinct, which = np.unique(values, return_inverse=True)
    counts = np.bincount(which, row_counts)
    total = row_counts.sum()
    mean = float(counts @ distinct / total)
    error = float(np.sqrt(counts @ (distinct - mean) ** 2 / (total - 1) / total))
    if len(distinct) == 1:
        # All the rows agree. By Laplace's rule of succession, one in total + 2 would still differ.
        error = float(np.ptp(quantity.extremes) / (total + 2))

    interval = _interval(distinct, counts, quantity.extremes, CONFIDENCE)
    if _is_outside(interval, quantity.bounds):
        wide_interval = _interval(distinct, counts, quantity.extremes, 1 - 2 * FALSE_ALARMS)
        if _is_outside(wide_interval, quantity.bounds):
            return Share(quantity.name, group, mean, error, np.nan, np.nan, n_rows, noise_fits=False)
    low, high = _within_bounds(interval, mean, quantity.bounds)
    return Share(quantity.name, group, mean, error, low, high, n_rows)


def with_uncertain_noise(share: Share, drawn: list[Quantity], rows: Index, weights: Weights) -> Share:
    """Widen one group's estimate by how the quantity varies over draws of a learnt noise."""
    if np.isnan(share.standard_error):
        return share
    is_used = ~np.isnan(drawn[0].values[rows])
    row_weights = weights.take(rows).values[is_used]
    means = np.array([np.average(quantity.values[rows][is_used], weights=row_weights) for quantity in drawn])
    return share.widened(means - share.value, drawn[0].bounds)


def _is_outside(interval: tuple[float, float], bounds: tuple[float, float]) -> bool:
    return interval[1] < bounds[0] or interval[0] > bounds[1]


def _within_bounds(interval: tuple[float, float], mean: float, bounds: tuple[float, float]) -> tuple[float, float]:
    """Cut an interval to the bounds. If the mean is past one, the interval still reaches in by half of its margin."""
    low, high = interval
    lower_bound, upper_bound = bounds
    if mean > upper_bound:
        low = min(low, upper_bound - (mean - low) / 2)
    if mean < lower_bound:
        high = max(high, lower_bound + (high - mean) / 2)
    return float(np.clip(low, *bounds)), float(np.clip(high, *bounds))


def _interval(values: Array, counts: Array, extremes: tuple[float, float], level: float) -> tuple[float, float]:
    """Give an interval for a mean by empirical likelihood (Owen, 1988).

    Rows that haven't been seen may have any value that a row can have, which keeps it wide enough where the rows that
    matter are rare.
    """
    smallest, largest = extremes
    low = -_upper_limit(-values, counts, -smallest, level)
    high = _upper_limit(values, counts, largest, level)
    return low, high


def _upper_limit(values: Array, counts: Array, largest: float, level: float) -> float:
    """Find the highest mean of a distribution on `values` and `largest` that a likelihood-ratio test accepts."""
    values = np.append(values, largest)
    counts = np.append(counts, _PSEUDO_COUNT)
    total = counts.sum()
    shares = counts / total
    max_divergence = special.stdtrit(total - 1, (1 + level) / 2) ** 2 / 2 / total
    scale = max(largest - values.min(), 1e-300)
    gaps = np.maximum(largest - values, 0)

    def dual(log_shift: float) -> float:
        shift = scale * np.exp(log_shift)
        return largest - shift * np.expm1(shares @ np.log1p(gaps / shift) - max_divergence)

    return float(optimize.minimize_scalar(dual, bounds=_LOG_SHIFT_BOUNDS, method="bounded").fun)
