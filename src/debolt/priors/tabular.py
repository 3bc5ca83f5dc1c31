"""Blahut-Arimoto in its classical form, on a list of letters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from debolt.arrays import Array
from debolt.errors import InputError

_LEAST_LOG_SHARE = -80.0  # A letter this rare changes nothing, and can still grow back.
_MOST_ITERATIONS = 200_000

# Takes P(y). Gives F, and each letter's c(y) = Σ P(x) exp(−β φ(x, y)) / Z′(x), by which a step multiplies it.
Evaluate = Callable[[Array], tuple[float, Array]]


class Iteration:
    """Blahut-Arimoto's step with momentum, which is dropped whenever it fails to lower F.

    `gap` = log max c bounds how far F is above its least value. `stride` lengthens every step, which
    is safe up to 1 / (β · the range of the distortion).
    """

    def __init__(self, evaluate: Evaluate, shares: Array, stride: float = 1.0) -> None:
        self._evaluate, self._stride = evaluate, stride
        self.shares = shares
        self.free_energy, self._factors = evaluate(shares)
        self._velocity, self._run = np.zeros_like(shares), 0

    @property
    def gap(self) -> float:
        return float(np.log(self._factors.max()))

    def step(self) -> None:
        logs = np.log(self.shares)
        move = self._stride * np.log(np.maximum(self._factors, 1e-30)) + self._run / (self._run + 3) * self._velocity
        shares = np.maximum(softmax(logs + move), np.exp(_LEAST_LOG_SHARE))
        free_energy, factors = self._evaluate(shares)
        if self._run and free_energy > self.free_energy + 1e-15 * abs(self.free_energy):
            self._run = 0
            return
        self._velocity, self._run = np.log(shares) - logs, self._run + 1
        self.shares, self.free_energy, self._factors = shares, free_energy, factors


@dataclass(frozen=True)
class ExactPoint:
    """A point of a rate-distortion curve.

    rate: in bits. free_energy: F = R + βD in nats, which is within `gap` of its least value.
    output: the best P(y).
    """

    beta: float
    distortion: float
    rate: float
    free_energy: float
    gap: float
    output: Array


def blahut_arimoto(source: Any, distortion: Any, beta: float, tolerance: float = 1e-9) -> ExactPoint:
    """The exact point of slope `beta`, in nats a unit of distortion.

    source : (letters,) probabilities or counts.
    distortion : (letters, output letters), finite.
    """
    shares, costs = np.asarray(source, np.float64), np.asarray(distortion, np.float64)
    if not 0 < beta < np.inf:
        raise InputError(f"beta must be a positive number, not {beta}")
    if shares.ndim != 1 or costs.ndim != 2 or len(costs) != len(shares) or not costs.size:
        raise InputError(f"a source of shape {shares.shape} needs a distortion row for each letter, not {costs.shape}")
    if not (np.isfinite(costs).all() and np.isfinite(shares).all() and shares.min() >= 0 and shares.sum() > 0):
        raise InputError(
            "the distortions must be finite, and the source's weights finite, not negative, and not all zero"
        )
    shares, costs = shares[shares > 0] / shares.sum(), costs[shares > 0]
    least = costs.min(axis=1)
    excess = beta * (costs - least[:, None])
    weights, losses = np.exp(-excess), np.expm1(-excess)
    scale = float(np.clip(excess.max(), 1e-300, 1))

    def evaluate(output: Array) -> tuple[float, Array]:
        totals = weights @ output
        # At a small β every total is near 1, and only its distance from 1 keeps its digits.
        logs = np.log1p(losses @ output / output.sum()) if scale < 1 else np.log(totals)
        return float(-shares @ logs), (shares / totals) @ weights

    iteration = Iteration(evaluate, np.full(costs.shape[1], 1 / costs.shape[1]), 1 / max(scale, 1e-9))
    for _ in range(_MOST_ITERATIONS):
        if iteration.gap <= max(tolerance * scale, 4e-16):
            break
        iteration.step()
    output = iteration.shares
    mean_excess = float((shares / (weights @ output)) @ (weights * excess) @ output)
    floor, rate = float(shares @ least), max(iteration.free_energy - mean_excess, 0) / np.log(2)
    return ExactPoint(
        beta, floor + mean_excess / beta, rate, iteration.free_energy + beta * floor, iteration.gap, output
    )
