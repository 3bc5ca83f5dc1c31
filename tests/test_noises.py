"""Noises that aren't flips or Gaussian, against quadrature and Bayes' rule."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import laplace, norm, poisson, t, truncnorm

from conftest import clustered_points, machine
from debolt import (
    BoltzmannMachine,
    Confusion,
    CustomNoise,
    Denoiser,
    InputError,
    Laplace,
    Mixture,
    Poisson,
    estimate,
    load,
)
from debolt.channels import Exact, Limits
from oracles import Reference

AXIS = np.linspace(-2, 13, 151)
GRID = np.stack(np.meshgrid(AXIS, AXIS), -1).reshape(-1, 2)


def with_read_noise(observed, clean, gain, read, offset):
    counts = np.arange(80)
    chances = poisson.pmf(counts, (np.maximum(clean - offset, 0) / gain)[..., None])
    return np.log(
        (chances * norm.pdf(observed[..., None], offset + gain * counts, read)).sum(axis=-1) * (clean >= offset)
        + 1e-300
    )


LAWS = {
    "laplace": (Laplace(0.7), lambda x, y: laplace.logpdf(x, y, 0.7)),
    "counts": (Poisson(), lambda x, y: np.nan_to_num(poisson.logpmf(x, y), nan=-1e4, neginf=-1e4)),
    "camera": (Poisson(0.3, 0.2, 0.5), lambda x, y: with_read_noise(x, y, 0.3, 0.2, 0.5)),
    "blurred": (Poisson(0.2, 0.6), lambda x, y: with_read_noise(x, y, 0.2, 0.6, 0)),
    "student": (
        CustomNoise(
            lambda x, y: t.logpdf(x - y, 3, scale=0.5), lambda y, generator: y + generator.standard_t(3, y.shape) / 2
        ),
        lambda x, y: t.logpdf(x - y, 3, scale=0.5),
    ),
}


@pytest.fixture(scope="module")
def clusters():
    clean = clustered_points(900) + 2
    model = Mixture(3, random_state=0).fit(clean)
    return clean, model, model.score_samples(GRID) + 2 * np.log(AXIS[1] - AXIS[0])


@pytest.mark.parametrize("name", LAWS)
def test_a_mixtures_posterior_is_that_of_quadrature(clusters, name):
    (clean, model, prior) = clusters
    (noise, law) = LAWS[name]
    rows = noise.corrupt(clean[:40], 0)
    each = law(rows[:, :, None], AXIS)
    logs = prior + (each[:, 1, :, None] + each[:, 0, None, :]).reshape(40, -1)
    mean, spread = model.posterior(rows, noise)
    wanted = softmax(logs, axis=1) @ GRID
    assert np.std(mean - wanted) < 0.03
    assert np.std(spread - np.sqrt(softmax(logs, axis=1) @ GRID**2 - wanted**2)) < (
        0.06 if name == "student" else 0.04
    )  # Its tails reach other clusters.
    assert model.score(rows, noise=noise) == pytest.approx(logsumexp(logs, axis=1).mean(), abs=0.02)
    assert np.std(model.sample_posterior(rows[:5], 400, noise).mean(axis=0) - wanted[:5]) < 0.1


@pytest.mark.parametrize("name", ["laplace", "camera", "student"])
def test_learning_through_it_is_about_as_good_as_from_clean_rows(clusters, name):
    (clean, model, _) = clusters
    noise = LAWS[name][0]
    noisy = noise.corrupt(clean, 0)
    learnt = Mixture(3, noise, random_state=0).fit(noisy).denoise(noisy)
    assert np.std(learnt - clean) < 1.06 * np.std(model.denoise(noisy, noise) - clean)


@pytest.mark.usefixtures("no_rough_checks")
def test_a_machine_under_laplace_noise():
    reference = Reference.random("gbrbm")
    rows = np.array([[0.3, -1], [5, 1.5], [np.nan, -4]])
    points, shares, _ = reference.support()
    logs = np.log(shares) + np.nansum(laplace.logpdf(rows[:, None], points, 0.8), axis=2)
    model = machine(reference, noise=Laplace(0.8))
    np.testing.assert_allclose(model.denoise(rows), softmax(logs, axis=1) @ points, atol=0.05)
    np.testing.assert_allclose(model.score_samples(rows), logsumexp(logs, axis=1), atol=0.03)
    clean = clustered_points(1500)
    noisy = Laplace(0.7).corrupt(clean, 0)
    learnt = BoltzmannMachine((4,), Laplace(0.7), n_steps=250, random_state=0).fit(noisy).denoise(noisy)
    assert np.var(learnt - clean) < 0.65 * np.var(Mixture(1, Laplace(0.7)).fit(noisy).denoise(noisy) - clean)


def test_a_custom_noise_may_take_single_values_and_is_asked_for_again(clusters, tmp_path):
    clean, model, _ = clusters
    rows = Laplace(0.3).corrupt(clean[:30], 0)
    custom = CustomNoise(lambda x, y: -math.fabs(x - y) / 0.3)
    np.testing.assert_allclose(model.denoise(rows, custom), model.denoise(rows, Laplace(0.3)), atol=0.02)
    Mixture(1, custom).fit(rows).save(tmp_path / "m")
    with pytest.raises(InputError, match="give"):
        load(tmp_path / "m").denoise(rows)


@pytest.mark.parametrize("sigma", [0, 0.4])
def test_limits_are_used(debolt, sigma):
    """Half of the first column is below the limit."""
    generator = np.random.default_rng(0)
    clean = generator.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 1500)
    seen = clean + generator.normal(0, sigma, clean.shape)
    below = seen[:, 0] < 0
    pd.DataFrame({"flux": np.where(below, "<0", seen[:, 0].astype(str)), "mass": seen[:, 1]}).to_csv(
        "in.csv", index=False
    )
    debolt("denoise", "in.csv", "-o", "out.csv", "--prior", "gaussian", *["--noise", f"gaussian:{sigma}"] * (sigma > 0))
    mean = 0.6 * seen[:, 1] / (1 + sigma**2)
    variance = 1 - 0.36 / (1 + sigma**2)
    spread = np.sqrt(variance + sigma**2)
    wanted = mean - variance / spread * norm.pdf(mean / spread) / norm.cdf(-mean / spread)
    assert np.abs(pd.read_csv("out.csv")["flux"] - wanted)[below].mean() < 0.06


MATRIX = pd.DataFrame([[0.7, 0.3, 0], [0.1, 0.8, 0.1], [0.05, 0.25, 0.7]], *[["owl", "cat", "dog"]] * 2)


@pytest.fixture(scope="module")
def animals():
    generator = np.random.default_rng(0)
    which = generator.choice(3, 3000, p=[0.5, 0.2, 0.3])
    clean = pd.Series(MATRIX.index[which])
    return clean, pd.DataFrame(
        {"animal": Confusion(MATRIX).corrupt(clean, 1), "size": which + generator.normal(0, 0.3, 3000)}
    )


def test_a_confusion_matrix_is_matched_by_its_names(debolt, animals):
    clean, noisy = animals
    np.testing.assert_allclose(
        pd.crosstab(clean, noisy["animal"], normalize="index").loc[MATRIX.index, MATRIX.index], MATRIX, atol=0.04
    )
    noisy.to_csv("in.csv", index=False)
    MATRIX[["dog", "owl", "cat"]].to_csv("matrix.csv", sep=";", decimal=",")
    debolt("fit", "in.csv", "-o", "m", "--noise", "animal=confusion:@matrix.csv")
    debolt("denoise", "in.csv", "-o", "out.csv", "--model", "m")
    assert (pd.read_csv("out.csv")["animal"] != clean).mean() < 0.06
    shares = json.loads(debolt("estimate", "in.csv", "--noise", "confusion:@matrix.csv", "--json").stdout)["estimates"]
    wanted = np.linalg.solve(MATRIX.T, noisy["animal"].value_counts(normalize=True)[MATRIX.index])
    assert {share["name"]: share["value"] for share in shares} == pytest.approx(
        dict(zip("animal=" + MATRIX.index, wanted, strict=True))
    )


def test_a_custom_noise_on_categories_is_its_matrix(animals):
    noisy = animals[1][:500]
    custom = CustomNoise(lambda seen, clean: math.log(MATRIX.loc[clean, seen]))
    both = [{"animal": custom}, {"animal": Confusion(MATRIX)}]
    first, second = (Denoiser(noise, "mixture", random_state=0).fit_denoise(noisy) for noise in both)
    assert first.equals(second)
    assert estimate(noisy, both[0])[0].value == pytest.approx(estimate(noisy, both[1])[0].value)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (MATRIX.T, "line owl sums to 0.85, not 1. Its columns do"),
        (MATRIX.rename(columns={"dog": "fox"}), "one to one, in dog, fox"),
        (
            MATRIX.rename(columns={"dog": "fox"}, index={"dog": "fox"}),
            "holds dog, which the confusion matrix doesn't name",
        ),
        (MATRIX * np.array([[1, 1, 1], [-1, 1.5, -1], [1, 1, 1]]), "line cat has an entry that is negative"),
    ],
)
def test_a_wrong_matrix_is_refused_by_name(debolt, animals, matrix, message):
    animals[1].to_csv("in.csv", index=False)
    matrix.to_csv("matrix.csv")
    debolt.refuses("denoise", "in.csv", "-o", "out.csv", "--noise", "animal=confusion:@matrix.csv", saying=message)


def test_a_matrix_for_yes_and_no(debolt):
    (debolt.folder / "in.csv").write_text("q\n" + "Yes\n" * 40 + "No\n" * 60)
    (debolt.folder / "matrix.csv").write_text("true,Yes,No\nYes,90%,10%\nNo,1/5,4/5\n")
    shares = json.loads(debolt("estimate", "in.csv", "--noise", "confusion:@matrix.csv", "--json").stdout)["estimates"]
    assert [share["value"] for share in shares] == pytest.approx([(0.4 - 0.2) / 0.7])


@pytest.mark.parametrize("mean", [-30, -1, 0.2, 3, 40])
def test_what_is_below_a_limit_in_a_positive_column_is_above_zero(mean):
    law = truncnorm(-mean / 2, (0.5 - mean) / 2, mean, 2)
    limits = Limits(Exact(), np.array([[-1]]), np.array([True]))
    cavity = np.array([[[mean]], [[4.0]]])
    log_mass, *moments = limits.tilted_moments(np.array([[[0.5, 0]]]), cavity, cavity).ravel()
    assert moments == pytest.approx(law.stats(), rel=1e-4)
    assert log_mass == pytest.approx(norm.logpdf(0.25, mean, 2) - law.logpdf(0.25))


@pytest.mark.parametrize("read", [0, 0.6, 5])
@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize(("mean", "std"), [(-3, 2), (0.3, 0.1), (0.5, 1), (2, 1), (4, 6), (30, 2)])
def test_a_count_times_a_gaussian_has_the_moments_of_a_fine_grid(read, count, mean, std):
    noise = Poisson(gain=2.0, read=read, offset=10.0)
    observed = np.array([[10.0 + 2 * count]])
    centre, variance = 10 + 2 * mean, (2 * std) ** 2
    grid = 10 + 0.001 * (np.arange(100_000) + 0.5)
    log_masses = noise.log_likelihood(observed, grid[:, None, None]).ravel() + norm.logpdf(grid, centre, 2 * std)
    true_mean = softmax(log_masses) @ grid
    true_variance = softmax(log_masses) @ (grid - true_mean) ** 2
    cavity = np.reshape([centre, variance], (2, 1, 1))
    guess = np.reshape([true_mean + 0.3 * true_variance**0.5, 1.5 * true_variance], (2, 1, 1))
    log_mass, tilted_mean, tilted_variance = noise.tilted_moments(observed, cavity, guess).ravel()
    assert log_mass == pytest.approx(logsumexp(log_masses) + np.log(0.001), abs=0.01)
    assert tilted_mean == pytest.approx(true_mean, abs=0.01 * true_variance**0.5)
    assert tilted_variance == pytest.approx(true_variance, rel=0.02)


def test_skewed_counts_in_a_small_table_are_made_better():
    ratios = []
    for seed in range(4):
        generator = np.random.default_rng(seed)
        rates = np.exp(1.3 * generator.normal(size=(80, 1)) + generator.normal(0.5, 0.3, (80, 3)))
        counts = generator.poisson(rates)
        denoised = Denoiser(Poisson(), random_state=0).fit_denoise(counts.astype(float))
        ratios.append(np.mean((denoised - rates) ** 2) / np.mean((counts - rates) ** 2))
    assert np.mean(ratios) < 0.9


def test_a_far_value_is_kept_under_laplace_noise_and_mended_under_cauchy_noise():
    generator = np.random.default_rng(0)
    clean = generator.normal(size=(300, 1)) + generator.normal(0, 0.3, (300, 3))
    with_outlier = clean.copy()
    with_outlier[0, 0] = 9
    noise = Laplace(0.4)
    assert Denoiser(noise, random_state=0).fit_denoise(noise.corrupt(with_outlier, 1))[0, 0] > 7

    noisy = clean + 0.2 * generator.standard_cauchy(clean.shape).clip(-40, 40)
    noise = CustomNoise(lambda observed, clean: t.logpdf(observed, 1, clean, 0.2))
    assert np.abs(Denoiser(noise, random_state=0).fit_denoise(noisy) - clean).max() < 4  # The noise reaches 8.


def test_skewed_columns_under_laplace_noise_are_made_better():
    generator = np.random.default_rng(1)
    clean = np.exp(1.5 * generator.normal(size=(200, 1)) + generator.normal(0, 0.2, (200, 5)))
    noise = {0: Laplace(3.0), 1: Laplace(3.0)}
    noisy = clean + generator.laplace(0, 3, clean.shape) * (np.arange(5) < 2)
    denoised = Denoiser(noise, random_state=0).fit_denoise(noisy)
    assert np.mean((denoised - clean) ** 2) < 0.25 * np.mean((noisy - clean) ** 2)


def test_non_detects_are_filled_better_than_by_half_the_limit():
    generator = np.random.default_rng(0)
    cause = generator.normal(size=200)
    lead = np.exp(1.3 * cause)
    zinc = np.exp(cause + generator.normal(0, 0.3, 200))
    table = pd.DataFrame({"lead": np.where(lead < 0.5, "<0.5", lead.astype(str)), "zinc": zinc})
    filled = Denoiser(prior=Mixture(3), random_state=0).fit_denoise(table)["lead"].astype(float)[lead < 0.5]
    assert 0 < filled.min() < filled.max() < 0.5
    assert np.abs(filled - lead[lead < 0.5]).mean() < np.abs(0.25 - lead[lead < 0.5]).mean()
