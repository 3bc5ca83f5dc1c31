"""How Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial kernel that releases the GIL, for `parallel` to spread over threads.

    Numba's own threading layers fight with BLAS, and break under fork and concurrent callers.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        return njit(**options)(function)
