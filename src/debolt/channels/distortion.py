"""What a distortion adds to a channel: its cost, and the reference points of its rate-distortion curve."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

from sklearn.base import clone

from debolt.channels.parameters import checked_beta
from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.runtime.arrays import Array


class Distortion(Channel):
    """A cost φ(x, y) of coding x as y, at slope `beta` in nats a unit. Its tilt is exp(−β φ)."""

    is_distortion = True
    beta: float
    reference_name: ClassVar[str]

    def with_beta(self, beta: float) -> Self:
        """Give the same distortion at another slope."""
        return clone(self).set_params(beta=checked_beta(beta))

    @abstractmethod
    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        """Give each row's expected φ(x, y). With no variance or probabilities, y is the posterior's mean."""

    @abstractmethod
    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        """Give φ(x, y) as (rows, words), but for a term that depends on x alone."""

    @abstractmethod
    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        """Give a function from β to (D, R in bits), for the simplest source that is like these rows."""

    @abstractmethod
    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        """Give the least distortion of coding every row as one fixed row, which is the limit as β → 0."""

    @abstractmethod
    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        """Give the β at which one cell has this distortion, where that is below its largest."""

    @abstractmethod
    def as_noise(self, kinds: ColumnKinds) -> Channel:
        """Give the noise that this slope stands for."""
