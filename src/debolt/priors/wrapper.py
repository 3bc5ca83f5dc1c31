"""The base of priors that change one thing about another."""

from dataclasses import dataclass
from functools import cached_property

from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream


@dataclass(frozen=True)
class Wrapper(Prior):
    """A prior that passes every question on to the `prior` inside it. A subclass overrides what it changes."""

    prior: Prior

    @cached_property
    def kinds(self) -> ColumnKinds:  # type: ignore[override]
        """The inner prior's."""
        return self.prior.kinds

    def sample(self, count: int, stream: Stream) -> Array:
        """Ask the inner prior."""
        return self.prior.sample(count, stream)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Ask the inner prior."""
        return self.prior.sample_posterior(tilt, stream, count)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Ask the inner prior."""
        return self.prior.posterior(tilt, stream, with_variance)

    @property
    def has_exact_posterior(self) -> bool:
        """Whether the inner prior has."""
        return self.prior.has_exact_posterior

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Ask the inner prior."""
        return self.prior.log_tilted_partition(tilt, stream, effort)

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Ask the inner prior."""
        return self.prior.log_partition(stream, effort)

    @property
    def log_partition_offset(self) -> float:
        """The inner prior's."""
        return self.prior.log_partition_offset

    def batch_size(self, tilt: Tilt) -> int:
        """Ask the inner prior."""
        return self.prior.batch_size(tilt)

    def describe(self) -> dict[str, object]:
        """Ask the inner prior."""
        return self.prior.describe()
