"""The family of Gaussian components with full covariances.

Learning them through Gaussian noise is extreme deconvolution (Bovy, Hogg and Roweis, 2011).
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.storage import NOT_STORED
from debolt.core.tilt import Tilt
from debolt.priors.gaussian.shrinkage import clean_covariances, toward_sample
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.priors.mixture import gaussian_posteriors
from debolt.priors.mixture.family import LearnablePosteriors
from debolt.runtime.arrays import Array, blocks

_PSEUDO_COUNT = 1e-6  # It keeps an empty component from dividing by zero.
_CELLS_A_DRAW = 2**22  # Conditioning may hold a covariance for each row, so this bounds the memory.
_SPLIT_DISTANCE = 0.6  # in the parent's standard deviations. Below 1, the twins can still share its covariance.


@dataclass(frozen=True, eq=False)
class Gaussians:
    """The family of continuous columns. `LearnableFamily` says what most of its methods are for.

    Attributes
    ----------
    centre, units : arrays of shape (columns,)
        The components are of (y − centre) / units.
    means : array of shape (components, columns)
    covariances : array of shape (components, columns, columns)
    diagonal : bool
        Whether the M-step keeps the columns independent. This and the rest only guide learning, and aren't stored.
    low_rank : bool
        Whether the M-step takes all that doesn't stand out of the noise to be noise.
    min_variances, max_variances : arrays of shape (columns,), or floats
        The variances that the M-step may give each column.
    unshrunk : bool
        Whether the M-step keeps even the correlations that sampling error could explain, where there are rows enough.
    may_sketch : bool
        Whether it is a lone component in an E-step. That needs only sums over the rows, which can be approximated.
    """

    kind: ClassVar[Kind] = Kind.CONTINUOUS

    centre: Array
    units: Array
    means: Array
    covariances: Array
    diagonal: bool = field(default=False, metadata=NOT_STORED)
    low_rank: bool = field(default=False, metadata=NOT_STORED)
    min_variances: Array | float = field(default=0.0, metadata=NOT_STORED)
    max_variances: Array | float = field(default=np.inf, metadata=NOT_STORED)
    unshrunk: bool = field(default=False, metadata=NOT_STORED)
    may_sketch: bool = field(default=False, metadata=NOT_STORED)

    @classmethod
    def of(cls, whitening: Whitening) -> Self:
        """Make a family whose one component is this Gaussian."""
        n_columns = len(whitening.centre)
        loading = whitening.unwhiten(np.eye(n_columns)) / whitening.units
        covariance = loading.T @ loading
        return cls(whitening.centre, whitening.units, np.zeros((1, n_columns)), covariance[None])

    def whitening(self, component: int) -> Whitening:
        """Give a component on its principal axes, the widest first."""
        variances, axes = np.linalg.eigh(self.covariances[component])
        centre = self.centre + self.units * self.means[component]
        scales = np.sqrt(variances[::-1].clip(1e-30))
        return Whitening(centre, self.units, scales, axes.T[::-1].copy())

    def check(self, n_components: int, kinds: ColumnKinds) -> None:
        """Raise ValueError unless it has this many components, these columns and positive definite covariances."""
        n_columns = len(kinds)
        shapes = [self.centre.shape, self.units.shape, self.means.shape, self.covariances.shape]
        expected = [(n_columns,), (n_columns,), (n_components, n_columns), (n_components, n_columns, n_columns)]
        if shapes != expected or self.units.min() <= 0:
            raise ValueError("its components don't match")
        np.linalg.cholesky(self.covariances)

    # Inference.

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows like these to condition on at once."""
        return gaussian_posteriors.block_size(self, tilt.continuous)

    def given(self, tilt: Tilt) -> LearnablePosteriors:
        """Condition every component on each row's tilt."""
        if tilt.continuous.likelihoods:
            return gaussian_posteriors.RefinedPosteriors(self, tilt.continuous)
        return gaussian_posteriors.GaussianPosteriors(self, tilt.continuous)

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row from each of these components."""
        n_columns = len(self.centre)
        draws = np.empty((len(components), n_columns))
        for component in np.unique(components):
            whitening = self.whitening(component)
            members = np.flatnonzero(components == component)
            for part in blocks(len(members), _CELLS_A_DRAW // n_columns**2 + 64):
                rows = members[part]
                if tilt is None:
                    standard = generator.standard_normal((len(rows), n_columns))
                    draws[rows] = whitening.centre + whitening.unwhiten(standard)
                else:
                    sites, _ = gaussian_posteriors.refined(self.only(component), tilt.continuous.take(rows))
                    draws[rows] = Conditioned(whitening, sites).draw(np.zeros(n_columns), generator)
        return draws

    # Learning.

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """Take an M-step, with shrinkage of the covariances.

        The statistics still hold the noise that all rows share. Subtracting it here saves hundreds of steps. They
        bring their own counts, which leave out any rows that were skipped as too unlikely.
        """
        counts, residual_sums, product_sums, noise_sums = statistics
        counts = counts + _PSEUDO_COUNT
        shifts = residual_sums / counts[:, None]
        noise = noise_sums / counts[:, None]
        scatter = product_sums / counts[:, None, None] - shifts[:, :, None] * shifts[:, None]
        scatter = (scatter + scatter.mT) / 2  # Each step would multiply any asymmetry that rounding left.
        covariances = clean_covariances(scatter, counts, noise, self.diagonal, self.low_rank)
        if self.unshrunk:
            covariances = toward_sample(covariances, scatter, counts, noise)
        return replace(self, means=self.means + shifts, covariances=self._bounded(covariances))

    def _bounded(self, covariances: Array) -> Array:
        """Raise the variances that are too small, in place, and scale down the columns whose variances are too large.

        Where most cells are missing, each step would otherwise add its posterior variance to that of the last.
        """
        columns = np.arange(len(self.centre))
        variances = np.maximum(covariances[:, columns, columns], self.min_variances)
        covariances[:, columns, columns] = variances
        scales = np.sqrt(np.minimum(self.max_variances / variances, 1))
        return covariances * scales[:, None] * scales[:, :, None]

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Extrapolate the means, and the covariances' Cholesky factors, whose squares can't be negative."""
        factors = np.linalg.cholesky(self.covariances)
        factors = factors + momentum * (factors - np.linalg.cholesky(earlier.covariances))
        covariances = 0.99 * factors @ factors.mT + 0.01 * self.covariances  # The second term keeps them invertible.
        means = self.means + momentum * (self.means - earlier.means)
        return replace(self, means=means, covariances=covariances)

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """Append a twin for each of these components, and move the two apart along a random direction.

        One is made wider than the other, so that they can part by their scales as well as by their means.
        """
        standard = generator.standard_normal((len(parents), len(self.centre), 1))
        directions = self.covariances[parents] @ standard
        nudges = _SPLIT_DISTANCE * (directions / np.sqrt(standard.mT @ directions))[:, :, 0]
        narrowed = self.covariances[parents] - nudges[:, :, None] * nudges[:, None]

        means = np.vstack([self.means, self.means[parents] + nudges])
        means[parents] -= nudges
        covariances = np.vstack([self.covariances, 1.2 * narrowed])
        covariances[parents] = 0.8 * narrowed
        return replace(self, means=means, covariances=covariances)

    def split_priorities(self, weights: Array) -> Array:
        """Rate each component by its weight and its variance. A covariance needs many rows, so weight counts more."""
        return weights**1.5 * np.trace(self.covariances, axis1=1, axis2=2)

    # Other families that are made from it.

    def take(self, components: Array) -> Self:
        """Keep only these components."""
        return replace(self, means=self.means[components], covariances=self.covariances[components])

    def only(self, component: int) -> Self:
        """Keep only this component."""
        return self.take(np.array([component]))

    def borrowing(self, is_borrowed: Array, weights: Array) -> Self:
        """Make some columns of some components depend on the other columns as they do in the whole mixture.

        `is_borrowed` is a (components, columns) mask of those.
        """
        mean, covariance = self._overall_moments(weights)
        if self.diagonal:
            covariance = np.diag(np.diag(covariance))
        means = self.means.copy()
        covariances = self.covariances.copy()
        for component in np.flatnonzero(is_borrowed.any(axis=1)):
            kept = ~is_borrowed[component]
            slopes = np.linalg.solve(covariance[kept][:, kept], covariance[kept]).T
            difference = (covariances[component] - covariance)[kept][:, kept]
            means[component] = mean + slopes @ (means[component] - mean)[kept]
            borrowed = covariance + slopes @ difference @ slopes.T
            covariances[component] = (borrowed + borrowed.T) / 2
        return replace(self, means=means, covariances=covariances)

    def unlinked(self, columns: Array) -> Self:
        """Make the columns of this mask independent of all others, within each component."""
        is_cut = (columns[:, None] | columns) & ~np.eye(len(columns), dtype=bool)
        return replace(self, covariances=np.where(is_cut, 0, self.covariances))

    def standardised(self, weights: Array, keep_units: bool) -> Self:
        """Give the same distribution, with the mixture's mean for its centre and standard deviations for its units."""
        mean, covariance = self._overall_moments(weights)
        scales = np.ones(len(mean))
        if not keep_units:
            scales = np.sqrt(np.diag(covariance))
        return replace(
            self,
            centre=self.centre + self.units * mean,
            units=self.units * scales,
            means=(self.means - mean) / scales,
            covariances=self.covariances / np.outer(scales, scales),
            min_variances=self.min_variances / scales**2,
            max_variances=self.max_variances / scales**2,
        )

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Self:
        """Give the family of centre + y loading + z rest, where z is standard normal and independent of y."""
        scaled_loading = self.units[:, None] * loading
        units = np.linalg.norm(np.vstack([loading, rest]), axis=0)
        means = self.means @ scaled_loading / units
        covariances = (scaled_loading.T @ self.covariances @ scaled_loading + rest.T @ rest) / np.outer(units, units)
        return type(self)(centre + self.centre @ loading, units, means, covariances)

    def _overall_moments(self, weights: Array) -> tuple[Array, Array]:
        """Give the mean and covariance of the whole mixture, in the family's units."""
        mean = weights @ self.means
        offsets = self.means - mean
        covariance = np.tensordot(weights, self.covariances, 1) + (weights * offsets.T) @ offsets
        return mean, covariance
