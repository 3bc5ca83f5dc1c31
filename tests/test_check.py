"""Finding a table's wrong cells."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from debolt import InputError, check
from debolt.tasks.checking.blame import weigh
from debolt.tasks.checking.spellings import find_variants


def people(n_rows):
    generator = np.random.default_rng(0)
    height = generator.normal(170, 9, n_rows).round()
    weight = (0.9 * height - 80 + generator.normal(0, 4, n_rows)).round(1)
    return pd.DataFrame({"height": height, "weight": weight, "age": generator.integers(18, 80, n_rows)})


def suggestions(suspects):
    return {(row, column): suggestion for row, column, _, suggestion, _ in suspects.to_numpy()}


def test_slips_are_undone_and_the_table_is_left_alone():
    truth = people(99).assign(temperature=np.random.default_rng(1).normal(36.8, 0.4, 99).round(1))
    table = truth.copy()
    table.loc[0, "height"] /= 100
    table.loc[1, "temperature"] = 98.6
    table.loc[2, "age"] *= 10
    table.loc[3, ["height", "weight"]] = -999
    table.index += 500
    before = table.copy()
    suspects = check(table)
    found = suggestions(suspects)
    assert found.keys() == {(1, "height"), (2, "temperature"), (3, "age"), (4, "height"), (4, "weight")}
    assert (found[1, "height"], found[2, "temperature"], found[3, "age"]) == (truth["height"][0], 37, truth["age"][2])
    assert suspects["probability"].is_monotonic_decreasing
    assert table.equals(before)


def test_probabilities_of_swaps_follow_those_of_the_true_model():
    """Four noisy copies of one number. The posterior is summed over all sets of wrong cells.

    Ours are lower, since they allow for heavier tails than these.
    """
    generator = np.random.default_rng(0)
    clean = generator.normal(size=(1000, 1)) + generator.normal(0, 0.15, (1000, 4))
    is_swapped = generator.random(clean.shape) < 0.03
    table = np.where(is_swapped, generator.permutation(clean), clean)
    sets = (np.arange(16)[:, None] >> np.arange(4)) % 2 == 1
    common = np.linspace(-5, 5, 201)
    if_right = 0.97 * norm.pdf(table[..., None], common, 0.15)
    if_wrong = 0.03 * norm.pdf(table[..., None], 0, np.hypot(1, 0.15))
    weights = np.array([np.where(cells[:, None], if_wrong, if_right).prod(axis=1) @ norm.pdf(common) for cells in sets])
    exact = (weights / weights.sum(axis=0)).T @ sets

    suspects = check(table, table.size)
    probabilities = np.zeros(table.shape)
    probabilities[suspects["row"] - 1, suspects["column"].astype(int) - 1] = suspects["probability"]
    assert np.mean((probabilities - exact)[probabilities > 0.5]) < 0.05
    assert np.mean(probabilities[exact > 0.99] > 0.5) > 0.9
    assert np.corrcoef(probabilities.ravel(), exact.ravel())[0, 1] > 0.9


def test_a_block_of_rows_in_pounds_and_codes_near_the_values():
    truth = people(400)
    table = truth.copy()
    table.loc[:59, "weight"] = (2.2046 * table["weight"][:60]).round(1)
    table.loc[100:114, "age"] = 0
    found = suggestions(check(table))
    assert found.keys() == {(row, "weight") for row in range(1, 61)} | {(row, "age") for row in range(101, 116)}
    np.testing.assert_allclose([found[row, "weight"] for row in range(1, 61)], truth["weight"][:60], atol=0.11)


def test_zeros_in_one_row_do_not_vouch_for_each_other():
    generator = np.random.default_rng(0)
    sizes = generator.normal(6, 1, (300, 1)) + generator.normal(0, 0.05, (300, 4))
    sizes[:6, 1:] = 0
    assert suggestions(check(sizes)).keys() == {(row, column) for row in range(1, 7) for column in "234"}


def test_labels_that_contradict_their_rows_take_the_blame_alone():
    city = np.random.default_rng(0).choice(["York", "Leeds", "Paris", "Lyon"], 400)
    is_british = np.isin(city, ["York", "Leeds"])
    countries = np.array(["France", "Britain"])
    table = pd.DataFrame(
        {"city": city, "country": countries[1 * is_british], "code": np.where(is_british, "+44", "fr")}
    )
    table.loc[:4, "country"] = countries[1 * ~is_british[:5]]
    assert suggestions(check(table)) == {(row + 1, "country"): countries[1 * is_british[row]] for row in range(5)}


def test_rare_but_consistent_rows_are_not_named():
    generator = np.random.default_rng(0)
    length = generator.normal(4, 0.3, 300)
    weight = generator.normal(1400, 150, 300).round()
    table = pd.DataFrame({"length": length, "area": 1.8 * length + generator.normal(0, 0.1, 300), "weight": weight})
    table["type"] = ["lorry"] * 8 + ["car", "van"] * 146
    table.loc[:7, "weight"] *= 9
    table.loc[8, ["length", "area"]] = [12, 21.7]
    table.loc[9, "type"] = "hearse"
    assert check(table).empty


def test_odd_shapes_are_not_errors():
    generator = np.random.default_rng(0)
    is_rare = generator.random((2, 500)) < 0.1
    columns = [
        generator.standard_cauchy(500),
        generator.exponential(size=500) * is_rare[0],
        generator.normal(10 + 60 * is_rare[1], 1 + 2 * is_rare[1]),
        1e9 + generator.normal(size=500),
        np.ones(500),
        np.repeat([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 13], [400, 75, 11, 4, 2, 1, 1, 1, 2, 2, 1]),
    ]
    assert check(np.column_stack(columns)).empty


def test_weighing_rivals_is_exact_when_their_models_agree():
    log_weights = np.random.default_rng(0).normal(0, 5, 8)
    sets = (np.arange(8)[:, None] >> np.arange(3)) % 2 == 1
    ratios = [log_weights[index + 2**cell] - log_weights[index] for index, cell in np.argwhere(~sets)]
    log_odds, likeliest = weigh(np.array([ratios]), 3)
    np.testing.assert_allclose(expit(log_odds[0]), np.exp(log_weights) @ sets / np.exp(log_weights).sum())
    assert (likeliest[0] == sets[log_weights.argmax()]).all()


@pytest.mark.parametrize(
    ("counts", "variants"),
    [
        (
            {"York": 60, "YORK": 40, "York ": 1, "Yrok": 1, "Leeds": 50},
            dict.fromkeys(["YORK", "York ", "Yrok"], "York"),
        ),
        ({"São Paulo": 50, "Sao-Paulo": 2, "Rio": 9, "-999": 4}, {"Sao-Paulo": "São Paulo", "-999": None}),
        ({"M": 200, "F": 210, "f": 2}, {"f": "F"}),
        ({"AA": 900, "Aa": 40, "aa": 1}, {}),
        ({"VS1": 900, "VS2": 2, "Grade A": 500, "Grade B": 1, "III": 90, "II": 1, "A+": 70, "A-": 1}, {}),
        ({"typical": 300, "atypical": 25, "Austria": 200, "Australia": 1}, {}),
    ],
)
def test_variant_spellings(counts, variants):
    assert {label: found.original for label, found in find_variants(counts).items() if found.log_odds > 0} == variants


def test_the_command_keeps_text_as_text(debolt):
    table = people(60).assign(postcode=["01234", "02500"] * 30, day=[f"2024-03-{day % 28 + 1:02}" for day in range(60)])
    table["weight"] = table["weight"].astype(str).str.replace(".", ",").astype(object)
    table.loc[0, "weight"] = "=1+1"
    table.loc[1, "weight"] += " kg"
    table.loc[2, "weight"] = "<40"
    table.loc[4, "postcode"] = "01234 "
    table.loc[5, "day"] = "2024-02-30"
    table.to_csv("in.csv", sep=";", index=False)
    assert "Suspect cells: 4" in debolt("check", "in.csv", "-o", "out.csv").stdout
    written = pd.read_csv("out.csv", dtype=str).set_index("row")
    assert list(written.columns) == ["column", "value", "suggestion", "probability"]
    assert written["value"].to_dict() == {"1": "'=1+1", "2": table["weight"][1], "5": "01234 ", "6": "2024-02-30"}
    assert written["suggestion"][["2", "5"]].tolist() == [table["weight"][1].removesuffix(" kg"), "01234"]

    debolt("check", "in.csv", "-o", "out.xlsx", "-n", 2, "--columns", "weight")
    cell = openpyxl.load_workbook("out.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    debolt.refuses("check", "in.csv", "-o", "in.csv", saying="one of this command's inputs")
    debolt.refuses("check", "in.csv", "-o", "out.npy", saying="are a table")


def test_denoise_points_to_it_and_a_clean_table_gives_an_empty_list(debolt):
    people(50).to_parquet("in.parquet")
    debolt.refuses("denoise", "in.parquet", "-o", "out.csv", saying="debolt check")
    debolt("check", "in.parquet", "-o", "out.csv")
    assert Path("out.csv").read_text().split() == ["row,column,value,suggestion,probability"]


def test_what_cannot_be_checked_is_said():
    with pytest.warns(UserWarning, match="under 20 rows"):
        assert suggestions(check(pd.DataFrame({"cost": ["$1.5", "2 USD", "$2.5", "$3.5"]}))) == {(2, "cost"): "$2"}
    with pytest.raises(InputError, match="two axes"):
        check(np.zeros((30, 4, 4)))
    with pytest.raises(InputError, match="whole number"):
        check(people(30), 0)
