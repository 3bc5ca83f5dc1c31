"""Survey weights, rates for each row, regression, and catalogues' correlated errors."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from debolt import Denoiser, Flip, Gaussian, InputError, estimate
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from debolt.tasks.estimation.pooling import Coefficients, pooled
from debolt.tasks.estimation.share import Share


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
    frame = pd.concat(map(survey, range(500)), ignore_index=True)
    options = {"noise": {"q": Flip(frame["q_up"], 0.1)}, "sample_weight": "w", "by": np.arange(500).repeat(600)}
    found = [[] for _ in range(500)]
    for share in estimate(frame, **options) + estimate(frame, on=["old", "score"], **options):
        found[share.group].append((share.value, share.low, share.high))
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
    debolt.refuses("estimate", "in.csv", "--noise", "flip:0.1", "--on", "score", saying="one outcome")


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


def study(rows=800, seed=0):
    """y = 1 + x + 2 × (group is b) − (group is c) + a standard normal."""
    generator = np.random.default_rng(seed)
    group = generator.choice(list("abc"), rows)
    x = generator.normal(size=rows) + (group == "b")
    y = 1 + x + 2 * (group == "b") - (group == "c") + generator.normal(size=rows)
    return pd.DataFrame({"x": x, "group": group, "y": y})


def values_of(terms):
    return np.array([term.value for term in terms])


def z_scores(terms, truth):
    return np.abs(values_of(terms) - truth) / [term.standard_error for term in terms]


def test_with_nothing_noisy_or_missing_it_is_least_squares_or_the_logistic_fit():
    frame = study()
    design = np.column_stack([np.ones(800), frame["x"], frame["group"] == "b", frame["group"] == "c"])
    coefficients, (squares,), _, _ = np.linalg.lstsq(design, frame["y"])
    terms = estimate(frame, columns="y", on=["x", "group"])
    assert [term.name for term in terms] == ["intercept", "x", "group=b", "group=c"]
    np.testing.assert_allclose(values_of(terms), coefficients)
    classical = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 796)
    np.testing.assert_allclose([term.standard_error for term in terms], classical, rtol=0.1)

    frame["y"] = np.where(frame["y"] > 2, "yes", "no")
    plain = LogisticRegression(C=np.inf, tol=1e-10).fit(design[:, 1:], frame["y"])
    terms = estimate(frame, on=["x", "group"])
    np.testing.assert_allclose(values_of(terms), [*plain.intercept_, *plain.coef_[0]], atol=1e-5)
    separated = frame.assign(y=frame["y"].where(frame["group"] != "b", "yes"))
    assert np.abs(values_of(estimate(separated, on=["x", "group"]))).max() < 10


def test_the_command_corrects_noisy_and_missing_predictors(debolt):
    frame = study()
    generator = np.random.default_rng(1)
    frame["x_err"] = generator.uniform(0.3, 1, 800)
    frame["x"] = generator.normal(frame["x"], frame["x_err"])
    frame["group"] = frame["group"].mask(generator.random(800) < expit(frame["y"] - 3))
    frame.to_csv("in.csv", index=False)
    result = debolt("estimate", "in.csv", "--columns", "y", "--on", "x,group", "--noise", "gaussian:{}_err", "--json")
    terms = [Share(**term) for term in json.loads(result.stdout)["estimates"]]
    assert z_scores(terms, [1, 1, 2, -1]).max() < 2.5 and terms[0].rows == 800
    assert z_scores(estimate(frame.dropna(), columns="y", on=["x", "group"]), [1, 1, 2, -1]).max() > 5


def test_other_columns_correct_for_values_that_are_missing_because_of_them():
    frame = study()
    generator = np.random.default_rng(1)
    frame["proxy"] = generator.normal(frame["y"], 0.5)
    frame["y"] = frame["y"].mask(generator.random(800) < expit(frame["proxy"] - 2))
    clean = values_of(estimate(study(), columns="y", on="x"))
    assert z_scores(estimate(frame, columns="y", on="x"), clean).max() < 1.5
    assert z_scores(estimate(frame[["x", "y"]], on="x"), clean).max() > 5


def test_an_outcome_whose_numbers_look_like_codes_keeps_its_units():
    generator = np.random.default_rng(0)
    level = generator.integers(0, 15, 600)
    x = level / 10 + generator.normal(size=15)[level] + generator.normal(size=600)
    frame = pd.DataFrame({"x": x, "y": 100 + 10 * level})
    complete = values_of(estimate(frame, on="x"))
    frame.loc[:30, "x"] = np.nan
    assert z_scores(estimate(frame, on="x"), complete).max() < 1


def test_a_binary_outcome_stays_binary_among_columns_that_share_an_alphabet():
    generator = np.random.default_rng(0)
    trait = generator.normal(size=600)
    frame = pd.DataFrame(generator.binomial(16, expit(trait), (9, 600)).T, columns=list("xabcdefgh"))
    frame["y"] = 1 + (generator.random(600) < expit(trait))
    complete = values_of(estimate(frame, columns="y", on="x"))
    frame.loc[:30, "x"] = np.nan
    assert z_scores(estimate(frame, columns="y", on="x"), complete).max() < 1


@pytest.mark.parametrize("lowest", [1, 11])
def test_an_ordered_predictor_under_gaussian_noise_keeps_its_levels(lowest):
    generator = np.random.default_rng(0)
    x = lowest + generator.integers(0, 5, 600)
    frame = pd.DataFrame({"x": generator.normal(x, 0.3), "y": generator.normal(2 * x)})
    terms = estimate(frame, "x=gaussian:0.3", columns="y", on="x", kind={"x": "ordered"})
    assert z_scores(terms, [0, 2]).max() < 3


def test_correlated_errors_in_the_outcome_and_a_predictor_are_removed():
    frame = study(500)
    errors = np.random.default_rng(1).multivariate_normal([0, 0], [[0.36, -0.25], [-0.25, 0.36]], 500)
    frame[["x", "y"]] += errors
    frame = frame.assign(x_err=0.6, y_err=0.6, x_y_corr=-0.25 / 0.36)
    terms = estimate(frame, "gaussian:{}_err", on=["x", "group"])
    assert z_scores(terms, [1, 1, 2, -1]).max() < 2.5 and terms[1].standard_error < 0.1


def test_limits_count_as_limits_and_not_as_values():
    frame = study(400)
    frame["x"] = frame["x"].round(3).astype(str).where(frame["x"] > -0.1, "<-0.1")
    assert z_scores(estimate(frame, on=["x", "group"]), [1, 1, 2, -1]).max() < 2.5


def test_groups_and_weights_go_with_missing_predictors():
    frame = survey(0, 800).assign(half=np.arange(800) % 2)
    noise = {"q": Flip(frame["q_up"], 0.1)}
    options = {"on": ["old", "score"], "by": "half", "sample_weight": "w"}
    complete = estimate(frame, noise, **options)
    terms = estimate(frame.assign(score=frame["score"].mask(frame.index % 5 == 0)), noise, **options)
    assert [(term.group, term.rows) for term in terms] == 3 * [(0, 400)] + 3 * [(1, 400)]
    assert z_scores(terms, values_of(complete)).max() < 1


def test_pooling_has_barnard_and_rubins_degrees_of_freedom():
    fits = [Coefficients(np.array([value]), np.array([2.0]), np.array([50])) for value in (1, 2, 3)]
    # A quarter of the variance is between draws, which gives 32 degrees of freedom, and the rows give 36.08.
    assert pooled(fits).degrees_of_freedom == pytest.approx(1 / (1 / 32 + 1 / 36.08), rel=1e-3)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"on": "x"}, "could be group, y"),
        ({"columns": "group", "on": "x"}, "several categories"),
        ({"columns": "y", "on": ["x", "y"]}, "both the outcome and a predictor"),
        ({"noise": "x=gaussian:2", "columns": "y", "on": "x"}, "x varies less than its noise"),
        ({"columns": "y", "on": "z"}, "no column named 'z'"),
    ],
)
def test_a_regression_that_cannot_be_meant_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        estimate(study(50), **options)
