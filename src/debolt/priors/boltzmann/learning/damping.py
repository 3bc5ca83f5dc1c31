"""Keeping a step from throwing the weights of clusters about.

When thousands of weights move a little in step, one cluster's probability changes by many nats. Chains
take tens of steps to notice, so training swings, or collapses onto one cluster. The curvature in those
few directions is known: it is the covariance, over the centroids, of the machine's statistics. Dividing
it out makes the step a natural gradient there, and leaves it alone elsewhere.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from debolt import parallel
from debolt.arrays import Array


class Algebra(NamedTuple):
    """What the damper needs of a back end: its matrix product, and copies of small arrays from it and to it."""

    matmul: Callable[[Any, Any], Any] = parallel.matmul
    fetch: Callable[[Any], Array] = np.asarray
    put: Callable[[Array], Any] = np.asarray


class Damper:
    """(I + covariance / give)^−½, to apply both before and after Adam.

    Applied on one side only, the product with Adam's own scaling isn't symmetric, and training drifts uphill.

    layers: each layer's centred (centroids, size) values. The first `unbiased` of them have no bias.
    """

    def __init__(self, layers: list[Any], unbiased: int, shares: Array, give: float, algebra: Algebra) -> None:
        self._layers, self._biased, self._matmul = layers, layers[unbiased:], algebra.matmul
        products = [layer @ layer.T for layer in layers]
        gram = sum(lower * upper for lower, upper in pairwise(products)) + sum(products[unbiased:])
        # Raising every centroid alike changes no cluster's weight.
        whitening = np.sqrt(shares)[:, None] * (np.eye(len(shares)) - shares)
        curvatures, directions = np.linalg.eigh(whitening @ algebra.fetch(gram) @ whitening.T)
        root = np.sqrt(1 + np.maximum(curvatures, 0) / give)
        directions = whitening.T @ directions
        self._mixing = algebra.put((directions / (give * root * (root + 1)) @ directions.T).astype(np.float32))

    def apply(self, parts: list[Any]) -> None:
        """In place, to a gradient or a step: the weights' parts, then the biases', then any that it leaves alone."""
        links = list(zip(self._layers, parts, self._layers[1:], strict=False))
        biases = list(zip(self._biased, parts[len(links) :], strict=False))
        effects = sum(layer @ part for layer, part in biases)
        for lower, part, upper in links:
            effects = effects + (self._matmul(lower, part) * upper).sum(axis=1)
        amounts = self._mixing @ effects
        for layer, part in biases:
            part -= amounts @ layer
        for lower, part, upper in links:
            part -= self._matmul(lower.T, amounts[:, None] * upper)
