"""The sampler's sweeps as dense products on any PyTorch device. `kernels.advance` states what they do.

A GPU waits on each call far longer than it works, so all that can be is done for many sweeps at once.
"""

from functools import cache, cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.backends.replay import step_through
from debolt.priors.boltzmann.backends.variates import Variates, variates_for
from debolt.priors.boltzmann.centroids import COUNT
from debolt.priors.boltzmann.network import Network
from debolt.runtime.arrays import Array, blocks, like, to_numpy
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

_CELLS_AT_ONCE = 2**26
_LEAST_COLD = 1e-6


class TorchSampler(Sampler):
    """It works on (rows, chains a row, units) of 0 and 1."""

    jobs = 1  # More chains at once cost a GPU nothing.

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
        variates = variates_for(stream, len(state), self._float.device)
        bits = self.put(np.hstack(self.unpack(state))).float().unflatten(0, (self.network.rows, -1))
        replicas, sweeps = len(ladder), len(schedule) - 1
        work, sums, accepted = (
            bits.new_zeros(shape) for shape in (bits.shape[:2], bits[:, ::replicas].shape, replicas)
        )
        host_colds = np.outer(schedule, ladder)
        colds = self._on(np.tile(host_colds, bits.shape[1] // replicas))[:, None, :, None]
        layers = self._split(bits)
        order = sorted(range(len(layers)), key=lambda layer: layer % 2 != odd_first)

        def sweep(bar: Tensor, choice: Tensor | None = None, heats: Any = None, **offer: Tensor) -> None:
            if choice is not None:
                log_odds = self._centroids[0]
                bar.addcmul_(heats[1], log_odds[choice.addcmul_(heats[0], bits @ log_odds.T).argmax(dim=2)])
            for layer in order:
                field = self._field(layers, layer)
                torch.lt(bar[..., self._parts[layer]], field, out=layers[layer])
                if layer == 0 and self.network.groups:
                    self._light_largest(field - bar[..., self._parts[0]], layers[0])
            if offer:
                self._swap(bits, accepted, **offer)

        for run in blocks(sweeps, _CELLS_AT_ONCE // (len(state) * max(bits.shape[2], COUNT))):
            cold, own = colds[run.start + 1 : run.stop + 1], host_colds[run.start + 1 : run.stop + 1]
            tempered, weighed = (own < 1).any(), np.ptp(schedule[run.start : run.stop + 1]) > 0
            inputs = {"bar": self._bars(bits, run, cold if tempered else None, variates)}
            if tempered and self.network.centroids is not None:
                inputs |= self._centroid_choices(bits, run, cold, (own == 0).any(), variates)
            if replicas > 1:
                inputs |= self._offers(bits, ladder, run, variates)
            counted = int(np.clip(run.stop + averaged - sweeps, 0, len(cold)))
            kept = bits.new_empty((1 + (len(cold) if weighed else counted), *bits.shape))
            kept[0] = bits
            step_through(sweep, inputs, bits, kept[1:])
            if counted:
                sums += self._probabilities(kept[-counted:, :, ::replicas]).sum(dim=0)
            if weighed:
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
            slope[..., self._coupled] -= self._lateral[2] / 2  # s² = s
        return slope

    @cached_property
    def _lateral(self) -> tuple[Tensor, Tensor, Tensor]:
        """J + δI, its Cholesky factor L, and δ, for each J on its own."""
        lateral = like(self._float.double(), self.network.lateral)
        ridge = 1e-4 * lateral.diagonal(dim1=1, dim2=2).amax(dim=1).abs()[:, None, None] + 1e-4
        lateral = lateral + ridge * torch.eye(lateral.shape[1], dtype=lateral.dtype, device=lateral.device)
        return lateral.float(), torch.linalg.cholesky_ex(lateral).L.float(), ridge.float()

    @cached_property
    def _centroids(self) -> tuple[Tensor, Tensor]:
        """Their log-odds and their log scales."""
        return self._on(np.hstack(self.network.centroid_log_odds)), self._on(self.network.centroid_log_scales)

    @cached_property
    def _centroid_log_weights(self) -> Tensor:
        return self._on(self.network.centroid_log_weights)[:, None]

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
        terms = [layers[layer - 1] @ self._weights[layer - 1]] if layer else []
        if layer < len(self._weights):
            terms.append(layers[layer + 1] @ self._weights[layer].T)
        if layer == self.network.front and self.network.lateral is not None:
            terms.append(_times(layers[layer], self._lateral[0]))
        return reduce(Tensor.add_, terms) if terms else 0

    def _bars(self, bits: Tensor, run: slice, cold: Tensor | None, variates: Variates) -> Tensor:
        """A unit is on when its field is over its bar."""
        bars = variates.uniform("bars", run, (run.stop - run.start, *bits.shape))
        if self.network.groups:
            bars[..., self._potts].clamp_(min=1e-30).log_().neg_().log_()  # Less a Gumbel variate, as in `simd`.
            bars[..., : self._potts.start].logit_(1e-10)
        bars[..., self._potts.stop :].logit_(1e-10)
        if cold is None:
            bars.sub_(self._base + self._slope)
        else:
            bars.sub_(self._base).div_(cold := cold.clamp(min=_LEAST_COLD)).sub_(self._slope)
        if self.network.lateral is not None:
            # Coupled units can't be drawn together, but are independent given a Gaussian z ~ N(Lᵀ s, I).
            coupled = bars[..., self._coupled]
            standard = variates.normal("coupled", run, coupled.shape)
            coupled -= _times(standard if cold is None else standard.div_(cold.sqrt()), self._lateral[1].mT)
        return bars

    def _probabilities(self, bits: Any) -> Tensor:
        log_odds, layers = (self._base + self._slope).expand_as(bits).clone(), self._split(bits)
        for layer, place in enumerate(self._parts):
            log_odds[..., place] += self._field(layers, layer)
        if self.network.lateral is not None:
            own = self._lateral[0].diagonal(dim1=1, dim2=2)[:, None]
            log_odds[..., self._coupled] += own * (0.5 - bits[..., self._coupled])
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
            energy += _times(bits[..., self._coupled], self._lateral[1]).square().sum(dim=-1) / 2
        if self.network.centroids is None:
            return [cold * energy for cold in colds]
        fits = bits @ self._centroids[0].T + self._centroids[1]
        return [cold * energy + torch.logsumexp(fits * (1 - cold[..., None]), dim=-1) for cold in colds]

    def _centroid_choices(
        self, bits: Tensor, run: slice, cold: Tensor, hot: bool, variates: Variates
    ) -> dict[str, Tensor]:
        """choice: each centroid's score, but for its fit. heats: the factors on that fit, and on its log-odds.

        `hot` says that some chains are at inverse temperature zero, where they draw from the tilted weights.
        """
        heat, log_scales = 1 - cold, self._centroids[1]
        logs = torch.where(cold == 0, self._centroid_log_weights, heat * log_scales) if hot else heat * log_scales
        waits = variates.exponential("centroids", run, (len(cold), *bits.shape[:2], len(log_scales)))
        heats = torch.stack([heat * (cold > 0), -heat / cold.clamp(min=_LEAST_COLD)], dim=1)
        return {"choice": logs - waits.log_(), "heats": heats}

    def _offers(self, bits: Tensor, ladder: Array, run: slice, variates: Variates) -> dict[str, Tensor]:
        """Of swaps between neighbours on the ladder. Even and odd pairs take turns."""
        own = np.arange(len(ladder))
        partners = np.clip(own + 1 - 2 * ((own + np.arange(run.start + 1, run.stop + 1)[:, None]) % 2), 0, own[-1])
        colds = ladder[np.stack(np.broadcast_arrays(partners, own), axis=1)]
        places = self.put(np.stack(np.broadcast_arrays(partners, own, np.minimum(partners, own)), axis=1))
        luck = variates.uniform("swaps", run, (len(partners), bits[..., 0].numel() // len(own), len(own)))
        return {
            "colds": self._on(np.tile(colds, bits.shape[1] // len(own))),
            "places": places,
            "luck": luck.take_along_dim(places[:, 2:], dim=2),
        }

    def _swap(self, bits: Tensor, accepted: Tensor, colds: Tensor, places: Tensor, luck: Tensor) -> None:
        (partners, owners, _), (there, here) = places, self._log_weights(bits, *colds)
        gain = (there - here).reshape(luck.shape)
        probability = (gain + gain[:, partners]).clamp_(max=0).exp_()
        accepted += probability.mean(dim=0) * (partners > owners)
        source = torch.where(luck < probability, partners, owners)[:, :, None]
        bits[:] = bits.reshape(*luck.shape, -1).take_along_dim(source, dim=1).reshape(bits.shape)


def _times(values: Tensor, matrices: Tensor) -> Tensor:
    """(..., rows, chains, size) by (1 or rows, size, size). A plain product would copy the matrices to broadcast."""
    return values @ matrices[0] if len(matrices) == 1 else torch.einsum("...rci,rij->...rcj", values, matrices)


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
    return torch.zeros((), dtype=torch.float32, device=device)
