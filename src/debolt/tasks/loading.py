"""Opening a model file."""

from pathlib import Path
from typing import Any

from debolt.images.denoiser import PatchDenoiser
from debolt.priors import model_file
from debolt.priors.registry import estimators


def load(path: str | Path) -> Any:
    """The estimator that `save` wrote. No code in the file is run."""
    model, patches = model_file.load(Path(path), estimators())
    return PatchDenoiser.around(model) if patches else model
