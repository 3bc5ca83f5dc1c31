"""A Gaussian as a linear map of standard normals, and that Gaussian given a tilt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array
from debolt.priors.gaussian.solvers import solver_for
from debolt.tilt import GaussianTilt


@dataclass(frozen=True)
class Whitening:
    """y = centre + z S, where S = diag(scales) · axes · diag(units). Its covariance is SᵀS.

    centre, units, scales: (n,). Dividing by `units` brings each column to an ordinary scale.
    axes: (n, n), or None for a diagonal covariance.
    orthonormal: whether `axes` is. Noise that is equal in `units` then stays diagonal on the axes.
    """

    centre: Array
    units: Array
    scales: Array
    axes: Array | None = None
    orthonormal: bool = True

    def unwhiten(self, standard: Array) -> Array:
        """z S, for z of (..., n)."""
        scaled = standard * self.scales
        if self.axes is not None:
            flat = scaled.reshape(-1, len(self.axes)).astype(np.result_type(self.axes, standard))
            scaled = parallel.matmul(flat, self.axes).reshape(scaled.shape)
        return scaled * self.units

    def whiten(self, shift: Array) -> Array:
        """The inverse of `unwhiten`."""
        scaled = shift / self.units
        if self.axes is not None:
            scaled = scaled @ (self.axes.T if self.orthonormal else np.linalg.inv(self.axes))
        return scaled / self.scales

    def stretched(self, step: Array) -> "Whitening":
        """S becomes (I + step) S, to first order. A step of (n,) is diagonal; one of (n, n) needs free axes."""
        if step.ndim == 1:
            return replace(self, scales=self.scales * np.exp(step))
        assert self.axes is not None
        loading = self.scales[:, None] * self.axes
        loading = loading + step @ (loading + step @ loading / 2)
        scales = np.linalg.norm(loading, axis=1)
        return replace(self, scales=scales, axes=loading / scales[:, None])

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"centre": self.centre, "units": self.units, "scales": self.scales}
        if self.axes is not None:
            arrays["orthonormal_axes" if self.orthonormal else "axes"] = self.axes
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        centre, units, scales = arrays["centre"], arrays["units"], arrays["scales"]
        axes = arrays.get("axes", arrays.get("orthonormal_axes"))
        if not centre.shape == units.shape == scales.shape or (axes is not None and axes.shape != centre.shape * 2):
            raise ValueError("its covariance doesn't match its mean")
        if min(units.min(), scales.min()) <= 0:
            raise ValueError("it has a spread that isn't positive")
        return cls(centre, units, scales, axes, orthonormal="axes" not in arrays)

    @cached_property
    def log_volume(self) -> float:
        """log |det S|."""
        skew = 0.0 if self.axes is None or self.orthonormal else np.linalg.slogdet(self.axes)[1]
        return float(np.log(self.scales).sum() + np.log(self.units).sum() + skew)


class Conditioned:
    """z ~ N(μ, I) in a whitening, given the rows of a tilt.

    With A = S R Sᵀ, z has mean μ + `correction`(μ) and covariance I − A. Everything is in `dtype` but the solves.
    """

    def __init__(self, whitening: Whitening, tilt: GaussianTilt, dtype: np.dtype) -> None:
        self.whitening, self.tilt, self._dtype = whitening, tilt, dtype
        noise = tilt.variance / (
            np.outer(whitening.units, whitening.units) if tilt.variance.ndim == 3 else whitening.units**2
        )
        self.complete = bool(tilt.seen.all())
        self.clamped = self.complete and not noise.any()
        even = noise.ndim == 1 and self.complete and np.ptp(noise) <= 1e-9 * noise[0]
        self._rotation = whitening.axes if whitening.orthonormal and even else None
        self._loading: Array = whitening.scales.astype(dtype)  # S, in the solver's coordinates
        covariance = whitening.scales**2
        if whitening.axes is not None and self._rotation is None:
            self._loading = whitening.scales[:, None] * whitening.axes
            covariance = parallel.matmul(self._loading.T, self._loading)
        self._solver = solver_for(covariance, noise, tilt.seen)
        self._residual = self._to_solver(np.where(tilt.seen, tilt.observed - whitening.centre, 0))

    def correction(self, mean: Array | None = None) -> Array:
        """(x − centre − μ S) R Sᵀ: (rows, n). μ is zero if not given."""
        residual = self._residual if mean is None else self._residual - self._loaded(mean)
        return self._unloaded(self._solver.solve(residual))

    def explained(self, weights: Array) -> Array:
        """Uᵀ A U for U of (n, k): (1 or rows, k, k)."""
        return self._solver.sandwich(self._loaded(weights.T).astype(self._dtype))

    def weighted(self, weights: Array, shares: Array) -> Array:
        """Σ over rows of A U diag(shares): (n, k)."""
        return self._unloaded(self._solver.weighted(self._loaded(weights.T), shares)).T

    def mean_information(self, diagonal: bool) -> Array:
        """A averaged over the rows, or its diagonal."""
        mean = self._solver.mean()
        loading = self._loading if mean.ndim == self._loading.ndim else np.diag(self._loading)
        if mean.ndim == 1:
            return loading**2 * mean if diagonal else np.diag(loading**2 * mean)
        half = parallel.matmul(loading, mean)
        return (half * loading).sum(axis=1) if diagonal else parallel.matmul(half, loading.T)

    def log_density(self) -> Array:
        """log N(x; centre, SᵀS + noise) over the cells seen, times the tilt's constant: (rows,)."""
        distance = (self._residual * self._solver.solve(self._residual)).sum(axis=1)
        log_units = self.tilt.seen @ np.log(self.whitening.units)
        return self.tilt.log_constant - (distance + self._solver.log_determinant()) / 2 - log_units

    def clean_mean(self, mean: Array) -> Array:
        """E y: (rows, n), in the data's units."""
        return self._with_exact_cells(self.whitening.centre + self.whitening.unwhiten(mean + self.correction(mean)))

    def clean_variance(self) -> Array:
        """Var y: (rows, n)."""
        variance = self._solver.clean_variance()
        if self._rotation is not None:
            variance = variance @ self._rotation**2
        return np.where(self.tilt.exact, 0, np.maximum(variance, 0) * self.whitening.units**2)

    def draw(self, mean: Array, generator: np.random.Generator) -> Array:
        """One y a row, by Matheron's rule: draw from the prior, then correct it as though it were the mean."""
        start = mean + generator.standard_normal(self._residual.shape)
        correction = self._unloaded(self._solver.solve(self._to_solver(self.tilt.noise(generator))))
        return self._with_exact_cells(self.clean_mean(start) - self.whitening.unwhiten(correction))

    def _with_exact_cells(self, rows: Array) -> Array:
        return np.where(self.tilt.exact, self.tilt.observed, rows)

    def _to_solver(self, shift: Array) -> Array:
        scaled = (shift / self.whitening.units).astype(self._loading.dtype)
        return scaled if self._rotation is None else parallel.matmul(scaled, self._rotation.T)

    def _loaded(self, standard: Array) -> Array:
        return standard * self._loading if self._loading.ndim == 1 else parallel.matmul(standard, self._loading)

    def _unloaded(self, solved: Array) -> Array:
        standard = solved * self._loading if self._loading.ndim == 1 else parallel.matmul(solved, self._loading.T)
        return standard.astype(self._dtype, copy=False)


def rows_a_batch(tilt: GaussianTilt, full: bool, extra_a_row: int) -> int:
    """How many rows like these fit in working memory. Rows that differ also hold `extra_a_row` numbers."""
    columns, blanks = tilt.seen.shape[1], int((~tilt.seen).sum(axis=1).max())
    cells = 16 * columns
    if tilt.variance.ndim > 1:
        cells += extra_a_row + columns**2 * (full or tilt.variance.ndim == 3)
    elif blanks:
        cells += extra_a_row + blanks**2 * full
    return int(np.clip(2**24 // cells, 2, 4096))
