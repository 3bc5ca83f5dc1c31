"""How Numba kernels are compiled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

WIDTH = 64  # of the kernels' vectors
SIDE = 8  # A vector is also a patch of this side, line by line.


class kernel:
    """A serial kernel that releases the GIL, for `parallel` to spread over threads. Numba is loaded at its first use.

    Numba's own threading layers fight with BLAS, and break under fork and concurrent callers.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """By this, one kernel can call another."""
        return self._compiled._numba_type_

    @cached_property
    def _compiled(self) -> Any:
        from numba import njit

        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        try:
            return njit(cache=True, **options)(self._function)
        except RuntimeError:  # No cache folder is writable.
            return njit(**options)(self._function)
