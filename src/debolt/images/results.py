"""What denoising images gives."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from debolt.core.kinds import Kind
from debolt.images.patches import Images, is_one_stack
from debolt.runtime.arrays import Array
from debolt.runtime.errors import finite
from debolt.selection.remaining_error import RemainingError


@dataclass(frozen=True)
class Denoised:
    """An image's posterior, in the shape that the image came in.

    Attributes
    ----------
    mean : array
        For a binary image it is P(1).
    variance : array
    kind : Kind
    """

    mean: Array
    variance: Array
    kind: Kind

    @property
    def estimate(self) -> Array:
        """The estimate of the clean image: the posterior mean, or each binary pixel's likelier value."""
        if self.kind is Kind.BINARY:
            return (self.mean > 0.5).astype(np.uint8)
        return self.mean


@dataclass(frozen=True)
class Restoration:
    """What either method makes of a list of stacks.

    Attributes
    ----------
    means, variances : lists of arrays of shape (slices, height, width, channels)
    kind : Kind
    error : RemainingError or None
    noise_descriptions : list of str
        What was estimated of the noise: of each stack's, or of the one that they share.
    contradiction : str or None
        Why the noise can't be theirs, if that is plain.
    """

    means: list[Array]
    variances: list[Array]
    kind: Kind
    error: RemainingError | None
    noise_descriptions: list[str]
    contradiction: str | None

    def shaped_like(self, images: Images) -> list[Denoised]:
        """Give a result for each of the images that the stacks were made from."""
        means: Iterable[Array] = self.means
        variances: Iterable[Array] = self.variances
        if is_one_stack(images):
            (means,) = self.means
            (variances,) = self.variances
        results = []
        for image, mean, variance in zip(images, means, variances, strict=True):
            finite("an image", mean, variance)
            shape = np.shape(image)
            results.append(Denoised(mean.reshape(shape), variance.reshape(shape), self.kind))
        return results
