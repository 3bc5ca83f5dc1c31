"""Adam. The formula is written once, for numbers or for a back end's arrays."""

from typing import Any

import numpy as np

from debolt.runtime.arrays import Array, like
from debolt.runtime.compilation import kernel

MOMENTUM, SMOOTHING, EPSILON = 0.5, 0.99, 1e-3

_HALF = np.float32(0.5)
_TINY = 1e-15  # Keeps idle entries out of the denormal range, where arithmetic is slow.


def new_moments(gradient: Any) -> Any:
    return like(gradient, np.zeros((2, len(gradient.reshape(-1))), np.float32))


def turn_into_step(gradient: Any, moments: Any, rate: float, updates: int) -> None:
    """In place, in float32. `updates` counts this one."""
    flat = gradient.reshape(-1)
    settings = rate / (1 - MOMENTUM**updates), 1 / (1 - SMOOTHING**updates), 1 - MOMENTUM, 1 - SMOOTHING, EPSILON, _TINY
    if isinstance(flat, np.ndarray):
        _in_one_pass(flat, moments[0], moments[1], tuple(np.array(settings, np.float32)))
    else:
        flat[:], moments[0], moments[1] = _adam(flat, moments[0], moments[1], settings)


def divisor(moments: Any, updates: int) -> float:
    """About what a gradient is divided by."""
    return (float(moments[1, ::37].mean()) / (1 - SMOOTHING**updates)) ** 0.5 + EPSILON


def _adam(slope: Any, first: Any, second: Any, settings: tuple) -> tuple[Any, Any, Any]:
    rate, unbias, first_rate, second_rate, epsilon, tiny = settings
    first = first + (slope + tiny - first) * first_rate
    second = second + (slope * slope + tiny - second) * second_rate
    return first * rate / ((second * unbias) ** _HALF + epsilon), first, second


_adam_of_numbers = kernel(_adam)


@kernel
def _in_one_pass(step: Array, first: Array, second: Array, settings: tuple) -> None:
    for at in range(len(step)):
        step[at], first[at], second[at] = _adam_of_numbers(step[at], first[at], second[at], settings)
