"""`Denoiser`: its choices, and that its result can be trusted or it says so."""

import json
import pickle
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from conftest import clustered_bits, clustered_points
from debolt import BoltzmannMachine, Denoiser, Flip, Gaussian, InputError, Mixture, estimate, load


def low_rank(rows, columns, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(rows, 3)) @ generator.normal(size=(3, columns))


def error(first, second):
    return np.sqrt(np.mean((np.asarray(first, float) - second) ** 2))


@pytest.mark.parametrize(
    ("clean", "noise", "prior"),
    [
        (np.random.default_rng(0).normal(size=(300, 6)) * np.arange(1, 7), Gaussian(0.5), "independent"),
        (low_rank(300, 8), Gaussian(0.5), "gaussian"),
        (clustered_points(300), Gaussian(0.5), "mixture"),
        (np.random.default_rng(0).random((200, 100)) < 0.5, Flip(0.1), "independent"),
        (clustered_bits(300, 20)[0], Flip(0.1), "mixture"),
    ],
)
def test_the_prior_is_the_simplest_that_the_evidence_allows(clean, noise, prior):
    noisy = noise.corrupt(clean, 1)
    model = Denoiser(noise, random_state=0)
    assert error(model.fit_denoise(noisy), clean) <= error(noisy, clean)
    assert (model.prior_name_, model.noise_fits_) == (prior, True)
    assert model.choice_.runner_up not in (None, prior)


@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_many_independent_causes_call_for_a_machine():
    clean = (np.random.default_rng(0).random((600, 10)) < 0.5).repeat(3, axis=1)
    noisy = Flip(0.1).corrupt(clean, 1)
    model = Denoiser(Flip(0.1), random_state=0)
    wrong = (model.fit_denoise(noisy) != clean).mean()
    assert model.prior_name_ == "boltzmann"
    assert wrong < 0.7 * (Denoiser(Flip(0.1), "mixture", random_state=0).fit_denoise(noisy) != clean).mean()
    assert model.remaining_error_.low < wrong < model.remaining_error_.high


@pytest.mark.parametrize("kind", ["independent", "low rank", "copies", "unlike scales"])
def test_few_rows_are_improved_and_honestly_described(kind):
    gains = []
    covered = []
    held = []
    for seed in range(5):
        generator = np.random.default_rng(100 + seed)
        clean = generator.normal(size=(40, 30)) if kind == "independent" else low_rank(40, 30, seed)
        clean *= np.geomspace(0.03, 100, 30) if kind == "unlike scales" else 1
        copies = np.arange(40).repeat(10 if kind == "copies" else 1)
        noisy = Gaussian(0.5).corrupt(clean, generator)[copies]
        clean = clean[copies]
        model = Denoiser(Gaussian(0.5), random_state=seed).fit(noisy)
        mean, spread = model.posterior(noisy)
        alone = noisy.mean(axis=0) + (1 - 0.25 / noisy.var(axis=0)).clip(0) * (noisy - noisy.mean(axis=0))
        gains.append(error(mean, clean) / error(alone, clean))
        covered.append(np.abs(mean - clean) < 1.96 * spread)
        held.append(model.remaining_error_.low < error(mean, clean) < model.remaining_error_.high)
    assert np.mean(gains) < 1.02
    assert 0.92 < np.mean(covered) < 0.98
    assert sum(held) >= 4


def test_few_rows_with_blanks_do_as_well_as_the_means():
    clean = np.random.default_rng(0).normal(size=(50, 20))
    holed = np.where(np.random.default_rng(1).random(clean.shape) < 0.1, np.nan, clean)
    means = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    assert error(Denoiser(random_state=0).fit_denoise(holed), clean) < 1.02 * error(means, clean)


@pytest.mark.parametrize("prior", ["auto", BoltzmannMachine(n_steps=100)])
@pytest.mark.usefixtures("no_rough_checks", "short_anneals")
def test_a_real_outlier_stays_and_spoils_no_other_cell(prior):
    clean = low_rank(1000, 40)
    clean[7, 3] += 9
    noisy = Gaussian(0.5).corrupt(clean, 1)
    mean, spread = Denoiser(Gaussian(0.5), prior, random_state=0).fit(noisy).posterior(noisy)
    assert (mean[7, 3], spread[7, 3]) == pytest.approx((noisy[7, 3], 0.5))
    assert error(np.delete(mean[7], 3), np.delete(clean[7], 3)) < 0.3


@pytest.mark.parametrize("model", [Mixture(), BoltzmannMachine(n_steps=50)])
def test_a_constant_column_leaves_other_values_possible(model, tmp_path):
    rows = np.column_stack([clustered_points(300), np.full(300, 7.0)])
    model.set_params(random_state=0).fit(rows).save(tmp_path / "m")
    other = rows[:5] + np.array([0, 0, 2])
    for fitted in (model, load(tmp_path / "m")):
        assert fitted.score(other) > -20
        np.testing.assert_allclose(fitted.denoise(other, Gaussian([0, 0, 0.1])), other)


@pytest.mark.parametrize(
    ("observed", "noise", "reason"),
    [
        (np.random.default_rng(0).random((500, 4)) < [0.5, 0.5, 0.02, 0.5], Flip(0.1), "in column 3"),
        (
            Flip(0.01).corrupt(clustered_bits(500, 20, (0.34, 0.33, 0.33))[0], 0) ^ np.arange(500)[:, None] % 2,
            Flip(0.15),
            "rest of their row",
        ),
        (np.random.default_rng(0).normal(size=(200, 3)) * [2, 0.6, 2], Gaussian(1.0), "column 2 has"),
        (Gaussian(0.1).corrupt(3 * low_rank(200, 10), 0), Gaussian(0.5), "mix of the columns"),
        (Gaussian(0.1).corrupt(clustered_points(500), 0), Gaussian(1.0), "more closely"),
    ],
)
def test_data_that_contradicts_its_noise_gets_no_claim(debolt, observed, noise, reason):
    np.save("in.npy", observed)
    result = debolt(
        "denoise", "in.npy", "-o", "out.npy", "--json", "--noise", f"{noise.name}:{next(iter(vars(noise).values()))}"
    )
    printed = json.loads(result.stdout)
    assert (printed["noise_fits"], printed["remaining_error"]) == (False, None)
    assert reason in result.stderr


def test_a_model_of_other_data_does_not_spoil_new_rows(debolt):
    Denoiser(Gaussian(0.5), random_state=0).fit(Gaussian(0.5).corrupt(low_rank(500, 10), 0)).save("m")
    clean = 0.6 * low_rank(300, 10, seed=1)
    np.save("new.npy", noisy := Gaussian(0.5).corrupt(clean, 1))
    result = debolt("denoise", "new.npy", "-o", "out.npy", "--model", "m", "--json")
    claim = json.loads(result.stdout)["remaining_error"]
    true = error(np.load("out.npy"), clean)
    assert true <= 1.005 * error(noisy, clean) < error(load("m").denoise(noisy), clean)
    assert claim["low"] < true < claim["high"]
    assert "would make them worse" in result.stderr


def test_columns_that_only_seem_to_be_helped_do_not_flatter_the_remaining_error():
    noise = Flip(0.2)
    generator = np.random.default_rng(0)
    model = Mixture(1, noise).fit(noise.corrupt((generator.random((3000, 400)) < 0.1) * 1, 1))
    clean = (generator.random((60, 400)) < 0.25) * 1
    denoiser = Denoiser.around(model)
    true = np.mean(denoiser.denoise(noise.corrupt(clean, 2)) != clean)
    assert denoiser.remaining_error_.low < true < min(denoiser.remaining_error_.high, 0.205)


def test_a_catalogue_is_denoised_alike_by_command_and_in_python(debolt):
    seed = 1  # not the command's default
    generator = np.random.default_rng(0)
    clean = np.column_stack([clustered_points(300), generator.lognormal(5, 2, 300)])
    errors = generator.lognormal(-1, 1, clean.shape)
    table = pd.DataFrame(np.hstack([generator.normal(clean, errors), errors]), columns=[*"abc", "a_e", "b_e", "c_e"])
    table.insert(0, "star_id", np.arange(300))
    table.loc[5, "a_e"] = np.nan
    table.to_csv("in.csv", index=False)
    printed = json.loads(
        debolt("denoise", "in.csv", "-o", "out.csv", "--noise", "gaussian:{}_e", "--seed", seed, "--json").stdout
    )
    model = Denoiser("gaussian:{}_e", random_state=seed).fit(table)
    denoised = model.denoise(table)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), denoised, rtol=1e-6)  # A file gets seven digits.
    assert (printed["prior"], printed["remaining_error"]["value"]) == (
        model.prior_name_,
        pytest.approx(model.remaining_error_.value),
    )
    by_errors = Denoiser(random_state=seed).fit_denoise(table[[*"abc"]], errors=table[["c_e", "a_e", "b_e"]])
    pd.testing.assert_frame_equal(by_errors, denoised[[*"abc"]], rtol=1e-9)
    assert denoised.loc[5, "a"] == table.loc[5, "a"]
    assert error(denoised[[*"ab"]], clean[:, :2]) < 0.7 * error(table[[*"ab"]], clean[:, :2])


def test_a_saved_model_does_not_judge_its_own_training_rows(debolt):
    generator = np.random.default_rng(0)
    clean = generator.random((60, 80)) < generator.choice([0.02, 0.5, 0.98], (8, 80))[generator.integers(8, size=60)]
    np.save("in.npy", Flip(0.1).corrupt(clean, 1))
    options = ["--noise", "flip:0.1", "--components", "8"]
    held_out = json.loads(debolt("denoise", "in.npy", "-o", "out.npy", "--json", *options).stdout)
    debolt("fit", "in.npy", "-o", "model", *options)
    saved = json.loads(debolt("denoise", "in.npy", "-o", "out.npy", "--json", "--model", "model").stdout)
    assert saved["noise_fits"]
    assert saved["remaining_error"] == pytest.approx(held_out["remaining_error"])


GHZ = {"0000": 1850, "1111": 1850} | {f"{string:04b}": 38 for string in (1, 2, 4, 8, 7, 11, 13, 14)}


def test_a_model_of_other_counts_does_not_spoil_new_ones():
    corrected = Denoiser(Flip(0.02), random_state=0).fit(GHZ).denoise({"0101": 900, "1010": 100})
    assert (corrected["0101"], corrected["1010"]) == pytest.approx((0.9, 0.1), abs=0.01)


def test_counts_can_contradict_their_noise():
    assert [Denoiser(Flip(rate), random_state=0).fit(GHZ).noise_fits_ for rate in (0.02, 0.2)] == [True, False]
    with pytest.raises(InputError, match="counts are of bits"):
        Denoiser(Gaussian(1)).fit(GHZ)


def test_a_mean_says_when_its_column_has_less_spread_than_the_noise():
    shares = estimate(np.random.default_rng(0).normal(0, [2, 6], (200, 2)), Gaussian(5))
    assert [share.noise_fits for share in shares] == [False, True]


def test_a_noise_is_used_wherever_it_is_given():
    rows = Gaussian(1).corrupt(clustered_points(200), 1)
    model = Mixture(3, Gaussian(1), random_state=0)
    expected = Denoiser(Gaussian(1), Mixture(3), random_state=0).fit_denoise(rows)
    assert np.array_equal(Denoiser(prior=model, random_state=0).fit_denoise(rows), expected)
    np.testing.assert_allclose(Denoiser.around(model.fit(rows), noise=Gaussian(1e-3)).denoise(rows), rows, atol=0.01)
    with pytest.raises(InputError, match="different noises"):
        Denoiser(Gaussian(2), model).fit(rows)


def test_a_frame_keeps_its_types_and_its_order_of_categories():
    generator = np.random.default_rng(0)
    high = generator.random(300) < 0.5
    level = pd.Categorical.from_codes(1 * Flip(0, 0.3).corrupt(high[:, None], 1)[:, 0], ["low", "high"])
    frame = pd.DataFrame({"level": level, "size": generator.normal(8 * high), "age": generator.integers(20, 60, 300)})
    frame = frame.astype({"size": "double[pyarrow]" if find_spec("pyarrow") else "Float64"})
    frame.loc[:5, "size"] = None
    model = Denoiser({"level": Flip(0.001, 0.3), "age": None}, Mixture(2), random_state=0)
    clean = model.fit_denoise(frame)
    assert np.mean((clean["level"] == "high") == high) > 0.98
    assert clean[["level", "age"]].dtypes.equals(frame[["level", "age"]].dtypes)
    assert model.remaining_error_.blanks is None  # It counts wrong labels, and none was blank.
    with pytest.raises(InputError, match="or categories, but column size holds"):
        Denoiser({"size": Flip(0.1)}).fit(frame)


def test_a_tiny_image_has_a_remaining_error():
    clean = np.add.outer(np.arange(32.0), np.arange(32.0))
    model = Denoiser(Gaussian(3), random_state=0)
    true = error(model.fit_denoise([Gaussian(3).corrupt(clean, 0)])[0], clean)
    assert model.remaining_error_.low < true < model.remaining_error_.high < 3


def test_bits_come_back_as_they_were_spelt():
    clean = pd.DataFrame(clustered_bits(300, 12)[0] > 0).add_prefix("q")
    noisy = clean.copy()
    noisy.loc[0, "q0"] = not clean.loc[0, "q0"]
    noisy["q1"], clean["q1"] = (table["q1"].map({True: "Yes", False: "No"}) for table in (noisy, clean))
    pd.testing.assert_frame_equal(Denoiser(Flip(0.003), random_state=0).fit_denoise(noisy), clean)


def test_it_fills_blanks_in_a_pipeline_and_survives_a_pickle():
    rows = low_rank(400, 8)
    holed = np.where(np.random.default_rng(1).random(rows.shape) < 0.15, np.nan, rows)
    pipeline = make_pipeline(Denoiser(random_state=0), LinearRegression()).fit(holed[:300], rows[:300, 0])
    assert pickle.loads(pickle.dumps(pipeline)).score(holed[300:], rows[300:, 0]) > 0.98


def test_a_catalogue_s_brightest_sources_are_not_pulled_down():
    generator = np.random.default_rng(3)
    clean = np.exp(generator.normal(2, 1.5, (400, 1)) + generator.normal(0, 0.2, (400, 2)))
    noisy = generator.normal(clean, errors := 0.1 * clean + 0.5)
    bright = clean[:, 0].argsort()[-3:]
    guess = Denoiser(prior=Mixture(6), random_state=0).fit_denoise(noisy, errors=errors)
    np.testing.assert_allclose(guess[bright], noisy[bright])
    assert np.std((guess - clean) / errors) < 0.95
