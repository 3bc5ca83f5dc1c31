"""Tilts: all that passes from a channel to a prior.

For each observed row x of a batch, a tilt is the weight exp(−β φ(x, y)) as a function of the clean row y.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import logit

from debolt.arrays import Array


@dataclass(frozen=True)
class BinaryTilt:
    """Theorem 1. The weight is exp(log_constant), less |field| in the exponent for each bit against its field.

    field: (rows, columns), added to the log-odds of y = 1; zero for blank and exact cells.
    exact: (rows, columns), true where y must equal `observed`.
    observed: (rows, columns), read only where `exact`.
    log_constant: (rows,).
    """

    field: Array
    exact: Array
    observed: Array
    log_constant: Array

    def __len__(self) -> int:
        return len(self.observed)

    def take(self, rows: Array | slice) -> "BinaryTilt":
        return BinaryTilt(self.field[rows], self.exact[rows], self.observed[rows], self.log_constant[rows])

    def sharpened(self, factor: float) -> "BinaryTilt":
        """At `factor` times the slope β."""
        return BinaryTilt(self.field * factor, self.exact, self.observed, self.log_constant * factor)

    def log_odds(self, certain: float) -> Array:
        """`field`, with ±`certain` in the exact cells. An exact cell that holds a probability gives its log-odds."""
        if not self.exact.any():
            return self.field
        return np.where(self.exact, logit(self.observed, dtype=np.float64).clip(-certain, certain), self.field)


@dataclass(frozen=True)
class GaussianTilt:
    """Theorem 2. The weight is exp(log_constant) · N(observed; y, variance), over the cells seen.

    observed: (rows, columns) in float64 and the data's units, read only where `seen`.
    variance: (columns,), (rows, columns) or (rows, columns, columns); zero for an exact cell.
    seen: (rows, columns), false for blanks.
    log_constant: (rows,).
    """

    observed: Array
    variance: Array
    seen: Array
    log_constant: Array

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def cell_variance(self) -> Array:
        """(rows, columns)."""
        variance = np.diagonal(self.variance, axis1=1, axis2=2) if self.variance.ndim == 3 else self.variance
        return np.broadcast_to(variance, self.seen.shape)

    @property
    def exact(self) -> Array:
        return self.seen & (self.cell_variance == 0)

    def take(self, rows: Array | slice) -> "GaussianTilt":
        variance = self.variance if self.variance.ndim == 1 else self.variance[rows]
        return GaussianTilt(self.observed[rows], variance, self.seen[rows], self.log_constant[rows])

    def noise(self, generator: np.random.Generator) -> Array:
        """A draw from N(0, variance): (rows, columns)."""
        standard = generator.standard_normal(self.seen.shape)
        if self.variance.ndim < 3:
            return standard * np.sqrt(self.variance)
        values, vectors = np.linalg.eigh(self.variance)
        return (vectors @ (np.sqrt(np.maximum(values, 0)) * standard)[:, :, None])[:, :, 0]


Tilt = BinaryTilt | GaussianTilt


class TiltedRows(Protocol):
    """A data set as priors and the loop see it."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def tilt(self, rows: Array | slice) -> Tilt: ...


@dataclass(frozen=True)
class Subset:
    """Some rows of a data set, which may repeat."""

    data: TiltedRows
    rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.data.shape[1]

    def tilt(self, rows: Array | slice) -> Tilt:
        return self.data.tilt(self.rows[rows])
