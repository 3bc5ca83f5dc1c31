"""Denoising each image by groups of its own similar patches. `debolt.images.volumes` does one image's work."""

from functools import partial

import numpy as np

from debolt.channels import Channel, Gaussian
from debolt.core.kinds import Kind
from debolt.images import sure, volumes
from debolt.images.overlaps import Averager
from debolt.images.patches import check_images, split_channels
from debolt.images.results import Restoration
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE


def denoise(stacks: list[Array], noise: Channel | None, model: PriorEstimator | None, strength: float) -> Restoration:
    """Denoise each stack on its own. Any `model` is fitted to patches, and gives the groups their pilot estimate."""
    check_images([stack[0] for stack in stacks], SIDE, 1)
    pilot = None if model is None else partial(_pilot_estimate, model)
    results = [volumes.denoise(stack, noise, pilot, strength) for stack in stacks]
    losses = []
    for result in results:
        losses += result.losses
    contradictions = (result.contradiction for result in results if result.contradiction)
    return Restoration(
        means=[result.mean for result in results],
        variances=[result.variance for result in results],
        kind=Kind.CONTINUOUS,
        error=sure.remaining_error(losses),
        noise_descriptions=[result.noise_description for result in results],
        contradiction=next(contradictions, None),
    )


def _pilot_estimate(model: PriorEstimator, stack: Array, sigma: float) -> Array | None:
    """Denoise a stack by the model alone, if its patches suit."""
    side, _, channels = model.row_shape_
    if channels not in (1, stack.shape[3]) or min(stack.shape[1:3]) < side:
        return None
    averager = Averager(model.running_prior, Gaussian(sigma), side, model.stream)
    means = [averager.average(part)[0] for part in split_channels([stack], channels)]
    return np.concatenate(means, axis=3)
