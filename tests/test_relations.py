"""Sums, unit conversions and copies."""

import numpy as np
import pandas as pd
import pytest

from debolt import Denoiser, load
from debolt.io.relations import find_relations


def linked(table):
    systems = find_relations(np.asarray(table, float), list(range(table.shape[1])))
    return sorted(sorted(system.columns.tolist()) for system in systems)


def scores(count):
    items = np.random.default_rng(0).integers(1, 6, (count, 4))
    return pd.DataFrame(items, columns=list("abcd")).assign(total=items.sum(axis=1))


def test_a_total_of_whole_numbers_holds_in_estimates_draws_and_samples(tmp_path):
    truth = scores(200)
    holed = truth.mask(np.random.default_rng(1).random(truth.shape) < 0.2)
    denoiser = Denoiser(random_state=0).fit(holed)
    denoiser.save(tmp_path / "model")
    model = load(tmp_path / "model")
    filled = model.denoise(holed)
    for table in (filled, denoiser.draws(holed, 2), model.sample(200)):
        items = table[list("abcd")]
        assert (items.sum(axis=1) == table["total"]).all()
        assert items.isin(range(1, 6)).all(axis=None)
    is_determined = holed.isna().sum(axis=1) == 1
    assert (filled == truth)[is_determined].all(axis=None)


def test_parts_of_a_total_stay_positive():
    generator = np.random.default_rng(0)
    parts = (generator.lognormal(5, 2, (200, 3)) * (generator.random((200, 3)) < 0.5)).round(2)
    table = pd.DataFrame(parts, columns=list("abc")).assign(total=parts.sum(axis=1).round(2))
    holed = table.mask(generator.random(table.shape) < 0.25)
    filled = Denoiser(prior="gaussian", random_state=0).fit_denoise(holed)
    assert (filled >= 0).all(axis=None)
    np.testing.assert_allclose(filled[list("abc")].sum(axis=1), filled["total"], atol=1e-6)


def test_a_conversion_holds_outside_the_training_range():
    kilograms = np.random.default_rng(0).uniform(50, 99, 20).round(1)
    table = pd.DataFrame({"kg": [*kilograms, np.nan], "lb": [*(kilograms * 2.20462).round(1), 330.7]})
    assert Denoiser(random_state=0).fit_denoise(table)["kg"].iloc[-1] == 150.0


def test_large_amounts_add_up_to_the_cent_in_a_file(debolt):
    cents = np.random.default_rng(0).integers(10**7, 10**9, (40, 2))
    table = pd.DataFrame({"net": cents[:, 0], "tax": cents[:, 1], "gross": cents.sum(axis=1)}) / 100
    holed = table.copy()
    holed.loc[0, "gross"] = np.nan
    holed.loc[1, ["net", "tax"]] = np.nan
    holed.to_csv("in.csv", index=False)
    debolt("denoise", "in.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert (out["net"] + out["tax"] - out["gross"]).abs().max() < 1e-6


def test_a_small_term_beside_large_ones_is_found():
    generator = np.random.default_rng(0)
    start = 1_700_000_000 + generator.integers(0, 10**7, 50)
    seconds = generator.integers(1, 500, 50)
    assert linked(np.column_stack([seconds, generator.normal(size=50), start, start + seconds])) == [[0, 2, 3]]


def test_a_slip_does_not_hide_a_relation_and_a_rare_term_is_no_slip():
    table = scores(300)
    table.loc[5, "total"] += 3
    assert linked(table) == [[0, 1, 2, 3, 4]]
    pay = np.random.default_rng(0).integers(1000, 5000, 300)
    bonus = np.where(np.arange(300) < 4, [900, 350, 620] * 100, 0)
    assert linked(np.column_stack([pay, bonus, pay + bonus])) == [[0, 1, 2]]


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_only_nearly_agree_have_no_relation(seed):
    generator = np.random.default_rng(seed)
    cause = generator.normal(size=(300, 1))
    ratings = (3 + cause + generator.normal(0, 0.15, (300, 3))).round().clip(1, 5)
    rare = np.repeat(np.arange(300)[:, None] < 2, 2, axis=1)
    close = (cause + generator.normal(0, 0.01, (300, 2))).round(4)
    assert linked(np.hstack([ratings, rare, close])) == []
    assert linked(generator.integers(0, 4, (6, 30))) == []
