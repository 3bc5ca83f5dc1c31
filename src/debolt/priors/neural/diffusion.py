"""Continuous cells under Gaussian noise: a tilt is weakened by adding noise, and strengthened by a noisy copy.

That is a diffusion model, in the form of stochastic localisation (Montanari, 2023). Below, rows are flat and
standardised, a `noise` is a variance for each cell, and a `level` is a standard deviation for a whole row.
"""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.gaussian import propagation
from debolt.priors.neural.layout import Layout
from debolt.priors.neural.networks import Network
from debolt.priors.neural.process import Process, normal, uniform
from debolt.priors.neural.standardiser import Standardiser
from debolt.priors.neural.wiener import Wiener
from debolt.priors.neural.windows import in_windows
from debolt.runtime.arrays import Array, to_numpy

_N_FEATURES = 4  # of a cell: the Gaussian's posterior mean, the cell's z-score under it, and two measures of its noise
_WIENER_PRODUCTS = 4  # by its axes, on average. They have no backward pass, so this counts a third of them.
_LOWEST_LEVEL = 0.01  # For photographs that is under half a grey level.
_REACH = 5  # Noise of this many times a standard deviation drowns it.
_DRAWN_REACH = 0.7  # A copy with this share of a row's noise is twice as precise as the row.
# Each of these is a pass through the network, so they trade time against accuracy.
_SOLVER_STEPS = 24
_QUICK_SOLVER_STEPS = 8
_BOUND_LEVELS = 24
_MAX_LOG_RATIO = 6  # of the network's variance to the Gaussian's, either way. It keeps the loss finite.
_MAX_FEATURE = 30  # in standard deviations. An outlier then can't swamp its neighbours' features.

# Most rows are shown at about their own tilt, which is what denoising needs, and the rest at any weaker one.
_NEAR_SHARE = 0.7
_NEAR_SHARE_IF_CLEAN = 0.15
_ADDED_SHARES = (0.3, 1.0)  # The range of the noise that is then added, over the row's own.
_HIDING_SHARE = 0.1  # of complete rows have cells hidden, so that the network can impute.
_HIDDEN_SHARES = (0.05, 0.4)
# A cell counts less by this power of its target's extra variance. With 1, denoising would count too little.
_NOISE_DISCOUNT = 0.5
_VARIANCE_WEIGHT = 0.1  # The variance's target is noisy, and shouldn't disturb what is learnt of the mean.


class Diffusion(Process):
    """A network that gives each cell's posterior mean and variance, as corrections to a Gaussian's.

    A cell's evidence is its value and its noise's variance, which is infinite if it is missing.
    """

    passes_a_row = 2
    needs_true_noise = True

    def __init__(self, layout: Layout, standardiser: Standardiser, width: int, body: nn.Module | None) -> None:
        super().__init__(layout)
        self.standardiser = standardiser
        self.wiener = Wiener(layout)
        self.network = Network(layout, _N_FEATURES, 2, width, body)

    def evidence(self, tilt: Tilt, kinds: ColumnKinds) -> Tensor:
        """Give each cell's standardised value and noise."""
        return self.shaped(self.standardiser.evidence(tilt.continuous), self.layout.window)

    def multiplications(self) -> float:
        """Count the network's, and the Gaussian's for a row with some cells hidden."""
        return self.network.multiplications() + _WIENER_PRODUCTS * self.wiener.axes.numel()

    def start(self, batches: Iterable[Tensor]) -> None:
        """Fit the Gaussian."""
        values, noise = _flat(torch.cat(list(batches)))
        self.wiener.fit(values, noise)

    def losses(self, evidence: Tensor, draws: Tensor | None, generator: torch.Generator, mirrored: bool) -> Tensor:
        """Give the squared error of predicting clean rows, over the Gaussian's posterior variance.

        A row x with noise v is shown as x + a e, with e standard normal, and its target is x − (v / a) e. That target's
        error is independent of the input, so in expectation the clean row is being predicted (Pang and others, 2021).
        Each row is shown with both e and −e, which cancels most of the gradient's noise. A row with no noise has
        none to cancel, and is shown at two tilts.
        """
        values, noise = _flat(evidence)
        added = torch.stack([self._weakening(noise, generator), self._weakening(noise, generator)])
        is_noisy = noise.nan_to_num(posinf=0).any(dim=1)
        added[1, is_noisy] = added[0, is_noisy]
        if draws is not None:
            first = len(values) - len(draws)
            added[:, first:] = self._strengthening(noise[first:], generator, only_draws=first == 0)
            values = torch.cat([values[:first], draws])
            noise = torch.cat([noise[:first], torch.zeros_like(draws)])

        is_hidden = added.isinf()
        is_scored = noise.isfinite() & (added > 0)
        is_perturbed = is_scored & ~is_hidden
        seen_noise = noise.where(is_scored, 0)
        std = added.sqrt().where(is_perturbed, 1)
        perturbations = normal(values.shape, generator)
        perturbations = torch.stack([perturbations, -perturbations]) * is_perturbed
        inputs = (values + std * perturbations).flatten(0, 1)
        outputs = self._of_windows(inputs, (noise + added).flatten(0, 1), mirrored)
        mean, variance, unit = (output.unflatten(0, (2, -1)) for output in outputs)
        unit = unit.where(is_scored, 1)  # The Gaussian's posterior variance, in which each cell's loss is measured.

        # This is the squared error against the target, less the terms that the network can't change.
        errors = mean - values
        squared_errors = errors.square() + 2 * errors * seen_noise / std * perturbations
        with torch.no_grad():
            # By Tweedie's formula the posterior variance is the noise's times the mean's slope, which each pair shows.
            from_slope = (seen_noise + std.square()) * (perturbations * mean).mean(dim=0) / std
            variance_targets = from_slope.where(is_perturbed & (seen_noise > 0), errors.square() - seen_noise)
        ratios = (variance / unit).where(is_scored, 1)
        variance_losses = ratios - variance_targets / unit * ratios.log()
        variance_losses = variance_losses - variance_losses.detach()  # Its target moves, so it is left out of a score.
        cell_losses = (squared_errors / unit + _VARIANCE_WEIGHT * variance_losses) * is_scored
        cell_losses = cell_losses * (unit / (unit + seen_noise)) ** _NOISE_DISCOUNT
        row_losses = cell_losses.sum(dim=2) / is_scored.sum(dim=2).clamp(min=1)
        return row_losses.mean(dim=0)

    def quick_draws(self, evidence: Tensor, generator: torch.Generator) -> Tensor:
        """Draw flat, standardised rows."""
        return self._drawn(*_flat(evidence), self.layout.window, _QUICK_SOLVER_STEPS, generator)

    def moments(self, tilt: Tilt, kinds: ColumnKinds) -> Moments:
        """Take one pass through the network, or for an image one each way round."""
        sites, _ = self._refined(tilt)
        return Moments(*self._moments(sites))

    def draws(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator) -> Array:
        """Follow the probability flow from a very noisy copy of each row to a clean one."""
        sites, _ = self._refined(tilt)
        drawn = self._drawn(*self._flat_evidence(sites), self.layout.shape, _SOLVER_STEPS, generator)
        return self.standardiser.restored(to_numpy(drawn), sites)

    def log_bounds(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator, effort: float) -> Array:
        """Give the evidence lower bound of the diffusion in continuous time (Kingma and others, 2021).

        Given a copy of precision τ, let m be the posterior mean with the tilt, and m₀ that without. The bound is the
        likelihood given the last copy, less ½ ∫ |m − m₀|² dτ. The integral is taken on a grid with a random offset.
        """
        sites, log_constant = self._refined(tilt)
        values, noise = self._flat_evidence(sites)
        shape = self.layout.shape
        clean = values
        is_certain = not noise.any()
        if not is_certain:
            clean = self._drawn(values, noise, shape, _SOLVER_STEPS, generator)

        def copy_at(level: Tensor) -> tuple[Tensor, Tensor]:
            return clean + level * normal(clean.shape, generator), level.square().expand_as(clean)

        n_levels = max(round(_BOUND_LEVELS * math.sqrt(effort)), 4)
        spacing = math.log(self._highest_level / _LOWEST_LEVEL) / n_levels
        offsets = uniform((len(values), 1), generator)
        divergence = values.new_zeros(len(values))
        for index in range(n_levels):
            level = _LOWEST_LEVEL * torch.exp(spacing * (index + offsets))
            copy = copy_at(level)
            untilted, _ = self._posterior(*copy, shape)
            tilted = clean
            if not is_certain:
                tilted, _ = self._posterior(*_combined(values, noise, *copy), shape)
            gaps = (tilted - untilted).square().sum(dim=1) / level[:, 0].square()
            divergence += spacing * gaps
        # At higher levels the gap stays the same.
        divergence += gaps * (level[:, 0] / self._highest_level).square() / 2

        mean, variance = self._posterior(*copy_at(torch.full_like(offsets, _LOWEST_LEVEL)), shape)
        total = variance + noise
        log_densities = -((values - mean).square() / total + torch.log(2 * torch.pi * total)) / 2
        bounds = log_densities.where(noise.isfinite(), 0).sum(dim=1) - divergence
        return to_numpy(bounds) + self.standardiser.log_jacobians(sites) + log_constant + tilt.log_constant

    # Tilts to train at.

    def _weakening(self, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Draw the variance to add to each cell of observed rows. It is infinite to hide the cell."""
        is_seen = noise.isfinite()
        seen_noise = noise.where(is_seen, 0)
        seen_level = seen_noise.mean(dim=1, keepdim=True).sqrt()
        is_complete = is_seen.all(dim=1, keepdim=True)
        is_noisy = seen_level > 0
        near_coin, added_place, level_place, hiding_coin, hidden_place = uniform((5, len(noise), 1), generator)
        is_near = near_coin < torch.where(is_complete & ~is_noisy, _NEAR_SHARE_IF_CLEAN, _NEAR_SHARE)

        # Far from the row's own tilt, all its cells get one level, so that error bars can't give their values away.
        lowest = seen_level.clamp(min=_LOWEST_LEVEL)
        level = _between(lowest, self._highest_level, _toward_middle(level_place, generator))
        added = seen_noise * _between(*_ADDED_SHARES, added_place).square()
        added = added.where(is_near, torch.maximum(added, level.square() - seen_noise))

        is_hiding = is_near & (~is_complete | ~is_noisy | (hiding_coin < _HIDING_SHARE))
        hidden_share = _between(*_HIDDEN_SHARES, hidden_place)
        is_hidden = is_hiding & (uniform(noise.shape, generator) < hidden_share)
        return added.masked_fill(is_hidden, torch.inf)

    def _strengthening(self, noise: Tensor, generator: torch.Generator, only_draws: bool) -> Tensor:
        """Draw the variance to add to each cell of rows that were drawn from the posterior.

        Half of the rows are shown as a noisy copy alone, as in sampling. The others also have their observed row's
        tilt, as in a posterior draw. Unless `only_draws` are learnt from, the levels stay below those that observed
        rows teach, where draws would only teach the network its own errors.
        """
        place, coin = uniform((2, len(noise), 1), generator)
        highest = self._first_level(noise, _REACH if only_draws else _DRAWN_REACH)
        precision = _between(_LOWEST_LEVEL, highest, _toward_middle(place, generator)) ** -2
        return 1 / torch.where(coin < 0.5, precision, precision + 1 / noise)

    # Running the network.

    @property
    def _highest_level(self) -> float:
        return _REACH * max(self.wiener.widest_std, 1)

    def _first_level(self, noise: Tensor, reach: float = _REACH) -> Tensor:
        """Give `reach` times each row's largest noise level. By default a copy so noisy adds next to nothing."""
        level = reach * noise.amax(dim=1, keepdim=True).sqrt()
        return level.clamp(min=1e-12, max=self._highest_level)

    def _of_windows(self, values: Tensor, noise: Tensor, mirrored: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Give the posterior means and variances of flat windows, and the Gaussian's variances."""
        gaussian_mean, unit, z_scores = self.wiener.posterior(values, noise)
        log_precision = -torch.log(noise + _LOWEST_LEVEL**2).clamp(max=10) / 4
        features = torch.stack([gaussian_mean, z_scores, log_precision, 1 / (1 + noise)], dim=-1)
        features = features.clamp(-_MAX_FEATURE, _MAX_FEATURE).unflatten(1, self.layout.window)
        shift, log_ratio = self.network(features, mirrored).flatten(1, -2).unbind(-1)
        mean = gaussian_mean + unit.sqrt() * shift
        variance = unit * torch.exp(_MAX_LOG_RATIO * torch.tanh(log_ratio / _MAX_LOG_RATIO))
        return mean, variance, unit

    def _posterior(
        self, values: Tensor, noise: Tensor, shape: tuple[int, ...], mirrored: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Give the posterior means and variances of flat rows of any shape."""

        def of_windows(evidence: Tensor) -> Tensor:
            mean, variance, _ = self._of_windows(*_flat(evidence), mirrored)
            return torch.stack([mean, variance], dim=-1).view_as(evidence)

        evidence = torch.stack([values, noise], dim=-1).unflatten(1, shape)
        return _flat(in_windows(of_windows, evidence, self.layout))

    def _drawn(
        self, values: Tensor, noise: Tensor, shape: tuple[int, ...], n_steps: int, generator: torch.Generator
    ) -> Tensor:
        """Solve the probability flow by the second-order multistep method of Lu and others (2022)."""
        posterior = partial(self._posterior, shape=shape)
        level = self._first_level(noise)
        last_level = (level / 100).clamp(max=_LOWEST_LEVEL)
        ratio = (last_level / level) ** (1 / (n_steps - 1))
        mean, variance = posterior(values, noise)
        copy = mean + (variance + level.square()).sqrt() * normal(values.shape, generator)
        for step in range(n_steps):
            previous = mean
            mean, _ = posterior(*_combined(values, noise, copy, level.square()))
            extrapolated = mean if step == 0 else 1.5 * mean - 0.5 * previous
            copy = torch.lerp(extrapolated, copy, ratio)
            level = level * ratio
        return mean

    # Tilts and answers in the data's units.

    def _flat_evidence(self, sites: ContinuousTilt) -> tuple[Tensor, Tensor]:
        return _flat(self.shaped(self.standardiser.evidence(sites), self.layout.shape))

    def _moments(self, sites: ContinuousTilt) -> tuple[Array, Array]:
        values, noise = self._flat_evidence(sites)
        views = (False, True) if self.layout.is_image else (False,)
        posteriors = [torch.stack(self._posterior(values, noise, self.layout.shape, view)) for view in views]
        mean, variance = np.mean([to_numpy(posterior) for posterior in posteriors], axis=0)
        return self.standardiser.restored(mean, sites), self.standardiser.restored_variance(variance)

    def _refined(self, tilt: Tilt) -> tuple[ContinuousTilt, Array]:
        """Give a Gaussian tilt that stands in for any other, and its log constant."""
        return propagation.refined(tilt.continuous, self._moments)


def _flat(evidence: Tensor) -> tuple[Tensor, Tensor]:
    """Split (rows, *shape, 2) into two tensors of shape (rows, cells)."""
    first, second = evidence.flatten(1, -2).unbind(-1)
    return first, second


def _combined(values: Tensor, noise: Tensor, copy: Tensor, copy_noise: Tensor) -> tuple[Tensor, Tensor]:
    """Multiply a tilt by that of a noisy copy."""
    weight = copy_noise / (copy_noise + noise)
    return torch.lerp(copy, values, weight), 1 / (1 / noise + 1 / copy_noise)


def _between(low: Tensor | float, high: Tensor | float, place: Tensor) -> Tensor:
    """Give the point that is this share of the way from `low` to `high`, on a logarithmic scale."""
    return low * (high / low) ** place


def _toward_middle(place: Tensor, generator: torch.Generator) -> Tensor:
    """Make uniform places triangular. At the extreme levels a Gaussian is nearly right already."""
    return (place + uniform(place.shape, generator)) / 2
