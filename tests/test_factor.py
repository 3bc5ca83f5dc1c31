"""The factor model, against a dense Gaussian, and as the choice for wide tables."""

import numpy as np
import pytest
from scipy import stats

from debolt import Denoiser, Gaussian, load
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Tilt
from debolt.priors.factor.estimator import FactorModel, FactorPrior
from debolt.priors.factor.family import FactorGaussian
from debolt.runtime.randomness import Stream


def wide_rows(n_rows, rank):
    generator = np.random.default_rng(0)
    common = generator.normal(size=(n_rows, rank)) @ generator.normal(size=(rank, 300))
    return common + generator.normal(size=(n_rows, 300)), generator.random((n_rows, 300)) < 0.1


@pytest.mark.parametrize("rank", [0, 2])
def test_a_row_has_the_posterior_of_the_dense_gaussian(rank):
    generator = np.random.default_rng(0)
    family = FactorGaussian(np.arange(5.0), generator.normal(size=(rank, 5)), generator.uniform(0.2, 2, 5))
    prior = FactorPrior(np.ones(1), {Kind.CONTINUOUS: family}, ColumnKinds.all_continuous(5))
    row = np.array([1, np.nan, 0, 5, 2])
    noise = np.array([0.5, 0, 0, 2, 0.1])
    tilt = Tilt.of(ContinuousTilt.of(row[None], noise[None]), np.zeros(1))

    seen = ~np.isnan(row)
    covariance = family.loadings.T @ family.loadings + np.diag(family.unique_variances)
    of_seen = (covariance + np.diag(noise))[seen][:, seen]
    gain = np.linalg.solve(of_seen, covariance[seen]).T
    expected_covariance = covariance - gain @ covariance[seen]
    moments = prior.posterior(tilt, Stream(0), with_variance=True)
    np.testing.assert_allclose(moments.mean[0], family.centre + gain @ (row - family.centre)[seen], atol=1e-10)
    np.testing.assert_allclose(moments.variance[0], expected_covariance.diagonal(), atol=1e-10)
    expected_score = stats.multivariate_normal(family.centre[seen], of_seen).logpdf(row[seen])
    assert prior.log_tilted_partition(tilt, Stream(0)).value[0] == pytest.approx(expected_score)
    draws = prior.sample_posterior(tilt, Stream(0), 20_000)[:, 0]
    np.testing.assert_allclose(np.cov(draws.T), expected_covariance, atol=0.06)


@pytest.mark.parametrize(("rank", "name"), [(0, "independent"), (3, "factor")])
def test_few_wide_rows_are_imputed_honestly_by_a_small_model(tmp_path, rank, name):
    rows, is_missing = wide_rows(40, rank)
    holed = np.where(is_missing, np.nan, rows)
    denoiser = Denoiser(random_state=0).fit(holed)
    assert denoiser.prior_name_ == name
    assert denoiser.model_.prior_.n_factors == rank
    mean, std = denoiser.posterior(holed)
    assert np.std((mean - rows)[is_missing]) < 1.12  # With the true factors it would be 1.
    assert 0.93 < np.mean((np.abs(mean - rows) < 1.96 * std)[is_missing]) < 0.975
    denoiser.save(tmp_path / "model.safetensors")
    np.testing.assert_allclose(load(tmp_path / "model.safetensors").denoise(holed), mean)


def test_error_bars_are_taken_off_the_unique_variances():
    rows, _ = wide_rows(150, 3)
    noise = Gaussian(np.random.default_rng(1).uniform(0.2, 2, rows.shape))
    family = FactorModel(noise=noise, random_state=0).fit(noise.corrupt(rows, 2)).prior_.families[Kind.CONTINUOUS]
    assert len(family.loadings) == 3
    assert np.median(family.unique_variances) == pytest.approx(1.04, abs=0.08)


def test_no_factor_is_one_row():
    rows, is_missing = wide_rows(40, 0)
    rows[0] *= 1.8
    assert FactorModel(random_state=0).fit(np.where(is_missing, np.nan, rows)).prior_.n_factors == 0
