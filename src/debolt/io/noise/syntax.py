"""Parsing noises and kinds, as in "flip:0.1", "label=flip:@rates.csv" and "a,b=ordered"."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from debolt.channels import ByColumn, Distortion, Exact
from debolt.channels.learnt import Learnt
from debolt.core.channel import CHANNELS, Channel
from debolt.io.column_kinds import GivenKind, StatedKind
from debolt.io.options import ColumnNames, Kinds, Noise
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

Value = TypeVar("Value")

EVERY = "*"
ESTIMATED = "auto"


@dataclass(frozen=True)
class Assignment(Generic[Value]):
    """A noise or a kind, and the columns that the user gave it to.

    Attributes
    ----------
    value
    columns : str, list or tuple
        Text as it was typed, a list of one label, a tuple of labels, `EVERY`, or "" if it came with none.
    """

    value: Value
    columns: ColumnNames = ""

    @property
    def is_named(self) -> bool:
        """Whether it names its columns."""
        return self.columns not in ("", EVERY)

    def positions(self, n_columns: int, names: list[str] | None) -> list[int]:
        """Find its columns in an array: by their `names`, or by numbers that count from 1 as typed, and else from 0."""
        if not self.is_named:
            return list(range(n_columns))
        if isinstance(self.columns, str):
            first = 1
            labels = [label.strip() for label in self.columns.split(",")]
        else:
            first = 0
            labels = [str(label) for label in self.columns]
        if names is not None and set(labels) <= set(names):
            return [names.index(label) for label in labels]
        wrong = [label for label in labels if not (label.isdecimal() and first <= int(label) < n_columns + first)]
        if wrong and names is not None:
            raise InputError(f"the data lacks these columns: {join_names(wrong)}")
        if wrong:
            last = n_columns - 1 + first
            raise InputError(
                f"the data's columns have no names, so {self.columns!r} must be numbers from {first} to {last}"
            )
        return [int(label) - first for label in labels]


def parse_noises(noise: Noise) -> list[Assignment[Channel]]:
    """Give each noise that the user gave, with its columns."""
    if noise is None:
        return []
    if isinstance(noise, ByColumn):
        noise = noise.channels
    if isinstance(noise, Mapping):
        return [Assignment(as_channel(value) or Exact(), _columns_of_key(key)) for key, value in noise.items()]
    if isinstance(noise, list | tuple):
        return [assignment for item in noise for assignment in parse_noises(item)]
    if isinstance(noise, str):
        return [_parse_assigned_noise(noise)]
    return [Assignment(as_channel(noise) or Exact())]


def parse_kinds(kind: Kinds) -> list[Assignment[StatedKind]]:
    """Give each kind that the user gave, with its columns. A list of categories may stand for a kind."""
    if kind is None:
        return []
    if isinstance(kind, Mapping):
        return [Assignment(_stated_kind(value), _columns_of_key(key)) for key, value in kind.items()]
    assignments: list[Assignment[StatedKind]] = []
    for text in [kind] if isinstance(kind, str) else kind:
        columns, _, word = text.rpartition("=")
        assignments.append(Assignment(GivenKind.parse(word), columns.strip() or EVERY))
    return assignments


def as_channel(noise: object) -> Channel | None:
    """Take one noise, or its syntax, or None."""
    if isinstance(noise, str):
        return _parse_channel(noise, _channel_types(distortions=False))
    if noise is not None and not isinstance(noise, Channel):
        raise InputError(f"noise must be an object such as Flip(0.1) or Gaussian(25), not {noise!r}")
    return noise


def as_distortion(distortion: object) -> Distortion:
    """Take one distortion, or its syntax."""
    if isinstance(distortion, str):
        distortion = _parse_channel(distortion, _channel_types(distortions=True))
    if not isinstance(distortion, Distortion):
        raise InputError(f"the distortion must be 'hamming', 'squared' or Hamming(up=…, down=…), not {distortion!r}")
    return distortion


def reference_of(noise: Channel | None) -> str:
    """Give the text that stands for a noise's values, which is "auto", "@file" or a pattern, or else ""."""
    parameters = vars(noise).values() if noise else ()
    return next((value for value in parameters if isinstance(value, str)), "")


def pattern_of(noise: Channel) -> str:
    """Give the patterns, such as "{}_err", that name the columns which hold a noise's values, or else ""."""
    reference = reference_of(noise)
    if "{}" in reference and not reference.startswith("@"):
        return reference
    return ""


def joined_patterns(noises: list[Assignment[Channel]]) -> list[Assignment[Channel]]:
    """Make error bars under several patterns one noise, since they may be correlated."""
    patterned = [noise for noise in noises if noise.value.usage.takes_covariances and pattern_of(noise.value)]
    if len(patterned) < 2:
        return noises
    first = patterned[0]
    patterns = ",".join(pattern_of(noise.value) for noise in patterned)
    others = [noise for noise in noises if noise not in patterned]
    return [replace(first, value=type(first.value)(patterns)), *others]


def syntax_of(channel_type: type[Channel]) -> str:
    """Show how a channel is typed."""
    if channel_type.usage.syntax:
        return channel_type.usage.syntax
    return f"{channel_type.name}:{','.join(inspect.signature(channel_type).parameters).upper()}"


def _channel_types(distortions: bool) -> dict[str, type[Channel]]:
    """Give the channels that can be typed. A learnt one has a name only for model files."""
    typed = {name: channel_type for name, channel_type in CHANNELS.items() if not issubclass(channel_type, Learnt)}
    return {name: channel_type for name, channel_type in typed.items() if channel_type.is_distortion == distortions}


def _columns_of_key(key: object) -> ColumnNames:
    if isinstance(key, tuple):
        return key
    if key == EVERY:
        return EVERY
    return [key]


def _stated_kind(value: str | Sequence[str]) -> StatedKind:
    if isinstance(value, str):
        return GivenKind.parse(value)
    return tuple(value)


def _parse_assigned_noise(text: str) -> Assignment[Channel]:
    """Both a column's name and a file's may hold "=", so the split is at the first that a noise's name follows."""
    channel_types = _channel_types(distortions=False)
    names = "|".join(map(re.escape, channel_types))
    if "=" not in text or re.match(rf"\s*({names})\s*:", text, re.IGNORECASE):
        return Assignment(_parse_channel(text, channel_types))
    match = re.fullmatch(rf"(.*?)=\s*((?:{names})\s*(?::.*)?)", text, re.IGNORECASE | re.DOTALL)
    columns, noise = match.groups() if match else text.split("=", 1)
    return Assignment(_parse_channel(noise, channel_types), columns.strip())


def _parse_channel(text: str, channel_types: dict[str, type[Channel]]) -> Channel:
    name, _, arguments = (part.strip() for part in text.partition(":"))
    channel_type = channel_types.get(name.lower())
    if channel_type is None:
        raise InputError(f"{text!r} isn't one of {', '.join(map(syntax_of, channel_types.values()))}")
    try:
        if _is_reference(arguments) and not channel_type.is_distortion:
            return channel_type(ESTIMATED if arguments.lower() == ESTIMATED else arguments)
        return channel_type.from_numbers(_numbers(arguments, channel_type))
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"{channel_type.name}:{arguments} isn't of the form {syntax_of(channel_type)}. "
            "Decimals take a point, and a value for each column goes in a file, after @."
        ) from None


def _is_reference(arguments: str) -> bool:
    if arguments in ("@", "{}"):
        return False
    return arguments.startswith("@") or "{}" in arguments or arguments.lower() == ESTIMATED


def _numbers(arguments: str, channel_type: type[Channel]) -> list[float]:
    if not arguments and channel_type.is_distortion:
        return []
    takes_one_parameter = len(inspect.signature(channel_type).parameters) == 1
    if takes_one_parameter and re.fullmatch(r"\d+,\d+", arguments):
        raise ValueError("two whole numbers may be one with a decimal comma")
    numbers = []
    for fraction in arguments.split(","):
        numerator, slash, denominator = fraction.partition("/")
        numbers.append(float(numerator) / float(denominator if slash else 1))
    return numbers
