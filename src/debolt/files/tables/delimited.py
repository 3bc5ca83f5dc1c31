"""Tables as text, with their columns parted by commas, tabs, semicolons, bars or spaces."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from debolt.arrays import Array, blocks
from debolt.errors import InputError
from debolt.files.tables import comments, separators
from debolt.files.tables.base import Edits, check_size
from debolt.files.tables.column import Reading, as_array, as_strings
from debolt.files.tables.grid import GridTable
from debolt.files.tables.layout import Grid
from debolt.files.text import Encoding, read_text, suffix_of, write_text

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

_CELLS_A_PIECE = 2**19


@dataclass(frozen=True)
class Style:
    """quoted: the columns whose every cell is in quotes."""

    separator: str = ","
    newline: str = "\n"
    encoding: Encoding = Encoding()  # noqa: RUF009 - it is frozen
    quoted: frozenset[int] = frozenset()

    def for_name(self, path: Path, source: str) -> "Style":
        suffix = suffix_of(path)
        commas = suffix == ".csv" != source and self.separator in "\t "
        return replace(self, separator="\t" if suffix == ".tsv" else "," if commas else self.separator)


class DelimitedTable(GridTable):
    def __init__(self, path: Path, reading: Reading) -> None:
        grid, self.style, lines = read_grid(path)
        self.separator, self.suffix = self.style.separator, suffix_of(path)
        super().__init__(grid, reading)
        body, edges = self.body if self.turned is None else self.turned, np.append(grid.lines - 1, len(lines))
        others = np.union1d(np.array([*grid.comments], int) - 1, np.delete(edges[:-1], body))
        starts = np.union1d(edges, others)
        # Each other line, as it came, with how many rows of data are before it.
        self._others = [
            (int(np.searchsorted(edges[body], at)), "\n".join(lines[at:end].to_pylist()).removesuffix("\r"))
            for at, end in zip(others, starts[np.searchsorted(starts, others) + 1], strict=True)
        ]
        firsts = [separators.split_raw(own, self.separator) for own in lines.take(edges[body[:20]]).to_pylist()]
        cells = [[own for own in column if own.strip() not in ("", "NA")] for column in zip(*firsts, strict=False)]
        quoted = frozenset(at for at, own in enumerate(cells) if _are_always_quoted(own, self.separator))
        self.style = replace(self.style, quoted=quoted)

    def writes(self, path: Path) -> bool:
        return suffix_of(path) in SUFFIXES and self.style.for_name(path, self.suffix) == self.style

    def write(self, path: Path, edits: Edits) -> None:
        write(path, self.style, self.as_stored(edits), self._others)


def _are_always_quoted(cells: list[str], separator: str) -> bool:
    """Return whether all these raw cells are in quotes, though some needn't be."""
    if not all(cell.startswith('"') for cell in cells):
        return False
    return any(separator not in cell and '"' not in cell[1:-1] for cell in cells)


def read_grid(path: Path) -> tuple[Grid, Style, Any]:
    """With the file's lines."""
    text, encoding = read_text(path)
    newline = (
        "\r\n"
        if "\r\n" in text[:100_000]
        else "\r"
        if text.find("\n") in (-1, len(text) - 1) and "\r" in text
        else "\n"
    )
    lines, text = pa.array([(text.replace("\r", "\n") if newline == "\r" else text).removesuffix("\n")]), ""
    lines = pc.split_pattern(lines, "\n").flatten()
    is_marked = comments.marked_lines(lines)
    separator, width = separators.find_separator(separators.sample_of(comments.lines_with_shape(lines, is_marked)))
    comment = comments.find_comments(lines, is_marked, separator, width)
    numbers = np.flatnonzero(~comment)
    kept = lines.take(numbers) if comment.any() else lines
    check_size(path, len(kept), width)
    remarks = {int(at) + 1: comments.comment_cells(lines[at].as_py(), separator) for at in np.flatnonzero(comment)}
    if separator == " ":
        kept = pc.replace_substring_regex(pc.utf8_trim_whitespace(kept), rf"({separators.WORD})\s+", r"\1 ")
    elif f'{separator} "' in (start := "".join(kept[:50].to_pylist())) and f'{separator}"' not in start:
        kept = pc.replace_substring(kept, f'{separator} "', f'{separator}"')
    columns, spans, widths = _parsed(path, kept, numbers, separator, width)
    starts = spans.cumsum() - spans
    widths[np.asarray(pc.equal(pc.ascii_trim(kept, " \r"), ""))[starts]] = 0
    grid = Grid(str(path), columns, numbers[starts] + 1, widths, remarks)
    return grid, Style(separator, newline, encoding), lines


def write(path: Path, style: Style, columns: list[Any], others: list[tuple[int, str]]) -> None:
    """others: lines that aren't data, each with how many rows are before it."""

    def pieces() -> Iterator[str]:
        done = 0
        for end, line in [*others, (len(columns[0]), None)]:
            for part in blocks(end - done, _CELLS_A_PIECE // len(columns)):
                some = [own[done + part.start : done + part.stop] for own in columns]
                yield style.newline.join(_joined(some, style).to_pylist()) + style.newline
            done = end
            yield "" if line is None else line + style.newline

    write_text(
        path, (own.replace("\n", "\r") for own in pieces()) if style.newline == "\r" else pieces(), style.encoding
    )


def as_line(cells: list[Any], style: Style) -> str:
    return _joined([as_array([own]) for own in cells], replace(style, quoted=frozenset()))[0].as_py()


def _joined(columns: list[Any], style: Style) -> Any:
    def spelt(at: int, cells: Any) -> Any:
        if style.separator != " " and len(columns) > 1:
            return quoted(at, as_strings(cells))
        # Without a separator beside it, an empty cell would vanish.
        texts = quoted(at, as_strings(cells))
        return pc.if_else(cells.is_null(), "NaN", pc.if_else(pc.equal(texts, ""), '""', texts))

    def quoted(at: int, cells: Any) -> Any:
        if at not in style.quoted and not _may_need_quotes(cells, style.separator):
            return cells
        needed = pc.match_substring_regex(cells, f'["\r\n{style.separator}]')
        if at in style.quoted:
            needed = pc.invert(pc.is_in(cells, pa.array(["", "NA"])))
        if not pc.any(needed).as_py():
            return cells
        return pc.if_else(
            needed, pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', ""), cells
        )

    return pc.binary_join_element_wise(*map(spelt, range(len(columns)), columns), style.separator)


def _may_need_quotes(cells: Any, separator: str) -> bool:
    """From their bytes at once, which is far quicker than cell by cell."""
    _, offsets, content = cells.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    content = content[first:last].to_pybytes() if last > first else b""
    return any(own.encode() in content for own in ('"', "\r", "\n", separator))


def _parsed(path: Path, lines: Any, numbers: Array, separator: str, width: int) -> tuple[list[Any], Array, Array]:
    """The rows' columns, and how many lines and cells each row has."""
    odd: dict[int, str] = {}
    names, ended = [str(at) for at in range(width)], pc.binary_join_element_wise(lines, "", "\n")
    if not len(lines):
        raise InputError(f"{path} has no rows of data")
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]),
            arrow_csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: odd.update({row.number - 1: row.text}) or "skip",
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"can't read {path}: {error}. Is a quote left open?") from None
    del ended
    columns, count = table.columns, len(table) + len(odd)
    widths, spans, even = np.full(count, width), np.ones(count, int), np.delete(np.arange(count), [*odd])
    if count != len(lines) or pc.any(pc.ends_with(columns[-1][-1:], "\n")).as_py() or count - 1 in odd:
        spans[even] += reduce(np.add, (np.asarray(pc.count_substring(own, "\n")) for own in columns))
        spans[[*odd]] += np.array([text.count("\n") for text in odd.values()], int)
        unclosed = count - 1 in odd and odd[count - 1].count('"') % 2 and spans[-1] > 1
        if spans.sum() != len(lines) or unclosed:
            line = numbers[min(spans[:-1].sum(), len(numbers) - 1)] + 1
            raise InputError(f"{path}, line {line}: the lines don't end where the rows do. Is a quote left open?")
    if odd:  # Titles, notes, and rows that only have empty cells to spare.
        rows = [
            next(csv.reader([text[:100_000].replace("\r", " ").replace("\n", " ")], delimiter=separator), [])
            for text in odd.values()
        ]
        widths[[*odd]] = [len(row) if any(map(str.strip, row[width:])) else min(len(row), width) for row in rows]
        extra = [pa.array([row[at] if at < len(row) else "" for row in rows], pa.string()) for at in range(width)]
        order = np.append(even, [*odd]).argsort()
        columns = [pa.chunked_array([*own.chunks, more]).take(order) for own, more in zip(columns, extra, strict=True)]
    return [as_array(own) for own in columns], spans, widths
