"""One training step of a Boltzmann machine: posterior draws, free chains, and a centred Adam step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks, under
from debolt.compilation import kernel
from debolt.priors.boltzmann import inference
from debolt.priors.boltzmann.chains import FreeChains, RowChains, scouted
from debolt.priors.boltzmann.damping import Damper
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.landmarks import Landmarks
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Phase
from debolt.priors.boltzmann.settling import MOST_STARTS, settled
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, GaussianTilt, Tilt, TiltedRows

_MOMENTUM, _SMOOTHING = 0.5, 0.99
_MEANS_RATE = 0.1
_SETTLING_RATE = 0.1
_FEWEST_TO_COMPARE = 100


@dataclass(frozen=True)
class Recipe:
    """How a machine is trained. `defaults.recipe_for` chooses these.

    sweeps, row_sweeps: a step, for the model's chains and for each row's. ladders, rungs: of the model's chains.
    epsilon: Adam's. cluster_rate: about the most nats by which a step may change a cluster's weight.
    scouting: the steps between moves of the landmarks.
    """

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    sweeps: int
    row_sweeps: int
    ladders: int
    rungs: int
    epsilon: float
    cluster_rate: float
    scouting: int


class BoltzmannLearner:
    """All that training changes.

    margin: for a Gaussian machine, extra spread along the starting axes. Training rows are jittered by it,
        so that the machine can't shrink onto the few rows, or the few distinct values, that it sees.
    """

    def __init__(
        self, machine: Machine, recipe: Recipe, rows: int, stream: Stream, margin: Array | None = None
    ) -> None:
        self.prior: Any = machine
        self.recipe = recipe
        self._free = FreeChains.new(machine.network, recipe.ladders, recipe.rungs, stream)
        self._rows = RowChains.new(machine.network, rows)
        self._moments: list[Array] = []
        self.updates = 0
        self._axis_decay = np.ones(machine.columns, np.float32)
        if isinstance(machine, GaussianMachine):
            assert margin is not None
            self._start, self._capped = machine.frame, machine.frame.axes is not None and not machine.weights[0].any()
            self._jitter = replace(machine.frame, scales=margin)
            if machine.frame.axes is not None:  # On minor axes, weights would mostly fit the training rows' luck.
                self._axis_decay += np.minimum(np.arange(machine.columns) / 100, 4) ** 2

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """`rate` and `decay` multiply the recipe's learning rate and weight decay."""
        machine, recipe = self.prior, self.recipe
        if self.updates == 0 and isinstance(tilt, GaussianTilt) and not machine.weights[0].any():
            machine = self.prior = machine.woken(stream["wake"].generator())
        tilted = machine.tilted(self._drawn(tilt, stream["rows"]))
        posterior = tilted.whole(self._rows.phase(tilted.network, rows, recipe.row_sweeps, stream["posterior"]))
        # The weights of modes are settled by the last, small steps, and only as well as ladders measure them.
        sweeps = recipe.sweeps * (4 if rate < _SETTLING_RATE and recipe.rungs > 2 and self.updates > 100 else 1)
        free = self._free.phase(machine.network, sweeps, stream["free"])
        if self.updates % 100 == 99:
            self._free.resize(recipe.rungs)
        gradient = machine.gradient(tilted, posterior, free)
        steps = self._steps(gradient, rate * recipe.learning_rate, decay * recipe.weight_decay)
        if isinstance(machine, GaussianMachine):
            steps[-1] = self._bounded_stretch(steps[-1])
        scouting = recipe.rungs > 1 and self.updates % recipe.scouting == 0
        self.prior = _tracking(machine.moved(steps), posterior, stream["scouts"] if scouting else None)

    def finished(self, data: TiltedRows, stream: Stream) -> Machine:
        """The machine, once its samples have been checked against the data."""
        machine = self.prior
        if (
            inference.is_cheap(machine.network)
            or data.shape[0] < _FEWEST_TO_COMPARE
            or self.recipe.steps < _FEWEST_TO_COMPARE
        ):
            return machine
        rows, states = stream.generator().permutation(data.shape[0])[:MOST_STARTS], []
        for part in blocks(len(rows), self.recipe.batch_size):
            tilted = machine.tilted(self._drawn(data.tilt(rows[part]), stream[part.start]["rows"]))
            states.append(tilted.whole(self._rows.phase(tilted.network, rows[part], 4, stream[part.start])).states)
        return settled(machine, [np.vstack(layer).astype(np.uint8) for layer in zip(*states, strict=True)], stream)

    def snapshot(self) -> dict[str, Array]:
        """Copies of the state, which `restore` takes back."""
        state = {
            "free": self._free.state,
            "gaps": self._free.gaps,
            "rows": self._rows.state,
            "warm": self._rows.warm,
            "updates": np.array([self.updates]),
            **{f"moments.{index}": moments for index, moments in enumerate(self._moments)},
        }
        prior = {f"prior.{name}": array for name, array in self.prior.to_arrays().items()}
        return prior | {name: array.copy() for name, array in state.items()}

    def restore(self, state: dict[str, Array]) -> None:
        self.prior = replace(self.prior.from_arrays(under("prior", state)), device=self.prior.device)
        self._free = FreeChains(state["free"].copy(), state["gaps"].copy())
        self._rows = RowChains(state["rows"].copy(), state["warm"].copy())
        moments = under("moments", state)
        self._moments = [moments[str(index)].copy() for index in range(len(moments))]
        self.updates = int(state["updates"][0])

    def _drawn(self, tilt: Tilt, stream: Stream) -> Tilt:
        """The rows as this step sees them: probabilities drawn as bits, and real values jittered."""
        if isinstance(tilt, GaussianTilt):
            standard = stream.generator().standard_normal(tilt.observed.shape, np.float32)
            return replace(tilt, observed=tilt.observed + self._jitter.shift(standard))
        assert isinstance(tilt, BinaryTilt)
        if tilt.observed.dtype.kind == "f" and ((tilt.observed > 0) & (tilt.observed < 1)).any():
            return replace(tilt, observed=(stream.generator().random(tilt.observed.shape) < tilt.observed) * 1.0)
        return tilt

    def _steps(self, gradient: list[Array], rate: float, decay: float) -> list[Array]:
        parts = [np.ascontiguousarray(part, np.float32) for part in gradient]
        for part, matrix in zip(parts, self.prior.weights, strict=False):
            pulls = np.full(len(matrix), decay, np.float32)
            _decay(part, np.asarray(matrix, np.float32), pulls * self._axis_decay if part is parts[0] else pulls)
        if not self._moments:
            self._moments = [np.zeros((2, part.size), np.float32) for part in parts]
        damper = self._damper()
        self.updates += 1
        corrections = 1 - _MOMENTUM**self.updates, 1 - _SMOOTHING**self.updates
        settings = np.array([rate / corrections[0], 1 / corrections[1], self.recipe.epsilon], np.float32)
        if damper:
            damper.apply(parts)
        for part, moments in zip(parts, self._moments, strict=True):
            _adam(part.reshape(-1), moments[0], moments[1], settings)
        if damper:
            damper.apply(parts)
        return parts

    def _damper(self) -> Damper | None:
        machine = self.prior
        if machine.landmarks is None or not self.updates:
            return None
        centred = machine.landmarks.means - np.concatenate(machine.means, dtype=np.float32)
        layers = machine.network.split(centred)
        if not machine.binary:
            layers.insert(0, parallel.matmul(layers[0], machine.weights[0].T))
        # Adam divides a gradient by about this.
        typical = np.sqrt(self._moments[0][1, ::37].mean() / (1 - _SMOOTHING**self.updates)) + self.recipe.epsilon
        give = self.recipe.cluster_rate * typical / self.recipe.learning_rate
        return Damper(layers, int(not machine.binary), machine.landmarks.shares, give)

    def _bounded_stretch(self, step: Array) -> Array:
        """Hidden units can only explain variance, and the start's estimate of it beats the training rows' own."""
        if step.ndim == 2:
            return step * min(1.0, 1.5 / np.sqrt(len(step)))  # n² entries of one size add up.
        room = np.log(self._start.scales / self.prior.frame.scales)
        return np.clip(step, room - np.log(1e4), room if self._capped else None)


def _tracking(machine: Machine, posterior: Phase, scouting: Stream | None) -> Machine:
    """With its means, and its landmarks if `scouting`, moved toward this batch."""
    layers = zip(machine.means, posterior.probabilities, strict=True)
    means = tuple(mean + _MEANS_RATE * (chances.mean(axis=0) - mean) for mean, chances in layers)
    landmarks = machine.landmarks
    if scouting:
        landmarks = landmarks or Landmarks.at(np.concatenate(means))
        states = np.concatenate(posterior.probabilities, axis=1, dtype=np.float32)
        landmarks = landmarks.followed(np.vstack([states, scouted(machine.network, landmarks, scouting)]))
    return replace(machine, means=means, landmarks=landmarks)


@kernel
def _decay(gradient: Array, weights: Array, pulls: Array) -> None:
    for row in range(len(gradient)):
        for column in range(gradient.shape[1]):
            gradient[row, column] -= pulls[row] * weights[row, column]


@kernel
def _adam(step: Array, first: Array, second: Array, settings: Array) -> None:
    """Turn the gradient in `step` into the step to take."""
    rate, unbias, epsilon = settings[0], settings[1], settings[2]
    tiny = np.float32(1e-15)  # Keeps idle entries out of the denormal range, where arithmetic is slow.
    for index in range(len(step)):
        slope = step[index] + tiny
        first[index] += np.float32(1 - _MOMENTUM) * (slope - first[index])
        second[index] += np.float32(1 - _SMOOTHING) * (slope * slope + tiny - second[index])
        step[index] = rate * first[index] / (np.sqrt(second[index] * unbias) + epsilon)
