"""Undoing a noise in expectation, which is all that `estimate` needs. A channel may define any of these methods."""

from typing import Protocol, runtime_checkable

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


@runtime_checkable
class HasUnbiasedValues(Protocol):
    """A noise on numbers that can be inverted."""

    def unbiased(self, observed: Array) -> Array:
        """Give for each cell a value whose expectation is the clean one."""


@runtime_checkable
class HasUnbiasedVariances(Protocol):
    """Such a noise, whose tilt's variances aren't the right weights for a mean."""

    def unbiased_variance(self, observed: Array) -> Array:
        """Give the variance of each unbiased value, as far as it differs by cell."""


@runtime_checkable
class HasUnbiasedIndicators(Protocol):
    """A noise on categories that can be inverted."""

    def indicators(self, kinds: ColumnKinds) -> Array:
        """Give [column, observed code, code]: values whose expectation is 1 at the clean code, and 0 at the others.

        If they differ by row, the rows come second.
        """


def unbiased_values(channel: Channel, observed: Array) -> tuple[Array, Array]:
    """Give an unbiased value for each continuous cell, and its variance."""
    if not isinstance(channel, HasUnbiasedValues):
        raise _not_invertible(channel)
    values = channel.unbiased(observed)
    if isinstance(channel, HasUnbiasedVariances):
        return values, channel.unbiased_variance(observed)
    tilt = channel.tilt(observed, ColumnKinds.all_continuous(observed.shape[1]))
    return values, tilt.continuous.cell_variance


def unbiased_indicators(channel: Channel, kinds: ColumnKinds) -> Array:
    """Give a channel's `indicators`, if it has them."""
    if not isinstance(channel, HasUnbiasedIndicators):
        raise _not_invertible(channel)
    return channel.indicators(kinds)


def _not_invertible(channel: Channel) -> InputError:
    return InputError(f"{type(channel).__name__} can't be inverted: give a noise, such as Flip(0.1) or Gaussian(25)")
