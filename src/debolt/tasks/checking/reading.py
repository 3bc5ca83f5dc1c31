"""Reading a table that may have wrong cells. What `read_rows` would refuse is a finding here."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logit

from debolt.io import date_choice, missing_codes
from debolt.io.cells import array_cells
from debolt.io.column_kinds import FEW_LEVELS, GivenKind, StatedKind
from debolt.io.noise.syntax import parse_kinds
from debolt.io.options import ColumnNames, ReadOptions
from debolt.io.source import Source
from debolt.io.tables import cells, date_writing, editing
from debolt.io.tables.base import Table
from debolt.io.tables.column import Column, is_string
from debolt.io.tables.date_reading import Dates
from debolt.io.tables.frame import FrameTable
from debolt.runtime import progress
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names, option
from debolt.tasks.checking.spellings import find_variants

_UNREADABLE = float(logit(0.999))  # A word among numbers is no number, whatever else it may mean.
_STRAY_CODE = float(logit(0.99))  # A far-out 999 is now and then a true value.
_OPEN_CLASS_SHARE = 0.02  # Text with digits that this share of a short scale has, as "5+" may, is one of its classes.
_SYMBOL = re.compile(r"[$€£¥₹]\s?(?=[-\d.])|\s?[%$€£¥₹]$")
_NUMBER_IN_TEXT = re.compile(r"\D*?(-?\d+(?:[.,]\d+)?)\D*")


@dataclass(frozen=True)
class CheckedColumn:
    """A column as numbers or codes, and the cells that are suspect on their face.

    Attributes
    ----------
    name : str
    cells : Column
    values : array of shape (rows,)
        Numbers, days or seconds, or codes that count from the commonest label. A cell that is suspect on its face has
        what it stands for, or NaN.
    log_odds : array of shape (rows,)
        That a cell is wrong on its face. They are −∞ for most.
    hints : array of shape (rows,)
        What such a cell may stand for, such as 12 for "12 kg", or NaN.
    label_rows : array of shape (labels,) or None
        For a column of categories, a row that has each.
    dates : Dates or None
    """

    name: str
    cells: Column
    values: Array
    log_odds: Array
    hints: Array
    label_rows: Array | None = None
    dates: Dates | None = None

    def originals(self, rows: Array) -> list[object]:
        """Give these rows' cells as they are."""
        return _as_objects(self.cells.array.take(rows))

    def spelt(self, values: Array) -> list[object]:
        """Give numbers or codes as the column would hold them, with None for NaN."""
        is_known = ~np.isnan(values)
        spelt = np.full(len(values), None)
        if is_known.any():
            spelt[is_known] = _as_objects(self._as_cells(values[is_known]))
        return spelt.tolist()

    def _as_cells(self, values: Array) -> pa.Array:
        array = self.cells.array
        if self.label_rows is not None:
            return array.take(self.label_rows[values.astype(int)])
        if self.dates is not None:
            return date_writing.as_dates(values, self.dates.layout)
        is_whole = not np.any(values % 1) and np.abs(values).max() < 2**53
        if is_string(array):
            readable = replace(self.cells, array=array.filter(~np.isnan(self.values)))
            return editing.spelt_like(readable, values, is_whole)
        if is_whole and pa.types.is_integer(array.type):
            return pa.array(values.astype(np.int64))
        return pa.array(values)


def _as_objects(array: pa.Array) -> list[object]:
    """Give cells as Python objects. A float32 goes by way of text, so that 0.1 doesn't become 0.10000000149."""
    if pa.types.is_float32(array.type):
        array = array.cast(pa.string()).cast(pa.float64())
    return array.to_pylist()


def read_columns(source: Source, options: ReadOptions) -> list[CheckedColumn]:
    """Read the columns that the user names, or else all but identifiers and free text."""
    table = _as_table(source, options)
    if not table.rows:
        raise InputError(f"{table.source} has no rows")
    kinds: dict[int, StatedKind] = {}
    for assignment in sorted(parse_kinds(options.kind), key=lambda kind: kind.is_named):
        columns = list(range(len(table.names)))
        if assignment.is_named:
            columns = table.columns(assignment.columns)
        kinds |= dict.fromkeys(columns, assignment.value)
    chosen = _chosen_columns(table, options.columns, set(kinds))
    if not chosen:
        raise InputError(f"{table.source} has no column to check. Name the ones to use with {option('columns')}.")
    return [_read_column(table, column, kinds.get(column)) for column in chosen]


def _as_table(source: Source, options: ReadOptions) -> Table:
    content = source.content
    if isinstance(content, Table):
        return content
    if not isinstance(content, np.ndarray | list) or np.ndim(content[:1]) != 2:
        raise InputError("only a table, or an array with two axes, can be checked")
    values = array_cells(content).values
    return FrameTable(pd.DataFrame(values, columns=range(1, values.shape[1] + 1)), options.reading)


def _chosen_columns(table: Table, names: ColumnNames | None, with_kinds: set[int]) -> list[int]:
    if names is not None:
        return table.columns(names)
    suited = []
    left_out = []
    for column, name in enumerate(table.names):
        reason = _why_unsuited(table, column)
        if reason is None or column in with_kinds:
            suited.append(column)
        elif reason != "empty":
            left_out.append(f"{name} ({reason})")
    if left_out:
        progress.note(f"Not checked: {join_names(left_out)}. Choose otherwise with {option('columns')}.")
    return suited


def _why_unsuited(table: Table, column: int) -> str | None:
    """Say why a column isn't checked. Labels that are too many to model still have their spellings compared."""
    if _has_dates(table, column):
        return date_choice.why_not_dates(table, column)
    reason = table.why_not_data(column)
    if reason != "text":
        return reason
    if _has_amounts(table.cells(column)):
        return None
    reason = table.why_not_categories(column)
    if reason is None or reason.endswith("categories"):
        return None
    return reason


def _read_column(table: Table, column: int, kind: StatedKind | None) -> CheckedColumn:
    name = table.names[column]
    column_cells = table.cells(column)
    if kind is GivenKind.CATEGORY or isinstance(kind, tuple):
        return _read_labels(name, column_cells)
    if _has_dates(table, column):
        dates = table.dates(column)
        assert dates is not None
        if dates.is_ambiguous:
            raise InputError(f"the dates of {name!r} don't show which number is the day. Write them as in 2020-01-31.")
        log_odds = np.where(dates.is_odd, _UNREADABLE, -np.inf)
        return CheckedColumn(name, column_cells, dates.values, log_odds, np.full(table.rows, np.nan), dates=dates)
    if _has_amounts(column_cells):
        return _read_numbers(name, column_cells)
    if table.is_text(column) or table.has_ordered_categories(column) is not None or _has_classes(column_cells):
        return _read_labels(name, column_cells)
    return _read_numbers(name, column_cells)


def _has_dates(table: Table, column: int) -> bool:
    return table.why_not_data(column) in ("dates", "times", "text") and date_choice.holds_dates(table, column)


def _has_amounts(column: Column) -> bool:
    """Tell whether most cells are like $12 or 5%. The table takes those for text if any other cell lacks the sign."""
    amounts = [text for text in column.some if _SYMBOL.search(text) and cells.is_value(_SYMBOL.sub("", text))]
    return 2 * len(amounts) > len(column.some)


def _has_classes(column: Column) -> bool:
    """Tell whether a column that could be read as numbers has words such as yes and no, or a class such as 5+."""
    if column.quick is not None:
        return False
    counts = np.bincount(column.coded[1])
    is_word = np.array([text in cells.WORDS for text in column.plain])
    is_number = np.array([cells.is_value(text) for text in column.plain]) & ~is_word
    if counts[is_word].sum() > counts[is_number].sum():
        return True
    has_digits = np.array([any(map(str.isdigit, text)) for text in column.plain])
    is_common = counts > max(_OPEN_CLASS_SHARE * counts.sum(), 1)
    return bool(is_number.sum() <= FEW_LEVELS and np.any(has_digits & is_common & ~is_number))


def _read_labels(name: str, column: Column) -> CheckedColumn:
    """Code the labels, and read each likely variant as its original."""
    texts, text_of_row = column.coded
    _, first_rows, counts = np.unique(text_of_row, return_index=True, return_counts=True)
    is_missing = pd.isna(column.labels[first_rows])
    if column.quick is not None:
        is_missing |= np.isnan(column.quick[first_rows])
    present = [index for index in np.argsort(-counts, kind="stable").tolist() if not is_missing[index]]
    variants = find_variants({texts[index]: int(counts[index]) for index in present})

    kept = [index for index in present if texts[index] not in variants or variants[texts[index]].log_odds < 0]
    code_of: dict[str | None, int] = {texts[index]: code for code, index in enumerate(kept)}
    codes = np.array([code_of.get(text, np.nan) for text in texts], float)
    hints = np.full(len(texts), np.nan)
    log_odds = np.full(len(texts), -np.inf)
    for index in present:
        variant = variants.get(texts[index])
        if variant is None:
            continue
        original = variant.original
        if original not in code_of and original in variants:
            original = variants[original].original
        hints[index] = code_of.get(original, np.nan)
        log_odds[index] = variant.log_odds
    codes = np.where(log_odds >= 0, hints, codes)
    return CheckedColumn(name, column, codes[text_of_row], log_odds[text_of_row], hints[text_of_row], first_rows[kept])


def _read_numbers(name: str, column: Column) -> CheckedColumn:
    """Read numbers. A limit such as <0.3 is no error and no exact value, so it is taken as missing."""
    n_rows = len(column.array)
    hints = np.full(n_rows, np.nan)
    is_unreadable = np.zeros(n_rows, bool)
    values = column.quick
    if values is None:
        values, is_unreadable, hints = _parsed(column)
    is_unreadable |= np.abs(values) > LARGEST_VALUE
    values = np.where(is_unreadable, np.nan, values)
    log_odds = np.where(is_unreadable, _UNREADABLE, -np.inf)

    while "none" not in column.reading.blanks:
        code = missing_codes.find_code(values[~np.isnan(values)])
        if code is None:
            break
        log_odds[values == code] = _STRAY_CODE
        values[values == code] = np.nan
    return CheckedColumn(name, column, values, log_odds, hints)


def _parsed(column: Column) -> tuple[Array, Array, Array]:
    """Give each cell's number, whether it has none, and any number that stands in its text.

    The column's symbol and decimal mark are those of most cells, so that one odd cell doesn't change the others.
    """
    texts, text_of_row = column.coded
    counts = np.bincount(text_of_row)
    plain = [_SYMBOL.sub("", text) for text in column.plain]
    mark = _decimal_mark(column, plain, counts)

    values = np.full(len(texts), np.nan)
    hints = np.full(len(texts), np.nan)
    is_unreadable = np.zeros(len(texts), bool)
    for index, text in enumerate(plain):
        value = cells.number(text, mark)
        if text in cells.WORDS:
            is_unreadable[index] = True
            hints[index] = value
        elif value is not None:
            values[index] = value
        elif not cells.limit(text)[0]:
            is_unreadable[index] = True
            inside = _NUMBER_IN_TEXT.fullmatch(text)
            if inside:
                hints[index] = float(inside[1].replace(",", "."))
    numbers = replace(column, array=pa.array(values, from_pandas=True)).quick  # It drops the user's codes.
    assert numbers is not None
    return numbers[text_of_row], is_unreadable[text_of_row], hints[text_of_row]


def _decimal_mark(column: Column, texts: list[str], counts: Array) -> str:
    """Give the mark that the user gave, or else the one that most cells show. `counts` has each text's cells."""
    if column.reading.decimal is not None:
        return column.reading.decimal
    marks = np.array([cells.decimal_mark([text], column.separator)[0] for text in texts])
    n_points = counts[marks == "."].sum()
    n_commas = counts[marks == ","].sum()
    if n_commas > n_points:
        return ","
    if n_points:
        return "."
    return column.mark
