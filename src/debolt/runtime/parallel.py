"""One thread pool for kernels and matrix products.

BLAS is held to one thread while debolt works, and products are cut into blocks that depend on their
shape alone. That is why one seed gives one result whatever the number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that the controller finds it
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import ThreadpoolController

from debolt.runtime.arrays import Array, blocks, like, namespace

Item = TypeVar("Item")
Result = TypeVar("Result")

_PRODUCT_WORTH_A_THREAD = 20_000_000  # multiplications
_threads: ContextVar[int] = ContextVar("threads", default=1)


class _BlasLimit:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._controller = ThreadpoolController()
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.restore_original_limits()


_blas_limit = _BlasLimit()


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Work on `n_jobs` threads. None is every core, and negative numbers count back as in joblib."""
    count = n_jobs or -1
    token = _threads.set(count if count > 0 else max(1, cpu_count() + 1 + count))
    try:
        with _blas_limit:
            yield
    finally:
        _threads.reset(token)


def thread_count() -> int:
    return _threads.get()


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="debolt")


def run(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on the current threads. Nested calls run serially."""
    count = min(thread_count(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        _threads.set(1)
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            waiting.clear()  # An error or Ctrl-C stops the other threads too.

    pool = _pool(thread_count() - 1, os.getpid())
    helpers = [pool.submit(copy_context().run, work) for _ in range(count - 1)]
    copy_context().run(work)
    for helper in helpers:
        helper.result()
    return results


def spread(function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """`function(*job)` for each job in order: here, or wherever `joblib.parallel_config` sends work."""
    # Bound into the task, since joblib would scatter plain arguments, and those die with the worker that has them.
    return Parallel(return_as="generator")(delayed(partial(_on_worker, function, *job))() for job in jobs)


def _on_worker(function: Callable[..., Result], *job: Any) -> Result:
    with threads(thread_count()):
        return function(*job)


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` for matrices, in blocks on the current threads."""
    if (xp := namespace(left)) is not np:
        wider = left if xp.promote_types(left.dtype, right.dtype) == left.dtype else right
        return like(wider, left) @ like(wider, right)
    rows, columns = len(left), right.shape[1]
    if rows * right.size < _PRODUCT_WORTH_A_THREAD:
        return left @ right
    product = np.empty((rows, columns), np.result_type(left, right))
    longer = max(rows, columns)
    parts = blocks(longer, max(128, -(-longer // 16)) if longer > 1024 else -(-longer // 2))
    if rows >= columns:
        run(lambda part: np.matmul(left[part], right, out=product[part]), parts)
    else:
        run(lambda part: np.matmul(left, right[:, part], out=product[:, part]), parts)
    return product
