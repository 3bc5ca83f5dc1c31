"""Denoising images by one prior on their patches. `debolt.images.overlaps` does the averaging itself."""

from dataclasses import replace
from itertools import islice

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.prior import Prior
from debolt.images.contradictions import against_flips, against_gaussian
from debolt.images.methods import or_estimated
from debolt.images.overlaps import Averager
from debolt.images.patch_prior import noise_for
from debolt.images.patches import as_images, check_images, split_channels
from debolt.images.results import Restoration
from debolt.images.whole_tiles import TileAverager
from debolt.priors.estimator import PriorEstimator
from debolt.priors.patches import Resizable
from debolt.runtime import progress
from debolt.runtime.arrays import Array


def denoise(
    stacks: list[Array], noise: Channel | None, model: PriorEstimator, perturbed_prior: Prior | None
) -> Restoration:
    """Denoise by a model that is fitted to patches. `perturbed_prior` is as for `Averager.denoise`."""
    side, _, channels = model.row_shape_
    (kind,) = model.schema_.kinds.present
    images = as_images(stacks)
    check_images(images, side, channels)
    if kind is Kind.CONTINUOUS:
        noise = or_estimated(stacks, noise)
    noise, estimated_level = noise_for(model, images, noise)

    parts = split_channels(images, channels)
    averager_type = TileAverager if isinstance(model.running_prior, Resizable) else Averager
    averager = averager_type(model.running_prior, _checked_channel(model, noise, parts, kind), side, model.stream)
    means, variances, error = averager.denoise(parts, perturbed_prior)
    if error is not None and error.low > error.before:
        progress.note("Left as it is, since the model would make it worse. Denoise it with no model.")
        means = [np.where(np.isnan(part), mean, part) for part, mean in zip(parts, means, strict=True)]
        variances = [np.full_like(variance, error.before) for variance in variances]
        error = replace(error, value=error.before, standard_error=0.0)

    description = ""
    if estimated_level is not None:
        description = f"white, standard deviation {estimated_level.sigma:.3g}"
        if error is not None:
            from_level = estimated_level.sigma * estimated_level.error
            error = replace(error, standard_error=float(np.hypot(error.standard_error, from_level)))

    if noise is None or noise.is_approximated:
        contradiction = None
    elif kind is Kind.BINARY:
        contradiction = against_flips(noise, parts, means)
    else:
        contradiction = against_gaussian(images, noise.white_level, is_estimated=estimated_level is not None)
    return Restoration(
        _restacked(means, stacks), _restacked(variances, stacks), kind, error, [description], contradiction
    )


def _checked_channel(model: PriorEstimator, noise: Channel | None, images: list[Array], kind: Kind) -> Channel:
    """Give the noise as the model reads it, once it is known to suit every pixel."""
    one_patch = np.zeros((1, model.n_features_in_))
    channel = model.read(one_patch, noise).observations.channel
    for image in images:
        lines = image.reshape(len(image), -1)
        channel.check(lines, ColumnKinds.binary_or_continuous(kind, lines.shape[1]))
    return channel


def _restacked(parts: list[Array], stacks: list[Array]) -> list[Array]:
    """Undo `as_images` and `split_channels`, to give arrays in the shapes of `stacks`."""
    remaining = iter(parts)
    restacked = []
    for stack in stacks:
        parts_per_image = stack.shape[3] // parts[0].shape[2]
        images = []
        for _ in range(len(stack)):
            images.append(np.concatenate(list(islice(remaining, parts_per_image)), axis=2))
        restacked.append(np.stack(images))
    return restacked
