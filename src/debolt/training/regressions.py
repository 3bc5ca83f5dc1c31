"""Fitting each column's regression on the others, through its noise."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from debolt.arrays import Array
from debolt.parallel import matmul
from debolt.priors.regression import Regression
from debolt.tilt import Tilt
from debolt.training.starts import unit_shares

_STEPS = 30
_REALS_PENALTY = 5.0  # times that of the logits, since a real's residual has more spread than a bit's


def fitted(tilt: Tilt, states: Array, tents: int, penalty: float, start: Regression | None = None) -> Regression:
    """`penalty` is the precision of the weights' prior. With a `start`, it keeps its features."""
    regression = start or _unfitted(tilt, states, tents)
    features, (inputs, outputs), count = regression.features(tilt), regression.owners, len(regression.log_shares)
    weights, variances = regression.weights.copy(), regression.variances.copy()
    if regression.units:
        allowed = inputs[:, None] != outputs[:count]
        weights[:, :count] = _logistic(regression, features, tilt, allowed, penalty, _STEPS // (2 if start else 1))
    gram = matmul(features.T, features)
    for at, column in enumerate(outputs[count:]):
        seen, others = tilt.reals.seen[:, at], np.flatnonzero(inputs != column)
        target = seen * (tilt.reals.observed[:, at] - regression.centres[at]) / regression.scales[at]
        own = (gram - features[~seen].T @ features[~seen])[np.ix_(others, others)]
        ridged = own + _REALS_PENALTY * penalty * np.eye(len(others))
        weights[others, count + at] = np.linalg.solve(ridged, (target @ features)[others])
        left = np.sum(np.square(target - features @ weights[:, count + at]), where=seen) + 1
        total = left / max(seen.sum() - min(len(others), seen.sum() / 2), 1) * regression.scales[at] ** 2
        variances[at] = max(total - np.sum(tilt.reals.cell_variance[seen, at]) / max(seen.sum(), 1), total / 20)
    return replace(regression, weights=weights, variances=variances)


def _unfitted(tilt: Tilt, states: Array, tents: int) -> Regression:
    count = int(np.sum(states == 0))
    centres, scales, knots = np.zeros(count), np.ones(count), np.zeros((count, tents))
    for at in range(count):
        if len(values := tilt.reals.observed[tilt.reals.seen[:, at], at]):
            centres[at], knots[at] = values.mean(), np.quantile(values, np.linspace(0, 1, tents))
            scales[at] = values.std() or 1
    nothing = np.zeros((count, 1 + tents))
    regression = Regression(states, np.zeros(0), centres, scales, knots, nothing, nothing, np.ones(count))
    if regression.units:
        regression = replace(regression, log_shares=regression.units.layer.log_odds(unit_shares(tilt, states), 0))
    if count:
        sums = regression.features(tilt)[:, len(regression.log_shares) : -1].sum(axis=0).reshape(nothing.shape)
        regression = replace(regression, offsets=sums / tilt.reals.seen.sum(axis=0).clip(1)[:, None])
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
