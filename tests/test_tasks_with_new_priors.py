"""Curves and `denoise_model` take an estimator that has no more than the contract asks for."""

from dataclasses import dataclass

import numpy as np
import pytest

from debolt import Gaussian, InputError, Mixture, denoise_model, rate_distortion
from debolt.core.kinds import ColumnKinds
from debolt.core.prior import Prior
from debolt.priors.estimator import ESTIMATORS, PriorEstimator
from debolt.priors.mixture.base import FiniteMixture


@dataclass(frozen=True)
class PlainPrior(Prior):
    """A mixture that offers only draws, moments and a likelihood."""

    kinds: ColumnKinds
    mixture: FiniteMixture

    def sample(self, count, stream):
        return self.mixture.sample(count, stream)

    def sample_posterior(self, tilt, stream, count):
        return self.mixture.sample_posterior(tilt, stream, count)

    def posterior(self, tilt, stream, with_variance=False):
        return self.mixture.posterior(tilt, stream, with_variance)

    def log_tilted_partition(self, tilt, stream, effort=1.0):
        return self.mixture.log_tilted_partition(tilt, stream, effort)


class PlainEstimator(PriorEstimator):
    """Its constructor has no `visible`, and no `covariance`."""

    prior_type = PlainPrior
    visible = "auto"

    def __init__(self, noise=None, *, random_state=None, n_jobs=None, verbose=False):
        self.noise = noise
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def learn(self, data, stream):
        return PlainPrior(data.kinds, Mixture(3).learn(data, stream))


CATEGORIES = np.random.default_rng(0).integers(0, 3, (400, 1)).repeat(4, axis=1)


def test_a_curve_of_categories_takes_any_registered_estimator(monkeypatch):
    monkeypatch.setattr(PlainEstimator, "name", "plain")
    monkeypatch.setitem(ESTIMATORS, "plain", PlainEstimator)
    curve = rate_distortion(CATEGORIES, betas=[4, 3], prior="plain", visible="categorical", random_state=0)
    assert [point.prior for point in curve.points] == ["plain", "plain"]
    assert curve.points[0].rate == pytest.approx(np.log2(3), abs=0.05)


def test_a_curve_says_why_a_table_cannot_take_categories():
    with pytest.raises(InputError, match="all 0 and 1"):
        rate_distortion(CATEGORIES, betas=[4], prior="table", visible="categorical")


def test_clean_rows_give_each_column_s_noise_if_the_prior_cannot_be_rotated():
    clean = np.random.default_rng(0).normal(size=(2000, 2))
    noisy = PlainEstimator(random_state=0).fit(Gaussian([1.0, 2.0]).corrupt(clean, 1))
    denoised = denoise_model(noisy, data=clean, n_samples=3000)
    np.testing.assert_allclose(denoised.beta_choice_.noise.sigma, [1, 2], rtol=0.15)
    assert denoised.score(clean) > noisy.score(clean) + 0.3
