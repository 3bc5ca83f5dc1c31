"""The factor model as a scikit-learn estimator."""

from dataclasses import dataclass, field, replace

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.storage import stored_as
from debolt.io.options import Noise, Visible
from debolt.priors.codes.recoded import inner_and_code
from debolt.priors.estimator import PriorEstimator
from debolt.priors.factor.family import FactorGaussian
from debolt.priors.factor.learning import factor_gaussian
from debolt.priors.learning import screening
from debolt.priors.mixture.base import BaseMixture
from debolt.priors.mixture.discrete import Bernoullis, Categoricals
from debolt.priors.mixture.initialisation import some_rows
from debolt.priors.mixture.one_component import discrete_families
from debolt.priors.mixture.outliers import outlier_allowance, outlying_rows
from debolt.runtime.arguments import positive_integer
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream

FactorFamily = FactorGaussian | Categoricals | Bernoullis

_MAX_CELLS = 1e7  # Learning holds about ten arrays of this size.


@dataclass(frozen=True, eq=False)
class FactorPrior(BaseMixture[FactorFamily]):
    """One component, whose continuous columns have common factors, and whose other columns are independent."""

    families: dict[Kind, FactorFamily] = field(metadata=stored_as(""))

    @property
    def n_factors(self) -> int:
        """How many factors the continuous columns have."""
        family = self.families[Kind.CONTINUOUS]
        assert isinstance(family, FactorGaussian)
        return len(family.loadings)

    def describe(self) -> dict[str, object]:
        """Give its number of factors."""
        return {"factors": self.n_factors}

    def check_stored(self) -> None:
        """Raise ValueError unless each family fits its columns."""
        super().check_stored()
        for kind, columns in self.kinds.groups.items():
            self.families[kind].check(len(self.weights), self.kinds[columns])


class FactorModel(PriorEstimator):
    """Factor analysis of the clean rows behind noisy ones, for tables with hundreds or thousands of columns.

    Continuous columns share the factors that stand out of sampling error. Other columns are independent. Time and
    memory are in proportion to the number of cells.

    Parameters
    ----------
    max_factors : int
        A row's posterior costs the square of this.
    noise, visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Examples
    --------
    >>> generator = np.random.default_rng(0)
    >>> rows = generator.normal(size=(40, 2)) @ generator.normal(size=(2, 500)) + generator.normal(size=(40, 500))
    >>> FactorModel(random_state=0).fit(rows).summary()
    'factor model, 2 factors'
    """

    name = "factor"
    description = "factor model"
    continuous_adjective = "Gaussian"
    prior_type = FactorPrior

    def __init__(
        self,
        max_factors: int = 64,
        noise: Noise = None,
        *,
        visible: Visible = "auto",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(noise, visible=visible, random_state=random_state, n_jobs=n_jobs, verbose=verbose)
        self.max_factors = max_factors

    @property
    def prior_name(self) -> str:
        """It is "factor" or, with no factors, "independent"."""
        if self._n_factors:
            return self.name
        return "independent"

    @property
    def parameters_per_column(self) -> float:
        """The number of a column's loadings."""
        return self._n_factors

    @property
    def _n_factors(self) -> int:
        prior, _ = inner_and_code(self.prior_)
        return prior.n_factors

    def learn(self, data: Observations, stream: Stream) -> FactorPrior:
        """Fit the factors to all but the outliers."""
        if data.kinds.is_discrete.all():
            raise InputError("a factor model needs continuous columns")
        max_factors = 0
        if self.max_factors != 0:
            max_factors = positive_integer(self.max_factors, "max_factors")
        data = some_rows(data.repeated(), _MAX_CELLS, stream["rows"])
        data = screening.winsorised(data)
        is_outlier = outlying_rows(data, None, outlier_allowance(len(data)))
        tilt = data.take(~is_outlier).tilt()
        families: dict[Kind, FactorFamily] = dict(discrete_families(tilt, data.kinds))
        families[Kind.CONTINUOUS] = factor_gaussian(tilt.continuous, max_factors, stream["axes"].generator())
        return FactorPrior(np.ones(1), families, data.kinds)

    def learn_more(self, prior: Prior, data: Observations, stream: Stream) -> FactorPrior:
        """Learn from each row of a bootstrap sample once. Among wide rows, a repeated one would look like a factor."""
        distinct = data.take(np.flatnonzero(data.row_counts))
        return self.learn(replace(distinct, counts=None), stream)
