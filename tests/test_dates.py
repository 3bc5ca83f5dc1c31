"""Dates and times: they inform the other columns, and a missing one is written as the column writes the rest."""

import datetime
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

from debolt import Denoiser, InputError, Mixture
from debolt.io import results
from debolt.io.options import ReadOptions
from debolt.io.results import Quantity
from debolt.io.rows import read_rows
from debolt.io.tables import formats

DAYS = pd.Series(pd.date_range("2019-12-20", periods=40, freq="9D"))
TIMES = pd.Series(pd.date_range("2020-03-01 06:00", periods=40, freq="1501min"))
BERLIN = TIMES.dt.tz_localize("Europe/Berlin")
HOLES = [3, 17, 30]


def table(dates):
    return pd.DataFrame({"when": dates, "x": np.arange(len(dates)) + 0.5})


def with_holes(frame):
    return frame.assign(when=frame["when"].mask(frame.index.isin(HOLES)))


def near_truth(rows, whole):
    """Give the rows' values, with each hole a little off the value that the whole data has there."""
    truth = read_rows(whole, ReadOptions()).observations.values
    layout = rows.schema.conventions.dates[0]
    error = 9 if layout.monthly else 0.3 * 10.0**-layout.decimals
    return np.where(np.isnan(rows.observations.values), truth - error, truth)


COLUMNS = {
    "typed": DAYS,
    "nanoseconds": (TIMES + pd.to_timedelta(np.arange(40), "ms")).astype("M8[ns]"),
    "zone": BERLIN,
    "local midnights": DAYS.dt.tz_localize("America/New_York"),
    "date objects": DAYS.dt.date,
    "time objects": TIMES.dt.time,
    "durations": TIMES - TIMES[0],
    "arrow": DAYS.astype(pd.ArrowDtype(pa.date32())),
    "month ends": pd.Series(pd.date_range("2001-01-31", periods=40, freq="ME")),
    "offsets": BERLIN.map(pd.Timestamp.isoformat),
    "quarters": pd.Series(pd.period_range("1999Q1", periods=40, freq="Q").astype(str)),
    "months": pd.Series(pd.date_range("1960-01-01", periods=40, freq="5MS").strftime("%b-%Y")),
    "two centuries": pd.Series(pd.date_range("1950-03-25", periods=40, freq="600D").strftime("%d%b%y").str.upper()),
    "no zeros": DAYS.map(lambda day: f"{day.month}/{day.day}/{day.year}"),
    "numbers": DAYS.dt.strftime("%Y%m%d").astype("Int64"),
    "floats": DAYS.dt.strftime("%Y%m%d").astype(float),
    **{form: DAYS.dt.strftime(form) for form in ("%Y-%m-%d", "%d.%m.%Y", "%d/%m/%y", "%B %d, %Y", "%d%m%Y")},
    **{form: TIMES.dt.strftime(form) for form in ("%Y-%m-%dT%H:%M:%S.000Z", "%m/%d/%Y %I:%M %p", "%H:%M")},
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_new_date_is_written_as_the_others_are(name):
    whole = table(COLUMNS[name])
    rows = read_rows(with_holes(whole), ReadOptions())
    assert rows.schema.describe() == "continuous: x; dates: when"
    pd.testing.assert_frame_equal(results.like_input(rows, near_truth(rows, whole)), whole)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1970-01-02", "1969-12-31", "2000-03-01"], [1, -1, 11017]),
        (["1970-01-01T01:00:00+01:00", "1970-01-01T00:00:01.5Z", "1969-12-31 19:01-0500"], [0, 1.5, 60]),
        (["12:00 AM", "12:30 PM", "1:00 pm"], [0, 45000, 46800]),
        (["31/12/69", "01/01/70", "01/01/00"], [-1, 0, 10957]),
    ],
)
def test_dates_count_days_or_seconds_from_1970(texts, expected):
    assert read_rows(table(texts), ReadOptions()).observations.values[:, 0].tolist() == expected


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".dta", ".sav"])
def test_a_file_gets_real_dates(tmp_path, suffix):
    def write(frame, path):
        if suffix == ".sav":
            pyreadstat.write_sav(frame, str(path))
        elif suffix == ".dta":
            frame.to_stata(path, write_index=False, convert_dates={"when": "tm"})
        else:
            getattr(frame, f"to_{suffix[1:].replace('xlsx', 'excel')}")(path, index=False)
        return path

    whole = table(pd.date_range("2001-01-01", periods=40, freq="MS") if suffix == ".dta" else TIMES)
    rows = read_rows(write(with_holes(whole), tmp_path / f"in{suffix}"), ReadOptions())
    edits = results.table_edits(rows, rows.cells.table, near_truth(rows, whole), Quantity.ESTIMATE, for_people=True)
    formats.write(tmp_path / f"out{suffix}", rows.cells.table, edits)
    read_excel = partial(pd.read_excel, engine="openpyxl")
    readers = {".parquet": pd.read_parquet, ".xlsx": read_excel, ".dta": pd.read_stata, ".sav": pd.read_spss}
    if suffix == ".csv":
        assert (tmp_path / "out.csv").read_text() == whole.to_csv(index=False)
    else:
        assert readers[suffix](tmp_path / f"out{suffix}")["when"].tolist() == whole["when"].tolist()


def test_a_workbook_s_new_date_has_its_column_s_format_and_calendar(debolt):
    book = openpyxl.Workbook()
    book.epoch = datetime.datetime(1904, 1, 1)
    book.active.append(["when", "x"])
    for row, day in enumerate(DAYS.dt.date):
        book.active.append(["NA" if row in HOLES else day, row + 0.5])
        book.active.cell(row + 2, 1).number_format = "General" if row in HOLES else "dd.mm.yyyy"
    book.save("in.xlsx")
    debolt("denoise", "in.xlsx", "-o", "out.xlsx", "--prior", "gaussian")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [cell.value for cell in cells] == DAYS.tolist()
    assert {cell.number_format for cell in cells} == {"dd.mm.yyyy"}


def test_a_model_file_remembers_its_dates(debolt):
    table(DAYS.dt.strftime("%d/%m/%Y")).to_csv("in.csv", index=False)
    debolt("fit", "in.csv", "-o", "m", "--prior", "gaussian")
    Path("new.csv").write_text("when,x\n07/01/2020,\n,1.5\n")
    debolt("denoise", "new.csv", "-o", "out.csv", "--model", "m")
    imputed = pd.read_csv("out.csv")
    assert imputed["when"].tolist() == ["07/01/2020", "29/12/2019"]
    assert imputed["x"][0] == pytest.approx(2.5, abs=0.5)
    debolt("sample", "m", "-n", 50, "-o", "samples.csv")
    days = pd.to_datetime(pd.read_csv("samples.csv")["when"], format="%d/%m/%Y")
    assert not ((days - DAYS[0]).dt.days % 9).any() and days.nunique() > 10


def test_new_rows_may_have_no_date_or_another_layout():
    model = Mixture(1).fit(table(BERLIN))
    assert model.sample(2)["when"].dtype == BERLIN.dtype
    imputed = model.denoise(pd.DataFrame({"when": [None], "x": [20.5]}))["when"][0]
    assert abs(imputed - BERLIN[20]) < pd.Timedelta("2h")
    as_text = pd.DataFrame({"when": [BERLIN[20].isoformat()], "x": [np.nan]})
    assert model.denoise(as_text)["x"][0] == pytest.approx(20.5, abs=0.1)
    with pytest.raises(InputError, match="has dates in the column 'when'"):
        model.denoise(as_text.assign(when="soon"))


def test_a_polars_frame_keeps_its_type_of_date():
    frame = pl.from_pandas(with_holes(table(DAYS))).cast({"when": pl.Date})
    imputed = Denoiser(prior="gaussian").fit_denoise(frame)
    assert imputed["when"].to_list() == DAYS.dt.date.tolist()


@pytest.mark.parametrize("name", ["typed", "numbers", "%Y-%m-%d"])
def test_only_a_noise_that_names_dates_falls_on_them(name):
    frame = table(COLUMNS[name])
    for noise, noisy_columns in {"gaussian:5": [1], "*=gaussian:5": [1], "when=gaussian:5": [0]}.items():
        assert read_rows(frame, ReadOptions(noise)).noisy_columns == noisy_columns


def test_odd_cells_and_ambiguous_dates_stay_as_they_are(debolt):
    frame = with_holes(table(DAYS.dt.strftime("%Y-%m-%d")))
    frame.loc[[5, 6], "when"] = ["9999-12-31", "2020-02-30"]
    frame["born"] = [f"{1 + row % 12:02}/{1 + row % 7:02}/1990" for row in range(39)] + [None]
    frame.to_csv("in.csv", index=False)
    run = debolt("denoise", "in.csv", "-o", "out.csv", "--prior", "gaussian")
    assert "born (dates that don't show which number is the day)" in run.stderr
    assert "'9999-12-31' is no real date" in run.stderr and "Imputed 3 missing" in run.stdout
    frame.loc[HOLES, "when"] = DAYS[HOLES].dt.strftime("%Y-%m-%d")
    assert Path("out.csv").read_text() == frame.to_csv(index=False)


def test_a_date_s_standard_deviation_is_in_days():
    generator = np.random.default_rng(0)
    days = pd.Timestamp("2020-06-01") + pd.to_timedelta(generator.normal(0, 30, 400).round(), "D")
    frame = with_holes(table(days)).assign(exact=days[::-1])
    mean, std = Mixture(1).fit(frame).posterior(frame)
    assert abs(mean["when"][3] - pd.Timestamp("2020-06-01")) < pd.Timedelta("10D")
    assert std["when"][3] == pytest.approx(30, rel=0.15) and std["exact"].equals(frame["exact"])
