"""The posteriors of Gaussian components, by whichever method the tilt allows.

| Tilt | Method |
|---|---|
| One Gaussian noise, and nothing missing | A Wiener filter for each component, which all rows share |
| One Gaussian noise, and missing values | For each component and row, a linear system in its missing cells |
| Gaussian, but different from row to row | A linear system for each component and row |
| Any other likelihood | Expectation propagation, which finds a Gaussian tilt for each component and row |

Their statistics are four sums over the rows, for each component and in the family's units: the responsibilities, the
residuals from its mean, the residuals' outer products, and the variances of the noise that is left in those.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.moments import Moments
from debolt.priors.gaussian import propagation
from debolt.priors.gaussian.sketch import ROWS_A_SKETCH, Sketch, has_costly_missing_values
from debolt.priors.gaussian.solvers import Solver, cells_a_row, solver_for
from debolt.priors.mixture.completion import Completed
from debolt.priors.mixture.wiener import Filtered, WienerFilters
from debolt.runtime import parallel
from debolt.runtime.arrays import Array

if TYPE_CHECKING:
    from debolt.priors.mixture.gaussians import Gaussians

_CELLS_A_BLOCK = 2**23  # It bounds the memory of the rows' linear systems.
_CACHED_CELLS = 2**19  # Systems that fit in the cache are solved up to twice as fast.
_MIN_CACHED_ROWS = 256  # With fewer, Python's overhead outweighs that.
_FILTERED_ROWS_A_BLOCK = 2048  # Enough to hide Python's overhead, and few enough to share among threads.
_MAX_COMPLETED_COLUMNS = 128  # With more, BLAS is quicker than the kernels.
_REACH = 40.0  # Nats under Gaussian tilts. Where tails are exponential, as for counts, that is about 9.
_OUT_OF_REACH = -1e30  # A log-likelihood that stands for −∞, and gives no NaN when it is subtracted from itself.


def block_size(family: "Gaussians", tilt: ContinuousTilt) -> int:
    """Say how many rows like these to condition the family on at once."""
    if tilt.alike:
        _filters(family, tilt.variance.tobytes())  # They are made here once, before the threads ask for them.
        return _FILTERED_ROWS_A_BLOCK
    if _is_completed(tilt):
        return _FILTERED_ROWS_A_BLOCK
    if family.may_sketch and has_costly_missing_values(tilt.variance, tilt.seen):
        return ROWS_A_SKETCH
    cells = len(family.means) * cells_a_row(tilt.variance, tilt.seen)
    n_rows = _CELLS_A_BLOCK // cells
    if tilt.variance.ndim > 1 and not tilt.likelihoods:  # Other rows share work, which each block would repeat.
        n_rows = min(n_rows, max(_CACHED_CELLS // cells, _MIN_CACHED_ROWS))
    return int(np.clip(n_rows, 8, 4096))


def refined(component: "Gaussians", tilt: ContinuousTilt) -> tuple[ContinuousTilt, Array]:
    """Find the Gaussian tilt that stands in for any other under one component, and each row's log constant."""

    def posterior(sites: ContinuousTilt) -> tuple[Array, Array]:
        moments = GaussianPosteriors(component, sites).moments(np.ones((1, len(sites))), with_variance=True)
        return moments.mean, np.asarray(moments.variance)

    return propagation.refined(tilt, posterior)


def _is_completed(tilt: ContinuousTilt) -> bool:
    return tilt.variance.ndim == 1 and not tilt.likelihoods and len(tilt.variance) <= _MAX_COMPLETED_COLUMNS


@lru_cache(maxsize=4)
def _filters(family: "Gaussians", noise_variances: bytes) -> WienerFilters:
    return WienerFilters(family.means, family.covariances, np.frombuffer(noise_variances) / family.units**2)


class GaussianPosteriors:
    """The posteriors under a Gaussian tilt. It converts between the data's units and the family's."""

    def __init__(self, family: "Gaussians", tilt: ContinuousTilt) -> None:
        self._family = family
        self._tilt = tilt
        units = family.units
        rows = (tilt.observed - family.centre) / units
        self._in_units: Filtered | Completed | _Solved
        if tilt.alike:
            self._in_units = Filtered(_filters(family, tilt.variance.tobytes()), rows)
            log_jacobian = np.log(units).sum()
        elif _is_completed(tilt):
            self._in_units = Completed(family.means, family.covariances, rows, tilt.variance / units**2, tilt.seen)
            log_jacobian = tilt.seen @ np.log(units)
        else:
            variance_units = np.outer(units, units) if tilt.variance.ndim == 3 else units**2
            self._in_units = _Solved(family, rows, tilt.variance / variance_units, tilt.seen)
            log_jacobian = tilt.seen @ np.log(units)
        self.log_likelihoods = self._in_units.log_likelihoods
        self.log_likelihoods -= log_jacobian

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each row's moments. An exact cell keeps its value to the last bit."""
        family = self._family
        tilt = self._tilt
        mean, variance = self._in_units.moments(responsibilities, with_variance)
        mean = np.where(tilt.exact, tilt.observed, family.centre + family.units * mean)
        if not with_variance:
            return Moments(mean, None)
        return Moments(mean, np.where(tilt.exact, 0, variance.clip(0) * family.units**2))

    def pair_moments(self, components: Array, rows: Array) -> tuple[Array, Array]:
        """Give the (pairs, columns) means and variances of each of these rows under the component beside it."""
        mean, variance = self._in_units.pair_moments(components, rows)
        return self._family.centre + self._family.units * mean, variance.clip(0) * self._family.units**2

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the four sums that the M-step needs."""
        return self._in_units.statistics(responsibilities)


class RefinedPosteriors:
    """The posteriors under likelihoods that aren't Gaussian.

    Refining a tilt is costly, so each component does it only for the rows that it might explain.
    """

    def __init__(self, family: "Gaussians", tilt: ContinuousTilt) -> None:
        rough = GaussianPosteriors(family, tilt.plain()).log_likelihoods
        highest = rough.max(axis=0)
        # Heavy tails can overturn a large lead, in a row that no component fits.
        misfit = _typical_log_likelihoods(family, tilt.plain(), rough.argmax(axis=0)) - highest
        in_reach = rough > highest - (_REACH + 4 * np.maximum(misfit, 0))

        def refine(component: int) -> tuple[Array, GaussianPosteriors, Array]:
            # One row is always refined, so that no component's statistics are empty. It counts only if in reach.
            is_refined = in_reach[component].copy()
            is_refined[(rough[component] - highest).argmax()] = True
            rows = np.flatnonzero(is_refined)
            alone = family.only(component)
            sites, log_constant = refined(alone, tilt.take(rows))
            return rows, GaussianPosteriors(alone, sites), log_constant

        self._shape = tilt.seen.shape
        self._by_component: list[tuple[Array, GaussianPosteriors]] = []
        self.log_likelihoods = np.full(rough.shape, _OUT_OF_REACH)
        for component, (rows, posteriors, log_constant) in enumerate(parallel.run(refine, range(len(rough)))):
            self._by_component.append((rows, posteriors))
            log_likelihoods = posteriors.log_likelihoods[0] + log_constant
            self.log_likelihoods[component, rows] = np.where(in_reach[component, rows], log_likelihoods, _OUT_OF_REACH)

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each row's moments. Welford's updates mix the components', and leave an exact cell as it is."""
        mean, squares, total = np.zeros((3, *self._shape))
        for component, (rows, posteriors) in enumerate(self._by_component):
            moments = posteriors.moments(np.ones((1, len(rows))), with_variance)
            weights = responsibilities[component, rows, None]
            total[rows] += weights
            step = moments.mean - mean[rows]
            mean[rows] += weights / total[rows] * step
            if with_variance:
                squares[rows] += weights * (step * (moments.mean - mean[rows]) + moments.variance)
        return Moments(mean, squares / total if with_variance else None)

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the four sums that the M-step needs."""
        by_component = []
        for weights, (rows, posteriors) in zip(responsibilities, self._by_component, strict=True):
            by_component.append(posteriors.statistics(weights[None, rows]))
        return [np.concatenate(sums) for sums in zip(*by_component, strict=True)]


def _typical_log_likelihoods(family: "Gaussians", tilt: ContinuousTilt, components: Array) -> Array:
    """Give what each row's component would give one of its ordinary members, with that row's noise."""
    centres = (family.centre + family.units * family.means[components]) * tilt.seen
    log_likelihoods = GaussianPosteriors(family, replace(tilt, observed=centres)).log_likelihoods
    peaks = log_likelihoods[components, np.arange(len(tilt))]
    return peaks - tilt.seen.sum(axis=1) / 2


class _Solved:
    """The posteriors of rows that differ in their noise or their missing values, in the family's units."""

    def __init__(self, family: "Gaussians", rows: Array, noise: Array, seen: Array) -> None:
        self._means = family.means
        self._covariances = family.covariances
        self._noise = noise
        self._seen = seen
        self._solver: Solver | Sketch
        if family.may_sketch and has_costly_missing_values(noise, seen):
            self._solver = Sketch(family.covariances, noise, seen)
        else:
            self._solver = solver_for(family.covariances, noise, seen)

        # Both are (components, columns, rows). The second is (covariance + noise)⁻¹ times the first, in the cells seen.
        residuals = (np.ascontiguousarray(rows.T) - family.means[:, :, None]) * seen.T
        self._solved = self._solver.solve(residuals.mT).mT
        squared_distances = np.einsum("kir,kir->kr", residuals, self._solved)
        self.log_likelihoods = -(squared_distances + self._solver.log_determinant()) / 2

    def moments(self, responsibilities: Array, with_variance: bool) -> tuple[Array, Array]:
        component_means = self._means[:, :, None] + self._covariances @ self._solved
        weights = responsibilities[:, None]
        mean = (weights * component_means).sum(axis=0)
        variances = np.square(component_means - mean)
        if with_variance:
            assert not isinstance(self._solver, Sketch), "a sketch has no variance for each row"
            variances = variances + self._solver.clean_variance().mT
        return mean.T, (weights * variances).sum(axis=0).T

    def pair_moments(self, components: Array, rows: Array) -> tuple[Array, Array]:
        assert not isinstance(self._solver, Sketch), "a sketch has no variance for each row"
        means = (self._means[:, :, None] + self._covariances @ self._solved).mT
        return means[components, rows], np.broadcast_to(self._solver.clean_variance(), means.shape)[components, rows]

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the expected sums, not of the clean rows, but of the clean rows with the shared noise added."""
        counts = responsibilities.sum(axis=1)
        shared_noise = self._shared_noise(responsibilities)
        covariances = self._covariances + shared_noise[:, :, None] * np.eye(self._seen.shape[1])
        weighted = self._solved * responsibilities[:, None]
        gradient = weighted @ self._solved.mT - self._solver.total(responsibilities)
        residual_sums = (covariances @ weighted.sum(axis=2, keepdims=True))[:, :, 0]
        product_sums = covariances @ gradient @ covariances + counts[:, None, None] * covariances
        return [counts, residual_sums, product_sums, shared_noise * counts[:, None]]

    def _shared_noise(self, responsibilities: Array) -> Array:
        """Give the (components, columns) variances of noise that the statistics keep, for the M-step to subtract."""
        shape = self._means.shape
        if self._noise.ndim == 1:
            return np.broadcast_to(self._noise, shape)
        if self._noise.ndim == 3:
            return np.zeros(shape)
        # With this mean of the rows' variances, the step is about that of Fisher scoring.
        information = np.where(self._seen, 1 / np.square(self._noise.clip(1e-75, 1e75)), 0)
        return np.sqrt((responsibilities @ self._seen) / (responsibilities @ information + 1e-300))
