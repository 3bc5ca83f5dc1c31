"""`denoise_model` of models that aren't debolt's, with any student, and allowing for the teacher's own error."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.datasets import make_moons
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM

from debolt import Flip, Gaussian, InputError, Mixture, ProbabilityTable, denoise_model, load
from debolt.core.kinds import ColumnKinds
from debolt.core.prior import Prior
from debolt.io.options import ReadOptions
from debolt.priors.estimator import PriorEstimator
from debolt.tasks.model_denoising.teacher import Teacher, machine_of
from debolt.tasks.model_denoising.widening import NoiseShares


def noisy_normal(count):
    """Draw rows whose clean variance is 4, under a noise of variance 1."""
    return np.random.default_rng(0).normal(0, np.sqrt(5), (count, 2))


def samples_of(source):
    return Teacher.of_foreign(source, ReadOptions(), 1200, 0).samples


@pytest.fixture(scope="module")
def moons():
    clean = make_moons(2000, noise=0.03, random_state=0)[0]
    return Gaussian(0.15).corrupt(clean[:1200], 1), clean[1200:]


@pytest.mark.parametrize("strength", ["noise", "data"])
def test_a_mixture_that_is_in_places_narrower_than_its_noise_gains(moons, strength):
    noisy, clean = moons
    teacher = GaussianMixture(8, random_state=0).fit(noisy)
    assert np.linalg.eigvalsh(teacher.covariances_).min() < 0.15**2
    how = {"noise": {"noise": Gaussian(0.15)}, "data": {"data": clean[:300]}}[strength]
    denoised = denoise_model(teacher, **how, student=Mixture(10), n_samples=4000, random_state=0)
    assert denoised.score(clean[300:]) > teacher.score(clean[300:]) + 0.2


def test_more_samples_do_not_collapse_a_model():
    generator = np.random.default_rng(0)
    clean = generator.normal(size=(1300, 2)) @ generator.normal(size=(2, 12)) + generator.normal(0, 0.2, (1300, 12))
    teacher = GaussianMixture().fit(Gaussian(1.0).corrupt(clean[:300], 1))
    denoised = denoise_model(teacher, Gaussian(1.0), student="gaussian", n_samples=9000, random_state=0)
    assert denoised.score(clean[300:]) > teacher.score(clean[300:]) + 5
    assert 0.1 < denoised.check_.teacher_error < 0.3


def test_a_table_keeps_its_room_for_new_strings():
    teacher = ProbabilityTable(random_state=0).fit(Flip(0.05).corrupt([[0] * 8, [1] * 8] * 100, 0))
    denoised = denoise_model(teacher, Flip(0.05), n_samples=5000)
    new = [[0, 1] * 4]
    assert denoised.score(new) == pytest.approx(teacher.score(new), abs=0.2)


def test_a_clean_share_is_the_mean_of_a_truncated_normal():
    shares = NoiseShares(np.array([[0.2, 1.0, 1.3]]), np.ones(1))
    for share, found in zip(shares.shares[0], shares.clean_shares(0.1)[0], strict=True):
        posterior = stats.norm(1 - share, 0.1 * share)
        moment, _ = integrate.quad(lambda clean, posterior=posterior: clean * posterior.pdf(clean), 0, 2, points=[0.8])
        assert found == pytest.approx(moment / posterior.sf(0), rel=1e-4)


def test_a_noise_that_the_model_cannot_have_gives_a_warning():
    with pytest.warns(UserWarning, match="may be worse") as caught:
        denoised = denoise_model(noisy_normal(1500), Gaussian(6.0), student="gaussian", random_state=0)
    assert len(caught) == len(denoised.check_.warnings)
    assert any("narrower" in warning for warning in denoised.check_.warnings)


def test_a_student_that_is_too_simple_gives_a_warning(moons):
    with pytest.warns(UserWarning, match="may be worse"):
        denoised = denoise_model(moons[0], Gaussian(0.15), student="independent", random_state=0)
    assert denoised.check_.measures["log-likelihood"].fell


@dataclass(frozen=True)
class Normals(Prior):
    """Independent normal columns, with no likelihood."""

    kinds: ColumnKinds
    variances: np.ndarray

    def sample(self, count, stream):
        return stream.generator().normal(0, np.sqrt(self.variances), (count, len(self.kinds)))

    def sample_posterior(self, tilt, stream, count):
        noise = tilt.continuous.cell_variance
        gain = self.variances / (self.variances + noise)
        return stream.generator().normal(gain * tilt.continuous.observed, np.sqrt(gain * noise), (count, *gain.shape))


class SlowStudent(PriorEstimator):
    prior_type = Normals
    fits = 0

    def learn(self, data, stream):
        SlowStudent.fits += 1
        tilt = data.tilt().continuous
        return Normals(data.kinds, tilt.observed.var(axis=0) - tilt.cell_variance.mean(axis=0))


@pytest.mark.parametrize(
    "how",
    [
        {"noise": Gaussian(2.0)},
        {"distortion_level": 16.0},
        {"data": np.random.default_rng(1).normal(0, 2, (400, 2, 2))},
    ],
)
def test_any_student_is_fitted_once_and_keeps_the_shape_of_rows(how, monkeypatch):
    monkeypatch.setattr(SlowStudent, "fits", 0)
    images = np.random.default_rng(0).normal(0, np.sqrt(8), (800, 2, 2)).round().astype(np.int8)
    drawn = denoise_model(images, **how, student=SlowStudent(), random_state=0).sample(2000)
    assert SlowStudent.fits == 1
    assert drawn.shape == (2000, 2, 2)
    assert drawn.var() == pytest.approx(4, rel=0.2)


def test_rows_too_wide_for_a_covariance_are_denoised():
    images = np.random.default_rng(0).normal(0, 3, (40, 100, 100))
    denoised = denoise_model(images, Gaussian(1.0), student=SlowStudent(), random_state=0)
    assert denoised.sample(20).var() == pytest.approx(8, rel=0.1)


def test_a_seeded_function_gives_distinct_samples():
    assert len(np.unique(samples_of(noisy_normal), axis=0)) == 1200


def test_pytorch_modules_and_distributions_are_sampled():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)

    class Generator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.tensor(3.0))

        def sample(self, n):
            return (self.scale * torch.randn(n, 2)).bfloat16()

    tensor = 3 * torch.randn(1500, 2, requires_grad=True)
    for source in (Generator(), torch.distributions.Normal(torch.zeros(2), 3.0), tensor):
        np.testing.assert_allclose(samples_of(source).std(axis=0), [3, 3], rtol=0.1)


def test_a_bernoulli_rbm_keeps_its_distribution():
    rbm = BernoulliRBM(3, n_iter=2, random_state=0).fit(np.eye(4).repeat(20, axis=0))
    strings = np.arange(16)[:, None] >> np.arange(4) & 1
    inputs = strings @ rbm.components_.T + rbm.intercept_hidden_
    weights = np.exp(strings @ rbm.intercept_visible_) * np.prod(1 + np.exp(inputs), axis=1)
    np.testing.assert_allclose(np.exp(machine_of(rbm).score_samples(strings)), weights / weights.sum(), rtol=1e-4)


def test_a_small_rbm_is_fine_tuned():
    clean = np.random.default_rng(0).integers(0, 2, (600, 1)).repeat(6, axis=1)
    rbm = BernoulliRBM(2, n_iter=30, random_state=0).fit(Flip(0.1).corrupt(clean, 1))
    denoised = denoise_model(rbm, Flip(0.1), n_samples=2000)
    assert denoised.hidden_sizes_ == (2,)
    assert denoised.score(clean) > machine_of(rbm).score(clean) + 0.3


def test_a_table_of_samples_keeps_its_columns(debolt):
    generator = np.random.default_rng(0)
    is_dog = generator.random(400) < 0.5
    weight = 6 * is_dog + generator.normal(0, np.sqrt(2), 400)
    pd.DataFrame({"pet": np.where(is_dog, "dog", "cat"), "weight": weight}).to_csv("samples.csv", index=False)
    printed = debolt("denoise-model", "samples.csv", "-o", "m", "--noise", "weight=gaussian:1").stdout
    assert "before" in printed and "log-likelihood" in printed
    np.testing.assert_allclose(load("m").sample(2000).groupby("pet")["weight"].var(), 1, rtol=0.3)


def test_the_command_takes_a_prior(debolt):
    np.save("samples.npy", noisy_normal(1500))
    debolt("denoise-model", "samples.npy", "-o", "m", "--noise", "gaussian:1", "--prior", "factor")
    debolt("denoise-model", "m", "-o", "m2", "--noise", "gaussian:1", "--prior", "independent", "--samples", 2000)
    assert load("m").name == "factor"
    np.testing.assert_allclose(load("m2").covariances_[0], 3 * np.eye(2), rtol=0.15)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (3, {}, "not int"),
        (noisy_normal(5), {}, "at least 20 samples"),
        (np.where(np.eye(30), np.nan, 1.5), {}, "no missing values"),
        (lambda n: noisy_normal(7), {}, r"asked for 1,000 samples, and gave an array of shape \(7, 2\)"),
        (noisy_normal(30), {"student": "oracle"}, "prior must be"),
        (noisy_normal(30), {"n_steps": 5}, "name that as `student`"),
    ],
)
def test_bad_models(model, options, message):
    with pytest.raises(InputError, match=message):
        denoise_model(model, Gaussian(1.0), **options)
