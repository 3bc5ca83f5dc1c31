"""A fitted `Denoiser` gives a row one result: alone, in any batch, in any order of columns, and after saving."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from debolt import Denoiser, Flip, Gaussian, Laplace, Mixture, load


def catalogue(generator, rows):
    clean = np.exp(generator.normal(2, 1, (rows, 1)) + generator.normal(0, 0.2, (rows, 2)))
    errors = 0.1 * clean + 0.5
    table = pd.DataFrame(np.hstack([generator.normal(clean, errors), errors]), columns=["a", "b", "a_err", "b_err"])
    table.loc[::7, "a_err"] = np.nan
    return table, "gaussian:{}_err"


def outliers(generator, rows):
    clean = generator.normal(size=(rows, 1)) * np.ones(6)
    clean += generator.normal(0, 4, clean.shape) * (generator.random(clean.shape) < 0.03)
    return pd.DataFrame(generator.normal(clean, 0.5)).add_prefix("x"), Gaussian(0.5)


def whole_numbers(generator, rows):
    age = generator.normal(40, 10 + 900 / rows, rows)
    table = pd.DataFrame({"age": age.round(), "days": generator.normal(30 * age, 20).round()})
    return table.mask(generator.random(table.shape) < 0.2), {"days": Laplace(10)}


CASES = [catalogue, outliers, whole_numbers]


def assert_same_values(first, second):
    pd.testing.assert_frame_equal(first, second, check_dtype=False, rtol=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_a_row_has_one_result(case, tmp_path):
    generator = np.random.default_rng(0)
    training, noise = case(generator, 300)
    rows = pd.concat([case(generator, 20)[0], training[:10]], ignore_index=True)
    model = Denoiser(noise, Mixture(5), random_state=0).fit(training)
    expected = model.transform(rows)
    assert not expected.equals(rows)

    assert_same_values(pd.concat([model.transform(rows[row : row + 1]) for row in rows.index]), expected)
    assert_same_values(model.transform(rows.iloc[::-1, ::-1]), expected[::-1])
    assert_same_values(model.transform(training)[:10].set_axis(range(20, 30)), expected[20:])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_same_values(Denoiser.around(loaded, noise=noise if loaded.needs_noise_ else None).transform(rows), expected)


def test_a_loaded_estimator_keeps_the_learnt_share_of_outliers(tmp_path):
    table, noise = outliers(np.random.default_rng(0), 400)
    model = Denoiser(noise, "gaussian", random_state=0).fit(table[:300])
    model.save(tmp_path / "model")
    assert_same_values(load(tmp_path / "model").denoise(table[300:]), model.denoise(table[300:]))


def test_a_pipeline_is_not_misled_by_the_order_of_columns():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(200, 3)) * [1, 10, 100], columns=["a", "b", "c"])
    pipeline = make_pipeline(Denoiser(prior="gaussian"), LinearRegression()).set_output(transform="pandas")
    pipeline.fit(table, table["a"])
    assert pipeline.score(table[["c", "a", "b"]], table["a"]) > 0.999


@pytest.mark.parametrize("prior", ["gaussian", "mixture", Mixture(2)])
def test_copies_of_a_row_count_once_under_any_prior(prior):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(60, 12))
    once = Denoiser(Gaussian(0.5), prior, random_state=0).fit(rows[:40])
    copied = Denoiser(Gaussian(0.5), prior, random_state=0).fit(rows[:40].repeat(10, axis=0))
    np.testing.assert_allclose(copied.model_.means_, once.model_.means_)
    np.testing.assert_allclose(copied.model_.covariances_, once.model_.covariances_)


@pytest.mark.parametrize("method", ["fit", "fit_transform", "fit_denoise"])
def test_unknown_arguments_raise_and_known_ones_do_not(method, tmp_path):
    rows = Flip(0.1).corrupt(np.eye(4).repeat(5, axis=0), 0)
    fit = getattr(Denoiser(Flip(0.1), "independent"), method)
    fit(rows, sample_weight=np.ones(20), checkpoint=tmp_path / "checkpoint", resume=False)
    with pytest.raises(TypeError, match="sample_weights"):
        fit(rows, sample_weights=np.ones(20))


@parametrize_with_checks([Denoiser(prior="gaussian")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
