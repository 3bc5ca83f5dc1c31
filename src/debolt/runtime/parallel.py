"""One thread pool for kernels and matrix products.

BLAS is held to one thread while debolt works, and products are cut into blocks that depend on their
shape alone. That is why one seed gives one result whatever the number of threads.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import TypeVar, cast

import numpy as np
import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that the controller finds it
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import ThreadpoolController

from debolt.runtime.arrays import Array, Tensor, blocks, like, namespace

Item = TypeVar("Item")
Result = TypeVar("Result")

# More blocks of a product keep more threads busy, and fewer let BLAS work more efficiently on each.
_PRODUCT_WORTH_A_THREAD = 20_000_000  # multiplications. A smaller product isn't cut.
_MAX_HALVED_SIDE = 1024  # A product whose longer side is at most this is only cut in two.
_MAX_BLOCKS = 16
_MIN_BLOCK_SIDE = 128

_threads: ContextVar[int] = ContextVar("threads", default=1)


class _BlasLimit:
    """Holds BLAS to one thread. That is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._controller = ThreadpoolController()
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._restore.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._restore.close()


_blas_limit = _BlasLimit()


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Work on `n_jobs` threads. None is every core, and negative numbers count back as in joblib."""
    token = _threads.set(_resolved(n_jobs))
    try:
        with _blas_limit:
            yield
    finally:
        _threads.reset(token)


def _resolved(n_jobs: int | None) -> int:
    if not n_jobs:
        return cpu_count()
    if n_jobs < 0:
        return max(1, cpu_count() + 1 + n_jobs)
    return n_jobs


def thread_count() -> int:
    """Give the number of threads that the enclosing `threads` block asked for, or 1 outside any."""
    return _threads.get()


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Give a shared pool. It is keyed by process too, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="debolt")


def run(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to each item on the current threads, and give the results in order. Nested calls are serial."""
    count = min(thread_count(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    results: list[Result | None] = [None] * len(items)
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
    futures = [pool.submit(copy_context().run, work) for _ in range(count - 1)]
    copy_context().run(work)
    for future in futures:
        future.result()
    return cast(list[Result], results)


def spread(function: Callable[..., Result], jobs: Iterable[tuple[object, ...]]) -> Iterator[Result]:
    """Yield `function(*job)` for each job in order, worked here or wherever `joblib.parallel_config` sends work."""
    # Bound into the task, since joblib would scatter plain arguments, and those die with the worker that has them.
    tasks = (delayed(partial(_on_worker, function, *job))() for job in jobs)
    return Parallel(return_as="generator")(tasks)


def _on_worker(function: Callable[..., Result], *job: object) -> Result:
    with threads(thread_count()):
        return function(*job)


def matmul(left: Array, right: Array) -> Array:
    """Multiply two matrices, in blocks on the current threads. PyTorch's tensors are left to PyTorch."""
    if namespace(left) is not np:
        return _tensor_product(left, right)
    n_rows = len(left)
    n_columns = right.shape[1]
    if n_rows * right.size < _PRODUCT_WORTH_A_THREAD:
        return left @ right
    product = np.empty((n_rows, n_columns), np.result_type(left, right))
    if n_rows >= n_columns:
        run(lambda rows: np.matmul(left[rows], right, out=product[rows]), _product_blocks(n_rows))
    else:
        run(lambda columns: np.matmul(left, right[:, columns], out=product[:, columns]), _product_blocks(n_columns))
    return product


def _product_blocks(side: int) -> list[slice]:
    """Cut the longer side of a product into blocks."""
    if side <= _MAX_HALVED_SIDE:
        return blocks(side, math.ceil(side / 2))
    return blocks(side, max(_MIN_BLOCK_SIDE, math.ceil(side / _MAX_BLOCKS)))


def _tensor_product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply tensors in the wider of their dtypes, since PyTorch doesn't promote them itself."""
    if namespace(left).promote_types(left.dtype, right.dtype) == left.dtype:
        return left @ like(left, right)
    return like(right, left) @ right
