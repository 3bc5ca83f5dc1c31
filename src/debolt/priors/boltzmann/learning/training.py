"""A Boltzmann machine's way from its start to the end of its training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from debolt.core.kinds import ColumnKinds
from debolt.core.loop import FIRST_SHARPNESS
from debolt.core.observations import Observations
from debolt.core.privacy import FEWEST_ROWS
from debolt.priors.boltzmann.learning import recipe as recipes
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.starts import MOST_STARTS, with_starts_if_needed
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import neighbour_input
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian.sketch import ROWS_A_SKETCH, Sketch, has_costly_blanks
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning import screening
from debolt.priors.learning.outliers import lone_rows, most_left_out
from debolt.priors.mixture.gaussians import Gaussians
from debolt.priors.mixture.initialisation import MOST_CELLS, gaussian_start, some_rows, unit_shares
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream

MOST_WEIGHTS = 2**27
MOST_HIDDEN = 2**17
MOST_FULL_COLUMNS = 2**13
_MOST_FREE_AXES = 64  # With more columns, the axes stay the data's principal axes.
_FEWEST_TO_COMPARE = 100
_SWEEPS_TO_SETTLE = 100  # A blend of states is no state of the machine's, until it has fallen into a well.


@dataclass(frozen=True)
class Design:
    """What a user has asked for. rows: how many the machine is to learn from. settings: of its recipe.

    ordered: which columns' states are levels in order.
    """

    rows: int
    hidden: tuple[int, ...] | None
    full: bool
    tempering: bool
    device: str | None
    settings: dict[str, Any]
    ordered: Array | None = None


def new_learner(
    data: Observations, design: Design, fitted: Machine | None, chains: int, stream: Stream
) -> BoltzmannLearner:
    """It goes on from `fitted` if there is one. `chains` is how many rows keep their own."""
    margin = jitter = None
    if fitted is None:
        machine, margin = start(data, design, stream)
    elif fitted.kinds == data.kinds:
        machine = replace(fitted, weights=tuple(matrix.astype(np.float32) for matrix in fitted.weights))
    else:
        raise InputError("a fitted machine can only go on with data of the same kind and width")
    machine = replace(machine, device=design.device)
    recipe = recipes.recipe_for(machine, data.tilt(slice(0, 256)), design.rows)
    recipe = replace(recipe if design.tempering else recipes.untempered(recipe), **design.settings)
    recipe = recipe if fitted is None else replace(recipe, sharpened=0.0)
    if machine.whitening is not None:
        scales = 1e-2 * machine.whitening.scales if margin is None else margin
        jitter = replace(machine.whitening, scales=scales).mapped(machine.sampler.put)
    return BoltzmannLearner(machine, recipe, chains, stream["chains"], jitter)


def without_outliers(data: Observations, stream: Stream) -> Observations:
    """Return the rows winsorised, and with another in place of each that stretches their covariance on its own.

    The rest keep their places, by which their chains and the held-out rows are known.
    """
    data = screening.winsorised(data)
    lone = lone_rows(data, None, most_left_out(len(data)))
    if not lone.any():
        return data
    places = np.arange(len(data))
    places[lone] = stream.generator().choice(places[~lone], lone.sum())
    return data.take(places)


def affordable(data: Observations, learner: BoltzmannLearner, stream: Stream) -> Observations:
    """The rows to train on. Blanks that leave time for only the fewest steps are drawn from the Gaussian start."""
    data = without_outliers(data, stream["outliers"])
    whitening = learner.prior.whitening
    if (
        data.kinds.is_discrete.any()
        or data.code
        or whitening is None
        or whitening.axes is None
        or data.values.size > MOST_CELLS
    ):
        return data
    tilt = data.tilt(slice(0, 256)).continuous
    if (
        learner.recipe.steps > recipes.FEWEST_STEPS
        or tilt.likelihoods
        or not has_costly_blanks(tilt.variance, tilt.seen)
    ):
        return data
    values, generator, family = np.array(data.values, np.float64), stream.generator(), Gaussians.of(whitening)
    for rows in (values[part] for part in blocks(len(values), ROWS_A_SKETCH)):
        drawn = whitening.centre + whitening.unwhiten(generator.standard_normal(rows.shape))
        drawn += generator.standard_normal(rows.shape) * np.sqrt(tilt.variance)
        sketch = Sketch(family.covariances, tilt.variance / family.units**2, seen := ~np.isnan(rows))
        drawn += family.units * sketch.filled(np.nan_to_num(rows - drawn) / family.units)  # Matheron's rule
        rows[~seen] = drawn[~seen]
    return replace(data, values=values)


def start(data: Observations, design: Design, stream: Stream) -> tuple[Machine, Array | None]:
    """Close to independent states and a plain Gaussian. With it, the `margin` of that Gaussian's start.

    The states' shares are as the first steps' tilts have them: a start that disagrees sets off a runaway.
    """
    kinds, reals = data.kinds, int(np.sum(data.kinds.is_continuous))
    discrete = DiscreteUnits.of(kinds, _degrees(kinds, design.ordered))
    rows = reals + (discrete.rows if discrete else 0)
    hidden = design.hidden or (_hidden_size(len(kinds), rows, reals, design.rows),)
    weights, means = (
        _small_weights(rows, hidden, hidden[0] ** 2 * bool(reals), stream),
        [*map(_means_over_bits, hidden)],
    )
    whitening, margin, links = None, None, weights[1:]
    if reals:
        whitening, margin = _whitening(data, design.full, stream)
        weights[0][-reals:] = 0
        # Units that are seldom on pick up skew and heavy tails.
        means[0] = np.full(hidden[0], np.clip(3 / hidden[0], 0.05, 0.3))
    log_odds = [logit(mean) for mean in means]
    if discrete:
        tilt = some_rows(data, 4e6, stream["shares"]).tilt()
        tilt = tilt.sharpened(FIRST_SHARPNESS if design.settings.get("sharpened", 1) else 1)
        means, links = [unit_shares(tilt, kinds), *means], (discrete.expanded(weights[0][: discrete.rows]), *links)
        log_odds.insert(0, discrete.layer.log_odds(means[0], 0))
    biases = tuple(own - neighbour_input(links, layer, means) for layer, own in enumerate(log_odds))
    return Machine(kinds, discrete, whitening, weights, biases, tuple(means)), margin


def _hidden_size(columns: int, inputs: int, reals: int, rows: int) -> int:
    """`inputs` are the rows of the first weights."""
    if reals:
        return 10 if inputs <= 8 else int(np.clip(min(2 * inputs, rows / 8), 10, 256))
    size = np.cbrt(columns**2 * inputs).round()
    return int(np.clip(min(max(2 * size, 64), 4 * size, rows / 4), 8, 500))


def _degrees(kinds: ColumnKinds, ordered: Array | None) -> Array | None:
    """The more ordered columns there are, the less each can afford beyond a slope."""
    if ordered is None or not ordered[kinds.is_categorical].any():
        return None
    return (ordered * np.minimum(kinds.n_categories - 1, np.clip(256 // ordered.sum(), 1, 4)))[kinds.is_categorical]


def _whitening(data: Observations, full: bool, stream: Stream) -> tuple[Whitening, Array]:
    reals = without_outliers(data.of_columns(data.kinds.is_continuous), stream["outliers"])
    rows, columns = reals.shape
    if full and columns > MOST_FULL_COLUMNS:
        raise InputError(
            f"a full covariance is limited to {MOST_FULL_COLUMNS:,} columns, and the data has {columns:,}. "
            "Use a diagonal one, or patches if the rows are images."
        )
    found = gaussian_start(reals, full, stream["gaussian"])
    if (whitening := found.whitening).axes is None:
        return whitening, found.margin
    if columns <= _MOST_FREE_AXES and rows >= 20 * columns:
        return replace(whitening, orthonormal=False), found.margin
    return replace(whitening, axes=whitening.axes.astype(np.float32)), found.margin


def finished(learner: BoltzmannLearner, data: Observations, stiff: bool, stream: Stream) -> Machine:
    """The machine, once its samples have been checked against the data. If `stiff`, it began with stored starts."""
    machine = learner.prior
    people = screening.originals(data)
    if machine.centroids is not None:
        machine = replace(machine, centroids=machine.centroids.merged(len(people), learner.recipe.batch_size))
    too_little = min(len(data), learner.recipe.steps) < _FEWEST_TO_COMPARE
    if inference.is_cheap(machine.network) or (too_little and not stiff):
        return machine
    rows = stream.generator().permutation(people)[:MOST_STARTS]
    parts = blocks(len(rows), learner.recipe.batch_size)
    states = [
        learner.posterior(machine, data.tilt(rows[part]), rows[part], 4, stream[part.start])[1].states for part in parts
    ]
    layers = [np.vstack(layer).astype(np.uint8) for layer in zip(*states, strict=True)]
    machine = with_starts_if_needed(machine, layers, stream)
    if machine.starts is None:
        return machine
    return replace(machine, starts=blended_starts(machine, layers, stream["blend"]))


def blended_starts(machine: Machine, layers: list[Array], stream: Stream) -> Array:
    """Return packed states that are spread as these rows' `layers` are, but of which none comes from one row.

    A machine that needs starts doesn't mix, so sweeps alone would leave each where its row is. Instead each unit is
    taken from one of the row's five nearest neighbours, at random. The row itself gives nothing, so an outlier is lost.
    """
    states = np.hstack(layers)
    signs = 2 * states.astype(np.float32) - 1
    agreements = matmul(signs, signs.T)
    np.fill_diagonal(agreements, -np.inf)
    count = int(np.clip(len(states) - 1, 1, FEWEST_ROWS))
    neighbours = np.argpartition(-agreements, count - 1, axis=1)[:, :count]

    # A category's states come from the same neighbour, so that exactly one is on.
    widths = np.concatenate([[1] * layer.bits + list(layer.groups) for layer in machine.network.layers])
    picks = stream["picks"].generator().integers(count, size=(len(states), len(widths)), dtype=np.uint8)
    donors = np.take_along_axis(neighbours, np.repeat(picks, widths, axis=1), axis=1)
    blended = np.take_along_axis(states, donors, axis=0)

    chains = machine.sampler.pack(machine.network.split(blended))
    machine.sampler.sweep(chains, _SWEEPS_TO_SETTLE, stream["settle"])
    return np.packbits(np.hstack(machine.sampler.unpack(chains)), axis=1)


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
