"""Each format of table is written back as it came, and nothing is lost to a failed write."""

import contextlib
import datetime
import decimal
import gzip
import json
import lzma
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from debolt import BoltzmannMachine, Denoiser, InputError, load
from debolt.io.files.counts import counts_of
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from debolt.io.tables import formats
from debolt.io.tables.column import Reading
from debolt.io.tables.digits import rounded

ROWS = (np.random.default_rng(0).normal(size=(30, 1)) * [1, 2, 3] + [5, 0, 9]).round(3)
GAUSSIAN = ("--noise", "gaussian:0.1", "--prior", "gaussian")


def text(header, line, separator=",", end="\n"):
    return header + "".join(line.format(index, separator.join(map(str, row))) + end for index, row in enumerate(ROWS))


@pytest.mark.parametrize(
    ("name", "content", "names"),
    [
        ("t.txt", text("name a b c\n", "NGC{} {}", " ").encode(), "abc"),
        ("t.txt", text('"a" "b" "c"\n', '"{}" {}', " ").encode(), "abc"),
        ("t.dat", text("# made by a script\n# a b c\n", "{1}", " ").encode(), "abc"),
        ("t.csv", (text("# Smith, Jones, 2020\na,b,c\n", "{1}") + "#9,9,9\n").encode(), "abc"),
        (
            "t.csv",
            text('"id","note","a","b","c"\n', '"#{}","two\nlines, ""so""",{}', end="\r\n")
            .replace('"\n"', '"\r\n"', 1)
            .encode(),
            "abc",
        ),
        ("t.csv", text("é,ö,µ\n", "{1}").encode("cp1252"), "éöµ"),
        ("t.txt", b"\xff\xfe" + text("é\tö\tπ\n", "{1}", "\t").encode("utf-16-le"), "éöπ"),
        ("t.csv.gz", gzip.compress(text("a,b,c\n", "{1}").encode()), "abc"),
        ("t.tsv.xz", lzma.compress(text("a\tb\tc\n", "{1}", "\t").encode()), "abc"),
        ("t.csv", text("land,2020,2021,2022\n", "s{},{}").encode(), ["2020", "2021", "2022"]),
        ("t.csv", text("4000,3998,3996\n", "{1}").encode(), ["4000", "3998", "3996"]),
    ],
    ids=range(11),
)
def test_text_is_read_and_written_back_alike(tmp_path, name, content, names):
    (path := tmp_path / name).write_bytes(content)
    source = read_rows(path, ReadOptions("gaussian:0.1"))
    assert source.cells.names == list(names)
    np.testing.assert_array_equal(source.cells.values, ROWS)
    formats.write(
        out := tmp_path / f"out{name}",
        source.cells.table,
        source.cells.table.edits(source.cells.table_columns, ROWS, [], True, True),
    )
    unpacked = {".gz": gzip.decompress, ".xz": lzma.decompress}.get(path.suffix, bytes)
    assert unpacked(out.read_bytes()) == unpacked(content)


@pytest.mark.parametrize(
    ("first_line", "is_header"),
    [
        (",colour,size", True),  # pandas leaves its index unnamed.
        ("2020,colour,size", True),
        (",red,small", False),
        ("77,purple,small", False),
        (",purple,small", False),
    ],
)
def test_labels_show_a_header_where_the_numbers_have_no_name(tmp_path, first_line, is_header):
    lines = [f"{row},{['red', 'green', 'blue'][row % 3]},{['small', 'large'][row % 2]}" for row in range(60)]
    path = tmp_path / "t.csv"
    path.write_text("\n".join([first_line, *lines]) + "\n")
    rows = read_rows(path, ReadOptions())
    assert len(rows.cells.values) == (60 if is_header else 61)
    assert ("colour" in (rows.schema.names or ())) == is_header


def test_the_header_option_settles_a_first_line(tmp_path):
    (path := tmp_path / "t.csv").write_text("10,20,30,40\n7,52,13,9\n31,2,44,18\n5,60,22,71\n")
    assert [len(read_rows(path, ReadOptions(header=header)).cells.values) for header in (True, False)] == [3, 4]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "npy"])
def test_a_transposed_table_gives_the_transposed_result(debolt, suffix):
    frame = pd.DataFrame(ROWS, [f"s{index}" for index in range(30)], list("abc")).rename_axis("gene")
    for name, table in (("in", frame), ("turned", frame.T.rename_axis("gene"))):
        {"csv": table.to_csv, "xlsx": table.to_excel, "npy": lambda path, table=table: np.save(path, table)}[suffix](
            f"{name}.{suffix}"
        )
        debolt(
            "denoise", f"{name}.{suffix}", "-o", f"out_{name}.{suffix}", *GAUSSIAN, *["--transpose"] * (name != "in")
        )
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel}.get(suffix, lambda path, index_col: pd.DataFrame(np.load(path)))
    plain, turned = (read(f"out_{name}.{suffix}", index_col=0) for name in ("in", "turned"))
    pd.testing.assert_frame_equal(plain, turned.T, check_names=False)
    assert 0 < np.abs(plain.to_numpy() - ROWS).max() < 0.3


def test_numbers_have_sensible_digits():
    assert rounded(np.array([1 / 3, 2e-30 / 3, 250 / 3])).tolist() == [0.3333333, 6.666667e-31, 83.33333]
    close = 286.7 + np.arange(3) / 3e8
    assert np.abs(rounded(close, close + 1e-8) - close).max() < 1e-11


@pytest.mark.parametrize("form", ["{}${}", "{}€ {}", "{}{}%", "{}{}\xa0£"])
def test_money_and_percentages_are_numbers_that_keep_their_symbols(debolt, form):
    def spelt(number):
        return form.format("-" * number.startswith("-"), number.lstrip("-")) if number else ""

    plain = pd.DataFrame(ROWS.astype(str), columns=list("abc")).assign(
        b=lambda table: table["b"].mask(table.index == 4, "")
    )
    for name, frame in (("plain", plain), ("spelt", plain.assign(b=plain["b"].map(spelt)))):
        frame.to_csv(f"{name}.csv", index=False)
        debolt("denoise", f"{name}.csv", "-o", f"out_{name}.csv", *GAUSSIAN)
    wanted, result = (pd.read_csv(f"out_{name}.csv", dtype=str) for name in ("plain", "spelt"))
    assert result.equals(wanted.assign(b=wanted["b"].map(spelt))) and not wanted["b"].equals(plain["b"])


def test_a_noise_in_percent_is_refused_unless_its_values_are_too(tmp_path):
    frame = pd.DataFrame({"a": ROWS[:, 0], "a_err": "0.5%", "said": [0, 1] * 15, "said_rate": "0.5%"})
    frame[["a_err"]][:1].to_csv(tmp_path / "noise.csv", index=False)
    for noise in ("a=gaussian:{}_err", "said=flip:{}_rate", f"a=gaussian:@{tmp_path / 'noise.csv'}"):
        with pytest.raises(InputError, match="is in %"):
            read_rows(frame, ReadOptions(noise))
    alike = read_rows(frame.assign(a=frame["a"].map("{}%".format)), ReadOptions("gaussian:{}_err", columns="a"))
    assert np.all(alike.noise.channel.sigma == 0.5) and np.array_equal(alike.cells.values, ROWS[:, :1])


def test_unlike_currencies_are_not_taken_for_one_quantity():
    frame = pd.DataFrame({"a": ROWS[:, 0], "price": [f"{'$€'[index % 2]}{index}.5" for index in range(30)]})
    assert read_rows(frame, ReadOptions("gaussian:0.1")).cells.names == ["a"]


def test_an_uncertainty_file_holds_no_raw_value(debolt):
    pd.DataFrame(ROWS, columns=list("abc")).assign(name=[f"s{index}" for index in range(30)]).to_csv(
        "in.csv", index=False
    )
    debolt("denoise", "in.csv", "-o", "out.csv", *GAUSSIAN, "--columns", "a,b", "--uncertainty", "sd.csv")
    spreads = pd.read_csv("sd.csv")
    assert spreads["c"].isna().all() and spreads["name"][3] == "s3" and spreads["a"].between(0.01, 0.1).all()


def test_parquet_keeps_its_types_and_metadata(debolt):
    others = {
        "price": pa.array([decimal.Decimal("1.25")] * 30, pa.decimal128(9, 2)),
        "day": pa.array([datetime.date(2020, 1, 2)] * 30),
        "pairs": pa.array([[("k", 1)]] * 30, pa.map_(pa.string(), pa.int32())),
        "kind": pa.array(["x", "y"] * 15).dictionary_encode(),
    }
    parquet.write_table(
        pa.table({"a": np.float32(ROWS[:, 0]), "b": ROWS[:, 1], **others}, metadata={"unit": "mag"}), "in.parquet"
    )
    debolt("denoise", "in.parquet", "-o", "out.parquet", *GAUSSIAN, "--columns", "a,b,kind")
    before, after = (parquet.read_table(f"{name}.parquet") for name in ("in", "out"))
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.select([*others]) == before.select([*others]) and after["a"] != before["a"]


def test_a_data_frames_index_in_parquet_is_not_denoised(debolt):
    frame = pd.DataFrame(ROWS, columns=["depth", "b", "c"]).set_index("depth")
    frame.to_parquet("in.parquet")
    debolt("denoise", "in.parquet", "-o", "out.parquet", *GAUSSIAN, "--uncertainty", "sd.parquet")
    result = pd.read_parquet("out.parquet")
    spreads = pd.read_parquet("sd.parquet")
    assert result.index.equals(frame.index) and spreads.index.equals(frame.index) and not result.equals(frame)


def test_partitions_come_back_as_partitions(debolt):
    pd.DataFrame(ROWS, columns=list("abc")).assign(site=["p", "q", "r"] * 10).to_parquet("in", partition_cols=["site"])
    debolt("denoise", "in", "-o", "out", *GAUSSIAN, "--columns", "a,b,c")
    assert sorted(folder.name for folder in Path("out").iterdir()) == ["site=p", "site=q", "site=r"]
    assert 0 < np.abs(pd.read_parquet("out")["b"] - pd.read_parquet("in")["b"]).max() < 0.3


@pytest.mark.parametrize("suffix", ["xlsx", "xlsm"])
def test_a_workbook_keeps_its_formulas_values_and_merged_cells(debolt, suffix):
    book = openpyxl.Workbook()
    for row in (
        ["Title"],
        ["group", "a", "b", "twice"],
        *([None, a, b, f"=2*B{index}"] for index, (a, b, _) in enumerate(ROWS, 3)),
    ):
        book.active.append(row)
    book.active["A3"] = "left"
    book.active["A18"] = "right"
    for cells in ("A1:D1", "A3:A17", "A18:A32"):
        book.active.merge_cells(cells)
    book.save("unworked.xlsx")
    with zipfile.ZipFile("unworked.xlsx") as old, zipfile.ZipFile(f"in.{suffix}", "w") as new:
        for name in old.namelist():
            new.writestr(
                name,
                old.read(name)
                .replace(b"</f><v></v>", b"</f><v/>")
                .replace(b"<v />", b"<v/>")
                .replace(b"</f><v/>", b"</f><v>7.5</v>"),
            )
    assert "twice (formulas)" in debolt("denoise", f"in.{suffix}", "-o", f"out.{suffix}", *GAUSSIAN).stderr
    result = pd.read_excel(f"out.{suffix}", header=1)
    sheet = openpyxl.load_workbook(f"out.{suffix}").active
    assert (result["twice"] == 7.5).all() and sheet["D3"].value == "=2*B3" and len(sheet.merged_cells.ranges) == 3
    assert 0 < np.abs(result["a"] - ROWS[:, 0]).max() < 0.3
    shares = debolt("estimate", f"in.{suffix}", "--noise", "gaussian:0.1", "--columns", "a", "--by", "group", "--json")
    assert [(share["group"], share["rows"]) for share in json.loads(shares.stdout)["estimates"]] == [
        ("left", 15),
        ("right", 15),
    ]


@pytest.mark.parametrize("suffix", ["fits", "ecsv"])
def test_astropy_tables_keep_units_and_metadata(debolt, suffix):
    from astropy.table import Table

    table = Table(
        {"name": [f"s{index}" for index in range(30)], "a": ROWS[:, 0], "a_err": np.full(30, 360.0), "b": ROWS[:, 1]}
    )
    table["a"].unit = "deg"
    table["a_err"].unit = "arcsec"
    table.meta["ORIGIN"] = "here"
    table["spectrum"] = ROWS
    table.write(f"in.{suffix}")
    debolt(
        "denoise", f"in.{suffix}", "-o", f"out.{suffix}", "--noise", "gaussian:{}_err", "--uncertainty", f"sd.{suffix}"
    )
    result = Table.read(f"out.{suffix}")
    assert (result["a"].unit, result.meta["ORIGIN"], result["name"][3]) == ("deg", "here", "s3")
    np.testing.assert_array_equal(result["spectrum"], ROWS)
    assert 0 < np.abs(result["a"] - ROWS[:, 0]).max() < 0.3 and Table.read(f"sd.{suffix}")["a"].max() <= 0.1
    in_python = Denoiser("gaussian:{}_err", random_state=0).fit_denoise(table)
    np.testing.assert_allclose(in_python["a"], result["a"], atol=1e-5)
    assert in_python["a"].unit == "deg"


def test_counts_in_either_order_and_in_hexadecimal(debolt):
    Path("rates.csv").write_text("0.01,0.07\n0,0\n0,0\n")
    for counts, options in (({"100": 930, "000": 70}, ["--bit-order", "left"]), ({"0x1": 930, "0x0": 70}, [])):
        Path("in.json").write_text(json.dumps(counts))
        debolt("denoise", "in.json", "-o", "out.json", "--noise", "flip:@rates.csv", *options)
        assert json.loads(Path("out.json").read_text())[next(iter(counts))] > 0.99


def test_what_cannot_be_written_is_refused_before_training(debolt, monkeypatch):
    monkeypatch.delattr(Denoiser, "fit_result")
    Path("in.csv").write_text(text("n,n,a,b,c\n", "\x01{0},é{0},{1}"))
    for name, cause in (("o.xlsx", "Excel can't hold"), ("o.parquet", "its own name"), ("o.xls", "name it .xlsx")):
        debolt.refuses("denoise", "in.csv", "-o", name, *GAUSSIAN, saying=cause)


def test_a_failed_write_keeps_the_model_and_a_failed_checkpoint_the_fit(debolt, monkeypatch):
    def full(self, target):
        if Path(target).name in ("out.csv", "checkpoint"):
            raise OSError(28, "No space left on device")
        os.replace(self, target)  # noqa: PTH105

    np.savetxt("in.csv", ROWS, delimiter=",")
    monkeypatch.setattr(Path, "replace", full)
    monkeypatch.setattr("tempfile.tempdir", str(debolt.folder))
    message = debolt.run("denoise", "in.csv", "-o", "out.csv", *GAUSSIAN).stderr.splitlines()[-1]
    assert "can't write out.csv: No space left" in message
    assert load(message.rpartition(" in ")[2].rstrip(".")).n_features_in_ == 3
    with pytest.warns(UserWarning, match="can't write checkpoint"):
        assert BoltzmannMachine((2,), n_steps=20).fit(ROWS, checkpoint="checkpoint").prior_.hidden == (2,)


def test_output_survives_a_windows_pipe():
    command = [sys.executable, "-m", "debolt", "denoise", "--help"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert b"P(0->1)" in result.stdout


CELLS = st.sampled_from(
    ["1", "0", "2.5", "1,5", "-", "", " ", "a", "Total", "yes", '"x"', '"', "#", "<3", "1e999", "é", "2020"]
)


@settings(max_examples=400)
@given(
    st.lists(st.lists(CELLS, max_size=4), max_size=6),
    st.sampled_from(",; \t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_any_grid_gives_a_table_that_can_be_written_or_one_line(tmp_path_factory, rows, separator, newline, turned):
    (path := tmp_path_factory.getbasetemp() / f"{os.getpid()}.csv").write_bytes(
        newline.join(map(separator.join, rows)).encode()
    )
    try:
        source = read_rows(path, ReadOptions(transpose=turned))
    except InputError as error:
        assert "\n" not in str(error)
        return
    formats.write(path, source.cells.table, {})
    assume(not any('"' in row for row in rows))  # With a stray quote there is no one right reading.
    again = formats.read(path, None, Reading(transposed=turned))
    assert (again.rows, again.names) == (source.cells.table.rows, source.cells.table.names)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.text("01 xXf", max_size=5), st.integers(-1, 10**30) | st.floats() | st.none()), max_size=3),
    st.booleans(),
)
def test_any_counts_give_shots_or_a_clear_error(pairs, left):
    with contextlib.suppress(InputError):
        assert counts_of(tuple(pairs), "counts", left).shots.sum() == sum(count for _, count in pairs)
