"""Where denoised image files go: one file for one, and a folder for a folder."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from debolt.cli import row_outputs
from debolt.images.inputs import ImageSet
from debolt.io.files import numpy_files
from debolt.io.files.atomic import check_output, replacing
from debolt.io.images import image_files, no_data, tiff_writing
from debolt.io.images.image_files import StoredImage
from debolt.io.images.metadata import Metadata
from debolt.io.results import Quantity
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_FEW_LEVELS = 16  # In a result that spans fewer, rounding errors are a visible share of the signal.


def check_outputs(images: ImageSet, outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse, before any work, outputs that can't be written or that would lose some of an image."""
    for out in outputs:
        if out.suffix.lower() in numpy_files.SUFFIXES:
            check_output(out, inputs)
            images.check_one_size()
        elif images.is_folder:
            _check_folder(images, out, inputs)
        elif image_files.container_of(out):
            check_output(out, inputs)
            _check_container(images, out)
        elif out.suffix.lower() in image_files.SUFFIXES:
            check_output(out, inputs)
            if len(images.stored) > 1:
                raise InputError(f"{out} can't hold {len(images.stored)} images: write FITS, or name one of them")
            image_files.check_writable(out, next(iter(images.stored.values())))
        else:
            raise InputError(
                f"an image can be written as {', '.join(image_files.SUFFIXES)}, .npy or .npz, "
                f"or as FITS or NIfTI if it came so, but not as {out}"
            )


def write(images: ImageSet, out: Path, results: Sequence[Array] | Array, measurements: bool) -> None:
    """Write a result for each of the images, and note what the outputs lack that the inputs had.

    `measurements` are standard deviations or probabilities. TIFF keeps them as floats, and the rest as grey levels.
    """
    if out.suffix.lower() in numpy_files.SUFFIXES:
        _write_array(images, out, results, measurements)
        return
    if images.is_folder:
        out.mkdir(exist_ok=True)
    targets_by_loss = defaultdict(list)
    copies: dict[Path, list[tuple[StoredImage, Array]]] = defaultdict(list)
    for (file, image), result in zip(images.stored.items(), results, strict=True):
        target = out
        if images.is_folder:
            target = _name_in_folder(out, file, image)
        values = result.reshape(image.pixels.shape)
        if image_files.container_of(target):
            copies[target].append((image, values))
            continue
        if measurements:
            _write_measurements(target, image, values)
            continue
        lost = _write_image(target, image, values)
        if lost:
            targets_by_loss[", ".join(lost)].append(target)
    for target, parts in copies.items():
        _write_copy(target, parts, measurements)
    for loss, targets in targets_by_loss.items():
        others = f" and {len(targets) - 1:,} more" if len(targets) > 1 else ""
        progress.note(f"Not kept in {targets[0]}{others}: {loss}.")


def _check_container(images: ImageSet, out: Path) -> None:
    container = image_files.container_of(out)
    assert container is not None and images.source.path is not None
    if container is not image_files.container_of(images.source.path):
        raise InputError(f"{out} would be a copy of a {container.NAME} input, and this isn't one: use TIFF or .npy")


def _check_folder(images: ImageSet, out: Path, inputs: list[Path]) -> None:
    is_named_like_image = out.suffix.lower() in image_files.SUFFIXES or image_files.container_of(out)
    if (out.exists() and not out.is_dir()) or is_named_like_image:
        raise InputError(f"a folder of images gives a folder, or .npy, and {out} is named like a file")
    if not out.exists():
        check_output(out, inputs)
        return
    for file, image in images.stored.items():
        check_output(_name_in_folder(out, file, image), inputs)


def _name_in_folder(folder: Path, file: Path, image: StoredImage) -> Path:
    """Keep a file's name, but add .tif if its format can't be written or would lose some of the image."""
    if image.origin is not None:
        return folder / image.origin.path.name
    as_tiff = folder / f"{file.name}.tif"
    if file.suffix.lower() not in image_files.SUFFIXES:
        return as_tiff
    try:
        image_files.check_writable(file, image)
    except InputError:
        return as_tiff
    return folder / file.name


def _write_array(images: ImageSet, out: Path, results: Sequence[Array] | Array, measurements: bool) -> None:
    arrays = []
    for image, result in zip(images.stored.values(), results, strict=True):
        arrays.append(no_data.restored(image, result.reshape(image.pixels.shape), measurements))
    array = np.stack(arrays) if images.is_folder or len(arrays) > 1 else arrays[0]
    origin = next(iter(images.stored.values())).origin
    if origin is not None and origin.shape is not None:
        array = array.reshape(origin.shape)
    elif array.shape[-1] == 1:
        array = array[..., 0]
    row_outputs.write_array(images.source, out, array, Quantity.STD if measurements else Quantity.ESTIMATE)
    if not measurements:
        _note_array_losses(images, out)


def _note_array_losses(images: ImageSet, out: Path) -> None:
    lost = []
    for image in images.stored.values():
        if image.alpha is not None:
            lost.append("alpha")
        lost += image.metadata.lost_in("NumPy", [])
    if lost:
        progress.note(f"Not kept in {out}: {', '.join(dict.fromkeys(lost))}.")


def _write_copy(target: Path, parts: list[tuple[StoredImage, Array]], measurements: bool) -> None:
    """Write a copy of the FITS or NIfTI file that some images came from, with new values in their places."""
    values_by_index = {}
    for image, values in parts:
        assert image.origin is not None
        original = image.origin.path
        if measurements:
            values_by_index[image.origin.index] = no_data.restored(image, values, is_measurement=True)
        else:
            values_by_index[image.origin.index] = image_files.exact_values(image, values)
    container = image_files.container_of(target)
    assert container is not None
    with replacing(target) as draft:
        is_converted = container.write(draft, original, values_by_index, as_floats=measurements)
    if is_converted and not measurements:
        _note_floats(target)


def _note_floats(target: Path) -> None:
    progress.note(f"{target} holds floats, since whole numbers would round away much of its light.")


def _write_image(target: Path, image: StoredImage, values: Array) -> list[str]:
    if image_files.is_tiff_name(target) and _is_too_faint(image, values):
        _note_floats(target)
        image = tiff_writing.as_floats(image)
    with replacing(target) as draft:
        return image_files.write_image(draft, image, values)


def _write_measurements(target: Path, image: StoredImage, values: Array) -> None:
    """Write a measurement of each pixel, without the metadata that would change how its values are shown."""
    if image_files.is_tiff_name(target):
        like = tiff_writing.for_measurements(image)
    elif image.pixels.dtype == bool:
        like = StoredImage(np.zeros(values.shape, np.uint8), no_data=image.no_data)
        values = 255 * values
    else:
        like = StoredImage(
            np.zeros_like(image.pixels),
            image.alpha,
            Metadata(dpi=image.metadata.dpi),
            image.max_value,
            image.is_cmyk,
            no_data=image.no_data,
        )
    with replacing(target) as draft:
        image_files.write_image(draft, like, values)


def _is_too_faint(image: StoredImage, values: Array) -> bool:
    """Tell whether a grey image uses so few of its levels that rounding would undo much of the denoising."""
    return (
        (image.white or 0) >= 255
        and image.alpha is None
        and image.pixels.shape[-1] != 3
        and np.ptp(values) < _FEW_LEVELS
        and bool((values % 1).any())
    )
