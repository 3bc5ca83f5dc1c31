"""Rows with missing values, whose E-step completes them or, if they are wide, is sketched."""

import numpy as np
import pytest

from debolt import BoltzmannMachine, Gaussian, Mixture
from debolt.core.factors import ContinuousTilt
from debolt.priors.gaussian import sketch
from debolt.priors.gaussian.solvers import EachRow
from debolt.priors.mixture import gaussian_posteriors
from debolt.priors.mixture.gaussians import Gaussians

COVARIANCE = 0.9 ** np.abs(np.subtract.outer(*[np.arange(200)] * 2))


def holed(count, seed=0):
    generator = np.random.default_rng(seed)
    rows = generator.multivariate_normal(np.zeros(200), COVARIANCE, count)
    return rows, generator.random(rows.shape) > generator.uniform(0.3, 0.6, (count, 1))


@pytest.mark.parametrize("iterations", [1, 50])
def test_the_sketch_agrees_with_an_inverse_for_each_row(monkeypatch, iterations):
    monkeypatch.setattr(sketch, "_MAX_ITERATIONS", iterations)
    (rows, seen) = holed(200)
    noise = np.full(200, 0.05)
    weights = np.linspace(0.5, 2, 200)
    rough = sketch.Sketch(COVARIANCE[None], noise, seen)
    exact = EachRow(COVARIANCE, noise, seen)
    total = COVARIANCE + np.diag(noise)
    assert np.std(rough.filled(rows) - exact.solve(rows * seen) @ total) < 0.04
    found, wanted = (total @ matrix @ total for matrix in (rough.total(weights[None])[0], exact.total(weights)))
    assert np.abs(found - wanted).max() < 0.04 * weights.sum()
    assert rough.log_determinant()[0] == pytest.approx(exact.log_determinant().mean(), rel=0.01)


@pytest.mark.parametrize("model", [Mixture(1), BoltzmannMachine((8,), n_steps=30)])
def test_blanks_are_filled_nearly_as_by_the_true_covariance(model):
    rows, seen = holed(2500)
    noisy = np.where(seen, Gaussian(0.1).corrupt(rows, 1), np.nan)
    filled = model.set_params(noise=Gaussian(0.1), random_state=0).fit(noisy[100:]).denoise(noisy[:100])
    best = EachRow(COVARIANCE, np.full(200, 0.01), seen[:100]).solve(np.nan_to_num(noisy[:100])) @ COVARIANCE
    assert np.std(filled - rows[:100]) < 1.2 * np.std(best - rows[:100])


@pytest.mark.parametrize("noise", [np.zeros(24), np.linspace(0, 0.5, 24)])
def test_completed_rows_agree_with_an_inverse_for_each_row(noise):
    generator = np.random.default_rng(0)
    means = generator.normal(size=(3, 24))
    covariances = COVARIANCE[:24, :24] * np.array([0.5, 1, 2])[:, None, None]
    rows = generator.normal(size=(40, 24))
    seen = generator.random(rows.shape) >= np.linspace(0, 1, 40)[:, None]
    weights = generator.dirichlet([5, 5, 5], 40).T
    family = Gaussians(np.zeros(24), np.ones(24), means, covariances)
    common = gaussian_posteriors.GaussianPosteriors(family, ContinuousTilt(rows * seen, noise, seen))
    by_row = gaussian_posteriors.GaussianPosteriors(family, ContinuousTilt(rows * seen, noise * np.ones((40, 1)), seen))
    np.testing.assert_allclose(common.log_likelihoods, by_row.log_likelihoods, atol=1e-8)
    for name in ("mean", "variance"):
        found, wanted = (getattr(posteriors.moments(weights, True), name) for posteriors in (common, by_row))
        np.testing.assert_allclose(found, wanted, atol=1e-8)
    if not noise.any():
        for found, wanted in zip(common.statistics(weights), by_row.statistics(weights), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-8)
