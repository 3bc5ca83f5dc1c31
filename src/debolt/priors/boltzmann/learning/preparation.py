"""Preparing the rows that a machine trains on: screening outliers, and imputing missing values that cost too much."""

from dataclasses import replace

import numpy as np

from debolt.core.observations import Observations
from debolt.priors.boltzmann.learning.recipe import MIN_STEPS, ROWS_INSPECTED
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.gaussian.sketch import ROWS_A_SKETCH, Sketch, has_costly_missing_values
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning import screening
from debolt.priors.mixture.gaussians import Gaussians
from debolt.priors.mixture.initialisation import MAX_CELLS
from debolt.priors.mixture.outliers import outlier_allowance, outlying_rows
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream


def without_outliers(data: Observations, stream: Stream) -> Observations:
    """Winsorise the rows, and put another in place of each that stretches their covariance on its own.

    The rest keep their positions, by which their chains and the held-out rows are known.
    """
    data = screening.winsorised(data)
    is_outlier = outlying_rows(data, None, outlier_allowance(len(data)))
    if not is_outlier.any():
        return data
    rows = np.arange(len(data))
    rows[is_outlier] = stream.generator().choice(rows[~is_outlier], is_outlier.sum())
    return data.take(rows)


def imputed_if_costly(data: Observations, machine: Machine, n_steps: int, stream: Stream) -> Observations:
    """Draw the missing values from an untrained machine's Gaussian, if they leave time for only the fewest steps.

    Under a full covariance, each pattern of missing values needs its own factorisation at every step.
    """
    whitening = machine.whitening
    if whitening is None or whitening.axes is None or n_steps > MIN_STEPS:
        return data
    if data.kinds.is_discrete.any() or data.code or data.values.size > MAX_CELLS:
        return data
    tilt = data.tilt(slice(0, ROWS_INSPECTED)).continuous
    if tilt.likelihoods or not has_costly_missing_values(tilt.variance, tilt.seen):
        return data
    return replace(data, values=_with_conditional_draws(data.values, whitening, tilt.variance, stream.generator()))


def _with_conditional_draws(
    observed: Array, whitening: Whitening, noise_variance: Array, generator: np.random.Generator
) -> Array:
    """Draw each missing value given the rest of its row. By Matheron's rule, that is a joint draw plus a regression."""
    values = np.array(observed, np.float64)
    gaussian = Gaussians.of(whitening)
    for part in blocks(len(values), ROWS_A_SKETCH):
        rows = values[part]
        is_missing = np.isnan(rows)
        draws = whitening.centre + whitening.unwhiten(generator.standard_normal(rows.shape))
        draws += generator.standard_normal(rows.shape) * np.sqrt(noise_variance)
        sketch = Sketch(gaussian.covariances, noise_variance / gaussian.units**2, ~is_missing)
        residuals = np.nan_to_num(rows - draws) / gaussian.units
        draws += gaussian.units * sketch.filled(residuals)
        rows[is_missing] = draws[is_missing]
    return values
