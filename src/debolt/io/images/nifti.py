"""NIfTI-1 and NIfTI-2 volumes. A file is written back as a copy, with new bytes for its voxels."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from debolt.io.files.text import open_binary
from debolt.io.images.scaling import ScaledArray
from debolt.io.images.stored_image import StoredImage, check_size
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Header

NAME = "NIfTI"
SUFFIXES = (".nii",)

_LABEL_INTENTS = (1002, 1003)  # Each voxel is the number of a region.
_CIFTI_INTENTS = range(3000, 3100)
_MASKED_SIDE = 8  # A square of zeros this wide was masked: noise of one step or more all but never makes one.


def read(path: Path, part: str | None) -> dict[Path, StoredImage]:
    """Read a volume as a stack of its third axis. The volumes of a series follow one another in that stack."""
    require("nibabel", path)
    image = _scaled_array(path, _read_header(path)).as_image(path, 0, "the NIfTI header")
    is_masked = _masked_background(image.pixels)
    if not is_masked.any():
        return {path: image}
    if image.no_data is not None:
        is_masked |= image.no_data
    return {path: replace(image, no_data=is_masked)}


def write(path: Path, original: Path, values: dict[int, Array], as_floats: bool) -> bool:
    """Copy a file with `values[0]` for its voxels. It tells whether they were turned into floats."""
    header = _read_header(original)
    array = _scaled_array(original, header)
    stored = None if as_floats else array.restored(values[0])
    is_converted = stored is None
    if stored is None:
        stored = array.as_floats(values[0])
        header.set_data_dtype(stored.dtype)
        header.set_slope_inter(1, 0)
    if as_floats:  # The window for display suits the input's values, and not these.
        header["cal_min"] = 0
        header["cal_max"] = 0
    with open_binary(original, "rb") as source, open_binary(path, "wb") as file:
        extensions = source.read(_start_of_voxels(header))[len(header.binaryblock) :]
        file.writelines([header.binaryblock, extensions, stored.astype(header.get_data_dtype()).tobytes()])
    return is_converted


def _read_header(path: Path) -> "Nifti1Header":
    """Read the header as it is stored. That of a loaded image has lost its scale and its offset."""
    from nibabel import Nifti1Header, Nifti2Header

    with open_binary(path, "rb") as file:
        block = file.read(Nifti2Header.sizeof_hdr)
    for header_type in (Nifti1Header, Nifti2Header):
        if header_type.may_contain_header(block):
            return header_type(block[: header_type.sizeof_hdr], check=False)
    raise InputError(f"{path} has no NIfTI header")


def _start_of_voxels(header: "Nifti1Header") -> int:
    """Some writers leave the offset at zero, and put the voxels straight after the header."""
    return max(header.get_data_offset(), header.single_vox_offset)


def _scaled_array(path: Path, header: "Nifti1Header") -> ScaledArray:
    shape = header.get_data_shape()
    if header["intent_code"] in _LABEL_INTENTS or int(header["intent_code"]) in _CIFTI_INTENTS:
        raise InputError(f"{path} holds labels or a CIFTI matrix, and not an image")
    if header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} has voxels of type {header.get_value_label('datatype')}: save each part on its own")
    if sum(size > 1 for size in shape) < 2:
        raise InputError(f"{path} has the shape {shape}, and an image has two or more axes")
    n_voxels = int(np.prod(shape))
    check_size(path, n_voxels)
    with open_binary(path, "rb") as file:
        file.seek(_start_of_voxels(header))
        stored = np.frombuffer(file.read(), header.get_data_dtype(), n_voxels).reshape(shape[::-1])
    scale, offset = header.get_slope_inter()
    return ScaledArray(stored, scale or 1, offset or 0)


def _masked_background(pixels: Array) -> Array:
    """Mark the zeros that are joined to a wide square of them in their slice, as skull stripping leaves."""
    is_zero = pixels == 0
    squares = ndimage.minimum_filter(is_zero, _MASKED_SIDE, axes=(-3, -2))
    in_slice = ndimage.generate_binary_structure(2, 1)[..., None]
    structure = in_slice.reshape((1,) * (pixels.ndim - 3) + in_slice.shape)
    return ndimage.binary_propagation(squares, structure, is_zero)
