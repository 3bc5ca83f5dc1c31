"""The labels in one or more columns of a table: which cells are ratings, and which of those are the same label."""

import re
from dataclasses import dataclass

import numpy as np

from debolt.io.ratings.values import Values, canonical, cells_at
from debolt.io.tables import cells
from debolt.io.tables.base import Table
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option

_WHOLE_DECIMAL = re.compile(r"(-?\d+)[.,]0{1,2}")  # pandas writes 3 as 3.0 in a column that has a missing value.
_DIGITS = re.compile(r"(\d+)")
_FEWEST_MEASUREMENTS = 20  # In fewer ratings, most labels may well be given only once.


@dataclass(frozen=True)
class RatedCells:
    """The cells that hold a rating: the row and the column of each, and its label."""

    rows: Array
    columns: Array
    labels: Values


def read_labels(table: Table, columns: list[int], has_gaps: bool) -> RatedCells:
    """Find the ratings in these columns. A table `has_gaps` if it needs a cell even where there is no rating."""
    keys_by_column = [[_key(text) for text in table.cells(column).coded[0]] for column in columns]
    every_key: set[str] = set().union(*keys_by_column)
    keys = sorted(every_key - _missing_keys(every_key, table.reading.blanks, has_gaps), key=_natural_order)
    if not keys:
        raise InputError(f"{table.source} has no ratings")
    codes_by_key = {key: code for code, key in enumerate(keys)}

    rows_by_column = []
    codes_by_column = []
    respelt_by_column = []
    for column, column_keys in zip(columns, keys_by_column, strict=True):
        texts, text_codes = table.cells(column).coded
        distinct_codes = np.array([codes_by_key.get(key, -1) for key in column_keys])
        is_respelt = np.array(texts, object) != np.array(column_keys, object)
        column_rows = np.flatnonzero(distinct_codes[text_codes] >= 0)
        rows_by_column.append(column_rows)
        codes_by_column.append(distinct_codes[text_codes[column_rows]])
        respelt_by_column.append(is_respelt[text_codes[column_rows]])
    rows = np.concatenate(rows_by_column)
    codes = np.concatenate(codes_by_column)
    rated_columns = np.repeat(columns, list(map(len, rows_by_column)))

    # A label is written as its plainest cell is: 3, if any cell has that, and not 3.0.
    order = np.argsort(np.concatenate(respelt_by_column), kind="stable")
    _, first = np.unique(codes[order], return_index=True)
    first = order[first]
    _note_variants(keys)
    return RatedCells(rows, rated_columns, Values(codes, cells_at(table, rows[first], rated_columns[first])))


def check_categories(labels: Values) -> None:
    """Refuse measurements and free text, on which raters hardly ever agree exactly."""
    n_ratings = len(labels.codes)
    n_unique = np.count_nonzero(np.bincount(labels.codes) == 1)
    if n_ratings >= _FEWEST_MEASUREMENTS and 2 * n_unique > n_ratings:
        raise InputError(
            f"{n_unique:,} of the {n_ratings:,} ratings have a label that no other has. A consensus needs categories, "
            "and not measurements or free text."
        )


def _key(text: str) -> str:
    """Return what two cells share if they are the same label."""
    text = canonical(text)
    whole = _WHOLE_DECIMAL.fullmatch(text)
    if whole:
        return whole[1]
    return text


def _natural_order(key: str) -> tuple[list[str | int], str]:
    """Put 2 before 10."""
    parts: list[str | int] = []
    for position, part in enumerate(_DIGITS.split(key)):
        if position % 2:
            parts.append(int(part))
        else:
            parts.append(part)
    return parts, key


def _missing_keys(keys: set[str], codes: tuple[str, ...], has_gaps: bool) -> set[str]:
    """Return those that stand for no rating: an empty cell, the user's codes, and perhaps words such as NA."""
    if codes == ("none",):
        return {""}
    plain_codes = {cells.plain(_key(code)) for code in codes} | {""}
    missing = {key for key in keys if cells.plain(key) in plain_codes}
    ambiguous = {key for key in keys - missing if cells.plain(key) in cells.TEXT_BLANKS}
    if not ambiguous:
        return missing

    others = keys - missing - ambiguous
    are_values = all(cells.is_value(cells.plain(key)) for key in others)
    listed = sorted(ambiguous)
    if are_values or (has_gaps and not cells.has_namibia(list(keys))):
        progress.note(f"{join_names(listed)} is taken for no rating. If it is a label, give {option('blank', 'none')}.")
        return missing | ambiguous
    remedy = option("blank", ",".join(listed))
    progress.note(f"{join_names(listed)} is taken for a label. If it stands for no rating, give {remedy}.")
    return missing


def _note_variants(keys: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for key in keys:
        first_spelling = first_spellings.setdefault(key.casefold(), key)
        if first_spelling != key:
            progress.note(f"Labels that differ only in case, as {first_spelling} and {key} do, are kept apart.")
            return
