"""Learn what clean data looks like from noisy data alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from debolt.channels import Flip as Flip
    from debolt.channels import Gaussian as Gaussian
    from debolt.channels import Hamming as Hamming
    from debolt.channels import SquaredError as SquaredError
    from debolt.errors import DeboltError as DeboltError
    from debolt.errors import DivergenceError as DivergenceError
    from debolt.errors import InputError as InputError
    from debolt.estimators.boltzmann import BoltzmannMachine as BoltzmannMachine
    from debolt.estimators.curves import rate_distortion as rate_distortion
    from debolt.estimators.loading import load as load
    from debolt.estimators.measures import frechet_distance as frechet_distance
    from debolt.estimators.measures import nearest_distance as nearest_distance
    from debolt.estimators.measures import two_sample_accuracy as two_sample_accuracy
    from debolt.estimators.mixture import Mixture as Mixture
    from debolt.estimators.model_denoising import denoise_model as denoise_model
    from debolt.estimators.patches import PatchDenoiser as PatchDenoiser
    from debolt.estimators.shares import estimate as estimate
    from debolt.estimators.table import ProbabilityTable as ProbabilityTable
    from debolt.priors.tabular import blahut_arimoto as blahut_arimoto

# Imported on first use, so that `debolt --help` doesn't wait for scikit-learn and Numba.
_HOMES = {
    "BoltzmannMachine": "estimators.boltzmann",
    "DeboltError": "errors",
    "DivergenceError": "errors",
    "Flip": "channels",
    "Gaussian": "channels",
    "Hamming": "channels",
    "InputError": "errors",
    "Mixture": "estimators.mixture",
    "ProbabilityTable": "estimators.table",
    "blahut_arimoto": "priors.tabular",
    "SquaredError": "channels",
    "denoise_model": "estimators.model_denoising",
    "frechet_distance": "estimators.measures",
    "nearest_distance": "estimators.measures",
    "two_sample_accuracy": "estimators.measures",
    "load": "estimators.loading",
    "rate_distortion": "estimators.curves",
    "estimate": "estimators.shares",
    "PatchDenoiser": "estimators.patches",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'debolt' has no attribute {name!r}")
    return getattr(import_module(f"debolt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
