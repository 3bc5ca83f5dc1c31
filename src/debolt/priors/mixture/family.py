"""What a mixture asks of a family, which holds every component's distribution for the columns of one kind.

Log-likelihoods and responsibilities are always arrays of shape (components, rows).
"""

from typing import ClassVar, Protocol, Self

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array


class Posteriors(Protocol):
    """Each component's posterior for each row of a tilt."""

    @property
    def log_likelihoods(self) -> Array:
        """The logarithm of each component's mean weight under each row's tilt."""

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        """Give each row's moments, when its posteriors are mixed in these proportions."""


class LearnablePosteriors(Posteriors, Protocol):
    """Posteriors that serve an E-step."""

    def statistics(self, responsibilities: Array) -> list[Array]:
        """Give the expected sufficient statistics, summed over the rows. The family's `improved` takes them."""


class Family(Protocol):
    """What inference needs. Of a tilt, a family reads only the factor of its own kind."""

    kind: ClassVar[Kind]

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows like these to pass to `given` at once."""

    def given(self, tilt: Tilt) -> Posteriors:
        """Condition every component on each row's tilt."""

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw a row from each of these components, under the same row of the tilt if there is one."""


class LearnableFamily(Family, Protocol):
    """What EM, and the growth of a mixture, need as well."""

    def given(self, tilt: Tilt) -> LearnablePosteriors:
        """Condition every component on each row's tilt."""

    def improved(self, counts: Array, statistics: list[Array]) -> Self:
        """Take an M-step. `counts` are each component's expected rows."""

    def beyond(self, earlier: Self, momentum: float) -> Self:
        """Extrapolate from `earlier` through this family, by `momentum` times the step between them."""

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """Append a twin for each of these components, and move the two slightly apart."""

    def take(self, components: Array) -> Self:
        """Keep only these components."""

    def split_priorities(self, weights: Array) -> Array:
        """Rate how much each component, with these mixing weights, stands to gain from a split."""
