"""Machines to and from the talk's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES, ColumnKinds
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian.whitening import Whitening
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream


def machine_from(weights: Sequence[Any], biases: Sequence[Any], sigma: Any, n_categories: Any) -> Machine:
    matrices = tuple(np.array(matrix, np.float64) for matrix in weights)
    vectors = [np.array(bias, np.float64).reshape(-1) for bias in biases]
    sizes, shapes = [len(vector) for vector in vectors], [matrix.shape for matrix in matrices]
    if not matrices or 0 in sizes or shapes != list(pairwise(sizes)):
        raise InputError(f"weights of shapes {shapes} don't join layers whose biases have sizes {sizes}")
    if not all(np.isfinite(array).all() for array in (*matrices, *vectors)):
        raise InputError("weights and biases must be finite")
    if n_categories is None:
        n_categories = np.full(sizes[0], 2 if sigma is None else 0)
    kinds = ColumnKinds(np.ravel(n_categories))
    if (
        not np.isin(kinds.n_categories, [0, *range(2, MAX_CATEGORIES + 1)]).all()
        or len(order := _order(kinds)) != sizes[0]
    ):
        raise InputError(f"columns with these numbers of states don't have {sizes[0]} rows of weights")
    discrete, reals, whitening = DiscreteUnits.of(kinds), int(np.sum(kinds.is_continuous)), None
    first, (own, centre) = matrices[0][order], np.split(vectors[0][order], [sizes[0] - reals])
    if reals:
        spread = np.array(sigma, np.float64).reshape(-1)
        if len(spread) not in (1, reals) or not (np.isfinite(spread) & (spread > 0)).all():
            raise InputError(f"sigma must be one positive number, or one for each of the {reals} Gaussian units")
        whitening = Whitening(centre, spread * np.ones(reals), np.ones(reals))
        first[-reals:] /= whitening.units[:, None]
        vectors[1] += (centre / whitening.units) @ first[-reals:]
    means = [discrete.layer.means(0 * own)] if discrete else []
    means += [np.full(size, 0.5) for size in sizes[1:]]
    layers = (own, *vectors[1:])[-len(means) :]
    return _surveyed(Machine(kinds, discrete, whitening, (first, *matrices[1:]), layers, tuple(means)))


def parameters_of(machine: Machine) -> dict[str, Any]:
    """With a full covariance C, the energy's visible terms are ½ (y − b) C⁻¹ (y − b) − y C⁻¹ W h."""
    machine, at, whitening = machine.precise, machine.first_hidden, machine.whitening
    first, own, hidden = (
        [*machine.network.untied.weights[:at]],
        [*machine.biases[:at]],
        [b.copy() for b in machine.biases[at:]],
    )
    others: dict[str, Any] = (
        {"states": machine.kinds.n_categories.copy()}
        if len(machine.kinds.present) > 1 or machine.kinds.is_categorical.any()
        else {}
    )
    if whitening is not None:
        hidden[0] -= whitening.whiten(whitening.centre) @ machine.real_weights
        first.append(whitening.unwhiten(machine.real_weights.T).T)
        own.append(whitening.centre)
        if whitening.axes is None:
            others["sigma"] = whitening.scales * whitening.units
        else:
            others["covariance"] = (loading := whitening.unwhiten(np.eye(len(whitening.units)))).T @ loading
    order = _order(machine.kinds).argsort()
    weights = [np.vstack(first)[order], *(matrix.copy() for matrix in machine.weights[1:])]
    return {"weights": weights, "biases": [np.concatenate(own)[order], *hidden]} | others


def _order(kinds: ColumnKinds) -> Array:
    """Puts rows of weights that follow the columns into a machine's order: bits, categories' states, reals."""
    places = np.where(kinds.is_binary, 0, np.where(kinds.is_categorical, 1, 2))
    return np.repeat(places, np.where(kinds.is_categorical, kinds.n_categories, 1)).argsort(kind="stable")


def _surveyed(machine: Machine) -> Machine:
    """With rough means from a few short anneals, each starting nearer than the last, and centroids where they end."""
    visited = []
    for attempt in range(3):
        sampler, stream = machine.sampler, Stream(attempt)
        state = sampler.start(256, stream["start"])
        run = sampler.advance(state, np.minimum(np.linspace(0, 1.3, 100), 1), stream, averaged=20)
        means = tuple(np.clip(layer.mean(axis=0, dtype=np.float64), 0.002, 0.998) for layer in run.probabilities)
        machine = replace(machine, means=means)
        visited.append(np.hstack(run.probabilities))
    if inference.is_cheap(machine.network):
        return machine
    # The means may have slid into one mode, so chains also start from every share of units on.
    log_odds, generator = np.linspace(-8, 8, 64)[:, None] ** 3 / 32, stream.generator()
    state = sampler.pack([own.draw(log_odds + np.zeros(own.size), generator) for own in machine.network.layers])
    visited.append(np.hstack(sampler.sweep(state, 50, stream["shares"], averaged=10).probabilities))
    centroids, states = Centroids.at(np.concatenate(means)), np.vstack(visited)
    for _ in range(2 * COUNT):
        centroids = centroids.followed(states)
    return replace(machine, centroids=centroids)
