"""The table prior as a scikit-learn estimator."""

from debolt.core.observations import Observations
from debolt.io.options import Noise
from debolt.priors.estimator import PriorEstimator
from debolt.priors.table.learning import fitted_table
from debolt.priors.table.strings import StringTable
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream

_MAX_CELLS = 2 * 10**8  # Every row's tilt is in memory at once, at eight bytes a cell.


class ProbabilityTable(PriorEstimator):
    """One probability for each string of bits, learnt by the exact Blahut-Arimoto algorithm.

    Every string is listed up to 16 bits, and past that every observed one. It assumes nothing, so it finds
    what other priors miss, such as parity, but it learns nothing about strings from their neighbours.

    Parameters
    ----------
    noise, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    prior_ : StringTable
        Its `strings` are those that are listed. Its `weights` are their probabilities, and then that of all others.

    Examples
    --------
    >>> from debolt import ProbabilityTable
    >>> even_parity = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]] * 25
    >>> ProbabilityTable().fit(even_parity).denoise([[1, 0, float("nan")]])
    array([[1, 0, 1]], dtype=uint8)
    """

    name = "table"
    description = "table of probabilities"
    holds_rows = True
    visible = "auto"
    prior_type = StringTable
    prior_: StringTable

    def __init__(
        self,
        noise: Noise = None,
        *,
        random_state: RandomState = None,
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
        """Fit the likeliest table. It takes no random numbers."""
        if not data.kinds.is_binary.all():
            raise InputError("a table prior is for data that is all 0 and 1: use a mixture or a Boltzmann machine")
        if data.values.size > _MAX_CELLS:
            raise InputError(f"a table prior is limited to {_MAX_CELLS:,} cells, and the data has {data.values.size:,}")
        return fitted_table(data)
