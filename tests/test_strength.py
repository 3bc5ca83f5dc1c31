"""Denoising images more or less than their noise calls for."""

import numpy as np
import pytest
from PIL import Image

from debolt import Denoiser, Gaussian, InputError, Laplace, PatchDenoiser, Poisson

CLEAN = 120 + 60 * np.sin(np.arange(40) / 3) * np.cos(np.arange(36) / 5)[:, None]
NOISY = Gaussian(10).corrupt(CLEAN, random_state=0)


@pytest.mark.parametrize(
    ("noise", "doubled"),
    [(Gaussian(10), Gaussian(20)), (Laplace(7), Laplace(14)), (Poisson(0.5, 6, 10), Poisson(2, 12, 10))],
)
def test_strength_multiplies_a_given_standard_deviation(noise, doubled):
    denoiser = Denoiser(noise, strength=2)
    (stronger,) = denoiser.fit_denoise([NOISY])
    np.testing.assert_allclose(stronger, Denoiser(doubled).fit_denoise([NOISY])[0], atol=1e-3)
    assert denoiser.noise_fits_ and denoiser.remaining_error_ is None


@pytest.mark.parametrize("strength", [0.5, 2])
def test_strength_multiplies_an_estimated_standard_deviation(strength):
    (estimate,) = Denoiser(strength=strength).fit_denoise([NOISY])
    levels = [5, 10, 20]
    distances = [np.std(estimate - Denoiser(Gaussian(level)).fit_denoise([NOISY])[0]) for level in levels]
    assert levels[np.argmin(distances)] == 10 * strength


def test_strength_applies_to_a_saved_model(debolt):
    Image.fromarray(NOISY.round().astype(np.uint8)).save("in.png")
    PatchDenoiser(Gaussian(10), patch=3, random_state=0).fit([NOISY]).save("m")
    debolt("denoise", "in.png", "-o", "half.npy", "--model", "m", "--strength", 0.5)
    debolt("denoise", "in.png", "-o", "five.npy", "--model", "m", "--noise", "gaussian:5")
    np.testing.assert_allclose(np.load("half.npy"), np.load("five.npy"), atol=1e-3)


@pytest.mark.parametrize("strength", [0, -1, np.nan, np.inf, "2", None])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises(InputError, match="must be a positive number"):
        Denoiser(Gaussian(10), strength=strength).fit_denoise([NOISY])


def test_strength_is_refused_for_rows_and_for_flips():
    with pytest.raises(InputError, match="is for images"):
        Denoiser(Gaussian(10), strength=2).fit(NOISY)
    with pytest.raises(InputError, match="flip noise has none"):
        Denoiser("flip:0.1", patch=3, strength=2).fit_denoise([np.eye(8)])
