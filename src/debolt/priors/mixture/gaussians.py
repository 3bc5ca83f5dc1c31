"""Gaussian components with full covariances.

Learning them through Gaussian noise is extreme deconvolution (Bovy, Hogg and Roweis, 2011).
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import ContinuousTilt, Moments
from debolt.priors.gaussian import propagation
from debolt.priors.gaussian.shrinkage import clean_covariances, toward_sample
from debolt.priors.gaussian.sketch import ROWS_A_SKETCH, Sketch, has_costly_blanks
from debolt.priors.gaussian.solvers import cells_a_row, solver_for
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.priors.mixture.wiener import WienerFilters
from debolt.runtime.arrays import Array, blocks

_FAR = 40.0  # Nats under Gaussian tilts. Where tails are exponential, as for counts, that is about 9.


@dataclass(frozen=True, eq=False)
class Gaussians:
    """The means (components, n) and covariances (components, n, n) are of (y − centre) / units.

    diagonal: whether the M-step keeps the columns independent. least, largest: the variances that it may give each.
    low_rank: whether it takes all that doesn't stand out of the noise to be noise.
    unshrunk: whether it keeps even the correlations that luck could explain, where there are rows enough.
    sketched: whether it is one component in an E-step, which needs only sums over the rows.
    """

    centre: Array
    units: Array
    means: Array
    covariances: Array
    diagonal: bool = False
    low_rank: bool = False
    least: Array | float = 0.0
    largest: Array | float = np.inf
    unshrunk: bool = False
    sketched: bool = False

    @classmethod
    def of(cls, whitening: Whitening) -> Self:
        loading = whitening.unwhiten(np.eye(len(whitening.centre))) / whitening.units
        return cls(whitening.centre, whitening.units, np.zeros((1, len(loading))), (loading.T @ loading)[None])

    def whitening(self, component: int) -> Whitening:
        variances, axes = np.linalg.eigh(self.covariances[component])
        centre = self.centre + self.units * self.means[component]
        return Whitening(centre, self.units, np.sqrt(variances[::-1].clip(1e-30)), axes.T[::-1].copy())

    def rows_a_block(self, tilt: ContinuousTilt) -> int:
        if tilt.alike:
            _filters(self, tilt.variance.tobytes())  # Made once, before the threads ask for them.
            return 2048
        if self.sketched and has_costly_blanks(tilt.variance, tilt.seen):
            return ROWS_A_SKETCH
        return int(np.clip(2**23 // (len(self.means) * cells_a_row(tilt.variance, tilt.seen)), 8, 4096))

    def given(self, tilt: ContinuousTilt) -> "_Given | _Refined":
        return _Refined(self, tilt) if tilt.likelihoods else _Given(self, tilt)

    def only(self, component: int) -> Self:
        return self.take(np.array([component]))

    def take(self, components: Array) -> Self:
        """Return these components alone."""
        return replace(self, means=self.means[components], covariances=self.covariances[components])

    def overall(self, weights: Array) -> tuple[Array, Array]:
        """Return the mean and covariance of the whole mixture, in the family's units."""
        mean = weights @ self.means
        offsets = self.means - mean
        covariance = np.tensordot(weights, self.covariances, 1) + (weights * offsets.T) @ offsets
        return mean, covariance

    def borrowing(self, wanted: Array, weights: Array) -> Self:
        """Return the family with some columns of some components regressed on the others, as in the whole mixture.

        `wanted` is a (components, columns) mask of those.
        """
        mean, covariance = self.overall(weights)
        if self.diagonal:
            covariance = np.diag(np.diag(covariance))
        means = self.means.copy()
        covariances = self.covariances.copy()
        for component in np.flatnonzero(wanted.any(axis=1)):
            kept = ~wanted[component]
            slopes = np.linalg.solve(covariance[kept][:, kept], covariance[kept]).T
            difference = (covariances[component] - covariance)[kept][:, kept]
            means[component] = mean + slopes @ (means[component] - mean)[kept]
            borrowed = covariance + slopes @ difference @ slopes.T
            covariances[component] = (borrowed + borrowed.T) / 2
        return replace(self, means=means, covariances=covariances)

    def standardised(self, weights: Array, keep_units: bool) -> Self:
        """Return the same distribution, with the mixture's own mean for its centre and deviations for its units."""
        mean, covariance = self.overall(weights)
        scales = np.ones(len(mean))
        if not keep_units:
            scales = np.sqrt(np.diag(covariance))
        return replace(
            self,
            centre=self.centre + self.units * mean,
            units=self.units * scales,
            means=(self.means - mean) / scales,
            covariances=self.covariances / np.outer(scales, scales),
            least=self.least / scales**2,
            largest=self.largest / scales**2,
        )

    def refined(self, tilt: ContinuousTilt) -> tuple[ContinuousTilt, Array]:
        """For a family of one component."""

        def posterior(sites: ContinuousTilt) -> tuple[Array, Array]:
            moments = _Given(self, sites).moments(np.ones((1, len(sites))), with_variance=True)
            return moments.mean, np.asarray(moments.variance)

        return propagation.refined(tilt, posterior)

    def draw(self, components: Array, tilt: ContinuousTilt | None, generator: np.random.Generator) -> Array:
        rows = np.empty((len(components), len(self.centre)))
        for component in np.unique(components):
            whitening, members = self.whitening(component), np.flatnonzero(components == component)
            for own in (members[part] for part in blocks(len(members), 2**22 // rows.shape[1] ** 2 + 64)):
                if tilt is None:
                    rows[own] = whitening.centre + whitening.unwhiten(generator.standard_normal(rows[own].shape))
                else:
                    rows[own] = Conditioned(whitening, self.only(component).refined(tilt.take(own))[0]).draw(
                        np.zeros(rows.shape[1]), generator
                    )
        return rows

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """The moments still hold the noise that all rows have at least. Taking it off here saves hundreds of steps."""
        counts, first, second, noise = statistics
        counts = counts + 1e-6
        shift = first / counts[:, None]
        scatter = second / counts[:, None, None] - shift[:, :, None] * shift[:, None]
        scatter = (scatter + scatter.mT) / 2  # Each step would multiply any asymmetry that rounding left.
        covariances = clean_covariances(scatter, counts, noise / counts[:, None], self.diagonal, self.low_rank)
        if self.unshrunk:
            covariances = toward_sample(covariances, scatter, counts, noise / counts[:, None])
        along = np.arange(len(self.centre))
        covariances[:, along, along] = np.maximum(covariances[:, along, along], self.least)
        # Where most cells are blank, each step would add its doubt to that of the last.
        kept = np.sqrt(np.minimum(self.largest / np.diagonal(covariances, axis1=1, axis2=2), 1))
        return replace(self, means=self.means + shift, covariances=covariances * kept[:, None] * kept[:, :, None])

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """In the covariances' roots, whose squares stay positive."""
        now, before = np.linalg.cholesky(self.covariances), np.linalg.cholesky(earlier.covariances)
        roots = now + momentum * (now - before)
        covariances = 0.99 * roots @ roots.mT + 0.01 * self.covariances
        return replace(self, means=self.means + momentum * (self.means - earlier.means), covariances=covariances)

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """Apart along a random direction, and one wider than the other."""
        standard = generator.standard_normal((len(parents), len(self.centre), 1))
        pulled = self.covariances[parents] @ standard
        nudge = 0.6 * (pulled / np.sqrt(standard.mT @ pulled))[:, :, 0]
        narrowed = self.covariances[parents] - nudge[:, :, None] * nudge[:, None]
        means, covariances = (
            np.vstack([self.means, self.means[parents] + nudge]),
            np.vstack([self.covariances, 1.2 * narrowed]),
        )
        means[parents] -= nudge
        covariances[parents] = 0.8 * narrowed
        return replace(self, means=means, covariances=covariances)

    def looseness(self, weights: Array) -> Array:
        """A covariance needs many rows, so heavy components go first."""
        return weights**1.5 * np.trace(self.covariances, axis1=1, axis2=2)

    def to_arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("centre", "units", "means", "covariances")}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], components: int, kinds: ColumnKinds) -> Self:
        family, size = cls(arrays["centre"], arrays["units"], arrays["means"], arrays["covariances"]), len(kinds)
        shapes = [array.shape for array in family.to_arrays().values()]
        if shapes != [(size,), (size,), (components, size), (components, size, size)] or family.units.min() <= 0:
            raise ValueError("its components don't match")
        np.linalg.cholesky(family.covariances)
        return family


@lru_cache(maxsize=4)
def _filters(family: Gaussians, variance: bytes) -> WienerFilters:
    return WienerFilters(family.means, family.covariances, np.frombuffer(variance) / family.units**2)


class _Given:
    """It works in the family's units."""

    def __init__(self, family: Gaussians, tilt: ContinuousTilt) -> None:
        self._family, self._tilt, units = family, tilt, family.units
        rows = (tilt.observed - family.centre) / units
        if tilt.alike:
            self._rows = _filters(family, tilt.variance.tobytes()).given(rows)
        else:
            noise = tilt.variance / (np.outer(units, units) if tilt.variance.ndim == 3 else units**2)
            self._rows = _Solved(family, rows, noise, tilt.seen)  # type: ignore[assignment]
        self.statistics = self._rows.statistics
        self.log_likelihoods = self._rows.log_likelihoods
        self.log_likelihoods -= np.log(units).sum() if tilt.alike else tilt.seen @ np.log(units)

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        (mean, variance), family, exact = (
            self._rows.moments(responsibilities, with_variance),
            self._family,
            self._tilt.exact,
        )
        mean = np.where(exact, self._tilt.observed, family.centre + family.units * mean)
        return Moments(mean, np.where(exact, 0, variance.clip(0) * family.units**2) if with_variance else None)


class _Refined:
    """Under likelihoods that aren't Gaussian, each component has its own tilt for the rows that it might explain."""

    def __init__(self, family: Gaussians, tilt: ContinuousTilt) -> None:
        rough = _Given(family, tilt.plain()).log_likelihoods
        # Heavy tails can overturn a large lead, in a row that no component fits.
        best = rough.max(axis=0)
        reach = _FAR + 4 * np.maximum(_typical_log_likelihoods(family, tilt.plain(), rough.argmax(axis=0)) - best, 0)
        self._rows, self._each = [], []
        self.log_likelihoods = np.full(rough.shape, -1e30)
        for component, own in enumerate(rough):
            in_reach = own > best - reach
            # One row is always worked, so that no component's statistics are empty, but it counts only if in reach.
            rows = np.flatnonzero(in_reach | (np.arange(len(own)) == (own - best).argmax()))
            sites, constant = (alone := family.only(component)).refined(tilt.take(rows))
            self._rows.append(rows)
            self._each.append(given := _Given(alone, sites))
            self.log_likelihoods[component, rows] = np.where(in_reach[rows], given.log_likelihoods[0] + constant, -1e30)
        self._shape = tilt.seen.shape

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        parts = [
            given.moments(np.ones((1, len(rows))), with_variance)
            for rows, given in zip(self._rows, self._each, strict=True)
        ]
        mean, variance, total = np.zeros((3, *self._shape))
        for rows, weights, own in zip(self._rows, responsibilities, parts, strict=True):
            total[rows] += weights[rows, None]
            step = own.mean - mean[rows]  # Welford's way, which leaves an exact cell as it is.
            mean[rows] += weights[rows, None] / total[rows] * step
            variance[rows] += weights[rows, None] * (
                step * (own.mean - mean[rows]) + (own.variance if with_variance else 0)
            )
        return Moments(mean, variance / total if with_variance else None)

    def statistics(self, responsibilities: Array) -> list[Array]:
        parts = zip(self._rows, responsibilities, self._each, strict=True)
        return [
            *map(np.concatenate, zip(*(given.statistics(own[None, rows]) for rows, own, given in parts), strict=True))
        ]


def _typical_log_likelihoods(family: Gaussians, tilt: ContinuousTilt, components: Array) -> Array:
    """Return what each row's component would give an ordinary row of its own, with that row's noise."""
    centres = (family.centre + family.units * family.means[components]) * tilt.seen
    peaks = _Given(family, replace(tilt, observed=centres)).log_likelihoods[components, np.arange(len(tilt))]
    return peaks - tilt.seen.sum(axis=1) / 2


class _Solved:
    """Rows that differ in their noise or their blanks."""

    def __init__(self, family: Gaussians, rows: Array, noise: Array, seen: Array) -> None:
        self._means, self._covariances = family.means, family.covariances
        self._noise, self._seen = noise, seen
        solver: Any = Sketch if family.sketched and has_costly_blanks(noise, seen) else solver_for
        self._solver = solver(family.covariances, noise, seen)
        residuals = (np.ascontiguousarray(rows.T) - family.means[:, :, None]) * seen.T
        self._solved = self._solver.solve(residuals.mT).mT
        self.log_likelihoods = -(np.einsum("kir,kir->kr", residuals, self._solved) + self._solver.log_determinant()) / 2

    def moments(self, responsibilities: Array, with_variance: bool) -> tuple[Array, Array]:
        means, weights = self._means[:, :, None] + self._covariances @ self._solved, responsibilities[:, None]
        mean = (weights * means).sum(axis=0)
        within = self._solver.clean_variance().mT if with_variance else 0
        return mean.T, (weights * (np.square(means - mean) + within)).sum(axis=0).T

    def statistics(self, responsibilities: Array) -> list[Array]:
        counts, size = responsibilities.sum(axis=1), self._seen.shape[1]
        shared = np.broadcast_to(self._noise if self._noise.ndim == 1 else 0.0, (len(counts), size))
        if self._noise.ndim == 2:  # With this mean of the rows' own, the step is about that of Fisher scoring.
            information = np.where(self._seen, 1 / np.square(self._noise.clip(1e-75, 1e75)), 0)
            shared = np.sqrt((responsibilities @ self._seen) / (responsibilities @ information + 1e-300))
        totals = self._covariances + shared[:, :, None] * np.eye(size)
        weighted = self._solved * responsibilities[:, None]
        inverses = self._solver.total(responsibilities)
        second = totals @ (weighted @ self._solved.mT - inverses) @ totals + counts[:, None, None] * totals
        return [counts, (totals @ weighted.sum(axis=2, keepdims=True))[:, :, 0], second, shared * counts[:, None]]
