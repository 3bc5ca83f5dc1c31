"""Sending joblib's work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from debolt.runtime.errors import InputError

_SECONDS_TO_ANSWER = 10  # A scheduler that is running answers at once, and a typing error should fail soon.


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send the work of a block to the scheduler at this address, if one is given."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In debolt\'s folder, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_SECONDS_TO_ANSWER)
    except (OSError, ValueError):
        raise InputError(
            f"no Dask scheduler answered at {address}. Start one with `dask scheduler`, and give its address."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=3 * _SECONDS_TO_ANSWER)
        except TimeoutError:
            raise InputError(
                f"the scheduler at {address} has no workers. Start some with `dask worker {address}`."
            ) from None
        with parallel_config(backend="dask"):
            yield
