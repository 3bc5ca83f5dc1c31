"""Allowing for a teacher's own error, by widening its samples where too little would be left without the noise.

A teacher that was fitted to a few thousand rows has each local variance wrong by a tenth or so, and more samples only
measure that error better. Where the noise is most of the variance, taking it off leaves the error alone, or less than
nothing, and the student collapses there. So the clean variance is taken to be its posterior mean, given that it is
positive, and the samples get just enough jitter to leave that much. The same goes for a category's probability, of
which flips alone give some. Any student can then be fitted once, under the whole noise.

The error's size needs no count of the teacher's rows. Noisy data is nowhere narrower than its noise, so wherever the
teacher is, the shortfall is its error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from debolt.channels import ByColumn
from debolt.channels.lookup import category_mask
from debolt.channels.swaps import Swaps
from debolt.core.observations import Observations
from debolt.runtime.arrays import Array, blocks, choose
from debolt.runtime.parallel import matmul
from debolt.tasks.model_denoising.sketch import Cluster, Sketch

# A teacher that is nowhere too narrow still has an error. This one, that of a variance from 200 rows, counts as one
# more shortfall.
_USUAL_ERROR = 0.1
# A shortfall is the error less the clean part, so it understates the error. And a variance that is too small costs a
# real row without bound, where one that is too large costs only a logarithm. So the allowance is more than it.
_VARIANCE_ALLOWANCE = 1.5
# A probability that is too small costs only a logarithm, and many are truly zero. So the allowance is less.
_PROBABILITY_ALLOWANCE = 0.5
_MAX_Z_SCORE = 20  # This many errors above zero, being positive makes no difference.
_ROWS_A_BLOCK = 4096  # It bounds the memory of the jitter.
_INSPECTED_ROWS = 256  # Enough for the mean variance of a noise that depends on the value.


@dataclass(frozen=True)
class NoiseShares:
    """How much of a teacher is noise, in each cluster: of its variance on each axis, or of each category's probability.

    Attributes
    ----------
    shares : array of shape (clusters, axes or categories)
    weights : array of shape (clusters,)
    """

    shares: Array
    weights: Array

    @property
    def shortfalls(self) -> Array:
        """Where the teacher has less than the noise alone would give, how much less, as a share of the noise.

        Each is scaled to what it would be in a cluster of average weight.
        """
        shortfalls = (1 - 1 / self.shares.clip(1)) / self._error_factors
        return shortfalls[self.shares > 1]

    def error(self, usual_error: float = _USUAL_ERROR) -> float:
        """Estimate the teacher's relative error, as the root mean square of its shortfalls and of the usual error."""
        return float(np.sqrt(np.mean(np.square([usual_error, *self.shortfalls]))))

    def clean_shares(self, error: float) -> Array:
        """Give the posterior mean of what isn't noise, under a flat prior on positive values. It is at most all."""
        excess = 1 - self.shares
        standard_errors = error * self._error_factors * self.shares + 1e-12
        z_scores = (excess / standard_errors).clip(max=_MAX_Z_SCORE)
        means = excess + standard_errors * np.sqrt(2 / np.pi) / erfcx(-z_scores / np.sqrt(2))
        return means.clip(1e-12, 1)

    def additions(self, error: float) -> Array:
        """Give the share that each must gain, for its clean share to be left once the noise is removed."""
        return (self.clean_shares(error) + self.shares - 1).clip(0)

    @property
    def _error_factors(self) -> Array:
        """A lighter cluster rests on fewer of the teacher's rows."""
        return np.sqrt(self.weights.mean() / self.weights)[:, None]


class GaussianWidening:
    """Jitter for the clusters that are too narrow for a Gaussian noise of this covariance."""

    def __init__(self, sketch: Sketch, noise: Array) -> None:
        self.sketch = sketch
        self.axes = [cluster.noise_axes(noise) for cluster in sketch.clusters]
        shares = np.array([axes.noise_shares for axes in self.axes])
        self.noise_shares = NoiseShares(shares, _weights(sketch.clusters))
        self._is_noisy = noise.diagonal() > 0

    def widen(self, samples: Array, error: float | None = None) -> None:
        """Add jitter to a copy of the sketch's samples, in place. By default the shortfalls give the error."""
        if error is None:
            error = _VARIANCE_ALLOWANCE * self.noise_shares.error()
        generator = self.sketch.stream["jitter"].generator()
        additions = self.noise_shares.additions(error)
        for cluster, axes, added in zip(self.sketch.clusters, self.axes, additions, strict=True):
            loading = np.sqrt(added)[:, None] * axes.loading * self._is_noisy  # Rounding would touch the others.
            for block in blocks(len(cluster.members), _ROWS_A_BLOCK):
                rows = cluster.members[block]
                jitter = matmul(generator.standard_normal((len(rows), len(added))), loading)
                samples[np.ix_(rows, self.sketch.kinds.is_continuous)] += jitter

    def clean_covariance(self, error: float) -> Array:
        """Give the covariance of all the widened samples, less the noise's."""
        weights = self.noise_shares.weights / self.noise_shares.weights.sum()
        means = np.array([cluster.mean for cluster in self.sketch.clusters])
        offsets = means - weights @ means
        covariance = (offsets.T * weights) @ offsets
        for weight, axes, shares in zip(weights, self.axes, self.noise_shares.clean_shares(error), strict=True):
            covariance += weight * matmul(axes.loading.T * shares, axes.loading)
        return covariance


class CategoryWidening:
    """Extra cells for the categories that a cluster has too few of for a noise on these discrete columns.

    `min_rates` is (columns, codes): the least probability of observing each code, whatever the clean one is.
    """

    def __init__(self, sketch: Sketch, columns: Array, min_rates: Array) -> None:
        self.sketch = sketch
        self.columns = columns
        proportions = []
        for cluster in sketch.clusters:
            cells = sketch.samples[np.ix_(cluster.members, columns)]
            counts = np.stack([np.sum(cells == code, axis=0) for code in range(min_rates.shape[1])], axis=1)
            proportions.append((counts + 0.5) / (len(cells) + 1))
        self.proportions = np.array(proportions)
        shares = (min_rates / self.proportions).reshape(len(proportions), -1)
        self.noise_shares = NoiseShares(shares, _weights(sketch.clusters))

    def widen(self, samples: Array) -> None:
        """Set a few cells of a copy of the sketch's samples to the categories that are too rare, in place."""
        error = _PROBABILITY_ALLOWANCE * self.noise_shares.error()
        generator = self.sketch.stream["swaps"].generator()
        additions = self.noise_shares.additions(error).reshape(self.proportions.shape) * self.proportions
        for cluster, added in zip(self.sketch.clusters, additions, strict=True):
            totals = added.sum(axis=1)
            is_replaced = generator.random((len(cluster.members), len(totals)), np.float32) < totals
            rows, columns = np.nonzero(is_replaced)
            codes = choose(added[columns] / totals[columns, None], 1, generator).ravel()
            samples[cluster.members[rows], self.columns[columns]] = codes


def widenings(sketch: Sketch, data: Observations) -> list[GaussianWidening | CategoryWidening]:
    """Give a widening for each kind of noisy column in `data`, which is the sketch's samples under their noise.

    Counts are left as they are, since jitter would make them impossible, and so are rows too wide to measure.
    """
    if not sketch.is_affordable:
        return []
    variances = np.zeros(len(data.kinds))
    min_rates = np.zeros((len(data.kinds), data.kinds.max_categories))
    for columns, channel in ByColumn(data.channel.groups(len(data.kinds))).parts(data.kinds):
        kinds = data.kinds[columns]
        if isinstance(channel, Swaps):
            is_category = category_mask(kinds)[:, None]
            confusion = channel.confusion(kinds)
            min_rates[columns, : kinds.max_categories] = confusion.min(axis=2, where=is_category, initial=1)
        elif kinds.is_continuous.all() and np.isneginf(channel.lower_bound).all():
            tilt = channel.tilt(data.values[:_INSPECTED_ROWS, columns], kinds)
            variances[columns] = tilt.continuous.cell_variance.mean(axis=0)

    result: list[GaussianWidening | CategoryWidening] = []
    if variances.any():
        result.append(GaussianWidening(sketch, np.diag(variances[data.kinds.is_continuous])))
    swapped = np.flatnonzero(min_rates.any(axis=1))
    if len(swapped):
        result.append(CategoryWidening(sketch, swapped, min_rates[swapped]))
    return result


def _weights(clusters: list[Cluster]) -> Array:
    return np.array([cluster.weight for cluster in clusters])
