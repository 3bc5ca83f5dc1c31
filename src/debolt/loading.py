"""Opening a model file."""

from pathlib import Path
from typing import Any

from debolt.estimators import ESTIMATORS, storage
from debolt.pictures.denoiser import PatchDenoiser


def load(path: str | Path) -> Any:
    """The estimator that `save` wrote. No code in the file is run."""
    model, patches = storage.load(Path(path), ESTIMATORS)
    return PatchDenoiser.around(model) if patches else model
