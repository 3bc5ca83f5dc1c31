"""Training on a device. The rows, chains, weights and Adam's moments stay there from step to step.

The host keeps the ladder's gaps and the centroids, which are small.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from debolt.arrays import Array
from debolt.priors.boltzmann.backends.compiled import PLAIN, Sampler, acceptance
from debolt.priors.boltzmann.learning.chains import SCOUT_SWEEPS, WARM_UP
from debolt.priors.boltzmann.learning.damping import Algebra
from debolt.priors.boltzmann.learning.learner import MOMENTUM, SMOOTHING, BoltzmannLearner
from debolt.priors.boltzmann.learning.recipe import Recipe
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import CERTAIN
from debolt.priors.boltzmann.pytorch import checked_device
from debolt.priors.boltzmann.pytorch.rows import resident, tilt_on
from debolt.priors.boltzmann.pytorch.sweeps import Sweeps, generator_for, on
from debolt.priors.boltzmann.pytorch.visible import DeviceWhitening, Given
from debolt.randomness import Stream
from debolt.tilt import TiltedRows


class TorchLearner(BoltzmannLearner):
    """Its machine holds tensors, and `prior` is a copy on the host. Its snapshots suit either back end."""

    def __init__(
        self, machine: Machine, recipe: Recipe, rows: int, stream: Stream, margin: Array | None = None
    ) -> None:
        super().__init__(machine, recipe, rows, stream, margin)
        self._device, self._packer = checked_device(machine.device), Sampler(machine.network)
        self._algebra = Algebra(torch.matmul, _fetched, partial(on, self._device))
        self._jitter = self._restraints and DeviceWhitening.of(self._restraints.jitter, self._device)
        self._take(self._machine)
        self._send_chains()

    @property
    def prior(self) -> Any:
        machine = _converted(self._machine, _fetched)
        if not all(np.isfinite(array).all() for array in (*machine.weights, *machine.biases)):
            raise FloatingPointError  # as NumPy would have, at the step that overflowed
        return machine if machine.binary else replace(machine, whitening=machine.whitening.fetched())

    def resident(self, data: TiltedRows) -> TiltedRows:
        return resident(data, self._device)

    def finished(self, data: TiltedRows, stream: Stream) -> Machine:
        self._fetch_chains()
        return super().finished(data, stream)

    def snapshot(self) -> dict[str, Array]:
        self._fetch_chains()
        return super().snapshot()

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._send_chains()

    def _take(self, machine: Any) -> None:
        machine = _converted(machine, self._algebra.put)
        self._machine = (
            machine
            if machine.binary
            else replace(machine, whitening=DeviceWhitening.of(machine.whitening, self._device))
        )

    def _send_chains(self) -> None:
        self._free_bits, self._row_bits = self._sent(self._free.state), self._sent(self._rows.state)

    def _fetch_chains(self) -> None:
        self._free.state, self._rows.state = self._packed(self._free_bits), self._packed(self._row_bits)

    def _sent(self, state: Array) -> Tensor:
        return on(self._device, np.hstack(self._packer.unpack(state)), torch.bool)

    def _packed(self, bits: Tensor) -> Array:
        return self._packer.pack(self._packer.network.split(_fetched(bits)))

    def _resize_ladders(self) -> None:
        self._free.state = self._packed(self._free_bits)
        super()._resize_ladders()
        self._free_bits = self._sent(self._free.state)

    def _gradient(
        self, tilt: Any, rows: Array, sweeps: int, tempered: bool, stream: Stream
    ) -> tuple[list[Any], list[Any]]:
        machine, tilt, generator = self._machine, tilt_on(self._device, tilt), generator_for(stream, self._device)
        if machine.binary:
            bits = torch.empty_like(tilt.observed).uniform_(generator=generator) < tilt.observed
            tilted = self._sweeps(torch.where(tilt.exact, CERTAIN * (2.0 * bits - 1), tilt.field), None)
        else:
            jitter = self._jitter.unwhiten(torch.empty_like(tilt.observed).normal_(generator=generator))
            given, first = (
                Given(machine.whitening, tilt.observed + jitter, tilt.variance, tilt.seen),
                machine.weights[0],
            )
            tilted = self._sweeps(given.correction @ first, given.lateral_root(first))
        phases = self._posterior(tilted, rows, generator), self._free_phase(sweeps, tempered, generator)
        states, chances = (
            [[own.flatten(0, 1)[:, layer] for layer in tilted.layers] for own in kind]
            for kind in zip(*phases, strict=True)
        )
        means, weights = machine.means, []
        for lower in range(len(means) - 1):
            up, down = (
                (state[lower] - means[lower]).T @ (chance[lower + 1] - means[lower + 1]) / len(state[lower])
                for state, chance in zip(states, chances, strict=True)
            )
            weights.append(up - down)
        biases = [up.mean(dim=0) - down.mean(dim=0) for up, down in zip(*chances, strict=True)]
        if machine.binary:
            return weights + biases, chances[0]
        of_first, *of_whitening = given.gradient(first, means[0], states[0][0], states[1][0])
        return [part.contiguous() for part in (of_first, *weights, *biases, *of_whitening)], chances[0]

    def _sweeps(self, tilt: Tensor | None, root: Tensor | None) -> Sweeps:
        """Of the binary layers. Only free chains are tempered toward the centroids."""
        machine = self._machine
        weights, base = machine.weights[not machine.binary :], torch.cat(machine.means).logit(1e-4)[None]
        return Sweeps(weights, machine.biases, base, tilt, root, machine.centroids if tilt is None else None)

    def _untilted(self) -> Sweeps:
        return self._sweeps(None, None if self._machine.binary else self._machine.weights[0].T[None])

    def _posterior(self, tilted: Sweeps, rows: Array, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """States and probabilities, from each row's own chain if it has one."""
        kept, picks = len(self._rows.warm) > 0, on(self._device, rows, torch.int64)
        warm = self._rows.warm[rows] if kept else np.zeros(len(rows), bool)
        if warm.all():
            state = self._row_bits[picks, None].float()
        else:
            means = torch.cat(self._machine.means).expand(len(rows), 1, -1)
            state = torch.bernoulli(means.clamp(0, 1), generator=generator)
            state = tilted.run(state, WARM_UP if self._machine.binary else np.ones(len(WARM_UP)), generator).state
        done = tilted.run(state, np.ones(self.recipe.row_sweeps + 1), generator)
        if kept:
            self._row_bits[picks], self._rows.warm[rows] = done.state[:, 0].bool(), True
        return done.state, done.sums

    def _free_phase(self, sweeps: int, tempered: bool, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        ladder = self._free.ladder
        moving, ladder = (self._free_bits, ladder) if tempered else (self._free_bits[:: len(ladder)], PLAIN)
        done = self._untilted().run(moving[None].float(), np.ones(sweeps + 1), generator, ladder)
        moving[:] = done.state[0].bool()
        if tempered:
            self._free.adapt(acceptance(_fetched(done.accepted), sweeps))
        return done.state[:, :: len(ladder)], done.sums

    def _scouted(self, bits: Array, stream: Stream) -> list[Any]:
        state, generator = on(self._device, bits)[None], generator_for(stream, self._device)
        return [self._untilted().run(state, np.ones(SCOUT_SWEEPS + 1), generator).sums[0]]

    def _decay(self, gradient: Any, weights: Any, pulls: Array, sparsity: float) -> None:
        gradient.addcmul_(on(self._device, pulls)[:, None], weights, value=-1).sub_(weights.sign(), alpha=sparsity)

    def _adam(self, step: Any, moments: Any, settings: Array) -> None:
        rate, unbias, epsilon = settings.tolist()
        moments[0].lerp_(step, 1 - MOMENTUM)
        moments[1].lerp_(step.square(), 1 - SMOOTHING)
        torch.div(rate * moments[0], (moments[1] * unbias).sqrt_().add_(epsilon), out=step)


def _fetched(tensor: Tensor) -> Array:
    return tensor.numpy(force=True).copy()


def _converted(machine: Any, convert: Callable[[Any], Any]) -> Any:
    groups = {name: tuple(map(convert, getattr(machine, name))) for name in ("weights", "biases", "means")}
    return replace(machine, **groups)
