"""The neural prior, against distributions whose posteriors and likelihoods are known."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from conftest import TORCH_DEVICE
from debolt import Denoiser, Flip, Gaussian, InputError, Laplace, NeuralPrior, SquaredError, load, rate_distortion
from debolt.channels import Exact
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.neural.crops import Crops
from debolt.runtime.randomness import Stream

torch = pytest.importorskip("torch")

CENTRES = np.array([[-2.0, -2], [2, 2], [2, -2]])
SPREAD = 0.3
SWITCH = 0.1


def fitted(noise, rows, **options):
    return NeuralPrior(noise, device=TORCH_DEVICE, random_state=0, n_jobs=1, **options).fit(rows)


def clusters(count, seed):
    generator = np.random.default_rng(seed)
    return CENTRES[generator.integers(3, size=count)] + generator.normal(0, SPREAD, (count, 2))


def chains(count, seed):
    switches = np.random.default_rng(seed).random((count, 8)) < np.append(0.5, np.full(7, SWITCH))
    return switches.cumsum(axis=1) % 2


def stripes(count, side, seed):
    """Images whose lines are each dark or light."""
    return np.random.default_rng(seed).choice([60.0, 180], (count, side, 1)).repeat(side, axis=2)


@pytest.fixture(scope="module")
def of_clusters():
    return fitted(Gaussian(0.8), Gaussian(0.8).corrupt(clusters(2000, 0), 1), n_steps=150, width=32)


@pytest.fixture(scope="module")
def of_chains():
    return fitted(Flip(0.1), Flip(0.1).corrupt(chains(4000, 0), 1), n_steps=150, width=32)


def test_a_gaussian_mixtures_posterior_and_likelihood_are_learnt_from_noisy_rows(of_clusters):
    noisy = Gaussian(0.8).corrupt(clusters(400, 2), 3)
    variance = SPREAD**2 + 0.8**2
    log_joint = norm.logpdf(noisy[:, None], CENTRES, np.sqrt(variance)).sum(axis=2) - np.log(3)
    centres = softmax(log_joint, axis=1) @ CENTRES
    exact_mean = centres + SPREAD**2 / variance * (noisy - centres)

    mean, std = of_clusters.posterior(noisy)
    assert np.sqrt(np.mean((mean - exact_mean) ** 2)) < 0.17
    assert np.mean(std**2) == pytest.approx(np.mean((mean - clusters(400, 2)) ** 2), rel=0.4)
    likelihood = of_clusters.likelihood(noisy)
    assert likelihood.is_bound and not likelihood.exact
    assert -0.15 < likelihood.mean - logsumexp(log_joint, axis=1).mean() < 3 * likelihood.standard_error


def test_samples_have_the_clean_clusters_and_not_the_noisy_ones(of_clusters):
    samples = of_clusters.sample(600)
    distances = np.linalg.norm(samples[:, None] - CENTRES, axis=2)
    assert np.median(distances.min(axis=1)) < 0.6  # It is 0.35 for clean rows, and 1.0 for noisy ones.
    np.testing.assert_allclose(np.bincount(distances.argmin(axis=1)) / 600, 1 / 3, atol=0.08)


def test_a_markov_chains_posterior_draws_and_likelihood_match_enumeration(of_chains):
    strings = np.arange(256)[:, None] >> np.arange(8) & 1
    log_prior = np.log(0.5) + np.where(np.diff(strings) != 0, np.log(SWITCH), np.log(1 - SWITCH)).sum(axis=1)
    noisy = Flip(0.1).corrupt(chains(300, 2), 3)
    log_joint = log_prior + np.where(noisy[:, None] == strings, np.log(0.9), np.log(0.1)).sum(axis=2)
    exact_mean = softmax(log_joint, axis=1) @ strings

    assert np.abs(of_chains.posterior(noisy)[0] - exact_mean).mean() < 0.025
    assert np.abs(of_chains.sample_posterior(noisy[:20], 200).mean(axis=0) - exact_mean[:20]).mean() < 0.04
    assert np.mean(np.diff(of_chains.sample(2000)) != 0) == pytest.approx(SWITCH, abs=0.025)
    likelihood = of_chains.likelihood(noisy)
    assert -0.15 < likelihood.mean - logsumexp(log_joint, axis=1).mean() < 0.02 + 3 * likelihood.standard_error
    assert 0.85 < np.exp(of_chains.score_samples(strings, noise=None)).sum() < 1.1


def test_draws_from_the_posterior_teach_what_weaker_tilts_cannot(monkeypatch):
    """No row has over two of its values, so only draws show a cell beside all the others."""
    is_seen = np.random.default_rng(0).random((4000, 8)).argsort(axis=1) < 2
    rows = np.where(is_seen, chains(4000, 1), np.nan)
    scores = []
    for undrawn_share in (0.3, 1):
        monkeypatch.setattr("debolt.priors.neural.recipe._UNDRAWN_SHARE", undrawn_share)
        scores.append(fitted(None, rows, n_steps=100, width=16).score(chains(1000, 2)))
    assert scores[0] > scores[1] + 0.2


def test_diffusion_gives_a_wide_gaussians_posterior_draws_and_likelihood():
    generator = np.random.default_rng(0)
    loading = generator.normal(size=(3, 70))
    covariance = loading.T @ loading + 0.3 * np.eye(70)
    noisy = generator.multivariate_normal(np.full(70, 5), covariance + np.eye(70), 3000)
    model = fitted(Gaussian(1), noisy[100:], n_steps=10, width=16)
    rows = noisy[:100].copy()
    exact = multivariate_normal(np.full(70, 5), covariance + np.eye(70)).logpdf(rows).mean()
    likelihood = model.likelihood(rows)
    assert abs(likelihood.mean - exact) < 1 + 3 * likelihood.standard_error

    rows[:, :20] = np.nan
    gain = np.linalg.solve(covariance[20:, 20:] + np.eye(50), covariance[20:])
    exact_mean = 5 + (rows[:, 20:] - 5) @ gain
    exact_variance = np.diag(covariance - covariance[:, 20:] @ gain)
    assert np.sqrt(np.mean((model.denoise(rows) - exact_mean) ** 2)) < 0.12
    draws = model.sample_posterior(rows, 2)
    assert np.mean((draws - exact_mean) ** 2) == pytest.approx(exact_variance.mean(), rel=0.2)
    assert np.trace(np.cov(model.sample(500).T)) == pytest.approx(np.trace(covariance), rel=0.12)


def test_mixed_columns_are_imputed_and_sampled_with_their_piles_and_exact_cells_kept():
    generator = np.random.default_rng(0)
    kind = generator.choice(["a", "b", "c"], 1000)
    spent = np.where(kind == "a", 0, generator.lognormal(3, 0.3, 1000))
    table = pd.DataFrame({"kind": kind, "spent": spent, "size": (kind == "c") * 5 + generator.normal(size=1000)})
    holed = table.mask(generator.random(table.shape) < 0.1)
    denoiser = Denoiser(prior=NeuralPrior(n_steps=50, width=32), random_state=0).fit(holed)
    filled = denoiser.denoise(holed)
    pd.testing.assert_frame_equal(filled.where(holed.notna()), holed, check_dtype=False)
    assert np.mean((filled["kind"] == kind)[holed["kind"].isna()]) > 0.85
    samples = denoiser.sample(500)
    assert np.mean((samples["spent"] == 0) == (samples["kind"] == "a")) > 0.9


def test_images_under_a_noise_that_is_not_gaussian_are_denoised():
    clean = stripes(300, 8, 0)
    noisy = Laplace(30).corrupt(clean, 1)
    denoised = fitted(Laplace(30), noisy, n_steps=25, width=8).denoise(noisy[:5])
    assert np.mean((denoised - clean[:5]) ** 2) < np.mean((noisy - clean) ** 2) / 3


def test_a_large_image_trains_on_crops_and_any_size_is_denoised(debolt):
    clean = stripes(2, 96, 0)
    noisy = Gaussian(20).corrupt(clean, 1)
    denoised = fitted(Gaussian(20), noisy, n_steps=2, width=4).denoise(noisy)
    assert np.std(denoised - clean) < 10

    Image.fromarray(noisy[0].clip(0, 255).astype(np.uint8)).save("first.png")
    Image.fromarray(noisy[1, :50, :70].clip(0, 255).astype(np.uint8)).save("second.png")
    debolt("fit", "first.png", "-o", "model", "--noise", "gaussian:20", "--prior", "neural", "--steps", "1")
    debolt("denoise", "second.png", "-o", "out.png", "--model", "model")
    assert np.std(np.array(Image.open("out.png")) - clean[1, :50, :70]) < 14


def test_held_out_crops_share_no_pixel_with_the_others():
    images = [np.arange(100 * 130).reshape(100, 130, 1), -1 - np.arange(40 * 70).reshape(40, 70, 1)]
    crops = Crops.of([image.shape for image in images], (16, 16, 1), Stream(0))
    training, held_out = np.split(crops.cut(images), [-crops.n_held_out])
    assert len(held_out) and training.min() < 0 < training.max()
    assert not np.intersect1d(training, held_out).size


def test_a_model_file_gives_the_same_answers_and_its_score_is_called_a_bound(of_chains, debolt):
    rows = Flip(0.1).corrupt(chains(30, 2), 3)
    of_chains.save("model")
    np.testing.assert_allclose(load("model").posterior(rows)[0], of_chains.posterior(rows)[0], atol=1e-5)
    np.testing.assert_allclose(of_chains.posterior(rows[:1])[0], of_chains.posterior(rows)[0][:1], atol=1e-5)
    np.save("rows.npy", rows)
    assert "a lower bound" in debolt("score", "model", "rows.npy").stdout
    assert json.loads(debolt("score", "model", "rows.npy", "--json").stdout)["kind"] == "lower bound"


def test_a_users_network_is_trained_as_a_copy_and_asked_for_again(tmp_path):
    def network(hidden=12):
        layers = torch.nn.Linear(8, hidden), torch.nn.BatchNorm1d(hidden), torch.nn.Dropout(0.1), torch.nn.GELU()
        return torch.nn.Sequential(*layers, torch.nn.Linear(hidden, 8))

    given = network()
    before = given[0].weight.clone()
    rows = chains(200, 0)
    model = fitted(None, rows, network=given, width=8, n_steps=60)
    assert torch.equal(given[0].weight, before)
    assert model.score(rows) > 8 * np.log(0.5) + 0.5

    model.save(tmp_path / "model")
    assert load(tmp_path / "model", network=network()).score(rows) == pytest.approx(model.score(rows), abs=0.2)
    with pytest.raises(InputError, match="give the module again"):
        load(tmp_path / "model")
    with pytest.raises(InputError, match="don't fit the network"):
        load(tmp_path / "model", network=network(hidden=5))
    with pytest.raises(InputError, match="its input's shape"):
        fitted(None, rows, network=torch.nn.Linear(8, 3), width=8)


def test_a_resumed_fit_gives_the_unbroken_fits_model(tmp_path, monkeypatch):
    noisy = Flip(0.1).corrupt(chains(40, 0)[:, :3], 1)
    unbroken = fitted(Flip(0.1), noisy, n_steps=50, width=4)
    write = Checkpoint.write

    def write_and_stop(checkpoint, learner, validation):
        write(checkpoint, learner, validation)
        if validation.stage == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", write_and_stop)
    model = NeuralPrior(**unbroken.get_params(deep=False))
    with pytest.raises(KeyboardInterrupt):
        model.fit(noisy, checkpoint=tmp_path / "state")
    model.fit(noisy, checkpoint=tmp_path / "state", resume=True)
    np.testing.assert_equal(model.prior_.weights, unbroken.prior_.weights)


def test_training_in_bfloat16_learns_too(monkeypatch):
    monkeypatch.setattr("debolt.priors.neural.devices.has_bfloat16", lambda device_type: True)
    rows = chains(200, 0)
    assert fitted(None, rows, n_steps=60, width=8).score(rows) > 8 * np.log(0.5) + 1


def test_a_curve_takes_the_neural_bound_only_where_it_is_tighter():
    rows = np.random.default_rng(0).integers(2, size=(80, 1)).repeat(3, axis=1)
    (point,) = rate_distortion(rows, betas=[3], prior="neural", n_steps=1, width=4, random_state=0).points
    assert point.prior != "neural" and point.rate == pytest.approx(1, abs=0.15)


def test_a_neural_student_takes_the_noise_out_of_another_models_samples(debolt):
    np.save("samples.npy", Flip(0.1).corrupt(chains(1500, 0)[:, :4], 1))
    result = debolt(
        "denoise-model", "samples.npy", "-o", "new", "--noise", "flip:0.1", "--prior", "neural", "--steps=50"
    )
    assert "lower bounds" in result.stdout
    assert np.mean(np.diff(load("new").sample(1000)) != 0) < 0.17  # It is 0.1 without the noise, and 0.24 with it.


@pytest.mark.parametrize(("channel", "is_direct"), [(Exact(), True), (Gaussian(1), True), (SquaredError(1), False)])
def test_diffusion_learns_from_draws_alone_only_under_a_distortion(channel, is_direct):
    from debolt.priors.neural.training import Design, Fit, Windows

    data = Observations(np.random.default_rng(0).normal(size=(50, 70)), channel, ColumnKinds.all_continuous(70))
    fit = Fit.prepare(Windows(data, (70,), 50), Design(None, None, None, None), Stream(0))
    assert fit.recipe.learns_from_observed == is_direct


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_starting_gaussian_imputes_smooth_rows_as_its_exact_conditional_does(noise):
    from debolt.priors.neural.layout import Layout
    from debolt.priors.neural.wiener import Wiener

    generator = np.random.default_rng(0)
    rows = generator.normal(size=(3000, 100)).cumsum(axis=1) / 7
    wiener = Wiener(Layout((100,), (100,)))
    wiener.fit(torch.tensor(rows).float(), torch.zeros(rows.shape))
    covariance = np.minimum.outer(np.arange(1, 101), np.arange(1, 101)) / 49
    is_seen = generator.random(100) < 0.7
    gain = np.linalg.solve(covariance[np.ix_(is_seen, is_seen)] + noise * np.eye(is_seen.sum()), covariance[is_seen])
    variances = torch.tensor(np.where(is_seen, noise, np.inf)).float().expand(20, 100)
    mean = wiener.posterior(torch.tensor(rows[:20] * is_seen).float(), variances).mean
    assert np.std(mean.numpy() - rows[:20, is_seen] @ gain) < 0.02


@pytest.mark.parametrize("process", ["diffusion", "unmasking"])
def test_a_stored_network_gives_the_same_estimates(process):
    stored = Path(__file__).parent / "models"
    with np.load(stored / "v3-neural.npz") as arrays:
        mean, _ = load(stored / f"v3-{process}.safetensors").posterior(arrays[f"{process}_rows"])
        np.testing.assert_allclose(mean, arrays[f"{process}_means"], atol=1e-3)


def test_a_network_that_learnt_from_clean_rows_weighs_noisy_ones_rightly():
    clean = np.random.default_rng(0).integers(2, size=(3000, 1)).repeat(5, axis=1)
    model = NeuralPrior(n_steps=300, width=16, random_state=0).fit(clean)
    mean, _ = model.posterior([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]], Flip(0.2))
    np.testing.assert_allclose(mean, [[4 / 5] * 5, [64 / 65] * 5], atol=0.1)


def test_correlated_errors_are_refused():
    covariances = np.tile([[1, 0.5], [0.5, 1]], (50, 1, 1))
    with pytest.raises(InputError, match="each cell apart"):
        NeuralPrior().fit(clusters(50, 0), errors=covariances)


def test_without_pytorch_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        NeuralPrior().fit(chains(50, 0))
