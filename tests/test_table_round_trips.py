"""What isn't modelled comes back identical, between every two formats of table.

Tables are made from a seed, saved and read back by the formats' own libraries, and given made-up new values.
"""

import csv
import datetime
import gzip
import io
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from astropy.table import MaskedColumn, Table
from pyarrow import parquet

from debolt.io.tables import formats
from debolt.io.tables.column import Reading

TEXT_FORMATS = ("csv", "tsv", "csv.gz")
FORMATS = (*TEXT_FORMATS, "xlsx", "parquet", "fits", "ecsv")
ROW_COUNT = 12
LABELS = ["#1000", "#7 b", "=1+1", "a,b", 'say "x"', "plain", "007", "x;y"]
# The columns that a format, or the library that saves it here, can't hold with missing cells among them.
LACKING = {
    "xlsx": ("signed", "unsigned", "hash", "single", "long"),
    "fits": ("price", "long", "day", "flag"),
    "ecsv": ("price", "long", "day"),
}


@dataclass
class Case:
    """A column. `imputed` fills its missing cells, and is None if it only passes through."""

    name: str
    type: pa.DataType
    cells: list
    imputed: float | None = None


def random_columns(generator):
    """Return columns of every awkward kind, with text first, so that lines start with #."""

    def integers(low, high, dtype=np.int64):
        return generator.integers(low, high, ROW_COUNT, dtype).tolist()

    labels = [LABELS[index] for index in generator.permutation(ROW_COUNT) % len(LABELS)]
    days = [datetime.date(2000, 1, 1) + datetime.timedelta(day) for day in integers(0, 9000)]
    long_decimals = [Decimal(f"{number % 97}.{number}17") for number in integers(10**17, 10**18)]
    return [
        Case("label", pa.string(), labels),
        Case("signed", pa.int64(), integers(-(2**63) + 1, 2**63), 2.0**60),
        Case("unsigned", pa.uint64(), integers(2**63, 2**64 - 1, np.uint64), 2.0**63),
        Case("hash", pa.int64(), integers(2**60, 2**63)),
        Case("count", pa.int16(), integers(-300, 300), 7.0),
        Case("double", pa.float64(), generator.normal(size=ROW_COUNT).tolist(), 0.25),
        Case("single", pa.float32(), [np.float32(number / 1000) for number in integers(1, 10**5)], 0.5),
        Case("price", pa.decimal128(9, 2), [Decimal(number) / 100 for number in integers(1, 10**6)], 12.25),
        Case("long", pa.decimal128(24, 20), long_decimals, 1.5),
        Case("flag", pa.bool_(), [bool(bit) for bit in generator.permutation(ROW_COUNT) % 2], 1.0),
        Case("day", pa.date32(), days),
        Case("code", pa.string(), [f"0{number}" for number in integers(1000, 10000)]),
        Case("phone", pa.string(), [f"+49{number}" for number in integers(10**8, 10**9)]),
        Case("nothing", pa.float64(), [None] * ROW_COUNT),
    ]


def random_table(seed, suffix):
    """Return some of the columns that the format can hold, with scattered missing cells and one empty row."""
    generator = np.random.default_rng(seed)
    label, *others = random_columns(generator)
    others = [others[index] for index in generator.permutation(len(others))]
    columns = [label, *(column for column in others if column.name not in LACKING.get(suffix, ()))]
    if suffix == "ecsv":
        columns.reverse()  # astropy would save a row that starts with # as a comment.
    empty_row = generator.integers(ROW_COUNT - 1)
    for column in columns:
        column.cells[empty_row] = None
        column.cells[generator.integers(ROW_COUNT)] = None
    return columns


def save(path, suffix, columns):
    rows = [[column.name for column in columns], *zip(*(column.cells for column in columns), strict=True)]
    if suffix in TEXT_FORMATS:
        text = io.StringIO()
        spelt_rows = [["" if cell is None else str(cell) for cell in row] for row in rows]
        csv.writer(text, delimiter="\t" if suffix == "tsv" else ",").writerows(spelt_rows)
        content = text.getvalue().encode()
        path.write_bytes(gzip.compress(content) if suffix == "csv.gz" else content)
    elif suffix == "xlsx":
        save_workbook(path, rows)
    elif suffix == "parquet":
        parquet.write_table(pa.table({column.name: pa.array(column.cells, column.type) for column in columns}), path)
    else:
        Table([masked(column) for column in columns]).write(path)


def save_workbook(path, rows):
    book = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1):
        for column_number, value in enumerate(row, 1):
            if value is None:
                continue
            if isinstance(value, float):
                value = float(f"{value:.15g}")
            cell = book.active.cell(row_number, column_number, value)
            if isinstance(value, str):
                cell.data_type = "s"
    book.save(path)


def masked(column):
    is_missing = [cell is None for cell in column.cells]
    if column.type == pa.string():
        return MaskedColumn([cell or "" for cell in column.cells], column.name, is_missing)
    values = np.array([cell or 0 for cell in column.cells], column.type.to_pandas_dtype())
    return MaskedColumn(values, column.name, is_missing)


def load(path, suffix):
    """Return each column's cells by its name, with None for the missing ones."""
    if suffix == "parquet":
        table = parquet.read_table(path)
        return {name: single_precision(table[name].to_pylist(), table[name].type) for name in table.column_names}
    if suffix in ("fits", "ecsv"):
        table = Table.read(path)
        table.convert_bytestring_to_unicode()
        return {name: single_precision(table[name].tolist(), table[name].dtype.name) for name in table.colnames}
    if suffix == "xlsx":
        sheet = openpyxl.load_workbook(path).active
        assert not any(cell.data_type == "f" for row in sheet for cell in row)
        rows = list(sheet.values)
    else:
        content = gzip.decompress(path.read_bytes()) if suffix == "csv.gz" else path.read_bytes()
        rows = list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter="\t" if suffix == "tsv" else ","))
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def single_precision(cells, number_type):
    if str(number_type) not in ("float", "float32"):
        return cells
    return [cell and np.float32(cell) for cell in cells]


def meaning(cell, column):
    """Return what a cell says, whatever type a format gives it. Numbers are compared to their last digit."""
    if cell is None or cell == "" or cell != cell:
        return None
    if column.type == pa.string():
        assert isinstance(cell, str)
        return cell.replace("'=", "=")  # Text files can mark text that starts with = in no other way.
    if column.type == pa.date32():
        return str(cell)[:10]
    if column.type == pa.bool_():
        return {"true": True, "false": False}[str(cell).lower()]
    if column.type == pa.float32():
        return np.float32(cell)
    return Decimal(str(cell))


def impute(source, target, columns):
    """Do as the command does, with each column's made-up value in place of a model's."""
    table = formats.read(source, None, Reading())
    assert table.names == [column.name for column in columns]
    modelled = [index for index, column in enumerate(columns) if column.imputed is not None]
    values = table.numbers(modelled)
    values = np.where(np.isnan(values), [columns[index].imputed for index in modelled], values)
    bits = [index for index in modelled if columns[index].type == pa.bool_()]
    formats.write(
        target, table, table.edits(modelled, values, dict.fromkeys(bits), True, formats.is_for_people(target))
    )


def expected_cells(cells, column):
    imputed = column.imputed and Decimal(column.imputed)
    if column.type == pa.bool_():
        imputed = True
    cells = [meaning(cell, column) for cell in cells]
    return [meaning(imputed, column) if cell is None else cell for cell in cells]


@pytest.mark.parametrize("target_suffix", FORMATS)
@pytest.mark.parametrize("source_suffix", FORMATS)
def test_observed_cells_keep_their_places_and_values(tmp_path, source_suffix, target_suffix):
    seed = FORMATS.index(source_suffix) * len(FORMATS) + FORMATS.index(target_suffix)
    columns = random_table(seed, source_suffix)
    source = tmp_path / f"in.{source_suffix}"
    target = tmp_path / f"out.{target_suffix}"
    save(source, source_suffix, columns)
    impute(source, target, columns)

    before = load(source, source_suffix)
    after = load(target, target_suffix)
    assert list(after) == list(before)
    assert len(after["label"]) == ROW_COUNT
    wrong = {}
    for column in columns:
        wanted = expected_cells(before[column.name], column)
        found = [meaning(cell, column) for cell in after[column.name]]
        if found != wanted:
            wrong[column.name] = [pair for pair in zip(wanted, found, strict=True) if pair[0] != pair[1]]
    assert not wrong


@pytest.mark.parametrize("seed", range(3))
def test_imputed_columns_keep_their_types(tmp_path, seed):
    columns = random_table(seed, "parquet")
    save(tmp_path / "in.parquet", "parquet", columns)
    impute(tmp_path / "in.parquet", tmp_path / "out.parquet", columns)
    assert parquet.read_schema(tmp_path / "out.parquet").types == [column.type for column in columns]


@pytest.mark.parametrize(
    ("texts", "wanted"),
    [
        (["+4", "-1568934021927892531"], pa.array([4, -1568934021927892531])),
        (["1 000", "18446744073709551615"], pa.array([1000, 2**64 - 1], pa.uint64())),
        (["0.5", "9007199254740993"], pa.array([Decimal("0.5"), Decimal(2**53 + 1)])),
        (["0.5", "90071992547409.93"], pa.array([Decimal("0.5"), Decimal("90071992547409.93")])),
        (["0.10000000000000001", "1.000000000000000056e-01"], pa.array([0.1, 0.1])),
        (["1.0", "2.0"], pa.array([1.0, 2.0])),
        (["1", "9" * 50], pa.array(["1", "9" * 50])),
        (["01", "12"], pa.array(["01", "12"])),
        (["99", "5"], pa.array([99, 5])),
    ],
)
def test_text_gets_the_plainest_type_that_holds_it(tmp_path, texts, wanted):
    (tmp_path / "in.csv").write_text("a,b\n" + "".join(f"{text},1.5\n" for text in texts))
    assert formats.read(tmp_path / "in.csv", None, Reading(blanks=("99",))).typed(0, {}).equals(wanted)


@pytest.mark.parametrize(
    ("array", "new", "wanted"),
    [
        (pa.array([2**62 + 1, 5, None]), [2.0**62, 5.25, 1e19], [2**62 + 1, 5, 2**63 - 1024]),
        (pa.array([3, 5, None], pa.int8()), [3, 5.25, 300], [3, 5.25, 300]),
        (pa.array([Decimal("0.1"), Decimal("0.2")]), [0.1, 0.23], [0.1, 0.23]),
        (pa.array([Decimal("0.1"), None]), [0.1, 0.23], [Decimal("0.1"), Decimal("0.2")]),
        (pa.array([True, None]), [1, 0], [True, False]),
        (pa.array(["+4", "1.50", None]), [4, 1.5, 2], ["+4", "1.50", "2"]),
        (pa.array(["01", "12", None]), [1, 12, 7], ["01", "12", "07"]),
        (pa.array([datetime.date(2020, 1, 2), None]), ["2020-01-02"] * 2, [datetime.date(2020, 1, 2)] * 2),
    ],
)
def test_new_values_leave_the_other_cells_alone(tmp_path, array, new, wanted):
    parquet.write_table(pa.table({"a": array}), tmp_path / "in.parquet")
    table = formats.read(tmp_path / "in.parquet", None, Reading())
    edits = table.edits([0], np.array(new, object)[:, None], [], True, True)
    assert [*map(repr, table.typed(0, edits).to_pylist())] == [*map(repr, pa.array(wanted).to_pylist())]


def test_the_command_imputes_quantities_and_nothing_else(debolt):
    generator = np.random.default_rng(0)
    labels = [f"#{row}" if row % 3 == 0 else f"T{row}" for row in range(30)]
    hours = generator.normal(5, 1, 30).round(1).tolist()
    columns = [
        Case("ticket", pa.string(), labels),
        Case("customer", pa.int64(), generator.integers(-(2**62), 2**62, 30).tolist()),
        Case("opened", pa.int64(), (20200101 + generator.integers(0, 28, 30)).tolist()),
        Case("nothing", pa.float64(), [None] * 30),
        Case("hours", pa.float64(), hours),
    ]
    for column in columns:
        column.cells[4] = None
    save(debolt.folder / "in.csv", "csv", columns)
    result = debolt("denoise", "in.csv", "-o", "out.parquet", "--prior", "gaussian")

    after = load(debolt.folder / "out.parquet", "parquet")
    imputed = after["hours"][4]
    assert 20200101 <= after["opened"][4] <= 20200131
    after["hours"][4] = None
    after["opened"][4] = None
    assert 4 < imputed < 6
    assert [cell or None for cell in after["ticket"]] == labels
    assert all(after[column.name] == column.cells for column in columns[1:])
    assert "customer (an identifier), nothing (all missing)" in result.stderr
