"""Checking the arguments that users give to estimators."""

from numbers import Integral

from debolt.runtime.errors import InputError


def is_auto(value: object) -> bool:
    """Tell whether a parameter is left for debolt to choose."""
    return isinstance(value, str) and value == "auto"


def is_diagonal(covariance: object) -> bool:
    """Tell which of its two values a `covariance` parameter has."""
    if covariance not in ("full", "diagonal"):
        raise InputError(f"covariance must be 'full' or 'diagonal', not {covariance!r}")
    return covariance == "diagonal"


def positive_integer(value: object, name: str) -> int:
    """Refuse a parameter that isn't a count of one or more."""
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return int(value)
