"""The model of one column of numbers: a blend of linear models' predictions, which boosted trees correct."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.optimize import nnls

from debolt.core.privacy import inner_rank
from debolt.priors.stacking.boosting import Pilot
from debolt.priors.stacking.forest import Forest
from debolt.runtime.arrays import TINY, Array

_PSEUDO_ROWS = 2.0  # in which only the best prediction is right. They keep out the others' sampling error.
_MIN_CLEAN_SHARE = 0.05  # of a residual variance, where noise seems to explain all of it


@dataclass(frozen=True, eq=False)
class NumberModel:
    """A blend of (members, rows, 2) means and variances, corrected by trees on the rows' other columns.

    The trees work in units of the first member's standard deviation. So they leave alone what an exact relation has
    settled, and correct a column on a logarithmic scale by a factor.

    Attributes
    ----------
    weights : array of shape (members + 1,)
        The last is that of `centre`, the column's mean.
    centre : float
    variance_ratio : float
        The variance of the clean value about the estimate, over the first member's.
    max_std : float
        The largest unit that the trees learnt in. A row that lacks more inputs than any did gets no larger correction.
    forest : Forest or None
    """

    weights: Array
    centre: float
    variance_ratio: float
    max_std: float
    forest: Forest | None = None

    def predict(self, members: Array, table: Array) -> Array:
        """Give each row's mean and variance, as (rows, 2)."""
        mean = self.blend(members)
        variance = members[0, :, 1]
        if self.forest is not None:
            scores = self.forest.predict(np.column_stack([table, mean]), 1)
            mean = mean + np.minimum(np.sqrt(variance), self.max_std) * scores[:, 0]
        return np.column_stack([mean, self.variance_ratio * variance])

    def blend(self, members: Array) -> Array:
        """Give the means before the trees' correction."""
        return self.centre + self.weights[:-1] @ (members[:, :, 0] - self.centre)


class NumberTask:
    """The training of a `NumberModel`, from out-of-fold predictions of observed values with this noise variance.

    Its loss is the squared error over the predicted standard deviation. Plain squared error would let a few large rows
    decide, and the Gaussian likelihood would let the nearly certain ones.
    """

    n_outputs: ClassVar[int] = 1

    def __init__(self, members: Array, observed: Array, noise: Array) -> None:
        self._observed = observed
        self._noise = noise
        stds = np.sqrt(members[0, :, 1]) + TINY
        n_largest = inner_rank(np.array(len(stds)))
        max_std = float(np.sort(stds)[-n_largest:].mean())
        self.stds = np.minimum(stds, max_std)
        self._weights = self.stds / self.stds.mean()

        centre = float(observed.mean())
        errors = np.vstack([members[:, :, 0], np.full(len(observed), centre)]) - observed
        blend_weights = convex_weights(errors / np.sqrt(self.stds))
        self._model = NumberModel(blend_weights, centre, variance_ratio=1.0, max_std=max_std)
        self._blend = self._model.blend(members)
        self._residuals = (observed - self._blend) / self.stds

    @property
    def features(self) -> Array:
        """What the trees get beside the table."""
        return self._blend[:, None]

    def values(self, scores: Array, rows: Array) -> Array:
        """Give these rows' losses."""
        return self._weights[rows] * np.square(self._residuals[rows] - scores[:, 0])

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Give every row's gradient and curvature."""
        weights = self._weights[:, None]
        return weights * (scores - self._residuals[:, None]), weights

    def gain(self, pilot: Pilot) -> float:
        """Give the share of the held-out loss that a pilot's trees take off."""
        return pilot.gain

    def result(self, pilot: Pilot) -> tuple[NumberModel, Array]:
        """Give the model, whose variance is that of the held-out errors less their noise, and each row's error."""
        noisy_ratio = np.mean(self._weights * self._residuals**2) * (1 - pilot.gain)
        noise_ratio = np.mean(self._weights * self._noise / self.stds / self.stds)
        ratio = max(noisy_ratio - noise_ratio, _MIN_CLEAN_SHARE * noisy_ratio)
        errors = self._blend + self.stds * pilot.scores[:, 0] - self._observed
        return replace(self._model, variance_ratio=float(ratio)), errors


def convex_weights(errors: Array) -> Array:
    """Give the weights, of sum 1 and none negative, whose mean of (members, rows) errors has the least squares."""
    errors = errors / (np.abs(errors).max() + TINY)
    gram = errors @ errors.T
    from_best = np.square(errors - errors[np.diag(gram).argmin()]).mean(axis=1)
    gram += np.diag(_PSEUDO_ROWS * from_best + 1e-9 * np.diag(gram) + 1e-30)
    # The minimum of wᵀGw − 2 Σ w, over w ≥ 0, is a multiple of the one that sums to 1.
    scales = np.sqrt(np.diag(gram))
    factor = np.linalg.cholesky(gram / np.outer(scales, scales))
    weights, _ = nnls(factor.T, np.linalg.solve(factor, scales.min() / scales))
    weights /= scales
    return weights / weights.sum()
