"""From users' rows and noise to a model's columns, and to the observations that priors see."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from debolt.channels import ByColumn, Channel, CustomNoise, Limits, as_channel, observe
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.schema import Schema, join_names, label_key
from debolt.io import column_kinds
from debolt.io.column_kinds import Found, Tally, Told
from debolt.io.frames import to_pandas
from debolt.io.rows import Rows, empty_columns, first_non_bit, holds_numbers, is_frame, read_rows
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_WHOLE_TABLE = {"binary": Kind.BINARY, "gaussian": Kind.CONTINUOUS}
_MOST_TALLIED_CELLS = 2 * 10**7
_MOST_FOUND = 2**14  # columns


def training_rows(X: Any, noise: Any, visible: Any = "auto") -> tuple[Rows, Schema]:
    """The rows and their columns. `visible` is as for `BoltzmannMachine`."""
    channel, texts = as_channel(noise), _text_columns(to_pandas(X))
    rows = read_rows(X, {at: list(own.labels or ()) for at, own in texts.items()})
    is_empty = empty_columns(rows.values)
    if is_empty.all():
        raise InputError("every cell of the data is blank")
    empty = is_empty if is_empty.any() else None
    count = rows.values.shape[1]
    if not texts and (kind := _one_kind(rows, channel, visible)):
        return rows, Schema(rows.row_shape, ColumnKinds.all_of(kind, count), rows.names, empty=empty)
    found = _found(rows, texts, _told(visible, rows), channel and rows.aligned(channel))
    kinds = ColumnKinds([len(own.labels or ()) for own in found])
    categories = {at: list(own.labels) for at, own in enumerate(found) if own.labels and own.labels != (0, 1)}
    bounds = np.array([[own.low, own.high, own.step, *own.gaps] for own in found]).T
    ordered = np.array([own.ordered for own in found])
    columns = Schema(
        rows.row_shape,
        kinds,
        rows.names,
        categories,
        ordered if ordered.any() else None,
        bounds if np.isfinite(bounds[:2]).any() or bounds[2].any() else None,
        empty,
    )
    return read_rows(X, {at: categories[at] for at in texts}) if texts else rows, columns


def observed(rows: Rows, columns: Schema, channel: Channel) -> tuple[Rows, Observations]:
    """`channel` is aligned with the columns. Numbers that stand for states become those, unless it reads numbers."""
    plain = not columns.categories and len(columns.kinds.present) == 1 and not isinstance(channel, ByColumn)
    if plain and not (columns.kinds.is_discrete.any() and channel.needs_labels and channel.swaps([0, 1])):
        return replace(rows, columns=columns), observe(rows.values, channel, columns.kinds)
    channels: dict[tuple[int, ...], Channel] = {}
    for key, own in channel.groups(len(columns)).items():
        alike: dict[Any, list[int]] = {}
        for at, place in enumerate(key):
            alike.setdefault(tuple(columns.labels(place)) if own.needs_labels else None, []).append(at)
        for labels, picks in alike.items():
            part = own if len(alike) == 1 else own.of_columns(np.array(picks), len(key))
            try:
                channels[tuple(key[at] for at in picks)] = part.for_labels(list(labels)) if labels else part
            except InputError as error:
                raise InputError(f"column {columns.name(key[picks[0]])!r}: {error}") from None
    raw = {place for key, own in channels.items() if not own.reads_states for place in key}
    rows = rows.coded(columns, raw)
    if len(channels) == 1 and len(key := next(iter(channels))) == len(columns) and list(key) == sorted(key):
        return rows, observe(rows.values, channels[key], columns.kinds)
    return rows, observe(rows.values, ByColumn(channels), columns.kinds)


def _one_kind(rows: Rows, channel: Channel | None, visible: Any) -> Kind | None:
    """That of all the columns, where they needn't be looked at one by one."""
    if not isinstance(visible, str) or isinstance(channel, ByColumn) or (channel and channel.named_labels):
        return None
    if visible not in ("auto", "found"):
        return _WHOLE_TABLE.get(visible)
    if channel and channel.kinds[0] is Kind.BINARY and Kind.CATEGORICAL not in channel.kinds:
        return Kind.BINARY
    if (channel is None or channel.swaps([0, 1])) and not first_non_bit(rows.values):
        return Kind.BINARY
    if channel and (channel.kinds[0] is Kind.BINARY or isinstance(channel, CustomNoise)):
        return None
    return (
        Kind.CONTINUOUS if visible == "auto" or len(rows.row_shape) > 1 or rows.values.shape[1] > _MOST_FOUND else None
    )


def _text_columns(X: Any) -> dict[int, Found]:
    """A data frame's columns of text, and those that it holds as categories."""
    found = {}
    for place, (name, column) in enumerate(X.items()) if is_frame(X) else ():
        if holds_numbers(column):
            continue
        labels = column.dropna().drop_duplicates()
        if not all(isinstance(label, str | Real) for label in labels):
            raise InputError(f"column {name!r} holds neither numbers nor text. Leave it out, or convert it.")
        if hasattr(column, "cat"):
            labels = labels.sort_values().tolist()
        else:
            labels = sorted(labels.tolist(), key=lambda label: (isinstance(label, str), label))
        found[place] = Found(tuple(labels), len(labels) > 2 and bool(getattr(column.dtype, "ordered", False)))
    return found


def _told(visible: Any, rows: Rows) -> dict[int, Any]:
    """By column, a `Told` or its categories."""
    count = rows.values.shape[1]
    told: dict[int, Any] = {
        at: Told.ORDERED if dtype.ordered else Told.CATEGORY
        for at, dtype in enumerate(() if rows.frame is None else rows.frame.dtypes)
        if hasattr(dtype, "ordered")
    }
    if isinstance(visible, dict):
        places = {name: at for at, name in enumerate(rows.names or map(str, range(count)))}
        if missing := [name for name in visible if str(name) not in places and name != "*"]:
            raise InputError(f"the kinds name columns that the data lacks: {join_names(missing)}")
        said = {name: Told.parse(own) if isinstance(own, str) else tuple(own) for name, own in visible.items()}
        told |= dict.fromkeys(range(count), said.pop("*")) if "*" in said else {}
        return told | {places[str(name)]: own for name, own in said.items()}
    words = {"binary": "category", "gaussian": "real", "categorical": "category", "ordered": "ordered"}
    if visible not in ("auto", "found", *words):
        raise InputError(f"visible must be auto, found, {', '.join(words)} or a dictionary, not {visible!r}")
    return dict.fromkeys(range(count), Told(words[visible])) if visible in words else told


def _found(rows: Rows, texts: dict[int, Found], told: dict[int, Any], channel: Channel | None) -> list[Found]:
    count = rows.values.shape[1]
    some = slice(None, None, -(-rows.values.size // _MOST_TALLIED_CELLS))
    values, names = np.asarray(rows.values[some]), rows.names or [str(at + 1) for at in range(count)]
    tallies = [None if at in texts else Tally.of(values[:, at]) for at in range(count)]
    groups = {key: own for key, own in (channel.groups(count) if channel else {}).items() if own.is_noise}
    found = {at: column_kinds.as_categories(own, names[at]) for at, own in told.items() if isinstance(own, tuple)}
    for key, own in groups.items():
        spreads = None
        for at, place in ((at, place) for at, place in enumerate(key) if place not in found):
            tally, name = tallies[place], names[place]
            labels = (texts[place].labels or ()) if tally is None else tally.labels
            if tally is None or (
                own.kinds[0] is not Kind.CONTINUOUS or (column_kinds.could_be_codes(tally) and own.swaps(list(labels)))
            ):
                found[place] = _swapped(labels, tally, own, told.get(place), name, len(key) < count)
                continue
            spreads = _spreads(own.of_rows(some), values[:, key]) if spreads is None else spreads
            noisy = column_kinds.of_noisy(tally, told.get(place), spreads[at], name)
            if isinstance(own, Limits):  # Limits pile up, and values lie beyond them.
                noisy = Found(low=0 if tally.values[0] > 0 and not spreads[at] else -np.inf)
            found[place] = replace(noisy, low=max(noisy.low, np.broadcast_to(own.floor, len(key))[at]))
    exact = [at for at in range(count) if at not in found]
    for at in exact:
        tally = tallies[at]
        found[at] = texts[at] if tally is None else column_kinds.of_exact(tally, told.get(at), names[at])
    if not told and exact:
        found |= zip(
            exact, column_kinds.shared([found[at] for at in exact], [tallies[at] for at in exact]), strict=True
        )
    for at in texts:
        if told.get(at) is Told.REAL:
            raise InputError(f"column {names[at]!r} holds text, so it can't be of reals")
        found[at] = column_kinds.as_categories(found[at].labels or (), names[at], told.get(at) is Told.ORDERED)
    return [found[at] for at in range(count)]


def _swapped(
    labels: tuple[Any, ...], tally: Tally | None, noise: Channel, told: Told | None, name: Any, picked: bool
) -> Found:
    """A column whose noise turns one of its values into another. `picked` says that the user has singled it out."""
    if named := noise.named_labels:
        own = {label_key(label): label for label in (labels if tally is None else tally.values.tolist())}
        if unknown := [label for key, label in own.items() if key not in {*map(label_key, named)}]:
            raise InputError(f"column {name!r} holds {join_names(unknown)}, which the confusion matrix doesn't name")
        labels = tuple(
            sorted(
                (own.get(label_key(label), label) if tally is None else label_key(label) for label in named),
                key=lambda label: (isinstance(label, str), label),
            )
        )
    elif tally is not None and not (
        told in (Told.CATEGORY, Told.ORDERED) or column_kinds.could_be_codes(tally) or (picked and tally.is_whole)
    ):
        odd = next((label for label in labels if label % 1), labels[-1])
        raise InputError(
            f"{noise.name} needs data that is all 0 and 1, or categories, but column {name} holds {odd:g}. "
            "Threshold the data yourself, or use Gaussian noise or squared error."
        )
    return column_kinds.as_categories(labels, name, told is Told.ORDERED)


def _spreads(channel: Channel, values: Array) -> Array:
    """Each column's usual standard deviation of the noise."""
    kinds = ColumnKinds.all_continuous(values.shape[1])
    channel.check(values, kinds)
    tilt = channel.of_rows(slice(0, 1000)).tilt(values[:1000], kinds).continuous
    return np.sqrt(np.ma.median(np.ma.array(tilt.cell_variance, mask=~tilt.seen), axis=0).filled(0))
