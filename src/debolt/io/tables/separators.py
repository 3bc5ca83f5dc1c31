"""Finding what separates the cells of a text table, and splitting single lines by it."""

import re
from collections import Counter

import pyarrow as pa

from debolt.io.tables import cells

WORD = r'(?:"(?:[^"]|"")*"|\S)+'  # A cell of a table whose separator is white space.

# The sample is long enough to get past any titles, and short enough to split in Python once for each separator.
_FIRST_LINES = 300
_LAST_LINES = 20
_LEAST_LINES = 5
_MAX_LINE_CHARACTERS = 1_000_000
_MAX_SAMPLE_CHARACTERS = 2_000_000


def sample_of(lines: pa.Array) -> list[str]:
    """Return some lines from the start and the end of a file, without the empty ones."""
    ends = lines[:_FIRST_LINES].to_pylist() + lines[_FIRST_LINES:][-_LAST_LINES:].to_pylist()
    ends = [line[:_MAX_LINE_CHARACTERS] for line in ends]
    longest = max(map(len, ends), default=0)
    count = max(_MAX_SAMPLE_CHARACTERS // (longest + 1), _LEAST_LINES)
    return [line for line in ends[:count] if line.strip()]


def split_raw(line: str, separator: str) -> list[str]:
    """Split a line into cells that keep their quotes and padding."""
    if separator == " ":
        return re.findall(WORD, line)
    return re.findall(rf'( *"(?:[^"]|"")*"[^{separator}]*|[^{separator}]*)[{separator}]', line + separator)


def split_line(line: str, separator: str) -> list[str]:
    """Split a line into the texts of its cells."""
    return [_unquoted(cell.strip()) for cell in split_raw(line, separator)]


def find_separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator that cuts most lines into one number of cells, and that number."""
    cuts = {separator: _commonest_cut(lines, separator) for separator in "\t;|,"}
    best = max(cuts, key=lambda separator: cuts[separator][0])
    best_count, best_width = cuts[best]
    spaced_count, spaced_width = _commonest_cut(lines, " ")

    words = []
    if lines:
        words = split_line(lines[len(lines) // 2], " ")
    numbers = [word for word in words if cells.is_value(cells.plain(word))]
    only_numbers = numbers == words and ", " not in " ".join(words)
    commas_are_decimal = best == "," and spaced_count >= best_count and only_numbers
    if 3 * best_count > len(lines) and not commas_are_decimal:
        return best, best_width

    # One column of phrases also has spaces, but not the same number on every line.
    is_table_of_words = spaced_width > 2 and spaced_count == len(lines) > 4
    if 2 * spaced_count >= len(lines) and (numbers or is_table_of_words):
        return " ", spaced_width
    return ",", 1


def _commonest_cut(lines: list[str], separator: str) -> tuple[int, int]:
    """Return how many lines have the commonest number of cells above one, and that number."""
    widths: Counter[int] = Counter()
    for line in lines:
        row = split_line(line, separator)
        if len(row) > 1 and not any(map(_is_cut_inside_quotes, row)):
            widths[len(row)] += 1
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _is_cut_inside_quotes(cell: str) -> bool:
    return cell.count('"') % 2 == 1 and '"' in (cell[0], cell[-1])


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1].replace('""', '"')
    return cell
