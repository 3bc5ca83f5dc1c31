"""Where denoised picture files go: one file for one, and a folder for a folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.cli.outputs import write_rows
from debolt.errors import InputError
from debolt.files import numpy_files, pictures, tiffs
from debolt.files.atomic import check_output, replacing
from debolt.sources.source import Source

_FEW_LEVELS = 16


def check_outputs(source: Source, outputs: list[Path]) -> None:
    for out in outputs:
        if out.suffix.lower() in numpy_files.SUFFIXES:
            check_output(out, source.inputs)
            source.check_one_size()
        elif source.path.is_dir():
            if (out.exists() and not out.is_dir()) or out.suffix.lower() in pictures.SUFFIXES:
                raise InputError(f"a folder of pictures gives a folder, or .npy, and {out} is named like a file")
            for target in [_in_folder(out, *own) for own in source.pictures.items()] if out.exists() else [out]:
                check_output(target, source.inputs)
        elif out.suffix.lower() in pictures.SUFFIXES:
            check_output(out, source.inputs)
            pictures.check_writable(out, source.pictures[source.path])
        else:
            raise InputError(
                f"a picture can be written as {', '.join(pictures.SUFFIXES)}, .npy or .npz, but not as {out}"
            )


def write(source: Source, out: Path, results: Sequence[Array], measurements: bool) -> None:
    """`measurements` are spreads or probabilities: TIFF keeps them as floats, and other formats as grey levels."""
    shaped = [result.reshape(own.pixels.shape) for own, result in zip(source.pictures.values(), results, strict=True)]
    if out.suffix.lower() in numpy_files.SUFFIXES:
        stack = np.stack(shaped) if source.path.is_dir() else shaped[0]
        write_rows(out, stack[..., 0] if stack.shape[-1] == 1 else stack)
        return
    if source.path.is_dir():
        out.mkdir(exist_ok=True)
    for (file, picture), values in zip(source.pictures.items(), shaped, strict=True):
        target = _in_folder(out, file, picture) if source.path.is_dir() else out
        is_tiff = target.suffix.lower() in tiffs.SUFFIXES
        if is_tiff and measurements:
            picture = pictures.Picture(values.astype(np.float32), layout=picture.layout and picture.layout.for_floats())
        elif is_tiff and _is_too_faint(picture, values):
            progress.note(f"{target} holds floats, since whole numbers would round away much of its light.")
            picture = picture.as_floats()
        elif measurements and picture.pixels.dtype == bool:
            picture, values = pictures.Picture(values.astype(np.uint8)), 255 * values
        with replacing(target) as draft:
            pictures.write_picture(draft, picture, values)


def _is_too_faint(picture: pictures.Picture, values: Array) -> bool:
    return (
        (picture.white or 0) >= 255
        and picture.alpha is None
        and picture.pixels.shape[-1] != 3
        and np.ptp(values) < _FEW_LEVELS
        and bool((values % 1).any())
    )


def _in_folder(folder: Path, file: Path, picture: pictures.Picture) -> Path:
    """Under its own name or, if its format can't be written or would lose some of it, as a TIFF."""
    try:
        pictures.check_writable(file, picture)
    except (InputError, KeyError):
        return folder / f"{file.name}.tif"
    return folder / file.name
