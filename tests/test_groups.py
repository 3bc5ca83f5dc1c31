"""Groups of like patches, and finding an image's noise."""

import numpy as np
import pytest
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from scipy import ndimage
from test_images import error, noisy, scene

from debolt import Denoiser, Gaussian, InputError, PatchDenoiser, Poisson, load
from debolt.images import filtering, rounds
from debolt.images.finding import find_noise

GENERATOR = np.random.default_rng(0)
CLEAN = ndimage.gaussian_filter(scene(48, 60, 40, 200).repeat(2, 0).repeat(2, 1), 1) + np.linspace(0, 30, 120)
WHITE = GENERATOR.standard_normal(CLEAN.shape)
LUCK = GENERATOR.random(CLEAN.shape)
COLOUR = CLEAN[:, :, None] * [1, 0.8, 0.6]


def denoised(image, noise=None, **options):
    model = Denoiser(noise, random_state=0, **options)
    return model.fit_denoise([image])[0], model


def found_noise(image):
    volume = image[None, :, :, None]
    return find_noise(volume, np.zeros(volume.shape, bool)).noise


def test_matching_finds_the_nearest_patches():
    plane = GENERATOR.random((1, 30, 40), np.float32)
    patches = sliding_window_view(plane[0], (8, 8))
    found = filtering.match_groups(plane, 16, 7, 30, 0)
    for reference, group in zip(filtering.reference_patches(plane.shape, 7, 0), found, strict=True):
        distances = np.square(patches - patches[divmod(reference, 40)]).sum(axis=(2, 3))
        assert distances[np.divmod(group, 40)].max() <= 1.01 * np.sort(distances, axis=None)[15]
        assert len(set(group)) == 16 and reference in group


def test_a_group_is_filtered_as_wiener_has_it():
    seen, guess = GENERATOR.normal(size=(2, 1, 8, 8 * 40)).astype(np.float32)
    found = 8 * np.arange(40, dtype=np.int32)[None]
    result = filtering.filter_groups(seen, guess, np.full(seen.shape, 0.3), found)[0]
    rows, guesses, ours = (array.reshape(8, 40, 8).swapaxes(0, 1).reshape(40, 64) for array in (seen, guess, result))
    prior = np.cov(guesses.T, bias=True)
    wanted = rows.mean(axis=0) + (rows - rows.mean(axis=0)) @ np.linalg.solve(prior + 0.3 * np.eye(64), prior)
    np.testing.assert_allclose(ours, wanted, atol=2e-3)


def test_the_noise_s_level_is_found():
    assert found_noise(CLEAN + 12 * WHITE).level == pytest.approx(12, rel=0.07)
    # A blur leaves the spectrum at long wavelengths as it was, and exp(−0.8² ω² / 2) of it in the middle band.
    grain = found_noise(CLEAN + 30 * ndimage.gaussian_filter(WHITE, 0.8))
    assert 30 * np.exp(-(0.8**2) * 1.35**2 / 2) < np.sqrt(grain.levels.item()) < 30


@pytest.mark.parametrize(
    ("words", "image", "most"),
    [
        ("white", CLEAN + 15 * WHITE, 4),
        ("correlated", CLEAN + 40 * ndimage.gaussian_filter(WHITE, 0.8), 7),
        ("changing with the light", CLEAN + np.sqrt(2 * CLEAN) * WHITE, 4.5),
        ("salt and pepper", np.where(LUCK < 0.1, 255 * (WHITE > 0), CLEAN + 2 * WHITE), 2),
        ("hot or dead", np.where(LUCK < 0.002, 900 + 50 * WHITE, CLEAN + 5 * WHITE), 2),
        ("clipped", ((CLEAN + 30 * WHITE) / 255).clip(0, 1) * 255, 8),
    ],
)
def test_a_noise_is_found_named_and_removed(words, image, most):
    result, model = denoised(image)
    assert error(result, CLEAN) < most
    assert words in model.model_.found_[0]
    if words in ("salt and pepper", "correlated"):
        assert model.remaining_error_ is None
    else:
        assert 0.6 < model.remaining_error_.value / error(result, CLEAN) < 1.5


def test_a_clean_image_is_all_but_unchanged():
    boards = [np.kron(np.indices((12, 12)).sum(axis=0) % 2, np.full((side, side), 130.0)) + 60 for side in (5, 10)]
    for clean in (CLEAN.round(), scene(96, 120), *boards, np.zeros((40, 40))):
        assert error(denoised(clean)[0], clean) < 0.5


def test_the_dark_parts_of_a_photomultiplier_s_image_count():
    generator = np.random.default_rng(0)
    light = np.geomspace(0.05, 12, 200) + np.zeros((200, 1))
    seen = generator.gamma(4 * generator.poisson(light) + 1e-9, 3) + generator.normal(0, 1, light.shape)
    noise = found_noise(seen)
    dark, bright = noise.variances(np.array([[[[2.0, 100]]]])).ravel()
    assert dark < bright / 10


def test_rare_photons_and_a_wide_border_are_not_a_drawing():
    assert found_noise(np.random.default_rng(0).poisson(CLEAN / 700)).levels.min() > 0.02
    for width, shade in ((10, 128), (60, 255), (150, 128), (60, 0)):
        bordered = np.pad(CLEAN + 10 * WHITE, width, constant_values=shade)
        assert found_noise(bordered).level == pytest.approx(10, rel=0.1)


def test_grey_stored_as_colour_is_denoised_as_grey():
    grey = CLEAN + 15 * WHITE
    np.testing.assert_array_equal(denoised(np.dstack([grey] * 3))[0], np.dstack([denoised(grey)[0]] * 3))


def test_channels_that_show_other_things_do_not_leak():
    clean = np.dstack([CLEAN, np.full(CLEAN.shape, 50), ndimage.rotate(CLEAN, 40, reshape=False, mode="mirror")])
    assert error(denoised(noisy(clean, 15), Gaussian(15))[0][:, :, 1], 50) < 1.5


@pytest.mark.parametrize("law", ["counts", "channels", "pixels"])
def test_told_noises_are_used_and_their_error_estimated(law):
    levels = {"counts": None, "channels": np.array([4.0, 10, 25]), "pixels": np.linspace(2, 40, 120) + 0 * CLEAN}[law]
    if law == "counts":
        noise = Poisson(4, 2, 10)
        seen = Poisson(4, 2, 10).corrupt(COLOUR, 0)
    else:
        noise = Gaussian(levels)
        seen = COLOUR + noisy(0 * COLOUR, 1) * (levels if law == "channels" else levels[..., None])
    result, model = denoised(seen, noise)
    assert error(result, COLOUR) < min(
        0.3 * error(seen, COLOUR), error(denoised(seen, Gaussian(np.std(seen - COLOUR)))[0], COLOUR)
    )
    claim = model.remaining_error_
    assert claim is None if law == "pixels" else claim.low < error(result, COLOUR) < claim.high
    assert not denoised(COLOUR + (seen - COLOUR) / 3, noise)[1].noise_fits_


def test_blanks_are_filled_and_the_rest_left(debolt):
    np.save("in.npy", np.where(LUCK < 0.3, -1, CLEAN)[None])
    np.save("mask.npy", LUCK < 0.3)
    for blank in ("@mask.npy", "-1"):
        debolt("denoise", "in.npy", "-o", "out.npy", "--blank", blank)
        assert error(np.load("out.npy")[0], CLEAN) < 1.5
        np.testing.assert_allclose(np.load("out.npy")[0][LUCK >= 0.3], CLEAN[LUCK >= 0.3], atol=1e-4)
    np.save("mask.npy", LUCK[1:] < 0.3)
    debolt.refuses("denoise", "in.npy", "-o", "x.npy", "--blank", "@mask.npy", saying="the mask came in the shape")


def test_neighbouring_slices_help():
    texture = 100 + 150 * ndimage.gaussian_filter(WHITE[:48, :48], 1.2)
    stack = noisy(np.stack([texture] * 5)[..., None], 20)
    alone = error(denoised(stack[2], Gaussian(20))[0][:, :, 0], texture)
    assert error(denoised(stack, Gaussian(20))[0][2, :, :, 0], texture) < 0.85 * alone


def test_tiles_and_threads_change_nothing_much(monkeypatch):
    whole = denoised(seen := CLEAN + 15 * WHITE, Gaussian(15))[0]
    np.testing.assert_array_equal(denoised(seen, Gaussian(15), n_jobs=1)[0], whole)
    monkeypatch.setattr(rounds, "_TILE_PIXELS", 60**2)
    tiled = denoised(seen, Gaussian(15))[0]
    assert error(tiled[:, 58:62], CLEAN[:, 58:62]) < 1.25 * error(whole[:, 58:62], CLEAN[:, 58:62])


def test_a_prior_is_learnt_only_when_it_is_wanted(tmp_path):
    seen = [noisy(CLEAN[:70, :70], 15)]
    model = PatchDenoiser(Gaussian("auto"), random_state=0)
    result = model.fit_denoise(seen)
    assert model.model_ is None
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(model.denoise(seen), result)
    saved = load(tmp_path / "m.safetensors")
    assert saved.noise.white_level == pytest.approx(15, rel=0.15)
    assert error(saved.denoise([noisy(CLEAN, 15)])[0], CLEAN) < 4.5


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_make_no_difference(scale):
    seen = CLEAN + 15 * WHITE
    assert error(denoised(scale * (seen + 1e4))[0] / scale - 1e4, denoised(seen)[0]) < 0.7


def test_levels_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match="one for each channel"):
        denoised(COLOUR, Gaussian([1, 2]))


@pytest.mark.parametrize("specks", [0, 0.03])
def test_drawn_lines_are_not_salt_and_pepper(specks):
    drawn = np.zeros(CLEAN.shape, bool)
    drawn[80:82, 20:90] = drawn[10:50, 100] = drawn[np.arange(5, 45), np.arange(20, 60)] = True
    image = np.where(drawn, 255, np.where(specks > LUCK, 255 * (WHITE > 0), CLEAN + 2 * WHITE))
    guess, model = denoised(image)
    assert guess[drawn].min() > 240
    assert ("salt" in model.model_.found_[0]) == bool(specks)
    assert error(guess[~drawn], CLEAN[~drawn]) < 6


@pytest.mark.parametrize("noise", [None, Poisson(1)])
def test_sharp_stars_are_neither_noise_nor_hot_pixels(noise):
    generator = np.random.default_rng(1)
    (row, column) = np.mgrid[:128, :128]
    places = generator.uniform(5, 123, (2, 40, 1, 1))
    fluxes = generator.uniform(300, 5000, (40, 1, 1))
    sky = 200 + (fluxes * np.exp(-((row - places[0]) ** 2 + (column - places[1]) ** 2) / 0.6)).sum(axis=0)
    guess, model = denoised(seen := generator.poisson(sky), noise)
    assert np.std(guess - sky) < 0.5 * np.std(seen - sky)
    assert guess[sky > 500].sum() == pytest.approx(sky[sky > 500].sum(), rel=0.02)
    assert model.noise_fits_


@pytest.mark.parametrize(("sigma", "part"), [(0, slice(None)), (6, slice(None)), (6, slice(26, 110))])
def test_print_keeps_its_strokes_and_full_stops(sigma, part):
    page = Image.new("L", (160, 160), 235)
    for line in range(8):
        ImageDraw.Draw(page).text((25, 25 + 13 * line), "fix it: 3.14, 1.250; iii.", 20)
    guess = denoised(noisy(clean := np.asarray(page)[part, part], sigma))[0]
    assert error(guess, clean) <= 0.8 * sigma
    assert np.abs(guess - clean).max() <= 6 * sigma


@pytest.mark.parametrize("noise", [[], ["--noise", "poisson:1"]])
def test_a_few_photons_keep_their_light(debolt, noise):
    counts = np.random.default_rng(0).poisson(CLEAN / 300).astype(np.uint16)
    tifffile.imwrite("in.tif", counts, imagej=True, metadata={"unit": "um"})
    assert "contradicts" not in debolt("denoise", "in.tif", "-o", "out.tif", *noise).stderr
    with tifffile.TiffFile("out.tif") as out:
        assert out.imagej_metadata["unit"] == "um"
        assert out.asarray().mean() == pytest.approx(counts.mean(), rel=0.06)
        assert error(out.asarray(), CLEAN / 300) < 0.4 * error(counts, CLEAN / 300)
