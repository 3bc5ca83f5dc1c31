"""The Gaussian that a diffusion network starts from. The network learns only what its Wiener filter leaves."""

from typing import NamedTuple

import torch
from scipy.fft import dctn, idctn
from scipy.ndimage import gaussian_filter
from sklearn.isotonic import isotonic_regression
from torch import Tensor, nn

from debolt.priors.neural.layout import Layout
from debolt.runtime.arrays import like, to_numpy

_MAX_RANK = 512  # Further axes share one variance. They are fine detail, which convolutions learn quickly.
_HELD_OUT_SHARE = 0.2
_IMPUTATION_ROUNDS = 3
_IMAGE_IMPUTATION_ROUNDS = 1  # Its start is good, and more would fit the minor axes to their own imputations.
_IMPUTATION_WIDTH = 0.5  # in pixels. The nearest neighbours that have values then decide.
_MIN_VARIANCE = 1e-5  # The cells' own variances are about 1.
_MIN_SHARE_OF_NOISE = 3e-3  # Noise hides a smaller variance, however many rows there are.
_DAMPING_POWER = 0.25  # of the Wiener gain. It orders the minor axes, and all but leaves the major ones alone.
_LEVEL_ROUNDS = 4
_LEAST_NOISE = 1e-10  # A cell with less is exact, as far as float32 can tell.
_SOLVER_STEPS = 8  # of conjugate gradients. The network mends what they leave.


class Filtered(NamedTuple):
    """The result of the Wiener filter, for some (rows, cells).

    Attributes
    ----------
    mean, variance : Tensor
        Of the posterior. The variance is rough. An exact cell's are its value and zero.
    z_scores : Tensor
        Each value less its prediction from the others, in standard deviations. They hold the fine detail at full size.
    """

    mean: Tensor
    variance: Tensor
    z_scores: Tensor


class Wiener(nn.Module):
    """A Gaussian on flat rows, with a variance along each of some axes and one for all other directions.

    In what its methods take, each cell has a value and its noise's variance, which is infinite where it is missing.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        n_cells = layout.n_window_cells
        rank = min(n_cells, _MAX_RANK)
        self.register_buffer("mean", torch.zeros(n_cells))
        self.register_buffer("axes", torch.zeros(n_cells, rank))
        self.register_buffer("variances", torch.ones(rank + 1))

    def fit(self, values: Tensor, noise: Tensor) -> None:
        """Learn it from (rows, cells) in a random order."""
        is_usable = noise <= 1  # A cell whose noise is wider than the data is better imputed.
        self.mean = (values * is_usable).sum(dim=0) / is_usable.sum(dim=0).clamp(min=1)
        cell_noise = noise.where(is_usable, 0).mean(dim=0)
        residuals = (values - self.mean) * is_usable
        self._fit_spectrum(self._roughly_imputed(residuals, is_usable), cell_noise)
        if is_usable.all():
            return
        for _ in range(_IMAGE_IMPUTATION_ROUNDS if self._layout.is_image else _IMPUTATION_ROUNDS):
            imputed = self.posterior(values, noise).mean
            self._fit_spectrum(values.where(is_usable, imputed) - self.mean, cell_noise)

    def posterior(self, values: Tensor, noise: Tensor) -> Filtered:
        """Condition on each row's values."""
        level, cavity = self._equivalent_level(noise)
        is_seen = noise.isfinite()
        residuals = (values - self.mean) * is_seen
        is_uneven = (noise != noise[:, :1]).any(dim=1) | ~is_seen[:, 0]
        even_noise = noise[:, :1].where(~is_uneven[:, None], 0)
        # These are the slopes of minus the observed values' log density.
        slopes = self._scaled(residuals, 1 / (self.variances + even_noise))
        mean = values - even_noise * slopes
        if is_uneven.any():
            shifts = self._solve(residuals[is_uneven], noise[is_uneven], level[is_uneven], cavity[is_uneven])
            mean[is_uneven] = values.where(is_seen, self.mean)[is_uneven] + shifts
            # These two agree once the solver has converged. Until then each is the better on its own side.
            from_prior = self._scaled(residuals[is_uneven] + shifts, 1 / self.variances)
            slopes[is_uneven] = from_prior.where((noise < cavity)[is_uneven], -shifts / noise[is_uneven])
        z_scores = (slopes * (cavity + noise).sqrt()).where(is_seen, 0)
        return Filtered(mean, 1 / (1 / cavity + 1 / noise), z_scores)

    @property
    def widest_std(self) -> float:
        """The standard deviation along the first axis."""
        return float(self.variances.max().sqrt())

    def _roughly_imputed(self, residuals: Tensor, is_usable: Tensor) -> Tensor:
        """Impute an image's unusable cells from their neighbours. As zeros they would choose the minor axes."""
        if not self._layout.is_image or is_usable.all():
            return residuals
        images = to_numpy(torch.stack([residuals, like(residuals, is_usable)])).reshape(2, -1, *self._layout.window)
        blurred = gaussian_filter(images, _IMPUTATION_WIDTH, truncate=6, axes=(2, 3))
        sums, weights = like(residuals, blurred).flatten(2)
        return residuals.where(is_usable, sums / weights.clamp(min=1e-12))

    def _fit_spectrum(self, residuals: Tensor, cell_noise: Tensor) -> None:
        """Take the axes from most of the rows, and their variances from the rest, whose noise didn't choose them."""
        n_cells, rank = self.axes.shape
        n_held_out = max(int(_HELD_OUT_SHARE * len(residuals)), 1)
        held_out = residuals[:n_held_out]
        training = residuals[min(n_held_out, len(residuals) - 1) :]
        n_axes = min(rank, len(training))
        _, _, axes = torch.svd_lowrank(self._damped(training, cell_noise), q=n_axes, niter=3)

        excess = (held_out @ axes).square().mean(dim=0) - cell_noise @ axes.square()
        total_excess = held_out.square().mean(dim=0).sum() - cell_noise.sum()
        n_others = n_cells - n_axes
        excess = torch.cat([excess, (total_excess - excess.sum())[None] / max(n_others, 1)])
        multiplicities = [1] * n_axes + [n_others + 1e-9]
        falling = isotonic_regression(excess.cpu().numpy(), sample_weight=multiplicities, increasing=False)
        floor = _MIN_VARIANCE + _MIN_SHARE_OF_NOISE * cell_noise.mean()
        variances = torch.as_tensor(falling).to(excess).clamp(min=floor)

        self.axes[:, :n_axes] = axes
        self.variances[:] = variances[-1]
        self.variances[:n_axes] = variances[:-1]

    def _damped(self, residuals: Tensor, cell_noise: Tensor) -> Tensor:
        """Damp the cells, and an image's frequencies, that are mostly noise. Noise would choose the minor axes."""
        cell_factors = _damping(residuals, cell_noise)
        if not self._layout.is_image:
            return residuals * cell_factors
        images = to_numpy(residuals).reshape(-1, *self._layout.window)
        spectra = like(residuals, dctn(images, axes=(1, 2), norm="ortho"))
        spectra *= _damping(spectra, cell_noise.mean())
        images = idctn(to_numpy(spectra), axes=(1, 2), norm="ortho")
        return like(residuals, images).flatten(1) * cell_factors

    def _equivalent_level(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Give the even noise that would leave each row as uncertain as its own does, and a cell's cavity under it."""
        cavity = torch.ones_like(noise[:, :1])
        for _ in range(_LEVEL_ROUNDS):
            trust = (cavity / (cavity + noise)).mean(dim=1, keepdim=True).clamp(min=1e-6)
            level = cavity * (1 - trust) / trust
            cavity = self._cavity_variance(level)
        return level, cavity

    def _cavity_variance(self, level: Tensor) -> Tensor:
        """Give a typical cell's variance given the others, if they all have noise of this variance."""
        n_cells, rank = self.axes.shape
        multiplicities = torch.ones_like(self.variances)
        multiplicities[-1] = n_cells - rank
        precisions = multiplicities / (self.variances + level)
        return (precisions * self.variances).sum(dim=1, keepdim=True) / precisions.sum(dim=1, keepdim=True)

    def _scaled(self, rows: Tensor, factors: Tensor) -> Tensor:
        """Scale each row along each axis by a factor, and in all other directions by the last."""
        other = factors[..., -1:]
        return other * rows + ((rows @ self.axes) * (factors[..., :-1] - other)) @ self.axes.T

    def _solve(self, residuals: Tensor, noise: Tensor, level: Tensor, cavity: Tensor) -> Tensor:
        """Give what the posterior mean adds to `residuals`, by conjugate gradients on the cells that aren't exact.

        The system is in precisions, which missing cells leave well conditioned, and covariances not. Its preconditioner
        is the posterior covariance under noise of one `level`, scaled to each cell's own variance.
        """
        is_free = noise > _LEAST_NOISE
        cell_precisions = (1 / noise).where(is_free, 0)
        level = level.clamp(min=_LEAST_NOISE)
        scales = is_free * ((1 / cavity + 1 / level) / (1 / cavity + cell_precisions)).sqrt()
        precisions = 1 / self.variances
        even_variances = 1 / (precisions + 1 / level)

        gradient = -self._scaled(residuals, precisions)
        solution = torch.zeros_like(residuals)
        direction = torch.zeros_like(residuals)
        last_product = torch.ones_like(level)
        for _ in range(_SOLVER_STEPS):
            preconditioned = scales * self._scaled(scales * gradient, even_variances)
            product = (gradient * preconditioned).sum(dim=1, keepdim=True)
            direction = preconditioned + direction * product / last_product
            mapped = self._scaled(direction, precisions) + cell_precisions * direction
            step = product / (direction * mapped).sum(dim=1, keepdim=True).clamp(min=1e-20)
            solution = solution + step * direction
            gradient = gradient - step * mapped
            last_product = product.clamp(min=1e-20)
        return solution


def _damping(samples: Tensor, noise: Tensor) -> Tensor:
    gains = 1 - noise / samples.square().mean(dim=0).clamp(min=1e-20)
    return gains.clamp(min=0.01) ** _DAMPING_POWER
