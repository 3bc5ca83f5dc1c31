"""Putting what neighbouring rows predict into a table's posterior."""

from dataclasses import replace

import numpy as np

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.io.results import Batches
from debolt.priors.neighbours.columns import Prediction
from debolt.priors.safeguards import Safeguards, as_observed
from debolt.priors.stacking.readings import category_weights
from debolt.priors.stacking.stack import category_probabilities, cavity
from debolt.priors.tails import outlier_probability, outlier_share, residual_evidence
from debolt.runtime import parallel
from debolt.runtime.arrays import TINY, Array
from debolt.selection.assessment import Assessment, assess
from debolt.selection.neighbours import Neighbours

_SHARES = np.linspace(0, 1, 21)  # The weights of the row's own posterior that are tried, for noisy categories.


def with_neighbours(
    batches: Batches, assessment: Assessment, data: Observations, unmeasured: Array | None, neighbours: Neighbours
) -> tuple[Moments, Assessment]:
    """Update a table's row-by-row posterior, and its assessment, with what neighbouring rows predict."""
    data = data.loaded()
    posterior = _combined(Moments.joined([moments for _, moments in batches]), data, neighbours)
    if not data.channel.is_noise:
        return posterior, assessment
    if unmeasured is not None:
        posterior = as_observed(posterior, data, unmeasured)
    is_left_as_observed = np.zeros(data.shape[1], bool)
    if assessment.safeguards is not None:
        is_left_as_observed |= assessment.safeguards.harmed
    is_left_as_observed[list(neighbours.columns)] = False
    assessment = assess(data, posterior, unmeasured, Safeguards(is_left_as_observed), is_exact=True)
    assert assessment.safeguards is not None
    return assessment.safeguards.applied(posterior, data), assessment


def _combined(posterior: Moments, data: Observations, neighbours: Neighbours) -> Moments:
    """Give missing cells what their neighbours predict, and weigh that against the `posterior` in noisy cells."""
    kinds = data.kinds
    assert posterior.variance is not None
    posterior = replace(
        posterior, mean=posterior.mean.astype(np.float64), variance=posterior.variance.astype(np.float64)
    )
    predictions = parallel.run(lambda column: column.prediction(), list(neighbours.columns.values()))
    for column, prediction in zip(neighbours.columns, predictions, strict=True):
        is_column = np.arange(len(kinds)) == column
        tilt = data.loaded(prediction.rows).of_columns(is_column).tilt()
        by_row = posterior.take(prediction.rows).of_columns(np.array([column]), kinds)
        if prediction.probabilities is None:
            moments = _of_numbers(prediction, tilt.continuous, by_row)
        else:
            weights = category_weights(tilt, kinds[is_column])[0]
            moments = _of_categories(prediction.probabilities, weights, by_row)
        _overwrite(posterior, moments, prediction.rows, column, kinds)
    return posterior


def _of_numbers(prediction: Prediction, tilt: ContinuousTilt, by_row: Moments) -> Moments:
    mean, variance = np.array([prediction.mean, prediction.variance])
    seen = tilt.seen[:, 0]
    if seen.any():
        cells = tilt.take(seen)
        from_neighbours = _conditioned(mean[seen], variance[seen], cells)
        from_row = np.array([by_row.mean, by_row.variance])[:, seen, 0]
        share = _sure_share(from_neighbours, from_row, cells)
        mean[seen], variance[seen] = from_neighbours + share * (from_row - from_neighbours)
    return Moments(mean[:, None], variance[:, None])


def _conditioned(mean: Array, variance: Array, tilt: ContinuousTilt) -> Array:
    """Condition Gaussian predictions on their cells' noisy values, and give the posterior means and variances.

    A cell that is far from its prediction is taken to be real, as a narrow line in a spectrum is.
    """
    observed = tilt.observed[:, 0]
    noise = tilt.cell_variance[:, 0]
    total = variance + noise + TINY
    gaussian = np.array([mean + variance / total * (observed - mean), variance / total * noise])
    log_mass, *refined = tilt.tilted_moments(np.array([mean, variance])[..., None], gaussian[..., None])[:, :, 0]
    is_gaussian = np.isnan(log_mass)
    ordinary_mean, ordinary_variance = np.where(is_gaussian, gaussian, refined)

    squares = np.square(observed - mean) / total
    as_unlikely = -2 * log_mass - np.log(2 * np.pi * total)  # The square that a Gaussian would find as surprising.
    squares = np.where(is_gaussian, squares, as_unlikely.clip(0, squares))
    evidence = residual_evidence(squares)
    is_real = outlier_probability(evidence, outlier_share(evidence))
    gap = observed - ordinary_mean
    posterior_variance = (1 - is_real) * (ordinary_variance + is_real * gap**2) + is_real * noise
    return np.array([ordinary_mean + is_real * gap, posterior_variance])


def _sure_share(from_neighbours: Array, from_row: Array, tilt: ContinuousTilt) -> float:
    """Blend two (mean, variance) posteriors by Stein's unbiased risk estimate (SURE), and give the second's weight."""
    mean_step, variance_step = from_row - from_neighbours
    noise = tilt.cell_variance[:, 0]
    weights = 1 / (noise + np.median(noise) + TINY)  # SURE is as uncertain as a cell's error bar is large.
    weights /= weights.max()
    slope = weights @ (mean_step * (tilt.observed[:, 0] - from_neighbours[0]) - variance_step)
    return float(np.clip(slope / (weights @ mean_step**2 + TINY), 0, 1))


def _of_categories(from_neighbours: Array, weights: Array, by_row: Moments) -> Moments:
    """Stack the neighbours' probabilities with the row's by their likelihood, and apply the tilt's `weights`."""
    from_row = cavity(category_probabilities(by_row)[:, :, : weights.shape[1]], weights[:, None])[:, 0]
    is_observed = weights.min(axis=1) < 1
    neighbour_likelihoods = np.sum(from_neighbours * weights, axis=1)[is_observed]
    row_likelihoods = np.sum(from_row * weights, axis=1)[is_observed]
    stacked = neighbour_likelihoods + _SHARES[:, None] * (row_likelihoods - neighbour_likelihoods)
    share = _SHARES[np.log(stacked + TINY).sum(axis=1).argmax()]
    joint = (from_neighbours + share * (from_row - from_neighbours) + TINY) * weights
    probabilities = (joint / joint.sum(axis=1, keepdims=True))[:, None]
    if by_row.probabilities is None:
        return Moments.of_binary(probabilities[:, :, 1], with_variance=True)
    return Moments.of_categories(probabilities)


def _overwrite(posterior: Moments, cells: Moments, rows: Array, column: int, kinds: ColumnKinds) -> None:
    assert posterior.variance is not None and cells.variance is not None
    posterior.mean[rows, column] = cells.mean[:, 0]
    posterior.variance[rows, column] = cells.variance[:, 0]
    if posterior.probabilities is not None and cells.probabilities is not None:
        member = kinds.is_categorical[:column].sum()
        posterior.probabilities[rows, member, : kinds.n_categories[column]] = cells.probabilities[:, 0]
