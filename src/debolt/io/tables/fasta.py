"""Aligned sequences as a table with a column for each site, which is a match column of the alignment."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from debolt.io.alignments.alignment import GAPS, Alignment, as_matches, check_letters, codes_of, is_one_of
from debolt.io.alignments.formats import FORMATS, AlignmentFile
from debolt.io.files.text import suffix_of
from debolt.io.tables.base import Table, check_size
from debolt.io.tables.column import Reading
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = tuple(FORMATS)
_NUCLEOTIDES = "ACGTUN"
# Ambiguity codes make up little of a DNA alignment, and these six letters only about a third of a protein's.
_LEAST_NUCLEOTIDE_SHARE = 0.9


class FastaTable(Table):
    """The match columns of a FASTA, A2M, A3M or Stockholm file. Its inserts and annotations pass through.

    Case is ignored, and a gap is a letter of its own. X, ?, and among nucleotides N, are missing values.

    Attributes
    ----------
    titles : list of str
        Each sequence's name and description.
    alphabet : list of str
        The letters of all the sites.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self._file = AlignmentFile.read(path)
        alignment = self._file.alignment
        self._sequence_rows = np.flatnonzero(~self._file.is_track())
        if not len(self._sequence_rows):
            raise InputError(f"{path} has no sequences")
        check_size(path, *alignment.matches.shape)
        self.titles = [alignment.titles[row] for row in self._sequence_rows]
        self._sites = as_matches(alignment.matches[self._sequence_rows])

        letter_counts = _letter_counts(self._sites)
        missing_letters = {"X", "?", *(blank.upper() for blank in reading.blanks)}
        if _are_nucleotides(letter_counts):
            missing_letters.add("N")
        self.alphabet = sorted(letter_counts.keys() - missing_letters)
        self._labels_by_code = np.full(256, None, object)
        for letter in self.alphabet:
            self._labels_by_code[ord(letter)] = letter

        super().__init__(str(path), [], self._sites.shape, reading)
        if alignment.has_inserts:
            progress.note(f"Only the {self._sites.shape[1]:,} match columns of {path} are modelled, not its inserts.")

    def is_text(self, column: int) -> bool:
        """Return True, since even a digit is a letter here."""
        return True

    def why_not_data(self, column: int) -> str | None:
        """Say that a site holds no numbers."""
        return "text"

    def why_not_categories(self, column: int) -> str | None:
        """Return None, since every site is categorical."""
        return None

    def labels(self, column: int) -> Array:
        """Return a site's letters in capitals, with None where one is missing."""
        return self._labels_by_code[self._sites[:, column]]

    def check_output(self, path: Path) -> None:
        """Refuse an alignment that can't be written to this path, and note what a file there can't hold."""
        if is_alignment(path):
            self._file.check_writable(path)
        losses = self._file.losses(path)
        if losses:
            progress.note(f"{path} can't hold these parts of {self.source}: {', '.join(losses)}.")

    def write_tables(self, path: Path, columns: list[int], tables: Sequence["pd.DataFrame | Array"]) -> None:
        """Write the alignment once for each table, with that table's letters at these sites."""
        self._file.write(path, [self._with_letters(columns, table) for table in tables])

    def _with_letters(self, columns: list[int], table: "pd.DataFrame | Array") -> Alignment:
        import pandas as pd

        labels = np.asarray(table, object)
        is_missing = pd.isna(labels)
        letters = as_matches(_codes_of_labels(np.where(is_missing, "X", labels)))
        is_changed = ~is_missing & (letters != self._sites[:, columns])

        matches = self._file.alignment.matches.copy()
        cells = np.ix_(self._sequence_rows, np.array(columns))
        old_letters = matches[cells]
        matches[cells] = np.where(is_changed, _spelt_like(letters, old_letters, matches), old_letters)
        return self._file.alignment.with_matches(matches)

    def _line(self, row: int) -> str:
        return f"{self.source}, {self.titles[row]!r}"

    def _array(self, column: int) -> pa.Array:
        return pa.array(list(self._sites[:, column].tobytes().decode()), pa.string())


def is_alignment(path: Path) -> bool:
    """Return whether the path is named as an alignment, which may be compressed."""
    return suffix_of(path) in SUFFIXES


def write_sequences(path: Path, titles: list[str], rows: list[list[str]]) -> None:
    """Write new sequences of one length, in which every column is a match column."""
    characters = _codes_of_labels(np.array(rows, str))
    alignment = Alignment.from_rows(titles, characters, np.ones(characters.shape[1], bool))
    AlignmentFile(alignment).write(path, [alignment])


def _codes_of_labels(labels: Array) -> Array:
    text = "".join(labels.ravel().tolist())
    check_letters(text, "the model's categories")
    if len(text) != labels.size:
        raise InputError("the model's categories aren't all single letters, so they can't be written as sequences")
    return codes_of(text).reshape(labels.shape)


def _letter_counts(characters: Array) -> dict[str, int]:
    counts = np.bincount(characters.ravel())
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}


def _are_nucleotides(letter_counts: dict[str, int]) -> bool:
    """Gaps and unknown letters don't count, since a deep protein alignment can be nearly all gaps."""
    known_count = sum(count for letter, count in letter_counts.items() if letter not in "-X?")
    nucleotide_count = sum(letter_counts.get(letter, 0) for letter in _NUCLEOTIDES)
    return nucleotide_count > _LEAST_NUCLEOTIDE_SHARE * known_count


def _spelt_like(letters: Array, old_letters: Array, matches: Array) -> Array:
    """Give new capitals the case of the letters that they replace, and new gaps the file's commonest spelling."""
    counts = _letter_counts(matches)
    usual_gap = max(GAPS, key=lambda gap: counts.get(gap, 0))
    lower_count = sum(count for letter, count in counts.items() if letter.islower())
    upper_count = sum(count for letter, count in counts.items() if letter.isupper())
    if lower_count > upper_count:
        wants_lower_case = ~is_one_of(old_letters, string.ascii_uppercase)
    else:
        wants_lower_case = is_one_of(old_letters, string.ascii_lowercase)

    lower_letters = np.frombuffer(letters.tobytes().lower(), np.uint8).reshape(letters.shape)
    letters = np.where(wants_lower_case, lower_letters, letters)
    return np.where(letters == ord("-"), ord(usual_gap), letters)
