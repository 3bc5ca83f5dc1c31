"""The mixture and table priors, and what is estimated with no clean copy."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale

from conftest import clustered_bits, clustered_points
from debolt import Denoiser, Flip, Gaussian, InputError, Mixture, ProbabilityTable
from debolt.io.noise.level import table_noise_level
from debolt.priors.gaussian.cholesky import inverse_root
from debolt.priors.mixture import completion
from debolt.priors.mixture.wiener import Filtered, WienerFilters
from oracles import bits, flip_likelihood, gaussian_posterior


@pytest.mark.parametrize("kind", [Mixture, ProbabilityTable])
def test_posteriors_of_bits_are_bayes_rule(kind):
    model = kind(random_state=0).fit(Flip(0.1).corrupt(clustered_bits(500, 5)[0], 0))
    shares = np.exp(model.score_samples(bits(5)))
    up = np.array([0.1, 0.2, 0, 0.05, 0.3])
    down = 0.15
    rows = np.array([[1, 0, 1, 1, 0], [np.nan, 1, 0, np.nan, 1]])
    joint = np.array([shares * flip_likelihood(row, bits(5), up, down) for row in rows])
    mean = joint @ bits(5) / joint.sum(axis=1, keepdims=True)
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(model.score_samples(rows, Flip(up, down)), np.log(joint.sum(axis=1)))
    np.testing.assert_allclose(model.posterior(rows, Flip(up, down))[0], mean)
    np.testing.assert_allclose(model.sample_posterior(rows, 4000, Flip(up, down)).mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(model.sample(4000).mean(axis=0), shares @ bits(5), atol=0.03)


@pytest.mark.parametrize("errors", ["shared", "cell", "matrix"])
def test_extreme_deconvolution_finds_the_clean_mixture(errors):
    generator = np.random.default_rng(1)
    clean = clustered_points(9000)
    roots = generator.normal(0, 0.4, (9000, 2, 2))
    sigma = {"shared": 0.6, "cell": generator.uniform(0.2, 0.9, clean.shape), "matrix": roots @ roots.mT}[errors]
    model = Mixture(random_state=0).fit(Gaussian(sigma).corrupt(clean, 2), errors=sigma)
    true_score = np.mean(
        logsumexp(norm.logpdf(clean[:, None], [[0, 0], [5, 1], [1, 6]], 0.3).sum(axis=2), axis=1, b=1 / 3)
    )
    assert len(model.weights_) == 3
    np.testing.assert_allclose(model.means_[model.means_.sum(axis=1).argsort()], [[0, 0], [5, 1], [1, 6]], atol=0.05)
    np.testing.assert_allclose(model.covariances_, [0.09 * np.eye(2)] * 3, atol=0.03)
    assert model.score(clean, noise=None) == pytest.approx(true_score, abs=0.03)


def test_covariances_stay_symmetric_under_error_bars_of_unlike_sizes():
    generator = np.random.default_rng(0)
    clean = generator.standard_t(2, (600, 4)) @ generator.normal(size=(4, 4)) * [1, 10, 100, 1e4]
    errors = generator.lognormal(-1, 1.5, clean.shape)
    noisy = Gaussian(errors).corrupt(clean, 1)
    model = Mixture(8, random_state=0).fit(noisy, errors=errors)
    np.testing.assert_allclose(model.covariances_, model.covariances_.mT, rtol=1e-12)
    assert np.mean(((model.denoise(noisy, errors=errors) - clean) / errors) ** 2) < 1.1


def test_the_fast_path_for_wide_rows_agrees_with_the_textbook():
    generator = np.random.default_rng(0)
    clean = generator.exponential(size=(3000, 3)) @ generator.normal(size=(3, 24))
    noisy = Gaussian(0.5).corrupt(clean, 1)
    model = Mixture(4, Gaussian(0.5), random_state=0).fit(noisy)
    wanted = [
        gaussian_posterior(model.weights_, model.means_, model.covariances_, row, 0.25 * np.eye(24))
        for row in noisy[:20]
    ]
    reals = model.prior_.families["continuous"]
    assert WienerFilters(reals.means, reals.covariances, 0.25 / reals.units**2).dtype == np.float32
    logs, means, variances = zip(*wanted, strict=True)
    np.testing.assert_allclose(model.score_samples(noisy[:20]), logs, atol=5e-3)
    np.testing.assert_allclose(model.posterior(noisy[:20]), [means, np.sqrt(variances)], atol=5e-3)


@pytest.mark.parametrize("n_rows", [50, 20_000])
def test_the_sums_of_few_rows_and_of_many_are_the_weighted_moments(n_rows):
    generator = np.random.default_rng(0)
    means = generator.normal(size=(4, 3))
    rows = generator.normal(size=(n_rows, 3))
    weights = generator.dirichlet(np.ones(4), n_rows).T
    filters = WienerFilters(means, np.tile(np.eye(3), (4, 1, 1)), np.full(3, 0.5))
    counts, residual_sums, product_sums, noise_sums = Filtered(filters, rows).statistics(weights)
    residuals = rows - means[:, None]
    np.testing.assert_allclose(counts, weights.sum(axis=1))
    np.testing.assert_allclose(residual_sums, np.einsum("kr,kri->ki", weights, residuals))
    np.testing.assert_allclose(product_sums, np.einsum("kr,kri,krj->kij", weights, residuals, residuals))
    np.testing.assert_allclose(noise_sums, np.outer(counts, np.full(3, 0.5)))


def test_read_only_arrays_compile_no_second_kernel():
    arrays = [np.zeros((1, 2)), np.eye(2)[None], np.ones((3, 2)), np.zeros(2), np.tri(3, 2, dtype=bool)]
    completion.Completed(*arrays).moments(np.ones((1, 3)), with_variance=True)
    for array in arrays:
        array.flags.writeable = False
    completion.Completed(*arrays).moments(np.ones((1, 3)), with_variance=True)
    assert len(completion._distances._compiled.signatures) == 1
    assert len(completion._moments._compiled.signatures) == 1


def test_a_table_of_many_bits_lists_the_strings_seen():
    clean, prototypes = clustered_bits(4000, 24)
    model = ProbabilityTable(Flip(0.02)).fit(Flip(0.02).corrupt(clean, 0))
    np.testing.assert_allclose(np.exp(model.score_samples(prototypes, noise=None)), [0.6, 0.3, 0.1], atol=0.03)
    assert np.isfinite(model.score(np.ones((1, 24)), noise=None))


@pytest.mark.parametrize("noise", [Flip(0.15, 0.08), Gaussian(1.0)])
@pytest.mark.parametrize("right_model", [True, False])
def test_remaining_error_is_unbiased_even_for_a_wrong_model(noise, right_model):
    def draw(seed):
        return clustered_bits(8000, 8, seed=seed)[0] if isinstance(noise, Flip) else clustered_points(8000) + seed

    clean = draw(0)
    model = Mixture(3, noise, random_state=0).fit(noise.corrupt(draw(0 if right_model else 1), 5))
    noisy = noise.corrupt(clean, 6)
    denoiser = Denoiser.around(model)
    true = np.mean((denoiser.denoise(noisy) - clean.astype(float)) ** 2) ** (1 if isinstance(noise, Flip) else 0.5)
    estimate = denoiser.remaining_error_
    assert estimate.low < true < estimate.high < estimate.low + 0.2 * estimate.before


def test_a_model_that_memorised_its_rows_is_not_flattered():
    clean = np.random.default_rng(0).random((300, 12)) < 0.3
    noisy = Flip(0.1).corrupt(clean, 1)
    model = Denoiser(Flip(0.1), "table", random_state=0).fit(noisy)
    assert model.remaining_error_.low < (model.denoise(noisy) != clean).mean() < model.remaining_error_.high


def test_the_noise_level_of_a_table():
    generator = np.random.default_rng(0)
    signal = generator.normal(size=(2000, 3)) @ generator.normal(size=(3, 12))
    noise = generator.normal(0, 0.4, (2000, 12))
    assert table_noise_level(signal + noise).sigma == pytest.approx(0.4, rel=0.03)
    wine = scale(load_wine().data)
    own_variation = signal + noise * generator.uniform(0.7, 1.4, 12)
    for rows in (
        noise,
        noise * np.arange(1, 13),
        noise[:, :2],
        own_variation,
        Gaussian(0.1).corrupt(wine, 0),
        wine[::4],
    ):
        with pytest.raises(InputError, match="can't tell noise from signal"):
            table_noise_level(rows)


@pytest.mark.parametrize(("size", "count"), [(10, 1), (10, 200), (60, 4)])
def test_inverse_roots_whiten_columns_of_any_scale(size, count):
    rows = np.random.default_rng(0).normal(size=(count, size, 2 * size))
    is_tiny = np.arange(size) % 4 == 1
    is_weak = (is_tiny[:, None] | is_tiny) & ~np.eye(size, dtype=bool)
    scales = np.where(is_tiny, 1e-16, 1)
    covariances = rows @ rows.mT * np.where(is_weak, 1e-9, 1) * np.outer(scales, scales)
    roots, _ = inverse_root(covariances.copy())
    assert np.abs(roots @ covariances @ roots.mT - np.eye(size)).max() < 1e-12


def test_columns_that_are_constant_but_for_a_few_rows_keep_a_variance():
    pixels, digits = load_digits(return_X_y=True)
    noisy = Flip(0.2).corrupt(digits[:, None], 0)[:, 0]
    table = pd.DataFrame(scale(pixels)).add_prefix("x").assign(label=noisy)
    denoiser = Denoiser({"label": Flip(0.2)}, random_state=0)
    assert np.mean(denoiser.fit_denoise(table)["label"] != digits) < 0.04
    assert np.diagonal(denoiser.model_.covariances_, axis1=1, axis2=2).min() > 1e-20


@pytest.mark.parametrize(("faint", "exact_scale"), [(0, 1), (1e-12, 1), (0, 0)])
def test_error_bars_beside_exact_columns_give_the_clean_covariance(faint, exact_scale):
    generator = np.random.default_rng(0)
    covariance = np.diag([0.1, 0.1, 0.1, 1, 1]) + 0.05
    clean = generator.multivariate_normal(np.zeros(5), covariance, 300)
    scales = np.array([1, 1, 1, exact_scale, exact_scale])
    clean = clean * scales + 0.1
    covariance = covariance * np.outer(scales, scales)
    errors = np.where(np.arange(5) < 3, generator.uniform(0.7, 1, clean.shape), faint)
    for seed in range(1, 9):
        noisy = Gaussian(errors).corrupt(clean, seed)
        model = Mixture(1, random_state=0).fit(noisy, errors=errors)
        np.testing.assert_allclose(model.covariances_[0], covariance, atol=0.3)
