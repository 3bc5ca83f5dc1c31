"""A noise for each column, in rows of several kinds."""

import re
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from debolt.channels.exact import Exact
from debolt.core.channel import Channel, Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names


class ByColumn(Channel):
    """Several channels side by side. Columns that none is for are exact.

    Parameters
    ----------
    channels : dict
        Each channel, by a tuple of its columns' positions. In a model's `noise_` they are any names instead.
    """

    kinds = tuple(Kind)

    def __init__(self, channels: dict[tuple, Channel]) -> None:
        self.channels = channels

    @property
    def is_approximated(self) -> bool:
        """Whether any of its channels is."""
        return any(channel.is_approximated for channel in self.channels.values())

    @property
    def is_noise(self) -> bool:
        """Whether any of its channels is."""
        return any(channel.is_noise for channel in self.channels.values())

    @property
    def ndim(self) -> int:
        """At least 1, since it differs by column."""
        return max([1, *(channel.ndim for channel in self.channels.values())])

    @property
    def reusable(self) -> Self:
        """What a model remembers of each of its channels, without the exact ones."""
        channels = {columns: channel.reusable for columns, channel in self.channels.items()}
        return type(self)({columns: channel for columns, channel in channels.items() if not isinstance(channel, Exact)})

    def groups(self, n_columns: int) -> dict[tuple[int, ...], Channel]:
        """Give `channels`."""
        return self.channels

    def of_rows(self, rows: Index) -> Self:
        """Give the channel of these rows of its data."""
        return type(self)({columns: channel.of_rows(rows) for columns, channel in self.channels.items()})

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        """Give the channel of these columns of its data, in this order."""
        new_positions = {column: position for position, column in enumerate(columns.tolist())}
        channels = {}
        for group, channel in self.channels.items():
            kept = [member for member, column in enumerate(group) if column in new_positions]
            if kept:
                new_group = tuple(new_positions[group[member]] for member in kept)
                channels[new_group] = channel.of_columns(np.array(kept), len(group))
        return type(self)(channels)

    def parts(self, kinds: ColumnKinds) -> Iterator[tuple[Array, Channel]]:
        """Yield runs of columns that have one kind and one channel, each with that channel."""
        is_exact = np.ones(len(kinds), bool)
        for group, channel in self.channels.items():
            columns = np.array(group)
            is_exact[columns] = False
            for members in kinds[columns].groups.values():
                if isinstance(members, slice):
                    yield columns, channel
                else:
                    yield columns[members], channel.of_columns(members, len(columns))
        exact_columns = np.flatnonzero(is_exact)
        for members in kinds[exact_columns].groups.values():
            yield exact_columns[members], Exact()

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Check each channel against its columns."""
        for columns, channel in self.parts(kinds):
            (kind,) = kinds[columns].present
            if kind not in channel.kinds:
                raise InputError(f"{type(channel).__name__} doesn't suit column {columns[0] + 1}, which is {kind}")
            try:
                channel.check(observed[:, columns], kinds[columns])
            except InputError as error:
                raise InputError(_renumbered(str(error), columns)) from None

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        """Check each channel against its columns."""
        for columns, channel in self.parts(kinds):
            channel.check_for_fitting(observed[:, columns], kinds[columns])

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Multiply its channels' tilts."""
        parts = []
        for columns, channel in self.parts(kinds):
            parts.append((columns, channel.tilt(observed[:, columns], kinds[columns])))
        return Tilt.product(parts)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Draw each column through its own channel."""
        observed = np.empty(clean.shape)
        for columns, channel in self.parts(kinds):
            observed[:, columns] = channel.draw(clean[:, columns], kinds[columns], generator)
        return observed

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Put its channels' losses side by side."""
        whole = np.empty((3, *observed.shape))
        for columns, channel in self.parts(kinds):
            losses = channel.losses(observed[:, columns], kinds[columns], posterior.of_columns(columns, kinds))
            whole[:, :, columns] = losses.after, losses.before, losses.std
        return Losses(*whole)

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Give the first reason that any of its channels finds."""
        for columns, channel in self.parts(kinds):
            moments = None if posterior is None else posterior.of_columns(columns, kinds)
            reason = channel.contradiction(observed[:, columns], kinds[columns], moments)
            if reason:
                return _renumbered(reason, columns)
        return None

    def describe(self) -> str:
        """Describe each noise, after its columns."""
        noises = {columns: channel for columns, channel in self.channels.items() if channel.is_noise}
        if not noises:
            return "none"
        return "; ".join(f"{join_names(columns)}: {noise.describe()}" for columns, noise in noises.items())


def side_by_side(channels: Mapping[tuple[int, ...], Channel], n_columns: int) -> Channel:
    """Make one channel of these, by their columns' positions."""
    everything = tuple(range(n_columns))
    if list(channels) == [everything]:
        return channels[everything]
    return ByColumn(dict(channels))


def observe(values: Array, channel: Channel | None, kinds: ColumnKinds) -> Observations:
    """Pair values with their channel, once it is known to suit them. None means that they are exact."""
    if channel is None:
        channel = Exact()
    if not kinds.present <= set(channel.kinds):
        raise InputError(f"{type(channel).__name__} doesn't suit a model of {' and '.join(kinds.groups)} columns")
    if len(kinds.present) > 1:
        channel = ByColumn(channel.groups(len(kinds)))
    channel.check(values, kinds)
    return Observations(values, channel, kinds)


def _renumbered(message: str, columns: Array) -> str:
    """Turn the column numbers in a part's message into those of the whole row."""
    return re.sub(r"(?<=column )\d+", lambda number: str(columns[int(number[0]) - 1] + 1), message)
