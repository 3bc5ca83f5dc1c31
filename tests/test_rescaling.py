"""Mixtures on their columns' own scales, against sums over a fine grid, and as `Denoiser` chooses them."""

import numpy as np
import pytest
from scipy import stats

from debolt import Denoiser, Gaussian, Laplace, Mixture, load
from debolt.channels import observe
from debolt.channels.by_column import ByColumn
from debolt.core.kinds import ColumnKinds, Kind
from debolt.priors.codes.recoded import recoded, scales_of
from debolt.priors.codes.rescaling import Rescaling
from debolt.priors.learning.screening import outlier_bounds_of
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.gaussians import Gaussians
from debolt.priors.scales import Scales
from debolt.priors.tails import HeavyTailed
from debolt.runtime.randomness import Stream

KINDS = ColumnKinds.all_continuous(2)
SCALES = Scales(np.zeros(2), np.full(2, 1e-3))
WEIGHTS = np.array([0.6, 0.4])
MEANS = np.array([[8.0, 8.5], [10, 10]])
COVARIANCES = np.array([[[0.8, 0.5], [0.5, 0.7]], [[0.4, 0.2], [0.2, 0.5]]])
PRIOR = recoded(
    FiniteMixture(WEIGHTS, {Kind.CONTINUOUS: Gaussians(np.zeros(2), np.ones(2), MEANS, COVARIANCES)}, KINDS),
    Rescaling(SCALES, np.full(2, 9.0), np.full(2, 2.0), KINDS),
)


def summed_over_a_grid(likelihood, second):
    """The first cell's evidence, mean and standard deviation, given the second's exact value."""
    scaled = np.column_stack([np.linspace(0, 16, 40_001), np.full(40_001, np.log1p(1000 * second))])
    values = 1e-3 * np.expm1(scaled[:, 0])
    densities = [stats.multivariate_normal(*part).pdf(scaled) for part in zip(MEANS, COVARIANCES, strict=True)]
    masses = WEIGHTS @ densities * likelihood(values) * 16 / 40_000 / (second + 1e-3)
    mean = np.average(values, weights=masses)
    return np.log(masses.sum()), mean, np.sqrt(np.average((values - mean) ** 2, weights=masses))


@pytest.mark.parametrize(
    ("first", "noise", "distribution", "tolerance"),
    [
        (np.nan, Gaussian([1, 0]), None, 1e-3),
        (-3.0, Gaussian([2, 0]), stats.norm(0, 2), 0.01),
        (6.0, Gaussian([2, 0]), stats.norm(0, 2), 0.01),
        (40.0, Gaussian([0.05, 0]), stats.norm(0, 0.05), 0.01),
        (12.0, ByColumn({(0,): Laplace(1)}), stats.laplace(0, 1), 0.06),
    ],
)
def test_a_cell_has_the_posterior_of_its_true_likelihood(first, noise, distribution, tolerance):
    likelihood = np.ones_like if distribution is None else lambda values: distribution.pdf(first - values)
    log_evidence, mean, std = summed_over_a_grid(likelihood, 9.0)
    tilt = observe(np.array([[first, 9.0]]), noise, KINDS).tilt()
    moments = PRIOR.posterior(tilt, Stream(0), with_variance=True)
    assert moments.mean[0, 1] == 9
    assert moments.mean[0, 0] == pytest.approx(mean, abs=tolerance * std)
    assert np.sqrt(moments.variance[0, 0]) == pytest.approx(std, rel=tolerance)
    assert PRIOR.log_tilted_partition(tilt, Stream(0)).value[0] == pytest.approx(log_evidence, abs=tolerance)
    draws = PRIOR.sample_posterior(tilt, Stream(0), 4000)[:, 0]
    assert (draws[:, 1] == 9).all()
    assert draws[:, 0].mean() == pytest.approx(mean, abs=0.1 * std)
    assert draws[:, 0].std() == pytest.approx(std, rel=0.15)


def test_small_correlated_errors_keep_their_correlation():
    covariance = 0.01 * np.array([[[1, 0.9], [0.9, 1]]])
    tilt = observe(np.array([[20.0, 30]]), Gaussian(covariance), KINDS).tilt()
    draws = PRIOR.sample_posterior(tilt, Stream(0), 4000)[:, 0]
    np.testing.assert_allclose(np.cov(draws.T), covariance[0], rtol=0.1)
    np.testing.assert_allclose(PRIOR.posterior(tilt, Stream(0), True).variance, 0.01, rtol=0.02)


def lognormal_rows(n_rows, spread):
    generator = np.random.default_rng(0)
    return 10 * np.exp(spread * generator.normal(size=(n_rows, 1)) + 0.2 * generator.normal(size=(n_rows, 3)))


def test_skewed_columns_are_imputed_and_sampled_in_proportion(tmp_path):
    rows = lognormal_rows(300, 2.5)
    is_missing = np.arange(300)[:, None] % 9 == np.arange(3)
    holed = np.where(is_missing, np.nan, rows)
    denoiser = Denoiser(random_state=0).fit(holed)
    model = denoiser.model_
    tilt = observe(holed, None, model.prior_.kinds).tilt()
    assert np.abs(np.log(model.prior_.posterior(tilt, Stream(0)).mean / rows)).max() < 1
    samples = model.sample(2000)
    assert np.std(np.log(samples[:, 0] / samples[:, 1])) == pytest.approx(0.28, abs=0.06)
    assert (model.outlier_bounds_.high > rows.max(axis=0)).all()
    denoiser.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(load(tmp_path / "model.safetensors").denoise(holed), model.denoise(holed))
    assert scales_of(Mixture(1).fit(holed).prior_) is None


def test_wild_cells_in_a_logarithmic_column_move_no_other():
    rows = lognormal_rows(400, 1.5)
    rows[:3, 0] = [1e13, 0, -1]
    model = Denoiser(random_state=0).fit(rows).model_
    new_rows = np.array([[wild, np.nan, 10] for wild in (-5, 0, 1e30)] + [[np.nan] * 3])
    tilt = observe(new_rows, None, model.prior_.kinds).tilt()
    means = HeavyTailed(model.prior_, model.outlier_bounds_).posterior(tilt, Stream(0)).mean
    np.testing.assert_allclose(means[:3, 1], 10, rtol=0.2)
    np.testing.assert_allclose(means[3], 10 * np.exp((1.5**2 + 0.2**2) / 2), rtol=0.35)


def test_rare_zeros_in_a_long_logarithmic_column_make_no_component():
    rows = lognormal_rows(6000, 0.5)
    rows[::1000, 0] = 0
    data = observe(rows, None, ColumnKinds.all_continuous(3))
    code = Rescaling.learnt(data)
    assert not data.recoded(code).tilt().continuous.seen[::1000, 0].any()
    assert 0 < outlier_bounds_of(data, code.scales).low[0] < rows[rows > 0].min()


def test_lognormal_rows_with_error_bars_are_denoised_honestly_in_any_batch():
    rows = lognormal_rows(400, 1)
    errors = np.random.default_rng(1).uniform(1, 6, rows.shape)
    noisy = Gaussian(errors).corrupt(rows, 2)
    denoiser = Denoiser(Gaussian(errors), random_state=0).fit(noisy)
    assert scales_of(denoiser.model_.prior_).is_scaled.all()
    mean, std = denoiser.posterior(noisy)
    error = np.sqrt(np.mean((mean - rows) ** 2))
    assert error < 0.7 * np.std(noisy - rows)
    assert denoiser.remaining_error_.low < error < denoiser.remaining_error_.high
    assert 0.92 < np.mean(np.abs(mean - rows) < 1.96 * std) < 0.97
    together = denoiser.model_.denoise(noisy, errors=errors)
    for row in range(5):
        alone = denoiser.model_.denoise(noisy[[row]], errors=errors[[row]])
        np.testing.assert_allclose(alone[0], together[row], rtol=1e-8)
