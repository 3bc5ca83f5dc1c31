"""The code that puts continuous columns on their own scales, and carries Gaussian noise through to those.

An exact cell moves with the Jacobian. A noisy cell's likelihood isn't Gaussian on the new scale, so it gets a site: the
Gaussian that has the same effect on its column's marginal distribution. That depends on no other cell, and is defined
even where noise has made a positive quantity negative.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.priors.codes.scaled_cells import ScaledCells, log_normal
from debolt.priors.scales import Scales
from debolt.runtime.arrays import Array

_MIN_SITE_PRECISION = 0.05  # as a share of the marginal's. A cell that widens the marginal would have a negative one.
_MIN_CAVITY_PRECISION = 1e-4  # as a share of the site's. Less is lost in rounding, and moves nothing.
_MAX_ROWS = 2000  # `Scales.learnt` reads no more.
_MAX_NOISY_CELLS = 300  # of a column, for its marginal, which only has to be roughly right
_EM_STEPS = 10  # for that marginal
_PLAIN_OFFSET = 1e-3  # times the offset that suits noisy values, it leaves a plain logarithm or power for clean ones.


@dataclass(frozen=True, eq=False)
class Rescaling:
    """A `TiltCode` that transforms the continuous columns, and leaves the others as they are.

    Attributes
    ----------
    scales : Scales
    means, variances : arrays of shape (continuous columns,)
        Roughly those of each clean column on its scale. They are rounded, so that they give away no row.
    kinds : ColumnKinds
    """

    name: ClassVar[str] = "rescaling"

    scales: Scales
    means: Array
    variances: Array
    kinds: ColumnKinds

    @classmethod
    def learnt(cls, data: Observations) -> Self | None:
        """Learn it from rows whose noise is independent from cell to cell, if any column needs it.

        A non-Gaussian noise is taken as its Gaussian approximation. A limit, such as <0.3, has none.
        """
        if data.kinds.is_discrete.all():
            return None
        rows = np.random.default_rng(0).permutation(len(data))[:_MAX_ROWS]
        tilt = data.continuous_tilt(rows)
        has_limits = np.any(tilt.is_informed & ~tilt.seen)
        if tilt.variance.ndim == 3 or has_limits:
            return None
        scales = Scales.learnt(np.where(tilt.seen, tilt.observed, np.nan))
        if not scales.is_scaled.any():
            return None
        is_stray = scales.is_stray(tilt.observed) & tilt.exact
        offsets = scales.offsets.copy()
        means = np.zeros(len(offsets))
        variances = np.ones(len(offsets))
        for column in np.flatnonzero(scales.is_scaled).tolist():
            seen = tilt.seen[:, column] & ~is_stray[:, column]
            cells = ScaledCells(scales.take([column]), tilt.observed[seen, column], tilt.cell_variance[seen, column])
            offsets[column], means[column], variances[column] = _offset_and_marginal(cells)
        # They are stored, so they are rounded until they give away no row.
        steps = 2 ** np.floor(np.log2(np.sqrt(variances) / 4))
        means = steps * np.round(means / steps)
        variances = 2 ** np.ceil(np.log2(variances))
        return cls(replace(scales, offsets=offsets), means, variances, data.kinds)

    @property
    def outer_kinds(self) -> ColumnKinds:
        """The kinds of the data's columns."""
        return self.kinds

    @property
    def inner_kinds(self) -> ColumnKinds:
        """The kinds of the prior's columns, which are the same."""
        return self.kinds

    def check_stored(self) -> None:
        """Raise ValueError unless it has a scale and a marginal for each continuous column."""
        shapes = {self.scales.powers.shape, self.means.shape, self.variances.shape}
        if shapes != {(np.sum(self.kinds.is_continuous),)} or self.variances.min() <= 0:
            raise ValueError("its scales don't match its columns")

    def describe(self) -> dict[str, object]:
        """Give its number of transformed columns, for people to read."""
        return {"rescaled_columns": int(self.scales.is_scaled.sum())}

    def tilt(self, tilt: Tilt) -> Tilt:
        """Put a Gaussian tilt on the new scales. Its constant gains the Jacobian.

        A stray value is taken to be missing. A site's constant is left out where `outer_moments` gives the true one.
        """
        outer = tilt.continuous.plain()
        is_stray = self.scales.is_stray(outer.observed) & outer.exact
        if is_stray.any():
            outer = outer.without(is_stray)
        inner = replace(outer, observed=self.scales.forward(outer.observed))
        log_constants = self.scales.log_slope(outer.observed) * outer.exact
        is_noisy = outer.seen & ~outer.exact & self.scales.is_scaled
        if is_noisy.any():
            columns = np.nonzero(is_noisy)[1]
            sites = _sites(self._cells(outer, is_noisy), self.means[columns], self.variances[columns])
            variance = outer.cell_variance.copy()
            inner.observed[is_noisy], variance[is_noisy], log_constants[is_noisy] = sites
            if outer.variance.ndim == 3:  # The errors keep their correlations.
                ratios = np.sqrt(np.divide(variance, outer.cell_variance, out=np.ones(variance.shape), where=is_noisy))
                variance = outer.variance * ratios[:, None] * ratios[:, :, None]
            inner = replace(inner, variance=variance)
            log_constants[self.is_corrected(outer)] = 0
        return replace(tilt.replaced(inner), log_constant=tilt.log_constant + log_constants.sum(axis=1))

    def is_corrected(self, outer: ContinuousTilt) -> Array:
        """Mark the cells whose sites can be swapped for their true likelihoods. Correlated errors can't be."""
        return outer.seen & ~outer.exact & self.scales.is_scaled & (outer.variance.ndim < 3)

    def outer_moments(
        self, mean: Array, variance: Array, outer: ContinuousTilt, inner: ContinuousTilt
    ) -> tuple[Array, Array, Array]:
        """Give the moments in the data's units, from those of a Gaussian's posterior under the `inner` tilt.

        A noisy cell's site is divided out, and its true likelihood put in its place. The third result is what that
        adds to each row's log-likelihood.
        """
        outer_mean = mean.astype(np.float64)
        gains = np.zeros(mean.shape)
        outer_variance = variance.astype(np.float64)
        is_noisy = self.is_corrected(outer)
        is_gaussian = self.scales.is_scaled & ~outer.exact & ~is_noisy
        if is_gaussian.any():
            scales = self.scales.take(np.nonzero(is_gaussian)[1])
            moments = scales.moments(mean[is_gaussian], variance[is_gaussian])
            outer_mean[is_gaussian], outer_variance[is_gaussian] = moments
        if is_noisy.any():
            site_centre = inner.observed[is_noisy]
            site_precision = 1 / inner.cell_variance[is_noisy]
            precision = 1 / np.maximum(variance[is_noisy], 1e-12 / site_precision)
            cavity_variance = 1 / np.maximum(precision - site_precision, _MIN_CAVITY_PRECISION * site_precision)
            cavity_mean = mean[is_noisy] - (site_centre - mean[is_noisy]) * site_precision * cavity_variance
            tilted = self._cells(outer, is_noisy).unscaled_moments(cavity_mean, cavity_variance)
            log_mass, outer_mean[is_noisy], outer_variance[is_noisy] = tilted
            gains[is_noisy] = log_mass - log_normal(site_centre, cavity_mean, cavity_variance + 1 / site_precision)
        return outer_mean, outer_variance, gains.sum(axis=1)

    def log_importance(self, rows: Array, outer: ContinuousTilt, inner: ContinuousTilt) -> Array:
        """Give the log of the true likelihood over the sites', for inner rows of shape (..., rows, columns)."""
        is_noisy = self.is_corrected(outer)
        scaled = rows[..., self.kinds.is_continuous]
        true = log_normal(outer.observed, self.scales.inverse(scaled), np.where(is_noisy, outer.cell_variance, 1))
        approximate = log_normal(inner.observed, scaled, np.where(is_noisy, inner.cell_variance, 1))
        return np.sum(true - approximate, axis=-1, where=is_noisy)

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Put rows back in the data's units. An exact cell keeps its value to the last bit."""
        scaled = inner[..., self.kinds.is_continuous]
        values = self.scales.unobserved(scaled)
        if tilt is not None:
            values = np.where(tilt.continuous.seen, self.scales.inverse(scaled), values)
            values = np.where(tilt.continuous.exact, tilt.continuous.observed, values)
        rows = inner.astype(np.float64)
        rows[..., self.kinds.is_continuous] = values
        return rows

    def _cells(self, outer: ContinuousTilt, mask: Array) -> ScaledCells:
        return ScaledCells(self.scales.take(np.nonzero(mask)[1]), outer.observed[mask], outer.cell_variance[mask])


def _sites(cells: ScaledCells, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Give the centre, variance and log constant of the Gaussians that act on this marginal as the likelihoods do."""
    log_mass, tilted_mean, tilted_variance = cells.scaled_moments(mean, variance)
    site_variance = 1 / np.maximum(1 / tilted_variance - 1 / variance, _MIN_SITE_PRECISION / variance)
    centre = tilted_mean + (tilted_mean - mean) * site_variance / variance
    return centre, site_variance, log_mass - log_normal(centre, mean, variance + site_variance)


def _offset_and_marginal(cells: ScaledCells) -> tuple[float, float, float]:
    """Give one column's offset, and its clean values' mean and variance on its scale.

    Noise blurs the values near zero, which may have been all that called for a large offset. So a small one is tried.
    """
    (offset,) = cells.scales.offsets
    is_noisy = cells.noise > 0
    if not is_noisy.any():
        scaled = cells.scales.forward(cells.observed[:, None])
        return offset, scaled.mean(), scaled.var()
    fits = []
    offsets = [offset]
    if is_noisy.all():
        offsets.append(_PLAIN_OFFSET * offset)
    for candidate in offsets:
        scales = Scales(cells.scales.powers, np.array([candidate]))
        log_likelihood, mean, variance = _marginal(scales, cells.observed, cells.noise)
        fits.append((log_likelihood, candidate, mean, variance))
    _, offset, mean, variance = max(fits)
    return offset, mean, variance


def _marginal(scales: Scales, observed: Array, noise: Array) -> tuple[float, float, float]:
    """Fit a Gaussian on a column's scale by EM. Give the noisy cells' log-likelihood, its mean and its variance."""
    exact_rows = np.flatnonzero(noise[:_MAX_NOISY_CELLS] == 0)
    exact = scales.forward(observed[exact_rows, None])[:, 0]
    noisy = np.flatnonzero(noise > 0)[: max(_MAX_NOISY_CELLS - len(exact), 1)]
    cells = ScaledCells(scales.take(np.zeros(len(noisy), int)), observed[noisy], noise[noisy])
    magnitudes = np.maximum(np.abs(observed), np.sqrt(noise))
    start = scales.forward(magnitudes[:, None]) * np.sign(np.median(observed))
    mean = start.mean()
    variance = start.var() + 1e-6
    for _ in range(_EM_STEPS):
        log_masses, means, variances = cells.scaled_moments(np.full(len(noisy), mean), np.full(len(noisy), variance))
        means = np.append(means, exact)
        mean = means.mean()
        variance = means.var() + variances.sum() / len(means)
    return log_masses.sum(), mean, variance
