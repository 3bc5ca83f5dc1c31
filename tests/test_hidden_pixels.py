"""Predicting hidden pixels, and denoising images under noise of any shape with no noise given."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from test_images import error, noisy, scene

from debolt import Denoiser, Gaussian, PatchDenoiser
from debolt.images import blind_spot, polishing
from debolt.images.grain import estimate_grain
from debolt.images.perceptron import Perceptron

NOISES = {
    "white": lambda clean, generator: generator.normal(clean, 20),
    "few photons": lambda clean, generator: 200.0 * generator.poisson(clean / 200),
    "speckle": lambda clean, generator: generator.exponential(clean),
    "Rician": lambda clean, generator: np.hypot(generator.normal(clean, 60), generator.normal(0, 60, clean.shape)),
    "heavy tails": lambda clean, generator: clean + 10 * generator.standard_t(3, clean.shape),
}


def denoised(image, noise=None):
    model = PatchDenoiser(noise)
    return model.fit_denoise([image])[0], model.found_[0]


def test_the_perceptron_learns_a_mean_and_a_variance_under_skewed_noise():
    generator = np.random.default_rng(0)
    features = generator.uniform(-1, 1, (400, 256, 1)).astype(np.float32)
    stds = 0.3 + 0.2 * features[..., 0]
    targets = np.abs(features[..., 0]) + stds * (generator.exponential(size=stds.shape) - 1).astype(np.float32)
    perceptron = Perceptron(1, generator)
    perceptron.fit(zip(features, targets, strict=True), len(targets))
    mean, log_variance = perceptron.predict(np.array([[-0.7], [0.3], [0.8]], np.float32))
    np.testing.assert_allclose(mean, [0.7, 0.3, 0.8], atol=0.04)
    np.testing.assert_allclose(np.exp(log_variance / 2), [0.16, 0.36, 0.46], rtol=0.12)


def test_a_prediction_is_blind_to_its_own_pixel():
    noise = np.random.default_rng(0).standard_normal((1, 96, 96, 1))
    prediction = blind_spot.predict(noise, np.ones(noise.shape[:3], bool))
    assert abs(np.mean(prediction.mean * noise)) < 0.01
    assert np.median(prediction.std) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("name", NOISES)
def test_no_structure_is_invented_in_a_smooth_field(name):
    for seed, slope in enumerate((0, 0.8)):
        clean = 100 + slope * np.arange(-28, 28) + np.zeros((56, 1))
        seen = NOISES[name](clean, np.random.default_rng(seed))
        estimate, _ = denoised(seen)
        blur = ndimage.gaussian_filter(seen, 2)
        stripes, blur_stripes = (np.abs(image - ndimage.gaussian_filter(image, 2)).max() for image in (estimate, blur))
        assert stripes < blur_stripes
        assert np.ptp(estimate - clean) < np.ptp(blur - clean)
        assert estimate.mean() == pytest.approx(seen.mean(), rel=0.01)


def test_speckle_is_removed_better_than_by_any_box_filter():
    clean = np.where(np.arange(96) < 48, 100.0, 400) + np.zeros((96, 1))
    seen = NOISES["speckle"](clean, np.random.default_rng(0))
    best_box = min(error(ndimage.uniform_filter(seen, side), clean) for side in range(3, 19, 2))
    assert error(denoised(seen)[0], clean) < best_box


def test_faint_stars_keep_their_light():
    peaks = np.zeros((128, 128))
    peaks[20::44, 20::44] = 1
    light = ndimage.gaussian_filter(peaks, 1)
    seen = noisy(50 * light / light.max(), 10)
    aperture = ndimage.distance_transform_edt(peaks == 0) <= 4
    assert 0.95 < denoised(seen)[0][aperture].sum() / seen[aperture].sum() < 1.1


def test_a_field_of_sharp_stars_keeps_most_of_its_light():
    peaks = np.zeros((128, 128))
    peaks[12::26, 12::26] = 1
    light = ndimage.gaussian_filter(peaks, 0.7)
    seen = noisy(50 * light / light.max(), 10)
    aperture = ndimage.distance_transform_edt(peaks == 0) <= 2.1
    assert 0.8 < denoised(seen)[0][aperture].sum() / seen[aperture].sum() < 1.1


def test_a_lone_peak_is_kept_only_if_the_noise_cannot_explain_it():
    seen = np.random.default_rng(0).standard_normal((1, 64, 64))
    estimate = ndimage.gaussian_filter(seen, (0, 1, 1))
    seen[0, 20, [20, 44]] = [3, 12]
    estimate[0, 20, [20, 44]] = [1.4, 10]
    kept = polishing._without_specks(seen, estimate, np.ones(seen.shape))
    assert kept[0, 20, 20] < 1
    assert kept[0, 20, 44] == pytest.approx(10)
    assert kept.sum() == pytest.approx(estimate.sum(), abs=1e-3)


def test_a_mosaic_is_denoised_as_four_planes():
    gains = np.tile([[0.5, 1], [1, 0.3]], (33, 35))[:65, :69]
    clean = gains * scene(65, 69, 200, 900)
    seen = np.random.default_rng(0).poisson(clean)
    estimate, words = denoised(seen)
    assert "mosaic" in words
    assert error(estimate, clean) < 0.4 * error(seen, clean)
    assert "mosaic" not in denoised(noisy(scene(40, 40)))[1]


def test_close_print_is_left_as_it_is():
    page = Image.new("L", (128, 128), 255)
    for line in range(8):
        ImageDraw.Draw(page).text((0, 16 * line), "quick brown wizards jump"[line:], 0, ImageFont.load_default(14))
    np.testing.assert_array_equal(denoised(np.asarray(page))[0], page)


def test_a_missing_pixel_leaves_denoising_on():
    clean = scene(48, 48)
    seen = noisy(clean)
    seen[20, 10] = np.nan
    assert error(denoised(seen)[0], clean) < 7
    is_seen = ~np.isnan(seen)
    np.testing.assert_allclose(denoised(seen, Gaussian(0))[0][is_seen], seen[is_seen], atol=1e-4)


def test_a_finished_photograph_is_unchanged_outside_its_mask():
    photograph = noisy(ndimage.gaussian_filter(scene(64, 64), 1.5), 1.5).round()
    is_masked = np.eye(64, dtype=bool)
    estimate = Denoiser(blank=-1).fit_denoise([np.where(is_masked, -1, photograph)])[0]
    np.testing.assert_array_equal(estimate[~is_masked], photograph[~is_masked])
    assert error(estimate[is_masked], photograph[is_masked]) < 5


def test_even_texture_with_a_direction_and_no_colour_is_not_grain():
    white = np.random.default_rng(0).standard_normal((160, 160, 3))
    ground = np.linspace(60, 200, 160)[:, None, None] * [1, 0.8, 0.6]
    grain = ndimage.gaussian_filter(white, (0.6, 0.6, 0))
    fur = ndimage.gaussian_filter(white[:, :, :1], (0.9, 0.4, 0))
    assert estimate_grain((ground + 20 * grain).round()[None]) is not None
    assert estimate_grain((ground + 20 * fur).round()[None]) is None


def test_grain_is_told_from_texture():
    generator = np.random.default_rng(0)
    clean = ndimage.gaussian_filter(scene(40, 40).repeat(4, axis=0).repeat(4, axis=1), 1.5)
    grain = ndimage.gaussian_filter(generator.standard_normal(clean.shape), 0.7)
    patchiness = np.exp(20 * ndimage.gaussian_filter(generator.standard_normal(clean.shape), 8))
    assert estimate_grain((clean + 25 * grain)[None, :, :, None]) is not None
    assert estimate_grain((clean + 25 * grain * patchiness)[None, :, :, None]) is None
    assert estimate_grain(noisy(clean, 5)[None, :, :, None]) is None


def test_a_quiet_ground_does_not_hide_the_noise_of_bright_objects():
    clean = np.full((64, 64), 0.3)
    clean[16:48, 16:48] = 150
    seen = np.random.default_rng(0).poisson(clean)
    assert error(denoised(seen)[0], clean) < 0.5 * error(seen, clean)
