"""Blahut-Arimoto in its classical form, on a list of letters."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax

from debolt.channels.parameters import checked_beta
from debolt.priors.learning import em
from debolt.priors.mixture.base import weights_beyond
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_MOST_ITERATIONS = 200_000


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
    checked_beta(beta)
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

    def factors(output: Array) -> Array:
        return (shares / (weights @ output)) @ weights

    def step(output: Array) -> tuple[float, Array]:
        # At a small β every total is near 1, and only its distance from 1 keeps its digits.
        logs = np.log1p(losses @ output / output.sum()) if scale < 1 else np.log(weights @ output)
        # A longer step is safe up to 1 / (β · the range of the distortion).
        move = np.log(np.maximum(factors(output), 1e-30)) / max(scale, 1e-9)
        return float(shares @ logs), np.maximum(softmax(np.log(output) + move), 1e-35)

    steps = em.iterate(step, np.full(costs.shape[1], 1 / costs.shape[1]), weights_beyond)
    for output, score, _ in islice(steps, _MOST_ITERATIONS):  # noqa: B007 - the last score is used
        if (gap := float(np.log(factors(output).max()))) <= max(tolerance * scale, 4e-16):
            break
    mean_excess = float((shares / (weights @ output)) @ (weights * excess) @ output)
    floor, rate = float(shares @ least), max(-score - mean_excess, 0) / np.log(2)
    return ExactPoint(beta, floor + mean_excess / beta, rate, beta * floor - score, gap, output)
