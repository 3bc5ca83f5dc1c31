"""Denoising images by patches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from debolt.core.queries import Likelihood
from debolt.images.denoiser import PatchDenoiser
from debolt.images.inputs import ImageSet
from debolt.images.methods import one_level, patch_side, suits_groups
from debolt.images.patches import as_images, as_stacks, check_images, windows
from debolt.images.results import Denoised
from debolt.io.noise.resolution import ResolvedNoise
from debolt.io.options import Data
from debolt.priors.estimator import PriorEstimator
from debolt.runtime import progress
from debolt.runtime.arguments import is_auto
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE
from debolt.selection.choice import Choice
from debolt.selection.fitting import Settings
from debolt.tasks.denoising.job import Diagnostics, Fit, Job, Result, Training


@dataclass(frozen=True)
class PatchJob(Job):
    """Images of any size. `patch` is the side that the user asked for, if any."""

    images: ImageSet
    noise: ResolvedNoise
    patch: int | None = None
    strength: float = 1.0

    @property
    def files(self) -> list[Path]:
        """The images' files, and the noise's."""
        return self.images.files + self.noise.files

    @property
    def failures(self) -> list[str]:
        """What was wrong with any images that were left out."""
        return self.images.failures

    @property
    def is_clean(self) -> bool:
        """An image is taken to have a noise that can be estimated, unless it is bilevel."""
        return self.noise.channel is None and all(image.dtype == bool for image in self.images.pixels)

    def describe_noise(self) -> str | None:
        """Say what noise was given."""
        return None if self.noise.channel is None else self.noise.channel.describe()

    def fit(self, settings: Settings) -> Fit:
        """Learn a prior on patches."""
        model = self._new_model(settings)
        return self._as_fit(model.fit(self._usable(model)))

    def fit_denoise(self, settings: Settings, with_std: bool = False) -> tuple[Fit, "ImagesResult"]:
        """Denoise the images, and learn a prior only if that helps."""
        model = self._new_model(settings)
        denoised = model.fit_posterior(self._usable(model))
        return self._as_fit(model), self._result(model, denoised)

    def denoise(self, fit: Fit, with_std: bool = False) -> "ImagesResult":
        """Denoise each image."""
        model = fit.model
        assert isinstance(model, PatchDenoiser)
        model.set_params(strength=self.strength)
        return self._result(model, model.posterior(self._usable(model), self.noise.channel))

    def likelihood(self, fit: Fit, effort: float) -> Likelihood:
        """Score the patches that tile each image."""
        model = fit.row_model()
        noise, _ = one_level(as_images(self.images.pixels), self.noise.channel)
        return model.likelihood(self.tiles(model), noise, effort=effort)

    def tiles(self, model: PriorEstimator) -> Array:
        """Cut the images into the patches of a model."""
        side, _, channels = model.row_shape_
        images = as_images(self.images.usable(side, channels))
        check_images(images, side, channels)
        tiles = [windows(image, side)[::side, ::side].reshape(-1, side, side, channels) for image in images]
        return np.concatenate(tiles)

    def _new_model(self, settings: Settings) -> PatchDenoiser:
        patch = self.patch or "auto"
        return PatchDenoiser(
            self.noise.channel,
            patch,
            settings.estimator,
            strength=self.strength,
            random_state=settings.seed,
            n_jobs=settings.n_jobs,
        )

    def _as_fit(self, model: PatchDenoiser) -> Fit:
        return Fit(model, Choice(model.prior_name), Training(fingerprint=0), self.noise.level)

    def _usable(self, model: PatchDenoiser) -> list[Array] | Array:
        """Leave out a folder's images that are smaller than the model's patches."""
        stacks = as_stacks(self.images.pixels)
        side = 0 if is_auto(model.patch) else model.patch
        if suits_groups(stacks, self.noise.channel, bool(side) or model.prior is not None):
            return self.images.usable(max(side, SIDE))
        return self.images.usable(side or patch_side(as_images(stacks), self.noise.channel))

    def _result(self, model: PatchDenoiser, denoised: list[Denoised]) -> "ImagesResult":
        places = [""] * len(model.found_)
        has_several = self.images.is_folder or len(self.images.stored) > 1
        if has_several and len(self.images.stored) == len(model.found_):
            places = [f" in {file.name}" for file in self.images.stored]
        for place, words in zip(places, model.found_, strict=True):
            if words:
                progress.note(f"Noise found{place}: {words}.")
        diagnostics = Diagnostics.of(model.remaining_error_, model.contradiction_, self.noise.level)
        had_noise = self.noise.channel is not None or bool(set(model.found_) - {"", "none"})
        return ImagesResult(self, denoised, had_noise, diagnostics)


@dataclass
class ImagesResult(Result):
    """The posterior of each image. `had_noise` says whether any noise was given or found."""

    job: PatchJob
    images: list[Denoised]
    had_noise: bool
    diagnostics: Diagnostics

    def estimates(self) -> Data:
        """Give the estimate of each clean image."""
        return self.job.images.like_input([image.estimate for image in self.images], is_estimate=True)

    def means_and_stds(self) -> tuple[Data, Data]:
        """Give each pixel's posterior mean and standard deviation."""
        means = [image.mean for image in self.images]
        stds = [np.sqrt(image.variance) for image in self.images]
        return self.job.images.like_input(means, is_estimate=False), self.job.images.like_input(stds, is_estimate=False)
