"""Workbooks: only the edited cells change, and every other value keeps its type in any format."""

import datetime
import re
import zipfile
from decimal import Decimal
from xml.etree.ElementTree import canonicalize

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.worksheet.table import Table
from python_calamine import CalamineWorkbook

from debolt.io.tables import formats, workbook
from debolt.io.tables.column import Reading
from debolt.runtime import progress
from debolt.runtime.errors import InputError

SHEET = "xl/worksheets/sheet1.xml"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
MIDNIGHT = datetime.datetime(2024, 2, 29)


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def save_parts(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def save_rows(path, rows, **cells):
    """Save a workbook of these rows, with the XML of some cells given by their addresses."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    parts = parts_of(path)
    for address, content in cells.items():
        parts[SHEET] = re.sub(f'<c r="{address}".*?</c>', f'<c r="{address}">{content}</c>', parts[SHEET])
    return save_parts(path, parts)


def numbers(count=4):
    return [["a", "b", "c"], *([row + 0.5, row + 0.25, row + 0.75] for row in range(count))]


def rewritten(source, target, **columns):
    """Write the table with new texts in these columns. Return the path."""
    table = formats.read(source, None, Reading())
    formats.write(target, table, {table.column(name): pa.array(texts) for name, texts in columns.items()})
    return target


def values_of(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def test_a_shared_formula_outlives_the_cell_that_had_its_text(tmp_path):
    cells = dict.fromkeys(("A3", "B2", "B3"), '<f t="shared" si="0"/><v>1.5</v>')
    cells["A2"] = '<f t="shared" ref="A2:B3" si="0">C2+$C$2+SUM(C$2:C3)&amp;"A1"</f><v>1.5</v>'
    source = save_rows(tmp_path / "in.xlsx", numbers(2), **cells)
    target = rewritten(source, tmp_path / "out.xlsx", a=["7.25", "1.5"])
    assert values_of(target)[1:] == [
        [7.25, '=D2+$C$2+SUM(D$2:D3)&"A1"', 0.75],
        [1.5, '=D3+$C$2+SUM(D$2:D4)&"A1"', 1.75],
    ]
    assert openpyxl.load_workbook(target, data_only=True).active["B3"].value == 1.5


@pytest.mark.parametrize(("replaced", "kept", "element"), [("a", "B", 2), ("b", "A", 1)])
def test_the_rest_of_an_array_formula_is_kept_cell_by_cell(tmp_path, replaced, kept, element):
    source = save_rows(tmp_path / "in.xlsx", numbers(2), A2='<f t="array" ref="A2:B3">E2:F3*2</f><v>0.5</v>')
    table = formats.read(source, None, Reading())
    assert [table.why_not_data(column) for column in range(3)] == ["formulas", "formulas", None]
    sheet = openpyxl.load_workbook(rewritten(source, tmp_path / "out.xlsx", **{replaced: ["8.5", "9.5"]})).active
    assert [cell.value for cell in sheet[replaced.upper()][1:]] == [8.5, 9.5]
    for row in (1, 2):
        formula = sheet[f"{kept}{row + 1}"].value
        assert (formula.ref, formula.text) == (f"{kept}{row + 1}", f"=INDEX(E2:F3*2,{row},{element})")


def test_imputation_leaves_a_formula_in_its_column_and_fills_an_absent_row(tmp_path):
    rows = numbers()
    rows[3] = []
    source = save_rows(tmp_path / "in.xlsx", rows, A2="<f>1/2</f><v>0.5</v>")
    parts = parts_of(source)
    parts[SHEET] = re.sub(r'<row r="4"\s*(/>|></row>)', "", parts[SHEET])
    target = rewritten(save_parts(source, parts), tmp_path / "out.xlsx", a=["0.5", "1.5", "2.5", "3.5"])
    assert [row[0] for row in values_of(target)] == ["a", "=1/2", 1.5, 2.5, 3.5]
    assert re.findall(r'<row r="(\d)"', parts_of(target)[SHEET]) == list("12345")


def test_all_but_the_edited_cells_come_back_identical(tmp_path):
    book = openpyxl.Workbook()
    for row in numbers():
        book.active.append(row)
    book.active.add_table(Table(displayName="Readings", ref="A1:C5"))
    book.active["A2"].number_format = "0.00"
    book.defined_names["first"] = openpyxl.workbook.defined_name.DefinedName("first", attr_text="Sheet!$A$2")
    book.save(tmp_path / "in.xlsx")
    before = parts_of(tmp_path / "in.xlsx")
    rich_text = "<is><r><rPr><b/></rPr><t>c</t></r><r><t>2</t></r></is>"
    before[SHEET] = before[SHEET].replace("<is><t>c</t></is>", rich_text)
    source = save_parts(tmp_path / "in.xlsx", before)

    after = parts_of(rewritten(source, tmp_path / "out.xlsx", a=["0.625", "1.5", "2.5", "3.5"]))
    assert list(after) == list(before)
    assert {name for name in before if before[name] != after[name]} <= {SHEET, "xl/workbook.xml"}
    assert "Sheet!$A$2</definedName>" in after["xl/workbook.xml"]
    expected = before[SHEET].replace('s="1" t="n"><v>0.5<', 's="1"><v>0.625<')
    assert canonicalize(after[SHEET]) == canonicalize(expected)


@pytest.mark.parametrize("sheet_part", ["data.xml", "Sheets\\First.XML"])
def test_parts_are_found_by_their_relationships(tmp_path, sheet_part):
    parts = parts_of(save_rows(tmp_path / "in.xlsx", numbers(2)))
    link = '<Relationships><Relationship Id="rId1" Type="{}/{}" Target="{}"/></Relationships>'
    moved = {
        "[Content_Types].xml": parts["[Content_Types].xml"],
        "_rels/.rels": link.format(LINKS, "officeDocument", "/workbook.xml"),
        "workbook.xml": parts["xl/workbook.xml"],
        "_rels/workbook.xml.rels": link.format(LINKS, "worksheet", sheet_part.replace("\\", "/").lower()),
        sheet_part: parts[SHEET],
    }
    target = rewritten(save_parts(tmp_path / "in.xlsx", moved), tmp_path / "out.xlsx", b=["4.5", "1.25"])
    rows = CalamineWorkbook.from_path(target).get_sheet_by_name("Sheet", load_merged_cells=False).to_python()
    assert rows[1:] == [[0.5, 4.5, 0.75], [1.5, 1.25, 1.75]]


def test_only_macros_are_lost_from_xlsm_to_xlsx(tmp_path):
    original = parts_of(save_rows(tmp_path / "in.xlsx", numbers(), B2="<f>1/4</f><v>0.25</v>"))
    parts = parts_of(rewritten(tmp_path / "in.xlsx", tmp_path / "in.xlsm"))
    assert "sheet.macroEnabled.main" in parts["[Content_Types].xml"]
    link = '<Relationship Id="rId9" Type="http://x/vbaProject" Target="vbaProject.bin"/></Relationships>'
    parts["xl/_rels/workbook.xml.rels"] = parts["xl/_rels/workbook.xml.rels"].replace("</Relationships>", link)
    parts["xl/vbaProject.bin"] = "macros"
    after = parts_of(rewritten(save_parts(tmp_path / "in.xlsm", parts), tmp_path / "out.xlsx"))
    assert list(after) == list(original)
    for name in original:
        assert canonicalize(after[name]) == canonicalize(original[name])


def test_a_conversion_names_the_formulas_and_sheets_that_it_leaves_out(tmp_path, monkeypatch):
    parts = parts_of(save_rows(tmp_path / "in.xlsx", numbers(), B2="<f>1/4</f><v>0.25</v>"))
    second_sheet = f'<sheet xmlns:r="{LINKS}" name="Notes" sheetId="2" r:id="rId1"/></sheets>'
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace("</sheets>", second_sheet)
    notes = []
    monkeypatch.setattr(progress, "note", notes.append)
    formats.write(tmp_path / "out.csv", formats.read(save_parts(tmp_path / "in.xlsx", parts), "Sheet", Reading()), {})
    assert "formulas (b); other sheets (Notes)" in notes[-1]


TYPED_COLUMNS = {
    "x": [0.5, 1.5, 2.5],
    "day": [datetime.date(2024, 2, 29), None, datetime.date(1999, 12, 31)],
    "moment": [MIDNIGHT, MIDNIGHT + datetime.timedelta(hours=13, milliseconds=250), None],
    "clock": [datetime.time(1, 2, 3), datetime.time(23, 59), None],
    "duration": [datetime.timedelta(hours=30), datetime.timedelta(seconds=1), None],
    "flag": [True, None, False],
    "count": [999_999_999_999_999, -3, None],
    "code": ["1.50", "12", "1e3"],
    "text": ["=1+1", "#N/A", " two\nlines "],
}


def test_cells_keep_their_values_and_types_in_a_new_workbook_and_from_it(tmp_path):
    workbook.write(tmp_path / "in.xlsx", [list(TYPED_COLUMNS)], list(map(pa.array, TYPED_COLUMNS.values())), [])
    rewritten(tmp_path / "in.xlsx", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(pa.table(TYPED_COLUMNS))
    sheet = openpyxl.load_workbook(tmp_path / "in.xlsx").active
    assert "".join(cell.data_type for cell in sheet[2]) == "nddddbnss"
    assert [cell.value for cell in sheet[3]] == [values[1] for values in TYPED_COLUMNS.values()]


def test_a_new_value_takes_the_type_that_its_column_gives_that_value(tmp_path):
    rows = [["x", "code", "flag", "day", "grade"], [0.5, "12", True, MIDNIGHT, 3], [1.5], [2.5, "7", False, None, "A"]]
    source = save_rows(tmp_path / "in.xlsx", rows)
    edits = {"code": ["12", "12", "7"], "flag": ["True", "True", "False"], "day": 3 * ["2024-02-29"]}
    values = values_of(rewritten(source, tmp_path / "out.xlsx", **edits, grade=["3", "3", "A"]))
    assert [(type(value), value) for value in values[2][1:]] == [(type(value), value) for value in rows[1][1:]]
    converted = pq.read_table(rewritten(source, tmp_path / "out.parquet", **edits))
    assert converted.schema.types[1:4] == [pa.string(), pa.bool_(), pa.date32()]


def test_an_integer_that_is_stored_with_every_digit_keeps_them(tmp_path):
    source = save_rows(tmp_path / "in.xlsx", numbers(2), A2="<v>-1568934021927892531</v>", A3="<v>7</v>")
    assert pq.read_table(rewritten(source, tmp_path / "out.parquet"))["a"].to_pylist() == [-1568934021927892531, 7]


def test_a_new_workbook_has_every_digit_of_its_floats(tmp_path):
    generator = np.random.default_rng(0)
    floats = generator.normal(size=200) * 10.0 ** generator.integers(-30, 30, 200)
    workbook.write(tmp_path / "out.xlsx", [], [pa.array(floats)], [])
    assert [row[0] for row in values_of(tmp_path / "out.xlsx")] == floats.tolist()


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Decimal("19.90"), 19.9),
        (Decimal("0.12345678901234567890"), "0.12345678901234567890"),
        (10**15 + 1, "1000000000000001"),
        (float("-inf"), "-inf"),
        (datetime.date(1850, 1, 2), "1850-01-02"),
        (MIDNIGHT.replace(microsecond=1), "2024-02-29 00:00:00.000001"),
        ("_x000D_ is text", "_x000D_ is text"),
    ],
)
def test_a_value_is_stored_exactly_or_as_its_text(tmp_path, value, stored):
    workbook.write(tmp_path / "out.xlsx", [], [pa.array([value])], [])
    book = CalamineWorkbook.from_path(tmp_path / "out.xlsx")
    assert book.get_sheet_by_name("Sheet", load_merged_cells=False).to_python() == [[stored]]


@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string()])
@pytest.mark.parametrize(("text", "message"), [("a\x00b", "can't hold"), (40_000 * "a", "32,767")], ids=["nul", "long"])
def test_text_that_no_cell_can_hold_is_refused(tmp_path, text_type, text, message):
    with pytest.raises(InputError, match=message):
        workbook.check_writable(tmp_path / "out.xlsx", 2, [pa.array([text, None], text_type)])


def test_formulas_whose_results_are_empty_text_have_been_worked_out(tmp_path):
    source = save_rows(tmp_path / "in.xlsx", numbers(), B2='<f>""</f><v></v>')
    parts = parts_of(source)
    parts[SHEET] = parts[SHEET].replace('<c r="B2">', '<c r="B2" t="str">')
    assert formats.read(save_parts(source, parts), None, Reading()).texts(1) == ["", "1.25", "2.25", "3.25"]
