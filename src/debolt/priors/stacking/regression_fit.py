"""Fitting each column's regression on the others, through its noise."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.privacy import FEWEST_ROWS
from debolt.core.tilt import Tilt
from debolt.priors.learning.outliers import stretching
from debolt.priors.mixture.initialisation import unit_shares
from debolt.priors.stacking.regression import Regression
from debolt.priors.tails import Bulk
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul

_STEPS = 30
_REALS_PENALTY = 5.0  # times that of the logits, since a real's residual has more spread than a bit's


def fitted(tilt: Tilt, kinds: ColumnKinds, tents: int, penalty: float, start: Regression | None = None) -> Regression:
    """`penalty` is the precision of the weights' prior. With a `start`, it keeps its features.

    Outliers are left out, and what few rows have gets no weights, since those would spell out the rest of these rows.
    """
    tilt = _without_outliers(tilt)
    regression = start or _unfitted(tilt, kinds, tents)
    features, (inputs, outputs), count = regression.features(tilt), regression.owners, len(regression.log_shares)
    weights, variances = regression.weights.copy(), regression.variances.copy()
    common = _common_features(regression, tilt, features)
    weights[~common] = 0
    if regression.units:
        allowed = (inputs[:, None] != outputs[:count]) & common[:, None] & common[:count]
        allowed[-1] = True
        weights[:, :count] = _logistic(regression, features, tilt, allowed, penalty, _STEPS // (2 if start else 1))
    gram = matmul(features.T, features)
    for at, column in enumerate(outputs[count:]):
        seen, others = tilt.continuous.seen[:, at], np.flatnonzero((inputs != column) & common)
        target = seen * (tilt.continuous.observed[:, at] - regression.centres[at]) / regression.scales[at]
        own = (gram - features[~seen].T @ features[~seen])[np.ix_(others, others)]
        ridged = own + _REALS_PENALTY * penalty * np.eye(len(others))
        weights[others, count + at] = np.linalg.solve(ridged, (target @ features)[others])
        left = np.sum(np.square(target - features @ weights[:, count + at]), where=seen) + 1
        total = left / max(seen.sum() - min(len(others), seen.sum() / 2), 1) * regression.scales[at] ** 2
        variances[at] = max(total - np.sum(tilt.continuous.cell_variance[seen, at]) / max(seen.sum(), 1), total / 20)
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
        # A missing cell's feature is zero, and says nothing of who has the state.
        seen = np.abs(features[:, :units]) > 1e-9
        having = np.sum(features[:, :units] + shares, axis=0, where=seen)
        lacking = seen.sum(axis=0) - having
        rows.append(np.minimum(having, lacking))
    if len(regression.centres):
        reals = features[:, len(regression.log_shares) : -1].reshape(len(tilt), *regression.offsets.shape)
        nonzero = np.abs(reals + regression.offsets) > 1e-9
        rows.append(np.sum(nonzero & tilt.continuous.seen[:, :, None], axis=0).ravel())
    return np.append(np.concatenate(rows).round() >= FEWEST_ROWS, True)


def _knots(values: Array, tents: int) -> Array:
    """Return evenly spaced quantiles, each as the mean of a run of five sorted values. No two runs overlap."""
    ordered = np.sort(values)
    runs = max(len(ordered) // FEWEST_ROWS, 1)
    knots = np.empty(tents)
    for tent, place in enumerate(np.linspace(0, runs - 1, tents).round().astype(int)):
        run = ordered[len(ordered) * place // runs : len(ordered) * (place + 1) // runs]
        knots[tent] = run[0] + np.mean(run - run[0])  # In this form, the mean of equal values is exactly that value.
    return knots


def _unfitted(tilt: Tilt, kinds: ColumnKinds, tents: int) -> Regression:
    count = int(np.sum(kinds.is_continuous))
    centres, scales, knots = np.zeros(count), np.ones(count), np.zeros((count, tents))
    for at in range(count):
        if len(values := tilt.continuous.observed[tilt.continuous.seen[:, at], at]):
            centres[at], knots[at] = values.mean(), _knots(values, tents)
            scales[at] = values.std() or 1
    nothing = np.zeros((count, 1 + tents))
    regression = Regression(kinds, np.zeros(0), centres, scales, knots, nothing, nothing, np.ones(count))
    if regression.units:
        regression = replace(regression, log_shares=regression.units.layer.log_odds(unit_shares(tilt, kinds), 0))
    if count:
        sums = regression.features(tilt)[:, len(regression.log_shares) : -1].sum(axis=0).reshape(nothing.shape)
        regression = replace(regression, offsets=sums / tilt.continuous.seen.sum(axis=0).clip(1)[:, None])
    return replace(regression, weights=np.zeros(tuple(map(len, regression.owners))))


def _logistic(regression: Regression, features: Array, tilt: Tilt, allowed: Array, penalty: float, steps: int) -> Array:
    """By L-BFGS, on weights that are scaled by about their curvature."""
    assert regression.units is not None
    layer, tilts = regression.units.layer, regression.units.log_odds(tilt)
    shares, features = layer.means(regression.log_shares), features.astype(np.float32)
    scales = allowed / np.sqrt(np.outer(np.square(features).sum(axis=0), shares * (1 - shares)) + penalty)
    on, off = np.exp(-np.clip([-tilts, tilts], 0, 60), dtype=np.float32)

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(scales.shape) * scales
        before = layer.means(matmul(features, weights.astype(np.float32))).clip(1e-7, 1 - 1e-7)
        after, totals = layer.tilted(before, on, off)
        slope = matmul(features.T, before - after) + penalty * weights
        return penalty * np.square(weights).sum() / 2 - np.log(totals).sum(dtype=np.float64), (slope * scales).ravel()

    start = regression.weights[:, : len(shares)].copy()
    if not start.any():
        start[-1] = regression.log_shares / features[0, -1]
    start = np.divide(start, scales, out=np.zeros_like(start), where=allowed)
    options = {"maxiter": steps, "ftol": 1e-6, "maxcor": 6}
    return minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(scales.shape) * scales
