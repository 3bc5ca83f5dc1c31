"""One training step of a Boltzmann machine: posterior draws, free chains, and a centred Adam step."""

from dataclasses import replace
from typing import Any

import numpy as np

from debolt.arrays import Array, blocks, under
from debolt.compilation import kernel
from debolt.priors.boltzmann.backends.compiled import Sampler
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.learning.chains import SCOUT_SWEEPS, FreeChains, RowChains, scout_starts
from debolt.priors.boltzmann.learning.damping import Algebra, Damper
from debolt.priors.boltzmann.learning.recipe import Recipe, Restraints
from debolt.priors.boltzmann.learning.starts import MOST_STARTS, settled
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, GaussianTilt, Tilt, TiltedRows

MOMENTUM, SMOOTHING = 0.5, 0.99  # Adam's

_MEANS_RATE = 0.1
_SETTLING_RATE = 0.1
_RETRY_LADDERS = 8  # The steps between tries of a ladder that gets nowhere.
_FEWEST_TO_COMPARE = 100


class BoltzmannLearner:
    """All that training changes. A back end overrides the methods that touch whole arrays.

    margin: for a Gaussian machine, the spread along its starting axes that new rows have and the training rows lack.
    """

    def __init__(
        self, machine: Machine, recipe: Recipe, rows: int, stream: Stream, margin: Array | None = None
    ) -> None:
        self.recipe, self.updates = recipe, 0
        self._machine: Any = replace(machine, starts=None)
        self._stiff = machine.starts is not None
        self._free = FreeChains.new(machine, recipe.ladders, recipe.replicas, stream)
        self._rows = RowChains.new(machine.network, rows)
        self._moments: list[Any] = []
        self._algebra = Algebra()
        self._restraints: Any = None
        if isinstance(machine, GaussianMachine):
            assert margin is not None
            self._restraints = Restraints.of(machine, margin)

    @property
    def prior(self) -> Any:
        return self._machine

    def resident(self, data: TiltedRows) -> TiltedRows:
        return data

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """`rate` and `decay` multiply the recipe's learning rate and weight decay."""
        recipe = self.recipe
        if self.updates == 0 and isinstance(tilt, GaussianTilt) and not self._machine.weights[0].any():
            self._take(self.prior.with_broken_symmetry(stream["wake"].generator()))
        gradient, chances = self._gradient(tilt, rows, *self._free_sweeps(rate), stream)
        if self.updates % 100 == 99:
            self._resize_ladders()
        steps = self._steps(gradient, rate * recipe.learning_rate, decay)
        scouting = recipe.scouting and self.updates % recipe.scouting == 0
        self._machine = self._machine.moved(steps)
        self._track(chances, stream["scouts"] if scouting else None)

    def finished(self, data: TiltedRows, stream: Stream) -> Machine:
        """The machine, once its samples have been checked against the data."""
        machine = self.prior
        too_little = min(data.shape[0], self.recipe.steps) < _FEWEST_TO_COMPARE
        if inference.is_cheap(machine.network) or (too_little and not self._stiff):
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
            **{f"moments.{index}": self._algebra.fetch(moments) for index, moments in enumerate(self._moments)},
        }
        prior = {f"prior.{name}": array for name, array in self.prior.to_arrays().items()}
        return prior | {name: array.copy() for name, array in state.items()}

    def restore(self, state: dict[str, Array]) -> None:
        self._take(replace(self._machine.from_arrays(under("prior", state)), device=self._machine.device))
        self._free = FreeChains(state["free"].copy(), state["gaps"].copy())
        self._rows = RowChains(state["rows"].copy(), state["warm"].copy())
        moments = under("moments", state)
        self._moments = [self._algebra.put(moments[str(index)].copy()) for index in range(len(moments))]
        self.updates = int(state["updates"][0])

    def _take(self, machine: Machine) -> None:
        self._machine = machine

    def _free_sweeps(self, rate: float) -> tuple[int, bool]:
        """How many the model's chains take in this step, and whether on their ladders."""
        recipe = self.recipe
        if recipe.plain_sweeps and self._free.gets_nowhere and self.updates % _RETRY_LADDERS:
            return recipe.plain_sweeps, False
        # The weights of modes are settled by the last, small steps, and only as well as ladders measure them.
        settling = rate < _SETTLING_RATE and recipe.replicas > 2 and self.updates > 100
        return recipe.sweeps * (4 if settling else 1), True

    def _gradient(
        self, tilt: Any, rows: Array, sweeps: int, tempered: bool, stream: Stream
    ) -> tuple[list[Any], list[Any]]:
        """In float32, and each binary layer's probabilities given the rows."""
        machine = self._machine
        tilted = machine.tilted(self._drawn(tilt, stream["rows"]))
        posterior = tilted.whole(self._rows.phase(tilted.network, rows, self.recipe.row_sweeps, stream["posterior"]))
        free = self._free.phase(machine.network, sweeps, tempered, stream["free"])
        gradient = machine.gradient(tilted, posterior, free)
        return [np.ascontiguousarray(part, np.float32) for part in gradient], posterior.probabilities

    def _drawn(self, tilt: Tilt, stream: Stream) -> Tilt:
        """The rows as this step sees them: probabilities drawn as bits, and real values jittered."""
        if isinstance(tilt, GaussianTilt):
            standard = stream.generator().standard_normal(tilt.observed.shape, np.float32)
            return replace(tilt, observed=tilt.observed + self._restraints.jitter.unwhiten(standard))
        assert isinstance(tilt, BinaryTilt)
        if tilt.observed.dtype.kind == "f" and ((tilt.observed > 0) & (tilt.observed < 1)).any():
            return replace(tilt, observed=(stream.generator().random(tilt.observed.shape) < tilt.observed) * 1.0)
        return tilt

    def _resize_ladders(self) -> None:
        self._free.resize(self.recipe.replicas)

    def _steps(self, parts: list[Any], rate: float, decay: float) -> list[Any]:
        """Turn a gradient into the steps to take."""
        weights, recipe = self._machine.weights, self.recipe
        for layer, matrix in enumerate(weights):
            pulls = np.full(len(matrix), decay * recipe.weight_decay * (recipe.upper_decay if layer else 1), np.float32)
            if self._restraints and layer == 0:
                pulls *= self._restraints.decay
            self._decay(parts[layer], matrix, pulls, decay * recipe.sparsity if layer == 0 and _grown(matrix) else 0.0)
        if not self._moments:
            self._moments = [self._algebra.put(np.zeros((2, len(part.reshape(-1))), np.float32)) for part in parts]
        damper = self._damper()
        self.updates += 1
        corrections = 1 - MOMENTUM**self.updates, 1 - SMOOTHING**self.updates
        if damper:
            damper.apply(parts)
        for index, (part, moments) in enumerate(zip(parts, self._moments, strict=True)):
            own = rate * (recipe.upper_rate if 0 < index < len(weights) else 1)
            settings = np.array([own / corrections[0], 1 / corrections[1], recipe.epsilon], np.float32)
            self._adam(part.reshape(-1), moments, settings)
        if damper:
            damper.apply(parts)
        return [*parts[:-1], self._bounded_stretch(parts[-1])] if self._restraints else parts

    def _decay(self, gradient: Any, weights: Any, pulls: Array, sparsity: float) -> None:
        _decay(gradient, np.asarray(weights, np.float32), pulls, np.float32(sparsity))

    def _adam(self, step: Any, moments: Any, settings: Array) -> None:
        _adam(step, moments[0], moments[1], settings)

    def _damper(self) -> Damper | None:
        machine, algebra = self._machine, self._algebra
        if machine.centroids is None or not self.updates:
            return None
        centred = machine.centroids.means - self._joined(machine.means)
        layers = [algebra.put(layer) for layer in np.split(centred, np.cumsum([*map(len, machine.means)])[:-1], axis=1)]
        if not machine.binary:
            layers.insert(0, algebra.matmul(layers[0], machine.weights[0].T))
        # Adam divides a gradient by about this.
        squares = float(self._moments[0][1, ::37].mean()) / (1 - SMOOTHING**self.updates)
        give = self.recipe.cluster_rate * (squares**0.5 + self.recipe.epsilon) / self.recipe.learning_rate
        return Damper(layers, int(not machine.binary), machine.centroids.shares, give, algebra)

    def _bounded_stretch(self, step: Any) -> Any:
        if step.ndim == 2:
            return step * min(1.0, 1.5 / len(step) ** 0.5)  # n² entries of one size add up.
        scales, bounds = self._algebra.fetch(self._machine.whitening.scales), self._restraints
        return step.clip(*(self._algebra.put(np.log(bound / scales)) for bound in (bounds.least, bounds.most)))

    def _track(self, chances: list[Any], scouting: Stream | None) -> None:
        """Move the machine's means, and its centroids if `scouting`, toward this batch."""
        layers = zip(self._machine.means, chances, strict=True)
        means = tuple(mean + _MEANS_RATE * (own.mean(axis=0) - mean) for mean, own in layers)
        centroids = self._machine.centroids
        if scouting:
            centroids = centroids or Centroids.at(self._joined(means))
            scouts = self._scouted(scout_starts(centroids, scouting), scouting)
            centroids = centroids.followed(np.vstack([self._joined(chances), self._joined(scouts)]))
        self._machine = replace(self._machine, means=means, centroids=centroids)

    def _scouted(self, bits: Array, stream: Stream) -> list[Any]:
        """Each layer's probabilities, a few sweeps on from these states."""
        sampler = Sampler(self._machine.network)
        return sampler.sweep(sampler.pack(sampler.network.split(bits)), SCOUT_SWEEPS, stream, averaged=1).probabilities

    def _joined(self, layers: Any) -> Array:
        return np.concatenate([self._algebra.fetch(layer) for layer in layers], axis=-1, dtype=np.float32)


def _grown(matrix: Any) -> bool:
    """Small weights have small gradients, so a constant pull would hold them at zero for good."""
    return float(abs(matrix.reshape(-1)[::13]).mean()) > 0.6 / max(matrix.shape) ** 0.5


@kernel
def _decay(gradient: Array, weights: Array, pulls: Array, sparsity: np.float32) -> None:
    for row in range(len(gradient)):
        for column in range(gradient.shape[1]):
            weight = weights[row, column]
            gradient[row, column] -= pulls[row] * weight + (sparsity if weight > 0 else -sparsity)


@kernel
def _adam(step: Array, first: Array, second: Array, settings: Array) -> None:
    """Turn the gradient in `step` into the step to take."""
    rate, unbias, epsilon = settings[0], settings[1], settings[2]
    tiny = np.float32(1e-15)  # Keeps idle entries out of the denormal range, where arithmetic is slow.
    for index in range(len(step)):
        slope = step[index] + tiny
        first[index] += np.float32(1 - MOMENTUM) * (slope - first[index])
        second[index] += np.float32(1 - SMOOTHING) * (slope * slope + tiny - second[index])
        step[index] = rate * first[index] / (np.sqrt(second[index] * unbias) + epsilon)
