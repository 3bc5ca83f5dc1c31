"""Fitting each column's regression on the others, through its noise."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.privacy import MIN_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.mixture.initialisation import unit_shares
from debolt.priors.mixture.outliers import stretching
from debolt.priors.stacking.regression import Regression
from debolt.priors.tails import Bulk
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul

_STEPS = 30  # of L-BFGS, which trade time against fit. A warm start takes half as many.
_CONTINUOUS_PENALTY = 5.0  # times that of the logits, since a z-score's residual varies more than a bit's


def fitted(tilt: Tilt, kinds: ColumnKinds, tents: int, penalty: float, start: Regression | None = None) -> Regression:
    """Fit ridge regressions, where `penalty` is the precision of the weights' prior. A `start` keeps its features.

    Outliers are left out, and what few rows have gets no weights, since those would spell out the rest of these rows.
    """
    tilt = _without_outliers(tilt)
    regression = start or _unfitted(tilt, kinds, tents)
    features = regression.features(tilt)
    input_columns, output_columns = regression.owners
    n_units = len(regression.log_shares)
    weights = regression.weights.copy()
    variances = regression.variances.copy()
    is_common = _common_features(regression, tilt, features)
    weights[~is_common] = 0
    if regression.units:
        allowed = (input_columns[:, None] != output_columns[:n_units]) & is_common[:, None] & is_common[:n_units]
        allowed[-1] = True
        steps = _STEPS if start is None else _STEPS // 2
        weights[:, :n_units] = _logistic(regression, features, tilt, allowed, penalty, steps)

    gram = matmul(features.T, features)
    for index, column in enumerate(output_columns[n_units:]):
        seen = tilt.continuous.seen[:, index]
        inputs = np.flatnonzero((input_columns != column) & is_common)
        target = seen * (tilt.continuous.observed[:, index] - regression.centres[index]) / regression.scales[index]
        seen_gram = (gram - features[~seen].T @ features[~seen])[np.ix_(inputs, inputs)]
        ridged = seen_gram + _CONTINUOUS_PENALTY * penalty * np.eye(len(inputs))
        weights[inputs, n_units + index] = np.linalg.solve(ridged, (target @ features)[inputs])

        squared_error = np.sum(np.square(target - features @ weights[:, n_units + index]), where=seen) + 1
        degrees_of_freedom = max(seen.sum() - min(len(inputs), seen.sum() / 2), 1)
        noisy_variance = squared_error / degrees_of_freedom * regression.scales[index] ** 2
        noise = np.sum(tilt.continuous.cell_variance[seen, index]) / max(seen.sum(), 1)
        variances[index] = max(noisy_variance - noise, noisy_variance / 20)
    return replace(regression, weights=weights, variances=variances)


def _without_outliers(tilt: Tilt) -> Tilt:
    """Return the tilt winsorised, and without the rows that still stretch its covariance."""
    if Kind.CONTINUOUS not in tilt.factors:
        return tilt
    bulk = Bulk.of([np.where(tilt.continuous.seen, tilt.continuous.observed, np.nan)])
    tilt = bulk.screen(tilt)
    return tilt.take(np.delete(np.arange(len(tilt)), stretching(tilt.continuous)))


def _common_features(regression: Regression, tilt: Tilt, features: Array) -> Array:
    """Return a mask of the features that at least five rows have. The constant is always one of them."""
    rows = []
    if regression.units:
        units = len(regression.log_shares)
        shares = regression.units.layer.means(regression.log_shares)
        # A missing cell's feature is zero, and says nothing of who has the category.
        seen = np.abs(features[:, :units]) > 1e-9
        having = np.sum(features[:, :units] + shares, axis=0, where=seen)
        lacking = seen.sum(axis=0) - having
        rows.append(np.minimum(having, lacking))
    if len(regression.centres):
        continuous = features[:, len(regression.log_shares) : -1].reshape(len(tilt), *regression.offsets.shape)
        nonzero = np.abs(continuous + regression.offsets) > 1e-9
        rows.append(np.sum(nonzero & tilt.continuous.seen[:, :, None], axis=0).ravel())
    return np.append(np.concatenate(rows).round() >= MIN_ROWS, True)


def _knots(values: Array, tents: int) -> Array:
    """Return evenly spaced quantiles, each as the mean of a run of five sorted values. No two runs overlap."""
    ordered = np.sort(values)
    runs = max(len(ordered) // MIN_ROWS, 1)
    knots = np.empty(tents)
    for tent, place in enumerate(np.linspace(0, runs - 1, tents).round().astype(int)):
        run = ordered[len(ordered) * place // runs : len(ordered) * (place + 1) // runs]
        knots[tent] = run[0] + np.mean(run - run[0])  # In this form, the mean of equal values is exactly that value.
    return knots


def _unfitted(tilt: Tilt, kinds: ColumnKinds, tents: int) -> Regression:
    """Return a regression with these rows' features, and weights of zero."""
    n_continuous = int(np.sum(kinds.is_continuous))
    centres = np.zeros(n_continuous)
    scales = np.ones(n_continuous)
    knots = np.zeros((n_continuous, tents))
    for index in range(n_continuous):
        values = tilt.continuous.observed[tilt.continuous.seen[:, index], index]
        if len(values):
            centres[index] = values.mean()
            scales[index] = values.std() or 1
            knots[index] = _knots(values, tents)
    zeros = np.zeros((n_continuous, 1 + tents))
    regression = Regression(kinds, np.zeros(0), centres, scales, knots, zeros, zeros, np.ones(n_continuous))
    if regression.units:
        regression = replace(regression, log_shares=regression.units.layer.log_odds(unit_shares(tilt, kinds), 0))
    if n_continuous:
        sums = regression.features(tilt)[:, len(regression.log_shares) : -1].sum(axis=0).reshape(zeros.shape)
        regression = replace(regression, offsets=sums / tilt.continuous.seen.sum(axis=0).clip(1)[:, None])
    input_columns, output_columns = regression.owners
    return replace(regression, weights=np.zeros((len(input_columns), len(output_columns))))


def _logistic(regression: Regression, features: Array, tilt: Tilt, allowed: Array, penalty: float, steps: int) -> Array:
    """Fit the discrete units' `allowed` weights by L-BFGS, with each scaled by about its curvature."""
    assert regression.units is not None
    layer = regression.units.layer
    log_odds = regression.units.log_odds(tilt)
    shares = layer.means(regression.log_shares)
    features = features.astype(np.float32)
    scales = allowed / np.sqrt(np.outer(np.square(features).sum(axis=0), shares * (1 - shares)) + penalty)
    weight_on, weight_off = np.exp(-np.clip([-log_odds, log_odds], 0, 60), dtype=np.float32)

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(scales.shape) * scales
        predicted = layer.means(matmul(features, weights.astype(np.float32))).clip(1e-7, 1 - 1e-7)
        posterior, evidence = layer.tilted(predicted, weight_on, weight_off)
        loss = penalty * np.square(weights).sum() / 2 - np.log(evidence).sum(dtype=np.float64)
        gradient = matmul(features.T, predicted - posterior) + penalty * weights
        return loss, (gradient * scales).ravel()

    start = regression.weights[:, : len(shares)].copy()
    if not start.any():
        start[-1] = regression.log_shares / features[0, -1]
    start = np.divide(start, scales, out=np.zeros_like(start), where=allowed)
    options = {"maxiter": steps, "ftol": 1e-6, "maxcor": 6}
    result = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(scales.shape) * scales
