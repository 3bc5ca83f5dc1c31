"""A noise for each column, in rows of several kinds."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from debolt.channels.exact import Exact
from debolt.core.channel import Channel, Losses, numbers
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.schema import in_rows, join_names
from debolt.core.tilt import Moments, Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError


class ByColumn(Channel):
    """channels: by a column's name or a tuple of names, and once `aligned` by tuples of places. The rest are exact.

    Under one name, an array among a channel's parameters has a value for each row. Under a tuple, the channel is one
    for a table of those columns.
    """

    kinds = tuple(Kind)
    name = "columns"

    def __init__(self, channels: dict[Any, Channel]) -> None:
        self.channels = channels

    @property
    def is_approximated(self) -> bool:
        return any(channel.is_approximated for channel in self.channels.values())

    @property
    def is_noise(self) -> bool:
        return any(channel.is_noise for channel in self.channels.values())

    @property
    def axes(self) -> int:
        return max([1, *(channel.axes for channel in self.channels.values())])

    @property
    def remembered(self) -> Self:
        kept = {key: channel.remembered for key, channel in self.channels.items()}
        return type(self)({key: own for key, own in kept.items() if not isinstance(own, Exact)})

    def groups(self, columns: int) -> dict[tuple[int, ...], Channel]:
        if outside := [place for key in self.channels for place in key if not 0 <= place < columns]:
            raise InputError(f"the noise names columns that the data lacks: {join_names(outside)}")
        return self.channels

    def aligned(self, names: Sequence[str] | None, index: Any = None) -> Self:
        def as_column(value: Any) -> Any:
            if np.size(value) == 1:
                return value
            return numbers(value, "a noise's parameter")[in_rows(value, index, "the noise")].reshape(-1, 1)

        known, named = {name: place for place, name in enumerate(names or ())}, []
        alike: dict[Any, tuple[list[int], Channel]] = {}
        for key, channel in self.channels.items():
            named += (own := [*key] if isinstance(key, tuple) else [key])
            channel = channel.aligned(None, index) if isinstance(key, tuple) else channel.mapped(as_column)
            # Columns under one law are worked together.
            law = (
                key if channel.axes else (type(channel), *(repr(np.ravel(v).tolist()) for v in vars(channel).values()))
            )
            alike.setdefault(law, ([], channel))[0].extend(known.get(str(name), name) for name in own)
        if missing := [name for name in named if (str(name) not in known if names else not isinstance(name, int))]:
            raise InputError(f"the noise names columns that the data lacks: {join_names(missing)}")
        if len(set(map(str, named))) < len(named):
            raise InputError("a column is given two noises")
        return type(self)({tuple(own): channel for own, channel in alike.values()})

    def labelled(self, names: Sequence[str]) -> Self:
        return type(self)({tuple(names[place] for place in key): channel for key, channel in self.channels.items()})

    def of_rows(self, rows: Index) -> Self:
        return type(self)({key: channel.of_rows(rows) for key, channel in self.channels.items()})

    def of_columns(self, picks: Array, columns: int) -> Self:
        now, channels = {pick: at for at, pick in enumerate(picks.tolist())}, {}
        for key, channel in self.channels.items():
            if kept := [at for at, place in enumerate(key) if place in now]:
                channels[tuple(now[key[at]] for at in kept)] = channel.of_columns(np.array(kept), len(key))
        return type(self)(channels)

    def parts(self, kinds: ColumnKinds) -> Iterator[tuple[Array, Channel]]:
        """Columns of one kind, and their channel."""
        rest = np.ones(len(kinds), bool)
        for key, channel in self.groups(len(kinds)).items():
            rest[own := np.array(key)] = False
            for picks in kinds[own].groups.values():
                yield own[picks], channel if isinstance(picks, slice) else channel.of_columns(picks, len(own))
        yield from ((np.flatnonzero(rest)[own], Exact()) for own in kinds[rest].groups.values() if rest.any())

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        for own, channel in self.parts(kinds):
            if (kind := next(iter(kinds[own].groups))) not in channel.kinds:
                raise InputError(f"{type(channel).__name__} doesn't suit column {own[0] + 1}, which holds {kind}")
            try:
                channel.check(observed[:, own], kinds[own])
            except InputError as error:
                raise InputError(_renumbered(str(error), own)) from None

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        for own, channel in self.parts(kinds):
            channel.check_for_fitting(observed[:, own], kinds[own])

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        return Tilt.product([(own, channel.tilt(observed[:, own], kinds[own])) for own, channel in self.parts(kinds)])

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        observed = np.empty(clean.shape)
        for own, channel in self.parts(kinds):
            observed[:, own] = channel.draw(clean[:, own], kinds[own], generator)
        return observed

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        whole = np.empty((3, *observed.shape))
        for own, channel in self.parts(kinds):
            losses = channel.losses(observed[:, own], kinds[own], posterior.of_columns(own, kinds))
            whole[:, :, own] = losses.after, losses.before, losses.spread
        return Losses(*whole)

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        for own, channel in self.parts(kinds):
            given = posterior and posterior.of_columns(own, kinds)
            if reason := channel.contradiction(observed[:, own], kinds[own], given):
                return _renumbered(reason, own)
        return None

    def describe(self) -> str:
        named = ((key if isinstance(key, tuple) else [key], channel) for key, channel in self.channels.items())
        return (
            "; ".join(f"{join_names(names)}: {channel.describe()}" for names, channel in named if channel.is_noise)
            or "none"
        )

    def stored(self, store: Callable[[Any], Any]) -> dict[str, Any] | None:
        channels = [[key, store(channel)] for key, channel in self.channels.items()]
        return {"channels": channels} if all(facts for _, facts in channels) else None

    @classmethod
    def restored(cls, facts: dict[str, Any], restore: Callable[[Any], Any]) -> Self:
        return cls({tuple(key) if isinstance(key, list) else key: restore(own) for key, own in facts["channels"]})


def observe(values: Array, channel: Channel | None, kinds: ColumnKinds) -> Observations:
    """Pair values with their channel, once it is known to suit them. None means that they are exact."""
    channel = channel or Exact()
    if not kinds.present <= set(channel.kinds):
        raise InputError(f"{type(channel).__name__} doesn't suit a model of {' and '.join(kinds.groups)} columns")
    if len(kinds.present) > 1:
        channel = ByColumn(channel.groups(len(kinds)))
    channel.check(values, kinds)
    return Observations(values, channel, kinds)


def _renumbered(message: str, own: Array) -> str:
    """From the columns of a part to those of the whole."""
    return re.sub(r"(?<=column )\d+", lambda number: str(own[int(number[0]) - 1] + 1), message)
