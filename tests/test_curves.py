"""Rate-distortion curves against closed forms."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from debolt import Hamming, InputError, ProbabilityTable, blahut_arimoto, rate_distortion
from debolt.core.kinds import ColumnKinds
from debolt.tasks.curve_points import code_distortion
from oracles import bits, entropy, frequencies, least_free_energy


@pytest.mark.parametrize("beta", [1e-6, 1e-3, 0.5, 1, 3, 30, 1e3])
def test_exact_blahut_arimoto_for_a_bit(beta):
    point = blahut_arimoto([0.3, 0.7], 1 - np.eye(2), beta)
    level = min(0.3, np.exp(-np.logaddexp(0, beta)) + 1e-300)
    assert point.distortion == pytest.approx(level, abs=1e-6)
    assert point.rate == pytest.approx(entropy(0.3) - entropy(level), abs=1e-6)


@pytest.mark.parametrize("beta", [1e-6, 0.3, 5, 1e3])
def test_exact_blahut_arimoto_on_an_uneven_alphabet(beta):
    generator = np.random.default_rng(0)
    source = generator.dirichlet(np.ones(12))
    costs = generator.uniform(1, 4, (12, 9))
    point = blahut_arimoto(source, costs, beta)
    floor = costs.min(axis=1)
    plain = least_free_energy(source, np.exp(-beta * (costs - floor[:, None]))) + beta * source @ floor
    assert plain - 1e-4 < point.free_energy <= plain + 1e-8
    assert source @ floor - 1e-9 <= point.distortion <= (source @ costs).min() + 1e-6


def test_the_table_prior_is_exact_blahut_arimoto():
    generator = np.random.default_rng(0)
    rows = bits(5)[generator.choice(32, 4000, p=generator.dirichlet(np.full(32, 0.3)))]
    weights = np.exp(-1.2 * (bits(5)[:, None] != bits(5)).sum(axis=2))
    score = ProbabilityTable(Hamming(1.2)).fit(rows).score(rows)
    assert -score == pytest.approx(least_free_energy(frequencies(rows), weights), abs=3e-4)


def assert_just_above(point, distortion, rate, slack):
    gap = point.rate - rate + point.beta * (point.distortion - distortion) / np.log(2)
    assert -3 * point.free_energy_error / np.log(2) < gap < slack
    assert point.distortion == pytest.approx(distortion, rel=0.05)
    assert point.converged


@pytest.mark.parametrize("prior", ["boltzmann", "mixture", "table"])
@pytest.mark.usefixtures("no_rough_checks")
def test_independent_bits(prior):
    rows = np.random.default_rng(0).random((24_000, 6)) < 0.3
    options = {"n_steps": 500} if prior == "boltzmann" else {}
    curve = rate_distortion(rows, "hamming", [3, 1.5], prior=prior, random_state=0, **options)
    assert [point.beta for point in curve.points] == [3, 1.5]
    for point in curve.points:
        level = 1 / (1 + np.exp(point.beta))
        assert_just_above(point, 6 * level, 6 * (entropy(0.3) - entropy(level)), slack=0.06)
        assert np.interp(6 * level, curve.reference[0][::-1], curve.reference[1][::-1]) == pytest.approx(
            point.rate, abs=0.06
        )
        assert point.code_bits > 6 * (entropy(0.3) - entropy(max(min(point.code_distortion / 6, 0.3), 1e-9)))


@pytest.mark.usefixtures("no_rough_checks")
def test_reverse_water_filling():
    variances = np.array([4, 1, 0.05])
    rows = (
        np.random.default_rng(0).normal(size=(24_000, 3))
        * np.sqrt(variances)
        @ np.linalg.qr(np.ones((3, 3)) + np.eye(3))[0]
    )
    point = rate_distortion(rows, "squared", [2], random_state=0, n_steps=300).points[0]
    assert_just_above(point, 0.25 + 0.25 + 0.05, np.log2(16 * 4) / 2, slack=0.05)


def test_weighted_hamming_and_default_betas():
    rows = np.random.default_rng(0).random((40_000, 1)) < 0.4
    curve = rate_distortion(rows, Hamming(up=3, down=1), prior="table", random_state=0)
    assert len(curve.points) >= 5
    for point in curve.points:
        exact = blahut_arimoto([0.6, 0.4], [[0, 3], [1, 0]], point.beta)
        assert_just_above(point, exact.distortion, exact.rate, slack=0.02)


def test_rows_are_coded_by_their_nearest_word():
    assert (
        code_distortion(
            np.array([[0, 0, 0], [1, 1, 1]]),
            np.array([[1, 1, 0], [0, 0, 1]]),
            ColumnKinds.all_binary(3),
            Hamming(1, 5, 1),
        )
        == 1.5
    )


@pytest.mark.parametrize(
    ("rows", "betas", "message"),
    [(np.full((50, 2), 0.5), [1], "all 0 and 1"), (np.eye(3), [1], "held out"), (np.eye(30), [1, -2], "positive")],
)
def test_bad_input(rows, betas, message):
    with pytest.raises(InputError, match=message):
        rate_distortion(rows, "hamming", betas)


def test_a_low_rank_mixture_wins_on_curved_data_and_is_scored_exactly():
    generator = np.random.default_rng(0)
    angles = generator.uniform(0, 2 * np.pi, (3000, 1)) * np.arange(1, 36)
    rows = np.hstack([np.cos(angles), np.sin(angles)]) / np.tile(np.arange(1, 36), 2) ** 0.5
    (point,) = rate_distortion(rows[:2800], "squared", [8], test=rows[2800:], random_state=0).points
    assert point.prior == "low-rank mixture"
    family = point.model.families["continuous"]
    noise = 1 / 16
    logs = []
    costs = []
    for mean, axes, variances in zip(
        family.means @ family.basis + family.centre, family.axes @ family.basis, family.variances, strict=True
    ):
        covariance = axes.T * variances @ axes
        logs.append(multivariate_normal.logpdf(rows[2800:], mean, covariance + noise * np.eye(70)))
        left = noise * np.linalg.inv(covariance + noise * np.eye(70))
        costs.append(np.square((rows[2800:] - mean) @ left).sum(axis=1) + np.trace(left @ covariance))
    logs = np.array(logs) + np.log(point.model.weights)[:, None] + 35 * np.log(2 * np.pi * noise)
    assert point.free_energy == pytest.approx(-logsumexp(logs, axis=0).mean(), rel=1e-3)
    assert point.distortion == pytest.approx((softmax(logs, axis=0) * costs).sum(axis=0).mean(), rel=2e-3)
