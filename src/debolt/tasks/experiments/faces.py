"""The two sets of faces in Li and Chen (2020), as training and test images on a stated scale."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn import datasets
from sklearn.utils import Bunch

from debolt.io.files.numpy_files import read_array
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_LAYOUTS = {
    "lfw": "`train` and `test`, each faces × 28 × 28 with values from 0 to 255",
    "olivetti": "`images`, faces × 64 × 64, and `labels`, each face's person",
}
_LFW_CROP = np.s_[83:195, 69:181]  # A square around the face, whose side is four times that of the result.
_LFW_SIZE = (28, 28)
_MIN_TEST_FACES = 10  # The two-sample test needs this many.
_MIN_FACES = 20  # With fewer, a machine holds none out to validate on.


@dataclass(frozen=True)
class Faces:
    """Images of faces, split so that no person is in both parts.

    Attributes
    ----------
    training, test : arrays of shape (faces, height, width)
    limits : (float, float)
        The values of black and of white.
    scale : str
        What the values mean, and why that scale was chosen.
    """

    training: Array
    test: Array
    limits: tuple[float, float]
    scale: str


def lfw(file: Path | None) -> Faces:
    """Read Labeled Faces in the Wild from an .npz file, or download it and shrink it to 28 × 28."""
    if file is None:
        fetched = _download("lfw", datasets.fetch_lfw_people, resize=1.0, slice_=_LFW_CROP)
        small = [Image.fromarray(face).resize(_LFW_SIZE, Image.Resampling.BOX) for face in fetched.images]
        training, test = _split_by_person(np.array(small) / fetched.images.max(), fetched.target)
    else:
        training = _read_faces(file, "train", "lfw") / 255
        test = _read_faces(file, "test", "lfw") / 255
        if training.shape[1:] != test.shape[1:]:
            raise InputError(f"{file} should hold {_LAYOUTS['lfw']}")
    scale = (
        "pixels from 0 to 1, on which Li and Chen's β = 5 blurs, 50 and 100 smooth, and 250 leaves grain, as in their "
        "figure"
    )
    return Faces(training, test, (0, 1), scale)


def olivetti(file: Path | None) -> Faces:
    """Read the Olivetti faces from an .npz file, or download them, and standardise their pixels."""
    if file is None:
        fetched = _download("olivetti", datasets.fetch_olivetti_faces)
        images = fetched.images.astype(np.float64)
        people = fetched.target
    else:
        images = _read_faces(file, "images", "olivetti")
        people = np.ravel(read_array(file, "labels"))
        if len(people) != len(images):
            raise InputError(f"{file} should hold {_LAYOUTS['olivetti']}")
    images = (images - images.mean()) / images.std()
    training, test = _split_by_person(images, people)
    scale = (
        "pixels with mean 0 and variance 1, as is usual for Gaussian RBMs. On 0 to 1, Li and Chen's β = 5 would stand "
        "for noise of twice the faces' own standard deviation"
    )
    return Faces(training, test, (float(images.min()), float(images.max())), scale)


def _read_faces(file: Path, name: str, experiment: str) -> Array:
    faces = read_array(file, name)
    if faces.ndim != 3 or len(faces) < _MIN_FACES or faces.dtype.kind not in "iuf":
        raise InputError(f"{file} should hold {_LAYOUTS[experiment]}, with {_MIN_FACES} faces or more")
    return faces.astype(np.float64)


def _download(experiment: str, fetch: Callable[..., Bunch], **options: object) -> Bunch:
    try:
        return fetch(n_retries=1, **options)
    except OSError as error:
        raise InputError(
            f"can't download the faces ({error}). "
            f"Give them with {option('data', 'FILE.npz')}, holding {_LAYOUTS[experiment]}."
        ) from None


def _split_by_person(images: Array, people: Array) -> tuple[Array, Array]:
    """Hold out every fifth person. Nobody is in both parts, so a model can't pass by copying."""
    _, person_numbers = np.unique(people, return_inverse=True)
    is_held_out = person_numbers % 5 == 4
    if is_held_out.sum() < _MIN_TEST_FACES:
        raise InputError("the faces must be of at least five people, so that some can be held out")
    return images[~is_held_out], images[is_held_out]
