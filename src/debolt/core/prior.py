"""What every prior P(y) offers under a tilt, and how it reports what it can only estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Moments, Tilt
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream


@dataclass(frozen=True)
class LogPartition:
    """Logarithms of sums, one a row.

    forward, reverse: from annealing either way. In expectation they lie below and above the truth.
    variance: the Monte Carlo variance of each `value`.
    tolerance: the error that is worth annealing for.
    """

    value: Array
    forward: Array
    reverse: Array
    variance: Array
    exact: bool = False
    tolerance: float = 0.0

    @classmethod
    def exactly(cls, value: Array | float) -> Self:
        values = np.atleast_1d(np.asarray(value, np.float64))
        return cls(values, values, values, np.zeros_like(values), exact=True)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        value, forward, reverse, variance = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("value", "forward", "reverse", "variance")
        )
        exact, tolerance = all(part.exact for part in parts), max(part.tolerance for part in parts)
        return cls(value, forward, reverse, variance, exact, tolerance)

    def __add__(self, shift: Array | float) -> "LogPartition":
        moved = self.value + shift, self.forward + shift, self.reverse + shift
        return LogPartition(*moved, np.broadcast_to(self.variance, moved[0].shape), self.exact, self.tolerance)

    @property
    def error(self) -> float:
        """Of the mean value: its standard error, or half the gap between the directions if that is more."""
        if self.exact:
            return 0.0
        gap = abs(float(np.mean(self.reverse - self.forward)))
        return max(gap / 2, float(np.sqrt(self.variance.sum())) / len(self.value))

    @property
    def converged(self) -> bool:
        return self.error <= 4 * self.tolerance


class Prior(Protocol):
    """`effort` scales the work that an estimate may take; 1 is right for a figure that is reported."""

    name: ClassVar[str]

    @property
    def kinds(self) -> ColumnKinds:
        """Of each column."""

    @property
    def log_partition_offset(self) -> float:
        """What log Z gains in natural parameters. It is left out of both partitions, where it would only cancel."""

    def batch_size(self, tilt: Tilt) -> int:
        """How many rows like those of `tilt` to pass at once."""

    def posterior(self, tilt: Tilt, stream: Stream, spread: bool = False) -> Moments:
        """Return each row's moments, which depend on its own tilt and the stream's seed, and on no other row."""

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """(count, rows, columns)."""

    def sample(self, count: int, stream: Stream) -> Array: ...

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """log Z′(x) + log Z, for each row."""

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition: ...

    def describe(self) -> dict[str, Any]:
        """Its shape, for people to read."""

    def to_arrays(self) -> dict[str, Array]: ...

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        """Raises ValueError if they don't fit together."""


@dataclass(frozen=True)
class Wrapper:
    """A prior around another, which answers whatever this one doesn't."""

    prior: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.prior, name)
