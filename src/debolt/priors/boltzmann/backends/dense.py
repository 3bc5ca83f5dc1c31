"""A network as dense PyTorch tensors, with its fields, conditional probabilities and log weights.

`units` is a tensor of shape (..., rows, chains a row, units) that holds 0 and 1, with the layers side by side. At
inverse temperature t, a unit's log-odds are base + t·(slope + field) + (1 − t)·centroid, as in `kernels`.
"""

from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from debolt.priors.boltzmann.network import DeviceArray, Network
from debolt.runtime.arrays import Array, like

_RIDGE = 1e-4  # J may be singular, or not quite positive after rounding. The slope takes back what this adds.


class Lateral(NamedTuple):
    """The lateral couplings J, made positive definite. The first axis of each tensor has length 1, or the rows'.

    Attributes
    ----------
    couplings : tensor
        J + δI.
    cholesky : tensor
        The L for which L Lᵀ = J + δI.
    ridge : tensor
        δ.
    """

    couplings: Tensor
    cholesky: Tensor
    ridge: Tensor


class DenseNetwork:
    """A network's arrays on a device. Each is moved there when it is first needed.

    Attributes
    ----------
    layer_units : list of slices
        Where each layer is among the units.
    potts_units, coupled_units : slices
        Where the categories of the Potts units are, and the layer that may have lateral couplings.
    """

    def __init__(self, network: Network, zero: Tensor) -> None:
        self._network = network
        self._zero = zero
        self._weights = [self.tensor(matrix) for matrix in network.untied.weights]
        edges = accumulate(network.sizes, initial=0)
        self.layer_units = [slice(start, stop) for start, stop in pairwise(edges)]
        self.coupled_units = self.layer_units[network.front]
        self.potts_units = slice(0, 0)
        if network.groups:
            self.potts_units = slice(network.layers[0].bits, network.sizes[0])

    def tensor(self, array: DeviceArray) -> Tensor:
        """Give an array as float32 on the device."""
        return like(self._zero, array)

    def split(self, units: DeviceArray) -> list[DeviceArray]:
        """Give a view of each layer's units."""
        return [units[..., layer] for layer in self.layer_units]

    @cached_property
    def base(self) -> Tensor:
        """The (rows, 1, units) log-odds at inverse temperature zero, with the tilts."""
        base = self.tensor(_side_by_side(self._network.hot_log_odds))
        base = base.expand(self._network.rows, -1).clone()
        for layer, tilt in self._network.tilts.items():
            base[:, self.layer_units[layer]] += self.tensor(tilt)
        return base[:, None]

    @cached_property
    def slope(self) -> Tensor:
        """What the biases add to `base` at inverse temperature 1."""
        network = self._network
        slopes = [bias - log_odds for bias, log_odds in zip(network.biases, network.hot_log_odds, strict=True)]
        slope = self.tensor(_side_by_side(slopes))[:, None]
        if network.lateral is not None:
            slope[..., self.coupled_units] -= self.lateral.ridge / 2  # Since s² = s, a diagonal acts as a bias.
        return slope

    @cached_property
    def lateral(self) -> Lateral:
        """The lateral couplings, each row's with a ridge of its own."""
        couplings = like(self._zero.double(), self._network.lateral)
        largest = couplings.diagonal(dim1=1, dim2=2).amax(dim=1).abs()
        ridge = _RIDGE * largest[:, None, None] + _RIDGE
        couplings = couplings + ridge * torch.eye(couplings.shape[1], dtype=couplings.dtype, device=couplings.device)
        return Lateral(couplings.float(), torch.linalg.cholesky_ex(couplings).L.float(), ridge.float())

    @cached_property
    def centroid_log_odds(self) -> Tensor:
        """The (centroids, units) log-odds at the centroids."""
        return self.tensor(np.hstack(self._network.centroid_log_odds))

    @cached_property
    def centroid_log_scales(self) -> Tensor:
        """Each centroid's log weight, less its log partition function."""
        return self.tensor(self._network.centroid_log_scales)

    @cached_property
    def centroid_log_weights(self) -> Tensor:
        """The (rows, 1, centroids) log weights of the centroids under each row's tilt."""
        return self.tensor(self._network.centroid_log_weights)[:, None]

    def field(self, layers: list[Tensor], layer: int) -> Tensor | int:
        """Give what the other units add to a layer's log-odds. It is 0 if none is coupled to it."""
        terms = []
        if layer > 0:
            terms.append(layers[layer - 1] @ self._weights[layer - 1])
        if layer < len(self._weights):
            terms.append(layers[layer + 1] @ self._weights[layer].T)
        if layer == self._network.front and self._network.lateral is not None:
            terms.append(rowwise_product(layers[layer], self.lateral.couplings))
        if not terms:
            return 0
        return reduce(Tensor.add_, terms)

    def probabilities(self, units: Tensor) -> Tensor:
        """Give each unit's probability of being on given the rest, at inverse temperature 1."""
        log_odds = (self.base + self.slope).expand_as(units).clone()
        layers = self.split(units)
        for layer, layer_units in enumerate(self.layer_units):
            log_odds[..., layer_units] += self.field(layers, layer)
        if self._network.lateral is not None:
            # The field counted a unit's coupling to itself if it is on. Its log-odds have half of that either way.
            diagonal = self.lateral.couplings.diagonal(dim1=1, dim2=2)[:, None]
            log_odds[..., self.coupled_units] += diagonal * (0.5 - units[..., self.coupled_units])
        probabilities = log_odds.sigmoid()
        if self._network.groups:
            positions, is_category = self._categories
            padded = log_odds[..., positions].masked_fill_(~is_category, -torch.inf).softmax(dim=-1)
            probabilities[..., self.potts_units] = padded[..., is_category]
        return probabilities

    def log_weights(self, units: Tensor, *inverse_temperatures: Tensor) -> list[Tensor]:
        """Give each chain's log weight at each inverse temperature, but for terms that don't depend on that."""
        layers = self.split(units)
        log_weight = (units * self.slope).sum(dim=-1)
        for (lower, upper), matrix in zip(pairwise(layers), self._weights, strict=True):
            log_weight += (lower @ matrix * upper).sum(dim=-1)
        if self._network.lateral is not None:
            projected = rowwise_product(units[..., self.coupled_units], self.lateral.cholesky)
            log_weight += projected.square().sum(dim=-1) / 2
        if self._network.centroids is None:
            return [beta * log_weight for beta in inverse_temperatures]
        centroid_fits = units @ self.centroid_log_odds.T + self.centroid_log_scales
        return [
            beta * log_weight + torch.logsumexp(centroid_fits * (1 - beta[..., None]), dim=-1)
            for beta in inverse_temperatures
        ]

    def set_best_categories(self, scores: Tensor, first_layer: Tensor) -> None:
        """In each Potts unit, turn on the category with the largest score and turn off the others, in place."""
        positions, _ = self._categories
        best = positions[:, 0] + scores[..., positions].argmax(dim=-1)
        first_layer[..., self.potts_units] = 0
        first_layer.scatter_(-1, best.minimum(positions[:, -1]), 1.0)

    @cached_property
    def _categories(self) -> tuple[Tensor, Tensor]:
        """Two tensors of shape (Potts units, most categories): positions, and which aren't padding.

        The padding repeats the position of a unit's last category.
        """
        sizes = np.array(self._network.groups)[:, None]
        categories = np.arange(sizes.max())
        positions = self._network.layers[0].edges[:-1, None] + np.minimum(categories, sizes - 1)
        device = self._zero.device
        return torch.tensor(positions, device=device), torch.tensor(categories < sizes, device=device)


def rowwise_product(values: Tensor, matrices: Tensor) -> Tensor:
    """Multiply (..., rows, chains, size) values by (1 or rows, size, size) matrices."""
    if len(matrices) == 1:
        return values @ matrices[0]
    return torch.einsum("...rci,rij->...rcj", values, matrices)  # `@` would copy the matrices to broadcast them.


def _side_by_side(layers: list[Array]) -> Array:
    """Join layers of shape (size,) or (rows, size) into one array of shape (1 or rows, units)."""
    rows = max(len(np.atleast_2d(layer)) for layer in layers)
    return np.hstack([np.broadcast_to(layer, (rows, layer.shape[-1])) for layer in layers])
