"""A noise as JSON, for a model file."""

from typing import Any

import numpy as np

from debolt.channels import ByColumn
from debolt.core.channel import CHANNELS, Channel
from debolt.runtime.errors import InputError

_BY_COLUMN = "columns"


def to_facts(noise: Channel | None) -> dict[str, Any] | None:
    """Give a noise's name and parameters, or None for one that has no name, since a file holds no code."""
    if isinstance(noise, ByColumn):
        channels = [[list(columns), to_facts(channel)] for columns, channel in noise.channels.items()]
        if not all(facts for _, facts in channels):
            return None
        return {"kind": _BY_COLUMN, "channels": channels}
    if noise is None or CHANNELS.get(noise.name) is not type(noise):
        return None
    parameters = noise.reusable.get_params()
    return {"kind": noise.name} | {name: _as_json(value) for name, value in parameters.items()}


def from_facts(facts: dict[str, Any] | None) -> Channel | None:
    """Read what `to_facts` gave."""
    if facts is None:
        return None
    parameters = dict(facts)
    name = parameters.pop("kind")
    if name == _BY_COLUMN:
        channels: dict[tuple[str | int, ...], Any] = {}
        for columns, channel in parameters["channels"]:
            channels[tuple(columns) if isinstance(columns, list) else (columns,)] = from_facts(channel)
        return ByColumn(channels)
    if name not in CHANNELS:
        raise InputError(f"its noise, {name!r}, isn't one of debolt's: import the module that defines it first")
    return CHANNELS[name](**parameters)


def _as_json(value: object) -> object:
    if isinstance(value, list):  # Labels may mix numbers and text, which an array would make all text.
        return [_as_json(item) for item in value]
    return np.asarray(value).tolist()
