"""Reading an alignment, and writing one, in the format that a path's extension names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import numpy as np

from debolt.io.alignments import fasta, stockholm
from debolt.io.alignments.alignment import Alignment
from debolt.io.files.text import MAX_BYTES, Encoding, read_text, suffix_of, write_text
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


class Format(Enum):
    """The formats of alignments, each with its extensions."""

    FASTA = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa")
    A2M = (".a2m",)
    A3M = (".a3m",)
    STOCKHOLM = (".sto", ".stk", ".sth", ".stockholm")


FORMATS = {suffix: file_format for file_format in Format for suffix in file_format.value}

# HH-suite stores secondary structure and its like as records with these names.
_TRACK_TITLE = re.compile(r"(ss_(dssp|pred|conf)|sa_dssp|aa_(dssp|pred))(\s|$)")
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class AlignmentFile:
    """An alignment, with all that is needed to write it as it was read.

    Attributes
    ----------
    alignment : Alignment
    layout : FastaLayout or StockholmLayout, optional
        The rest of the file's text.
    format : Format, optional
        Like the layout, it is None for an alignment that came from no file.
    encoding : Encoding
    line_end : str
    """

    alignment: Alignment
    layout: fasta.FastaLayout | stockholm.StockholmLayout | None = None
    format: Format | None = None
    encoding: Encoding = Encoding()  # noqa: RUF009 - it is frozen
    line_end: str = "\n"

    @classmethod
    def read(cls, path: Path) -> "AlignmentFile":
        """Read a file, which may be compressed."""
        text, encoding = read_text(path)
        lines = _LINE_END.split(text)
        if not lines[-1]:
            lines.pop()
        first_line_end = _LINE_END.search(text + "\n")
        assert first_line_end is not None

        file_format = FORMATS[suffix_of(path)]
        layout: fasta.FastaLayout | stockholm.StockholmLayout
        if file_format is Format.STOCKHOLM:
            alignment, layout = stockholm.parse(lines, str(path))
        else:
            alignment, layout = fasta.parse(lines, str(path), case_marks_inserts=file_format is not Format.FASTA)
        return cls(alignment, layout, file_format, encoding, first_line_end[0])

    def is_track(self) -> Array:
        """Return which records are annotations of the columns rather than sequences."""
        return np.array([_TRACK_TITLE.match(title) is not None for title in self.alignment.titles])

    def check_writable(self, path: Path) -> None:
        """Refuse a conversion that this path's format can't hold."""
        target = FORMATS[suffix_of(path)]
        if target in (self.format, Format.A3M):
            return
        if target is Format.STOCKHOLM:
            stockholm.check_names(self.alignment.titles, str(path))
        if len(self.alignment.titles) * self.alignment.padded_width() > MAX_BYTES:
            raise InputError(f"with its inserts padded, {path} would hold over {MAX_BYTES:,} bytes: write .a3m")

    def losses(self, path: Path) -> list[str]:
        """Name what this file has that one at this path would lack. The path may be a table's or an array's."""
        target = FORMATS.get(suffix_of(path))
        if self.layout is None or target is self.format:
            return []
        losses = self.layout.extras()
        if target is None:
            losses.append("titles")
            if self.alignment.has_inserts:
                losses.append("inserts")
            if self.is_track().any():
                losses.append("secondary structure")
        ignores_case = target not in (Format.FASTA, Format.STOCKHOLM) or self.alignment.has_inserts
        if ignores_case and self.alignment.matches.tobytes() != self.alignment.matches.tobytes().upper():
            losses.append("lower case in match columns")
        return losses

    def write(self, path: Path, versions: Sequence[Alignment]) -> None:
        """Write these versions of the alignment one after another.

        In Stockholm each is an alignment of its own. In the other formats, more than one are numbered in their titles.
        """
        self.check_writable(path)
        target = FORMATS[suffix_of(path)]
        if len(versions) > 1 and target is not Format.STOCKHOLM:
            versions = [_numbered(version, number) for number, version in enumerate(versions, 1)]
        pieces = (line + self.line_end for version in versions for line in self._lines(version, target))
        write_text(path, pieces, self.encoding)

    def _lines(self, alignment: Alignment, target: Format) -> Iterator[str]:
        if self.layout is not None and target is self.format:
            return self.layout.lines(alignment)

        if alignment.has_inserts or target in (Format.A2M, Format.A3M):
            alignment = alignment.with_inserts_marked()
        else:
            alignment = alignment.with_dashes()

        if target is Format.A3M:
            return fasta.FastaLayout({}).lines(alignment.unpadded())
        if target is Format.STOCKHOLM:
            return stockholm.new_lines(alignment.padded(), self.is_track())
        return fasta.FastaLayout({}).lines(alignment.padded())


def _numbered(alignment: Alignment, number: int) -> Alignment:
    return replace(alignment, titles=[f"{title} draw={number}" for title in alignment.titles])
