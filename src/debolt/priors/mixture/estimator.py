"""The mixture prior as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from debolt.channels import observe
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.priors.codes import search
from debolt.priors.codes.recoded import inner_and_code, recoded
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.mixture.base import FiniteMixture
from debolt.runtime.arguments import is_auto, is_diagonal, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_LINKING_COMPONENTS = 4  # Only the components link a category to other columns.


class Mixture(PriorEstimator):
    """A mixture for the clean rows behind noisy ones. In a component, reals are Gaussian and other columns independent.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" grows the mixture until held-out noisy rows stop gaining.
    noise : as for `BoltzmannMachine`
    covariance : "full" or "diagonal"
        Of the real columns, in each component.
    visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    history_ : each number of components tried, with its held-out log-likelihood a row.
    weights_, means_, covariances_ : of the real columns in the data's units, or if there are none, each bit's P(1).
    """

    name = "mixture"
    prior_type = FiniteMixture

    def __init__(
        self,
        n_components: Any = "auto",
        noise: Any = None,
        *,
        visible: Any = "auto",
        covariance: str = "full",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.visible = visible
        self.covariance = covariance
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def weights_(self) -> Array:
        return self._mixture.weights

    @property
    def means_(self) -> Array:
        reals = self._mixture.families.get(Kind.CONTINUOUS)
        if reals:
            return reals.centre + reals.units * reals.means
        mixture, code = inner_and_code(self.prior_)
        blank = observe(np.full((1, self.n_features_in_), np.nan), None, self.schema_.kinds).tilt()
        each = (recoded(mixture.only(at), code) for at in range(len(self.weights_)))
        return np.vstack([own.posterior(blank, self.stream).mean for own in each])

    @property
    def covariances_(self) -> Array:
        if (reals := self._mixture.families.get(Kind.CONTINUOUS)) is None:
            raise AttributeError("only real columns have covariances")
        return reals.covariances * np.outer(reals.units, reals.units)

    @property
    def _mixture(self) -> FiniteMixture:
        return inner_and_code(self.prior_)[0]

    @property
    def prior_name(self) -> str:
        """With one component it is "gaussian" or "independent"."""
        if len(self.weights_) > 1:
            return self.name
        has_covariances = self.covariance == "full" and np.sum(self.schema_.kinds.is_continuous) > 1
        return "gaussian" if has_covariances else "independent"

    @property
    def parameters_per_column(self) -> float:
        """A lone column's mean and variance are all that its own value can move, and it should: that is Bayes' rule."""
        n_continuous = np.sum(self.schema_.kinds.is_continuous)
        if self.prior_name == "independent" and n_continuous == len(self.schema_):
            return 0
        return len(self.weights_) * (10 + n_continuous)

    def for_folds(self, n_rows: int) -> Self:
        """It keeps the number of components, if the rows allow."""
        return clone(self).set_params(n_components=min(len(self.weights_), n_rows // 2))

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Learn it with any binary columns that exclude one another as one category."""
        code = None if self.visible == "binary" else search.exclusive_bits(data, stream["code"])
        return recoded(self.learn(data.recoded(code), stream), code)

    def learn_more(self, prior: Any, data: Observations, stream: Stream) -> FiniteMixture:
        """A link that a prior drops as unproven would be missing from every draw, and bias what is inferred."""
        if reals := prior.families.get(Kind.CONTINUOUS):
            prior = replace(
                prior, families=prior.families | {Kind.CONTINUOUS: replace(reals, diagonal=False, unshrunk=True)}
            )
        least = (
            min(_LINKING_COMPONENTS, data.total // 50) if data.kinds.is_discrete.any() and len(data.kinds) > 1 else 1
        )
        return growth.converged(prior, data, max(len(prior.weights), least), stream, rough=False)

    def learn(self, data: Observations, stream: Stream) -> FiniteMixture:
        data, diagonal = data.repeated(), is_diagonal(self.covariance)
        self.history_: list[tuple[int, float]] = []
        if not is_auto(self.n_components):
            return growth.of_size(data, positive_integer(self.n_components, "n_components"), diagonal, stream)
        if (folds := Folds.of(data, stream["folds"])).count < 5:
            return growth.of_size(data, 1, diagonal, stream)
        trials = growth.search(folds, growth.first_trial(folds, diagonal, stream), stream)
        self.history_, best = [(trial.size, float(trial.scores.mean())) for trial in trials], growth.best(trials)
        return growth.finished(best.priors[0], data, best.size, stream)
