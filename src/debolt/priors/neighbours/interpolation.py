"""Predicting a column of numbers from its neighbours: interpolation, corrected by a regression."""

import numpy as np

from debolt.priors.neighbours.order import Surroundings
from debolt.runtime.arrays import Array

WIDEST = 256  # cells on each side. More would add little to a mean.
_WINDOWS = (2, 4, 8, 16, 32, 64, WIDEST)  # Their means make up any smooth filter, near enough.
_RESIDUAL_WINDOWS = (4, WIDEST)  # for a local drift, and for a group's own level
_ROUGHNESS_WINDOW = 8  # Wide enough to estimate a variance, and narrow enough to follow its changes.
_STANDING_OUT = 4.5  # median absolute steps, which for a Gaussian are three standard deviations
_PENALTIES = np.array([1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1])  # of the ridge, as shares of each feature's sum of squares
_VARIANCE_STEPS = 8  # of Fisher scoring
_VARIANCE_PENALTY = 4.0  # in rows, which keeps a variance flat where they are few
_FLOOR = 1e-12  # The least variance of a z-score.


def interpolate(
    z_scores: Array, around: Surroundings, by_row: Array, residuals: Array, other_inputs: Array, training: Array
) -> tuple[Array, Array, Array]:
    """Predict each row's z-score without its own value.

    Parameters
    ----------
    z_scores : array of shape (rows,)
    around : Surroundings
    by_row : array of shape (2, rows)
        The mean and variance that the rest of each row gives. A row with no neighbour keeps them.
    residuals : array of shape (rows,)
        What the rest of each row leaves of its z-score. Interpolating those is regression kriging.
    other_inputs : array of shape (rows, inputs)
        Further terms for the regression.
    training : array
        The rows to learn from, which are observed and have a neighbour.

    Returns
    -------
    mean, variance : arrays of shape (rows,)
    features : array of shape (rows, features)
        Some of the regression's inputs, for trees to split on.
    """
    signal = z_scores[:, None]
    line = around.interpolated(signal)
    kriged = [around.interpolated(residuals[:, None])]
    kriged += [around.mean(residuals[:, None], size) for size in _RESIDUAL_WINDOWS]
    means = [around.mean(signal, size) for size in _WINDOWS]
    row_mean = by_row[0, :, None]
    alternatives = [*means, row_mean] + [row_mean + part for part in kriged]
    bend = around.bend(signal)
    departures = np.nan_to_num(np.hstack([np.hstack(alternatives) - line, bend]))

    # How far to depart from the line depends on the gap.
    log_distance = np.log(around.distances.min(axis=0).clip(1))
    is_one_sided = ~around.has_side.all(axis=0)
    gap = np.column_stack([log_distance, is_one_sided])
    design = np.hstack([departures, departures * gap[:, :1], departures * gap[:, 1:], other_inputs])
    design = np.hstack([design, _standing_out(np.hstack([line, *means]), training)])
    roughness = around.roughness(signal, _ROUGHNESS_WINDOW)[:, 0]
    usual_roughness = np.nansum(roughness[training]) / len(training) + _FLOOR
    log_roughness = np.log(np.nan_to_num(roughness / usual_roughness, nan=1) + 0.01)
    scale_design = np.column_stack([gap, log_roughness, np.log(by_row[1])])

    targets = (z_scores - line[:, 0])[training]
    variance = np.ones(len(z_scores))
    for _ in range(2):  # The second fit gives less weight to the rows that the first found uncertain.
        correction = ridge_predictions(design, targets, training, 1 / np.sqrt(variance[training]))
        variance = _variances(scale_design, np.square(targets - correction[training]), training)
    shown_departures = departures[:, [0, 2, len(_WINDOWS) + 1]]  # two narrow means', and regression kriging's
    features = np.column_stack([shown_departures, bend, around.distances.T, roughness])
    features = np.where(around.has_any[:, None], features, np.nan)
    mean, variance = np.where(around.has_any, [line[:, 0] + correction, variance], by_row)
    return mean, variance, features


def _standing_out(means: Array, training: Array) -> Array:
    """Give the steps between (rows, windows) means of growing width, each shrunk unless it stands out from the usual.

    As in wavelet shrinkage, they let a filter be wide where the signal is flat, and narrow at a peak.
    """
    steps = np.nan_to_num(np.diff(means, axis=1))
    thresholds = _STANDING_OUT * np.median(np.abs(steps[training]), axis=0) + _FLOOR
    squares = np.square(steps / thresholds)
    return steps * squares / (1 + squares)


def ridge_predictions(design: Array, targets: Array, training: Array, weights: Array) -> Array:
    """Predict every row by ridge regression. Training rows get leave-one-out predictions, which choose the penalty."""
    roots = np.sqrt(weights)
    weighted = design[training] * roots[:, None]
    norms = np.linalg.norm(weighted, axis=0)
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 1e-9 * np.linalg.norm(roots))
    weighted *= scales
    variances, axes = np.linalg.eigh(weighted.T @ weighted)
    components = weighted @ axes
    inverses = 1 / (variances.clip(0)[:, None] + _PENALTIES)
    coefficients = inverses * ((targets * roots) @ components)[:, None]
    leverages = np.square(components) @ inverses
    errors = ((targets * roots)[:, None] - components @ coefficients) / (1 - leverages).clip(1e-9)
    best = np.square(errors).sum(axis=0).argmin()
    predictions = design @ (scales * (axes @ coefficients[:, best]))
    predictions[training] = targets - errors[:, best] / roots
    return predictions


def _variances(design: Array, squares: Array, training: Array) -> Array:
    """Fit squared errors by a gamma regression with a log link, and give every row's variance."""
    highest = design[training].max(axis=0)
    highest[0] = np.inf  # The first term is the gap, and one longer than any in training is more uncertain still.
    design = design.clip(design[training].min(axis=0), highest)
    design = design - design[training].mean(axis=0)
    terms = design[training]
    squares = squares + _FLOOR
    information = terms.T @ terms + _VARIANCE_PENALTY * np.eye(terms.shape[1])
    slopes = np.zeros(terms.shape[1])
    for _ in range(_VARIANCE_STEPS):
        ratios = squares * np.exp(-terms @ slopes)
        gradient = (ratios / ratios.mean() - 1) @ terms - _VARIANCE_PENALTY * slopes
        slopes += np.linalg.solve(information, gradient).clip(-0.5, 0.5) / 2  # Whole steps overshoot in heavy tails.
    return np.mean(squares * np.exp(-terms @ slopes)) * np.exp(design @ slopes)
