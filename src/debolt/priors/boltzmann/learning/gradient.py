"""The gradient of the log-likelihood in centred parameters, and steps in them.

In centred parameters a weight multiplies its two units' deviations from their means, so that it doesn't also act as a
bias. A gradient or a step is a list of parts: the weights, then the biases, and then with Gaussian units their centre
and their stretch.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from debolt.priors.boltzmann.energy import Tilted
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Phase, neighbour_input
from debolt.priors.boltzmann.units import gaussian
from debolt.runtime.arrays import Array, like, namespace, to_numpy
from debolt.runtime.parallel import matmul


def gradient(machine: Machine, tilted: Tilted, posterior: Phase, free: Phase) -> list[Array]:
    """Give the centred statistics' mean in the positive phase, `posterior`, less that in the negative one, `free`."""
    template = machine.weights[0]
    signed_weights = like(template, np.concatenate([posterior.weights, -free.weights]))

    def stacked_and_centred(positive: Array, negative: Array, mean: Array) -> Array:
        stacked = namespace(template).concatenate([like(template, positive), like(template, negative)])
        stacked -= like(template, mean)
        return stacked

    # A weight pairs the lower layer's states with the upper one's probabilities, which are less noisy.
    probabilities = list(map(stacked_and_centred, posterior.probabilities, free.probabilities, machine.means))
    states = list(map(stacked_and_centred, posterior.states, free.states, machine.means[:-1]))
    if machine.discrete is not None:
        states[0] = machine.discrete.features(states[0])
    weight_parts = []
    for lower, upper in zip(states, probabilities[1:], strict=True):
        weight_parts.append(matmul(lower.T, upper * signed_weights[:, None]))
    bias_parts = [signed_weights @ layer for layer in probabilities]
    if tilted.reals is None:
        return weight_parts + bias_parts

    first_hidden = machine.first_hidden
    gaussian_rows, centre_part, stretch_part = gaussian.gradient(
        machine.real_weights,
        machine.means[first_hidden],
        tilted.reals,
        _from_layer(posterior, first_hidden),
        _from_layer(free, first_hidden),
    )
    if machine.discrete is None:
        weight_parts.insert(0, gaussian_rows)
    else:
        weight_parts[0] = namespace(template).concatenate([weight_parts[0], gaussian_rows])
    return [*weight_parts, *bias_parts, centre_part, stretch_part]


def moved(machine: Machine, steps: Sequence[Array]) -> Machine:
    """Give the machine after a step in its centred parameters."""
    depth = len(machine.weights)
    weight_steps = steps[:depth]
    weights = tuple(matrix + step for matrix, step in zip(machine.weights, weight_steps, strict=True))
    biases = []
    for layer, shift in enumerate(_mean_input_shifts(machine, weight_steps)):
        biases.append(machine.biases[layer] + to_numpy(steps[depth + layer] - shift))

    whitening = machine.whitening
    if whitening is not None:
        first_hidden = machine.first_hidden
        centre_step, stretch_step = steps[-2:]
        before = machine.real_weights
        after = weights[0][-len(before) :]
        hidden_means = machine.means[first_hidden]
        whitening, bias_gain = gaussian.moved(whitening, before, after, hidden_means, centre_step, stretch_step)
        biases[first_hidden] = biases[first_hidden] + bias_gain
    return replace(machine, weights=weights, biases=tuple(biases), whitening=whitening)


def with_broken_symmetry(machine: Machine, generator: np.random.Generator) -> Machine:
    """Give the Gaussian units their first weights if they have none, since gradients leave zero far too slowly."""
    if machine.whitening is None or machine.real_weights.any():
        return machine
    first_hidden = machine.first_hidden
    n_gaussian = len(machine.real_weights)
    gaussian_rows, hidden_biases, stretch = gaussian.first_steps(
        machine.whitening, machine.means[first_hidden], generator
    )
    weight_steps = [np.zeros_like(matrix) for matrix in machine.weights]
    weight_steps[0][-n_gaussian:] = gaussian_rows
    bias_steps = [np.zeros_like(bias) for bias in machine.biases]
    bias_steps[first_hidden] = hidden_biases
    return moved(machine, [*weight_steps, *bias_steps, np.zeros(n_gaussian), stretch])


def _from_layer(phase: Phase, layer: int) -> Phase:
    """Give a phase without the layers below this one."""
    return Phase(phase.states[layer:], phase.probabilities[layer:], phase.weights)


def _mean_input_shifts(machine: Machine, weight_steps: Sequence[Array]) -> list[Array]:
    """Give what these steps add to each layer's input when its neighbours are at their means."""
    discrete = machine.discrete
    couplings = tuple(weight_steps[1:])
    means = [like(weight_steps[0], mean) for mean in machine.means]
    if discrete is not None:
        couplings = (weight_steps[0][: discrete.rows], *couplings)
        means[0] = discrete.features(means[0][None])[0]
    shifts = [neighbour_input(couplings, layer, means) for layer in range(len(means))]
    if discrete is not None:
        shifts[0] = discrete.expanded(shifts[0][:, None])[:, 0]
    return shifts
