"""What some estimators and priors can do beyond their contracts, which curves and `denoise_model` make use of."""

from typing import Protocol, Self, runtime_checkable

from debolt.core.prior import Prior
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream


@runtime_checkable
class StartsWarm(Protocol):
    """An estimator whose fit can go on from the prior that it has."""

    warm_start: bool


@runtime_checkable
class GoesOnBriefly(Protocol):
    """A fitted estimator that needs only a short fit to follow a change of noise or distortion."""

    def for_brief_fit(self) -> Self:
        """Give a copy that takes fewer steps than its last fit did."""


@runtime_checkable
class TakesSteps(Protocol):
    """An estimator whose fit can be cut short."""

    n_steps: int | str


@runtime_checkable
class ChoosesCovariance(Protocol):
    """An estimator whose continuous columns have a "full" or a "diagonal" covariance."""

    covariance: str


@runtime_checkable
class HasHiddenUnits(StartsWarm, TakesSteps, ChoosesCovariance, Protocol):
    """An estimator that starts from a Gaussian in closed form, and then trains hidden layers of these sizes."""

    hidden: tuple[int, ...] | str


@runtime_checkable
class RunsGibbs(Protocol):
    """A fitted estimator that can run a Markov chain from given rows."""

    def gibbs_on_codes(self, codes: Array, sweeps: int, stream: Stream) -> Array:
        """Run block Gibbs sampling from flat rows in which categories are codes."""


@runtime_checkable
class Embeddable(Protocol):
    """A prior of continuous columns whose family is closed under linear maps."""

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Prior:
        """Give the prior of centre + y loading + z rest, where y is its own row and z is standard normal."""
