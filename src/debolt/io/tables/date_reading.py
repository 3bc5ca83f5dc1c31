"""Reading a column of dates or times, whether they have a type, are spelt as text, or are stored as numbers."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.core.conventions import DateLayout
from debolt.io.tables import cells
from debolt.io.tables.column import Column, is_string
from debolt.io.tables.date_texts import SECONDS_A_DAY, TEXT_ORDERS, DateTexts, first_days, offset_seconds, regex_of
from debolt.io.tables.dates import FIELD_WIDTHS, LEAST_VALID, date_orders
from debolt.runtime.arrays import Array

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# Dates outside these years, such as 0001-01-01 and 9999-12-31, stand for "unknown" or "never".
REAL_SECONDS = np.array(["1000", "3000"], "M8[s]").astype(np.float64)
_MAX_DECIMALS = 6  # The seconds from 1970 have no more in a float.
_LEAST_MONTHLY = 3  # Two dates share their day of the month too often by chance.
_BLANKS = cells.BLANKS | {"nat"}
_SAMPLE_SIZE = 50  # This many cells rule out nearly every column that isn't of dates.


@dataclass(frozen=True)
class Dates:
    """A column of dates or times.

    Attributes
    ----------
    array : pyarrow.Array
        Its cells as they are stored.
    values : array of shape (rows,)
        Days or seconds from 1970, as the layout says, with NaN for a cell that is missing or odd.
    layout : DateLayout
    is_odd : array of shape (rows,)
        True for a cell that is neither missing nor a real date.
    zones : array of shape (rows,) or None
        Each cell's offset from UTC as it is spelt, if it is text that has one.
    is_ambiguous : bool
        Whether another order of the fields suits the cells as well.
    """

    array: pa.Array
    values: Array
    layout: DateLayout
    is_odd: Array
    zones: Array | None = None
    is_ambiguous: bool = False


def read_dates(column: Column, known: DateLayout | None = None) -> Dates | None:
    """Read a column as dates, or return None if it holds something else.

    With the layout that a model has `known` for it, they are counted as the model's were, and a few cells are enough.
    """
    array = column.array
    if has_date_type(array):
        return _typed_dates(array, known)
    if known is not None and set(column.some) <= _BLANKS and set(column.plain) <= _BLANKS:
        return Dates(array, np.full(len(array), np.nan), known, np.zeros(len(array), bool))
    if column.quick is not None:
        return _numeric_dates(array, column.quick, known)
    if is_string(array):
        return _text_dates(column, known)
    return None


def has_date_type(array: pa.Array) -> bool:
    """Return whether an array's type is of dates, times or durations."""
    return pa.types.is_temporal(array.type) and not pa.types.is_interval(array.type)


def _typed_dates(array: pa.Array, known: DateLayout | None) -> Dates:
    layout = DateLayout(str(array.type))
    seconds = to_seconds(array)
    local_seconds = seconds
    if pa.types.is_timestamp(array.type) and array.type.tz:
        layout = DateLayout(str(pa.timestamp(array.type.unit)), zone=array.type.tz)
        local_seconds = to_seconds(pc.local_timestamp(array))
    return _counted(array, seconds, local_seconds, np.asarray(array.is_null()), layout, known)


def to_seconds(array: pa.Array) -> Array:
    """Return the seconds that an array of a date type counts, with NaN for its nulls."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.view(pa.type_for_alias(f"int{array.type.bit_width}"))
    whole, rest = np.divmod(np.asarray(ticks.fill_null(0)), TICKS_A_SECOND[array.type.unit])
    return np.where(array.is_null(), np.nan, whole + rest / TICKS_A_SECOND[array.type.unit])


def _numeric_dates(array: pa.Array, numbers: Array, known: DateLayout | None) -> Dates | None:
    is_missing = np.isnan(numbers)
    observed = numbers[~is_missing]
    if not len(observed) or not np.isfinite(observed).all() or (observed[:_SAMPLE_SIZE] % 1).any():
        return None
    orders = date_orders(np.unique(observed))
    if known is not None and known.storage == "number":
        orders = [known.order]
    if not orders or (observed % 1).any():
        return None

    integers = np.nan_to_num(numbers).clip(0, 1e15).astype(np.int64)
    distinct, codes = np.unique(integers, return_inverse=True)
    width = sum(FIELD_WIDTHS[field] for field in orders[0])
    texts = pc.ascii_lpad(pa.array(distinct).cast(pa.string()), width, "0")
    if orders == ["ymd"] and known is None:  # 200131 may as well be the 20th of January, 1931.
        orders = ["ymd", "dmy", "mdy"]
    elif orders != ["dmY", "mdY"]:
        orders = orders[:1]
    return _spelt_dates(array, pa.DictionaryArray.from_arrays(codes, texts), is_missing, orders, known)


def _text_dates(column: Column, known: DateLayout | None) -> Dates | None:
    blanks = _BLANKS.union(map(cells.plain, column.reading.blanks))
    sample = [text.strip() for text in column.sample if cells.plain(text) not in blanks][:_SAMPLE_SIZE]
    if not sample:
        sample = [text.strip() for text in column.coded[0] if cells.plain(text) not in blanks][:_SAMPLE_SIZE]
    if not any(map(str.isdigit, "".join(sample))):
        return None
    orders = [order for order in TEXT_ORDERS if _most_match(sample, order)]
    if not orders:
        return None

    coded = pc.utf8_trim_whitespace(column.array.cast(pa.string())).fill_null("").dictionary_encode()
    is_blank = np.asarray(pc.is_in(pc.utf8_lower(coded.dictionary), pa.array(blanks)))
    return _spelt_dates(column.array, coded, is_blank[coded.indices.to_numpy()], orders, known)


def _most_match(texts: list[str], order: str) -> bool:
    regex = regex_of(order)
    n_matches = sum(regex.match(text) is not None for text in texts)
    return 2 * n_matches > len(texts)


def _spelt_dates(
    array: pa.Array, texts: pa.DictionaryArray, is_missing: Array, orders: list[str], known: DateLayout | None
) -> Dates | None:
    """Read a column's texts in whichever order makes dates of the most cells. The known one settles a tie."""
    usual = known or DateLayout("")
    orders = sorted(orders, key=lambda order: order != usual.order)
    readings = [DateTexts(texts.dictionary, order, usual.first_year) for order in orders]
    codes = texts.indices.to_numpy()
    counts = np.array([np.isfinite(reading.local_seconds)[codes[~is_missing]].sum() for reading in readings])
    odd_count = np.count_nonzero(~is_missing) - counts.max()
    if not counts.max() or (known is None and odd_count > max(1, (1 - LEAST_VALID) * counts.max())):
        return None

    best = readings[counts.argmax()]
    storage = "text" if best.order in TEXT_ORDERS else "number"
    layout = DateLayout(storage, best.order, best.pattern(), first_year=best.first_year)
    local_seconds = np.where(is_missing, np.nan, best.local_seconds[codes])
    seconds = local_seconds
    zones = None
    if "{z}" in layout.pattern:
        zones = best.zones[codes]
        seconds = local_seconds - offset_seconds(best.zones)[codes]
        [(usual_zone, _)] = Counter(zones[~is_missing]).most_common(1)
        layout = replace(layout, zone=usual_zone)
    dates = _counted(array, seconds, local_seconds, is_missing, layout, known)
    is_ambiguous = counts.tolist().count(counts.max()) > 1 and best.order != usual.order
    return replace(dates, zones=zones, is_ambiguous=is_ambiguous)


def _counted(
    array: pa.Array,
    seconds: Array,
    local_seconds: Array,
    is_missing: Array,
    layout: DateLayout,
    known: DateLayout | None,
) -> Dates:
    """Count in days if every time is a midnight on its own clock, and otherwise in seconds of UTC."""
    is_real = (seconds >= REAL_SECONDS[0]) & (seconds < REAL_SECONDS[1])
    if known is not None:
        layout = replace(layout, in_days=known.in_days, decimals=known.decimals, monthly=known.monthly)
    elif not (local_seconds[is_real] % SECONDS_A_DAY).any():
        layout = replace(layout, in_days=True, monthly=_monthly(local_seconds[is_real] // SECONDS_A_DAY))
    else:
        layout = replace(layout, decimals=_decimals(seconds[is_real]))
    values = seconds
    if layout.in_days:
        values = local_seconds / SECONDS_A_DAY
    return Dates(array, np.where(is_real, values, np.nan), layout, ~is_real & ~is_missing)


def _decimals(seconds: Array) -> int:
    microseconds = np.round(seconds % 1 * 10**_MAX_DECIMALS).astype(np.int64)
    places = 0
    while (microseconds % 10 ** (_MAX_DECIMALS - places)).any():
        places += 1
    return places


def _monthly(days: Array) -> tuple[int, ...]:
    """Return a `DateLayout`'s `monthly` for these days from 1970."""
    days = np.unique(days).astype(np.int64)
    if len(days) < _LEAST_MONTHLY:
        return ()
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    days_of_month = days - first_days(months) + 1
    if (days + 1 == first_days(months + 1)).all():
        day = 31
    elif np.ptp(days_of_month) == 0:
        day = int(days_of_month[0])
    else:
        return ()
    step = int(np.gcd.reduce(np.diff(months)))
    return step, int(months[0] % step), day
