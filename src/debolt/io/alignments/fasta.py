"""FASTA and its dialects A2M and A3M, in which a title line comes before each sequence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from debolt.io.alignments.alignment import (
    Alignment,
    check_aligned,
    check_letters,
    codes_of,
    is_spelt_as_insert,
    match_columns_by_case,
    row_totals,
)
from debolt.runtime.errors import InputError


@dataclass(frozen=True)
class FastaLayout:
    """What a file has besides titles and sequences.

    Attributes
    ----------
    comments : dict
        The comment lines that come before each sequence, by its row.
    """

    comments: dict[int, list[str]]

    def lines(self, alignment: Alignment) -> Iterator[str]:
        """Yield the file's lines, with each sequence on one."""
        for row, (title, sequence) in enumerate(zip(alignment.titles, alignment.sequences(), strict=True)):
            yield from self.comments.get(row, ())
            yield f">{title}"
            yield sequence
        yield from self.comments.get(len(alignment.titles), ())

    def extras(self) -> list[str]:
        """Name what a file of another format would lack."""
        if self.comments:
            return ["comment lines"]
        return []


def parse(lines: list[str], source: str, case_marks_inserts: bool) -> tuple[Alignment, FastaLayout]:
    """Parse a file's lines. Unless `case_marks_inserts`, only text that is plainly A2M or A3M is read as that."""
    titles, sequences, comments = _records(lines, source)
    characters = codes_of("".join(sequences))
    lengths = np.array([len(sequence) for sequence in sequences])

    if not case_marks_inserts and (lengths == lengths[0]).all():
        check_aligned(source, titles, lengths)
        rows = characters.reshape(len(titles), -1)
        return Alignment.from_rows(titles, rows, match_columns_by_case(rows)), FastaLayout(comments)

    is_match = ~is_spelt_as_insert(characters)
    match_counts = row_totals(is_match, lengths)
    if case_marks_inserts:
        check_aligned(source, titles, match_counts, "capitals and dashes, which are its match columns")
    elif not match_counts[0] or (match_counts != match_counts[0]).any():
        check_aligned(source, titles, lengths)
    return Alignment(titles, characters, lengths, is_match), FastaLayout(comments)


def _records(lines: list[str], source: str) -> tuple[list[str], list[str], dict[int, list[str]]]:
    titles: list[str] = []
    pieces: list[list[str]] = []
    comments: dict[int, list[str]] = {}
    for number, line in enumerate(lines, 1):
        line = line.lstrip()
        if line.startswith(">"):
            titles.append(line[1:])
            pieces.append([])
        elif line.startswith((";", "#")):
            comments.setdefault(len(titles), []).append(line)
        elif line:
            if not titles:
                raise InputError(f"{source}, line {number}: a sequence must come after a line that starts with >")
            letters = "".join(line.split())
            check_letters(letters, f"{source}, line {number}")
            pieces[-1].append(letters)
    if not titles:
        raise InputError(f"{source} has no sequences")
    return titles, ["".join(sequence_pieces) for sequence_pieces in pieces], comments
