"""One training step of a Boltzmann machine: posterior draws, persistent chains, and a centred Adam step."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.learning import gradient, optimiser
from debolt.priors.boltzmann.learning.chains import PersistentChains, RowChains
from debolt.priors.boltzmann.learning.damping import Damper
from debolt.priors.boltzmann.learning.recipe import Recipe
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Phase
from debolt.priors.boltzmann.units import gaussian
from debolt.runtime.arrays import Array, flattened, like, namespace, to_numpy, under
from debolt.runtime.errors import finite
from debolt.runtime.randomness import Stream

_MEANS_RATE = 0.1
_AVERAGED = 1 / 24  # About this share of the steps so far is in the running mean.
_AVERAGING_INTERVAL = 4
_ROUNDS = 2  # of expectation propagation


class BoltzmannLearner:
    """All that training changes. The weights and Adam's moments stay on the machine's device.

    jitter: for a Gaussian machine, noise to add to the rows, as a whitening.
    """

    def __init__(self, machine: Machine, recipe: Recipe, rows: int, stream: Stream, jitter: Any = None) -> None:
        self.recipe, self.updates, self._put = recipe, 0, machine.sampler.put
        self._chains = PersistentChains.new(machine, recipe.ladders, recipe.replicas, stream)
        self._rows = RowChains.new(machine.network, rows)
        self._machine = replace(machine, starts=None).mapped(self._put)
        self._jitter, self._average = jitter, self._machine.to_arrays()
        self._moments: list[Any] = []

    @property
    def prior(self) -> Machine:
        """A running mean of the steps, which lacks the jitter that a high rate gives to each."""
        arrays = _on_host(self._average)
        finite("training", *arrays.values())  # A device raises no error when it overflows.
        return self._from_arrays(arrays)

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """`rate` and `decay` multiply the recipe's learning rate and weight decay."""
        if self.updates == 0:
            self._machine = gradient.with_broken_symmetry(self.prior, stream["symmetry"].generator()).mapped(self._put)
        slopes, posterior = self.gradient(tilt, rows, stream)
        machine = gradient.moved(self._machine, self._steps(slopes, rate * self.recipe.learning_rate, decay))
        layers = zip(machine.means, posterior.probabilities, strict=True)
        means = tuple(mean + _MEANS_RATE * (to_numpy(own.mean(axis=0)) - mean) for mean, own in layers)
        centroids = machine.centroids
        if self.recipe.centroid_interval and self.updates % self.recipe.centroid_interval == 0:
            states = np.hstack([to_numpy(own) for own in posterior.probabilities], dtype=np.float32)
            centroids = (centroids or Centroids.at(np.concatenate(means))).followed(states)
        self._machine = replace(machine, means=means, centroids=centroids)
        self._update_average()

    def gradient(self, tilt: Tilt, rows: Array, stream: Stream) -> tuple[list[Any], Phase]:
        """In float32, and the phase given the rows."""
        machine, recipe = self._machine, self.recipe
        tilt = machine.refined(tilt, partial(self._reals, rows=rows, stream=stream["refine"]), _ROUNDS)
        tilted, posterior = self.posterior(machine, tilt, rows, recipe.row_sweeps, stream)
        free = self._chains.phase(machine.sampler, recipe.sweeps, stream["free"])
        return [
            like(machine.weights[0], part) for part in gradient.gradient(machine, tilted, posterior, free)
        ], posterior

    def posterior(self, machine: Machine, tilt: Tilt, rows: Array, sweeps: int, stream: Stream) -> tuple[Any, Phase]:
        """The tilted machine, and a step of each row's own chain."""
        generator = stream["rows"].generator()
        tilt = machine.discrete.as_trained_on(tilt, generator) if machine.discrete else tilt
        tilted = machine.tilted(gaussian.jittered(tilt, self._jitter, generator) if self._jitter else tilt)
        return tilted, tilted.whole(
            self._rows.phase(machine.sampler.of(tilted.network), rows, sweeps, stream["chains"])
        )

    def snapshot(self) -> dict[str, Array]:
        """Copies of the state, which `restore` takes back on any back end."""
        groups: dict[str, Any] = {
            "machine": _on_host(self._machine.to_arrays()),
            "average": _on_host(self._average),
            "chains": vars(self._chains),
            "rows": vars(self._rows),
            "moments": dict(enumerate(map(to_numpy, self._moments))),
        }
        return {name: array.copy() for name, array in flattened(groups).items()} | {"updates": np.array([self.updates])}

    def restore(self, state: dict[str, Array]) -> None:
        state = {name: array.copy() for name, array in state.items()}
        self._machine, average = (
            self._from_arrays(under(own, state)).mapped(self._put) for own in ("machine", "average")
        )
        self._average = average.to_arrays()
        self._chains, self._rows = PersistentChains(**under("chains", state)), RowChains(**under("rows", state))
        moments = under("moments", state)
        self._moments = [self._put(moments[str(index)]) for index in range(len(moments))]
        self.updates = int(state["updates"][0])

    def _from_arrays(self, arrays: dict[str, Array]) -> Machine:
        return Machine.from_arrays(arrays, self._machine.kinds).on(self._machine.device)

    def _update_average(self) -> None:
        share, latest = _AVERAGING_INTERVAL / (_AVERAGED * self.updates), self._machine.to_arrays()
        if share >= 1:
            self._average = latest
        elif self.updates % _AVERAGING_INTERVAL == 0:
            moving = (name for name in latest if name.startswith(("weights", "biases", "centre", "scales", "axes")))
            self._average = latest | {
                name: self._average[name] + share * (latest[name] - self._average[name]) for name in moving
            }

    def _reals(self, tilt: Tilt, picks: Array, rows: Array, stream: Stream) -> tuple[Array, Array]:
        """The real columns' means and variances for these picks among the rows, given one state of each one's chain."""
        machine = self._machine.mapped(to_numpy)
        tilted, phase = self.posterior(machine, tilt, rows[picks], 1, stream)
        hidden = gaussian.standard_means(machine.real_weights, phase.states[machine.first_hidden])
        return tilted.reals.clean_mean(hidden), tilted.reals.clean_variance()

    def _steps(self, parts: list[Any], rate: float, decay: float) -> list[Any]:
        """Turn a gradient into the steps to take."""
        machine, recipe = self._machine, self.recipe
        factors = np.ones(len(machine.weights[0]))
        if machine.whitening is not None:
            factors[-len(machine.real_weights) :] = gaussian.decay_factors(machine.whitening)
        for layer, matrix in enumerate(machine.weights):
            pull = decay * recipe.weight_decay * (recipe.upper_decay if layer else factors)
            parts[layer] -= like(matrix, np.reshape(pull, (-1, 1))) * matrix
        if recipe.l1_penalty:
            # Small weights have small gradients, so the penalty would hold them at zero for good.
            first = machine.weights[0]
            grown = abs(first[::13]).mean() > 0.6 / max(first.shape) ** 0.5
            parts[0] -= namespace(first).sign(first) * like(first, grown * decay * recipe.l1_penalty)
        self._moments = self._moments or [optimiser.new_moments(part) for part in parts]
        damper = None
        if machine.centroids is not None and self.updates:
            give = recipe.cluster_rate * optimiser.divisor(self._moments[0], self.updates) / recipe.learning_rate
            damper = Damper(machine, give)
            damper.apply(parts)
        self.updates += 1
        for index, (part, moments) in enumerate(zip(parts, self._moments, strict=True)):
            own = recipe.upper_rate if 0 < index < len(machine.weights) else 1
            optimiser.turn_into_step(part, moments, rate * own, self.updates)
        if damper:
            damper.apply(parts)
        return parts


def _on_host(arrays: dict[str, Any]) -> dict[str, Array]:
    return {name: to_numpy(array) for name, array in arrays.items()}
