"""Each column regressed on the others: direct couplings, as in a dependency network (Heckerman and others, 2000).

It is no joint law, so it can only help a prior with its best guesses.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Moments, Tilt
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream

_FURTHEST = 4.0  # standard deviations, past which a value says no more
_CONSTANT = 10.0  # It is large, so that the intercepts are hardly penalised.


@dataclass(frozen=True, eq=False)
class Regression:
    """Logistic for states and linear for reals. Its features are a cell's own posterior, or tents over a real's range.

    log_shares: of the states. centres, scales: of the reals. knots: (reals, tents), where the tents peak.
    offsets: the features' means. weights: (features, states and reals). variances: of the clean reals about theirs.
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
        return DiscreteUnits.of(self.kinds)

    @property
    def owners(self) -> tuple[Array, Array]:
        """The column of each feature, and of each output."""
        places, kinds = np.arange(len(self.kinds)), self.kinds
        discrete = np.append(
            places[kinds.is_binary], np.repeat(places[kinds.is_categorical], kinds.n_categories[kinds.is_categorical])
        )
        features = np.concatenate([discrete, np.repeat(places[kinds.is_continuous], 1 + self.knots.shape[1]), [-1]])
        return features, np.append(discrete, places[kinds.is_continuous])

    def features(self, tilt: Tilt) -> Array:
        """They are zero for a blank."""
        parts = []
        if self.units:
            layer = self.units.layer
            parts.append(layer.means(self.log_shares + self.units.log_odds(tilt)) - layer.means(self.log_shares))
        if len(self.centres):
            reals, peaks = tilt.continuous, np.arange(self.knots.shape[1])
            own = np.empty((*reals.seen.shape, 1 + len(peaks)))
            own[:, :, 0] = ((reals.observed - self.centres) / self.scales).clip(-_FURTHEST, _FURTHEST)
            for at, knots in enumerate(self.knots if len(peaks) else ()):
                # A value that many rows share has several knots, and takes the middle one's tent.
                distinct, which = np.unique(knots, return_inverse=True)
                ranks = np.interp(reals.observed[:, at], distinct, np.bincount(which, peaks) // np.bincount(which))
                own[:, at, 1:] = np.maximum(1 - np.abs(ranks[:, None] - peaks), 0)
            parts.append(((own - self.offsets) * reals.seen[:, :, None]).reshape(len(tilt), -1))
        return np.hstack([*parts, np.full((len(tilt), 1), _CONSTANT)])

    def batch_size(self, tilt: Tilt) -> int:
        return 4096

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """A real's is that of a blank, whether it is one or not."""
        outputs, parts, count = matmul(self.features(tilt), self.weights), {}, len(self.log_shares)
        if self.units:
            parts = self.units.moments(
                self.units.layer.means(outputs[:, :count] + self.units.log_odds(tilt)), tilt, with_variance
            )
        if len(self.centres):
            variances = np.broadcast_to(self.variances, outputs[:, count:].shape)
            parts[Kind.CONTINUOUS] = Moments(self.centres + self.scales * outputs[:, count:], variances)
        return Moments.woven(parts, self.kinds)

    def to_arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.__match_args__[1:]}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        regression = cls(kinds, **arrays)
        if regression.weights.shape != tuple(map(len, regression.owners)):
            raise ValueError("its regression doesn't match its columns")
        return regression
