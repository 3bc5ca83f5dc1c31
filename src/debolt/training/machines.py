"""A Boltzmann machine's way from its start to the end of its training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from debolt.arrays import Array, blocks
from debolt.columns import Kind, places
from debolt.errors import InputError
from debolt.observations import Observations
from debolt.priors.boltzmann.binary import BinaryMachine
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.learning import recipe as recipes
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.starts import MOST_STARTS, with_starts_if_needed
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import neighbour_input
from debolt.priors.boltzmann.sampling import inference
from debolt.randomness import Stream
from debolt.training.loop import FIRST_SHARPNESS
from debolt.training.starts import clean_shares, gaussian_start, some_rows

MOST_WEIGHTS = 2**27
MOST_HIDDEN = 2**17
MOST_FULL_COLUMNS = 2**13
_MOST_FREE_AXES = 64  # With more columns, the axes stay the data's principal axes.
_FEWEST_TO_COMPARE = 100


@dataclass(frozen=True)
class Design:
    """What a user has asked for. rows: how many the machine is to learn from. settings: of its recipe."""

    rows: int
    hidden: tuple[int, ...] | None
    full: bool
    tempering: bool
    device: str | None
    settings: dict[str, Any]


class _Binary:
    machine = BinaryMachine
    recipe = staticmethod(recipes.binary_recipe)

    @staticmethod
    def start(data: Observations, design: Design, stream: Stream) -> tuple[Machine, Array | None]:
        """Close to independent bits, as the first steps' tilts have them: a start that disagrees sets off a runaway."""
        columns = data.shape[1]
        hidden = design.hidden or (int(np.clip(min(max(2 * columns, 64), 4 * columns, design.rows / 4), 8, 500)),)
        weights = _small_weights(columns, hidden, 0, stream)
        tilt = some_rows(data, 4e6, stream["shares"]).tilt()
        shares = clean_shares(tilt.sharpened(FIRST_SHARPNESS if design.settings.get("sharpened", 1) else 1).bits)
        means = (shares, *map(_means_over_bits, hidden))
        return BinaryMachine(weights, _biases_for(weights, means), means, None), None

    @staticmethod
    def jitter(machine: Any, margin: Array | None) -> None:
        return None


class _Gaussian:
    machine = GaussianMachine
    recipe = staticmethod(recipes.gaussian_recipe)

    @staticmethod
    def start(data: Observations, design: Design, stream: Stream) -> tuple[Machine, Array | None]:
        """A plain Gaussian, and the spread along its axes that new rows have and these lack."""
        rows, columns = data.shape
        if design.full and columns > MOST_FULL_COLUMNS:
            raise InputError(
                f"a full covariance is limited to {MOST_FULL_COLUMNS:,} columns, and the data has {columns:,}. "
                "Use a diagonal one, or patches if the rows are pictures."
            )
        hidden = design.hidden or (10 if columns <= 8 else int(np.clip(min(2 * columns, design.rows / 8), 10, 256)),)
        first, *upper = _small_weights(columns, hidden, hidden[0] ** 2, stream)
        start = gaussian_start(data, design.full, stream["gaussian"])
        whitening = start.whitening
        if whitening.axes is not None and columns <= _MOST_FREE_AXES and rows >= 20 * columns:
            whitening = replace(whitening, orthonormal=False)
        elif whitening.axes is not None:
            whitening = replace(whitening, axes=whitening.axes.astype(np.float32))
        # Units that are seldom on pick up skew and heavy tails.
        means = (np.full(hidden[0], np.clip(3 / hidden[0], 0.05, 0.3)), *map(_means_over_bits, hidden[1:]))
        return GaussianMachine(
            (0 * first, *upper), _biases_for(tuple(upper), means), means, None, whitening
        ), start.margin

    @staticmethod
    def jitter(machine: Any, margin: Array | None) -> Any:
        scales = 1e-2 * machine.whitening.scales if margin is None else margin
        return replace(machine.whitening, scales=scales).mapped(machine.sampler.put)


_UNITS: dict[Kind, Any] = {Kind.BITS: _Binary, Kind.REALS: _Gaussian}


def units_for(states: Array) -> Any:
    """How a machine of these visible units starts and is trained."""
    kind, *others = places(states)
    if others or kind not in _UNITS:
        raise InputError("a Boltzmann machine takes columns that are all bits or all reals: use a mixture")
    return _UNITS[kind]


def new_learner(
    data: Observations, design: Design, fitted: Machine | None, chains: int, stream: Stream
) -> BoltzmannLearner:
    """It goes on from `fitted` if there is one. `chains` is how many rows keep their own."""
    units, margin = units_for(data.states), None
    if fitted is None:
        machine, margin = units.start(data, design, stream)
    elif np.array_equal(fitted.states, data.states):
        machine = replace(fitted, weights=tuple(matrix.astype(np.float32) for matrix in fitted.weights))
    else:
        raise InputError("a fitted machine can only go on with data of the same kind and width")
    machine = replace(machine, device=design.device)
    recipe = units.recipe(machine, data.tilt(slice(0, 256)), design.rows)
    recipe = replace(recipe if design.tempering else recipes.untempered(recipe), **design.settings)
    recipe = recipe if fitted is None else replace(recipe, sharpened=0.0)
    return BoltzmannLearner(machine, recipe, chains, stream["chains"], units.jitter(machine, margin))


def finished(learner: BoltzmannLearner, data: Observations, stiff: bool, stream: Stream) -> Machine:
    """The machine, once its samples have been checked against the data. If `stiff`, it began with stored starts."""
    machine = learner.prior
    too_little = min(len(data), learner.recipe.steps) < _FEWEST_TO_COMPARE
    if inference.is_cheap(machine.network) or (too_little and not stiff):
        return machine
    rows = stream.generator().permutation(len(data))[:MOST_STARTS]
    parts = blocks(len(rows), learner.recipe.batch_size)
    states = [
        learner.posterior(machine, data.tilt(rows[part]), rows[part], 4, stream[part.start])[1].states for part in parts
    ]
    return with_starts_if_needed(
        machine, [np.vstack(layer).astype(np.uint8) for layer in zip(*states, strict=True)], stream
    )


def _small_weights(columns: int, hidden: tuple[int, ...], lateral: int, stream: Stream) -> tuple[Array, ...]:
    shapes, generator = list(zip((columns, *hidden), hidden, strict=False)), stream["weights"].generator()
    if sum(lower * upper for lower, upper in shapes) + lateral > MOST_WEIGHTS or sum(hidden) > MOST_HIDDEN:
        raise InputError(
            f"that machine is too large: the limits are {MOST_WEIGHTS:,} weights and {MOST_HIDDEN:,} hidden units"
        )
    return tuple(
        generator.standard_normal(shape, np.float32) * np.float32(0.3 / np.sqrt(max(shape))) for shape in shapes
    )


def _means_over_bits(size: int) -> Array:
    """Units that are seldom on flip seldom, which is cheap."""
    return np.full(size, np.clip(40 / size, 0.12, 0.5))


def _biases_for(weights: tuple[Array, ...], means: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(logit(mean) - neighbour_input(weights, layer, means) for layer, mean in enumerate(means))
