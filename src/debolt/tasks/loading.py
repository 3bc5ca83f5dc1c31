"""Opening a model file."""

from pathlib import Path

from debolt.images.denoiser import PatchDenoiser
from debolt.priors import model_file
from debolt.priors.estimator import PriorEstimator
from debolt.priors.registry import estimators


def load(path: str | Path) -> PriorEstimator | PatchDenoiser:
    """Read the model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        A safetensors file.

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
    if is_of_patches:
        return PatchDenoiser.around(model)
    return model
