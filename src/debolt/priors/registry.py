"""Finding the estimators by name. A new prior needs only its own file in this package, or an import by its user."""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

from debolt import priors
from debolt.priors.estimator import ESTIMATORS, PriorEstimator


def estimators() -> dict[str, type[PriorEstimator]]:
    """Give every estimator that has a `name`: those in this package's modules, and any that has been defined since."""
    for module in iter_modules(priors.__path__):
        name = f"{priors.__name__}.{module.name}"
        if module.ispkg:
            name += ".estimator"
        if find_spec(name) is not None:
            import_module(name)
    return ESTIMATORS
