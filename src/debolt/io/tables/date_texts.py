"""Dates and times that are spelt out: the orders of their fields, and the times that those fields stand for."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.dates import FIELD_WIDTHS
from debolt.runtime.arrays import Array

SECONDS_A_DAY = 86_400
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_CLOCK = r"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,9}))?)?(?: ?(?P<p>[AaPp][Mm]))?"
_TIME = rf"(?:(?:T|,? +){_CLOCK}(?: ?(?P<z>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?)?"
_YEAR = r"(?P<Y>\d{4})"
_SHORT_YEAR = r"(?P<y>\d\d)"
_MONTH = r"(?P<m>\d\d?)"
_NAME = r"(?P<b>[A-Za-z]{3,9})"
_DAY = r"(?P<d>\d\d?)"
# Three short numbers with points between them are more often a version, unless each has two digits.
TEXT_ORDERS = {
    "Y/m/d": f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
    "d/m/Y": f"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_TIME}",
    "m/d/Y": f"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}{_TIME}",
    "d/m/y": f"{_DAY}[-/]{_MONTH}[-/]{_SHORT_YEAR}{_TIME}",
    "m/d/y": f"{_MONTH}[-/]{_DAY}[-/]{_SHORT_YEAR}{_TIME}",
    "y-m-d": rf"{_SHORT_YEAR}-(?P<m>\d\d)-(?P<d>\d\d){_TIME}",
    "d.m.y": rf"(?P<d>\d\d)\.(?P<m>\d\d)\.{_SHORT_YEAR}{_TIME}",
    "d b Y": f"{_DAY}[- /]?{_NAME}[- /]?{_YEAR}{_TIME}",
    "d b y": f"{_DAY}[- /]?{_NAME}[- /]?{_SHORT_YEAR}{_TIME}",
    "b d Y": f"{_NAME} {_DAY},? {_YEAR}{_TIME}",
    "b Y": f"{_NAME}[- /]{_YEAR}",
    "Y b": f"{_YEAR}[- /]{_NAME}",
    "Y/m": rf"{_YEAR}[-/](?P<m>\d\d)",
    "m/Y": f"{_MONTH}/{_YEAR}",
    "Y q": f"{_YEAR}[- ]?[Qq](?P<q>[1-4])",
    "H:M": _CLOCK,
}

_SHORT_MONTH_NAMES = [name[:3] for name in MONTH_NAMES]
_LATEST_CENTURY = 69  # As in POSIX, the years up to 68 are in the 2000s if nothing says otherwise.


@dataclass
class DateTexts:
    """Texts, read as dates with one order of fields. A text that isn't such a date gives NaN.

    Attributes
    ----------
    texts : pyarrow.Array
    order : str
        A key of `TEXT_ORDERS`, or else the fields of a number, such as "Ymd".
    known_first_year : int
        What `first_year` is to be, or zero to infer it.
    """

    texts: pa.Array
    order: str
    known_first_year: int = 0

    def __post_init__(self) -> None:
        self._regex = regex_of(self.order)
        self._fields = pc.extract_regex(self.texts, self._regex.pattern)

    @cached_property
    def local_seconds(self) -> Array:
        """The seconds from 1970 on each text's own clock, or from midnight if it has no date."""
        months = self._months()
        days = self._numbers("d", 1)
        month_count = 12 * (self._years() - 1970) + months - 1
        month_start = first_days(month_count)
        is_valid = (months >= 1) & (months <= 12) & (days >= 1) & (month_start + days <= first_days(month_count + 1))

        hours = self._numbers("H", 0)
        half = pc.utf8_lower(self._field("p"))
        is_24_hour = np.asarray(pc.equal(half, ""))
        is_afternoon = np.asarray(pc.equal(half, "pm"))
        hours = np.where(is_24_hour, hours, hours % 12 + 12 * is_afternoon)
        minutes = self._numbers("M", 0)
        seconds = self._numbers("S", 0)
        clock = 3600 * hours + 60 * minutes + seconds
        is_valid &= (minutes < 60) & (seconds <= 60) & (clock <= SECONDS_A_DAY) & np.asarray(self._fields.is_valid())

        fractions = np.asarray(pc.ascii_rpad(self._field("f"), 9, "0").cast(pa.int64())) / 1e9
        return np.where(is_valid, SECONDS_A_DAY * (month_start + days - 1) + clock + fractions, np.nan)

    @property
    def zones(self) -> Array:
        """Each text's offset from UTC as it is spelt, or empty text."""
        return self._field("z").to_numpy(zero_copy_only=False)

    @property
    def first_year(self) -> int:
        """The first year that two digits stand for. The century turns over in the widest gap between the years."""
        if self.known_first_year or "y" not in self._regex.groupindex:
            return self.known_first_year
        years = np.unique(self._numbers("y", 0)[np.asarray(self._fields.is_valid())])
        gaps = np.diff(years, prepend=years[-1] - 100)
        first = years[gaps.argmax()]
        century = 2000
        if first >= _LATEST_CENTURY or first > years[0]:
            century = 1900
        return int(century + first - (gaps.max() - 1) // 2)

    def pattern(self) -> str:
        """Return a format string that spells a date as the longest of the texts is spelt."""
        lengths = np.where(np.isnan(self.local_seconds), 0, pc.utf8_length(self.texts))
        example = self.texts[int(lengths.argmax())].as_py()
        match = self._regex.match(example)
        assert match is not None
        pattern = example
        for name in sorted(self._regex.groupindex, key=match.start, reverse=True):
            if match[name]:
                pattern = pattern[: match.start(name)] + self._placeholder(name, match) + pattern[match.end(name) :]
        return pattern

    def _placeholder(self, name: str, example: re.Match[str]) -> str:
        """Return one field of that format string, with the width or the case that the texts give it."""
        text = example[name]
        lengths = np.asarray(pc.utf8_length(self._field(name)))
        if name == "z":
            return "{z}"
        if name == "f":
            return f"{{f:.{lengths.max()}}}"
        if name == "b" and lengths.max() > 3:
            name = "B"
        if name in "bBp":
            return f"{{{name}_{_case_of(text)}}}"
        if name == "H" and example.groupdict().get("p"):
            name = "I"
        if name in "md" and self._regex.groupindex.keys() >= {"m", "d"}:  # Either may show that both lack zeros.
            lengths = np.concatenate([pc.utf8_length(self._field(field)) for field in "md"])
            if pc.any(pc.starts_with(self._field(name), "0")).as_py():
                return f"{{{name}:02}}"
        return f"{{{name}:0{lengths[lengths > 0].min()}}}"

    def _field(self, name: str) -> pa.Array:
        if name not in self._regex.groupindex:
            return pa.repeat("", len(self.texts))
        return pc.struct_field(self._fields, name).fill_null("")

    def _numbers(self, name: str, default: int) -> Array:
        if name not in self._regex.groupindex:
            return np.full(len(self.texts), default)
        field = self._field(name)
        return np.asarray(pc.if_else(pc.equal(field, ""), str(default), field).cast(pa.int64()))

    def _years(self) -> Array:
        if "y" not in self._regex.groupindex:
            return self._numbers("Y", 1970)
        first_year = self.first_year
        return first_year + (self._numbers("y", 0) - first_year) % 100

    def _months(self) -> Array:
        """Return each month from 1, or 0 for a word that names none."""
        if "q" in self._regex.groupindex:
            return 3 * self._numbers("q", 1) - 2
        if "b" not in self._regex.groupindex:
            return self._numbers("m", 1)
        names = pa.array([*MONTH_NAMES, *_SHORT_MONTH_NAMES])
        places = np.asarray(pc.index_in(pc.utf8_title(self._field("b")), names).fill_null(-1))
        return np.where(places < 0, 0, places % 12 + 1)


def regex_of(order: str) -> re.Pattern[str]:
    """Return the expression that matches a whole text with this order of fields."""
    if order in TEXT_ORDERS:
        return re.compile(f"^{TEXT_ORDERS[order]}$", re.ASCII)
    groups = "".join(rf"(?P<{field}>\d{{{FIELD_WIDTHS[field]}}})" for field in order)
    return re.compile(f"^{groups}$", re.ASCII)


def first_days(months: Array) -> Array:
    """Return the day on which each month starts. Both count from the start of 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def offset_seconds(zones: Array) -> Array:
    """Return how far ahead of UTC each of these offsets is, such as "+05:30" or "Z"."""
    coded = pa.array(zones, pa.string()).dictionary_encode()
    offsets = np.zeros(len(coded.dictionary))
    for code, zone in enumerate(coded.dictionary.to_pylist()):
        if zone.startswith(("+", "-")):
            digits = zone[1:].replace(":", "").ljust(4, "0")
            hours, minutes = divmod(int(digits), 100)
            sign = -1 if zone.startswith("-") else 1
            offsets[code] = sign * (3600 * hours + 60 * minutes)
    return offsets[coded.indices.to_numpy()]


def _case_of(word: str) -> str:
    if word.isupper():
        return "upper"
    if word.islower():
        return "lower"
    return "title"
