"""How a machine is trained, and the defaults for that. `benchmarks/ablation.py` measures what each part is worth.

The defaults are rules of thumb in the sizes of the machine and the data. Costs are counted in couplings, as in
`Network.sweep_cost`, and a core does about 10¹¹ of those a second.
"""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import Kind
from debolt.core.loop import Schedule
from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import exact
from debolt.priors.gaussian.solvers import cells_a_row

BATCH_SIZE = 128  # Larger batches give a less noisy gradient, and fewer steps for the same work.
ROWS_INSPECTED = 256  # Enough to see what kind of noise and of missing values the rows have.
MIN_STEPS = 300  # However costly a step is, fewer would leave a machine near its start.
MIN_EFFORT = 1e-4  # The least that AIS is given for a score. A reported figure gets 1.

_MAX_STEPS = 60_000  # A small machine's step is mostly overhead, which the budget doesn't count.
_BUDGET = 2.4e13  # The most work for each hidden layer: about four minutes of one core.
_UNNOTICED_COST = 5e9  # In a small machine that is a fifth of a second.
_SWEEPS_A_CHECK = 70_000  # About what AIS takes for a rough log Z.
_SWEEPS_A_SCORED_ROW = 150  # The same for a row's posterior, unless all its cells are exact.
_COST_OF_AN_EXPONENTIAL = 300  # in an exact sum
_SWEEPS_A_ROW = 4  # About what a row of a batch costs in a step.
_ROWS_A_GROWING_BATCH = 5_000  # From this many rows to twice as many, a batch may double.
# Over the root of the rows, as a gradient's sampling error goes. Validation raises the penalty where it is too low.
_L1_SCALE = 0.018
_MIN_SIGNAL = 0.5  # At a lower share of the rate, the steps would end before the machine had learnt.
_SHARPENED_SHARE = 1 / 7  # Longer mends more early mistakes, and leaves fewer steps for the true likelihood.

# Sweep costs at which the model's chains give up replicas for sweeps, since tempering needs ever more to help.
_LARGE = 250_000
_MEDIUM_DISCRETE = 100_000
_MEDIUM_GAUSSIAN = 40_000
_TINY = 10_000  # Below this a step is mostly overhead, so a larger batch is free.


@dataclass(frozen=True)
class Recipe:
    """The settings of one machine's training.

    Attributes
    ----------
    steps, batch_size : int
    learning_rate : float
        Adam's, at its highest.
    weight_decay : float
    sweeps, row_sweeps : int
        Gibbs sweeps a step, for the model's chains and for each row's.
    ladders, replicas : int
        For parallel tempering: how many ladders of the model's chains there are, and the most chains that each has.
    l1_penalty : float
        On the first layer's weights, once they have grown. Most of a unit's should be zero.
    upper_rate, upper_decay : float
        They multiply the rate and the decay of the weights between hidden layers.
    cluster_rate : float
        About the most nats by which a step may change a cluster's weight.
    centroid_interval : int
        The steps between moves of the centroids, or zero for no centroids.
    sharpened : float
        The share of the steps in which noisy binary values are trusted more than their noise warrants.
    warm_up : int
        The most steps over which the rate rises. They are never over a tenth of the fit.
    """

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    sweeps: int = 2
    ladders: int = 64
    replicas: int = 12
    row_sweeps: int = 2
    l1_penalty: float = 0.0
    upper_rate: float = 1.0
    upper_decay: float = 1.0
    cluster_rate: float = 0.5
    centroid_interval: int = 4
    sharpened: float = 0.0
    warm_up: int = 0

    @property
    def schedule(self) -> Schedule:
        """The loop's schedule for a whole fit."""
        n_sharpened = int(self.sharpened * self.steps)
        return Schedule(self.steps, self.batch_size, n_sharpened, min(self.warm_up, self.steps // 10))

    @property
    def model_sweeps(self) -> int:
        """What the model's chains cost in a step, in sweeps. Later ones are cheaper, since they keep their fields."""
        return self.ladders * self.replicas * min(self.sweeps + 2, 10)

    @property
    def step_sweeps(self) -> int:
        """What all the chains cost in a step, in sweeps."""
        return self.model_sweeps + _SWEEPS_A_ROW * self.batch_size


def recipe_for(machine: Machine, tilt: Tilt, n_rows: int) -> Recipe:
    """Give the default recipe for this machine and this many rows. `tilt` is of some of them."""
    if machine.whitening is None:
        recipe = _discrete_recipe(machine, tilt, n_rows)
    else:
        recipe = _gaussian_recipe(machine, tilt, n_rows)
    if _has_noisy_bits(tilt):
        return replace(recipe, sharpened=_SHARPENED_SHARE)
    return recipe


def untempered(recipe: Recipe) -> Recipe:
    """Give the recipe for persistent contrastive divergence: plain chains, with no ladders or centroids."""
    return replace(recipe, ladders=128, replicas=1, sweeps=6, centroid_interval=0)


def for_noisy_rows(recipe: Recipe, tilt: Tilt, n_rows: int) -> Recipe:
    """Adapt a whole fit to discrete rows that are noisy, or have missing values.

    Clean rows keep their recipe: a likelihood goes on gaining long after posteriors have settled.
    """
    is_clean = all(factor.exact.all() for factor in tilt.factors.values())
    if is_clean or Kind.CONTINUOUS in tilt.factors:
        return recipe
    if recipe.replicas == 1:
        # Such a machine can't afford the steps to average their noise out, so a weak signal needs a lower rate.
        return replace(recipe, learning_rate=recipe.learning_rate * _signal_of_noisy_bits(tilt))
    if recipe.batch_size == BATCH_SIZE:
        return _with_larger_batches(recipe, n_rows)
    return recipe


def _with_larger_batches(recipe: Recipe, n_rows: int) -> Recipe:
    """See many rows in fewer steps, since most of a tempered step's cost is the model's chains."""
    growth = float(np.clip(n_rows / _ROWS_A_GROWING_BATCH, 1, 2))
    saving = growth**0.75  # A larger batch makes up for most of the steps that it could replace, but not for all.
    return replace(
        recipe,
        steps=round(recipe.steps / saving),
        batch_size=round(recipe.batch_size * growth),
        learning_rate=recipe.learning_rate * saving**0.5,
        centroid_interval=round(recipe.centroid_interval * growth),
        ladders=max(recipe.ladders, round(48 * growth)),  # Their noise would otherwise outweigh the rows'.
        replicas=min(recipe.replicas, round(12 / growth)),
    )


def validation_effort(machine: Machine, recipe: Recipe) -> float:
    """Give the effort of AIS for a stage's score: enough to see a collapse, and a small part of the training's cost."""
    cost = recipe.steps * machine.network.sweep_cost * recipe.model_sweeps
    return float(np.clip(cost / 4e15, MIN_EFFORT, 0.02))


def affordable_checks(machine: Machine, recipe: Recipe, tilt: Tilt, n_scored: int) -> int:
    """Give how many checks cost a twentieth of the training, or next to nothing. `tilt` is of some scored rows."""
    sweep_cost = machine.network.sweep_cost
    check_cost = min(_SWEEPS_A_CHECK * sweep_cost, _COST_OF_AN_EXPONENTIAL * exact.costs(machine.network).once)
    posterior = machine.tilted(tilt).network
    if posterior.couplings:
        exact_cost = _COST_OF_AN_EXPONENTIAL * exact.costs(posterior).per_row
        check_cost += n_scored * min(_SWEEPS_A_SCORED_ROW * sweep_cost, exact_cost)
    spare_cost = max(recipe.steps * recipe.step_sweeps * sweep_cost / 20, _UNNOTICED_COST)
    return int(spare_cost / check_cost)


def _discrete_recipe(machine: Machine, tilt: Tilt, n_rows: int) -> Recipe:
    network = machine.network
    n_weights = machine.weights[0].size
    # Adam moves every weight by about the rate, so the more there are, the lower it is.
    learning_rate = min(0.04, 0.22 / n_weights**0.275)
    recipe = Recipe(0, _batch_size(machine, tilt, n_rows), learning_rate, weight_decay=1 / n_rows)
    if n_rows < 8 * n_weights:  # With more rows to a weight, none fits sampling error.
        recipe = replace(recipe, l1_penalty=_L1_SCALE / n_rows**0.5)
    if network.sweep_cost >= _LARGE:
        recipe = _for_large_discrete_machine(recipe, machine)
    elif network.sweep_cost >= _MEDIUM_DISCRETE:
        recipe = replace(recipe, ladders=96, replicas=4)

    budget = _BUDGET if network.groups else _BUDGET * 0.7
    return _with_steps(recipe, machine, n_rows, 4 * recipe.batch_size * n_weights, budget)


def _for_large_discrete_machine(recipe: Recipe, machine: Machine) -> Recipe:
    """Take plain sweeps, since it would need dozens of replicas to reach independent units."""
    recipe = replace(_for_large_machine(recipe), replicas=1)
    is_deep = len(machine.hidden) > 1
    if is_deep:
        recipe = replace(recipe, row_sweeps=5)
    if machine.network.ties:  # A sweep of ordered units costs several of binary ones.
        return replace(recipe, sweeps=3)
    if is_deep and not machine.network.groups:
        return replace(recipe, sweeps=16)
    return replace(recipe, sweeps=8)


def _signal_of_noisy_bits(tilt: Tilt) -> float:
    """Give the mean correlation of a noisy bit with its clean value: 1 − 2p under flips. It is 1 if none is noisy."""
    if not _has_noisy_bits(tilt):
        return 1.0
    field = tilt.binary.field
    return max(float(np.tanh(np.abs(field[field != 0]) / 2).mean()), _MIN_SIGNAL)


def _has_noisy_bits(tilt: Tilt) -> bool:
    return Kind.BINARY in tilt.factors and bool(tilt.binary.field.any())


def _gaussian_recipe(machine: Machine, tilt: Tilt, n_rows: int) -> Recipe:
    sweep_cost = machine.network.sweep_cost
    n_columns = len(machine.real_weights)
    learning_rate = min(0.03, 0.05 / n_columns**0.25)
    weight_decay = min(0.02, (1 + min(n_columns, 400) / 40) / n_rows)
    # Gaussian units couple every pair of hidden ones, so the first full steps can open a mode before chains find it.
    recipe = Recipe(0, _batch_size(machine, tilt, n_rows), learning_rate, weight_decay, warm_up=300)
    if sweep_cost >= _MEDIUM_GAUSSIAN:
        recipe = replace(recipe, ladders=128, replicas=2, sweeps=3, centroid_interval=8)
    if not _has_full_covariance(machine):  # Correlated columns give it large weights, so small steps do much.
        recipe = replace(recipe, learning_rate=min(learning_rate, 0.3 / n_columns**0.75))
        if n_columns > 16:
            recipe = replace(recipe, cluster_rate=0.1)
    elif sweep_cost >= _LARGE:
        recipe = _for_large_machine(recipe)

    algebra_cost = _algebra_cost(machine, tilt.continuous, recipe.batch_size)
    return _with_steps(recipe, machine, n_rows, algebra_cost, _BUDGET / 3)


def _for_large_machine(recipe: Recipe) -> Recipe:
    """Slow the weights between hidden layers. No data holds them, so at the full rate they drift into false modes."""
    return replace(recipe, ladders=128, centroid_interval=8, upper_rate=0.2, upper_decay=8.0)


def _has_full_covariance(machine: Machine) -> bool:
    return machine.whitening is not None and machine.whitening.axes is not None


def _batch_size(machine: Machine, tilt: Tilt, n_rows: int) -> int:
    wanted = BATCH_SIZE
    if machine.network.sweep_cost < _TINY:
        wanted = int(np.clip(n_rows // 100, BATCH_SIZE, 4 * BATCH_SIZE))
    return min(wanted, n_rows, machine.batch_size(tilt))


def _with_steps(recipe: Recipe, machine: Machine, n_rows: int, algebra_cost: float, budget: float) -> Recipe:
    """Set the steps to grow as the square root of the data's cells, as far as the budget allows."""
    step_cost = machine.network.sweep_cost * recipe.step_sweeps + algebra_cost
    wanted = 8 * np.sqrt(n_rows * max(len(machine.kinds), 16))
    affordable = budget * len(machine.hidden) / step_cost
    return replace(recipe, steps=int(np.clip(min(wanted, affordable), MIN_STEPS, _MAX_STEPS)))


def _algebra_cost(machine: Machine, tilt: ContinuousTilt, batch_size: int) -> float:
    """Estimate what the Gaussian units' matrix products and solves cost in a step."""
    n_columns, n_hidden = machine.real_weights.shape
    is_full = _has_full_covariance(machine)
    cost = 4 * n_columns * n_hidden**2 + 12 * batch_size * n_columns * n_hidden
    if is_full:
        cost += 6 * batch_size * n_columns**2
    if tilt.alike:
        return cost

    # Rows that differ in their noise or their missing values each need a solve of their own.
    if not is_full:
        return cost + 6 * batch_size * n_columns * n_hidden**2
    n_solved = cells_a_row(tilt.variance, tilt.seen) ** 0.5
    row_cost = n_solved * n_hidden**2 + (3 * n_solved**3 + 4 * n_solved**2 * n_hidden)
    return cost + 16 * n_columns**3 + 6 * batch_size * row_cost
