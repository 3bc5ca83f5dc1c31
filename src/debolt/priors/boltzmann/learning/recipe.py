"""How a machine is trained, and the defaults for that. `benchmarks/ablation.py` measures what each part is worth."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.tilt import ContinuousTilt, Tilt
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.gaussian.solvers import cells_a_row

FEWEST_STEPS = 300
_LARGE = 250_000  # a sweep cost
_SWEEPS_A_CHECK = 150_000
_BUDGET = 2.4e13  # The most work for each hidden layer, in sweep costs.


@dataclass(frozen=True)
class Recipe:
    """sweeps, row_sweeps: a step, for the model's chains and for each row's. ladders, replicas: of the model's chains.

    l1_penalty: on the first layer's weights, once they have grown. Most of a unit's should be zero.
    upper_rate, upper_decay: multiply the rate and the decay of the weights between hidden layers.
    cluster_rate: about the most nats by which a step may change a cluster's weight.
    centroid_interval: the steps between moves of the centroids, or zero for no centroids.
    sharpened: the share of the steps in which noisy bits are trusted more than their noise warrants.
    warm_up: the most steps over which the rate rises. They are never over a tenth of the fit.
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


def recipe_for(machine: Machine, tilt: Tilt, rows: int) -> Recipe:
    """`tilt` is of some of the rows."""
    recipe = (_with_reals if machine.whitening else _discrete)(machine, tilt, rows)
    return replace(recipe, sharpened=(Kind.BINARY in tilt.factors and tilt.binary.field.any()) / 7)


def _discrete(machine: Machine, tilt: Tilt, rows: int) -> Recipe:
    cost, batch_size = machine.network.sweep_cost, _batch_size(machine, tilt, rows)
    rate = min(0.04, 0.22 / machine.weights[0].size ** 0.275)
    recipe = Recipe(0, batch_size, rate, 1 / rows)
    if 8 * machine.weights[0].size > rows:  # With many rows to a weight, none fits luck.
        recipe = replace(recipe, l1_penalty=0.035 / rows**0.5)  # of a gradient's sampling error
    if cost >= _LARGE:  # It would need dozens of replicas to reach independent units, and gains more from sweeps.
        recipe = replace(_large(recipe), replicas=1, sweeps=16, row_sweeps=5 if len(machine.hidden) > 1 else 2)
        if machine.network.groups:  # A sweep of these costs several of bits'.
            recipe = replace(recipe, sweeps=3 if machine.network.ties else 8)
    elif cost >= 0.4 * _LARGE:
        recipe = replace(recipe, ladders=96, replicas=4)
    return _with_steps(
        recipe,
        machine,
        rows,
        4 * batch_size * machine.weights[0].size,
        _BUDGET * (1 if machine.network.groups else 0.5),
    )


def _with_reals(machine: Machine, tilt: Tilt, rows: int) -> Recipe:
    assert machine.whitening is not None
    cost, columns, batch_size = machine.network.sweep_cost, len(machine.real_weights), _batch_size(machine, tilt, rows)
    decay = min(0.02, (1 + min(columns, 400) / 40) / rows)
    # Gaussian units couple every pair of hidden ones, so the first full steps can open a mode before chains find it.
    recipe = Recipe(0, batch_size, min(0.03, 0.05 / columns**0.25), decay, warm_up=300)
    if cost >= 0.16 * _LARGE:
        recipe = replace(recipe, ladders=128, replicas=2, sweeps=3, centroid_interval=8)
    if machine.whitening.axes is None:  # Correlated columns give it large weights, so small steps have large effects.
        rate = min(recipe.learning_rate, 0.3 / columns**0.75)
        recipe = replace(recipe, learning_rate=rate, cluster_rate=0.1 if columns > 16 else 0.5)
    elif cost >= _LARGE:
        recipe = _large(recipe)
    return _with_steps(recipe, machine, rows, _algebra_cost(machine, tilt.continuous, batch_size), _BUDGET / 3)


def untempered(recipe: Recipe) -> Recipe:
    return replace(recipe, ladders=128, replicas=1, sweeps=6, centroid_interval=0)


def validation_effort(machine: Machine, recipe: Recipe) -> float:
    """Enough to see a collapse, and a small part of the training's own cost."""
    return float(np.clip(recipe.steps * machine.network.sweep_cost * _chain_sweeps(recipe) / 4e15, 1e-4, 0.02))


def checks_afforded(machine: Machine, recipe: Recipe) -> int:
    """As many as cost a tenth of the training, or about a second."""
    training = recipe.steps * (_chain_sweeps(recipe) + 4 * recipe.batch_size)
    return int(max(training / 10, 1e11 / machine.network.sweep_cost) / _SWEEPS_A_CHECK)


def _large(recipe: Recipe) -> Recipe:
    """No data holds the weights between hidden layers, so at the full rate they drift into false modes."""
    return replace(recipe, ladders=128, centroid_interval=8, upper_rate=0.2, upper_decay=8.0)


def _batch_size(machine: Machine, tilt: Tilt, rows: int) -> int:
    tiny = machine.network.sweep_cost < 10_000  # Its step is mostly overhead.
    return min(rows, int(np.clip(rows // 100, 128, 512)) if tiny else 128, machine.batch_size(tilt))


def _chain_sweeps(recipe: Recipe) -> float:
    """A step's, in the cost of a first sweep. Later ones are cheaper, since they don't rebuild the fields."""
    return recipe.ladders * recipe.replicas * min(recipe.sweeps + 2, 10)


def _with_steps(recipe: Recipe, machine: Machine, rows: int, algebra: float, budget: float) -> Recipe:
    step = machine.network.sweep_cost * (_chain_sweeps(recipe) + 4 * recipe.batch_size) + algebra
    steps = min(8 * np.sqrt(rows * max(len(machine.kinds), 16)), budget * len(machine.hidden) / step)
    return replace(recipe, steps=int(np.clip(steps, FEWEST_STEPS, 60_000)))


def _algebra_cost(machine: Machine, tilt: ContinuousTilt, batch_size: int) -> float:
    """A step's, in sweep costs."""
    (columns, hidden), full = machine.real_weights.shape, machine.describe()["covariance"] == "full"
    cost = 4 * columns * hidden**2 + batch_size * columns * (12 * hidden + 6 * columns * full)
    if tilt.alike:
        return cost
    solved = cells_a_row(tilt.variance, tilt.seen) ** 0.5 if full else columns
    a_row = solved * hidden**2 + full * (3 * solved**3 + 4 * solved**2 * hidden)
    return cost + 16 * columns**3 * full + 6 * batch_size * a_row
