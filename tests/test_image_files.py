"""An image file comes back as it came, but for its noise."""

import io
import json
import re
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from test_images import error, noisy, scene

from debolt import Denoiser
from debolt.images.inputs import read_images
from debolt.io.images.image_files import as_bilevel, check_writable, read_image, write_image
from debolt.io.images.no_data import mirrored_into
from debolt.io.images.tiff_writing import for_measurements
from debolt.io.source import Source
from debolt.runtime.errors import InputError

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
        for name in ("photometric", "resolution", "resolutionunit", "software", "datetime", "dtype"):
            assert getattr(before.pages[0], name) == getattr(after.pages[0], name)
        # OME's UUID identifies the input file, so the output must not have it.
        assert after.pages[0].description == re.sub(' UUID="[^"]*"', "", before.pages[0].description)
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
    exif = Image.Exif()
    thumbnail = io.BytesIO()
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


def test_whatever_pillow_opens_is_read(debolt):
    (debolt.folder / "in").mkdir()
    for suffix in ("bmp", "gif", "pgm", "webp", "tga", "jp2", "pcx"):
        Image.fromarray(GREY).save(f"in/a.{suffix}", lossless=True)
    Image.fromarray(RGB).convert("CMYK").save("in/inks.jpg", quality=100)
    debolt("denoise", "in", "-o", "out")
    assert len(outputs := list((debolt.folder / "out").iterdir())) == 8
    assert all(error(Image.open(output).convert("L"), CLEAN) < 4 for output in outputs)
    assert Image.open("out/inks.jpg").mode == "CMYK"


def test_what_a_format_would_lose_is_refused(debolt):
    tifffile.imwrite("stack.tif", layers(5).astype(np.uint8), photometric="minisblack")
    debolt.refuses("denoise", "stack.tif", "-o", "out.png", saying="can't hold this image's slices")
    Image.fromarray(GREY).save("film.gif", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    debolt.refuses("denoise", "film.gif", "-o", "out.gif", saying="is an animation")
    Image.fromarray(GREY > 100).save("bits.png")
    debolt.refuses("denoise", "bits.png", "-o", "out.png", saying="Say what the noise is")


# The tests below copy a file through the reader and the writer, and read the copy with another decoder.

WRITTEN = ("tif", "png", "jpg", "webp", "avif", "jp2", "pnm", "bmp", "tga", "gif")
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><dc:title>Crème</dc:title></x:xmpmeta>'.encode()
IPTC = b"\x1c\x02\x78\x00\x06A cat."
GEO_TAGS = [
    (33550, "d", 3, (30.0, 30.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 5e5, 4.6e6, 0.0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


def copy(source, target):
    """Write a file's own pixels to another file, and return what the writer says is lost."""
    stored_image = read_image(Path(source))
    check_writable(Path(target), stored_image)
    return ", ".join(write_image(Path(target), stored_image, stored_image.pixels.astype(float)))


def encode(path, samples, bits):
    suffix = path.suffix[1:]
    n_channels = samples.shape[2]
    samples = samples[..., 0] if n_channels == 1 else samples
    if suffix == "tif":
        photometric = "rgb" if n_channels > 2 else "minisblack"
        alpha = [2] if n_channels in (2, 4) else None
        tifffile.imwrite(path, samples, photometric=photometric, extrasamples=alpha, bitspersample=bits)
    elif suffix == "pnm":
        header = b"P%d %d %d %d\n" % (5 + (n_channels == 3), samples.shape[1], samples.shape[0], 2**bits - 1)
        path.write_bytes(header + samples.astype(samples.dtype.newbyteorder(">")).tobytes())
    elif suffix == "avif":
        path.write_bytes(imagecodecs.avif_encode(samples, 100, bitspersample=bits, speed=10))
    elif suffix == "jp2":
        colour_space = "SRGB" if n_channels > 2 else "GRAY"
        path.write_bytes(imagecodecs.jpeg2k_encode(samples, bitspersample=bits, colorspace=colour_space, planar=False))
    else:
        path.write_bytes(imagecodecs.png_encode(samples))


def decode(path):
    """Return a file's samples, and the value of white among them."""
    suffix = path.suffix[1:]
    content = path.read_bytes()
    if suffix == "tif":
        with tifffile.TiffFile(path) as file:
            return file.asarray(), 2 ** file.pages[0].bitspersample - 1
    if suffix == "pnm":
        header = re.match(rb"P.\s(\d+) (\d+)\s(\d+)\s", content)
        width, height, white = map(int, header.groups())
        return np.frombuffer(content[header.end() :], ">u2" if white > 255 else "u1").reshape(height, width, -1), white
    if suffix == "avif":
        return imagecodecs.avif_decode(content), 2 ** content[content.index(b"pixi") + 9] - 1
    if suffix == "jp2":
        return imagecodecs.jpeg2k_decode(content), 2 ** (content[content.index(b"ihdr") + 14] + 1) - 1
    if suffix == "png":  # This decoder widens 2 and 4 bits to 8.
        samples = imagecodecs.png_decode(content)
        white = 2 ** content[24] - 1
        return samples // (np.iinfo(samples.dtype).max // white), white
    with Image.open(path) as image:
        return np.asarray(image.convert("RGBA")), 255


@st.composite
def stored_images(draw):
    """Draw a format, a depth that it has, and samples that reach black and white."""
    depths = {"tif": (2, 4, 8, 10, 12, 16), "pnm": (4, 8, 12, 16), "avif": (8, 10, 12), "jp2": (8, 12, 16)}
    depths["png"] = (8, 16)
    suffix = draw(st.sampled_from(sorted(depths)))
    bits = draw(st.sampled_from(depths[suffix]))
    n_channels = draw(st.sampled_from((1, 3) if suffix == "pnm" else (1, 2, 3, 4)))
    shape = (draw(st.integers(5, 13)), draw(st.integers(5, 13)), n_channels)
    samples = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 2**bits, shape)
    samples[0, 0] = 0
    samples[0, 1] = 2**bits - 1
    return suffix, bits, samples.astype(np.uint8 if bits <= 8 else np.uint16)


@settings(max_examples=40)
@given(stored_images())
def test_samples_keep_their_depth_and_units_in_any_pair_of_formats(folder, image):
    suffix, bits, samples = image
    source = folder / f"in.{suffix}"
    encode(source, samples, bits)
    n_colours = 3 if samples.shape[2] > 2 else 1
    np.testing.assert_array_equal(read_image(source).pixels, samples[..., :n_colours])
    for out_suffix in WRITTEN:
        target = folder / f"out.{out_suffix}"
        try:
            lost = copy(source, target)
        except InputError:
            assert out_suffix not in (suffix, "tif")
            assert bits > 8 or samples.shape[2] > n_colours
            continue
        result, white = decode(target)
        result = np.atleast_3d(result)
        assert white >= 2**bits - 1
        assert ("the units" in lost) == (white != 2**bits - 1)
        assert white == 2**bits - 1 or out_suffix not in (suffix, "tif", "pnm", "jp2")
        expected = samples * (white / (2**bits - 1))
        tolerance = {"jpg": 0.06 * white, "avif": 0.06 * white}.get(out_suffix, 0.51)
        np.testing.assert_allclose(result[..., :n_colours], expected[..., :n_colours], atol=tolerance)
        if samples.shape[2] > n_colours:
            np.testing.assert_allclose(result[..., -1], expected[..., -1], atol=tolerance)


def photograph(path, artist, orientation, byteorder):
    """Save a phone's image, whose main Exif directory repeats its width and height."""
    exif = Image.Exif()
    exif.endian = byteorder
    exif.update({256: 12, 257: 8, 274: orientation, 315: artist})
    exif[34665] = {34855: 800, 40962: 12, 40963: 8}
    exif[34853] = {1: "N"}
    Image.fromarray(RGB[:8, :12]).save(path, exif=exif.tobytes(), xmp=XMP, icc_profile=SRGB_PROFILE, lossless=True)


@settings(max_examples=12)
@given(
    suffixes=st.permutations(("tif", "png", "jpg", "webp", "avif", "jp2")),
    artist=st.text(st.characters(categories=["L"]), min_size=1, max_size=6),
    orientation=st.integers(1, 8),
    byteorder=st.sampled_from("<>"),
)
def test_a_photograph_keeps_its_metadata_through_any_chain_of_formats(folder, suffixes, artist, orientation, byteorder):
    previous = folder / "photograph.webp"
    photograph(previous, f"José {artist}".encode(), orientation, byteorder)
    with Image.open(previous) as image:
        expected = ImageOps.exif_transpose(image)
    for suffix in (*suffixes, "last.png"):
        target = folder / f"chain.{suffix}"
        assert copy(previous, target) == ""
        previous = target
        with Image.open(target) as image:
            assert image.size == expected.size
            assert error(image, np.asarray(expected)) < 4
            if suffix == "jp2":  # Pillow reads none of its metadata, but the next format shows whether it is there.
                continue
            exif = image.getexif()
            assert exif[315].encode("latin-1").decode() == f"José {artist}"
            assert exif.get(274, 1) == 1
            assert exif.get_ifd(34665) == {34855: 800, 40962: expected.width, 40963: expected.height}
            assert exif.get_ifd(34853) == {1: "N"}
            assert (image.info["xmp"], image.info["icc_profile"]) == (XMP, SRGB_PROFILE)


@pytest.mark.parametrize("suffix", WRITTEN)
def test_each_kind_of_metadata_is_kept_or_named(folder, suffix):
    resources = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + struct.pack(">I", len(IPTC)) + IPTC + b"\0"
    extra = b""
    for marker, data in ((0xED, resources), (0xEC, b"Ducky\0settings"), (0xFE, b"A remark")):
        extra += struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data
    exif = Image.Exif()
    exif[315] = "Someone"
    Image.fromarray(RGB).save(folder / "full.jpg", exif=exif, xmp=XMP, extra=extra)
    lost = copy(folder / "full.jpg", folder / f"out.{suffix}")
    content = (folder / f"out.{suffix}").read_bytes()
    pieces = {"Exif": b"Someone", "XMP": XMP, "IPTC": IPTC, "comment": b"A remark", "Ducky": b"Ducky\0settings"}
    for name, data in pieces.items():
        assert (data in content) != (name in lost), name
    assert "resolution" not in lost
    if suffix in ("jpg", "tif"):
        with Image.open(folder / f"out.{suffix}") as image:
            assert IptcImagePlugin.getiptcinfo(image)[2, 120] == b"A cat."


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "jp2", "bmp"])
def test_the_resolution_is_kept(folder, suffix):
    tifffile.imwrite(folder / "scan.tif", GREY, resolution=(100, 50), resolutionunit="centimeter", software=False)
    assert copy(folder / "scan.tif", folder / f"out.{suffix}") == ""
    with Image.open(folder / f"out.{suffix}") as image:
        np.testing.assert_allclose(np.array(image.info["dpi"], float), (254, 127), rtol=1e-4)


def test_a_makers_note_stays_where_its_offsets_expect_it(folder):
    exif = Image.Exif()
    exif.update({256: 48, 257: 40, 34665: {37500: b"a note with offsets"}})
    Image.fromarray(RGB).save(folder / "camera.jpg", exif=exif)
    copy(folder / "camera.jpg", folder / "out.jpg")
    with Image.open(folder / "camera.jpg") as before, Image.open(folder / "out.jpg") as after:
        assert after.getexif().get_ifd(34665)[37500] == b"a note with offsets"
        offset = before.info["exif"].index(b"a note")
        assert after.info["exif"].index(b"a note") == offset
    copy(folder / "camera.jpg", folder / "out.tif")
    assert (folder / "out.tif").read_bytes().index(b"a note") == offset - len(b"Exif\0\0")
    with Image.open(folder / "out.tif") as image:
        assert image.getexif().get_ifd(34665)[37500] == b"a note with offsets"
        np.testing.assert_array_equal(image, read_image(folder / "camera.jpg").pixels)


def test_a_makers_note_that_cannot_stay_is_named(folder):
    exif = Image.Exif()
    exif.update({270: "long" * 20000, 34665: {37500: b"a note with offsets"}})
    Image.fromarray(RGB).save(folder / "far.png", exif=exif)
    assert copy(folder / "far.png", folder / "out.png") == "the camera maker's note"


def test_metadata_that_is_too_large_or_damaged_is_named(folder):
    Image.fromarray(RGB).save(folder / "odd.webp", xmp=XMP * 1000, exif=b"no tags here")
    assert copy(folder / "odd.webp", folder / "out.jpg") == "XMP, Exif that can't be read"


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("samples", [RGB, RGB * np.uint16(257)])
def test_a_png_keeps_its_chunks(folder, samples):
    kept = [
        png_chunk(b"gAMA", struct.pack(">I", 35000)),
        png_chunk(b"cICP", bytes([9, 16, 0, 1])),
        png_chunk(b"tEXt", b"Title\0Stripes"),
        png_chunk(b"bKGD", struct.pack(">3H", 1, 2, 3)),
        png_chunk(b"prVt", b"safe to copy"),
    ]
    plain = imagecodecs.png_encode(samples)
    (folder / "rich.png").write_bytes(plain[:33] + b"".join(kept) + png_chunk(b"prVT", b"unsafe") + plain[33:])
    assert copy(folder / "rich.png", folder / "out.png") == "the chunk prVT"
    assert all(chunk in (folder / "out.png").read_bytes() for chunk in kept)
    assert "the gamma" in copy(folder / "rich.png", folder / "out.tif")


def test_a_deep_avif_keeps_its_colour_space(folder):
    encoded = imagecodecs.avif_encode(RGB * np.uint16(4), bitspersample=10, primaries=9, transfer=16, speed=10)
    (folder / "hdr.avif").write_bytes(encoded)
    assert copy(folder / "hdr.avif", folder / "out.avif") == ""
    assert b"nclx\0\x09\0\x10" in (folder / "out.avif").read_bytes()
    copy(folder / "hdr.avif", folder / "out.png")
    assert png_chunk(b"cICP", bytes([9, 16, 0, 1])) in (folder / "out.png").read_bytes()


def test_netpbm_keeps_any_white_and_its_comments(folder):
    (folder / "plain.pgm").write_bytes(b"P2\n# exposure 3\n3 2\n1000\n0 1 2\n500 999 1000\n")
    assert copy(folder / "plain.pgm", folder / "out.pgm") == ""
    raster = struct.pack(">6H", 0, 1, 2, 500, 999, 1000)
    assert (folder / "out.pgm").read_bytes() == b"P5\n# exposure 3\n3 2\n1000\n" + raster


@pytest.mark.parametrize("suffix", ["tif", "png", "pbm", "bmp", "tga", "gif"])
def test_a_fax_is_read_and_written(folder, suffix):
    Image.fromarray(GREY[:, :45] > 100).save(folder / "fax.tif", compression="group4")
    copy(folder / "fax.tif", folder / f"out.{suffix}")
    with Image.open(folder / f"out.{suffix}") as image:
        np.testing.assert_array_equal(np.asarray(image.convert("L")) == 255, GREY[:, :45] > 100)


def test_a_gif_keeps_colours_that_fit_in_its_palette(folder):
    colours = np.dstack([GREY, GREY // 2, 255 - GREY])
    Image.fromarray(colours).save(folder / "tinted.png")
    assert copy(folder / "tinted.png", folder / "tinted.gif") == ""
    np.testing.assert_array_equal(decode(folder / "tinted.gif")[0][..., :3], colours)


def test_a_gif_keeps_its_transparency(folder):
    opaque = GREY > 100
    Image.fromarray(np.dstack([GREY, opaque * np.uint8(255)])).save(folder / "cutout.png")
    assert copy(folder / "cutout.png", folder / "out.gif") == ""
    samples, _ = decode(folder / "out.gif")
    np.testing.assert_array_equal(samples[..., 3] == 255, opaque)
    np.testing.assert_array_equal(samples[..., 0][opaque], GREY[opaque])


def test_a_palette_tiff_with_alpha_is_read(folder):
    image = Image.frombytes("PA", (48, 40), np.dstack([GREY, HALF]).tobytes())
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(folder / "palette.tif")
    copy(folder / "palette.tif", folder / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(folder / "out.tif"), image.convert("RGBA"))


private_tags = st.dictionaries(
    st.integers(60000, 60010),
    st.one_of(
        st.tuples(st.just("s"), st.text("aé日", min_size=1, max_size=9).map(str.encode)),
        st.tuples(st.sampled_from("HId"), st.lists(st.integers(0, 60000), min_size=1, max_size=5)),
    ),
    max_size=3,
)


@settings(max_examples=30)
@given(
    pages=st.lists(private_tags, min_size=1, max_size=3),
    dtype=st.sampled_from(["u1", "u2", "i2", "u4", "i4", "f4", "f8", "12 bits"]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
    storage=st.sampled_from([{}, {"tile": (16, 16)}, {"compression": "lzw"}]),
)
def test_every_page_of_a_tiff_keeps_its_tags(folder, pages, dtype, byteorder, bigtiff, storage):
    stack = np.random.default_rng(0).integers(0, 120, (len(pages), 18, 21))
    if dtype == "12 bits":
        dtype = "u2"
        storage = {"bitspersample": 12}
    stack = stack.astype(dtype)
    if stack.dtype.kind in "iu" and "bitspersample" not in storage:
        stack[0, 0, 0] = np.iinfo(dtype).max
    with tifffile.TiffWriter(folder / "tagged.tif", byteorder=byteorder, bigtiff=bigtiff) as writer:
        for plane, tags in zip(stack, pages, strict=True):
            extratags = [(code, kind, len(value), value) for code, (kind, value) in tags.items()]
            writer.write(plane, extratags=extratags, metadata=None, **storage)
    assert copy(folder / "tagged.tif", folder / "out.tif") == ""
    with tifffile.TiffFile(folder / "tagged.tif") as before, tifffile.TiffFile(folder / "out.tif") as after:
        for old, new, tags in zip(before.pages, after.pages, pages, strict=True):
            np.testing.assert_array_equal(new.asarray(), old.asarray(), strict=True)
            assert {code for code in new.tags.keys() if code >= 60000} == set(tags)  # noqa: SIM118
            for code in tags:
                assert (new.tags[code].dtype, new.tags[code].value) == (old.tags[code].dtype, old.tags[code].value)


@pytest.mark.parametrize(
    ("shape", "options", "page_shape"),
    [
        ((9, 8, 1), {}, (9, 8)),
        ((9, 8, 2), {"photometric": "minisblack", "extrasamples": [2]}, (9, 8)),
        ((9, 8, 4), {"photometric": "rgb", "extrasamples": [0]}, (9, 8, 4)),
    ],
)
def test_a_map_of_measurements_has_a_value_for_each_sample_but_alpha(folder, shape, options, page_shape):
    tifffile.imwrite(folder / "samples.tif", np.zeros(shape, np.uint8), **options)
    like = for_measurements(read_image(folder / "samples.tif"))
    values = np.random.default_rng(0).random(like.pixels.shape, np.float32)
    write_image(folder / "out.tif", like, values)
    np.testing.assert_array_equal(tifffile.imread(folder / "out.tif", key=0), values.reshape(page_shape), strict=True)


def test_descriptions_in_any_alphabet_are_kept(folder):
    stack = layers(2).astype(np.uint8)
    tifffile.imwrite(folder / "both.tif", stack, description="5 µm".encode(), metadata={"axes": "TYX", "dose": 3})
    copy(folder / "both.tif", folder / "out.tif")
    with tifffile.TiffFile(folder / "out.tif") as file:
        assert file.pages[0].description == "5 µm"
        assert json.loads(file.pages[0].description1) == {"axes": "TYX", "dose": 3, "shape": [2, 40, 48]}


def write_ome_pair(folder, planes):
    """Write one image whose two channels are in two files."""
    entries = ""
    for channel in range(2):
        entries += f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="1">'
        entries += f'<UUID FileName="c{channel}.ome.tif">urn:uuid:{channel}</UUID></TiffData>'
    for channel, plane in enumerate(planes):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{channel}"><Image ID="Image:0" Name="Cells"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="48" SizeY="40" SizeC="2" SizeZ="1" SizeT="1">{entries}</Pixels></Image></OME>'
        )
        tifffile.imwrite(
            folder / f"c{channel}.ome.tif", plane, description=xml, metadata=None, software=f"Camera {channel}"
        )


@pytest.mark.parametrize("name", ["c0.ome.tif", "c1.ome.tif"])
def test_an_ome_output_stands_alone(tmp_path, name):
    planes = layers(2).astype(np.uint16)
    write_ome_pair(tmp_path, planes)
    copy(tmp_path / name, tmp_path / "out.ome.tif")
    (tmp_path / "c1.ome.tif").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="planes that can't be found"):
        read_image(tmp_path / "c0.ome.tif")
    (tmp_path / "c0.ome.tif").unlink()
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        assert (file.series[0].kind, file.series[0].axes, file.series[0].name) == ("ome", "CYX", "Cells")
        np.testing.assert_array_equal(file.asarray(), planes)
    assert b"uuid" not in (tmp_path / "out.ome.tif").read_bytes().lower()
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        assert [page.software for page in file.pages] == ["Camera 0", "Camera 1"]


def test_the_files_of_one_ome_image_are_denoised_once_and_never_overwritten(debolt):
    (debolt.folder / "in").mkdir()
    write_ome_pair(debolt.folder / "in", layers(2).astype(np.uint16))
    debolt.refuses("denoise", "in/c0.ome.tif", "-o", "in/c1.ome.tif", saying="inputs")
    assert "is one image with c1.ome.tif" in debolt("denoise", "in", "-o", "out", *TOLD).stderr
    assert [file.name for file in (debolt.folder / "out").iterdir()] == ["c0.ome.tif"]


def test_each_ome_series_keeps_its_planes_and_a_pyramid_is_named(folder):
    stacks = layers(2, 3).astype(np.uint8)
    with tifffile.TiffWriter(folder / "pyramid.ome.tif") as writer:
        for stack in stacks:
            writer.write(stack, subifds=1, photometric="minisblack", metadata={"axes": "ZYX"})
            writer.write(stack[:, ::2, ::2], subfiletype=1, photometric="minisblack")
    assert copy(folder / "pyramid.ome.tif", folder / "out.ome.tif") == "the levels of lower resolution"
    with tifffile.TiffFile(folder / "out.ome.tif") as file:
        assert [series.axes for series in file.series] == ["ZYX", "ZYX"]
        np.testing.assert_array_equal([series.asarray() for series in file.series], stacks)


@pytest.mark.parametrize(("dtype", "no_data"), [("i2", -9999), ("f4", -3.4028234663852886e38), ("f4", np.nan)])
def test_a_map_keeps_its_place_and_its_no_data_pixels(debolt, dtype, no_data):
    rows, columns = np.indices(CLEAN.shape)
    outside = rows + columns < 36
    stored = np.where(outside, no_data, GREY.astype(dtype))
    tifffile.imwrite("map.tif", stored, extratags=[*GEO_TAGS, (42113, "s", 0, str(no_data))])
    debolt("denoise", "map.tif", "-o", "out.tif", "--uncertainty", "sd.tif")
    result = tifffile.imread("out.tif")
    np.testing.assert_array_equal(result[outside], stored[outside], strict=True)
    assert error(result[~outside], CLEAN[~outside]) < 4
    np.testing.assert_array_equal(np.isnan(tifffile.imread("sd.tif")), outside)
    for name in ("out.tif", "sd.tif"):
        with tifffile.TiffFile(name) as file:
            assert [file.pages[0].tags[code].value for code, *_ in GEO_TAGS] == [tag[3] for tag in GEO_TAGS]


def test_no_data_pixels_are_imputed_only_on_request(debolt):
    stored = GREY.astype(np.int16)
    stored[5, 5] = -9999
    tifffile.imwrite("map.tif", stored, extratags=[(42113, "s", 0, "-9999")])
    debolt("denoise", "map.tif", "-o", "out.npy", *TOLD)
    assert np.load("out.npy")[5, 5] == -9999
    debolt("denoise", "map.tif", "-o", "out.tif", "--blank", "-9999", *TOLD)
    assert abs(tifffile.imread("out.tif")[5, 5] - CLEAN[5, 5]) < 10
    assert Denoiser("gaussian:8").fit_denoise("map.tif")[0][5, 5, 0] == -9999


def test_a_pixel_with_data_never_gets_the_no_data_value(folder):
    tifffile.imwrite(folder / "map.tif", np.array([[0, 3], [-2, 5]], np.int16), extratags=[(42113, "s", 0, "0")])
    stored_image = read_image(folder / "map.tif")
    write_image(folder / "out.tif", stored_image, np.array([[7, 0.2], [0.2, 4]])[..., None])
    assert tifffile.imread(folder / "out.tif").tolist() == [[0, 1], [-1, 4]]


def test_a_mask_page_marks_no_data_and_is_kept(folder):
    inside = GREY > 100
    with tifffile.TiffWriter(folder / "masked.tif") as writer:
        writer.write(np.where(inside, GREY // 200 * 9 + 1, GREY).astype(np.uint8), extratags=GEO_TAGS, metadata=None)
        writer.write(inside, subfiletype=4, metadata=None)
    stored_image = as_bilevel(read_image(folder / "masked.tif"), folder / "masked.tif")
    write_image(folder / "out.tif", stored_image, np.ones(stored_image.pixels.shape))
    np.testing.assert_array_equal(tifffile.imread(folder / "out.tif", key=0), np.where(inside, 10, GREY))
    np.testing.assert_array_equal(tifffile.imread(folder / "out.tif", key=1), inside)
    assert copy(folder / "masked.tif", folder / "out.png") == "the georeferencing, the mask"


@given(st.integers(0, 999), st.sampled_from([0.1, 0.6, 0.95]))
def test_mirroring_uses_only_pixels_that_have_data(seed, share):
    pixels = np.arange(1, 181).reshape(2, 5, 6, 3)
    no_data = np.random.default_rng(seed).random(pixels.shape) < share
    mirrored = mirrored_into(np.where(no_data, -1, pixels), no_data)
    np.testing.assert_array_equal(mirrored[~no_data], pixels[~no_data])
    assert np.isin(mirrored, pixels[~no_data]).all()


@pytest.mark.parametrize(
    ("n_usual", "odd_one", "failure"),
    [(2, GREY * np.uint16(257), ""), (2, GREY > 100, "it is binary"), (50, GREY * np.uint16(257), "share one model")],
)
def test_a_folder_mixes_depths_unless_its_images_share_a_model(tmp_path, n_usual, odd_one, failure):
    for number in range(n_usual):
        Image.fromarray(GREY).save(tmp_path / f"{number}.png")
    Image.fromarray(odd_one).save(tmp_path / "odd.png")
    images = read_images(Source(tmp_path, path=tmp_path))
    assert len(images.pixels) == n_usual + (not failure)
    assert failure in "".join(images.failures)


def test_a_note_names_what_an_output_lacks(debolt):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "Stripes")
    Image.fromarray(GREY).save("in.png", pnginfo=text)
    assert "Not kept in out.bmp: the text 'Title'." in debolt("denoise", "in.png", "-o", "out.bmp", *TOLD).stderr
