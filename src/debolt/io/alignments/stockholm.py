"""Stockholm files. One is written back by changing the letters in its lines, which leaves all else as it was."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from debolt.io.alignments.alignment import (
    GAPS,
    Alignment,
    check_aligned,
    check_letters,
    codes_of,
    match_columns_by_case,
)
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_HEADER = "# STOCKHOLM 1.0"
_END = "//"
_REFERENCE = "#=GC RF"  # The line that has a gap in each insert column


@dataclass(frozen=True)
class StockholmLayout:
    """A file's own lines.

    Attributes
    ----------
    original_lines : list of str
    rows : dict
        The row of the sequence that each line of letters is a part of, by the line's index.
    has_annotations : bool
        Whether it has comments or annotations other than descriptions.
    """

    original_lines: list[str]
    rows: dict[int, int]
    has_annotations: bool

    def lines(self, alignment: Alignment) -> Iterator[str]:
        """Yield the file's lines with this alignment's letters in them."""
        sequences = alignment.sequences()
        written = [0] * len(sequences)
        for index, line in enumerate(self.original_lines):
            if index in self.rows:
                row = self.rows[index]
                before, old_letters, after = line.rpartition(line.split()[1])
                start = written[row]
                written[row] += len(old_letters)
                line = before + sequences[row][start : written[row]] + after
            yield line

    def extras(self) -> list[str]:
        """Name what a file of another format would lack."""
        if self.has_annotations:
            return ["Stockholm annotations"]
        return []


def parse(lines: list[str], source: str) -> tuple[Alignment, StockholmLayout]:
    """Parse the lines of a file that holds one alignment, in any number of blocks."""
    body = _body(lines, source)
    rows_by_name: dict[str, int] = {}
    rows_by_line: dict[int, int] = {}
    pieces: dict[str, list[str]] = defaultdict(list)
    for index, line in body.items():
        if line.startswith("#"):
            continue
        place = f"{source}, line {index + 1}"
        words = line.split()
        if len(words) != 2:
            raise InputError(f"{place} should have a name and then a sequence, with no spaces in either")
        name, letters = words
        check_letters(letters, place)
        rows_by_line[index] = rows_by_name.setdefault(name, len(rows_by_name))
        pieces[name].append(letters)
    if not pieces:
        raise InputError(f"{source} has no sequences")

    descriptions, reference, has_annotations = _annotations([line for line in body.values() if line.startswith("#")])
    titles = [" ".join([name, *descriptions.get(name, ())]) for name in pieces]
    sequences = ["".join(sequence_pieces) for sequence_pieces in pieces.values()]
    check_aligned(source, titles, np.array([len(sequence) for sequence in sequences]))
    rows = codes_of("".join(sequences)).reshape(len(sequences), -1)
    alignment = Alignment.from_rows(titles, rows, _match_columns(rows, reference, source))
    return alignment, StockholmLayout(lines, rows_by_line, has_annotations)


def check_names(titles: list[str], target: str) -> None:
    """Refuse titles whose first words can't be the names of a Stockholm file's sequences."""
    names = Counter(_name_and_description(title)[0] for title in titles)
    for name, count in names.items():
        if count > 1:
            raise InputError(f"{target} needs distinct names, and {count} sequences are {name!r}: write .a2m")
        if not name or name.startswith(("#", _END)):
            raise InputError(f"{target} can't have a sequence named {name!r}: write .a2m")


def new_lines(alignment: Alignment, is_track: Array) -> Iterator[str]:
    """Yield the lines of a new file for a padded alignment. Rows that are tracks become column annotations."""
    yield _HEADER
    labelled_rows = []
    track_rows = []
    for title, sequence, track in zip(alignment.titles, alignment.sequences(), is_track, strict=True):
        name, description = _name_and_description(title)
        if track:
            track_rows.append((f"#=GC {name}", sequence))
            continue
        labelled_rows.append((name, sequence))
        if description:
            yield f"#=GS {name} DE {description}"
    labelled_rows += track_rows
    if alignment.has_inserts:
        match_columns = alignment.is_match[: alignment.lengths[0]]
        labelled_rows.append((_REFERENCE, "".join(np.where(match_columns, "x", "."))))

    label_width = max(len(label) for label, _ in labelled_rows)
    for label, sequence in labelled_rows:
        yield f"{label:<{label_width}} {sequence}"
    yield _END


def _body(lines: list[str], source: str) -> dict[int, str]:
    """Return the lines between the header and the end that have anything in them, by their indices."""
    filled = {index: line.strip() for index, line in enumerate(lines) if line.strip()}
    texts = list(filled.values())
    if not texts or not texts[0].startswith("# STOCKHOLM"):
        raise InputError(f"{source} isn't a Stockholm file, whose first line is {_HEADER!r}")
    if texts.count(_END) > 1:
        raise InputError(f"{source} holds {texts.count(_END)} alignments: put one in a file, as esl-afetch does")
    if texts[-1] != _END:
        raise InputError(f"{source} doesn't end with a line of {_END}, so it may have been cut short")
    return dict(list(filled.items())[1:-1])


def _annotations(lines: list[str]) -> tuple[dict[str, list[str]], str, bool]:
    """Return each name's lines of description, the reference annotation, and whether there is anything else."""
    descriptions = defaultdict(list)
    reference = ""
    has_others = False
    for line in lines:
        match line.split(maxsplit=3):
            case ["#=GS", name, "DE", description]:
                descriptions[name].append(description)
            case ["#=GC", "RF", characters]:
                reference += characters
                has_others = True
            case _:
                has_others = True
    return descriptions, reference, has_others


def _match_columns(rows: Array, reference: str, source: str) -> Array:
    if not reference:
        return match_columns_by_case(rows)
    if len(reference) != rows.shape[1]:
        raise InputError(f"{source}: {_REFERENCE} has {len(reference)} columns, and the sequences have {rows.shape[1]}")
    match_columns = np.array([character not in GAPS for character in reference])
    if not match_columns.any():
        raise InputError(f"{source}: {_REFERENCE} has only gaps, so there are no match columns")
    return match_columns


def _name_and_description(title: str) -> tuple[str, str]:
    name, description, *_ = [*title.split(maxsplit=1), "", ""]
    return name, description
