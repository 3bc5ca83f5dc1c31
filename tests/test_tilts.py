"""Theorems 1 and 2: the tilted machine is Bayes' rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from conftest import machine
from debolt import BoltzmannMachine, Flip, Gaussian, Hamming, Mixture, SquaredError
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from oracles import Reference, flip_likelihood, gaussian_posterior

BITS = np.array([[0, 1, 1, 0], [1, 1, 1, 1], [np.nan, 0, np.nan, 1], [np.nan] * 4])
POINTS = np.array([[0.3, -1.0], [2.0, 1.5], [np.nan, 0.4], [np.nan, np.nan]])
PER_CELL = np.array([[0.3, 0.9], [1.2, 0.4], [0.5, 0.6], [1, 1]])
UP = np.array([0.02, 0.1, 0.3, 0])
DOWN = np.array([0.2, 0, 0.1, 0.4])

BIT_CHANNELS = [
    (Flip(0.1), lambda row, y: flip_likelihood(row, y, 0.1, 0.1)),
    (Flip(UP, DOWN), lambda row, y: flip_likelihood(row, y, UP, DOWN)),
    (None, lambda row, y: flip_likelihood(row, y, 0, 0)),
    (Hamming(0.7, 2, 0.5), lambda row, y: np.exp(-0.7 * (2 * (row == 0) * y + 0.5 * (row == 1) * (1 - y)).sum(axis=1))),
]


def assert_is_bayes(model, reference, rows, noise, weight_of):
    points, shares, _ = reference.support()
    joint = np.array([shares * weight_of(index, points) for index in range(len(rows))])
    mean = joint @ points / joint.sum(axis=1, keepdims=True)
    spread = np.sqrt(np.maximum(joint @ points**2 / joint.sum(axis=1, keepdims=True) - mean**2, 0))
    result = model.likelihood(rows, noise)
    assert result.exact
    np.testing.assert_allclose(result.rows, np.log(joint.sum(axis=1)), atol=1e-6)
    np.testing.assert_allclose(model.posterior(rows, noise)[0], mean, atol=1e-6)
    np.testing.assert_allclose(model.posterior(rows, noise)[1], spread, rtol=0.25, atol=1e-6)
    draws = model.sample_posterior(rows, 4000, noise)
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.07 * spread.max())
    np.testing.assert_allclose(draws.std(axis=0), spread, atol=0.07 * spread.max())


@pytest.mark.parametrize("kind", ["rbm", "bdbm"])
@pytest.mark.parametrize(("noise", "weight"), BIT_CHANNELS)
def test_theorem_1(kind, noise, weight):
    reference = Reference.random(kind)
    assert_is_bayes(machine(reference), reference, BITS, noise, lambda index, y: weight(BITS[index], y))


@pytest.mark.parametrize("kind", ["gbrbm", "gbdbm"])
@pytest.mark.parametrize(
    "sigma", [0.5, np.array([0.3, 1.1]), PER_CELL, "squared"], ids=["one", "column", "cell", "squared"]
)
def test_theorem_2(kind, sigma):
    def weight(index, y):
        if isinstance(sigma, str):
            return np.exp(-1.3 * np.nansum((POINTS[index] - y) ** 2, axis=1))
        return np.nanprod(norm.pdf(POINTS[index], y, np.broadcast_to(sigma, (4, 2))[index]), axis=1)

    reference = Reference.random(kind)
    assert_is_bayes(
        machine(reference), reference, POINTS, SquaredError(1.3) if isinstance(sigma, str) else Gaussian(sigma), weight
    )


def test_clean_likelihood_and_log_partition(reference):
    points, _, log_partition = reference.support()
    rows = points[:: len(points) // 7]
    result = machine(reference).likelihood(rows)
    assert result.log_partition == pytest.approx(log_partition, abs=1e-6)
    np.testing.assert_allclose(result.rows, reference.log_weight(rows) - log_partition, atol=1e-6)


@pytest.fixture(scope="module", params=["free axes", "fixed axes", "mixture"])
def full_covariance(request):
    """A fitted model, with its shares, means and covariances."""
    generator = np.random.default_rng(0)
    rows = generator.exponential(size=(90 if request.param == "fixed axes" else 400, 5)) @ generator.normal(size=(5, 5))
    if request.param == "mixture":
        model = Mixture(3, random_state=0).fit(rows)
        return model, (model.weights_, model.means_, model.covariances_)
    model = BoltzmannMachine((3,), Gaussian(0.1), n_steps=150, weight_decay=0, random_state=0).fit(rows)
    reference = Reference(**model.to_parameters())
    assert np.abs(reference.weights[0]).max() > 0.1
    return model, (*reference.mixture(), [reference.spread] * 8)


@pytest.mark.parametrize("blanks", [0, 0.4])
@pytest.mark.parametrize("noise", ["none", "one", "column", "cell", "matrix"])
def test_every_solver_agrees_with_the_textbook(full_covariance, noise, blanks):
    model, mixture = full_covariance
    generator = np.random.default_rng(1)
    rows = model.sample(6)
    rows[generator.random(rows.shape) < blanks] = np.nan
    cells = generator.uniform(0, 1, (6, 5)) * (generator.random((6, 5)) < 0.8)
    roots = generator.normal(size=(6, 5, 5))
    sigma = {"none": 0.0, "one": 0.5, "column": cells[0], "cell": cells, "matrix": roots @ roots.mT / 9}[noise]
    matrices = sigma if noise == "matrix" else np.broadcast_to(sigma, (6, 5))[:, :, None] ** 2 * np.eye(5)
    logs, means, variances = map(
        np.array, zip(*(gaussian_posterior(*mixture, *pair) for pair in zip(rows, matrices, strict=True)), strict=True)
    )
    mean, spread = model.posterior(rows, Gaussian(sigma))
    np.testing.assert_allclose(model.score_samples(rows, Gaussian(sigma)), logs, atol=2e-3)
    np.testing.assert_allclose(mean, means, atol=1e-3)
    np.testing.assert_allclose(spread, np.sqrt(variances.clip(0)), rtol=0.25, atol=1e-3)
    np.testing.assert_allclose(
        model.sample_posterior(rows, 1000, Gaussian(sigma)).std(axis=0),
        np.sqrt(variances.clip(0)),
        rtol=0.15,
        atol=1e-3,
    )


@given(st.integers(0, 2**32), st.lists(st.integers(1, 3), min_size=2, max_size=4), st.sampled_from([0.1, 1, 100]))
def test_any_small_machine_scores_rightly_even_with_huge_weights(seed, sizes, scale):
    reference = Reference.random((sizes, False), seed, scale)
    generator = np.random.default_rng(seed)
    up, down = generator.uniform(0.001, 0.49, (2, sizes[0]))
    points, shares, log_partition = reference.support()
    result = machine(reference).likelihood(points, Flip(up, down))
    assert result.log_partition == pytest.approx(log_partition)
    np.testing.assert_allclose(
        np.exp(result.rows), [shares @ flip_likelihood(row, points, up, down) for row in points], atol=1e-7
    )


def test_some_rows_are_repeated_by_their_own_counts():
    data = Observations(np.array([[0], [1], [1]]), Flip(0.1), ColumnKinds([2]), counts=np.array([2, 3, 4]))
    assert data.take(np.array([2, 0])).repeated().rows.tolist() == [2, 2, 2, 2, 0, 0]
