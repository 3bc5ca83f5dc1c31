"""Writing days or seconds from 1970 as dates, in a column's own type, layout, zone and resolution."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.core.conventions import DateLayout
from debolt.io.tables import editing
from debolt.io.tables.column import Column, is_string
from debolt.io.tables.date_reading import REAL_SECONDS, TICKS_A_SECOND, Dates
from debolt.io.tables.date_texts import MONTH_NAMES, SECONDS_A_DAY, first_days, offset_seconds
from debolt.runtime.arrays import Array

_EPOCH = datetime.datetime(1970, 1, 1)
_DAYS_A_MONTH = 365.2425 / 12


def with_dates(column: Column, dates: Dates, new: Array) -> pa.Array:
    """Return a column of these `dates` with new values. A cell that is the same, or odd, stays exactly as it is."""
    layout = dates.layout
    changed = (new != dates.values) & ~np.isnan(new) & ~dates.is_odd
    changed[changed] = _on_calendar(new[changed], layout) != dates.values[changed]
    if not changed.any():
        return dates.array
    cells = as_dates(new[changed], layout, _zones_nearby(dates, new[changed]))
    if layout.storage == "number" and column.quick is not None:
        numbers = column.quick.copy()
        numbers[changed] = np.asarray(cells)
        return editing.with_numbers(column, column.quick, numbers, for_people=False)
    if is_string(dates.array) and is_string(cells):
        cells = cells.cast(dates.array.type)
    return editing.replaced(dates.array, changed, cells)


def as_dates(values: Array, layout: DateLayout, zones: Array | None = None) -> pa.Array:
    """Write each value as the nearest date that the layout has. Text is in these `zones`, or else in its usual one."""
    seconds = _on_calendar(values, layout)
    if layout.in_days:
        seconds = SECONDS_A_DAY * seconds
    seconds = seconds.clip(*_limits(layout))
    if not layout.pattern:
        return _typed(seconds, layout)

    if zones is None:
        zones = np.full(len(seconds), layout.zone, object)
    if not layout.in_days:
        seconds = seconds + offset_seconds(zones)
    spelt = [_spelt(second, zone, layout) for second, zone in zip(seconds.tolist(), zones, strict=True)]
    texts = pa.array(spelt, pa.string())
    if layout.storage == "number":
        return texts.cast(pa.int64())
    return texts


def _on_calendar(values: Array, layout: DateLayout) -> Array:
    """Round to whole days or to the decimals of a second, or else to the day on which a monthly series falls."""
    if not layout.monthly:
        return np.round(values, layout.decimals)
    step, first_month, day = layout.monthly
    months = (values - (day - 1)) / _DAYS_A_MONTH
    months = first_month + step * np.round((months - first_month) / step).astype(np.int64)
    return np.minimum(first_days(months) + day, first_days(months + 1)) - 1.0


def _limits(layout: DateLayout) -> tuple[float, float]:
    """Return the first and the last second that can be written."""
    if layout.order == "H:M" or layout.storage.startswith(("time32", "time64")):
        return 0.0, SECONDS_A_DAY - 10.0**-layout.decimals
    if layout.storage.endswith("[ns]"):
        last_day = np.iinfo(np.int64).max // TICKS_A_SECOND["ns"] // SECONDS_A_DAY
        last = last_day * SECONDS_A_DAY
        return -last, last
    return REAL_SECONDS[0], REAL_SECONDS[1]


def _zones_nearby(dates: Dates, values: Array) -> Array | None:
    """Return the offset of the observed time that is next after each value, so as to follow summer time."""
    if dates.zones is None:
        return None
    rows = np.flatnonzero(~np.isnan(dates.values))
    rows = rows[dates.values[rows].argsort()]
    next_rows = rows[np.searchsorted(dates.values[rows[:-1]], values)]
    return dates.zones[next_rows]


def _typed(seconds: Array, layout: DateLayout) -> pa.Array:
    date_type = pa.type_for_alias(layout.storage)
    if pa.types.is_date(date_type):
        return pa.array((seconds // SECONDS_A_DAY).astype(np.int32)).cast(pa.date32()).cast(date_type)
    # The whole seconds are scaled as integers, since their nanoseconds have more digits than a float.
    whole, fraction = np.divmod(seconds, 1)
    ticks_a_second = TICKS_A_SECOND[date_type.unit]
    ticks = whole.astype(np.int64) * ticks_a_second
    ticks += np.round(fraction.round(layout.decimals) * ticks_a_second).astype(np.int64)
    times = pa.array(ticks.astype(f"int{date_type.bit_width}")).view(date_type)
    if not layout.zone:
        return times
    if layout.in_days:
        return pc.assume_timezone(times, layout.zone, ambiguous="earliest", nonexistent="latest")
    return times.cast(pa.timestamp(date_type.unit, layout.zone))


def _spelt(seconds: float, zone: str, layout: DateLayout) -> str:
    whole, fraction = divmod(seconds, 1)
    time = _EPOCH + datetime.timedelta(seconds=whole + round(fraction, layout.decimals))
    fields: dict[str, str | int] = {
        "Y": time.year,
        "y": time.year % 100,
        "q": (time.month + 2) // 3,
        "m": time.month,
        "d": time.day,
        "H": time.hour,
        "I": (time.hour - 1) % 12 + 1,
        "M": time.minute,
        "S": time.second,
        "f": f"{time.microsecond:06}000",
        "z": zone,
    }
    month_name = MONTH_NAMES[time.month - 1]
    half_of_day = "Am" if time.hour < 12 else "Pm"
    for name, word in {"B": month_name, "b": month_name[:3], "p": half_of_day}.items():
        fields |= {f"{name}_title": word, f"{name}_upper": word.upper(), f"{name}_lower": word.lower()}
    return layout.pattern.format_map(fields)
