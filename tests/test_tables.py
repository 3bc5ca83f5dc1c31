"""Tables as people save them, and as they come back."""

import contextlib

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from conftest import clustered_points
from debolt import InputError
from debolt.io import missing_codes
from debolt.io.noise.syntax import as_channel
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from debolt.io.tables import formats
from debolt.io.tables.column import Reading

NUMBERS = [[1.5, -2], [np.nan, 1000.25], [0.125, 4]]
BITS = [[1, 0], [np.nan, 1], [0, 0]]


def read(folder, content, name="t.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(folder / name, ReadOptions(**options))


def table_of(folder, text):
    (folder / "t.csv").write_bytes(text.encode())
    return formats.read(folder / "t.csv", None, Reading())


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n,1000.25\n0.125,4\n",
        "\ufeffa;b\r\n1,5;-2\r\nNA;1.000,25\r\n0,125;4",
        "a\tb\n1.5\t−2\nnan\t1,000.25\n1.25e-1\t+4\n",
        'My survey, 2026,final\n\na,b\n1.5, -2\n\nN/A,"1 000.25"\n.125,4.\n\n',
        'Stars,\n,\n"a","b"\n"1,5",-2\n?,"1000,25"\n"0,125",4\n',
        "Measured,\na,b\n(kg),(m)\n１.５,-2\n-,1000.25\n0.125,4\n",
        "Group,Values,\nname,a,b\n,-,-\nx,1.5,-2\ny,,1000.25\nz,0.125,4\nTotal,1.625,1002.25\n",
        "name,a,b\nx,1.5,-2\ny,,1000.25\nz,0.125,4\nAverage,0.81,334\n",
        "rating,a,b\nGood,1.5,-2\nPoor,,1000.25\nAverage,0.125,4\n",
        "1.5,-2,\nnan,1000.25,\n0.125,4,\n",
        "name,a,b,comments\nx,1.5,-2,\ny,,1000.25,\nz,0.125,4,\n",
        "date,a,b\n10.12.2020,1.500,-2\n11.12.2020,,1000.25\n12.12.2020,0.125,4\n",
        "country,20190,20200\nx,1.5,-2\ny,,1000.25\nz,0.125,4\n",
        'a,b,hobbies\n1.5,-2,"golf;chess"\n,1000.25,"a;b"\n0.125,4,c;d\n',
        "id,sex,a,b\n0.0,F,1.5,-2\n1.0,F,,1000.25\n2.0,M,0.125,4\n,,,\nSource: a panel,,,\n",
        "# made by hand\n1.5,-2\nnull,1000.25\n0.125,4\n",
        "1.5  -2\nnan 1000.25\n 0.125 4\n",
        ",a,b\n0,1.5,-2\n1,,1000.25\n2,0.125,4\n",
        "name,a,id,b,\nx,1.5,007,-2,\ny,,008,1000.25,\nz,0.125,010,4,\n",
    ],
)
def test_numbers_however_saved(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text).cells.values, NUMBERS)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nYes,no\n,YES\nNo,No\n",
        "TRUE;FALSE\n#N/A;true\nFALSE;False\n",
        "a,b\n+1,-1\nNA,1\n-1,-1\n",
        "x,y\n1.0,0.0\n,1.0\n0.0,0.0\n",
    ],
)
def test_bits_however_spelt(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text, noise="flip:0.1").cells.values, BITS)


@pytest.mark.parametrize(
    ("text", "noise", "message"),
    [
        ("a;b\n1,234;2\n3;4\n", None, "line 2, column 'a': '1,234' could be a decimal or in thousands"),
        ("a,b\n1,2\n3\n4,5\n", None, "line 3: 1 cells"),
        ("a,b\n1,2\n3,4o\n5,6\n", None, "line 3, column 'b': '4o' isn't a number"),
        ("a,b\n1,2\n3,inf\n", None, "line 3, column 'b': 'inf' is infinite"),
        ("a,b\n1,0\n0,2\n", "flip:0.1", "line 3, column 'b': '2' isn't binary"),
        *(
            ("a\n" + "café\nbar\npub\n" * 4 + slip, "flip:0.1", "line 14.* differs from 'café' only in spelling")
            for slip in ("CAFÉ", "café.", "cafe\u0301", "ｃａｆé")
        ),
        ("a,b\n1,0\n0,-1\n1,1\n", "flip:0.1", "isn't binary"),
        ("#DIV/0!,2.5\n1,2\n3,4\n", None, "line 1, column '1': '#DIV/0!' isn't a number"),
        ('a,b\n1,x\n2,"open\n3,y\n', None, "line 3: .* quote left open"),
        ("a,b\n", None, "no rows"),
        ("", None, "no rows"),
        (b"a,b\n1,2\n\0,3\n", None, "isn't text in UTF-8"),
        ("10,20,30,40\n7,52,13,9\n31,2,44,18\n5,60,22,71\n", None, "header=True or header=False"),
        ("a\n" + "\n".join(["1.2", "-9999", "1.9", "0.4", "-9999", "2.2"]), None, "blank=-9999"),
    ],
)
def test_doubt_is_a_message(tmp_path, text, noise, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, noise=noise)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("t,a\n#1,1.5\nT2,2.5\n#3,\nT4,1\nT5,2\n", ["#1", "T2", "#3", "T4", "T5"]),
        ("t,a\n#1,1.5\n# of cars,2.5\n#-,3\n", ["#1", "# of cars", "#-"]),
        ("#1,1.5\nT2,2.5\nT3,3\n", ["#1", "T2", "T3"]),
        ("#t,a\n#1,1.5\nT2,2.5\nT3,3\n", ["#1", "T2", "T3"]),
        ("#1,1.5\n#2,2.5\n#3,3\n", ["#1", "#2", "#3"]),
        ("t a\n#1 1.5\n# 2\nT2 2.5\nT3 3\n", ["#1", "T2", "T3"]),
        ("t\n#red\nblue\n# a remark\n#red\n", ["#red", "blue", "#red"]),
        ('# Smith, 2020\nt,a\nT1,1.5\n# checked, twice\n#t,a\n# 5" disk\nT2,2\n#3,4\n', ["T1", "T2", "#3"]),
        ('t,n,a\n#1,"x\n#y",1\nT2,"p,q",2\n# a remark\n#3,"p,q",3\nT4,z,4\n', ["#1", "T2", "#3", "T4"]),
        ("t,a\n1.5,2\n#2.5,3\n3.5,4\n", ["1.5", "3.5"]),
    ],
)
def test_a_line_with_the_tables_shape_is_data(tmp_path, text, labels):
    assert table_of(tmp_path, text).texts(0) == labels


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("a,b\n,\n1,2\n,\n3,4\n", ["", "1", "", "3"]),
        ("a\tb\r\n1\t2\r\n\t\r\n\r\n3\t4\r\n", ["1", "", "3"]),
        ("Title,\n,\na,b\n\n1,2\n3,4\n,\n,\n", ["1", "3"]),
        ("a,b\n1,2\n,\n3,4\n,\n\n", ["1", "", "3", ""]),
        ("a,b\nx,2\n,\ny,4\nz,1\n,\nTotal,7\n", ["x", "", "y", "z"]),
        ("a,b\nx,2\ny,4\nx,1\n,\ny,\n", ["x", "y", "x", "", "y"]),
        ("a,b\n1,2\n3,4\n5,6\n,\nNA,\n", ["1", "3", "5", "", "NA"]),
        ('a\n1\n""\n2\n\n3\n4\n""\n\n', ["1", "", "2", "", "3", "4", ""]),
        ("a\n\n1\n\n2\n\n3\n\n", ["1", "2", "3"]),
        ("a b\n1 2\n\n3 4\n", ["1", "3"]),
    ],
)
def test_an_empty_row_is_data_unless_it_is_layout(tmp_path, text, column):
    assert table_of(tmp_path, text).texts(0) == column


@pytest.mark.parametrize(
    ("text", "first", "count"),
    [
        ("s,a,b\nx,**,**\n" + "y,1,2\n" * 3, "x", 4),
        ("s,a,b\nx,withheld,withheld\n" + "q,1,2\n" * 8 + "z,withheld,withheld\n", "x", 10),
        ("s,a,b\nname,kg,m\n" + "y,1,2\n" * 3, "y", 3),
        ("s,a,b\n,,$\n" + "q,1,2\n" * 3, "q", 3),
        ("state,2018\nAlabama,R+27\nAlaska,R+15\n", "Alabama", 2),
        ("s,a\rx,1\ry,2\n", "x", 2),
    ],
)
def test_the_data_starts_just_below_the_headings(tmp_path, text, first, count):
    table = table_of(tmp_path, text)
    assert (table.texts(0)[0], table.rows) == (first, count)


GENERATOR = np.random.default_rng(0)
AMOUNTS = GENERATOR.normal(75, 6, 40).round(1)
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(GENERATOR.integers(0, 10**8, 40), "s")
PHONES = GENERATOR.integers(2 * 10**9, 10**10, 40)


def barcode(number):
    weighted = sum(int(digit) * weight for digit, weight in zip(str(number), [1, 3] * 6, strict=True))
    return number * 10 + -weighted % 10


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", [""] * 40, "all missing"),
        ("x", ["NA"] * 40, "all missing"),
        *(("x", DAYS.strftime(form), "dates") for form in ("%Y%m%d", "%Y%m%d%H%M", "%Y%m", "%y%m%d")),
        ("x", DAYS.strftime("%d%m%Y").astype(int), "dates"),
        ("x", [*DAYS.strftime("%Y%m%d.0")[:-1], 99999999], "dates"),
        ("x", PHONES, "an identifier"),
        ("x", [f"+49{number}" for number in PHONES], "an identifier"),
        ("phone", 4155550000 + PHONES % 10**4, "an identifier"),
        ("account_number", 10**5 + PHONES % 10**5, "an identifier"),
        ("x", [barcode(978 * 10**9 + number % 10**6) for number in PHONES], "an identifier"),
        ("x", GENERATOR.integers(-(2**62), 2**62, 40), "an identifier"),
        ("x", np.arange(40), "an identifier"),
        ("subject", np.arange(40) // 4 + 1, "an identifier"),
        ("userId", PHONES % 7, "an identifier"),
        ("price", GENERATOR.integers(100, 999, 40) * 10**6, None),
        ("population", np.sort(GENERATOR.integers(10**9, 1.4 * 10**9, 40)), None),
        ("revenue", (2e9 + (AMOUNTS - AMOUNTS.min()) / np.ptp(AMOUNTS) * 7e9).astype(int), None),
        ("pressure", GENERATOR.integers(100_901, 100_930, 40), None),
        ("mass", [f"{amount}e28" for amount in AMOUNTS], None),
        ("year", np.arange(1981, 2021), None),
        ("month", DAYS.strftime("%m"), None),
        *(("time", DAYS.as_unit(unit).astype("int64"), None) for unit in ("s", "ms", "ns")),
        *((name, PHONES % 12, None) for name in ("key", "subject", "index", "COVID")),
    ],
)
def test_a_column_is_passed_over_only_on_the_evidence_of_its_values(tmp_path, name, values, reason):
    cells = [*map(str, values)]
    cells[7] = ""
    lines = [f"{cell},{amount}" for cell, amount in zip(cells, AMOUNTS, strict=True)]
    assert table_of(tmp_path, "\n".join([f"{name},amount", *lines])).why_not_data(0) == reason


def test_a_subject_may_be_a_category(tmp_path):
    assert table_of(tmp_path, "subject,a\n" + "Art,1\nHistory,2\n" * 5).why_not_categories(0) is None
    assert table_of(tmp_path, "subject,a\n" + "S1,1\nS2,2\n" * 5).why_not_categories(0) == "an identifier"


@pytest.mark.parametrize(
    ("counts", "code"),
    [
        ({0: 7727, 1: 910, 2: 229, 3: 74, 4: 31, 5: 9, 6: 3, 7: 7, 8: 7, 9: 3, 10: 2, 13: 1}, None),
        ({0: 230, 1: 38, 2: 28, 3: 1, 5: 1, 9: 2}, None),
        ({20: 300, 25: 500, 30: 300, 68: 1, 92: 1, 99: 2}, None),
        ({10: 300, 20: 500, 30: 300, 350: 1, 999: 1, 2600: 1}, None),
        ({0.99: 30, 1.49: 30, 1.99: 20, 9.99: 2}, None),
        ({1e4: 30, 2e4: 30, 5e4: 20, 1e7: 2}, None),
        ({9: 5, 10: 9, 11: 5, 12: 2, -9999: 1}, "-9999"),
        ({1: 30, 2: 30, 3: 20, 9: 2}, "9"),
        ({1: 300, 2: 300, 3: 200, 97: 1, 99: 4}, "99"),
        ({10: 300, 20: 500, 30: 300, 999: 40, 2600: 1}, "999"),
        ({1.5: 3, 2.5: 3, 3.5: 3, 1e30: 2}, "1e\\+30"),
    ],
)
def test_only_an_isolated_value_is_refused_as_a_code(counts, code):
    values = np.repeat([*counts], [*counts.values()]).astype(float)
    with pytest.raises(InputError, match=f"blank={code}\\.") if code else contextlib.nullcontext():
        missing_codes.check_column(values, str)


def test_one_level_leaves_an_axis_and_its_error_bars_alone(tmp_path):
    lines = [f"{n / 4},0.{n % 5 + 1},{n * 11 % 30 / 7:.3f}" for n in range(30)]
    source = read(tmp_path, "\n".join(["depth,depth_err,flux", *lines]), noise="gaussian:0.3")
    assert [source.cells.names[column] for column in source.noisy_columns] == ["flux"]


def test_one_level_leaves_error_bars_and_labels_alone(tmp_path):
    lines = [f"{n * 11 % 30 / 7:.3f},0.{n % 5 + 1},{n % 3},{2000 + n * 7 % 20},{n / 3:.2f}" for n in range(30)]
    text = "\n".join(["mass,mass_err,species,year,age", *lines])
    for level, noisy in ((0.3, ("mass", "age")), (2, ("mass", "year", "age"))):
        source = read(tmp_path, text, noise=f"gaussian:{level}")
        assert (source.cells.names, [source.cells.names[column] for column in source.noisy_columns]) == (
            ["mass", "species", "year", "age"],
            list(noisy),
        )


def test_a_lone_code_of_nines_is_refused(tmp_path):
    with pytest.raises(InputError, match="blank=-99"):
        read(tmp_path, "a\n3.1\n2.9\n-99\n3.4\n2.5\n")


def test_other_columns_keep_their_meaning_in_other_formats(debolt):
    (debolt.folder / "in.csv").write_text("a,b\n1.5,0.25\n2.5,\n0.5,0.75\n")
    debolt("denoise", "in.csv", "-o", "out.parquet", "--noise", "gaussian:0.01", "--columns", "a")
    assert parquet.read_table("out.parquet")["b"].to_pylist() == [0.25, None, 0.75]
    pd.read_csv("in.csv").assign(seen=pd.Timestamp("2020-01-02 03:04", tz="UTC")).to_parquet("in.parquet")
    debolt("denoise", "in.parquet", "-o", "out.xlsx", "--noise", "gaussian:0.01")
    assert openpyxl.load_workbook("out.xlsx").active["C2"].value == "2020-01-02 03:04:00+00:00"


def test_uneven_wavelengths_are_a_header(tmp_path):
    source = read(tmp_path, "400,410.5,436\n0.1,0.2,0.3\n0.4,0.3,0.2\n0.2,0.2,0.5\n0.3,0.1,0.9\n")
    assert (source.cells.names, len(source.cells.values)) == (["400", "410.5", "436"], 4)


def test_stand_ins_and_error_columns(tmp_path):
    source = read(tmp_path, "m,m_err,ra\n1,0.1,5\n99.0,0.2,6\n3,,7\n", noise="gaussian:{}_err", blank="99")
    np.testing.assert_array_equal(source.cells.values, [[1, 5], [np.nan, 6], [3, 7]])
    np.testing.assert_array_equal(source.noise.channel.channels[0,].sigma, [[0.1], [np.nan], [0.1]])
    np.testing.assert_array_equal(source.noise.unmeasured, [[0, 0], [0, 0], [1, 0]])


def test_rates_are_matched_by_name(tmp_path):
    (tmp_path / "rates.csv").write_text("column,up,down\nb,0.3,0.4\nz,0,0\na,0.1,0.2\n")
    noise = read(tmp_path, "a,b\n0,1\n", noise=f"flip:@{tmp_path}/rates.csv").noise.channel
    np.testing.assert_array_equal(noise.rates(2), [[0.1, 0.3], [0.2, 0.4]])


def test_the_header_of_rates_is_obeyed_or_refused(tmp_path):
    for header, wanted in (
        ("P(0->1),P(1->0)", [[0.3], [0.02]]),
        ("prob_meas0_prep1,prob_meas1_prep0", [[0.02], [0.3]]),
    ):
        (tmp_path / "rates.csv").write_text(f"column,{header}\na,0.3,0.02\n")
        np.testing.assert_array_equal(
            read(tmp_path, "a\n0\n1\n", noise=f"flip:@{tmp_path}/rates.csv").noise.channel.rates(1), wanted
        )
    for text in ("column,first,second\na,0.3,0.02\n", "column,down\na,0.3\n"):
        (tmp_path / "rates.csv").write_text(text)
        with pytest.raises(InputError, match="which rate is"):
            read(tmp_path, "a\n0\n1\n", noise=f"flip:@{tmp_path}/rates.csv")


def test_unnamed_rates_follow_the_file_and_not_the_columns_asked(tmp_path):
    (tmp_path / "rates.csv").write_text("0.01\n0.1\n0.3\n")
    for columns, wanted in (("c,b,a", [0.3, 0.1, 0.01]), ("c,a", [0.3, 0.01])):
        noise = read(tmp_path, "a,b,c\n0,1,1\n", noise=f"flip:@{tmp_path}/rates.csv", columns=columns).noise.channel
        np.testing.assert_array_equal(noise.rates(len(wanted))[0], wanted)


def test_any_stand_in_is_blank(tmp_path):
    values = read(tmp_path, "a\n0.0\nrefused\nrefused\nrefused\n5\n", blank="0,refused").cells.values
    np.testing.assert_array_equal(values[:, 0], [np.nan] * 4 + [5])


def test_probabilities_are_all_numbers(debolt):
    (debolt.folder / "in.csv").write_text("a,b\nYes,Yes\nNo,No\nYes,\n")
    debolt("denoise", "in.csv", "-o", "out.csv", "--probabilities", "--prior", "table")
    np.testing.assert_allclose(pd.read_csv("out.csv"), [[1, 1], [0, 0], [1, 1]], atol=0.15)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_parquet_index_is_kept(debolt, suffix):
    pd.DataFrame({"star": ["x", "y", "z"], "a": [1.0, 2, 4]}).set_index("star").to_parquet("in.parquet")
    debolt("denoise", "in.parquet", "-o", f"out.{suffix}", "--noise", "gaussian:0.01")
    out = pd.read_csv("out.csv", index_col="star") if suffix == "csv" else pd.read_parquet("out.parquet")
    assert out["a"].to_dict() == pytest.approx({"x": 1, "y": 2, "z": 4}, abs=0.01)


def test_long_identifiers_beside_blanks_keep_every_digit(debolt):
    stars = [5937173300407375617, None, 4472832130942575873]
    parquet.write_table(pyarrow.table({"source_id": stars, "a": [1.0, 2, 4]}), "in.parquet")
    for suffix in ("parquet", "xlsx"):
        debolt("denoise", "in.parquet", "-o", f"out.{suffix}", "--noise", "gaussian:0.01", "--columns", "a")
    assert parquet.read_table("out.parquet")["source_id"].to_pylist() == stars
    assert [cell.value and int(cell.value) for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]] == stars


def test_an_identifier_with_blanks_is_still_not_data(tmp_path):
    assert read(tmp_path, "source_id,a\n5937173300407375617,1.5\n,2.5\n4472832130942575873,0.5\n").cells.names == ["a"]


def test_a_formula_with_no_value_is_not_a_blank(debolt):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, "=1+1"]):
        book.active.append(row)
    book.save("in.xlsx")
    debolt.refuses("estimate", "in.xlsx", "--noise", "gaussian:1", saying="cell B3")


SURVEY = "\ufeffSurvey;;;;\r\nid;note;p;q;r\r\n" + "".join(
    f"{n:03d};=1+1;{'Yes;TRUE;1' if n % 2 else 'No;FALSE;-1'}\r\n" for n in range(60)
)


def test_a_table_comes_back_as_it_came(debolt):
    (debolt.folder / "in.csv").write_bytes(
        SURVEY.replace("001;=1+1;Yes", "001;=1+1;No").replace("002;=1+1;No;FALSE;-1", "002;=1+1;No;FALSE;").encode()
    )
    result = debolt("denoise", "in.csv", "-o", "out.csv", "--noise", "flip:0.05", "--prior", "table")
    assert (debolt.folder / "out.csv").read_bytes() == SURVEY.encode()
    assert "id (an identifier), note (text)" in result.stderr
    assert "Clean shares" in result.stdout


def test_text_stays_text_in_every_format(debolt):
    (debolt.folder / "in.csv").write_bytes(SURVEY.encode())
    options = "--noise", "flip:0.05", "--prior", "table"
    for source, target in (("in.csv", "a.xlsx"), ("a.xlsx", "b.xlsx"), ("b.xlsx", "c.parquet"), ("c.parquet", "d.csv")):
        debolt("denoise", source, "-o", target, *options)
    cells = openpyxl.load_workbook("b.xlsx").active[10]
    assert [cell.value for cell in cells] == ["007", "=1+1", "Yes", "TRUE", 1]
    assert cells[1].data_type == "s"
    assert pd.read_parquet("c.parquet").iloc[7].tolist() == ["007", "=1+1", "Yes", "TRUE", 1]
    assert (debolt.folder / "d.csv").read_text().splitlines()[8] == "007,'=1+1,Yes,TRUE,1"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_catalogue_is_matched_with_a_model_by_name(debolt, suffix):
    clean = clustered_points(300)
    frame = pd.DataFrame(clean + np.random.default_rng(1).normal(size=clean.shape), columns=["a", "b"]).assign(
        a_err=1.0, b_err=1.0
    )
    save = getattr(pd.DataFrame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))
    save(frame, f"one.{suffix}", index=False)
    save(frame[["b_err", "b", "a", "a_err"]], f"two.{suffix}", index=False)
    debolt("fit", f"one.{suffix}", "-o", "m.safetensors", "--noise", "gaussian:{}_err")
    debolt("denoise", f"two.{suffix}", "-o", f"out.{suffix}", "--model", "m.safetensors", "--noise", "gaussian:{}_err")
    out = getattr(pd, {"xlsx": "read_excel"}.get(suffix, f"read_{suffix}"))(f"out.{suffix}")
    assert list(out) == ["b_err", "b", "a", "a_err"]
    assert np.mean((out[["a", "b"]].to_numpy() - clean) ** 2) < 0.4
    debolt.refuses("denoise", f"two.{suffix}", "-o", "x.csv", "--model", "m.safetensors", saying="error bars")


@given(
    st.lists(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=2), min_size=1, max_size=6),
    st.sampled_from([",.", ";,", "\t,", "\t.", "|."]),
)
def test_any_numbers_read_back(tmp_path_factory, rows, marks):
    text = "\n".join(
        marks[0].join(row) for row in [["a", "b"], *([f"{v:.17e}".replace(".", marks[1]) for v in row] for row in rows)]
    )
    np.testing.assert_array_equal(
        read(tmp_path_factory.mktemp("t"), text, noise="gaussian:0", blank="none").cells.values, rows
    )


@given(
    st.text('01,;.\n\r"-ae \t{}:[]', max_size=40).map(str.encode) | st.binary(max_size=40),
    st.sampled_from(["csv", "json", "npy", "npz", "xlsx", "parquet", "png", "tif"]),
)
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, content, suffix):
    with contextlib.suppress(InputError):
        assert len(read(tmp_path_factory.mktemp("t"), content, f"t.{suffix}").cells.values)


@given(st.sampled_from(["flip:", "gaussian:", "Flip", ""]), st.text("01.,-e@{}autonif ", max_size=8))
def test_any_noise_text_gives_one_meaning_or_a_clear_error(kind, rest):
    with contextlib.suppress(InputError):
        first = next(iter(vars(as_channel(kind + rest)).values()))
        assert first == rest.strip() or first == float(rest.split(",")[0]) or np.isnan(first)
