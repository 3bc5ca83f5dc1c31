"""An alignment's characters, which of them are in match columns, and the ways to spell its inserts."""

import re
import string
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

GAPS = "-._~"
_FOREIGN_CHARACTER = re.compile(r"[^A-Za-z0-9*?._~-]")


def is_one_of(characters: Array, choices: str) -> Array:
    """Return which of these ASCII codes are among the choices."""
    lookup = np.zeros(256, bool)
    lookup[codes_of(choices)] = True
    return lookup[characters]


def codes_of(text: str) -> Array:
    """Return the ASCII codes of a text."""
    return np.frombuffer(text.encode("ascii"), np.uint8)


def as_matches(characters: Array) -> Array:
    """Spell characters as A2M does in match columns: in capitals, with - for a gap."""
    return _translated(characters, string.ascii_lowercase + GAPS, string.ascii_uppercase + "-" * len(GAPS))


def as_inserts(characters: Array) -> Array:
    """Spell characters as A2M does in insert columns: in lower case, with . for a gap."""
    return _translated(characters, string.ascii_uppercase + GAPS, string.ascii_lowercase + "." * len(GAPS))


def is_spelt_as_insert(characters: Array) -> Array:
    """Return which characters A2M would read as inserts."""
    return is_one_of(characters, string.ascii_lowercase + ".")


def check_letters(letters: str, place: str) -> None:
    """Refuse a character that no sequence has."""
    foreign = _FOREIGN_CHARACTER.search(letters)
    if foreign:
        raise InputError(f"{place}: {foreign[0]!r} isn't a letter of a sequence")


def check_aligned(source: str, titles: list[str], lengths: Array, unit: str = "letters") -> None:
    """Refuse sequences that are empty, or not all of one length."""
    wrong_rows = np.flatnonzero((lengths != lengths[0]) | (lengths == 0))
    if len(wrong_rows):
        row = wrong_rows[0]
        raise InputError(
            f"{source}: {titles[row]!r} has {lengths[row]} {unit}, and the first sequence has {lengths[0]}. "
            "They must be aligned."
        )


def match_columns_by_case(rows: Array) -> Array:
    """Return which columns of sequences of one length are match columns, where no format or annotation says.

    All are, unless the text is plainly A2M: some columns hold only lower case and dots, with both in use, and the
    others hold neither. Lower case alone may only mark repeats, and dots alone may be ordinary gaps.
    """
    spelt_as_insert = is_spelt_as_insert(rows)
    insert_columns = spelt_as_insert[0]
    is_dot = rows[:, insert_columns] == ord(".")
    has_dots_and_letters = is_dot.any() and not is_dot.all()
    if has_dots_and_letters and (spelt_as_insert == insert_columns).all() and not insert_columns.all():
        return ~insert_columns
    return np.ones(rows.shape[1], bool)


@dataclass(frozen=True)
class Alignment:
    """Sequences that all have the same number of characters in match columns, and any inserts between those.

    Attributes
    ----------
    titles : list of str
        Each sequence's name, and then any description.
    characters : array of uint8
        All the sequences end to end, as they are spelt.
    lengths : array of shape (n_sequences,)
        The number of characters in each.
    is_match : array of bool
        Whether each character is in a match column.
    """

    titles: list[str]
    characters: Array
    lengths: Array
    is_match: Array

    @classmethod
    def from_rows(cls, titles: list[str], rows: Array, match_columns: Array) -> "Alignment":
        """Build an alignment from a matrix of characters with a row for each sequence."""
        lengths = np.full(len(rows), rows.shape[1])
        return cls(titles, rows.ravel(), lengths, np.tile(match_columns, len(rows)))

    @cached_property
    def matches(self) -> Array:
        """The characters in match columns, with a row for each sequence."""
        return self.characters[self.is_match].reshape(len(self.titles), -1)

    @property
    def has_inserts(self) -> bool:
        """Whether any character is outside the match columns."""
        return not self.is_match.all()

    def sequences(self) -> list[str]:
        """Return each sequence as text."""
        text = self.characters.tobytes().decode("ascii")
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths
        return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def with_matches(self, matches: Array) -> "Alignment":
        """Return a copy with these characters in its match columns."""
        characters = self.characters.copy()
        characters[self.is_match] = matches.ravel()
        return replace(self, characters=characters)

    def with_inserts_marked(self) -> "Alignment":
        """Return a copy whose case and gaps tell inserts from matches, as those of A2M do."""
        characters = np.where(self.is_match, as_matches(self.characters), as_inserts(self.characters))
        return replace(self, characters=characters)

    def with_dashes(self) -> "Alignment":
        """Return a copy with - for every gap."""
        return replace(self, characters=_translated(self.characters, GAPS, "-" * len(GAPS)))

    def unpadded(self) -> "Alignment":
        """Return a copy with no gaps in its inserts, as A3M has."""
        kept = self.is_match | ~is_one_of(self.characters, GAPS)
        lengths = row_totals(kept, self.lengths)
        return Alignment(self.titles, self.characters[kept], lengths, self.is_match[kept])

    def padded(self) -> "Alignment":
        """Return a copy in which dots pad the inserts, so that every match column is a column of the text."""
        if self._is_padded:
            return self
        rows, slots, offsets = self._insert_places
        slot_widths = self._slot_widths()
        slot_starts = np.cumsum(slot_widths + 1) - (slot_widths + 1)
        match_columns = np.zeros(self.padded_width(), bool)
        match_columns[slot_starts[1:] - 1] = True

        characters = np.full((len(self.titles), len(match_columns)), ord("."), np.uint8)
        characters[:, match_columns] = self.matches
        characters[rows, slot_starts[slots] + offsets] = self.characters[~self.is_match]
        return Alignment.from_rows(self.titles, characters, match_columns)

    def padded_width(self) -> int:
        """Return the length that `padded` gives each sequence."""
        if self._is_padded:
            return int(self.lengths[0])
        return self.matches.shape[1] + int(self._slot_widths().sum())

    @cached_property
    def _is_padded(self) -> bool:
        if (self.lengths != self.lengths[0]).any():
            return False
        is_match = self.is_match.reshape(len(self.titles), -1)
        return bool((is_match == is_match[0]).all())

    @cached_property
    def _insert_places(self) -> tuple[Array, Array, Array]:
        """Each inserted character's row, its slot, and its offset in that. Slot k comes just before match column k."""
        positions = np.flatnonzero(~self.is_match)
        order = np.arange(len(positions))
        rows = np.searchsorted(np.cumsum(self.lengths), positions, side="right")
        matches_before = positions - order
        slots = matches_before - rows * self.matches.shape[1]
        # This is the same along one insert, and grows from each insert to the next.
        insert_ids = matches_before + rows
        offsets = order - np.searchsorted(insert_ids, insert_ids)
        return rows, slots, offsets

    def _slot_widths(self) -> Array:
        _, slots, offsets = self._insert_places
        widths = np.zeros(self.matches.shape[1] + 1, np.int64)
        np.maximum.at(widths, slots, offsets + 1)
        return widths


def row_totals(mask: Array, lengths: Array) -> Array:
    """Count the true entries in each of the consecutive runs that have these lengths."""
    ends = np.cumsum(lengths)
    starts = ends - lengths
    return np.array([np.count_nonzero(mask[start:end]) for start, end in zip(starts, ends, strict=True)])


def _translated(characters: Array, old: str, new: str) -> Array:
    lookup = np.arange(256, dtype=np.uint8)
    lookup[codes_of(old)] = codes_of(new)
    return lookup[characters]
