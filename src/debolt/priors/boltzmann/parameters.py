"""Machines to and from the talk's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from debolt.errors import InputError
from debolt.priors.boltzmann.binary import BinaryMachine
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.gaussian.whitening import Whitening
from debolt.randomness import Stream


def machine_from(weights: Sequence[Any], biases: Sequence[Any], sigma: Any) -> Machine:
    matrices = tuple(np.array(matrix, np.float64) for matrix in weights)
    vectors = tuple(np.array(bias, np.float64).reshape(-1) for bias in biases)
    sizes, shapes = [len(vector) for vector in vectors], [matrix.shape for matrix in matrices]
    if not matrices or 0 in sizes or shapes != list(pairwise(sizes)):
        raise InputError(f"weights of shapes {shapes} don't join layers whose biases have sizes {sizes}")
    if not all(np.isfinite(array).all() for array in (*matrices, *vectors)):
        raise InputError("weights and biases must be finite")
    halves = tuple(np.full(size, 0.5) for size in sizes)
    if sigma is None:
        return _surveyed(BinaryMachine(matrices, vectors, halves, None))
    spread = np.array(sigma, np.float64).reshape(-1)
    if len(spread) not in (1, sizes[0]) or not (np.isfinite(spread) & (spread > 0)).all():
        raise InputError(f"sigma must be one positive number, or one for each of the {sizes[0]} visible units")
    units = spread * np.ones(sizes[0])
    first = matrices[0] / units[:, None]
    hidden_biases = (vectors[1] + (vectors[0] / units) @ first, *vectors[2:])
    whitening = Whitening(vectors[0], units, np.ones(sizes[0]))
    return _surveyed(GaussianMachine((first, *matrices[1:]), hidden_biases, halves[1:], None, whitening))


def parameters_of(machine: Machine) -> dict[str, Any]:
    """With a full covariance C, the energy's visible terms are ½ (y − b) C⁻¹ (y − b) − y C⁻¹ W h."""
    weights, biases = [matrix.astype(np.float64) for matrix in machine.weights], [b.copy() for b in machine.biases]
    if not isinstance(machine, GaussianMachine):
        return {"weights": weights, "biases": biases}
    whitening = machine.whitening
    biases[0] -= whitening.whiten(whitening.centre) @ weights[0]
    weights[0] = whitening.unwhiten(weights[0].T).T
    parameters = {"weights": weights, "biases": [whitening.centre.copy(), *biases]}
    if whitening.axes is None:
        return parameters | {"sigma": whitening.scales * whitening.units}
    loading = whitening.unwhiten(np.eye(machine.columns))
    return parameters | {"covariance": loading.T @ loading}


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
    state = sampler.pack(
        machine.network.split(np.linspace(0, 1, 64)[:, None] > stream.generator().random(visited[0].shape[1]))
    )
    visited.append(np.hstack(sampler.sweep(state, 50, stream["shares"], averaged=10).probabilities))
    centroids, states = Centroids.at(np.concatenate(means)), np.vstack(visited)
    for _ in range(2 * COUNT):
        centroids = centroids.followed(states)
    return replace(machine, centroids=centroids)
