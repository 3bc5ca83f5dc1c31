"""What the three paths have in common. A job is data that has been read, and the way to denoise that kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from debolt.channels.learnt import LearntRate
from debolt.core.queries import Likelihood
from debolt.core.schema import Schema
from debolt.images.denoiser import GROUPS, PatchDenoiser
from debolt.io.noise.level import NoiseLevel
from debolt.io.options import Data
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.selection.assessment import Assessment
from debolt.selection.choice import Choice
from debolt.selection.cross_fitting import FoldPriors
from debolt.selection.fitting import Settings
from debolt.selection.remaining_error import ErrorRange

NO_DRAWS = "draws are for rows, and not for counts or for images that are denoised by patches"


@dataclass(frozen=True)
class Diagnostics:
    """What the noisy data itself says of a result.

    Attributes
    ----------
    remaining_error : ErrorRange or None
    contradiction : str or None
        Why the data can't have come through its noise. No error is then claimed.
    learnt_noise : tuple of LearntRate
        For each column whose noise was learnt.
    """

    remaining_error: ErrorRange | None = None
    contradiction: str | None = None
    learnt_noise: tuple[LearntRate, ...] = ()

    @classmethod
    def of(cls, error: ErrorRange | None, contradiction: str | None, level: NoiseLevel | None) -> "Diagnostics":
        """Allow for the error in the noise's `level`, if that was estimated."""
        if error is None or contradiction is not None:
            return cls(None, contradiction)
        if level is not None:
            error = error.widened(2 * level.sigma * level.error)
        return cls(error)


@dataclass(frozen=True)
class Training:
    """What a fit keeps of its own data, so that denoising that same data can use priors that never saw each row.

    Attributes
    ----------
    fingerprint : int
        It tells that data from any other.
    assessment : Assessment or None
    fold_priors : FoldPriors or None
    """

    fingerprint: int
    assessment: Assessment | None = None
    fold_priors: FoldPriors | None = None


@dataclass(frozen=True)
class Fit:
    """A fitted model.

    Attributes
    ----------
    model : PriorEstimator or PatchDenoiser
    choice : Choice
    training : Training or None
        None if the model was fitted elsewhere, and adopted.
    level : NoiseLevel or None
        The estimate of the noise's level, if it was estimated.
    diagnostics : Diagnostics
        Of the training data.
    """

    model: PriorEstimator | PatchDenoiser
    choice: Choice
    training: Training | None = None
    level: NoiseLevel | None = None
    diagnostics: Diagnostics = Diagnostics()

    @classmethod
    def adopted(cls, model: PriorEstimator | PatchDenoiser) -> "Fit":
        """Take a model that is already fitted."""
        return cls(model, Choice(model.prior_name))

    @property
    def is_of_patches(self) -> bool:
        """Whether it denoises images by patches."""
        return isinstance(self.model, PatchDenoiser)

    @property
    def schema(self) -> Schema | None:
        """That of the model's rows, unless it only groups each image's own patches."""
        if self.choice.prior == GROUPS:
            return None
        return self.row_model().schema_

    def row_model(self) -> PriorEstimator:
        """Give the estimator of rows, which for images are patches."""
        if isinstance(self.model, PatchDenoiser):
            return self.model.learn_patch_model()
        return self.model


class Result(ABC):
    """Denoised data."""

    diagnostics: Diagnostics

    @abstractmethod
    def estimates(self) -> Data:
        """Give the estimate of the clean data, in the form that it came in."""

    @abstractmethod
    def means_and_stds(self) -> tuple[Data, Data]:
        """Give each cell's posterior mean and standard deviation, in that form."""


class Job(ABC):
    """Data that has been read, with its noise."""

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that was read."""

    @property
    @abstractmethod
    def is_clean(self) -> bool:
        """Whether there is nothing to remove: no noise and no missing value."""

    @property
    def failures(self) -> list[str]:
        """What was wrong with any images in a folder that were left out."""
        return []

    @abstractmethod
    def describe_noise(self) -> str | None:
        """Say what the noise is, if there is one."""

    @abstractmethod
    def fit(self, settings: Settings) -> Fit:
        """Learn a model from it."""

    @abstractmethod
    def denoise(self, fit: Fit, with_std: bool = False) -> Result:
        """Denoise it, and check the result."""

    @abstractmethod
    def likelihood(self, fit: Fit, effort: float) -> Likelihood:
        """Score it."""

    def fit_denoise(self, settings: Settings, with_std: bool = False) -> tuple[Fit, Result]:
        """Do both."""
        fit = self.fit(settings)
        return fit, self.denoise(fit, with_std)

    def transform(self, fit: Fit) -> Data:
        """Denoise it as a step of a pipeline."""
        return self.denoise(fit).estimates()

    def draws(self, fit: Fit, count: int) -> Iterator[Data]:
        """Yield draws from the posterior, each in the form that the data came in."""
        raise InputError(NO_DRAWS)

    def weighted(self, sample_weight: Data) -> "Job":
        """Take each row to have been observed this many times. None leaves the job as it is."""
        if sample_weight is not None:
            raise InputError("counts, and images that are denoised by patches, take no sample_weight")
        return self

    def with_learnt_noise(self, stream: Stream) -> Self:
        """Give a job in which any flips and confusions that are "auto" have been learnt."""
        return self

    def without_search(self) -> Self:
        """Give a job that uses other rows only by a time or a group that was named."""
        return self

    def report_failures(self) -> None:
        """Raise an error for any images that were left out, once the others are done."""
        if self.failures:
            raise InputError(f"these images were left out, and the others are done: {'; '.join(self.failures)}")
