"""Measures of how close a model's samples are to real rows. Each takes data whose first axis counts rows."""

import numpy as np

from debolt.io.comparison import read_alike
from debolt.io.options import Data
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState

MAX_TEST_ROWS = 2000  # On each side. A support vector machine's time grows at least as the square of its rows.
_TEST_AXES = 32  # More would show finer detail, but an RBF kernel tells less apart as whitened axes are added.
_TEST_FOLDS = 4  # More would train on more of the rows, and take longer.
_DISTANCES_A_BLOCK = 2**22  # It bounds the memory of the search for nearest rows.


def frechet_distance(samples: Data, reference: Data) -> float:
    """Compute the Fréchet distance between Gaussians fitted to two sets of rows (Dowson and Landau, 1982).

    It is |μ₁ − μ₂|² + tr(C₁ + C₂ − 2 (C₁ C₂)^½), so it sees two moments and no more.

    Parameters
    ----------
    samples, reference : arrays of shape (rows, ...) or data frames
        They have the same columns, and no missing values.

    Returns
    -------
    float
        In the data's squared units.

    Examples
    --------
    >>> rows = np.array([[0.0, 0], [1, 2], [2, 1]])
    >>> round(frechet_distance(rows, rows + [3, 4]), 6)
    25.0
    """
    first, second = _read_pair(samples, reference, min_rows=2)
    first_root = _covariance_root(first)
    second_root = _covariance_root(second)
    mean_term = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    traces = np.square(first_root).sum() + np.square(second_root).sum()
    cross_term = np.linalg.svd(first_root @ second_root.T, compute_uv=False).sum()
    return float(max(mean_term + traces - 2 * cross_term, 0))


def two_sample_accuracy(samples: Data, reference: Data, random_state: RandomState = 0) -> float:
    """Measure how often a classifier tells samples from real rows: a two-sample test (Lopez-Paz and Oquab, 2017).

    The classifier is an RBF support vector machine on the rows' 32 leading whitened axes, so it sees
    skew, tails and clusters that a Gaussian with the right two moments lacks.

    Parameters
    ----------
    samples, reference : arrays of shape (rows, ...) or data frames
        They have the same columns, no missing values, and at least 10 rows each.
    random_state : int, generator or None
        It picks as many rows from each side, up to 2,000.

    Returns
    -------
    float
        The cross-validated accuracy. It is about 0.5 if the two can't be told apart.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(40, 1))
    >>> two_sample_accuracy(rows, rows + 10)
    1.0
    """
    from sklearn.decomposition import PCA
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import SVC

    first, second = _read_pair(samples, reference, min_rows=10)
    generator = np.random.default_rng(random_state)
    n_rows = min(len(first), len(second), MAX_TEST_ROWS)
    first = first[generator.permutation(len(first))[:n_rows]]
    second = second[generator.permutation(len(second))[:n_rows]]
    both = np.vstack([first, second])
    pca = PCA(min(_TEST_AXES, *both.shape), whiten=True, random_state=0).fit(both)  # Fitted to both, to favour neither.
    has_variance = pca.explained_variance_ > 1e-12 * pca.explained_variance_[0]
    features = pca.transform(both)[:, has_variance]
    labels = np.repeat([0, 1], n_rows)
    return float(cross_val_score(SVC(), features, labels, cv=_TEST_FOLDS).mean())


def nearest_distance(samples: Data, training: Data) -> float:
    """Compute the median Euclidean distance from a sample to its nearest training row.

    A value far below that of held-out rows shows that the model copies its training data.

    Parameters
    ----------
    samples, training : arrays of shape (rows, ...) or data frames
        They have the same columns, and no missing values.

    Returns
    -------
    float
        In the data's units.

    Examples
    --------
    >>> nearest_distance([[3, 4]], [[0, 0], [10, 10]])
    5.0
    """
    queries, neighbours = _read_pair(samples, training, min_rows=1)
    centre = neighbours.mean(axis=0)  # Centring keeps the digits that expanding the square would lose.
    queries = queries - centre
    neighbours = neighbours - centre
    squared_norms = np.square(neighbours).sum(axis=1)
    nearest = np.empty(len(queries), int)
    for block in blocks(len(queries), _DISTANCES_A_BLOCK // len(neighbours)):
        nearest[block] = (squared_norms - 2 * queries[block] @ neighbours.T).argmin(axis=1)
    return float(np.median(np.linalg.norm(queries - neighbours[nearest], axis=1)))


def _read_pair(samples: Data, reference: Data, min_rows: int) -> tuple[Array, Array]:
    """Read two sets of complete rows as flat arrays with the same columns."""
    first, second = read_alike(samples, reference)
    first = first.astype(np.float64)
    second = second.astype(np.float64)
    if min(len(first), len(second)) < min_rows:
        raise InputError(f"this measure needs at least {min_rows} rows on each side")
    if np.isnan(first).any() or np.isnan(second).any():
        raise InputError("rows with missing values can't be compared")
    return first, second


def _covariance_root(rows: Array) -> Array:
    """Give a matrix R, with no more rows than it needs, such that RᵀR is the covariance."""
    centred = (rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1)
    if len(rows) <= rows.shape[1]:
        return centred
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return (axes * np.sqrt(np.maximum(variances, 0))).T
