"""The stored form of any record: a dataclass becomes named arrays, by the types of its fields.

| Field | Arrays |
|---|---|
| An array, a number or a boolean | One, under the field's name |
| A dataclass | Its own, under `name.` |
| A tuple or a list | Its items', under `name.0`, `name.1`, ... |
| A dictionary by `Kind`, by number or by text | Its values', under `name.key` |
| None, or `ColumnKinds` | None. A model file holds its columns' kinds once |

A record may define `check_stored()`, which is called once it is read, and raises ValueError if its parts don't fit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from types import NoneType, UnionType
from typing import TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.runtime.arrays import Array, under

Record = TypeVar("Record")

NOT_STORED = {"stored_as": None}  # Metadata for a field that gets its default when it is read.


def stored_as(name: str) -> dict[str, str]:
    """Give the metadata of a field whose arrays are stored under another name. With "" they take no prefix."""
    return {"stored_as": name}


def to_arrays(record: object, name: str = "") -> dict[str, Array]:
    """Give a record's arrays, under names that start with `name`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Line:
    ...     slopes: Array
    ...     intercept: float
    >>> from_arrays(Line, to_arrays(Line(np.ones(2), 3.0)))
    Line(slopes=array([1., 1.]), intercept=3.0)
    """
    if record is None or isinstance(record, ColumnKinds):
        return {}
    if is_dataclass(record):
        parts = [(key, getattr(record, field.name)) for field, key in _stored_fields(type(record))]
    elif isinstance(record, Mapping):
        parts = [(str(key), value) for key, value in record.items()]
    elif isinstance(record, tuple | list):
        parts = [(str(number), item) for number, item in enumerate(record)]
    else:
        array = np.atleast_1d(np.asarray(record))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"the field {name!r} can't be stored, since it isn't numbers: mark it NOT_STORED")
        return {name: array}
    arrays: dict[str, Array] = {}
    for key, part in parts:
        arrays |= to_arrays(part, _joined(name, key))
    return arrays


def from_arrays(
    record_type: type[Record], arrays: Mapping[str, Array], kinds: ColumnKinds | None = None, name: str = ""
) -> Record:
    """Read what `to_arrays` gave. Any field of `ColumnKinds` gets `kinds`.

    It raises KeyError if an array is missing, and ValueError if they don't fit together.
    """
    return cast(Record, _read(record_type, arrays, name, kinds))


def _read(hint: object, arrays: Mapping[str, Array], name: str, kinds: ColumnKinds | None) -> object:
    origin = get_origin(hint)
    if hint is ColumnKinds:
        return kinds
    if isinstance(hint, type) and is_dataclass(hint):
        return _read_record(hint, arrays, name, kinds)
    if origin in (Union, UnionType):
        return _read_one_of(get_args(hint), arrays, name, kinds)
    if origin is dict:
        key_type, value_type = get_args(hint)
        keys = _keys(key_type, arrays, name)
        return {key: _read(value_type, arrays, _joined(name, str(key)), kinds) for key in keys}
    if origin in (tuple, list):
        items: list[object] = []
        while _has(arrays, _joined(name, str(len(items)))):
            items.append(_read(get_args(hint)[0], arrays, _joined(name, str(len(items))), kinds))
        return origin(items)
    if hint in (dict, list, tuple):
        raise TypeError(f"the field {name!r} can't be stored, unless its type says what it holds")
    if hint in (bool, int, float):
        return cast(type, hint)(arrays[name].item())
    return arrays[name]


def _read_record(record_type: type, arrays: Mapping[str, Array], name: str, kinds: ColumnKinds | None) -> object:
    hints = get_type_hints(record_type)
    values = {}
    for field, key in _stored_fields(record_type):
        has_default = field.default is not MISSING or field.default_factory is not MISSING
        if has_default and not _has(arrays, _joined(name, key)):
            continue
        values[field.name] = _read(hints[field.name], arrays, _joined(name, key), kinds)
    record = record_type(**values)
    if hasattr(record, "check_stored"):
        record.check_stored()
    return record


def _read_one_of(
    hints: tuple[object, ...], arrays: Mapping[str, Array], name: str, kinds: ColumnKinds | None
) -> object:
    """Read the first of these types whose arrays are all there."""
    for hint in hints:
        if hint is NoneType:
            continue
        try:
            return _read(hint, arrays, name, kinds)
        except KeyError:
            continue
    is_absent = not name or not _has(arrays, name)  # A part of one is damage.
    if NoneType in hints and is_absent:
        return None
    raise KeyError(name)


def _keys(key_type: object, arrays: Mapping[str, Array], name: str) -> Sequence[str | int]:
    """Find the keys of a stored dictionary."""
    if key_type is Kind:
        return [kind for kind in Kind if _has(arrays, _joined(name, kind))]
    if key_type not in (int, str):
        raise TypeError(f"the field {name!r} can't be stored, since its keys aren't text or whole numbers")
    keys = {rest.partition(".")[0] for rest in under(name, dict(arrays))}
    return sorted(map(int, keys)) if key_type is int else sorted(keys)


def _stored_fields(record_type: type) -> Iterator[tuple[Field[object], str]]:
    for field in fields(record_type):
        key = field.metadata.get("stored_as", field.name)
        if key is not None:
            yield field, key


def _has(arrays: Mapping[str, Array], name: str) -> bool:
    return not name or name in arrays or any(key.startswith(f"{name}.") for key in arrays)


def _joined(prefix: str, key: str) -> str:
    return ".".join(part for part in (prefix, key) if part)
