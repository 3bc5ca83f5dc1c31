"""One training step of a Boltzmann machine: posterior draws, persistent chains, and a centred Adam step."""

from dataclasses import replace
from functools import partial

import numpy as np

from debolt.core import storage
from debolt.core.observations import Observations
from debolt.core.queries import likelihood
from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.energy import Tilted
from debolt.priors.boltzmann.learning import gradient, optimiser
from debolt.priors.boltzmann.learning.chains import PersistentChains, RowChains
from debolt.priors.boltzmann.learning.damping import Damper
from debolt.priors.boltzmann.learning.recipe import MIN_EFFORT, Recipe, validation_effort
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Phase
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning.verdicts import Score
from debolt.runtime.arrays import Array, like, to_numpy, under
from debolt.runtime.errors import DivergenceError, finite
from debolt.runtime.randomness import Stream

_MEANS_RATE = 0.1  # The layers' means follow about the last ten batches: any faster, and they would be noisy.
_AVERAGED_SHARE = 1 / 24  # About this share of the steps so far is in the running average. More would lag behind.
_AVERAGING_INTERVAL = 4  # Steps that are next to each other differ little, and each average is a pass over the weights.
_PROPAGATION_ROUNDS = 2  # Each round of expectation propagation costs a sweep of the rows' chains.
_GROWN_WEIGHT = 0.6  # Over the root of the larger layer's size. It is twice the standard deviation that they start at.
_WEIGHT_STRIDE = 13  # Every 13th row of weights is enough to tell their mean size.
# In nats: a fall of this much a row, and this much more a column, is more than a high learning rate explains.
_MARGIN_A_ROW = 0.5
_MARGIN_A_COLUMN = 0.1


class BoltzmannLearner:
    """A machine in training, by stochastic maximum likelihood. The weights and Adam's moments stay on its device.

    Parameters
    ----------
    machine : Machine
        Where it starts.
    recipe : Recipe
    n_row_chains : int
        How many rows keep a posterior chain from one visit to the next.
    stream : Stream
    jitter : Whitening, optional
        For a machine with Gaussian units, noise to add to the rows.

    Attributes
    ----------
    updates : int
        How many steps it has taken.
    """

    def __init__(
        self, machine: Machine, recipe: Recipe, n_row_chains: int, stream: Stream, jitter: Whitening | None = None
    ) -> None:
        self.recipe = recipe
        self.updates = 0
        self._to_device = machine.sampler.put
        self._jitter = jitter
        self._effort = validation_effort(machine, recipe)
        self._model_chains = PersistentChains.new(machine, recipe.ladders, recipe.replicas, stream)
        self._row_chains = RowChains.new(machine.network, n_row_chains)
        self._machine = replace(machine, starts=None).mapped(self._to_device)
        self._average = self._machine
        self._moments: list[Array] = []
        self._latest_damper: Damper | None = None

    @property
    def prior(self) -> Machine:
        """A running average of the steps (Polyak averaging), which lacks the noise that a high rate gives to each."""
        machine = self._average.mapped(to_numpy)
        finite("training", *machine.to_arrays().values())  # A device raises no error when it overflows.
        return machine

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        """Take one step on these rows' tilt. `rate` and `decay` multiply the recipe's learning rate and penalties."""
        if self.updates == 0:
            first = gradient.with_broken_symmetry(self.prior, stream["symmetry"].generator())
            self._machine = first.mapped(self._to_device)
        parts, posterior = self.gradient(tilt, rows, stream)
        self._add_penalties(parts, decay)
        self._turn_into_steps(parts, rate * self.recipe.learning_rate)
        self._machine = self._following(gradient.moved(self._machine, parts), posterior)
        self._update_average()

    def gradient(self, tilt: Tilt, rows: Array, stream: Stream) -> tuple[list[Array], Phase]:
        """Estimate the gradient in float32, and give it with the posterior phase that it came from."""
        machine = self._machine
        moments_of = partial(self._continuous_moments, rows=rows, stream=stream["refine"])
        tilt = machine.refined(tilt, moments_of, _PROPAGATION_ROUNDS)
        tilted, posterior = self.posterior(machine, tilt, rows, self.recipe.row_sweeps, stream)
        free = self._model_chains.phase(machine.sampler, self.recipe.sweeps, stream["free"])
        parts = gradient.gradient(machine, tilted, posterior, free)
        return [like(machine.weights[0], part) for part in parts], posterior

    def posterior(self, machine: Machine, tilt: Tilt, rows: Array, sweeps: int, stream: Stream) -> tuple[Tilted, Phase]:
        """Advance each row's own chain, and give the tilted machine with the chains' states."""
        generator = stream["rows"].generator()
        if machine.discrete is not None:
            tilt = machine.discrete.as_trained_on(tilt, generator)
        if self._jitter is not None:
            tilt = gaussian.jittered(tilt, self._jitter, generator)
        tilted = machine.tilted(tilt)
        phase = self._row_chains.phase(machine.sampler.of(tilted.network), rows, sweeps, stream["chains"])
        return tilted, tilted.whole(phase)

    def score(self, data: Observations, stream: Stream, rough: bool) -> Score:
        """Give the rows' log-likelihoods, by annealed importance sampling (AIS) where they can't be summed."""
        effort = MIN_EFFORT if rough else self._effort
        machine = self.prior
        result = likelihood(machine, data, stream, effort)
        # No prior can score above the tilts' own maximum, unless log Z is too low.
        if result.mean > data.tilt().log_bound.mean() + _MARGIN_A_ROW:
            raise DivergenceError("annealed importance sampling has missed a mode")
        margin = _MARGIN_A_ROW + _MARGIN_A_COLUMN * data.shape[1]
        penalty = self.recipe.l1_penalty * np.abs(machine.weights[0]).sum(dtype=np.float64)
        return Score(result.rows, result.standard_error, margin, float(penalty))

    def snapshot(self) -> dict[str, Array]:
        """Give a copy of the state, which `restore` takes back on any back end."""
        self._latest_damper = None  # A fit that resumes from here will have none either.
        parts = {
            "machine": self._machine.mapped(to_numpy).to_arrays(),
            "average": self._average.mapped(to_numpy).to_arrays(),
            "chains": self._model_chains,
            "rows": self._row_chains,
            "moments": [to_numpy(moments) for moments in self._moments],
            "updates": self.updates,
        }
        return _copied(storage.to_arrays(parts))

    def restore(self, state: dict[str, Array]) -> None:
        """Go back to a snapshot."""
        state = _copied(state)
        self._latest_damper = None
        self._machine = self._read_machine(under("machine", state))
        self._average = self._read_machine(under("average", state))
        self._model_chains = storage.from_arrays(PersistentChains, state, name="chains")
        self._row_chains = storage.from_arrays(RowChains, state, name="rows")
        moments = under("moments", state)
        self._moments = [self._to_device(moments[str(index)]) for index in range(len(moments))]
        self.updates = int(state["updates"][0])

    def _read_machine(self, arrays: dict[str, Array]) -> Machine:
        machine = Machine.from_arrays(arrays, self._machine.kinds)
        return machine.on(self._machine.device).mapped(self._to_device)

    def _continuous_moments(self, tilt: Tilt, picks: Array, rows: Array, stream: Stream) -> tuple[Array, Array]:
        """Give the continuous columns' means and variances for `rows[picks]`, given one state of each one's chain."""
        machine = self._machine.mapped(to_numpy)
        tilted, phase = self.posterior(machine, tilt, rows[picks], 1, stream)
        assert tilted.reals is not None
        standard_means = gaussian.standard_means(machine.real_weights, phase.states[machine.first_hidden])
        return tilted.reals.clean_mean(standard_means), tilted.reals.clean_variance()

    def _add_penalties(self, parts: list[Array], decay: float) -> None:
        """Add weight decay and the L1 penalty to a gradient, in place."""
        machine = self._machine
        recipe = self.recipe
        first, *upper = machine.weights
        weight_decay = decay * recipe.weight_decay
        row_factors = np.ones(len(first))
        if machine.whitening is not None:
            row_factors[-len(machine.real_weights) :] = gaussian.decay_factors(machine.whitening)
        # Small weights have small gradients, so the L1 penalty would hold them at zero for good. It is switched on by
        # a product, since a branch would have to wait for the device.
        has_grown = abs(first[::_WEIGHT_STRIDE]).mean() > _GROWN_WEIGHT / max(first.shape) ** 0.5
        optimiser.add_penalties(parts[0], first, weight_decay * row_factors, has_grown * decay * recipe.l1_penalty)
        for layer, matrix in enumerate(upper, start=1):
            row_decays = np.full(len(matrix), weight_decay * recipe.upper_decay)
            optimiser.add_penalties(parts[layer], matrix, row_decays, np.zeros(()))

    def _turn_into_steps(self, parts: list[Array], rate: float) -> None:
        """Turn a gradient into the steps to take, in place: Adam's, with damping on either side."""
        if not self._moments:
            self._moments = [optimiser.new_moments(part) for part in parts]
        damper = self._damper()
        if damper is not None:
            damper.apply(parts)
        self.updates += 1
        for index, (part, moments) in enumerate(zip(parts, self._moments, strict=True)):
            joins_hidden_layers = 0 < index < len(self._machine.weights)
            factor = self.recipe.upper_rate if joins_hidden_layers else 1
            optimiser.turn_into_step(part, moments, rate * factor, self.updates)
        if damper is not None:
            damper.apply(parts)

    def _damper(self) -> Damper | None:
        """Give a damper, once there are centroids and Adam has seen a gradient. It serves until the centroids move."""
        if self._machine.centroids is None or self.updates == 0:
            return None
        if self._latest_damper is None:
            divisor = optimiser.typical_divisor(self._moments[0], self.updates)
            self._latest_damper = Damper(self._machine, self.recipe.cluster_rate * divisor / self.recipe.learning_rate)
        return self._latest_damper

    def _following(self, machine: Machine, posterior: Phase) -> Machine:
        """Move the machine's means, and at intervals its centroids, toward a batch's posterior."""
        means = []
        for mean, probabilities in zip(machine.means, posterior.probabilities, strict=True):
            means.append(mean + _MEANS_RATE * (to_numpy(probabilities.mean(axis=0)) - mean))
        centroids = machine.centroids
        interval = self.recipe.centroid_interval
        if interval and self.updates % interval == 0:
            if centroids is None:
                centroids = Centroids.at(np.concatenate(means))
            states = np.hstack([to_numpy(layer) for layer in posterior.probabilities], dtype=np.float32)
            centroids = centroids.followed(states)
            self._latest_damper = None
        return replace(machine, means=tuple(means), centroids=centroids)

    def _update_average(self) -> None:
        share = _AVERAGING_INTERVAL / (_AVERAGED_SHARE * self.updates)
        if share >= 1:
            self._average = self._machine
        elif self.updates % _AVERAGING_INTERVAL == 0:
            self._average = _blended(self._average, self._machine, share)


def _blended(average: Machine, latest: Machine, share: float) -> Machine:
    """Move an average's parameters this share of the way to the latest. What only steers sampling is the latest's."""

    def blend(old: Array, new: Array) -> Array:
        return old + share * (new - old)

    whitening = latest.whitening
    if whitening is not None and average.whitening is not None:
        old = average.whitening
        axes = whitening.axes
        if axes is not None and old.axes is not None and not whitening.orthonormal:  # Orthonormal ones aren't learnt.
            axes = blend(old.axes, axes)
        centre = blend(old.centre, whitening.centre)
        whitening = replace(whitening, centre=centre, scales=blend(old.scales, whitening.scales), axes=axes)
    weights = tuple(map(blend, average.weights, latest.weights))
    biases = tuple(map(blend, average.biases, latest.biases))
    return replace(latest, weights=weights, biases=biases, whitening=whitening)


def _copied(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: array.copy() for name, array in arrays.items()}
