"""Recognising dates and times that are stored as whole numbers."""

import numpy as np

from debolt.runtime.arrays import Array

FIELD_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}
_FIELD_RANGES = {
    "Y": (1800, 2100),
    "y": (0, 99),
    "m": (1, 12),
    "d": (1, 31),
    "H": (0, 24),
    "M": (0, 59),
    "S": (0, 60),
}
# Each layout has the number of different dates that it takes to rule out chance. About one number in 8 ends in a
# month, and one in 27 in a month and a day.
_LAYOUTS = {"Ymd": 2, "YmdH": 2, "YmdHM": 2, "YmdHMS": 2, "dmY": 4, "mdY": 4, "Ym": 6, "ymd": 10}
LEAST_VALID = 0.9  # The rest may be slips, or codes such as 0 and 99999999.
_UNIX_SECONDS = (6e8, 2.3e9)  # From 1989 to 2042.


def date_orders(distinct: Array) -> list[str]:
    """Return each order of fields in which these rising whole numbers spell dates, as 20200131 does in "Ymd"."""
    if distinct[-1] < 10**5 or np.median(distinct) >= 10**14:
        return []
    numbers = np.clip(distinct, 0, 10**14).astype(np.int64)
    return [layout for layout, least_count in _LAYOUTS.items() if _follow_layout(numbers, layout, least_count)]


def are_unix_times(distinct: Array) -> bool:
    """Return whether these rising numbers could all count seconds, or thousandths down to billionths, from 1970."""
    earliest, latest = _UNIX_SECONDS
    return any(earliest * unit <= distinct[0] and distinct[-1] <= latest * unit for unit in (1, 1e3, 1e6, 1e9))


def _follow_layout(numbers: Array, layout: str, least_count: int) -> bool:
    is_valid = np.ones(len(numbers), bool)
    fields = {}
    rest = numbers
    for field in reversed(layout):
        rest, fields[field] = np.divmod(rest, 10 ** FIELD_WIDTHS[field])
        low, high = _FIELD_RANGES[field]
        is_valid &= (low <= fields[field]) & (fields[field] <= high)
    is_valid &= rest == 0
    if is_valid.sum() < least_count:
        return False
    if "y" in fields:
        # Any quantity in a narrow range can look like the days of one month, and any count like the year 00.
        return bool(is_valid.all() and len(np.unique(fields["m"])) > 2 and fields["y"].any())
    # A quantity in a narrow range can also pass for the months of one year, but not skip from December to January.
    if layout == "Ym" and len(np.unique(fields["Y"][is_valid])) < 2:
        return bool(is_valid.all()) and len(numbers) == 12
    return int((~is_valid).sum()) <= max(1, (1 - LEAST_VALID) * len(numbers))
