"""The sampler's sweeps as dense products on any device. `kernels.advance` states what they do."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from debolt.arrays import Array
from debolt.priors.boltzmann.backends.compiled import PLAIN
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.network import Network
from debolt.priors.boltzmann.pytorch import checked_device
from debolt.randomness import Stream


def on(device: torch.device, array: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """A NumPy array is copied, since it may be read-only."""
    return (
        array.to(device, dtype)
        if isinstance(array, Tensor)
        else torch.tensor(np.array(array), dtype=dtype, device=device)
    )


def generator_for(stream: Stream, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(stream.seed % 2**63)


class Advanced(NamedTuple):
    """state: as it was given. sums: (rows, groups, units). work: (rows, chains). accepted: (replicas,)."""

    state: Tensor
    sums: Tensor
    work: Tensor
    accepted: Tensor


class Sweeps:
    """A network on a device. A state is (rows, chains a row, units) of 0 and 1.

    base: (1 or rows, units), as in `Network`. tilt: (rows, first layer).
    root: (1 or rows, first layer, any), where the lateral couplings are J = L Lᵀ. Such units can't be drawn
        together, so a Gaussian z ~ N(Lᵀ s, I) is drawn between sweeps, given which they are independent.
    log_shares: (1 or rows, centroids), their weights under the tilt.
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor],
        base: Tensor,
        tilt: Tensor | None = None,
        root: Tensor | None = None,
        centroids: Centroids | None = None,
        log_shares: Array | None = None,
    ) -> None:
        self._weights, self._root, self._device = weights, root, base.device
        self.layers = [slice(*ends) for ends in pairwise(accumulate(map(len, biases), initial=0))]
        self._centroids: Tensor | None = None
        if centroids is not None:
            base = torch.zeros_like(base)
            self._centroids, self._scales = self._on(centroids.log_odds), self._on(centroids.log_scales)
            self._log_shares = self._on(np.log(centroids.shares)[None] if log_shares is None else log_shares)[:, None]
        self._slope = (torch.cat([*biases]) - base)[:, None]
        if tilt is not None:
            base = base + torch.nn.functional.pad(tilt, (0, base.shape[1] - tilt.shape[1]))
        self._base = base[:, None]

    @classmethod
    def of(cls, network: Network) -> Self:
        device, root = checked_device(network.device), None
        base = np.hstack([np.broadcast_to(own, (network.rows, own.shape[-1])) for own in network.base])
        if network.lateral is not None:
            values, vectors = torch.linalg.eigh(on(device, network.lateral, torch.float64))
            root = (vectors * values.clamp(min=0).sqrt()[:, None]).float()
        return cls(
            [on(device, matrix) for matrix in network.weights],
            [on(device, bias) for bias in network.biases],
            on(device, base),
            None if network.tilt is None else on(device, network.tilt),
            root,
            network.centroids,
            None if network.centroids is None else network.centroid_log_shares(),
        )

    def advance(
        self, bits: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> list[Array]:
        """From (chains, units) bits: the new bits, and the summed probabilities, log weights and swap chances."""
        state = self._on(bits).reshape(len(self._base), -1, bits.shape[1])
        done = self.run(state, schedule, generator_for(stream, self._device), ladder, averaged, odd_first)
        results = done.state.flatten(0, 1).bool(), done.sums.flatten(0, 1), done.work.flatten(), done.accepted
        return [result.cpu().numpy() for result in results]

    def run(
        self,
        state: Tensor,
        schedule: Array,
        generator: torch.Generator,
        ladder: Array = PLAIN,
        averaged: int = 1,
        odd_first: bool = False,
    ) -> Advanced:
        replicas, sweeps = len(ladder), len(schedule) - 1
        replica_of = self._on(ladder).repeat(state.shape[1] // replicas)[None, :, None]
        work, sums, accepted = (
            state.new_zeros(state.shape[:2]),
            torch.zeros_like(state[:, ::replicas]),
            state.new_zeros(replicas),
        )
        order = sorted(range(len(self.layers)), key=lambda layer: layer % 2 != odd_first)
        for sweep in range(sweeps + 1):
            if sweep > 0 and replicas > 1:
                state = self._swapped(state, ladder, sweep % 2, accepted, generator)
            if sweep > sweeps - averaged:
                sums += self._probabilities(state[:, ::replicas])
            if sweep == sweeps:
                break
            now, soon = float(schedule[sweep]), float(schedule[sweep + 1])
            if soon != now:
                weigh = self._weigher(state)
                work += weigh(soon) - weigh(now)
            cold = replica_of * soon
            bar = torch.logit(torch.empty_like(state).uniform_(generator=generator), 1e-10) - self._base
            if self._centroids is not None and (replicas > 1 or soon < 1):
                bar -= (1 - cold) * self._centroids[self._drawn_centroids(state, 1 - cold, generator)]
            for layer in order:
                part = self.layers[layer]
                log_odds = cold * (self._slope[..., part] + self._field(state, layer))
                if layer == 0 and self._root is not None:
                    mean = cold * (state[..., part] @ self._root)
                    standard = torch.empty_like(mean).normal_(generator=generator)
                    log_odds = log_odds + (mean + cold.sqrt() * standard) @ self._root.mT
                state[..., part] = (log_odds > bar[..., part]).float()
        return Advanced(state, sums, work, accepted)

    def _on(self, array: Array) -> Tensor:
        return on(self._device, array)

    def _field(self, state: Tensor, layer: int) -> Any:
        below = state[..., self.layers[layer - 1]] @ self._weights[layer - 1] if layer else 0
        above = state[..., self.layers[layer + 1]] @ self._weights[layer].T if layer < len(self._weights) else 0
        return below + above

    def _fits(self, state: Tensor) -> Tensor:
        assert self._centroids is not None
        return state @ self._centroids.T + self._scales

    def _probabilities(self, state: Tensor) -> Tensor:
        log_odds = (self._base + self._slope).expand_as(state).clone()
        for layer, part in enumerate(self.layers):
            log_odds[..., part] += self._field(state, layer)
        if self._root is not None:
            first, own = state[..., self.layers[0]], self._root.square().sum(dim=2)[:, None]
            log_odds[..., self.layers[0]] += first @ self._root @ self._root.mT + own * (0.5 - first)
        return torch.sigmoid(log_odds)

    def _weigher(self, state: Tensor) -> Callable[[Any], Tensor]:
        """A function from inverse temperature to each chain's log weight."""
        energy = (state * self._slope).sum(dim=2)
        for lower, matrix, upper in zip(self.layers, self._weights, self.layers[1:], strict=False):
            energy += (state[..., lower] @ matrix * state[..., upper]).sum(dim=2)
        if self._root is not None:
            energy += (state[..., self.layers[0]] @ self._root).square().sum(dim=2) / 2
        if self._centroids is None:
            return lambda cold: cold * energy
        fits = self._fits(state).movedim(2, 0)
        return lambda cold: cold * energy + torch.logsumexp(fits * (1 - cold), dim=0)

    def _drawn_centroids(self, state: Tensor, heat: Tensor, generator: torch.Generator) -> Tensor:
        logs = torch.where(heat == 1, self._log_shares, heat * self._fits(state))
        return (logs - torch.empty_like(logs).exponential_(generator=generator).log()).argmax(dim=2)

    def _swapped(
        self, state: Tensor, ladder: Array, first: int, accepted: Tensor, generator: torch.Generator
    ) -> Tensor:
        replicas = len(ladder)
        partner = np.arange(replicas)
        partner[first : replicas - 1 : 2] += 1
        partner[first + 1 :: 2] -= 1
        weigh, groups = self._weigher(state), state.shape[1] // replicas
        there, here = (weigh(self._on(places).repeat(groups)) for places in (ladder[partner], ladder))
        gain, partners = (there - here).reshape(-1, replicas), on(self._device, partner, torch.int64)
        own = torch.arange(replicas, device=self._device)
        chance = (gain + gain[:, partners]).clamp(max=0).exp()
        accepted += chance.mean(dim=0) * (partners > own)
        uniform = torch.empty_like(chance).uniform_(generator=generator)[:, torch.minimum(own, partners)]
        source = torch.where(uniform < chance, partners, own)[:, :, None]
        return state.reshape(-1, replicas, state.shape[2]).take_along_dim(source, dim=1).reshape(state.shape)
