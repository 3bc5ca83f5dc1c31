"""A Gaussian as a linear map of standard normals, and that Gaussian given a tilt.

What training uses takes a back end's own arrays too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from debolt.core.tilt import ContinuousTilt
from debolt.priors.gaussian.solvers import solver_for
from debolt.runtime.arrays import Array, like, namespace, to_numpy
from debolt.runtime.parallel import matmul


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
            wider = max(self.axes, standard, key=lambda array: array.dtype.itemsize)
            scaled = matmul(like(wider, scaled.reshape(-1, len(self.axes))), self.axes).reshape(scaled.shape)
        return scaled * self.units

    def whiten(self, shift: Array) -> Array:
        """The inverse of `unwhiten`."""
        scaled = shift / self.units
        if self.axes is not None:
            scaled = scaled @ (self.axes.T if self.orthonormal else np.linalg.inv(self.axes))
        return scaled / self.scales

    def stretched(self, step: Array) -> "Whitening":
        """S becomes (I + step) S, to first order. A step of (n,) is diagonal; one of (n, n) needs free axes."""
        step = like(self.scales, step)
        if step.ndim == 1:
            return replace(self, scales=self.scales * namespace(step).exp(step))
        assert self.axes is not None
        loading = self.scales[:, None] * self.axes
        loading = loading + step @ (loading + step @ loading / 2)
        scales = (loading**2).sum(axis=1) ** 0.5
        return replace(self, scales=scales, axes=loading / scales[:, None])

    def mapped(self, change: Callable[[Array], Any]) -> Self:
        axes = None if self.axes is None else change(self.axes)
        return type(self)(change(self.centre), change(self.units), change(self.scales), axes, self.orthonormal)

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
    """z ~ N(μ, I) under a whitening, given the rows of a tilt.

    With A = S R Sᵀ, z has mean μ + `correction`(μ) and covariance I − A. All but the solves are like `working`.
    """

    def __init__(self, whitening: Whitening, tilt: ContinuousTilt, working: Array | None = None) -> None:
        self.whitening, self.tilt = whitening, tilt
        self._working = whitening.scales if working is None else working
        units = to_numpy(whitening.units)
        noise = tilt.variance / (np.outer(units, units) if tilt.variance.ndim == 3 else units**2)
        self.clamped = tilt.seen.all() and not noise.any()
        even = tilt.alike and np.ptp(noise) <= 1e-9 * noise[0]
        self._rotation = whitening.axes if whitening.orthonormal and even else None
        self._loading: Array = like(self._working, whitening.scales)  # S, in the solver's coordinates
        covariance = whitening.scales**2
        if whitening.axes is not None and self._rotation is None:
            self._loading = whitening.scales[:, None] * whitening.axes
            covariance = matmul(self._loading.T, self._loading)
        seen = tilt.seen if namespace(covariance) is np else like(covariance, tilt.seen) > 0
        self._solver = solver_for(covariance, like(covariance, noise), seen)
        self._residual = self._to_solver((like(covariance, tilt.observed) - whitening.centre) * seen)

    def correction(self, mean: Array | None = None) -> Array:
        """(x − centre − μ S) R Sᵀ: (rows, n). μ is zero if not given."""
        residual = self._residual if mean is None else self._residual - self._loaded(mean)
        return self._unloaded(self._solver.solve(residual))

    def explained(self, weights: Array) -> Array:
        """Uᵀ A U for U of (n, k): (1 or rows, k, k)."""
        return self._solver.sandwich(like(self._working, self._loaded(weights.T)))

    def weighted(self, weights: Array, shares: Array) -> Array:
        """Σ over rows of A U diag(shares): (n, k)."""
        return self._unloaded(self._solver.weighted(self._loaded(weights.T), shares)).T

    def mean_information(self, diagonal: bool) -> Array:
        """A averaged over the rows, or its diagonal."""
        xp, rows = namespace(self._loading), len(self.tilt)
        mean = self._solver.total(like(self.whitening.scales, np.full(rows, 1 / rows)))
        loading = self._loading if mean.ndim == self._loading.ndim else xp.diag(self._loading)
        if mean.ndim == 1:
            return loading**2 * mean if diagonal else xp.diag(loading**2 * mean)
        half = matmul(loading, mean)
        return (half * loading).sum(axis=1) if diagonal else matmul(half, loading.T)

    def log_density(self) -> Array:
        """log N(x; centre, SᵀS + noise) over the cells seen: (rows,)."""
        distance = (self._residual * self._solver.solve(self._residual)).sum(axis=1)
        return -(distance + self._solver.log_determinant()) / 2 - self.tilt.seen @ np.log(self.whitening.units)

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
        scaled = like(self._loading, shift / self.whitening.units)
        return scaled if self._rotation is None else matmul(scaled, self._rotation.T)

    def _loaded(self, standard: Array) -> Array:
        return standard * self._loading if self._loading.ndim == 1 else matmul(standard, self._loading)

    def _unloaded(self, solved: Array) -> Array:
        return like(
            self._working, solved * self._loading if self._loading.ndim == 1 else matmul(solved, self._loading.T)
        )
