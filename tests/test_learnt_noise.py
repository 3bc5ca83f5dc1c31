"""Flips and confusion matrices that are learnt from the data, against the noise that each test adds itself."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from debolt import Confusion, Denoiser, Flip, InputError, Mixture, estimate, load
from debolt.channels.learnt import LearntConfusion, LearntFlip
from debolt.priors.stacking.predictions import Predictions
from debolt.selection.noise_interval import NoiseEvidence, Profile
from debolt.selection.noise_likelihood import NoiseModel

PETS = np.array(["cat", "dog", "owl"])


def answers(slope, rate, n_rows=500, seed=0):
    """Give a table whose column y is logistic in x, and flipped, and the clean y."""
    generator = np.random.default_rng(seed)
    x, other = generator.normal(size=(2, n_rows))
    clean = (generator.random(n_rows) < expit(slope * (x - 0.5))).astype(int)
    noisy = clean ^ (generator.random(n_rows) < rate)
    return pd.DataFrame({"x": x, "other": other, "y": noisy}), clean


def pets(noise, n_rows=450):
    generator = np.random.default_rng(0)
    codes = generator.integers(3, size=n_rows)
    table = pd.DataFrame(4 * np.eye(3)[codes] + generator.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    return table.assign(pet=noise.corrupt(PETS[codes], random_state=1)), PETS[codes]


def predictions_from(scores, codes):
    return Predictions(np.asarray(codes), np.array([[np.zeros(len(scores)), scores]]))


def test_the_profile_s_ends_are_those_of_a_plain_logistic_fit_through_flips():
    table, _ = answers(5, 0.15)
    x = table["x"].to_numpy()

    def loss(rate):
        def of_line(line):
            ones = rate + (1 - 2 * rate) * expit(line[0] + line[1] * x)
            return -np.log(np.where(table["y"], ones, 1 - ones)).sum()

        return minimize(of_line, [0, 1]).fun

    levels = Profile.of(predictions_from(x, table["y"])).levels
    assert levels.low < 0.15 < levels.high
    assert [loss(end) - loss(levels.best) for end in (levels.low, levels.high)] == pytest.approx([1.92] * 2, abs=0.3)


def test_a_matrix_fit_to_certain_rows_gives_their_shares():
    pairs = np.array([[800, 150, 50], [20, 900, 80], [100, 100, 800]])
    clean, observed = np.divmod(np.repeat(np.arange(9), pairs.ravel()), 3)
    jitter = np.random.default_rng(0).normal(0, 0.15, (3, len(clean)))
    predictions = Predictions(observed, (np.eye(3)[:, clean] + jitter)[None])
    fit = NoiseModel.of(predictions, pattern_std=1.0).fit(1 / 6)
    np.testing.assert_allclose(fit.matrix, pairs / 1000, atol=0.01)


@pytest.mark.parametrize("slope", [1, 8])
def test_the_interval_covers_the_rate(slope):
    n_covered = 0
    for seed in range(16):
        table, _ = answers(slope, 0.1, n_rows=300, seed=seed)
        learnt = NoiseEvidence(predictions_from(table["x"], table["y"])).flip()
        n_covered += learnt.low <= 0.1 <= learnt.high
    assert n_covered >= 13  # Of 95% intervals, fewer cover under one time in a hundred.


def test_a_column_that_a_category_determines_shows_its_rate():
    generator = np.random.default_rng(0)
    clean = generator.integers(2, size=400)
    is_flipped = generator.random(400) < 0.12
    learnt = NoiseEvidence(predictions_from(clean, clean ^ is_flipped)).flip()
    assert learnt.up == pytest.approx(is_flipped.mean(), abs=0.01)
    assert learnt.low > 0.05


@pytest.mark.parametrize(("slope", "background"), [(0.0, 0.0), (6.0, 0.03)], ids=["unrelated", "background rate"])
def test_a_column_s_own_randomness_is_not_noise(slope, background):
    generator = np.random.default_rng(0)
    x = generator.normal(size=1500)
    codes = generator.random(1500) < background + (1 - background) * expit(slope * (x - 1) - 1)
    evidence = NoiseEvidence(predictions_from(x, codes.astype(int)))
    assert evidence.flip().up == evidence.flip().low == 0
    np.testing.assert_array_equal(evidence.confusion([0, 1]).matrix, np.eye(2))


def test_a_group_in_which_all_categories_occur_is_not_a_noisy_category():
    generator = np.random.default_rng(0)
    groups = generator.integers(3, size=600)
    codes = np.where(groups == 2, generator.choice(3, 600, p=[0.3, 0.3, 0.4]), groups)
    scores = np.eye(3)[:, groups] + generator.normal(0, 0.1, (3, 600))
    assert NoiseEvidence(Predictions(codes, scores[None])).confusion([0, 1, 2]).interval[0] == 0


def test_the_command_line_learns_prints_and_stores_a_rate(debolt):
    table, clean = pets(Flip(0.15))
    table.to_csv("pets.csv", index=False)
    flipped = np.mean(table["pet"] != clean)
    facts = json.loads(debolt("denoise", "pets.csv", "-o", "out.csv", "--noise", "pet=flip:auto", "--json").stdout)
    (learnt,) = facts["noise"]
    assert learnt["column"] == "pet"
    assert 0.08 < learnt["low"] < flipped < learnt["high"] < 0.2
    wrong = np.mean(pd.read_csv("out.csv")["pet"] != clean)
    assert wrong < 0.015
    assert facts["remaining_error"]["low"] <= wrong <= facts["remaining_error"]["high"]

    line = f"In pet, the noise changed {learnt['rate']:.1%} of the cells ({learnt['low']:.1%} to {learnt['high']:.1%})."
    assert line in debolt("fit", "pets.csv", "-o", "model", "--noise", "pet=flip:auto", "--prior", "gaussian").stdout
    assert line in debolt("info", "model").stdout
    assert line in debolt("denoise", "pets.csv", "-o", "again.csv", "--model", "model").stdout
    assert line in debolt("estimate", "pets.csv", "--noise", "pet=flip:auto").stdout


def test_uneven_noise_gives_a_matrix_that_a_model_file_keeps(tmp_path):
    matrix = np.array([[0.7, 0.3, 0], [0, 1, 0], [0.1, 0, 0.9]])
    table, clean = pets(Confusion(matrix, PETS))
    denoiser = Denoiser({"pet": Confusion("auto")}, Mixture(3), random_state=0)
    assert np.mean(denoiser.fit_denoise(table)["pet"] != clean) < 0.02
    denoiser.save(tmp_path / "model")
    reopened = Denoiser.around(load(tmp_path / "model"))
    shares = pd.crosstab(clean, table["pet"], normalize="index")
    np.testing.assert_allclose(reopened.model_.noise_.channels["pet",].matrix, shares, atol=0.04)
    reopened.denoise(table.iloc[:20, ::-1])
    assert reopened.learnt_noise_ == denoiser.learnt_noise_


def test_one_rate_gives_way_to_a_matrix_where_flips_go_one_way():
    table, clean = pets(Confusion(0.8 * np.eye(3) + [[0, 0.2, 0], [0, 0.2, 0], [0, 0, 0.2]], PETS))
    shares = [share.value for share in estimate(table, {"pet": Flip("auto")})]
    assert shares == pytest.approx([np.mean(clean == pet) for pet in PETS], abs=0.02)


def test_each_of_several_columns_gets_its_own_rate():
    rates = [0.0, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1, 0.2]
    clean = np.repeat(np.arange(600)[:, None] % 3, 8, axis=1)
    denoiser = Denoiser(Flip("auto"), Mixture(3), random_state=0)
    assert np.mean(denoiser.fit_denoise(Flip(rates).corrupt(clean, random_state=0)) != clean) < 0.01
    assert [learnt.rate for learnt in denoiser.learnt_noise_] == pytest.approx(rates, abs=0.035)


@pytest.mark.parametrize(("slope", "rate", "widest"), [(8, 0.0, 0.02), (0.7, 0.1, 0.5)], ids=["clean", "weak"])
def test_cells_stay_unless_the_data_shows_noise(slope, rate, widest):
    table, _ = answers(slope, rate)
    denoiser = Denoiser("y=flip:auto", random_state=0)
    pd.testing.assert_frame_equal(denoiser.fit_denoise(table), table)
    (learnt,) = denoiser.learnt_noise_
    assert learnt.rate == learnt.low == 0
    assert rate < learnt.high < widest
    assert (denoiser.remaining_error_.low, denoiser.remaining_error_.high) == (0, learnt.high)


def test_estimates_are_wider_than_if_the_rate_were_known():
    table, clean = answers(0.7, 0.2, n_rows=3000)
    (learnt,) = estimate(table, {"y": Flip("auto")})
    (observed,) = estimate(table, {"y": Flip(0.0)})
    assert learnt.low < clean.mean() < observed.low


def test_a_regression_carries_the_rate_s_uncertainty():
    table, _ = answers(2, 0.1)
    _, uncertain = estimate(table, {"y": LearntFlip(0.1, 0.02, 0.18)}, on=["x"])
    _, known = estimate(table, {"y": Flip(0.1)}, on=["x"])
    _, learnt = estimate(table, {"y": Flip("auto")}, on=["x"])
    assert uncertain.standard_error > 1.3 * known.standard_error
    assert learnt.low < 2 < learnt.high


@pytest.mark.parametrize("prior", ["auto", "independent"])
def test_draws_carry_the_rate_s_uncertainty(prior):
    table, _ = answers(0.5, 0.1)
    noise = {"y": LearntFlip(0.1, 0.02, 0.18)}
    draws = Denoiser(noise, prior, random_state=0).fit(table).draws(table, 30)
    changed = np.mean(draws["y"].to_numpy().reshape(30, -1) != table["y"].to_numpy(), axis=1)
    # The rate's standard deviation is 0.04. With a known rate, that of the share would be 0.013.
    assert changed.mean() == pytest.approx(0.1, abs=0.02)
    assert changed.std() == pytest.approx(0.042, abs=0.015)


def test_drawn_matrices_follow_their_labels_and_span_their_ends():
    low, matrix, high = (np.array([[1 - rate, rate], [0, 1]]) for rate in (0.1, 0.2, 0.3))
    noise = LearntConfusion(matrix, ["b", "a"], [0.1, 0.05, 0.15], [low, high], [10**6] * 2).for_labels(["a", "b"])
    generator = np.random.default_rng(0)
    rates = [noise.drawn(generator).matrix[1, 0] for _ in range(1000)]
    assert np.quantile(rates, [0.025, 0.5, 0.975]) == pytest.approx([0.1, 0.2, 0.3], abs=0.015)


@pytest.mark.parametrize("prior", ["auto", "gaussian"])
def test_a_rate_that_is_given_too_low_is_pointed_out(prior, recwarn):
    table, _ = answers(10, 0.1)
    Denoiser("y=flip:0.1", prior, random_state=0).fit_denoise(table)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"given for column y, 0.02, is well under what the data shows: 0.(09|10|11)"):
        Denoiser("y=flip:0.02", prior, random_state=0).fit_denoise(table)


@pytest.mark.parametrize("noise", [Flip("auto"), Confusion("auto")], ids=["flip", "confusion"])
def test_what_can_t_learn_a_noise_says_so(noise):
    bits = np.tile([[0, 0], [1, 1]], (20, 1))
    for refused in (Mixture(1, noise).fit, noise.corrupt):
        with pytest.raises(InputError, match="takes a Denoiser"):
            refused(bits)
    for data in ({"00": 50, "11": 50}, [np.tile(bits, 20)]):
        with pytest.raises(InputError, match="learnt only in tables"):
            Denoiser(noise).fit(data)
