"""Columns' scales: the transforms against closed forms, and which are chosen."""

import numpy as np
import pytest
from scipy import stats

from debolt.core.storage import from_arrays, to_arrays
from debolt.priors.scales import Scales

EVERY_SORT = Scales(np.array([1, 0, 0, 1 / 3, 1 / 2]), np.array([1, 1e-4, 5, 0.1, 2]))


def test_transforms_are_finite_increasing_and_invertible_on_the_whole_line():
    magnitudes = np.geomspace(1e-9, 1e90, 200)
    values = np.tile(np.r_[-magnitudes[::-1], 0, magnitudes][:, None], 5)
    scaled = EVERY_SORT.forward(values)
    assert np.isfinite(scaled).all() and (np.diff(scaled, axis=0) > 0).all()
    np.testing.assert_allclose(EVERY_SORT.inverse(scaled), values, rtol=1e-11)
    np.testing.assert_array_equal(scaled[:, 0], values[:, 0])
    stored = from_arrays(Scales, to_arrays(EVERY_SORT))
    np.testing.assert_array_equal(stored.forward(values), scaled)


def test_the_slope_is_the_derivative():
    values = np.tile([[-7.0], [0.3], [40.0]], 5)
    differences = (EVERY_SORT.forward(values + 1e-6) - EVERY_SORT.forward(values - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(EVERY_SORT.log_slope(values)), differences, rtol=1e-5)


def test_moments_are_those_of_a_lognormal_and_never_overflow():
    scales = Scales(np.array([0.0, 1.0]), np.array([1e-9, 1.0]))
    mean, variance = scales.moments(scales.forward(np.array([[20.0, 3.0]])), np.array([[2.25, 4.0]]))
    lognormal = stats.lognorm(1.5, scale=20)
    np.testing.assert_allclose([mean[0], variance[0]], [[lognormal.mean(), 3], [lognormal.var(), 4]], rtol=1e-6)
    assert np.isfinite(EVERY_SORT.moments(np.full((1, 5), 1e6), np.full((1, 5), 1e12))).all()


def _tables():
    generator = np.random.default_rng(0)
    normal = generator.normal(size=(600, 3))
    skewed = np.exp(normal)
    spoilt = 50 + 10 * normal
    spoilt[:3] = np.diag([1e3, 1e6, -1e4]) + 50
    piled = np.where(generator.random((600, 3)) < 0.4, [0, 1, 20], 20 + 4 * normal)
    return {
        "gaussian": (normal, [1, 1, 1]),
        "lognormal": (skewed, [0, 0, 0]),
        "negative": (-skewed, [0, 0, 0]),
        "product": (np.column_stack([skewed[:, :2], skewed[:, 0] * skewed[:, 1]]), [0, 0, 0]),
        "sum": (np.column_stack([skewed, skewed[:, 0] + skewed[:, 1]]), [1, 1, 0, 1]),
        "degrees": (np.column_stack([9 * skewed[:, 0], 32 + 16.2 * skewed[:, 0]]).round(1), [1, 1]),
        "counts with zeros": (np.floor(np.exp(2 + 1.5 * normal)), [0, 0, 0]),
        "outliers": (spoilt, [1, 1, 1]),
        "piles": (piled, [1, 1, 1]),
        "a cap": (np.minimum(20 * skewed[:, :1] ** 0.5, 20), [1]),
        "constant, empty and binary": (np.column_stack([np.ones(600), np.full(600, np.nan), normal > 2]), [1] * 5),
    }


@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("name", _tables())
def test_the_scale_that_made_the_data_is_chosen(name, missing):
    values, powers = _tables()[name]
    values = np.where(np.random.default_rng(1).random(values.shape) < missing, np.nan, values)
    np.testing.assert_array_equal(Scales.learnt(values).powers, powers)


def test_joint_moments_are_those_of_a_bivariate_lognormal():
    scales = Scales(np.array([0.0, 0.0, 1.0]), np.array([1e-9, 1e-9, 1]))
    covariance = np.array([[1, 0.5, 0.2], [0.5, 0.8, 0], [0.2, 0, 3]])
    mean, joint = scales.joint_moments(scales.forward(np.array([[2.0, 5, 7]])), covariance[None])
    expected = [2 * np.exp(0.5), 5 * np.exp(0.4), 7]
    np.testing.assert_allclose(mean[0], expected, rtol=1e-6)
    np.testing.assert_allclose(joint[0, 0], np.r_[expected[:2] * np.expm1([1, 0.5]), 0.2] * expected[0], rtol=1e-6)
