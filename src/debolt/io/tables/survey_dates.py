"""Dates and times in Stata, SPSS and SAS, which are numbers that only a display format tells from others."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.date_reading import to_seconds
from debolt.runtime.arrays import Array

_MICROSECONDS = {"ms": 1_000, "s": 1_000_000, "day": 86_400_000_000}
_EPOCHS = {"stata": "1960-01-01", "sas": "1960-01-01", "spss": "1582-10-14"}
_MONTHS = {"month": 1, "quarter": 3, "half": 6}
_WEEKS_IN_YEAR = 52  # In Stata's calendar the last week takes the days that are left over.
_MAX_MICROSECONDS = 3 * 10**17  # about 9,500 years, which is past any date that these programs show

# For each program: a pattern of formats, what they show, and the unit that the numbers count.
_FORMATS = {
    "stata": [
        (r"%-?t[cC](HH|hh|Hh|hH):MM(:SS)?(\.s+)?(_?[aA][mM])?", "time", "ms"),
        (r"%-?t[cC].*", "timestamp", "ms"),
        (r"%-?t?d.*", "date", "day"),
        (r"%-?tw.*", "date", "week"),
        (r"%-?tm.*", "date", "month"),
        (r"%-?tq.*", "date", "quarter"),
        (r"%-?th.*", "date", "half"),
    ],
    "spss": [
        (r"(DATETIME|YMDHMS)[\d.]*", "timestamp", "s"),
        (r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*", "date", "s"),
        (r"[DM]?TIME[\d.]*", "time", "s"),
    ],
    "sas": [
        (r"(DATETIME|DATEAMPM|MDYAMPM|NLDATM[A-Z]*|DT[A-Z]+|(IS|[BE])8601D[TNZX])[\d.]*", "timestamp", "s"),
        (r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME|(IS|[BE])8601T[MZ])[\d.]*", "time", "s"),
        (
            r"(DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JUL(DAY|IAN)|MON(NAME|TH|YY)|QTRR?"
            r"|WEEKDA(TE|TX|Y)|WORDDAT[EX]|YEAR|YYMON|NLDATE[A-Z]*|EURDFDD|MINGUO|NENGO|(IS|[BE])8601DA)[\d.]*",
            "date",
            "day",
        ),
    ],
}
# For each program and what is shown: the format of a new column, and the unit that it counts.
_NEW_FORMATS = {
    "stata": {"date": ("%td", "day"), "timestamp": ("%tc", "ms"), "time": ("%tcHH:MM:SS", "ms")},
    "spss": {"date": ("DATE11", "s"), "timestamp": ("DATETIME20", "s"), "time": ("TIME8", "s")},
    "sas": {"date": ("DATE9", "day"), "timestamp": ("DATETIME20", "s"), "time": ("TIME8", "s")},
}


def to_times(numbers: pa.Array, display_format: str, program: str) -> pa.Array | None:
    """Return the dates or times that these numbers stand for, or None if they stand for none."""
    for pattern, shown, unit in _FORMATS[program]:
        if re.fullmatch(pattern, display_format):
            return _times(numbers, shown, unit, program)
    return None


def to_numbers(times: pa.Array, program: str) -> tuple[pa.Array, str] | None:
    """Return a program's numbers for these times, and their format, or None if those would be other times."""
    if pa.types.is_time(times.type):
        shown = "time"
        wanted_type = pa.time64("us")
    elif pa.types.is_duration(times.type):
        shown = "time"
        wanted_type = pa.duration("us")
    elif pa.types.is_date(times.type):
        shown = "date"
        wanted_type = pa.timestamp("us")
    elif pa.types.is_timestamp(times.type) and times.type.tz is None:
        shown = "timestamp"
        wanted_type = pa.timestamp("us")
    else:
        return None
    try:
        microseconds = times.cast(wanted_type).cast(pa.int64())
    except pa.ArrowInvalid:
        return None

    display_format, unit = _NEW_FORMATS[program][shown]
    counts = np.asarray(microseconds.fill_null(0)) - _epoch(shown, program)
    whole, remainder = np.divmod(counts, _MICROSECONDS[unit])
    numbers = whole + remainder / _MICROSECONDS[unit]
    if not np.array_equal(_as_microseconds(numbers, unit), counts):
        return None
    return pa.array(numbers, mask=np.asarray(times.is_null())), display_format


def to_numbers_in_format(times: pa.Array, display_format: str, program: str) -> Array:
    """Return the numbers that stand for these times in a column of this format, with NaN for the missing ones."""
    shown, unit = next(rest for pattern, *rest in _FORMATS[program] if re.fullmatch(pattern, display_format))
    microseconds = 1e6 * to_seconds(times) - _epoch(shown, program)
    if unit in _MICROSECONDS:
        return microseconds / _MICROSECONDS[unit]
    days = microseconds / _MICROSECONDS["day"]
    reach = np.nanmax(np.abs(days)) // 7 + 1  # No period is shorter than a week.
    periods = np.arange(-reach, reach + 1)
    latest_started = np.searchsorted(_first_days(periods, unit), days, side="right") - 1
    return np.where(np.isnan(days), np.nan, periods[latest_started])


def _epoch(shown: str, program: str) -> int:
    if shown == "time":
        return 0
    return int(np.datetime64(_EPOCHS[program], "us").astype(np.int64))


def _as_microseconds(numbers: Array, unit: str) -> Array:
    """The whole part is scaled as an integer, since the product has more digits than a float."""
    whole = np.floor(numbers)
    fraction = np.rint((numbers - whole) * _MICROSECONDS[unit])
    return whole.astype(np.int64) * _MICROSECONDS[unit] + fraction.astype(np.int64)


def _first_days(periods: Array, unit: str) -> Array:
    """Return the day on which each of Stata's weeks, months, quarters or half-years starts."""
    periods = np.floor(periods).astype(np.int64)
    if unit == "week":
        years, weeks = np.divmod(periods, _WEEKS_IN_YEAR)
        days = (np.datetime64("1960", "Y") + years).astype("M8[D]") + 7 * weeks
    else:
        days = (np.datetime64("1960-01", "M") + periods * _MONTHS[unit]).astype("M8[D]")
    return (days - np.datetime64("1960-01-01")).astype(np.float64)


def _times(numbers: pa.Array, shown: str, unit: str, program: str) -> pa.Array | None:
    values = np.asarray(numbers.cast(pa.float64()).fill_null(0))
    if np.abs(values).max() > _MAX_MICROSECONDS / _MICROSECONDS.get(unit, _MICROSECONDS["day"]):
        return None
    if unit not in _MICROSECONDS:
        values = _first_days(values, unit)
        unit = "day"
    counts = _as_microseconds(values, unit) + _epoch(shown, program)
    microseconds = pa.array(counts, mask=np.asarray(numbers.is_null()))

    if shown == "time" and counts.min() >= 0 and counts.max() < _MICROSECONDS["day"]:
        return microseconds.cast(pa.time64("us"))
    if shown == "time":
        return microseconds.cast(pa.duration("us"))
    timestamps = microseconds.cast(pa.timestamp("us"))
    if shown == "date" and not (counts % _MICROSECONDS["day"]).any():
        return pc.cast(timestamps, pa.date32())
    return timestamps
