"""The scikit-learn estimators, one for each prior."""

from typing import Any

from debolt.estimators.boltzmann import BoltzmannMachine
from debolt.estimators.mixture import Mixture
from debolt.estimators.table import ProbabilityTable

ESTIMATORS: dict[str, Any] = {"boltzmann": BoltzmannMachine, "mixture": Mixture, "table": ProbabilityTable}
