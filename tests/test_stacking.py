"""The models of single columns: their conditioning, their trees, and what they gain in a `Denoiser`."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from debolt import Denoiser, Flip, load
from debolt.core import storage
from debolt.core.kinds import ColumnKinds
from debolt.priors.scales import Scales
from debolt.priors.stacking.boosting import _snapped
from debolt.priors.stacking.encoding import Encoding
from debolt.priors.stacking.forest import Forest
from debolt.priors.stacking.lightgbm_text import read_forest
from debolt.priors.stacking.linear import LinearFit
from debolt.priors.stacking.regressions import with_mean

KINDS = ColumnKinds([0, 4, 0, 2, 0])


def mixed_rows(count, missing=0.25):
    generator = np.random.default_rng(0)
    cause = generator.normal(size=(count, 1))
    values = cause + generator.normal(size=(count, 5))
    values[:, 1] = np.digitize(values[:, 1], [-1, 0, 1])
    values[:, 3] = values[:, 3] > 0
    return np.where(generator.random(values.shape) < missing, np.nan, values)


def gaussian_of(values, kinds=KINDS):
    encoding = Encoding.learnt(values, kinds, {}, Scales.identity(len(kinds)))
    return LinearFit.of(encoding, values, np.arange(len(values)) % 2, kinds).whole


def test_each_cell_is_conditioned_on_the_rest_of_its_row():
    values = mixed_rows(200)
    gaussian = gaussian_of(values)
    encoding = gaussian.encoding
    conditionals = gaussian.conditionals(values[:12], np.ones(5, bool))
    covariance = gaussian.covariance + np.diag(gaussian.ridges[1])
    evidence = conditionals.evidence(1, np.arange(12), np.log(np.full(4, 0.25)))[1]

    def log_density(units):
        seen = ~np.isnan(units)
        return multivariate_normal(gaussian.mean[seen], covariance[np.ix_(seen, seen)]).logpdf(units[seen])

    for row in range(12):
        units = encoding.units(values[[row]])[0]
        given = ~np.isnan(units) & (np.arange(len(units)) != 0)
        slopes = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, 0])
        mean = gaussian.mean[0] + slopes @ (units - gaussian.mean)[given]
        variance = covariance[0, 0] - slopes @ covariance[given, 0]
        np.testing.assert_allclose(conditionals.outputs[1, :, row, 0], [mean, variance])

        ratios = []
        for code in range(4):
            with_code = np.where(np.arange(5) == 1, code, values[row])
            alone = np.where(np.arange(5) == 1, code, np.nan)
            joint, marginal = map(log_density, encoding.units(np.array([with_code, alone])))
            ratios.append(joint - marginal)
        np.testing.assert_allclose(np.diff(evidence[row]), np.diff(ratios), atol=1e-9)


def test_em_finds_a_close_relation_through_missing_values():
    generator = np.random.default_rng(0)
    x = generator.normal(size=400)
    values = np.column_stack([x, x + generator.normal(0, 0.02, 400)])
    values[:90, 0] = np.nan
    values[90:180, 1] = np.nan
    gaussian = gaussian_of(values, ColumnKinds([0, 0]))
    assert np.linalg.inv(gaussian.covariance)[0, 0] ** -0.5 == pytest.approx(0.02, rel=0.25)


def test_a_rare_category_leaves_no_trace_in_the_ridge_models():
    values = mixed_rows(60, missing=0)
    values[:, 1] %= 3
    values[0, 1] = 3
    without = values.copy()
    without[0, 1] = np.nan
    np.testing.assert_array_equal(gaussian_of(values).covariance, gaussian_of(without).covariance)


def test_no_threshold_of_a_tree_can_be_one_row_s_value():
    values = np.append(np.random.default_rng(0).lognormal(size=300), [0.0] * 40)
    snapped = _snapped(values)
    assert set(snapped) & set(values) == {0.0}
    assert np.corrcoef(np.argsort(snapped, kind="stable").argsort(), values.argsort().argsort())[0, 1] > 0.99


@pytest.fixture(scope="module")
def trees():
    features = mixed_rows(600)
    features[:, 1] = np.where(np.isnan(features[:, 1]), np.nan, np.arange(600) % 40)
    labels = np.nan_to_num(features[:, 1] % 3 + (features[:, 0] > 0)) % 3
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    booster = lightgbm.train(
        settings | {"cat_smooth": 1}, lightgbm.Dataset(features, labels, categorical_feature=[1]), 5
    )
    return features, booster, read_forest(booster.model_to_string(), 3, np.arange(5), np.ones(5, bool))


def test_stored_trees_predict_as_lightgbm_does(trees):
    features, booster, forest = trees
    stored = storage.from_arrays(Forest, storage.to_arrays(forest))
    assert len(stored.members) > 1
    np.testing.assert_allclose(stored.predict(features, 3), booster.predict(features, raw_score=True), atol=1e-6)


def test_a_value_that_was_never_missing_is_averaged_over():
    features = np.arange(100.0)[:, None]
    settings = {"verbose": -1, "num_threads": 1, "learning_rate": 1, "num_leaves": 4}
    booster = lightgbm.train(settings, lightgbm.Dataset(features, features[:, 0] ** 2), 1)
    forest = read_forest(booster.model_to_string(), 1, np.arange(1), np.zeros(1, bool))
    assert forest.predict(np.array([[np.nan]]), 1)[0, 0] == pytest.approx(np.mean(features**2))


@pytest.mark.parametrize(("name", "value"), [("children", 0), ("children", -(10**6)), ("sets", 10**6), ("roots", -1)])
def test_trees_that_point_outside_themselves_are_refused(trees, name, value):
    damaged = getattr(trees[2], name).copy()
    damaged.flat[-1] = value
    with pytest.raises(ValueError, match="outside"):
        replace(trees[2], **{name: damaged}).check_stored()


def test_levels_are_tilted_to_a_mean():
    levels = np.array([1.0, 2, 4, 8])
    tilted = with_mean(np.full((2, 4), 0.25), levels, np.array([1.5, 6]))
    np.testing.assert_allclose(tilted @ levels, [1.5, 6])
    np.testing.assert_allclose(np.diff(np.diff(np.log(tilted)) / np.diff(levels)), 0, atol=1e-6)


def chequered(count, seed):
    """No mixture of a few Gaussians, and no linear model, can follow these."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.uniform(-1, 1, (count, 4)), columns=list("abcd"))
    table["y"] = 3.0 * (table["a"] > 0.3) * (table["b"] > -0.2) + generator.normal(0, 0.1, count)
    table["label"] = np.where((table["c"] > 0.4) ^ (table["d"] > -0.5), "on", "off")
    return table


def test_trees_impute_what_a_mixture_cannot_and_are_saved(tmp_path):
    holed = chequered(1200, 0)
    holed.loc[:150, "y"] = np.nan
    holed.loc[150:300, "label"] = None
    denoiser = Denoiser(random_state=0)
    denoiser.fit_transform(holed)
    truth = chequered(300, 1)
    new = truth.assign(y=np.nan)
    mean, std = denoiser.posterior(new)
    errors = mean["y"] - truth["y"]
    assert errors.abs().median() < 0.15
    assert np.mean(errors.abs() < 2 * std["y"]) > 0.88
    assert (denoiser.transform(truth.assign(label=None))["label"] != truth["label"]).mean() < 0.05

    denoiser.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").denoise(new), denoiser.transform(new))
    pd.testing.assert_frame_equal(denoiser.transform(new[7:8]), denoiser.transform(new)[7:8])


def test_trees_mend_labels_that_they_were_fitted_to():
    clean = chequered(1500, 0).drop(columns="y")
    noisy = clean.assign(label=Flip(0.15).corrupt(clean["label"], random_state=1))
    denoiser = Denoiser("label=flip:0.15", random_state=0).fit(noisy)
    for result in (denoiser.denoise(noisy), denoiser.transform(noisy)):
        assert (result["label"] != clean["label"]).mean() < 0.03
    on_threads = Denoiser("label=flip:0.15", random_state=0, n_jobs=3).fit(noisy)
    pd.testing.assert_frame_equal(on_threads.posterior(noisy)[0], denoiser.posterior(noisy)[0])


def test_labels_are_mended_from_more_columns_than_rows():
    generator = np.random.default_rng(0)
    clean = generator.integers(0, 2, 120)
    table = pd.DataFrame(generator.normal(size=(120, 1100)) + 0.3 * clean[:, None]).add_prefix("x")
    table["label"] = Flip(0.2).corrupt(clean[:, None], random_state=1)[:, 0]
    assert (Denoiser("label=flip:0.2", random_state=0).fit_denoise(table)["label"] != clean).mean() < 0.05


def test_a_logarithmic_column_is_never_imputed_far_past_its_values():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"p": 10 ** -generator.uniform(0, 100, 80), "x": generator.normal(size=80)})
    table.loc[:15, "p"] = np.nan
    assert Denoiser(random_state=0).fit_denoise(table)["p"].max() < 1


def test_a_category_that_never_had_a_column_widens_its_interval():
    generator = np.random.default_rng(0)
    site = np.repeat(np.arange(12), 20)
    y = 5 * generator.normal(size=12)[site] + generator.normal(0, 0.3, 240)
    values = np.column_stack([site, np.where(site == 3, np.nan, y)])
    gaussian = gaussian_of(values, ColumnKinds([12, 0]))
    rows = np.array([[3, np.nan], [4, np.nan]])
    variances = gaussian.conditionals(rows, np.zeros(2, bool)).moments(1, np.arange(2))[0, :, 1]
    assert variances[0] == pytest.approx(np.nanvar(values[:, 1]), rel=0.2)
    assert variances[1] < variances[0] / 5


def test_a_column_is_learnt_without_those_that_go_missing_with_it():
    generator = np.random.default_rng(0)
    a, b = generator.uniform(-2, 2, (2, 1000))
    y = np.sign(a * b) + generator.normal(0, 0.05, 1000)
    table = pd.DataFrame({"a": a, "b": b, "y": y, "twin": y + generator.normal(0, 0.05, 1000)})
    filled = Denoiser(random_state=0).fit_transform(table.assign(**table[["y", "twin"]][250:]))
    assert np.median(np.abs(filled["y"] - y)[:250]) < 0.15
