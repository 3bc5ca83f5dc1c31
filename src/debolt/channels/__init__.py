"""Noises and distortions: one law a file."""

from typing import Any

from debolt.channels.by_column import ByColumn, observe
from debolt.channels.confusion import Confusion
from debolt.channels.custom import CustomNoise
from debolt.channels.exact import Exact
from debolt.channels.flip import Flip
from debolt.channels.gaussian import Gaussian
from debolt.channels.hamming import Hamming
from debolt.channels.laplace import Laplace
from debolt.channels.limits import Limits
from debolt.channels.poisson import Poisson
from debolt.channels.squared_error import SquaredError
from debolt.core.channel import Channel, Distortion
from debolt.runtime.errors import InputError

__all__ = [
    "ByColumn",
    "Channel",
    "Confusion",
    "CustomNoise",
    "Distortion",
    "Exact",
    "Flip",
    "Gaussian",
    "Hamming",
    "Laplace",
    "Limits",
    "Poisson",
    "SquaredError",
    "observe",
]

NOISES: dict[str, type[Channel]] = {law.name: law for law in (Flip, Confusion, Gaussian, Laplace, Poisson)}
DISTORTIONS: dict[str, type[Distortion]] = {law.name: law for law in (Hamming, SquaredError)}
_STORED: dict[str, type[Channel]] = {**NOISES, **DISTORTIONS, ByColumn.name: ByColumn}


def as_channel(noise: Any, laws: dict[str, Any] = NOISES) -> Any:
    """From what a user gives: a channel, its syntax, a dictionary of either by column, or None."""
    if isinstance(noise, dict):
        return ByColumn({column: as_channel(own, laws) or Exact() for column, own in noise.items()})
    if isinstance(noise, str):
        name, _, arguments = (part.strip() for part in noise.partition(":"))
        if name.lower() not in laws:
            raise InputError(f"{noise!r} isn't one of {', '.join(law.syntax for law in laws.values())}")
        return laws[name.lower()].parse(arguments)
    if noise is not None and not isinstance(noise, Channel):
        raise InputError(f"noise must be an object such as Flip(0.1) or Gaussian(25), not {noise!r}")
    return noise


def stored(channel: Channel | None) -> dict[str, Any] | None:
    """None for a user's own law, since a file holds no code."""
    if channel is None or _STORED.get(channel.name) is not type(channel):
        return None
    facts = channel.stored(stored)
    return None if facts is None else {"kind": channel.name} | facts


def restored(facts: dict[str, Any] | None) -> Any:
    if facts is None:
        return None
    return _STORED[facts["kind"]].restored({name: own for name, own in facts.items() if name != "kind"}, restored)
