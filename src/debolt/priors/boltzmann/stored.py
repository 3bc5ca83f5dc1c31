"""A Boltzmann machine's arrays as a model file names them, and the checks on those that are read."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil

from debolt.core.kinds import ColumnKinds
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class StoredLayers:
    """All that is stored of a machine but the whitening of its Gaussian units.

    Attributes
    ----------
    kinds, weights, biases, means, centroids, starts
        As in `Machine`.
    degrees : array or None
        As in `DiscreteUnits`. It is stored only if some unit is ordered.
    """

    kinds: ColumnKinds
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    means: tuple[Array, ...]
    centroids: Centroids | None = None
    degrees: Array | None = None
    starts: Array | None = None

    @property
    def discrete(self) -> DiscreteUnits | None:
        """The discrete visible units, which follow from the columns' kinds and the degrees."""
        return DiscreteUnits.of(self.kinds, self.degrees)

    def check_stored(self) -> None:
        """Raise ValueError unless the arrays fit each other and the columns."""
        if not self.weights:
            raise ValueError("it has no weights")
        hidden_sizes = [len(bias) for bias in self.biases[-len(self.weights) :]]
        layer_sizes = list(hidden_sizes)
        n_inputs = int(self.kinds.is_continuous.sum())
        discrete = self.discrete
        if discrete is not None:
            layer_sizes.insert(0, discrete.layer.size)
            n_inputs += discrete.rows

        vector_shapes = [(size,) for size in layer_sizes]
        if (
            _shapes(self.weights) != list(pairwise([n_inputs, *hidden_sizes]))
            or _shapes(self.biases) != vector_shapes
            or _shapes(self.means) != vector_shapes
        ):
            raise ValueError("its layers' sizes don't match")

        n_units = sum(layer_sizes)
        if self.starts is not None and self.starts.shape[1:] != (ceil(n_units / 8),):
            raise ValueError("its stored starts don't match its layers")
        if self.centroids is None:
            return
        if self.centroids.means.shape != (COUNT, n_units) or self.centroids.weights.shape != (COUNT,):
            raise ValueError("its centroids don't match its layers")


def _shapes(arrays: tuple[Array, ...]) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays]
