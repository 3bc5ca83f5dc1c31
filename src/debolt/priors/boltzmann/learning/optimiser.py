"""The Adam optimiser and the penalties. Each formula is written once, for a compiled loop or for a device's tensors."""

import numpy as np

from debolt.runtime.arrays import Array, like
from debolt.runtime.compilation import kernel

MOMENTUM = 0.5  # Adam's β₁. More would smooth the gradient, and add to the lag of chains that trail the weights.
SMOOTHING = 0.99  # Adam's β₂: the gradient's scale is that of about the last hundred steps.
EPSILON = 1e-3  # A gradient smaller than this, such as a rare unit's, isn't scaled up to a full step.

_HALF = np.float32(0.5)  # A Python float would turn the compiled loop's arithmetic into float64.
_TINY = 1e-15  # It keeps idle entries out of the denormal range, where arithmetic is slow.
_STRIDE = 37  # Every 37th entry is enough for a mean. It is prime, so that it seldom follows one column.


def new_moments(gradient: Array) -> Array:
    """Give zero first and second moments for a part of the gradient: (2, its size), on its device."""
    size = len(gradient.reshape(-1))
    return like(gradient, np.zeros((2, size), np.float32))


def add_penalties(gradient: Array, weights: Array, row_decays: Array, l1_penalty: Array) -> None:
    """Add the gradients of weight decay, at a rate for each row, and of the L1 penalty, in place."""
    row_decays = like(weights, row_decays)
    l1_penalty = like(weights, l1_penalty)
    if isinstance(gradient, np.ndarray):
        _penalise_in_one_pass(gradient, weights, row_decays, l1_penalty[()])
    else:
        gradient -= _penalty(weights, weights.sign(), row_decays[:, None], l1_penalty)


def turn_into_step(gradient: Array, moments: Array, rate: float, updates: int) -> None:
    """Update the moments, and overwrite the gradient with its step, in float32. `updates` counts this one."""
    flat = gradient.reshape(-1)
    corrected_rate = rate / (1 - MOMENTUM**updates)
    second_correction = 1 / (1 - SMOOTHING**updates)
    settings = (corrected_rate, second_correction, 1 - MOMENTUM, 1 - SMOOTHING, EPSILON, _TINY)
    if isinstance(flat, np.ndarray):
        _adam_in_one_pass(flat, moments[0], moments[1], tuple(np.array(settings, np.float32)))
    else:
        flat[:], moments[0], moments[1] = _adam(flat, moments[0], moments[1], settings)


def typical_divisor(moments: Array, updates: int) -> float:
    """Give about what Adam divides an entry of the gradient by."""
    mean_square = float(moments[1, ::_STRIDE].mean()) / (1 - SMOOTHING**updates)
    return mean_square**0.5 + EPSILON


def _penalty(weight: Array, sign: Array, decay: Array, l1_penalty: Array) -> Array:
    return decay * weight + l1_penalty * sign


_penalty_of_numbers = kernel(_penalty)


@kernel
def _penalise_in_one_pass(gradient: Array, weights: Array, row_decays: Array, l1_penalty: np.float32) -> None:
    for row in range(len(weights)):
        decay = row_decays[row]
        for column in range(weights.shape[1]):
            weight = weights[row, column]
            sign = np.float32(weight > 0) - np.float32(weight < 0)
            gradient[row, column] -= _penalty_of_numbers(weight, sign, decay, l1_penalty)


def _adam(gradient: Array, first: Array, second: Array, settings: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """Give the step, and the new first and second moments."""
    rate, second_correction, first_rate, second_rate, epsilon, tiny = settings
    first = first + (gradient + tiny - first) * first_rate
    second = second + (gradient * gradient + tiny - second) * second_rate
    step = first * rate / ((second * second_correction) ** _HALF + epsilon)
    return step, first, second


_adam_of_numbers = kernel(_adam)


@kernel
def _adam_in_one_pass(values: Array, first: Array, second: Array, settings: tuple[float, ...]) -> None:
    for i in range(len(values)):
        values[i], first[i], second[i] = _adam_of_numbers(values[i], first[i], second[i], settings)
