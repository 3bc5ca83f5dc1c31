"""debolt denoise --compare."""

from pathlib import Path

import numpy as np

from debolt.images.inputs import ImageSet
from debolt.io.files.atomic import check_output, replacing
from debolt.io.images import image_files, no_data
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks import plots
from debolt.tasks.comparison_figure import MAX_IMAGES, Comparison, draw_comparisons
from debolt.tasks.denoising.images import ImagesResult, PatchJob
from debolt.tasks.denoising.job import Job, Result
from debolt.tasks.denoising.tables import TableJob, TableResult, WholeImagesJob

_SUFFIXES = (*plots.SUFFIXES, ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


def check(job: Job, path: Path, inputs: list[Path], out: Path) -> None:
    """Refuse, before any work, a figure that can't be drawn or that would take the place of another file."""
    if isinstance(job, PatchJob | WholeImagesJob):
        names = [out / file.name for file in job.images.stored]
        if any(path.resolve() in (name.resolve(), Path(f"{name}.tif").resolve()) for name in names):
            raise InputError(f"--compare names {path}, which is one of the denoised images")
    elif not isinstance(job, TableJob) or len(job.rows.cells.row_shape) not in (2, 3):
        raise InputError("--compare draws images, and this is a table. For an array that is an image, give --image.")
    if path.parent.resolve() != out.resolve() or out.exists():  # The output's folder may not be made yet.
        check_output(path, inputs)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--compare draws {', '.join(_SUFFIXES)}, and not {path}")


def draw(result: Result, path: Path) -> None:
    """Draw the images of a result that has passed `check`, or an even spread of them if there are many."""
    assert isinstance(result, ImagesResult | TableResult)
    job = result.job
    estimates = result.estimates()
    count = len(estimates)
    chosen = np.linspace(0, count - 1, min(count, MAX_IMAGES)).round().astype(int)
    if len(chosen) < count:
        progress.note(f"{path} shows {len(chosen)} of the {count:,} images.")

    comparisons = []
    for index in chosen:
        if isinstance(job, PatchJob | WholeImagesJob):
            comparisons.append(_of_image(job.images, index, estimates[index]))
        else:
            before = job.rows.cells.values[index].reshape(job.rows.cells.row_shape)
            comparisons.append(_of_row(index, before, estimates[index]))
    with replacing(path) as draft:
        draw_comparisons(draft, comparisons)


def _of_row(index: int, before: Array, after: Array) -> Comparison:
    return Comparison(f"Image {index + 1}", np.atleast_3d(before), np.atleast_3d(after))


def _of_image(images: ImageSet, index: int, estimate: Array) -> Comparison:
    if not images.stored:
        return _of_row(index, images.pixels[index], estimate)
    file, image = list(images.stored.items())[index]
    before = no_data.restored(image, images.pixels[index], is_measurement=True)
    after = no_data.restored(image, estimate, is_measurement=True)
    starts_at_bottom = image.origin is not None and image_files.container_of(image.origin.path) is not None
    return Comparison(file.name, before, after, starts_at_bottom)
