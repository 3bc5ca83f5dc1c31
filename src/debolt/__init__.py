"""Learn what clean data looks like from noisy data alone."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from debolt.channels import Confusion as Confusion
    from debolt.channels import CustomNoise as CustomNoise
    from debolt.channels import Flip as Flip
    from debolt.channels import Gaussian as Gaussian
    from debolt.channels import Hamming as Hamming
    from debolt.channels import Laplace as Laplace
    from debolt.channels import Poisson as Poisson
    from debolt.channels import SquaredError as SquaredError
    from debolt.images.denoiser import PatchDenoiser as PatchDenoiser
    from debolt.priors.boltzmann.estimator import BoltzmannMachine as BoltzmannMachine
    from debolt.priors.mixture.estimator import Mixture as Mixture
    from debolt.priors.neural.estimator import NeuralPrior as NeuralPrior
    from debolt.priors.table.estimator import ProbabilityTable as ProbabilityTable
    from debolt.runtime.errors import DeboltError as DeboltError
    from debolt.runtime.errors import DivergenceError as DivergenceError
    from debolt.runtime.errors import InputError as InputError
    from debolt.tasks.checking.suspects import check as check
    from debolt.tasks.consensus.tables import consensus as consensus
    from debolt.tasks.curves import rate_distortion as rate_distortion
    from debolt.tasks.denoising.denoiser import Denoiser as Denoiser
    from debolt.tasks.exact_curve import blahut_arimoto as blahut_arimoto
    from debolt.tasks.loading import load as load
    from debolt.tasks.measures import frechet_distance as frechet_distance
    from debolt.tasks.measures import nearest_distance as nearest_distance
    from debolt.tasks.measures import two_sample_accuracy as two_sample_accuracy
    from debolt.tasks.model_denoising.task import denoise_model as denoise_model
    from debolt.tasks.shares import estimate as estimate

# Imported on first use, so that `debolt --help` doesn't wait for scikit-learn and Numba.
_HOMES = {
    "BoltzmannMachine": "priors.boltzmann.estimator",
    "DeboltError": "runtime.errors",
    "Denoiser": "tasks.denoising.denoiser",
    "Laplace": "channels",
    "Confusion": "channels",
    "CustomNoise": "channels",
    "Poisson": "channels",
    "DivergenceError": "runtime.errors",
    "Flip": "channels",
    "Gaussian": "channels",
    "Hamming": "channels",
    "InputError": "runtime.errors",
    "Mixture": "priors.mixture.estimator",
    "NeuralPrior": "priors.neural.estimator",
    "ProbabilityTable": "priors.table.estimator",
    "blahut_arimoto": "tasks.exact_curve",
    "SquaredError": "channels",
    "check": "tasks.checking.suspects",
    "denoise_model": "tasks.model_denoising.task",
    "frechet_distance": "tasks.measures",
    "nearest_distance": "tasks.measures",
    "two_sample_accuracy": "tasks.measures",
    "load": "tasks.loading",
    "rate_distortion": "tasks.curves",
    "estimate": "tasks.shares",
    "consensus": "tasks.consensus.tables",
    "PatchDenoiser": "images.denoiser",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'debolt' has no attribute {name!r}")
    return getattr(import_module(f"debolt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
