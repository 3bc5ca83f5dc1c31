"""The sampler's sweeps in PyTorch, as dense products on any device. `kernels.advance` states what they do."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.priors.boltzmann.network import Network
from debolt.randomness import Stream


def checked_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, NotImplementedError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"PyTorch can't use the device {name!r} ({cause}). Leave the device out to use the CPU."
        ) from None
    return device


class TorchSweeps:
    """A network on a device.

    Units with lateral couplings J = L Lᵀ can't be drawn together, so a Gaussian z ~ N(Lᵀ s, I) is drawn
    between sweeps, given which they are independent.
    """

    def __init__(self, network: Network, device: str) -> None:
        self._network, self._device = network, checked_device(device)
        self._layers = [slice(*ends) for ends in pairwise(np.cumsum([0, *network.sizes]).tolist())]
        self._weights = [self._tensor(matrix) for matrix in network.weights]
        base = np.zeros((network.rows, self._layers[-1].stop), np.float32)
        for layer, log_odds in zip(self._layers, network.base, strict=True) if network.landmarks is None else ():
            base[:, layer] = log_odds
        self._slope = self._tensor(np.concatenate(network.biases) - base)[:, None]
        base[:, self._layers[0]] += 0 if network.tilt is None else network.tilt
        self._base = self._tensor(base)[:, None]
        self._root = None
        if network.lateral is not None:
            values, vectors = torch.linalg.eigh(torch.tensor(network.lateral, dtype=torch.float64))
            self._root = (vectors * values.clamp(min=0).sqrt()[:, None]).float().to(self._device)
        if network.landmarks is not None:
            self._landmarks, self._scales = (
                self._tensor(network.landmarks.log_odds),
                self._tensor(network.landmarks.log_scales),
            )

    def advance(
        self, bits: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> tuple[Array, Array, Array, Array]:
        """From (chains, units) bits: the new bits, and the summed probabilities, log weights and swap chances."""
        generator = torch.Generator(self._device).manual_seed(stream.seed % 2**63)
        rows, rungs, sweeps = self._network.rows, len(ladder), len(schedule) - 1
        state = self._tensor(bits).reshape(rows, -1, bits.shape[1])
        rung_of = self._tensor(ladder).repeat(state.shape[1] // rungs)[None, :, None]
        work = torch.zeros(state.shape[:2], device=self._device)
        sums, accepted = torch.zeros_like(state[:, ::rungs]), torch.zeros(rungs, device=self._device)
        order = sorted(range(len(self._layers)), key=lambda layer: layer % 2 != odd_first)
        for sweep in range(sweeps + 1):
            if sweep > 0 and rungs > 1:
                state = self._swapped(state, ladder, sweep % 2, accepted, generator)
            if sweep > sweeps - averaged:
                sums += self._probabilities(state[:, ::rungs])
            if sweep == sweeps:
                break
            now, soon = float(schedule[sweep]), float(schedule[sweep + 1])
            if soon != now:
                weigh = self._weigher(state)
                work += weigh(soon) - weigh(now)
            cold = rung_of * soon
            bar = torch.logit(torch.rand(state.shape, generator=generator, device=self._device), 1e-10) - self._base
            if self._network.landmarks is not None and (rungs > 1 or soon < 1):
                bar -= (1 - cold) * self._landmarks[self._drawn_landmarks(state, 1 - cold, generator)]
            for layer in order:
                part, field = self._layers[layer], self._field(state, layer)
                log_odds = cold * (self._slope[..., part] + field)
                if layer == 0 and self._root is not None:
                    standard = torch.randn(log_odds.shape, generator=generator, device=self._device)
                    log_odds = (
                        log_odds + (cold * (state[..., part] @ self._root) + cold.sqrt() * standard) @ self._root.mT
                    )
                state[..., part] = (log_odds > bar[..., part]).float()
        results = state.flatten(0, 1).bool(), sums.flatten(0, 1), work.flatten(), accepted
        return tuple(result.cpu().numpy() for result in results)  # type: ignore[return-value]

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(np.asarray(array, np.float32), device=self._device)

    def _field(self, state: torch.Tensor, layer: int) -> Any:
        below = state[..., self._layers[layer - 1]] @ self._weights[layer - 1] if layer else 0
        above = state[..., self._layers[layer + 1]] @ self._weights[layer].T if layer < len(self._weights) else 0
        return below + above

    def _probabilities(self, state: torch.Tensor) -> torch.Tensor:
        log_odds = (self._base + self._slope).expand_as(state).clone()
        for layer, part in enumerate(self._layers):
            log_odds[..., part] += self._field(state, layer)
        if self._root is not None:
            first, own = state[..., self._layers[0]], self._root.square().sum(dim=2)[:, None]
            log_odds[..., self._layers[0]] += first @ self._root @ self._root.mT + own * (0.5 - first)
        return torch.sigmoid(log_odds)

    def _weigher(self, state: torch.Tensor) -> Any:
        """A function from inverse temperature to each chain's log weight."""
        energy = (state * self._slope).sum(dim=2)
        for lower, matrix, upper in zip(self._layers, self._weights, self._layers[1:], strict=False):
            energy += (state[..., lower] @ matrix * state[..., upper]).sum(dim=2)
        if self._root is not None:
            energy += (state[..., self._layers[0]] @ self._root).square().sum(dim=2) / 2
        if self._network.landmarks is None:
            return lambda cold: cold * energy
        fits = state @ self._landmarks.T + self._scales
        return lambda cold: cold * energy + torch.logsumexp(fits.movedim(2, 0) * (1 - cold), dim=0)

    def _drawn_landmarks(self, state: torch.Tensor, heat: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        if not hasattr(self, "_log_shares"):
            self._log_shares = self._tensor(self._network.landmark_log_shares())[:, None]
        logs = torch.where(heat == 1, self._log_shares, heat * (state @ self._landmarks.T + self._scales))
        return (logs - torch.empty_like(logs).exponential_(generator=generator).log()).argmax(dim=2)

    def _swapped(
        self, state: torch.Tensor, ladder: Array, first: int, accepted: torch.Tensor, generator: torch.Generator
    ) -> torch.Tensor:
        rungs = len(ladder)
        partner = np.arange(rungs)
        partner[first : rungs - 1 : 2] += 1
        partner[first + 1 :: 2] -= 1
        weigh, groups = self._weigher(state), state.shape[1] // rungs
        there, here = (weigh(self._tensor(places).repeat(groups)) for places in (ladder[partner], ladder))
        gain, partners = (there - here).reshape(-1, rungs), torch.tensor(partner, device=self._device)
        own = torch.arange(rungs, device=self._device)
        chance = (gain + gain[:, partners]).clamp(max=0).exp()
        accepted += chance.mean(dim=0) * (partners > own)
        uniform = torch.rand(chance.shape, generator=generator, device=self._device)[:, torch.minimum(own, partners)]
        source = torch.where(uniform < chance, partners, own)[:, :, None]
        return state.reshape(-1, rungs, state.shape[2]).take_along_dim(source, dim=1).reshape(state.shape)
