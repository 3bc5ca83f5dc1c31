"""Machines whose visible units are bits, Potts units, ordered units and Gaussian units, against enumeration."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm
from test_training import assert_gradient_matches_differences

from debolt import BoltzmannMachine, Flip, Gaussian
from debolt.channels import ByColumn
from debolt.priors.boltzmann.backends import sampler_for
from debolt.priors.boltzmann.network import Network
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.runtime.randomness import Stream
from oracles import bits
from test_sampler import device, with_centroids  # noqa: F401 - a fixture

SHAPES = {
    "potts": ([3, 2, 4], [3]),
    "deep": ([3, 2, 4], [3, 2]),
    "mixed": ([3, 0, 2], [3]),
    "both": ([4, 0, 2], [2, 2]),
}
SIGMA = 0.8
GRID = np.linspace(-10, 10, 401)


class Listed:
    """Every row of a tiny machine, with a real column on a grid, and its probability by brute force."""

    def __init__(self, states, weights, biases):
        self.states = np.array(states)
        self.weights = weights
        self.biases = biases
        hidden = [*map(len, biases[1:])]
        self.rows = np.array(list(itertools.product(*(range(size) if size else GRID for size in states))), float)
        columns = zip(self.rows.T, states, strict=True)
        inputs = np.hstack(
            [np.eye(n)[visible_terms.astype(int)] if n > 2 else visible_terms[:, None] for visible_terms, n in columns]
        )
        real = np.repeat(self.states == 0, np.where(self.states > 2, states, 1))
        visible_terms = -(inputs[:, real] ** 2).sum(axis=1) / 2 / SIGMA**2
        inputs[:, real] /= SIGMA**2
        layers = np.split(bits(sum(hidden)), np.cumsum(hidden[:-1]), axis=1)
        upper = sum(layer @ bias for layer, bias in zip(layers, self.biases[1:], strict=True))
        upper = upper + sum(
            (a @ w * b).sum(axis=1) for a, w, b in zip(layers, self.weights[1:], layers[1:], strict=False)
        )
        logs = (
            visible_terms + inputs @ self.biases[0] + logsumexp(inputs @ self.weights[0] @ layers[0].T + upper, axis=1)
        )
        self.shares = softmax(logs)
        self.log_partition = logsumexp(logs) + np.log(GRID[1] - GRID[0]) * real.sum()
        self.noise = ByColumn({(index,): Flip(0.2) if size else Gaussian(1.0) for index, size in enumerate(states)})
        self.observed = np.array([[2, 1, 0], [np.nan, 0, 1], [0, np.nan, np.nan]])

    def machine(self, **options):
        sigma = SIGMA if 0 in self.states else None
        return BoltzmannMachine.from_parameters(
            self.weights, self.biases, sigma, self.states, random_state=0, **options
        )

    def joint(self):
        """(observed, rows)."""
        flips = np.where(self.observed[:, None] == self.rows, 0.8, 0.2 / np.maximum(self.states - 1, 1))
        cells = np.where(self.states > 0, flips, norm.pdf(self.observed[:, None], self.rows))
        return self.shares * np.where(np.isnan(self.observed[:, None]), 1, cells).prod(axis=2)


def summary(rows):
    """Means and products, with the first column as its states."""
    parts = np.hstack([rows[:, :1] == np.arange(3), rows[:, 1:] / 3])
    return (parts[:, :, None] * parts[:, None]).reshape(len(rows), -1)


@pytest.fixture(params=SHAPES)
def listed(request):
    (states, hidden) = SHAPES[request.param]
    generator = np.random.default_rng(0)
    sizes = [sum(size if size > 2 else 1 for size in states), *hidden]
    weights = [generator.normal(0, 0.9, pair) for pair in itertools.pairwise(sizes)]
    return Listed(states, weights, [generator.normal(0, 0.5, size) for size in sizes])


@pytest.mark.parametrize("path", ["exact", "sampled", "centroids"])
def test_every_answer_matches_enumeration(listed, path, device, request, short_anneals):  # noqa: F811
    model = listed.machine()
    joint = listed.joint()
    if path != "exact":
        request.getfixturevalue("no_exact_sums")
        model.prior_ = with_centroids(model.prior_) if path == "centroids" else model.prior_
    model.set_params(device=device)
    result = model.likelihood(listed.observed, listed.noise, effort=0.003)
    tolerance = 1e-6 if path == "exact" else 4 * result.standard_error
    assert result.exact == (path == "exact")
    assert result.log_partition == pytest.approx(listed.log_partition, abs=tolerance)
    assert result.mean == pytest.approx(np.log(joint.sum(axis=1)).mean(), abs=tolerance)
    posterior = joint / joint.sum(axis=1, keepdims=True)
    # Identical rows would share their sampling error, so each repeat's noise is very slightly different.
    factors = 1 + 1e-5 * np.arange(60)[:, None] * (path != "exact")
    noise = ByColumn(
        {(index,): Flip(0.2 * factors) if size else Gaussian(factors) for index, size in enumerate(listed.states)}
    )
    ((_, moments),) = model.posterior_batches(listed.observed.repeat(20, axis=0), noise)
    tolerance = 1e-6 if path == "exact" else 0.04
    size = listed.states[0]
    firsts = moments.probabilities[:, 0, :size].reshape(3, 20, size).mean(axis=1)
    np.testing.assert_allclose(firsts, posterior @ (listed.rows[:, :1] == np.arange(size)), atol=tolerance)
    np.testing.assert_allclose(
        moments.mean[:, 1].reshape(3, 20).mean(axis=1), posterior @ listed.rows[:, 1], atol=tolerance
    )
    if device is None:
        np.testing.assert_allclose(
            summary(model.sample(1500)).mean(axis=0), listed.shares @ summary(listed.rows), atol=0.05
        )


def test_draws_and_gibbs_follow_the_law(listed, device):  # noqa: F811
    model = listed.machine(device=device)
    joint = listed.joint()[1]
    draws = model.sample_posterior(listed.observed[1:2], 8000, listed.noise)[:, 0]
    np.testing.assert_allclose(summary(draws).mean(axis=0), joint @ summary(listed.rows) / joint.sum(), atol=0.025)
    later = model.gibbs(np.zeros((8000, 3)), sweeps=40)
    np.testing.assert_allclose(summary(later).mean(axis=0), listed.shares @ summary(listed.rows), atol=0.035)


def test_clean_rows_are_scored_and_parameters_come_back(listed):
    model = listed.machine()
    picks = np.argsort(-listed.shares)[:20]
    cell = (GRID[1] - GRID[0]) ** np.sum(listed.states == 0)
    np.testing.assert_allclose(model.score_samples(listed.rows[picks]), np.log(listed.shares[picks] / cell), atol=1e-6)
    parameters = model.to_parameters()
    for given, expected in zip(
        listed.weights + listed.biases, parameters["weights"] + parameters["biases"], strict=True
    ):
        np.testing.assert_allclose(expected, given, atol=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_gradient_matches_finite_differences(listed, degree):
    assert_gradient_matches_differences(ordered(listed.machine().prior_, degree), listed.noise, listed.observed)


def ordered(prior, degree):
    units = DiscreteUnits.of(prior.kinds, np.full(np.sum(prior.kinds.is_categorical), degree))
    first = prior.weights[0][: units.rows + len(prior.real_weights)]
    return replace(prior, discrete=units, weights=(first, *prior.weights[1:]))


def test_ordered_units_have_weights_that_are_linear_in_the_level(listed, device, no_exact_sums, short_anneals):  # noqa: F811
    model = listed.machine(device=device)
    model.prior_ = with_centroids(ordered(model.prior_, 1))
    parameters = model.to_parameters()
    size = listed.states[0]
    np.testing.assert_allclose(np.diff(parameters["weights"][0][:size], 2, axis=0), 0, atol=1e-6)
    listed = Listed(listed.states, parameters["weights"], parameters["biases"])
    np.testing.assert_allclose(
        summary(model.sample(1500)).mean(axis=0), listed.shares @ summary(listed.rows), atol=0.05
    )
    result = model.likelihood(listed.observed, listed.noise, effort=0.003)
    assert result.mean == pytest.approx(np.log(listed.joint().sum(axis=1)).mean(), abs=4 * result.standard_error)


@pytest.mark.parametrize(
    "groups", [(3, 70, 5, 130), (2, 64, 4, 3, 255), (4,) * 40], ids=["wide", "whole words", "many"]
)
def test_units_that_straddle_words(device, groups):  # noqa: F811
    generator = np.random.default_rng(0)
    bias = generator.normal(size=62 + sum(groups))
    sampler = sampler_for(
        Network((np.zeros((len(bias), 1)),), (bias, np.zeros(1)), (0 * bias, np.zeros(1)), groups=groups), device
    )
    state = sampler.start(8000, Stream(0))
    run = sampler.sweep(state, 2, Stream(1), averaged=1)
    units = sampler.unpack(state)[0]
    edges = np.cumsum([62, *groups[:-1]])
    wanted = np.concatenate([1 / (1 + np.exp(-bias[:62])), *map(softmax, np.split(bias, edges)[1:])])
    assert (np.add.reduceat(units, edges, axis=1) == 1).all()
    assert (np.abs(units.mean(axis=0) - wanted) < 4.5 * np.sqrt(wanted / 8000) + 2e-4).all()
    np.testing.assert_allclose(run.probabilities[0][0], wanted, atol=1e-5)


@pytest.mark.parametrize("groups", [(), (4,) * 5], ids=["bits", "bits and categories"])
def test_the_control_variate_cuts_the_error_of_means(device, groups):  # noqa: F811
    generator = np.random.default_rng(0)
    weights = generator.normal(0, 0.4, (30, 10))
    biases = (generator.normal(size=30), -weights.sum(axis=0) / 3)
    tilt = np.tile(-generator.random(30), (400, 1))
    network = Network((weights,), biases, (np.zeros(30), np.zeros(10)), {0: tilt}, groups=groups)
    hidden = bits(10)
    log_odds = biases[0] + tilt[0] + hidden @ weights.T
    first = network.layers[0]
    exact = softmax(first.log_sum(log_odds) + hidden @ biases[1]) @ first.means(log_odds)

    sampler = sampler_for(network, device)
    run = sampler.sweep(sampler.start(400, Stream(0)), 60, Stream(1), averaged=30)
    errors = inference._controlled_means(network, run) - exact
    assert np.mean(errors**2) < np.mean((run.probabilities[0] - exact) ** 2) / 2
    assert np.abs(errors.mean(axis=0)).max() < 0.01
