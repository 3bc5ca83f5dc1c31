"""The machine and the training that a user has asked for."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


@dataclass(frozen=True)
class Design:
    """An estimator's parameters, once they have been checked.

    Attributes
    ----------
    hidden : tuple of int, or None
        The hidden layers' sizes. None is one layer, sized by the data.
    full_covariance : bool
        Whether Gaussian visible units have one.
    tempering : bool
    device : str or None
    settings : dict
        The fields of the `Recipe` that aren't left to its defaults.
    ordered : array of bool, or None
        Which columns' categories are levels in order.
    """

    hidden: tuple[int, ...] | None = None
    full_covariance: bool = True
    tempering: bool = True
    device: str | None = None
    settings: dict[str, float] = field(default_factory=dict)
    ordered: Array | None = None


def checked_layer_sizes(hidden: ArrayLike) -> tuple[int, ...] | None:
    """Check the `hidden` parameter, and give None for "auto"."""
    if is_auto(hidden):
        return None
    sizes = np.atleast_1d(hidden).tolist()
    if not sizes:
        raise InputError("hidden must name at least one layer")
    return tuple(positive_integer(size, "a hidden layer's size") for size in sizes)


def checked_settings(
    steps: object, batch_size: object, sweeps: object, learning_rate: object, weight_decay: object
) -> dict[str, float]:
    """Check these parameters, and give those that aren't "auto" by their names in a `Recipe`."""
    settings: dict[str, float] = {}
    for name, count in {"steps": steps, "batch_size": batch_size, "sweeps": sweeps}.items():
        if not is_auto(count):
            settings[name] = positive_integer(count, name)
    if not is_auto(learning_rate):
        settings["learning_rate"] = _checked_number(learning_rate, "learning_rate", allow_zero=False)
    if not is_auto(weight_decay):
        settings["weight_decay"] = _checked_number(weight_decay, "weight_decay", allow_zero=True)
    return settings


def _checked_number(value: object, name: str, allow_zero: bool) -> float:
    if isinstance(value, Real):
        number = float(value)
        if 0 < number < np.inf or (allow_zero and number == 0):
            return number
    raise InputError(f"{name} must be a positive number or 'auto', not {value!r}")
