"""Theorem 3, choosing β, and the measures of samples."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.special import softmax

from conftest import clustered_bits, clustered_points, machine
from debolt import Flip, Gaussian, Hamming, InputError, Mixture, ProbabilityTable, denoise_model
from debolt.analysis.measures import frechet_distance, nearest_distance, two_sample_accuracy
from oracles import Reference


def divergence(reference, model):
    points, shares, _ = reference.support()
    learnt = softmax(Reference(**model.to_parameters()).log_weight(points))
    return np.sum(shares[shares > 1e-30] * np.log(shares[shares > 1e-30] / learnt[shares > 1e-30]))


@pytest.mark.parametrize("kind", ["gbrbm", "gbdbm"])
def test_theorem_3_for_real_values(kind):
    source = Reference.random(kind)
    noisy_rows = Gaussian(1.0).corrupt(machine(source).sample(20_000), 0)
    noisy = machine(source).set_params(covariance="full").fit(noisy_rows)
    denoised = denoise_model(noisy, Gaussian(1.0), n_samples=20_000)
    assert denoised.prior_.hidden == noisy.prior_.hidden
    assert divergence(source, denoised) < divergence(source, noisy) / 10


@pytest.mark.parametrize("kind", ["rbm", "bdbm"])
def test_theorem_3_for_bits(kind):
    source = Reference.random(kind, seed=1, scale=3)
    noisy = machine(source).fit(Flip(0.15).corrupt(machine(source).sample(30_000), 0))
    denoised = denoise_model(noisy, Flip(0.15), n_samples=30_000)
    assert denoised.prior_.hidden == noisy.prior_.hidden
    assert divergence(source, denoised) < divergence(source, noisy) / 10


@pytest.fixture(scope="module")
def noisy_table():
    clean = clustered_bits(20_000, 8)[0]
    return ProbabilityTable(random_state=0).fit(Flip(0.1).corrupt(clean, 0)), clean


def test_a_level_is_reached(noisy_table):
    denoised = denoise_model(noisy_table[0], distortion_level=0.5, n_samples=20_000)
    rows = noisy_table[0].sample(20_000, random_state=9)
    draws = denoised.sample_posterior(rows, noise=Hamming(denoised.beta_choice_.beta))[0]
    assert isinstance(denoised, ProbabilityTable)
    assert (draws != rows).sum(axis=1).mean() == pytest.approx(0.5, rel=0.06)


def test_clean_rows_choose_the_true_noise():
    clean = clustered_points(4000)
    noisy = Mixture(3, random_state=0).fit(Gaussian(1.0).corrupt(clean, 1))
    choice = denoise_model(noisy, data=clean, n_samples=5000).beta_choice_
    assert 0.2 < choice.beta < 0.8
    assert choice.chosen.frechet < choice.frechet_before / 3


def test_a_model_that_no_beta_helps_is_kept():
    model = machine(Reference.random("gbrbm"))
    kept = denoise_model(model, data=1.2 * model.sample(3000, random_state=5), n_samples=2000, n_steps=100)
    assert kept.beta_choice_.beta is None
    assert kept.beta_choice_.talk_level > 0
    assert np.array_equal(kept.sample(5), model.sample(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"beta": 0}, "positive"),
        ({"distortion_level": -1}, "positive"),
        ({"distortion_level": 7}, "above 0 and below"),
        ({"noise": Gaussian(1)}, "doesn't suit a model of bits"),
        ({"data": np.zeros((9, 3))}, "wrong number of columns"),
    ],
)
def test_bad_requests(noisy_table, options, message):
    with pytest.raises(InputError, match=message):
        denoise_model(noisy_table[0], **options)


@pytest.mark.parametrize("rows", [4, 300])
def test_frechet_distance_matches_its_formula(rows):
    generator = np.random.default_rng(0)
    first, second = (
        generator.normal(size=(rows, 6)),
        1 + generator.normal(size=(200, 6)) @ generator.normal(size=(6, 6)),
    )
    a, b = np.cov(first.T), np.cov(second.T)
    cross = np.sqrt(np.linalg.eigvalsh(sqrtm(b) @ a @ sqrtm(b)).clip(0)).sum()
    wanted = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2) + np.trace(a + b) - 2 * cross
    assert frechet_distance(first, second) == pytest.approx(wanted, rel=1e-6)


def test_the_two_sample_test_sees_what_frechet_distance_cannot():
    real, other = clustered_points(600), clustered_points(600, seed=1)
    gaussian = np.random.default_rng(0).multivariate_normal(real.mean(axis=0), np.cov(real.T), 600)
    assert frechet_distance(gaussian, real) < 0.1
    assert two_sample_accuracy(gaussian, real) > 0.8
    assert two_sample_accuracy(other, real) == pytest.approx(0.5, abs=0.06)


def test_nearest_distance():
    assert nearest_distance([[0, 1], [10, 3], [10, 0]], [[0, 0], [10, 0]]) == 1
