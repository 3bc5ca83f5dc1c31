"""Which estimator to fit, and opening a saved one."""

from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.analysis.readout import better_prior
from debolt.channels import Gaussian
from debolt.channels.base import first_non_bit
from debolt.cli.options import ModelOptions, listed
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.estimators import ESTIMATORS
from debolt.estimators.rows import read_rows
from debolt.loading import load
from debolt.pictures.denoiser import PatchDenoiser, patch_side
from debolt.pictures.patches import as_pictures

_FEW_COLUMNS = 32
_LARGEST_WHOLE_PICTURE = 4096
_NAMES = {"boltzmann": "Boltzmann machine", "mixture": "mixture", "table": "table of probabilities"}


def estimator_options(options: ModelOptions) -> tuple[str | None, dict[str, Any]]:
    """The prior that the options ask for, if any, and its parameters."""
    hidden = None if options.hidden is None else tuple(listed(options.hidden, int, "--hidden"))
    machine = {"hidden": hidden, "covariance": options.covariance, "n_steps": options.steps, "device": options.device}
    given: dict[str, dict[str, Any]] = {"boltzmann": machine, "mixture": {"n_components": options.components}}
    given = {kind: {name: v for name, v in own.items() if v is not None} for kind, own in given.items()}
    kinds = {kind for kind, own in given.items() if own} | ({options.prior} if options.prior else set())
    if len(kinds) > 1:
        raise InputError(
            "--hidden, --covariance, --steps and --device are for a Boltzmann machine, and --components for a mixture"
        )
    kind = next(iter(kinds), None)
    return kind, given.get(kind or "", {}) | {"n_jobs": options.threads}


def new_estimator(source: Source, options: ModelOptions) -> Any:
    kind, parameters = estimator_options(options)
    if _wants_patches(source, options.patch, kind):
        prior = None if kind is None else ESTIMATORS[kind](**parameters)
        pictures = [picture.pixels for picture in source.pictures.values()] or as_pictures(source.values)
        side = options.patch or patch_side(pictures, source.noise)
        return PatchDenoiser(source.noise, side, prior, random_state=options.seed, n_jobs=options.threads)
    if kind is None and source.counts is not None:
        return better_prior(source.values, source.counts.shots, source.noise, options.seed).set_params(**parameters)
    if kind is None:
        values = read_rows(source.rows()).values
        binary = source.noise.binary if source.noise else not first_non_bit(values)
        kind = "mixture" if not binary and values.shape[1] <= _FEW_COLUMNS else "boltzmann"
    return ESTIMATORS[kind](noise=source.noise, random_state=options.seed, **parameters)


def _wants_patches(source: Source, patch: int | None, kind: str | None) -> bool:
    if patch is not None:
        return True
    whole_asked = kind == "boltzmann"
    if source.pictures:
        shapes = {picture.pixels.shape for picture in source.pictures.values()}
        small_and_many = (
            len(shapes) == 1 and np.prod(min(shapes)) <= _LARGEST_WHOLE_PICTURE and len(source.pictures) >= 50
        )
        return not (small_and_many and (whole_asked or not isinstance(source.noise, Gaussian)))
    if not source.picture_shaped or whole_asked or source.noise is None:
        return False
    if any(np.ndim(value) for value in source.noise.get_params().values()):
        return False
    if isinstance(source.noise, Gaussian):
        return source.noise.sigma > 0 and not np.isnan(source.values).any()
    return len(source.values) < 1000 or source.values[0].size > _LARGEST_WHOLE_PICTURE


def open_model(path: Path, options: ModelOptions) -> tuple[Any, Any]:
    """The saved estimator, and the one inside it if it works by patches."""
    saved = load(path)
    inner = getattr(saved, "model_", saved)
    for model in (saved, inner):
        model.set_params(n_jobs=options.threads, random_state=options.seed)
    if options.device is not None:
        if "device" not in inner.get_params():
            raise InputError(f"--device is for a Boltzmann machine, and {path} holds a {inner.prior_.kind}")
        inner.set_params(device=options.device)
    return saved, inner


def summary(saved: Any) -> str:
    model = getattr(saved, "model_", saved)
    facts = model.prior_.describe()
    parts = [f"{facts['visible']} {_NAMES[model.prior_.kind]}".replace("gaussian", "Gaussian")]
    if "hidden" in facts:
        parts[0] += " " + "-".join(map(str, [model.n_features_in_, *facts["hidden"]]))
    for name in ("covariance", "components", "strings"):
        if name in facts:
            parts.append(f"{facts[name]} {name.removesuffix('s') if facts[name] == 1 else name}")
    if facts.get("sampling") == "stored starts":
        parts.append("sampled from stored starts, since its chains don't mix")
    if model is not saved:
        parts.append(f"on {saved.model_.row_shape_[0]}×{saved.model_.row_shape_[0]} patches")
    return ", ".join(parts)


def note_model(saved: Any) -> None:
    progress.note(f"Model: {summary(saved)}.")
