"""Checking and describing channels' parameters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from debolt.core.channel import Channel
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

# A number, an array, a data frame or text. As in scikit-learn, it is stored as the user gave it, and checked later.
Parameter = Any

FALSE_ALARMS = 0.002  # for each test of a noise against the data, so that all together stay under 1%


def as_numbers(value: ArrayLike, name: str) -> Array:
    """Convert a parameter to floats. `name` is for the message if that fails."""
    if isinstance(value, str):
        raise InputError(f"{name} must be a number here. {value!r} takes a Denoiser, which works it out from the data.")
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}") from None


def per_column(value: ArrayLike, n_columns: int, name: str) -> Array:
    """Convert one finite number, or one for each column, to an array of shape (columns,)."""
    array = as_numbers(value, name)
    if array.size not in (1, n_columns):
        raise InputError(f"{name} has {array.size} values, but the data has {n_columns} columns")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    return np.broadcast_to(array.reshape(-1), n_columns)


def checked_beta(beta: ArrayLike) -> float:
    """Refuse a slope that isn't one positive number."""
    value = as_numbers(beta, "beta")
    if value.ndim or not 1e-200 < value < 1e200:
        raise InputError(f"beta must be a positive number, not {beta!s}")
    return float(value)


def span(value: ArrayLike) -> str:
    """Describe a parameter by its value, or by the range of its values."""
    low = np.nanmin(value)
    high = np.nanmax(value)
    if low == high:
        return f"{low:.4g}"
    return f"{low:.4g} to {high:.4g}"


def given_parameters(channel: Channel) -> dict[str, Parameter]:
    """Give the parameters of a channel's constructor that aren't None."""
    parameters = channel.get_params(deep=False)
    return {name: value for name, value in parameters.items() if value is not None}


def describe_parameters(channel: Channel) -> str:
    """Describe a channel by its class and its parameters, as in "Laplace, scale 2"."""
    phrases = [type(channel).__name__]
    for name, value in given_parameters(channel).items():
        if np.asarray(value).dtype.kind in "iuf":
            phrases.append(f"{name} {span(value)}")
    return ", ".join(phrases)
