"""A solver for learning from wide rows with many blanks, where an inverse for each row would take minutes a pass."""

import numpy as np

from debolt.priors.gaussian.solvers import Shared
from debolt.runtime import parallel
from debolt.runtime.arrays import Array

ROWS_A_SKETCH = 4096
_FEW_BLANKS = 80  # in a row. Up to here its own inverse costs less than the iterations.
_SAMPLED = 48
_MOST_ITERATIONS = 50
_TOLERANCE = 5e-3  # of the squared residual, a blank, in units of that blank's variance given the rest


def has_costly_blanks(noise: Array, seen: Array) -> bool:
    return noise.ndim == 1 and float(np.mean((~seen).sum(axis=1) ** 3.0)) > _FEW_BLANKS**3


class Sketch:
    """Each row's blanks are solved by conjugate gradients. What depends only on where they lie comes from a sample."""

    def __init__(self, covariances: Array, noise: Array, seen: Array) -> None:
        self._covariance, self._noise, self._seen = covariances[0], noise, seen
        count = min(_SAMPLED, len(seen))
        evenly = ((np.arange(count) + 0.5) * len(seen) / count).astype(int)
        self._sampled = np.argsort(seen.sum(axis=1), kind="stable")[evenly]
        self._exact = Shared(self._covariance, noise, seen[self._sampled])
        self._inverse = self._exact.inverse

    def filled(self, rows: Array) -> Array:
        """Centred rows, with each blank at its mean given the rest."""
        scales, blank = np.sqrt(self._inverse.diagonal()), ~self._seen
        unit = (self._inverse / np.outer(scales, scales)).astype(np.float32)
        rows = rows * self._seen
        residual = (-parallel.matmul(rows, self._inverse) / scales * blank).astype(np.float32)
        guess, direction, size = np.zeros_like(residual), residual.copy(), np.vecdot(residual, residual)
        enough = _TOLERANCE * blank.sum(axis=1)
        for _ in range(_MOST_ITERATIONS):
            if (size <= enough).all():
                break
            pushed = parallel.matmul(direction, unit) * blank
            length = (size / np.vecdot(direction, pushed).clip(1e-30))[:, None]
            guess += length * direction
            residual -= length * pushed
            size, before = np.vecdot(residual, residual), size
            direction = residual + (size / before.clip(1e-30))[:, None] * direction
        result = rows + guess / scales
        for slow in np.array_split(left := np.flatnonzero(~(size <= enough)), len(left) // _SAMPLED + 1):
            if len(slow):
                solved = Shared(self._covariance, self._noise, self._seen[slow]).solve(rows[slow])
                result[slow] = solved @ self._covariance + solved * self._noise
        return result

    def solve(self, vectors: Array) -> Array:
        return parallel.matmul(self.filled(vectors[0]), self._inverse)[None]

    def total(self, weights: Array) -> Array:
        (own,), blank = weights, ~self._seen
        doubt = self._exact.doubt(np.ones(len(self._sampled)))
        scales = np.sqrt(own @ blank / blank[self._sampled].sum(axis=0).clip(1))  # Each column gets its true count.
        doubt = parallel.matmul(parallel.matmul(self._inverse, doubt * np.outer(scales, scales)), self._inverse)
        return (own.sum() * self._inverse - doubt)[None]

    def log_determinant(self) -> Array:
        """The mean, for every row."""
        return self._exact.log_determinant().mean(keepdims=True)
