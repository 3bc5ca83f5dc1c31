"""What users say of some columns, as in `--noise label=flip:0.2` and `--kind a,b=ordered`."""

import re
from typing import Any

from debolt.channels import NOISES, ByColumn, Channel, Exact, as_channel
from debolt.io.column_kinds import Told
from debolt.runtime.errors import InputError

EVERY = "*"
_NOISE = re.compile(rf"(.*?)=\s*((?:{'|'.join(NOISES)})\s*(?::.*)?)", re.I | re.S)


def noises_of(noise: Any) -> list[tuple[Any, Channel]]:
    """Each noise with its columns: text as typed, a list or a tuple of labels, `EVERY`, or None if it came bare.

    A list has one label, and its noise's arrays are for the rows.
    """
    if isinstance(noise, dict | ByColumn):
        pairs = (noise.channels if isinstance(noise, ByColumn) else noise).items()
        return [
            (key if isinstance(key, tuple) or key == EVERY else [key], as_channel(own) or Exact()) for key, own in pairs
        ]
    found = []
    for own in noise if isinstance(noise, list | tuple) else [] if noise is None else [noise]:
        named = isinstance(own, str) and not re.match(rf"\s*({'|'.join(NOISES)})\s*:", own, re.I) and "=" in own
        if named and not (match := _NOISE.fullmatch(own)):
            as_channel(own.partition("=")[2])
        found.append((match[1].strip(), as_channel(match[2])) if named and match else (None, as_channel(own)))
    return found


def kinds_of(kind: Any) -> list[tuple[Any, Told]]:
    """The same for kinds. One with no columns is for them all."""
    if isinstance(kind, dict):
        return [
            (key if isinstance(key, tuple) or key == EVERY else [key], Told.parse(own)) for key, own in kind.items()
        ]
    texts = kind if isinstance(kind, list | tuple) else [] if kind is None else [kind]
    return [(columns.strip() or EVERY, Told.parse(word)) for columns, _, word in (own.rpartition("=") for own in texts)]


def places_in_array(columns: Any, count: int) -> list[int]:
    """As typed they count from 1, and in Python from 0."""
    if columns in (None, EVERY):
        return list(range(count))
    first, names = (1, columns.split(",")) if isinstance(columns, str) else (0, columns)
    if not all(str(name).strip().isdecimal() and first <= int(name) < count + first for name in names):
        raise InputError(
            f"the data's columns have no names, so {columns!r} must be numbers from {first} to {count - 1 + first}"
        )
    return [int(name) - first for name in names]
