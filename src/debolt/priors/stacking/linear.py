"""Ridge models of every column at once, as the conditionals of one Gaussian over numbers and indicators.

For a number that is ridge regression, and for categories it is regularised linear discriminant analysis. Whichever
inputs a row lacks are summed out exactly, so each row gets the model that suits its own pattern of missing values.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.priors.mixture.outliers import stretching
from debolt.priors.stacking import conditioning
from debolt.priors.stacking.encoding import Encoding
from debolt.runtime import parallel
from debolt.runtime.arrays import TINY, Array, blocks

_MAX_EM_STEPS = 20  # Each cuts the error of the covariance by about the share of rows that lack a cell of a relation.
_MAX_EM_PRODUCTS = 2e9  # Where steps are costly, fewer are taken.
_EARLY_STEPS = 3  # The slopes are still moving then, which can hold a variance still by chance.
_SETTLED = 0.1  # EM stops once no unit's variance given the others moves by this share in a step.
_MAX_EARLY_ROWS = 3000  # Only the last step of EM needs every row.
_ROWS_A_BLOCK = 1024  # Enough to hide Python's overhead, and few enough to share among threads.

# Ridges, as variances that are added to the units'. The weak one all but keeps exact relations, and the strong one
# suits weak signals in many units. Held-out cells weigh the two.
_NUMBER_PSEUDO_ROWS = 0.02
_INDICATOR_PSEUDO_ROWS = 2.0
_WIDE_RIDGE = 0.1  # times (units / rows)², which keeps EM from collapsing where there are as many units as rows
_STRONG_RIDGE = 3.0  # times units / rows: the best for a regression that explains a quarter of the variance
_WIDE = 0.1  # From this many units a row on, a ridge ten times as strong is tried too.
_INDICATOR_VARIANCE = 0.25  # the most that one can have


@dataclass(frozen=True)
class Conditionals:
    """What a `JointGaussian` predicts for the cells of some rows, under each of its ridges.

    Attributes
    ----------
    encoding : Encoding
    outputs : array of shape (ridges, 2, rows, units)
        A z-score's mean and variance. For an indicator, the first is its category's log-likelihood ratio.
    """

    encoding: Encoding
    outputs: Array

    def moments(self, column: int, rows: Array) -> Array:
        """Give a number's means and variances, as (ridges, rows, 2)."""
        unit = self.encoding.edges[column]
        outputs = self.outputs[..., unit][..., rows]
        return np.stack(self.encoding.moments(column, outputs[:, 0], outputs[:, 1]), axis=2)

    def evidence(self, column: int, rows: Array, log_shares: Array) -> Array:
        """Give log P(rest of the row | category) / P(rest of the row), as (ridges, rows, categories)."""
        codes = self.encoding.common[column]
        ratios = self.outputs[:, 0, :, self.encoding.units_of(column)][:, rows]
        ratios = np.pad(ratios, ((0, 0), (0, 0), (1, 0)))
        ratios -= ratios.max(axis=2, keepdims=True)
        ratios -= np.log(np.exp(ratios) @ np.exp(log_shares[codes]))[..., None]
        evidence = np.zeros((*ratios.shape[:2], len(log_shares)))
        evidence[..., codes] = ratios
        return evidence


@dataclass(frozen=True, eq=False)
class JointGaussian:
    """A Gaussian over a table's units, with several ridges.

    Attributes
    ----------
    encoding : Encoding
    mean : array of shape (units,)
    covariance : array of shape (units, units)
    ridges : array of shape (ridges, units)
    unmet : dict
        For a column of categories, a (categories, columns) mask of the columns that no row of a category had. The
        category says nothing of those, so it is summed out, and their variance is that of a new category.
    """

    encoding: Encoding
    mean: Array
    covariance: Array
    ridges: Array
    unmet: dict[int, Array]

    def conditionals(self, values: Array, also_observed: Array) -> Conditionals:
        """Predict each missing cell, and the observed ones of some columns, from the rest of its row."""
        units = self.encoding.units(values)
        for column, is_unmet in self.unmet.items():
            codes = np.nan_to_num(values[:, column]).astype(int)
            lacks_unmet = np.any(is_unmet[codes] & np.isnan(values), axis=1)
            units[lacks_unmet, self.encoding.units_of(column)] = np.nan
        is_missing = np.isnan(units)
        units = np.where(is_missing, self.mean, units)
        edges = self.encoding.edges[:-1]
        sizes = np.diff(edges)
        wanted = np.flatnonzero(np.repeat(also_observed, sizes))
        wanted_edges = np.cumsum([0, *sizes[also_observed & (sizes > 0)]])
        outputs = np.zeros((len(self.ridges), 2, *units.shape))

        def condition(rows: slice) -> None:
            for precision, offsets, output in zip(self._precisions, self._offsets, outputs, strict=True):
                natural = np.zeros((2, *units[rows].shape))
                gradients = (units[rows] - self.mean) @ precision
                given = (precision, units[rows], gradients, is_missing[rows])
                conditioning.condition_missing(*given, edges, natural)
                if len(wanted):
                    conditioning.condition_observed(*given, wanted_edges, wanted, natural)
                output[:, rows] = self._from_natural(natural, offsets)

        parallel.run(condition, blocks(len(units), _ROWS_A_BLOCK))
        return Conditionals(self.encoding, outputs)

    def relevance(self, column: int) -> Array:
        """Rate each column as a predictor of this one, by their units' largest squared correlation."""
        scales = np.sqrt(np.diag(self.covariance) + self.ridges[0])
        units = self.encoding.units_of(column)
        squares = np.square(self.covariance[units] / scales[units, None] / scales).max(axis=0, initial=0)
        starts = self.encoding.edges[:-1]
        return np.maximum.reduceat(np.append(squares, 0), starts)[:-1] * self.encoding.has_units

    def check_stored(self) -> None:
        """Raise ValueError unless its arrays are all for the encoding's units."""
        n_units = self.encoding.edges[-1]
        vector_shapes = {self.mean.shape, self.ridges.shape[1:]}
        if vector_shapes != {(n_units,)} or self.covariance.shape != (n_units, n_units):
            raise ValueError("its regressions don't match their units")

    def _from_natural(self, natural: Array, offsets: Array) -> Array:
        linear, precision = natural
        variance = 1 / np.where(precision > 0, precision, 1)
        log_ratio = linear - precision / 2 - offsets
        return np.stack([np.where(self.encoding.is_indicator, log_ratio, linear * variance), variance])

    @cached_property
    def _precisions(self) -> list[Array]:
        return [np.linalg.inv(self.covariance + np.diag(ridge)) for ridge in self.ridges]

    @cached_property
    def _offsets(self) -> Array:
        """Each indicator's log density when nothing is observed. Taking it off leaves a likelihood ratio."""
        offsets = np.zeros(self.ridges.shape)
        for column in self.encoding.common:
            units = self.encoding.units_of(column)
            ridges = self.ridges[:, units, None] * np.eye(units.stop - units.start)
            precisions = np.linalg.inv(self.covariance[units, units] + ridges)
            offsets[:, units] = precisions @ self.mean[units] - np.diagonal(precisions, axis1=1, axis2=2) / 2
        return offsets


@dataclass(frozen=True)
class LinearFit:
    """A `JointGaussian` of all the training rows, and one without each fold."""

    whole: JointGaussian
    without: list[JointGaussian]

    @classmethod
    def of(cls, encoding: Encoding, values: Array, folds: Array, kinds: ColumnKinds) -> Self:
        """Fit by EM. A fold's Gaussian takes that fold's completed rows out of the sums."""
        units = encoding.units(values, without_outliers=True)
        z_scores = ContinuousTilt.of(units[:, encoding.number_units], np.zeros(()))
        kept = np.delete(np.arange(len(units)), stretching(z_scores))
        units = units[kept]
        ridges = _ridges(encoding, len(units))
        completed, missing_covariance = _completed(units, ridges[0])

        mean = completed.mean(axis=0)
        residuals = completed - mean
        scatter = parallel.matmul(residuals.T, residuals)
        covariance = scatter / len(units) + missing_covariance
        whole = JointGaussian(encoding, mean, covariance, ridges, _unmet(encoding, values, kinds))
        without = []
        for fold in range(folds.max() + 1):
            held_out = residuals[folds[kept] == fold]
            n_left = max(len(units) - len(held_out), 1)
            shift = -held_out.sum(axis=0) / n_left
            scatter_left = scatter - parallel.matmul(held_out.T, held_out)
            covariance = scatter_left / n_left - np.outer(shift, shift) + missing_covariance
            without.append(replace(whole, mean=mean + shift, covariance=covariance))
        return cls(whole, without)

    def out_of_fold(self, values: Array, folds: Array, also_observed: Array) -> Conditionals:
        """Predict each row's cells by the Gaussian that never saw its fold."""
        outputs = np.empty((len(self.whole.ridges), 2, len(values), len(self.whole.mean)))

        def of_fold(fold: int) -> None:
            rows = folds == fold
            outputs[:, :, rows] = self.without[fold].conditionals(values[rows], also_observed).outputs

        parallel.run(of_fold, np.unique(folds).tolist())
        return Conditionals(self.whole.encoding, outputs)


def _unmet(encoding: Encoding, values: Array, kinds: ColumnKinds) -> dict[int, Array]:
    is_seen = (~np.isnan(values)).astype(np.float32)
    by_column = {}
    for column, codes in encoding.common.items():
        indicators = values[:, column] == np.arange(kinds.n_categories[column])[:, None]
        is_unmet = (indicators.astype(np.float32) @ is_seen == 0) & encoding.has_units
        if is_unmet[codes].any():
            by_column[column] = is_unmet
    return by_column


def _ridges(encoding: Encoding, n_rows: int) -> Array:
    aspect_ratio = encoding.edges[-1] / n_rows
    sizes = np.where(encoding.is_indicator, _INDICATOR_VARIANCE, 1)
    pseudo_rows = np.where(encoding.is_indicator, _INDICATOR_PSEUDO_ROWS, _NUMBER_PSEUDO_ROWS)
    weak = pseudo_rows / n_rows + _WIDE_RIDGE * aspect_ratio**2 * sizes
    strengths = [0, _STRONG_RIDGE]
    if aspect_ratio > _WIDE:
        strengths.append(_STRONG_RIDGE * 10)
    return weak + aspect_ratio * np.outer(strengths, sizes)


def _completed(units: Array, ridge: Array) -> tuple[Array, Array]:
    """Give the rows with their missing units' conditional means, and the mean of their conditional covariances."""
    is_missing = np.isnan(units)
    if not is_missing.any():
        return units, np.zeros((len(ridge), len(ridge)))
    mean, covariance = _pairwise_moments(units, is_missing)
    sample = units[:: math.ceil(len(units) / _MAX_EARLY_ROWS)]
    step_cost = np.sum(np.isnan(sample).sum(axis=1) ** 3.0) + 2 * sample.size * len(ridge)
    precision = np.linalg.inv(covariance + np.diag(ridge))
    n_steps = int(np.clip(_MAX_EM_PRODUCTS / step_cost, 2, _MAX_EM_STEPS))
    for step in range(n_steps):
        completed, missing_covariance = _expected(sample, mean, precision)
        mean = completed.mean(axis=0)
        residuals = completed - mean
        earlier = np.diag(precision)
        covariance = parallel.matmul(residuals.T, residuals) / len(sample) + missing_covariance
        precision = np.linalg.inv(covariance + np.diag(ridge))
        if step >= _EARLY_STEPS and np.abs(np.diag(precision) / earlier - 1).max() < _SETTLED:
            break
    return _expected(units, mean, precision)


def _expected(units: Array, mean: Array, precision: Array) -> tuple[Array, Array]:
    """Take an E-step."""
    is_missing = np.isnan(units)
    completed = np.where(is_missing, mean, units)
    gradients = parallel.matmul(completed - mean, precision)
    total_covariance = conditioning.complete_rows(precision, completed, gradients, is_missing)
    return completed, total_covariance / len(units)


def _pairwise_moments(units: Array, is_missing: Array) -> tuple[Array, Array]:
    """Estimate each covariance from the rows that have both its units, and make the matrix positive definite."""
    is_seen = (~is_missing).astype(np.float32)
    mean = np.nansum(units, axis=0) / (is_seen.sum(axis=0) + TINY)
    residuals = np.where(is_missing, 0, units - mean)
    covariance = parallel.matmul(residuals.T, residuals) / parallel.matmul(is_seen.T, is_seen).clip(1)
    variances, axes = np.linalg.eigh(covariance)
    # A negative variance shows how rough the estimate is.
    return mean, (axes * np.maximum(variances, -variances[0])) @ axes.T
