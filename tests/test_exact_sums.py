"""The shortcuts that exact inference takes, against the plain formulas."""

import numpy as np
import pytest

from debolt.priors.boltzmann.layer import Layer
from debolt.runtime.arrays import choose


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_options", [5, 243, 360, 1024])
@pytest.mark.parametrize("count", [1, 3, 20])
def test_picks_invert_the_cumulative_distribution(count, n_options, dtype):
    weights = np.random.default_rng(0).lognormal(0, 3, (50, n_options)).astype(dtype)
    weights[:, : n_options // 4] = 0
    weights[:, -1] = 0
    picks = choose(weights, count, np.random.default_rng(1))
    uniforms = np.random.default_rng(1).random((50, count))
    for row_weights, row_uniforms, row_picks in zip(weights.astype(float), uniforms, picks, strict=True):
        expected = np.searchsorted(row_weights.cumsum() / row_weights.sum(), row_uniforms)
        assert np.array_equal(row_picks, expected)


def test_a_wide_layer_is_summed_without_overflow():
    log_odds = np.stack([np.zeros(5000), np.linspace(-900, 900, 5000)])
    np.testing.assert_allclose(Layer(5000).log_sum(log_odds), np.logaddexp(0, log_odds).sum(axis=1), rtol=1e-12)
