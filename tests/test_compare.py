"""The figure of `denoise --compare`, read back from its pixels."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from debolt import Flip

NOISE = ("--noise", "gaussian:10")
NOISY = np.random.default_rng(0).normal(np.linspace(60, 190, 32), 10, (2, 3, 32, 32)).round().transpose(0, 2, 3, 1)


def panels(name):
    """Give each panel in reading order, at its image's size. They are the figure's large patches off the white."""
    figure = np.asarray(Image.open(name).convert("RGB"))
    regions, _ = ndimage.label((figure < 255).any(axis=2))
    boxes = [box for box in ndimage.find_objects(regions) if min(figure[box].shape[:2]) > 200]
    boxes.sort(key=lambda box: (box[0].start, box[1].start))
    return [figure[box][8::16, 8::16].squeeze() for box in boxes]


@pytest.mark.parametrize(
    "pixels", [NOISY[0].astype("u1"), 100 * NOISY[0, ..., :1].astype("u2"), NOISY[:1, ..., :1].repeat(2, 0) / 255]
)
def test_the_panels_are_the_input_the_output_and_their_difference(debolt, pixels):
    np.save("a.npy", pixels)
    debolt(
        "denoise", "a.npy", "--image", "-o", "b.npy", "--compare", "c.png", "--noise", f"gaussian:{pixels.std() / 4}"
    )
    output = np.load("b.npy")
    for panel, values in zip(panels("c.png"), (pixels, output, pixels - output), strict=True):
        shown = np.broadcast_to(values.reshape(-1, *values.shape[-3:])[0], panel.shape)
        assert np.corrcoef(panel.ravel(), shown.ravel())[0, 1] > 0.99


def test_a_folder_has_a_line_for_each_image_and_none_is_overwritten(debolt):
    Path("in").mkdir()
    for name, pixels in zip("ab", NOISY, strict=True):
        Image.fromarray(pixels.astype("u1")).save(f"in/{name}.png")
    debolt.refuses("denoise", "in", "-o", "out", "--compare", "in/b.png", saying="one of this command's inputs")
    debolt.refuses("denoise", "in", "-o", "out", "--compare", "out/b.png", saying="one of the denoised images")
    debolt("denoise", "in", "-o", "out", "--compare", "out/c.png", *NOISE)
    assert len(panels("out/c.png")) == 6


def test_images_that_are_modelled_as_rows_are_drawn_too(debolt):
    np.save("a.npy", Flip(0.1).corrupt(np.tile(np.eye(4), (100, 1, 1)), 0))
    arguments = "--noise", "flip:0.1", "--prior", "independent", "--compare", "c.svg"
    assert "shows 6 of the 100 images" in debolt("denoise", "a.npy", "-o", "b.npy", *arguments).stderr
    assert Path("c.svg").read_text().count("<image") == 18
    assert (np.load("b.npy") == np.eye(4)).mean() > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o b.npy --compare c.png", "give --image"),
        ("--image -o b.tif --compare b.tif", "same file"),
        ("--image -o b.tif --compare c.txt", "draws .png"),
        ("--image -o b.tif --compare nowhere/c.png", "doesn't exist"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_first(debolt, options, message):
    np.save("a.npy", NOISY[0, ..., 0])
    debolt.refuses("denoise", "a.npy", *options.split(), *NOISE, saying=message)
