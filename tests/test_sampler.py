"""The contract of a back end: its chains follow the exact law."""

import hashlib
import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from scipy import special, stats
from scipy.special import expit

from conftest import TORCH_DEVICE, machine
from debolt import BoltzmannMachine, Flip, Gaussian
from debolt.images import groups
from debolt.priors.boltzmann.backends import compiled, kernels, sampler_for
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.network import Network
from debolt.priors.boltzmann.sampling import inference
from debolt.runtime import parallel, simd
from debolt.runtime.randomness import RowStream, Stream
from oracles import Reference, bits, codes, flip_likelihood, frequencies

NO_TORCH = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch isn't installed")


@pytest.fixture(params=[None, pytest.param(TORCH_DEVICE, marks=NO_TORCH)], ids=["numba", "torch"])
def device(request):
    return request.param


def first_layer_law(reference, row):
    """Of the visible layer (binary) or the first hidden one (Gaussian), given a row through the tests' noise."""
    if reference.binary:
        points, shares, _ = reference.support()
        law = shares * (1 if row is None else flip_likelihood(row, points, 0.2, 0.2))
    else:
        shares, means = reference.mixture()
        weight = 1 if row is None else stats.multivariate_normal(row, reference.spread + np.eye(2)).pdf(means)
        law = np.bincount(codes(reference.hidden()[0]), shares * weight)
    return law / law.sum()


def with_centroids(prior):
    generator = np.random.default_rng(0)
    means = generator.uniform(0.1, 0.9, (COUNT, sum(prior.network.sizes))).astype(np.float32)
    return replace(prior, centroids=Centroids(means, generator.dirichlet(np.ones(COUNT))))


@pytest.mark.parametrize(
    ("tempering", "tilted"), [("plain", False), ("plain", True), ("ladder", False), ("centroids", True)]
)
def test_frequencies_match_the_exact_law(reference, device, tilted, tempering):
    prior = replace(machine(reference).prior_, device=device)
    prior = with_centroids(prior) if tempering == "centroids" else prior
    row = (np.array([1, np.nan, 0, 1]) if reference.binary else np.array([0.5, -0.5])) if tilted else None
    noise = Flip(0.2) if reference.binary else Gaussian(1.0)
    network = prior.tilted(noise.tilt(row[None], prior.kinds)).network if tilted else prior.network
    ladder = np.array([1.0] if tempering == "plain" else [1, 0.5, 0])
    sampler = prior.sampler.of(network)
    chains = 12_000
    state = sampler.start(chains * len(ladder), Stream(0))
    run = sampler.sweep(state, 20, Stream(1), ladder, averaged=2)
    law = first_layer_law(reference, row)
    seen = frequencies(sampler.unpack(state[:: len(ladder)])[0])
    assert (np.abs(seen - law) < 4.5 * np.sqrt(law / chains) + 2 / chains).all()
    np.testing.assert_allclose(run.probabilities[0].mean(axis=0), law @ bits(network.sizes[0]), atol=0.015)
    assert (run.acceptance > 0.1).all()


@pytest.mark.parametrize("centroids", [False, True])
def test_annealing_agrees_with_exact_sums(reference, device, centroids, request):
    model = machine(reference)
    rows = model.sample(20)
    noise = Flip(0.2) if reference.binary else Gaussian(1.0)
    wanted = model.likelihood(rows, noise)
    request.getfixturevalue("no_exact_sums")
    model.prior_ = with_centroids(model.prior_) if centroids else model.prior_
    result = model.set_params(device=device).likelihood(rows, noise, effort=0.003 if device else 1)
    assert not result.exact
    assert result.converged
    assert 0 < result.standard_error < 0.1
    assert result.mean == pytest.approx(wanted.mean, abs=4 * result.standard_error)
    assert result.log_partition == pytest.approx(reference.support()[2], abs=4 * result.standard_error)


@pytest.mark.usefixtures("short_anneals")
def test_sampled_answers_agree_with_exact_ones(reference, request):
    model = machine(reference)
    rows = model.sample(5)
    noise = Flip(0.2) if reference.binary else Gaussian(1.0)
    wanted, spread = model.posterior(rows, noise)
    points, shares, _ = reference.support()
    request.getfixturevalue("no_exact_sums")
    means = np.mean([model.set_params(random_state=seed).posterior(rows, noise)[0] for seed in range(30)], axis=0)
    model.set_params(random_state=0)
    np.testing.assert_allclose(means, wanted, atol=0.025 * spread.max())
    np.testing.assert_allclose(model.sample_posterior(rows, 1500, noise).mean(axis=0), wanted, atol=0.1 * spread.max())
    samples = model.sample(4000)
    np.testing.assert_allclose(samples.mean(axis=0), shares @ points, atol=0.08 * samples.std(axis=0).max())


def test_gibbs_reaches_the_law_and_leaves_its_input(reference, device):
    model = machine(reference, device=device)
    (points, shares, _) = reference.support()
    start = np.zeros((6000, points.shape[1]))
    later = model.gibbs(start, sweeps=80)
    assert not start.any()
    np.testing.assert_allclose(later.mean(axis=0), shares @ points, atol=0.06 * later.std(axis=0).max())
    assert not np.array_equal(model.gibbs(start), model.gibbs(start))


def test_one_gibbs_sweep_is_hidden_then_visible():
    reference = Reference.random("rbm")
    start = np.array([1, 0, 1, 1])
    (weights,) = reference.weights
    (visible, hidden) = reference.biases
    on = special.expit(start @ weights + hidden)
    wanted = np.where(bits(3), on, 1 - on).prod(axis=1) @ special.expit(bits(3) @ weights.T + visible)
    np.testing.assert_allclose(machine(reference).gibbs(np.tile(start, (40_000, 1))).mean(axis=0), wanted, atol=0.01)


def test_layers_wider_than_a_word(device):
    """Independent pairs of units, scattered over three words, have a law that can be listed."""
    generator = np.random.default_rng(0)
    lateral = np.zeros((130, 130))
    bias = generator.normal(size=130)
    pairs = generator.permutation(130).reshape(-1, 2)
    for pair, root in zip(pairs, generator.normal(size=(65, 2)), strict=True):
        lateral[np.ix_(pair, pair)] = np.outer(root, root)
    sampler = sampler_for(Network((), (bias,), (0 * bias,), lateral=lateral[None]), device)
    state = sampler.start(20_000, Stream(0))
    sampler.sweep(state, 12, Stream(1))
    for pair in pairs:
        law = special.softmax(bits(2) @ bias[pair] + (bits(2) @ lateral[np.ix_(pair, pair)] * bits(2)).sum(axis=1) / 2)
        np.testing.assert_allclose(frequencies(sampler.unpack(state)[0][:, pair]), law, atol=0.016)


def test_fields_have_not_drifted_after_a_million_sweeps():
    network = machine(Reference.random(((70, 66), False), scale=0.3)).prior_.network
    sampler = sampler_for(network, None)
    state = sampler.start(1, Stream(0))
    run = sampler.sweep(state, 1_000_000 - 1, Stream(1), averaged=1)
    for layer in (0, 1):
        np.testing.assert_allclose(
            run.probabilities[layer], special.expit(network.log_odds(layer, sampler.unpack(state))), atol=2e-5
        )


@pytest.mark.parametrize("bias", [0, -4], ids=["many flips", "few flips"])
def test_fields_are_right_however_many_units_flip(bias):
    weights = np.random.default_rng(0).normal(0, 0.05, (300, 200))
    network = Network((weights,), (np.full(300, bias), np.full(200, bias)), (np.zeros(300), np.zeros(200)))
    sampler = sampler_for(network, None)
    state = sampler.start(20, Stream(0))
    run = sampler.sweep(state, 5, Stream(1), averaged=1)
    for layer in (0, 1):
        wanted = special.expit(network.log_odds(layer, sampler.unpack(state)))
        np.testing.assert_allclose(run.probabilities[layer], wanted, atol=1e-5)


def test_short_chains_are_trusted_only_where_they_agree(monkeypatch):
    """A ferromagnet, with rows that plainly say which way it points, and rows that are blank."""
    model = BoltzmannMachine.from_parameters([np.full((40, 40), 0.3)], [np.full(40, -6.0)] * 2, random_state=0)
    long_runs = []
    settled = inference._burnt_in
    monkeypatch.setattr(inference, "_burnt_in", lambda *args: long_runs.append(1) or settled(*args))
    ones = np.arange(41)
    hidden = special.softmax(
        stats.binom.logpmf(ones, 40, 0.5) - 6 * ones + 40 * np.logaddexp(0, 0.3 * ones - 6 + np.log(9))
    )
    mean = model.posterior(np.ones((1, 40)), Flip(0.1))[0]
    np.testing.assert_allclose(mean, hidden @ special.expit(0.3 * ones - 6 + np.log(9)), atol=1e-4)
    assert not long_runs
    blank = np.full((1, 40), np.nan)
    means = [model.set_params(random_state=seed).posterior(blank, Flip(0.1))[0] for seed in range(20)]
    assert np.mean(means) == pytest.approx(0.5, abs=0.05)
    assert len(long_runs) == 20


def test_a_mode_that_all_short_chains_miss_is_still_weighed():
    """The evidence leaves the ferromagnet's other mode about a tenth of the weight."""
    model = BoltzmannMachine.from_parameters([np.full((40, 40), 0.3)], [np.full(40, -6.0)] * 2, random_state=0)
    rows = np.random.default_rng(0).permuted(np.tile(np.arange(40) < 23, (100, 1)), axis=1)
    ones = np.arange(41)
    log_odds = 0.3 * ones[:, None] - 6 + np.log(1.5) * (2 * rows[0] - 1)
    hidden = special.softmax(stats.binom.logpmf(ones, 40, 0.5) - 6 * ones + np.logaddexp(0, log_odds).sum(axis=1))
    wanted = (hidden @ expit(log_odds)).mean()
    assert 0.85 < wanted < 0.95
    means = model.posterior(rows, Flip(0.4))[0].mean(axis=1)
    assert means.max() < 0.99
    assert means.mean() == pytest.approx(wanted, abs=0.015)


@pytest.mark.parametrize(("weight", "excess"), [(0.3, 0), (0.3, 0.03), (100, 0.01)])
def test_both_modes_of_a_given_machine_are_found(weight, excess):
    biases = [np.full(40, -20 * weight + excess), np.full(40, -20 * weight)]
    ones = np.arange(41)
    model = BoltzmannMachine.from_parameters([np.full((40, 40), weight)], biases, random_state=0)
    terms = np.log(special.comb(40, ones)) + biases[0][0] * ones + 40 * np.logaddexp(0, weight * ones + biases[1][0])
    result = model.likelihood(np.ones((1, 40)))
    assert result.converged
    assert result.log_partition == pytest.approx(special.logsumexp(terms), abs=0.1)


def test_chains_keyed_by_a_row_follow_the_exact_law(device):
    """A Gaussian machine on a ladder to its centroids takes every kind of variate."""
    reference = Reference.random("gbrbm")
    prior = with_centroids(replace(machine(reference).prior_, device=device))
    ladder = np.array([1, 0.5, 0])
    chains = 4000
    stream = RowStream.of(Stream(0), np.ones((1, 3)))
    state = prior.sampler.start(chains * len(ladder), stream["start"])
    prior.sampler.sweep(state, 20, stream, ladder)
    law = first_layer_law(reference, None)
    seen = frequencies(prior.sampler.unpack(state[:: len(ladder)])[0])
    assert (np.abs(seen - law) < 4.5 * np.sqrt(law / chains) + 2 / chains).all()


def test_threads_change_nothing():
    sampler = machine(Reference.random(((200, 150), False), scale=0.1)).prior_.sampler
    states = []
    for count in (1, 2, 5):
        with parallel.threads(count):
            states.append(sampler.start(300, Stream(0)))
            sampler.sweep(states[-1], 20, Stream(1), np.array([1, 0.9, 0.8]))
    assert all(np.array_equal(states[0], other) for other in states[1:])


def test_noise_is_logistic_and_its_elements_independent():
    @njit
    def fill(keys, out):
        for index in range(len(keys)):
            simd.store(out, index * simd.WIDTH, simd.logistic_noise(keys[index]))

    noise = np.zeros((20_000, simd.WIDTH), np.float32)
    fill(Stream(0).keys(len(noise)), noise)
    assert stats.kstest(noise.ravel(), "logistic").pvalue > 0.01
    for values in (noise, np.abs(noise)):
        assert np.abs(np.corrcoef(values.T) - np.eye(simd.WIDTH)).max() < 5 / np.sqrt(len(noise))


def test_the_kernels_cache_follows_simd():
    checksum = hashlib.sha256(Path(simd.__file__).read_text(encoding="utf-8").encode()).hexdigest()[:12]
    assert checksum == kernels.SIMD_CHECKSUM == groups.SIMD_CHECKSUM, "simd.py changed: put its new checksum in both"


def test_rounded_weights_are_within_their_bound_and_summed_exactly():
    """Every unit flips at once, which is the most that 16 bits must hold."""
    generator = np.random.default_rng(0)
    weights = generator.normal(0, 0.3, (300, 260))
    weights[:, 0] = 0.6
    biases = [np.zeros(300), -weights.sum(axis=0) + generator.normal(size=260)]
    sampler = BoltzmannMachine.from_parameters([weights], biases).prior_.sampler
    quantum, run = compiled.rounding_for(sampler.network)
    assert 0 < quantum / 2 < 0.001 < run
    found = sampler.sweep(
        sampler.pack([np.ones((1, 300)), np.zeros((1, 260))]), 0, Stream(0), averaged=1
    ).probabilities[1]
    rounded = np.rint(np.float32(weights) / quantum) * quantum
    np.testing.assert_allclose(found[0], expit(rounded.sum(axis=0) + biases[1]), atol=2e-5)
    assert compiled.rounding_for(replace(sampler.network, weights=(40 * weights,))) == (0, 0)


def test_normal_variates_are_normal():
    sampler = machine(Reference.random("gbrbm")).prior_.sampler
    draws = sampler.normal(20_000, 100, Stream(0))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.mean(np.abs(draws) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.12)
    assert np.abs(np.corrcoef(draws.T) - np.eye(100)).max() < 0.035
