"""A `Denoiser` from the options or from a model file, and a model in words."""

from pathlib import Path
from typing import Any

from debolt.cli.options import DataOptions, ModelOptions
from debolt.priors.registry import ESTIMATORS
from debolt.runtime.errors import InputError
from debolt.selection.choice import NAMES
from debolt.tasks.denoiser import Denoiser
from debolt.tasks.loading import load

_NAMES = {"boltzmann": "Boltzmann machine", "mixture": "mixture", "table": "table of probabilities"}


def new_denoiser(data: DataOptions, options: ModelOptions) -> Denoiser:
    name, parameters = options.named_prior
    prior = ESTIMATORS[name](**parameters) if name in ESTIMATORS else name or "auto"
    return Denoiser(prior=prior, patch=options.patch, random_state=options.seed, n_jobs=options.threads, **data.told)


def saved_denoiser(path: Path, data: DataOptions, options: ModelOptions) -> Denoiser:
    denoiser = Denoiser.around(load(path), n_jobs=options.threads, **data.told)
    for model in (denoiser.model_, denoiser.row_model_):
        model.set_params(n_jobs=options.threads, random_state=options.seed)
    if options.device is not None:
        if denoiser.prior_name_ != "boltzmann":
            raise InputError(
                f"--device is for a Boltzmann machine, and {path} holds a {denoiser.row_model_.prior_.name}"
            )
        denoiser.row_model_.set_params(device=options.device)
    return denoiser


def facts_of(model: Any) -> dict[str, Any]:
    kinds = model.schema_.kinds
    visible = (
        "binary"
        if kinds.is_binary.all()
        else "categorical"
        if kinds.is_discrete.all()
        else "mixed"
        if kinds.is_discrete.any()
        else "gaussian"
    )
    return {"visible": visible} | model.prior_.describe()


def summary(denoiser: Denoiser) -> str:
    if denoiser.prior_name_ == "groups":
        return NAMES["groups"]
    model = denoiser.row_model_
    facts = facts_of(model)
    parts = [f"{facts['visible']} {_NAMES[model.prior_.name]}".replace("gaussian", "Gaussian")]
    if "hidden" in facts:
        parts[0] += " " + "-".join(map(str, [model.n_features_in_, *facts["hidden"]]))
    for name in ("covariance", "components", "strings", "levels", "exclusive_groups"):
        if name in facts:
            parts.append(f"{facts[name]} {name.removesuffix('s') if facts[name] == 1 else name}".replace("_", " "))
    if facts.get("sampling") == "stored starts":
        parts.append("sampled from stored starts, since its chains don't mix")
    if model is not denoiser.model_:
        parts.append(f"on {model.row_shape_[0]}×{model.row_shape_[0]} patches")
    return ", ".join(parts)
