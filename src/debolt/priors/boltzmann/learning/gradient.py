"""The gradient of −F in centred parameters, and steps in them.

Both are lists: the weights, then the biases, and then with Gaussian units their centre and their stretch.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from debolt.priors.boltzmann.machine import Machine, Tilted
from debolt.priors.boltzmann.network import Phase, neighbour_input
from debolt.priors.boltzmann.units import gaussian
from debolt.runtime.arrays import Array, like, namespace, to_numpy
from debolt.runtime.parallel import matmul


def gradient(machine: Machine, tilted: Tilted, posterior: Phase, free: Phase) -> list[Array]:
    working, at = machine.weights[0], machine.first_hidden
    shares = like(working, np.concatenate([posterior.weights, -free.weights]))

    def centred(above: Array, below: Array, mean: Array) -> Array:
        stacked = namespace(working).concatenate([like(working, above), like(working, below)])
        stacked -= like(working, mean)
        return stacked

    layers = list(map(centred, posterior.probabilities, free.probabilities, machine.means))
    states = list(map(centred, posterior.states, free.states, machine.means[:-1]))
    if machine.discrete:
        states[0] = machine.discrete.features(states[0])
    weights = [matmul(lower.T, upper * shares[:, None]) for lower, upper in zip(states, layers[1:], strict=True)]
    biases = [shares @ layer for layer in layers]
    if tilted.reals is None:
        return weights + biases
    phases = (Phase(own.states[at:], own.probabilities[at:], own.weights) for own in (posterior, free))
    first, *others = gaussian.gradient(machine.real_weights, machine.means[at], tilted.reals, *phases)
    return [namespace(working).concatenate([weights[0], first]) if at else first, *weights[at:], *biases, *others]


def moved(machine: Machine, steps: Sequence[Any]) -> Machine:
    depth, at, discrete = len(machine.weights), machine.first_hidden, machine.discrete
    links = (steps[0][: discrete.rows], *steps[1:depth]) if discrete else tuple(steps[1:depth])
    centres = [like(steps[0], mean) for mean in machine.means]
    if discrete:
        centres[0] = discrete.features(centres[0][None])[0]
    shifts = [neighbour_input(links, layer, centres) for layer in range(len(centres))]
    if discrete:
        shifts[0] = discrete.expanded(shifts[0][:, None])[:, 0]
    biases = [
        bias + to_numpy(step - shift) for bias, step, shift in zip(machine.biases, steps[depth:], shifts, strict=False)
    ]
    later = replace(machine, weights=tuple(map(lambda matrix, step: matrix + step, machine.weights, steps)))
    if (whitening := machine.whitening) is not None:
        ends = machine.real_weights, later.real_weights
        whitening, gain = gaussian.moved(whitening, *ends, machine.means[at], *steps[-2:])
        biases[at] = biases[at] + gain
    return replace(later, biases=tuple(biases), whitening=whitening)


def with_broken_symmetry(machine: Machine, generator: np.random.Generator) -> Machine:
    """Ready for its first step."""
    if machine.whitening is None or machine.real_weights.any():
        return machine
    weights, biases = ([np.zeros_like(own) for own in group] for group in (machine.weights, machine.biases))
    at, reals = machine.first_hidden, len(machine.real_weights)
    weights[0][-reals:], biases[at], stretch = gaussian.first_steps(machine.whitening, machine.means[at], generator)
    return moved(machine, [*weights, *biases, np.zeros(reals), stretch])
