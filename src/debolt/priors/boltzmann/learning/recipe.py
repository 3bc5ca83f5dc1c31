"""How a machine is trained, and what keeps a Gaussian one from fitting its rows' luck."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.arrays import Array
from debolt.priors.boltzmann.gaussian import GaussianMachine
from debolt.priors.gaussian.whitening import Whitening


@dataclass(frozen=True)
class Recipe:
    """`defaults.recipe_for` chooses these.

    sweeps, row_sweeps: a step, for the model's chains and for each row's. ladders, replicas: of the model's chains.
    sparsity: a constant pull of each weight toward zero, beside the decay's, which grows with the weight.
    upper_rate, upper_decay: multiply the rate and the decay of the weights between hidden layers.
    plain_sweeps: if not zero, most steps take these in place of a ladder that has turned out to get nowhere.
    epsilon: Adam's. cluster_rate: about the most nats by which a step may change a cluster's weight.
    scouting: the steps between moves of the centroids, or zero for no centroids.
    """

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    sparsity: float
    upper_rate: float
    upper_decay: float
    sweeps: int
    plain_sweeps: int
    row_sweeps: int
    ladders: int
    replicas: int
    epsilon: float
    cluster_rate: float
    scouting: int


@dataclass(frozen=True)
class Restraints:
    """Each but `jitter` is (columns,), along the starting axes.

    jitter: noise for the training rows, so that the machine can't shrink onto the few rows, or the few
        distinct values, that it sees.
    least, most: bounds on the whitening's scales.
    decay: multiplies the weight decay of each row of the first matrix.
    """

    jitter: Whitening
    least: Array
    most: Array
    decay: Array

    @classmethod
    def of(cls, machine: GaussianMachine, margin: Array) -> Self:
        whitening, full = machine.whitening, machine.whitening.axes is not None
        # Hidden units can only explain variance, and the start's estimate of it beats the training rows' own.
        most = whitening.scales * (1 if full and not machine.weights[0].any() else np.inf)
        # On minor axes, weights would mostly fit the training rows' luck.
        decay = 1 + full * np.minimum(np.arange(machine.columns) / 100, 4) ** 2
        return cls(replace(whitening, scales=margin), whitening.scales / 1e4, most, decay.astype(np.float32))
