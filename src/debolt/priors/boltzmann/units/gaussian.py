"""Gaussian visible units. With y = centre + z S in a whitening, they add −½ |z|² + z W h to the log weight.

z is never sampled. Integrating it out couples the first hidden layer by WᵀW, and those chains mix far better than
ones that alternate between z and h. Below, `weights` is W and `mean` is that layer's typical values.
"""

from dataclasses import replace

import numpy as np

from debolt.core.tilt import Tilt
from debolt.priors.boltzmann.network import Phase
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks, like, namespace, to_numpy
from debolt.runtime.parallel import matmul

_BAND = 128  # Narrower bands of a triangular matrix skip more of its zeros, and make slower products.
# Weight decay has doubled by the 100th principal axis, and stops growing at 4 times that rank. Faster growth would
# overfit the minor axes less, and learn less from them.
_DECAY_RANK = 100
_MAX_RANK_RATIO = 4
_FULL_STRETCH_SCALE = 1.5  # The n² entries of a full step in S add up, so it is scaled by this over √n.
_FIRST_NORM = 1.5  # The first weights' columns have unit length, or less if the hidden units far outnumber the axes.
_MAX_FEEDBACK = 0.7  # Past 1, the hidden units would all switch together.


def standard_means(weights: Array, hidden: Array) -> Array:
    """Give E[z | h] for (count, size) values of the first hidden layer."""
    return matmul(like(weights, hidden), weights.T)


def draw_field(root: Array, hidden: Array, noise: Array) -> Array:
    """Draw the field z W on the first hidden layer given h, from standard normal `noise`.

    With W = Q R, it is N(h RᵀR, RᵀR). `root` is R, which is triangular, so bands of it skip over a third of the work.
    """
    field = np.empty(hidden.shape, np.float32)

    def fill(rows: slice) -> None:
        rotated = noise[rows].copy()  # becomes z Q
        states = hidden[rows].astype(np.float32)
        for band in blocks(len(root), _BAND):
            rotated[:, band] += states[:, band.start :] @ root[band, band.start :].T
        for band in blocks(root.shape[1], _BAND):
            field[rows, band] = rotated[:, : band.stop] @ root[: band.stop, band]

    parallel.run(fill, blocks(len(field), _BAND))
    return field


def log_scale(whitening: Whitening) -> float:
    """Give log ∫ exp(−½ |z|²) dy, which integrating the units out adds to log Z."""
    return whitening.log_volume + len(whitening.centre) * np.log(2 * np.pi) / 2


def decay_factors(whitening: Whitening) -> Array:
    """Give the factor on each row's weight decay. Weights on minor principal axes would mostly fit sampling error."""
    n_axes = len(whitening.centre)
    if whitening.axes is None:
        return np.ones(n_axes)
    return 1 + np.minimum(np.arange(n_axes) / _DECAY_RANK, _MAX_RANK_RATIO) ** 2


def jittered(tilt: Tilt, jitter: Whitening, generator: np.random.Generator) -> Tilt:
    """Add Gaussian noise to the observed values, so that the machine can't collapse onto the few that it sees."""
    observed = tilt.continuous.observed
    standard = generator.standard_normal(observed.shape, np.float32)
    standard = namespace(jitter.scales).asarray(standard, device=jitter.scales.device)  # `like` would make it float64.
    noise = to_numpy(jitter.unwhiten(standard))
    return tilt.replaced(replace(tilt.continuous, observed=observed + noise))


def gradient(weights: Array, mean: Array, visible: Conditioned, posterior: Phase, free: Phase) -> list[Array]:
    """Give the centred gradient of the log-likelihood in W, and in δ and Δ of centre += δ S and S += Δ S.

    Δ is diagonal unless the axes are free. The phases begin at the first hidden layer. z is averaged over in closed
    form, and so is each hidden unit in turn.
    """
    mean = like(weights, mean)
    prior_z = standard_means(weights, posterior.states[0])
    correction = visible.correction(prior_z)
    centred_z = prior_z + correction - weights @ mean

    _, probabilities, flip_terms = _hidden_statistics(posterior, mean)
    free_states, free_probabilities, free_flip_terms = _hidden_statistics(free, mean)
    weight_gradient = matmul(centred_z.T, probabilities) - weights * free_flip_terms.sum(axis=0)
    if len(free_states) < 2 * len(mean):  # The two orders of this product differ only in cost.
        weight_gradient -= matmul(matmul(weights, free_states.T), free_probabilities)
    else:
        weight_gradient -= matmul(weights, free_states.T @ free_probabilities)
    if not visible.clamped:
        weight_gradient += weights * flip_terms.sum(axis=0) - visible.weighted(weights, flip_terms)

    weighted_correction = correction * like(weights, posterior.weights)[:, None]
    if visible.whitening.orthonormal:
        stretch_gradient = (centred_z * weighted_correction).sum(axis=0) - visible.mean_information(diagonal=True)
    else:
        stretch_gradient = centred_z.T @ weighted_correction - visible.mean_information(diagonal=False)
    return [weight_gradient, weighted_correction.sum(axis=0), stretch_gradient]


def _hidden_statistics(phase: Phase, mean: Array) -> tuple[Array, Array, Array]:
    """Give the first hidden layer's centred states, its weighted centred probabilities, and weighted flip terms.

    A unit moves z's mean when it flips. The flip terms are what the product of the other two misses by that.
    """
    states = like(mean, phase.states[0])
    probabilities = like(mean, phase.probabilities[0])
    sample_weights = like(mean, phase.weights)[:, None]
    centred_probabilities = probabilities - mean
    flip_terms = probabilities * (1 - mean) - states * centred_probabilities
    return states - mean, centred_probabilities * sample_weights, flip_terms * sample_weights


def moved(
    whitening: Whitening, before: Array, after: Array, mean: Array, centre_step: Array, stretch: Array
) -> tuple[Whitening, Array]:
    """Take a step in centred parameters, in which W goes from `before` to `after`.

    It gives the new whitening, and what to add to the first hidden layer's biases.
    """
    mean = like(before, mean)
    typical_z_before = before @ mean
    typical_z_after = after @ mean
    typical_row = whitening.centre + whitening.unwhiten(typical_z_before + centre_step)
    if stretch.ndim == 2:
        stretch = stretch * min(1, _FULL_STRETCH_SCALE / len(stretch) ** 0.5)
    whitening = whitening.stretched(stretch)
    whitening = replace(whitening, centre=typical_row - whitening.unwhiten(typical_z_after))
    return whitening, to_numpy(typical_z_before @ before - typical_z_after @ after)


def first_steps(whitening: Whitening, mean: Array, generator: np.random.Generator) -> tuple[Array, Array, Array]:
    """Give steps in W, the hidden biases and Δ that break the symmetry, and keep each axis's mean and variance.

    Zero weights are a stationary point that gradients leave far too slowly.
    """
    n_axes = len(whitening.centre)
    n_hidden = len(mean)
    weights = generator.standard_normal((n_axes, n_hidden))
    if whitening.axes is not None:
        weights[n_hidden:] = 0  # What isn't Gaussian about data mostly lies along its leading axes.
    length = min(1.0, _FIRST_NORM * np.sqrt(min(n_axes, n_hidden) / n_hidden))
    weights *= length / np.linalg.norm(weights, axis=0)

    hidden_variance = mean * (1 - mean)
    feedback = np.linalg.eigvalsh(weights.T @ weights)[-1] * hidden_variance.max()
    weights *= min(1.0, np.sqrt(_MAX_FEEDBACK / feedback))
    bias_step = (mean - 0.5) * np.square(weights).sum(axis=0)
    stretch = -np.log1p(weights**2 @ hidden_variance) / 2
    return weights, bias_step, stretch
