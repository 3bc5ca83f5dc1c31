"""How close a model's samples are to real rows. Each takes arrays whose first axis counts rows."""

from typing import Any

import numpy as np

from debolt.io.comparison import read_alike
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError

_MOST_TEST_ROWS = 2000
_AXES = 32


def frechet_distance(samples: Any, reference: Any) -> float:
    """|μ₁ − μ₂|² + tr(C₁ + C₂ − 2 (C₁ C₂)^½), in the data's squared units. It sees two moments and no more."""
    first, second = _same_width(samples, reference)
    roots = _covariance_root(first), _covariance_root(second)
    cross = np.linalg.svd(roots[0] @ roots[1].T, compute_uv=False).sum()
    means = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return float(max(means + sum(np.square(root).sum() for root in roots) - 2 * cross, 0))


def two_sample_accuracy(samples: Any, reference: Any, random_state: Any = 0) -> float:
    """How often a classifier tells samples from real rows, on rows it wasn't trained on. 0.5 is the floor.

    The classifier is an RBF support vector machine on the rows' 32 leading whitened axes, so it sees
    skew, tails and clusters that a Gaussian with the right two moments lacks.
    """
    from sklearn.decomposition import PCA
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import SVC

    first, second = _same_width(samples, reference, least=10)
    generator, count = np.random.default_rng(random_state), min(len(first), len(second), _MOST_TEST_ROWS)
    pooled = np.vstack([rows[generator.permutation(len(rows))[:count]] for rows in (first, second)])
    axes = PCA(min(_AXES, *pooled.shape), whiten=True, random_state=0).fit(pooled)  # Pooled, to favour neither.
    features = axes.transform(pooled)[:, axes.explained_variance_ > 1e-12 * axes.explained_variance_[0]]
    return float(cross_val_score(SVC(), features, np.repeat([0, 1], count), cv=4).mean())


def nearest_distance(samples: Any, training: Any) -> float:
    """The median distance from a sample to its nearest training row. Far below held-out rows', it shows copying."""
    first, second = _same_width(samples, training, least=1)
    centre = second.mean(axis=0)
    first, second = first - centre, second - centre
    norms = np.square(second).sum(axis=1)
    nearest = np.concatenate(
        [(norms - 2 * first[part] @ second.T).argmin(axis=1) for part in blocks(len(first), 2**22 // len(second))]
    )
    return float(np.median(np.linalg.norm(first - second[nearest], axis=1)))


def _same_width(samples: Any, reference: Any, least: int = 2) -> tuple[Array, Array]:
    first, second = (rows.astype(np.float64) for rows in read_alike(samples, reference))
    if min(len(first), len(second)) < least:
        raise InputError(f"this measure needs at least {least} rows on each side")
    if np.isnan(first).any() or np.isnan(second).any():
        raise InputError("rows with blanks can't be compared")
    return first, second


def _covariance_root(rows: Array) -> Array:
    """R with RᵀR the covariance, and no more rows than it needs."""
    centred = (rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1)
    if len(rows) <= rows.shape[1]:
        return centred
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return (axes * np.sqrt(np.maximum(variances, 0))).T
