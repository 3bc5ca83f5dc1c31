"""Inferring one column's kind, categories and bounds from its values."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.privacy import MIN_ROWS
from debolt.core.schema import Label
from debolt.io.bounds import gaps_beside_piles, piles, plausible_range, whole_range
from debolt.io.tally import MAX_CODES, Tally
from debolt.runtime.errors import InputError

FEW_LEVELS = 12  # Rating scales run to eleven points, and months to twelve.
_SECONDS_AN_HOUR = 3600
_MIN_SITES = 8  # Fewer columns than this may share their values by chance.
_ROUNDING_IS_FREE = 4  # From a noise of this standard deviation on, rounding adds under 1% to its variance.


class GivenKind(StrEnum):
    """What a user may say of a column. One with two categories is binary."""

    CATEGORY = "category"
    ORDERED = "ordered"
    REAL = "real"

    @classmethod
    def parse(cls, word: object) -> "GivenKind":
        """Take any word that starts like one of the three."""
        stems = {"cat": cls.CATEGORY, "bit": cls.CATEGORY, "ord": cls.ORDERED, "rea": cls.REAL}
        stem = str(word).strip().lower()[:3]
        if stem not in stems:
            raise InputError(f"a column's kind is category, ordered or real, not {word!r}")
        return stems[stem]


StatedKind = GivenKind | tuple[Label, ...]  # A kind, or the column's categories.


@dataclass(frozen=True)
class ColumnSpec:
    """One column of a schema.

    Attributes
    ----------
    labels : tuple or None
        Its categories, or None if priors take it as continuous.
    ordered : bool
        Whether those are levels in order.
    low, high, step : float
        A continuous column's bounds, and the spacing of its values if they are whole.
    gaps : pair of float
        From each bound at which values pile up to the next value, or zero.
    """

    labels: tuple[Label, ...] | None = None
    ordered: bool = False
    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    gaps: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def bounded(cls, tally: Tally, step: float) -> Self:
        """Describe a continuous column that has no noise, and this spacing."""
        if not len(tally.values):
            return cls()
        low, high = whole_range(tally, step) if step else plausible_range(tally)
        return cls(low=low, high=high, step=step, gaps=gaps_beside_piles(tally))


def why_not_categories(n_distinct: int, n_filled: int) -> str | None:
    """Say why a column of text isn't categorical, if it isn't."""
    if n_distinct > n_filled / 2 or n_distinct < 2:
        return "text"
    if n_distinct > MAX_CATEGORIES:
        return f"over {MAX_CATEGORIES} categories"
    return None


def spelt_alike(labels: Iterable[str | None]) -> tuple[str, str] | None:
    """Find two labels that differ only in case, spacing, a full stop or Unicode form."""
    first_spelling: dict[str, str] = {}
    for label in filter(None, labels):
        key = " ".join(unicodedata.normalize("NFKC", label).split()).rstrip(".")
        if len(key) > 2:  # Shorter ones, such as the genotypes Aa and AA, are codes.
            key = key.casefold()
        other = first_spelling.setdefault(key, label)
        if other != label:
            return other, label
    return None


def as_categories(labels: tuple[Label, ...], name: str, ordered: bool = False) -> ColumnSpec:
    """Describe a column of these categories, or refuse it if they are too few or too many."""
    if not 2 <= len(labels) <= MAX_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(labels):,} different values, and a column of categories must have from 2 to "
            f"{MAX_CATEGORIES}"
        )
    return ColumnSpec(labels, ordered and len(labels) > 2)


def of_exact(tally: Tally, given: GivenKind | None, name: str, is_nominal: bool = False) -> ColumnSpec:
    """Infer a column of numbers that has no noise. `is_nominal` says that the other columns show them to be codes."""
    n_distinct = len(tally.values)
    if given is GivenKind.CATEGORY or (given is GivenKind.ORDERED and 2 <= n_distinct <= FEW_LEVELS):
        return as_categories(tally.labels, name, given is GivenKind.ORDERED)
    if given is GivenKind.REAL or not tally.is_whole:
        return ColumnSpec.bounded(tally, 0.0)
    if is_nominal or (given is None and tally.is_binary):
        return ColumnSpec(tally.labels)
    if tally.repeats and n_distinct <= FEW_LEVELS:
        # A rare value off a short scale, as a few claims among zeros are, is one row's amount and no level.
        is_short_scale = np.ptp(tally.values) <= 2 * FEW_LEVELS * tally.step
        if is_short_scale or tally.counts.min() >= MIN_ROWS:
            return as_categories(tally.labels, name, ordered=True)
    return ColumnSpec.bounded(tally, tally.step)


def of_dates(tally: Tally, in_days: bool) -> ColumnSpec:
    """Describe a column of dates that has no noise. Even a few of them show whether they are whole minutes or hours."""
    if not tally.is_whole:
        return ColumnSpec.bounded(tally, 0.0)
    step = tally.step
    if not in_days:
        step = max(step, float(np.gcd.reduce([_SECONDS_AN_HOUR, *tally.values.astype(np.int64)])))
    return ColumnSpec.bounded(tally, step)


def of_noisy(tally: Tally, given: GivenKind | None, noise_std: float, name: str) -> ColumnSpec:
    """Infer a column of numbers under a noise on numbers."""
    if given is GivenKind.CATEGORY or (given is GivenKind.ORDERED and len(tally.values)):
        low, high = _clean_levels(tally, noise_std)
        if given is GivenKind.CATEGORY or 0 < high - low < MAX_CODES:
            return as_categories(tuple(range(low, min(high, low + MAX_CATEGORIES) + 1)), name, True)
    floor, ceiling = piles(tally)
    if given is GivenKind.ORDERED or (given is None and tally.is_whole and noise_std >= _ROUNDING_IS_FREE):
        return ColumnSpec(low=np.ceil(floor), high=ceiling, step=1.0)
    return ColumnSpec(low=floor, high=ceiling)


def share_an_alphabet(value_sets: list[set[Label]]) -> bool:
    """Tell whether these are many columns, one of which has nearly all the values that any has, and those are many."""
    if len(value_sets) < _MIN_SITES:
        return False
    alphabet = set().union(*value_sets)
    is_one_type = len({type(label) for label in alphabet}) == 1
    return is_one_type and FEW_LEVELS < len(alphabet) <= 1.25 * max(map(len, value_sets))


def with_shared_alphabet(specs: list[ColumnSpec], tallies: list[Tally | None]) -> list[ColumnSpec]:
    """Give many columns that use one alphabet, as a sequence's sites do, the whole of it. Text has no tally."""
    value_sets: list[set[Label]] = []
    for spec, tally in zip(specs, tallies, strict=True):
        value_sets.append(set(spec.labels or ()) if tally is None else set(tally.values.tolist()))
    if max(map(len, value_sets)) > MAX_CODES or not share_an_alphabet(value_sets):
        return specs
    if tallies[0] is None:
        return [ColumnSpec(tuple(sorted(set().union(*value_sets))))] * len(specs)

    pooled = Tally.pooled([tally for tally in tallies if tally is not None])
    large = [spec for spec, values in zip(specs, value_sets, strict=True) if len(values) > FEW_LEVELS]
    if not pooled.is_whole or 2 * len(large) < len(specs):  # A survey's short scales all fit inside its longest.
        return specs
    if all(spec.labels for spec in large):
        return [ColumnSpec(pooled.labels)] * len(specs)
    return [ColumnSpec.bounded(pooled, 1.0)] * len(specs)


def _clean_levels(tally: Tally, noise_std: float) -> tuple[int, int]:
    """Estimate the lowest and the highest level, past which the noise has carried some values."""
    if tally.is_whole:
        return int(tally.values[0]), int(tally.values[-1])
    low, high = tally.values[np.searchsorted(tally.counts.cumsum(), np.array([0.02, 0.98]) * tally.total)]
    return int(np.round(low + noise_std)), int(np.round(high - noise_std))
