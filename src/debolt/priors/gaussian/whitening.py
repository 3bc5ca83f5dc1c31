"""A Gaussian as a linear map of standard normals, and that Gaussian given a tilt.

The methods that training uses take PyTorch's tensors too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.priors.gaussian.solvers import solver_for
from debolt.runtime.arrays import Array, like, namespace, to_numpy
from debolt.runtime.parallel import matmul


@dataclass(frozen=True)
class Whitening:
    """The Gaussian y = centre + z S of standard normals z, where S = diag(scales) · axes · diag(units).

    Its covariance is SᵀS.

    Attributes
    ----------
    centre : array of shape (n,)
    units : array of shape (n,)
        Dividing by these brings each column to an ordinary scale.
    scales : array of shape (n,)
        The standard deviation along each axis.
    axes : array of shape (n, n), or None
        None for a diagonal covariance.
    orthonormal : bool
        Whether `axes` is. Noise that is equal in `units` then stays diagonal on the axes.
    """

    centre: Array
    units: Array
    scales: Array
    axes: Array | None = None
    orthonormal: bool = True

    def unwhiten(self, standard: Array) -> Array:
        """Give z S, for z of shape (..., n)."""
        scaled = standard * self.scales
        if self.axes is not None:
            most_precise = max(self.axes, standard, key=lambda array: array.dtype.itemsize)
            rows = like(most_precise, scaled.reshape(-1, len(self.axes)))
            scaled = matmul(rows, self.axes).reshape(scaled.shape)
        return scaled * self.units

    def whiten(self, shift: Array) -> Array:
        """Give the z for which z S is this shift from the centre."""
        scaled = shift / self.units
        if self.axes is None:
            return scaled / self.scales
        if self.orthonormal:
            return scaled @ self.axes.T / self.scales
        return scaled @ np.linalg.inv(self.axes) / self.scales

    def stretched(self, step: Array) -> "Whitening":
        """Turn S into exp(step) S: exactly for a diagonal step of shape (n,), and to second order for one of (n, n).

        The latter needs axes that are free not to be orthonormal.
        """
        step = like(self.scales, step)
        if step.ndim == 1:
            return replace(self, scales=self.scales * namespace(step).exp(step))
        assert self.axes is not None
        loading = self.scales[:, None] * self.axes
        loading = loading + step @ (loading + step @ loading / 2)
        scales = (loading**2).sum(axis=1) ** 0.5
        return replace(self, scales=scales, axes=loading / scales[:, None])

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        """Give a copy with each array changed, such as by a move to another device."""
        axes = None if self.axes is None else change(self.axes)
        return type(self)(change(self.centre), change(self.units), change(self.scales), axes, self.orthonormal)

    @cached_property
    def log_volume(self) -> float:
        """The value of log |det S|."""
        log_volume = np.log(self.scales).sum() + np.log(self.units).sum()
        if self.axes is not None and not self.orthonormal:
            log_volume = log_volume + np.linalg.slogdet(self.axes).logabsdet
        return float(log_volume)

    def check_stored(self) -> None:
        """Raise ValueError unless its arrays make a Gaussian."""
        vectors_match = self.centre.shape == self.units.shape == self.scales.shape
        axes_match = self.axes is None or self.axes.shape == self.centre.shape * 2
        if not (vectors_match and axes_match):
            raise ValueError("its covariance doesn't match its mean")
        if min(self.units.min(), self.scales.min()) <= 0:
            raise ValueError("it has a standard deviation that isn't positive")

    def to_arrays(self) -> dict[str, Array]:
        """Give its arrays as they are, since training averages them on its device.

        The name of the axes says whether they are orthonormal.
        """
        arrays = {"centre": self.centre, "units": self.units, "scales": self.scales}
        if self.axes is not None:
            arrays["orthonormal_axes" if self.orthonormal else "axes"] = self.axes
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Read what `to_arrays` gave."""
        axes = arrays.get("axes", arrays.get("orthonormal_axes"))
        whitening = cls(arrays["centre"], arrays["units"], arrays["scales"], axes, orthonormal="axes" not in arrays)
        whitening.check_stored()
        return whitening


class Conditioned:
    """The posterior of z ~ N(μ, I) under a whitening, given the rows of a tilt.

    With R each observed row's precision and A = S R Sᵀ, z has mean μ + `correction`(μ) and covariance I − A.
    Results are in the library, type and device of `working`, and the solver keeps the whitening's precision.

    Attributes
    ----------
    whitening : Whitening
    tilt : ContinuousTilt
    clamped : bool
        Whether every cell is observed exactly, so that z is known.
    """

    def __init__(self, whitening: Whitening, tilt: ContinuousTilt, working: Array | None = None) -> None:
        self.whitening = whitening
        self.tilt = tilt
        self._working = whitening.scales if working is None else working
        noise = _noise_in_units(tilt, to_numpy(whitening.units))
        self.clamped = tilt.seen.all() and not noise.any()

        # White noise is the same on any orthonormal axes, so the solver can work on those, where all is diagonal.
        is_white = tilt.alike and np.ptp(noise) <= 1e-9 * noise[0]
        self._rotation = None
        if whitening.orthonormal and is_white:
            self._rotation = whitening.axes

        self._loading: Array  # S in the solver's coordinates, or its diagonal.
        if whitening.axes is None or self._rotation is not None:
            self._loading = like(self._working, whitening.scales)
            covariance = whitening.scales**2
        else:
            self._loading = whitening.scales[:, None] * whitening.axes
            covariance = matmul(self._loading.T, self._loading)

        seen = tilt.seen
        if namespace(covariance) is not np:
            seen = like(covariance, seen) > 0
        self._solver = solver_for(covariance, like(covariance, noise), seen)
        self._residual = self._to_solver((like(covariance, tilt.observed) - whitening.centre) * seen)

    def correction(self, mean: Array | None = None) -> Array:
        """Give the move of z's mean, (x − centre − μ S) R Sᵀ, of shape (rows, n). By default μ is zero."""
        residual = self._residual
        if mean is not None:
            residual = residual - self._times_loading(mean)
        return self._times_transposed_loading(self._solver.solve(residual))

    def explained(self, weights: Array) -> Array:
        """Give Uᵀ A U, of shape (1 or rows, k, k), for weights U of shape (n, k)."""
        return self._solver.sandwich(like(self._working, self._times_loading(weights.T)))

    def weighted(self, weights: Array, shares: Array) -> Array:
        """Give the sum over rows of A U diag(shares), of shape (n, k)."""
        total = self._solver.weighted(self._times_loading(weights.T), shares)
        return self._times_transposed_loading(total).T

    def mean_information(self, diagonal: bool) -> Array:
        """Give A averaged over the rows, or only its diagonal."""
        xp = namespace(self._loading)
        n_rows = len(self.tilt)
        mean_precision = self._solver.total(like(self.whitening.scales, np.full(n_rows, 1 / n_rows)))
        loading = self._loading
        if mean_precision.ndim == 1:
            information = loading**2 * mean_precision
            return information if diagonal else xp.diag(information)
        if loading.ndim == 1:
            loading = xp.diag(loading)
        solved = matmul(loading, mean_precision)
        if diagonal:
            return (solved * loading).sum(axis=1)
        return matmul(solved, loading.T)

    def log_density(self) -> Array:
        """Give each row's log N(x; centre, SᵀS + noise), over its observed cells."""
        squared_distance = (self._residual * self._solver.solve(self._residual)).sum(axis=1)
        log_units = self.tilt.seen @ np.log(self.whitening.units)
        return -(squared_distance + self._solver.log_determinant()) / 2 - log_units

    def clean_mean(self, mean: Array) -> Array:
        """Give the posterior mean of each clean row in the data's units, where z has this prior mean μ."""
        return self._with_exact_cells(self.whitening.centre + self.whitening.unwhiten(mean + self.correction(mean)))

    def clean_variance(self) -> Array:
        """Give the posterior variance of each clean cell, in the data's units."""
        variance = self._solver.clean_variance()
        if self._rotation is not None:
            variance = variance @ self._rotation**2
        return np.where(self.tilt.exact, 0, np.maximum(variance, 0) * self.whitening.units**2)

    def draw(self, mean: Array, generator: np.random.Generator) -> Array:
        """Draw a clean row for each observed one, by Matheron's rule.

        That is to draw from the prior and from the noise, and correct the draw as though it were the prior's mean.
        """
        from_prior = mean + generator.standard_normal(self._residual.shape)
        noise = self._to_solver(self.tilt.noise(generator))
        noise_correction = self._times_transposed_loading(self._solver.solve(noise))
        return self._with_exact_cells(self.clean_mean(from_prior) - self.whitening.unwhiten(noise_correction))

    def _with_exact_cells(self, rows: Array) -> Array:
        return np.where(self.tilt.exact, self.tilt.observed, rows)

    def _to_solver(self, shift: Array) -> Array:
        """Put shifts that are in the data's units into the solver's coordinates."""
        scaled = like(self._loading, shift / self.whitening.units)
        if self._rotation is None:
            return scaled
        return matmul(scaled, self._rotation.T)

    def _times_loading(self, standard: Array) -> Array:
        if self._loading.ndim == 1:
            return standard * self._loading
        return matmul(standard, self._loading)

    def _times_transposed_loading(self, solved: Array) -> Array:
        if self._loading.ndim == 1:
            return like(self._working, solved * self._loading)
        return like(self._working, matmul(solved, self._loading.T))


def _noise_in_units(tilt: ContinuousTilt, units: Array) -> Array:
    if tilt.variance.ndim == 3:
        return tilt.variance / np.outer(units, units)
    return tilt.variance / units**2
