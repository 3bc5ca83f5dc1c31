"""A subclass of `Density` or `Swaps` works with only the one method that its base asks for."""

import numpy as np
import pandas as pd
import pytest

from conftest import clustered_bits, clustered_points
from debolt import Denoiser, Flip, Laplace, Mixture, Poisson
from debolt.channels.density import Density
from debolt.channels.swaps import Swaps
from debolt.core.kinds import ColumnKinds
from debolt.runtime.errors import InputError


class TwoSidedExponential(Density):
    def __init__(self, scale):
        self.scale = scale

    def log_likelihood(self, observed, clean):
        return -np.abs(observed - clean) / self.scale - np.log(2 * self.scale)


class SymmetricFlips(Swaps):
    def __init__(self, rate):
        self.rate = rate

    def confusion(self, kinds):
        matrix = [[1 - self.rate, self.rate], [self.rate, 1 - self.rate]]
        return np.tile(matrix, (len(kinds), 1, 1))


def test_a_log_likelihood_is_enough_for_a_noise_on_numbers():
    noisy = Laplace(0.7).corrupt(clustered_points(300), 0)
    noisy[::7, 0] = np.nan
    model = Mixture(3, noise=Laplace(0.7), random_state=0).fit(noisy)
    expected = model.denoise(noisy)
    np.testing.assert_allclose(model.denoise(noisy, noise=TwoSidedExponential(0.7)), expected, atol=0.02)


def test_a_denoiser_takes_a_noise_that_has_only_a_log_likelihood():
    clean = clustered_points(200)
    noisy = pd.DataFrame(Laplace(0.7).corrupt(clean, 0))
    denoised = Denoiser(noise=TwoSidedExponential(0.7), prior=Mixture(3), random_state=0).fit_transform(noisy)
    assert np.mean((denoised.to_numpy() - clean) ** 2) < np.mean((noisy.to_numpy() - clean) ** 2)


def test_a_confusion_matrix_is_enough_for_a_noise_on_categories():
    clean, _ = clustered_bits(300, 8)
    noisy = SymmetricFlips(0.1).corrupt(clean, 0)
    assert (noisy != clean).mean() == pytest.approx(0.1, abs=0.02)
    expected = Mixture(3, noise=Flip(0.1), random_state=0).fit(noisy).denoise(noisy)
    denoised = Mixture(3, noise=SymmetricFlips(0.1), random_state=0).fit(noisy).denoise(noisy)
    np.testing.assert_array_equal(denoised, expected)
    assert SymmetricFlips(0.1).describe() == "SymmetricFlips, rate 0.1"


@pytest.mark.parametrize(
    ("scale", "message"),
    [(np.nan, "must be finite"), (np.ones(3), "has shape"), ("wide", "must be a number"), (-1.0, "no probability")],
)
def test_bad_parameters_are_refused_by_default(scale, message):
    observed = np.ones((5, 2))
    kinds = ColumnKinds.all_continuous(2)
    noise = TwoSidedExponential(scale)
    with pytest.raises(InputError, match=message):
        noise.check(observed, kinds)
        noise.tilt(observed, kinds)


@pytest.mark.parametrize("noise", [Laplace([1.0, 2.0]), Poisson([1.0, 2.0], [0.5, 0.5])], ids=["laplace", "poisson"])
def test_a_list_serves_as_an_array_of_parameters(noise):
    noisy = noise.corrupt(np.full((50, 2), 20.0), 0)
    expected = Mixture(1, noise=noise.map_parameters(np.array), random_state=0).fit(noisy).denoise(noisy)
    np.testing.assert_array_equal(Mixture(1, noise=noise, random_state=0).fit(noisy).denoise(noisy), expected)
