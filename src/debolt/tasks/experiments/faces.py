"""The talk's two sets of faces, as training and test rows on a stated scale."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn import datasets

from debolt.io.files.numpy_files import read_array
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_LAYOUTS = {
    "lfw": "`train` and `test`, each faces × 28 × 28 with values from 0 to 255",
    "olivetti": "`images`, faces × 64 × 64, and `labels`, each face's person",
}


@dataclass(frozen=True)
class Faces:
    """`limits` are black and white, and `scale` says what the values mean and why."""

    training: Array
    test: Array
    limits: tuple[float, float]
    scale: str


def lfw(file: Path | None) -> Faces:
    if file is None:
        people = _fetched("lfw", datasets.fetch_lfw_people, resize=1.0, slice_=np.s_[83:195, 69:181])
        small = [Image.fromarray(face).resize((28, 28), Image.Resampling.BOX) for face in people.images]
        training, test = _by_person(np.array(small) / people.images.max(), people.target)
    else:
        training, test = (_faces(file, name, "lfw") / 255 for name in ("train", "test"))
        if training.shape[1:] != test.shape[1:]:
            raise InputError(f"{file} should hold {_LAYOUTS['lfw']}")
    reason = (
        "pixels from 0 to 1, on which the talk's β = 5 blurs, 50 and 100 smooth, and 250 leaves grain, as in its figure"
    )
    return Faces(training, test, (0, 1), reason)


def olivetti(file: Path | None) -> Faces:
    if file is None:
        fetched = _fetched("olivetti", datasets.fetch_olivetti_faces)
        images, people = fetched.images.astype(np.float64), fetched.target
    else:
        images, people = _faces(file, "images", "olivetti"), np.ravel(read_array(file, "labels"))
        if len(people) != len(images):
            raise InputError(f"{file} should hold {_LAYOUTS['olivetti']}")
    images = (images - images.mean()) / images.std()
    reason = (
        "pixels with mean 0 and variance 1, as is usual for Gaussian RBMs. On 0 to 1, the talk's β = 5 would stand for "
        "noise of twice the faces' own spread"
    )
    return Faces(*_by_person(images, people), (float(images.min()), float(images.max())), reason)


def _faces(file: Path, name: str, experiment: str) -> Array:
    faces = read_array(file, name)
    if faces.ndim != 3 or len(faces) < 20 or faces.dtype.kind not in "iuf":
        raise InputError(f"{file} should hold {_LAYOUTS[experiment]}, with 20 faces or more")
    return faces.astype(np.float64)


def _fetched(experiment: str, fetch: Any, **options: Any) -> Any:
    try:
        return fetch(n_retries=1, **options)
    except OSError as error:
        raise InputError(
            f"can't download the faces ({error}). "
            f"Give them with {option('data', 'FILE.npz')}, holding {_LAYOUTS[experiment]}."
        ) from None


def _by_person(images: Array, people: Array) -> tuple[Array, Array]:
    """Nobody is in both parts, so a model can't pass by copying."""
    held_out = np.unique(people, return_inverse=True)[1] % 5 == 4
    if held_out.sum() < 10:
        raise InputError("the faces must be of at least five people, so that some can be held out")
    return images[~held_out], images[held_out]
