"""Errors whose message is meant for the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `debolt --help` imports this module, and shouldn't wait for NumPy.
    from debolt.runtime.arrays import Tensor


class DeboltError(Exception):
    """The base of debolt's errors. The command line prints them on one line, without a traceback."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())  # A name that it quotes may have line breaks.


class InputError(DeboltError, ValueError):
    """Data, an option or a file that can't be used."""


class WriteError(DeboltError, OSError):
    """A file that couldn't be written. Whatever had its name is as it was."""


class DivergenceError(DeboltError, RuntimeError):
    """Training blew up and lowering the learning rate didn't mend it, or a result overflowed."""


def finite(what: str, *arrays: "Tensor | None") -> "Tensor":
    """Give the first array, or raise DivergenceError about `what` unless all are finite. Any that is None is skipped.

    Every result passes through here.
    """
    for array in arrays:
        # NaN fails this comparison too, and NumPy and PyTorch spell it alike.
        if array is not None and not (abs(array) < float("inf")).all():
            raise DivergenceError(
                f"{what} overflowed, so there is no result. Look for values or noise levels that are many orders of "
                "magnitude away from the rest, or from those that the model learnt from."
            )
    return arrays[0]
