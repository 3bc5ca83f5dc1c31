"""The factors of a tilt: the weight that an observed row puts on the clean values of one kind of column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from debolt.core.cases import Cases
from debolt.core.cell_likelihood import CellLikelihood, HasTiltedMoments
from debolt.core.kinds import Kind
from debolt.runtime.arrays import Array, Index
from debolt.runtime.randomness import row_hashes

IMPOSSIBLE = 1e4  # The cost in nats of going against an exact cell, where infinity would give NaN.

# Each case lengthens a matrix product. With more, visiting each cell is cheaper.
_MAX_BINARY_CASES = 6
_MAX_CATEGORICAL_CASES = 24


@dataclass(frozen=True)
class BinaryTilt:
    """A weight on binary cells: 1 for the value that the cell's field favours, and exp(−|field|) for the other.

    It only shifts a Boltzmann machine's visible biases, by `field` (Li and Chen, 2020, Theorem 1).

    Attributes
    ----------
    field : array of shape (rows, columns)
        What is added to the log-odds of y = 1. It is zero in missing cells and exact ones.
    exact : array of shape (rows, columns)
        True where y must equal `value`.
    value : array of shape (rows, columns)
        It is read only in the exact cells. A value between 0 and 1 is P(y = 1).
    """

    kind: ClassVar[Kind] = Kind.BINARY

    field: Array
    exact: Array
    value: Array

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        """Put factors side by side, and then their columns in this order."""
        return cls(
            field=_side_by_side([part.field for part in parts], order),
            exact=_side_by_side([part.exact for part in parts], order),
            value=_side_by_side([part.value for part in parts], order),
        )

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Its fields, in order."""
        return self.field, self.exact, self.value

    @property
    def weights(self) -> Array:
        """The weights of 0 and of 1, as (rows, columns, 2). Each cell's larger one is 1."""
        log_odds = self.log_odds()
        log_weights = np.minimum(np.stack([-log_odds, log_odds], axis=2), 0)
        return np.exp(log_weights)

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        """Each cell's posterior mean and variance under a flat prior."""
        mean = expit(self.log_odds())
        return mean, mean * (1 - mean)

    @cached_property
    def cases(self) -> Cases | None:
        """The cells sorted by their log-odds, or None if a column has many different ones."""
        log_odds = self.log_odds()
        return Cases.of(log_odds, log_odds, _MAX_BINARY_CASES)

    def log_odds(self, certain: float = IMPOSSIBLE) -> Array:
        """Give `field`, with ±`certain` in the exact cells. One that holds a probability gives its log-odds."""
        if not self.exact.any():
            return self.field
        exact_log_odds = logit(self.value, dtype=np.float64).clip(-certain, certain)
        return np.where(self.exact, exact_log_odds, self.field)

    def take(self, rows: Index) -> "BinaryTilt":
        """Select rows."""
        return BinaryTilt(self.field[rows], self.exact[rows], self.value[rows])


@dataclass(frozen=True)
class CategoricalTilt:
    """A weight on each category of each categorical cell.

    Attributes
    ----------
    weights : array of shape (rows, columns, categories)
        Each cell's largest is 1. Those past a column's last category are 0.
    """

    kind: ClassVar[Kind] = Kind.CATEGORICAL

    weights: Array

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        """Put factors side by side, and then their columns in this order."""
        max_categories = max(part.weights.shape[2] for part in parts)
        padded = []
        for part in parts:
            n_extra = max_categories - part.weights.shape[2]
            padded.append(np.pad(part.weights, ((0, 0), (0, 0), (0, n_extra))))
        return cls(_side_by_side(padded, order))

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Its fields, in order."""
        return (self.weights,)

    @cached_property
    def exact(self) -> Array:
        """Whether each cell allows only one category."""
        return np.count_nonzero(self.weights, axis=2) == 1

    @cached_property
    def cases(self) -> Cases | None:
        """The cells sorted by their weights, or None if a column has many different ones."""
        n_rows, n_columns, n_categories = self.weights.shape
        if n_categories > _MAX_CATEGORICAL_CASES:
            return None
        keys = row_hashes(self.weights.reshape(-1, n_categories)).reshape(n_rows, n_columns)
        return Cases.of(self.weights, keys, _MAX_CATEGORICAL_CASES)

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        """Each cell's likeliest category under a flat prior, and the probability of any other."""
        return self.weights.argmax(axis=2), 1 - 1 / self.weights.sum(axis=2)

    def take(self, rows: Index) -> "CategoricalTilt":
        """Select rows."""
        return CategoricalTilt(self.weights[rows])


@dataclass(frozen=True)
class ContinuousTilt:
    """A Gaussian weight on continuous cells: N(observed; y, variance), over the cells that were seen.

    It only shifts a Gaussian Boltzmann machine's visible biases and precisions (Li and Chen, 2020, Theorem 2).

    Attributes
    ----------
    observed : array of shape (rows, columns)
        In float64 and the data's units. It is zero in missing cells.
    variance : array of shape (columns,), (rows, columns) or (rows, columns, columns)
        Of the noise, and zero in an exact cell. Three axes give each row's covariance matrix.
    seen : array of shape (rows, columns)
        False in missing cells.
    likelihoods : tuple of CellLikelihood
        The true weights of any cells whose noise isn't Gaussian. There the Gaussian is a start, for a prior to refine.
    """

    kind: ClassVar[Kind] = Kind.CONTINUOUS

    observed: Array
    variance: Array
    seen: Array
    likelihoods: tuple[CellLikelihood, ...] = ()

    @classmethod
    def of(cls, observed: Array, variance: Array) -> Self:
        """Make one from values and their noise's variance. A cell is missing if its value or its variance is NaN."""
        values = observed.astype(np.float64)
        variance = np.asarray(variance, np.float64)
        seen = ~np.isnan(values)
        if variance.ndim < 2:
            variance = np.broadcast_to(variance, values.shape[1])
        elif variance.ndim == 2:
            seen &= ~np.isnan(variance)
            variance = np.where(seen, variance, 0)
        else:
            seen &= ~np.isnan(np.diagonal(variance, axis1=1, axis2=2))
            variance = np.where(seen[:, None] & seen[:, :, None], variance, 0)
        if not seen.all():
            values = np.where(seen, values, 0)
        return cls(values, variance, seen)

    @classmethod
    def beside(cls, parts: Sequence[Self], order: Array) -> Self:
        """Put factors side by side, and then their columns in this order."""
        new_positions = order.argsort()
        likelihoods = []
        start = 0
        for part in parts:
            for likelihood in part.likelihoods:
                likelihoods.append(replace(likelihood, columns=new_positions[start + likelihood.columns]))
            start += part.seen.shape[1]
        return cls(
            observed=_side_by_side([part.observed for part in parts], order),
            variance=_joint_variance(parts, order),
            seen=_side_by_side([part.seen for part in parts], order),
            likelihoods=tuple(likelihoods),
        )

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The fields of its Gaussian, in order."""
        return self.observed, self.variance, self.seen

    @property
    def cell_variance(self) -> Array:
        """The variance of each cell's noise, as (rows, columns), however `variance` is stored."""
        variance = self.variance
        if variance.ndim == 3:
            variance = np.diagonal(variance, axis1=1, axis2=2)
        return np.broadcast_to(variance, self.seen.shape)

    @property
    def exact(self) -> Array:
        """Whether each cell was seen without noise."""
        return self.seen & (self.cell_variance == 0)

    @property
    def is_informed(self) -> Array:
        """Whether anything is known of each cell. One that is only known to be past a limit isn't `seen`."""
        informed = self.seen.copy()
        for likelihood in self.likelihoods:
            informed[:, likelihood.columns] |= likelihood.cells
        return informed

    @property
    def alike(self) -> bool:
        """Whether all rows have the same Gaussian noise, and no missing values."""
        return self.variance.ndim == 1 and not self.likelihoods and bool(self.seen.all())

    @property
    def flat_moments(self) -> tuple[Array, Array]:
        """Each seen cell's posterior mean and variance under a flat prior."""
        return self.observed, self.cell_variance

    def take(self, rows: Index) -> "ContinuousTilt":
        """Select rows."""
        variance = self.variance
        if variance.ndim > 1:
            variance = variance[rows]
        likelihoods = tuple(likelihood.take(rows) for likelihood in self.likelihoods)
        return ContinuousTilt(self.observed[rows], variance, self.seen[rows], likelihoods)

    def without(self, cells: Array) -> "ContinuousTilt":
        """Treat the cells of this mask as missing."""
        values = np.where(cells | ~self.seen, np.nan, self.observed)
        likelihoods = tuple(likelihood.without(cells) for likelihood in self.likelihoods)
        return replace(self.of(values, self.variance), likelihoods=likelihoods)

    def noise(self, generator: np.random.Generator) -> Array:
        """Draw (rows, columns) from N(0, variance)."""
        standard = generator.standard_normal(self.seen.shape)
        if self.variance.ndim < 3:
            return standard * np.sqrt(self.variance)
        eigenvalues, eigenvectors = np.linalg.eigh(self.variance)  # A Cholesky factor would fail on exact cells.
        scaled = np.sqrt(np.maximum(eigenvalues, 0)) * standard
        return (eigenvectors @ scaled[:, :, None])[:, :, 0]

    # The rest is for expectation propagation: see `debolt.core.cell_likelihood`.

    @property
    def is_approximated(self) -> Array:
        """Whether each row has a cell whose likelihood isn't Gaussian."""
        approximated = np.zeros(len(self), bool)
        for likelihood in self.likelihoods:
            approximated |= likelihood.cells.any(axis=1)
        return approximated

    def plain(self) -> "ContinuousTilt":
        """Keep the Gaussian, and drop the true likelihoods."""
        return replace(self, likelihoods=())

    def with_likelihood(self, channel: HasTiltedMoments, observed: Array, cells: Array) -> "ContinuousTilt":
        """Give the cells of this mask a channel's likelihood, in place of any that they had."""
        others = [likelihood.without(cells) for likelihood in self.likelihoods]
        added = CellLikelihood(channel, np.arange(cells.shape[1]), observed, cells)
        return replace(self, likelihoods=(*others, added))

    def tilted_moments(self, cavity: Array, guess: Array) -> Array:
        """Give what `HasTiltedMoments.tilted_moments` does, with NaN in the cells that have no such likelihood."""
        moments = np.full((3, *self.seen.shape), np.nan)
        for likelihood in self.likelihoods:
            likelihood.write_moments(moments, cavity, guess)
        return moments

    def changed(self, cells: Array, observed: Array, variance: Array) -> "ContinuousTilt":
        """Give a plain Gaussian tilt in which these cells have new values, with independent errors."""
        variance = np.where(cells, variance, self.cell_variance)
        if self.variance.ndim == 3:
            involves_changed = cells[:, None] | cells[:, :, None]
            variance = np.where(involves_changed, _diagonal_matrices(variance), self.variance)
        return ContinuousTilt(np.where(cells, observed, self.observed), variance, self.seen | cells)


Factor = BinaryTilt | CategoricalTilt | ContinuousTilt


def _side_by_side(arrays: Sequence[Array], order: Array) -> Array:
    return np.hstack(arrays).take(order, axis=1)  # Indexing would leave it out of C order.


def _diagonal_matrices(diagonals: Array) -> Array:
    return diagonals[:, None] * np.eye(diagonals.shape[1])


def _joint_variance(parts: Sequence[ContinuousTilt], order: Array) -> Array:
    """Give the variance of independent factors side by side, with the fewest axes that can hold it."""
    n_axes = max(part.variance.ndim for part in parts)
    if n_axes == 1:
        return np.hstack([part.variance for part in parts])[..., order]
    cell_variance = np.hstack([part.cell_variance for part in parts])
    if n_axes == 2:
        return cell_variance[..., order]
    covariance = _diagonal_matrices(cell_variance)
    start = 0
    for part in parts:
        stop = start + part.seen.shape[1]
        if part.variance.ndim == 3:
            covariance[:, start:stop, start:stop] = part.variance
        start = stop
    return covariance[:, order][..., order]
