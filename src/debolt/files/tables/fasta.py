"""Aligned sequences in FASTA, as a table with a column for each site."""

from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError
from debolt.files.tables.base import Table, check_size
from debolt.files.tables.column import Reading, as_array
from debolt.files.text import Encoding, read_text, write_text

SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa")
_NUCLEOTIDES = set("ACGTUN-")


class FastaTable(Table):
    """Case is ignored, and a gap is a letter of its own. X, ?, and among nucleotides N, are blanks.

    titles: each sequence's line, after its >. alphabet: of all the sites.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self.titles, sequences = _records(path)
        for title, sequence in zip(self.titles, sequences, strict=True):
            if len(sequence) != len(sequences[0]) or not sequence:
                raise InputError(
                    f"{path}: {title!r} has {len(sequence)} letters, and the first sequence has {len(sequences[0])}. "
                    "They must be aligned."
                )
        check_size(path, len(sequences), len(sequences[0]))
        self._letters = np.array(sequences).view("U1").reshape(len(sequences), -1)
        self._sites = (
            np.array([own.upper().replace(".", "-") for own in sequences]).view("U1").reshape(len(sequences), -1)
        )
        letters, counts = np.unique(self._sites, return_counts=True)
        nucleotides = counts[np.isin(letters, [*_NUCLEOTIDES])].sum() > 0.9 * counts.sum()
        self._blanks = {"X", "?", *"N" * int(nucleotides), *map(str.upper, reading.blanks)}
        self.alphabet = sorted(set(letters.tolist()) - self._blanks)
        super().__init__(str(path), [], self._letters.shape, reading)

    def is_text(self, column: int) -> bool:
        return True

    def why_not_data(self, column: int) -> str | None:
        return "text"

    def why_not_categories(self, column: int) -> str | None:
        return None

    def labels(self, column: int) -> Array:
        return np.where(np.isin(self._sites[:, column], [*self._blanks]), np.array(None), self._sites[:, column])

    def write_tables(self, path: Path, columns: list[int], tables: list[Any]) -> None:
        """With new letters at these sites. More tables than one are numbered in their titles."""
        titles, rows = [], []
        for number, values in enumerate(tables, 1):
            letters, new = self._letters.copy(), np.asarray(values, "U1")
            letters[:, columns] = np.where(new == self._sites[:, columns], letters[:, columns], new)
            titles += [title + f" draw={number}" * (len(tables) > 1) for title in self.titles]
            rows += letters.tolist()
        write_sequences(path, titles, rows)

    def _line(self, row: int) -> str:
        return f"{self.source}, {self.titles[row]!r}"

    def _array(self, column: int) -> Any:
        return as_array(self._sites[:, column].tolist())


def is_alignment(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def write_sequences(path: Path, titles: list[str], rows: list[list[str]]) -> None:
    write_text(path, (f">{title}\n{''.join(row)}\n" for title, row in zip(titles, rows, strict=True)), Encoding())


def _records(path: Path) -> tuple[list[str], list[str]]:
    titles: list[str] = []
    pieces: list[list[str]] = []
    for number, line in enumerate(read_text(path)[0].splitlines(), 1):
        if (line := line.strip()).startswith(">"):
            titles.append(line[1:])
            pieces.append([])
        elif line and line[0] not in ";#":
            if not titles:
                raise InputError(f"{path}, line {number}: a sequence must come after a line that starts with >")
            pieces[-1].append(letters := "".join(line.split()))
            if odd := [own for own in set(letters) if not (own.isascii() and (own.isalnum() or own in "-.*?"))]:
                raise InputError(f"{path}, line {number}: {min(odd)!r} isn't a letter of a sequence")
    if not titles:
        raise InputError(f"{path} has no sequences")
    return titles, ["".join(own) for own in pieces]
