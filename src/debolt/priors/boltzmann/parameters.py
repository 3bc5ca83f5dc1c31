"""Convert machines to and from the usual weights, biases and standard deviations, as in Li and Chen (2020)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from debolt.core.kinds import MAX_CATEGORIES, ColumnKinds
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian.whitening import Whitening
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

# The search for a machine's modes is short: what it finds steers sampling, and doesn't change the distribution.
_SEARCH_ROUNDS = 3
_SEARCH_CHAINS = 256
_SEARCH_SCHEDULE = np.minimum(np.linspace(0, 1.3, 100), 1)  # It stays at 1 for long enough to average there.
_SEARCH_AVERAGED = 20
_MIN_MEAN = 0.002  # The next round must be able to leave the states that this one found.
_START_LOG_ODDS = np.linspace(-8, 8, 64) ** 3 / 32  # from all units off to all on, and closest near a half


def machine_from(
    weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], sigma: ArrayLike | None, n_categories: ArrayLike | None
) -> Machine:
    """Build a machine from a user's parameters, which are as `parameters_of` gives them.

    Without `n_categories`, the columns are all continuous if `sigma` is given, and otherwise all binary.
    """
    matrices = [np.array(matrix, np.float64) for matrix in weights]
    vectors = [np.array(bias, np.float64).reshape(-1) for bias in biases]
    _check_layers(matrices, vectors)
    visible_biases, *layer_biases = vectors
    if n_categories is None:
        n_categories = np.full(len(visible_biases), 2 if sigma is None else 0)
    kinds = _checked_kinds(n_categories, len(visible_biases))

    order = _machine_order(kinds)
    first_weights = matrices[0][order]
    n_continuous = int(kinds.is_continuous.sum())
    discrete_biases, centre = np.split(visible_biases[order], [len(order) - n_continuous])
    whitening = None
    if n_continuous:
        std = _checked_std(sigma, n_continuous)
        whitening = Whitening(centre, std, np.ones(n_continuous))
        first_weights[-n_continuous:] /= std[:, None]
        layer_biases[0] += (centre / std) @ first_weights[-n_continuous:]

    means = [np.full(len(bias), 0.5) for bias in layer_biases]
    discrete = DiscreteUnits.of(kinds)
    if discrete is not None:
        means.insert(0, discrete.layer.means(np.zeros_like(discrete_biases)))
        layer_biases.insert(0, discrete_biases)
    machine = Machine(kinds, discrete, whitening, (first_weights, *matrices[1:]), tuple(layer_biases), tuple(means))
    return _with_modes_found(machine)


def parameters_of(machine: Machine) -> dict[str, Array | list[Array]]:
    """Give copies of a machine's parameters in their usual form, with the visible units in the columns' order.

    With a covariance C, the energy's visible terms are ½ (y − b) C⁻¹ (y − b) − y C⁻¹ W h.

    Returns
    -------
    dict
        "weights" and "biases" are lists from the visible layer up, in which each category counts as a unit. Unless the
        columns are all binary or all continuous, "states" is each one's number of categories, or 0. Gaussian units
        have "sigma", their standard deviations, or "covariance", a full C.
    """
    machine = machine.precise
    whitening = machine.whitening
    visible_weights = []
    visible_biases = []
    hidden_biases = [bias.copy() for bias in machine.biases[machine.first_hidden :]]
    if machine.discrete is not None:
        visible_weights.append(machine.network.untied.weights[0])
        visible_biases.append(machine.biases[0])
    if whitening is not None:
        visible_weights.append(whitening.unwhiten(machine.real_weights.T).T)
        visible_biases.append(whitening.centre)
        hidden_biases[0] -= whitening.whiten(whitening.centre) @ machine.real_weights

    column_order = _machine_order(machine.kinds).argsort()
    upper_weights = [matrix.copy() for matrix in machine.weights[1:]]
    parameters: dict[str, Array | list[Array]] = {
        "weights": [np.vstack(visible_weights)[column_order], *upper_weights],
        "biases": [np.concatenate(visible_biases)[column_order], *hidden_biases],
    }
    if len(machine.kinds.present) > 1 or machine.kinds.is_categorical.any():
        parameters["states"] = machine.kinds.n_categories.copy()
    if whitening is None:
        return parameters
    if whitening.axes is None:
        parameters["sigma"] = whitening.scales * whitening.units
    else:
        loading = whitening.unwhiten(np.eye(len(whitening.units)))
        parameters["covariance"] = loading.T @ loading
    return parameters


def _check_layers(weights: list[Array], biases: list[Array]) -> None:
    sizes = [len(bias) for bias in biases]
    shapes = [matrix.shape for matrix in weights]
    if not weights or 0 in sizes or shapes != list(pairwise(sizes)):
        raise InputError(f"weights of shapes {shapes} don't join layers whose biases have sizes {sizes}")
    if not all(np.isfinite(array).all() for array in (*weights, *biases)):
        raise InputError("weights and biases must be finite")


def _checked_kinds(n_categories: ArrayLike, n_weight_rows: int) -> ColumnKinds:
    kinds = ColumnKinds(np.ravel(n_categories))
    is_allowed = np.isin(kinds.n_categories, [0, *range(2, MAX_CATEGORIES + 1)])
    if not is_allowed.all() or len(_machine_order(kinds)) != n_weight_rows:
        raise InputError(f"columns with these numbers of categories don't have {n_weight_rows} rows of weights")
    return kinds


def _checked_std(sigma: ArrayLike | None, n_units: int) -> Array:
    std = np.array(sigma, np.float64).reshape(-1)
    is_positive = np.isfinite(std) & (std > 0)
    if len(std) not in (1, n_units) or not is_positive.all():
        raise InputError(f"sigma must be one positive number, or one for each of the {n_units} Gaussian units")
    return std * np.ones(n_units)


def _machine_order(kinds: ColumnKinds) -> Array:
    """Give the permutation that sorts rows of weights from the columns' order into binary, categorical, continuous."""
    ranks = np.select([kinds.is_binary, kinds.is_categorical], [0, 1], default=2)
    rows_a_column = np.where(kinds.is_categorical, kinds.n_categories, 1)
    return np.repeat(ranks, rows_a_column).argsort(kind="stable")


def _with_modes_found(machine: Machine) -> Machine:
    """Set the means and centroids, which training would take from data, by a few short anneals.

    Each starts from the means that the last one found.
    """
    visited = []
    for attempt in range(_SEARCH_ROUNDS):
        sampler = machine.sampler
        stream = Stream(attempt)
        state = sampler.start(_SEARCH_CHAINS, stream["start"])
        run = sampler.advance(state, _SEARCH_SCHEDULE, stream, averaged=_SEARCH_AVERAGED)
        means = [layer.mean(axis=0, dtype=np.float64).clip(_MIN_MEAN, 1 - _MIN_MEAN) for layer in run.probabilities]
        machine = replace(machine, means=tuple(means))
        visited.append(np.hstack(run.probabilities))
    if inference.is_cheap(machine.network):
        return machine

    # The means may have slid into one mode, so chains also start with every fraction of their units on.
    generator = stream.generator()
    starts = [
        layer.draw(_START_LOG_ODDS[:, None] + np.zeros(layer.size), generator) for layer in machine.network.layers
    ]
    run = sampler.sweep(sampler.pack(starts), 50, stream["shares"], averaged=10)
    visited.append(np.hstack(run.probabilities))

    states = np.vstack(visited)
    centroids = Centroids.at(np.concatenate(machine.means))
    for _ in range(2 * COUNT):  # A step relocates at most one centroid.
        centroids = centroids.followed(states)
    return replace(machine, centroids=centroids)
