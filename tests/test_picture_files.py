"""A picture file comes back as it came."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from test_pictures import error, noisy, scene

CLEAN = scene(40, 48)
GREY = noisy(CLEAN, 8).astype(np.uint8)
RGB = noisy(np.dstack([CLEAN] * 3), 8).astype(np.uint8)
HALF = np.full(CLEAN.shape, 128, np.uint8)
TOLD = ("--noise", "gaussian:8")


def layers(*shape):
    return noisy(np.broadcast_to(CLEAN, (*shape, 40, 48)), 8)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (layers(5).astype(np.uint16), {"photometric": "minisblack", "metadata": None, "description": "Five slices"}),
        (
            layers(2, 2, 2).astype(np.uint16),
            {"imagej": True, "metadata": {"axes": "TZCYX", "unit": "um", "spacing": 3}},
        ),
        (layers(3).astype(np.uint8), {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
        (layers(2).astype(np.float32), {"ome": True, "metadata": {"axes": "CYX"}}),
        (layers(3).astype(np.uint8), {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}),
        (np.moveaxis(layers(5), 0, 2).astype(np.uint8), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.moveaxis(layers(4), 0, 2).astype(np.uint8), {"photometric": "separated"}),
        (layers().astype(np.float32), {"photometric": "miniswhite"}),
        (layers().astype(np.int16) - 150, {"datetime": "2020:01:02 03:04:05"}),
        (layers().astype(np.uint8), {"photometric": "miniswhite", "software": "Scope 3"}),
    ],
)
def test_tiff_variants(debolt, stored, options):
    tifffile.imwrite("in.tif", stored, resolution=(9.25, 4.5), **options)
    debolt("denoise", "in.tif", "-o", "out.tif", *TOLD, "--uncertainty", "sd.tif")
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        for name in ("photometric", "resolution", "resolutionunit", "description", "software", "datetime", "dtype"):
            assert getattr(before.pages[0], name) == getattr(after.pages[0], name)
        assert (before.series[0].axes, before.series[0].shape) == (after.series[0].axes, after.series[0].shape)
        clean = (CLEAN[:, :, None] if stored.shape[-1] < 48 else CLEAN) - 150 * (stored.dtype == np.int16)
        assert error(after.asarray(), clean) < 3.5
    assert tifffile.imread("sd.tif").size == stored.size


@pytest.mark.parametrize(
    ("stored", "options", "shown"),
    [
        (np.dstack([GREY, HALF // 2]), {"photometric": "miniswhite", "extrasamples": [2]}, 255 - CLEAN),
        (np.dstack([RGB // 2, HALF]), {"photometric": "rgb", "extrasamples": [1]}, CLEAN),
        (((GREY + 8) // 17), {"bitspersample": 4}, CLEAN),
        (GREY, {"photometric": "palette", "colormap": np.tile(np.arange(256, dtype=np.uint16), (3, 1))}, CLEAN),
    ],
)
def test_tiffs_look_as_they_did_in_either_format(debolt, stored, options, shown):
    tifffile.imwrite("in.tif", stored, **options)
    debolt("denoise", "in.tif", "-o", "out.tif")
    debolt("denoise", "out.tif", "-o", "out.png")
    result = np.atleast_3d(Image.open("out.png"))
    assert error(result[:, :, 0], shown) < (9.5 if "bitspersample" in options else 4)  # Four bits are 17 apart.
    if "extrasamples" in options:
        np.testing.assert_array_equal(result[:, :, -1], stored[:, :, -1])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_is_kept_and_its_thumbnail_is_not(debolt, suffix):
    exif, thumbnail = Image.Exif(), io.BytesIO()
    exif.update({33432: "Someone", 274: 6})
    exif.get_ifd(34665)[36867] = "2020:01:02 03:04:05"
    Image.fromarray(RGB).save(thumbnail, "JPEG")
    Image.fromarray(RGB).save("in.jpg", exif=exif.tobytes() + thumbnail.getvalue(), dpi=(300, 150))
    debolt("denoise", "in.jpg", "-o", f"out.{suffix}")
    debolt("denoise", f"out.{suffix}", "-o", f"again.{suffix}")
    with Image.open(f"again.{suffix}") as result:
        assert (result.size, result.getexif().get(274, 1), result.getexif()[33432]) == ((40, 48), 1, "Someone")
        assert result.getexif().get_ifd(34665)[36867] == "2020:01:02 03:04:05"
        assert suffix == "webp" or np.allclose(np.array(result.info["dpi"], float), (150, 300), atol=0.1)
    assert thumbnail.getvalue()[-200:] not in (debolt.folder / f"out.{suffix}").read_bytes()


def test_a_deep_png_keeps_its_text(debolt):
    from debolt.files.pictures import _write_deep_png

    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "Stripes")
    _write_deep_png(debolt.folder / "in.png", RGB * np.uint16(257), {"pnginfo": text})
    debolt("denoise", "in.png", "-o", "out.png")
    assert Image.open("out.png").text == {"Title": "Stripes"}
    assert error(Image.open("out.png"), CLEAN[:, :, None]) < 4


def test_whatever_pillow_opens_is_read(debolt):
    (debolt.folder / "in").mkdir()
    for suffix in ("bmp", "gif", "pgm", "webp", "tga", "jp2", "pcx"):
        Image.fromarray(GREY).save(f"in/a.{suffix}", lossless=True)
    Image.fromarray(RGB).convert("CMYK").save("in/inks.jpg", quality=100)
    debolt("denoise", "in", "-o", "out")
    assert len(outputs := list((debolt.folder / "out").iterdir())) == 8
    assert all(error(Image.open(own).convert("L"), CLEAN) < 4 for own in outputs)
    assert Image.open("out/inks.jpg").mode == "CMYK"


def test_what_a_format_would_lose_is_refused(debolt):
    tifffile.imwrite("stack.tif", layers(5).astype(np.uint8), photometric="minisblack")
    debolt.refuses("denoise", "stack.tif", "-o", "out.png", saying="can't hold this picture's slices")
    Image.fromarray(GREY).save("film.gif", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    debolt.refuses("denoise", "film.gif", "-o", "out.gif", saying="is an animation")
    Image.fromarray(GREY > 100).save("bits.png")
    debolt.refuses("denoise", "bits.png", "-o", "out.png", saying="Say what the noise is")
