"""Keeping a step from throwing the weights of clusters about.

When thousands of weights move a little in step, one cluster's probability changes by many nats. Chains
take tens of steps to notice, so training swings, or collapses onto one cluster. The curvature in those
few directions is known: it is the covariance, over the centroids, of the machine's statistics. Dividing
it out makes the step a natural gradient there, and leaves it alone elsewhere.
"""

from itertools import pairwise

import numpy as np

from debolt.priors.boltzmann.machine import Machine
from debolt.runtime.arrays import Array, like, to_numpy
from debolt.runtime.parallel import matmul


class Damper:
    """The operator (I + covariance / tolerance)^−½, to apply both before and after Adam.

    Applied on one side only, the product with Adam's own scaling isn't symmetric, and training drifts uphill.

    Parameters
    ----------
    machine : Machine
        It must have centroids.
    tolerance : float
        The curvature above which a direction is damped.
    """

    def __init__(self, machine: Machine, tolerance: float) -> None:
        assert machine.centroids is not None
        template = machine.weights[0]
        centred = machine.centroids.means - np.concatenate(machine.means)
        # The centroids' values in each layer that has biases, and in each that the weights join.
        self._bias_layers = [like(template, layer) for layer in machine.network.split(centred)]
        hidden_layers = self._bias_layers[-len(machine.weights) :]
        self._weight_layers = [machine.inputs(self._bias_layers), *hidden_layers]
        self._mixing = like(template, _mixing_matrix(self._gram(), machine.centroids.weights, tolerance))

    def apply(self, parts: list[Array]) -> None:
        """Damp a gradient or a step in place. Any parts after the weights' and the biases' are left alone."""
        weight_parts = list(zip(self._weight_layers, parts, self._weight_layers[1:], strict=False))
        bias_parts = list(zip(self._bias_layers, parts[len(weight_parts) :], strict=False))

        # What the parts would add to each centroid's log weight.
        effects = sum(layer @ part for layer, part in bias_parts)
        for lower, part, upper in weight_parts:
            effects = effects + (matmul(lower, part) * upper).sum(axis=1)

        amounts = self._mixing @ effects
        for layer, part in bias_parts:
            part -= amounts @ layer
        for lower, part, upper in weight_parts:
            part -= matmul(lower.T, amounts[:, None] * upper)

    def _gram(self) -> Array:
        """Give the inner products of the centroids' sufficient statistics: (centroids, centroids)."""
        products = [layer @ layer.T for layer in self._weight_layers]
        from_weights = sum(lower * upper for lower, upper in pairwise(products))
        from_biases = sum(products[-len(self._bias_layers) :])
        return to_numpy(from_weights + from_biases)


def _mixing_matrix(gram: Array, shares: Array, tolerance: float) -> Array:
    """Give the M for which the damper is I − Φᵀ M Φ, where Φ is the centroids' statistics and `gram` is Φ Φᵀ."""
    # Raising every centroid alike changes no cluster's weight.
    centring = np.sqrt(shares)[:, None] * (np.eye(len(shares)) - shares)
    curvatures, eigenvectors = np.linalg.eigh(centring @ gram @ centring.T)
    directions = centring.T @ eigenvectors
    root = np.sqrt(1 + np.maximum(curvatures, 0) / tolerance)
    # This is (1 − 1 / root) / curvature, in a form that stays finite where there is no curvature.
    return directions / (tolerance * root * (root + 1)) @ directions.T
