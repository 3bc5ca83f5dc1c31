"""FITS images, NIfTI volumes and bare arrays, from file to file. Their own libraries read what is written."""

import gzip
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from PIL import Image

from debolt import Denoiser

SIGMA = 20
NOISE = ("--noise", f"gaussian:{SIGMA}")
CLEAN = 1000 + 200 * np.sin(np.arange(32) / 5) * np.cos(np.arange(24) / 6)[:, None]
CARDS = {"OBJECT": "M 13", "CTYPE1": "RA---TAN", "CRVAL1": 250.4226, "BUNIT": "adu"}


def noisy(*slices, seed=0):
    return CLEAN + np.random.default_rng(seed).normal(0, SIGMA, (*slices, *CLEAN.shape))


def is_denoised(values, clean=CLEAN):
    return np.sqrt(np.nanmean((values - clean) ** 2)) < 0.6 * SIGMA


def bytes_of(name, index):
    with fits.open(name) as hdus:
        place = hdus[index].fileinfo()
    return Path(name).read_bytes()[place["hdrLoc"] : place["datLoc"] + place["datSpan"]]


def has_true_checksum(name, index):
    """The standard's test: an HDU's words add up to all ones, in ones' complement."""
    return int(np.frombuffer(bytes_of(name, index), ">u4").sum(dtype=np.uint64)) % (2**32 - 1) == 0


@pytest.mark.parametrize(
    ("name", "dtype", "slices"), [("a.fits", "f4", ()), ("a.fits.gz", "u2", (1, 2)), ("a.fts", "i4", ())]
)
def test_a_fits_image_keeps_its_header_type_and_axes(debolt, name, dtype, slices):
    fits.writeto(name, noisy(*slices).astype(dtype), fits.Header(CARDS))
    debolt("denoise", name, "-o", f"out{name}")
    assert fits.getheader(f"out{name}").tostring() == fits.getheader(name).tostring()
    assert is_denoised(fits.getdata(f"out{name}"))


def test_only_science_images_change(debolt):
    hdus = [fits.PrimaryHDU(header=fits.Header(CARDS))]
    for version, height in ((1, 24), (2, 20)):
        for name, values in (("SCI", noisy(seed=version)), ("ERR", noisy() / 50), ("DQ", noisy().astype("i2"))):
            hdus.append(fits.ImageHDU(values[:height], fits.Header(CARDS), name, ver=version))
    hdus.append(fits.BinTableHDU(Table({"a": [1, 2]}), name="HDRTAB"))
    fits.HDUList(hdus).writeto("a.fits", checksum=True)
    debolt("denoise", "a.fits", "-o", "b.fits", "--uncertainty", "std.fits", *NOISE)
    assert [index for index in range(8) if bytes_of("a.fits", index) != bytes_of("b.fits", index)] == [1, 4]
    assert is_denoised(fits.getdata("b.fits", 1)) and is_denoised(fits.getdata("b.fits", 4), CLEAN[:20])
    assert has_true_checksum("b.fits", 1) and has_true_checksum("b.fits", 4)
    assert 1 < fits.getdata("std.fits", 4).mean() < SIGMA
    assert fits.getval("std.fits", "CRVAL1", 4) == CARDS["CRVAL1"]

    debolt("denoise", "a.fits:1", "-o", "c.fits", "--noise", "gaussian:@a.fits:2")
    assert is_denoised(fits.getdata("c.fits", 1)) and bytes_of("c.fits", 4) == bytes_of("a.fits", 4)
    debolt.refuses("denoise", "a.fits", "-o", "b.tif", saying="can't hold 2 images")
    debolt.refuses("denoise", "a.fits:WHT", "-o", "b.fits", saying="1 (SCI), 2 (ERR)")


@pytest.mark.parametrize(("science", "ancillary"), [("SIGNAL", "SIGMA"), ("CONTINUUM", "VAR_POISSON")])
def test_a_name_that_only_starts_like_an_ancillary_one_is_science(debolt, science, ancillary):
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(noisy(), name=science), fits.ImageHDU(noisy(), name=ancillary)]
    fits.HDUList(hdus).writeto("a.fits")
    debolt("denoise", "a.fits", "-o", "b.fits", *NOISE)
    assert is_denoised(fits.getdata("b.fits", 1))
    assert bytes_of("b.fits", 2) == bytes_of("a.fits", 2)


@pytest.mark.parametrize("hdu_type", [fits.ImageHDU, fits.CompImageHDU])
def test_scaled_integers_keep_their_scale_and_their_blanks(debolt, hdu_type):
    stored = np.rint((noisy() - 900) / 0.25).astype("i2")
    stored[3:6, 4:9] = -32768
    fits.HDUList([fits.PrimaryHDU(), hdu_type(stored)]).writeto("a.fits")
    with fits.open("a.fits", "update", disable_image_compression=True) as hdus:
        hdus[1].header.update(BSCALE=0.25, BZERO=900, BLANK=-32768)
    debolt("denoise", "a.fits", "-o", "b.fits")
    written, header = fits.getdata("b.fits", header=True, do_not_scale_image_data=True)
    assert (header["BITPIX"], header["BSCALE"], header["BZERO"]) == (16, 0.25, 900)
    assert np.array_equal(written == -32768, stored == -32768)
    assert is_denoised(np.where(stored == -32768, np.nan, 900 + 0.25 * written))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u2", {"compression_type": "RICE_1"}),
        ("f4", {"compression_type": "RICE_1", "quantize_method": 1, "dither_seed": 7}),
        ("f8", {"compression_type": "GZIP_2", "quantize_level": 0}),
    ],
)
def test_tile_compression_is_kept(debolt, dtype, options):
    hdu = fits.CompImageHDU(noisy().astype(dtype), fits.Header(CARDS), tile_shape=(12, 16), **options)
    hdu.writeto("a.fits.fz", checksum=True)
    debolt("denoise", "a.fits.fz", "-o", "b.fits.fz", *NOISE)
    before, after = (fits.getheader(name, 1, disable_image_compression=True) for name in ("a.fits.fz", "b.fits.fz"))
    assert all(after[key] == before[key] for key in [*CARDS, "ZCMPTYPE", "ZBITPIX", "ZTILE1", "ZTILE2"])
    assert has_true_checksum("b.fits.fz", 1)
    (exact,) = Denoiser(NOISE[1]).fit_denoise("a.fits.fz")
    assert np.abs(fits.getdata("b.fits.fz") - exact[..., 0]).max() <= (0 if dtype == "f8" else 1)


def test_undefined_pixels_stay_so_unless_they_are_to_be_imputed(debolt):
    values = noisy()
    values[5, 6] = np.nan
    fits.writeto("a.fits", values)
    debolt("denoise", "a.fits", "-o", "b.fits")
    assert np.array_equal(np.isnan(fits.getdata("b.fits")), np.isnan(values)) and is_denoised(fits.getdata("b.fits"))
    debolt("denoise", "a.fits", "-o", "c.fits", "--blank", "nan", *NOISE)
    assert abs(fits.getdata("c.fits")[5, 6] - CLEAN[5, 6]) < 2 * SIGMA


@pytest.mark.parametrize("hdu_type", [fits.PrimaryHDU, fits.CompImageHDU])
def test_faint_counts_become_floats_and_keep_their_light(debolt, hdu_type):
    counts = np.random.default_rng(0).poisson(0.3, (32, 32)).astype("u2")
    hdu_type(counts).writeto("a.fits")
    assert "holds floats" in debolt("denoise", "a.fits", "-o", "b.fits", "--noise", "poisson:1").stderr
    assert fits.getdata("b.fits").mean() == pytest.approx(counts.mean(), rel=0.1)


def test_a_table_comes_first_unless_the_image_is_asked_for(debolt):
    table = fits.BinTableHDU(Table({"a": noisy()[0], "b": noisy()[1]}), name="STARS")
    fits.HDUList([fits.PrimaryHDU(noisy()), table]).writeto("a.fits")
    assert "give --image" in debolt("denoise", "a.fits", "-o", "b.fits", "--prior", "gaussian", *NOISE).stderr
    assert bytes_of("b.fits", 0) == bytes_of("a.fits", 0) and bytes_of("b.fits", 1) != bytes_of("a.fits", 1)
    debolt("denoise", "a.fits", "-o", "c.fits", "--image")
    assert is_denoised(fits.getdata("c.fits")) and bytes_of("c.fits", 1) == bytes_of("a.fits", 1)


@pytest.mark.parametrize(
    ("name", "image_type", "order", "slices"),
    [("a.nii", nibabel.Nifti1Image, ">", (3,)), ("a.nii.gz", nibabel.Nifti2Image, "<", (2, 2))],
)
def test_a_nifti_file_keeps_every_byte_before_its_voxels(debolt, name, image_type, order, slices):
    image = image_type(noisy(*slices).T, np.diag([-2, 2, 3, 1]), image_type.header_class(endianness=order))
    image.set_data_dtype("i2")  # It is then stored with a slope and an intercept.
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a phantom"))
    image.to_filename(name)
    debolt("denoise", name, "-o", "b.nii", "--uncertainty", "std.nii.gz")
    before = gzip.decompress(Path(name).read_bytes()) if name.endswith("gz") else Path(name).read_bytes()
    start = nibabel.load(name).dataobj.offset
    assert Path("b.nii").read_bytes()[:start] == before[:start]
    assert is_denoised(nibabel.load("b.nii").get_fdata().T)
    std = nibabel.load("std.nii.gz")
    assert np.array_equal(std.affine, image.affine) and 1 < std.get_fdata().mean() < SIGMA


def test_voxels_follow_the_header_if_it_gives_no_offset(debolt):
    content = bytearray(nibabel.Nifti1Image(noisy().T, np.eye(4)).to_bytes())
    content[108:112] = bytes(4)
    Path("a.nii").write_bytes(content)
    debolt("denoise", "a.nii", "-o", "b.nii", *NOISE)
    assert is_denoised(np.fromfile("b.nii", offset=352).reshape(CLEAN.shape))


def test_a_masked_background_stays_zero_and_hides_no_noise(debolt):
    volume = np.pad(noisy(2), [(1, 0), (10, 10), (10, 10)]).astype("i2")
    nibabel.Nifti1Image(volume.T, np.eye(4)).to_filename("a.nii")
    debolt("denoise", "a.nii", "-o", "b.nii")
    written = nibabel.load("b.nii").get_fdata().T
    assert np.array_equal(written == 0, volume == 0)
    assert is_denoised(written[1:, 10:-10, 10:-10])


def test_a_folder_keeps_each_name_and_passes_over_tables(debolt):
    Path("in").mkdir()
    chips = [fits.ImageHDU(noisy(seed=seed), name=f"CCD{seed}") for seed in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto("in/a.fits")
    Table({"a": [1]}).write("in/table.fits")
    nibabel.Nifti1Image(noisy().T, np.eye(4)).to_filename("in/b.nii.gz")
    debolt("denoise", "in", "-o", "out", *NOISE)
    assert sorted(file.name for file in Path("out").iterdir()) == ["a.fits", "b.nii.gz"]
    assert is_denoised(fits.getdata("out/a.fits", 1)) and is_denoised(fits.getdata("out/a.fits", 2))
    debolt.refuses("denoise", "in", "-o", "in", saying="one of this command's inputs")


@pytest.mark.parametrize("shape", [(24, 32), (2, 24, 32), (24, 32, 1), (1, 2, 24, 32)])
def test_a_bare_array_keeps_its_shape_and_its_archive(debolt, shape):
    values = np.resize(noisy(2), shape)
    np.savez("a.npz", frame=values, exposure=3)
    debolt("denoise", "a.npz:frame", "-o", "b.npz", "--image", *NOISE)
    written = np.load("b.npz")
    assert written["frame"].shape == shape and written["exposure"] == 3
    assert is_denoised(written["frame"].squeeze())


def test_a_bare_array_is_fitted_and_scored_as_its_image_file_is(debolt):
    pixels = noisy().astype(np.uint16)
    np.save("a.npy", pixels)
    Image.fromarray(pixels).save("a.png")
    debolt("fit", "a.npy", "-o", "m", "--image", "--patch", 3, "--components", 1, *NOISE)
    assert debolt("score", "m", "a.npy", "--image").stdout == debolt("score", "m", "a.png").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("a.fits -o b.nii", "copy of a NIfTI input"),
        ("a.fits -o b.fits --draws 2", "draws are for rows"),
        ("a.fits -o b.fits --columns x", "--columns is for tables"),
        ("a.fits -o b.fits --transpose", "read as an image"),
        ("cut.fits -o b.fits", "cut.fits is damaged"),
        ("line.fits -o b.fits", "no image with two or more axes"),
        ("cut.nii -o b.nii", "cut.nii is damaged"),
        ("text.nii -o b.nii", "no NIfTI header"),
        ("complex.nii -o b.nii", "complex64"),
        ("line.npy -o b.npy --image", "two or more axes"),
        ("a.csv -o b.csv --image", "is neither"),
    ],
)
def test_what_cannot_be_done_is_refused(debolt, command, message):
    fits.writeto("a.fits", noisy())
    fits.writeto("line.fits", noisy()[0])
    nibabel.Nifti1Image(noisy().astype("c8"), np.eye(4)).to_filename("complex.nii")
    Path("cut.fits").write_bytes(Path("a.fits").read_bytes()[:4000])
    Path("cut.nii").write_bytes(nibabel.Nifti1Image(noisy(), np.eye(4)).to_bytes()[:1000])
    Path("text.nii").write_text("no volume")
    Path("a.csv").write_text("a,b\n1,2\n")
    np.save("line.npy", CLEAN[0])
    debolt.refuses("denoise", *command.split(), saying=message)


@pytest.mark.parametrize(("library", "name"), [("astropy", "a.fits"), ("nibabel", "a.nii")])
def test_a_missing_extra_gives_the_command_that_installs_it(debolt, monkeypatch, library, name):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, library, None)
    debolt.refuses("denoise", name, "-o", "b.npy", saying=f'pip install ".[{library}]"')
