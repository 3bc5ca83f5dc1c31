"""Keeping a step from throwing the weights of clusters about.

When thousands of weights move a little in step, one cluster's probability changes by many nats. Chains
take tens of steps to notice, so training swings, or collapses onto one cluster. The curvature in those
few directions is known: it is the covariance, over the centroids, of the machine's statistics. Dividing
it out makes the step a natural gradient there, and leaves it alone elsewhere.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from debolt.priors.boltzmann.machine import Machine
from debolt.runtime.arrays import like, to_numpy
from debolt.runtime.parallel import matmul


class Damper:
    """(I + covariance / give)^−½, to apply both before and after Adam.

    Applied on one side only, the product with Adam's own scaling isn't symmetric, and training drifts uphill.
    """

    def __init__(self, machine: Machine, give: float) -> None:
        assert machine.centroids is not None
        working, shares = machine.weights[0], machine.centroids.weights
        self._biased = machine.network.split(machine.centroids.means - np.concatenate(machine.means))
        self._biased = [like(working, layer) for layer in self._biased]
        self._layers = layers = [machine.inputs(self._biased), *self._biased[-len(machine.weights) :]]
        products = [layer @ layer.T for layer in layers]
        gram = sum(lower * upper for lower, upper in pairwise(products)) + sum(products[-len(self._biased) :])
        # Raising every centroid alike changes no cluster's weight.
        whitening = np.sqrt(shares)[:, None] * (np.eye(len(shares)) - shares)
        curvatures, directions = np.linalg.eigh(whitening @ to_numpy(gram) @ whitening.T)
        root = np.sqrt(1 + np.maximum(curvatures, 0) / give)
        directions = whitening.T @ directions
        self._mixing = like(working, directions / (give * root * (root + 1)) @ directions.T)

    def apply(self, parts: list[Any]) -> None:
        """In place, to a gradient or a step: the weights' parts, then the biases', then any that it leaves alone."""
        links = list(zip(self._layers, parts, self._layers[1:], strict=False))
        biases = list(zip(self._biased, parts[len(links) :], strict=False))
        effects = sum(layer @ part for layer, part in biases)
        for lower, part, upper in links:
            effects = effects + (matmul(lower, part) * upper).sum(axis=1)
        amounts = self._mixing @ effects
        for layer, part in biases:
            part -= amounts @ layer
        for lower, part, upper in links:
            part -= matmul(lower.T, amounts[:, None] * upper)
