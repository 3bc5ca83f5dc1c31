"""The threads and the progress display that an estimator's parameters ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from debolt.runtime import parallel, progress


class Worker(Protocol):
    """Anything with these two of scikit-learn's usual parameters."""

    @property
    def n_jobs(self) -> int | None:
        """How many threads to use. None is every core."""

    @property
    def verbose(self) -> bool:
        """Whether to show progress."""


@contextmanager
def working(worker: Worker) -> Iterator[None]:
    """Run a block as the worker's parameters ask."""
    with parallel.threads(worker.n_jobs), progress.shown(bool(worker.verbose)):
        yield
