"""The Blahut-Arimoto algorithm in its classical form, on a finite alphabet."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from debolt.channels.parameters import checked_beta
from debolt.priors.learning import em
from debolt.priors.mixture.base import weights_beyond
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_MAX_ITERATIONS = 200_000  # Convergence is slow where a letter is about to leave the support. `gap` then says how far.
_MIN_GAP = 4e-16  # About two rounding errors, below which the gap can't be told from zero.


@dataclass(frozen=True)
class ExactPoint:
    """A point of a rate-distortion curve.

    Attributes
    ----------
    beta : float
        The slope, in nats a unit of distortion.
    distortion : float
    rate : float
        In bits.
    free_energy : float
        F = R + βD, in nats.
    gap : float
        F is within this of its least value.
    output : array of shape (output letters,)
        The best distribution P(y) of the output.
    """

    beta: float
    distortion: float
    rate: float
    free_energy: float
    gap: float
    output: Array


def blahut_arimoto(source: ArrayLike, distortion: ArrayLike, beta: float, tolerance: float = 1e-9) -> ExactPoint:
    """Compute a point of a finite source's rate-distortion curve, by the algorithm of Blahut and Arimoto (1972).

    Parameters
    ----------
    source : array of shape (letters,)
        Probabilities or counts.
    distortion : array of shape (letters, output letters)
        The finite cost of coding each letter as each output letter.
    beta : float
        The slope, in nats a unit of distortion.
    tolerance : float
        It stops once the free energy is surely within this of its least value.

    Returns
    -------
    ExactPoint
        It has the `distortion`, the `rate` in bits, and the best `output` distribution.

    Examples
    --------
    A fair coin under Hamming distortion has R = 1 − H(D).

    >>> point = blahut_arimoto([0.5, 0.5], [[0, 1], [1, 0]], beta=np.log(9))
    >>> print(f"D = {point.distortion:.3f}, R = {point.rate:.3f}")
    D = 0.100, R = 0.531
    """
    checked_beta(beta)
    probabilities, costs = _checked_source(source, distortion)
    # Each letter's least cost is taken out, so that its weights can't all underflow.
    least_costs = costs.min(axis=1)
    exponents = beta * (costs - least_costs[:, None])
    weights = np.exp(-exponents)
    weights_less_one = np.expm1(-exponents)
    exponent_range = float(np.clip(exponents.max(), 1e-300, 1))

    def update_factors(output: Array) -> Array:
        """Give what the classical update multiplies each output probability by."""
        return (probabilities / (weights @ output)) @ weights

    def step(output: Array) -> tuple[float, Array]:
        if exponent_range < 1:
            # At a small β every total is near 1, and only its distance from 1 keeps its digits.
            log_totals = np.log1p(weights_less_one @ output / output.sum())
        else:
            log_totals = np.log(weights @ output)
        # A longer step is safe up to 1 / (β · the range of the distortion).
        move = np.log(np.maximum(update_factors(output), 1e-30)) / max(exponent_range, 1e-9)
        next_output = np.maximum(softmax(np.log(output) + move), 1e-35)
        return float(probabilities @ log_totals), next_output

    uniform = np.full(costs.shape[1], 1 / costs.shape[1])
    steps = em.iterate(step, uniform, weights_beyond)
    for output, score, _ in islice(steps, _MAX_ITERATIONS):  # noqa: B007 - the last score is used
        gap = float(np.log(update_factors(output).max()))  # Blahut's bound.
        if gap <= max(tolerance * exponent_range, _MIN_GAP):
            break

    mean_exponent = float((probabilities / (weights @ output)) @ (weights * exponents) @ output)
    least_distortion = float(probabilities @ least_costs)
    return ExactPoint(
        beta=beta,
        distortion=least_distortion + mean_exponent / beta,
        rate=max(-score - mean_exponent, 0) / np.log(2),
        free_energy=beta * least_distortion - score,
        gap=gap,
        output=output,
    )


def _checked_source(source: ArrayLike, distortion: ArrayLike) -> tuple[Array, Array]:
    """Give the probabilities and the costs of the letters that can occur."""
    counts = np.asarray(source, np.float64)
    costs = np.asarray(distortion, np.float64)
    if counts.ndim != 1 or costs.ndim != 2 or len(costs) != len(counts) or not costs.size:
        raise InputError(f"a source of shape {counts.shape} needs a distortion row for each letter, not {costs.shape}")
    if not (np.isfinite(costs).all() and np.isfinite(counts).all() and counts.min() >= 0 and counts.sum() > 0):
        raise InputError(
            "the distortions must be finite, and the source's weights finite, not negative, and not all zero"
        )
    occurs = counts > 0
    return counts[occurs] / counts.sum(), costs[occurs]
