"""The base of estimators that have their own way to learn from the overlapping patches of images."""

from abc import abstractmethod

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.randomness import Stream


class LearnsPatches(PriorEstimator):
    """It learns in two steps. Monte Carlo SURE repeats the second on perturbed images."""

    @abstractmethod
    def start_on_patches(self, data: Observations, n_available: int, stream: Stream) -> Prior:
        """Learn a prior that is nearly fitted, from these of the images' `n_available` patches."""

    @abstractmethod
    def finish_on_patches(self, prior: Prior, data: Observations) -> Prior:
        """Finish it, with no random choice."""
