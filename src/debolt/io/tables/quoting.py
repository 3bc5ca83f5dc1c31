"""Joining cells into the lines of a text table, with quotes where they are needed or were used."""

from collections.abc import Container

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.column import as_strings
from debolt.io.tables.separators import split_raw

_NEVER_QUOTED = ["", "NA"]  # R leaves missing values bare in a column that it quotes.


def always_quoted_columns(lines: list[str], separator: str) -> frozenset[int]:
    """Return the columns whose cells on these lines are all in quotes, though some needn't be."""
    rows = [split_raw(line, separator) for line in lines]
    quoted_columns = set()
    for column, cells in enumerate(zip(*rows, strict=False)):
        observed = [cell for cell in cells if cell.strip() not in _NEVER_QUOTED]
        all_are_quoted = all(cell.startswith('"') for cell in observed)
        if all_are_quoted and any(separator not in cell and '"' not in cell[1:-1] for cell in observed):
            quoted_columns.add(column)
    return frozenset(quoted_columns)


def join_cells(columns: list[pa.Array], separator: str, quoted_columns: Container[int] = ()) -> pa.Array:
    """Return a line for each row."""
    # With no separator to mark its place, an empty cell would vanish.
    must_show_empty_cells = separator == " " or len(columns) == 1
    spelt_columns = []
    for index, column in enumerate(columns):
        texts = _quoted(as_strings(column), separator, index in quoted_columns)
        if must_show_empty_cells:
            texts = pc.if_else(pc.equal(texts, ""), '""', texts)
            texts = pc.if_else(column.is_null(), "NaN", texts)
        spelt_columns.append(texts)
    return pc.binary_join_element_wise(*spelt_columns, separator)


def _quoted(texts: pa.Array, separator: str, is_always_quoted: bool) -> pa.Array:
    if is_always_quoted:
        gets_quotes = pc.invert(pc.is_in(texts, pa.array(_NEVER_QUOTED)))
    elif _has_special_characters(texts, separator):
        gets_quotes = pc.match_substring_regex(texts, f'["\r\n{separator}]')
    else:
        return texts
    escaped = pc.replace_substring(texts, '"', '""')
    return pc.if_else(gets_quotes, pc.binary_join_element_wise('"', escaped, '"', ""), texts)


def _has_special_characters(texts: pa.Array, separator: str) -> bool:
    """Search all their bytes at once, which is far quicker than cell by cell."""
    _, offsets, content = texts.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    if start == stop:
        return False
    content = content[start:stop].to_pybytes()
    return any(character.encode() in content for character in ('"', "\r", "\n", separator))
