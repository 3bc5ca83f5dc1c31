"""An approximate solver for learning from wide rows with many missing values.

An inverse for each such row would take minutes a pass, and the E-step needs only sums over the rows.
"""

import numpy as np

from debolt.priors.gaussian.shared import Shared
from debolt.runtime import parallel
from debolt.runtime.arrays import Array

ROWS_A_SKETCH = 4096  # More rows spread the cost of the sample's exact inverses, and take more memory.
_FEW_MISSING = 80  # in a row. Up to here its exact inverse costs less than the iterations.
_SAMPLED_ROWS = 48  # Each costs an exact inverse, and makes the missing values' summed covariance more accurate.
_MAX_ITERATIONS = 50  # A row that needs more is solved exactly.
_TOLERANCE = 5e-3  # of a missing value's squared residual, in units of its variance given the rest of the row


def has_costly_missing_values(noise: Array, seen: Array) -> bool:
    """Tell whether the rows share their noise, and miss so many values that a `Sketch` is the quicker solver."""
    if noise.ndim != 1:
        return False
    n_missing = (~seen).sum(axis=1)
    return float(np.mean(n_missing**3.0)) > _FEW_MISSING**3


class Sketch:
    """The part of a `Solver` that the E-step needs, for a stack of one covariance.

    Each row's missing values are solved for by conjugate gradients. What depends only on where they lie is taken from
    a sample of the rows, which is stratified by how many values they miss.
    """

    def __init__(self, covariances: Array, noise: Array, seen: Array) -> None:
        self._covariance = covariances[0]
        self._noise = noise
        self._seen = seen
        n_sampled = min(_SAMPLED_ROWS, len(seen))
        ranks = ((np.arange(n_sampled) + 0.5) * len(seen) / n_sampled).astype(int)
        self._sampled_rows = np.argsort(seen.sum(axis=1), kind="stable")[ranks]
        self._sample = Shared(self._covariance, noise, seen[self._sampled_rows])
        self._inverse = self._sample.inverse

    def filled(self, rows: Array) -> Array:
        """Give centred rows with each missing value at its mean, given the rest of its row."""
        is_missing = ~self._seen
        rows = rows * self._seen
        # Scaling the precision to a unit diagonal is Jacobi's preconditioner.
        scales = np.sqrt(self._inverse.diagonal())
        scaled_precision = (self._inverse / np.outer(scales, scales)).astype(np.float32)
        targets = (-parallel.matmul(rows, self._inverse) / scales * is_missing).astype(np.float32)
        solutions, has_converged = _conjugate_gradients(scaled_precision, targets, is_missing)
        filled = rows + solutions / scales

        unconverged = np.flatnonzero(~has_converged)
        if not len(unconverged):
            return filled
        for block in np.array_split(unconverged, len(unconverged) // _SAMPLED_ROWS + 1):
            solved = Shared(self._covariance, self._noise, self._seen[block]).solve(rows[block])
            filled[block] = solved @ self._covariance + solved * self._noise
        return filled

    def solve(self, vectors: Array) -> Array:
        """Give v R for vectors of shape (1, rows, n)."""
        return parallel.matmul(self.filled(vectors[0]), self._inverse)[None]

    def total(self, weights: Array) -> Array:
        """Estimate the sum over rows of w R, for weights of shape (1, rows)."""
        (row_weights,) = weights
        is_missing = ~self._seen
        sampled_covariance = self._sample.missing_covariance(np.ones(len(self._sampled_rows)))
        # Each column is scaled up from its missing values in the sample to its true count.
        scales = np.sqrt(row_weights @ is_missing / is_missing[self._sampled_rows].sum(axis=0).clip(1))
        missing_covariance = sampled_covariance * np.outer(scales, scales)
        correction = parallel.matmul(parallel.matmul(self._inverse, missing_covariance), self._inverse)
        return (row_weights.sum() * self._inverse - correction)[None]

    def log_determinant(self) -> Array:
        """Give the sample's mean log determinant, to stand for every row's."""
        return self._sample.log_determinant().mean(keepdims=True)


def _conjugate_gradients(matrix: Array, targets: Array, is_unknown: Array) -> tuple[Array, Array]:
    """Solve x A = b over each row's unknown cells, for all rows at once. Give each x, and whether it converged."""
    solutions = np.zeros_like(targets)
    residuals = targets.copy()
    directions = targets.copy()
    squared_norms = np.vecdot(residuals, residuals)
    tolerances = _TOLERANCE * is_unknown.sum(axis=1)
    for _ in range(_MAX_ITERATIONS):
        if (squared_norms <= tolerances).all():
            break
        products = parallel.matmul(directions, matrix) * is_unknown
        steps = (squared_norms / np.vecdot(directions, products).clip(1e-30))[:, None]
        solutions += steps * directions
        residuals -= steps * products
        previous_norms = squared_norms
        squared_norms = np.vecdot(residuals, residuals)
        directions = residuals + (squared_norms / previous_norms.clip(1e-30))[:, None] * directions
    return solutions, squared_norms <= tolerances
