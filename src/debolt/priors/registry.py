"""The scikit-learn estimators, one for each prior."""

from typing import Any

from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.table.estimator import ProbabilityTable

ESTIMATORS: dict[str, Any] = {"boltzmann": BoltzmannMachine, "mixture": Mixture, "table": ProbabilityTable}
