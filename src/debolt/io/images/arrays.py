"""A bare array in a .npy or .npz file, as one image or stack."""

from pathlib import Path

import numpy as np

from debolt.io.files import numpy_files
from debolt.io.images.stored_image import Origin, StoredImage, check_size
from debolt.runtime.errors import InputError

_MAX_CHANNELS = 4  # A last axis that is longer is an image's width.


def read(path: Path, part: str | None) -> StoredImage:
    """Read an array whose last axes are (height, width), or (height, width, channels). Any others count slices."""
    array = numpy_files.read_array(path, part)
    if array.ndim < 2 or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"an image is numbers with two or more axes, and {path} is {array.dtype} in {array.shape}")
    pixels = array
    if array.ndim == 2 or array.shape[-1] > _MAX_CHANNELS:
        pixels = array[..., None]
    check_size(path, pixels[..., 0].size)
    if pixels.ndim > 4:
        pixels = pixels.reshape(-1, *pixels.shape[-3:])
    pixels = np.array(pixels, pixels.dtype.newbyteorder("="), order="C")
    return StoredImage(pixels, origin=Origin(path, shape=array.shape))
