"""Where denoised picture files go: one file for one, and a folder for a folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from debolt.arrays import Array
from debolt.cli.outputs import write_rows
from debolt.errors import InputError
from debolt.files import numpy_files, pictures
from debolt.files.atomic import check_output, replacing
from debolt.sources.source import Source


def check_outputs(source: Source, outputs: list[Path]) -> None:
    for out in outputs:
        if out.suffix.lower() in numpy_files.SUFFIXES:
            check_output(out, source.inputs)
            source.rows()
        elif source.path.is_dir():
            if (out.exists() and not out.is_dir()) or out.suffix.lower() in pictures.SUFFIXES:
                raise InputError(f"a folder of pictures gives a folder, or .npy, and {out} is named like a file")
            for target in [out / file.name for file in source.pictures] if out.exists() else [out]:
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
    if out.suffix.lower() in numpy_files.SUFFIXES:
        stack = np.stack([np.atleast_3d(result) for result in results])
        stack = stack[..., 0] if stack.shape[-1] == 1 else stack
        write_rows(out, stack if source.path.is_dir() else stack[0])
        return
    if source.path.is_dir():
        out.mkdir(exist_ok=True)
    for (file, picture), result in zip(source.pictures.items(), results, strict=True):
        target, values = out / file.name if source.path.is_dir() else out, result.reshape(picture.pixels.shape)
        if measurements and target.suffix.lower() in (".tif", ".tiff"):
            picture = pictures.Picture(values.astype(np.float32))
        elif measurements and picture.pixels.dtype == bool:
            picture, values = pictures.Picture(values.astype(np.uint8)), 255 * values
        with replacing(target) as draft:
            pictures.write_picture(draft, picture, values)
