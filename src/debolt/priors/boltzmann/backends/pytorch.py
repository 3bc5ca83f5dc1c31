"""The sampler for any PyTorch device, whose sweeps are dense products. `kernels.advance` states what they do.

A GPU waits on each call far longer than it works, so all that doesn't depend on the chains' states, such as their
random thresholds, is prepared for many sweeps at once. Below, β is an inverse temperature.
"""

from functools import cache, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from debolt.priors.boltzmann.backends.base import Sampler, Totals
from debolt.priors.boltzmann.backends.dense import DenseNetwork, rowwise_product
from debolt.priors.boltzmann.backends.replay import step_through
from debolt.priors.boltzmann.backends.variates import Variates, variates_for
from debolt.priors.boltzmann.centroids import COUNT
from debolt.priors.boltzmann.network import Network
from debolt.runtime.arrays import Array, blocks, to_numpy
from debolt.runtime.randomness import Stream
from debolt.runtime.torch_devices import checked_device

_CELLS_AT_ONCE = 2**26  # A tensor that is prepared for many sweeps takes at most 256 MiB.
_MIN_BETA = 1e-6  # Thresholds are divided by β, so this stands for zero.


class TorchSampler(Sampler):
    """A sampler that holds its chains as a tensor of shape (rows, chains a row, units) while it sweeps."""

    jobs = 1  # More chains at once cost a GPU nothing.

    def __init__(self, network: Network, device: str) -> None:
        super().__init__(network)
        self._device_name = device
        zero = _float_on(device)
        self._device = zero.device
        self._dense = DenseNetwork(network, zero)

    def of(self, network: Network) -> Self:
        """Make a sampler of another network on the same device."""
        return type(self)(network, self._device_name)

    def put(self, array: Array) -> Tensor:
        """Copy an array to the device."""
        return torch.tensor(array, device=self._device)

    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> Totals:
        dense = self._dense
        n_replicas = len(ladder)
        n_sweeps = len(schedule) - 1
        variates = variates_for(stream, len(state), self._device)
        units = self.put(np.hstack(self.unpack(state))).float().unflatten(0, (self.network.rows, -1))
        log_weights = units.new_zeros(units.shape[:2])
        probabilities = units.new_zeros(units[:, ::n_replicas].shape)
        frequencies = torch.zeros_like(probabilities)
        acceptance = units.new_zeros(n_replicas)

        host_betas = np.outer(schedule, ladder)
        betas = dense.tensor(np.tile(host_betas, units.shape[1] // n_replicas))[:, None, :, None]
        layer_order = sorted(range(len(self.network.sizes)), key=lambda layer: layer % 2 != odd_first)
        sweep = partial(self._sweep, units, dense.split(units), layer_order, acceptance)

        cells_a_sweep = len(state) * max(units.shape[2], COUNT)
        for sweeps in blocks(n_sweeps, _CELLS_AT_ONCE // cells_a_sweep):
            following = slice(sweeps.start + 1, sweeps.stop + 1)  # Sweep k runs at schedule[k + 1].
            inputs = self._sweep_inputs(units, sweeps, betas[following], host_betas[following], variates)
            if n_replicas > 1:
                inputs |= self._swap_offers(units, ladder, sweeps, variates)

            # Importance weights need every state on the way, and averages need the last few.
            count = sweeps.stop - sweeps.start
            n_averaged = int(np.clip(sweeps.stop + averaged - n_sweeps, 0, count))
            is_annealing = np.ptp(schedule[sweeps.start : sweeps.stop + 1]) > 0
            n_kept = count if is_annealing else n_averaged
            history = units.new_empty((1 + n_kept, *units.shape))
            history[0] = units
            step_through(sweep, inputs, units, history[1:])

            if n_averaged:
                coldest = history[-n_averaged:, :, ::n_replicas]
                probabilities += dense.probabilities(coldest).sum(dim=0)
                frequencies += coldest.sum(dim=0)
            if is_annealing:
                after, before = dense.log_weights(history[:-1], betas[following, :, :, 0], betas[sweeps, :, :, 0])
                log_weights += (after - before).sum(dim=0)
        if n_sweeps < averaged:
            probabilities += dense.probabilities(units[:, ::n_replicas])
            frequencies += units[:, ::n_replicas]
        state[:] = self.pack(dense.split(to_numpy(units.flatten(0, 1).bool())))
        return self._totals(probabilities.flatten(0, 1), frequencies.flatten(0, 1), log_weights.flatten(), acceptance)

    def _totals(self, probabilities: Tensor, frequencies: Tensor, log_weights: Tensor, acceptance: Tensor) -> Totals:
        """Bring the sums to the host. In training, when the network is on the device, the probabilities stay there."""
        arrays = (*self.network.weights, self.network.lateral, *self.network.tilts.values())
        if any(isinstance(array, Tensor) for array in arrays):
            layers = self._dense.split(probabilities)
        else:
            layers = self._dense.split(to_numpy(probabilities))
        joined = to_numpy(torch.cat([log_weights, acceptance]))  # One transfer is quicker than two.
        return Totals(layers, self._dense.split(frequencies), joined[: len(log_weights)], joined[len(log_weights) :])

    # One sweep

    def _sweep(
        self,
        units: Tensor,
        layers: list[Tensor],
        layer_order: list[int],
        acceptance: Tensor,
        thresholds: Tensor,
        centroid_scores: Tensor | None = None,
        centroid_factors: Tensor | None = None,
        **swap_offer: Tensor,
    ) -> None:
        """Draw each chain's centroid, then each layer, and then swaps, in place. `layers` are views of `units`."""
        dense = self._dense
        if centroid_scores is not None and centroid_factors is not None:
            centroid_scores.addcmul_(centroid_factors[0], units @ dense.centroid_log_odds.T)
            chosen_log_odds = dense.centroid_log_odds[centroid_scores.argmax(dim=2)]
            thresholds.addcmul_(centroid_factors[1], chosen_log_odds)
        for layer in layer_order:
            field = dense.field(layers, layer)
            layer_thresholds = thresholds[..., dense.layer_units[layer]]
            torch.lt(layer_thresholds, field, out=layers[layer])
            if layer == 0 and self.network.groups:
                dense.set_best_categories(field - layer_thresholds, layers[0])
        if swap_offer:
            self._swap(units, acceptance, **swap_offer)

    def _swap(self, units: Tensor, acceptance: Tensor, swap_betas: Tensor, pairings: Tensor, uniforms: Tensor) -> None:
        """Swap the states of paired replicas by the Metropolis rule, and add up the probabilities of doing so."""
        partners, replicas, _ = pairings
        if_swapped, if_kept = self._dense.log_weights(units, *swap_betas)
        gains = (if_swapped - if_kept).reshape(uniforms.shape)
        probabilities = (gains + gains[:, partners]).clamp_(max=0).exp_()
        acceptance += probabilities.mean(dim=0) * (partners > replicas)
        sources = torch.where(uniforms < probabilities, partners, replicas)[:, :, None]
        by_ladder = units.reshape(*uniforms.shape, -1)
        units[:] = by_ladder.take_along_dim(sources, dim=1).reshape(units.shape)

    # What is prepared for many sweeps at once. Each tensor has one entry for each sweep.

    def _sweep_inputs(
        self, units: Tensor, sweeps: slice, betas: Tensor, host_betas: Array, variates: Variates
    ) -> dict[str, Tensor]:
        """Prepare the thresholds, and the draws of centroids if there are any."""
        if (host_betas >= 1).all():
            return {"thresholds": self._thresholds(units, sweeps, None, variates)}
        inputs = {"thresholds": self._thresholds(units, sweeps, betas, variates)}
        if self.network.centroids is not None:
            reaches_zero = bool((host_betas == 0).any())
            inputs |= self._centroid_draws(units, sweeps, betas, reaches_zero, variates)
        return inputs

    def _thresholds(self, units: Tensor, sweeps: slice, betas: Tensor | None, variates: Variates) -> Tensor:
        """Draw the thresholds that units' fields must pass to turn them on. `betas` is None if all are 1."""
        dense = self._dense
        potts = dense.potts_units
        thresholds = variates.uniform("bars", sweeps, (sweeps.stop - sweeps.start, *units.shape))
        # Binary units get logistic variates, and categories get minus Gumbel ones. The clamps keep them finite.
        if self.network.groups:
            thresholds[..., potts].clamp_(min=1e-30).log_().neg_().log_()
            thresholds[..., : potts.start].logit_(1e-10)
        thresholds[..., potts.stop :].logit_(1e-10)
        if betas is None:
            thresholds.sub_(dense.base + dense.slope)
        else:
            betas = betas.clamp(min=_MIN_BETA)
            thresholds.sub_(dense.base).div_(betas).sub_(dense.slope)
        if self.network.lateral is not None:
            # Coupled units can't be drawn together, but are independent given an auxiliary z ~ N(Lᵀ s, I).
            coupled = thresholds[..., dense.coupled_units]
            noise = variates.normal("coupled", sweeps, coupled.shape)
            if betas is not None:
                noise.div_(betas.sqrt())
            coupled -= rowwise_product(noise, dense.lateral.cholesky.mT)
        return thresholds

    def _centroid_draws(
        self, units: Tensor, sweeps: slice, betas: Tensor, reaches_zero: bool, variates: Variates
    ) -> dict[str, Tensor]:
        """Prepare to draw each chain's centroid by the Gumbel-max trick.

        The scores lack only each centroid's fit to the chain's state. The two factors are on that fit, and on what
        the chosen centroid's log-odds add to the thresholds.
        """
        dense = self._dense
        heat = 1 - betas
        log_weights = heat * dense.centroid_log_scales
        if reaches_zero:  # There a state is drawn afresh, so its centroid is drawn from the tilted weights alone.
            log_weights = torch.where(betas == 0, dense.centroid_log_weights, log_weights)
        shape = (len(betas), *units.shape[:2], len(dense.centroid_log_scales))
        scores = log_weights - variates.exponential("centroids", sweeps, shape).log_()
        factors = torch.stack([heat * (betas > 0), -heat / betas.clamp(min=_MIN_BETA)], dim=1)
        return {"centroid_scores": scores, "centroid_factors": factors}

    def _swap_offers(self, units: Tensor, ladder: Array, sweeps: slice, variates: Variates) -> dict[str, Tensor]:
        """Pair each replica with a neighbour on the ladder, or with itself at an end. Even and odd pairs take turns."""
        n_replicas = len(ladder)
        ladders_a_row = units.shape[1] // n_replicas
        sweep_numbers = np.arange(sweeps.start + 1, sweeps.stop + 1)[:, None]
        replicas = np.tile(np.arange(n_replicas), (len(sweep_numbers), 1))
        directions = np.where((replicas + sweep_numbers) % 2 == 0, 1, -1)
        partners = np.clip(replicas + directions, 0, n_replicas - 1)
        swap_betas = np.stack([ladder[partners], ladder[replicas]], axis=1)
        pairings = self.put(np.stack([partners, replicas, np.minimum(partners, replicas)], axis=1))
        uniforms = variates.uniform("swaps", sweeps, (len(partners), len(units) * ladders_a_row, n_replicas))
        return {
            "swap_betas": self._dense.tensor(np.tile(swap_betas, ladders_a_row)),
            "pairings": pairings,
            "uniforms": uniforms.take_along_dim(pairings[:, 2:], dim=2),  # Both of a pair use the colder one's.
        }


@cache
def _float_on(device: str) -> Tensor:
    """Give a float32 zero on a device."""
    return torch.zeros((), dtype=torch.float32, device=checked_device(device))
