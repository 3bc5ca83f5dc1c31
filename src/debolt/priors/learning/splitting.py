"""Random splits of rows: into training and held-out ones, or into the folds of a cross-validation."""

import numpy as np

from debolt.runtime.arrays import Array


def hold_out(n_rows: int, n_held_out: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Split row numbers at random, into training rows and held-out rows. Neither is sorted.

    The held-out rows are the first `n_held_out` of one permutation.

    Examples
    --------
    >>> training_rows, held_out_rows = hold_out(10, 3, np.random.default_rng(0))
    >>> len(training_rows), len(held_out_rows)
    (7, 3)
    """
    shuffled = generator.permutation(n_rows)
    return shuffled[n_held_out:], shuffled[:n_held_out]


def assign_folds(n_rows: int, n_folds: int, generator: np.random.Generator) -> Array:
    """Give each row a fold at random, so that the folds' sizes differ by at most one.

    Examples
    --------
    >>> np.bincount(assign_folds(10, 3, np.random.default_rng(0)))
    array([4, 3, 3])
    """
    return generator.permutation(n_rows) % n_folds
