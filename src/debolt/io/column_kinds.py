"""Finding each column's kind from its values."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.privacy import FEWEST_ROWS, inner_rank, round_number_below
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

FEW_LEVELS = 12
MOST_CODES = 32  # More whole numbers than this are taken for categories only if the user says so.
_PILE = 0.02  # of a column's values
_GREY_LEVELS = 255


class Told(StrEnum):
    """What a user may say of a column. Two categories are bits."""

    CATEGORY = "category"
    ORDERED = "ordered"
    REAL = "real"

    @classmethod
    def parse(cls, word: Any) -> "Told":
        stems = {"cat": cls.CATEGORY, "bit": cls.CATEGORY, "ord": cls.ORDERED, "rea": cls.REAL}
        if str(word).strip().lower()[:3] not in stems:
            raise InputError(f"a column's kind is category, ordered or real, not {word!r}")
        return stems[str(word).strip().lower()[:3]]


@dataclass(frozen=True)
class Found:
    """labels: of a column's states, or None if priors take it as a real. ordered: whether they are levels in order.

    low, high, step: such a real's bounds, and the spacing of its values if they are whole.
    gaps: from each bound at which values pile up to the next value, or zero.
    """

    labels: tuple[Any, ...] | None = None
    ordered: bool = False
    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    gaps: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class Tally:
    """A column's distinct numbers, rising, and how often each occurs. A column of many has only some counted."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, column: Array) -> "Tally":
        return cls(*np.unique(column[column == column].astype(np.float64), return_counts=True))

    @property
    def is_whole(self) -> bool:
        return len(self.values) > 0 and not (self.values % 1).any() and np.abs(self.values).max() < 2**53

    @property
    def is_bits(self) -> bool:
        return len(self.values) > 0 and bool(np.isin(self.values, (0, 1)).all())

    @property
    def step(self) -> float:
        """The spacing of whole numbers. A few values may share a wider one by luck."""
        gaps = np.diff(self.values).astype(np.int64)
        return float(np.gcd.reduce(gaps)) if len(gaps) > 1 and self.counts.sum() >= 20 else 1.0

    @property
    def is_numbering(self) -> bool:
        """Whether they count up from about zero, with few gaps."""
        return self.is_whole and self.values[0] in (-1, 0, 1) and self.values[-1] <= 2 * len(self.values) + 2

    @property
    def roughness(self) -> float:
        """Von Neumann's ratio for the ranks of the counts: 2 for labels in no order, and less for levels."""
        if np.ptp(self.counts) == 0:
            return 2.0
        ranks = np.argsort(np.argsort(self.counts, kind="stable"))
        return float(np.square(np.diff(ranks)).sum() / np.square(ranks - ranks.mean()).sum())

    @property
    def has_one_peak(self) -> bool:
        """Whether the counts rise and then fall, but for luck, and aren't level. Those of ratings and of counts do."""
        steps = np.diff(2 * np.sqrt(self.counts)) / np.sqrt(2)  # in standard errors
        turns = np.sign(steps[np.abs(steps) > 2])
        return len(turns) > 1 and not (np.diff(turns) > 0).any()

    @property
    def inner_ends(self) -> tuple[float, float]:
        """The fifth lowest and the fifth highest value, which no one row can move far."""
        total = self.counts.sum()
        rank = inner_rank(total)
        low, high = self.values[np.searchsorted(self.counts.cumsum(), [rank, total - rank + 1])]
        return float(low), float(high)

    @property
    def labels(self) -> tuple[Any, ...]:
        return (
            (0, 1) if self.is_bits else tuple((self.values.astype(np.int64) if self.is_whole else self.values).tolist())
        )


def could_be_codes(tally: Tally) -> bool:
    """Whether flips can be meant for it."""
    return tally.is_bits or (tally.is_whole and 2 <= len(tally.values) <= min(MOST_CODES, tally.counts.sum() / 2 + 1))


def why_not_categories(distinct: int, filled: int) -> str | None:
    """For a column of text."""
    if distinct > filled / 2 or distinct < 2:
        return "text"
    if distinct > MAX_CATEGORIES:
        return f"over {MAX_CATEGORIES} categories"
    return None


def spelt_alike(labels: Iterable[str | None]) -> tuple[str, str] | None:
    """Two that differ only in case, spacing, a full stop or Unicode form. Short ones, such as Aa and AA, are codes."""
    first: dict[str, str] = {}
    for label in filter(None, labels):
        key = " ".join(unicodedata.normalize("NFKC", label).split()).rstrip(".")
        if (other := first.setdefault(key.casefold() if len(key) > 2 else key, label)) != label:
            return other, label
    return None


def as_categories(labels: tuple[Any, ...], name: Any, ordered: bool = False) -> Found:
    if not 2 <= len(labels) <= MAX_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(labels):,} different values, and a column of categories must have from 2 to "
            f"{MAX_CATEGORIES}"
        )
    return Found(labels, ordered and len(labels) > 2)


def of_exact(tally: Tally, told: Told | None, name: Any) -> Found:
    """A column of numbers with no noise."""
    distinct, rows = len(tally.values), tally.counts.sum()
    if told is Told.CATEGORY or (told is Told.ORDERED and 2 <= distinct <= FEW_LEVELS):
        return as_categories(tally.labels, name, told is Told.ORDERED)
    if told is Told.REAL or not tally.is_whole:
        return _bounded(tally, 0.0)
    if told is None and (tally.is_bits or (2 <= distinct <= MOST_CODES and rows >= 3 * distinct)):
        # Years and months of credit are quantities, however few. Postcodes are far apart, and each is repeated.
        scattered = np.ptp(tally.values) > 3 * distinct * tally.step and np.median(tally.counts) >= 5
        if distinct <= 2 or (distinct <= FEW_LEVELS and (tally.is_numbering or scattered)):
            return Found(tally.labels, distinct > 3 and tally.is_numbering and tally.has_one_peak)
        if tally.is_numbering and tally.roughness > 1 and rows >= 10 * distinct:
            return Found(tally.labels)
    return _bounded(tally, tally.step)


def of_noisy(tally: Tally, told: Told | None, spread: float, name: Any) -> Found:
    """A column of numbers under a noise on numbers, of about this standard deviation."""
    if told is Told.CATEGORY or (told is Told.ORDERED and len(tally.values)):
        # The noise carries values past the lowest and the highest level.
        ends = tally.values[np.searchsorted(tally.counts.cumsum(), np.array([0.02, 0.98]) * tally.counts.sum())]
        low, high = tally.values[[0, -1]] if tally.is_whole else np.round(ends + np.array([spread, -spread]))
        if told is Told.CATEGORY or 0 < high - low < MOST_CODES:
            return as_categories(tuple(range(int(low), int(min(high, low + MAX_CATEGORIES)) + 1)), name, True)
    # Rounding a best guess costs little only where the noise is many times the spacing.
    step = 1.0 if told is Told.ORDERED or (told is None and tally.is_whole and spread >= 4) else 0.0
    low, high = _piles(tally)
    return Found(low=np.ceil(low) if step else low, high=high, step=step)


def shared(found: list[Found], tallies: list[Tally | None]) -> list[Found]:
    """Many columns in one alphabet, as a sequence's sites are, are all given the whole of it."""
    sets = [
        set(own.labels or ()) if tally is None else set(tally.values.tolist())
        for own, tally in zip(found, tallies, strict=True)
    ]
    alphabet = set().union(*(own for own in sets if len(own) <= MOST_CODES))
    alike = len(sets) >= 8 and max(map(len, sets)) <= MOST_CODES and len({type(label) for label in alphabet}) == 1
    if not alike or not FEW_LEVELS < len(alphabet) <= 1.25 * max(map(len, sets)):
        return found
    if tallies[0] is None:
        return [Found(tuple(sorted(alphabet)))] * len(found)
    letters = np.array(sorted(alphabet))
    whole = Tally(letters, np.zeros(len(letters), int))
    for tally in filter(None, tallies):
        whole.counts[np.searchsorted(letters, tally.values)] += tally.counts
    if not whole.is_whole:
        return found
    rough = [tally.roughness for tally in tallies if tally is not None and len(tally.values) > len(alphabet) / 2]
    noise_alone = np.median([tally.counts.max() for tally in tallies if tally is not None]) < 30
    # Grey levels are commonest at an end, and letters anywhere.
    at_an_end = np.mean(
        [tally.counts.argmax() in (0, len(tally.counts) - 1) for tally in tallies if tally and len(tally.counts)]
    )
    if whole.is_numbering and np.median(rough) > 1.35 and at_an_end < 0.5 and not noise_alone:
        return [Found(whole.labels)] * len(found)
    return [_bounded(whole, 1.0)] * len(found)


def _piles(tally: Tally) -> tuple[float, float]:
    """The ends at which values pile up, as they do when they are cut off there."""
    counts, ends = tally.counts, [-np.inf, np.inf]
    for end, beside in ((0, 1), (-1, -2)) if len(counts) > 2 else ():
        if counts[end] >= max(_PILE * counts.sum(), 2 * counts[beside], FEWEST_ROWS):
            ends[end] = float(tally.values[end])
    return ends[0], ends[1]


def _bounded(tally: Tally, step: float) -> Found:
    """Whole numbers stay in about their range. Reals keep their sign, and stay shares or percentages.

    A bound or a gap is exact only where at least five rows have that value.
    """
    if not len(tally.values):
        return Found()
    least, most = tally.values[[0, -1]].tolist()
    low, high = _piles(tally)
    gaps = (
        _gap(tally, 0, 1) if low == least else 0.0,
        _gap(tally, -1, -2) if high == most else 0.0,
    )
    if step:
        low, high = _whole_bounds(tally, step)
        return Found(low=low, high=high, step=step, gaps=gaps)
    full = next((full for full in (1, 100) if least >= 0 and 0.8 * full < most <= full), 0 if most <= 0 else np.inf)
    return Found(low=max(low, _floor(tally)), high=min(high, full), gaps=gaps)


def _gap(tally: Tally, end: int, beside: int) -> float:
    """Return the distance from a pile to the next value, rounded down if few rows have that value."""
    gap = float(abs(tally.values[beside] - tally.values[end]))
    if tally.counts[beside] >= FEWEST_ROWS:
        return gap
    return round_number_below(gap)


def _floor(tally: Tally) -> float:
    """Return the lower bound of reals. It is positive if they all are, so that they can have their logarithm taken."""
    least = tally.values[0]
    if least < 0:
        return -np.inf
    if least == 0:
        return 0.0
    return float(10.0 ** np.floor(np.log10(min(least / 2, tally.inner_ends[1] / 100))))


def _whole_bounds(tally: Tally, step: float) -> tuple[float, float]:
    """Return bounds for whole numbers of this spacing: their ends, less any outliers, rounded outward."""
    least, most = tally.values[[0, -1]].tolist()
    inner_low, inner_high = tally.inner_ends
    reach = inner_high - inner_low
    # The grid has four to ten steps in the range, so a short scale of ratings keeps its true ends.
    grid = max(round_number_below(reach / 4), 1.0)
    low = least
    if tally.counts[0] < FEWEST_ROWS:
        rounded = grid * np.floor(max(least, inner_low - reach) / grid)
        if least > 0:
            rounded = max(rounded, 1.0)
        low = inner_low - step * ((inner_low - rounded) // step)
    high = most
    if tally.counts[-1] < FEWEST_ROWS:
        rounded = grid * np.ceil(min(most, inner_high + reach) / grid)
        if most <= _GREY_LEVELS:
            rounded = min(rounded, _GREY_LEVELS)
        high = inner_high + step * ((rounded - inner_high) // step)
    return float(low), float(high)
