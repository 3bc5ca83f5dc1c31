"""Multiple imputation: draws keep regression effects, and vary as much as what is unknown."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from debolt import Denoiser, Mixture
from debolt.io import results
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from debolt.tasks.denoising.draws import table_draws


def chained(table, count=5, noise=None, extra_predictors=None):
    """Draws by chained equations, which start from a prior that links no discrete column to any other."""
    rows = read_rows(table, ReadOptions(noise))
    model = Mixture(1, random_state=0).fit_observations(rows.observations, rows.schema)
    draws = table_draws(rows, model, True, True, extra_predictors)
    return [results.like_input(rows, draw) for draw in islice(draws, count)]


def slopes(outcome, *terms):
    return np.linalg.lstsq(np.column_stack([np.ones(len(outcome)), *terms]), outcome)[0][1:]


def linear_slopes(table):
    return slopes(table["y"], table["x"], table["treated"])


def trial(rows, seed=0):
    generator = np.random.default_rng(seed)
    treated = 1.0 * (generator.random(rows) < 0.4)
    x = 0.5 * treated + generator.normal(size=rows)
    return pd.DataFrame({"x": x, "treated": treated, "y": x + treated + generator.normal(size=rows)})


def without(table, name, log_odds, seed=1):
    is_hidden = np.random.default_rng(seed).random(len(table)) < expit(log_odds)
    return table.assign(**{name: table[name].mask(is_hidden)})


def test_a_denoisers_draws_keep_small_effects_of_binary_columns(tmp_path):
    generator = np.random.default_rng(0)
    clean = pd.DataFrame(generator.integers(2, size=(1500, 4)), columns=list("abcd"))
    clean["y"] = 0.5 * clean.sum(axis=1) + generator.normal(size=1500)
    table = without(clean, "y", clean["a"] - 0.5)
    denoiser = Denoiser(random_state=0).fit(table)
    draws = denoiser.draws(table, 40)

    def effects(rows):
        return slopes(rows["y"], rows[list("abcd")])

    # With only the outcome missing, the complete rows give the maximum-likelihood answer.
    pooled = np.mean([effects(draw) for _, draw in draws.groupby("draw")], axis=0)
    np.testing.assert_allclose(pooled, effects(table.dropna()), atol=0.025)
    pd.testing.assert_frame_equal(denoiser.draws(table, 2), draws.head(3000))

    other_rows = table.head(1000)
    pooled = np.mean([effects(draw) for _, draw in denoiser.draws(other_rows, 40).groupby("draw")], axis=0)
    np.testing.assert_allclose(pooled, effects(other_rows.dropna()), atol=0.03)


def test_a_named_prior_gives_its_own_draws():
    table = without(trial(500), "y", 0)
    denoiser = Denoiser(prior="gaussian", random_state=0).fit(table)
    of_prior = next(table_draws(denoiser.read(table).rows, denoiser.fit_.row_model(), False, True))
    np.testing.assert_allclose(denoiser.draws(table, 1)["y"], of_prior[:, 2])


def test_draws_vary_as_much_as_the_missing_rows_leave_unknown():
    table = without(trial(400), "y", 0.5)
    between = np.var([linear_slopes(draw) for draw in chained(table, 200)], axis=0)

    def variances(rows):
        design = np.column_stack([np.ones(len(rows)), rows["x"], rows["treated"]])
        return np.diag(np.linalg.inv(design.T @ design))[1:]

    np.testing.assert_allclose(between, variances(table.dropna()) - variances(table), rtol=0.3)


@pytest.mark.parametrize("noise", ["treated=flip:0.15", "x=gaussian:0.7", "x=laplace:0.5"])
def test_noise_on_a_predictor_does_not_attenuate_it(noise):
    clean = trial(3000)
    generator = np.random.default_rng(1)
    noisy = {
        "treated=flip:0.15": clean.assign(treated=np.abs(clean["treated"] - (generator.random(3000) < 0.15))),
        "x=gaussian:0.7": clean.assign(x=generator.normal(clean["x"], 0.7)),
        "x=laplace:0.5": clean.assign(x=generator.laplace(clean["x"], 0.5)),
    }[noise]
    pooled = np.mean([linear_slopes(draw) for draw in chained(noisy, 10, noise)], axis=0)
    np.testing.assert_allclose(pooled, linear_slopes(clean), atol=0.1)  # The flips alone move it by about 0.04.
    assert linear_slopes(noisy).min() < 0.75


@pytest.mark.parametrize("has_column", [False, True])
def test_a_missing_predictor_keeps_its_quadratic_effect(has_column):
    clean = trial(2500)
    clean["y"] += 0.6 * clean["x"] ** 2
    table = without(clean, "x", 0.3 * clean["y"] - 1)
    if has_column:
        table["square"] = table["x"] ** 2

    def effects(rows):
        return slopes(rows["y"], rows["x"], rows.get("square", rows["x"] ** 2), rows["treated"])

    np.testing.assert_allclose(np.mean([effects(draw) for draw in chained(table)], axis=0), effects(clean), atol=0.05)


def test_a_skewed_column_keeps_its_zeros_and_its_effects_on_the_log_scale():
    clean = trial(3000)
    spends = np.random.default_rng(2).random(3000) < expit(2 * clean["treated"])
    clean["y"] = np.exp(clean["y"] + 4) * spends
    table = without(clean, "y", clean["x"] / 2 - 1)

    def summary(rows):
        spenders = rows[rows["y"] > 0]
        return [*slopes(rows["y"] == 0, rows["treated"]), *linear_slopes(spenders.assign(y=np.log(spenders["y"])))]

    np.testing.assert_allclose(np.mean([summary(draw) for draw in chained(table)], axis=0), summary(clean), atol=0.06)


def test_a_lognormal_predictor_of_a_linear_outcome_is_not_extrapolated_on_the_log_scale():
    for seed in range(4):
        clean = trial(2000, seed)
        clean["y"] += 0.5 * np.exp(0.7 * clean["x"]) - clean["x"]
        clean["x"] = np.exp(0.7 * clean["x"])
        draws = chained(without(clean, "x", 0.7 * clean["y"] - 2, seed + 10), 4)
        assert max(draw["x"].max() for draw in draws) < 3 * clean["x"].max()
        assert np.mean([linear_slopes(draw)[0] for draw in draws]) == pytest.approx(0.5, abs=0.08)


def test_columns_that_settle_each_other_neither_drift_apart_nor_freeze():
    clean = trial(800).assign(total=lambda rows: rows["x"] + rows["y"])
    table = without(without(clean, "x", -1), "y", -1, seed=2)
    draws = chained(table, 20)
    assert max(np.abs(draw["x"] + draw["y"] - draw["total"]).mean() for draw in draws) < 0.02
    both_missing = table["x"].isna() & table["y"].isna()
    # Given x + y and the treatment, x has a variance of 1/5.
    assert np.var([draw["x"][both_missing] for draw in draws], axis=0).mean() == pytest.approx(0.2, rel=0.3)


def test_extra_predictors_inform_their_column():
    clean = trial(600)
    hint = np.random.default_rng(3).normal(clean["y"], 0.1)
    hint[::50] = np.nan
    table = without(clean, "y", 0)
    (draw,) = chained(table, 1, extra_predictors={2: hint[:, None]})
    assert np.median(np.abs(draw["y"] - clean["y"])[table["y"].isna()]) < 0.15


def test_columns_with_few_values_or_one_value_are_drawn_too():
    table = trial(300).assign(constant=2.5, thin=lambda rows: np.sin(rows["x"]).where(rows.index < 10))
    draws = chained(without(without(table, "constant", 0), "y", 0, seed=2), 3)
    assert not any(draw.isna().any(axis=None) for draw in draws)
    np.testing.assert_allclose(draws[0]["constant"], 2.5, atol=1e-3)
    assert (draws[0]["thin"] != draws[1]["thin"])[10:].all()
