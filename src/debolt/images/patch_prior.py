"""Learning a prior on the patches of noisy images."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from debolt.channels import Channel, Gaussian, observe
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.schema import Schema
from debolt.images import sure, volumes
from debolt.images.methods import one_level, patch_side
from debolt.images.patches import PatchPool, as_images, check_images, split_channels
from debolt.io.noise.level import NoiseLevel
from debolt.io.options import ReadOptions
from debolt.io.rows import read_rows
from debolt.priors.estimator import PriorEstimator
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.patches import LearnsImages, LearnsPatches
from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream
from debolt.runtime.working import working

_TRAINING_PATCHES = 260_000  # More make a better prior, and take longer. Large images get up to three times as many.
_MAX_TRAINING_CELLS = 2**26  # It bounds the memory that they take.
_MAX_INFLUENTIAL_CELLS = 1_600_000  # In more than this, no pixel's noise moves the prior enough to matter.
_MAX_CHANNELS = 4  # With more, a patch is of one channel, since its covariance grows as their square.


def default_estimator() -> PriorEstimator:
    """Give the estimator that learns a prior on patches, unless the user names another."""
    return Mixture()


def noise_for(
    model: PriorEstimator, images: list[Array], noise: Channel | None
) -> tuple[Channel | None, NoiseLevel | None]:
    """Give what `one_level` does. A model that takes whole images can also take a noise that isn't Gaussian."""
    if isinstance(model, LearnsImages) and noise is not None and noise.is_approximated and not noise.ndim:
        return noise, None
    return one_level(images, noise)


def with_uniform_noise(stacks: list[Array], noise: Channel | None) -> tuple[list[Array], Channel | None]:
    """Give stacks and a noise that a prior can learn from. Any noise but one Gaussian level is first taken off."""
    results = [volumes.denoise(stack, noise) for stack in stacks]
    levels = [result.level for result in results]
    if all(levels):
        return stacks, Gaussian(np.mean(levels))
    return [result.mean for result in results], None


@dataclass(frozen=True)
class TrainingImages:
    """Images that are ready to be cut into a prior's patches.

    Attributes
    ----------
    images : list of arrays of shape (height, width, channels)
        All have the channels of a patch.
    noise : Channel or None
        It is the same at every pixel.
    side : int
        Of a patch.
    """

    images: list[Array]
    noise: Channel | None
    side: int

    @classmethod
    def of(
        cls, stacks: list[Array], noise: Channel | None, patch: int | Literal["auto"], model: PriorEstimator
    ) -> Self:
        """Settle the noise's level, and the patches' side and channels."""
        images = as_images(stacks)
        noise, _ = noise_for(model, images, noise)
        if not is_auto(patch):
            side = positive_integer(patch, "patch")
        elif isinstance(model, LearnsImages):
            side = min(model.crop_side, *(min(image.shape[:2]) for image in images))
        else:
            side = patch_side(images, noise)
        channel_counts = [image.shape[2] for image in images]
        channels = min(channel_counts)
        if max(channel_counts) > _MAX_CHANNELS:
            channels = 1
        check_images(images, side, channels)
        return cls(split_channels(images, channels), noise, side)

    @property
    def patch_shape(self) -> tuple[int, int, int]:
        """A patch's height, width and channels."""
        return self.side, self.side, self.images[0].shape[2]

    def fit(self, model: PriorEstimator, seed: int, with_perturbed: bool) -> Prior | None:
        """Fit an estimator to random patches.

        With `with_perturbed`, it gives the prior that is learnt once `sure.perturbations` are added to the images, if
        that can matter. Monte Carlo SURE needs it, since the prior too follows the noise.
        """
        if isinstance(model, LearnsPatches):
            return self._grow(model, seed, with_perturbed)
        if isinstance(model, LearnsImages):
            model.fit_images(self.images, self.side)
            return None
        patches = PatchPool(self.images, self.side).draw(_TRAINING_PATCHES, Stream(seed)["patches"])
        model.fit(patches.reshape(-1, *self.patch_shape))
        return None

    def _grow(self, model: LearnsPatches, seed: int, with_perturbed: bool) -> Prior | None:
        """Do as `fit` does, by the estimator's own method for patches."""
        stream = Stream(seed)
        pool = PatchPool(self.images, self.side)
        n_patches = self._n_training_patches(len(pool))
        patches = pool.draw(n_patches, stream["patches"])
        kinds = read_rows(patches, ReadOptions.plain(self.noise, model.visible)).schema.kinds
        data = observe(patches, self.noise, kinds)
        data.channel.check_for_fitting(patches, kinds)

        with working(model):
            nearly_fitted = model.start_on_patches(data, len(pool), stream)
            prior = model.finish_on_patches(nearly_fitted, data)
            model.adopt(prior, Schema(self.patch_shape, kinds), seed, self.noise)

            sigma = data.channel.white_level
            n_cells = sum(image.size for image in self.images)
            if not with_perturbed or not sigma or n_cells > _MAX_INFLUENTIAL_CELLS:
                return None
            # The same stream draws the same places.
            perturbations = PatchPool(sure.perturbations(self.images, sigma), self.side)
            perturbed = patches + perturbations.draw(n_patches, stream["patches"])
            perturbed_data = Observations(perturbed, sure.perturbed_noise(sigma), kinds)
            return model.finish_on_patches(nearly_fitted, perturbed_data)

    def _n_training_patches(self, n_available: int) -> int:
        wanted = max(_TRAINING_PATCHES, n_available // 8)
        affordable = _MAX_TRAINING_CELLS // int(np.prod(self.patch_shape))
        return min(wanted, affordable, 3 * _TRAINING_PATCHES)
