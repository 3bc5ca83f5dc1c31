"""Starting machines, and training settings chosen by the data's size."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from debolt.arrays import Array
from debolt.priors.boltzmann.backends.compiled import sweep_cost
from debolt.priors.boltzmann.binary import BinaryMachine
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.learning.recipe import Recipe
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import neighbour_input
from debolt.priors.gaussian.start import gaussian_start
from debolt.priors.independent import clean_shares
from debolt.randomness import Stream
from debolt.tilt import GaussianTilt, TiltedRows

_MOST_FREE_AXES = 64  # With more columns, the axes stay the data's principal axes.
_LARGE = 250_000  # a sweep cost
_BUDGET = 2.4e13  # The most work for each hidden layer, in the units of `sweep_cost`.


def hidden_for(rows: int, columns: int, binary: bool) -> tuple[int, ...]:
    if binary:
        return (int(np.clip(min(max(2 * columns, 64), 4 * columns, rows / 4), 8, 500)),)
    return (10 if columns <= 8 else int(np.clip(min(2 * columns, rows / 8), 10, 256)),)


def starting_machine(
    data: TiltedRows, hidden: tuple[int, ...], binary: bool, full: bool, sharpness: float, stream: Stream
) -> tuple[Machine, Array | None]:
    """A machine that is close to independent bits, or is a plain Gaussian, and the learner's `margin`.

    `sharpness` is that of the first steps' tilts: a start that they disagree with sets off a runaway.
    """
    sizes, generator = (data.shape[1], *hidden), stream["weights"].generator()
    weights = tuple(
        generator.standard_normal(shape, np.float32) * np.float32(0.3 / np.sqrt(max(shape)))
        for shape in zip(sizes, hidden, strict=False)
    )
    means = tuple(np.full(size, _starting_mean(size, binary or layer > 0)) for layer, size in enumerate(hidden))
    if binary:
        means = (clean_shares(data, stream["shares"], sharpness), *means)
        biases = tuple(logit(mean) - neighbour_input(weights, layer, means) for layer, mean in enumerate(means))
        return BinaryMachine(weights, biases, means, None), None
    start = gaussian_start(data, full, stream["gaussian"])
    whitening = start.whitening
    if whitening.axes is not None:
        free = sizes[0] <= _MOST_FREE_AXES and data.shape[0] >= 20 * sizes[0]
        whitening = (
            replace(whitening, orthonormal=False)
            if free
            else replace(whitening, axes=whitening.axes.astype(np.float32))
        )
    weights = (np.zeros_like(weights[0]), *weights[1:])
    biases = tuple(logit(mean) - neighbour_input(weights[1:], layer, means) for layer, mean in enumerate(means))
    return GaussianMachine(weights, biases, means, None, whitening), start.margin


def resumed_machine(machine: Machine) -> tuple[Machine, Array | None]:
    """A fitted machine made ready for more training, and the learner's `margin`."""
    machine = replace(machine, weights=tuple(matrix.astype(np.float32) for matrix in machine.weights))
    return machine, 1e-2 * machine.whitening.scales if isinstance(machine, GaussianMachine) else None


def _starting_mean(size: int, over_bits: bool) -> float:
    """Units that are seldom on flip seldom, which is cheap. Over a Gaussian they also pick up skew and heavy tails."""
    return float(np.clip(40 / size, 0.12, 0.5) if over_bits else np.clip(3 / size, 0.05, 0.3))


def recipe_for(machine: Machine, data: TiltedRows, tempering: bool, rows: int) -> Recipe:
    columns = data.shape[1]
    cost = sweep_cost(machine.network)
    most = int(np.clip(rows // 100, 128, 512)) if cost < 10_000 else 128  # A tiny machine's step is mostly overhead.
    batch_size = min(rows, most, machine.rows_a_batch(data.tilt(slice(0, 256))))
    # A large machine would need dozens of replicas to reach independent units, and gains more from sweeps.
    ladders, replicas, sweeps = (
        (64, 12, 2)
        if cost < (100_000 if machine.binary else 40_000)
        else (96, 4, 2)
        if cost < _LARGE and machine.binary
        else (128, 2, 3)
    )
    if not tempering:
        ladders, replicas, sweeps = 128, 1, 6
    step_cost = cost * (ladders * replicas * (sweeps + 2) + batch_size * 4) + _visible_cost(machine, data, batch_size)
    budget = _BUDGET * len(machine.hidden) / (1 if machine.binary else 3)
    steps = int(np.clip(min(8 * np.sqrt(rows * max(columns, 16)), budget / step_cost), 300, 60_000))
    width = np.sqrt(columns * machine.hidden[0])
    rate = min(0.04, 0.22 / width**0.55) if machine.binary else min(0.03, 0.05 / columns**0.25)
    # Correlated columns give a diagonal machine large weights, and then small steps have large effects.
    stiff = isinstance(machine, GaussianMachine) and machine.whitening.axes is None
    large_binary = machine.binary and cost >= _LARGE
    # No data holds the weights between hidden layers, so at the full rate a large machine's drift into false modes.
    adrift = cost >= _LARGE and not stiff
    return Recipe(
        steps=steps,
        batch_size=batch_size,
        learning_rate=float(min(rate, 0.3 / columns**0.75) if stiff else rate),
        weight_decay=1 / rows if machine.binary else min(0.02, (1 + min(columns, 400) / 40) / rows),
        # In wide data most of a unit's weights should be zero. This is a fraction of their gradients' sampling error.
        sparsity=0.035 / rows**0.5 if large_binary else 0.0,
        upper_rate=0.2 if adrift else 1.0,
        upper_decay=8.0 if adrift else 1.0,
        sweeps=sweeps,
        plain_sweeps=16 if large_binary and tempering else 0,
        row_sweeps=5 if large_binary and len(machine.hidden) > 1 else 2,
        ladders=ladders,
        replicas=replicas,
        epsilon=1e-3,
        cluster_rate=0.1 if stiff and columns > 16 else 0.5,
        scouting={1: 0, 2: 8}.get(replicas, 4),
    )


def _visible_cost(machine: Machine, data: TiltedRows, batch_size: int) -> float:
    """A step's dense algebra, in the units of `sweep_cost`."""
    columns, hidden = machine.columns, machine.hidden[0]
    tilt = data.tilt(slice(0, 256))
    if not isinstance(machine, GaussianMachine):
        return 4 * batch_size * columns * hidden
    assert isinstance(tilt, GaussianTilt)
    full = machine.whitening.axes is not None
    cost = 4 * columns * hidden**2 + batch_size * columns * (12 * hidden + 6 * columns * full)
    if tilt.variance.ndim == 1 and tilt.seen.all():
        return cost
    solved = columns if tilt.variance.ndim > 1 or not full else int((~tilt.seen).sum(axis=1).max())
    a_row = solved * hidden**2 + full * (3 * solved**3 + 4 * solved**2 * hidden)
    return cost + 16 * columns**3 * full + 6 * batch_size * a_row


def validation_effort(machine: Machine, recipe: Recipe) -> float:
    """Enough to see a collapse, and a small part of the training's own cost."""
    training = recipe.steps * sweep_cost(machine.network) * recipe.ladders * recipe.replicas * (recipe.sweeps + 2)
    return float(np.clip(training / 4e15, 1e-4, 0.02))
