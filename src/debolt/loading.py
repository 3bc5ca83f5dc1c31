"""Opening a model file."""

from pathlib import Path
from typing import Any

import numpy as np

from debolt.errors import InputError
from debolt.estimators import ESTIMATORS
from debolt.estimators.storage import CHANNELS
from debolt.files.archive import read_archive
from debolt.pictures.denoiser import PatchDenoiser


def load(path: str | Path) -> Any:
    """The estimator that `save` wrote. No code in the file is run."""
    facts, arrays = read_archive(Path(path), "model")
    try:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds numbers that aren't finite")
        noise = facts["noise"] and CHANNELS[facts["noise"].pop("kind")](**facts["noise"])
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in facts["options"].items()}
        model = ESTIMATORS[facts["prior"]](noise=noise, **options)
        prior = model.prior_type(facts["binary"]).from_arrays(arrays)
        if np.prod(facts["row_shape"]) != prior.columns:
            raise ValueError("its row shape doesn't match its arrays")
        model._adopt(prior, facts["row_shape"], facts["columns"], int(facts["seed"]), noise)
        model.needs_noise_ = bool(facts["needs_noise"])
        return PatchDenoiser.around(model) if facts["patches"] else model
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
