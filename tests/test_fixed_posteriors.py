"""A fitted model is a fixed function: a row's result doesn't depend on the rows beside it, or on where it is run."""

import importlib.util
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import softmax

from conftest import TORCH_DEVICE
from debolt import (
    BoltzmannMachine,
    Confusion,
    CustomNoise,
    Flip,
    Gaussian,
    Laplace,
    Mixture,
    Poisson,
    ProbabilityTable,
    load,
)
from debolt.channels import ByColumn, Exact, observe
from debolt.channels.limits import Limits
from debolt.core import queries
from debolt.core.kinds import ColumnKinds
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.codes.levels import Levels
from debolt.priors.codes.one_hot import OneHot
from debolt.priors.codes.recoded import Recoded
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning.screening import outlier_bounds_of
from debolt.priors.stacking.stack import Stack
from debolt.priors.tails import HeavyTailed
from debolt.runtime.randomness import RowStream, Stream
from oracles import bits

ROWS = 8
BITS = (2,) * 24
CATEGORIES = (3,) * 16
REALS = (0,) * 4
MIXED = (2, 3, 0, 2, 0)


def random_machine(states, hidden, scale=0.7):
    generator = np.random.default_rng(0)
    sizes = [sum(state if state > 2 else 1 for state in states), *hidden]
    weights = [generator.normal(0, scale, shape) for shape in pairwise(sizes)]
    biases = [generator.normal(0, 0.3, size) for size in sizes]
    sigma = 1.0 if 0 in states else None
    return BoltzmannMachine.from_parameters(weights, biases, sigma, states, random_state=0)


def large_machine():
    """Its third layer is enough to have it sampled as a large machine, and its weights rounded."""
    generator = np.random.default_rng(0)
    sizes = (len(BITS), 300, 350)
    weights = tuple(generator.normal(0, 0.1, shape).astype(np.float32) for shape in pairwise(sizes))
    biases = tuple(np.full(size, -2.0) for size in sizes)
    means = tuple(np.full(size, 0.2) for size in sizes)
    model = random_machine(BITS, (1,))
    model.prior_ = replace(model.prior_, weights=weights, biases=biases, means=means)
    assert model.prior_.network.sweep_cost >= inference._LARGE
    return model


def with_full_covariance(model):
    """As a fit leaves it, with float32 weights."""
    weights = tuple(matrix.astype(np.float32) for matrix in model.prior_.weights)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
    whitening = Whitening(np.zeros(4), np.ones(4), np.array([2, 1, 0.5, 0.2]), axes)
    model.prior_ = replace(model.prior_, whitening=whitening, weights=weights)
    return model


def under_code(code, hidden):
    """A machine of the code's inner columns, as a model of its outer ones."""
    model = random_machine(tuple(code.outer_kinds.n_categories), (1,))
    model.prior_ = Recoded(random_machine(tuple(code.inner_kinds.n_categories), hidden).prior_, code)
    return model


@cache
def fitted_mixture(states):
    kinds = {BITS: "binary", REALS: "gaussian"}
    rows = random_machine(states, (3,)).sample(100).astype(float)
    return Mixture(2, visible=kinds[states], random_state=0).fit(rows)


def pooled(states):
    model = random_machine(states, (20,))
    model.stack_ = Stack([fitted_mixture(states).prior_], np.full((2, len(states)), 0.5))
    return model


def fenced():
    model = random_machine(REALS, (20,))
    model.outlier_bounds_ = outlier_bounds_of(observe(model.sample(100), None, ColumnKinds(REALS)))
    return model


ONE_HOT = OneHot(np.repeat(np.arange(8), 3), np.zeros(8, int), np.array([1e-6]))
LEVELS = Levels(np.tile(np.linspace(-4, 4, 12), (4, 1)), np.full((4, 12), 0.1))

# Each prior's states, and how to make it.
PRIORS = {
    "summed binary": (BITS, lambda: random_machine(BITS, (4,))),
    "binary": (BITS, lambda: random_machine(BITS, (20,))),
    "large binary": (BITS, large_machine),
    "deep binary": (BITS, lambda: random_machine(BITS, (20, 6))),
    "one-hot": (BITS, lambda: under_code(ONE_HOT, (20,))),
    "pooled binary": (BITS, lambda: pooled(BITS)),
    "binary mixture": (BITS, lambda: fitted_mixture(BITS)),
    "table": (BITS[:4], lambda: ProbabilityTable(random_state=0).fit(np.repeat(bits(4), np.arange(16) + 5, axis=0))),
    "Potts": (CATEGORIES, lambda: random_machine(CATEGORIES, (20,))),
    "summed Gaussian": (REALS, lambda: random_machine(REALS, (4,))),
    "barely summed Gaussian": (REALS, lambda: random_machine(REALS, (12,), scale=0.3)),
    "Gaussian": (REALS, lambda: with_full_covariance(random_machine(REALS, (20,), scale=0.3))),
    "deep Gaussian": (REALS, lambda: random_machine(REALS, (16, 5), scale=0.3)),
    "levels": (REALS, lambda: under_code(LEVELS, (20,))),
    "fenced": (REALS, fenced),
    "pooled Gaussian": (REALS, lambda: pooled(REALS)),
    "Gaussian mixture": (REALS, lambda: fitted_mixture(REALS)),
    "summed mixed": (MIXED, lambda: random_machine(MIXED, (3,))),
    "deep mixed": (MIXED, lambda: random_machine(MIXED, (16, 4), scale=0.4)),
}


def channels_for(states):
    """The noises that suit these columns, by name. Some have values for each of the `ROWS` rows."""
    generator = np.random.default_rng(1)
    cells = generator.uniform(0.05, 0.4, (ROWS, len(states)))
    if states == MIXED:
        return {
            "none": Exact(),
            "noisy bits": ByColumn({(0, 3): Flip(0.2)}),
            "noisy reals": ByColumn({(2, 4): Gaussian(0.5)}),
            "all noisy": ByColumn({(0, 1, 3): Flip(0.2), (2, 4): Laplace(0.5)}),
        }
    if states == REALS:
        cells[0] = 0  # This row is exact.
        roots = generator.normal(0, 0.4, (ROWS, 4, 4))
        sides = np.zeros((ROWS, 4), int)
        sides[[1, 4], [2, 1]] = [-1, 1]
        return {
            "none": Exact(),
            "Gaussian": Gaussian(0.5),
            "error bars": Gaussian(cells),
            "covariances": Gaussian(roots @ roots.mT),
            "Laplace": Laplace(0.5),
            "Poisson": Poisson(0.02, 0.01, -60.0),
            "limits": Limits(Exact(), sides, np.zeros(4, bool)),
            "custom": CustomNoise(lambda observed, clean: -2 * np.log1p((observed - clean) ** 2)),
        }
    size = states[0]
    channels = {
        "none": Exact(),
        "flips": Flip(0.2),
        "flips by cell": Flip(cells),
        "confusion": Confusion(softmax(2 * np.eye(size) + generator.normal(0, 0.3, (size, size)), axis=1)),
    }
    if size > 2:
        channels["Gaussian on levels"] = Gaussian(0.7)
    return channels


def awkward_rows(states):
    """Whole rows, rows with a few and with all cells missing, and one with a far outlier if it has reals."""
    generator = np.random.default_rng(2)
    rows = np.column_stack(
        [generator.integers(size, size=ROWS) if size else generator.normal(0, 1.5, ROWS) for size in states]
    ).astype(float)
    rows[3, 0] = np.nan
    rows[4, -2:] = np.nan
    rows[5] = np.nan
    if states[-1] == 0:
        rows[6, -1] = 80
    return rows


@cache
def model_named(name):
    return PRIORS[name][1]()


def results(model, rows, channel, picks):
    """The means, variances and any top layer of these picks among the rows, side by side."""
    noise = channel.of_rows(picks)
    mean, std = model.posterior(rows[picks], noise)
    parts = [mean, np.square(std)]
    if isinstance(model, BoltzmannMachine):
        parts.append(model.transform(rows[picks], noise))
    return np.hstack(parts).astype(float)


def all_cases():
    """Every prior under every noise that suits it, but for repeats of sampling in each round of propagation."""
    cases = []
    for prior, (states, _) in PRIORS.items():
        noises = list(channels_for(states))
        if prior in ("barely summed Gaussian", "deep Gaussian", "fenced", "pooled Gaussian"):
            noises = [noise for noise in noises if noise not in ("Laplace", "Poisson", "custom")]
        cases.extend((prior, noise) for noise in noises)
    return cases


@pytest.mark.parametrize(("prior", "noise"), all_cases())
def test_a_row_gets_the_same_result_in_any_batch(prior, noise):
    states = PRIORS[prior][0]
    model = model_named(prior)
    rows = awkward_rows(states)
    channel = channels_for(states)[noise]
    together = results(model, rows, channel, np.arange(ROWS))
    for picks in ([0], [4], [6, 5, 3, 3, 1]):
        found = results(model, rows, channel, np.array(picks))
        np.testing.assert_allclose(found, together[picks], rtol=1e-9, atol=1e-9, err_msg=f"rows {picks}")


@pytest.mark.parametrize("prior", PRIORS)
def test_saving_threads_and_blocks_change_nothing(prior, tmp_path, monkeypatch):
    states = PRIORS[prior][0]
    model = model_named(prior)
    rows = awkward_rows(states)
    channel = list(channels_for(states).values())[1]
    wanted = results(model, rows, channel, np.arange(ROWS))
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").set_params(n_jobs=3)
    monkeypatch.setattr(queries, "_MAX_ROWS_A_BLOCK", 3)
    np.testing.assert_allclose(results(loaded, rows, channel, np.arange(ROWS)), wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("prior", ["binary", "Gaussian"])
def test_a_long_batch_is_treated_as_a_short_one(prior):
    states = PRIORS[prior][0]
    model = model_named(prior)
    rows = np.random.default_rng(0).integers(max(states[0], 2), size=(260, len(states))).astype(float)
    channel = list(channels_for(states).values())[1]
    np.testing.assert_allclose(model.denoise(rows[-3:], channel), model.denoise(rows, channel)[-3:], rtol=1e-9)


def test_the_type_that_holds_a_row_changes_nothing():
    model = model_named("binary")
    rows = awkward_rows(BITS)[:3]
    wanted = model.posterior(rows.astype(np.uint8), Flip(0.2))
    for dtype in (bool, np.float32, np.float64):
        np.testing.assert_array_equal(model.posterior(rows.astype(dtype), Flip(0.2)), wanted)


def test_a_wide_mixture_filters_a_whole_row_alike_beside_one_with_a_missing_value():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(300, 3)) @ generator.normal(size=(3, 20)) + generator.normal(0, 0.5, (300, 20))
    model = Mixture(3, Gaussian(0.5), random_state=0).fit(rows)
    wanted = model.denoise(rows[:100])
    rows[100, 0] = np.nan
    np.testing.assert_allclose(model.denoise(rows[:101])[:100], wanted, atol=1e-5)  # The filters are in float32.


def test_a_mixture_tries_the_same_components_for_a_far_row_in_any_batch():
    generator = np.random.default_rng(0)
    centres = np.array([[0, 0, 0], [9, 9, 9], [0, 12, 0]])
    rows = centres[generator.choice(3, 200)] + generator.normal(0, 0.3, (200, 3))
    model = Mixture(3, random_state=0).fit(rows)
    rows[:12] = generator.uniform(-3, 14, (12, 3))
    noise = CustomNoise(lambda observed, clean: -2 * np.log1p(((observed - clean) / 0.3) ** 2))
    alone = [model.denoise(rows[[row]], noise)[0] for row in range(12)]
    np.testing.assert_allclose(alone, model.denoise(rows[:50], noise)[:12], atol=1e-9)


@pytest.mark.parametrize("limits", [False, True])
def test_outliers_are_sought_in_each_row_on_its_own(limits):
    prior = HeavyTailed(model_named("Gaussian").prior_, None, outliers=0.05)
    channel = Gaussian(0.5)
    if limits:
        channel = Limits(channel, channels_for(REALS)["limits"].sides, np.zeros(4, bool))
    data = observe(awkward_rows(REALS), channel, ColumnKinds(REALS))
    together = queries.posterior(prior, data, Stream(0))
    for row in range(ROWS):
        single = data.loaded(np.array([row]))
        if limits and not single.channel.sides.any():
            single = replace(single, channel=channel.noise)  # As a table with no limit in it is read.
        alone = queries.posterior(prior, single, Stream(0))
        np.testing.assert_allclose(alone.mean[0], together.mean[row], rtol=1e-9)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch isn't installed")
@pytest.mark.parametrize(("prior", "noise"), [("binary", "flips"), ("Gaussian", "error bars")])
def test_a_device_keeps_to_the_rule_within_float32(prior, noise):
    states, make = PRIORS[prior]
    model = make().set_params(device=TORCH_DEVICE)
    rows = awkward_rows(states)
    channel = channels_for(states)[noise]
    together = results(model, rows, channel, np.arange(ROWS))
    picks = np.array([5, 4])
    np.testing.assert_allclose(results(model, rows, channel, picks), together[picks], atol=1e-5)


@pytest.mark.parametrize("prior", ["summed binary", "binary", "Gaussian"])
def test_draws_for_identical_rows_are_independent(prior):
    states = PRIORS[prior][0]
    draws = model_named(prior).sample_posterior(np.full((20, len(states)), np.nan), noise=None)[0]
    assert len(np.unique(draws, axis=0)) > 15


def test_keys_follow_a_rows_contents_and_the_seed():
    contents = np.array([[0.0, 1], [1, 0], [-0.0, 1 + 1e-15], [0, -1]])
    keys = RowStream.of(Stream(0), contents)["run"].keys(12).reshape(4, 3)
    np.testing.assert_array_equal(keys[0], keys[2])
    assert len(np.unique(keys)) == 9
    assert not np.isin(RowStream.of(Stream(1), contents)["run"].keys(12), keys).any()


def test_a_summed_machines_variance_is_exact():
    """Given no evidence, y = b + W h + a standard normal, where h has the law that the energy gives it."""
    model = model_named("summed Gaussian")
    assert inference.is_cheap(model.prior_.network)
    parameters = model.to_parameters()
    means = parameters["biases"][0] + bits(4) @ parameters["weights"][0].T
    shares = softmax(bits(4) @ parameters["biases"][1] + np.square(means).sum(axis=1) / 2)
    wanted = 1 + shares @ np.square(means - shares @ means)
    np.testing.assert_allclose(model.posterior(np.full((1, 4), np.nan))[1][0] ** 2, wanted, rtol=1e-9)
