"""A noise for each column, in rows of several kinds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from debolt.arrays import Array, Index
from debolt.channels.base import Channel, Losses, numbers
from debolt.channels.exact import Exact
from debolt.columns import Kind, in_brief, in_rows, places
from debolt.errors import InputError
from debolt.tilt import Moments, Tilt


class ByColumn(Channel):
    """channels: by a column's name, or once `aligned` by its place. The other columns are exact.

    An array among a channel's parameters has a value for each row.
    """

    kinds = tuple(Kind)
    name = "columns"

    def __init__(self, channels: dict[Any, Channel]) -> None:
        self.channels = channels

    @property
    def redraws(self) -> bool:
        return any(channel.redraws for channel in self.channels.values())

    @property
    def is_noise(self) -> bool:
        return any(channel.is_noise for channel in self.channels.values())

    @property
    def axes(self) -> int:
        return max([1, *(channel.axes for channel in self.channels.values())])

    def aligned(self, names: Sequence[str] | None, index: Any = None) -> Self:
        def as_column(value: Any) -> Any:
            if np.size(value) == 1:
                return value
            return numbers(value, "a noise's parameter")[in_rows(value, index, "the noise")].reshape(-1, 1)

        known = {name: place for place, name in enumerate(names or ())}
        if missing := [key for key in self.channels if (str(key) not in known if names else not isinstance(key, int))]:
            raise InputError(f"the noise names columns that the data lacks: {in_brief(missing)}")
        return type(self)(
            {known.get(str(key), key): channel.mapped(as_column) for key, channel in self.channels.items()}
        )

    def labelled(self, names: Sequence[str]) -> Self:
        return type(self)({names[place]: channel for place, channel in self.channels.items()})

    def of_rows(self, rows: Index) -> Self:
        return type(self)({place: channel.of_rows(rows) for place, channel in self.channels.items()})

    def of_columns(self, picks: Array, columns: int) -> Self:
        return type(self)({at: self.channels[pick] for at, pick in enumerate(picks.tolist()) if pick in self.channels})

    def parts(self, states: Array) -> Iterator[tuple[Array, Channel]]:
        """Columns of one kind, and their channel."""
        if outside := [place for place in self.channels if not 0 <= place < len(states)]:
            raise InputError(f"the noise names columns that the data lacks: {in_brief(outside)}")
        yield from ((np.array([place]), channel) for place, channel in self.channels.items())
        rest = np.setdiff1d(np.arange(len(states)), list(self.channels))
        yield from ((rest[own], Exact()) for own in places(states[rest]).values())

    def check(self, observed: Array, states: Array) -> None:
        for own, channel in self.parts(states):
            if (kind := next(iter(places(states[own])))) not in channel.kinds:
                raise InputError(f"{type(channel).__name__} doesn't suit column {own[0] + 1}, which holds {kind}")
            channel.check(observed[:, own], states[own])

    def check_for_fitting(self, observed: Array, states: Array) -> None:
        for own, channel in self.parts(states):
            channel.check_for_fitting(observed[:, own], states[own])

    def tilt(self, observed: Array, states: Array) -> Tilt:
        return Tilt.product([(own, channel.tilt(observed[:, own], states[own])) for own, channel in self.parts(states)])

    def redraw(self, observed: Array, states: Array, clean: Array, generator: np.random.Generator) -> Tilt:
        parts = self.parts(states)
        return Tilt.product(
            [(own, c.redraw(observed[:, own], states[own], clean[:, own], generator)) for own, c in parts]
        )

    def draw(self, clean: Array, states: Array, generator: np.random.Generator) -> Array:
        observed = np.empty(clean.shape)
        for own, channel in self.parts(states):
            observed[:, own] = channel.draw(clean[:, own], states[own], generator)
        return observed

    def losses(self, observed: Array, states: Array, posterior: Moments) -> Losses:
        whole = np.empty((3, *observed.shape))
        for own, channel in self.parts(states):
            losses = channel.losses(observed[:, own], states[own], posterior.of_columns(own, states))
            whole[:, :, own] = losses.after, losses.before, losses.spread
        return Losses(*whole)

    def contradiction(self, observed: Array, states: Array, posterior: Moments | None) -> str | None:
        for own, channel in self.parts(states):
            if reason := channel.contradiction(
                observed[:, own], states[own], posterior and posterior.of_columns(own, states)
            ):
                return reason.replace("column 1", f"column {own[0] + 1}")
        return None

    def describe(self) -> str:
        return "; ".join(f"{column}: {channel.describe()}" for column, channel in self.channels.items()) or "none"

    def stored(self, store: Callable[[Any], Any]) -> dict[str, Any] | None:
        channels = [[column, store(channel)] for column, channel in self.channels.items()]
        return {"channels": channels} if all(facts for _, facts in channels) else None

    @classmethod
    def restored(cls, facts: dict[str, Any], restore: Callable[[Any], Any]) -> Self:
        return cls({column: restore(own) for column, own in facts["channels"]})
