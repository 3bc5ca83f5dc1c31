"""The bases of estimators that have their own way to learn from images of any size."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol, Self, runtime_checkable

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream


class LearnsPatches(PriorEstimator):
    """It learns in two steps. Monte Carlo SURE repeats the second on perturbed images."""

    @abstractmethod
    def start_on_patches(self, data: Observations, n_available: int, stream: Stream) -> Prior:
        """Learn a prior that is nearly fitted, from these of the images' `n_available` patches."""

    @abstractmethod
    def finish_on_patches(self, prior: Prior, data: Observations) -> Prior:
        """Finish it, with no random choice."""


class LearnsImages(PriorEstimator):
    """It crops images for itself, and its prior is `Resizable`, so it needs no help from groups of patches.

    Attributes
    ----------
    crop_side : int
        The side that it likes.
    """

    crop_side: ClassVar[int]

    @abstractmethod
    def fit_images(self, images: Sequence[Array], side: int) -> Self:
        """Fit to (height, width, channels) images. Its rows are then crops of this side."""


@runtime_checkable
class Resizable(Protocol):
    """A prior of crops that can take a whole image at once."""

    def resized(self, height: int, width: int) -> Prior:
        """Give the prior of images of this size, which is at least a crop's."""
