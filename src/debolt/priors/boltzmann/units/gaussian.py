"""Gaussian visible units. With y = centre + z S in a whitening, they add −½ |z|² + z W h to the log weight.

z is never sampled. Integrating it out couples the first hidden layer by WᵀW, and those chains mix far better than
ones that alternate between z and h. Below, `weights` is W and `mean` is that layer's typical values.
"""

from dataclasses import replace

import numpy as np

from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.network import Phase
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.runtime.arrays import Array, blocks, like, namespace, to_numpy
from debolt.runtime.parallel import matmul, run

_BAND = 128


def standard_means(weights: Array, hidden: Array) -> Array:
    """E z, given (count, first hidden layer) values."""
    return matmul(like(weights, hidden), weights.T)


def drawn_pull(root: Array, hidden: Array, standard: Array) -> Array:
    """z W, which is N(h RᵀR, RᵀR) for W = Q R. R is triangular, so bands of it skip over a third of the work."""
    pull = np.empty(hidden.shape, np.float32)

    def fill(rows: slice) -> None:
        inner, states = standard[rows].copy(), hidden[rows].astype(np.float32)
        for band in blocks(len(root), _BAND):
            inner[:, band] += states[:, band.start :] @ root[band, band.start :].T
        for band in blocks(root.shape[1], _BAND):
            pull[rows, band] = inner[:, : band.stop] @ root[: band.stop, band]

    run(fill, blocks(len(pull), _BAND))
    return pull


def log_scale(whitening: Whitening) -> float:
    return whitening.log_volume + len(whitening.centre) * np.log(2 * np.pi) / 2


def decay_factors(whitening: Whitening) -> Array:
    """For each row of weights. On minor axes, they would mostly fit the training rows' luck."""
    return 1 + np.minimum(np.arange(len(whitening.centre)) / 100, 4) ** 2 * (whitening.axes is not None)


def jittered(tilt: Tilt, jitter: Whitening, generator: np.random.Generator) -> Tilt:
    """So that the machine can't shrink onto the few rows, or the few distinct values, that it sees."""
    standard = generator.standard_normal(tilt.continuous.observed.shape, np.float32)
    standard = namespace(jitter.scales).asarray(standard, device=jitter.scales.device)  # `like` would make it float64.
    return tilt.replaced(
        replace(tilt.continuous, observed=tilt.continuous.observed + to_numpy(jitter.unwhiten(standard)))
    )


def gradient(weights: Array, mean: Array, visible: Conditioned, posterior: Phase, free: Phase) -> list[Array]:
    """For W, and for δ and Δ in centre += δ S and S += Δ S. Δ is diagonal unless the axes are free.

    The phases begin at the first hidden layer. z is averaged over in closed form, and so is each hidden unit in turn.
    """
    mean, shares = like(weights, mean), like(weights, posterior.weights)[:, None]
    standard = standard_means(weights, posterior.states[0])
    correction = visible.correction(standard)
    centred = standard + correction - weights @ mean

    def first_layer(phase: Phase) -> tuple[Array, Array, Array]:
        """Centred states and weighted probabilities, and what those miss: a unit moves z's mean when it flips."""
        state, probability, own = (like(weights, a) for a in (phase.states[0], phase.probabilities[0], phase.weights))
        effect = probability * (1 - mean) - state * (probability - mean)
        return state - mean, (probability - mean) * own[:, None], effect * own[:, None]

    _, probabilities, effect = first_layer(posterior)
    free_states, free_probabilities, free_effect = first_layer(free)
    couplings = matmul(centred.T, probabilities) - weights * free_effect.sum(axis=0)
    if len(free_states) < 2 * len(mean):
        couplings -= matmul(matmul(weights, free_states.T), free_probabilities)
    else:
        couplings -= matmul(weights, free_states.T @ free_probabilities)
    if not visible.clamped:
        couplings += weights * effect.sum(axis=0) - visible.weighted(weights, effect)
    diagonal, pulls = visible.whitening.orthonormal, correction * shares
    stretch = (centred * pulls).sum(axis=0) if diagonal else centred.T @ pulls
    return [couplings, pulls.sum(axis=0), stretch - visible.mean_information(diagonal)]


def moved(
    whitening: Whitening, before: Array, after: Array, mean: Array, centre_step: Array, stretch: Array
) -> tuple[Whitening, Array]:
    """After a centred step from one W to another: the whitening, and what the hidden biases gain."""
    typical_before, typical_after = before @ like(before, mean), after @ like(before, mean)
    centre = whitening.centre + whitening.unwhiten(typical_before + centre_step)
    # The n² entries of a full step add up.
    whitening = whitening.stretched(stretch * min(1, 1.5 / len(stretch) ** 0.5) if stretch.ndim == 2 else stretch)
    whitening = replace(whitening, centre=centre - whitening.unwhiten(typical_after))
    return whitening, to_numpy(typical_before @ before - typical_after @ after)


def first_steps(whitening: Whitening, mean: Array, generator: np.random.Generator) -> tuple[Array, Array, Array]:
    """For W, the hidden biases and Δ: they give idle hidden units directions, and keep each axis's two moments.

    Zero weights are a stationary point that gradients leave far too slowly.
    """
    columns, size = len(whitening.centre), len(mean)
    weights = generator.standard_normal((columns, size))
    if whitening.axes is not None:
        weights[size:] = 0  # What isn't Gaussian about data mostly lies along its leading axes.
    weights *= min(1.0, 1.5 * np.sqrt(min(columns, size) / size)) / np.linalg.norm(weights, axis=0)
    feedback = np.linalg.eigvalsh(weights.T @ weights)[-1] * (mean * (1 - mean)).max()
    weights *= min(1.0, np.sqrt(0.7 / feedback))  # Past 1, the units would all switch together.
    return weights, (mean - 0.5) * np.square(weights).sum(axis=0), -np.log1p(weights**2 @ (mean * (1 - mean))) / 2
