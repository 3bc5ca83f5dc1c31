"""The regressions that model files of format version 2 hold. They are read and run, and no longer fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream

_MAX_Z_SCORE = 4.0  # standard deviations, past which a value says no more
_CONSTANT = 10.0  # It is large, so that the intercepts are hardly penalised.


@dataclass(frozen=True, eq=False)
class SplineRegression:
    """A logistic regression for each discrete column, and a linear one for each continuous column.

    A discrete cell's features are its posterior given that cell alone, with a unit for each bit or category. A
    continuous cell's are its z-score and tents over its range, which are linear splines. The last feature is constant.

    Attributes
    ----------
    kinds : ColumnKinds
    log_shares : array of shape (discrete units,)
        Their marginal log-odds.
    centres, scales : arrays of shape (continuous columns,)
    knots : array of shape (continuous columns, tents)
        Where the tents peak.
    offsets : array of shape (continuous columns, 1 + tents)
        The means of their features.
    weights : array of shape (features, discrete units + continuous columns)
    variances : array of shape (continuous columns,)
        Of the clean values about their predictions.
    """

    kinds: ColumnKinds
    log_shares: Array
    centres: Array
    scales: Array
    knots: Array
    offsets: Array
    weights: Array
    variances: Array

    @cached_property
    def units(self) -> DiscreteUnits | None:
        """The units of the discrete columns, if there are any."""
        return DiscreteUnits.of(self.kinds)

    @property
    def owners(self) -> tuple[Array, Array]:
        """The column of each feature, which is −1 for the constant, and the column of each output."""
        kinds = self.kinds
        categorical = np.repeat(kinds.columns(Kind.CATEGORICAL), kinds.n_categories[kinds.is_categorical])
        discrete = np.append(kinds.columns(Kind.BINARY), categorical)
        continuous = kinds.columns(Kind.CONTINUOUS)
        of_features = np.concatenate([discrete, np.repeat(continuous, 1 + self.knots.shape[1]), [-1]])
        return of_features, np.append(discrete, continuous)

    def features(self, tilt: Tilt) -> Array:
        """Give each row's centred features, which are zero for a missing value."""
        parts = []
        if self.units:
            layer = self.units.layer
            parts.append(layer.means(self.log_shares + self.units.log_odds(tilt)) - layer.means(self.log_shares))
        if len(self.centres):
            parts.append(self._continuous_features(tilt.continuous))
        return np.hstack([*parts, np.full((len(tilt), 1), _CONSTANT)])

    def _continuous_features(self, tilt: ContinuousTilt) -> Array:
        peaks = np.arange(self.knots.shape[1])
        features = np.empty((*tilt.seen.shape, 1 + len(peaks)))
        features[:, :, 0] = ((tilt.observed - self.centres) / self.scales).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        if len(peaks):
            for column, knots in enumerate(self.knots):
                # A value that many rows share has several knots, and takes the middle one's tent.
                distinct, inverse = np.unique(knots, return_inverse=True)
                middle_peaks = np.bincount(inverse, peaks) // np.bincount(inverse)
                ranks = np.interp(tilt.observed[:, column], distinct, middle_peaks)
                features[:, column, 1:] = np.maximum(1 - np.abs(ranks[:, None] - peaks), 0)
        return ((features - self.offsets) * tilt.seen[:, :, None]).reshape(len(tilt), -1)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Predict each cell from the rest of its row. A continuous one is predicted as though it were missing."""
        outputs = matmul(self.features(tilt), self.weights)
        n_units = len(self.log_shares)
        parts = {}
        if self.units:
            means = self.units.layer.means(outputs[:, :n_units] + self.units.log_odds(tilt))
            parts = self.units.moments(means, tilt, with_variance)
        if len(self.centres):
            z_scores = outputs[:, n_units:]
            variances = np.broadcast_to(self.variances, z_scores.shape)
            parts[Kind.CONTINUOUS] = Moments(self.centres + self.scales * z_scores, variances)
        return Moments.interleaved(parts, self.kinds)

    def check_stored(self) -> None:
        """Raise ValueError unless it has a weight for each feature and output."""
        of_features, of_outputs = self.owners
        if self.weights.shape != (len(of_features), len(of_outputs)):
            raise ValueError("its regression doesn't match its columns")
