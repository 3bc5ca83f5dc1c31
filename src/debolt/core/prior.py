"""The contract of a prior: a distribution P(y) of clean rows that can be sampled, with and without a tilt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.core import storage
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RowStream, Stream

_DRAWS_A_ROW = 200  # Averaging this many adds 0.5% to the squared error of a posterior mean.
_ROWS_A_BATCH = 4096  # Enough to hide Python's overhead, and few enough to stay in the cache.


@dataclass(frozen=True)
class LogPartition:
    """Logarithms of normalising sums, one for each row, which may be Monte Carlo estimates.

    Attributes
    ----------
    value : array of shape (rows,)
    forward, reverse : arrays of shape (rows,)
        From annealed importance sampling (AIS) either way. In expectation they lie below and above the truth.
    variance : array of shape (rows,)
        The Monte Carlo variance of `value`.
    exact : bool
    tolerance : float
        The error that is worth annealing for.
    is_bound : bool
        Whether the values estimate a lower bound, and not the sums themselves.
    """

    value: Array
    forward: Array
    reverse: Array
    variance: Array
    exact: bool = False
    tolerance: float = 0.0
    is_bound: bool = False

    @classmethod
    def exactly(cls, value: Array | float) -> Self:
        """Wrap values that have no error."""
        values = np.atleast_1d(np.asarray(value, np.float64))
        return cls(values, values, values, np.zeros_like(values), exact=True)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put several batches' one after another."""
        return cls(
            value=np.concatenate([part.value for part in parts]),
            forward=np.concatenate([part.forward for part in parts]),
            reverse=np.concatenate([part.reverse for part in parts]),
            variance=np.concatenate([part.variance for part in parts]),
            exact=all(part.exact for part in parts),
            tolerance=max(part.tolerance for part in parts),
            is_bound=any(part.is_bound for part in parts),
        )

    def __add__(self, shift: Array | float) -> Self:
        value = self.value + shift
        variance = np.broadcast_to(self.variance, value.shape)
        return replace(self, value=value, forward=self.forward + shift, reverse=self.reverse + shift, variance=variance)

    @property
    def error(self) -> float:
        """The standard error of the mean value, or half the gap between the directions if that is more."""
        if self.exact:
            return 0.0
        gap = abs(float(np.mean(self.reverse - self.forward)))
        return max(gap / 2, float(np.sqrt(self.variance.sum())) / len(self.value))

    @property
    def converged(self) -> bool:
        """Whether the error came near the tolerance. It is itself estimated, so a few times that is allowed."""
        return self.error <= 4 * self.tolerance


class Prior(ABC):
    """A distribution of clean rows, in which a discrete cell is its category's code.

    A subclass is a frozen dataclass, whose fields are what a model file stores: see `debolt.core.storage`. It has the
    field `kinds`, and defines `sample` and `sample_posterior`. The rest is optional.
    """

    kinds: ColumnKinds

    @abstractmethod
    def sample(self, count: int, stream: Stream) -> Array:
        """Draw (count, columns) from P(y)."""

    @abstractmethod
    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw (count, rows, columns) from P(y) times each row's tilt."""

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each row's posterior moments. They depend on its own tilt and the stream's seed, and on no other row.

        By default they are averages of draws.
        """
        keys = RowStream.of(stream, tilt.contents()).keys(len(tilt))
        moments = []
        for row, key in enumerate(keys.tolist()):
            draws = self.sample_posterior(tilt.take(slice(row, row + 1)), Stream(key), _DRAWS_A_ROW)
            expected_shape = (_DRAWS_A_ROW, 1, len(self.kinds))
            if draws.shape != expected_shape:
                raise ValueError(
                    f"{type(self).__name__}.sample_posterior gave shape {draws.shape}, not {expected_shape}"
                )
            moments.append(Moments.of_draws(draws, self.kinds))
        return Moments.joined(moments)

    @property
    def has_exact_posterior(self) -> bool:
        """Whether `posterior` is free of sampling error."""
        return False

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give each row's log Σ P(y) tilt(y), plus `log_partition`, as `LogPartition.exactly(values)` or an estimate.

        A tilt is its factors times exp(`tilt.log_constant`), so add that. An `effort` of 1 suits a reported figure.
        """
        raise InputError("this prior has no likelihood, so it can't score rows")

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give log Z, where P(y) is known only up to that constant."""
        return LogPartition.exactly(0.0)

    @property
    def log_partition_offset(self) -> float:
        """What log Z gains in natural parameters. It is left out of both partitions, where it would only cancel."""
        return 0.0

    def batch_size(self, tilt: Tilt) -> int:
        """Say how many rows like these to pass at once."""
        return _ROWS_A_BATCH

    def describe(self) -> dict[str, object]:
        """Give facts about its size, such as its number of components, for people to read."""
        return {}

    def to_arrays(self) -> dict[str, Array]:
        """Give its fields as named arrays, for a model file."""
        return storage.to_arrays(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        """Read what `to_arrays` gave. It raises ValueError or KeyError if they don't make a prior."""
        return storage.from_arrays(cls, arrays, kinds)
