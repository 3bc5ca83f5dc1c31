"""Formats with types give back all that wasn't modelled, and name what another format can't hold."""

import bz2
import datetime
import gzip
import lzma
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from pyarrow import parquet

from debolt.io.tables import formats, units
from debolt.io.tables.column import Reading
from debolt.runtime import progress
from debolt.runtime.errors import InputError

NEW = np.array([0.25, 1.5, 2.75, 4.125])
BIG = [-1568934021927892531, None, 2**53 + 1, 7]
DAYS = [datetime.date(1959, 12, 31), datetime.date(2024, 2, 29), None, datetime.date(1999, 1, 1)]


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    """Work in a scratch folder, and gather the notes."""
    monkeypatch.chdir(tmp_path)
    gathered = []
    monkeypatch.setattr(progress, "note", gathered.append)
    return gathered


def read(name, part=None, **reading):
    return formats.read(Path(name), part, Reading(**reading))


def edits_of(table, new_values):
    edits = {}
    for name, values in new_values.items():
        edits |= table.edits([table.column(name)], np.asarray(values)[:, None], [], True, False)
    return edits


def rewrite(source, target, part=None, **new_values):
    table = read(source, part)
    edits = edits_of(table, new_values)
    formats.check_writable(Path(target), table, list(edits), None)
    formats.write(Path(target), table, edits)


def labels(*texts):
    return np.array(texts, object)


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        ([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None, datetime.datetime(2020, 1, 2)], "us"),
        ([1_600_000_000_123_456_789, 1, None, 0], "ns"),
    ],
)
def test_int96_times_pass_through(times, unit, notes):
    column = pa.array(times, pa.timestamp(unit))
    table = pa.table({"a": NEW + 1, "valid_to": column})
    parquet.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    rewrite("in.parquet", "out.parquet", a=NEW)
    result = parquet.ParquetFile("out.parquet", coerce_int96_timestamp_unit=unit)
    assert result.schema.column(1).physical_type == "INT96"
    assert result.read().equals(pa.table({"a": NEW, "valid_to": column}))
    assert not notes


def test_parquet_keeps_types_metadata_compression_and_row_groups(notes):
    grades = pa.DictionaryArray.from_arrays(pa.array([2, 0, None, 0], pa.int8()), ["low", "mid", "high"], ordered=True)
    table = pa.table(
        {
            "a": NEW + 1,
            "grade": grades,
            "price": pa.array([Decimal("12345678901234567890.01")] * 4),
            "nested": [{"x": [1, None], "y": "z"}] * 4,
            "zoned": pa.array([1, 2, 3, None], pa.timestamp("ns", "Asia/Tokyo")),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(4, 2)),
            "big": BIG,
        },
        metadata={"origin": "here"},
    )
    table = table.set_column(0, pa.field("a", pa.float64(), False, {"unit": "kg"}), table["a"])
    parquet.write_table(table, "in.parquet", compression="zstd", row_group_size=3)
    rewrite("in.parquet", "out.parquet", a=NEW, grade=labels("high", "low", "high", "low"))

    before = parquet.read_table("in.parquet")
    after = parquet.read_table("out.parquet")
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.drop_columns(["a", "grade"]).equals(before.drop_columns(["a", "grade"]))
    assert after["a"].to_pylist() == list(NEW)
    assert after["grade"].to_pylist() == ["high", "low", "high", "low"]
    assert after["grade"].chunk(0).dictionary.to_pylist() == ["low", "mid", "high"]
    footer = parquet.read_metadata("out.parquet")
    assert (footer.num_row_groups, footer.row_group(0).column(0).compression) == (2, "ZSTD")
    assert not notes


def test_pandas_and_spark_are_not_told_a_columns_old_type():
    table = pa.Table.from_pandas(pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64")}))
    spark_key = b"org.apache.spark.sql.parquet.row.metadata"
    parquet.write_table(table.replace_schema_metadata(table.schema.metadata | {spark_key: b"long"}), "in.parquet")
    rewrite("in.parquet", "out.parquet", a=NEW)
    assert pd.read_parquet("out.parquet")["a"].tolist() == list(NEW)
    assert spark_key not in parquet.read_metadata("out.parquet").metadata


def test_a_folder_has_all_its_files_columns_and_no_others():
    first = Path("year=2020/parts/zip=02139/p.parquet")
    second = Path("year=2020/parts/zip=10001/p.parquet")
    for path, columns in ((first, {"a": [1.0, 2]}), (second, {"note": ["x", "y"], "a": [3.0, 4]})):
        path.parent.mkdir(parents=True)
        parquet.write_table(pa.table(columns), path)
    assert read(first).names == ["a"]

    rewrite("year=2020/parts", "out", a=NEW)
    assert parquet.ParquetFile("out/zip=02139/p.parquet").read().to_pydict() == {"a": [0.25, 1.5]}
    assert parquet.ParquetFile("out/zip=10001/p.parquet").read().to_pydict() == {"note": ["x", "y"], "a": [2.75, 4.125]}
    rewrite("year=2020/parts", "one.parquet", a=NEW)
    expected = {"a": list(NEW), "note": [None, None, "x", "y"], "zip": ["02139", "02139", "10001", "10001"]}
    assert parquet.ParquetFile("one.parquet").read().to_pydict() == expected
    rewrite("year=2020/parts", "one.csv")
    assert Path("one.csv").read_text().splitlines()[::3] == ["a,note,zip", "3,x,10001"]
    rewrite("year=2020/parts", "imputed", note=labels("y", "x", "x", "y"))
    assert parquet.ParquetFile("imputed/zip=02139/p.parquet").read()["note"].to_pylist() == ["y", "x"]


@pytest.mark.parametrize(
    ("error_unit", "value_unit", "expected"),
    [
        ("arcsec", "degrees", 1 / 3600),
        ("MAS", "Degree", 1 / 3.6e6),
        ("mas.yr**-1", "arcsec/year", 1e-3),
        ("'electron'.s**-1", "electrons/s", 1),
        ("mmag", "mag(AB)", 1e-3),
        ("'dex'", "log(cm.s**-2)", 1),
        ("dex", "[cm/s2]", 1),
        ("m/s", "KM/S", 1e-3),
        ("nanomaggies", "nanomaggies", 1),
        ("", "deg", 1),
        ("s", "deg", None),
        ("MJY", "Jy", None),
        ("%", "", None),
        ("furlongs", "m", None),
    ],
)
def test_units_are_converted_or_refused(error_unit, value_unit, expected):
    assert units.ratio(error_unit, value_unit, "the table") == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "parquet"])
def test_error_bars_get_their_values_units_in_every_format_that_has_units(suffix):
    Table([NEW] * 3, names=["dec", "dec_err", "wrong"], units=["deg", "arcsec", "kg"]).write(f"in.{suffix}")
    table = read(f"in.{suffix}")
    assert table.unit_ratio(0, 1) == pytest.approx(1 / 3600)
    with pytest.raises(InputError, match="'wrong' is in 'kg', which can't be converted to 'deg'"):
        table.unit_ratio(0, 2)


def write_events(name):
    """Write a table with every kind of FITS column between two images."""
    ragged = np.array([np.arange(length, dtype=np.int32) for length in (1, 3, 0, 2)], object)
    columns = [
        fits.Column("pha", "J", null=0, disp="I6", array=[5, 0, 7, 8]),
        fits.Column("x", "E", "pixel", coord_type="RA---TAN", array=NEW + 1),
        fits.Column("trace", "PJ()", array=ragged),
        fits.Column("scaled", "I", null=-1, array=[2, 4, -1, 8]),
        fits.Column("kind", "2A", array=["a", "bc", "", "a"]),
        fits.Column("vector", "2D", array=np.arange(8.0).reshape(4, 2)),
        fits.Column("flags", "3X", array=np.eye(4, 3, dtype=bool)),
    ]
    events = fits.BinTableHDU.from_columns(columns, name="EVENTS")
    events.header["OBJECT"] = ("M82", "what was observed")
    events.header.comments["TTYPE1"] = "pulse height"
    fits.HDUList([fits.PrimaryHDU(np.eye(2)), events, fits.ImageHDU(np.ones(3), name="MASK")]).writeto(name)
    with fits.open(name, "update") as hdus:
        hdus[1].header.update(TSCAL4=0.5, TZERO4=10, CHECKSUM="0" * 16, DATASUM="0")


def test_fits_changes_only_the_bytes_of_new_values():
    write_events("in.fits")
    assert read("in.fits").cells(3).array.to_pylist() == [11, 12, None, 14]
    rewrite("in.fits", "same.fits")
    rewrite("same.fits", "out.fits", pha=[5, 6, 7, 8], scaled=[11, 12, 12.5, 14])

    before = np.fromfile("same.fits", np.uint8)
    after = np.fromfile("out.fits", np.uint8)
    with fits.open("out.fits") as hdus:
        assert (hdus[1].verify_checksum(), hdus[1].verify_datasum()) == (1, 1)
        assert hdus[1].data["pha"].tolist() == [5, 6, 7, 8]
        assert hdus[1].data["scaled"].tolist() == [11, 12, 12.5, 14]
        data_start = hdus.fileinfo(1)["datLoc"]
        difference = fits.HeaderDiff(fits.getheader("in.fits", 1), hdus[1].header, ["CHECKSUM", "DATASUM"])
    assert difference.identical
    assert np.count_nonzero(before[data_start:] != after[data_start:]) == 3


def test_a_fits_column_grows_to_hold_its_new_values():
    write_events("in.fits")
    rewrite("in.fits", "out.fits", pha=NEW, scaled=NEW, kind=labels("a", "bc", "longer", "a"))
    with fits.open("in.fits") as before, fits.open("out.fits") as after:
        after.verify("exception")
        assert after[1].verify_checksum() == 1
        assert after[1].data["pha"].tolist() == after[1].data["scaled"].tolist() == list(NEW)
        assert list(after[1].data["kind"]) == ["a", "bc", "longer", "a"]
        assert [list(cell) for cell in after[1].data["trace"]] == [[0], [0, 1, 2], [], [0, 1]]
        for name in ("x", "vector", "flags"):
            np.testing.assert_array_equal(after[1].data[name], before[1].data[name])
        assert after[1].header["TCTYP2"] == "RA---TAN"
        assert after[1].header.comments["TTYPE1"] == "pulse height"
        assert not {"TNULL1", "TDISP1", "TSCAL4"} & set(after[1].header)
        assert after["MASK"].data.tolist() == [1, 1, 1]


def test_an_ascii_fits_table_stays_one():
    columns = [fits.Column("a", "F4.1", array=NEW + 1), fits.Column("n", "I3", array=[1, 2, 3, 4])]
    fits.TableHDU.from_columns(columns).writeto("in.fits")
    rewrite("in.fits", "out.fits", a=NEW / 7)
    with fits.open("out.fits") as hdus:
        assert isinstance(hdus[1], fits.TableHDU)
        assert hdus[1].data["a"].tolist() == list(NEW / 7)
        assert hdus[1].data["n"].tolist() == [1, 2, 3, 4]
    formats.write(Path("emptied.fits"), read("in.fits"), {0: pa.nulls(4, pa.float64())})
    assert fits.getval("emptied.fits", "TNULL1", ext=1) == "NULL"
    assert b"NULL  1NULL  2NULL  3NULL  4" in Path("emptied.fits").read_bytes()
    assert read("emptied.fits").cells(0).array.null_count == 4


def test_a_fits_file_that_is_cut_short_is_refused():
    Table({"a": np.arange(1000.0)}).write("in.fits")
    Path("in.fits").write_bytes(Path("in.fits").read_bytes()[:8000])
    with pytest.raises(InputError, match="cut short"):
        read("in.fits")


@pytest.mark.parametrize("suffix", ["csv", "ecsv", "fits"])
@pytest.mark.parametrize(("extension", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_names_give_compressed_files(suffix, extension, library):
    Table({"a": NEW + 1}).write("in.ecsv")
    rewrite("in.ecsv", f"first.{suffix}.{extension}")
    rewrite(f"first.{suffix}.{extension}", f"out.{suffix}.{extension}", a=NEW)
    content = Path(f"out.{suffix}.{extension}").read_bytes()
    Path(f"plain.{suffix}").write_bytes(library.decompress(content))
    assert Table.read(f"plain.{suffix}")["a"].tolist() == list(NEW)
    if library is gzip:
        assert content[10:].startswith(f"out.{suffix}\0".encode())
    assert not list(Path().glob(".*"))


def test_a_catalogues_metadata_goes_where_it_can_and_is_named_where_it_cannot(notes):
    table = Table({"flux": NEW, "spectrum": np.eye(4, 2)}, meta={"ORIGIN": "here"})
    table["flux"].unit = "mJy"
    table["flux"].description = "Flux at 1.4 GHz, " + "measured with care, " * 5 + "twice"
    table.write("0.fits")
    for source, target in (("0.fits", "1.parquet"), ("1.parquet", "2.ecsv"), ("2.ecsv", "3.fits")):
        rewrite(source, target)
    result = Table.read("3.fits")
    assert (result["flux"].unit, result["flux"].description) == ("mJy", table["flux"].description)
    assert result.meta["ORIGIN"] == "here"
    np.testing.assert_array_equal(result["spectrum"], np.eye(4, 2))
    assert not notes
    rewrite("3.fits", "4.csv")
    assert notes == ["Not kept in 4.csv: units (flux); descriptions (flux); table metadata (ORIGIN)."]


@pytest.mark.parametrize("suffix", ["fits", "ecsv"])
def test_awkward_cells_keep_their_values_in_astropys_formats(suffix, notes):
    columns = {
        "ticket": ["#1", "# 2", "x", "#4"],
        "big": BIG,
        "sentinel": [999999, None, 1, 2],
        "byte": pa.array([-3, 0, 1, 100], pa.int8()),
        "flag": [True, None, False, True],
        "unsigned": pa.array([0, None, 65535, 1], pa.uint16()),
    }
    parquet.write_table(pa.table(columns | {"day": DAYS, "price": [Decimal("0.10")] * 4}), "in.parquet")
    rewrite("in.parquet", f"out.{suffix}")
    result = Table.read(f"out.{suffix}")
    for name, cells in pa.table(columns).to_pydict().items():
        assert result[name].tolist() == cells
    assert (result["day"][0], result["price"][0]) == ("1959-12-31", 0.1)
    (note,) = notes
    assert "written as text (day)" in note and "price" in note


def test_an_ecsv_file_keeps_its_delimiter_and_masks():
    table = Table({"a": NEW + 1, "n": MaskedColumn([1, 2, 3, 4], mask=[0, 1, 0, 0])})
    table["a"].format = ".1f"
    table.write("in.ecsv", delimiter=",")
    rewrite("in.ecsv", "out.ecsv", a=NEW + 1)
    assert Path("out.ecsv").read_text() == Path("in.ecsv").read_text()


def write_stata(name):
    frame = pd.DataFrame(
        {
            "party": pd.Series([2, 1, "a", 3], dtype=object),
            "trust": [0.0, 4, 5, 10],
            "income": pd.Series([1.5, "b", None, 4.5], dtype=object),
            "born": DAYS,
            "month": [0.0, 1, 13, -1],
        }
    )
    pyreadstat.write_dta(
        frame,
        name,
        file_label="Wave 1",
        column_labels={"party": "Party voted for"},
        variable_value_labels={"party": {1: "Red", 2: "Blue", 3: "N/A", "a": "Refused"}, "trust": {0: "No", 10: "All"}},
        missing_user_values={"party": ["a"], "income": ["b"]},
        variable_format={"income": "%9.2f", "month": "%tm"},
    )


def test_labelled_codes_are_categories_and_scales_stay_numbers():
    write_stata("in.dta")
    table = read("in.dta")
    assert [table.why_not_data(column) for column in range(5)] == ["text", None, None, "times", "times"]
    assert table.labels(0).tolist() == ["Blue", "Red", None, "N/A"]
    assert list(table.in_order(0, table.labels(0)).categories) == ["Red", "Blue", "N/A"]
    np.testing.assert_array_equal(table.numbers([1, 2]).T, [[0, 4, 5, 10], [1.5, np.nan, np.nan, 4.5]])
    assert table.cells(3).array.to_pylist() == DAYS
    assert table.cells(4).array.to_pylist() == list(pd.read_stata("in.dta")["month"].dt.date)
    assert read("in.dta", blanks=("3",)).labels(0).tolist() == ["Blue", "Red", None, None]


def test_stata_comes_back_with_its_labels_formats_and_missing_codes(notes):
    write_stata("in.dta")
    rewrite("in.dta", "out.dta", party=labels("Blue", "Red", "Blue", "N/A"))
    with pd.io.stata.StataReader("in.dta") as before, pd.io.stata.StataReader("out.dta") as after:
        old = before.read(convert_categoricals=False, convert_missing=True, convert_dates=False)
        new = after.read(convert_categoricals=False, convert_missing=True, convert_dates=False)
        assert list(after.value_labels().values()) == list(before.value_labels().values())
        assert (after.variable_labels(), after.data_label) == (before.variable_labels(), "Wave 1")
    assert new["party"].tolist() == [2, 1, 2, 3]
    assert new.drop(columns="party").astype(str).equals(old.drop(columns="party").astype(str))
    assert str(new["income"][1]) == ".b"
    formats_before = pyreadstat.read_dta("in.dta")[1].original_variable_types
    assert pyreadstat.read_dta("out.dta")[1].original_variable_types == formats_before
    assert not notes


def test_a_variable_may_start_with_many_missing_values():
    late = pd.Series([1.5] + ["a"] * 60 + [None] * 60 + [2.5], dtype=object)
    pyreadstat.write_dta(pd.DataFrame({"late": late}), "in.dta", missing_user_values={"late": ["a"]})
    table = read("in.dta")
    formats.write(Path("out.dta"), table, {0: pa.array([None] * 121 + [2.5])})
    result = pd.read_stata("out.dta", convert_missing=True)["late"]
    assert [str(result[row]) for row in (0, 1, 61, 121)] == [".", ".a", ".", "2.5"]


def test_draws_keep_a_surveys_labels_and_missing_codes():
    write_stata("in.dta")
    table = read("in.dta")
    draws = [edits_of(table, {"party": labels("Blue", "Red", drawn, "N/A")}) for drawn in ("Red", "Blue")]
    formats.write_draws(Path("out.dta"), table, draws)
    result = pd.read_stata("out.dta", convert_missing=True, convert_dates=False)
    assert result.loc[[2, 6], ["party", "draw"]].to_numpy().tolist() == [["Red", 1], ["Blue", 2]]
    assert str(result["income"][5]) == ".b"


def write_spss(name):
    frame = pd.DataFrame(
        {"smokes": [1.0, 2, 9, 1], "age": [30.0, -1, 41, -8], "sex": ["f", "m", "x", "f"], "same": [1.0, 2, 2, 1]}
    )
    pyreadstat.write_sav(
        frame.assign(born=DAYS),
        name,
        column_labels={"age": "Age in years"},
        note="Weighted",
        variable_value_labels={
            "smokes": {1: "Yes", 2: "No", 9: "Refused"},
            "sex": {"f": "Female", "m": "Male"},
            "same": {1: "Other", 2: "Other"},
        },
        missing_ranges={"smokes": [9], "age": [{"lo": -9, "hi": -1}], "sex": ["x"]},
        variable_measure={"smokes": "nominal"},
    )


@pytest.mark.parametrize("suffix", ["sav", "zsav"])
def test_spss_comes_back_with_its_missing_ranges(suffix, notes):
    write_spss("in.sav")
    table = read("in.sav")
    np.testing.assert_array_equal(table.numbers([0, 1]).T, [[1, 0, np.nan, 1], [30, np.nan, 41, np.nan]])
    edits = table.edits([0], np.array([[1], [0], [0], [1]]), {0: None}, True, False)
    formats.write(Path(f"out.{suffix}"), table, edits)

    old, before = pyreadstat.read_sav("in.sav", user_missing=True)
    new, after = pyreadstat.read_sav(f"out.{suffix}", user_missing=True)
    assert new.equals(old.assign(smokes=[1.0, 2, 2, 1]))
    for name in ("variable_value_labels", "missing_ranges", "column_labels", "original_variable_types", "notes"):
        assert getattr(after, name) == getattr(before, name)
    assert after.variable_measure["smokes"] == "nominal"
    assert not notes


def test_a_survey_shows_its_labels_where_they_cannot_be_stored(notes):
    write_spss("in.sav")
    rewrite("in.sav", "out.csv")
    assert Path("out.csv").read_text().splitlines()[1:4] == [
        "Yes,30,Female,Other (1),1959-12-31",
        "No,,Male,Other (2),2024-02-29",
        ",41,,Other (2),",
    ]
    (note,) = notes
    assert "the codes of missing values (smokes, age, sex)" in note and "descriptions (age)" in note

    rewrite("in.sav", "out.xpt")
    result = pd.read_sas("out.xpt", encoding="ascii")
    assert result["smokes"].tolist() == ["Yes", "No", "", "Yes"]
    assert result["born"][0] == -1


def test_value_labels_pass_through_parquet_and_between_programs():
    write_spss("in.sav")
    rewrite("in.sav", "direct.dta")
    rewrite("in.sav", "between.parquet")
    rewrite("between.parquet", "indirect.dta")
    for name in ("direct.dta", "indirect.dta"):
        result = pd.read_stata(name, columns=["smokes", "sex", "born"])
        assert result.iloc[1].tolist() == ["No", "Male", pd.Timestamp("2024-02-29")]
        assert pd.read_stata(name, convert_categoricals=False)["smokes"][1] == 2


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt"])
def test_any_table_goes_to_a_survey_format_with_its_values(suffix, notes):
    stamps = [datetime.datetime(2024, 2, 29, 1, 2, 3, 250_000), None] * 2
    clock = [datetime.time(23, 59, 1)] * 4
    columns = {"wide": [2**40, None, -1, 0], "day": DAYS, "stamp": stamps, "clock": clock, "x": list(NEW / 7)}
    parquet.write_table(pa.table(columns | {"big": BIG}), "in.parquet")
    rewrite("in.parquet", f"out.{suffix}")
    reader = {"dta": pyreadstat.read_dta, "sav": pyreadstat.read_sav, "xpt": pyreadstat.read_xport}[suffix]
    result = pa.Table.from_pandas(reader(f"out.{suffix}")[0]).to_pydict()
    assert result == columns | {"big": [str(value or "") for value in BIG]}
    assert notes == [f"Not kept in out.{suffix}: types, where values are written as text (big)."]


def test_what_a_survey_format_cannot_hold_is_refused_before_any_work():
    Path("in.csv").write_text("body mass,b\n1,2\n3,4\n")
    table = read("in.csv")
    for name, cause in (("o.sas7bdat", "name it .xpt"), ("o.por", "name it .sav"), ("o.dta", "named 'body mass'")):
        with pytest.raises(InputError, match=cause):
            formats.check_writable(Path(name), table, [0], None)


@pytest.mark.parametrize("suffix", ["dta", "sav", "por", "sas7bdat", "xpt"])
def test_a_file_that_is_no_survey_is_refused(suffix):
    Path(f"in.{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=f"can't read in.{suffix}"):
        read(f"in.{suffix}")


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r'in.dta needs pyreadstat.*pip install "\.\[surveys\]"'):
        read("in.dta")


def test_what_surrounds_a_text_files_data_is_named_when_it_is_left_out(notes):
    Path("plain.csv").write_text("# a,b\n1.5,2\n3.5,4\n")
    rewrite("plain.csv", "plain.parquet")
    assert not notes
    Path("in.csv").write_text("# Measured in May\nYields\na,b\n1.5,2\n3.5,4\n")
    rewrite("in.csv", "out.parquet")
    assert notes == ["Not kept in out.parquet: comments; the lines above and below the data, but for its header."]


def test_a_vector_that_fits_cannot_hold_is_written_in_full():
    cells = np.empty(2, object)
    cells[:] = [np.arange(1200, dtype=np.int8), np.array([1], np.int8)]
    Table({"a": [1.5, 2.5], "trace": cells}).write("in.ecsv")
    rewrite("in.ecsv", "out.fits")
    assert Table.read("out.fits")["trace"][0] == str(cells[0].tolist())


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_missing_values_that_astropy_wrote_in_an_unsigned_column_are_missing(dtype):
    Table({"n": MaskedColumn([1, 2, 3], mask=[0, 1, 0], dtype=dtype)}).write("in.fits")
    assert read("in.fits").cells(0).array.to_pylist() == [1, None, 3]
