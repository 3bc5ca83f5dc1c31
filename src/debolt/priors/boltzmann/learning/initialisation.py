"""The machine that training starts from: close to independent discrete columns and one Gaussian."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import logit

from debolt.core.kinds import ColumnKinds
from debolt.core.loop import FIRST_SHARPNESS
from debolt.core.observations import Observations
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.preparation import without_outliers
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import neighbour_input
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.mixture.initialisation import gaussian_start, some_rows, unit_shares
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

# These refuse at once what would run out of memory later. One copy of the most weights, or of the largest
# covariance, is half a gigabyte.
MAX_WEIGHTS = 2**27
MAX_HIDDEN = 2**17
MAX_FULL_COLUMNS = 2**13

# A covariance's axes are learnt only for few columns with many rows each. Otherwise they stay the principal axes.
_MAX_FREE_AXES = 64
_MIN_ROWS_A_FREE_AXIS = 20
_CELLS_FOR_SHARES = 4e6  # The categories' shares are only a start, so a sample that fits in memory will do.
_WEIGHT_SCALE = 0.3  # The standard deviation of a unit's first input, at most. It is small, so that chains mix.


def initial_machine(data: Observations, design: Design, n_rows: int, stream: Stream) -> tuple[Machine, Array | None]:
    """Make an untrained machine for data like this, sized to learn from `n_rows`.

    Returns
    -------
    machine : Machine
    margin : array or None
        The standard deviation, along each axis of the Gaussian units, that new rows have and these rows lack.
    """
    kinds = data.kinds
    discrete = DiscreteUnits.of(kinds, _polynomial_degrees(kinds, design.ordered))
    n_continuous = int(np.sum(kinds.is_continuous))
    n_inputs = n_continuous
    if discrete is not None:
        n_inputs += discrete.rows
    hidden = design.hidden or (_default_hidden_size(kinds, n_inputs, n_rows),)
    _check_size(n_inputs, hidden, has_lateral=n_continuous > 0)

    weights = _small_weights(n_inputs, hidden, stream["weights"].generator())
    # Units that are seldom on flip seldom, which is cheap. About 40 of a layer's are on.
    means = [np.full(size, np.clip(40 / size, 0.12, 0.5)) for size in hidden]
    whitening = None
    margin = None
    if n_continuous:
        whitening, margin = _initial_whitening(data, design.full_covariance, stream)
        weights[0][-n_continuous:] = 0
        # Rarer units still pick up skew and heavy tails. About 3 are on.
        means[0] = np.full(hidden[0], np.clip(3 / hidden[0], 0.05, 0.3))

    log_odds = [logit(mean) for mean in means]
    couplings = weights[1:]
    if discrete is not None:
        shares = _category_shares(data, design, stream["shares"])
        means.insert(0, shares)
        log_odds.insert(0, discrete.layer.log_odds(shares, 0))
        couplings = (discrete.expanded(weights[0][: discrete.rows]), *couplings)
    biases = tuple(log_odds[layer] - neighbour_input(couplings, layer, means) for layer in range(len(means)))
    return Machine(kinds, discrete, whitening, weights, biases, tuple(means)), margin


def _default_hidden_size(kinds: ColumnKinds, n_inputs: int, n_rows: int) -> int:
    """Give about twice as many units as there are columns, or fewer if the rows can't support them."""
    if kinds.is_continuous.any():
        if n_inputs <= 8:
            return 10
        return int(np.clip(min(2 * n_inputs, n_rows / 8), 10, 256))
    # A category has several inputs, but counts for little more than one column.
    width = np.cbrt(len(kinds) ** 2 * n_inputs).round()
    wanted = min(max(2 * width, 64), 4 * width)
    return int(np.clip(min(wanted, n_rows / 4), 8, 500))


def _check_size(n_inputs: int, hidden: tuple[int, ...], has_lateral: bool) -> None:
    n_weights = sum(lower * upper for lower, upper in pairwise((n_inputs, *hidden)))
    if has_lateral:
        n_weights += hidden[0] ** 2
    if n_weights > MAX_WEIGHTS or sum(hidden) > MAX_HIDDEN:
        raise InputError(
            f"that machine is too large: the limits are {MAX_WEIGHTS:,} weights and {MAX_HIDDEN:,} hidden units"
        )


def _small_weights(n_inputs: int, hidden: tuple[int, ...], generator: np.random.Generator) -> tuple[Array, ...]:
    weights = []
    for shape in pairwise((n_inputs, *hidden)):
        std = np.float32(_WEIGHT_SCALE / np.sqrt(max(shape)))
        weights.append(generator.standard_normal(shape, np.float32) * std)
    return tuple(weights)


def _polynomial_degrees(kinds: ColumnKinds, ordered: Array | None) -> Array | None:
    """Give the degree, in its level, of each categorical column's weights. It is zero for an unordered column.

    The more ordered columns there are, the less each can afford beyond a slope.
    """
    if ordered is None or not ordered[kinds.is_categorical].any():
        return None
    max_degree = np.clip(256 // ordered.sum(), 1, 4)
    degrees = ordered * np.minimum(kinds.n_categories - 1, max_degree)
    return degrees[kinds.is_categorical]


def _category_shares(data: Observations, design: Design, stream: Stream) -> Array:
    """Give the discrete units' means as the first steps' tilts have them. A start that disagrees sets off a runaway."""
    sharpness = FIRST_SHARPNESS
    if design.settings.get("sharpened") == 0:
        sharpness = 1
    tilt = some_rows(data, _CELLS_FOR_SHARES, stream).tilt()
    return unit_shares(tilt.sharpened(sharpness), data.kinds)


def _initial_whitening(data: Observations, full_covariance: bool, stream: Stream) -> tuple[Whitening, Array]:
    """Fit one Gaussian to the continuous columns, and give it with its margin."""
    continuous = without_outliers(data.of_columns(data.kinds.is_continuous), stream["outliers"])
    n_rows, n_columns = continuous.shape
    if full_covariance and n_columns > MAX_FULL_COLUMNS:
        raise InputError(
            f"a full covariance is limited to {MAX_FULL_COLUMNS:,} columns, and the data has {n_columns:,}. "
            "Use a diagonal one, or patches if the rows are images."
        )
    start = gaussian_start(continuous, full_covariance, stream["gaussian"])
    whitening = start.whitening
    if whitening.axes is None:
        return whitening, start.margin
    if n_columns <= _MAX_FREE_AXES and n_rows >= _MIN_ROWS_A_FREE_AXIS * n_columns:
        return replace(whitening, orthonormal=False), start.margin
    return replace(whitening, axes=whitening.axes.astype(np.float32)), start.margin
