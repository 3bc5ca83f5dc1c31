"""How Numba kernels are compiled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

Compiled = Any  # Numba's dispatchers and types, and what kernels give back. Numba checks these, and mypy can't.

WIDTH = 64  # of the kernels' vectors
SIDE = 8  # A vector is also a patch of this side, line by line.

# No kernel is passed as a C function pointer, and the wrapper for that is slow to compile.
_OPTIONS: dict[str, Compiled] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class kernel:
    """A serial kernel that releases the GIL, for `parallel` to spread over threads. Numba is loaded at its first use.

    Numba's own threading layers fight with BLAS, and break under fork and concurrent callers.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __call__(self, *arguments: object) -> Compiled:
        """Run the kernel, after compiling it if these types of argument are new."""
        return self._compiled(*arguments)

    @property
    def _numba_type_(self) -> Compiled:
        """Its type in Numba, by which one kernel can call another."""
        return self._callee._numba_type_

    @cached_property
    def _compiled(self) -> Compiled:
        from numba import njit

        try:
            return njit(cache=True, **_OPTIONS)(self._function)
        except RuntimeError:  # No cache folder is writable.
            return njit(**_OPTIONS)(self._function)

    @cached_property
    def _callee(self) -> Compiled:
        """The kernel as others call it. It is cached as part of them, and needs no code to unpack Python objects."""
        from numba import njit

        options: dict[str, Compiled] = _OPTIONS | {"no_cpython_wrapper": True}
        return njit(**options)(self._function)
