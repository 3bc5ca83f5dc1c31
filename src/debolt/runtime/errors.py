"""Errors whose message is meant for the user."""

from typing import Any


class DeboltError(Exception):
    """The command line prints these without a traceback."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())  # A name that it quotes may have line breaks.


class InputError(DeboltError, ValueError):
    """Data, an option or a file that can't be used."""


class WriteError(DeboltError, OSError):
    """A file that couldn't be written. Whatever had its name is as it was."""


class DivergenceError(DeboltError, RuntimeError):
    """Training blew up and lowering the learning rate didn't mend it, or a result overflowed."""


def finite(what: str, *arrays: Any) -> Any:
    """Gives the first array, once all are known to be finite. Every result passes through here."""
    if not all(array is None or (abs(array) < float("inf")).all() for array in arrays):
        raise DivergenceError(
            f"{what} overflowed, so there is no result. Look for values or noise levels that are many orders of "
            "magnitude away from the rest, or from those that the model learnt from."
        )
    return arrays[0]
