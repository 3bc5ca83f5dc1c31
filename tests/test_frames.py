"""Data frames of every library come back as themselves, with nothing lost and nothing invented."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from debolt import Denoiser, Flip, Gaussian, InputError, Mixture, estimate, load

LIBRARIES = {"polars": pl.from_arrow, "arrow": lambda table: table}


def survey(rows=120):
    generator = np.random.default_rng(0)
    is_tall = generator.random(rows) < 0.5
    missing = generator.random((4, rows)) < 0.1
    return pa.table(
        {
            "id": np.arange(rows),
            "height": pa.array(generator.normal(160 + 30 * is_tall, 2), mask=missing[0]),
            "size": pa.array(np.where(is_tall, "large", "small"), mask=missing[1]),
            "sport": pa.array(np.where(is_tall, "rowing", "chess"), mask=missing[2]).dictionary_encode(),
            "shoes": pa.array(generator.integers(30, 37, rows) + 10 * is_tall, pa.int16(), mask=missing[3]),
            "day": [date(2020, 1, 1 + row % 28) for row in range(rows)],
            "notes": [[row] for row in range(rows)],
        }
    )


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_comes_back_as_itself_and_as_pandas_would(library):
    table = survey()
    frame = LIBRARIES[library](table)
    model = Denoiser({"height": Gaussian(1)}, Mixture(2), random_state=0)
    expected = model.fit_denoise(table.to_pandas())
    result = model.fit_denoise(frame)
    assert type(result) is type(frame)
    assert result.schema == frame.schema
    cells = pa.table(result).to_pydict()
    for name in ("id", "day", "notes"):
        assert cells[name] == table[name].to_pylist()
    for name in ("height", "size", "sport", "shoes"):
        assert cells[name] == expected[name].tolist()

    backwards = frame.select(table.column_names[::-1])
    assert model.transform(backwards).equals(model.transform(frame))
    assert pa.table(model.draws(frame, 2))["draw"].to_pylist() == [1] * len(table) + [2] * len(table)


def test_an_enum_keeps_its_categories():
    frame = pl.from_arrow(survey()).with_columns(pl.col("size").cast(pl.Enum(["small", "large", "unused"])))
    result = Denoiser(prior=Mixture(2), random_state=0).fit_denoise(frame)
    assert result.schema == frame.schema
    assert result["size"].null_count() == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_estimators_and_functions_match_a_frame_s_columns_by_name(library):
    table = survey().select(["height", "size"]).drop_null()
    frame = LIBRARIES[library](table)
    model = Mixture(2, {"size": Flip(0.1)}, random_state=0).fit(frame)
    result = model.denoise(frame.select(["size", "height"]))
    assert type(result) is type(frame)
    assert pa.table(result).to_pydict() == model.denoise(table.to_pandas()).to_dict("list")
    assert estimate(frame, {"size": Flip(0.1)}) == estimate(table.to_pandas(), {"size": Flip(0.1)})


def test_a_lazy_frame_is_refused():
    with pytest.raises(InputError, match="collect it"):
        Denoiser().fit(pl.from_arrow(survey()).lazy())


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", object, "decimal"])
def test_exact_cells_of_a_frame_keep_their_values(dtype):
    generator = np.random.default_rng(0)
    values = generator.integers(-(2**62), 2**62, 60).tolist()
    if dtype == "decimal":
        values = [Decimal(value).scaleb(-3) for value in values]
        dtype = object
    frame = pd.DataFrame({"big": pd.Series([None, *values], dtype=dtype), "x": generator.normal(size=61)})
    result = Denoiser(prior="gaussian", columns=["big", "x"]).fit_denoise(frame)
    assert result["big"].dtype == frame["big"].dtype
    assert result["big"].tolist()[1:] == values
    assert result["big"].notna().all()


@pytest.mark.parametrize("form", ["array", "named", "bits", "estimator"])
def test_an_empty_column_stays_empty(form, tmp_path):
    rows = np.random.default_rng(0).normal(7, 1, (50, 3))
    rows = (rows > 7) * 1.0 if form == "bits" else rows
    rows[0, 0] = rows[:, 1] = np.nan
    model = Mixture(1) if form == "estimator" else Denoiser(prior="independent")
    if form == "named":
        rows = pd.DataFrame(rows, columns=["a", "b", "c"])
        model.set_params(columns=["a", "b", "c"], noise={"b": Gaussian(1)})
    model.fit(rows).save(tmp_path / "model")
    expected = [0, 50, 0]
    assert np.isnan(model.denoise(rows)).sum(axis=0).tolist() == expected
    assert np.isnan(model.posterior(rows)[0]).sum(axis=0).tolist() == expected
    assert np.isnan(load(tmp_path / "model").sample(50)).sum(axis=0).tolist() == expected


def spelt_table(rows=80):
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "smokes": generator.choice(["yes", "no"], rows),
            "insured": generator.choice(["TRUE", "FALSE"], rows),
            "spin": generator.choice(["-1", "1"], rows),
            "test": generator.choice(["+ve", "-ve"], rows),
            "price": [f"${value:.2f}" for value in generator.uniform(5, 50, rows)],
            "weight": [f"{value:.1f}" for value in generator.normal(70, 9, rows)],
        }
    )


def test_samples_have_each_column_s_own_spellings_and_precision(debolt):
    table = spelt_table()
    table.to_csv("data.csv", index=False)
    debolt("fit", "data.csv", "-o", "model.safetensors", "--prior", "independent")
    debolt("sample", "model.safetensors", "-n", 200, "-o", "samples.csv")
    samples = pd.read_csv("samples.csv", dtype=str)
    for name in ("smokes", "insured", "spin", "test"):
        assert set(samples[name]) == set(table[name])
    assert samples["price"].str.fullmatch(r"\$\d+\.\d\d").all()
    assert samples["weight"].str.fullmatch(r"\d+(\.\d)?").all()
    assert samples["weight"].nunique() > 100


def test_a_lone_row_is_imputed_in_the_training_table_s_spellings():
    table = spelt_table().astype({"spin": int})
    table["flag"] = table["spin"] > 0
    model = Denoiser(prior="independent", random_state=0).fit(table)
    assert set(model.sample(50)["flag"].tolist()) == {False, True}
    rows = table[:6].astype(object)
    rows.iloc[0, :3] = rows.iloc[1, 3:] = None
    together = model.transform(rows)
    for row in (0, 1):
        assert model.transform(rows[row : row + 1]).iloc[0].tolist() == together.iloc[row].tolist()
