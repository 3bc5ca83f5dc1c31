"""The table prior as a scikit-learn estimator."""

from typing import Any

from debolt.core.observations import Observations
from debolt.priors.estimator import PriorEstimator
from debolt.priors.table.learning import fitted_table
from debolt.priors.table.strings import StringTable
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

_MOST_CELLS = 2 * 10**8


class ProbabilityTable(PriorEstimator):
    """One probability for each string of bits, by exact Blahut-Arimoto.

    Every string is listed up to 16 bits, and past that every observed one. It assumes nothing, so it finds
    what other priors miss, such as parity, but it learns nothing about strings from their neighbours.
    The parameters are as for `BoltzmannMachine`.
    """

    name = "table"
    description = "table of probabilities"
    holds_rows = True
    visible = "auto"
    prior_type = StringTable
    prior_: StringTable

    def __init__(
        self,
        noise: Any = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def parameters_per_column(self) -> float:
        """Each string counts as a mixture's component does."""
        return 10 * len(self.prior_.weights)

    def learn(self, data: Observations, stream: Stream) -> StringTable:
        if not data.kinds.is_binary.all():
            raise InputError("a table prior is for data that is all 0 and 1: use a mixture or a Boltzmann machine")
        if data.values.size > _MOST_CELLS:
            raise InputError(
                f"a table prior is limited to {_MOST_CELLS:,} cells, and the data has {data.values.size:,}"
            )
        return fitted_table(data)
