"""Patches, and image files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import integrate, ndimage, stats

from debolt import BoltzmannMachine, Denoiser, Flip, Gaussian, PatchDenoiser
from debolt.images import overlaps
from debolt.images.clipping import Clipping
from debolt.images.levels import image_noise_level
from debolt.io.images.image_files import read_image


def scene(height=60, width=72, dark=60, light=190):
    down, across = np.mgrid[:height, :width]
    return np.where((down // 15 + across // 24) % 2, light, dark).astype(float)


def noisy(stored_image, sigma=20):
    return stored_image + np.random.default_rng(0).normal(0, sigma, stored_image.shape)


def error(first, second):
    return np.sqrt(np.mean((np.asarray(first, float) - second) ** 2))


def test_patches_denoise_and_say_how_well():
    clean = scene(120, 144)
    model = PatchDenoiser(Gaussian(20), random_state=0)
    true = error(model.fit_denoise([noisy(clean)])[0], clean)
    assert true < 5
    assert model.remaining_error_.low < true < model.remaining_error_.high < np.sqrt(60)


def test_tiles_leave_no_seams(monkeypatch):
    images = np.stack([noisy(scene(60, 64)), noisy(scene(60, 64))[::-1]])
    model = PatchDenoiser(Gaussian(20), 5, random_state=0).fit(images)
    whole = model.denoise(images)
    monkeypatch.setattr(overlaps, "_CELLS_A_TILE", 3000)
    np.testing.assert_allclose(model.denoise(images), whole, atol=0.02)


@pytest.mark.parametrize("prior", [None, BoltzmannMachine((10,), n_steps=400)])
def test_bilevel_images(prior):
    clean = (scene() > 100).astype(np.uint8)
    model = PatchDenoiser(Flip(0.1), 4, prior, random_state=0)
    wrong = (model.fit_denoise([Flip(0.1).corrupt(clean, 0)])[0] != clean).mean()
    assert wrong < 0.025
    assert model.remaining_error_.value == pytest.approx(wrong, abs=0.012)


def test_clipped_moments_match_quadrature():
    mean, variance, _ = Clipping(0, 255).moments(np.array(240.0), 30)
    first, second = (
        integrate.quad(lambda x, k=k: min(x, 255) ** k * stats.norm.pdf(x, 240, 30), 0, 600, points=[255])[0]
        for k in (1, 2)
    )
    assert (mean, variance) == pytest.approx((first, second - first**2))


def test_paper_stays_white_and_night_black(debolt):
    clean = scene(120, 144, dark=0, light=255)
    Image.fromarray(noisy(clean, 25).round().clip(0, 255).astype(np.uint8)).save("in.png")
    assert image_noise_level([np.asarray(Image.open("in.png"))]).sigma == pytest.approx(25, rel=0.1)
    debolt("denoise", "in.png", "-o", "out.png", "--noise", "gaussian:auto")
    out = np.asarray(Image.open("out.png"))
    assert out[clean == 255].mean() > 252
    assert out[clean == 0].mean() < 3


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        ("a.png", np.uint8, 4),
        ("a.png", np.uint16, 3),
        ("a.png", np.uint16, 1),
        ("a.png", np.uint16, 2),
        ("a.tif", np.uint16, 4),
    ],
)
def test_depth_and_alpha_are_kept(debolt, name, dtype, channels):
    scale = np.iinfo(dtype).max / 255
    clean = np.repeat(scene()[:, :, None], channels, axis=2) * scale
    stored = noisy(clean, 10 * scale).astype(dtype).squeeze()
    imagecodecs.imwrite(name, stored) if name.endswith("png") else tifffile.imwrite(name, stored)
    debolt("denoise", name, "-o", f"out{name}", "--noise", f"gaussian:{10 * scale}", "--patch", 4)
    out = imagecodecs.imread(f"out{name}")
    colours = channels - (channels + 1) % 2
    assert (out.shape, out.dtype) == (stored.shape, dtype)
    assert error(np.atleast_3d(out)[:, :, :colours], clean[:, :, :colours]) < 4 * scale
    assert np.array_equal(np.atleast_3d(out)[:, :, colours:], np.atleast_3d(stored)[:, :, colours:])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_read_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.arange(200, dtype=np.uint8).reshape(10, 20)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.jpg").pixels[:, :, 0], ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    )


def test_palettes_give_colours_and_two_tones_come_back(debolt):
    bits = Flip(0.05).corrupt((scene() > 100).astype(np.uint8), 0)
    image = Image.fromarray(bits).convert("P")
    image.putpalette([250, 240, 200, 0, 0, 90])
    image.save("in.png")
    debolt("denoise", "in.png", "-o", "out.png", "--noise", "flip:0.05")
    wanted = np.where(scene()[:, :, None] > 100, [0, 0, 90], [250, 240, 200])
    assert (np.asarray(Image.open("out.png")) != wanted).mean() < 0.01


def test_a_flat_image_works(debolt):
    Image.new("L", (40, 40), 77).save("flat.png")
    for noise in ("gaussian:10", "gaussian:auto"):
        debolt("denoise", "flat.png", "-o", "out.png", "--noise", noise)
        assert (np.asarray(Image.open("out.png")) == 77).all()


def test_one_bad_file_costs_no_other_its_result(debolt):
    folder = debolt.folder / "in"
    folder.mkdir()
    Image.fromarray(noisy(scene(), 10).astype(np.uint8)).save(folder / "grey.png")
    Image.fromarray(noisy(np.dstack([scene(45, 50)] * 3), 10).astype(np.uint8)).save(folder / "colour.tif")
    Image.new("L", (3, 3)).save(folder / "tiny.png")
    (folder / "cut.png").write_bytes((folder / "grey.png").read_bytes()[:300])
    result = debolt.run("denoise", "in", "-o", "out", "--noise", "gaussian:10")
    assert result.exit_code == 1
    assert "cut.png is damaged" in result.stderr
    assert "tiny.png: an image of 3×3 is smaller" in result.stderr
    assert error(Image.open("out/grey.png"), scene()) < 4
    assert error(Image.open("out/colour.tif"), scene(45, 50)[:, :, None]) < 4
    debolt.refuses("denoise", "in", "-o", "in", "--noise", "gaussian:10", saying="inputs")
    debolt.refuses(
        "denoise",
        "in/grey.png",
        "-o",
        "x.png",
        "--noise",
        "gaussian:10",
        "--patch",
        61,
        saying="smaller than the 61×61 patch",
    )


def test_each_image_is_done_in_its_own_depth_and_wrong_units_are_noticed(debolt):
    (debolt.folder / "in").mkdir()
    for name, scale, dtype in (("a", 1, np.uint8), ("b", 1, np.uint8), ("deep", 257, np.uint16)):
        Image.fromarray((scale * noisy(scene(), 10)).astype(dtype)).save(f"in/{name}.png")
    debolt("denoise", "in", "-o", "out", "--noise", "gaussian:auto")
    assert error(np.asarray(Image.open("out/deep.png")) / 257, scene()) < 4
    assert error(Image.open("out/a.png"), scene()) < 4
    assert "white is 65535" in debolt("denoise", "in/deep.png", "-o", "x.png", "--noise", "gaussian:10").stderr


def test_a_saved_patch_model_takes_other_sizes(debolt):
    np.save("small.npy", noisy(np.stack([scene(30, 48)] * 6)))
    np.save("large.npy", noisy(scene())[None])
    debolt("fit", "small.npy", "-o", "m.safetensors", "--noise", "gaussian:20")
    debolt("denoise", "large.npy", "-o", "out.npy", "--model", "m.safetensors", "--uncertainty", "sd.npy")
    assert error(np.load("out.npy"), scene()) < 8
    assert 0 < np.load("sd.npy").mean() < 20
    assert "nats a patch" in debolt("score", "m.safetensors", "large.npy").stdout


@pytest.mark.parametrize("fault", [None, "too strong", "correlated", "salt", "shot noise", "shared by the colours"])
def test_images_that_contradict_their_noise_get_no_claim(fault):
    generator = np.random.default_rng(0)
    clean = scene(90, 96)
    white = generator.normal(0, 10, clean.shape)
    stored_image = {
        None: clean + white,
        "too strong": clean + white / 2,
        "correlated": clean + 3.5 * ndimage.gaussian_filter(white, 1),
        "salt": np.where(generator.random(clean.shape) < 0.01, 255, clean + white),
        "shot noise": clean + white * clean / 140,
        "shared by the colours": np.dstack([share * clean + white for share in (1, 0.8, 0.6)]),
    }[fault]
    model = Denoiser(Gaussian(10), patch=4, random_state=0)
    model.fit_denoise([stored_image])
    assert (model.noise_fits_, model.remaining_error_ is not None) == (fault is None, fault is None)


def test_a_model_of_other_images_does_not_spoil_one():
    model = Denoiser(Gaussian(10), patch=4, random_state=0).fit([noisy(np.dstack([scene()] * 3), 10)])
    blue = np.full((60, 60, 3), [40.0, 60, 180])
    (estimate,) = model.denoise([noisy(blue, 10)])
    assert error(estimate, blue) <= error(noisy(blue, 10), blue)
    np.testing.assert_allclose(estimate.mean(axis=(0, 1)), blue[0, 0], atol=0.5)
