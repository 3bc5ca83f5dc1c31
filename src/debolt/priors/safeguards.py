"""What a `Denoiser` learns on held-out rows about when to trust an observed cell over the prior."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from debolt.core import storage
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.tails import HeavyTailed
from debolt.runtime.arrays import Array

_USUAL_OUTLIER_SHARE = 1e-4  # For a model that was never checked: only a cell about 5σ out is kept.
_FEW_CELLS = 20  # A prior can't learn a tail from fewer cells than this.
_LARGE_VARIANCE = 10  # times the median: error bars that differ less than this have no tail of their own
_FAR_SQUARED = 20  # squared error bars from the column's median, which noise alone all but never gives
_MAX_CELLS = 1_000_000  # Enough to measure a median, and quick.


@dataclass(frozen=True)
class FarTail:
    """Cells with the largest error bars that are still far from the rest, as a catalogue's brightest sources are.

    They are too few to learn from, and hold so much of the noise that shrinking them wrongly undoes all other gains.

    Attributes
    ----------
    medians : array of shape (continuous columns,)
        Of the observed values.
    variances : array of shape (continuous columns,)
        The noise variance that a cell of the tail must pass.
    """

    medians: Array
    variances: Array

    @classmethod
    def of(cls, data: Observations) -> Self | None:
        """Measure it, if the noise differs from cell to cell."""
        if data.kinds.is_discrete.all() or (data.channel.ndim < 2 and not data.channel.is_approximated):
            return None
        stride = -(-len(data) * data.shape[1] // _MAX_CELLS)
        tilt = data.tilt(slice(None, None, stride)).continuous
        variances = np.ma.array(tilt.cell_variance, mask=~tilt.seen)
        largest = np.sort(variances.filled(0), axis=0)[-_FEW_CELLS:][0]
        usual = np.ma.median(variances, axis=0).filled(0)
        medians = np.ma.median(np.ma.array(tilt.observed, mask=~tilt.seen), axis=0).filled(0)
        return cls(medians, np.maximum(largest, _LARGE_VARIANCE * usual))

    def cells(self, data: Observations) -> Array:
        """Find the cells of these rows that are in it."""
        tilt = data.tilt().continuous
        is_uncertain = tilt.seen & (tilt.cell_variance > self.variances)
        is_far = np.square(tilt.observed - self.medians) > _FAR_SQUARED * tilt.cell_variance
        in_tail = np.zeros(data.shape, bool)
        in_tail[:, data.kinds.is_continuous] = is_uncertain & is_far
        return in_tail


@dataclass(frozen=True)
class TrainingError:
    """The error that held-out rows showed in training. Judged by the model itself, those rows would seem too clean.

    Attributes
    ----------
    fingerprint : int
        One hash of all the training rows, by which they are known again.
    value, standard_error, before : float
        The mean loss after denoising, its standard error, and the mean loss of the noisy data.
    is_squared : bool
        Whether a loss is a squared error, and not a wrong cell.
    """

    fingerprint: int
    value: float
    standard_error: float
    before: float
    is_squared: bool


@dataclass(frozen=True)
class Safeguards:
    """Which observed cells stay as they are. It goes by each row alone, so results don't depend on the batch.

    Attributes
    ----------
    harmed : array of shape (columns,)
        True for the columns that the prior makes worse.
    outlier_share : float
        The share of noisy continuous cells whose clean value has nothing to do with the rest of its row.
    far_tail : FarTail or None
    training_error : TrainingError or None
    """

    harmed: Array
    outlier_share: float = _USUAL_OUTLIER_SHARE
    far_tail: FarTail | None = field(default=None, metadata=storage.stored_as(""))
    training_error: TrainingError | None = None

    def with_outliers(self, prior: Prior) -> Prior:
        """Give a prior heavy tails for this share of outliers."""
        if prior.kinds.is_discrete.all():
            return prior
        return HeavyTailed.around(prior, self.outlier_share)

    def applied(self, posterior: Moments, data: Observations) -> Moments:
        """Put back the observed values of the cells that the prior isn't trusted with."""
        kept = np.broadcast_to(self.harmed, data.shape)
        if self.far_tail is not None:
            kept = kept | self.far_tail.cells(data)
        return as_observed(posterior, data, kept)

    def to_arrays(self) -> dict[str, Array]:
        """Give its fields as named arrays, for a model file."""
        return storage.to_arrays(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        """Read what `to_arrays` gave. It raises ValueError if they aren't for columns of these kinds."""
        safeguards = storage.from_arrays(cls, arrays)
        if safeguards.harmed.shape != (len(kinds),):
            raise ValueError("its safeguards don't match its columns")
        return safeguards


def as_observed(posterior: Moments, data: Observations, kept: Array) -> Moments:
    """Give the `kept` cells, unless they are missing, the posterior that a flat prior would."""
    if not kept.any():
        return posterior
    kept = kept & ~np.isnan(data.values)
    tilt = data.tilt()
    flat_moments = {kind: np.stack(factor.flat_moments) for kind, factor in tilt.factors.items()}
    flat_mean, flat_variance = data.kinds.interleave(flat_moments)
    posterior = replace(posterior, mean=np.where(kept, flat_mean, posterior.mean.astype(np.float64)))
    if posterior.variance is not None:
        posterior = replace(posterior, variance=np.where(kept, flat_variance, posterior.variance))
    if posterior.probabilities is None:
        return posterior
    weights = tilt.factors[Kind.CATEGORICAL].weights
    flat_probabilities = weights / weights.sum(axis=2, keepdims=True)
    kept_categories = kept[:, data.kinds.is_categorical, None]
    return replace(posterior, probabilities=np.where(kept_categories, flat_probabilities, posterior.probabilities))
