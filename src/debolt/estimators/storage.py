"""An estimator as the facts and arrays of a model file."""

import numbers
from pathlib import Path
from typing import Any

import numpy as np

from debolt.channels import Channel, Flip, Gaussian, Hamming, SquaredError
from debolt.files.archive import write_archive

CHANNELS: dict[str, type[Channel]] = {
    "flip": Flip,
    "gaussian": Gaussian,
    "hamming": Hamming,
    "squared": SquaredError,
}
_LOCAL_OPTIONS = ("noise", "n_jobs", "verbose", "device")


def save(model: Any, path: Path, patches: bool = False) -> None:
    noise = stored_channel(model.noise_)
    facts = {
        "prior": model.prior_.kind,
        "binary": model.prior_.binary,
        "options": stored_options(model),
        "noise": noise,
        "needs_noise": model.needs_noise_ or (noise is None and model.noise_ is not None),
        "row_shape": list(model.row_shape_),
        "columns": model.column_names_,
        "seed": model.seed_,
        "patches": patches,
    }
    write_archive(path, "model", facts, model.prior_.to_arrays())


def stored_options(model: Any) -> dict[str, Any]:
    options = {name: value for name, value in model.get_params(deep=False).items() if name not in _LOCAL_OPTIONS}
    if not isinstance(options["random_state"], numbers.Integral):
        options["random_state"] = None
    return {name: np.asarray(value).tolist() for name, value in options.items()}


def stored_channel(channel: Channel | None) -> dict[str, Any] | None:
    """None for a user's own kind of channel, since a file holds no code."""
    for kind, known in CHANNELS.items():
        if type(channel) is known:
            return {"kind": kind} | {name: np.asarray(value).tolist() for name, value in channel.get_params().items()}
    return None
