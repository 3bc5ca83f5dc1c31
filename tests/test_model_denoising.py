"""Theorem 3, choosing β, and the measures of samples."""

import json

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from conftest import clustered_bits, clustered_points, machine
from debolt import BoltzmannMachine, Flip, Gaussian, Hamming, InputError, Mixture, ProbabilityTable, denoise_model
from debolt.core.kinds import ColumnKinds
from debolt.runtime.randomness import Stream
from debolt.tasks.experiments import talk
from debolt.tasks.measures import frechet_distance, nearest_distance, two_sample_accuracy
from debolt.tasks.model_denoising import student
from debolt.tasks.model_denoising.excess import excess_covariance, gaussian_excess
from debolt.tasks.model_denoising.flip_rates import estimate_flip_rates
from debolt.tasks.model_denoising.sketch import Sketch
from debolt.tasks.model_denoising.teacher import Teacher
from oracles import Reference


def divergence(reference, model):
    points, shares, _ = reference.support()
    learnt = softmax(Reference(**model.to_parameters()).log_weight(points))
    return np.sum(shares[shares > 1e-30] * np.log(shares[shares > 1e-30] / learnt[shares > 1e-30]))


@pytest.mark.parametrize("kind", ["gbrbm", "gbdbm"])
@pytest.mark.usefixtures("no_rough_checks")
def test_theorem_3_for_real_values(kind):
    source = Reference.random(kind)
    noisy_rows = Gaussian(1.0).corrupt(machine(source).sample(20_000), 0)
    noisy = machine(source).set_params(covariance="full", n_steps=400).fit(noisy_rows)
    denoised = denoise_model(noisy, Gaussian(1.0), n_samples=20_000, n_steps=400)
    assert denoised.prior_.hidden == noisy.prior_.hidden
    assert divergence(source, denoised) < divergence(source, noisy) / 10


@pytest.mark.parametrize("kind", ["rbm", "bdbm"])
@pytest.mark.usefixtures("no_rough_checks")
def test_theorem_3_for_bits(kind):
    source = Reference.random(kind, seed=1, scale=3)
    noisy = machine(source, n_steps=600).fit(Flip(0.15).corrupt(machine(source).sample(30_000), 0))
    denoised = denoise_model(noisy, Flip(0.15), n_samples=30_000, n_steps=600)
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


@pytest.mark.parametrize("model", [Mixture(3, random_state=0), BoltzmannMachine((6,), n_steps=500, random_state=0)])
@pytest.mark.usefixtures("no_rough_checks")
def test_clean_rows_show_the_noise_s_whole_covariance(model):
    clean = clustered_points(4000)
    root = np.array([[1.0, 0.6], [0, 0.3]])
    noisy = clean + np.random.default_rng(1).normal(size=clean.shape) @ root
    found = excess_covariance(np.cov(noisy.T), clean, Stream(0))
    np.testing.assert_allclose(found, root.T @ root, atol=0.2)
    options = {"n_steps": 500} if isinstance(model, BoltzmannMachine) else {}
    denoised = denoise_model(model.fit(noisy), data=clean, n_samples=5000, **options)
    choice = denoised.beta_choice_
    assert choice.beta == pytest.approx(1 / np.trace(root.T @ root), rel=0.4)
    if isinstance(model, Mixture):  # The machine has errors of its own, which the likeliest noise takes in too.
        assert choice.chosen.frechet < choice.frechet_before / 2
    assert denoised.score(clean, noise=None) > model.score(clean) + 0.4


def test_the_rows_set_the_noise_and_not_the_mean(monkeypatch):
    """Past the axes that are learnt, the result is the Gaussian that the noise leaves."""
    monkeypatch.setattr(student, "_LEARNT_AXES", 2)
    generator = np.random.default_rng(0)
    clean = generator.normal(size=(3000, 6)) * [3, 2, 1, 0.5, 0.3, 0.2] @ np.linalg.qr(generator.normal(size=(6, 6)))[0]
    noisy = BoltzmannMachine((2,), n_steps=50, random_state=0).fit(Gaussian(1.0).corrupt(clean, 1) + 0.1)
    samples = denoise_model(noisy, data=clean, n_samples=20_000, n_steps=50).sample(20_000)
    np.testing.assert_allclose(*(np.linalg.eigvalsh(np.cov(rows.T)) for rows in (samples, clean)), rtol=0.15)
    np.testing.assert_allclose(samples.mean(axis=0), noisy.sample(20_000).mean(axis=0), atol=0.06)


def test_clean_rows_leave_variance_on_every_axis_when_the_samples_are_fewer_than_the_columns():
    generator = np.random.default_rng(0)
    clean = gaussian_filter(generator.normal(size=(200, 200)), (0, 4)) + 0.02 * generator.normal(size=(200, 200))
    grain = generator.normal(size=(120, 200)) * np.linspace(0.2, 1, 200)
    samples = (clean[80:] + grain).astype(np.float32)
    sketch = Sketch(Teacher.of_estimator(Mixture(1).fit(samples), 120, 0), Stream(0))
    sketch.samples = samples
    excess = gaussian_excess(sketch, clean[:80], may_be_correlated=True)
    assert excess.is_correlated
    assert sketch.clusters[0].noise_axes(excess.covariance).noise_shares.max() < 1


def test_flip_rates_are_found_for_each_column():
    clean = clustered_bits(30_000, 40, (0.3, 0.3, 0.2, 0.2))[0]
    up = np.tile([0.05, 0.2], 20)
    found_up, found_down = estimate_flip_rates(
        Flip(up, 0.1).corrupt(clean, 0), clean[:3000], ColumnKinds.all_binary(40)
    )
    varied = np.ptp(clean, axis=0) > 0
    np.testing.assert_allclose(found_up[varied], up[varied], atol=0.05)
    assert np.abs(found_down - 0.1)[varied].mean() < 0.02
    sparse = clean * (np.random.default_rng(0).random(clean.shape) < np.geomspace(1e-4, 1, 40))
    found_up, found_down = estimate_flip_rates(Flip(0.1).corrupt(sparse, 0), sparse[:1000], ColumnKinds.all_binary(40))
    np.testing.assert_allclose(found_up, 0.1, atol=0.03)
    categories = np.random.default_rng(0).choice(4, (20_000, 1), p=[0.6, 0.2, 0.1, 0.1]).repeat(3, axis=1)
    found_up, found_down = estimate_flip_rates(
        Flip(0.2).corrupt(categories, 0), categories[:2000], ColumnKinds([4] * 3)
    )
    np.testing.assert_allclose(found_up, 0.2, atol=0.025)


def test_clean_rows_mend_a_model_of_bits(noisy_table):
    noisy, clean = noisy_table
    found, given = (
        denoise_model(noisy, n_samples=20_000, **options) for options in ({"data": clean[:1000]}, {"noise": Flip(0.1)})
    )
    before, after, best = (model.score(clean, noise=None) for model in (noisy, found, given))
    assert after - before > 0.9 * (best - before)


def test_reproduce_lfw_on_a_few_small_faces(debolt, monkeypatch):
    monkeypatch.setitem(talk.QUICK_DESIGNS, "lfw", talk.Design((6, 4), (5, 250), 60, 10, 10, 600, 60, 2, 0.001))
    generator = np.random.default_rng(0)
    faces = 128 + 150 * gaussian_filter(generator.normal(size=(500, 6, 6)), (0, 1.5, 1.5))
    np.savez("faces.npz", train=faces[:400], test=faces[400:])
    debolt("reproduce", "lfw", "--data", "faces.npz", "--quick", "--out", "run")
    rows = {row["key"]: row for row in json.loads((debolt.folder / "run/report.json").read_text())["rows"]}
    assert {"real", "beta-5", "beta-250", "gaussian", "longer"} < rows.keys()
    assert rows["chosen"]["log_likelihood"][0] > rows["noisy"]["log_likelihood"][0]
    assert rows["chosen"]["frechet"][0] < rows["noisy"]["frechet"][0]
    assert (debolt.folder / "run/figure.png").stat().st_size > 5000


def test_a_model_that_no_beta_helps_is_kept():
    model = machine(Reference.random("gbrbm"))
    kept = denoise_model(model, data=1.2 * model.sample(3000, random_state=5), n_samples=2000, n_steps=100)
    assert kept.beta_choice_.beta is None
    assert kept.beta_choice_.reconstruction_level > 0
    assert np.array_equal(kept.sample(5), model.sample(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"beta": 0}, "positive"),
        ({"distortion_level": -1}, "positive"),
        ({"distortion_level": 7}, "above 0 and below"),
        ({"noise": Gaussian(1)}, "doesn't suit a model of binary columns"),
        ({"data": np.zeros((9, 3))}, "wrong number of columns"),
    ],
)
def test_bad_requests(noisy_table, options, message):
    with pytest.raises(InputError, match=message):
        denoise_model(noisy_table[0], **options)


@pytest.mark.parametrize("rows", [4, 300])
def test_frechet_distance_matches_its_formula(rows):
    generator = np.random.default_rng(0)
    first = generator.normal(size=(rows, 6))
    second = 1 + generator.normal(size=(200, 6)) @ generator.normal(size=(6, 6))
    a = np.cov(first.T)
    b = np.cov(second.T)
    cross = np.sqrt(np.linalg.eigvalsh(sqrtm(b) @ a @ sqrtm(b)).clip(0)).sum()
    wanted = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2) + np.trace(a + b) - 2 * cross
    assert frechet_distance(first, second) == pytest.approx(wanted, rel=1e-6)


def test_the_two_sample_test_sees_what_frechet_distance_cannot():
    real = clustered_points(600)
    other = clustered_points(600, seed=1)
    gaussian = np.random.default_rng(0).multivariate_normal(real.mean(axis=0), np.cov(real.T), 600)
    assert frechet_distance(gaussian, real) < 0.1
    assert two_sample_accuracy(gaussian, real) > 0.8
    assert two_sample_accuracy(other, real) == pytest.approx(0.5, abs=0.06)


def test_nearest_distance():
    assert nearest_distance([[0, 1], [10, 3], [10, 0]], [[0, 0], [10, 0]]) == 1
