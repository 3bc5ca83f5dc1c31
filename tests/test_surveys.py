"""Survey weights, rates for each row, regression on a masked answer, and catalogues' correlated errors."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from debolt import Denoiser, Flip, Gaussian, InputError, estimate
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows


def survey(seed, rows=600):
    """The old are sampled a fifth as often as they occur. In the population the share of yes is 0.5."""
    generator = np.random.default_rng(seed)
    old = generator.random(rows) < 1 / 6
    score = generator.normal(size=rows)
    clean = generator.random(rows) < expit(2 * old - 1 + 0.8 * score)
    up = generator.choice([0.05, 0.25], rows)
    seen = Flip(up[:, None], 0.1).corrupt(clean[:, None] * 1, generator)[:, 0]
    return pd.DataFrame(
        {"q": seen, "q_up": up, "q_down": 0.1, "old": old * 1, "score": score, "w": 1000 * (1 + 4 * old)}
    )


def test_weighted_shares_and_coefficients_are_unbiased_and_covered():
    truth = np.array([0.5, -1, 2, 0.8])
    found = []
    for frame in map(survey, range(500)):
        noise = {"q": Flip(frame["q_up"], 0.1)}
        each = [estimate(frame, noise, sample_weight="w", **options) for options in ({}, {"on": ["old", "score"]})]
        found.append([(share.value, share.low, share.high) for share in each[0] + each[1]])
    value, low, high = np.array(found).T
    assert (np.abs(value.mean(axis=1) - truth) < 3 * value.std(axis=1) / np.sqrt(500)).all()
    covered = ((low < truth[:, None]) & (truth[:, None] < high)).mean(axis=1)
    assert 0.91 < covered.min() <= covered.max() < 0.985


def test_a_weighted_mean_has_the_linearised_error():
    values, weights = np.random.default_rng(0).gamma(2, size=(2, 5000))
    (mean,) = estimate(values[:, None], Gaussian(0.1), sample_weight=weights)
    assert mean.value == pytest.approx(np.average(values, weights=weights))
    assert mean.standard_error == pytest.approx(
        np.linalg.norm(weights * (values - mean.value)) / weights.sum(), rel=0.01
    )
    with pytest.raises(InputError, match="weight of row 1"):
        estimate(values[:, None], Gaussian(0.1), sample_weight=-weights)


def test_with_no_flips_it_is_logistic_regression():
    frame = survey(0, 20_000).assign(age=lambda table: np.where(table["old"], "old", "young"))
    ours = estimate(frame, {"q": Flip(0)}, on=["score", "age"])
    plain = LogisticRegression(C=1e9, tol=1e-9)
    plain.fit(np.column_stack([frame["score"], 1 - frame["old"]]), frame["q"])
    assert [term.name for term in ours] == ["intercept", "score", "age=young"]
    np.testing.assert_allclose([term.value for term in ours], [*plain.intercept_, *plain.coef_[0]], atol=2e-3)


def test_the_command_takes_rates_weights_and_covariates_from_the_table(debolt):
    (frame := survey(0)).to_csv("in.csv", index=False)
    printed = debolt(
        "estimate", "in.csv", "--noise", "flip:{}_up,{}_down", "--weights", "w", "--on", "old,score", "--json"
    )
    wanted = estimate(frame, {"q": Flip(frame["q_up"], 0.1)}, sample_weight="w", on=["old", "score"])
    assert [term["value"] for term in json.loads(printed.stdout)["estimates"]] == pytest.approx(
        [term.value for term in wanted]
    )
    debolt.refuses("estimate", "in.csv", "--noise", "flip:0.1", "--on", "score", saying="one yes/no answer")


def test_rates_for_each_row_enter_bayes_rule():
    generator = np.random.default_rng(0)
    clean = generator.random((20_000, 1)) < 0.2
    rates = generator.choice([0.02, 0.4], (20_000, 1))
    frame = pd.DataFrame({"q": Flip(rates).corrupt(clean * 1, 1)[:, 0], "q_rate": rates[:, 0]})
    model = Denoiser("flip:{}_rate", random_state=0).fit(frame)
    odds = 0.25 * ((1 - rates[:, 0]) / rates[:, 0]) ** (2 * frame["q"] - 1)
    np.testing.assert_allclose(model.posterior(frame)[0]["q"], odds / (1 + odds), atol=0.015)
    assert model.remaining_error_.low < (0.02 + 0.2) / 2 < model.remaining_error_.high


def test_correlated_errors_come_from_the_table_under_several_patterns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 4)), columns=["x", "y", "z", "other"])
    frame = frame.assign(x_error=0.5, y_error=2.0, e_z=[1, 1, 1, -9], x_y_corr=[0.3, np.nan, 1.5, 0], COV_z_x=-0.1)
    source = read_rows(frame, ReadOptions(["gaussian:{}_error", "gaussian:e_{}"]))
    covariances = source.noise.channel.channels[0, 1, 2].sigma
    assert source.cells.names == ["x", "y", "z", "other"] and source.noise.unmeasured.sum() == 1
    np.testing.assert_allclose(covariances[0], [[0.25, 0.3, -0.1], [0.3, 4, 0], [-0.1, 0, 1]])
    assert covariances[1, 0, 1] == 0 and np.linalg.eigvalsh(covariances[2]).min() > 0


def test_codes_are_named_and_can_be_categories_of_a_regression(debolt):
    generator = np.random.default_rng(0)
    region = generator.integers(1, 4, 3000)
    says_two = generator.random(3000) < np.where(region == 2, 0.8, 0.4)
    answer = 1 + Flip(0.1, 0.2).corrupt(says_two[:, None], 1)[:, 0].astype(int)
    pd.DataFrame({"used": answer, "region": region}).to_csv("poll.csv", index=False)
    options = "--noise", "used=flip:0.1,0.2", "--on", "region", "--kind", "region=category", "--json"
    result = debolt("estimate", "poll.csv", *options)
    assert "0 is 1 and their 1 is 2" in result.stderr and "log-odds of used=2" in result.stderr
    found = {term["name"]: term["value"] for term in json.loads(result.stdout)["estimates"]}
    assert found == pytest.approx({"intercept": np.log(2 / 3), "region=2": np.log(6), "region=3": 0}, abs=0.4)
