"""The sampler's sweeps as dense products on any PyTorch device. `kernels.advance` states what they do.

A GPU waits on each call far longer than it works, so all that can be is done for many sweeps at once.
"""

from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from debolt.arrays import Array, blocks, like, to_numpy
from debolt.errors import InputError
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.network import Network
from debolt.randomness import Stream

_CELLS_AT_ONCE = 2**26
_LEAST_COLD = 1e-6


class TorchSampler(Sampler):
    """It works on (rows, chains a row, units) of 0 and 1."""

    def __init__(self, network: Network, device: str) -> None:
        super().__init__(network)
        self._device, self._float = device, _float_on(device)
        self._parts = [slice(*ends) for ends in pairwise(accumulate(network.sizes, initial=0))]
        self._potts = slice(network.layers[0].bits, network.sizes[0]) if network.groups else slice(0, 0)
        self._coupled = self._parts[network.front]
        self._weights = [self._on(matrix) for matrix in network.untied.weights]

    def of(self, network: Network) -> Self:
        return type(self)(network, self._device)

    def put(self, array: Array) -> Any:
        return torch.tensor(array, device=self._float.device)

    def _advance(
        self, state: Array, schedule: Array, stream: Stream, ladder: Array, averaged: int, odd_first: bool
    ) -> tuple[list[Any], Array, Array]:
        generator = torch.Generator(self._float.device).manual_seed(stream.seed % 2**63)
        bits = self.put(np.hstack(self.unpack(state))).float().unflatten(0, (self.network.rows, -1))
        replicas, sweeps, layers = len(ladder), len(schedule) - 1, self._split(bits)
        work, sums, accepted = (
            bits.new_zeros(shape) for shape in (bits.shape[:2], bits[:, ::replicas].shape, replicas)
        )
        colds = self._on(np.outer(schedule, ladder)).repeat(1, bits.shape[1] // replicas)[:, None, :, None]
        order = sorted(range(len(layers)), key=lambda layer: layer % 2 != odd_first)
        for run in blocks(sweeps, _CELLS_AT_ONCE // bits.numel()):
            cold = colds[run.start + 1 : run.stop + 1]
            tempered = replicas > 1 or (schedule[run.start + 1 : run.stop + 1] < 1).any()
            # A unit is on when its field is over its bar.
            bars = bits.new_empty((len(cold), *bits.shape)).uniform_(generator=generator)
            bars[..., self._potts].clamp_(min=1e-30).log_().neg_().log_()  # Less a Gumbel variate, as in `simd`.
            bars[..., : self._potts.start].logit_(1e-10), bars[..., self._potts.stop :].logit_(1e-10)
            bars.sub_(self._base)
            bars = (bars.div_(cold.clamp(min=_LEAST_COLD)) if tempered else bars).sub_(self._slope)
            weighed = np.ptp(schedule[run.start : run.stop + 1]) > 0
            first_averaged = max(sweeps + 1 - averaged - run.start, 1)
            kept = bits.new_empty((len(cold) + 1, *bits.shape)) if weighed or first_averaged <= len(cold) else None
            for at, bar in enumerate(bars):
                if kept is not None and (weighed or at >= first_averaged):
                    kept[at] = bits
                if tempered and self.network.centroids is not None:
                    bar.addcdiv_(self._drawn_centroids(bits, 1 - cold[at], generator), cold[at].clamp(min=_LEAST_COLD))
                for layer in order:
                    field = self._field(layers, layer)
                    if layer == self.network.front and self.network.lateral is not None:
                        field = field + self._lateral_field(layers[layer], cold[at] if tempered else None, generator)
                    torch.lt(bar[..., self._parts[layer]], field, out=layers[layer])
                    if layer == 0 and self.network.groups:
                        self._light_largest(field - bar[..., self._parts[0]], layers[0])
                if replicas > 1:
                    bits[:] = self._swapped(bits, ladder, (run.start + at + 1) % 2, accepted, generator)
            if kept is not None:
                kept[-1] = bits
                sums += self._probabilities(kept[first_averaged:, :, ::replicas]).sum(dim=0)
            if kept is not None and weighed:
                soon, now = self._log_weights(kept[:-1], cold[..., 0], colds[run, :, :, 0])
                work += (soon - now).sum(dim=0)
        if sweeps < averaged:
            sums += self._probabilities(bits[:, ::replicas])
        state[:] = self.pack(self._split(to_numpy(bits.flatten(0, 1).bool())))
        # In training, the probabilities stay on the device.
        resident = any(
            isinstance(own, Tensor)
            for own in (*self.network.weights, self.network.lateral, *self.network.tilts.values())
        )
        totals = to_numpy(torch.cat([work.flatten(), accepted]))
        return (
            self._split(sums.flatten(0, 1) if resident else to_numpy(sums.flatten(0, 1))),
            totals[: len(state)],
            totals[len(state) :],
        )

    def _on(self, array: Any) -> Tensor:
        return like(self._float, array)

    def _split(self, units: Any) -> list[Any]:
        return [units[..., part] for part in self._parts]

    @cached_property
    def _base(self) -> Tensor:
        base = self._on(_joined(self.network.hot_log_odds))
        base = base.expand(self.network.rows, -1).clone()
        for layer, tilt in self.network.tilts.items():
            base[:, self._parts[layer]] += self._on(tilt)
        return base[:, None]

    @cached_property
    def _slope(self) -> Tensor:
        slopes = [bias - start for bias, start in zip(self.network.biases, self.network.hot_log_odds, strict=True)]
        slope = self._on(_joined(slopes))[:, None]
        if self.network.lateral is not None:
            slope[..., self._coupled] -= self._root[1] / 2  # s² = s
        return slope

    @cached_property
    def _root(self) -> tuple[Tensor, Tensor]:
        """L and δ, where L Lᵀ = J + δI."""
        lateral = like(self._float.double(), self.network.lateral)
        ridge = 1e-4 * lateral.diagonal(dim1=1, dim2=2).amax().abs() + 1e-4
        identity = torch.eye(lateral.shape[1], device=lateral.device)
        return torch.linalg.cholesky_ex(lateral + ridge * identity).L.float(), ridge.float()

    @cached_property
    def _centroids(self) -> tuple[Tensor, Tensor, Tensor]:
        """Their log-odds, their log scales, and their log weights under the tilt."""
        return (
            self._on(np.hstack(self.network.centroid_log_odds)),
            self._on(self.network.centroid_log_scales),
            self._on(self.network.centroid_log_weights())[:, None],
        )

    @cached_property
    def _states(self) -> tuple[Tensor, Tensor]:
        """(Potts units, most states): each state's place, and whether it isn't padding. That repeats the last."""
        edges, sizes = self.network.layers[0].edges, np.array(self.network.groups)[:, None]
        states = np.arange(sizes.max())
        return self.put(edges[:-1, None] + np.minimum(states, sizes - 1)), self.put(states < sizes)

    def _light_largest(self, scores: Tensor, first: Tensor) -> None:
        places = self._states[0]
        first[..., self._potts] = 0
        first.scatter_(-1, (places[:, 0] + scores[..., places].argmax(dim=-1)).minimum(places[:, -1]), 1.0)

    def _field(self, layers: list[Any], layer: int) -> Any:
        below = layers[layer - 1] @ self._weights[layer - 1] if layer else None
        above = layers[layer + 1] @ self._weights[layer].T if layer < len(self._weights) else None
        return (0 if above is None else above) if below is None else below if above is None else below.add_(above)

    def _lateral_field(self, first: Any, cold: Tensor | None, generator: torch.Generator) -> Tensor:
        """Coupled units can't be drawn together, but are independent given a Gaussian z ~ N(Lᵀ s, I)."""
        standard = first.new_empty(first.shape).normal_(generator=generator)
        standard = standard if cold is None else standard / cold.clamp(min=_LEAST_COLD).sqrt()
        return (first @ self._root[0] + standard) @ self._root[0].mT

    def _probabilities(self, bits: Any) -> Tensor:
        log_odds, layers = (self._base + self._slope).expand_as(bits).clone(), self._split(bits)
        for layer, place in enumerate(self._parts):
            log_odds[..., place] += self._field(layers, layer)
        if self.network.lateral is not None:
            root, own = self._root[0], bits[..., self._coupled]
            log_odds[..., self._coupled] += own @ root @ root.mT + root.square().sum(dim=2)[:, None] * (0.5 - own)
        probabilities = log_odds.sigmoid()
        if self.network.groups:
            places, real = self._states
            shares = log_odds[..., places].masked_fill_(~real, -torch.inf).softmax(dim=-1)
            probabilities[..., self._potts] = shares[..., real]
        return probabilities

    def _log_weights(self, bits: Any, *colds: Tensor) -> list[Tensor]:
        """Each chain's, at each of these inverse temperatures."""
        energy, layers = (bits * self._slope).sum(dim=-1), self._split(bits)
        for lower, matrix, upper in zip(layers, self._weights, layers[1:], strict=False):
            energy += (lower @ matrix * upper).sum(dim=-1)
        if self.network.lateral is not None:
            energy += (bits[..., self._coupled] @ self._root[0]).square().sum(dim=-1) / 2
        if self.network.centroids is None:
            return [cold * energy for cold in colds]
        fits = bits @ self._centroids[0].T + self._centroids[1]
        return [cold * energy + torch.logsumexp(fits * (1 - cold[..., None]), dim=-1) for cold in colds]

    def _drawn_centroids(self, bits: Tensor, heat: Tensor, generator: torch.Generator) -> Tensor:
        """Less what each chain's centroid adds to its log-odds."""
        log_odds, log_scales, log_weights = self._centroids
        logs = torch.where(heat == 1, log_weights, heat * (bits @ log_odds.T + log_scales))
        return -heat * log_odds[(logs - torch.empty_like(logs).exponential_(generator=generator).log_()).argmax(dim=2)]

    def _swapped(self, bits: Tensor, ladder: Array, first: int, accepted: Tensor, generator: torch.Generator) -> Tensor:
        replicas, own = len(ladder), np.arange(len(ladder))
        partner = own.copy()
        partner[first : replicas - 1 : 2] += 1
        partner[first + 1 :: 2] -= 1
        there, here = self._log_weights(bits, *self._on(ladder[[partner, own]]).repeat(1, bits.shape[1] // replicas))
        partners, owners, lower = self.put(np.array([partner, own, np.minimum(own, partner)]))
        gain = (there - here).reshape(-1, replicas)
        probability = (gain + gain[:, partners]).clamp_(max=0).exp_()
        accepted += probability.mean(dim=0) * (partners > owners)
        swaps = torch.empty_like(probability).uniform_(generator=generator)[:, lower] < probability
        source = torch.where(swaps, partners, owners)[:, :, None]
        return bits.reshape(-1, replicas, bits.shape[2]).take_along_dim(source, dim=1).reshape(bits.shape)


def _joined(layers: list[Array]) -> Array:
    """(1 or rows, units)."""
    rows = max(len(np.atleast_2d(layer)) for layer in layers)
    return np.hstack([np.broadcast_to(layer, (rows, layer.shape[-1])) for layer in layers])


@cache
def _float_on(device: str) -> Tensor:
    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (AssertionError, ImportError, NotImplementedError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"PyTorch can't use the device {device!r} ({cause}). Leave the device out to use the CPU."
        ) from None
    return torch.zeros((), device=device)
