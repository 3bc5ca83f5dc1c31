"""Opening a model file."""

from pathlib import Path
from typing import Protocol, runtime_checkable

from debolt.images.denoiser import PatchDenoiser
from debolt.priors import model_file
from debolt.priors.estimator import PriorEstimator
from debolt.priors.registry import estimators
from debolt.runtime.errors import InputError


@runtime_checkable
class TakesNetwork(Protocol):
    """An estimator that may have been fitted with its user's own code."""

    def use_network(self, network: object) -> None:
        """Take that code back, or raise an error if it is needed and this isn't it."""


def load(path: str | Path, network: object = None) -> PriorEstimator | PatchDenoiser:
    """Read the model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        A safetensors file.
    network : torch.nn.Module, optional
        A module like the one that a `NeuralPrior` was fitted with, if it had its user's own. The file has the weights.

    Returns
    -------
    estimator
        A fitted one of the class that was saved, or a `PatchDenoiser` for a model of images' patches.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from debolt import Mixture
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "coin.safetensors")
    ...     Mixture(1).fit([[0], [1]] * 50).save(path)
    ...     model = load(path)
    >>> model.n_features_in_
    1
    """
    model, is_of_patches = model_file.load(Path(path), estimators())
    if isinstance(model, TakesNetwork):
        model.use_network(network)
    elif network is not None:
        raise InputError(f"network is for a neural prior, and {path} holds a {model.name}")
    if is_of_patches:
        return PatchDenoiser.around(model)
    return model
