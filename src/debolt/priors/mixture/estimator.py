"""The mixture prior as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any

import numpy as np

from debolt.channels import observe
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.priors.codes.recoded import inner_and_code, recoded
from debolt.priors.estimator import PriorEstimator, is_auto, is_diagonal, positive_integer
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.mixture.base import FiniteMixture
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

    def learn(self, data: Observations, stream: Stream, checkpoint: Checkpoint | None) -> FiniteMixture:
        data, diagonal = data.repeated(), is_diagonal(self.covariance)
        self.history_: list[tuple[int, float]] = []
        if not is_auto(self.n_components):
            return growth.of_size(data, positive_integer(self.n_components, "n_components"), diagonal, stream)
        if (folds := Folds.of(data, stream["folds"])).count < 5:
            return growth.of_size(data, 1, diagonal, stream)
        trials = growth.search(folds, growth.first_trial(folds, diagonal, stream), stream)
        self.history_, best = [(trial.size, float(trial.scores.mean())) for trial in trials], growth.best(trials)
        return growth.finished(best.priors[0], data, best.size, stream)
