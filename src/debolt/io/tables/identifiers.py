"""Telling a column of identifiers from a quantity.

An imputed identifier points at somebody else, or at nobody. But a quantity that is passed over stays noisy, so neither
a name nor the size of the numbers decides alone: the values must also behave as identifiers do.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from debolt.io.tables.dates import are_unix_times
from debolt.runtime.arrays import Array

_CLEAR_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|[gu]?uid|objid|id[ _]?(no|nr|num|number))|unnamed: \d+|__index_level_\d+__|#)|.*[a-z\d]I[Dd]"
)
_ROW_WORDS = frozenset({"index", "idx", "key", "row", "no", "respondent", "participant", "subject", "patient", "case"})
_CODE_WORDS = frozenset(
    {"nr", "num", "number", "serial", "seqn", "ref", "reference", "invoice", "ticket"}
    | {"customer", "client", "user", "member", "account", "acct", "iban", "card", "ssn", "passport"}
    | {"phone", "telephone", "tel", "mobile", "fax", "zip", "zipcode", "postcode", "postal", "fips"}
    | {"isbn", "ean", "upc", "sku", "barcode", "imei"}
)
_ORDINARY_WORD = re.compile(
    r"\w*(aid|roid|pioid|luid|quid|acid|valid|solid|lipid|brid)|bid|mid|kid|grid|covid|humid|rapid"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_LEAST_ROWS = 8  # Fewer numbers fall into a pattern by chance.
YEARS = (1500, 2100)
_CODE_DIGITS = 5  # Shorter numbers of one width are common among quantities.
_PHONE_DIGITS = 9  # With no name to go by, only numbers as long as a telephone's or an account's are suspected.
_MAX_COMPARED = 1000  # This many rows show a pattern in the digits, or a correlation.


class Hint(Enum):
    """What a column's name says: that it identifies something, that it may name rows or hold codes, or nothing."""

    CLEAR = auto()
    ROWS = auto()
    CODES = auto()
    NONE = auto()


def hint_of(name: str) -> Hint:
    """Read a name such as ``user_id``, which is clear, or ``key``, which may also be a musical one."""
    if _CLEAR_NAME.fullmatch(name):
        return Hint.CLEAR
    words = _WORD.findall(name)
    if not words or name.lower() in ("num", "number"):  # Alone, these name a count.
        return Hint.NONE
    last_word = words[-1].lower()
    ends_in_id = last_word.endswith("id") and not _ORDINARY_WORD.fullmatch(last_word)
    if ends_in_id and name.endswith("ID"):
        return Hint.CLEAR
    if ends_in_id or last_word in _ROW_WORDS:
        return Hint.ROWS
    if last_word in _CODE_WORDS or [word.lower() for word in words[-2:]] in (["zip", "code"], ["postal", "code"]):
        return Hint.CODES
    return Hint.NONE


def labels_identify(hint: Hint, labels: list[str]) -> bool:
    """Return whether a column of text holds identifiers: a subject may be S07, but may also be History."""
    if hint is Hint.ROWS:
        numbered_count = sum(any(map(str.isdigit, label)) for label in labels)
        return 2 * numbered_count > len(labels)
    return hint is Hint.CLEAR


@dataclass
class WholeNumbers:
    """A column of whole numbers.

    Attributes
    ----------
    cells : array of shape (rows,)
        Its values, with NaN for the missing ones.
    is_first : bool
        Whether it is the table's first column, where row numbers go.
    has_all_digits : bool
        Whether it is stored as integers, and not as floats such as 1.9e30.
    """

    cells: Array
    is_first: bool
    has_all_digits: bool

    def __post_init__(self) -> None:
        self.values = self.cells[~np.isnan(self.cells)]
        self.distinct, self.counts = np.unique(self.values, return_counts=True)

    def identify(self, hint: Hint, other_columns: Iterable[Array]) -> bool:
        """Return whether they are identifiers. The table's other numbers are read only if it comes to them."""
        if self._are_hashes():
            return True
        if self.distinct[0] < 0 or self.distinct[-1] <= 1:
            return False
        if hint is Hint.CLEAR or self._count_rows():
            return True
        if hint is not Hint.NONE and (self._are_codes() or self._never_repeat() or self._number_blocks()):
            return True
        if self._have_check_digits():
            return True
        return self._are_scattered() and not any(self._correlate_with(other) for other in other_columns)

    @property
    def _are_unique(self) -> bool:
        return len(self.distinct) == len(self.values)

    @property
    def _are_round(self) -> bool:
        """Whether most end in a zero, as prices and estimates do and a tenth of identifiers."""
        return bool(np.mean(self.distinct % 10 == 0) > 0.6)

    def _digit_counts(self) -> tuple[int, int]:
        return len(f"{self.distinct[0]:.0f}"), len(f"{self.distinct[-1]:.0f}")

    def _are_hashes(self) -> bool:
        """Nothing is measured to more digits than a float holds, except the time."""
        if not self.has_all_digits or np.median(np.abs(self.distinct)) < 2**53 or are_unix_times(self.distinct):
            return False
        sample = self.distinct[:_MAX_COMPARED]
        rounded_count = sum(float(f"{value:.11e}") == value for value in sample)
        return 2 * rounded_count < len(sample)

    def _count_rows(self) -> bool:
        """Row numbers use up their range. In the first column they may have gaps, or go up in even steps."""
        if len(self.values) < _LEAST_ROWS or not self._are_unique:
            return False
        is_complete = len(self.values) == len(self.cells)
        are_years = YEARS[0] <= self.distinct[0] and self.distinct[-1] <= YEARS[1]
        if not is_complete and (are_years or are_unix_times(self.distinct)):
            return False
        span = np.ptp(self.distinct) + 1
        if span <= min(len(self.cells), 1.25 * len(self.values)):
            return True
        steps = np.diff(self.values)
        if not self.is_first or (steps <= 0).any():
            return False
        return bool(np.median(steps) == 1 or (is_complete and np.ptp(steps) == 0))

    def _are_codes(self) -> bool:
        """Codes are long and of one width, but for a telephone's prefix. A few, each repeated, are categories."""
        shortest, longest = self._digit_counts()
        has_width = shortest == longest >= _CODE_DIGITS or (shortest >= _PHONE_DIGITS - 2 and longest <= shortest + 3)
        are_many = len(self.distinct) > 12 or 2 * len(self.distinct) > len(self.values)
        return has_width and are_many and not self._are_round

    def _never_repeat(self) -> bool:
        """So many values of a quantity would collide, unless it falls steadily. A first column need only rise."""
        steps = np.diff(self.values)
        if not self._are_unique or (steps < 0).all():
            return False
        if (steps == 1).all() or (self.is_first and (steps > 0).all() and not self._are_round):
            return True
        expected_collisions = len(self.values) ** 2 / (2 * (np.ptp(self.distinct) + 1))
        return bool(expected_collisions > 3)

    def _number_blocks(self) -> bool:
        """The subjects of a panel have their rows together, or take turns."""
        if len(self.distinct) < 3 or self._are_unique or 2 * self.counts.max() > len(self.values):
            return False
        block_count = np.count_nonzero(np.diff(self.values)) + 1
        takes_turns = np.ptp(self.counts) == 0 and len(self.distinct) >= _LEAST_ROWS
        return bool(takes_turns or 2 * block_count <= len(self.values))

    def _have_check_digits(self) -> bool:
        """Card numbers end in Luhn's check digit, and barcodes in GS1's. One number in ten would by chance."""
        if len(self.distinct) < _LEAST_ROWS or self.distinct[0] < 10**7 or self.distinct[-1] > 2**53:
            return False
        if self._are_round:
            return False
        digits = self.distinct[:_MAX_COMPARED, None].astype(np.int64) // 10 ** np.arange(16) % 10
        plain_sums = digits[:, 0::2].sum(axis=1)
        weighted = digits[:, 1::2]
        luhn = plain_sums + (2 * weighted - 9 * (weighted > 4)).sum(axis=1)
        gs1 = plain_sums + 3 * weighted.sum(axis=1)
        return not (luhn % 10).any() or not (gs1 % 10).any()

    def _are_scattered(self) -> bool:
        """Long numbers that fill one width evenly are issued. Quantities so varied start mostly with 1, 2 or 3."""
        shortest, longest = self._digit_counts()
        if len(self.distinct) < _LEAST_ROWS or not shortest == longest >= _PHONE_DIGITS:
            return False
        if not self.has_all_digits or self._are_round:
            return False
        first_digits = self.distinct // 10.0 ** (longest - 1)
        return bool(np.ptp(first_digits) >= 5 and np.mean(first_digits >= 4) > 0.45)

    def _correlate_with(self, other: Array) -> bool:
        """Return whether their ranks correlate with another column's by more than 3.5 standard errors."""
        rows = np.flatnonzero(~np.isnan(self.cells) & np.isfinite(other))[:_MAX_COMPARED]
        if len(rows) < _LEAST_ROWS or np.ptp(other[rows]) == 0 or np.ptp(self.cells[rows]) == 0:
            return False
        correlation = np.corrcoef(_ranks(self.cells[rows]), _ranks(other[rows]))[0, 1]
        return bool(abs(correlation) > min(3.5 / np.sqrt(len(rows)), 0.9))


def _ranks(values: Array) -> Array:
    return np.searchsorted(np.sort(values), values)
