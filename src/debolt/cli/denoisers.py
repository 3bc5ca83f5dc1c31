"""A `Denoiser` from the options or from a model file, and a model in words."""

from pathlib import Path

from debolt.cli.options import DataOptions, ModelOptions
from debolt.priors.estimator import PriorEstimator
from debolt.priors.registry import estimators
from debolt.runtime.errors import InputError
from debolt.selection.choice import description_of
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.loading import load


def new_denoiser(data: DataOptions, options: ModelOptions) -> Denoiser:
    """Make the denoiser that the options ask for."""
    name, parameters = options.named_prior
    prior: str | PriorEstimator = name or "auto"
    if name and parameters:
        prior = estimators()[name](**parameters)
    return Denoiser(
        prior=prior,
        patch=options.patch,
        strength=options.strength,
        random_state=options.seed,
        n_jobs=options.threads,
        **data.arguments,
    )


def saved_denoiser(path: Path, options: ModelOptions, data: DataOptions | None = None) -> Denoiser:
    """Open a model file, and set it to run as the options ask."""
    arguments = {} if data is None else data.arguments
    denoiser = Denoiser.around(load(path), strength=options.strength, n_jobs=options.threads, **arguments)
    model = denoiser.fit_.row_model()
    for estimator in (denoiser.model_, model):
        estimator.set_params(n_jobs=options.threads, random_state=options.seed)
    if options.device is not None:
        if "device" not in model.get_params():
            raise InputError(f"--device is for a Boltzmann machine or a neural prior, and {path} holds a {model.name}")
        model.set_params(device=options.device)
    return denoiser


def summary(denoiser: Denoiser) -> str:
    """Say in a line what a fitted denoiser's model is."""
    fit = denoiser.fit_
    if fit.schema is None:
        return description_of(fit.choice.prior)
    model = fit.row_model()
    adjective = model.continuous_adjective if fit.schema.kinds.is_continuous.all() else fit.schema.visible
    text = f"{adjective} {model.summary()}"
    if fit.is_of_patches:
        side = fit.schema.shape[0]
        text += f", on {side}×{side} patches"
    return text
